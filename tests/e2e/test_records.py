"""The DAgent's record layer as clients meet it, with a backend that echoes."""

import ssl

import pytest
from tlslite.errors import TLSRemoteAlert

from harness import pattern, run, s_client, split_records
from harness.servers import echo
from harness.tools import AWS_LC
from scripted_tls import ScriptedClient

ALERT, HANDSHAKE, DATA = 21, 22, 23
UNEXPECTED_MESSAGE, NO_RENEGOTIATION = 10, 100


@pytest.fixture(scope="module")
def site(module_lab):
    return module_lab.run(module_lab.raw_server(echo), listener={"mode": "tcp"})


@pytest.fixture
def scripted(site):
    with ScriptedClient((site.host, site.port)) as client:
        yield client


def assert_echoes(client, size=100):
    client.send(pattern(size))
    assert client.read_exactly(size) == pattern(size)


def alert_that_ends(client):
    with pytest.raises(TLSRemoteAlert) as caught:
        client.read()
    return caught.value.description


@pytest.mark.parametrize(
    "suite", ["TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"]
)
def test_key_updates_with_and_without_a_request_for_an_answer(site, suite):
    with site.connect_manually(suite=suite) as client:
        client.handshake()
        assert_echoes(client)
        for ask in (False, True, True, False):
            client.received.clear()
            client.key_update(ask)
            assert_echoes(client, 1)
            assert len(split_records(client.received)) == 1 + ask
            assert_echoes(client, 50_000)


def test_a_key_update_right_behind_finished(site):
    with site.connect_manually(version="1.3") as client:
        client.send_raw(
            client.handshake_but_last_flight() + client.seal_key_update(True) + client.seal(b"hi")
        )
        assert client.read_exactly(2) == b"hi"


def test_a_key_update_in_five_records_and_padded_data(scripted):
    scripted.shake_hands("1.3")
    scripted._recordLayer.padding_cb = lambda size, kind, room: min(room, 300)
    scripted.recordSize = 1
    for _ in scripted.send_keyupdate_request(1):
        pass
    assert_echoes(scripted, 5)


def test_gnutls_updates_its_keys(site, pki):
    options = ["--x509cafile", pki.ca, "--inline-commands", "--port", site.port, site.host]
    result = run("gnutls-cli", *options, stdin=b"before\n^rekey^\nafter\n")
    assert "Rekey was completed" in result.output
    assert "after\n" in result.stdout


@pytest.mark.parametrize(
    "suite", ["TLS_AES_128_GCM_SHA256", "ECDHE-ECDSA-AES128-GCM-SHA256", "ECDHE-ECDSA-CHACHA20-POLY1305"]
)
def test_full_records_back_to_back(site, suite):
    with site.connect(suite=suite) as client:
        records = client.seal(pattern(8 * 16384))
        assert len(split_records(records)) == 8
        client.send_raw(records)
        assert client.read_exactly(8 * 16384) == pattern(8 * 16384)


@pytest.mark.skipif(AWS_LC, reason="AWS-LC lacks max_fragment_length")
@pytest.mark.parametrize("version", ["-tls1_2", "-tls1_3"])
def test_max_fragment_length_holds_on_full_and_resumed_connections(lab, version):
    """s_client fails with record_overflow at a longer record."""
    site, session = lab.run(lab.origin()), lab.folder / "session"
    request = b"GET /bytes/65536 HTTP/1.0\r\n\r\n"
    for option, outcome in (("-sess_out", "New, TLS"), ("-sess_in", "Reused, TLS")):
        trace = lab.new_path("trace")
        options = [version, "-maxfraglen", 512, option, session, "-msg", "-msgfile", trace]
        result = s_client(site.address, *options, stdin=request)
        assert outcome in result.stdout
        assert pattern(65536) in result.data
        lines = [line.split() for line in trace.read_text().splitlines()]
        lengths = [int(line[3] + line[4], 16) for line in lines if line[:3] == ["17", "03", "03"]]
        assert len(lengths) > 128
        assert max(lengths) <= 512 + 24


@pytest.mark.parametrize("version", ["1.2", "1.3"])
def test_a_forged_record_ends_the_connection_with_an_alert(site, version):
    with site.connect(version=version) as client:
        assert_echoes(client)
        record = bytearray(client.seal(b"forged"))
        record[-1] ^= 1
        client.send_raw(record)
        with pytest.raises(ssl.SSLError, match="BAD_RECORD_MAC"):
            client.recv()


@pytest.mark.parametrize("record_size", [16384, 3])
def test_renegotiation_is_declined_with_a_warning(scripted, record_size):
    def answer():
        header, parser = next(each for each in scripted._recordLayer.recvRecord() if each not in (0, 1))
        return header.type, *parser.bytes

    hellos = []
    scripted.edit_hello = hellos.append
    scripted.shake_hands("1.2")
    hello = hellos[0].write()
    for attempts in (1, 4):
        assert_echoes(scripted)
        for _ in range(attempts):
            for at in range(0, len(hello), record_size):
                scripted.send_record(HANDSHAKE, hello[at : at + record_size])
            assert answer() == (ALERT, 1, NO_RENEGOTIATION)
    scripted.send_record(HANDSHAKE, hello)
    assert alert_that_ends(scripted) == UNEXPECTED_MESSAGE


@pytest.mark.parametrize("version", ["1.2", "1.3"])
@pytest.mark.parametrize("stage", ["hello", "handshake", "established"])
@pytest.mark.parametrize(
    ("record", "alert"),
    [(b"\x17\3\3\x48\1" + bytes(0x4801), "RECORD_OVERFLOW"), (b"\x18\3\3\0\3abc", "UNEXPECTED_MESSAGE")],
    ids=["oversized", "unknown"],
)
def test_a_record_that_cannot_be_framed_earns_its_alert(site, record, alert, stage, version):
    with site.connect_manually(version=version) as client:
        if stage == "established":
            client.handshake()
            assert_echoes(client)
        first = client.hello() if stage == "hello" else b""
        if stage == "handshake":
            client.handshake_but_last_flight()
        client.send_raw(first + record)
        if AWS_LC and (alert, stage, version) == ("UNEXPECTED_MESSAGE", "handshake", "1.3"):
            alert = "BAD_RECORD_MAC"  # it opens a record before it looks at the type
        with pytest.raises(ssl.SSLError, match=alert):
            client.recv()


@pytest.mark.parametrize(
    ("kind", "content", "most", "limit"),
    [(DATA, b"", 32, "tls_empty_records"), (ALERT, bytes([1, 90]), 4, "tls_warnings")],
)
def test_records_that_carry_nothing_are_bounded(site, scripted, kind, content, most, limit):
    before = site.metrics()("cssl_limit_refusals_total", limit=limit)
    scripted.shake_hands("1.3")
    for _ in range(most):
        scripted.send_record(kind, content)
    assert_echoes(scripted)
    for _ in range(most + 1):
        scripted.send_record(kind, content)
    assert alert_that_ends(scripted) == UNEXPECTED_MESSAGE
    assert site.metrics()("cssl_limit_refusals_total", limit=limit) == before + 1


def test_a_flood_of_key_updates_is_cut(site):
    with site.connect(version="1.3") as client:
        client.send_raw(b"".join(client.seal_key_update() for _ in range(33)))
        with pytest.raises(ssl.SSLError, match="UNEXPECTED_MESSAGE"):
            client.recv()


def test_http1_goes_on_after_a_renegotiation_and_http2_does_not(lab):
    def renegotiate(client, alpn):
        hellos = []
        client.edit_hello = hellos.append
        client.shake_hands("1.2", alpn=[alpn])
        client.send_record(HANDSHAKE, hellos[0].write())
        records = (each for _ in range(9) for each in client._recordLayer.recvRecord() if each not in (0, 1))
        return next(tuple(parser.bytes) for header, parser in records if header.type == ALERT)

    site = lab.run(lab.origin(), dagents=2, cluster={"balance": "source"})
    with ScriptedClient((site.host, site.port)) as client:
        assert renegotiate(client, b"http/1.1") == (1, NO_RENEGOTIATION)
        site.kill("d1" if site.metrics()("cssl_sessions_attached", agent="d1") else "d2")
        client.send(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert client.read_exactly(12) == b"HTTP/1.1 200"
    with ScriptedClient((site.host, site.port)) as client:
        assert renegotiate(client, b"h2") == (2, UNEXPECTED_MESSAGE)
