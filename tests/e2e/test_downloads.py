"""A half-sent download goes on at another DAgent, or is visibly cut. Its bytes are never mixed."""

import hashlib
import os
import re
import ssl
import subprocess
import threading

import pytest

from harness import Cut, format_head, format_request, pattern, pattern_hash, tool, wait_until
from traffic import attached, carrier, held

SIZE, STOP = 3_000_000, 200_000
CONTENT = pattern(SIZE)


class Files:
    """Serves /file. It stalls STOP bytes into its first answer; `change` alters the later ones."""

    def __init__(self, lab, name="origin"):
        self.origin = lab.origin(name)
        self.origin.routes["/file"] = self.serve
        self.done = threading.Event()
        lab.cleanup.callback(self.done.set)
        self.reset()

    def reset(self, fields=None, change=None):
        self.origin.requests.clear()
        self.fields = {"ETag": '"one"', "Accept-Ranges": "bytes"} | (fields or {})
        self.change = change or {}

    def serve(self, peer, request):
        again = len(self.origin.seen("/file")) > 1
        change = self.change if again else {}
        fields, status, first, last = self.fields | change.get("fields", {}), 200, 0, SIZE - 1
        if (
            asked := re.fullmatch(r"bytes=(\d+)-(\d+)", request.header("range") or "")
        ) and "whole" not in change:
            status, first, last = 206, int(asked[1]) + change.get("shift", 0), int(asked[2])
            fields["Content-Range"] = f"bytes {first}-{last}/{change.get('total', SIZE)}"
        body = CONTENT[first : last + 1]
        fields = {name: value for name, value in fields.items() if value} | {"Content-Length": len(body)}
        peer.send(format_head(f"HTTP/1.1 {change.get('status', status)} OK", fields))
        peer.send(body if again else body[:STOP])
        if not again:
            self.done.wait()


@pytest.fixture(scope="module")
def files(module_lab):
    return Files(module_lab)


@pytest.fixture(scope="module")
def shared_cluster(module_lab, files):
    return module_lab.cluster(files.origin, dagents=2)


def restart(cluster, dagent):
    def links():
        return [cluster[name].log.count(f"linked to dagent {dagent.name} ") for name in ("g1", "h1")]

    before = links()
    dagent.start()
    wait_until(lambda: all(now > then for now, then in zip(links(), before, strict=True)), "its links")


@pytest.fixture
def cluster(shared_cluster):
    """With both DAgents up, and no client."""
    for agent in shared_cluster.of_role("dagent"):
        if not agent.running:
            restart(shared_cluster, agent)
    yield shared_cluster
    shared_cluster.close_clients()
    wait_until(lambda: not any(attached(shared_cluster).values()), "the clients to have gone")


def start_download(cluster, headers=None, before=b"", after=b""):
    """Returns the client, once it has all that the origin has sent."""
    client = cluster.connect()
    client.send(before + format_request("GET", "/file", headers) + after)
    if before:
        assert client.read_response().text == "origin"
    client.read_head()
    client.got = client.read_exactly(STOP)
    return client


def read_until_cut(client):
    got = b""
    with pytest.raises((Cut, ssl.SSLError)):
        while piece := client.recv():
            got += piece
    return got


@pytest.mark.parametrize("change", [{}, {"whole": True}], ids=["by a range", "from an origin without ranges"])
@pytest.mark.parametrize(("first", "last"), [(0, SIZE - 1), (1000, 2_000_000)], ids=["200", "206"])
def test_a_download_goes_on(cluster, files, change, first, last):
    files.reset(change=change)
    headers = {"If-None-Match": '"old"', "Cookie": "a=1"}
    if first:
        headers |= {"Range": f"bytes={first}-{last}", "If-Range": '"one"'}
    client = start_download(cluster, headers, before=format_request(), after=format_request())
    carrier(cluster).kill()
    assert client.got + client.read_exactly(last + 1 - first - STOP) == CONTENT[first : last + 1]
    assert client.read_response().text == "origin"
    assert client.post("/echo", b"and on").body == b"and on"
    again = files.origin.seen("/file")[1]
    assert again.header("range") == f"bytes={first + STOP}-{last}"
    assert (again.header("cookie"), again.header("if-none-match"), again.header("if-range")) == (
        "a=1",
        None,
        None,
    )
    assert len(files.origin.seen("/")) == 2


@pytest.mark.parametrize(
    ("fields", "change"),
    [
        ({}, {"fields": {"ETag": '"two"'}}),
        ({}, {"fields": {"ETag": '"two"'}, "whole": True}),
        ({}, {"fields": {"Content-Encoding": "gzip"}}),
        ({}, {"total": SIZE + 1}),
        ({}, {"status": 503}),
        ({"ETag": 'W/"one"'}, None),
    ],
    ids=["changed", "changed and whole", "another coding", "another size", "an error", "a weak tag"],
)
def test_a_download_that_cannot_go_on_is_cut(cluster, files, fields, change):
    files.reset(fields, change)
    client = start_download(cluster)
    carrier(cluster).kill()
    assert read_until_cut(client) == b""
    assert len(files.origin.seen("/file")) == (2 if change else 1)


def test_a_drain_does_not_wait_for_a_download(cluster, files):
    files.reset()
    client = start_download(cluster)
    name = carrier(cluster).name
    cluster.command("drain", name)
    assert client.got + client.read_exactly(SIZE - STOP) == CONTENT
    cluster.command("undrain", name)


def test_a_backend_can_turn_it_off(lab):
    files = Files(lab)
    cluster = lab.cluster(files.origin, dagents=2, backend={"continue_downloads": "no"})
    client = start_download(cluster)
    carrier(cluster).kill()
    assert read_until_cut(client) == b""
    assert len(files.origin.seen("/file")) == 1


@pytest.mark.parametrize(("option", "protocol"), [("--http1.1", "http/1.1"), ("--http2", "h2")])
def test_curl_gets_the_right_hash_while_dagents_are_killed(lab, option, protocol):
    """Each nginx has its own ETag for the file, so the download must come back to the same one."""
    size, servers = 24 << 20, [lab.nginx(listen="http2" * (protocol == "h2")) for _ in range(2)]
    for index, nginx in enumerate(servers):
        (nginx.root / "large").write_bytes(pattern(size))
        os.utime(nginx.root / "large", (index, index))
    cluster = lab.cluster(servers, dagents=2, backend={"protocol": protocol})
    command = [tool("curl"), "-q", "-sS", option, "--cacert", lab.pki.ca, cluster.url("/large")]
    digest = hashlib.sha256()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env={"PATH": os.environ["PATH"]}) as curl:
        for _ in range(2):
            digest.update(curl.stdout.read(1 << 20))
            wait_until(lambda: set(held(cluster).values()) == {1}, "both DAgents to hold the session")
            victim = carrier(cluster)
            victim.kill()
            wait_until(lambda: sum(attached(cluster).values()) == 1, "the failover")
            digest.update(curl.stdout.read(5 << 20))
            restart(cluster, victim)
        digest.update(curl.stdout.read())
    assert (curl.returncode, digest.hexdigest()) == (0, pattern_hash(size))
    assert cluster.metrics("gagent")("cssl_failovers_total", outcome="resumed") == 2


def test_tunnel_bytes_after_an_upgrade_request_are_not_sent_twice(cluster, files):
    """The DAgent may have had its 101, and passed them on, just before it died."""
    files.reset()
    client = cluster.connect()
    client.send(format_request("GET", "/stall", {"Connection": "upgrade", "Upgrade": "x"}) + b"early")
    files.origin.wait_for("/stall")
    carrier(cluster).kill()
    assert client.read_response().status == 502
    assert len(files.origin.seen("/stall")) == 1
