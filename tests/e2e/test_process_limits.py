"""A limit is the whole process's, however many workers it or its peers have."""

import concurrent.futures
import contextlib
import socket
import ssl
import time

import pytest

from harness import Cut, format_request, pattern, wait_until
from harness.ports import split_address


def try_to_connect(site):
    with contextlib.suppress(Cut, ssl.SSLError, ConnectionError):
        return site.connect(verify=False)
    return None


def with_many_workers(lab, role, workers, **keys):
    cluster = lab.cluster(lab.origin(), start=False, **keys)
    for agent in cluster.of_role(role):
        agent.arguments = ["--workers", workers]
    return cluster


@pytest.mark.threads
def test_max_handshake_rate_admits_its_burst_and_no_more(lab):
    rate = 20
    cluster = with_many_workers(lab, "gagent", 32, cluster={"max_handshake_rate": rate})
    cluster.start()
    began = time.monotonic()
    assert all(try_to_connect(cluster) for _ in range(rate))
    admitted = rate + sum(try_to_connect(cluster) is not None for _ in range(100))
    assert admitted <= rate * (1.1 + time.monotonic() - began)


def test_one_client_may_use_more_than_a_workers_share_of_max_buffered(lab):
    cluster = with_many_workers(lab, "gagent", 32, cluster={"max_buffered": "1m"})
    cluster.start()
    client, size = cluster.connect(), 20 << 20
    client.send(format_request("GET", f"/bytes/{size}"))
    wait_until(lambda: cluster["g1"].metrics()("cssl_buffered_bytes") > (1 << 20) / 32, "the client to stall")
    assert client.read_response().body == pattern(size)


@pytest.mark.plain_only
def test_few_descriptors_and_dagents_with_many_workers(lab):
    cluster = with_many_workers(lab, "dagent", 32, dagents=3)
    cluster["g1"].prefix = ["prlimit", "--nofile=200:200"]
    cluster.start()
    clients = [try_to_connect(cluster) for _ in range(200)]  # one that hangs would raise a timeout
    admitted = [client for client in clients if client]
    assert 100 <= len(admitted) < 200
    assert [agent["health"] for agent in cluster.status()["agents"]] == ["ok"] * 5

    cluster["d1"].kill()  # clients must not have taken what its links need
    cluster["d1"].start()
    wait_until(lambda: cluster["g1"].metrics()("cssl_links_down") == 0, "its links to return")
    assert admitted[0].get().status == 200
    assert cluster["g1"].reload()


@pytest.mark.ipv6
def test_a_reload_removes_and_adds_ipv4_beside_the_ipv6_wildcard(lab):
    cluster = lab.cluster(lab.origin(), workers=2)
    one, wildcard = f"127.0.0.1:{cluster.port}", f"[::]:{cluster.port}"

    def answering(addresses):
        cluster.config["listener web"]["address"] = addresses
        assert cluster.reload()
        hosts = set()
        for host in ("127.0.0.1", "127.0.0.2", "::1"):
            with contextlib.suppress(ConnectionRefusedError):
                assert all(cluster.get(host=host, verify=False).status == 200 for _ in range(4))
                hosts.add(host)
        return hosts

    assert answering([one, wildcard]) == {"127.0.0.1", "::1"}
    established = cluster.connect(host="::1", verify=False)
    assert answering([wildcard]) == {"127.0.0.1", "127.0.0.2", "::1"}
    assert answering([one, wildcard]) == {"127.0.0.1", "::1"}
    assert established.get().status == 200


@pytest.mark.parametrize("mode", ["http", "tcp"])
def test_uploads_to_a_stalled_backend_hold_little(lab, mode):
    cluster = lab.cluster(lab.raw_server(), listener={"mode": mode})
    readings = []

    def upload(client):
        with contextlib.suppress(OSError):
            client.send(format_request("POST", "/", {"Content-Length": 1 << 30}))
            while True:
                client.send(bytes(1 << 20))

    def stalled():
        readings.append(cluster["d1"].metrics()("cssl_buffered_bytes"))
        return readings[-1] > 0 and readings[-8:] == readings[-1:] * 8

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        for _ in range(4):
            threads.submit(upload, cluster.connect())
        try:
            wait_until(stalled, "the uploads to stall")
        finally:
            cluster["d1"].kill()
            cluster["g1"].kill()
    assert readings[-1] <= 4 * 256 * 1024


def test_idle_connections_to_the_link_port_keep_neither_clients_nor_operators_out(lab):
    cluster = lab.cluster(lab.origin(), start=False)
    cluster["g1"].prefix = ["prlimit", "--nofile=200:200"]
    cluster.start()
    with contextlib.ExitStack() as idle:
        for _ in range(300):
            idle.enter_context(socket.create_connection(split_address(cluster["g1"].address)))
        assert [agent["health"] for agent in cluster.status()["agents"]] == ["ok"] * 3
        assert cluster.get().status == 200
        assert cluster["g1"].metrics()("cssl_limit_refusals_total", limit="unauthenticated_links") > 0
