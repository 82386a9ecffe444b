"""buffer_request, max_body_size and error_page, and the counters of each route and backend."""

import pytest

from harness import cssl, curl, free_port, pattern, pattern_hash, wait_until
from harness.servers import echo
from scripted_http2 import Http2Client

VERSIONS = ["--http1.1", "--http2"]
PAGE = b"\xef\xbb\xbf<h1>Sorry</h1>\r\n" + b"<!-- a picture -->" * 40_000


@pytest.fixture(scope="module")
def origin(module_lab):
    return module_lab.origin()


@pytest.fixture(scope="module")
def tcp_port():
    return free_port()


@pytest.fixture(scope="module")
def site(module_lab, origin, tcp_port):
    page = module_lab.write("sorry.html", PAGE)
    raw = {"address": f"127.0.0.1:{tcp_port}", "certificate": module_lab.pki.site().bundle, "mode": "tcp"}
    sections = {
        "route big": {"path": "/hash", "buffer_request": "24m", "max_body_size": "0"},
        "route down": {"path": "/down", "backend": "down"},
        "route counted": {"path": "/bytes", "backend": "counted"},
        "backend counted": {"server": origin.address},
        "backend down": {"server": f"127.0.0.1:{free_port()}", "error_page": page},
        "listener raw": raw | {"backend": "echo"},
        "backend echo": {"server": module_lab.raw_server(echo).address},
    }
    return module_lab.run(
        origin,
        workers=2,
        listener={"buffer_request": "1k", "max_body_size": "100k"},
        backend={"error_page": page, "response_timeout": "20s"},
        sections=sections,
    )


@pytest.mark.parametrize("version", VERSIONS)
def test_a_body_of_unknown_length_reaches_the_backend_with_one(site, origin, version):
    size = 20 << 20  # more than a backend's connection may have unsent
    assert curl(version, "-T-", site.url("/hash"), stdin=pattern(size)).stdout == pattern_hash(size)
    request = origin.seen("/hash")[-1]
    assert (request.header("content-length"), request.header("transfer-encoding")) == (str(size), None)


def test_a_slow_upload_takes_no_backend(site, origin):
    client = Http2Client(site)
    stream = client.request("/slow", "POST", end=False)
    client.send_body(stream, b"ten ", end=False)
    assert client.get("/meanwhile")[0] == 200
    assert not origin.seen("/slow")
    client.send_body(stream, b"bytes.")
    assert client.result(stream) == 200
    assert origin.seen("/slow")[0].body == b"ten bytes."


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("upload", [["--data-binary", "@-"], ["-T-"]], ids=["with a length", "without"])
def test_max_body_size_holds_to_the_byte(site, version, upload):
    assert curl(version, *upload, site.url("/a"), stdin=bytes(100 << 10)).stdout == "origin"
    page = curl(version, *upload, site.url("/a"), stdin=bytes((100 << 10) + 1)).stdout
    assert page.startswith("413 ")
    assert "max_body_size" in page


@pytest.mark.parametrize("version", VERSIONS)
def test_the_error_page_replaces_only_our_own_5xx(site, version):
    result = curl(version, "-w", "%{stderr}%{http_code} %{content_type}", site.url("/down"))
    assert (result.stderr, result.data) == ("502 text/html", PAGE)
    assert f"content-length: {len(PAGE)}" in curl(version, "-I", site.url("/down")).stdout.lower()
    assert curl(version, site.url("/status/503")).data == b""


def test_a_missing_error_page_is_refused_and_a_reload_reads_it_anew(lab):
    page = lab.write("sorry.html", "one")
    site = lab.run(f"127.0.0.1:{free_port()}", backend={"error_page": page})
    page.write_text("two")
    assert site.get().text == "one"
    assert site.reload()
    page.unlink()
    assert not site.reload()
    assert site.get().text == "two"
    check = cssl("check", "-c", site.source_path, check=False)
    assert check.returncode != 0
    assert f"{site.source_path}:" in check.output
    assert "sorry.html" in check.output


def test_each_route_and_backend_has_counters_that_last_through_a_reload(site, tcp_port):
    with site.connect() as client:
        client.post("/bytes/1000", b"12345")
        assert site.reload()
        client.get("/bytes/500")
        client.get("/down")
    with site.connect(port=tcp_port) as client:
        client.send(b"abc")
        client.read_exactly(3)
    wait_until(lambda: site.metrics()("cssl_listener_relays_total") == 1, "the relay to end")
    metrics = site.metrics()
    for kind in ("route", "backend"):
        named = {kind: "counted"}
        assert metrics(f"cssl_{kind}_requests_total", status="2xx", **named) == 2
        assert metrics(f"cssl_{kind}_requests_total", **named) == 2
        assert metrics(f"cssl_{kind}_bytes_total", direction="in", **named) == 5
        assert metrics(f"cssl_{kind}_bytes_total", direction="out", **named) == 1500
        assert metrics(f"cssl_{kind}_request_duration_seconds_bucket", le="+Inf", **named) == 2
        assert metrics(f"cssl_{kind}_requests_total", status="5xx", **{kind: "down"}) > 0
    assert metrics("cssl_listener_requests_total") == metrics("cssl_requests_total")
    assert metrics("cssl_backend_bytes_total", backend="echo") == 6
    (dagent,) = (agent for agent in site.status()["agents"] if agent["role"] == "dagent")
    (counted,) = (item for item in dagent["traffic"]["backends"] if item["name"] == "counted")
    assert (counted["requests"], counted["errors"], counted["bytes_out"]) == (2, 0, 1500)
