"""The cluster across a router with delay, loss, a rate limit and partitions. Speed is the benchmark's."""

import signal
import statistics
import time

import pytest

from harness import Shape, format_request, pattern, pattern_hash, wait_until
from traffic import Repeater, attached, echo_on_all, held, open_websocket

pytestmark = pytest.mark.root


def cluster_on_hosts(lab, **options):
    network = lab.network()
    origin = lab.origin(host=network.address)
    return lab.cluster(origin, network=network, **options), origin


def shape_links(cluster, shape):
    cluster["g1"].machine.shape(shape, *(agent.machine for agent in cluster.of_role("dagent")))


def open_bulk_link(cluster):
    def opened():
        assert cluster.get("/bytes/300000").status == 200
        return cluster.metrics()("cssl_bulk_links") == 2

    wait_until(opened, "the bulk link")


@pytest.mark.plain_only
def test_a_small_request_overtakes_downloads(lab):
    cluster, origin = cluster_on_hosts(lab)
    open_bulk_link(cluster)
    client, downloads = cluster.connect(), [cluster.connect() for _ in range(16)]
    for download in downloads:
        download.send(format_request("GET", f"/bytes/{1 << 30}"))
        download.read_exactly(200_000)
    shape_links(cluster, Shape(megabits=2, queue_bytes=8000))
    readers = [Repeater(download.recv) for download in downloads]

    def seconds():
        began = time.monotonic()
        assert client.get("/bytes/1024").status == 200
        return time.monotonic() - began

    # In one queue with the downloads it would wait for 512 KiB, which takes 2 s here.
    assert statistics.median(seconds() for _ in range(7)) < 1
    shape_links(cluster, Shape())
    for reader in readers:
        reader.advance()
        reader.finish()


@pytest.mark.parametrize("seal_data", ["auto", "yes", "no"])
def test_streams_change_links_under_loss_and_across_an_upgrade(lab, seal_data):
    cluster, _ = cluster_on_hosts(lab, cluster={"seal_data": seal_data})
    open_bulk_link(cluster)
    shape_links(cluster, Shape(round_trip_ms=2, loss=0.002))

    def large_and_small(client):
        for size in (300_000, 10, 70_000, 10):
            assert client.post("/hash", pattern(size)).text == pattern_hash(size)
            assert client.get(f"/bytes/{size}").body == pattern(size)

    users = [Repeater(lambda client=cluster.connect(): large_and_small(client)) for _ in range(3)]  # noqa: B008
    users[0].advance()
    assert cluster["g1"].upgrade()
    for user in users:
        user.advance()
        user.finish()
    assert cluster.metrics()("cssl_bulk_links") == 2
    assert cluster.metrics()("cssl_failovers_total") == 0


@pytest.mark.plain_only
def test_windows_grow_on_a_long_link_and_shrink_again(lab):
    cluster, _ = cluster_on_hosts(lab)
    shape_links(cluster, Shape(round_trip_ms=40))
    client, size = cluster.connect(), 6 << 20
    transfers = {
        "g1": lambda: client.get(f"/bytes/{size}"),
        "d1": lambda: client.post("/hash", pattern(size)),
    }
    for name, transfer in transfers.items():

        def growth(receiver=cluster[name]):
            return receiver.metrics()("cssl_window_growth_bytes")

        user = Repeater(transfer)
        wait_until(lambda: growth() > 1 << 20, f"{name}'s window to grow")
        user.finish()
    wait_until(lambda: cluster.metrics()("cssl_window_growth_bytes") == 0, "the idle windows to shrink")
    assert client.post("/echo", pattern(100_000)).body == pattern(100_000)


@pytest.mark.plain_only
def test_a_dagent_that_stops_first_delivers_what_it_has_queued(lab):
    cluster, origin = cluster_on_hosts(lab)
    client = cluster.connect()
    shape_links(cluster, Shape(megabits=0.5, queue_bytes=4000))
    client.send(format_request("GET", "/bytes/50000", {"Connection": "close"}))
    origin.wait_for("/bytes/50000")
    cluster["d1"].process.may_exit = True
    cluster["d1"].process.signal(signal.SIGTERM)
    assert client.read_response().body == pattern(50000)
    assert cluster["d1"].process.wait() == 0


@pytest.mark.plain_only
def test_tunnels_outlast_an_outage_of_the_gagents_network(lab):
    cluster, _ = cluster_on_hosts(lab, dagents=2)
    tunnels = [open_websocket(cluster) for _ in range(10)]
    assert min(attached(cluster).values()) > 0
    gagent = cluster["g1"].machine

    gagent.cut_off()
    time.sleep(3)  # the length of the outage, which is longer than a failover takes
    gagent.heal(gagent.network.own, cluster["h1"].machine, cluster["d1"].machine)
    assert cluster.get().status == 200
    time.sleep(0.5)  # the other link returns later
    gagent.heal()

    echo_on_all(tunnels)
    assert cluster.metrics("gagent")("cssl_failovers_total", outcome="reset") == 0


@pytest.mark.plain_only
def test_clients_avoid_a_dagent_that_their_hagent_cannot_reach(lab):
    cluster, _ = cluster_on_hosts(lab, dagents=2, workers=8)
    cluster["h1"].machine.cut_off(cluster["d2"].machine)

    def broken_pairs():
        return [each for each in cluster.status()["problems"] if each["kind"] == "pair_broken"]

    (warning,) = wait_until(broken_pairs, "status to name the pair")
    assert "h1" in str(warning) and "dagent d2" in warning["text"]
    wait_until(lambda: cluster["h1"].metrics()("cssl_links_down") == 8, "every worker to notice")
    clients = [cluster.connect() for _ in range(64)]
    assert all(client.get().status == 200 for client in clients)
    assert cluster.metrics("gagent")("cssl_attach_misses_total") == 0

    cluster["h1"].machine.heal()
    wait_until(lambda: not broken_pairs() and held(cluster)["d2"] == 64, "the pair to recover")
