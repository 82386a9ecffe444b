"""The metrics address: /metrics, /healthz and the status page, and the docs and alerts that go with them."""

import contextlib
import os
import re
import signal
import socket
from pathlib import Path

import pytest

from harness import TIMEOUT, run, wait_until
from harness.ports import split_address
from harness.site import plain_get

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "deploy/prometheus/alerts.yml"


@pytest.fixture(scope="module")
def cluster(module_lab):
    cluster = module_lab.cluster(module_lab.origin(), hagents=2, dagents=2)
    assert cluster.get().status == 200
    return cluster


@pytest.fixture(scope="module")
def instance(module_lab):
    instance = module_lab.run(module_lab.origin(), dagents=2)
    assert instance.get().status == 200
    return instance


def families(metrics):
    return set(re.findall(r"^# TYPE (\w+)", metrics.text, re.M))


def exchange(address, request):
    with socket.create_connection(split_address(address), TIMEOUT) as peer, peer.makefile("rb") as stream:
        with contextlib.suppress(ConnectionError):
            peer.sendall(request)
            return stream.read()
        return b""


def test_promtool_accepts_every_agents_metrics_and_the_alerts(cluster, instance):
    for source in (cluster["g1"], cluster["h1"], cluster["d1"], instance):
        text = source.metrics().text
        run("promtool", "check", "metrics", stdin=text.encode())
        series = [line.rpartition(" ")[0] for line in text.splitlines() if not line.startswith("#")]
        assert sorted(series) == sorted(set(series))
    run("promtool", "check", "rules", ALERTS)


def test_the_docs_and_the_alerts_name_the_metrics_that_exist(instance):
    metrics, docs = instance.metrics(), (ROOT / "docs/monitoring.md").read_text()
    exposed, alerts = families(metrics), ALERTS.read_text()
    assert set(re.findall(r"^\| `(cssl_\w+)`", docs, re.M)) == exposed
    assert {name.removesuffix("_bucket") for name in re.findall(r"cssl_\w+", alerts)} <= exposed
    for name, label, value in re.findall(r'(cssl_\w+)\{(\w+)!?="(\w+)"', alerts):
        assert re.search(rf'^{name}\{{.*{label}="{value}"', metrics.text, re.M), (name, label, value)
    assert set(re.findall(r"^\| `(Cssl\w+)`", docs, re.M)) == set(re.findall(r"alert: (\w+)", alerts))


def test_one_scrape_of_cssl_run_sees_every_agent(instance):
    metrics = instance.metrics()
    assert re.findall(r'^cssl_agent_info\{agent="(\w+)"', metrics.text, re.M) == ["g1", "d1", "d2", "h1"]
    assert metrics("cssl_agent_up") == 3
    assert metrics("cssl_handshakes_total", agent="h1") == 1
    assert metrics("cssl_requests_total") == 1


def test_a_frozen_agent_or_a_scraper_that_leaves_spoils_no_scrape(instance):
    os.kill(instance.pid("d2"), signal.SIGSTOP)
    try:
        with socket.create_connection(split_address(instance.metrics_address), TIMEOUT) as impatient:
            impatient.sendall(b"GET /metrics HTTP/1.1\r\n\r\n")
            plain_get(instance.metrics_address, "/healthz")  # by now the first request waits
        metrics = instance.metrics()
    finally:
        os.kill(instance.pid("d2"), signal.SIGCONT)
    assert [metrics("cssl_agent_up", agent=name) for name in ("d1", "d2", "h1")] == [1, 0, 1]


def test_health_follows_the_ability_to_serve(lab):
    cluster = lab.cluster(lab.origin())
    assert [plain_get(agent.metrics_address, "/healthz").status for agent in cluster.agents] == [200] * 3
    cluster["d1"].kill()
    for name in ("g1", "h1"):
        address = cluster[name].metrics_address
        wait_until(lambda address=address: plain_get(address, "/healthz").status == 503, f"{name} to ail")
    cluster["d1"].start()
    wait_until(lambda: plain_get(cluster["g1"].metrics_address, "/healthz").status == 200, "recovery")


@pytest.mark.parametrize(
    ("name", "sent", "status"),
    [
        ("g1", b"GET /healthz?probe=1 HTTP/1.0\r\nConnection: keep-alive\r\n\r\n", b"200"),
        ("g1", b"HEAD / HTTP/1.1\r\n\r\n", b"200"),
        ("g1", b"POST /metrics HTTP/1.1\r\nContent-Length: 0\r\n\r\n", b"501"),
        ("g1", b"GET /../etc/passwd HTTP/1.1\r\n\r\n", b"404"),
        ("g1", b"\x16\x03\x01 not HTTP\r\n\r\n", b"400"),
        ("h1", b"GET / HTTP/1.1\r\n\r\n", b"404"),
        ("d1", b"GET /status.json HTTP/1.1\r\n\r\n", b"404"),
    ],
)
def test_each_request_gets_one_answer_and_a_close(cluster, name, sent, status):
    assert exchange(cluster[name].metrics_address, sent).split()[1] == status


def test_idle_and_endless_clients_cannot_keep_a_scrape_out(cluster):
    agent = cluster["d2"]
    assert b" 200 " not in exchange(agent.metrics_address, b"GET /metrics HTTP/1.1\r\nA: " + b"a" * 100_000)
    with contextlib.ExitStack() as idlers:
        for _ in range(50):
            idlers.enter_context(socket.create_connection(split_address(agent.metrics_address), TIMEOUT))
        assert agent.metrics()("cssl_limit_refusals_total", limit="metrics_connection_time") > 0
