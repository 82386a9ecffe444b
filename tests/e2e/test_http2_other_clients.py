"""The HTTP/2 of Firefox, Go, Java and Node while DAgents die. They need toolchains: run `./dev clients`."""

import json
from pathlib import Path

import pytest

from crash_scenario import ITEMS, run_scenario
from harness import BUILD, run, tool
from harness.tools import CLIENT_ENV

pytestmark = [pytest.mark.clients, pytest.mark.timeout(900)]

SOURCES = Path(__file__).with_name("clients")


def play(lab, program, trust):
    def start(cluster):
        lab.spawn("client", [*program, cluster.url(""), trust, ITEMS], CLIENT_ENV).may_exit = True

    run_scenario(lab, start)


def test_go(lab, pki):
    program = BUILD / "clients" / "crashes-go"
    run("go", "build", "-o", program, SOURCES / "crashes.go", timeout=600)
    play(lab, [program], pki.ca)


def test_node(lab, pki):
    play(lab, [tool("node"), SOURCES / "crashes.mjs"], pki.ca)


def test_java(lab, pki):
    store = lab.folder / "trust.p12"
    run("keytool", "-importcert", "-noprompt", "-file", pki.ca, "-keystore", store, "-storepass", "secret")
    play(lab, [tool("java"), SOURCES / "Crashes.java"], store)


def test_firefox(lab, pki):
    """Firefox resolves no name, and its requests to any host but loopback go to a proxy that hangs up."""
    proxy = lab.raw_server(lambda peer: None)
    preferences = {"network.dns.disabled": True, "network.trr.mode": 5, "network.proxy.type": 1}
    preferences |= {"network.proxy.failover_direct": False, "network.proxy.allow_bypass": False}
    preferences |= {
        "network.connectivity-service.enabled": False,
        "network.captive-portal-service.enabled": False,
    }
    for scheme in ("http", "ssl"):
        preferences |= {f"network.proxy.{scheme}": proxy.host, f"network.proxy.{scheme}_port": proxy.port}
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in preferences.items()]
    profile = lab.write("firefox/user.js", "".join(lines)).parent
    run("certutil", "-d", profile, "-N", "--empty-password")
    run("certutil", "-d", profile, "-A", "-n", "ca", "-t", "C,,", "-i", pki.ca)
    command = [tool("firefox-esr"), "--headless", "--no-remote", "--profile", profile]
    environment = {**CLIENT_ENV, "HOME": str(profile)}
    run_scenario(lab, lambda cluster: lab.spawn("firefox", [*command, cluster.url("/page")], environment))
