"""What users stored with the last release opens today, and means the same."""

import json
import shutil

import pytest

from harness import free_port, wait_until
from release import NEW, OLD

pytestmark = pytest.mark.plain_only

CONFIG = """\
; Written with the freedoms that the release's manual gives.
[Cluster]
  Include = "more settings/backends.conf"
  Balance = roundrobin   # a synonym
  max-connections = 10,000
  stop_timeout = 1m30s

[listener web]
address = 127.0.0.1:{port}
certificate = '{certificate}'
backend = fallback
min_version = TLSv1.3
suites = TLS_CHACHA20_POLY1305_SHA256,
         TLS_AES_256_GCM_SHA384
max_header_size = 2k
trust_forwarded = 127.0.0.9

[route wide]
host = *.example.test
backend = wide
[route narrow]
host = *.eu.example.test, Exact.Example.Test.
backend = narrow
[route by_sni]
sni = sni.test
backend = narrow
[route staff]
host = staff.test
backend = wide
client_auth = require
client_ca = {client_ca}
"""
BACKENDS = "".join(
    f"[backend {name}]\nserver = {{{name}}} weight=2\n" for name in ("fallback", "wide", "narrow")
)


def observe(site, origins, client_identity):
    """What clients and backends see of that config."""
    seen = {"cipher": site.connect().tls.cipher()[:2]}
    for host in ("localhost", "a.example.test", "a.b.eu.example.test", "exact.example.test", "staff.test"):
        response = site.get("/", {"Host": host})
        seen[host] = (response.status, response.header("x-origin"))
    seen["sni"] = site.get("/", {"Host": "sni.test"}, sni="sni.test", verify=False).text
    seen["large head"] = site.get("/", {"Cookie": "x" * 3000}).status
    site.get("/staff", {"Host": "staff.test"}, sni="staff.test", verify=False, identity=client_identity)
    seen["identity"] = sorted(origins["wide"].seen("/staff")[-1].headers)
    for source in ("127.0.0.9", "127.0.0.10"):
        site.get("/forwarded", {"X-Forwarded-For": "192.0.2.1"}, source=source)
        seen[source] = sorted(origins["fallback"].seen("/forwarded")[-1].headers)
    return seen


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_means_the_same(lab, pki, encoding):
    origins = {name: lab.origin(name) for name in ("fallback", "wide", "narrow")}
    port, identity = free_port(), pki.client("alice")
    text = CONFIG.format(port=port, certificate=pki.site().bundle, client_ca=pki.clients.cert)
    backends = BACKENDS.format(**{name: origin.address for name, origin in origins.items()})
    lab.write("more settings/backends.conf", backends.replace("\n", "\r\n").encode(encoding))
    lab.write("site.conf", text.replace("\n", "\r\n").encode(encoding))
    seen = {}
    for version in (OLD, NEW):
        site = lab.run_text("[cluster]\ninclude = site.conf\n", port, executable=version.program("cssl"))
        seen[version] = observe(site, origins, identity)
        site.close_clients()
        site.stop()
    assert seen[OLD]["a.b.eu.example.test"] == (200, "narrow")
    assert seen[NEW] == seen[OLD]


def test_credentials_and_ledgers_mean_the_same(lab):
    cluster = lab.cluster(lab.origin(), dagents=2, start=False)
    cluster.add("hagent", "n1"), cluster.add("dagent", "n1")
    shutil.rmtree(cluster.credentials)
    OLD.cssl("init", cluster.credentials)
    OLD.cssl("issue", cluster.credentials, "d2", "dagent")
    OLD.assign(*cluster.agents)
    cluster.start()
    for words in (["role", "n1", "data"], ["rekey"], ["revoke", "d2"]):
        OLD.command(cluster, *words)

    def stored(version):
        agents = json.loads(version.command(cluster, "status", "--json").stdout)["agents"]
        return {
            each["address"]: [each[field] for field in ("node_role", "duty", "ticket_epoch", "ledger_saved")]
            + [each["credential"][field] for field in ("shared", "expires")]
            for each in agents
            if "pid" in each
        }

    before, revoked = stored(OLD), cluster["d2"]
    trusted = [agent for agent in cluster.agents if agent is not revoked]
    assert before[cluster["n1", "hagent"].address][:2] == ["data", "standby"]
    for agent in cluster.agents:
        agent.stop()

    NEW.assign(*cluster.agents)
    operator_ledger = (cluster.credentials / "operator.ledger").rename(lab.folder / "operator.ledger")
    for agent in trusted:  # alone, so that only its own ledger can tell it
        agent.start()
        assert stored(NEW) == {agent.address: before[agent.address]}
        agent.stop()
        (cluster.credentials / "operator.ledger").unlink(missing_ok=True)

    for ledger in cluster.folder.glob("*.state/*.ledger"):  # and now only the operator's can
        ledger.unlink()
    operator_ledger.rename(cluster.credentials / "operator.ledger")
    cluster.start()
    wait_until(lambda: stored(NEW) == {agent.address: before[agent.address] for agent in trusted})
    assert [each["address"] for each in cluster.status()["agents"] if each["health"] == "revoked"] == [
        revoked.address
    ]

    NEW.cssl("init", cluster.credentials, "--renew")
    NEW.cssl("issue", cluster.credentials, "d2", "dagent")
    revoked.restart()
    cluster.command("reload")
    assert cluster.get().status == 200


def test_a_run_dir_is_taken_over_with_its_credentials_and_ledger(lab):
    def start(version):
        flags = ["--listen", f"127.0.0.1:{free_port()}", "--backend", "127.0.0.1:1", "--workers", 1]
        process = lab.spawn("cssl", [version.program("cssl"), "run", *flags, "--run-dir", lab.folder / "run"])
        process.wait_for_notification("READY")
        return process

    def ticket_epochs(version):
        agents = json.loads(version.cssl("status", "-c", config, "--json").stdout)["agents"]
        return {agent["ticket_epoch"] for agent in agents}

    config, old = lab.folder / "run/cssl.conf", start(OLD)
    OLD.cssl("rekey", "-c", config)
    before = ticket_epochs(OLD)
    old.stop()
    new = start(NEW)
    assert ticket_epochs(NEW) == before != {0}
    new.stop()
