"""Backends and members that are named in DNS. A name's final dot keeps the host's search domains out."""

import pytest

from harness import free_port, wait_until
from harness.ports import join_address


def quickly_from(name_server):
    return {"nameserver": name_server.address, "dns_interval": "100ms"}


def answers(site):
    with site.connect() as client:
        responses = [client.get("/") for _ in range(6)]
    return {response.text if response.status == 200 else response.status for response in responses}


@pytest.mark.ipv6
def test_a_pool_follows_its_name(lab):
    port = free_port()
    origins = {host: lab.origin(host, host=host, port=port) for host in ("127.0.0.2", "127.0.0.3", "::1")}
    dns = lab.name_server({"app.test": ["127.0.0.2"]})
    site = lab.run(f"app.test.:{port}", cluster=quickly_from(dns))
    assert answers(site) == {"127.0.0.2"}

    dns.names["app.test"] = list(origins)
    wait_until(lambda: answers(site) == set(origins), "all three addresses to be used")
    assert len(origins["127.0.0.2"].peers) == 1

    dns.names["app.test"] = None
    site.wait_for_log("cannot resolve app.test.*last addresses stay in use")
    assert site.reload()
    assert answers(site) == set(origins)

    dns.names["app.test"] = ["127.0.0.3"]
    wait_until(lambda: answers(site) == {"127.0.0.3"}, "the others to leave")
    del dns.names["app.test"]
    wait_until(lambda: answers(site) == {503}, "the pool to be empty")
    dns.names["app.test"] = ["::1"]
    wait_until(lambda: answers(site) == {"::1"}, "the name to be back")


def test_a_name_may_have_more_addresses_than_a_datagram_holds(lab):
    dns = lab.name_server({"app.test": [f"127.0.2.{n}" for n in range(1, 201)]})
    site = lab.run(f"app.test.:{free_port()}", cluster={"nameserver": dns.address})
    wait_until(lambda: site.metrics()("cssl_backend_servers_up") == 200, "all the addresses")


def test_a_silent_name_server_delays_only_those_who_need_it(lab):
    origin = lab.origin()
    dns = lab.name_server({"app.test": ["127.0.0.1"]})
    dns.silent = True
    sections = {
        "backend plain": {"server": origin.address},
        "route plain": {"host": "plain", "backend": "plain"},
    }
    site = lab.run(
        f"app.test.:{origin.port}",
        cluster=quickly_from(dns),
        backend={"connect_timeout": "200ms"},
        sections=sections,
        env={"RES_OPTIONS": "timeout:1"},
    )
    assert site.get("/", {"Host": "plain"}).status == 200
    assert site.get().status == 503
    dns.silent = False
    wait_until(lambda: site.get().status == 200, "the name to resolve")
    assert set(dns.questions) == {"app.test"}


@pytest.mark.parametrize("others", [0, 7])
def test_a_short_name_is_found_through_the_search_list(lab, others):
    origin = lab.origin()
    dns = lab.name_server({"app.svc.cluster.test": ["127.0.0.1"]})
    domains = ["space.svc.cluster.test", *(f"other{n}.test" for n in range(others)), "svc.cluster.test"]
    as_in_a_pod = {"LOCALDOMAIN": " ".join(domains), "RES_OPTIONS": "ndots:5"}
    site = lab.run(f"app:{origin.port}", cluster=quickly_from(dns), env=as_in_a_pod)
    assert site.get().status == 200
    assert dns.questions[0] == "app.space.svc.cluster.test"


def test_agents_join_and_leave_by_dns(lab):
    dns = lab.name_server({"hagent.test": ["127.0.0.2"], "dagent.test": ["127.0.0.2"]})
    keys = {**quickly_from(dns), "balance": "round_robin"}
    cluster = lab.cluster(lab.origin(), hagents=2, dagents=2, start=False, cluster=keys)
    for role in ("hagent", "dagent"):
        port = free_port()
        cluster.config["cluster"][f"{role}s"] = f"{role}.test.:{port}"
        for agent, host in zip(cluster.of_role(role), ("127.0.0.2", "127.0.0.3"), strict=True):
            agent.address = join_address(host, port)
    cluster.config["cluster"]["log_level"] = "debug"
    cluster.start()

    def agents_at_work():
        before = {agent.name: agent.log.count("conn=") for agent in cluster.agents}
        assert [cluster.get().status for _ in range(4)] == [200] * 4
        return {agent.name for agent in cluster.agents if agent.log.count("conn=") > before[agent.name]} - {
            "g1"
        }

    assert agents_at_work() == {"h1", "d1"}
    for name in dns.names:
        dns.names[name] = ["127.0.0.2", "127.0.0.3"]
    wait_until(lambda: agents_at_work() == {"h1", "h2", "d1", "d2"}, "h2 and d2 to join")
    for name in dns.names:
        dns.names[name] = ["127.0.0.3"]
    wait_until(lambda: agents_at_work() == {"h2", "d2"}, "h1 and d1 to leave")
    cluster["h1"].stop()
    cluster["d1"].stop()
    assert agents_at_work() == {"h2", "d2"}
