"""deploy/compose.yaml on the real Docker engine."""

import json
import os
import re
import secrets
import shlex
import shutil
from collections import Counter

import pytest
from containers import SLOW, docker, inspect

from harness import TlsClient, curl, free_port, run, wait_until
from harness.ports import split_address
from harness.site import Metrics
from harness.tools import ROOT


class Project:
    def __init__(self, command, base_image):
        self.name = f"cssl-test-{secrets.token_hex(4)}"
        self.command = [*command, "-p", self.name]
        self.site, self.status_page = (f"127.0.0.1:{free_port()}" for _ in range(2))
        self.env = {"CSSL_BASE": base_image, "CSSL_LISTEN": self.site, "CSSL_STATUS": self.status_page}
        self.env["COMPOSE_HTTP_TIMEOUT"] = "300"

    def compose(self, *args):
        return run(*self.command, *args, env=self.env, cwd=ROOT / "deploy", timeout=SLOW)

    def containers(self, service):
        labels = [f"project={self.name}", f"service={service}"]
        return docker(
            "ps", "-aq", *(f"--filter=label=com.docker.compose.{each}" for each in labels)
        ).stdout.split()

    def await_agents(self, hagents, dagents):
        """Until the GAgent is linked to exactly so many."""

        def linked():
            metrics = Metrics.read(self.status_page)
            return [metrics("cssl_peers", role=role) for role in ("hagent", "dagent")] == [hagents, dagents]

        wait_until(linked, f"{hagents} HAgents and {dagents} DAgents", 120)

    def scale(self, hagents, dagents):
        self.compose("up", "-d", "--no-recreate", f"--scale=hagent={hagents}", f"--scale=dagent={dagents}")
        self.await_agents(hagents, dagents)


def find_compose():
    if "CSSL_COMPOSE" in os.environ:
        return shlex.split(os.environ["CSSL_COMPOSE"])
    if docker("compose", "version", check=False).returncode == 0:
        return ["docker", "compose"]
    return (
        ["docker-compose"] if shutil.which("docker-compose") else pytest.skip("NOT TESTED: no Docker Compose")
    )


@pytest.fixture(scope="module")
def project(base_image):
    project = Project(find_compose(), base_image)
    try:
        project.compose("up", "-d")
        (gagent,) = project.containers("gagent")
        wait_until(lambda: inspect(gagent)["State"]["Health"]["Status"] == "healthy", "the GAgent", 120)
        yield project
    finally:
        print(project.compose("logs", "--tail=40").output)
        project.compose("--profile=load", "--profile=tools", "down", "-v", "--remove-orphans")
        images = docker("images", "--format={{.Repository}}", f"{project.name}*").stdout.split()
        docker("rmi", "--no-prune", *images, check=False)  # the layers stay, as the next run's cache


def metric(container, name):
    request = r"exec 3<>/dev/tcp/127.0.0.1/9400; printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3; cat <&3"
    return Metrics(docker("exec", container, "bash", "-c", request).stdout)(name)


def test_up_alone_gives_a_cluster_that_serves_nginx(project, tmp_path):
    project.await_agents(2, 2)
    certificate = tmp_path / "site.pem"
    certificate.write_bytes(
        docker("exec", project.containers("hagent")[0], "cat", "/etc/cssl/tls/site.pem").data
    )
    assert "This is nginx" in curl("--cacert", certificate, f"https://{project.site}/").stdout
    said = project.compose("run", "--rm", "-T", "cssl", "status", "--json").stdout
    status = json.loads(said[said.index("{\n") :])  # behind the log of the image's build
    roles = Counter(agent["role"] for agent in status["agents"] if agent["health"] == "ok")
    assert roles == {"gagent": 1, "hagent": 2, "dagent": 2}


@pytest.mark.parametrize(
    "service, keys",
    [
        ("gagent", ["/etc/cssl/creds/gagent.pem"]),
        ("hagent", ["/etc/cssl/creds/hagent.pem", "/etc/cssl/tls/site.key"]),
        ("dagent", ["/etc/cssl/creds/dagent.pem"]),
        ("backend", []),
    ],
)
def test_a_container_is_healthy_not_root_and_sees_only_its_own_keys(project, service, keys):
    container = project.containers(service)[0]
    details = inspect(container)
    assert details["State"]["Health"]["Status"] == "healthy"
    assert re.search(r"^Uid:\s+7400\s", docker("exec", container, "cat", "/proc/1/status").stdout, re.M)
    places = ["/etc/cssl", "/volumes", *(mount["Destination"] for mount in details["Mounts"])]
    found = docker("exec", container, "grep", "-rls", "PRIVATE KEY", *places, check=False).stdout
    assert sorted(set(found.split())) == keys


def test_another_start_keeps_the_credentials(project):
    def secrets_now():
        return docker("exec", project.containers("hagent")[0], "sh", "-c", "cksum /etc/cssl/*/*").stdout

    before = secrets_now()
    project.compose("run", "--rm", "-T", "first-start")
    assert secrets_now() == before


def test_the_load_profile(project):
    report = project.compose("run", "--rm", "-T", "--no-deps", "-e", "LOAD_SECONDS=2", "load").stdout
    assert "Requests/sec" in report and "2xx=200 " in report and "No request failed" in report


def test_a_connection_outlives_the_gagents_working_process_and_keeper(project):
    (gagent,) = project.containers("gagent")
    host, port = split_address(project.site)

    def pids(name):
        script = f"grep -lx {name} /proc/[0-9]*/comm | cut -d/ -f3"
        return docker("exec", gagent, "sh", "-c", script).stdout.split()

    assert pids("cssl-init") == ["1"]
    with TlsClient(host, port, verify=False) as client:
        for victim in ("cssl-gagent", "cssl-keeper", "cssl-gagent"):
            assert client.get().status == 200
            (old,) = pids("cssl-gagent")
            docker("exec", gagent, "sh", "-c", f"kill -9 {pids(victim)[0]}")
            wait_until(lambda old=old: old not in pids("cssl-gagent"), "the old process to end")
            project.await_agents(2, 2)
        assert client.get().status == 200
    assert inspect(gagent)["RestartCount"] == 0


def test_scaling_up_a_crash_and_scaling_down_fail_no_request(project, lab):
    kept = lab.wrk(f"https://{project.site}/", connections=16)
    fresh = lab.wrk(f"https://{project.site}/", "-H", "Connection: close", connections=2)
    old = {*project.containers("hagent"), *project.containers("dagent")}

    project.scale(3, 3)
    (hagent,) = set(project.containers("hagent")) - old
    (dagent,) = set(project.containers("dagent")) - old
    wait_until(lambda: metric(hagent, "cssl_handshakes_total"), "the new HAgent to work")
    wait_until(lambda: metric(dagent, "cssl_requests_total"), "the new DAgent to work")

    docker("kill", max(project.containers("dagent"), key=lambda each: metric(each, "cssl_sessions_attached")))
    project.await_agents(3, 2)
    wait_until(
        lambda: Metrics.read(project.status_page)("cssl_failovers_total", outcome="resumed"), "failover"
    )

    project.scale(3, 3)
    project.scale(1, 1)
    for report in (kept.finish(), fresh.finish()):
        assert report.requests > 0 and report.errors == 0, report.text
