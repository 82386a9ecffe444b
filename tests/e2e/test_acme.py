"""Certificates by ACME under `cssl run`, from Pebble on loopback."""

import base64
import json
import threading
import time
from datetime import datetime, timedelta, timezone

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509 import ocsp

from acme_lab import EAB_KEY, NO_PROXY, Ca, Pebble, Reply, WebServer, await_state, domains_of, problem
from harness import cssl, free_port, program, render_config, run, s_client, tool, wait_until
from harness.site import standard_config


@pytest.fixture(scope="module")
def pebble(module_lab):
    return Pebble(module_lab)


@pytest.fixture
def ca(lab, pebble):
    return Ca(lab, pebble)


def start(lab, ca, listener, **acme):
    keys = {"certificate": None, "redirect_from": f"127.0.0.1:{ca.pebble.http_port}", **listener}
    sections = {"acme": ca.section(state_dir=ca.state, **acme)}
    config = standard_config(
        f"127.0.0.1:{ca.pebble.tls_port}", lab.origin(), listener=keys, sections=sections
    )
    site = lab.run_text(render_config(config), ca.pebble.tls_port, env=NO_PROXY)
    site.config = config
    return site


def test_one_line_gets_a_certificate_and_a_restart_orders_nothing(lab, ca):
    def run_flags():
        site = lab._instance("127.0.0.1", ca.pebble.tls_port)
        flags = [
            "--listen",
            site.address,
            "--backend",
            origin.address,
            "--domain",
            "Shop.test",
            "--accept-terms",
        ]
        return lab._start(site, [*flags, "--email", "admin@shop.test", *ca.flags()], env=NO_PROXY, hagents=2)

    origin = lab.origin()
    site = run_flags()
    first = ca.await_certificate(site, "shop.test")
    assert site.get(sni="shop.test", ca=ca.pebble.root).status == 200
    state, leaf = await_state(site, "shop.test", "valid"), x509.load_der_x509_certificate(first)
    starts, expires = leaf.not_valid_before_utc.timestamp(), leaf.not_valid_after_utc.timestamp()
    assert state["expires"] == expires and state["error"] is None
    assert 0.66 < (state["next_renewal"] - starts) / (expires - starts) < 0.71
    assert (
        site.metrics()("cssl_acme_next_renewal_timestamp_seconds", name="shop.test", agent="h1")
        == state["next_renewal"]
    )
    assert "shop.test  valid" in site.command("status").stdout
    assert {"termsOfServiceAgreed": True, "contact": ["mailto:admin@shop.test"]} in [
        r.payload for r in ca.requests
    ]
    stored = list(ca.state.rglob("*"))
    assert len(stored) > 5 and all(path.stat().st_mode & 0o077 == 0 for path in stored)

    site.kill("a1")
    site.may_restart = True
    await_state(site, "shop.test", "valid")
    before = site.pid("a1")
    assert site.upgrade()
    wait_until(lambda: site.pid("a1") not in (0, before), "the client to run the new binary")
    await_state(site, "shop.test", "valid")
    site.stop()
    ca.down = True
    site = run_flags()
    assert ca.certificate(site, "shop.test") == first  # at once, and in a new run dir
    await_state(site, "shop.test", "valid")
    assert len(ca.orders) == 1


@pytest.mark.root
@pytest.mark.plain_only
def test_the_ports_and_the_state_folder_have_defaults(lab):
    """In a network namespace of its own, where nothing else can be reached."""
    flags = ["--domain", "shop.test", "--accept-terms", "--backend", "127.0.0.1:8080", "--workers", 1]
    flags += ["--acme-directory", "https://127.0.0.1:1/dir", "--run-dir", lab.folder / "run"]
    alone = [tool("unshare"), "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    process = lab._spawn_ours(
        "cssl",
        [*alone, program("cssl"), "run", *flags],
        {"STATE_DIRECTORY": str(lab.folder / "kept"), **NO_PROXY},
    )
    process.wait_for_notification("READY")
    curl = [
        "nsenter",
        f"--net=/proc/{process.pid}/ns/net",
        "curl",
        "-si",
        "--noproxy",
        "*",
        "-H",
        "Host: shop.test",
    ]
    assert "https://shop.test/cart" in run(*curl, "http://127.0.0.1/cart").stdout
    assert "serving web on :443" in process.log.replace("*", "").replace("[::]", "")
    process.wait_for_log("cannot reach https://127.0.0.1:1: ")
    assert list((lab.folder / "kept/acme").glob("*/shop.test.json"))


@pytest.mark.plain_only
def test_nothing_is_asked_until_the_terms_are_accepted(lab, ca):
    flags = ["--listen", f"127.0.0.1:{free_port()}", "--backend", "127.0.0.1:1", "--domain", "shop.test"]
    result = cssl("run", *flags, *ca.flags(), check=False)
    assert result.returncode == 1 and "--accept-terms" in result.stderr
    config = standard_config(
        "127.0.0.1:1",
        "127.0.0.1:2",
        listener={"domain": "shop.test"},
        sections={"acme": ca.section(accept_terms=None)},
    )
    result = cssl("acme", "-c", lab.write("cssl.conf", render_config(config)), check=False)
    assert result.returncode == 1 and "accept_terms = yes" in result.stderr
    assert ca.requests == []


def test_a_reload_adds_domains_and_a_hook_proves_a_wildcard(lab, ca, pki):
    listener = {"certificate": pki.site().bundle}
    site = start(lab, ca, listener, challenges="dns-01", dns_hook=ca.hook(), dns_wait="0s", key_type="rsa")
    assert site.pid("a1") == 0
    site.config["listener web"]["domain"] = "wild.test, *.wild.test, broken.test"
    site.write_config()
    site.command("reload")
    leaf = x509.load_der_x509_certificate(ca.await_certificate(site, "any.wild.test"))
    assert isinstance(leaf.public_key(), rsa.RSAPublicKey)
    ca.await_certificate(site, "wild.test")
    assert site.connect().peer_der == pki.site().der
    assert "status 3" in await_state(site, "broken.test", "failing")["error"]
    calls = [line.split()[:2] for line in ca.hook_log.read_text().splitlines() if "broken" not in line]
    assert calls == [[action, "_acme-challenge.wild.test"] for action in ("add", "remove", "add", "remove")]


def test_a_challenge_passes_client_auth_but_opens_no_session(lab, ca, pki):
    seen = []

    def look(request):
        if request.path.startswith("/chalZ/") and not seen:
            for version in ("1.2", "1.3"):
                with site_ready.wait() and site.connect_manually(
                    sni="shut.test", alpn=["acme-tls/1"], verify=False, version=version
                ) as client:
                    client.handshake()
                    seen.append((client.tls.selected_alpn_protocol(), client.read_until_end()[0]))

    ca.before, site_ready = look, threading.Event()
    listener = {
        "domain": "shut.test",
        "redirect_from": None,
        "strict_sni": True,
        "client_auth": "required",
        "client_ca": pki.client_ca,
    }
    site = start(lab, ca, listener)
    site_ready.set()
    ca.await_certificate(site, "shut.test", identity=pki.client("alice"))
    assert seen == [("acme-tls/1", b"")] * 2
    assert (
        "no application protocol"
        in s_client(site.address, "-servername", "shut.test", "-alpn", "acme-tls/1", check=False).stderr
    )


def test_an_outage_a_rate_limit_and_a_blocked_port_are_outlasted(lab, ca):
    refused_at, asked_again_at = [], []

    def limit(request):
        if refused_at:
            asked_again_at.append(time.monotonic())
        elif request.path == "/order-plz":
            refused_at.append(time.monotonic())
            return problem(429, "rateLimited", Retry_After=1)
        return None

    ca.down, ca.before = True, limit
    closed = f"127.0.0.1:{free_port()}"
    site = start(
        lab,
        ca,
        {"domain": "late.test", "redirect_from": closed},
        retry_interval="100ms",
        challenges="tls-alpn-01, http-01",
    )
    assert "cannot reach" in await_state(site, "late.test", "failing")["error"]
    assert (
        site.metrics()("cssl_warnings", kind="acme_failing")
        == site.metrics()("cssl_warnings", kind="certificate_missing")
        == 1
    )
    assert not ca.certificate(site, "late.test")
    site.wait_for_log('no certificate assigned; listener=web sni="late.test"')
    ca.down = False
    ca.await_certificate(site, "late.test")
    assert asked_again_at[0] - refused_at[0] >= 1
    assert "the CA refused the http-01 challenge (connection)" in site.log and ca.ordered("late.test") == 2
    await_state(site, "late.test", "valid")
    assert site.status()["warnings"] == []


def test_the_ca_s_renewal_information_decides(lab, ca):
    now, windows = datetime.now(timezone.utc).replace(microsecond=0), {}

    def advise(request):
        if request.path.startswith("/ari/"):
            start, end = (now + timedelta(days=days) for days in windows.get(request.path[5:], (10, 11)))
            window = {"start": start.isoformat(), "end": end.isoformat()}
            return Reply(200, json.dumps({"suggestedWindow": window}).encode(), {"Retry-After": 1})
        return None

    def renewal_id(der):
        leaf = x509.load_der_x509_certificate(der)
        key_id = leaf.extensions.get_extension_for_class(x509.AuthorityKeyIdentifier).value.key_identifier
        serial = leaf.serial_number.to_bytes(leaf.serial_number.bit_length() // 8 + 1, "big")
        return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in (key_id, serial))

    ca.before = advise
    ca.directory_extras = {"renewalInfo": f"{ca.url}/ari", "meta": {"profiles": {"classic": "", "brief": ""}}}
    site = start(lab, ca, {"domain": "ari.test"}, retry_interval="100ms", profile="brif")
    assert "choose from: classic brief" in await_state(site, "ari.test", "failing")["error"]
    site.config["acme"]["profile"] = "brief"
    assert site.reload()
    first = ca.await_certificate(site, "ari.test")
    wait_until(
        lambda: 10 <= (domains_of(site)["ari.test"]["next_renewal"] - now.timestamp()) / 86400 <= 11,
        "the window",
    )
    windows[renewal_id(first)] = (-2, -1)
    ca.await_certificate(site, "ari.test", other_than=first)
    assert [(order["profile"], order.get("replaces")) for order in ca.orders] == [
        ("brief", None),
        ("brief", renewal_id(first)),
    ]


@pytest.mark.plain_only
def test_a_bound_account_renews_under_load_with_no_failed_handshake(lab):
    binding = {"externalAccountBindingRequired": True, "externalAccountMACKeys": {"customer": EAB_KEY}}
    ca = Ca(lab, Pebble(lab, certificateValidityPeriod=6, **binding))
    site = start(lab, ca, {"domain": "brief.test"}, retry_interval="100ms")
    assert "eab_key_id" in await_state(site, "brief.test", "failing")["error"]
    site.config["acme"] |= {
        "eab_key_id": "customer",
        "eab_key_file": lab.write("eab", f"\ufeff{EAB_KEY} \r\n"),
    }
    assert site.reload()
    first = ca.await_certificate(site, "brief.test", verify=False)
    failed = site.metrics()("cssl_handshakes_total", outcome="failed")
    load = lab.wrk(site.url(), "-H", "Connection: close", connections=2)
    ca.await_certificate(site, "brief.test", other_than=first, verify=False)
    report = load.finish()
    assert report.requests > 0 and not report.errors
    assert site.metrics()("cssl_handshakes_total", outcome="failed") == failed
    assert time.time() > x509.load_der_x509_certificate(first).not_valid_before_utc.timestamp() + 3


def test_staples_are_fetched_once_that_is_turned_on(lab, pki):
    def respond(request):
        identity = next(
            i
            for i in identities.values()
            if i.certificate.serial_number == ocsp.load_der_ocsp_request(request.body).serial_number
        )
        now, good = datetime.now(timezone.utc), identity is identities["good"]
        status = ocsp.OCSPCertStatus.GOOD if good else ocsp.OCSPCertStatus.REVOKED
        times = now, now + timedelta(hours=1), None if good else now
        builder = ocsp.OCSPResponseBuilder().add_response(
            identity.certificate, issuer.certificate, hashes.SHA1(), status, *times, None
        )
        builder = builder.responder_id(ocsp.OCSPResponderEncoding.HASH, issuer.certificate)
        return Reply(200, builder.sign(issuer.private_key, hashes.SHA256()).public_bytes(Encoding.DER))

    def is_stapled(name):
        return "Cert Status: good" in s_client(site.address, "-status", "-servername", name).stdout

    responder, issuer = WebServer(lab, respond), pki.intermediate
    identities = {
        name: issuer.issue(f"{name}.test", responder=f"http://127.0.0.1:{responder.port}")
        for name in ("good", "revoked")
    }
    listener = {"certificate": [each.bundle for each in (pki.site(), *identities.values())]}
    acme = {"state_dir": lab.folder / "state", "directory": "https://127.0.0.1:1/unused"}
    site = lab.run(lab.origin(), listener=listener, sections={"acme": acme}, env=NO_PROXY, hagents=2)
    assert not is_stapled("good.test") and responder.requests == []
    acme["ocsp"] = True
    assert site.reload()
    wait_until(lambda: is_stapled("good.test"), "the staple")
    wait_until(lambda: "is revoked" in str(site.status()["warnings"]), "the warning")
    assert not is_stapled("revoked.test") and len(responder.requests) == 2


@pytest.mark.root
@pytest.mark.plain_only
def test_the_client_and_the_hagent_may_be_different_users(lab, ca):
    lab.folder.chmod(0o755)
    root = lab.write("root.pem", lab.pki.ca.read_bytes())
    root.chmod(0o644)
    keys = {"certificate": None, "domain": "users.test"}
    sections = {"acme": ca.section(state_dir=ca.state, user="nobody", ca=root)}
    config = standard_config(
        f"127.0.0.1:{ca.pebble.tls_port}", lab.origin(), {"hagent_user": "daemon"}, keys, sections=sections
    )
    site = lab.run_text(render_config(config), ca.pebble.tls_port, env=NO_PROXY)
    ca.await_certificate(site, "users.test")
    assert {(path.parent.name, path.owner()) for path in ca.state.glob("certificates/*")} == {
        ("certificates", "daemon")
    }
    assert {path.owner() for path in ca.state.glob("acme/*/*")} == {"nobody"}
