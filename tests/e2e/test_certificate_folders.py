"""Folders of certificates as they are in real life: half renewed, partly broken, and full of old files."""

import ssl
import time

import pytest
from cryptography.hazmat.primitives.serialization import Encoding

from harness import wait_until

PARSES = "cssl_certificate_parses_total"


def served(site, name):
    with site.connect(sni=name, verify=False) as client:
        return client.peer_der


def warnings_of(site):
    return "\n".join(map(str, site.status()["warnings"]))


def put(lab, stem, identity):
    lab.write(f"{stem}.key", identity.key.read_bytes())
    lab.write(f"{stem}.crt", identity.cert.read_bytes())


def test_a_bad_file_stops_no_other_renewal_and_no_restart(lab, pki):
    old = {name: pki.server(f"{name}.test") for name in ("a", "b", "named")}
    put(lab, "certs/a", old["a"])
    put(lab, "certs/b", old["b"])
    named = lab.write("named.pem", old["named"].bundle.read_bytes())
    ca = lab.write("ca.pem", pki.client_ca.read_bytes())
    listener = {"certificate": ["certs", named], "client_auth": "optional", "client_ca": ca}
    site = lab.run(lab.origin(), cluster={"certificate_poll": "50ms"}, listener=listener)
    keyless, new_a, new_b = (pki.server(f"{name}.test") for name in ("keyless", "a", "b"))
    lab.write("certs/keyless.crt", keyless.cert.read_bytes())
    lab.write("certs/junk.pem", "<html>")
    lab.write("certs/b.crt", new_b.cert.read_bytes())
    lab.write("named.pem", "")
    lab.write("ca.pem", "")
    put(lab, "certs/a", new_a)
    wait_until(lambda: served(site, "a.test") == new_a.der, "the renewal")
    assert served(site, "b.test") == old["b"].der and served(site, "named.test") == old["named"].der
    assert site.get(sni="a.test", identity=pki.client("alice")).status == 200
    wait_until(lambda: site.metrics()("cssl_warnings", kind="certificate_unusable") == 5, "all five warnings")
    warnings = warnings_of(site)
    assert all(file in warnings for file in ("keyless.crt", "junk.pem", "b.key", "named.pem", "ca.pem"))
    assert site.metrics()("cssl_certificate_unusable", file=lab.folder / "certs/keyless.crt") == 1
    assert not site.reload()  # the operator is told of a file that the config names

    lab.write("named.pem", old["named"].bundle.read_bytes())
    lab.write("ca.pem", pki.client_ca.read_bytes())
    lab.write("certs/b.key", new_b.key.read_bytes())
    wait_until(lambda: served(site, "b.test") == new_b.der, "the key to be noticed")
    check = site.command("check", check=False)
    assert check.returncode == 1 and "keyless.crt" in check.stderr and "junk.pem" in check.stderr
    site.kill("h1")
    wait_until(lambda: site.command("status", check=False).stdout.count(" ok ") == 3, "the restart")
    assert served(site, "a.test") == new_a.der
    lab.write("certs/any-name.key", keyless.key.read_bytes())
    wait_until(lambda: served(site, "keyless.test") == keyless.der, "the missing key to be noticed")


@pytest.fixture(scope="module")
def issued(pki):
    expired = {f"old {name}": pki.server(f"{name}.test", days=-1) for name in ("www.site", "renewed", "dry")}
    valid = {name: pki.server(f"{name}.test") for name in ("first", "*.site", "renewed", "dry", "uacme")}
    others = {"address": pki.server("127.0.0.1"), "old uacme": pki.server("uacme.test", days=5)}
    others |= {"old ecdsa": pki.server("kind.test", days=-1), "kind": pki.server("kind.test", kind="rsa")}
    return expired | valid | others


@pytest.fixture(scope="module")
def site(module_lab, issued):
    lab, folder = module_lab, module_lab.folder / "certs"
    for number, label in enumerate(["first", "old www.site", "*.site", "old renewed", "renewed"]):
        put(lab, f"certs/{number}", issued[label])
    for label in ("address", "old ecdsa", "kind"):
        put(lab, f"certs/{label}", issued[label])
    for stamp, label in ((1700000000, "old dry"), (1760000000, "dry")):  # as dehydrated leaves it
        files = {
            "cert": issued[label].certificate.public_bytes(Encoding.PEM),
            "chain": lab.pki.intermediate.chain,
        }
        files |= {"fullchain": issued[label].cert.read_bytes(), "privkey": issued[label].key.read_bytes()}
        for name, content in files.items():
            lab.write(f"certs/dry.test/{name}-{stamp}.pem", content)
            (folder / f"dry.test/{name}.pem").unlink(missing_ok=True)
            (folder / f"dry.test/{name}.pem").symlink_to(f"{name}-{stamp}.pem")
    lab.write("certs/dry.test/cert-1750000000.pem", "")
    lab.write("certs/dry.test/ocsp.der", bytes.fromhex("30030a0103"))
    put(lab, "certs/uacme.test/cert", issued["uacme"])
    lab.write("certs/uacme.test/backup.crt", issued["old uacme"].cert.read_bytes())
    return lab.run(lab.origin(), cluster={"certificate_poll": "50ms"}, listener={"certificate": "certs"})


@pytest.mark.parametrize("label", ["*.site", "renewed", "dry", "uacme", "kind"])
def test_the_valid_certificate_is_served(site, issued, label):
    with site.connect(sni=label.replace("*", "www") + ".test") as client:
        assert client.peer_der == issued[label].der


def test_superseded_certificates_earn_only_a_note(site):
    check = site.command("check")
    assert check.stderr == "" and check.stdout.count("note: ") == 5
    assert site.status()["warnings"] == []
    lines = [line for line in site.metrics().text.splitlines() if line.startswith("cssl_certificate_expiry")]
    assert len(lines) == 7 and all(int(line.split()[-1]) > time.time() for line in lines)


@pytest.mark.parametrize("version", ["1.2", "1.3"])
def test_without_a_name_the_local_address_chooses(site, issued, version):
    assert site.connect(sni=None, version=version).peer_der == issued["address"].der
    assert served(site, "unknown.test") == issued["first"].der


def test_only_a_changed_file_is_parsed_again(module_lab, site, pki):
    before, renewal = site.metrics()(PARSES), pki.server("renewed.test", days=91)
    module_lab.write("certs/4.crt", renewal.bundle.read_bytes())
    wait_until(lambda: served(site, "renewed.test") == renewal.der, "the renewal")
    assert site.reload()
    assert site.metrics()(PARSES) - before == 2  # once for its certificates, and once for its key


def test_the_end_of_a_certificate_is_warned_of_and_a_wildcard_takes_over(lab, pki):
    wildcard, brief = pki.server("*.site.test"), pki.server("www.site.test", days=2.5 / 86400)
    bundles = [
        each.bundle
        for each in (wildcard, brief, pki.server("gone.test", days=-1), pki.server("soon.test", days=0.2))
    ]
    listener = {"certificate": bundles, "client_auth": "optional", "client_ca": pki.client_ca}
    listener["client_crl"] = pki.clients.crl(days=-1)
    site = lab.run(lab.origin(), cluster={"certificate_poll": "50ms"}, listener=listener)
    wait_until(lambda: served(site, "www.site.test") == wildcard.der, "the wildcard")
    warnings, metrics = warnings_of(site), site.metrics()
    assert "gone.test" in warnings and "soon.test" in warnings and "www.site.test" not in warnings
    for kind in ("certificate_expired", "certificate_expiring", "client_trust"):
        assert metrics("cssl_warnings", kind=kind) == 1


def test_a_failed_handshake_is_logged_with_what_the_client_offered(site):
    with pytest.raises(ssl.SSLError):
        site.connect(sni="first.test", alpn=["imap", 'x" y\n'])
    site.wait_for_log(r'failed: .*; listener=web sni="first.test" versions=1.3,1.2\S* alpn="imap,x\? y\?"$')
