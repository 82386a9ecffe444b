"""A reload changes what is served, and nothing else."""

import signal
import ssl

import pytest
from websockets.sync.client import connect

from harness import client_context, free_port, pattern, wait_until
from harness.ports import accepts


def by_signal(site):
    assert site.reload()


def by_command(site):
    site.write_config()
    site.command("reload")


def served(site, **options):
    with site.connect(**options) as client:
        return client.peer_der


@pytest.mark.parametrize("reload", [by_signal, by_command])
def test_certificates_listeners_and_backends_change_under_open_connections(lab, pki, reload):
    old, new = lab.origin("old"), lab.origin("new")
    site = lab.run(old)
    pids, idle, busy = site.pids(), site.connect(), site.connect()
    assert idle.get("/").text == "old"
    busy.send(b"GET /stall HTTP/1.1\r\nHost: localhost\r\n\r\n")
    old.wait_for("/stall")

    renewed, port = pki.server(), free_port()
    site.config["listener web"]["certificate"] = renewed.bundle
    site.config["backend app"]["server"] = new.address
    site.config["listener more"] = {**site.config["listener web"], "address": f"127.0.0.1:{port}"}
    reload(site)
    assert served(site) == renewed.der
    assert idle.get("/").text == "new"
    old.release()
    assert busy.read_response().text == "old"
    on_new_listener = site.connect(port)
    assert on_new_listener.get("/").text == "new"

    del site.config["listener more"]
    reload(site)
    wait_until(lambda: not accepts(site.host, port), "the listener to close")
    assert idle.get("/").text == busy.get("/").text == "new"
    assert site.pids() == pids


def test_a_bad_file_leaves_the_old_config_serving_and_says_why(lab, pki):
    lab.write("certs/good.pem", pki.site().bundle.read_bytes())
    site = lab.run(lab.origin("old"), listener={"certificate": "certs"}, cluster={"certificate_poll": "1h"})
    client = site.connect()

    def refused(reason):
        assert not site.reload()
        assert reason in site.log
        result = site.command("reload", check=False)
        assert result.returncode != 0
        assert reason in result.output
        assert client.get("/").text == "old"
        assert served(site) == pki.site().der

    site.config["listener web"]["mdoe"] = "tcp"
    refused(f'{site.source_path}:7: unknown key "mdoe" in [listener]; did you mean "mode"?')
    del site.config["listener web"]["mdoe"]
    site.config["backend app"]["server"] = lab.origin("new").address
    junk = lab.write("junk.pem", "<html>404</html>")
    site.config["listener web"]["certificate"] = ["certs", junk]
    refused(f"{junk} is not a certificate")
    site.config["listener web"]["certificate"][1] = lab.write(
        "other.crt", pki.server("other.test").cert.read_bytes()
    )
    key = lab.write("other.key", pki.site().key.read_bytes())
    refused(f"the key in {key} does not match")


def test_renewed_files_are_noticed_without_a_signal(lab, pki):
    def renew(number, identity, parts):
        for part in parts:
            target = lab.write(
                f"archive/{part}{number}.pem",
                (identity.key if part == "privkey" else identity.cert).read_bytes(),
            )
            link = lab.new_path("link")
            link.symlink_to(target)
            link.replace(lab.folder / f"live/site/{part}.pem")

    (lab.folder / "live/site").mkdir(parents=True)
    renew(1, pki.site(), ["fullchain", "privkey"])
    site = lab.run(lab.origin(), cluster={"certificate_poll": "50ms"}, listener={"certificate": "live"})
    renewed, added = pki.server(), pki.server("added.test")
    renew(2, renewed, ["fullchain"])
    site.wait_for_log("does not match")
    assert served(site) == pki.site().der
    renew(2, renewed, ["privkey"])
    wait_until(lambda: served(site) == renewed.der, "the renewed certificate")
    lab.write("live/added/site.pem", added.bundle.read_bytes())
    wait_until(lambda: served(site, sni="added.test", verify=False) == added.der, "the added certificate")


def test_a_websocket_lives_across_ten_reloads(lab, pki):
    site = lab.run(lab.origin())
    pids = site.pids()
    with connect(f"wss://{site.address}/ws", ssl=client_context(), proxy=None, open_timeout=30) as socket:
        for number in range(10):
            identity, origin = pki.server(), lab.origin(f"origin{number}")
            site.config["listener web"]["certificate"] = identity.bundle
            site.config["backend app"]["server"] = origin.address
            message = pattern(50_000 + number)
            socket.send(message)
            assert site.reload()
            assert socket.recv(30) == message
            assert served(site) == identity.der
            assert site.get().text == origin.name
        socket.send("still here")
        assert socket.recv(30) == "still here"
    assert site.pids() == pids


def write_many(folder, pki, count):
    """Signing each would take longer than the test. A server does not verify its own certificates."""
    folder.mkdir()
    model = pki.server("s#####.test")
    rest = pki.intermediate.chain + model.key.read_bytes()
    for number in range(count):
        leaf = ssl.DER_cert_to_PEM_cert(model.der.replace(b"#####", b"%05d" % number))
        (folder / f"{number}.pem").write_bytes(leaf.encode() + rest)


@pytest.mark.slow
@pytest.mark.plain_only
def test_handshakes_go_on_while_ten_thousand_certificates_load(lab, pki):
    site = lab.run(lab.origin())
    write_many(lab.folder / "many", pki, 10_000)
    renewed = pki.server()
    site.config["listener web"]["certificate"] = [renewed.bundle, "many"]
    site.write_config()
    since, meanwhile = len(site.process.notifications), 0
    site.process.signal(signal.SIGHUP)
    context = client_context()

    def switched():
        nonlocal meanwhile
        meanwhile += 1
        return served(site, context=context) == renewed.der

    wait_until(switched, "the new certificates", 300)
    assert site.process.wait_for_notification("X_CSSL_RELOAD", since) == "ok"
    assert meanwhile > 10  # a pause would let through only the few that came before it
    for name in ("s00000.test", "s05000.test", "s09999.test"):
        assert name.encode() in served(site, sni=name, verify=False)
    parses = site.metrics()("cssl_certificate_parses_total")
    lab.write("many/added.pem", pki.server("added.test").bundle.read_bytes())
    assert site.reload()
    assert b"added.test" in served(site, sni="added.test", verify=False)
    assert site.metrics()("cssl_certificate_parses_total") == parses + 2  # its certificates, and its key
