"""A link between a GAgent and a DAgent is reset, as by a firewall, and its connections go on."""

import contextlib
import os
import select
import socket
import threading

import pytest

from harness import format_request, free_port, pattern, wait_until
from harness.servers import echo, reset_socket
from traffic import attached, echo_on_all, open_websocket, websocket_frame


class Firewall:
    """Passes the links to one DAgent on, and can drop their bytes, reset them and turn new ones away."""

    def __init__(self, lab, dagent):
        self.blocking = self.dropping = False
        self.dropped = 0
        self._generation = 0
        self._lock = threading.Lock()
        self._open = 0
        host, port = dagent.address.rsplit(":", 1)
        self._target = (host, int(port))
        self.address = lab.raw_server(self._pass_on).address

    def _pass_on(self, peer):
        with self._lock:
            if self.blocking:
                return peer.reset()
            generation = self._generation
            self._open += 1
        try:
            with socket.create_connection(self._target) as inner:
                inner.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                other = {peer.socket: inner, inner: peer.socket}
                while generation == self._generation:
                    for source in select.select(other, [], [], 0.005)[0]:
                        if not (data := source.recv(1 << 16)):
                            return None
                        if self.dropping:
                            self.dropped += len(data)
                        else:
                            other[source].sendall(data)
                reset_socket(inner)
                return peer.reset()
        finally:
            with self._lock:
                self._open -= 1

    @contextlib.contextmanager
    def links_down(self):
        with self._lock:
            self.blocking = True
            self._generation += 1
        wait_until(lambda: self._open == 0, "the links to be reset")
        self.dropping = False
        yield
        self.blocking = False

    def reset_links(self):
        self._generation += 1


def start(lab, origin, dagents=1):
    """Yields a cluster, its firewalls, and the port of a tcp listener that echoes."""
    port = free_port()
    raw = {"address": f"127.0.0.1:{port}", "certificate": lab.pki.site().bundle, "mode": "tcp"}
    sections = {
        "listener raw": {**raw, "backend": "echo"},
        "backend echo": {"server": lab.raw_server(echo).address},
    }
    cluster = lab.cluster(origin, dagents=dagents, workers=2, sections=sections, start=False)
    firewalls = [Firewall(lab, dagent) for dagent in cluster.of_role("dagent")]
    cluster["g1"].overrides = {"cluster": {"dagents": ", ".join(each.address for each in firewalls)}}
    cluster.start()
    return cluster, firewalls, port


def reattaches(cluster, outcome="accepted"):
    return cluster["g1"].metrics()("cssl_reattaches_total", outcome=outcome)


def echo_raw(clients):
    for client in clients:
        message = os.urandom(100_000)  # more than the first window
        client.send(message)
        assert client.read_exactly(len(message)) == message


@pytest.mark.parametrize("dagents", [1, 2])
def test_tunnels_outlive_resets_of_their_links(lab, dagents):
    cluster, firewalls, port = start(lab, lab.origin(), dagents)
    websockets = [open_websocket(cluster) for _ in range(8)]
    raw = [cluster.connect(port=port) for _ in range(4)]
    for resets in range(1, 4):
        echo_on_all(websockets)
        echo_raw(raw)
        for firewall in firewalls:
            firewall.reset_links()
        wait_until(
            lambda resets=resets: reattaches(cluster) == 12 * resets, "every tunnel to be attached again"
        )
    echo_on_all(websockets)
    echo_raw(raw)
    assert cluster["g1"].metrics()("cssl_failovers_total") == 0


def test_what_is_sent_while_the_link_is_down_arrives_once(lab):
    origin = lab.origin()
    cluster, (firewall,), port = start(lab, origin)
    posting, raw = cluster.connect(), cluster.connect(port=port)
    echo_raw([raw])
    posting.send(format_request("POST", "/stall", body=b"once"))
    wait_until(lambda: origin.seen("/stall"), "the request to reach the backend")

    with firewall.links_down():
        wait_until(lambda: cluster["g1"].metrics()("cssl_links_down") >= 2, "the GAgent to notice")
        wait_until(lambda: cluster["d1"].metrics()("cssl_links_lost_total") >= 3, "the DAgent to notice")
        origin.release()
        raw.send(pattern(5000))

    assert posting.read_response().status == 200
    assert raw.read_exactly(5000) == pattern(5000)
    assert len(origin.seen("/stall")) == 1


def test_a_tunnel_that_has_lost_a_record_is_reset_alone(lab):
    cluster, (firewall,), _ = start(lab, lab.origin())
    unlucky, *others = (open_websocket(cluster) for _ in range(5))
    firewall.dropping = True
    unlucky.send(websocket_frame(bytes(20_000), masked=True))
    wait_until(lambda: firewall.dropped > 20_000, "the message to be lost")
    with firewall.links_down():
        pass

    assert unlucky.read_until_end() == (b"", "reset")
    echo_on_all(others)
    assert (reattaches(cluster), reattaches(cluster, "refused")) == (4, 1)
    wait_until(lambda: attached(cluster) == {"d1": 4}, "the DAgent to drop the stream")
