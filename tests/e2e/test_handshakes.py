"""Every kind of handshake, with data behind it through all three agents."""

import os
import re
import ssl
from pathlib import Path

import pytest
from tlslite.constants import CipherSuite
from tlslite.errors import TLSAbruptCloseError, TLSRemoteAlert
from tlslite.extensions import TLSExtension

from harness import (
    Cut,
    client_context,
    format_request,
    free_port,
    pattern,
    program,
    run,
    s_client,
    split_records,
    tool,
    wait_until,
)
from harness.tools import AWS_LC
from scripted_tls import ScriptedClient

VERSIONS = ["1.2", "1.3"]
KINDS = ["ecdsa", "ecdsa384", "rsa", "ed25519"]
TICKET_COUNTS = [0, 1, 2, 5]
SUITES_13 = ["TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"]
SUITES_12 = [
    f"ECDHE-{key}-{cipher}"
    for key in ("ECDSA", "RSA")
    for cipher in ("AES128-GCM-SHA256", "AES256-GCM-SHA384", "CHACHA20-POLY1305")
]
LAST_REQUEST = format_request(target="/bytes/100", headers={"Connection": "close"})


@pytest.fixture(scope="module")
def origin(module_lab):
    return module_lab.origin()


@pytest.fixture(scope="module")
def other_name(pki):
    return pki.server("other.test")


@pytest.fixture(scope="module")
def site(module_lab, origin, pki, other_name):
    """Besides [listener web], it has one for each name in `ports`."""
    listeners = {kind: {"certificate": pki.site(kind).bundle} for kind in KINDS}
    listeners |= {f"tickets{count}": {"tickets": count} for count in TICKET_COUNTS}
    listeners["p256"] = {"groups": "P-256"}
    ports = {name: free_port() for name in listeners}
    common = {"certificate": pki.site().bundle, "backend": "app"}
    sections = {
        f"listener {name}": {"address": f"127.0.0.1:{ports[name]}", **common, **keys}
        for name, keys in listeners.items()
    }
    certificates = [pki.site().bundle, pki.site("rsa").bundle, other_name.bundle]
    site = module_lab.run(origin, listener={"certificate": certificates}, sections=sections)
    site.ports = ports
    return site


def assert_carries_data(client):
    assert client.post("/echo", pattern(40_000)).body == pattern(40_000)


@pytest.mark.parametrize("suite", SUITES_13 + SUITES_12)
def test_each_of_our_suites_carries_data(site, suite):
    with site.connect(suite=suite) as client:
        assert client.tls.cipher()[0] == suite
        assert_carries_data(client)


def test_every_other_suite_is_refused_in_the_handshake(site):
    everything = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    everything.set_ciphers("ALL:!PSK:!SRP:!aNULL:!AESCCM8:!DSS")
    usable = {cipher["name"] for cipher in everything.get_ciphers() if cipher["strength_bits"] >= 128}
    others = usable - {*SUITES_13, *SUITES_12}
    assert {"ECDHE-ECDSA-AES128-SHA256", "AES128-GCM-SHA256"} <= others
    for suite in sorted(others | {"TLS_AES_128_CCM_SHA256"}):
        with pytest.raises(ssl.SSLError, match="HANDSHAKE_FAILURE"):
            site.connect(suite=suite, verify=False)


def test_finite_field_key_exchange_is_refused(site):
    """Scripted, since on some systems neither OpenSSL nor GnuTLS will offer it."""

    def offer_only(suite):
        def edit(hello):
            hello.cipher_suites = [suite]

        with ScriptedClient((site.host, site.ports["rsa"]), edit) as client:
            client.shake_hands("1.2")

    offer_only(CipherSuite.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256)
    with pytest.raises(TLSRemoteAlert, match="handshake_failure"):
        offer_only(CipherSuite.TLS_DHE_RSA_WITH_AES_128_GCM_SHA256)


@pytest.mark.parametrize("option", ["-tls1", "-tls1_1"])
def test_old_versions_are_refused(site, option):
    result = s_client(site.address, option, "-cipher", "ALL:@SECLEVEL=0", check=False)
    assert "alert protocol version" in result.stderr


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_key(site, pki, kind, version):
    with site.connect(site.ports[kind], version=version) as client:
        assert client.tls.version() == f"TLSv{version}"
        assert client.peer_der == pki.site(kind).der
        assert_carries_data(client)


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("group", ["X25519", "P-256", "P-384"])
def test_each_group(site, group, version):
    with site.connect(site.ports["rsa"], version=version, groups=group) as client:
        assert_carries_data(client)


@pytest.mark.skipif(AWS_LC, reason="test_aws_lc.py sees ML-KEM with a client that has it")
def test_ml_kem_is_preferred_where_openssl_has_it(site):
    library = re.search(r"/\S+/libssl\.so\S*", run("ldd", program("cssl-hagent")).stdout)
    if not library or b"X25519MLKEM768" not in Path(library[0]).read_bytes():
        pytest.skip("ML-KEM came with OpenSSL 3.5")
    result = s_client(site.address, "-groups", "*X25519:*X25519MLKEM768", stdin=LAST_REQUEST)
    assert "Negotiated TLS1.3 group: X25519MLKEM768" in result.stdout
    assert pattern(100) in result.data


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("cipher", ["AES-128-GCM", "AES-256-GCM", "CHACHA20-POLY1305"])
def test_gnutls(site, pki, cipher, version):
    priority = f"NORMAL:-VERS-ALL:+VERS-TLS{version}:-CIPHER-ALL:+{cipher}"
    options = ["--x509cafile", pki.ca, "--priority", priority, "--port", site.port, site.host]
    result = run("gnutls-cli", *options, stdin=LAST_REQUEST)
    assert f"({cipher})" in result.stdout
    assert pattern(100) in result.data


def test_hello_retry_request_full_and_resumed(site):
    earlier = None
    for resumed in (False, True):
        with site.connect_manually(site.ports["p256"], resume=earlier) as client:
            client.send_raw(client.hello())
            second_hello = client.next_flight()
            assert [kind for kind, _ in split_records(second_hello)] == [20, 22]
            client.send_raw(second_hello)
            client.handshake()
            assert_carries_data(client)
            assert client.tls.session_reused == resumed
            earlier = client


@pytest.mark.parametrize("version", VERSIONS)
def test_a_handshake_that_comes_a_byte_at_a_time(site, other_name, version):
    with site.connect_manually(version=version, sni="other.test") as client:
        client.send_raw(client.hello(), piece=1)
        client.send_raw(client.handshake_but_last_flight(), piece=1)
        client.handshake()
        assert client.peer_der == other_name.der
        assert_carries_data(client)


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(
    ("size", "per_record"), [(0, 1), (2000, 100), (5000, 16384), (15000, 16384), (40000, 16384)]
)
def test_a_large_or_fragmented_hello_with_its_name_last(site, other_name, version, size, per_record):
    def enlarge(hello):
        hello.extensions.append(TLSExtension(extType=0xFF33).create(bytearray(size)))
        hello.extensions.sort(key=lambda extension: extension.extType == 0)

    with ScriptedClient((site.host, site.port), enlarge) as client:
        client.recordSize = per_record
        client.shake_hands(version, sni="other.test")
        assert client.session.serverCertChain.x509List[0].bytes == other_name.der
        client.recordSize = 16384
        client.write(LAST_REQUEST)
        assert client.read_exactly(12) == b"HTTP/1.1 200"


def test_false_start_reaches_the_backend_once_and_only_after_a_good_finished(lab):
    origin = lab.origin()
    site = lab.run(origin)  # of its own, since other tests use up the log's rate
    address = (site.host, site.port)
    with (
        ScriptedClient(address, false_start=format_request(target="/bad"), spoil_finished=True) as client,
        pytest.raises((TLSRemoteAlert, TLSAbruptCloseError)),
    ):
        client.shake_hands("1.2")
    site.wait_for_log(r"handshake with 127\.0\.0\.1:\d+ failed: digest check failed")
    with ScriptedClient(address, false_start=format_request(target="/good")) as client:
        client.shake_hands("1.2")
        assert client.read_exactly(12) == b"HTTP/1.1 200"
    assert (len(origin.seen("/good")), len(origin.seen("/bad"))) == (1, 0)


@pytest.mark.parametrize(("version", "resumed"), [("1.3", False), ("1.3", True), ("1.2", True)])
def test_finished_and_one_and_a_half_records_in_one_write(site, origin, version, resumed):
    with site.connect(version=version) as earlier:
        earlier.get()
    target = f"/echo?{version}{resumed}"
    with site.connect_manually(version=version, resume=earlier if resumed else None) as client:
        finished = client.handshake_but_last_flight()
        head = client.seal(format_request("POST", target, {"Content-Length": 9000}))
        body = client.seal(pattern(9000))
        client.send_raw(finished + head + body[:4500])
        origin.wait_for(target)
        client.send_raw(body[4500:])
        assert client.read_response().body == pattern(9000)
        assert client.tls.session_reused == resumed


@pytest.mark.parametrize("count", TICKET_COUNTS)
def test_300_records_each_way_behind_any_number_of_tickets(site, count):
    with site.connect_manually(site.ports[f"tickets{count}"]) as client:
        last_flight = client.handshake_but_last_flight()
        client.received.clear()
        client.send_raw(last_flight + client.seal(format_request("POST", "/echo", {"Content-Length": 300})))
        pieces = client.body_pieces(client.read_head())
        ticket_records = min(count, 1) if AWS_LC else count
        assert len(split_records(client.received)) == ticket_records + 1
        for byte in pattern(300):
            client.send(bytes([byte]))
            assert next(pieces) == bytes([byte])
        assert client.tls.session.has_ticket == (count > 0)


@pytest.mark.parametrize("listener", ["ecdsa", "p256"])
def test_early_data_is_refused_and_never_delivered(lab, site, origin, pki, listener):
    """Our own tickets allow none, so the ticket comes from a server that the test starts."""
    port, session = free_port(), lab.folder / "session"
    server = ["s_server", "-accept", f"127.0.0.1:{port}", "-cert", pki.site().bundle, "-www"]
    lab.spawn("s_server", [tool("openssl"), *server, "-max_early_data", 16384], port=port)
    ticket = ["-CAfile", pki.intermediate.cert, "-partial_chain", "-sess_out", session]
    s_client(f"127.0.0.1:{port}", *ticket, stdin=b"GET / HTTP/1.0\r\n\r\n")
    early = ["-sess_in", session, "-early_data", lab.write("early", format_request(target="/early"))]
    result = s_client(f"127.0.0.1:{site.ports[listener]}", *early, stdin=LAST_REQUEST)
    assert "Early data was rejected" in result.stdout
    assert "Max Early Data: 0" in result.stdout
    assert pattern(100) in result.data
    assert not origin.seen("/early")


def test_a_failure_is_logged_with_its_reason_and_counted(lab, pki):
    site = lab.run(lab.origin())
    context = client_context(ca=pki.client_ca)
    with site.connect_manually(context=context) as client:
        with pytest.raises(ssl.SSLCertVerificationError):
            client.handshake()
        client.send_raw(client._outgoing.read())
        port = client.socket.getsockname()[1]
        # OpenSSL 3.0 sends this alert in the clear, where AWS-LC reads only encrypted records.
        reason = "(unknown ca|bad packet length)" if AWS_LC else "unknown ca"
        site.wait_for_log(rf"conn=\w{{16}} handshake with 127\.0\.0\.1:{port} failed: .*{reason}")
        with pytest.raises(Cut):
            for _ in range(2 if AWS_LC else 1):  # that answers with an alert of its own
                client._fill()
    wait_until(lambda: site.metrics()("cssl_handshakes_total", version="1.3", outcome="failed") == 1)


@pytest.mark.threads
def test_a_burst_is_served_and_leaves_nothing_open(site):
    context = client_context()
    clients = [site.connect_manually(context=context) for _ in range(150)]
    for client in clients:
        client.send_raw(client.hello())
    for client in clients[::2]:
        client.reset()
    for client in clients[1::2]:
        client.handshake()
        assert client.get().status == 200
    site.close_clients()
    wait_until(lambda: site.metrics()("cssl_handshakes_open") == 0, "no open handshake")


@pytest.mark.threads
def test_new_clients_are_read_while_hellos_wait_for_a_silent_hagent(lab):
    cluster = lab.cluster(lab.origin(), hagents=2, cluster={"balance": "round_robin"})
    established = cluster.connect()
    assert established.get().status == 200
    cluster["h1"].freeze()
    waiting = [cluster.connect_manually() for _ in range(8)]
    for client in waiting:
        client.send_raw(client.hello())
    wait_until(lambda: cluster["h2"].metrics()("cssl_handshakes_open") > 0, "the other HAgent to answer")
    for stranger in [cluster.connect_plain() for _ in range(100)]:
        stranger.send(format_request())
        assert stranger.read_to_end().startswith(b"HTTP/1.1 400")
    assert established.get().status == 200
    cluster["h1"].thaw()
    for client in waiting:
        client.handshake()
        assert [client.get().status for _ in range(3)] == [200] * 3


def test_status_and_metrics_tell_of_handshakes_and_certificates(site, pki):
    site.get()
    expires = pki.site().certificate.not_valid_after_utc.timestamp()
    metrics = site.metrics()
    assert metrics("cssl_certificate_expiry_timestamp_seconds", listener="ecdsa") == expires
    assert (
        metrics("cssl_handshake_duration_seconds_count") == metrics("cssl_handshakes_total", outcome="ok") > 0
    )
    assert metrics("cssl_handshake_queue_delay_seconds_count") > 0
    (hagent,) = (agent for agent in site.status()["agents"] if agent["role"] == "hagent")
    assert hagent["handshakes"] == metrics("cssl_handshakes_total", outcome="ok")
    assert (hagent["ticket_keys"], hagent["ticket_epoch"], hagent["queue"]) == (1, 0, 0)
    assert expires - 3600 < hagent["certificate_expires"] <= expires


@pytest.mark.threads
def test_storms_run_at_idle_priority_yet_do_not_starve(lab, pki):
    core = min(os.sched_getaffinity(0))
    pinned = [tool("taskset"), "-c", core]
    site = lab.run(lab.origin(), listener={"certificate": pki.site("rsa").bundle}, prefix=pinned)
    threads = [int(path.name) for path in Path(f"/proc/{site.pid('h1')}/task").iterdir()]
    wait_until(lambda: any(os.sched_getscheduler(thread) == os.SCHED_IDLE for thread in threads))
    assert os.sched_getscheduler(site.pid("h1")) == os.SCHED_OTHER

    def serve_a_burst():
        context = client_context()
        clients = [site.connect_manually(context=context) for _ in range(60)]
        for client, hello in [(client, client.hello()) for client in clients]:
            client.send_raw(hello)
        for client in clients:
            client.handshake()
        site.close_clients()
        return site.metrics()

    serve_a_burst()
    lab.spawn("hog", [*pinned, tool("sha256sum"), "/dev/zero"])
    before = site.metrics()("cssl_handshake_steps_total", priority="normal")
    # A burst may end within the idle thread's small share, or while it is still taken for a storm.
    wait_until(lambda: serve_a_burst()("cssl_handshake_steps_total", priority="normal") > before, "relief")
