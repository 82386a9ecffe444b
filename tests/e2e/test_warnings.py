"""Each fault shows in `cssl status`, its exit status and a metric, and goes when it is mended."""

import json
import re
import socket
import subprocess

import pytest

from harness import TIMEOUT, cssl, free_port, program, wait_until
from harness.site import plain_get


def problems(site, kind):
    return [problem for problem in site.status()["problems"] if problem["kind"] == kind]


def await_problem(site, kind):
    (problem,) = wait_until(lambda: problems(site, kind), f"the warning {kind}")
    assert problem["cure"]
    result = site.command("status", "--check", check=False)
    assert result.returncode == 1
    assert f"{problem['text']}; {problem['cure']}" in result.stdout
    return problem


def await_no_warning(site):
    wait_until(lambda: site.command("status", "--check", check=False).returncode == 0, "no warning")


def reloads(cluster):
    return cluster.log.count("reloaded the config")


@pytest.fixture(scope="module")
def shared(module_lab):
    return module_lab.cluster(module_lab.origin(), dagents=2)


@pytest.fixture
def cluster(shared):
    """A test may change the config, which is put back afterwards."""
    sections = {name: dict(section) for name, section in shared.config.items()}
    yield shared
    shared.config = sections
    shared.write_config()
    shared.command("reload")
    await_no_warning(shared)


def test_status_works_and_warns_while_the_file_is_broken(cluster):
    with cluster.config_path.open("a") as file:
        file.write("sever = 127.0.0.1:1\n[what is this\n")
    problem = await_problem(cluster, "config_invalid")
    assert "cssl.conf:" in problem["text"]
    assert cluster.command("status").returncode == 0
    wait_until(lambda: cluster.metrics()("cssl_warnings", kind="config_invalid") == 4, "all agents to notice")
    cluster.write_config()
    await_no_warning(cluster)


def test_a_gagent_that_cannot_bind_leaves_nobody_on_the_new_file(cluster):
    before = reloads(cluster)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cluster.config["listener web"]["address"] = [cluster.address, f"127.0.0.1:{taken.getsockname()[1]}"]
        cluster.config["backend app"]["server"] = "127.0.0.1:1"
        cluster.write_config()
        refused = cluster.command("reload", check=False)
    assert (refused.returncode, refused.stdout, reloads(cluster)) == (1, "", before)
    assert cluster.get().status == 200
    problem = await_problem(cluster, "reload_refused")
    assert problem["agents"] == ["gagent g1"]
    assert "Address already in use" in problem["text"]
    assert cluster["g1"].metrics()("cssl_warnings", kind="reload_refused") == 1
    public = json.loads(plain_get(cluster["g1"].metrics_address, "/status.json").text)["warnings"]
    assert [warning["text"] for warning in public] == [
        "the last reload was refused, and the old config serves"
    ]


def test_reloads_at_the_same_time_all_succeed(cluster):
    before, command = reloads(cluster), [program("cssl"), "reload", "-c", cluster.config_path]
    running = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(4)]
    assert cluster["d1"].reload()
    assert [process.wait(TIMEOUT) for process in running] == [0] * 4
    assert reloads(cluster) == before + 4 * 4 + 1


def test_cssl_run_reloads_all_agents_or_none(lab):
    site = lab.run(lab.origin())
    with socket.create_server(("127.0.0.1", 0)) as taken:
        site.config["listener web"]["address"] = [site.address, f"127.0.0.1:{taken.getsockname()[1]}"]
        assert not site.reload()
        assert "reloaded the config" not in site.log
    assert site.reload()
    assert site.log.count("reloaded the config") == 3


def test_a_dead_member_that_is_listed_by_name_stays_listed(lab):
    names = lab.name_server({"one.test": ["127.0.0.1"], "two.test": ["127.0.0.1"]})
    cluster = lab.cluster(lab.origin(), dagents=2, start=False)
    one, two = (agent.address.rpartition(":")[2] for agent in cluster.of_role("dagent"))
    keys = {
        "dagents": f"one.test:{one}, two.test:{two}",
        "nameserver": names.address,
        "dns_interval": "100ms",
    }
    cluster.config["cluster"].update(keys)
    cluster.start()
    cluster["d2"].kill()

    def peers():
        return [
            sorted(peer["health"] for peer in agent["peers"])
            for agent in cluster.status()["agents"]
            if "peers" in agent
        ]

    expected = [["ok", "ok", "unreachable"], [], ["unreachable"]]
    wait_until(lambda: peers() == expected, "g1 and d1 to miss d2")
    assert " 2/3 " in cluster.command("status").stdout
    assert "Connection refused" in await_problem(cluster, "unreachable")["text"]
    assert problems(cluster, "peer_unreachable") == []
    assert cluster["g1"].metrics()("cssl_warnings", kind="peer_unreachable") == 1

    names.names["two.test"] = []  # as Docker's DNS forgets a dead container
    assert "two.test" in await_problem(cluster, "name_unresolved")["text"]
    assert peers() == expected


def test_a_pair_that_cannot_link_is_named(lab):
    cluster = lab.cluster(lab.origin(), dagents=2, start=False)
    nowhere = f"127.0.0.1:{free_port()}"
    cluster["g1"].overrides = {"cluster": {"dagents": f"{cluster['d1'].address}, {nowhere}"}}
    cluster.start()
    problem = await_problem(cluster, "peer_unreachable")
    assert (problem["agents"], nowhere in problem["text"]) == (["gagent g1"], True)


def test_a_clean_status_means_that_every_worker_has_its_link_again(lab):
    cluster = lab.cluster(lab.origin(), dagents=2, workers=8)
    cluster["d1"].kill()
    host, port = cluster["d1"].address.split(":")
    with socket.create_server((host, int(port))) as closing:  # so that the pauses between dials drift apart
        closing.settimeout(TIMEOUT)
        for _ in range(6 * 18):  # six rounds of two agents' workers and two control threads
            closing.accept()[0].close()
    cluster["d1"].start()
    await_no_warning(cluster)
    assert cluster["g1"].metrics()("cssl_links_down") == 0


@pytest.mark.parametrize("name", ["g1", "d1"])
def test_a_revoked_agent_fails_its_health_check_until_it_has_a_new_credential(lab, name):
    cluster = lab.cluster(lab.origin(), dagents=2, start=False)
    agent = cluster[name]
    cssl("issue", cluster.credentials, name, agent.role)
    cluster.start()
    cluster.command("revoke", name)
    wait_until(lambda: plain_get(agent.metrics_address, "/healthz").text == "revoked\n", "the health check")
    assert plain_get(agent.metrics_address, "/healthz").status == 503
    assert agent.metrics()("cssl_warnings", kind="revoked") == 1
    assert cluster["d2"].metrics()("cssl_warnings", kind="revoked") == 0
    await_problem(cluster, "revoked")
    cssl("issue", cluster.credentials, name, agent.role)
    agent.restart()
    await_no_warning(cluster)
    assert plain_get(agent.metrics_address, "/healthz").status == 200


def test_a_backend_that_is_down_for_one_dagent_or_for_all(lab):
    origin = lab.origin()
    checks = {"check": "tcp", "check_interval": "100ms", "check_fall": 1, "check_rise": 1}
    cluster = lab.cluster(origin, dagents=2, backend=checks, start=False)
    cluster["d2"].overrides = {"backend app": {"server": f"127.0.0.1:{free_port()}"}}
    cluster.start()
    problem = await_problem(cluster, "backend_down")
    assert problem["text"] == "backend app has no server up, as seen from only 1 of 2 DAgents"
    assert (problem["agents"], problem["severity"]) == (["dagent d2"], "critical")
    assert (
        await_problem(cluster, "configs_differ")["text"] == "gagent g1 and dagent d2 run on different configs"
    )
    assert len(set(re.findall(r"^cssl_config_info.*", cluster.metrics().text, re.M))) == 2
    origin.stop()
    everywhere = "warning: dagent d1, dagent d2: backend app has no server up; "
    wait_until(lambda: everywhere in cluster.command("status").stdout, "both DAgents to see it")
    assert cluster.metrics()("cssl_warnings", kind="backend_down") == 2


@pytest.mark.parametrize("keys", [("cluster", "access_log"), ("backend app", "tls_ca")])
def test_a_dagent_that_cannot_open_a_file_leaves_nobody_on_the_new_config(cluster, keys):
    before, (section, key) = reloads(cluster), keys
    cluster.config["backend app"]["tls"] = True
    cluster.config[section][key] = "/absent/file"
    cluster.write_config()
    assert re.search("dagent d1: .*/absent/file", cluster.command("reload", check=False).stderr)
    assert reloads(cluster) == before
