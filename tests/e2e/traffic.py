"""Clients that keep a site busy in the background, and check every byte that comes back."""

import itertools
import os
import ssl
import threading
import traceback
from collections.abc import Callable

from harness import Cluster, Instance, Lab, Site, TlsClient, wait_until

POSTS_AND_GETS = """
local n = 0
request = function()
  n = n + 1
  if n % 2 == 0 then return wrk.format("POST", "/post", nil, string.rep("x", 700)) end
  return wrk.format("GET", "/1k")
end
"""
NGINX_TAKES_POSTS = 'location /post { return 200 "posted"; }'


def tls_backend_context(lab: Lab, tls12_suite: str | None = None) -> ssl.SSLContext:
    """For a backend that speaks TLS 1.3, or else only that suite of TLS 1.2."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(lab.pki.site().cert, lab.pki.site().key)
    if tls12_suite:
        context.maximum_version = ssl.TLSVersion.TLSv1_2
        context.set_ciphers(tls12_suite)
    return context


def open_websocket(site: Site, **options: object) -> TlsClient:
    client = site.connect(**options)
    headers = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Version": 13}
    assert client.get("/ws", {**headers, "Sec-WebSocket-Key": "c2l4dGVlbiBieXRlIGtleQ=="}).status == 101
    return client


def websocket_frame(payload: bytes, masked: bool) -> bytes:
    """A binary frame of 126 to 65,535 bytes. The mask is all zeroes, which leaves the payload as it is."""
    return bytes([0x82, 126 | masked << 7]) + len(payload).to_bytes(2, "big") + bytes(4 * masked) + payload


def echo_on_all(sockets: list[TlsClient]) -> None:
    """Has a different message in flight on every WebSocket at once."""
    messages = [os.urandom(126 + index * 37) for index in range(len(sockets))]
    for client, message in zip(sockets, messages, strict=True):
        client.send(websocket_frame(message, masked=True))
    for client, message in zip(sockets, messages, strict=True):
        frame = websocket_frame(message, masked=False)
        assert client.read_exactly(len(frame)) == frame


def echoes(client: TlsClient, size: int = 40_000) -> bool:
    data = os.urandom(size)
    client.send(data)
    return client.read_exactly(size) == data


class Repeater:
    """Calls `step` over and over on a thread. If it raises, `advance` and `finish` fail the test."""

    def __init__(self, step: Callable[[], object]) -> None:
        self.rounds = 0
        self._failure = ""
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._run, args=[step], daemon=True)
        self._thread.start()

    def _run(self, step: Callable[[], object]) -> None:
        try:
            for self.rounds in itertools.count():
                if self._done.is_set():
                    return
                step()
        except Exception:
            self._failure = traceback.format_exc()

    def advance(self) -> None:
        """Waits until a step that began after this call has ended."""
        goal = self.rounds + 2
        wait_until(lambda: self.rounds >= goal or self._failure, "the background client to get on")
        assert not self._failure, self._failure

    def finish(self) -> None:
        self._done.set()
        self._thread.join()
        assert not self._failure, self._failure


def wait_for_requests(site: Cluster | Instance, more: int = 300) -> None:
    """Waits until the DAgents have answered so many more requests."""
    goal = site.metrics()("cssl_requests_total") + more
    wait_until(lambda: site.metrics()("cssl_requests_total") >= goal, "load to flow")


def attached(cluster: Cluster) -> dict[str, int]:
    running = (agent for agent in cluster.of_role("dagent") if agent.running)
    return {agent.name: int(agent.metrics()("cssl_sessions_attached")) for agent in running}


def held(cluster: Cluster) -> dict[str, int]:
    running = (agent for agent in cluster.of_role("dagent") if agent.running)
    return {agent.name: int(agent.metrics()("cssl_sessions")) for agent in running}


def carrier(cluster: Cluster):
    """The DAgent at which the only open connection is attached."""
    wait_until(lambda: sum(attached(cluster).values()) == 1, "one attached session")
    return cluster[max(attached(cluster).items(), key=lambda item: item[1])[0]]
