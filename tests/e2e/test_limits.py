"""Past a limit the refusal is quick, clear and counted, and other clients go on."""

import contextlib
import os
import re
import resource
import ssl
from pathlib import Path

import pytest

from harness import Cut, format_request, pattern, wait_until
from harness.servers import echo

REFUSED = (Cut, ssl.SSLError, ConnectionError)


def refusals(site, limit):
    return site.metrics()("cssl_limit_refusals_total", limit=limit)


def served(site, **options):
    with contextlib.suppress(*REFUSED):
        return site.get(**options).status == 200
    return False


def cpu_ticks(pid):
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]))


def test_max_connections(lab):
    site = lab.run(lab.origin(), cluster={"max_connections": 3}, workers=2)
    clients = [site.connect() for _ in range(3)]
    assert not served(site)
    assert refusals(site, "max_connections") == 1
    assert "raise max_connections" in site.log
    assert clients[0].get().status == 200
    clients[0].close()
    wait_until(lambda: served(site), "room for another")


def test_max_connections_per_address_counts_the_true_client(lab):
    listener = {"accept_proxy": "127.0.0.1/32"}
    site = lab.run(lab.origin(), cluster={"max_connections_per_address": 2}, listener=listener, workers=2)

    def sent_by(client):
        return {"preamble": f"PROXY TCP6 {client} 2001:db8::1 4000 443\r\n".encode()}

    for _ in range(2):
        site.connect(source="127.0.0.2")
    assert not served(site, source="127.0.0.2")
    assert served(site, source="127.0.0.3")
    site.connect(**sent_by("2001:db8:1::1"))
    site.connect(**sent_by("2001:db8:1::2"))
    assert not served(site, **sent_by("2001:db8:1::3"))
    assert served(site, **sent_by("2001:db8:2::1"))
    assert refusals(site, "max_connections_per_address") == 2


def test_max_handshake_rate(lab):
    site = lab.run(lab.origin(), cluster={"max_handshake_rate": 2})
    established = site.connect()
    wait_until(lambda: not all(served(site) for _ in range(5)), "a refusal")
    assert refusals(site, "max_handshake_rate") > 0
    assert established.get().status == 200
    wait_until(lambda: served(site), "the allowance to grow back")


def test_a_hello_that_never_ends_is_refused(lab):
    site = lab.run(lab.origin(), listener={"handshake_timeout": "5m"})
    client = site.connect_plain()
    record = b"\x16\x03\x01\x40\x00"
    with contextlib.suppress(ConnectionError):
        client.send(record + b"\x01\x02\x00\x00" + bytes(16380) + (record + bytes(16384)) * 7)
        client.read_to_end()
    wait_until(lambda: refusals(site, "handshake_size") == 1, "the refusal to be counted")
    assert served(site)


def test_dribbling_does_not_extend_the_handshake_timeout(lab):
    site = lab.run(lab.origin(), listener={"handshake_timeout": "1s"})
    silent, dribbler = site.connect_plain(), site.connect_plain()
    dribbler.send(b"\x16\x03\x01\x40\x00")

    def dribble():
        try:
            dribbler.send(b"\x01")
        except ConnectionError:
            return True

    wait_until(dribble, "the dribbler to be cut")
    with pytest.raises(ConnectionResetError):
        silent.recv()
    assert refusals(site, "handshake_timeout") == 2
    site.wait_for_log(r"handshake failed for 127\.0\.0\.1:\d+: not done within handshake_timeout")


def test_an_idle_connection_is_closed_cleanly_and_a_long_poll_is_not(lab):
    origin = lab.origin()
    site = lab.run(origin, listener={"idle_timeout": "1s"})
    polling = site.connect()
    polling.send(format_request("GET", "/stall"))
    origin.wait_for("/stall")
    idle = site.connect()
    assert idle.get().status == 200
    assert idle.read_until_end() == (b"", "close_notify")
    origin.release()
    assert polling.read_response().status == 200


def test_a_silent_relay_is_cut_at_the_stream_timeout(lab):
    site = lab.run(lab.raw_server(echo), listener={"mode": "tcp", "stream_timeout": "1s"})
    assert site.connect().read_until_end() == (b"", "reset")
    assert refusals(site, "stream_timeout") == 1


def test_clients_that_never_read_cost_a_window_each_and_delay_nobody(lab):
    site = lab.run(lab.origin())
    for _ in range(8):
        site.connect().send(format_request("GET", f"/bytes/{1 << 30}"))
    wait_until(lambda: site.metrics()("cssl_buffered_bytes") > 8 * 32 * 1024, "all eight to stall")
    assert site.get("/bytes/5000000").body == pattern(5000000)
    assert site.metrics()("cssl_buffered_bytes") <= 8 * 128 * 1024


def test_max_buffered_cuts_those_that_do_not_read(lab):
    site = lab.run(lab.origin(), cluster={"max_buffered": "1m"}, workers=4)
    for _ in range(32):
        site.connect().send(format_request("GET", f"/bytes/{1 << 30}"))
    wait_until(lambda: refusals(site, "max_buffered") >= 2, "the stalled to be cut")
    wait_until(lambda: site.metrics()("cssl_buffered_bytes") <= 1 << 20, "every worker to have cut its own")
    assert served(site)


def test_max_sessions(lab):
    site = lab.run(lab.origin(), cluster={"max_sessions": 2})
    clients = [site.connect() for _ in range(2)]
    assert not served(site)
    assert refusals(site, "max_sessions") == 1
    assert all(client.get().status == 200 for client in clients)


@pytest.mark.parametrize("when", ["from the start", "while it runs"])
def test_a_descriptor_limit_of_64_and_100_connections(lab, when):
    cluster = lab.cluster(lab.origin(), start=False)
    gagent = cluster["g1"]
    if when == "from the start":
        gagent.prefix = ["prlimit", "--nofile=64:64"]
    cluster.start()
    resource.prlimit(gagent.pid, resource.RLIMIT_NOFILE, (64, 64))
    live = cluster.connect()
    flood = []
    for _ in range(100):
        with contextlib.suppress(ConnectionError):
            flood.append(cluster.connect_plain())
    gagent.process.wait_for_log("open files")

    # A spinning GAgent would use far more CPU than the DAgent does for the same requests.
    before = cpu_ticks(gagent.pid), cpu_ticks(cluster["d1"].pid)
    assert all(live.get().status == 200 for _ in range(500))
    used = cpu_ticks(gagent.pid) - before[0], cpu_ticks(cluster["d1"].pid) - before[1]
    assert used[0] <= 3 * used[1] + os.sysconf("SC_CLK_TCK") // 10
    assert gagent.log.count("open files") < 70

    for client in flood:
        client.close()
    wait_until(lambda: served(cluster), "service to recover")


def test_a_dagent_without_descriptors_answers_and_recovers(lab):
    origin = lab.origin()
    cluster = lab.cluster(origin)
    resource.prlimit(cluster["d1"].pid, resource.RLIMIT_NOFILE, (40, 40))
    clients = [cluster.connect() for _ in range(40)]
    for client in clients:
        client.send(format_request("GET", "/stall"))
    cluster["d1"].process.wait_for_log("open files")
    origin.release()
    statuses = {client.read_response().status for client in clients}
    assert 200 in statuses and statuses - {200} <= {502, 503} and len(statuses) > 1
    wait_until(lambda: served(cluster), "service to recover")


def test_a_full_log_disk_stops_nothing(lab):
    cluster = lab.cluster(
        lab.origin(), cluster={"log_level": "debug", "access_log": "/dev/full"}, start=False
    )
    for agent in cluster.agents:
        agent.prefix = ["sh", "-c", 'exec "$@" 2>/dev/full', "sh"]
    cluster.start()
    assert all(served(cluster) for _ in range(5))
    assert all(agent.metrics()("cssl_log_lines_dropped_total") > 0 for agent in cluster.agents)


def test_agents_dump_no_core(lab):
    for pid in lab.run(lab.origin()).pids().values():
        limits = Path(f"/proc/{pid}/limits").read_text().splitlines()
        assert [line.split()[4:6] for line in limits if line.startswith("Max core")] == [["0", "0"]]


@pytest.mark.plain_only
def test_a_clock_that_jumps_harms_nothing(lab):
    (library,) = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
    offset = lab.write("offset", "+0")
    faked = {
        "FAKETIME_TIMESTAMP_FILE": str(offset),
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    }
    cluster = lab.cluster(lab.origin(), cluster={"log_level": "debug"}, start=False)
    for agent in cluster.agents:
        agent.env = {"LD_PRELOAD": str(library), **faked}
    cluster.start()
    client = cluster.connect()
    for jump in ("+800d", "-800d", "+0"):
        lab.write("offset", jump)
        assert client.get().status == cluster.get().status == 200
    assert len({line[:4] for line in cluster["g1"].log.splitlines()}) == 3  # the years that it logged
    assert cluster.metrics()("cssl_links_lost_total") == 0


def test_the_manual_lists_exactly_the_limits_that_the_agents_count(lab):
    counted = set(re.findall(r'limit="(\w+)"', lab.run(lab.origin()).metrics().text))
    manual = (Path(__file__).parents[2] / "docs/limits.md").read_text()
    first_cells = "".join(re.findall(r"^\| ([^|]*)\|", manual, re.M))
    assert set(re.findall(r"`(\w+)`", first_cells)) == counted
