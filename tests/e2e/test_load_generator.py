"""The benchmark's figures count only if its load generator refuses what is wrong."""

import json

import pytest

from harness import BUILD, pattern, run

pytestmark = pytest.mark.plain_only


@pytest.fixture(scope="module")
def site(module_lab):
    return module_lab.run(module_lab.origin())


def load(lab, site, *options, expect=None):
    expected = lab.write("expected", pattern(1024) if expect is None else expect)
    command = [BUILD / "tools/cssl-load", "--port", site.port, "--path", "/bytes/1024", "--expect", expected]
    return run(*command, "--connections", 2, "--rate", 100, *options, stdin=b"0 100\n", check=False)


CLIENTS = ["libssl", "light"]
HANDSHAKES = [f"--handshakes {kind} --client {client}" for kind in ("full", "resumed") for client in CLIENTS]


@pytest.mark.parametrize("options", ["", *HANDSHAKES, "--h2-streams 4"])
def test_it_keeps_its_schedule(lab, site, options):
    result = load(lab, site, *options.split())
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout.splitlines()[1])
    assert (report["completed"], report["failed"], len(report["latencies_us"])) == (10, 0, 10)


@pytest.mark.parametrize("protocol", ["", "--h2-streams 1", "--handshakes full --client light"])
@pytest.mark.parametrize(
    ("path", "expect"),
    [("/bytes/1024", pattern(1023) + b"?"), ("/bytes/1023", pattern(1024)), ("/status/500", b"")],
    ids=["content", "length", "status"],
)
def test_it_refuses_a_wrong_response(lab, site, protocol, path, expect):
    result = load(lab, site, "--path", path, *protocol.split(), expect=expect)
    assert result.returncode == 1
    assert "response" in result.stderr


@pytest.mark.parametrize("client", CLIENTS)
def test_it_refuses_another_number_of_tickets(lab, client):
    result = load(
        lab, lab.run(lab.origin(), listener={"tickets": 2}), "--handshakes", "full", "--client", client
    )
    assert "sent 2 tickets" in result.stderr


@pytest.mark.parametrize("client", CLIENTS)
def test_it_refuses_a_full_handshake_for_a_resumed_one(lab, pki, client):
    site = pki.site()
    directives = f"ssl_certificate {site.cert}; ssl_certificate_key {site.key}; ssl_protocols TLSv1.3;"
    # Without a cache to look them up in, the tickets that it sends are of no use.
    directives += "ssl_session_tickets off; ssl_session_cache none; ssl_conf_command NumTickets 1;"
    result = load(
        lab,
        lab.nginx(directives, listen="ssl"),
        "--path",
        "/1k",
        "--handshakes",
        "resumed",
        "--client",
        client,
    )
    assert "should have been resumed" in result.stderr
