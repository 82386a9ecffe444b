"""The keeper as a process: what it holds, its signals and exits, and its own death."""

import os
import pwd
import re
import shutil
import signal
import socket
from pathlib import Path

import pytest

from harness import REAL_SEGV, free_port, is_alive, keeper_of, kill_with_keeper, name_of, program, wait_until
from harness.process import wait_until_saved
from harness.site import plain_get
from release import NEW, OLD
from traffic import echo_on_all, open_websocket


def kept_cluster(lab, servers=None, **keys):
    cluster = lab.cluster(servers or lab.origin(), keepers=True, start=False, **keys)
    for agent in cluster.agents:
        agent.env = REAL_SEGV
    cluster.start()
    return cluster


def cluster_with_replaceable_gagent(lab, **keys):
    """Also returns the GAgent's real program, to which the file "agent" is a link."""
    cluster = lab.cluster(lab.origin(), keepers=True, start=False, **keys)
    good, cluster["g1"].program = cluster["g1"].program, lab.folder / "agent"
    cluster["g1"].program.symlink_to(good)
    cluster.start()
    return cluster, good


def begin_slow_upgrade(lab, gagent, good):
    """The successor starts once a line is written to the returned FIFO."""
    os.mkfifo(gate := lab.folder / "gate")
    lab.write("agent", f'#!/bin/sh\necho at the gate\nread _ <{gate}\nexec {good} "$@"\n').chmod(0o755)
    gagent.process.signal(signal.SIGUSR2)
    gagent.process.wait_for_log("at the gate")
    return gate


def described(site, name):
    """Empty while the agent is down, since status then knows it only by its address."""
    return next((each for each in site.status()["agents"] if each["name"] == name), {})


def test_status_and_pid_files_name_the_working_process(lab):
    site = lab.run(lab.origin())
    site.kill("g1")
    wait_until(lambda: described(site, "g1").get("crashes") == 1, "the crash to be counted")
    for name, role in (("g1", "gagent"), ("d1", "dagent"), ("h1", "hagent")):
        agent = described(site, name)
        assert (agent["pid"], name_of(agent["pid"])) == (site.pid(name), f"cssl-{role}")
        assert agent["keeper"] == (keeper_of(agent["pid"]) or None)
        assert (agent["keeper"] is None) == (role == "hagent")
    assert site.metrics()("cssl_crashes_total", agent="g1") == 1
    assert "g1 was killed by signal 9; its keeper starts another process" in site.log


def test_the_key_turns_it_off_and_on(lab):
    site = lab.run(lab.origin(), cluster={"keeper": False})
    assert "cssl-keeper" not in map(name_of, site.process.family())
    cluster = lab.cluster(lab.origin())
    assert not keeper_of(cluster["g1"].pid)
    websocket = open_websocket(cluster)
    cluster.config["cluster"]["keeper"] = True
    assert cluster.reload()
    wait_until(lambda: keeper_of(cluster["g1"].pid) and keeper_of(cluster["d1"].pid), "keepers")
    echo_on_all([websocket])


def test_no_client_is_refused_and_no_descriptor_piles_up(lab):
    plain = free_port()
    cluster = kept_cluster(lab, workers=2, listener={"redirect_from": f"127.0.0.1:{plain}"})
    gagent = cluster["g1"]

    def is_linked():
        return gagent.metrics()("cssl_agent_ready") and not gagent.metrics()("cssl_links_down")

    def descriptors():
        return len(os.listdir(f"/proc/{gagent.pid}/fd")) if os.geteuid() == 0 else 0

    wait_until(is_linked, "all links")
    at_start = descriptors()
    for _ in range(3):
        old, keeper = gagent.pid, keeper_of(gagent.pid)
        os.kill(keeper, signal.SIGSTOP)
        os.kill(old, signal.SIGKILL)
        wait_until(lambda old=old: not is_alive(old), "the crash")
        early = [cluster.connect_manually() for _ in range(8)]
        redirected = cluster.connect_plain(plain)
        for address in (gagent.address, gagent.metrics_address):
            socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2]))).close()
        os.kill(keeper, signal.SIGCONT)
        for client in early:
            client.handshake()
            assert client.get().status == 200
        assert redirected.get("/").status in (301, 308)
        cluster.close_clients()
    wait_until(lambda: is_linked() and descriptors() <= at_start, "as few descriptors as at the start")


def test_a_crash_changes_neither_the_config_nor_the_duty(lab):
    origin, other = lab.origin(), lab.origin("other")
    cluster = kept_cluster(lab, origin)
    routes = "".join(f"[route r{n}]\nhost = h{n}.example\nbackend = other\n" for n in range(600))
    included = lab.write("more/a.conf", f"{routes}[backend other]\nserver = {other.address}\n")
    cluster.config["cluster"]["include"] = included.parent / "*.conf"
    assert cluster.reload()
    digest = described(cluster, "g1")["config_digest"]
    good = cluster.config_path.read_text()
    cluster.config_path.write_text("not a config")
    included.unlink()
    for name in ("g1", "d1"):
        cluster[name].crash()
        cluster[name].kill_keeper()
        wait_until(lambda name=name: plain_get(cluster[name].metrics_address, "/healthz").status == 200, name)
        cluster[name].crash()
        assert cluster[name].metrics()("cssl_config_info", digest=digest) == 1
    wait_until(lambda: plain_get(cluster["g1"].metrics_address, "/healthz").status == 200, "service")
    assert cluster.get("/", {"Host": "h599.example"}).text == "other"

    cluster.config_path.write_text(good)
    cluster.command("drain", "g1", "--force")
    cluster["g1"].crash()
    assert described(cluster, "g1")["duty"] == "draining"
    with pytest.raises(ConnectionRefusedError):
        cluster.connect()
    cluster.command("undrain", "g1")
    assert cluster.get().status == 200


def test_restored_connections_count_against_the_limits_and_outlive_their_listener(lab):
    second = {"address": f"127.0.0.1:{(port := free_port())}", "certificate": lab.pki.site().bundle}
    sections = {"listener second": {**second, "backend": "app"}}
    cluster = kept_cluster(lab, workers=2, cluster={"max_connections_per_address": 3}, sections=sections)
    websockets = [open_websocket(cluster, port=each) for each in (port, None, None)]
    del cluster.config["listener second"]
    assert cluster.reload()
    for crashes in (1, 2):
        wait_until_saved(cluster["g1"].pid)
        cluster["g1"].crash()
        echo_on_all(websockets)
        metrics = cluster["g1"].metrics()
        assert metrics("cssl_crash_connections_total", outcome="restored") == 3 * crashes
        assert metrics("cssl_connections") == 3
    with pytest.raises(ConnectionError):
        cluster.connect()
    assert "restored 3 connections, and reset 0" in cluster["g1"].log


@pytest.mark.parametrize("replace", ["crash", "upgrade"])
def test_a_proxy_header_that_comes_to_the_next_process_is_judged_as_any_other(lab, replace):
    listener = {"accept_proxy": "127.0.0.1/32", "deny": "192.0.2.9/32"}
    cluster = kept_cluster(lab, cluster={"max_connections_per_address": 1}, listener=listener)
    gagent = cluster["g1"]

    def header(client):
        return f"PROXY TCP4 {client} 192.0.2.100 4000 443\r\n".encode()

    over_limit, denied, welcome = (cluster.connect_manually() for _ in range(3))
    assert cluster.connect(preamble=header("192.0.2.1")).get().status == 200
    wait_until_saved(gagent.pid)
    getattr(gagent, replace)()
    assert cluster.clients[-1].get().status == 200  # by now it counts again
    assert gagent.metrics()("cssl_connections") == 4
    for client, address in ((over_limit, "192.0.2.1"), (denied, "192.0.2.9")):
        client.send_raw(header(address))
        with pytest.raises(ConnectionError):
            client.handshake()
    welcome.send_raw(header("192.0.2.2"))
    welcome.handshake()
    assert welcome.get().status == 200


def test_a_crash_resets_a_connection_with_bytes_inside_and_keeps_one_that_has_sent_nothing(lab):
    cluster = kept_cluster(lab)
    half, silent = cluster.connect(), cluster.connect_manually()
    assert half.get().status == 200
    half.send_raw(half.seal(b"GET / HTTP/1.1\r\n")[:9])
    assert cluster.get().status == 200  # by now both have been accepted and read
    wait_until_saved(cluster["g1"].pid)
    cluster["g1"].crash()
    assert half.read_until_end() == (b"", "reset")
    silent.handshake()
    assert silent.get().status == 200
    assert cluster["g1"].metrics()("cssl_crash_connections_total", outcome="reset") >= 1


def test_a_crash_while_a_successor_starts_leaves_one_owner(lab):
    cluster, good = cluster_with_replaceable_gagent(lab)
    gagent, websocket = cluster["g1"], open_websocket(cluster)
    gate = begin_slow_upgrade(lab, gagent, good)
    wait_until_saved(gagent.pid)
    gagent.crash()
    gate.write_text("\n")
    gagent.process.wait_for_log("cannot take over|no old process speaks")
    wait_until(lambda: sum(map(is_alive, gagent.process.family())) == 2, "the successor to end")
    echo_on_all([websocket])
    assert cluster.get().status == 200


def test_a_crash_keeps_the_number_of_workers_that_an_upgrade_has_passed_on(lab):
    cluster, good = cluster_with_replaceable_gagent(lab, workers=2)
    gagent = cluster["g1"]
    # As if the default had changed with the usable cores.
    one_worker = "$(echo \"$@\" | sed 's/--workers 2/--workers 1/')"
    lab.write("agent", f"#!/bin/sh\nexec {good} {one_worker}\n").chmod(0o755)
    assert gagent.upgrade()
    assert b"--workers\x001" in Path(f"/proc/{gagent.pid}/cmdline").read_bytes()
    gagent.process.wait_for_log(r"(?s)(is up at.*){2}")
    gagent.crash()
    assert re.findall(r"is up at \S+ with (\d+) worker", gagent.log) == ["2"] * 3


@pytest.mark.root
def test_a_successor_that_hangs_dies_with_its_keeper(lab):
    """An upgrade that is given up kills the keeper. A successor that lived would keep sockets open."""
    cluster, good = cluster_with_replaceable_gagent(lab)
    gagent, websocket = cluster["g1"], open_websocket(cluster)
    gate = begin_slow_upgrade(lab, gagent, good)
    assert gagent.metrics()  # its control thread is back from starting the successor
    gagent.freeze()
    gate.write_text("\n")

    def awaits_flows(pid):
        return (
            pid != gagent.pid and keeper_of(pid) and "unix_stream" in Path(f"/proc/{pid}/wchan").read_text()
        )

    (successor,) = wait_until(lambda: list(filter(awaits_flows, gagent.process.family())), "the successor")
    os.kill(successor, signal.SIGSTOP)
    os.kill(keeper_of(successor), signal.SIGKILL)
    wait_until(lambda: not is_alive(successor), "the successor to end")
    gagent.thaw()
    assert gagent.process.wait_for_notification("X_CSSL_UPGRADE") == "failed"
    echo_on_all([websocket])


def test_a_new_keeper_waits_until_the_predecessor_has_passed_its_relays_on(lab):
    cluster = kept_cluster(lab)
    dagent, websocket = cluster["d1"], open_websocket(cluster)
    first = dagent.pid
    cluster["g1"].freeze()  # so that it does not ask for the relay to move yet
    assert dagent.upgrade()
    second = dagent.pid
    os.kill(keeper_of(second), signal.SIGKILL)
    dagent.process.wait_for_log("once its predecessor|has a new keeper")
    cluster["g1"].thaw()
    wait_until(lambda: not is_alive(first) and not is_alive(second), "both to be replaced")
    assert keeper_of(dagent.pid)
    echo_on_all([websocket])


def test_the_third_crash_in_ten_seconds_starts_empty(lab):
    cluster = kept_cluster(lab)
    websocket = open_websocket(cluster)
    for number in (signal.SIGSEGV, signal.SIGKILL, signal.SIGSEGV, signal.SIGKILL):
        wait_until_saved(cluster["g1"].pid)
        cluster["g1"].crash(number)
        echo_on_all([websocket])
    assert "keeps crashing" not in cluster["g1"].log
    cluster["g1"].crash(signal.SIGSEGV)
    assert "without the connections, since it keeps crashing" in cluster["g1"].log
    assert websocket.read_until_end() == (b"", "reset")
    assert cluster.get().status == 200


def test_a_failed_start_and_a_crash_while_stopping_end_the_agent(lab):
    origin = lab.origin()
    cluster = kept_cluster(lab, origin)
    gagent = cluster["g1"]
    cluster.connect().send(b"GET /stall HTTP/1.1\r\nHost: localhost\r\n\r\n")
    origin.wait_for("/stall")
    gagent.process.ask(signal.SIGTERM, "STOPPING")
    gagent.process.signal(signal.SIGKILL)
    assert gagent.process.wait() == -signal.SIGKILL

    with socket.create_server((gagent.host, gagent.port)):
        gagent.start(wait=False)
        gagent.process.wait_for_log("Address already in use")
        assert gagent.process.wait() == 1
    wait_until(lambda: not any(map(is_alive, gagent.process.family())), "the keeper to end")
    assert "starts another" not in gagent.log
    cluster["d1"].kill()  # it would wait for that GAgent to come back


def test_signals_to_the_keeper_reach_the_working_process_once(lab):
    origin = lab.origin()
    cluster = kept_cluster(lab, origin, cluster={"stop_timeout": "10m"})
    process = cluster["g1"].process

    def ask_keeper(number, key):
        since = len(process.notifications)
        os.kill(keeper_of(process.pid), number)
        return process.wait_for_notification(key, since)

    old = process.pid, keeper_of(process.pid)
    assert ask_keeper(signal.SIGHUP, "X_CSSL_RELOAD") == "ok"
    assert ask_keeper(signal.SIGUSR2, "X_CSSL_UPGRADE") == "ok"
    wait_until(lambda: not any(map(is_alive, old)), "the old pair to end")
    assert name_of(process.pid) == "cssl-gagent"

    cluster.connect().send(b"GET /stall HTTP/1.1\r\nHost: localhost\r\n\r\n")
    origin.wait_for("/stall")
    assert process.ask(signal.SIGTERM, "STOPPING")
    keeper = keeper_of(process.pid)
    os.kill(keeper, signal.SIGTERM)  # a signal to the group, as from systemd, comes both ways
    assert ask_keeper(signal.SIGHUP, "X_CSSL_RELOAD") == "failed"
    uptime = described(cluster, "g1")["uptime"]
    wait_until(lambda: described(cluster, "g1")["uptime"] > uptime + 1, "it to go on waiting")
    os.kill(keeper, signal.SIGTERM)
    assert process.wait() == 0


def test_the_watchdog_is_fed_by_each_working_process(lab):
    cluster = lab.cluster(lab.origin(), keepers=True, start=False)
    gagent = cluster["g1"]
    gagent.prefix = ["sh", "-c", 'WATCHDOG_USEC=400000 WATCHDOG_PID=$$ exec "$@"', "sh"]
    cluster.start()
    gagent.process.wait_for_notification("WATCHDOG")
    gagent.crash()
    gagent.process.wait_for_notification("WATCHDOG", len(gagent.process.notifications))


def test_a_dead_keeper_is_replaced_by_the_running_program_and_a_dead_pair_by_the_supervisor(lab):
    shutil.copytree(Path(program("cssl")).parent, folder := lab.new_path("bin"))
    site = lab.run(lab.origin(), executable=folder / "cssl")
    websocket, idle = open_websocket(site), site.connect()
    for name, role in (("g1", "gagent"), ("d1", "dagent")):
        lab.write(f"{folder.name}/cssl-{role}", "#!/bin/sh\nexit 3\n").chmod(0o755)
        site.kill_keeper(name)
        assert name_of(site.pid(name)) == f"cssl-{role}" and keeper_of(site.pid(name))
        echo_on_all([websocket])
        assert idle.get().status == 200
        shutil.copy(program(f"cssl-{role}"), folder)
    assert "restarting it" not in site.log
    assert site.upgrade()

    site.close_clients()
    wait_until(lambda: not site.metrics()("cssl_sessions_attached"), "the DAgent to let go")
    site.may_restart = True
    old = site.pid("g1")
    kill_with_keeper(old)
    site.wait_for_log("g1 was killed by signal 9; restarting it")
    wait_until(lambda: site.pid("g1") != old and keeper_of(site.pid("g1")), "a new pair")


def test_a_keeper_that_cannot_be_replaced_is_a_warning(lab):
    cluster = kept_cluster(lab)
    gagent, credential = cluster["g1"], cluster.credentials / "gagent.pem"
    hidden = credential.rename(lab.folder / "hidden")
    os.kill(keeper_of(gagent.pid), signal.SIGKILL)
    wait_until(lambda: gagent.metrics()("cssl_warnings", kind="keeper_missing"), "the warning")
    assert cluster.get().status == 200
    hidden.rename(credential)
    wait_until(lambda: keeper_of(gagent.pid), "a new keeper")


@pytest.mark.root
@pytest.mark.plain_only
def test_the_keeper_gives_up_root_and_is_tiny_and_not_dumpable(lab):
    lab.folder.chmod(0o711)
    site = lab.run_flags(lab.origin(), "--gagent-user", "nobody")
    site.kill("g1")
    assert site.get(ca=site.run_dir / "self-signed.pem").status == 200
    uid = pwd.getpwnam("nobody").pw_uid
    keeper = Path(f"/proc/{keeper_of(site.pid('g1'))}")
    status = (keeper / "status").read_text()
    assert f"Uid:\t{uid}\t{uid}\t{uid}" in status
    assert re.search(r"Threads:\s+1\n", status)
    assert (keeper / "mem").stat().st_uid == 0  # proc(5): the owner of a process that is not dumpable
    assert "cssl-slots" not in (keeper / "maps").read_text()


@pytest.mark.root
@pytest.mark.plain_only
def test_as_process_one_it_outlives_both_the_working_process_and_the_keeper(lab):
    cluster = lab.cluster(lab.origin(), keepers=True, start=False)
    gagent = cluster["g1"]
    gagent.prefix = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    cluster.start()

    def living(name):
        return [pid for pid in gagent.process.family() if is_alive(pid) and name_of(pid) == name]

    def replace_by(number, name):
        (old,), (target,) = living("cssl-gagent"), living(name)
        os.kill(target, number)
        wait_until(lambda: not is_alive(old) and len(living("cssl-gagent")) == 1, "another working process")
        wait_until(lambda: len(living("cssl-keeper")) == 1, "one keeper")
        assert cluster.get().status == 200
        gagent.process.wait_for_log(rf"(?s)(is up at.*){{{next(starts)}}}")

    starts = iter(range(2, 9))
    replace_by(signal.SIGKILL, "cssl-gagent")
    replace_by(signal.SIGKILL, "cssl-keeper")
    replace_by(signal.SIGUSR2, "cssl-init")
    replace_by(signal.SIGKILL, "cssl-gagent")
    os.kill(*living("cssl-init"), signal.SIGTERM)
    assert gagent.process.wait() == 0


@pytest.mark.plain_only
@pytest.mark.parametrize("supervised", [False, True])
def test_an_agent_of_the_release_gets_a_keeper_in_a_second_step(lab, supervised):
    OLD.install(folder := lab.new_path("bin"))
    if supervised:
        site = lab.run(lab.origin(), executable=folder / "cssl")
        site.may_restart = True
    else:
        site = lab.cluster(lab.origin(), start=False)
        for agent in site.agents:
            agent.program = folder / f"cssl-{agent.role}"
        site.start()
    websocket = open_websocket(site)
    NEW.install(folder)
    assert site.upgrade() if supervised else all(site[name].upgrade() for name in ("d1", "h1", "g1"))
    echo_on_all([websocket])

    def pid(name):
        return site.pid(name) if supervised else site[name].pid

    assert not keeper_of(pid("g1"))
    site.config["cluster"]["keeper"] = True
    assert site.reload()
    wait_until(lambda: keeper_of(pid("g1")) and keeper_of(pid("d1")), "keepers")
    echo_on_all([websocket])
    assert described(site, "g1")["pid"] == pid("g1")
    if supervised:  # that supervisor sees the crash first, and restarts the agent as it always has
        site.close_clients()
        site.kill("g1")
        site.wait_for_log("g1 .*; restarting it")
        wait_until(lambda: described(site, "g1").get("pid") == pid("g1"), "the pid file to be right again")
    else:
        wait_until_saved(pid("g1"))
        site["g1"].crash()
        echo_on_all([websocket])
