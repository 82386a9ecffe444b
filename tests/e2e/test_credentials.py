"""Replacing the CA, credentials that expire, and shutting out a lost credential."""

import re
import shutil
from pathlib import Path

import pytest

from harness import BUILD, cssl, run, wait_until
from harness.site import plain_get
from release import OLD
from traffic import Repeater, echo_on_all, open_websocket

OPERATIONS = (Path(__file__).parents[2] / "docs/operations.md").read_text()


def documented_steps(heading):
    section = OPERATIONS.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"^```sh\n(.*?)^```", section, re.M | re.S)


def type_in(cluster, script):
    """Here all agents share the operator's folder, so there is nothing to copy."""
    prelude = f'set -e; cd "{cluster.folder}"; PATH={BUILD}/bin:$PATH; scp() {{ :; }}; ssh() {{ :; }}\n'
    run("bash", "-c", prelude + script)


def nodes(lab):
    """The cluster of docs/deployment.md, with a credential for each agent."""
    cluster = lab.cluster(lab.origin(), gagents=0, hagents=0, dagents=0, workers=2, start=False)
    for role, name in [("gagent", "gate"), ("hagent", "node1"), ("dagent", "node1"), ("dagent", "node2")]:
        cluster.add(role, name)
        cssl("issue", cluster.credentials, name, role)
    cluster.config["listener web"]["address"] = cluster.address
    return cluster


def health(cluster):
    return {(agent["name"], agent["role"]): agent["health"] for agent in cluster.status()["agents"]}


def test_the_ca_is_replaced_as_documented_without_a_client_error(lab):
    cluster = nodes(lab)
    cluster.start()
    cluster.command("revoke", "gone", "--force")
    epoch = cluster.status()["agents"][0]["ticket_epoch"]
    shutil.copytree(cluster.credentials, lab.folder / "old")
    sockets = [open_websocket(cluster) for _ in range(6)]
    assert cluster["gate"].upgrade()  # so that its links are inherited ones
    assert cluster.get().status == 200
    lost = cluster.metrics()("cssl_links_lost_total")
    fresh = Repeater(lambda: cluster.get().status == 200 or pytest.fail("a new connection failed"))
    steps = documented_steps("Replace the cluster's CA")
    assert len(steps) == 3
    for step in steps:
        type_in(cluster, step)
        fresh.advance()
        echo_on_all(sockets)
    fresh.finish()
    assert cluster.metrics()("cssl_links_lost_total") == lost
    cluster.command("status", "--check")

    old = cluster.config_path.read_text().replace("credentials = creds", f"credentials = {lab.folder}/old")
    assert "another CA" in cssl("status", "-c", lab.write("old.conf", old), check=False).stdout

    cluster.close_clients()
    for agent in cluster.agents:
        agent.kill()
    cluster.start()
    stored = plain_get(cluster["gate"].metrics_address, "/status.json").text
    assert f'"ticket_epoch":{epoch}' in stored


def test_a_link_closes_when_its_ca_goes(lab):
    cluster = lab.cluster(lab.origin(), dagents=2, start=False)
    cssl("init", lab.folder / "other")
    ours, both = (cluster.credentials / "ca.pem").read_text(), lab.folder / "other/ca.pem"
    both.write_text(ours + both.read_text())
    shutil.copy(both, cluster.credentials)
    cluster["d2"].overrides = {"cluster": {"credentials": both.parent}}
    cluster.start()
    assert "cas_differ" in [problem["kind"] for problem in cluster.status()["problems"]]
    (cluster.credentials / "ca.pem").write_text(ours)
    assert cluster["g1"].reload()
    cluster["g1"].process.wait_for_log("lost the dagent at .*no longer in ca.pem")
    assert cluster.get().status == 200


@pytest.mark.plain_only
def test_a_new_credential_that_came_before_its_ca_is_taken_at_the_next_reload(lab):
    cluster = lab.cluster(lab.origin(), start=False)
    cssl("init", other := lab.folder / "other")
    shutil.copytree(cluster.credentials, own := lab.folder / "own")
    cluster["d1"].overrides = {"cluster": {"credentials": own}}
    cluster.start()
    socket = open_websocket(cluster)
    both = (own / "ca.pem").read_text() + (other / "ca.pem").read_text()
    shutil.copy(other / "dagent.pem", own)
    (own / "ca.pem").write_text(both)
    assert cluster["d1"].reload()
    cluster["g1"].process.wait_for_log("d1 has a new credential that is not valid here")
    shutil.copytree(other, cluster.credentials, dirs_exist_ok=True)
    for trusted in (both, (other / "ca.pem").read_text()):
        (cluster.credentials / "ca.pem").write_text(trusted)
        assert cluster["g1"].reload()
        echo_on_all([socket])
    assert "lost the dagent" not in cluster["g1"].log


@pytest.mark.plain_only
def test_a_link_closes_when_its_credential_expires_unless_that_was_renewed(lab):
    cluster = lab.cluster(lab.origin(), dagents=2, start=False)
    for name in ("d1", "d2"):
        cssl("issue", cluster.credentials, name, "dagent", "--days", 1)
    clock = lab.write("clock", "+0")
    (library,) = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
    faked = {
        "FAKETIME_TIMESTAMP_FILE": str(clock),
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    }
    cluster["g1"].env = {"LD_PRELOAD": str(library), **faked}
    cluster.start()
    cssl("issue", cluster.credentials, "d1", "dagent")
    cluster.command("reload")
    cluster.command("drain", "d2")
    socket = open_websocket(cluster)
    lab.write("clock", "+2d")
    cluster["g1"].process.wait_for_log(
        f"lost the dagent at {cluster['d2'].address}: its credential has expired"
    )
    echo_on_all([socket])
    assert f"lost the dagent at {cluster['d1'].address}" not in cluster["g1"].log


def test_a_lost_operators_credential_is_shut_out_as_documented(lab):
    cluster = nodes(lab)
    cluster.start()
    cluster.command("role", "node2", "data")
    shutil.copytree(cluster.credentials, lab.folder / "lost")
    text = cluster.config_path.read_text().replace("credentials = creds", f"credentials = {lab.folder}/lost")
    lost = lab.write("lost.conf", text)
    cssl("status", "-c", lost)
    socket = open_websocket(cluster)
    (script,) = documented_steps("Shut out a lost credential")
    type_in(cluster, script)
    refused = cssl("status", "-c", lost, check=False)
    assert (refused.returncode, refused.stdout.count("our credential is revoked")) == (1, 4)
    echo_on_all([socket])

    late = cluster["node2"]
    late.kill()
    shutil.rmtree(cluster.folder / "node2-dagent.state")
    late.start()
    wait_until(lambda: cssl("status", "-c", lost, check=False).returncode == 1, "node2 to learn of it")
    assert [agent["node_role"] for agent in cluster.status()["agents"] if agent["name"] == "node2"] == [
        "data"
    ]
    assert "left out" not in late.log


def test_a_lost_shared_credential_is_shut_out_and_the_last_release_reads_the_ledger(lab):
    cluster = lab.cluster(lab.origin(), hagents=2)
    socket = open_websocket(cluster)
    cssl("init", cluster.credentials, "--renew")
    for name in ("g1", "h1", "d1"):
        assert cluster[name].reload()
    refused = cluster.command("revoke", "--shared", "hagent", check=False)
    assert "hagent h2 still runs on an earlier hagent.pem" in refused.stderr
    cluster.command("revoke", "--shared", "hagent", "--force")
    assert sorted(health(cluster).values()) == ["ok", "ok", "ok", "revoked"]
    echo_on_all([socket])
    assert cluster.get().status == 200

    cluster.command("revoke", "--shared", "dagent")
    assert socket.read_until_end()[1] != "close_notify"
    cluster["d1"].kill()
    OLD.assign(cluster["d1"])
    cluster["d1"].start()
    assert "ledger" not in cluster["d1"].log
    assert "release 0.1.0" in cluster.command("revoke", "--shared", "gagent", check=False).stderr


@pytest.mark.plain_only
def test_a_link_from_the_last_release_is_replaced_when_the_credential_changes(lab):
    cluster = lab.cluster(lab.origin(), start=False)
    OLD.assign(cluster["d1"])
    cluster.start()
    client = cluster.connect()
    assert client.get("/").status == 200
    cssl("init", cluster.credentials, "--renew")
    cluster.command("reload")
    wait_until(lambda: cluster["g1"].log.count("linked to dagent d1") == 2, "a new link")
    wait_until(lambda: cluster["g1"].metrics()("cssl_links_lost_total") == 2, "the old links to close")
    assert client.get("/").status == 200
