"""HTTP/1.x through the three agents. The finer points of parsing are rows in tests/unit/dagent."""

import hashlib
import json
import re
import ssl
import threading
from pathlib import Path

import pytest
from websockets.sync.client import connect as connect_websocket

from harness import (
    SANITIZED,
    Cut,
    client_context,
    curl,
    format_head,
    format_request,
    free_port,
    pattern,
    pattern_blocks,
    pattern_hash,
    wait_until,
)

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


@pytest.fixture(scope="module")
def origin(module_lab):
    return module_lab.origin()


@pytest.fixture(scope="module")
def scripted(module_lab):
    """Serves the host raw.test; the test itself plays the server."""
    return module_lab.raw_server()


@pytest.fixture(scope="module")
def site(module_lab, origin, scripted, pki):
    sections = {
        "backend raw": {"server": scripted.address},
        "backend dead": {"server": f"127.0.0.1:{free_port()}", "eject_after": 0},
        "backend slow": {"server": origin.address, "response_timeout": "200ms", "eject_after": 0},
        **{f"route {name}": {"host": f"{name}.test", "backend": name} for name in ("raw", "dead", "slow")},
        "route admin": {"host": "admin.test", "client_auth": "required", "client_ca": pki.clients.cert},
    }
    cluster = {"access_log": module_lab.folder / "access.log", "access_log_format": "json"}
    return module_lab.run(origin, cluster=cluster, sections=sections)


@pytest.fixture
def raw(scripted):
    yield scripted
    scripted.close_connections()


def raw_request(method="GET", headers=None, body=b""):
    return format_request(method, "/", {"Host": "raw.test", **(headers or {})}, body)


@pytest.mark.parametrize("size", [0, 1, 16384, 3_000_000])
def test_every_framing_passes_both_ways(site, size):
    with site.connect() as client:
        assert client.get(f"/bytes/{size}").body == pattern(size)
        assert client.get(f"/bytes/{size}?chunked").body == pattern(size)
        assert client.request("HEAD", f"/bytes/{size}").header("content-length") == str(size)
        assert client.post("/hash", pattern(size)).text == pattern_hash(size)
        chunks = b"".join(b"%x\r\n%b\r\n" % (len(block), block) for block in pattern_blocks(size))
        chunked = {"Transfer-Encoding": "chunked"}
        assert client.post("/hash", chunks + b"0\r\n\r\n", chunked).text == pattern_hash(size)
        assert [client.get(f"/status/{status}").status for status in (204, 304, 404)] == [204, 304, 404]
        assert client.get(f"/bytes/{size}?close").body == pattern(size)


def test_curl_speaks_both_versions(site):
    for version in ("--http1.0", "--http1.1"):
        assert curl(version, "--no-alpn", site.url("/bytes/300000?chunked")).data == pattern(300_000)
        upload = curl(version, "--no-alpn", "--data-binary", "@-", site.url("/hash"), stdin=pattern(2 << 20))
        assert upload.stdout == pattern_hash(2 << 20)


def test_clients_share_a_pooled_connection(site, raw):
    with site.connect() as one, site.connect() as other:
        one.send(raw_request())
        server = raw.accept()
        for client in (one, other):
            server.read_request()
            server.send(OK)
            assert client.read_response().text == "ok"
            if client is one:
                other.send(raw_request())


def test_pipelined_requests_are_answered_after_a_half_close(site):
    requests = [format_request("POST", "/hash", body=pattern(size)) for size in range(200)]
    with site.connect() as client:
        client.send(b"".join(requests))
        client.send_close_notify()
        client.send_fin()
        assert [client.read_response().text for _ in requests] == [pattern_hash(n) for n in range(200)]
        assert client.read_until_end() == (b"", "close_notify")


def test_a_request_is_delivered_though_its_client_has_left(site, raw):
    with site.connect() as client:
        client.send(raw_request("POST", body=pattern(40_000)))
    assert raw.accept().read_request().body == pattern(40_000)


def test_a_body_ended_by_closing_reaches_a_slow_reader_whole(site, raw):
    with site.connect() as client:
        client.send(raw_request().replace(b"HTTP/1.1", b"HTTP/1.0"))
        server = raw.accept()
        server.read_request()
        server.send(b"HTTP/1.1 200 OK\r\n\r\n" + pattern(500_000))
        server.close()  # before the client has read a byte
        client.read_head()
        assert client.read_until_end() == (pattern(500_000), "close_notify")
        assert client.socket.recv(1) == b""


@pytest.mark.parametrize(
    ("head", "end"),
    [(b"", "reset"), (b"Content-Length: 99\r\n", "close"), (b"Transfer-Encoding: chunked\r\n", "close")],
)
def test_a_backend_cut_is_no_clean_end(site, raw, head, end):
    with site.connect() as client:
        client.send(raw_request())
        server = raw.accept()
        server.read_request()
        server.send(b"HTTP/1.1 200 OK\r\n" + head + b"\r\n4\r\nsome\r\n")
        client.read_until(b"some")
        getattr(server, end)()
        with pytest.raises((Cut, ssl.SSLError)):
            client.read_to_end()


@pytest.mark.parametrize("end", ["close", "reset"])
def test_a_cut_upload_resets_the_backend(site, raw, end):
    client = site.connect()
    client.send(raw_request("POST", {"Content-Length": 99}, b"some"))
    server = raw.accept()
    server.read_until(b"some")
    getattr(client, end)()
    with pytest.raises(ConnectionResetError):
        server.recv()


@pytest.mark.parametrize(("method", "status"), [("GET", 200), ("POST", 502)])
def test_only_a_safe_request_is_retried_on_a_closing_connection(site, raw, method, status):
    with site.connect() as client:
        client.send(raw_request())
        server = raw.accept()
        server.read_request()
        connections = len(raw.peers)
        client.send(raw_request(method))
        server.send(OK)
        assert client.read_response().status == 200
        assert server.read_request().method == method
        server.close()
        if method == "GET":
            again = raw.accept()
            again.read_request()
            again.send(OK)
        assert client.read_response().status == status
        assert len(raw.peers) == connections + (method == "GET")


def test_either_answer_to_expect_comes_before_the_body(site, raw):
    head = raw_request("POST", {"Expect": "100-continue", "Content-Length": 4})
    with site.connect() as client:
        client.send(head)
        server = raw.accept()
        assert server.read_head().header("expect") == "100-continue"
        server.send(b"HTTP/1.1 100 Continue\r\n\r\n")
        assert client.read_response().status == 100
        client.send(b"body" + head)
        assert server.read_exactly(4) == b"body"
        server.send(OK)
        assert client.read_response().status == 200
        server.read_head()
        server.send(b"HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n")
        assert client.read_response().status == 401
        assert client.read_until_end() == (b"", "close_notify")


def test_an_early_refusal_reaches_a_client_that_is_still_sending(site, raw):
    with site.connect() as client:
        client.send(raw_request("POST", {"Content-Length": 1 << 30}, pattern(100_000)))
        server = raw.accept()
        server.read_head()
        server.send(b"HTTP/1.1 413 Content Too Large\r\nContent-Length: 3\r\n\r\nbig")
        server.close()
        client.send(pattern(200_000))
        assert client.read_response().text == "big"


def test_events_and_long_polls_are_not_held_back(site, origin):
    origin.hold()
    with site.connect() as events, site.connect() as poll:
        poll.send(format_request("GET", "/stall?poll"))
        events.send(format_request("GET", "/stream"))
        pieces = events.body_pieces(events.read_head())
        assert next(pieces) == b"first\n"
        origin.wait_for("/stall?poll")
        origin.release()
        assert list(pieces) == [b"last\n"]
        assert poll.read_response().status == 200


def test_a_websocket_echoes(site):
    url = site.url("/ws").replace("https", "wss")
    with connect_websocket(url, ssl=client_context(), proxy=None, max_size=None) as websocket:
        for message in ("text", pattern(1), pattern(1 << 20)):
            websocket.send(message)
            assert websocket.recv() == message


def test_a_tunnel_keeps_early_bytes_and_a_half_close(site, raw):
    with site.connect() as client:
        client.send(raw_request(headers={"Connection": "Upgrade", "Upgrade": "other"}) + b"early")
        client.send_close_notify()
        server = raw.accept()
        assert server.read_head().header("upgrade") == "other"
        server.send(b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: other\r\n\r\nhello ")
        assert server.read_to_end() == b"early"
        server.send(b"and goodbye")
        server.close()
        assert client.read_head().status == 101
        assert client.read_until_end() == (b"hello and goodbye", "close_notify")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Content-Length": 5, "Transfer-Encoding": "chunked"}, 400),
        ({"Host": "ADMIN.test.:443"}, 421),
        ({"Large": "a" * 70_000}, 431),
        ({"Host": "dead.test"}, 502),
        ({"Host": "slow.test"}, 504),
    ],
)
def test_statuses_of_our_own(site, origin, headers, status):
    origin.hold()
    before = site.metrics()("cssl_requests_total", status=f"{status // 100}xx")
    response = site.get(f"/stall?{status}", headers)
    origin.release()
    assert response.status == status
    assert response.text.startswith(f"{status} ")
    assert site.metrics()("cssl_requests_total", status=f"{status // 100}xx") == before + 1
    assert status == 504 or not origin.seen(f"/stall?{status}")


def test_a_request_is_logged_and_timed(site, module_lab):
    assert site.get("/bytes/77?logged", {"User-Agent": 'a "quoted" agent'}).status == 200
    log = module_lab.folder / "access.log"
    line = wait_until(lambda: re.search(r".*logged.*\n", log.read_text()), "the line in the access log")
    assert {"GET", "/bytes/77?logged", 'a "quoted" agent', 200, 77, "ok"} <= set(json.loads(line[0]).values())
    assert site.metrics()("cssl_request_duration_seconds_count") > 0


def test_the_backend_learns_who_the_client_is(lab, pki):
    origin = lab.origin()
    listener = {"client_auth": "optional", "client_ca": pki.clients.cert, "trust_forwarded": "127.0.0.9"}
    site = lab.run(origin, listener=listener)
    claims = {"X-Forwarded-For": "10.0.0.1", "X_SSL_Client_CN": "root", "Forwarded": "for=10.0.0.1"}
    alice = pki.client("alice")
    for version in ("1.2", "1.3"):
        full = site.connect(identity=alice, version=version)
        full.get("/", claims)
        resumed = site.connect(resume=full)
        resumed.get("/", claims)
        assert resumed.tls.session_reused
    for request in origin.requests:
        assert request.header("x-forwarded-for") == "127.0.0.1"
        assert request.header("x-forwarded-proto") == "https"
        assert request.header("x-ssl-client-verify") == "SUCCESS"
        assert request.header("x-ssl-client-cn") == "alice"
        assert request.header("x-ssl-client-subject") == "CN=alice"
        assert request.header("x-ssl-client-sha256") == hashlib.sha256(alice.der).hexdigest()
        assert request.header("x_ssl_client_cn") is request.header("forwarded") is None

    site.get("/anonymous", {"X-SSL-Client-Verify": "SUCCESS"})
    assert origin.wait_for("/anonymous").header("x-ssl-client-verify") == "NONE"
    site.get("/trusted", claims, source="127.0.0.9")
    assert origin.wait_for("/trusted").header("x-forwarded-for") == "10.0.0.1, 127.0.0.9"
    assert origin.wait_for("/trusted").header("forwarded") == "for=10.0.0.1"


def test_a_slow_header_gets_408_and_a_removed_listener_503(lab):
    site = lab.run(lab.origin(), listener={"header_timeout": "200ms"})
    with site.connect() as slow, site.connect() as old:
        assert old.get().status == 200
        slow.send(b"GET / HTTP/1.1\r\n")
        assert slow.read_response().status == 408
        site.config["listener renamed"] = site.config.pop("listener web")
        assert site.reload()
        assert old.get().status == 503
        assert slow.read_until_end() == old.read_until_end() == (b"", "close_notify")


def peak_memory(site):
    reports = [Path(f"/proc/{pid}/status").read_text() for pid in site.pids().values()]
    return sum(int(re.search(r"VmHWM:\s*(\d+)", report)[1]) * 1024 for report in reports)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_an_upload_past_four_gibibytes_takes_constant_memory(lab):
    size = 64 << 20 if SANITIZED else (4 << 30) + 12345

    def count(peer):
        received = sum(map(len, peer.body_pieces(peer.read_head())))
        peer.send(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n%d" % received)

    site = lab.run(lab.raw_server(count))
    with site.connect() as client:
        before = peak_memory(site)
        client.send(format_request("PUT", "/", {"Content-Length": size}))
        for block in pattern_blocks(size):
            client.send(block)
        assert client.read_response().text == str(size)
    assert SANITIZED or peak_memory(site) - before < 32 << 20


def test_a_body_streams_both_ways_at_once(site):
    size = 20_000_000  # more than all buffers on the way
    with site.connect() as client:
        sealed = [client.seal(format_request("POST", "/echo", {"Content-Length": size}))]
        sealed += [client.seal(block) for block in pattern_blocks(size)]
        sender = threading.Thread(target=client.send_raw, args=[b"".join(sealed), 1 << 16])
        sender.start()
        assert hashlib.sha256(client.read_response().body).hexdigest() == pattern_hash(size)
        sender.join()


@pytest.mark.parametrize("early", [False, True], ids=["101 after the body", "101 before it"])
def test_an_upgrade_with_a_body_as_docker_exec_sends(site, raw, early):
    switch = b"HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n$ "
    with site.connect() as client:
        client.send(raw_request("POST", {"Connection": "Upgrade", "Upgrade": "tcp", "Content-Length": 2}))
        server = raw.accept()
        assert server.read_head().header("upgrade") == "tcp"
        server.send(switch * early)
        client.send(b"{}ls\n")
        assert server.read_exactly(2) == b"{}"
        server.send(switch * (not early))
        assert client.read_head().status == 101
        assert (client.read_exactly(2), server.read_exactly(3)) == (b"$ ", b"ls\n")


def test_a_body_ended_by_closing_costs_the_client_no_connection(site):
    with site.connect() as client:
        for _ in range(2):
            response = client.get("/bytes/100000?close")
            assert (response.header("transfer-encoding"), response.body) == ("chunked", pattern(100_000))


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_only_size_limits_the_fields_of_a_head(site, origin, version):
    fields = {f"f{index}": index for index in range(900)}
    head = format_head("HTTP/1.1 200 OK", fields | {"Content-Length": 0})
    origin.routes["/fields"] = lambda peer, _: peer.send(head)
    sent = [word for name, value in fields.items() for word in ("-H", f"{name}: {value}")]
    assert "f899: 899" in curl(version, "-i", *sent, site.url("/fields")).stdout
    assert origin.seen("/fields")[-1].header("f899") == "899"
