"""Routes and rules where a request does more than go to an HTTP/1.1 backend and back."""

import websockets.sync.client

from crash_scenario import Crashes, serve_file
from edge_clients import VERSIONS, fetch
from harness import client_context, pattern
from http2_client import Client

API = {"path": "/api", "strip_path": True, "request_header": ["X-Tier: api", "Host: api.internal"]}
API |= {"response_header": "X-Edge: 1", "request_id": True}


def test_rules_reach_an_http2_backend(lab):
    nginx = lab.nginx('return 200 "$server_protocol $host $request_uri $http_x_tier";', listen="http2")
    site = lab.run(nginx, backend={"protocol": "h2"}, sections={"route api": API})
    for version in VERSIONS:
        response = fetch(site, version, "/api/a?b", {"x-tier": "mine"})
        assert (response.text, response.header("x-edge")) == ("HTTP/2.0 api.internal /a?b api", "1")


def test_rules_apply_to_a_websocket(lab):
    site = lab.run(lab.origin(), sections={"route api": API})
    with websockets.sync.client.connect(
        f"wss://{site.address}/api/ws", ssl=client_context(), proxy=None
    ) as socket:
        socket.send("hello")
        assert (socket.recv(), socket.response.headers["x-edge"]) == ("hello", "1")


def test_downloads_go_on_after_a_failover_under_the_same_rules_and_beyond_the_rate(lab):
    size, origin = 1 << 20, lab.origin()
    origin.routes["/file"] = lambda peer, request: serve_file(
        peer, request, size, None if request.header("range") else 1000
    )
    sections = {"route api": {**API, "max_request_rate": 1, "max_request_burst": 3}}
    crashes = Crashes(lab, origin, sections=sections | {"route admin": {"path": "/admin", "deny": "all"}})
    downloads = []
    for _ in range(3):
        client = Client(crashes.cluster)
        stream = client.request("/api/file")
        client.read_until(lambda client=client, stream=stream: client.bodies[stream])
        downloads.append((client, stream))
    crashes.kill()
    for client, stream in downloads:
        assert client.finish(stream) == (200, pattern(size))
        assert client.get("/api/next")[0] == 200  # continuing took no token
        assert client.get("/admin")[0] == 403
    assert {request.header("x-tier") for request in origin.requests} == {"api"}
