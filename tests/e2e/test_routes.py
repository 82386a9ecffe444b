"""Routes by path and header, and the keys that shape requests, in both versions of HTTP."""

import itertools
import json
import re
import ssl
from email.utils import parsedate_to_datetime
from types import SimpleNamespace

import pytest

from crash_scenario import Crashes
from edge_clients import VERSIONS, fetch
from harness import Cut, cssl, format_head, free_port, run, wait_until

INSIDE, PROXY, BANNED = "127.0.8.1", "127.0.9.1", "127.0.7.1"
both_versions = pytest.mark.parametrize("version", VERSIONS)
fresh_addresses = (f"127.0.10.{n}" for n in itertools.count(1))

CONFIG = """
[cluster]
access_log = access.log
access_log_format = json

[listener web]
address = 127.0.0.1:{port}
certificate = {certificate}
backend = shop
deny = 127.0.7.0/24
trust_forwarded = 127.0.9.0/24
tcp_keepalive = 90s
hsts = 365d
request_header = X-Tier: web
response_header = X-Frame-Options: SAMEORIGIN
response_header = Link: </a>
response_header = Link: </b>
remove_response_header = X-Powered-By

[listener raw]
address = 127.0.0.1:{raw_port}
mode = tcp
certificate = {certificate}
backend = shop
deny = 127.0.7.0/24

[route api]
host = shop.test
path = /api, /graphql
strip_path = yes
backend = api
request_header = X-Tier: api
request_header = Host: api.internal
remove_request_header = Cookie
response_header = X-Frame-Options: DENY
response_header = Set-Cookie: edge=1
max_body_size = 2k
buffer_request = 1k
request_id = yes
via = yes
date = yes

[route canary]
header = X-Canary: 1
backend = next

[route admin]
path = /admin
allow = 127.0.8.0/24
backend = shop

[route staff]
host = staff.test
path = /private
client_auth = required
client_ca = {ca}
backend = api

[route login]
path = /login
max_request_rate = 1
max_request_burst = 3

[route www]
host = www.test
redirect = https://shop.test

[route a]
sni = a.test
backend = api
allow = 127.0.0.1

[route b]
sni = b.test
backend = next

[route spread]
path = /spread
backend = spread

[backend shop]
server = {shop}
[backend api]
server = {api}
[backend next]
server = {next}
[backend spread]
server = {shop}, {api}, {next}
balance = source
"""


@pytest.fixture(scope="module")
def edge(module_lab, pki):
    origins = {name: module_lab.origin(name) for name in ("shop", "api", "next")}
    ports = {"port": free_port(), "raw_port": free_port()}
    addresses = {name: origin.address for name, origin in origins.items()}
    text = CONFIG.format(certificate=pki.site().bundle, ca=pki.client_ca, **ports, **addresses)
    site = module_lab.run_text(text, ports["port"], workers=2, dagents=1)

    def logged(target):
        lines = (module_lab.folder / "access.log").read_text().split("\n")[:-1]
        return next((entry for entry in map(json.loads, lines) if entry.get("target") == target), None)

    def log_of(target):
        return wait_until(lambda: logged(target), f"{target} in the access log")

    return SimpleNamespace(site=site, text=text, log_of=log_of, **ports, **origins)


@both_versions
def test_requests_go_by_host_path_and_header(edge, version):
    for host, target, headers, origin in [
        ("shop.test", "/", {}, "shop"),
        ("shop.test", "/apiary", {}, "shop"),
        ("other.test", "/api", {}, "shop"),
        ("shop.test", "/graphql", {"x-canary": "1"}, "api"),
        ("shop.test", "/", {"x-canary": "1"}, "next"),
        ("shop.test", "/", {"x-canary": "10"}, "shop"),
    ]:
        assert fetch(edge.site, version, target, headers, host).text == origin, (host, target, headers)
    for target, stripped in [("/api", "/"), ("/api?a=1", "/?a=1"), ("/api/a%2Fb/?c", "/a%2Fb/?c")]:
        fetch(edge.site, version, target, host="shop.test")
        assert edge.api.requests[-1].target == stripped


@both_versions
def test_fields_are_set_and_removed(edge, version):
    fields = {"X-Powered-By": "x", "X-Frame-Options": "no", "Set-Cookie": "app=1", "Content-Length": 0}
    edge.api.routes["/fields"] = lambda peer, _: peer.send(format_head("HTTP/1.1 200 OK", fields))
    sent = {"x-tier": "mine", "x_tier": "mine", "cookie": "a=1", "x-request-id": "mine", "via": "1.1 first"}
    response = fetch(edge.site, version, f"/api/fields?{version}", sent, "shop.test")
    request = edge.api.requests[-1]
    assert (request.header("x-tier"), request.header("x_tier"), request.header("cookie")) == (
        "api",
        None,
        None,
    )
    assert request.header("host") == "api.internal"
    assert request.header("via") == f"1.1 first, {'2' if version == 'h2' else '1.1'} cssl"
    assert re.fullmatch("[0-9a-f]{32}", request.header("x-request-id"))
    assert response.header("x-request-id") == request.header("x-request-id")
    assert edge.log_of(f"/api/fields?{version}")["request_id"] == request.header("x-request-id")
    assert (response.header("x-frame-options"), response.header("x-powered-by")) == ("DENY", None)
    assert response.header_values("link") == ["</a>", "</b>"]
    assert response.header_values("set-cookie") == ["app=1", "edge=1"]
    assert response.header("strict-transport-security") == "max-age=31536000"
    assert parsedate_to_datetime(response.header("date")).year >= 2025

    response = fetch(edge.site, version, "/", {"connection": "x-tier"} if version != "h2" else {})
    request = edge.shop.requests[-1]
    assert (request.header("x-tier"), request.header("via"), request.header("x-request-id")) == (
        "web",
        None,
        None,
    )
    assert (response.header("x-frame-options"), response.header("date")) == ("SAMEORIGIN", None)


def test_even_a_malformed_request_gets_the_listeners_fields(edge):
    response = edge.site.get("/", {"Content-Length": "x"})
    assert (response.status, response.header("strict-transport-security")) == (400, "max-age=31536000")


@both_versions
def test_bodies_are_limited_and_buffered_by_route(edge, version):
    assert fetch(edge.site, version, "/api/x", host="shop.test", body=bytes(2049)).status == 413
    assert fetch(edge.site, version, "/x", host="shop.test", body=bytes(2049)).status == 200
    assert fetch(edge.site, version, "/api/x", host="shop.test", body=bytes(10)).status == 200
    assert edge.api.requests[-1].header("content-length") == "10"


@both_versions
def test_a_redirect_keeps_the_path_as_text(edge, version):
    response = fetch(edge.site, version, '/a/b?c="<d>"', host="www.test")
    assert (response.status, response.header("location")) == (308, "https://shop.test/a/b?c=%22%3Cd%3E%22")
    assert (
        response.header("date")
        and response.header("strict-transport-security")
        and b"/a/b" not in response.body
    )


@both_versions
def test_a_guarded_path_is_reached_only_from_its_network(edge, version):
    before = len(edge.shop.requests), len(edge.next.requests)
    for target in ["/admin", "/admin/x", "/%61dmin", "//admin"]:
        assert fetch(edge.site, version, target, {"x-canary": "1", "x-forwarded-for": INSIDE}).status == 403
    for target in ["/x/../admin", "/admin;a", "/ADMIN", "/admin%2fx", "/x/..;/admin"]:
        assert fetch(edge.site, version, target).status == 400
    assert (len(edge.shop.requests), len(edge.next.requests)) == before
    assert fetch(edge.site, version, "/admin", source=INSIDE).text == "shop"
    assert fetch(edge.site, version, "/a%2Fb;c", {"x-original-url": "/admin"}).status == 200
    assert (edge.shop.requests[-1].target, edge.shop.requests[-1].header("x-original-url")) == (
        "/a%2Fb;c",
        None,
    )


@both_versions
def test_a_path_can_require_a_certificate(edge, pki, version):
    alice = pki.client("alice")
    assert fetch(edge.site, version, "/", host="staff.test").status == 200
    assert fetch(edge.site, version, "/private", host="staff.test").status == 403
    assert fetch(edge.site, version, "/private", host="staff.test", sni="shop.test").status == 421
    assert fetch(edge.site, version, "/private", host="staff.test", identity=alice).text == "api"
    assert edge.api.requests[-1].header("x-ssl-client-cn") == "alice"
    assert fetch(edge.site, version, "/", host="staff.test", identity=alice).text == "shop"
    assert edge.shop.requests[-1].header("x-ssl-client-cn") is None


def test_a_connection_reused_for_another_name_is_sent_back(edge):
    assert fetch(edge.site, "h2", host="a.test").text == "api"
    assert fetch(edge.site, "h2", host="b.test", sni="a.test").status == 421
    assert fetch(edge.site, "h2", host="shop.test", sni="a.test").status == 421
    assert fetch(edge.site, "h2", host="b.test").text == "next"


def test_denied_clients_are_closed_on_listeners_and_in_tcp_mode(edge):
    for port in (edge.port, edge.raw_port):
        with pytest.raises((Cut, ConnectionError)):
            edge.site.connect(port, source=BANNED)
    assert edge.site.metrics()("cssl_connections_denied_total") == 2
    assert edge.site.get(port=edge.raw_port, sni="a.test", verify=False).text == "api"
    before = len(edge.api.requests)
    with pytest.raises((Cut, ConnectionError, EOFError, ssl.SSLError)):
        edge.site.get(port=edge.raw_port, sni="a.test", verify=False, source=INSIDE)
    assert len(edge.api.requests) == before


def first_refusal(ask):
    """How many requests passed before one got 429. A slow machine earns a few more tokens."""
    for passed in range(200):
        if (response := ask()).status != 200:
            assert (response.status, response.header("retry-after")) == (429, "1")
            return passed
    raise AssertionError("no request was refused")


@both_versions
def test_the_rate_is_limited_per_address_across_connections(edge, version):
    source = next(fresh_addresses)
    assert first_refusal(lambda: fetch(edge.site, version, "/login", source=source)) >= 3
    assert fetch(edge.site, version, "/login", source=next(fresh_addresses)).status == 200
    assert fetch(edge.site, version, "/", source=source).status == 200
    wait_until(lambda: fetch(edge.site, version, "/login", source=source).status == 200, "a new token")
    assert edge.site.metrics()("cssl_limit_refusals_total", limit="max_request_rate") > 0


@both_versions
def test_the_forwarded_address_is_the_one_that_counts(edge, version):
    def forwarded(target, chain, **fields):
        return fetch(edge.site, version, target, {"x-forwarded-for": chain, **fields}, source=PROXY)

    assert forwarded("/admin", f"192.0.2.1, {INSIDE}:5, 127.0.9.2").status == 200
    assert edge.shop.requests[-1].header("x-forwarded-for") == f"192.0.2.1, {INSIDE}:5, 127.0.9.2, {PROXY}"
    assert forwarded("/admin", f"{INSIDE}, 192.0.2.1").status == 403
    assert forwarded("/admin", f"{INSIDE}, unknown").status == 403
    assert forwarded("/", BANNED).status == 403
    assert forwarded(f"/logged/{version}", "[2001:db8::1]").status == 200
    assert edge.log_of(f"/logged/{version}")["client"] == "[2001:db8::1]:0"
    client = next(fresh_addresses)
    assert first_refusal(lambda: forwarded("/login", client)) >= 3
    assert forwarded("/login", next(fresh_addresses)).status == 200
    servers = [forwarded("/spread", f"192.0.2.{n // 2}").text for n in range(40)]
    assert servers[0::2] == servers[1::2] and len(set(servers)) > 1


def test_a_trusted_proxys_request_id_is_kept(edge):
    fetch(edge.site, "h2", "/api", {"x-request-id": "from-the-cdn"}, "shop.test", source=PROXY)
    assert edge.api.requests[-1].header("x-request-id") == "from-the-cdn"


def test_idle_clients_are_probed(edge):
    with edge.site.connect() as client:
        client.get()
        pair = f"sport = :{edge.port} and dport = :{client.socket.getsockname()[1]}"
        wait_until(lambda: "timer:(keepalive,1min" in run("ss", "-tno", pair).stdout, "a keepalive timer")


def test_check_explains_a_url(edge):
    def explain(url, *flags):
        return cssl("check", "-c", edge.site.source_path, "--url", url.format(edge.port), *flags).stdout

    text = explain("https://shop.test:{}/api/v1?a", "--header", "x-canary: 1")
    assert re.search(r"route api \(.*:\d+\): matches host shop.test, path /api\n", text), text
    assert re.search(r"also route canary .*header X-Canary, but a more exact name wins", text), text
    assert "backend api, as /v1?a" in text and "listener raw" not in text
    assert "redirect 308 to https://shop.test/x" in explain("https://www.test:{}/x")
    assert "no route matches" in explain("https://shop.test:{}")
    assert "403: 192.0.2.1 is not admitted by route admin" in explain(
        "https://a:{}/admin", "--from", "192.0.2.1"
    )
    assert "403" not in explain("https://a:{}/admin", "--from", INSIDE)
    assert "but 400" in explain("https://a:{}/admin;x")
    assert (
        "write one such as"
        in cssl("check", "-c", edge.site.source_path, "--url", "ftp://a", check=False).stderr
    )


def test_rules_hold_on_open_connections_over_a_reload_and_a_failover(lab):
    crashes = Crashes(lab, lab.origin())
    site = crashes.cluster

    def reload():
        crashes.prepare()
        site.write_config()
        site.command("reload")

    with site.connect() as client:
        assert client.get("/admin").status == 200
        site.config["route admin"] = {"path": "/admin", "allow": INSIDE, "response_header": "X-Guard: 1"}
        for change in (reload, crashes.kill):
            change()
            response = client.get("/admin")
            assert (response.status, response.header("x-guard")) == (403, "1")
            assert client.get("/").status == 200
        site.config["listener web"]["deny"] = "127.0.0.1"
        reload()
        assert client.get("/").status == 403


def test_a_route_that_can_never_match_is_reported(lab):
    twins = {f"route {name}": {"path": "/a", "backend": "app"} for name in ("first", "second")}
    site = lab.run(lab.origin(), sections=twins)
    warning = rf"{site.source_path.name}:\d+: \[route second\] can never match"
    site.wait_for_log(warning)
    assert re.search(warning, cssl("check", "-c", site.source_path).stderr)


@pytest.mark.parametrize("size", [1, 300_000])  # so that the trailers come with the head, or long after it
def test_a_trailer_cannot_bring_back_a_field_that_is_set_or_removed(edge, size):
    target = f"/trailers?{size}"
    head = format_head(f"POST {target} HTTP/1.1", {"Host": "shop.test", "Transfer-Encoding": "chunked"})
    trailers = b"X_Tier: mine\r\nX-Original-URL: /admin\r\nSum: 1\r\n"
    with edge.site.connect() as client:
        client.send(head + b"%x\r\n%s\r\n0\r\n%s\r\n" % (size, bytes(size), trailers))
        assert client.read_response().status == 200
    assert edge.shop.wait_for(target).trailers == [("Sum", "1")]
