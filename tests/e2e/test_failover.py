"""Connections outlive the DAgent that encrypts them, and what cannot go on is visibly cut."""

import os
import resource
import ssl

import pytest

from harness import Cut, client_context, format_request, pattern, wait_until
from harness.servers import echo
from traffic import attached, carrier, held, open_websocket, wait_for_requests


def wait_for_copies(cluster, count):
    wait_until(lambda: set(held(cluster).values()) == {count}, "every DAgent to hold every session")


def wait_for_failovers(cluster, count):
    """A request that reaches the GAgent before the news of the death counts as in flight."""
    wait_until(lambda: cluster.metrics("gagent")("cssl_failovers_total", outcome="resumed") == count)


@pytest.mark.parametrize("version", ["1.2", "1.3"])
def test_a_killed_dagent_loses_none_of_1000_idle_connections(lab, version):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    cluster = lab.cluster(lab.nginx(), dagents=2)
    context = client_context(version=version, verify=False)
    clients = [cluster.connect(context=context) for _ in range(1000)]
    for index, client in enumerate(clients):
        if version == "1.3" and index % 3:
            client.key_update(ask_peer=index % 3 == 1)
        if index % 10:  # the others have never sent a request
            assert client.get("/1k").body == pattern(1024)
        if version == "1.3" and index % 7 == 0:
            client.key_update(ask_peer=True)  # its answer is still owed when the DAgent dies
    wait_until(lambda: sum(attached(cluster).values()) == 1000, "all to be attached")
    on_victim = attached(cluster)["d1"]
    assert on_victim > 300

    cluster["d1"].kill()

    wait_for_failovers(cluster, on_victim)
    assert sum(client.get("/1k").body == pattern(1024) for client in clients) == 1000
    assert cluster.metrics("gagent")("cssl_failovers_total", outcome="resumed") == on_victim


@pytest.mark.threads
@pytest.mark.parametrize("version", ["1.2", "1.3"])
def test_wrk_sees_no_error_when_a_dagent_is_killed(lab, version):
    cluster = lab.cluster(lab.nginx(), dagents=2, workers=2, listener={"max_version": version})
    load = lab.wrk(cluster.url("/1k"), connections=32)
    wait_for_requests(cluster)
    cluster["d1"].kill()
    wait_for_requests(cluster)
    report = load.finish()
    assert report.errors == 0, report.text
    assert cluster.metrics("gagent")("cssl_failovers_total", outcome="resumed") > 0


def test_a_get_in_flight_is_replayed(lab):
    origin = lab.origin()
    cluster = lab.cluster(origin, dagents=2)
    client = cluster.connect()
    client.send(format_request("GET", "/stall"))
    origin.wait_for("/stall")
    carrier(cluster).kill()
    wait_until(lambda: len(origin.seen("/stall")) == 2, "the replay")
    origin.release()
    assert client.read_response().text == "origin"
    assert client.post("/echo", b"and it goes on").body == b"and it goes on"


@pytest.mark.parametrize("size", [10, 300_000], ids=["kept", "more than is kept"])
def test_a_post_in_flight_gets_502_and_is_not_repeated(lab, size):
    origin = lab.origin()
    cluster = lab.cluster(origin, dagents=2)
    client = cluster.connect()
    client.send(format_request("POST", "/stall", body=pattern(size)))
    wait_until(lambda: origin.seen("/stall") and origin.seen("/stall")[0].body, "the whole request")
    carrier(cluster).kill()
    assert client.read_response().status == 502
    assert client.read_until_end() == (b"", "close_notify")
    assert cluster.get("/after").status == 200
    assert len(origin.seen("/stall")) == 1


def test_a_response_under_way_is_reset(lab):
    cluster = lab.cluster(lab.origin(), dagents=2)
    client = cluster.connect()
    client.send(format_request("GET", "/stream"))
    client.read_until(b"first\n")
    carrier(cluster).kill()
    assert client.read_until_end()[1] == "reset"


def test_a_websocket_is_reset(lab):
    cluster = lab.cluster(lab.origin(), dagents=2)
    client = open_websocket(cluster)
    carrier(cluster).kill()
    assert client.read_until_end() == (b"", "reset")


def test_a_relayed_connection_is_reset(lab):
    server = lab.raw_server(echo)
    cluster = lab.cluster(server, dagents=2, listener={"mode": "tcp"})
    client = cluster.connect()
    wait_until(lambda: server.peers, "the backend to be dialled")
    carrier(cluster).kill()
    assert client.read_until_end() == (b"", "reset")
    assert len(server.peers) == 1


def test_without_seal_data_only_a_session_at_rest_fails_over(lab):
    origin = lab.origin()
    cluster = lab.cluster(origin, dagents=3, cluster={"seal_data": False})
    client = cluster.connect()
    assert client.get("/bytes/300000").body == pattern(300000)
    carrier(cluster).kill()
    wait_for_failovers(cluster, 1)
    assert client.post("/echo", pattern(50000)).body == pattern(50000)

    client.send(format_request("GET", "/stall"))
    origin.wait_for("/stall")
    carrier(cluster).kill()
    assert client.read_until_end() == (b"", "reset")
    assert len(origin.seen("/stall")) == 1


def test_a_frozen_dagent_is_routed_around_and_its_late_answer_is_dropped(lab):
    origin = lab.origin()
    answers = iter([b"from before the freeze", b"from the replay"])

    def answer_in_turn(peer, request):
        body = next(answers)
        wait_until(lambda: frozen, "the freeze")
        origin.respond(peer, request, body)

    frozen = []
    origin.routes["/turn"] = answer_in_turn
    cluster = lab.cluster(origin, dagents=2)
    client = cluster.connect()
    client.send(format_request("GET", "/turn"))
    origin.wait_for("/turn")
    victim = carrier(cluster)
    victim.freeze()
    frozen.append(victim)

    assert client.read_response().body == b"from the replay"
    assert cluster.get().status == 200
    silence = cluster["g1"].process.wait_for_log(r"lost the dagent .* no answer for (\d+) ms")
    assert int(silence[1]) <= 2500

    victim.thaw()  # it now seals the first answer, under the nonce that the replay's had
    wait_until(lambda: cluster["g1"].log.count(f"linked to dagent {victim.name}") == 2, "its return")
    wait_until(lambda: attached(cluster)[victim.name] == 0, "it to drop the session")
    assert client.get("/bytes/5").body == pattern(5)


@pytest.mark.root
def test_a_partition_is_routed_around_and_heals(lab):
    network = lab.network()
    cluster = lab.cluster(lab.origin(host=network.address), hagents=2, dagents=2, network=network)
    clients = [cluster.connect() for _ in range(10)]
    wait_for_copies(cluster, 10)
    for name in ("d1", "h1"):
        cluster[name].machine.cut_off()

    for client in clients:
        client.send(format_request("GET", "/bytes/1000"))
    clients += [cluster.connect() for _ in range(10)]
    assert all(client.read_response().body == pattern(1000) for client in clients[:10])

    for name in ("d1", "h1"):
        cluster[name].machine.heal()
    wait_for_copies(cluster, 20)  # d1 has missed ten pushes
    wait_until(lambda: cluster["g1"].log.count("linked to dagent d1") == 2, "its return")
    cluster["d2"].kill()
    assert all(client.get("/bytes/1000").body == pattern(1000) for client in clients)


@pytest.mark.plain_only
def test_a_saturated_cluster_fails_nothing_over(lab):
    cluster = lab.cluster(lab.nginx(), hagents=2, dagents=2, start=False)
    for agent in cluster.agents:
        agent.prefix = ["taskset", "-c", min(os.sched_getaffinity(0))]
    cluster.start()
    loads = [
        lab.wrk(cluster.url("/1m"), connections=64),
        lab.wrk(cluster.url("/1k"), "-H", "Connection: close", connections=128),
    ]
    # Longer than it takes to give a link up, measured in the heartbeats' own time.
    wait_until(
        lambda: cluster.metrics("hagent")("cssl_handshakes_total") > 2000, "a long overload", timeout=90
    )
    assert [load.finish().errors for load in loads] == [0, 0]
    assert cluster.metrics()("cssl_links_lost_total") == 0
    assert cluster.metrics("gagent")("cssl_failovers_total") == 0


def test_an_unanswered_hello_is_retried_on_another_hagent(lab):
    cluster = lab.cluster(lab.origin(), hagents=2, cluster={"balance": "round_robin"})
    cluster["h1"].freeze()
    clients = [cluster.connect_manually() for _ in range(4)]
    for client in clients:
        client.send_raw(client.hello())
    wait_until(lambda: cluster["g1"].metrics()("cssl_connections") == 4, "the hellos")
    for client in clients:
        client.handshake()
        assert client.get().status == 200
    assert cluster["g1"].metrics()("cssl_handshake_retries_total") > 0


def test_without_an_hagent_established_connections_go_on_and_new_ones_fail_fast(lab):
    cluster = lab.cluster(lab.origin(), listener={"handshake_timeout": "5m"})
    established = cluster.connect()
    assert established.get().status == 200
    halfway = cluster.connect_manually()
    halfway.handshake_but_last_flight()

    cluster["h1"].kill()

    with pytest.raises(Cut):
        halfway.recv()
    with pytest.raises(ssl.SSLError, match="INTERNAL_ERROR"):
        cluster.connect()
    assert established.get().status == 200
    cluster["h1"].start()
    wait_until(lambda: cluster["g1"].log.count("linked to hagent h1") == 2, "its return")


def test_tables_empty_when_clients_leave_and_when_a_gagent_dies(lab):
    cluster = lab.cluster(lab.origin(), gagents=2, dagents=2, cluster={"session_lease": "2s"})
    leaving = [cluster.connect() for _ in range(6)]
    wait_for_copies(cluster, 6)
    for index, client in enumerate(leaving):
        (client.close, client.reset, client.socket.close)[index % 3]()
    wait_for_copies(cluster, 0)
    assert cluster.metrics("dagent")("cssl_sessions_expired_total") == 0

    survivor = cluster.connect(port=cluster["g2"].port)
    doomed = [cluster.connect() for _ in range(5)]
    assert all(client.get().status == 200 for client in doomed)
    wait_for_copies(cluster, 6)
    cluster["g1"].kill()
    wait_for_copies(cluster, 1)  # the survivor is older than the others, so its lease was renewed
    carrier(cluster).kill()
    assert survivor.get().status == 200
    assert cluster.connect(port=cluster["g2"].port, resume=doomed[0]).tls.session_reused


def test_cssl_run_restarts_dagents_one_after_another_without_loss(lab):
    site = lab.run(lab.origin(), dagents=2)
    clients = [site.connect() for _ in range(20)]
    for name in ("d1", "d2", "d1"):
        assert all(client.get().status == 200 for client in clients)
        wait_until(lambda: site.metrics()("cssl_sessions") == 40, "both to hold all")
        links = site.log.count(f"g1 info: linked to dagent {name}")
        site.kill(name)
        wait_until(lambda: site.log.count(f"g1 info: linked to dagent {name}") > links, "its return")  # noqa: B023
    assert all(client.get().status == 200 for client in clients)


@pytest.mark.plain_only
def test_a_restarted_dagent_waits_for_a_slow_peer_that_has_the_session(lab):
    cluster = lab.cluster(lab.origin(), dagents=2, start=False)
    restarted, slow = cluster["d1"], cluster["d2"]
    cluster["g1"].overrides = {"cluster": {"dagents": restarted.address}}
    cluster.start()
    client = cluster.connect()
    assert client.get().status == 200
    wait_for_copies(cluster, 1)
    slow.freeze()
    restarted.kill()
    restarted.start()  # returns once it has given up waiting for the other's answer
    assert restarted.metrics()("cssl_warnings", kind="copying_sessions") == 1
    slow.thaw()
    assert client.get().status == 200
    wait_until(lambda: restarted.metrics()("cssl_warnings", kind="copying_sessions") == 0, "the copy")
