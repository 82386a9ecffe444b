"""Runs the examples of docs/migrating.md, with only their addresses and paths changed."""

import json
import os
import re
import shutil
import ssl
import sys
from pathlib import Path

import pytest

from edge_clients import fetch
from harness import cssl, format_request, free_port, run, tool, wait_until

HERE = Path(__file__).resolve().parent
PAGE = (HERE.parents[1] / "docs/migrating.md").read_text()
INSIDE = {"10.8.0.0/16": "127.0.0.1"}

pytestmark = pytest.mark.plain_only


def start(lab, heading, changes):
    """The first example under that heading. `changes` must all occur in it."""
    text = PAGE.split(f"\n## {heading}\n")[1].split("```ini\n")[1].split("```")[0]
    port = free_port()
    text = re.sub(r"(?m)^address = .*", f"address = 127.0.0.1:{port}", text)
    text = re.sub(r"(?m)^certificate = \S+", f"certificate = {lab.pki.site().bundle}", text)
    assert all(old in text for old in changes), changes
    text = re.sub("|".join(map(re.escape, changes)), lambda found: str(changes[found[0]]), text)
    site = lab.run_text(text, port)
    assert cssl("check", "-c", site.source_path).stderr == ""
    return site


def test_every_example_has_a_test():
    headings = [part.split("\n")[0] for part in PAGE.split("\n## ") for _ in range(part.count("```ini"))]
    assert headings == ["nginx", "Caddy", "hitch", "HAProxy", "PostgreSQL", "Redis", "MQTT"]


@pytest.fixture(scope="module")
def shop(module_lab):
    """The nginx example, before one default gunicorn worker."""
    port, plain, api = free_port(), free_port(), module_lab.origin("api")
    command = [sys.executable, "-B", "-m", "gunicorn", "--pythonpath", HERE, "--bind", f"127.0.0.1:{port}"]
    module_lab.spawn("gunicorn", [*command, "shop:app"], {"HOME": str(module_lab.folder)}, port=port)
    module_lab.write("acme/.well-known/acme-challenge/token", "proof")
    changes = {"127.0.0.1:8000": f"127.0.0.1:{port}", "127.0.0.1:9000": api.address}
    changes |= {"= :80\n": f"= 127.0.0.1:{plain}\n", "/var/lib/acme": "acme"}
    return start(module_lab, "nginx", changes), plain, api


def test_nginx_with_flask_in_a_browser(lab, shop, pki):
    site, plain, api = shop
    lab.spawn("chromium", [*lab.browser(pki.site()), f"http://127.0.0.1:{plain}/"])
    report = api.wait_for("/report")
    assert json.loads(wait_until(lambda: report.body, "the page's report")) == {
        "url": site.url("/"),
        "protocol": "h2",
        "admin": 403,
        "me": {"user": "alice", "scheme": "https"},
        "upload": {"stated": 300000, "read": 300000},
        "server": None,
        "hsts": "max-age=31536000",
    }


def test_nginx_keeps_slow_clients_from_gunicorn(shop):
    site, plain, _ = shop
    with site.connect() as slow:
        slow.send(format_request("POST", "/upload", {"Transfer-Encoding": "chunked"}) + b"5\r\nfirst\r\n")
        for _ in range(3):
            assert site.get("/me").status == 200
        slow.send(b"4\r\nlast\r\n0\r\n\r\n")
        assert json.loads(slow.read_response().body) == {"stated": 9, "read": 9}
    assert site.get("/", {"Content-Length": 21 << 20}).status == 413
    assert site.get("/a", {"Host": "www.example.com"}).header("location") == "https://shop.example.com/a"
    assert site.connect_plain(plain).get("/.well-known/acme-challenge/token").text == "proof"


def test_caddy(lab):
    app, canary, api = (lab.origin(name) for name in ("app", "next", "api"))
    changes = {"127.0.0.1:8000": app.address, "127.0.0.1:8001": canary.address, "127.0.0.1:9000": api.address}
    site = start(lab, "Caddy", changes | {"= :80\n": f"= 127.0.0.1:{free_port()}\n"})
    assert (fetch(site, "h2").text, fetch(site, "h2", "/", {"x-canary": "1"}).text) == ("app", "next")
    assert fetch(site, "h2", "/api/cart").text == "api"
    assert (api.wait_for("/cart").header("x-tier"), api.requests[0].header("via")) == ("api", "2 cssl")
    app.wait_for("/healthz")


def test_hitch(lab):
    varnish = lab.raw_server(lambda peer: peer.send(peer.read_exactly(12)))
    with start(lab, "hitch", {"127.0.0.1:6086": varnish.address}).connect(alpn=["h2"]) as client:
        assert (client.tls.selected_alpn_protocol(), client.read_exactly(12)) == (
            "h2",
            b"\r\n\r\n\0\r\nQUIT\n",
        )


def test_haproxy(lab, pki):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pki.server("api.internal").bundle)
    first, second, api = lab.origin("app"), lab.origin("app"), lab.origin("api", tls=context)
    changes = {"10.0.0.1:8080": first.address, "10.0.0.2:8080": second.address, "10.0.1.1:8443": api.address}
    site = start(lab, "HAProxy", changes | {"/etc/haproxy/ca.pem": pki.ca})
    assert (site.get().text, site.get("/", {"Host": "api.example.com"}).text) == ("app", "api")
    with pytest.raises(ssl.SSLError):
        site.connect(sni="unknown.test", verify=False)


@pytest.mark.parametrize(
    "heading, address",
    [("PostgreSQL", "10.0.0.5:5432"), ("Redis", "10.0.0.6:6379"), ("MQTT", "10.0.0.7:1883")],
)
def test_a_recipe_relays(lab, pki, heading, address):
    server = lab.raw_server(lambda peer: peer.send(peer.read_exactly(4)))
    more = {"/etc/cssl/devices-ca.pem": pki.client_ca} if heading == "MQTT" else INSIDE
    site = start(lab, heading, {address: server.address, **more})
    with site.connect(alpn=["postgresql"], identity=pki.client("device")) as client:
        client.send(b"ping")
        assert client.read_exactly(4) == b"ping"
        assert client.tls.selected_alpn_protocol() == ("postgresql" if heading == "PostgreSQL" else None)


@pytest.mark.clients
def test_postgresql(lab, pki):
    import psycopg  # its own libpq is new enough for direct TLS

    programs, port, data = max(Path("/usr/lib/postgresql").glob("*/bin")), free_port(), lab.folder / "data"
    password, user = lab.write("password", "secret"), []
    data.mkdir()
    if os.geteuid() == 0:  # which PostgreSQL refuses to be
        user = ["--reuid=nobody", "--regid=nogroup", "--clear-groups"]
        lab.folder.chmod(0o711)
        for path in (data, password):
            shutil.chown(path, "nobody")
    options = ["-D", data, "-U", "app", "-A", "scram-sha-256", f"--pwfile={password}", "--no-sync"]
    run("setpriv", *user, programs / "initdb", *options, cwd=lab.folder)
    command = [
        tool("setpriv"),
        *user,
        programs / "postgres",
        "-D",
        data,
        "-h",
        "127.0.0.1",
        "-p",
        port,
        "-k",
        "",
    ]
    server = lab.spawn("postgres", command, port=port)
    wait_until(lambda: "ready to accept" in server.log, "PostgreSQL to start")
    site = start(lab, "PostgreSQL", {"10.0.0.5:5432": f"127.0.0.1:{port}", **INSIDE})
    tls = f"sslmode=verify-full sslnegotiation=direct sslrootcert={pki.ca}"
    with psycopg.connect(
        f"host=127.0.0.1 port={site.port} user=app password=secret dbname=postgres {tls}"
    ) as db:
        assert db.execute("select repeat('a', 1000000)").fetchone() == ("a" * 1000000,)


@pytest.mark.clients
def test_redis(lab, pki):
    port = free_port()
    lab.spawn("redis", [tool("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""], port=port)
    site = start(lab, "Redis", {"10.0.0.6:6379": f"127.0.0.1:{port}", **INSIDE})
    options = ["--tls", "--cacert", pki.ca, "-h", "127.0.0.1", "-p", site.port]
    assert run("redis-cli", *options, stdin=b"set a b\nget a\n").stdout.split() == ["OK", "b"]


@pytest.mark.clients
def test_mqtt(lab, pki):
    port, device = free_port(), pki.client("device")
    config = lab.write("mosquitto.conf", f"listener {port} 127.0.0.1\nallow_anonymous true\n")
    lab.spawn("mosquitto", [tool("mosquitto"), "-c", config], port=port)
    site = start(
        lab, "MQTT", {"10.0.0.7:1883": f"127.0.0.1:{port}", "/etc/cssl/devices-ca.pem": pki.client_ca}
    )
    options = ["-h", "127.0.0.1", "-p", site.port, "--cafile", pki.ca, "-t", "lamp"]
    options += ["--cert", device.cert, "--key", device.key]
    run("mosquitto_pub", *options, "-q", 1, "--retain", "-m", "on")
    assert run("mosquitto_sub", *options, "-C", 1).stdout == "on\n"
