"""Other TLS libraries than OpenSSL, and testssl.sh. They need several toolchains: run `./dev clients`."""

import json
from pathlib import Path

import pytest

from harness import BUILD, format_head, pattern, pattern_hash, run, wait_until

pytestmark = [pytest.mark.clients, pytest.mark.timeout(900)]

SOURCES = Path(__file__).with_name("clients")
SIZE = 32 << 20


def download(size):
    return f"GET /bytes/{size} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"


@pytest.fixture(params=["1.2", "1.3"])
def version(request):
    return request.param


@pytest.fixture
def origin(lab):
    return lab.origin()


@pytest.fixture
def cluster(lab, origin, version):
    """Two HAgents in turn, so that the second handshake resumes on another than the first."""
    limits = {"min_version": version, "max_version": version, "alpn": "http/1.1"}
    return lab.cluster(origin, hagents=2, listener=limits, cluster={"balance": "round_robin"})


def handshakes(cluster):
    """The full ones and the resumed ones."""
    metrics = cluster.metrics("hagent")
    resumed = metrics("cssl_handshakes_resumed_total")
    return metrics("cssl_handshakes_total", outcome="ok") - resumed, resumed


def build_go(folder):
    run("go", "build", "-o", folder / "fetch-go", SOURCES / "fetch.go", timeout=600)
    return [folder / "fetch-go"]


def build_rustls(folder):
    run("cargo", "build", "--locked", "--target-dir", folder, cwd=SOURCES / "rustls", timeout=600)
    return [folder / "debug/fetch"]


def build_wolfssl(folder):
    run("cc", "-o", folder / "fetch-wolfssl", SOURCES / "fetch_wolfssl.c", "-lwolfssl")
    return [folder / "fetch-wolfssl"]


PROGRAMS = {
    "go": build_go,
    "java": lambda _: ["java", SOURCES / "Fetch.java"],
    "node": lambda _: ["node", SOURCES / "fetch.mjs"],
    "rustls": build_rustls,
    "wolfssl": build_wolfssl,
}


@pytest.mark.parametrize("library", PROGRAMS)
def test_a_library(cluster, pki, library):
    folder = BUILD / "clients"
    folder.mkdir(exist_ok=True)
    answers = run(*PROGRAMS[library](folder), cluster.port, pki.ca, download(SIZE)).data
    assert answers.count(pattern(SIZE)) == 2
    assert handshakes(cluster) == (1, 1)


def test_nss(lab, cluster, pki):
    run("certutil", "-d", lab.folder, "-N", "--empty-password")
    run("certutil", "-d", lab.folder, "-A", "-n", "ca", "-t", "C,,", "-i", pki.ca)
    server = ["-h", cluster.host, "-p", cluster.port, "-a", "localhost"]
    twice_with_tickets = ["-L", 2, "-u", "-A", lab.write("request", download(SIZE))]
    answers = run("tstclnt", "-d", lab.folder, *server, *twice_with_tickets).data
    assert answers.count(pattern(SIZE)) == 2
    assert handshakes(cluster) == (1, 1)


def test_gnutls(lab, cluster, pki, version):
    options = ["--x509cafile", pki.ca, "--logfile", lab.folder / "gnutls.log", "--port", cluster.port]
    options += ["--resume", "--waitresumption"] if version == "1.3" else ["--resume"]
    size = 1 << 20  # gnutls-cli makes a system call for each byte that it prints
    answer = run("gnutls-cli", *options, cluster.host, stdin=download(size).encode())
    assert answer.data.endswith(pattern(size))
    assert handshakes(cluster) == (1, 1)


PAGE = f"""<link rel=icon href="data:,"><script type=module>
// Each of these ends its connection, which uses up those that were opened before there was a ticket.
for (let i = 0; i < 6; i++) await (await fetch("/page?" + i)).text();
const body = await (await fetch("/bytes/{SIZE}")).arrayBuffer();
const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", body));
await fetch("/result", {{ method: "POST", body: digest }});
</script>""".encode()


def test_chromium(lab, cluster, origin, pki):
    fields = {"Content-Type": "text/html", "Content-Length": len(PAGE), "Connection": "close"}
    origin.routes["/page"] = lambda peer, _: peer.send(format_head("HTTP/1.1 200 OK", fields) + PAGE)
    lab.spawn("chromium", [*lab.browser(pki.site()), cluster.url("/page")])
    result = origin.wait_for("/result")
    assert wait_until(lambda: result.body).hex() == pattern_hash(SIZE)
    full, resumed = handshakes(cluster)
    assert full >= 1 and resumed >= 1


@pytest.mark.slow
def test_testssl_finds_no_weakness_in_the_default_config(lab, origin, pki):
    site = lab.run(origin, listener={"certificate": [pki.site().bundle, pki.site("rsa").bundle]})
    report = lab.folder / "testssl.json"
    checks = ["--protocols", "--standard", "--pfs", "--server-preference", "--vulnerable"]
    options = ["--nodns", "none", "--warnings", "off", "--color", 0, "--jsonfile", report]
    output = run("testssl", *checks, *options, site.address, check=False, timeout=800).output
    findings = {finding["id"]: finding for finding in json.loads(report.read_text())}
    assert findings["TLS1_3"]["severity"] == findings["heartbleed"]["severity"] == "OK", output
    assert [
        f for f in findings.values() if f["severity"] in ("LOW", "MEDIUM", "HIGH", "CRITICAL", "FATAL")
    ] == []
