"""HTTP/2 connections go on when their DAgent dies, drains or is upgraded."""

import h2.errors
import h2.settings
import pytest

from crash_scenario import Crashes, run_scenario, serve_file
from harness import pattern, pattern_hash, tool, wait_until
from harness.origin import sha256_of
from harness.tools import CLIENT_ENV
from http2_client import Client, h2load_counts
from traffic import attached, carrier, wait_for_requests

SIZE = 4 << 20


@pytest.mark.slow
@pytest.mark.plain_only
def test_chromium_notices_only_a_502_for_its_post(lab, pki):
    def start(cluster):
        lab.spawn("chromium", [*lab.browser(pki.site()), "--remote-debugging-port=0", cluster.url("/page")])

    run_scenario(lab, start)


@pytest.mark.threads
def test_h2load_loses_no_get(lab):
    """h2load never reconnects, so its run ends when the last DAgent stops."""
    crashes = Crashes(lab, lab.nginx(listen="http2"), backend={"protocol": "h2"}, workers=2)
    command = [tool("h2load"), "-n", 100_000_000, "-c", 4, "-m", 16, crashes.cluster.url("/1k")]
    load = lab.spawn("h2load", command, CLIENT_ENV)
    wait_until(lambda: attached(crashes.cluster)["d1"] == 4, "all connections")
    for _ in range(3):
        wait_for_requests(crashes.cluster, 1000)
        crashes.kill()
    wait_for_requests(crashes.cluster, 1000)
    assert attached(crashes.cluster) == {crashes.carrier.name: 4}
    crashes.carrier.stop()
    load.wait()
    counts = h2load_counts(load.log)
    assert counts["started"] == counts["succeeded"] > 4000, load.log


def test_curl_gets_a_large_file_whole(lab, pki):
    size, origin, saved = 32 << 20, lab.origin(), lab.folder / "file"
    origin.routes["/file"] = lambda peer, request: serve_file(peer, request, size, pause_after=9 << 20)
    crashes = Crashes(lab, origin)
    command = [
        tool("curl"),
        "-q",
        "-sSN",
        "--http2",
        "--cacert",
        pki.ca,
        "-o",
        saved,
        crashes.cluster.url("/file"),
    ]
    download = lab.spawn("curl", command, CLIENT_ENV)
    for part in (1, 2, 3):
        wait_until(lambda: saved.exists() and saved.stat().st_size == part * (9 << 20), "a part")  # noqa: B023
        crashes.kill()
    assert download.wait() == 0
    assert sha256_of([saved.read_bytes()]) == pattern_hash(size)
    assert [request.header("range") for request in origin.requests[1:]] == [
        f"bytes={part * (9 << 20)}-{size - 1}" for part in (1, 2, 3)
    ]


@pytest.mark.parametrize("version", ["1.2", "1.3"])
def test_each_stream_meets_its_own_fate(lab, version):
    origin = lab.origin()
    for path in ("/file", "/changed"):
        origin.routes[path] = lambda peer, request: serve_file(
            peer,
            request,
            SIZE,
            pause_after=None if request.header("range") else 1000,
            etag='"2"' if request.target == "/changed" and request.header("range") else '"1"',
        )
    crashes = Crashes(lab, origin)
    client = Client(crashes.cluster, version=version)
    file, changed, stream = (client.request(target) for target in ("/file", "/changed", "/stream"))
    get, post = client.request("/stall?get"), client.request("/stall?post", "POST")
    upload = client.request("/hash", "POST", end=False)
    for _ in range(200):  # three times what the GAgent would keep
        client.read_until(lambda: client.h2.local_flow_control_window(upload) >= 16384)
        client.h2.send_data(upload, bytes(16384))
        client.flush()
    client.read_until(lambda: all(client.bodies[each] for each in (file, changed, stream)))
    wait_until(lambda: origin.seen("/stall?get") and origin.seen("/stall?post"), "the requests")

    crashes.kill()

    assert client.finish(post)[0] == client.finish(upload)[0] == 502
    assert client.finish(file) == (200, pattern(SIZE))
    client.read_until(lambda: {changed, stream} <= set(client.resets))
    assert client.resets[changed] == client.resets[stream] == h2.errors.ErrorCodes.INTERNAL_ERROR
    assert client.bodies[changed] == pattern(1000)
    origin.release()
    assert client.finish(get) == (200, b"origin")
    assert [len(origin.seen(target)) for target in ("/stall?get", "/stall?post", "/hash")] == [2, 1, 1]


def test_drains_and_an_upgrade_move_the_connection_without_goaway(lab):
    origin = lab.origin()
    cluster = lab.cluster(origin, dagents=2)
    client = Client(cluster)
    cookie = [("cookie", "it=is in the header table from the first request on")]
    for _ in range(2):
        assert client.get("/", fields=cookie)[0] == 200
        old = carrier(cluster)
        cluster.command("drain", old.name)
        assert carrier(cluster) is not old
        cluster.command("undrain", old.name)
    assert carrier(cluster).upgrade()
    assert client.get("/last", fields=cookie)[0] == 200
    assert origin.wait_for("/last").header("cookie") == cookie[0][1]
    assert cluster.metrics()("cssl_http2_goaways_total") == 0


def test_a_drain_takes_a_long_download_along(lab):
    size, origin = 32 << 20, lab.origin()
    origin.routes["/file"] = lambda peer, request: serve_file(peer, request, size)
    cluster = lab.cluster(origin, dagents=2)
    client = Client(cluster)
    client.h2.update_settings({h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: 1 << 20})
    download = client.request("/file")
    client.read_until(lambda: client.bodies[download])
    old = carrier(cluster)
    cluster.command("drain", old.name)
    assert carrier(cluster) is not old
    assert client.finish(download) == (200, pattern(size))
    assert origin.requests[1].header("range")


def test_a_drain_moves_idle_connections_whose_checkpoints_found_no_room(lab):
    crashes = Crashes(lab, lab.origin(), cluster={"max_buffered": "64k"})
    cluster, padding = crashes.cluster, [("x-padding", "p" * 3500)]
    clients = [Client(cluster) for _ in range(12)]
    for client in clients:
        assert client.get("/", fields=padding)[0] == 200
    wait_until(lambda: cluster.metrics()("cssl_limit_refusals_total", limit="checkpoints") >= 3, "a shortage")
    crashes.prepare()
    wait_until(lambda: not cluster.status()["warnings"], "d2 to be able to take over")
    cluster.command("drain", "d1")
    for client in clients:
        assert client.get("/", fields=padding)[0] == 200
