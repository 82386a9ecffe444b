"""One ACME client for a cluster: challenges through any agent, delivery, kills, and its credential."""

import contextlib
import http.client
import re
import ssl

import pytest

from acme_lab import Ca, Pebble, await_state, domains_of
from harness import TIMEOUT, cssl, wait_until
from harness.pki import Authority
from harness.site import plain_get
from release import OLD
from test_trust import LEDGER, command, frame, hello, visit


@pytest.fixture(scope="module")
def pebble(module_lab):
    return Pebble(module_lab, domainBlocklist=["refused.test"])


@pytest.fixture
def ca(lab, pebble):
    return Ca(lab, pebble)


def new_cluster(lab, ca, domains, gagents=1, hagents=1, **acme):
    """GAgent N takes clients at 127.0.0.N."""

    def ports(number):
        host = f"127.0.0.{number}"
        return {"address": f"{host}:{ca.pebble.tls_port}", "redirect_from": f"{host}:{ca.pebble.http_port}"}

    listener = {"certificate": None, "domain": domains, **ports(1)}
    cluster = lab.cluster(
        lab.origin(), gagents, hagents, start=False, listener=listener, sections={"acme": ca.section(**acme)}
    )
    cluster.port = ca.pebble.tls_port
    for number, gagent in enumerate(cluster.of_role("gagent")[1:], 2):
        gagent.overrides = {"listener web": ports(number)}
    cluster.write_config()
    return cluster


def stored_by(cluster, name):
    return sorted(path.name for path in cluster.folder.glob(f"{name}.state/**/*.pem"))


@pytest.mark.parametrize("challenge", ["http-01", "tls-alpn-01"])
def test_any_agent_answers_and_a_failing_name_holds_up_no_other(lab, ca, challenge):
    ca.pebble.point("second.test", "127.0.0.2")
    ca.pebble.point("astray.test", "127.0.0.9")
    cluster = new_cluster(
        lab, ca, "refused.test, astray.test, first.test, second.test", 2, 2, challenges=challenge
    )
    cluster.start()
    client = ca.start_client(cluster)
    for name in ("first.test", "second.test"):
        ca.await_certificate(cluster, name)
    assert "remove this domain" in await_state(cluster, "refused.test", "failing")["error"]
    error = await_state(cluster, "astray.test", "failing")["error"]
    assert challenge in error and "A and AAAA records" in error
    wait_until(lambda: cluster["h2"].metrics()("cssl_acme_state", name="astray.test", state="failing") == 1)
    wait_until(
        lambda: (
            stored_by(cluster, "h1-*") == stored_by(cluster, "h2-*") == ["first.test.pem", "second.test.pem"]
        )
    )
    assert stored_by(cluster, "[gd]*") == []
    for token in re.findall(r"acme-challenge/([\w-]+)", error):
        assert (
            plain_get(f"127.0.0.1:{ca.pebble.http_port}", f"/.well-known/acme-challenge/{token}").status
            != 200
        )

    asked = [request for request in ca.requests if request.method == "POST"]
    client.kill()
    await_state(cluster, "first.test", "unknown")
    ca.start_client(cluster)
    assert await_state(cluster, "astray.test", "failing")["error"] == error
    assert [request for request in ca.requests if request.method == "POST"] == asked
    assert [ca.ordered(name) for name in ("astray.test", "first.test", "second.test")] == [1, 1, 1]


def test_hagents_serve_without_the_client_and_only_members_get_keys(lab, ca):
    cluster = new_cluster(lab, ca, "kept.test", hagents=2)
    cssl("issue", cluster.credentials, "h2", "hagent")
    cssl("issue", cluster.credentials, "renewer", "acme")
    (cluster.credentials / "acme.pem").unlink()
    cluster.start()
    cluster.command("revoke", "h2")
    client = ca.start_client(cluster, "--name", "renewer")
    first = ca.await_certificate(cluster, "kept.test")
    late = cluster.add("hagent")
    cluster.write_config()
    late.start()
    assert cluster["h1"].reload() and cluster["g1"].reload()  # the client follows an HAgent's reload
    wait_until(lambda: stored_by(cluster, "h3-*"), "the new HAgent to get the certificate")
    assert stored_by(cluster, "h2-*") == []
    cluster.command("revoke", "renewer")
    client.wait_for_log("our credential is revoked")
    client.stop()
    cluster["h1"].stop()
    late.restart()
    assert ca.await_certificate(cluster, "kept.test") == first and len(ca.orders) == 1


@pytest.mark.plain_only
def test_a_client_on_an_old_backup_does_not_replace_a_valid_certificate(lab, ca, pki):
    cluster = new_cluster(lab, ca, "kept.test")
    cluster.start()
    client = ca.start_client(cluster)
    valid = ca.await_certificate(cluster, "kept.test")
    client.stop()
    await_state(cluster, "kept.test", "unknown")
    (stored,) = ca.state.glob("**/kept.test.pem")
    stored.write_bytes(pki.server("kept.test", days=-1).bundle.read_bytes())
    ca.down = True
    ca.start_client(cluster)
    await_state(cluster, "kept.test", "failing")
    assert cluster["h1"].reload()
    assert ca.certificate(cluster, "kept.test") == valid


@pytest.mark.plain_only
def test_a_kill_at_any_step_loses_nothing(lab, ca):
    steps = ["/sign-me-up", "/authZ/", "/chalZ/", "/my-order/", "/finalize-order/", "/certZ/"]
    clients = []

    def kill_after_each_step(request, reply):
        if steps and request.path.startswith(steps[0]) and reply.status < 300:
            del steps[0]
            wait_until(lambda: clients and clients[-1].running and clients[-1]).kill()

    ca.after = kill_after_each_step
    cluster = new_cluster(lab, ca, "killed.test")
    cluster.start()

    def restart_until_valid():
        if not clients or not clients[-1].running:
            clients.append(ca.start_client(cluster))
        return ca.certificate(cluster, "killed.test")

    wait_until(restart_until_valid, "the certificate")
    assert steps == [] and len(ca.orders) == 1
    assert domains_of(cluster)["killed.test"]["failures"] == 0
    assert (
        "another ACME client"
        in cssl(
            "acme",
            "-c",
            lab.write(
                "twin.conf",
                cluster.config_path.read_text().replace("= creds", f"= {cluster.credentials}")
                + f"state_dir = {ca.state}\n",
            ),
            check=False,
        ).stderr
    )


def blob(text):
    return len(text).to_bytes(2, "big") + text.encode()


def deliver(agent, cluster, frames):
    """As the ACME client. The command is forbidden, so the agent hangs up once it has taken the frames."""
    visit(agent, cluster.credentials / "acme.pem", hello("acme") + frames + command("status"))


def test_the_credential_can_do_nothing_else(lab, ca, pki):
    def certificate(name, identity):
        return frame(81, blob(name), identity.bundle.read_bytes())

    cluster = new_cluster(lab, ca, "given.test")
    cluster.config["listener web"]["certificate"] = pki.site().bundle
    cluster.start()
    hagent, credential = cluster["h1"], cluster.credentials / "acme.pem"
    for forbidden in (command("status"), frame(LEDGER, b"\x01"), frame(22, b""), frame(16, b"")):
        assert visit(hagent, credential, hello("acme") + forbidden) is None
    assert hagent.log.count("it has the wrong role for the message") == 4
    greedy = pki.server("given.test", "localhost", days=900)
    sent = b"".join(certificate(name, greedy) for name in ("localhost", "../escape", "given.test"))
    assert visit(hagent, cluster.credentials / "gagent.pem", hello("gagent") + sent) is None
    visit(hagent, credential, hello("acme") + sent + command("status"))
    wait_until(lambda: cluster.connect(sni="given.test", verify=False).peer_der == greedy.der, "the delivery")
    assert cluster.connect().peer_der == pki.site().der and stored_by(cluster, "h1-*") == ["given.test.pem"]


@pytest.mark.plain_only
def test_a_delivery_cannot_use_or_displace_a_certificate_from_a_file(lab, ca, pki):
    branch = Authority(lab.folder, "Branch", Authority(lab.folder, "Root"))
    own, given = branch.issue("own.test"), pki.server("given.test")
    leaf = lab.write("leaf.pem", ssl.DER_cert_to_PEM_cert(own.der))
    cluster = new_cluster(lab, ca, "copy.test, keyless.test, given.test")
    cluster.config["listener web"] |= {"strict_sni": True, "certificate": leaf, "key": own.key}
    cluster.start()
    longer_chain = leaf.read_bytes() + branch.cert.read_bytes()
    files = {
        "copy.test": longer_chain + own.key.read_bytes(),
        "keyless.test": longer_chain,
        "given.test": given.bundle.read_bytes(),
    }
    deliver(cluster["h1"], cluster, b"".join(frame(81, blob(name), text) for name, text in files.items()))
    wait_until(lambda: len(stored_by(cluster, "h1-*")) == 3, "the delivery")
    assert cluster["h1"].reload()

    def served(name):
        return cluster.connect(sni=name, verify=False).peer_der

    assert served("given.test") == given.der and served("own.test") == own.der
    cluster["h1"].process.wait_for_log(r"no key matches the certificate in \S*keyless.test.pem")


@pytest.mark.plain_only
def test_challenges_are_answered_only_for_names_in_domain(lab, ca, pki):
    def challenge(kind, subject):
        return frame(83, bytes(8) + bytes([kind]) + blob(subject) + blob("token.thumbprint"))

    cluster = new_cluster(lab, ca, "given.test")
    cluster.config["listener web"]["certificate"] = pki.site().bundle
    cluster.start()
    deliver(cluster["g1"], cluster, challenge(0, "token"))
    deliver(cluster["h1"], cluster, challenge(1, "given.test") + challenge(1, "localhost"))
    for name, answered in (("given.test", True), ("localhost", False)):
        plain = http.client.HTTPConnection("127.0.0.1", ca.pebble.http_port, timeout=TIMEOUT)
        with contextlib.closing(plain):
            plain.request("GET", "/.well-known/acme-challenge/token", headers={"Host": name})
            by_http = plain.getresponse().status == 200
        try:
            with cluster.connect(sni=name, verify=False, alpn=["acme-tls/1"]) as client:
                by_tls = client.peer_der != pki.site().der
        except ssl.SSLError:
            by_tls = False
        assert (by_http, by_tls) == (answered, answered), name


@pytest.mark.plain_only
def test_an_hagent_of_the_last_release_serves_on_beside_the_client(lab, ca, pki):
    cluster = new_cluster(lab, ca, "mixed.test", hagents=2)
    cluster.config["listener web"]["certificate"] = pki.site().bundle
    for name in ("d1", "h2"):
        OLD.assign(cluster[name])
        cluster[name].overrides = {"listener web": {"domain": None, "redirect_from": None}}
    cluster.write_config()
    for name in ("d1", "h2"):
        path = cluster[name].config_path
        path.write_text(path.read_text().partition("[acme]")[0])
    for name in ("d1", "h1", "h2", "g1"):
        cluster[name].start()
    ca.start_client(cluster).wait_for_log(f"cannot reach the hagent at {cluster['h2'].address}")
    ca.await_certificate(cluster, "mixed.test")
    cluster["h1"].stop()
    assert cluster.get().status == 200
