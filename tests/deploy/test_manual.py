"""Follows "A cluster" in docs/deployment.md and then all of docs/operations.md, on machines with sshd."""

import ipaddress
import json

import pytest
from containers import Load, inspect
from manual import PAGE, commands, provide_backend, provide_certificate

from harness import shared_pki, wait_until

TASKS = commands("operations.md")
CUTS_CONNECTIONS = "Shut out a node that was broken into"


@pytest.fixture(scope="module")
def desk(room, package):
    """The operator's own machine, which also plays the web server."""
    desk = room.boot("desk", "app")
    provide_backend(desk)
    provide_certificate(desk, "tls", shared_pki().server("gate"))
    desk.write(package.name, package.read_bytes())
    key = desk.sh("ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519; cat .ssh/id_ed25519.pub").data
    desk.write(".ssh/config", b"StrictHostKeyChecking accept-new\n")
    for name in ("gate", "node1", "node2", "node3"):
        room.boot(name).write(".ssh/authorized_keys", key)
    assert desk.sh(commands("deployment.md")["A cluster"]).stdout.endswith(PAGE)
    return desk


def await_health(desk):
    """Every member in the config is well, and so is each link that it watches."""

    def well():
        status = json.loads(desk.sh("cssl status -c cssl.conf --json").stdout)
        return (
            not status["warnings"] and all(agent["health"] == "ok" for agent in status["agents"]) and status
        )

    return wait_until(well, "a healthy cluster")["agents"]


def test_three_empty_machines_become_a_cluster(desk, room):
    assert sorted(agent["name"] for agent in await_health(desk)) == ["gate", *["node1"] * 2, *["node2"] * 2]
    files = room.machines["gate"].sh("find /etc/cssl -type f -printf '%P\n'").stdout
    assert sorted(files.split()) == ["creds/ca.pem", "creds/gate.gagent.pem", "cssl.conf"]
    desk.sh("curl -fsS http://gate:9400/ http://node1:9401/metrics http://node2:9402/healthz")


def test_a_renewed_certificate_is_picked_up(desk):
    provide_certificate(desk, "tls", shared_pki().server("gate", "renewed.test"))
    desk.write("ca.pem", shared_pki().ca.read_bytes())
    desk.sh(TASKS["Renew a certificate"])
    fetch = "curl -fsS --cacert ca.pem --connect-to ::gate: https://renewed.test/"
    wait_until(lambda: desk.succeeds(f"for _ in 1 2 3 4 5 6 7 8; do {fetch}; done"), "the new certificate")


@pytest.mark.parametrize("task", [task for task in TASKS if task != CUTS_CONNECTIONS])
def test_a_daily_task_fails_no_request(desk, task):
    with Load(desk, "gate"):
        desk.sh(TASKS[task])
        await_health(desk)


def test_revoking_leaves_it_serving(desk):
    desk.sh(TASKS[CUTS_CONNECTIONS])
    wait_until(lambda: desk.sh("curl -sk https://gate/", check=False).stdout == PAGE, "service")


def test_keepalived_moves_the_address_to_a_gagent_that_serves(desk, room):
    desk.sh("""
        cssl issue creds node3 gagent
        sed -i 's/^gagents = .*/&, node3/' cssl.conf
        for host in gate node1 node2 node3; do scp cssl.conf $host:/etc/cssl/; done
        scp creds/ca.pem creds/node3.gagent.pem node3:/etc/cssl/creds/
        ssh node3 'systemd-tmpfiles --create cssl.conf && systemctl start cssl-gagent'
        cssl reload -c cssl.conf
    """)
    shared = ipaddress.ip_network(inspect(room.network)["IPAM"]["Config"][0]["Subnet"])[100]
    gates = [room.machines["gate"], room.machines["node3"]]
    for gate, other in (gates, gates[::-1]):
        example = "/usr/share/cssl/keepalived/keepalived.conf"
        # Docker's firewall can drop multicast on an internal network, and each gate would then be master.
        edits = f"-e s/192.0.2.100/{shared}/ -e '/unicast_peer/ {{ s/# //; s/192.0.2.2/{other.address}/ }}'"
        gate.sh(f"sed {edits} {example} >/etc/keepalived/keepalived.conf")
        gate.sh("systemctl restart keepalived")

    def holders():
        return [gate for gate in gates if f" {shared}/" in gate.sh("ip -4 address").stdout]

    def connect(option):
        client = f"timeout 10 openssl s_client -connect {shared}:443 -ign_eof {option} session"
        return desk.sh(f"printf 'GET / HTTP/1.0\\r\\n\\r\\n' | {client}").stdout

    (first,) = wait_until(holders, "an election")
    assert PAGE in connect("-sess_out")
    first.sh("systemctl stop cssl-gagent")
    wait_until(lambda: holders() == [gate for gate in gates if gate is not first], "the address to move")
    answer = connect("-sess_in")
    assert PAGE in answer and "Reused, TLSv1.3" in answer
