"""cssl status, drain, role and reload."""

import json
import re

import pytest

from harness import program, wait_until
from harness.site import plain_get
from harness.tools import AWS_LC


def by_agent(site):
    return {(agent["name"], agent["role"]): agent for agent in site.status()["agents"]}


def duties(site, name):
    agents = by_agent(site)
    return agents[name, "hagent"]["duty"], agents[name, "dagent"]["duty"]


def with_node(lab, backend, **options):
    """g1, h1 and d1, and the node n1, which has an HAgent and a DAgent."""
    cluster = lab.cluster(backend, start=False, **options)
    cluster.add("hagent", "n1")
    cluster.add("dagent", "n1")
    cluster.start()
    return cluster


@pytest.fixture(scope="module")
def origin(module_lab):
    return module_lab.origin()


@pytest.fixture(scope="module")
def shared(module_lab, origin):
    return with_node(module_lab, origin, cluster={"balance": "round_robin"})


@pytest.fixture
def cluster(shared):
    links = {"g1": 4, "h1": 1, "d1": 1, "n1": 1}

    def whole():
        agents = shared.status()["agents"]
        well = [
            [p for p in a.get("peers", []) if p["health"] == "ok" and p["duty"] == "active"] for a in agents
        ]
        return all(len(peers) >= links.get(a["name"], 1) for a, peers in zip(agents, well, strict=True))

    wait_until(whole, "every agent to see its peers at work")
    yield shared
    shared.close_clients()


def connect_through(cluster, name):
    """A client, and with it perhaps others, whose session is attached at that node's DAgent."""

    def attempt():
        before = by_agent(cluster)[name, "dagent"]["requests"]
        client = cluster.connect()
        assert client.get("/").status == 200
        return by_agent(cluster)[name, "dagent"]["requests"] > before and client

    return wait_until(attempt, f"a connection through {name}")


def test_status_describes_every_agent(cluster):
    assert cluster.connect().get("/").status == 200
    agents = by_agent(cluster)
    assert [name for name, _ in agents] == ["g1", "h1", "n1", "d1", "n1"]
    for real in cluster.agents:
        agent = agents[real.name, real.role]
        assert (agent["pid"], agent["address"], agent["health"]) == (real.pid, real.address, "ok")
        assert (agent["duty"], agent["node_role"], agent["credential"]["shared"]) == ("active", "both", True)
        assert 0 <= agent["load"] <= 1
    assert agents["g1", "gagent"]["connections"] == agents["g1", "gagent"]["carrying"] == 1
    assert agents["h1", "hagent"]["handshakes"] + agents["n1", "hagent"]["handshakes"] >= 1
    assert agents["d1", "dagent"]["attached"] + agents["n1", "dagent"]["attached"] == 1
    table = cluster.command("status").stdout
    assert re.search(rf"^g1 +gagent +{cluster['g1'].address} .* ok +active +both .* accepted=\d", table, re.M)


def test_status_follows_a_member_that_goes_and_comes_back(lab, cluster):
    watcher = lab.spawn("watch", [program("cssl"), "status", "-c", cluster.config_path, "--watch", "--json"])
    gone = cluster["d1"]

    def last_health():
        lines = watcher.log.split("\n")[:-1]
        return lines and {a["address"]: a["health"] for a in json.loads(lines[-1])["agents"]}[gone.address]

    gone.kill()
    wait_until(lambda: last_health() == "unreachable")
    assert f"dagent at {gone.address} is unreachable: " in cluster.command("status").stdout
    missed = cluster.command("reload", check=False)
    assert (missed.returncode, missed.stdout.count("reloaded")) == (1, 4)
    gone.start()
    wait_until(lambda: last_health() == "ok")
    watcher.kill()


def test_status_fails_when_nobody_answers_and_resolves_names(lab):
    cluster = lab.cluster(lab.origin(), start=False)
    result = cluster.command("status", check=False)
    assert (result.returncode, "no agent answers" in result.stderr) == (1, True)
    address = cluster["d1"].address
    cluster.config["cluster"]["dagents"] = [address.replace("127.0.0.1", "localhost"), address]
    cluster.write_config()
    cluster["d1"].start()
    assert [agent["name"] for agent in cluster.status()["agents"] if agent["name"]] == ["d1"]


def test_drain_moves_idle_connections_and_spares_the_last_agent(cluster):
    client = connect_through(cluster, "d1")
    assert "d1 is drained" in cluster.command("drain", "d1").stdout
    drained = by_agent(cluster)["d1", "dagent"]
    assert (drained["duty"], drained["carrying"]) == ("draining", 0)
    assert plain_get(cluster["d1"].metrics_address, "/healthz").status == 503
    assert client.get("/").status == 200

    for name, complaint in [("n1", "last dagent"), ("g1", "last gagent"), ("x9", "no agent named")]:
        refused = cluster.command("drain", name, check=False)
        assert (refused.returncode, complaint in refused.stderr) == (1, True)
    assert duties(cluster, "n1") == ("active", "active")

    cluster.command("drain", "g1", "--force")
    assert client.read_until_end() == (b"", "close_notify")
    for name in ("d1", "g1"):
        cluster.command("undrain", name)
        assert plain_get(cluster[name].metrics_address, "/healthz").status == 200
    connect_through(cluster, "d1")


def test_drain_shows_progress_and_cuts_at_the_timeout(cluster, origin):
    cluster.command("drain", "n1")
    client = cluster.connect()
    client.send(b"GET /stream HTTP/1.1\r\nHost: localhost\r\n\r\n")
    origin.wait_for("/stream")
    cluster.command("undrain", "n1")
    output = cluster.command("drain", "d1", "--timeout", 1).stdout
    assert re.search(r"d1 carries \d(.|\n)*cutting the \d(.|\n)*is drained", output)
    assert client.read_until_end()[1] != "close_notify"
    cluster["d1"].restart()
    assert by_agent(cluster)["d1", "dagent"]["duty"] == "active"


def test_a_role_turns_a_node_while_it_serves_and_outlasts_a_restart(cluster):
    client = connect_through(cluster, "n1")
    cluster.command("role", "n1", "handshake")
    assert duties(cluster, "n1") == ("active", "standby")
    assert by_agent(cluster)["n1", "dagent"]["carrying"] == 0
    assert client.get("/").status == 200
    cluster["n1", "dagent"].restart()
    assert duties(cluster, "n1") == ("active", "standby")

    cluster.command("role", "n1", "DATA")
    assert duties(cluster, "n1") == ("standby", "active")
    before = by_agent(cluster)["n1", "hagent"]["handshakes"]
    assert [cluster.get().status for _ in range(4)] == [200] * 4
    assert by_agent(cluster)["n1", "hagent"]["handshakes"] == before
    cluster.command("role", "n1", "both")
    assert duties(cluster, "n1") == ("active", "active")


def test_a_role_that_cannot_work_is_refused(cluster):
    cluster.command("drain", "h1")
    for name, role, complaint in [
        ("n1", "data", "last hagent"),
        ("d1", "handshake", "has no hagent"),
        ("d1", "auto", "has no hagent"),
        ("g1", "both", "only a gagent"),
        ("n1", "sideways", "not a role"),
    ]:
        refused = cluster.command("role", name, role, check=False)
        assert (refused.returncode, complaint in refused.stderr) == (1, True), refused.stderr
    cluster.command("undrain", "h1")
    assert duties(cluster, "n1") == ("active", "active")


def test_reload_goes_in_order_and_says_why_it_failed(cluster):
    reloaded = re.findall(r"(\w+) \w+: reloaded", cluster.command("reload").stdout)
    assert reloaded == ["hagent", "hagent", "dagent", "dagent", "gagent"]
    good = cluster.config_path.read_text()
    for bad, complaint in [
        (good.replace("certificate = ", "certificate = /absent"), "hagent h1: .*cssl.conf:.*/absent"),
        (good + "sever = 127.0.0.1:1\n", 'cssl.conf:.*did you mean "server"'),
        (good.replace("certificate = ", "certificate = /\u009b2J"), r"/\?\?2J"),  # would clear the screen
    ]:
        cluster.config_path.write_text(bad)
        failed = cluster.command("reload", check=False)
        cluster.config_path.write_text(good)
        assert failed.returncode == 1
        assert re.search(complaint, failed.stderr), failed.stderr
        assert "gagent" not in failed.stdout
        assert cluster.get().status == 200


@pytest.mark.slow
def test_an_auto_node_follows_the_load_and_no_request_fails(lab):
    kind = "rsa4096" if AWS_LC else "rsa"  # the handshakes must cost well more than the requests
    rsa = {"certificate": lab.pki.site(kind).bundle, "tickets": 0}
    cluster = with_node(lab, lab.nginx(), gagents=2, cluster={"auto_role_delay": "500ms"}, listener=rsa)
    cluster.command("role", "n1", "data")
    cluster.command("role", "n1", "auto")
    node = cluster["n1", "hagent"], cluster["n1", "dagent"]

    def standing_by():
        return [agent.metrics()("cssl_agent_standby") for agent in node]

    steady = lab.wrk(cluster.url("/1k"), "--script", lab.write("slow.lua", "function delay() return 50 end"))
    storm = lab.wrk(cluster.url("/1k"), "-H", "Connection: close", connections=16)
    wait_until(lambda: standing_by() == [0, 1], "n1 to turn to handshakes", timeout=60)
    bulk = lab.wrk(cluster.url("/1m"))
    reports = [storm.finish()]
    wait_until(lambda: standing_by() == [1, 0], "n1 to turn to data", timeout=60)
    connect_through(cluster, "n1")
    reports += [bulk.finish(), steady.finish()]
    assert [(report.requests > 0, report.errors) for report in reports] == [(True, 0)] * 3
    turns = [cluster[name].metrics()("cssl_role_turns_total") for name in ("g1", "g2")]
    assert turns[0] > turns[1]
