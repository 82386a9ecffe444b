"""The last release's agents and commands work with today's, and upgrade in place to today's."""

import hashlib
import json
import threading

import pytest

from harness import format_head, format_request, free_port, is_alive, pattern, pattern_hash, wait_until
from harness.servers import echo
from harness.tools import AWS_LC
from multiplexing_client import MultiplexingClient
from release import NEW, OLD, other
from traffic import (
    NGINX_TAKES_POSTS,
    POSTS_AND_GETS,
    Repeater,
    attached,
    echo_on_all,
    held,
    open_websocket,
    wait_for_requests,
)

# The GAgent, the HAgent, the DAgent that has the connections, and the DAgent that takes them over.
mixtures = pytest.mark.parametrize(
    "versions",
    [
        (OLD, NEW, NEW, NEW),
        (OLD, OLD, NEW, OLD),
        (OLD, NEW, OLD, NEW),
        (NEW, OLD, OLD, OLD),
        (NEW, NEW, OLD, NEW),
        (NEW, OLD, NEW, OLD),
    ],
    ids=lambda versions: "g1 {}, h1 {}, d1 {}, d2 {}".format(*versions),
)


def connect_http2(site):
    return MultiplexingClient(site.connect(alpn=["h2"]))


def start_without_d2(lab, origin, versions):
    """Balancing by source leaves every connection at d1 when d2 joins."""
    cluster = lab.cluster(origin, dagents=2, cluster={"balance": "source"}, start=False)
    for version, name in zip(versions, ("g1", "h1", "d1", "d2"), strict=True):
        version.assign(cluster[name])
    for name in ("d1", "h1", "g1"):
        cluster[name].start()
    return cluster


def start_d2(cluster, sessions):
    cluster["d2"].start()
    cluster["h1"].process.wait_for_log("linked to dagent d2")
    wait_until(lambda: cluster["g1"].metrics()("cssl_peers", role="dagent") == 2, "g1 to see d2")
    assert held(cluster) == {"d1": sessions, "d2": sessions}


def send_half_a_download(peer, _request):
    fields = {"Content-Length": 200_000, "ETag": '"v1"', "Accept-Ranges": "bytes"}
    peer.send(format_head("HTTP/1.1 200 OK", fields) + pattern(100_000))


@mixtures
def test_a_mixed_cluster_fails_over_as_the_release_did(lab, versions):
    origin = lab.origin()
    origin.routes["/half"] = send_half_a_download
    cluster = start_without_d2(lab, origin, versions)
    idle = [cluster.connect(version=version) for version in ("1.2", "1.3")]
    idle[1].key_update(ask_peer=True)
    for client in idle:
        assert client.post("/echo", pattern(30_000)).body == pattern(30_000)
        assert client.get("/bytes/2000000").body == pattern(2_000_000)
    getter, poster, downloader = (cluster.connect() for _ in range(3))
    getter.send(format_request("GET", "/stall?get"))
    poster.send(format_request("POST", "/stall?post", body=b"once"))
    downloader.send(format_request("GET", "/half"))
    assert downloader.read_head().status == 200
    assert downloader.read_exactly(100_000) == pattern(100_000)
    websocket, http2 = open_websocket(cluster), connect_http2(cluster)
    assert http2.get("/bytes/100000") == pattern(100_000)
    origin.wait_for("/stall?get")
    origin.wait_for("/stall?post")
    start_d2(cluster, sessions=7)

    cluster["d1"].kill()

    wait_until(lambda: len(origin.seen("/stall?get")) == 2, "the replay")
    origin.release()
    assert getter.read_response().text == "origin"
    assert poster.read_response().status == 502
    assert downloader.read_until_end() == websocket.read_until_end() == (b"", "reset")
    assert http2.is_reset()
    for client in [*idle, getter, cluster.connect()]:
        assert client.get("/bytes/300000").body == pattern(300_000)
    assert len(origin.seen("/stall?post")) == len(origin.seen("/half")) == 1


@mixtures
def test_a_mixed_cluster_drains_as_the_release_did(lab, versions):
    cluster = start_without_d2(lab, lab.origin(), versions)
    clients, http2 = [cluster.connect(version=version) for version in ("1.2", "1.3")], connect_http2(cluster)
    assert [client.get().text for client in clients] + [http2.get("/").decode()] == ["origin"] * 3
    start_d2(cluster, sessions=3)

    drain = threading.Thread(target=cluster.command, args=["drain", "d1"])
    drain.start()
    http2.wait_for_goaway()
    drain.join()

    wait_until(lambda: attached(cluster) == {"d1": 0, "d2": 2}, "the HTTP/1.1 connections to move")
    assert all(client.post("/echo", pattern(100_000)).body == pattern(100_000) for client in clients)
    assert cluster["g1"].metrics()("cssl_failovers_total") == 0


@pytest.mark.parametrize("gagent", [OLD, NEW], ids=str)
@pytest.mark.plain_only
def test_links_without_a_second_layer_carry_bulk_data_and_fail_over_at_rest(lab, gagent):
    cluster = lab.cluster(lab.origin(), dagents=2, cluster={"seal_data": False}, start=False)
    gagent.assign(cluster["g1"], cluster["d2"])
    other(gagent).assign(cluster["d1"])
    cluster.start()
    clients = [cluster.connect() for _ in range(4)]
    for client in clients:
        assert client.post("/hash", pattern(2_000_000)).text == pattern_hash(2_000_000)
        assert client.get("/bytes/2000000").body == pattern(2_000_000)
    on_d1 = attached(cluster)["d1"]
    assert on_d1 > 0

    cluster["d1"].kill()

    wait_until(lambda: cluster["g1"].metrics()("cssl_failovers_total", outcome="resumed") == on_d1)
    assert all(client.get().status == 200 for client in clients)


@pytest.mark.plain_only
@pytest.mark.skipif(AWS_LC, reason="each library resumes only its own tickets")
def test_hagents_of_both_versions_resume_each_others_tickets(lab):
    cluster = lab.cluster(lab.origin(), hagents=2, cluster={"balance": "round_robin"}, start=False)
    OLD.assign(cluster["h1"])
    cluster.start()
    hagents = cluster.of_role("hagent")
    wait_until(lambda: all(agent.metrics()("cssl_ticket_keys") >= 2 for agent in hagents), "shared keys")
    for version in ("1.2", "1.3"):
        for _ in hagents:  # three handshakes a round, so that each HAgent issues the ticket once
            first = cluster.connect(version=version)
            assert first.get().status == 200
            assert cluster.connect(resume=first).tls.session_reused
            assert cluster.get().status == 200
    wait_until(lambda: [agent.metrics()("cssl_handshakes_resumed_total") for agent in hagents] == [2, 2])


@pytest.mark.parametrize("commands", [OLD, NEW], ids=str)
@pytest.mark.plain_only
def test_the_commands_of_one_version_drive_the_agents_of_the_other(lab, commands):
    cluster = lab.cluster(lab.origin(), dagents=2, start=False)
    cluster.add("hagent", "n1"), cluster.add("dagent", "n1")
    other(commands).assign(*cluster.agents)
    commands.cssl("issue", cluster.credentials, "d2", "dagent")
    cluster.start()

    def status(field):
        agents = json.loads(commands.command(cluster, "status", "--json").stdout)["agents"]
        return {(agent["name"], agent["role"]): agent.get(field) for agent in agents}

    assert status("pid") == {(agent.name, agent.role): agent.pid for agent in cluster.agents}
    assert commands.command(cluster, "status").stdout.count(other(commands).number()) == len(cluster.agents)
    client = cluster.connect()
    assert client.get().status == 200

    for name in ("d1", "d2", "n1"):
        commands.command(cluster, "drain", name)
        assert (status("duty")[name, "dagent"], status("carrying")[name, "dagent"]) == ("draining", 0)
        commands.command(cluster, "undrain", name)
        assert status("duty")[name, "dagent"] == "active"
    commands.command(cluster, "role", "n1", "data")
    assert (status("duty")["n1", "hagent"], status("duty")["n1", "dagent"]) == ("standby", "active")

    cluster.config["backend app"]["server"] = lab.origin("second").address
    cluster.write_config()
    commands.command(cluster, "reload")
    assert client.get().status == 200
    assert cluster.get().text == "second"

    commands.command(cluster, "rekey")
    assert not cluster.connect(resume=client).tls.session_reused
    commands.command(cluster, "revoke", "d2")
    assert status("health")["d2", "dagent"] == "revoked"
    assert cluster.get().status == 200


class MixedTraffic:
    """HTTP/1.1, HTTP/2, WebSockets, a tcp relay and a download, none of which may notice an upgrade."""

    DOWNLOAD_SIZE = 40 << 20  # more than all buffers on the way hold

    def __init__(self, lab):
        self.lab, self.origin, self.tcp_port = lab, lab.origin(), free_port()
        relay = {"address": f"127.0.0.1:{self.tcp_port}", "mode": "tcp", "backend": "echo"}
        self.sections = {
            "route fast": {"host": "127.0.0.1", "backend": "fast"},
            "backend fast": {"server": lab.nginx(NGINX_TAKES_POSTS).address},
            "listener relay": {**relay, "certificate": lab.pki.site().bundle},
            "backend echo": {"server": lab.raw_server(echo).address},
        }

    def start(self, site):
        self.site = site
        self.idle = [site.connect(version=version) for version in ("1.2", "1.3")]
        assert all(client.get().status == 200 for client in self.idle)
        self.websockets = [open_websocket(site, version=version) for version in ("1.2", "1.3") * 4]
        self.relay = site.connect(port=self.tcp_port)
        self.download = site.connect()
        self.download.send(format_request("GET", f"/bytes/{self.DOWNLOAD_SIZE}"))
        assert self.download.read_head().status == 200
        self.http2 = connect_http2(site)
        self.repeaters = [Repeater(self._use_tunnels), Repeater(self._use_http2)]
        self.load = self.lab.wrk(site.url(), "-s", self.lab.write("mixed.lua", POSTS_AND_GETS), connections=4)
        self.advance()

    def _use_tunnels(self):
        echo_on_all(self.websockets)
        self.relay.send(pattern(20_000))
        assert self.relay.read_exactly(20_000) == pattern(20_000)

    def _use_http2(self):
        if self.http2.told_to_leave:
            self.http2.tls.close()
            self.http2 = connect_http2(self.site)
        assert self.http2.get("/bytes/5000") == pattern(5000)

    def advance(self):
        wait_for_requests(self.site, 50)
        for repeater in self.repeaters:
            repeater.advance()

    def finish(self, old_pids):
        body = self.download.read_exactly(self.DOWNLOAD_SIZE)
        assert hashlib.sha256(body).hexdigest() == pattern_hash(self.DOWNLOAD_SIZE)
        wait_until(lambda: not any(map(is_alive, old_pids)), "the release's processes to exit")
        self.advance()
        for repeater in self.repeaters:
            repeater.finish()
        report = self.load.finish()
        assert report.errors == 0, report.text
        assert all(client.get("/bytes/9").body == pattern(9) for client in [*self.idle, self.download])
        assert self.site.connect(resume=self.idle[1]).tls.session_reused != AWS_LC  # OpenSSL's ticket
        assert len(self.origin.seen("/ws")) == len(self.websockets)
        assert {agent["version"] for agent in self.site.status()["agents"]} == {NEW.number()}


@pytest.mark.parametrize("order", ["d1 h1 d2 g1", "g1 h1 d1 d2"])
def test_a_cluster_of_the_release_upgrades_in_place_agent_by_agent(lab, order):
    traffic, programs = MixedTraffic(lab), lab.folder / "bin"
    OLD.install(programs)
    cluster = lab.cluster(traffic.origin, dagents=2, workers=2, sections=traffic.sections, start=False)
    for agent in cluster.agents:
        agent.program = programs / f"cssl-{agent.role}"
    cluster.start()
    old_pids = [agent.pid for agent in cluster.agents]
    traffic.start(cluster)

    NEW.install(programs)
    for name in order.split():
        assert cluster[name].upgrade()
        traffic.advance()
    traffic.finish(old_pids)

    # The release opened these connections, and they still outlive a DAgent.
    cluster["d1"].kill()
    assert all(client.get().status == 200 for client in [*traffic.idle, traffic.download])


@pytest.mark.plain_only
def test_cssl_run_of_the_release_upgrades_and_supervises_todays_agents(lab):
    traffic, programs = MixedTraffic(lab), lab.folder / "bin"
    OLD.install(programs)
    site = lab.run(
        traffic.origin, dagents=2, workers=2, sections=traffic.sections, executable=programs / "cssl"
    )
    old_pids = list(site.pids().values())
    traffic.start(site)

    NEW.install(programs)
    assert site.upgrade()
    traffic.finish(old_pids)

    assert [site.metrics()("cssl_agent_up", agent=name) for name in ("h1", "d1", "d2")] == [1, 1, 1]
    assert site.reload()
    site.kill("d1")
    assert all(client.get().status == 200 for client in traffic.idle)
