"""What the system's resolver files mean. Each test has files and a network of its own, with only loopback."""

import pytest

from harness import Lab, wait_until
from harness.dns import NameServer, loopback_only, with_system_files

pytestmark = pytest.mark.root


@pytest.fixture
def lab():
    with loopback_only(), Lab() as lab:
        yield lab


def name_server(lab, host, names, port=53):
    server = NameServer(names, host, port)
    lab.cleanup.callback(server.close)
    return server


def run(lab, servers, resolv_conf, hosts="", cluster=None, **options):
    prefix = with_system_files(lab.write("resolv.conf", resolv_conf), lab.write("hosts", hosts))
    return lab.run(servers, cluster={"dns_interval": "50ms", **(cluster or {})}, prefix=prefix, **options)


def addresses(site):
    (dagent,) = (agent for agent in site.status()["agents"] if agent["role"] == "dagent")
    return {server["address"].rpartition(":")[0] for server in dagent["backends"][0]["servers"]}


def await_look_ups(site, dns, name="app.test"):
    """So many more questions that a whole look-up has begun and ended."""
    goal = dns.questions.count(name) + 24
    wait_until(lambda: dns.questions.count(name) >= goal, "more look-ups")
    return addresses(site)


def test_servers_are_asked_in_order_and_failures_change_nothing(lab):
    internal = name_server(lab, "127.0.1.1", {"app.test": ["127.0.0.2", "::1"]})
    public = [name_server(lab, f"127.0.1.{n}", {}) for n in (2, 3)]
    site = run(lab, "App.Test.:80", "".join(f"nameserver 127.0.1.{n}\n" for n in (1, 2, 3)))
    assert await_look_ups(site, internal) == {"127.0.0.2", "[::1]"}
    assert [server.questions for server in public] == [[], []]
    assert len(internal.source_ports) > 3

    public[0].names["app.test"] = ["127.0.0.3"]
    internal.referral = "bare"
    wait_until(lambda: addresses(site) == {"127.0.0.3"}, "the second server's answer")
    for referral in ("bare", "glued"):
        for server in (*public, internal):
            server.referral = referral
        assert await_look_ups(site, internal) == {"127.0.0.3"}
    assert site.metrics()("cssl_dns_failures_total") > 0


def test_a_failure_is_not_taken_for_a_name_that_is_gone(lab):
    dns = name_server(lab, "::1", {"app.space.one.test": ["127.0.0.2", "::1"]}, port=5353)
    resolv_conf = "nameserver 127.0.1.9\nsearch one.test two.test\n"
    site = run(lab, "app.space:80", resolv_conf, cluster={"nameserver": dns.address})
    wait_until(lambda: addresses(site) == {"127.0.0.2", "[::1]"}, "both addresses")
    for dns.failing_versions in ([4], [6], [4, 6]):
        assert await_look_ups(site, dns, "app.space.one.test") == {"127.0.0.2", "[::1]"}
    dns.failing_versions = []
    dns.names["app.space.one.test"] = ["127.0.0.2"]
    wait_until(lambda: addresses(site) == {"127.0.0.2"}, "the IPv6 address to go")
    dns.names.clear()
    wait_until(lambda: addresses(site) == set(), "the name to go")


@pytest.mark.parametrize("cluster", [{}, {"nameserver": "127.0.1.1"}], ids=["system", "nameserver"])
def test_every_search_domain_and_the_hosts_file_count(lab, cluster):
    name_server(lab, "127.0.1.1", {"app.domain8.test": ["127.0.0.2"]})
    resolv_conf = "nameserver 127.0.1.1\nsearch " + " ".join(f"domain{n}.test" for n in range(9)) + "\n"
    hosts = "127.0.0.4\tother  LISTED.test\n"
    site = run(lab, ["app:80", "listed.test.:80"], resolv_conf, hosts, cluster)
    wait_until(lambda: addresses(site) == {"127.0.0.2", "127.0.0.4"}, "both names")
    (lab.folder / "hosts").write_text("127.0.0.5 app\n")
    wait_until(lambda: addresses(site) == {"127.0.0.5"}, "the new hosts file to count")


@pytest.mark.plain_only
def test_a_slow_server_gets_the_time_that_the_options_allow(lab):
    origin = lab.origin()
    dns = name_server(lab, "127.0.1.1", {"app.test": ["127.0.0.1"]})
    dns.delay = 3.2
    resolv_conf = "nameserver 127.0.1.1\noptions timeout:30 attempts:1\n"
    site = run(lab, f"app.test.:{origin.port}", resolv_conf, backend={"connect_timeout": "30s"})
    assert site.get().status == 200
