"""Choice of agent, replicas, joins, drains and planned moves."""

import threading

import pytest

from harness import format_request, wait_until
from harness.servers import echo
from traffic import NGINX_TAKES_POSTS, POSTS_AND_GETS, attached, carrier, held, wait_for_requests


def handshakes(cluster):
    return sorted(int(agent.metrics()("cssl_handshakes_total")) for agent in cluster.of_role("hagent"))


def connect_and_ask(cluster, count, **options):
    clients = [cluster.connect(**options) for _ in range(count)]
    assert all(client.get().status == 200 for client in clients)
    return clients


def test_round_robin_takes_turns(lab):
    cluster = lab.cluster(lab.origin(), hagents=2, dagents=3, cluster={"balance": "round_robin"})
    for _ in range(6):
        assert cluster.get().status == 200
    assert handshakes(cluster) == [3, 3]
    assert [agent.metrics()("cssl_requests_total") for agent in cluster.of_role("dagent")] == [2, 2, 2]


def test_least_load_fills_the_emptier_dagent(lab):
    cluster = lab.cluster(lab.origin(), dagents=2)
    connect_and_ask(cluster, 1)
    busy = carrier(cluster)
    for _ in range(4):
        assert cluster.get().status == 200
        carrier(cluster)
    assert busy.metrics()("cssl_requests_total") == 1


def test_a_source_address_keeps_its_agents_through_any_gagent(lab):
    cluster = lab.cluster(lab.origin(), gagents=2, hagents=2, dagents=3, cluster={"balance": "source"})
    for gagent in cluster.of_role("gagent"):
        connect_and_ask(cluster, 4, port=gagent.port, source="127.0.0.9")
    assert handshakes(cluster) == [0, 8]
    assert sorted(attached(cluster).values()) == [0, 0, 8]
    for host in range(10, 40):
        connect_and_ask(cluster, 1, source=f"127.0.0.{host}")
    assert min(attached(cluster).values()) > 0


def test_replicas_limits_who_holds_a_session_and_still_fails_over(lab):
    cluster = lab.cluster(lab.origin(), dagents=3, cluster={"replicas": 2})
    clients = connect_and_ask(cluster, 30)
    wait_until(lambda: sum(held(cluster).values()) == 60, "two copies of each")
    before = held(cluster)
    assert max(before.values()) < 30
    cluster["d1"].kill()
    assert all(client.get().status == 200 for client in clients)
    cluster["d1"].start()
    assert held(cluster) == before


def test_a_joining_dagent_copies_every_session_and_takes_its_share(lab):
    cluster = lab.cluster(lab.origin())
    clients = connect_and_ask(cluster, 100)
    joiner = cluster.add("dagent")
    assert cluster.reload()
    joiner.start()
    assert held(cluster) == {"d1": 100, "d2": 100}  # before it said that it is ready
    wait_until(lambda: attached(cluster)["d2"] >= 40, "sessions at rest to even out")
    assert all(client.get().status == 200 for client in clients)


def test_a_dagent_taken_out_of_the_config_gives_up_its_sessions(lab):
    cluster = lab.cluster(lab.origin(), dagents=2)
    clients = connect_and_ask(cluster, 10)
    cluster.config["cluster"]["dagents"] = cluster["d2"].address
    assert cluster.reload()
    wait_until(lambda: attached(cluster) == {"d1": 0, "d2": 10}, "the sessions to move")
    assert all(client.get().status == 200 for client in clients)
    assert cluster.metrics("gagent")("cssl_failovers_total") == 0


def test_agents_start_in_any_order(lab):
    cluster = lab.cluster(lab.origin(), start=False)
    cluster["g1"].start()
    cluster["h1"].start()
    with pytest.raises(ConnectionRefusedError):
        cluster.connect()
    cluster["d1"].start()

    def served():
        try:
            return cluster.get()
        except ConnectionRefusedError:
            return None

    assert wait_until(served, "the first connection to be accepted").status == 200


@pytest.mark.threads
def test_draining_and_restarting_every_agent_fails_no_request(lab):
    cluster = lab.cluster(lab.nginx(NGINX_TAKES_POSTS), hagents=2, dagents=2, workers=2)
    script = lab.write("mixed.lua", POSTS_AND_GETS)
    loads = [
        lab.wrk(cluster.url(), "-s", script, connections=16),
        lab.wrk(cluster.url(), "-s", script, "-H", "Connection: close", connections=4),
    ]
    for name in ("d1", "h1", "d2", "h2"):
        wait_for_requests(cluster)
        cluster.command("drain", name)
        cluster[name].restart()
        cluster["g1"].process.wait_for_log(rf"(?s)linked to .agent {name} .*linked to .agent {name} ")
    wait_for_requests(cluster)
    for report in [load.finish() for load in loads]:
        assert report.errors == 0, report.text
    assert cluster.metrics("gagent")("cssl_moves_total") > 0
    assert cluster.metrics("gagent")("cssl_failovers_total") == 0


def test_a_stopping_dagent_finishes_its_response_and_the_connection_moves(lab):
    origin = lab.origin()
    cluster = lab.cluster(origin, dagents=2)
    client = cluster.connect()
    client.send(format_request("POST", "/stall", body=b"once"))
    origin.wait_for("/stall")
    leaving = carrier(cluster)
    leaving.process.signal(leaving.process.stop_signal)
    leaving.process.wait_for_log("stopping")
    origin.release()
    assert client.read_response().status == 200
    assert leaving.process.wait() == 0
    assert client.get().status == 200
    assert len(origin.seen("/stall")) == 1


def test_a_relay_runs_on_through_a_drain_until_its_deadline(lab):
    cluster = lab.cluster(lab.raw_server(echo), dagents=2, listener={"mode": "tcp"})
    client = cluster.connect()
    name = carrier(cluster).name
    drain = threading.Thread(
        target=cluster.command, args=["drain", name, "--timeout", "2"], kwargs={"check": False}
    )
    drain.start()
    cluster[name].process.wait_for_log("drain")
    client.send(b"still here")
    assert client.read_exactly(10) == b"still here"
    drain.join()
    assert client.read_until_end() == (b"", "reset")


def test_a_stopping_gagent_closes_idle_connections_cleanly_and_finishes_responses(lab):
    origin = lab.origin()
    cluster = lab.cluster(origin)
    idle, busy = connect_and_ask(cluster, 2)
    busy.send(format_request("GET", "/stall"))
    origin.wait_for("/stall")
    gagent = cluster["g1"].process
    gagent.signal(gagent.stop_signal)
    assert idle.read_until_end() == (b"", "close_notify")
    with pytest.raises(ConnectionRefusedError):
        cluster.connect()
    origin.release()
    assert busy.read_response().status == 200
    assert busy.read_until_end() == (b"", "close_notify")
    assert gagent.wait() == 0
