"""Every way in which a client can leave, in each phase: the backend is told, and is never blamed."""

import contextlib
import json

import pytest

from harness import format_request, wait_until
from scripted_http2 import Http2Client, http2_script

HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n"
WAYS = {
    "close_notify and close": lambda client: client.close(),
    "close": lambda client: client.socket.close(),
    "reset": lambda client: client.reset(),
}
PHASES = ("uploading", "waiting", "receiving")


@pytest.fixture(scope="module")
def raw(module_lab):
    return module_lab.raw_server()


@pytest.fixture(scope="module")
def h2_requests():
    return []


@pytest.fixture(scope="module")
def h2_server(module_lab, h2_requests):
    def on_request(connection, stream_id, fields, _):
        if fields[b":path"] == b"/receiving":
            connection.send_headers(stream_id, [(":status", "200")])
        h2_requests.append(stream_id)

    return module_lab.raw_server(http2_script(on_request, early=True))


@pytest.fixture(scope="module")
def log(module_lab):
    return module_lab.new_path("access")


@pytest.fixture(scope="module")
def site(module_lab, raw, log):
    cluster = {"access_log": log, "access_log_format": "json"}
    return module_lab.run(raw, cluster=cluster, backend={"eject_after": 1, "response_timeout": "1h"})


def outcomes(log):
    return [json.loads(line)["outcome"] for line in log.read_text().splitlines()]


def begin(site, version, phase):
    """Returns the TLS client, and a function that waits for the response's head."""
    if version == "h2":
        client = Http2Client(site)
        stream = client.request(f"/{phase}", "POST", end=phase != "uploading")
        return client.tls, lambda: client.read_until(lambda: stream in client.statuses)
    client = site.connect()
    client.send(format_request("POST", f"/{phase}", {"Content-Length": int(phase == "uploading")}))
    return client, client.read_head


def test_an_http1_backend_is_told(site, raw, log):
    """All at once, since each takes up to a second."""
    cases = []
    for version in ("http/1.1", "h2"):
        for phase in PHASES:
            for way, leave in WAYS.items():
                client, read_head = begin(site, version, phase)
                server = raw.accept()
                server.read_head()
                if phase == "receiving":
                    server.send(HEAD)
                    read_head()
                leave(client)
                cases.append((server, phase, f"{version}, {phase}, {way}"))
    for server, phase, name in cases:
        was_reset = True
        with contextlib.suppress(ConnectionResetError):
            server.read_to_end()
            was_reset = False
        assert was_reset or phase == "waiting", name
    wait_until(lambda: outcomes(log) == ["client_cut"] * len(cases), "each to be logged as the client's cut")
    assert site.metrics()("cssl_backend_server_failures_total") == 0


def test_an_http2_backend_is_told(lab, h2_server, h2_requests):
    site = lab.run(h2_server, backend={"protocol": "h2", "eject_after": 1, "response_timeout": "1h"})
    count = 0
    for version in ("http/1.1", "h2"):
        for phase in PHASES:
            for leave in WAYS.values():
                client, read_head = begin(site, version, phase)
                count += 1
                wait_until(lambda count=count: len(h2_requests) == count, "the request")
                if phase == "receiving":
                    read_head()
                leave(client)
    wait_until(lambda: sum(len(peer.resets) for peer in h2_server.peers) == count, "a reset of each stream")
    assert site.metrics()("cssl_backend_server_failures_total") == 0


def test_the_backend_is_told_though_more_requests_wait(site, raw):
    client = site.connect()
    client.send(format_request() + format_request("POST", body=b"x"))
    server = raw.accept()
    server.read_request()
    client.close()
    assert server.read_to_end() == b""


@pytest.mark.parametrize("version", ["1.2", "1.3"])
def test_a_client_that_only_half_closes_waits_as_long_as_it_likes(site, raw, version):
    client = site.connect_manually(version=version)
    client.handshake()
    client.send(format_request())
    client.send_fin()
    server = raw.accept()
    server.read_request()
    client.received.clear()
    while len(client.received) < 3 * 22:  # three probes, each an empty record, which TLS does not show
        client._fill()
    server.send(HEAD + b"0\r\n\r\n")
    assert client.read_response().body == b"a"
    server.close()


def test_our_own_cut_is_not_logged_as_the_clients(lab):
    log, origin = lab.new_path("access"), lab.origin()
    cluster = {"access_log": log, "access_log_format": "json"}
    site = lab.run(origin, cluster=cluster, listener={"stream_timeout": "300ms"})
    with site.connect() as client, site.connect() as tunnel:
        client.send(format_request("GET", "/stream"))
        tunnel.send(format_request("GET", "/ws", {"Connection": "upgrade", "Upgrade": "websocket"}))
        wait_until(lambda: len(outcomes(log)) == 3, "both to be cut")
    assert sorted(outcomes(log)) == ["ok", "proxy_cut", "proxy_cut"]
