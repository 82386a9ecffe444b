"""HTTP/2 clients through the three agents. Limits and translation are rows in tests/unit/dagent."""

import base64
import threading

import hpack
import pytest

from harness import curl, format_head, pattern, pattern_hash, run, tool, wait_until
from harness.tools import CLIENT_ENV
from http2_client import Client, h2load_counts


@pytest.fixture(scope="module")
def origin(module_lab):
    return module_lab.origin()


@pytest.fixture(scope="module")
def site(module_lab, origin, pki):
    old, new = module_lab.nginx(), module_lab.nginx(listen="http2")
    bundle = pki.site().bundle
    sealed = module_lab.nginx(f"ssl_certificate {bundle}; ssl_certificate_key {bundle};", "ssl http2")
    sections = {
        "backend tls": {"server": sealed.address, "protocol": "h2", "tls": True, "tls_ca": pki.ca},
        "backend old": {"server": old.address},
        "backend new": {"server": new.address, "protocol": "h2"},
        **{f"route {name}": {"host": f"{name}.test", "backend": name} for name in ("old", "new", "tls")},
    }
    return module_lab.run(origin, listener={"max_header_size": "128k"}, sections=sections)


def test_curl_moves_bodies_both_ways(site, origin):
    size = 5_000_000
    for framing in ("", "?chunked", "?close"):
        result = curl("--http2", "-w", "%{stderr}%{http_version}", site.url(f"/bytes/{size}{framing}"))
        assert (result.stderr, result.data) == ("2", pattern(size))
    for upload in (["--data-binary", "@-"], ["-T", "-", "-H", "Expect: 100-continue"]):
        assert curl("--http2", *upload, site.url("/hash"), stdin=pattern(size)).stdout == pattern_hash(size)
    curl("--http2", "-H", "Cookie: a=1", "-H", "Cookie: b=2", "-H", "X-Forwarded-For: 1", site.url("/seen"))
    assert origin.wait_for("/seen").header_values("cookie") == ["a=1; b=2"]
    assert origin.wait_for("/seen").header("x-forwarded-for") == "127.0.0.1"


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
@pytest.mark.parametrize("host", ["new.test", "tls.test"])
def test_both_versions_reach_an_http2_server(site, version, host):
    assert curl(version, "-H", f"Host: {host}", site.url("/1m")).data == pattern(1 << 20)
    assert "content-length: 1024" in curl(version, "-IH", f"Host: {host}", site.url("/1k")).stdout.lower()


def test_nghttp_with_small_windows_padding_and_trailers(site, origin, module_lab):
    assert run("nghttp", "-w", 10, "-W", 12, "-b", 99, site.url("/bytes/200000")).data == pattern(200_000)
    upload = module_lab.write("upload", pattern(700_000))
    options = ["-b", 99, "--no-content-length", "--continuation", "--trailer", "sum: 1", "-d", upload]
    assert run("nghttp", *options, site.url("/trailers")).stdout == origin.name
    request = origin.wait_for("/trailers")
    assert (request.body, request.trailers) == (pattern(700_000), [("sum", "1")])


@pytest.mark.parametrize("host", ["old.test", "new.test"])
@pytest.mark.parametrize(("target", "size", "count"), [("/1k", 1024, 3000), ("/1m", 1 << 20, 60)])
def test_h2load(site, host, target, size, count):
    report = run(
        "h2load", "-n", count, "-c", 3, "-m", 50, "-H", f":authority: {host}", site.url(target)
    ).stdout
    assert h2load_counts(report)["succeeded"] == count, report
    assert f"({size * count}) data" in report


def test_stalled_streams_hold_up_neither_the_connection_nor_memory(site, origin):
    over = threading.Event()
    origin.routes["/deaf"] = lambda peer, request: (over.wait(), peer.close())
    client = Client(site)
    download, upload = client.request(f"/bytes/{1 << 40}"), client.request("/deaf", "POST", end=False)
    client.stalled.add(download)
    client.read_until(lambda: len(client.bodies[download]) == 65535)
    sent = 0
    while True:  # until a round trip brings the upload no credit
        while room := min(client.h2.local_flow_control_window(upload), 16384):
            client.h2.send_data(upload, bytes(room))
            sent += room
        other = client.request("/bytes/100000")
        client.read_until(lambda: other in client.ended)  # noqa: B023
        assert client.bodies[other] == pattern(100_000)
        assert sent < 64 << 20
        if client.h2.local_flow_control_window(upload) == 0:
            break
    client.tls.reset()
    over.set()


def test_a_field_of_100_kb_passes(site, origin):
    value = base64.b64encode(pattern(75_000)).decode()  # 80 KB in Huffman's code
    assert Client(site).get("/large", fields=[("large", value)])[0] == 200
    assert origin.wait_for("/large").header("large") == value


def test_a_head_that_ends_a_backend_connection_fails_alone(site):
    """nginx answers a field of over 8 KiB by closing the connection."""
    others = [Client(site) for _ in range(5)]
    downloads = [client.request("/1m", host="new.test") for client in others]
    for client, download in zip(others, downloads, strict=True):
        client.read_until(lambda: download in client.statuses)  # noqa: B023
    sender = Client(site)
    cookie = hpack.NeverIndexedHeaderTuple("cookie", base64.b64encode(pattern(9000)).decode())
    for _ in range(5):
        assert sender.get("/1k", fields=[cookie], host="new.test")[0] == 502
    upload = sender.request("/1m", end=False, host="new.test")
    sender.read_until(lambda: upload in sender.statuses)
    sender.h2.send_headers(upload, [("sum", "1")], end_stream=True)  # nginx takes no trailers either
    assert sender.finish(upload) == (200, pattern(1 << 20))
    for client, download in zip(others, downloads, strict=True):
        assert client.finish(download) == (200, pattern(1 << 20))


@pytest.mark.parametrize("upload", [["--data-binary", "@-"], ["-T", "-"]])
def test_curl_shows_a_refusal_that_comes_early_in_its_upload(site, origin, upload):
    def refuse(peer, _):
        peer.send(format_head("HTTP/1.1 401 Unauthorized", {"Content-Length": 2}) + b"no")
        while peer.recv():
            pass

    origin.routes["/refuse"] = refuse
    result = curl("--http2", *upload, "-w", " %{http_code}", site.url("/refuse"), stdin=bytes(20 << 20))
    assert result.stdout == "no 401"


@pytest.mark.parametrize("how", ["cancel", "close", "reset"])
def test_the_backend_learns_that_a_waiting_client_has_left(site, origin, how):
    ended = threading.Event()

    def poll(peer, _):
        try:
            peer.recv()
        finally:
            ended.set()

    origin.routes[f"/poll/{how}"] = poll
    client = Client(site)
    client.get("/")  # nothing is left unread, so closing sends a FIN
    stream = client.request(f"/poll/{how}")
    origin.wait_for(f"/poll/{how}")
    if how == "cancel":
        client.h2.reset_stream(stream)
        client.flush()
    else:
        getattr(client.tls, how)()
    wait_until(ended.is_set, "the backend's connection to end")


def test_idle_timeout_spares_a_connection_with_an_open_stream(lab):
    origin = lab.origin()
    site = lab.run(origin, listener={"idle_timeout": "300ms"})
    waiting = Client(site)
    stream = waiting.request("/stall")
    origin.wait_for("/stall")
    for _ in range(2):  # each lasts one idle_timeout
        idle = Client(site)
        idle.flush()
        received = b""
        while b"goaway 1" not in received:  # the PING that comes before GOAWAY
            received += idle.tls.read_exactly(1)
        idle.tls.close()
    origin.release()
    assert waiting.finish(stream)[0] == 200
    assert waiting.get("/")[0] == 200


PAGE = b"""<!doctype html><body><script>
const load = n => new Promise((done, fail) => {
    const image = Object.assign(new Image(), { onload: () => done(image.width), onerror: fail });
    image.src = `/image?${n}`;
});
const echo = new Promise((done, fail) => {
    const socket = new WebSocket(`wss://${location.host}/ws`);
    Object.assign(socket, { onopen: () => socket.send("echo"), onmessage: e => done(e.data), onerror: fail });
});
Promise.all([echo, ...Array.from({ length: 100 }, (_, n) => load(n))]).then(([echoed, ...widths]) => {
    const protocol = performance.getEntriesByType("navigation")[0].nextHopProtocol;
    return `${protocol},${echoed},${widths.reduce((a, b) => a + b)}`;
}).catch(() => "failed").then(result => fetch(`/result?${result}`));
</script>"""
PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")


@pytest.mark.slow
def test_a_browser_loads_100_images_and_a_websocket(site, origin, lab, pki):
    def serve(kind, content):
        head = format_head("HTTP/1.1 200 OK", {"Content-Type": kind, "Content-Length": len(content)})
        return lambda peer, request: peer.send(head + content)

    origin.routes.update({"/page": serve("text/html", PAGE), "/image": serve("image/gif", PIXEL)})
    lab.spawn("chromium", [*lab.browser(pki.site()), "--remote-debugging-port=0", site.url("/page")])
    results = wait_until(
        lambda: [r.target for r in origin.requests if "/result" in r.target], "the page", 120
    )
    assert results == ["/result?h2,echo,100"]


def test_busy_h2load_loses_no_request_that_it_started(lab):
    """A drain moves a connection or sends GOAWAY, and a stop sends GOAWAY. h2load never reconnects, so only
    what it started can be judged."""
    site = lab.run(lab.nginx(), dagents=2)
    command = [tool("h2load"), "-n", 100_000_000, "-c", 16, "-m", 8, site.url("/1k")]
    load = lab.spawn("h2load", command, CLIENT_ENV)
    wait_until(lambda: site.metrics()("cssl_sessions_attached") == 16, "all connections")
    for name in ("d1", "d2"):
        site.command("drain", name)
        site.command("undrain", name)
    site.stop()
    load.wait()
    counts = h2load_counts(load.log)
    assert counts["started"] == counts["succeeded"] > 0, load.log


def test_requests_under_way_finish_when_every_dagent_is_drained_in_turn(lab):
    origin = lab.origin()
    site = lab.run(origin, dagents=2)
    body = lab.write("body", pattern(1000))
    for name, other in (("d1", "d2"), ("d2", "d1")):
        site.command("drain", other)  # so that all connections are at `name`
        origin.hold()
        command = [tool("h2load"), "-n", 60, "-c", 3, "-m", 20, "-d", body, site.url(f"/stall?{name}")]
        load = lab.spawn("h2load", command, CLIENT_ENV)
        wait_until(lambda: len(origin.seen(f"/stall?{name}")) == 60, "all requests")  # noqa: B023
        site.command("undrain", other)
        goaways = site.metrics()("cssl_http2_goaways_total")
        drain = threading.Thread(target=site.command, args=["drain", name])
        drain.start()
        wait_until(lambda: site.metrics()("cssl_http2_goaways_total") == goaways + 3, "GOAWAY")  # noqa: B023
        assert curl("--http2", site.url()).stdout == origin.name
        origin.release()
        drain.join()
        load.wait()
        assert h2load_counts(load.log)["succeeded"] == len(origin.seen(f"/stall?{name}")) == 60, load.log
        site.command("undrain", name)
