"""Which certificate a client gets, where keys may live, and OCSP staples."""

import glob
import os
import re
import ssl
import time
from datetime import datetime, timedelta, timezone

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat
from cryptography.x509 import ocsp

from harness import free_port, run, s_client, wait_until
from harness.tools import AWS_LC

KINDS = ("rsa", "ed25519", "ecdsa")


@pytest.fixture(scope="module")
def issued(pki):
    names = {
        "first": ["first.test"],
        "capitals": ["B.Test"],
        "wild": ["*.Wild.test"],
        "exact": ["a.wild.test"],
    }
    names |= {"certbot": ["certbot.test", "www.certbot.test"], "messy": ["messy.test"]}
    names |= {"locked": ["locked.test"], "stored": ["stored.test"]}
    identities = {label: pki.server(*listed) for label, listed in names.items()}
    return identities | {kind: pki.server("many.test", kind=kind) for kind in KINDS}


def write_certbot_layout(lab, identity):
    contents = {"cert": identity.certificate.public_bytes(Encoding.PEM), "chain": lab.pki.intermediate.chain}
    contents |= {"fullchain": identity.cert.read_bytes(), "privkey": identity.key.read_bytes()}
    lab.write("live/certbot.test/README", "This directory contains your keys and certificates.\n")
    for name, content in contents.items():
        lab.write(f"archive/certbot.test/{name}1.pem", content)
        (lab.folder / f"live/certbot.test/{name}.pem").symlink_to(f"../../archive/certbot.test/{name}1.pem")


def messy_pem(pki, identity):
    parameters = b"-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n"
    key = identity.private_key.private_bytes(
        Encoding.PEM, PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )
    leaf = identity.certificate.public_bytes(Encoding.PEM)
    blocks = [parameters, key, pki.intermediate.chain, pki.intermediate.chain, leaf]
    return b"\xef\xbb\xbf" + b"subject=some text\n".join(blocks).replace(b"\n", b"\r\n")


@pytest.fixture(scope="module")
def site(module_lab, issued):
    lab = module_lab
    for label in ("capitals", "wild", "exact", *KINDS):
        lab.write(f"folder/{label}.crt", issued[label].cert.read_bytes())
        lab.write(f"folder/{label}.key", issued[label].key.read_bytes())
    write_certbot_layout(lab, issued["certbot"])
    lab.write("globbed/messy.bundle", messy_pem(lab.pki, issued["messy"]))
    lock = serialization.BestAvailableEncryption(b"open sesame")
    lab.write(
        "locked.key", issued["locked"].private_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, lock)
    )
    listener = {
        "certificate": [
            issued["first"].bundle,
            "folder, live, globbed/*.bundle",
            issued["locked"].cert,
            issued["stored"].cert,
        ],
        "key": ["locked.key", issued["stored"].key if AWS_LC else f"file:{issued['stored'].key}"],
        "key_passphrase_file": lab.write("passphrase", "open sesame\r\n"),
    }
    ports = {"strict": free_port(), "default": free_port()}
    extra = {"strict": {"strict_sni": True}, "default": {"default_name": "many.test"}}
    sections = {
        f"listener {name}": {
            "address": f"127.0.0.1:{port}",
            "certificate": "folder",
            "backend": "app",
            **extra[name],
        }
        for name, port in ports.items()
    }
    instance = lab.run(lab.origin(), listener=listener, sections=sections)
    instance.ports = ports
    return instance


@pytest.mark.parametrize("version", ["1.2", "1.3"])
@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("b.test", "capitals"),
        ("B.TEST", "capitals"),
        ("X.WILD.test", "wild"),
        ("a.wild.test", "exact"),
        ("www.certbot.test", "certbot"),
        ("messy.test", "messy"),
        ("locked.test", "locked"),
        ("stored.test", "stored"),
    ],
)
def test_a_name_gets_its_certificate_and_a_whole_chain(site, issued, name, label, version):
    with site.connect(sni=name, version=version) as client:
        assert client.peer_der == issued[label].der
        assert client.get("/").status == 200


@pytest.mark.parametrize("name", [None, "unknown.test", "wild.test", "a.b.wild.test"])
def test_any_other_name_gets_the_default_or_is_refused(site, issued, name):
    assert site.connect(sni=name, verify=False).peer_der == issued["first"].der
    assert site.connect(site.ports["default"], sni=name, verify=False).peer_der == issued["ecdsa"].der
    with pytest.raises(ssl.SSLError, match="UNRECOGNIZED_NAME"):
        site.connect(site.ports["strict"], sni=name, verify=False)


def test_strict_sni_serves_known_names_and_logs_the_others(site, issued):
    assert site.connect(site.ports["strict"], sni="x.wild.test.", verify=False).peer_der == issued["wild"].der
    with pytest.raises(ssl.SSLError):
        site.connect(site.ports["strict"], sni="stranger.test")
    site.wait_for_log("unrecognized name")


@pytest.mark.parametrize("version", ["-tls1_2", "-tls1_3"])
@pytest.mark.parametrize(
    ("offered", "kind"),
    [
        ("rsa_pss_rsae_sha256:ed25519:ECDSA+SHA256", "ecdsa"),
        ("rsa_pss_rsae_sha256:ed25519", "ed25519"),
        ("rsa_pss_rsae_sha256", "rsa"),
    ],
)
def test_one_name_has_three_kinds_of_key(site, issued, offered, kind, version):
    output = s_client(site.address, version, "-servername", "many.test", "-sigalgs", offered).stdout
    assert issued[kind].certificate.public_bytes(Encoding.PEM).decode() in output


def test_a_name_never_gets_the_default_certificate_for_its_kind_of_key(site):
    address = f"127.0.0.1:{site.ports['default']}"
    result = s_client(address, "-servername", "b.test", "-sigalgs", "rsa_pss_rsae_sha256", check=False)
    assert "handshake failure" in result.stderr


def ocsp_response(pki, identity, lasts, status=ocsp.OCSPCertStatus.GOOD, signer=None):
    now = datetime.now(timezone.utc)
    revoked = now if status == ocsp.OCSPCertStatus.REVOKED else None
    times = now - timedelta(days=1), now + timedelta(seconds=lasts), revoked
    builder = ocsp.OCSPResponseBuilder().add_response(
        identity.certificate, pki.intermediate.certificate, hashes.SHA1(), status, *times, None
    )
    signer = signer or pki.intermediate
    builder = builder.responder_id(ocsp.OCSPResponderEncoding.HASH, signer.certificate)
    return builder.sign(signer.private_key, hashes.SHA256()).public_bytes(Encoding.DER)


def stapled_serial(site, *options):
    output = s_client(site.address, "-status", *options).stdout
    found = re.search(r"OCSP Response Data:.*?Serial Number: (\w+)", output, re.S)
    return int(found[1], 16) if found else None


def test_each_certificate_has_its_own_staple(lab, pki):
    identities = {"ECDSA+SHA256": pki.site(), "rsa_pss_rsae_sha256": pki.site("rsa")}
    for number, identity in enumerate(identities.values()):
        lab.write(f"certs/{number}.pem", identity.bundle.read_bytes())
        lab.write(f"certs/{number}.pem.ocsp", ocsp_response(pki, identity, 3600))
    bad = {
        "has expired": lambda own: ocsp_response(pki, own, -60),
        "is for another certificate": lambda _: ocsp_response(pki, pki.site(), 3600),
        "is revoked": lambda own: ocsp_response(pki, own, 3600, ocsp.OCSPCertStatus.REVOKED),
        "is not signed for": lambda own: ocsp_response(pki, own, 3600, signer=pki.clients),
        "is not an OCSP response": lambda _: b"<html>503</html>",
    }
    for number, make in enumerate(bad.values()):
        identity = pki.server(f"bad{number}.test")
        lab.write(f"certs/bad{number}.pem", identity.bundle.read_bytes())
        lab.write(f"certs/bad{number}.pem.ocsp", make(identity))
    site = lab.run(lab.origin(), listener={"certificate": "certs"})
    for version in ("-tls1_2", "-tls1_3"):
        for offered, identity in identities.items():
            assert stapled_serial(site, version, "-sigalgs", offered) == identity.certificate.serial_number
    report = site.command("check").stderr
    for number, problem in enumerate(bad):
        assert stapled_serial(site, "-servername", f"bad{number}.test") is None
        assert re.search(rf"warning: .*bad{number}.pem.ocsp .*{problem}", report)


def test_a_staple_is_picked_up_and_never_served_stale(lab, pki):
    certificate = lab.write("site.pem", pki.site().bundle.read_bytes())
    site = lab.run(lab.origin(), cluster={"certificate_poll": "50ms"}, listener={"certificate": certificate})
    assert stapled_serial(site) is None
    lab.write("site.pem.ocsp", ocsp_response(pki, pki.site(), 3600))
    wait_until(lambda: stapled_serial(site), "the staple")
    lab.write("site.pem.ocsp", ocsp_response(pki, pki.site(), 2))
    end = time.time() + 2
    assert site.reload()
    wait_until(lambda: time.time() > end, "the staple's end")
    assert stapled_serial(site) is None


def installed(pattern, variable):
    found = os.environ.get(variable) or next(iter(glob.glob(pattern)), None)
    return found or pytest.skip(f"needs {pattern}, or its path in {variable}")


@pytest.mark.skipif(AWS_LC, reason="AWS-LC lacks providers")
@pytest.mark.plain_only  # the provider loads its module with RTLD_DEEPBIND, which sanitizers refuse
@pytest.mark.parametrize("kind", ["ecdsa", "rsa"])
def test_a_key_in_a_pkcs11_token(lab, pki, kind):
    provider = installed("/usr/lib/*/ossl-modules/pkcs11.so", "CSSL_PKCS11_PROVIDER")
    module = installed("/usr/lib/softhsm/libsofthsm2.so", "CSSL_SOFTHSM")
    (lab.folder / "tokens").mkdir()
    env = {"SOFTHSM2_CONF": str(lab.write("softhsm.conf", f"directories.tokendir = {lab.folder}/tokens\n"))}
    identity, pin = pki.site(kind), ["--pin", "739154"]
    run("softhsm2-util", "--init-token", "--free", "--label", "web", "--so-pin", "12345678", *pin, env=env)
    run(
        "softhsm2-util",
        "--import",
        identity.key,
        "--token",
        "web",
        "--label",
        "site",
        "--id",
        "01",
        *pin,
        env=env,
    )
    openssl_config = f"""openssl_conf = init
        [init]
        providers = providers
        [providers]
        default = base
        pkcs11 = token
        [base]
        activate = 1
        [token]
        module = {provider}
        pkcs11-module-path = {module}
        pkcs11-module-quirks = no-deinit no-operation-state
        activate = 1
        """
    env["OPENSSL_CONF"] = str(lab.write("openssl.cnf", openssl_config))
    listener = {"certificate": identity.cert, "key": "pkcs11:token=web;object=site"}
    listener["key_passphrase_file"] = lab.write("pin", "739154\n")
    site = lab.run(lab.origin(), listener=listener, env=env)
    for version in ("1.2", "1.3"):
        assert site.get(version=version).status == 200
        assert site.reload()
