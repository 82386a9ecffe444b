"""Client certificates: who is let in, what the backend learns, resumption, and 421."""

import dataclasses
import hashlib
import ssl
import time

import pytest
from cryptography import x509

from harness import Authority, Cut, free_port, run, s_client, wait_until

NAMES = ("localhost", "need.test", "may.test", "staff.test", "open.test")
both_versions = pytest.mark.parametrize("version", ["1.2", "1.3"])


@pytest.fixture(scope="module")
def people(pki, module_lab):
    staff = Authority(module_lab.folder, "Staff", pki.clients)
    fired = Authority(module_lab.folder, "Fired", pki.clients)
    return {
        "alice": pki.client("alice"),
        "rsa": pki.client("rsa", kind="rsa"),
        "revoked": pki.client("revoked"),
        "expired": pki.client("expired", days=-1),
        "stranger": Authority(module_lab.folder, "Strangers").issue("alice", client=True),
        "server": pki.clients.issue("server.test"),
        "staff": staff.issue("bob", client=True),
        "fired": fired.issue("eve", client=True),
        "staff CA": staff,
        "fired CA": fired,
        None: None,
    }


@pytest.fixture(scope="module")
def origin(module_lab):
    return module_lab.origin()


@pytest.fixture(scope="module")
def site(module_lab, pki, people, origin):
    lists = [pki.clients.crl(people["revoked"], people["fired CA"]), people["fired CA"].crl()]
    crl = module_lab.write("clients.crl", b"".join(path.read_bytes() for path in lists))
    trust = {"client_ca": pki.client_ca, "client_crl": crl}
    certificate, port = pki.server(*NAMES).bundle, free_port()
    shut = {"address": f"127.0.0.1:{port}", "certificate": certificate, "backend": "app"}
    sections = {
        "listener shut": {**shut, "client_auth": "required", **trust},
        "route need": {"host": "need.test", "client_auth": "required", **trust},
        "route may": {"sni": "may.test", "client_auth": "optional", **trust},
        "route staff": {"sni": "staff.test", "client_auth": "required", "client_ca": people["staff CA"].cert},
        "route open": {"sni": "open.test", "client_auth": "none"},
    }
    instance = module_lab.run(origin, listener={"certificate": certificate}, sections=sections, hagents=2)
    instance.ports = {"web": instance.port, "shut": port}
    return instance


def admitted(site, name, **options):
    """In TLS 1.3 a client learns of its refusal only when it reads."""
    try:
        return site.get("/", {"Host": name}, sni=name, **options).status == 200
    except (ssl.SSLError, Cut, BrokenPipeError, ConnectionResetError):
        return False


def fingerprint_seen(origin):
    return origin.requests[-1].header("x-ssl-client-sha256")


def fingerprint(identity):
    return hashlib.sha256(identity.der).hexdigest()


@both_versions
@pytest.mark.parametrize(
    ("listener", "name", "who", "outcome"),
    [
        ("web", "localhost", "alice", "anonymous"),
        ("web", "need.test", "alice", "known"),
        ("web", "NEED.test", "rsa", "known"),
        ("web", "NEED.test", None, "refused"),
        ("web", "need.test", "revoked", "refused"),
        ("web", "need.test", "expired", "refused"),
        ("web", "need.test", "stranger", "refused"),
        ("web", "need.test", "server", "refused"),
        ("web", "need.test", "fired", "refused"),  # the root has revoked the issuer
        ("web", "need.test", "staff", "refused"),  # the issuer has no list in the file
        ("web", "may.test", None, "anonymous"),
        ("web", "may.test", "alice", "known"),
        ("web", "may.test", "revoked", "refused"),
        ("web", "staff.test", "staff", "known"),
        ("web", "staff.test", "alice", "refused"),
        ("shut", "localhost", "alice", "known"),
        ("shut", "localhost", None, "refused"),
        ("shut", "open.test", None, "anonymous"),
    ],
)
def test_who_is_let_in(site, origin, people, listener, name, who, outcome, version):
    before = len(origin.requests)
    let_in = admitted(site, name, port=site.ports[listener], identity=people[who], version=version)
    assert let_in == (outcome != "refused")
    assert len(origin.requests) == before + let_in
    if let_in:
        assert fingerprint_seen(origin) == (fingerprint(people[who]) if outcome == "known" else None)


@pytest.mark.parametrize("key_id", [True, False])
@pytest.mark.parametrize(
    ("revoked", "refused"),
    [(None, []), ("branch", ["branch", "team"]), ("team", ["team"]), ("partner", ["partner"])],
)
def test_a_ca_without_its_root_hides_no_revocation(lab, revoked, refused, key_id):
    root, absent = Authority(lab.folder, "Root"), Authority(lab.folder, "Partner Root")
    branch = Authority(lab.folder, "Branch", root)
    cas = {"root": root, "branch": branch, "team": Authority(lab.folder, "Team", branch)}
    cas["partner"] = Authority(lab.folder, "Partner", absent)
    issuer = {"branch": root, "team": branch, "partner": absent}.get(revoked)
    lists = [ca.crl(*[cas[revoked]] if ca is issuer else [], key_id=key_id) for ca in (*cas.values(), absent)]
    listener = {
        "client_auth": "required",
        "client_ca": lab.write("cas.pem", b"".join(ca.cert.read_bytes() for ca in cas.values())),
        "client_crl": lab.write("cas.crl", b"".join(path.read_bytes() for path in lists)),
    }
    site = lab.run(lab.origin(), listener=listener)
    for name, ca in cas.items():
        with_chain = ca.issue(name, client=True)
        leaf = lab.write(f"{name}.crt", ssl.DER_cert_to_PEM_cert(with_chain.der).encode())
        bundle = lab.write(f"{name}.pem", leaf.read_bytes() + with_chain.key.read_bytes())
        for identity in (with_chain, dataclasses.replace(with_chain, cert=leaf, bundle=bundle)):
            assert admitted(site, "localhost", identity=identity) == (name not in refused), name


def test_client_ca_may_name_one_client_alone(lab, pki, people):
    site = lab.run(lab.origin(), listener={"client_auth": "required", "client_ca": people["alice"].cert})
    assert admitted(site, "localhost", identity=people["alice"])
    assert not admitted(site, "localhost", identity=people["rsa"])


@pytest.mark.parametrize(
    ("name", "who", "host", "status"),
    [
        ("localhost", "alice", "need.test", 421),
        ("localhost", None, "NEED.test.:443", 421),
        (None, None, "need.test", 421),
        ("may.test", None, "need.test", 421),
        ("may.test", "alice", "need.test", 200),
        ("need.test", "alice", "staff.test", 421),
        ("need.test", "alice", "localhost", 200),
    ],
)
def test_a_host_with_a_stricter_policy_gets_421(site, origin, people, name, who, host, status):
    before = len(origin.requests)
    assert site.get("/", {"Host": host}, sni=name, identity=people[who]).status == status
    assert len(origin.requests) == before + (status == 200)


def with_ticket(site, name, **options):
    with site.connect(sni=name, **options) as client:
        assert client.get("/", {"Host": name}).status == 200
    return client


def resumes(site, first, name, port=None):
    with site.connect(port, sni=name, resume=first) as client:
        return client.tls.session_reused and client.get("/", {"Host": name}).status == 200


@both_versions
def test_the_identity_survives_resumption_on_another_hagent(site, origin, people, version):
    site.command("drain", "h2")
    first = with_ticket(site, "need.test", identity=people["alice"], version=version)
    site.command("undrain", "h2")
    site.command("drain", "h1")
    try:
        origin.requests.clear()
        wait_until(lambda: resumes(site, first, "need.test"), "h2 to resume h1's ticket")
        assert fingerprint_seen(origin) == fingerprint(people["alice"])
        assert origin.requests[-1].header("x-ssl-client-cn") == "alice"
    finally:
        site.command("undrain", "h1")


@both_versions
def test_no_resumption_under_another_name_listener_or_policy(site, people, version):
    known = with_ticket(site, "need.test", identity=people["alice"], version=version)
    wait_until(lambda: resumes(site, known, "NEED.TEST"), "the ticket to resume")
    assert not resumes(site, known, "may.test")
    assert not resumes(site, known, "need.test", site.ports["shut"])
    anonymous = with_ticket(site, "localhost", version=version)
    assert not resumes(site, anonymous, "open.test")
    assert not admitted(site, "need.test", resume=anonymous)


@both_versions
def test_a_ticket_outlives_a_reload_but_not_a_new_list(lab, pki, people, version):
    crl = lab.write("clients.crl", pki.clients.crl().read_bytes())
    listener = {"client_auth": "required", "client_ca": pki.client_ca, "client_crl": crl}
    site = lab.run(lab.origin(), cluster={"certificate_poll": "50ms"}, listener=listener)
    first = with_ticket(site, "localhost", identity=people["alice"], version=version)
    assert site.reload()
    assert resumes(site, first, "localhost")
    lab.write("clients.crl", pki.clients.crl(people["alice"]).read_bytes())
    wait_until(lambda: not admitted(site, "localhost", identity=people["alice"]), "the new list")
    assert not admitted(site, "localhost", resume=first)
    assert admitted(site, "localhost", identity=people["rsa"])


def test_a_ticket_does_not_outlive_the_certificate(site, pki):
    for seconds in (2, 8, 30):  # the first handshake must fit into the certificate's life
        brief = pki.client("brief", days=seconds / 86400)
        end = time.time() + seconds
        try:
            first = with_ticket(site, "need.test", identity=brief)
            break
        except (ssl.SSLError, ConnectionError):
            assert time.time() > end - 1
    wait_until(lambda: time.time() > end + 1, "the certificate to expire", 60)
    assert not admitted(site, "need.test", resume=first)


def test_a_connection_from_before_a_policy_does_not_escape_it(lab, pki, people):
    site = lab.run(lab.origin())
    earlier = site.connect()
    assert earlier.get("/").status == 200
    site.config["listener web"] |= {"client_auth": "required", "client_ca": pki.client_ca}
    assert site.reload()
    assert earlier.get("/").status == 421
    assert admitted(site, "localhost", identity=people["alice"])


@pytest.mark.parametrize("mode", ["http", "tcp"])
def test_a_dagent_holds_a_policy_that_its_hagent_has_not_loaded(lab, pki, mode):
    origin = lab.origin()
    cluster = lab.cluster(origin, listener={"mode": mode})
    assert admitted(cluster, "localhost")
    cluster.config["listener web"] |= {"client_auth": "required", "client_ca": pki.client_ca}
    cluster.write_config()
    assert cluster["d1"].reload()
    assert not admitted(cluster, "localhost")
    assert len(origin.requests) == 1


def test_a_refused_certificate_is_logged_by_its_subject(site, people):
    assert not admitted(site, "need.test", identity=people["expired"])
    site.wait_for_log(r'has expired; listener=web sni="need.test" .* subject="CN=expired"$')


def test_any_curve_signs_for_a_client_whatever_the_groups(lab, pki):
    listener = {"client_auth": "required", "client_ca": pki.client_ca, "groups": "X25519"}
    site = lab.run(lab.origin(), listener=listener)
    for kind in ("ecdsa", "ecdsa384", "ecdsa521"):
        for version in ("1.2", "1.3"):
            options = {"identity": pki.client(kind, kind=kind), "groups": "X25519:P-256:P-384:P-521"}
            assert admitted(site, "localhost", version=version, **options), (kind, version)


def test_a_delta_list_adds_to_the_complete_one(lab, pki, people):
    lists = [
        pki.clients.crl(people["rsa"], people["fired CA"], delta=True),
        pki.clients.crl(people["revoked"]),
    ]
    crl = lab.write("clients.crl", b"".join(path.read_bytes() for path in [*lists, people["fired CA"].crl()]))
    listener = {"client_auth": "required", "client_ca": pki.client_ca, "client_crl": crl}
    site = lab.run(lab.origin(), listener=listener)
    everyone = ("alice", "rsa", "revoked", "fired")
    assert [who for who in everyone if admitted(site, "localhost", identity=people[who])] == ["alice"]


@pytest.mark.parametrize("mode", ["http", "tcp"])
def test_a_new_list_ends_the_connections_that_it_revokes(lab, pki, people, mode):
    def write_lists(*revoked):
        lists = [pki.clients.crl(*(people[who] for who in revoked)), people["fired CA"].crl()]
        return lab.write("clients.crl", b"".join(path.read_bytes() for path in lists))

    def connect(who, **options):
        client = site.connect(identity=people[who], **options)
        assert client.get("/").status == 200
        return client

    listener = {
        "mode": mode,
        "client_auth": "required",
        "client_ca": pki.client_ca,
        "client_crl": write_lists(),
    }
    site = lab.run(origin := lab.origin(), listener=listener, cluster={"certificate_poll": "50ms"}, workers=2)
    alice, revoked = connect("alice"), [connect("revoked"), connect("revoked", version="1.2")]
    fired = connect("fired")
    resumed = connect("fired", resume=fired)
    assert resumed.tls.session_reused
    ended = [fired, resumed]
    if mode == "http":
        ended.append(site.connect(identity=people["fired"], alpn=["h2"]))
        ended[-1].recv()  # its SETTINGS
    write_lists("revoked")
    assert site.reload()
    served = len(origin.requests)
    for client in revoked:
        with pytest.raises((ssl.SSLError, Cut, ConnectionError)):
            client.get("/")
    assert len(origin.requests) == served and fired.get("/").status == 200
    write_lists("revoked", "fired CA")
    for client in ended:
        with pytest.raises(ssl.SSLError, match="CERTIFICATE_REVOKED"):
            while client.recv():
                pass
    assert alice.get("/").status == 200


def test_a_name_reads_as_openssl_prints_it_and_so_a_new_list_finds_its_client(lab):
    """An HAgent prints a certificate's issuer, and a DAgent a list's, each with its own library."""
    types = [f"2.5.4.{number}" for number in (4, 5, 6, 9, 15, 17, 65, 97, 98, 99, 100)]
    types += [f"1.3.6.1.4.1.311.60.2.1.{number}" for number in (1, 2, 3)]
    types += ["0.9.2342.19200300.100.1.1", "0.9.2342.19200300.100.1.44", "1.2.3.4"]
    types += ["1.2.643.3.131.1.1", "1.2.643.100.1", "1.2.643.100.3", "1.2.643.100.5"]
    values = dict.fromkeys(types, "DE") | {"2.5.4.3": ' Zoë, "1+1" <€>; \\ '}
    ca = Authority(
        lab.folder, x509.Name(x509.NameAttribute(x509.ObjectIdentifier(k), v) for k, v in values.items())
    )
    alice, crl = ca.issue("alice", client=True), lab.write("clients.crl", ca.crl().read_bytes())
    listener = {"client_auth": "required", "client_ca": ca.cert, "client_crl": crl}
    site = lab.run(origin := lab.origin(), listener=listener)
    client = site.connect(identity=alice)
    assert client.get("/").status == 200
    lab.write("clients.crl", ca.crl(alice).read_bytes())
    assert site.reload()
    with pytest.raises((ssl.SSLError, Cut, ConnectionError)):
        client.get("/")
    printed = run("openssl", "x509", "-in", alice.cert, "-noout", "-issuer", "-nameopt", "RFC2253").stdout
    assert printed == f"issuer={origin.requests[0].header('x-ssl-client-issuer')}\n"


@pytest.mark.parametrize(
    ("ca_key", "key", "digest", "admitted"),
    [
        ("rsa:2048", "rsa:2048", "-sha256", True),
        ("rsa:2048", "rsa:1024", "-sha256", False),
        ("rsa:1024", "rsa:2048", "-sha256", False),
        ("rsa:2048", "rsa:2048", "-sha1", False),
        ("rsa:2048", "rsa:2048", "-sha256 -sigopt rsa_padding_mode:pss", True),
        ("rsa:2048", "rsa:2048", "-sha1 -sigopt rsa_padding_mode:pss", False),
    ],
)
def test_a_chain_of_less_than_112_bits_is_refused(lab, ca_key, key, digest, admitted):
    def make(name, kind, *options):
        files = ["-keyout", f"{name}.key", "-out", f"{name}.crt"]
        run(
            "openssl",
            "req",
            "-x509",
            "-newkey",
            kind,
            "-nodes",
            "-subj",
            f"/CN={name}",
            *files,
            *options,
            cwd=lab.folder,
        )

    make("ca", ca_key, "-addext", "basicConstraints=critical,CA:true")
    make("client", key, "-CA", "ca.crt", "-CAkey", "ca.key", *digest.split())
    site = lab.run(lab.origin(), listener={"client_auth": "required", "client_ca": lab.folder / "ca.crt"})
    identity = [
        "-cert",
        lab.folder / "client.crt",
        "-key",
        lab.folder / "client.key",
        "-cipher",
        "DEFAULT@SECLEVEL=0",
    ]
    result = s_client(site.address, *identity, stdin=b"GET / HTTP/1.0\r\n\r\n", check=False)
    assert (" 200 OK" in result.stdout) == admitted
    if not admitted:
        site.wait_for_log("its certificate was refused: .* too (weak|small)")
