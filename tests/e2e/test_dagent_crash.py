"""The only DAgent is killed, and the next process under its keeper goes on from the slots."""

import json
import os
import signal
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Cut, format_head, format_request, free_port, is_alive, keeper_of, pattern, wait_until
from harness.servers import echo
from multiplexing_client import MultiplexingClient
from traffic import echo_on_all, echoes, open_websocket, tls_backend_context

SIZE, STOP = 1_000_000, 200_000


def tcp_listener(lab, name, server, **backend):
    """The port of a listener in tcp mode, and the sections that lead from it to that server."""
    port = free_port()
    listener = {"address": f"127.0.0.1:{port}", "certificate": lab.pki.site().bundle, "mode": "tcp"}
    return port, {
        f"listener {name}": listener | {"backend": name},
        f"backend {name}": {"server": server.address, **backend},
    }


def crash(site, relays):
    """Returns once that many relays go on. What a client sends before then may be lost in the dead links."""

    def accepted():
        return site.metrics()("cssl_reattaches_total", outcome="accepted")

    before = accepted()
    site.kill("d1")
    wait_until(lambda: accepted() == before + relays, "the relays to be attached again")


def serve_file(lab, origin):
    """/file has an ETag. It stalls after STOP bytes, unless a range is asked for."""
    done = threading.Event()
    lab.cleanup.callback(done.set)

    def serve(peer, request):
        fields = {"ETag": '"one"', "Accept-Ranges": "bytes"}
        if request.header("range"):
            first = int(request.header("range").removeprefix("bytes=").split("-")[0])
            fields |= {"Content-Range": f"bytes {first}-{SIZE - 1}/{SIZE}", "Content-Length": SIZE - first}
            peer.send(format_head("HTTP/1.1 206 Partial Content", fields) + pattern(SIZE)[first:])
        else:
            peer.send(format_head("HTTP/1.1 200 OK", fields | {"Content-Length": SIZE}) + pattern(STOP))
            done.wait()

    origin.routes["/file"] = serve


@pytest.mark.threads
@pytest.mark.parametrize("replicas", [{}, {"replicas": 1}], ids=["replicated", "exclusive"])
def test_relays_go_on_with_their_backend_connections(lab, replicas):
    tls = {"tls": True, "tls_ca": lab.pki.ca}
    origins = [lab.origin(), lab.origin(tls=tls_backend_context(lab))]
    suites = [None, "ECDHE-ECDSA-AES256-GCM-SHA384"]
    servers = [lab.raw_server(echo), *(lab.raw_server(echo, tls=tls_backend_context(lab, s)) for s in suites)]
    listeners = [tcp_listener(lab, f"raw{i}", s, **(tls if s.tls else {})) for i, s in enumerate(servers)]
    sections = {name: keys for _, more in listeners for name, keys in more.items()} | {
        "route secure": {"sni": "secure.test", "backend": "secure"},
        "backend secure": {"server": origins[1].address, **tls},
    }
    site = lab.run(origins[0], cluster=replicas, sections=sections, workers=2)
    versions = ("1.2", "1.3") * 3
    websockets = [
        open_websocket(site, version=version, sni=sni, verify=False)
        for version in versions
        for sni in ("localhost", "secure.test")
    ]
    relays = [site.connect(port, version=version) for port, _ in listeners for version in versions]
    relays[1].key_update(ask_peer=True)

    def check():
        echo_on_all(websockets)
        assert all(map(echoes, relays))

    check()
    crash(site, len(websockets + relays))
    check()
    old = site.pid("d1")
    assert site.upgrade()
    wait_until(lambda: not is_alive(old), "the old DAgent to exit")
    check()
    crash(site, len(websockets + relays))
    check()

    assert [len(server.peers) for server in servers] == [len(versions)] * len(servers)
    assert [len(origin.seen("/ws")) for origin in origins] == [len(versions)] * len(origins)


@pytest.mark.parametrize("replicas", [{}, {"replicas": 1}], ids=["replicated", "exclusive"])
def test_http_fails_over_to_the_next_process(lab, replicas):
    origin = lab.origin()
    serve_file(lab, origin)
    listener = {"client_auth": "optional", "client_ca": lab.pki.client_ca}
    site = lab.run(origin, cluster=replicas, listener=listener, workers=2)
    idle = [site.connect(version=version, identity=lab.pki.client("alice")) for version in ("1.2", "1.3")]
    http2, busy_http2 = (MultiplexingClient(site.connect(alpn=["h2"])) for _ in range(2))
    assert all(client.get().status == 200 for client in idle)
    assert http2.get("/bytes/9") == busy_http2.get("/bytes/9") == pattern(9)
    getter, poster, downloader = (site.connect() for _ in range(3))
    getter.send(format_request("GET", "/stall?get"))
    poster.send(format_request("POST", "/stall?post", body=b"once"))
    streams = [
        busy_http2.request("GET", "/stall?get2"),
        busy_http2.request("POST", "/stall?post2", body=b"x"),
    ]
    downloader.send(format_request("GET", "/file"))
    assert downloader.read_head().status == 200
    assert downloader.read_exactly(STOP) == pattern(STOP)
    for name in ("get", "post", "get2", "post2"):
        origin.wait_for(f"/stall?{name}")

    site.kill("d1")

    wait_until(lambda: len(origin.seen("/stall?get")) == len(origin.seen("/stall?get2")) == 2, "the replays")
    origin.release()
    assert [client.read_response().status for client in (getter, poster)] == [200, 502]
    assert [busy_http2.finish(stream).status for stream in streams] == [200, 502]
    assert downloader.read_exactly(SIZE - STOP) == pattern(SIZE)[STOP:]
    assert http2.get("/bytes/100000") == pattern(100_000)
    for client in idle:
        assert client.get("/who").status == 200
        assert origin.seen("/who")[-1].header("x-ssl-client-cn") == "alice"
    assert len(origin.seen("/stall?post")) == len(origin.seen("/stall?post2")) == 1
    site.close_clients()
    wait_until(lambda: site.metrics()("cssl_sessions") == 0, "the sessions to be released")


def test_a_relay_keeps_its_log_and_its_place_on_the_server(lab):
    server, path = lab.raw_server(echo), lab.folder / "access.log"
    port, sections = tcp_listener(lab, "raw", server)  # the backend `app` has the same server
    site = lab.run(server, cluster={"access_log": path, "access_log_format": "json"}, sections=sections)
    client = site.connect(port)
    assert echoes(client, 1000)

    crash(site, 1)

    assert echoes(client, 234)
    active = [site.metrics()("cssl_backend_server_active_connections", backend=b) for b in ("app", "raw")]
    assert active == [0, 1]
    client.send_close_notify()
    assert client.read_until_end() == (b"", "close_notify")
    line = json.loads(wait_until(path.read_text, "the log's line"))
    facts = [line[key] for key in ("bytes_in", "bytes_out", "backend", "server", "outcome")]
    assert facts == [1234, 1234, "raw", server.address, "ok"]


def test_each_end_stays_what_it_was(lab):
    server = lab.raw_server()
    cluster = lab.cluster(server, listener={"mode": "tcp"}, keepers=True)

    def connect():
        client, backend = cluster.connect(), server.accept()
        backend.send(b"hi")
        assert client.read_exactly(2) == b"hi"
        return client, backend

    reader, done_reading = connect()
    reader.send_close_notify()
    assert done_reading.recv() == b""
    writer, done_writing = connect()
    done_writing.send_fin()
    assert writer.recv() == b""
    (spoken_to, speaking), (closed, closing), (cut, cutting) = connect(), connect(), connect()
    cluster["d1"].freeze()
    speaking.send(b"meanwhile")
    closing.close()
    cutting.reset()

    cluster["d1"].crash()

    assert spoken_to.read_exactly(9) == b"meanwhile"
    assert closed.read_until_end() == (b"", "close_notify")
    with pytest.raises((Cut, ssl.SSLError)):
        cut.recv()
    done_reading.send(b"down")
    done_reading.close()
    assert reader.read_until_end() == (b"down", "close_notify")
    writer.send(b"up")
    writer.send_close_notify()
    assert done_writing.read_to_end() == b"up"


def test_a_replaced_process_that_is_killed_does_not_return(lab):
    origin = lab.origin()
    cluster = lab.cluster(origin, cluster={"replicas": 1}, keepers=True)
    websocket, poster, old = open_websocket(cluster), cluster.connect(), cluster["d1"].pid
    poster.send(format_request("POST", "/stall", body=b"once"))
    origin.wait_for("/stall")
    keeper = keeper_of(old)
    assert cluster["d1"].upgrade()
    wait_until(lambda: cluster["g1"].metrics()("cssl_moves_total") == 1, "the WebSocket to move")
    echo_on_all([websocket])

    os.kill(old, signal.SIGKILL)

    wait_until(lambda: not is_alive(keeper), "the old keeper to exit")
    assert poster.read_until_end() == (b"", "reset")
    echo_on_all([websocket])
    assert "going on after a crash" not in cluster["d1"].log
    assert len(origin.seen("/stall")) == 1


def test_a_relay_with_bytes_inside_is_reset_at_both_ends(lab):
    server = lab.raw_server()
    site = lab.run(server, listener={"mode": "tcp"})
    client, backend, size = site.connect(), server.accept(), 32 << 20
    sender = ThreadPoolExecutor().submit(client.send_raw, client.seal(pattern(size)))
    wait_until(lambda: site.metrics()("cssl_buffered_bytes") > 0, "the upload to stall")

    site.kill("d1")

    received = bytearray()
    with pytest.raises(ConnectionResetError):
        while piece := backend.recv():
            received += piece
    assert received == pattern(size)[: len(received)]
    assert isinstance(sender.exception(), OSError)
