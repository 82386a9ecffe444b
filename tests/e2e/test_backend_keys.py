"""Backups, connection limits, kinds of check, client certificates, and pools under strain."""

import concurrent.futures
import contextlib
import re
import ssl
import threading

import grpc
import pytest

from harness import Lab, curl, format_request, free_port, pattern, wait_until
from harness.dns import loopback_only
from test_backend_pools import QUICK_CHECKS, answers, figure, server_context, wait_for_health


@pytest.fixture(scope="module")
def shared_site(module_lab):
    return module_lab.run(module_lab.origin(), workers=3)


@pytest.fixture
def serve(lab, shared_site):
    """Reloads the shared instance onto a pool, and returns it. The lab's servers outlast that pool."""
    first = shared_site.config["backend app"]

    def reload(servers, mode="http", cluster=None, **keys):
        addresses = [each if isinstance(each, str) else each.address for each in servers]
        shared_site.config["backend app"] = {"server": addresses, **keys}
        shared_site.config["listener web"]["mode"] = mode
        shared_site.config["cluster"] = cluster or {}
        assert shared_site.reload()
        return shared_site

    yield reload
    shared_site.close_clients()
    reload(first["server"])


def pool_status(site):
    (dagent,) = (agent for agent in site.status()["agents"] if agent["role"] == "dagent")
    return dagent["backends"][0]


def start_requests(site, target, count):
    clients = [site.connect() for _ in range(count)]
    for client in clients:
        client.send(format_request(target=target))
    return clients


def wait_for_queue(site, length):
    wait_until(lambda: site.metrics()("cssl_backend_queued") == length, f"{length} in the queue")


def test_a_backup_serves_only_while_no_other_server_can(lab, serve):
    main, backup, draining = lab.origin("main"), lab.origin("backup"), lab.origin("draining")
    refusing = [f"127.0.0.1:{free_port()}" for _ in range(4)]
    servers = [*refusing, main, f"{backup.address} backup", f"{draining.address} weight=2 DRAIN"]
    site = serve(servers, connect_retries=0, eject_after=0)
    assert answers(site, 6) == {"main": 6}
    main.stop()
    wait_until(lambda: site.get().text == "backup", "the backup")
    assert answers(site, 6) == {"backup": 6}
    main.start()
    assert answers(site, 6) == {"main": 6}
    described = pool_status(site)["servers"]
    assert [server["role"] for server in described[4:]] == ["primary", "backup", "drain"]
    assert "Connection refused" in described[0]["last_error"]


def test_a_cookie_ties_a_client_to_its_server(lab, serve):
    origins = {name: lab.origin(name) for name in "abc"}
    site = serve(origins.values(), balance="cookie")
    first = site.get()
    cookie, own = first.header("set-cookie").partition(";")[0], origins.pop(first.text)
    assert re.fullmatch("cssl_app=[0-9A-F]{32}", cookie)

    def visits():
        responses = [site.get("/", {"Cookie": f"other=1; {cookie}"}) for _ in range(4)]
        return {(response.text, response.header("set-cookie")) for response in responses}

    assert visits() == {(own.name, None)}
    serve([*origins.values(), f"{own.address} drain"], balance="cookie")
    assert visits() == {(own.name, None)}
    assert own.name not in answers(site, 6)
    over_http2 = ["--http2", "-H", "Cookie: other=1", "-H", f"Cookie: {cookie}", site.url()]
    assert curl(*over_http2).stdout == own.name
    own.stop()
    wait_until(lambda: site.get("/", {"Cookie": cookie}).text in origins, "another server")
    assert all(name in origins and renewed and cookie not in renewed for name, renewed in visits())


def test_max_connections_holds_for_all_workers_and_the_rest_queue(lab, serve):
    origin = lab.origin()
    site = serve([origin], max_connections=2, max_queue=10)
    clients = start_requests(site, "/stall", 12)
    wait_for_queue(site, 10)
    refused = site.get()
    assert (refused.status, "max_queue" in refused.text) == (503, True)
    wait_until(lambda: len(origin.requests) == 2, "two requests")
    origin.release()
    assert [client.read_response().status for client in clients] == [200] * 12
    assert [client.get("/").status for client in clients] == [200] * 12
    wait_until(lambda: sum(not peer.closed for peer in origin.peers) <= 2, "at most two connections")
    assert figure(site, "failures_total", origin) == 0

    origin.hold()
    site = serve([origin], max_connections=1, queue_timeout="100ms")
    start_requests(site, "/stall?again", 1)
    origin.wait_for("/stall?again")
    assert site.get().status == 503
    assert site.metrics()("cssl_limit_refusals_total", limit="queue_timeout") == 1
    origin.release()


def test_max_connections_queues_relays(lab, serve):
    server = lab.raw_server()
    site = serve([server], mode="tcp", max_connections=1)
    site.connect()
    first = server.accept()
    site.connect().send(b"early")
    wait_for_queue(site, 1)
    first.reset()
    assert server.accept().recv() == b"early"


def grpc_server(lab, service, handlers):
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(16))
    methods = {name: grpc.unary_unary_rpc_method_handler(call) for name, call in handlers.items()}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, methods)])
    server.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    lab.cleanup.callback(lambda: server.stop(None).wait())
    return server


def test_max_connections_counts_http2_streams(lab, serve):
    running, go = [], threading.Event()
    server = grpc_server(lab, "test", {"Wait": lambda *_: running.append(1) or go.wait(60) and b"done"})
    site = serve([server], protocol="h2", max_connections=2)
    credentials = grpc.ssl_channel_credentials(lab.pki.ca.read_bytes())
    with grpc.secure_channel(site.address, credentials, [("grpc.enable_http_proxy", 0)]) as channel:
        calls = [channel.unary_unary("/test/Wait").future(pattern(200_000)) for _ in range(8)]
        wait_for_queue(site, 6)
        wait_until(lambda: len(running) == 2, "two calls")
        go.set()
        assert [call.result(30) for call in calls] == [b"done"] * 8
    wait_until(lambda: figure(site, "active_connections", server) == 0, "every place to be free")
    assert figure(site, "connections_total", server) < 4  # not one for each call that waited


def test_grpc_checks_follow_the_health_service(lab, serve):
    serving, not_serving, asked = b"\x08\x01", b"\x08\x02", []
    state = [serving]
    server = grpc_server(
        lab, "grpc.health.v1.Health", {"Check": lambda got, _: asked.append(got) or state[0]}
    )
    without = grpc_server(lab, "other", {})
    site = serve([server, without], protocol="h2", check="grpc", check_service="shop", **QUICK_CHECKS)
    wait_for_health(site, without, up=False)
    assert wait_until(lambda: asked)[0] == b"\x0a\x04shop"
    assert "gRPC status 12" in pool_status(site)["servers"][1]["last_error"]
    for state[0], up in ((not_serving, False), (serving, True)):
        wait_for_health(site, server, up)


def test_check_status_says_which_statuses_pass(lab, serve):
    origin = lab.origin()
    for status, up in ((200, False), (401, True), (404, False), (503, True)):
        keys = {"check_path": f"/status/{status}", "check_status": "204, 400-403 5XX"}
        wait_for_health(serve([origin], check="http", **keys, **QUICK_CHECKS), origin, up)


def test_a_client_certificate_is_shown_to_the_backend(lab, serve):
    context, identity = server_context(lab.pki.site()), lab.pki.client("proxy")
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(lab.pki.client_ca)
    origin = lab.origin(tls=context)
    keys = {"tls": True, "tls_ca": lab.pki.ca, "max_connections": 1}  # so that workers share the connection
    assert serve([origin], **keys).get().status == 502
    for files in (
        {"tls_certificate": identity.bundle},
        {"tls_certificate": identity.cert, "tls_key": identity.key},
    ):
        site = serve([origin], **keys, **files)
        assert [site.get().status for _ in range(4)] == [200] * 4
    site.config["backend app"]["tls_key"] = lab.pki.client("other").key
    assert not site.reload()
    site.wait_for_log(r"\.conf:\d+: backend app: cannot use a key")


def test_a_tls_backend_may_be_allowed_to_end_without_close_notify(lab, serve):
    def answer(peer):
        peer.read_request()
        peer.send(b"HTTP/1.0 200 OK\r\n\r\nuntil the end")

    server = lab.raw_server(answer, tls=server_context(lab.pki.site()))
    assert (
        serve([server], tls=True, tls_ca=lab.pki.ca, require_close_notify=False).get().text == "until the end"
    )
    site = serve([server], tls=True, tls_ca=lab.pki.ca)
    assert curl("--fail", site.url(), check=False).returncode != 0


def test_a_slow_url_empties_no_pool_but_a_server_that_hangs_is_ejected(lab, serve):
    origins = [lab.origin("a"), lab.origin("b")]
    site = serve(
        origins, response_timeout="100ms", check="http", eject_after=2, eject_for="1h", **QUICK_CHECKS
    )
    assert [client.read_response().status for client in start_requests(site, "/stall", 12)] == [504] * 12
    assert site.metrics()("cssl_backend_servers_up") >= 1

    hangs, works = lab.raw_server(lambda peer: peer.read_to_end()), lab.origin("works")
    site = serve([hangs, works], response_timeout="200ms", eject_after=2, eject_for="1h")
    with site.connect() as client:
        wait_until(lambda: client.get("/") and figure(site, "up", hangs) == 0, "the ejection")


@pytest.mark.root
def test_addresses_without_a_route_cost_no_try():
    with loopback_only(), Lab() as lab:
        origin = lab.origin("four")
        dns = lab.name_server({"app.test": ["127.0.0.1", *(f"2001:db8::{n}" for n in range(1, 100))]})
        keys = {"connect_retries": 0, "eject_after": 0, "eject_for": "1ms"}
        site = lab.run(f"app.test.:{origin.port}", cluster={"nameserver": dns.address}, backend=keys)
        assert answers(site, 20) == {"four": 20}
        origin.stop()
        wait_until(lambda: site.get().status == 502, "a failure once no address works")


def test_uploads_to_a_stalled_server_are_bounded_and_bystanders_live(lab, serve):
    origin, stalled = lab.origin(), threading.Event()
    origin.routes["/stalled"] = lambda *_: stalled.wait(60)
    site = serve([origin], cluster={"max_buffered": "256k"})

    body, uploads = pattern(32 << 20), 32  # so many that even the smallest windows add up to more

    def upload(client):
        with contextlib.suppress(OSError, EOFError):
            client.post("/stalled", body)

    with concurrent.futures.ThreadPoolExecutor(uploads) as threads:
        for _ in range(uploads):
            threads.submit(upload, site.connect())
        try:
            site.wait_for_log("more than max_buffered waits for servers")
            assert site.get().status == 200
        finally:
            stalled.set()
            origin.stop()
    assert site.metrics()("cssl_limit_refusals_total", limit="max_buffered") > 0


@pytest.mark.plain_only
def test_a_pool_of_15000_servers_serves_and_shows_in_status(lab, serve):
    origin = lab.origin()
    others = [f"127.1.{n // 250}.{n % 250 + 1}:{origin.port} backup" for n in range(14999)]
    site = serve([*others, origin])
    assert answers(site, 50) == {"origin": 50}
    assert len(pool_status(site)["servers"]) == 15000


def test_the_queue_loses_no_place_under_load(lab, serve):
    nginx = lab.nginx()
    site = serve([nginx], max_connections=3)
    load = lab.wrk(site.url(), connections=24)
    before = site.metrics()("cssl_backend_reuses_total")
    wait_until(lambda: site.metrics()("cssl_backend_reuses_total") > before + 2000, "many requests")
    assert figure(site, "active_connections", nginx) <= 3
    assert load.finish().errors == 0
    wait_until(lambda: figure(site, "active_connections", nginx) == 0, "every place to be free")
    assert site.metrics()("cssl_backend_idle_connections") <= 3
