"""Which requests are sent again, which servers are blamed, and what the client is told."""

import collections
import hashlib
import re

import grpc
import pytest
from h2.errors import ErrorCodes

from harness import TIMEOUT, pattern, run, wait_until
from scripted_http2 import Http2Client, http2_script, respond

H2 = {"protocol": "h2"}


@pytest.mark.parametrize("version", ["--h1", "-m10"])
def test_no_post_fails_when_nginx_retires_its_connections(lab, version):
    log, application = lab.new_path("seen"), lab.nginx("return 200;")
    proxy = f"location / {{ proxy_pass http://{application.address}; }}"
    nginx = lab.nginx(f"keepalive_requests 25; access_log {log}; {proxy}", listen="http2")
    site = lab.run(nginx, backend=H2)
    report = run("h2load", "-n600", "-c6", version, "-d", lab.write("body", pattern(3000)), site.url("/"))
    assert re.search(r"status codes: 600 2xx", report.stdout), report.stdout
    wait_until(lambda: log.read_text().count('"POST / HTTP/2.0" 200') == 600, "each to have run once")
    metrics = site.metrics()
    assert metrics("cssl_request_retries_total") > 0
    assert metrics("cssl_backend_server_ejections_total") == 0


@pytest.fixture(scope="module")
def seen():
    return collections.Counter()


@pytest.fixture(scope="module")
def site(module_lab, seen):
    def on_request(connection, stream_id, fields, body):
        """/test/CODE-TIMES-NAME resets so many tries with that code."""
        target = fields[b":path"].decode()
        code, times, name = target.removeprefix("/test/").split("-")
        seen[target] += 1
        if name == "late":
            connection.send_headers(stream_id, [(":status", "200")])
        if name == "spaces":
            trailers = [("grpc-status", "5"), ("grpc-message", "no such user: ")]
            head = [(":status", "200"), ("content-type", "application/grpc")]
            connection.send_headers(stream_id, head + trailers, end_stream=True)
        elif seen[target] <= int(times):
            connection.reset_stream(stream_id, ErrorCodes[code])
        else:
            respond(connection, stream_id, hashlib.sha256(body).digest())

    return module_lab.run(module_lab.raw_server(http2_script(on_request)), backend=H2 | {"eject_after": 0})


@pytest.mark.parametrize("size", [0, 100, 900_000])
def test_a_refused_post_is_sent_again_whole(site, seen, size):
    target = f"/test/REFUSED_STREAM-2-{size}"
    with site.connect() as client:
        assert client.post(target, pattern(size)).body == hashlib.sha256(pattern(size)).digest()
    assert seen[target] == 3


def test_a_refused_post_that_is_no_longer_held_is_left_to_the_client(site, seen):
    client = Http2Client(site)
    stream = client.request("/test/REFUSED_STREAM-1-h2", "POST", end=False)
    client.send_body(stream, pattern(1_100_000))
    assert client.result(stream) == ErrorCodes.REFUSED_STREAM
    assert site.connect().post("/test/REFUSED_STREAM-1-h1", pattern(1_100_000)).status == 502
    assert seen["/test/REFUSED_STREAM-1-h2"] == seen["/test/REFUSED_STREAM-1-h1"] == 1


@pytest.mark.parametrize("code", ["INTERNAL_ERROR", "CANCEL", "NO_ERROR", "HTTP_1_1_REQUIRED"])
def test_a_post_that_may_have_run_is_neither_repeated_nor_refused(site, seen, code):
    client = Http2Client(site)
    stream = client.request(f"/test/{code}-1-once", "POST")
    assert client.result(stream) == 502
    assert seen[f"/test/{code}-1-once"] == 1


def test_a_refusal_after_a_response_has_begun_is_not_believed(site, seen):
    client = Http2Client(site)
    stream = client.request("/test/REFUSED_STREAM-1-late", "POST")
    assert client.result(stream) in (ErrorCodes.INTERNAL_ERROR, 502)
    assert seen["/test/REFUSED_STREAM-1-late"] == 1


@pytest.mark.parametrize(
    ("method", "status"),
    [
        ("CANCEL-1-early", "CANCELLED"),
        ("CANCEL-1-late", "CANCELLED"),
        ("ENHANCE_YOUR_CALM-1-early", "RESOURCE_EXHAUSTED"),
        ("ENHANCE_YOUR_CALM-1-late", "RESOURCE_EXHAUSTED"),
        ("INADEQUATE_SECURITY-1-early", "PERMISSION_DENIED"),
        ("NO_ERROR-0-spaces", "NOT_FOUND"),
    ],
)
def test_a_grpc_client_learns_why_its_call_ended(site, pki, method, status):
    credentials = grpc.ssl_channel_credentials(pki.ca.read_bytes())
    with (
        grpc.secure_channel(site.address, credentials, [("grpc.enable_http_proxy", 0)]) as channel,
        pytest.raises(grpc.RpcError) as caught,
    ):
        channel.unary_unary(f"/test/{method}")(b"", timeout=TIMEOUT)
    assert caught.value.code().name == status
    assert status != "NOT_FOUND" or caught.value.details() == "no such user:"


def test_a_server_that_resets_every_stream_is_ejected(lab):
    good = lab.raw_server(http2_script(lambda connection, stream_id, *_: respond(connection, stream_id)))
    site = lab.run(good, backend=H2)
    for code in ("INTERNAL_ERROR", "PROTOCOL_ERROR", "CANCEL", "ENHANCE_YOUR_CALM", "REFUSED_STREAM"):
        bad = lab.raw_server(
            http2_script(lambda server, n, *_, c=code: server.reset_stream(n, ErrorCodes[c]))
        )
        site.config["backend app"] |= {"server": [good.address, bad.address], "eject_for": "1h"}
        assert site.reload()
        with site.connect() as client:
            statuses = [client.post("/", b"x").status for _ in range(20)]
        assert statuses.count(502) == (0 if code == "REFUSED_STREAM" else 3), code
        assert site.metrics()("cssl_backend_server_up", server=bad.address) == 0, code
