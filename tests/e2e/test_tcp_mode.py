"""tcp mode: any protocol passes, and each end is shown to the other side as what it was."""

import contextlib
import fcntl
import socket
import ssl
import termios
import threading

import pytest

from harness import Cut, free_port, pattern, wait_until
from harness.servers import echo

TCP = {"mode": "tcp"}
BULK = pattern(6 << 20)  # more than all windows and buffers on the way


@pytest.fixture(scope="module")
def backend(module_lab):
    return module_lab.raw_server()


@pytest.fixture(scope="module")
def lenient_port():
    return free_port()


@pytest.fixture(scope="module")
def site(module_lab, backend, lenient_port):
    lenient = {"address": f"127.0.0.1:{lenient_port}", "certificate": module_lab.pki.site().bundle}
    lenient |= {**TCP, "backend": "app", "require_close_notify": False}
    return module_lab.run(backend, listener=TCP, sections={"listener lenient": lenient})


@pytest.fixture
def pair(site, backend):
    with site.connect() as client, backend.accept() as server:
        yield client, server


@contextlib.contextmanager
def meanwhile(*steps):
    thread = threading.Thread(target=lambda: [step() for step in steps])
    thread.start()
    yield
    thread.join()


def wait_until_acknowledged(stream):
    wait_until(lambda: fcntl.ioctl(stream.socket, termios.TIOCOUTQ, bytes(4)) == bytes(4), "an empty queue")


def read_until_cut(stream):
    data = bytearray()
    with pytest.raises((ConnectionResetError, Cut, ssl.SSLError)):
        while piece := stream.recv():
            data += piece
    return data


def test_the_server_may_speak_first(pair):
    client, server = pair
    server.send(b"220 ready\r\n")
    assert client.read_exactly(11) == b"220 ready\r\n"
    client.send(b"\x00\xff not HTTP")
    assert server.read_exactly(11) == b"\x00\xff not HTTP"


def test_a_backend_that_answers_after_the_end_of_the_request_is_heard(pair):
    client, server = pair
    with meanwhile(lambda: client.send(BULK), client.send_close_notify):
        assert server.read_to_end() == BULK
    with meanwhile(lambda: server.send(BULK), server.close):
        assert client.read_until_end() == (BULK, "close_notify")


def test_the_client_may_go_on_after_the_backend_has_finished(pair):
    client, server = pair
    server.send(b"that is all")
    server.send_fin()
    assert client.read_to_end() == b"that is all"
    with meanwhile(lambda: client.send(BULK), client.send_close_notify):
        assert server.read_to_end() == BULK


@pytest.mark.parametrize("version", ["1.2", "1.3"])
def test_a_slow_reader_gets_the_whole_body_then_close_notify_then_fin(site, backend, version):
    with site.connect(version=version) as client, backend.accept() as server:
        client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        with meanwhile(lambda: server.send(BULK), server.close):
            assert b"".join(iter(lambda: client.recv(512), b"")) == BULK
        assert client.socket.recv(1) == b""


def test_a_backend_reset_is_a_cut_behind_what_it_sent(pair):
    client, server = pair
    with meanwhile(lambda: server.send(BULK), lambda: wait_until_acknowledged(server), server.reset):
        assert read_until_cut(client) == BULK


def test_what_a_client_wrote_before_it_left_is_delivered(pair):
    client, server = pair
    server.send(b".")
    assert client.recv() == b"."  # behind the ticket: unread bytes would make its close a reset
    with meanwhile(lambda: client.send(BULK), client.send_close_notify, client.close):
        assert server.read_to_end() == BULK


def test_a_client_reset_reaches_the_backend_as_one(pair):
    client, server = pair
    client.send(b"half a mess")
    assert server.read_exactly(4) == b"half"
    client.reset()
    assert read_until_cut(server) == b" a mess"


def test_a_bare_fin_is_a_cut_behind_all_that_was_sent(pair):
    client, server = pair
    with meanwhile(lambda: client.send(BULK), client.send_fin):
        assert read_until_cut(server) == BULK
    assert read_until_cut(client) == b""


def test_a_bare_fin_is_a_clean_end_if_the_listener_allows(site, backend, lenient_port):
    with site.connect(lenient_port) as client, backend.accept() as server:
        client.send(b"request")
        client.send_fin()
        assert server.read_to_end() == b"request"
        server.send(b"reply")
        server.close()
        assert client.read_until_end() == (b"reply", "close_notify")


@pytest.mark.parametrize("version", ["1.2", "1.3"])
def test_the_backend_is_dialled_only_after_the_handshake(site, backend, version):
    with site.connect_manually(version=version) as late:
        last_flight = late.handshake_but_last_flight()
        with site.connect() as prompt, backend.accept() as server:  # it overtakes the first
            prompt.send(b"prompt")
            assert server.recv() == b"prompt"
            assert backend.peers[-1] is server
        late.send_raw(last_flight)
        late.handshake()
        late.send(b"late")
        with backend.accept() as server:
            assert server.recv() == b"late"


def test_a_side_that_does_not_read_holds_back_only_its_own_peer(site, backend, pair):
    client, server = pair
    for sender in (client, server):
        sender.socket.settimeout(0.3)
        with pytest.raises(TimeoutError):
            for _ in range(256):
                sender.send(BULK[: 1 << 20])
    with site.connect() as other, backend.accept() as other_server:
        other_server.send(b"unhindered")
        assert other.recv() == b"unhindered"
    server.reset()


def test_nothing_is_left_once_all_have_gone(site):
    wait_until(lambda: site.metrics()("cssl_relays") == 0, "the relays to end")
    wait_until(lambda: site.metrics()("cssl_backend_server_active_connections") == 0, "the sockets to close")


def test_a_dead_backend_and_a_dead_dagent_are_cuts(lab):
    backend = lab.raw_server()
    site = lab.run(backend, listener=TCP, cluster={"keeper": False})
    client, server = site.connect(), backend.accept()
    client.send(b"so far")
    assert server.recv() == b"so far"
    site.kill("d1")
    assert read_until_cut(server) == read_until_cut(client) == b""
    backend.stop()

    def refused_by_the_backend():
        with contextlib.suppress(OSError):  # the new DAgent may not be linked yet
            assert read_until_cut(site.connect()) == b""
        return f"cannot connect to {backend.address}: Connection refused" in site.log

    wait_until(refused_by_the_backend)


def test_routes_choose_the_pool_and_reloads_close_nothing(lab):
    def greeting(name):
        def greet_and_echo(peer):
            peer.send(name)
            echo(peer)

        return lab.raw_server(greet_and_echo)

    sections = {
        "backend named": {"server": greeting(b"N").address},
        "backend mail": {"server": greeting(b"M").address},
        "route by_name": {"sni": "site.test", "backend": "named"},
        "route by_protocol": {"alpn": "imap", "backend": "mail"},
    }
    site = lab.run(greeting(b"A"), listener={**TCP, "alpn": "imap"}, sections=sections)
    clients = [site.connect(), site.connect(sni="site.test"), site.connect(alpn=["imap"])]
    assert [client.recv() for client in clients] == [b"A", b"N", b"M"]
    site.config["backend app"]["server"] = greeting(b"B").address
    del site.config["backend mail"], site.config["route by_protocol"]
    assert site.reload()
    assert site.connect().recv() == b"B"
    for client in clients:
        client.send(b"still here")
        assert client.read_exactly(10) == b"still here"
