"""Cursors stay signed through every kind of move, and no request takes down one DAgent after another."""

import pytest

from harness import format_request, wait_until
from traffic import Repeater, carrier, echo_on_all, held, open_websocket, wait_for_requests


def test_a_get_that_loses_three_dagents_is_given_up(lab):
    origin = lab.origin()
    cluster = lab.cluster(origin, dagents=4)
    client = cluster.connect()
    client.send(format_request("GET", "/stall"))
    wait_until(lambda: set(held(cluster).values()) == {1}, "every DAgent to hold the session")
    for count in (1, 2, 3):
        wait_until(lambda count=count: len(origin.seen("/stall")) == count, "the request to arrive")
        carrier(cluster).kill()
    assert client.read_response().status == 502
    assert len(origin.seen("/stall")) == 3
    assert cluster.metrics("gagent")("cssl_limit_refusals_total", limit="failovers_without_progress") == 1


@pytest.mark.parametrize("version", ["1.2", "1.3"])
def test_signatures_outlive_upgrades_drains_and_crashes(lab, version):
    cluster = lab.cluster(lab.origin(), dagents=3, cluster={"require_signed_cursors": "yes"})
    clients = [cluster.connect(version=version) for _ in range(9)]
    assert all(client.get("/").status == 200 for client in clients)
    wait_until(lambda: set(held(cluster).values()) == {9}, "every DAgent to hold every session")
    assert cluster["g1"].upgrade()
    cluster.command("drain", "d1")
    cluster["d2"].kill()
    assert all(client.get("/").status == 200 for client in clients)
    assert cluster.metrics("dagent")("cssl_attaches_refused_total") == 0


@pytest.mark.threads
def test_a_sole_replica_gives_its_sessions_to_its_successor(lab):
    site = lab.run(lab.origin(), cluster={"replicas": 1}, workers=2)
    idle = [site.connect() for _ in range(10)]
    websockets = [open_websocket(site) for _ in range(10)]
    echoing = Repeater(lambda: echo_on_all(websockets))
    loads = [
        lab.wrk(site.url("/"), connections=4),
        lab.wrk(site.url("/"), "-H", "Connection: close", connections=2),
    ]
    for _ in range(3):
        wait_for_requests(site, 20)
        assert site.upgrade()
        echoing.advance()
        assert all(client.get("/").status == 200 for client in idle)
    echoing.finish()
    for report in (load.finish() for load in loads):
        assert report.errors == 0, report.text
