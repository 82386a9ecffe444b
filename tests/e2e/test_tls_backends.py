"""TLS to a backend after the handshake, which the DAgent's own record layer carries and can pass on."""

import contextlib
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
from tlslite import HandshakeSettings, TLSConnection, X509CertChain, parsePEMKey
from tlslite.errors import TLSRemoteAlert
from tlslite.messages import Message

from harness import is_alive, pattern, wait_until
from harness.servers import echo
from release import NEW, OLD
from traffic import echo_on_all, echoes, open_websocket, tls_backend_context

ALERT, HANDSHAKE, DATA = 21, 22, 23
CBC = "ECDHE-ECDSA-AES128-SHA256"


def tls_keys(lab):
    return {"tls": True, "tls_ca": lab.pki.ca}


def expect_cut(client):
    with pytest.raises(ssl.SSLError, match="alert internal error"):
        client.recv()


def upgrade_dagent(cluster):
    old = cluster["d1"].pid
    assert cluster["d1"].upgrade()
    wait_until(lambda: not is_alive(old), "the old DAgent to exit")


class ScriptedServer(TLSConnection):
    """The server's end of one connection, for what libssl cannot be made to send."""

    def __init__(self, lab, peer, version):
        super().__init__(peer.socket)
        identity, chain, settings = lab.pki.site("rsa"), X509CertChain(), HandshakeSettings()
        chain.parsePemList(identity.cert.read_text())
        settings.minVersion = settings.maxVersion = {"1.2": (3, 3), "1.3": (3, 4)}[version]
        key = parsePEMKey(identity.key.read_text(), private=True)
        self.handshakeServer(certChain=chain, privateKey=key, settings=settings)
        self.raw = peer.socket

    def seal(self, content_type, content):
        """The record, which is not sent."""
        self.sock.buffer_writes = True
        for _ in self._sendMsgThroughSocket(Message(content_type, bytearray(content))):
            pass
        record = b"".join(self.sock._write_queue)
        self.sock._write_queue.clear()
        self.sock.buffer_writes = False
        return record

    def send_record(self, content_type, content):
        self.raw.sendall(self.seal(content_type, content))

    def read_exactly(self, size):
        return bytes(self.read(size, size))

    def read_record(self):
        header, parser = next(self._recordLayer.recvRecord())
        return header.type, bytes(parser.bytes)


@pytest.fixture
def scripted(lab):
    """A cluster in tcp mode, and a function that opens a relay through it and yields both ends."""

    def start(**backend):
        server = lab.raw_server()
        cluster = lab.cluster(server, listener={"mode": "tcp"}, backend=tls_keys(lab) | backend)
        return cluster, lambda version: (cluster.connect(), ScriptedServer(lab, server.accept(), version))

    return start


def greet_and_echo(context, peer):
    """In TLS 1.2 the server ends the handshake, so its greeting can share one segment with its Finished."""
    incoming, outgoing, greeted = ssl.MemoryBIO(), ssl.MemoryBIO(), False
    tls = context.wrap_bio(incoming, outgoing, server_side=True)
    for data in iter(peer.recv, b""):
        incoming.write(data)
        with contextlib.suppress(ssl.SSLWantReadError):
            if not greeted:
                tls.do_handshake()
                greeted = tls.write(b"hello")
            while piece := tls.read(1 << 14):
                tls.write(piece)
        peer.send(outgoing.read())


def test_relays_of_every_suite_pass_in_an_upgrade(lab):
    suites = [None, *(f"ECDHE-ECDSA-{name}" for name in ("AES128-GCM-SHA256", "CHACHA20-POLY1305"))]
    server = lab.raw_server(echo)
    cluster = lab.cluster(server, listener={"mode": "tcp"}, backend=tls_keys(lab), workers=2)
    clients = []
    for suite in suites:
        server.tls = tls_backend_context(lab, suite)
        clients.append(cluster.connect())
        assert echoes(clients[-1])
    server.tls, server.script = None, lambda peer: greet_and_echo(tls_backend_context(lab, suites[1]), peer)
    clients.append(cluster.connect())
    assert clients[-1].read_exactly(5) == b"hello"

    for _ in range(2):
        upgrade_dagent(cluster)
        assert all(map(echoes, clients))
    assert len(server.peers) == len(clients)


def test_websockets_on_pooled_connections_pass_in_an_upgrade(lab):
    origin = lab.origin(tls=tls_backend_context(lab))
    site = lab.run(origin, backend=tls_keys(lab))
    assert site.get("/bytes/100000").body == pattern(100_000)
    websockets, old = [open_websocket(site) for _ in range(5)], site.pid("d1")

    assert site.upgrade()

    wait_until(lambda: not is_alive(old), "the old DAgent to exit")
    echo_on_all(websockets)


def test_a_relay_with_full_buffers_passes(lab):
    server = lab.raw_server(echo, tls=tls_backend_context(lab))
    cluster = lab.cluster(server, listener={"mode": "tcp"}, backend=tls_keys(lab))
    client, size = cluster.connect(), 32 << 20
    sender = ThreadPoolExecutor().submit(client.send_raw, client.seal(pattern(size)))
    wait_until(lambda: cluster["g1"].metrics()("cssl_buffered_bytes") > 0, "the echo to stall")

    upgrade_dagent(cluster)

    assert client.read_exactly(size) == pattern(size)
    sender.result()


def test_half_a_record_a_key_update_and_half_closes_pass(scripted):
    cluster, connect = scripted()
    (split, its_server), (reader, done_reading), (writer, done_writing) = (connect("1.3") for _ in range(3))
    for _ in its_server.send_keyupdate_request(1):
        pass
    record = its_server.seal(DATA, b"second")
    its_server.raw.sendall(record[:9])
    reader.send_close_notify()
    assert done_reading.read_record() == (ALERT, b"\1\0")
    done_writing.send_record(ALERT, b"\1\0")
    assert writer.recv() == b""

    upgrade_dagent(cluster)

    its_server.raw.sendall(record[9:])
    assert split.read_exactly(6) == b"second"
    split.send(b"up")
    assert its_server.read_record() == (HANDSHAKE, b"\x18\0\0\1\0")
    assert done_reading.raw.recv(100) == b""  # and no second close_notify
    done_reading.send_record(DATA, b"down")
    done_reading.send_record(ALERT, b"\1\0")
    assert reader.read_until_end() == (b"down", "close_notify")
    writer.send(b"up")
    writer.send_close_notify()
    assert [done_writing.read_record() for _ in range(2)] == [(DATA, b"up"), (ALERT, b"\1\0")]


def test_what_a_server_may_send_after_the_handshake(scripted):
    _, connect = scripted()
    client, server = connect("1.3")
    ticket = b"\4\0\0\x0e" + bytes(9) + b"\0\1t\0\0"
    server.send_record(HANDSHAKE, ticket * 40 + ticket[:5])
    server.send_record(HANDSHAKE, ticket[5:])
    for _ in range(40):
        for _ in server.send_keyupdate_request(1):
            pass
    server.write(b"down")
    assert client.read_exactly(4) == b"down"
    client.send(b"up")
    assert server.read_exactly(2) == b"up"

    client, server = connect("1.2")
    server.send_record(HANDSHAKE, bytes(4))  # HelloRequest
    assert server.read_record() == (ALERT, b"\1\x64")  # a warning: no_renegotiation
    server.write(b"down")
    assert client.read_exactly(4) == b"down"


def test_any_other_end_than_close_notify_is_a_cut(scripted):
    _, connect = scripted()

    def cut(version, act):
        client, server = connect(version)
        server.write(b"data")
        assert client.read_exactly(4) == b"data"
        act(server)
        expect_cut(client)
        return server

    def alert_from(server):
        with pytest.raises(TLSRemoteAlert) as raised:
            server.read()
        return raised.value.description

    certificate_request = b"\x0d\0\0\x0b\0\0\x08\0\x0d\0\4\0\2\4\3"
    assert alert_from(cut("1.3", lambda server: server.send_record(HANDSHAKE, certificate_request))) == 10
    for version in ("1.2", "1.3"):
        spoilt = cut(version, lambda server: server.raw.sendall(server.seal(DATA, b"more")[:-4] + b"junk"))
        assert alert_from(spoilt) == 20
        cut(version, lambda server: server.send_record(ALERT, b"\2\x50"))
        cut(version, lambda server: server.raw.shutdown(socket.SHUT_WR))


def test_a_fin_that_is_allowed_is_clean_only_between_records(scripted):
    cluster, connect = scripted(require_close_notify=False)
    (whole, its_server), (cut, other_server) = connect("1.3"), connect("1.3")
    for client, server in ((whole, its_server), (cut, other_server)):
        server.write(b"data")
        assert client.read_exactly(4) == b"data"
    upgrade_dagent(cluster)
    other_server.raw.sendall(other_server.seal(DATA, b"more")[:-1])
    for server in (its_server, other_server):
        server.raw.shutdown(socket.SHUT_WR)
    assert whole.read_until_end() == (b"", "close_notify")
    expect_cut(cut)


@pytest.mark.parametrize(
    ("suite", "before", "after"),
    [
        pytest.param(CBC, NEW, NEW, id="a suite that the record layer lacks"),
        pytest.param(None, OLD, NEW, id="from the release", marks=pytest.mark.plain_only),
        pytest.param(None, NEW, OLD, id="to the release", marks=pytest.mark.plain_only),
    ],
)
def test_a_relay_that_cannot_pass_stays_in_the_old_process(lab, suite, before, after):
    server = lab.raw_server(echo, tls=tls_backend_context(lab, suite))
    sections = {
        "route plain": {"sni": "plain.test", "backend": "plain"},
        "backend plain": {"server": lab.raw_server(echo).address},
    }
    cluster = lab.cluster(
        server, listener={"mode": "tcp"}, backend=tls_keys(lab), sections=sections, start=False
    )
    dagent = cluster["d1"]
    before.install(lab.folder)
    dagent.program = lab.folder / "cssl-dagent"
    cluster.start()
    client, plain, old = cluster.connect(), cluster.connect(sni="plain.test", verify=False), dagent.pid
    assert echoes(client)
    assert echoes(plain)
    after.install(lab.folder)

    assert dagent.upgrade()

    wait_until(lambda: cluster["g1"].metrics()("cssl_moves_total") == 1, "the plain relay to move")
    assert echoes(client, 300_000)
    assert echoes(plain)
    assert is_alive(old)
    client.reset()
    wait_until(lambda: not is_alive(old), "the old DAgent to exit")
    assert len(server.peers) == 1
