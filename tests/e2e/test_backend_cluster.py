"""Backends as several DAgents see them: one that cannot reach a backend, and draining a server on all."""

import concurrent.futures

from harness import format_request, free_port, wait_until
from test_backend_pools import QUICK_CHECKS


def answers(cluster, count=8, **options):
    responses = [cluster.get(**options) for _ in range(count)]
    return {response.text if response.status == 200 else response.status for response in responses}


def test_clients_go_to_dagents_that_can_reach_their_backend(lab):
    origin, other, other_port = lab.origin("app"), lab.origin("other"), free_port()
    nowhere = {"server": f"127.0.0.1:{free_port()}"}
    sections = {
        "listener second": {"address": f"127.0.0.1:{other_port}", "certificate": lab.pki.site().bundle},
        "backend other": {"server": other.address, "check": "tcp", **QUICK_CHECKS},
        "backend dead": {**nowhere, "check": "tcp"},
        "route dead": {"host": "dead.test", "backend": "dead"},
    }
    sections["listener second"]["backend"] = "other"
    keys = {"cluster": {"balance": "round_robin"}, "backend": {"check": "tcp", **QUICK_CHECKS}}
    cluster = lab.cluster(origin, dagents=2, start=False, sections=sections, **keys)
    cluster["d1"].overrides, cluster["d2"].overrides = {"backend app": {}}, {"backend other": nowhere}
    cluster.start()
    kept = [cluster.connect() for _ in range(4)]
    assert {client.get("/").text for client in kept} == {"app"}

    cluster["d1"].overrides = {"backend app": nowhere}  # as if its way to the server were cut
    assert cluster.reload()
    wait_until(lambda: cluster["d1"].metrics()("cssl_backend_servers_up", backend="app") == 0, "d1's check")
    wait_until(lambda: answers(cluster) == {"app"}, "new clients to avoid d1")
    wait_until(lambda: {client.get("/").status for client in kept} == {200}, "old clients to leave d1")
    wait_until(lambda: answers(cluster, port=other_port) == {"other"}, "the other listener to avoid d2")

    cluster.config["cluster"]["replicas"] = 1
    cluster["d2"].overrides = {"backend other": {}}
    assert cluster.reload()
    wait_until(lambda: answers(cluster) == {"app"}, "the HAgent to push sessions to d2 alone")

    origin.stop()
    wait_until(lambda: answers(cluster) == {503}, "an answer although no DAgent has the backend")


def test_a_server_is_drained_on_all_dagents_until_it_is_undrained(lab):
    a, b = lab.origin("a"), lab.origin("b")
    cluster = lab.cluster(a, dagents=2, workers=2, backend={"balance": "cookie"})
    busy, target = cluster.connect(), f"app/{a.address}"
    cookie = {"Cookie": busy.get("/").header("set-cookie").partition(";")[0]}

    def refusal(*arguments):
        result = cluster.command(*arguments, check=False)
        assert result.returncode != 0
        return result.stderr

    assert "last server" in refusal("drain", "--server", target)
    assert "no DAgent has a server" in refusal("drain", "--server", f"app/{b.address}")
    assert "BACKEND/ADDRESS" in refusal("undrain", "--server", a.address)
    busy.send(format_request(target="/stall"))
    a.wait_for("/stall")
    cluster.config["backend app"]["server"] = [a.address, b.address]
    assert cluster.reload()

    assert "still has 1 in use" in refusal("drain", "--server", target, "--timeout", 0)
    assert answers(cluster, headers=cookie) == {"b"}
    with concurrent.futures.ThreadPoolExecutor() as threads:
        draining = threads.submit(cluster.command, "drain", "--server", target)
        a.release()
        assert busy.read_response().text == "a"
        assert "is drained and empty" in draining.result().stdout
    wait_until(lambda: all(peer.closed for peer in a.peers), "the pooled connections to close")

    cluster["d1"].restart()
    assert cluster["d2"].upgrade()
    joining = cluster.add("dagent")
    assert cluster.reload()
    joining.start()

    def drained_at():
        return [agent["drained_servers"] for agent in cluster.status()["agents"] if agent["role"] == "dagent"]

    wait_until(lambda: drained_at() == [[target]] * 3, "every DAgent to know")
    assert answers(cluster, 12, headers=cookie) == {"b"}
    cluster.command("undrain", "--server", target)
    assert answers(cluster, 12, headers=cookie) == {"a"}


def test_a_name_drains_all_its_addresses(lab):
    port, spare = free_port(), lab.origin("spare")
    for host in ("127.0.0.2", "127.0.0.3"):
        lab.origin("named", host=host, port=port)
    dns = lab.name_server({"app.test": ["127.0.0.2", "127.0.0.3"]})
    site = lab.run([f"app.test.:{port}", spare], cluster={"nameserver": dns.address})
    wait_until(lambda: answers(site) == {"named", "spare"}, "the name to resolve")
    site.command("drain", "--server", f"app/App.Test:{port}")
    assert answers(site) == {"spare"}
    assert "also drained" in site.command("undrain", "--server", f"app/127.0.0.2:{port}", check=False).stderr
    site.command("undrain", "--server", f"app/app.test.:{port}")
    assert answers(site) == {"named", "spare"}
