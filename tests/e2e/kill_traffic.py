"""Lasting connections of every kind, which check every byte and say whether a kill has ended them."""

import collections
import contextlib
import hashlib
import itertools
import os
import ssl
import threading
import time
import traceback

from harness import Origin, Site, TlsClient, client_context, format_request, wait_until
from multiplexing_client import REFUSED_STREAM, MultiplexingClient
from soak_traffic import LONGEST, WEBSOCKET, Downloads, Posts
from traffic import echo_on_all

BUSY_PAUSE = 0.004  # between the steps of a busy connection, so that a few of them leave the agents some CPU
_numbers = itertools.count()


class Closed(Exception):
    """The site has ended the connection in an orderly way, between two requests."""


class Backends:
    """The servers behind the site, which also check their side."""

    def __init__(self, lab) -> None:
        self.origin: Origin = lab.origin()
        self.posts, self.downloads = Posts(self.origin), Downloads(self.origin)
        self.refused_posts: list[str] = []  # a browser would send these again
        self.waiting: dict[str, threading.Event] = {}
        self.origin.routes["/wait"] = self._wait
        self.clean_ends = 0  # of relays; no client ends one cleanly before the run is over
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.options &= ~getattr(ssl, "OP_IGNORE_UNEXPECTED_EOF", 0)
        context.load_cert_chain(lab.pki.site().bundle)
        self.echo, self.tls_echo = lab.raw_server(self._echo), lab.raw_server(self._echo, tls=context)

    def _wait(self, peer, request) -> None:
        self.posts.counts[request.target] += 1
        self.waiting[request.target] = threading.Event()
        self.waiting[request.target].wait()
        self.origin.respond(peer, request, request.target.encode())

    def _echo(self, peer) -> None:
        if isinstance(peer.socket, ssl.SSLSocket):
            peer.socket.suppress_ragged_eofs = False
        for data in iter(peer.recv, b""):
            peer.send(data)
        self.clean_ends += 1


class Connection:
    """`step` uses it once. A step that fails but leaves the connection open counts in `failed`."""

    alpn: tuple[str, ...] = ()

    def __init__(self, site: Site, port: int, backends: Backends, version: str) -> None:
        self.host, self.port, self.backends = site.host, port, backends
        self.context = client_context(version=version, alpn=self.alpn)
        self.failed = 0
        self.tls: TlsClient

    def open(self) -> None:
        self.tls = TlsClient(self.host, self.port, context=self.context)

    def step(self) -> None:
        raise NotImplementedError

    def rest(self) -> None:
        """Brings an idle connection into the state in which it awaits the kill."""


def new_post() -> tuple[str, bytes, dict[str, str]]:
    body = os.urandom(40)
    return f"/post?{next(_numbers)}", body, {"x-digest": hashlib.sha256(body).hexdigest()}


class Http1(Connection):
    def expect(self, body: bytes) -> None:
        """A clean end inside a response raises EOFError, which fails the test."""
        if not (first := self.tls.recv(1)):
            raise Closed
        head = self.tls.read_head()
        head.line = first.decode() + head.line
        assert head.status in (200, 502, 503), head
        got = bytearray()
        for piece in self.tls.body_pieces(head):
            assert head.status != 200 or piece == body[len(got) : len(got) + len(piece)], "a wrong byte"
            got += piece
        assert head.status != 200 or len(got) == len(body), "a clean end too soon"
        self.failed += head.status != 200
        if head.header("connection") == "close":
            raise Closed

    def step(self) -> None:
        self.tls.send(format_request("GET", "/bytes/20000"))
        self.expect(LONGEST[:20000])
        target, body, fields = new_post()
        self.tls.send(format_request("POST", target, fields, body))
        self.expect(target.encode())


class Download(Http1):
    SIZE = 600_000

    def step(self) -> None:
        self.tls.send(format_request("GET", f"/file?{self.SIZE}"))
        self.expect(LONGEST[: self.SIZE])


class WaitingPost(Http1):
    target = ""

    def open(self) -> None:
        super().open()
        self.target = ""

    def rest(self) -> None:
        self.target = f"/wait?{next(_numbers)}"
        self.tls.send(format_request("POST", self.target, {"Content-Length": 0}))
        wait_until(lambda: self.target in self.backends.waiting, "the request to reach the backend")

    def step(self) -> None:
        if self.target:
            self.backends.waiting.pop(self.target).set()
            self.expect(self.target.encode())


class Http2(Connection):
    alpn = ("h2",)

    def open(self) -> None:
        super().open()
        self.client = MultiplexingClient(self.tls)

    def step(self) -> None:
        target, _, fields = new_post()
        fields["x-digest"] = hashlib.sha256(b"").hexdigest()  # the client has no flow control for bodies
        streams = [(self.client.request("GET", f"/bytes/{size}"), LONGEST[:size]) for size in (100, 20000)]
        streams.append(
            (self.client.request("POST", target, {**fields, "content-length": "0"}), target.encode())
        )
        for response, body in streams:
            try:
                self.client.finish(response)
            except EOFError:
                assert self.client.told_to_leave and response.status == 0, "a clean end inside a stream"
                raise Closed from None
            assert response.status in (0, 200, 502, 503)
            if response.status == 200:
                assert body.startswith(response.body), "a wrong byte"
                assert not response.ended or len(response.body) == len(body), "a clean end too soon"
            self.failed += not response.ended or response.status != 200
            response.body = bytearray()
        if streams[-1][0].reset == REFUSED_STREAM:
            self.backends.refused_posts.append(target)
        if self.client.told_to_leave:
            raise Closed


class WebSocket(Connection):
    def open(self) -> None:
        super().open()
        status = self.tls.get("/ws", WEBSOCKET).status
        assert status in (101, 502, 503)
        if status != 101:
            raise Closed

    def step(self) -> None:
        echo_on_all([self.tls])


class Relay(Connection):
    def step(self) -> None:
        message = os.urandom(1 + next(_numbers) * 7919 % 20000)
        self.tls.send(message)
        assert self.tls.read_exactly(len(message)) == message, "a wrong byte"


class Watched:
    """A connection that is opened again whenever it ends. A busy one has a thread that keeps using it.

    A lost byte ends in a timeout, and a wrong or doubled one in a failed comparison; both fail the test.
    """

    def __init__(self, kind: str, connection: Connection, busy: bool) -> None:
        self.kind, self.connection, self.busy = kind, connection, busy
        self._ends: collections.Counter[str] = collections.Counter()
        self._is_open, self._steps, self._failure = False, 0, ""
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._keep_busy, daemon=True)
        if busy:
            self._thread.start()

    def _step(self) -> None:
        """Returns only after a whole step, if need be on a new connection."""
        deadline = time.monotonic() + 30
        while True:
            try:
                if not self._is_open:
                    self.connection.open()
                    self._is_open = True
                return self.connection.step()
            except ConnectionRefusedError:
                raise
            except Closed:
                self._ends["closed"] += self._is_open
            except (ConnectionError, ssl.SSLError) as error:
                # Any other alert means a corrupt record.
                assert isinstance(error, ConnectionError) or "ALERT_INTERNAL_ERROR" in str(error), error
                self._ends["reset"] += self._is_open
            assert time.monotonic() < deadline, f"a new connection ({self.kind}) is not served"
            self._drop()
            time.sleep(BUSY_PAUSE)

    def _drop(self) -> None:
        self._is_open = False
        with contextlib.suppress(AttributeError, OSError):
            self.connection.tls.reset()

    def _keep_busy(self) -> None:
        try:
            while not self._done.wait(BUSY_PAUSE):
                self._step()
                self._steps += 1
        except Exception:
            self._failure = f"{self.kind}: {traceback.format_exc()}"

    def rest(self) -> None:
        if not self.busy:
            self.connection.rest()

    def start_check(self) -> None:
        self._goal = self._steps + 2
        if not self.busy:
            self._step()

    def finish_check(self) -> str:
        """What has become of it since the last check: lived, failed, closed or reset."""
        wait_until(lambda: not self.busy or self._steps >= self._goal or self._failure, self.kind, 60)
        assert not self._failure, self._failure
        ends, self._ends = self._ends, collections.Counter()
        failed, self.connection.failed = self.connection.failed, 0
        return "reset" if ends["reset"] else "failed" if failed else "closed" if ends["closed"] else "lived"

    def stop(self) -> None:
        self._done.set()
        if self.busy:
            self._thread.join()
        self._drop()
