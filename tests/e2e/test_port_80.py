"""A listener's redirect_from: redirects to https, and certbot's challenges."""

import socket
from types import SimpleNamespace

import pytest

from harness import Peer, cssl, curl, format_request, free_port, wait_until

CHALLENGES = "/.well-known/acme-challenge"
BALANCER = "127.0.9.1"


@pytest.fixture(scope="module")
def edge(module_lab):
    port = free_port()
    module_lab.write(f"webroot{CHALLENGES}/Token_1-a", "Token_1-a.thumbprint")
    keys = {"redirect_from": f"127.0.0.1:{port}", "acme_challenges": "webroot"}
    keys |= {"accept_proxy": BALANCER, "deny": "192.0.2.0/24"}
    site = module_lab.run(module_lab.origin(), listener=keys, workers=2)
    return SimpleNamespace(site=site, port=port, webroot=module_lab.folder / "webroot")


def ask(edge, data, source="127.0.0.1"):
    with Peer(socket.create_connection(("127.0.0.1", edge.port), 30, (source, 0))) as peer:
        peer.send(data)
        response = peer.read_response("HEAD" if data.startswith(b"HEAD") else "GET")
        assert peer.recv() == b""
        return response


def test_a_client_is_sent_to_https(edge):
    assert curl("-L", f"http://localhost:{edge.port}/a?b").stdout == "origin"
    port = edge.site.port
    for request, location in [
        (
            format_request("POST", "/a?b=1", {"Host": "Shop.test:80"}, bytes(100_000)),
            f"Shop.test:{port}/a?b=1",
        ),
        (b"HEAD / HTTP/1.0\nhost:[::1]\n\n", f"[::1]:{port}/"),
        (b"GET http://a.test?q HTTP/1.1\r\nHost: b.test\r\n\r\n", f"a.test:{port}/?q"),
        (format_request("GET", '//b/"<s>\\\xe9%0d%0a'), f"localhost:{port}//b/%22%3Cs%3E%5C%E9%0d%0a"),
    ]:
        response = ask(edge, request)
        assert (response.status, response.header("location")) == (308, f"https://{location}")


def test_what_is_no_plain_request_is_refused(edge):
    for request, status in [
        (b"GET / HTTP/1.0\r\n\r\n", 400),
        (b"GET / HTTP/1.1\r\nHost: a\r\nHost: b\r\n\r\n", 400),
        (b"GET / HTTP/1.1\r\nHost: a@b\r\n\r\n", 400),
        (b"GET / HTTP/1.1\r\nHost: a\rX: b\r\n\r\n", 400),
        (b"GET /a\rb HTTP/1.1\r\nHost: a\r\n\r\n", 400),
        (b"GET .b/ HTTP/1.1\r\nHost: a\r\n\r\n", 400),
        (b"PRI * HTTP/2.0\r\n\r\n", 400),
        (b"\x16\x03\x01\x02\x00", 400),
        (format_request("GET", "/" + "a" * 9000), 414),
        (format_request("GET", "/", {"Cookie": "a" * 40_000}), 431),
    ]:
        response = ask(edge, request)
        assert (response.status, response.header("location")) == (status, None), request[:40]


def test_only_challenges_are_served(edge):
    folder = edge.webroot / CHALLENGES[1:]
    (edge.webroot / "other").write_text("private")
    (folder / "link").symlink_to(edge.webroot / "other")
    (folder / "folder").mkdir()
    response = ask(edge, format_request("GET", f"{CHALLENGES}/Token_1-a"))
    assert (response.status, response.text) == (200, "Token_1-a.thumbprint")
    for name, status in [("none", 404), ("link", 404), ("folder", 404), ("../../other", 308), ("", 308)]:
        assert ask(edge, format_request("GET", f"{CHALLENGES}/{name}")).status == status, name
    explained = cssl(
        "check", "-c", edge.site.source_path, "--url", f"http://a:{edge.port}{CHALLENGES}/x"
    ).stdout
    assert f"the file {folder}/x" in explained


@pytest.mark.parametrize("linked", [".well-known", CHALLENGES[1:]])
def test_a_link_in_place_of_a_folder_is_not_followed(edge, linked):
    folder, elsewhere = edge.webroot / linked, edge.webroot.parent / "elsewhere"
    folder.rename(elsewhere)
    folder.symlink_to(elsewhere)
    try:
        assert ask(edge, format_request("GET", f"{CHALLENGES}/Token_1-a")).status == 404
    finally:
        folder.unlink()
        elsewhere.rename(folder)


def test_a_balancers_header_names_the_client(edge):
    def behind_balancer(client, target):
        header = f"PROXY TCP4 {client} 127.0.0.1 1 80\r\n".encode()
        return ask(edge, header + format_request("GET", target), BALANCER).status

    assert behind_balancer("198.51.100.1", "/") == 308
    assert behind_balancer("192.0.2.1", "/") == 403
    assert behind_balancer("192.0.2.1", f"{CHALLENGES}/Token_1-a") == 200


def test_it_outlasts_reloads_and_upgrades(lab):
    first, second = free_port(), free_port()
    site = lab.run(lab.origin(), listener={"redirect_from": f"127.0.0.1:{first}"})
    listener = site.config["listener web"]
    halfway = site.connect_plain(first)
    halfway.send(b"GET /halfway HTTP/1.1\r\nHo")
    listener |= {"redirect_from": [f"127.0.0.1:{port}" for port in (first, second)], "redirect_port": 443}
    assert site.reload() and site.upgrade()
    halfway.send(b"st: a\r\n\r\n")
    assert halfway.read_response().header("location") == "https://a/halfway"
    for port in (first, second):
        assert site.connect_plain(port).get("/").header("location") == "https://localhost/"

    listener |= {"redirect_from": f"127.0.0.1:{second}", "handshake_timeout": "100ms"}
    assert site.reload()
    with pytest.raises(ConnectionRefusedError):
        site.connect_plain(first)
    assert site.connect_plain(second).recv() == b""
    wait_until(
        lambda: site.metrics()("cssl_limit_refusals_total", limit="plain_request_timeout"), "the count"
    )
