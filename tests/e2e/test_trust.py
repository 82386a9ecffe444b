"""Credentials: making and renewing them, who is refused, and revocation."""

import contextlib
import datetime
import shutil
import socket
import ssl
import stat
import struct

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from harness import TIMEOUT, cssl, program, run, wait_until
from harness.ports import split_address
from harness.tools import AWS_LC

SHARED = ["acme.pem", "dagent.pem", "gagent.pem", "hagent.pem", "operator.pem"]
HELLO, LEDGER, COMMAND, REPLY = 1, 3, 4, 5
ROLES = {"gagent": 0, "hagent": 1, "dagent": 2, "operator": 3, "acme": 4}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def expired_copy(credentials, name):
    """The credential, signed again by its own CA with dates in the past."""
    pem = (credentials / name).read_bytes()
    old, now = x509.load_pem_x509_certificate(pem), datetime.datetime.now(datetime.timezone.utc)
    start, end = now - datetime.timedelta(days=2), now - datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(
        old.issuer, old.subject, old.public_key(), 1, start, end, old.extensions
    )
    ca_key = serialization.load_pem_private_key((credentials / "ca.key").read_bytes(), None)
    certificate = builder.sign(ca_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    return certificate + pem[pem.index(b"-----BEGIN PRIVATE") :]


def frame(kind, fields, payload=b""):
    return struct.pack(">BBHI", kind, 0, len(fields), len(payload)) + fields + payload


def hello(role, name="visitor"):
    fields = struct.pack(">HHBH", 1, 1, ROLES[role], len(name)) + name.encode()
    return frame(HELLO, fields + struct.pack(">QQHHBB", 7, 7, 1, 0xFFFF, 0, 0))


def command(name):
    return frame(COMMAND, struct.pack(">I", 1), b'{"command":"%s"}' % name.encode())


def visit(agent, credential, data, version=ssl.TLSVersion.TLSv1_3):
    """Speaks to an agent's link port, and returns the payload of its reply, or None if it hangs up."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode, context.maximum_version = False, ssl.CERT_NONE, version
    if credential:
        context.load_cert_chain(credential)
    with (
        contextlib.suppress(ssl.SSLError, ConnectionError),
        socket.create_connection(split_address(agent.address), TIMEOUT) as plain,
        context.wrap_socket(plain) as link,
        link.makefile("rb") as stream,
    ):
        assert link.cipher()[0] == "TLS_AES_128_GCM_SHA256" or AWS_LC  # which takes the dialler's order
        link.sendall(data)
        while header := stream.read(8):
            kind, _, fields_len, payload_len = struct.unpack(">BBHI", header)
            payload = stream.read(fields_len + payload_len)[fields_len:]
            if kind == REPLY:
                return payload
    return None


def by_name(site):
    return {agent["name"]: agent for agent in site.status()["agents"]}


def test_init_makes_private_files_and_never_overwrites(tmp_path):
    folder = tmp_path / "new" / "creds"
    cssl("init", folder)
    cssl("issue", folder, "n1", "dagent")
    made = contents(folder)
    assert sorted(made) == sorted(["ca.key", "ca.pem", "n1.dagent.pem", *SHARED])
    for name in made.keys() - {"ca.pem"}:
        assert stat.S_IMODE((folder / name).stat().st_mode) == 0o600
    run("openssl", "verify", "-x509_strict", "-CAfile", "ca.pem", "n1.dagent.pem", *SHARED, cwd=folder)

    again = cssl("init", folder, check=False)
    assert (again.returncode, "--renew" in again.stderr, contents(folder)) == (1, True, made)
    cssl("init", folder, "--renew")
    assert sorted(name for name, data in contents(folder).items() if data != made[name]) == SHARED

    for words, complaint in [
        ((folder, "../n1", "dagent"), "cannot name a node"),
        ((folder, "n1", "operator"), "not an agent's role"),
        ((tmp_path, "n1", "dagent"), "has no ca.key"),
    ]:
        assert complaint in cssl("issue", *words, check=False).stderr


@pytest.fixture(scope="module")
def cluster(module_lab):
    return module_lab.cluster(module_lab.origin())


def test_an_agent_says_what_is_wrong_with_its_own_credential(lab):
    cluster = lab.cluster(lab.origin(), start=False)
    cssl("init", lab.folder / "other")
    cssl("issue", cluster.credentials, "d2", "dagent")
    own = cluster.credentials / "d1.dagent.pem"
    for content, mode, complaint in [
        (expired_copy(cluster.credentials, "dagent.pem"), 0o600, "has expired"),
        ((lab.folder / "other/dagent.pem").read_bytes(), 0o600, "another CA"),
        ((cluster.credentials / "hagent.pem").read_bytes(), 0o600, "wrong role"),
        ((cluster.credentials / "d2.dagent.pem").read_bytes(), 0o600, "issued to d2"),
        ((cluster.credentials / "ca.pem").read_bytes(), 0o600, "no usable private key"),
        ((cluster.credentials / "dagent.pem").read_bytes(), 0o644, "chmod 600"),
    ]:
        own.write_bytes(content)
        own.chmod(mode)
        flags = ["-c", cluster.config_path, "--name", "d1", "--bind", cluster["d1"].address]
        result = run(program("cssl-dagent"), *flags, check=False)
        assert (result.returncode, complaint in result.stderr, str(own) in result.stderr) == (1, True, True)

    own.write_bytes(b"\xef\xbb\xbf" + own.read_bytes().replace(b"\n", b"\r\n"))
    own.chmod(0o600)
    cluster["d1"].start()


def test_each_kind_of_stranger_is_refused_with_its_own_reason(lab, cluster):
    creds, agent = cluster.credentials, cluster["d1"]
    cssl("init", lab.folder / "other")
    cssl("issue", creds, "gone", "dagent")
    cluster.command("revoke", "gone")
    status = hello("operator") + command("status")
    assert b'"name":"d1"' in visit(agent, creds / "operator.pem", status)
    for credential, data, reason in [
        (None, status, "showed no certificate"),
        (lab.folder / "other/operator.pem", status, "from another CA"),
        (lab.write("old.pem", expired_copy(creds, "operator.pem")), status, "certificate has expired"),
        (creds / "gone.dagent.pem", hello("dagent", "gone"), "dagent gone is revoked"),
        (creds / "gagent.pem", status, "wrong role: its credential is a gagent's"),
    ]:
        assert reason not in agent.log
        assert visit(agent, credential, data) is None
        agent.process.wait_for_log(f"refused a link from 127.0.0.1:.*{reason}")
    assert visit(agent, creds / "operator.pem", status, ssl.TLSVersion.TLSv1_2) is None


def test_changes_need_the_operators_credential(lab, cluster):
    agent = cluster["d1"]
    assert visit(agent, cluster.credentials / "gagent.pem", hello("gagent") + command("drain")) is None
    agent.process.wait_for_log('gagent visitor: it has the wrong role for the message "command"')
    assert by_name(cluster)["d1"]["duty"] == "active"

    shutil.copytree(cluster.credentials, lab.folder / "creds", ignore=shutil.ignore_patterns("operator.*"))
    config = shutil.copy(cluster.config_path, lab.folder)
    assert "operator.pem is missing" in cssl("rekey", "-c", config, check=False).stderr
    shutil.copy(lab.folder / "creds/gagent.pem", lab.folder / "creds/operator.pem")
    assert "wrong role" in cssl("rekey", "-c", config, check=False).stderr


def test_an_unknown_command_or_a_bad_ledger_does_no_harm(cluster):
    agent, operator = cluster["h1"], cluster.credentials / "operator.pem"
    junk = frame(LEDGER, b"\x01", b"junk")
    assert b"does not know" in visit(agent, operator, hello("operator") + junk + command("dance"))
    assert "a statement is malformed" in agent.log
    assert visit(agent, operator, hello("operator") + frame(COMMAND, bytes(4), b"[")) is None
    assert cluster.get().status == 200


def test_revoking_needs_a_node_with_a_credential_of_its_own(cluster):
    shared = cluster.command("revoke", "d1", check=False)
    assert shared.returncode == 1
    assert "shared credential" in shared.stderr
    assert "cssl issue" in shared.stderr
    assert "check the name" in cluster.command("revoke", "nobody", check=False).stderr
    assert by_name(cluster)["d1"]["health"] == "ok"


def test_renewal_by_reload_ends_the_warning_and_no_connection(lab):
    cluster = lab.cluster(lab.origin(), start=False)
    cssl("init", cluster.credentials, "--renew", "--days", 3)
    cluster.start()
    assert cluster.command("status").stdout.count("expires in 3 days") == 4
    cluster.command("rekey")
    epoch = by_name(cluster)["h1"]["ticket_epoch"]
    client = cluster.connect()
    cssl("init", cluster.credentials, "--renew")
    cluster.command("reload")
    assert cluster.status()["warnings"] == []
    assert client.get("/").status == cluster.get().status == 200
    assert cluster.metrics()("cssl_links_lost_total") == 0
    cluster["h1"].restart()
    assert by_name(cluster)["h1"]["ticket_epoch"] == epoch


def test_rekey_ends_resumption(cluster):
    def resumes(earlier):
        client = cluster.connect(resume=earlier)
        assert client.get("/").status == 200
        return client.tls.session_reused

    old = cluster.connect()
    old.get("/")
    assert resumes(old)
    cluster.command("rekey")
    assert not resumes(old)
    new = cluster.connect()
    new.get("/")
    assert resumes(new)


def test_revocation_closes_sessions_and_holds_across_a_partition_and_restarts(lab):
    cluster = lab.cluster(lab.origin(), hagents=2, dagents=2, start=False)
    cssl("issue", cluster.credentials, "d2", "dagent")
    cluster.start()
    client = cluster.connect()
    assert client.get("/").status == 200

    away = cluster["h2"]
    away.freeze()
    assert "will learn of it from its peers" in cluster.command("revoke", "d2").stdout
    assert client.read_until_end()[0] == b""
    away.thaw()
    away.process.wait_for_log(r"learnt of new decrees from .agent")
    agents = by_name(cluster)
    assert agents["d2"]["health"] == "revoked"
    assert agents["h1"]["ticket_epoch"] == agents["h2"]["ticket_epoch"] > 0

    others = [agent for agent in cluster.agents if agent.name != "d2"]
    for agent in others:
        agent.kill()
    for agent in others:  # alone, so that only its own disk can tell it
        agent.start()
        assert visit(agent, cluster.credentials / "d2.dagent.pem", hello("dagent", "d2")) is None
        agent.process.wait_for_log("dagent d2 is revoked")
        agent.kill()

    cssl("issue", cluster.credentials, "d2", "dagent")
    cluster["d2"].kill()
    cluster.start()
    wait_until(lambda: cluster["g1"].metrics()("cssl_peers", role="dagent") == 2, "d2 to be let back in")
    assert cluster.get().status == 200


def test_the_operators_copy_restores_decrees_that_no_agent_could_store(lab):
    cluster = lab.cluster(lab.origin(), hagents=0, start=False, cluster={"state_dir": "absent"})
    cluster["d1"].start()
    assert "cannot store the decree" in cluster.command("rekey").stdout
    assert "cannot write" in cluster["d1"].log
    epoch = by_name(cluster)["d1"]["ticket_epoch"]
    cluster["d1"].restart()
    assert by_name(cluster)["d1"]["ticket_epoch"] == epoch > 0
    assert "dagent d1 cannot store" in cluster.command("status").stdout
