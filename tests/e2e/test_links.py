"""What happens on the links when an agent dies, stalls or pauses."""

import re
import time
from pathlib import Path

import pytest

from harness import format_request, pattern, wait_until
from traffic import attached, carrier, held


@pytest.mark.parametrize("upgraded", [False, True], ids=["accepted", "inherited"])
def test_a_killed_gagent_resets_its_clients(lab, upgraded):
    origin = lab.origin()
    origin.routes["/half"] = lambda peer, _: peer.send(b"HTTP/1.0 200 OK\r\n\r\nthe first half")
    cluster = lab.cluster(origin)
    client = cluster.connect()
    client.send(format_request("GET", "/half"))
    client.read_until(b"the first half")
    assert not upgraded or cluster["g1"].upgrade()
    cluster["g1"].kill()
    assert client.read_until_end()[1] == "reset"


def test_a_dagent_that_wakes_does_not_act_on_a_request_that_got_502(lab):
    origin = lab.origin()
    cluster = lab.cluster(origin, dagents=2)
    client = cluster.connect()
    assert client.get().status == 200
    victim = carrier(cluster)
    victim.freeze()
    assert client.request("PUT", "/file", body=b"v1").status == 502
    assert cluster.connect().request("PUT", "/file", body=b"v2").status == 200

    victim.thaw()
    wait_until(lambda: cluster["g1"].log.count(f"linked to dagent {victim.name}") == 2, "its return")
    wait_until(lambda: attached(cluster)[victim.name] == 0, "it to drop the session")
    assert cluster.get().status == 200
    assert [request.body for request in origin.seen("/file")] == [b"v2"]


@pytest.mark.plain_only
def test_the_rings_of_a_burst_are_given_back(lab):
    site = lab.run(lab.origin(), workers=2, cluster={"keeper": False})  # slots are shared memory too
    clients = [site.connect() for _ in range(6)]
    (gagent,) = (agent["pid"] for agent in site.status()["agents"] if agent["role"] == "gagent")

    def shared_kib():
        return int(re.search(r"RssShmem:\s+(\d+)", Path(f"/proc/{gagent}/status").read_text())[1])

    def burst():
        assert all(client.post("/hash", pattern(1 << 20)).status == 200 for client in clients)
        assert all(client.get("/bytes/1000000").body == pattern(1000000) for client in clients)
        return shared_kib() > 100

    for _ in range(2):  # the rings work again afterwards
        wait_until(burst, "the rings to be used")
        wait_until(lambda: shared_kib() <= 16, "all but the four rings' headers to be given back")


@pytest.mark.plain_only
def test_standby_copies_outlast_a_gagents_pause(lab):
    cluster = lab.cluster(lab.origin(), dagents=2, cluster={"session_lease": "2s"})
    clients = [cluster.connect() for _ in range(10)]
    wait_until(lambda: set(held(cluster).values()) == {10}, "every DAgent to hold every session")
    cluster["g1"].freeze()
    time.sleep(2.8)  # the length of the pause, which is longer than the lease
    cluster["g1"].thaw()
    cluster["d1"].kill()
    assert all(client.get().status == 200 for client in clients)
    assert cluster.metrics("dagent")("cssl_sessions_expired_total") == 0
