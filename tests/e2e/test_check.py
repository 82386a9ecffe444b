"""`cssl check`, and how the programs take a config that is bad or merely untidy."""

import pytest
from cryptography.hazmat.primitives.serialization import Encoding

from harness import Authority, cssl, free_port, program, render_config, run


def check(lab, cluster=None, backend=None, **listener):
    web = {"address": "127.0.0.1:8443", "backend": "app", "certificate": lab.pki.site().bundle, **listener}
    config = {
        "listener web": web,
        "backend app": {"server": "127.0.0.1:8080", **(backend or {})},
        "cluster": cluster or {},
    }
    lab.write("cssl.conf", render_config(config))
    return cssl("check", "-c", "cssl.conf", check=False, cwd=lab.folder)


def expect(result, level, words):
    assert result.returncode == (level == "error"), result.output
    assert any(line.startswith(f"{level}: ") and words in line for line in result.stderr.splitlines()), (
        result.output
    )


def test_a_good_config_is_described(lab, pki):
    cssl("init", lab.folder / "creds")
    cssl("issue", lab.folder / "creds", "n1.example", "dagent")
    result = check(lab, {"credentials": "creds"}, certificate=[pki.site().bundle, pki.site("rsa").bundle])
    assert (result.returncode, result.stderr) == (0, "")
    expiry = f"ECDSA P-256, expires {pki.site().certificate.not_valid_after_utc:%Y-%m-%d}"
    for words in (
        "listener web: http on 127.0.0.1:8443",
        expiry,
        "RSA 2048",
        "localhost, site.test, 127.0.0.1, ::1",
        "n1.example.dagent.pem: expires",
        "cssl.conf: ok",
    ):
        assert words in result.stdout


def test_faults_of_certificates(lab, pki):
    site = pki.site()
    leaf = lab.write("leaf.pem", site.certificate.public_bytes(Encoding.PEM))
    expect(
        check(lab, certificate=leaf, key=site.key),
        "warning",
        "missing intermediate: the issuer /CN=Test Intermediate",
    )
    expect(check(lab, certificate=site.cert, key=pki.server().key), "error", "does not match the certificate")
    expect(check(lab, certificate=pki.server(days=-1).bundle), "error", "the certificate expired on")
    expect(check(lab, certificate=pki.server(days=0.1).bundle), "warning", "expires soon")
    expect(check(lab, certificate=pki.client("alice").bundle), "warning", "is not for servers")
    expect(check(lab, certificate="none.pem"), "error", f"cssl.conf:4: cannot read {lab.folder}/none.pem")
    expect(check(lab, backend={"tls": True, "tls_ca": "none.pem"}), "error", "cssl.conf:8: cannot load")
    for identity, complaint in (
        ({"tls_certificate": site.cert}, "cannot use a key"),
        ({"tls_certificate": pki.client("proxy", days=-1).bundle}, "has expired"),
    ):
        expect(check(lab, backend={"tls": True, **identity}), "error", complaint)
    key = lab.write("open.key", site.key.read_bytes())
    key.chmod(0o644)
    expect(check(lab, certificate=site.cert, key=key), "warning", f"chmod 600 {key}")


@pytest.mark.parametrize(
    ("kind", "words"),
    [("rsa:1024", "key too small"), ("ec -pkeyopt ec_paramgen_curve:secp256k1", "kind of key")],
)
def test_a_key_that_clients_would_refuse(lab, kind, words):
    options = ["-nodes", "-subj", "/CN=weak.test", "-keyout", "weak.key", "-out", "weak.crt"]
    run("openssl", "req", "-x509", "-newkey", *kind.split(), *options, cwd=lab.folder)
    expect(check(lab, certificate="weak.crt"), "error", words)


def test_faults_of_revocation_lists(lab, pki):
    policy = {"client_auth": "required", "client_ca": pki.client_ca}
    expect(check(lab, **policy, client_crl=pki.clients.crl(days=-1)), "error", "a revocation list expired")
    foreign = Authority(lab.folder, "Other").crl()
    expect(check(lab, **policy, client_crl=foreign), "warning", "has no list from /CN=Test Clients")


def test_only_credentials_that_are_present_count(lab):
    folder, cluster = lab.folder / "creds", {"credentials": "creds"}
    expect(check(lab, cluster), "warning", "cssl init")
    cssl("init", folder)
    for name in ("ca.key", "operator.pem", "gagent.pem"):
        (folder / name).unlink()
    assert check(lab, cluster).stderr == ""
    lab.write("creds/hagent.pem", "junk")
    expect(check(lab, cluster), "error", "hagent.pem")


def test_credentials_near_their_end(lab):
    cssl("init", lab.folder / "creds", "--days", 5)
    expect(check(lab, {"credentials": "creds"}), "warning", "the credential expires soon")


@pytest.mark.parametrize("command", ["cssl check", "cssl run", "cssl-gagent", "cssl-hagent", "cssl-dagent"])
def test_every_program_names_file_line_and_cure(lab, command):
    path = lab.write("cssl.conf", "[listener web]\naddress = 127.0.0.1:8443\nsuites = AES128-SHA\n")
    name, *words = command.split()
    result = run(program(name), *words, "-c", path, check=False)
    assert result.returncode != 0
    assert f'{path}:3: suites cannot be "AES128-SHA"; choose from' in result.stderr


def test_a_config_saved_on_windows_serves(lab, pki):
    port = free_port()
    lab.write("my certs/site.pem", pki.site().bundle.read_bytes())
    text = f"""\ufeff# {"a long line " * 500}
        [Listener Web]
            Address = 127.0.0.1:{port}   ; here
            Certificate = "my certs/site.pem"
            Strict-SNI = On
            Idle_Timeout = 30 s
            Max_Header_Size = 64K
            Backend = App
        [Backend app]
            Server = '{lab.origin().address}'
        """
    assert lab.run_text(text.replace("\n", "\r\n"), port).get().status == 200
