"""Mixed traffic whose every byte is checked. A connection may be cut, but it may never lie."""

import collections
import hashlib
import itertools
import random
import re
import ssl
import threading
import time

from harness import Cut, Origin, TlsClient, client_context, curl, format_head, format_request, pattern
from multiplexing_client import REFUSED_STREAM, MultiplexingClient, Response
from traffic import echo_on_all

SIZES = (0, 1, 1000, 16384, 70_000, 400_000, 3_000_000)
LONGEST = pattern(max(SIZES))
DOWNLOAD_PIECE, DOWNLOAD_PAUSE = 100_000, 0.02  # a slow origin, so that faults meet downloads under way
WEBSOCKET = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Key": "c2l4dGVlbiBieXRlIGtleQ=="}


class Refused(Exception):
    """The site said that it could not answer, or closed between two requests."""


class Downloads:
    """Serves /file?SIZE with a strong ETag. At every fifth request for a range, the file has changed."""

    def __init__(self, origin: Origin) -> None:
        self.ranges = 0
        origin.routes["/file"] = self._serve

    def _serve(self, peer, request) -> None:
        size = int(request.target.partition("?")[2])
        fields, status, body = {"ETag": '"first"', "Accept-Ranges": "bytes"}, 200, LONGEST[:size]
        if asked := re.fullmatch(r"bytes=(\d+)-\d+", request.header("range") or ""):
            self.ranges += 1
            if self.ranges % 5 == 0:
                fields["ETag"], body = '"second"', bytes(size)
            fields["Content-Range"] = f"bytes {asked[1]}-{size - 1}/{size}"
            status, body = 206, body[int(asked[1]) :]
        peer.send(format_head(f"HTTP/1.1 {status} OK", {**fields, "Content-Length": len(body)}))
        for at in range(0, len(body), DOWNLOAD_PIECE):
            peer.send(body[at : at + DOWNLOAD_PIECE])
            time.sleep(DOWNLOAD_PAUSE)


class Posts:
    """The backend's side of the POSTs: how often each has come, and whether any came damaged."""

    def __init__(self, origin: Origin) -> None:
        self.counts: collections.Counter[str] = collections.Counter()
        self._origin, self._lock = origin, threading.Lock()
        origin.routes["/post"] = self._take
        origin.requests = collections.deque(maxlen=1)  # type: ignore[assignment]

    def _take(self, peer, request) -> None:
        with self._lock:
            self.counts[request.target] += 1
        digest = hashlib.sha256(b"".join(peer.body_pieces(request))).hexdigest()
        assert digest == request.header("x-digest"), f"{request.target} came damaged"
        self._origin.respond(peer, request, request.target.encode())

    def repeated(self) -> list[str]:
        return [target for target, count in self.counts.items() if count > 1]


class RandomClient:
    """One client after another, each doing something that the seed picks."""

    _numbers = itertools.count()

    def __init__(self, seed: int, http_ports: list[int], tcp_ports: list[int]) -> None:
        self.random = random.Random(seed)
        self.http_ports, self.tcp_ports = http_ports, tcp_ports
        self.contexts = {
            (version, alpn): client_context(version=version, alpn=alpn)
            for version in ("1.2", "1.3")
            for alpn in ((), ("h2",))
        }
        self.outcomes: collections.Counter[str] = collections.Counter()
        self.refused_posts: list[str] = []  # a browser would send these again

    def connect_once(self) -> None:
        kinds = (
            [self._keep_alive] * 3
            + [self._multiplex] * 2
            + [self._download, self._until_close, self._websocket, self._relay, self._curl]
        )
        try:
            self.random.choice(kinds)()
            self.outcomes["whole"] += 1
        except Refused:
            self.outcomes["refused"] += 1
        except (Cut, ConnectionError):
            self.outcomes["cut"] += 1
        except ssl.SSLError as error:
            assert "ALERT_INTERNAL_ERROR" in str(error), error  # anything else means a corrupt record
            self.outcomes["cut"] += 1

    def _connect(self, ports: list[int], *alpn: str) -> TlsClient:
        context = self.contexts[self.random.choice(["1.2", "1.3", "1.3"]), alpn]
        return TlsClient("127.0.0.1", self.random.choice(ports), context=context)

    def _maybe_update_keys(self, client: TlsClient) -> None:
        if client.tls.version() == "TLSv1.3" and self.random.random() < 0.2:
            client.key_update(ask_peer=self.random.random() < 0.5)

    @staticmethod
    def _expect(client: TlsClient, body: bytes) -> None:
        """A clean end inside a response raises EOFError, which fails the test."""
        first = client.recv(1)
        if not first:
            raise Refused
        head = client.read_head()
        head.line = first.decode() + head.line
        if head.status in (502, 503):
            raise Refused
        assert head.status == 200, head
        at = 0
        for piece in client.body_pieces(head):
            assert piece == body[at : at + len(piece)], f"a corrupt byte behind offset {at}"
            at += len(piece)
        assert at == len(body), f"a clean end after {at} of {len(body)} bytes"

    def _request(self) -> tuple[bytes, bytes]:
        size = self.random.choice(SIZES)
        if self.random.random() < 0.6:
            framing = self.random.choice(["", "?chunked"])
            return format_request("GET", f"/bytes/{size}{framing}"), LONGEST[:size]
        target, body = f"/post?{next(self._numbers)}", self.random.randbytes(min(size, 400_000))
        digest = {"X-Digest": hashlib.sha256(body).hexdigest()}
        return format_request("POST", target, digest, body), target.encode()

    def _keep_alive(self) -> None:
        with self._connect(self.http_ports) as client:
            for _ in range(self.random.randrange(1, 30)):
                self._maybe_update_keys(client)
                pipelined = [(format_request("GET", "/bytes/1000"), LONGEST[:1000])] * self.random.choice(
                    [0, 0, 2]
                )
                exchanges = [*pipelined, self._request()]
                client.send(b"".join(request for request, _ in exchanges))
                for _, body in exchanges:
                    self._expect(client, body)

    def _download(self) -> None:
        with self._connect(self.http_ports) as client:
            client.send(format_request("GET", f"/file?{len(LONGEST)}"))
            self._expect(client, LONGEST)

    def _open_stream(self, client: MultiplexingClient) -> tuple[Response, bytes, str]:
        """The response, the body that it must have, and the target if it is a POST."""
        size = self.random.choice(SIZES)
        if self.random.random() < 0.7:
            target = self.random.choice([f"/bytes/{size}", f"/bytes/{size}?chunked", f"/file?{size}"])
            return client.request("GET", target), LONGEST[:size], ""
        target, body = f"/post?{next(self._numbers)}", self.random.randbytes(min(size, 2000))
        fields = {"x-digest": hashlib.sha256(body).hexdigest(), "content-length": str(len(body))}
        return client.request("POST", target, fields, body), target.encode(), target

    def _multiplex(self) -> None:
        """Here a stream may fail alone, and the connection goes on."""
        with self._connect(self.http_ports, "h2") as tls:
            client = MultiplexingClient(tls)
            for _ in range(self.random.randrange(1, 6)):
                self._maybe_update_keys(tls)
                for response, body, post in [
                    self._open_stream(client) for _ in range(self.random.randrange(1, 6))
                ]:
                    try:
                        client.finish(response)
                    except EOFError:  # after its last GOAWAY, a server reads no further requests
                        assert client.told_to_leave and response.status == 0, "a clean end inside a stream"
                        raise Refused from None
                    assert response.status in (0, 200, 502, 503)
                    if response.status == 200:
                        assert body.startswith(response.body), "a corrupt byte"
                        assert not response.ended or len(response.body) == len(body), "a clean end too soon"
                    if post and response.reset == REFUSED_STREAM:
                        self.refused_posts.append(post)
                    self.outcomes[
                        "whole streams" if response.ended and response.status == 200 else "failed streams"
                    ] += 1
                if client.told_to_leave:
                    return

    def _until_close(self) -> None:
        """Here only close_notify tells a whole body from a cut one."""
        size = self.random.choice(SIZES)
        with self._connect(self.http_ports) as client:
            client.send(f"GET /bytes/{size}?close HTTP/1.0\r\n\r\n".encode())
            self._expect(client, LONGEST[:size])

    def _websocket(self) -> None:
        with self._connect(self.http_ports) as client:
            client.send(format_request("GET", "/ws", WEBSOCKET))
            if not client.recv(1) or client.read_head().status != 101:
                raise Refused
            for _ in range(self.random.randrange(1, 100)):
                self._maybe_update_keys(client)
                echo_on_all([client])

    def _relay(self) -> None:
        with self._connect(self.tcp_ports) as client:
            for _ in range(self.random.randrange(1, 30)):
                message = self.random.randbytes(self.random.randrange(1, 60_000))
                client.send(message)
                assert client.read_exactly(len(message)) == message
            client.send_close_notify()
            assert client.recv() == b""

    def _curl(self) -> None:
        size = self.random.choice(SIZES)
        url = f"https://127.0.0.1:{self.random.choice(self.http_ports)}/bytes/{size}?chunked"
        result = curl("--http2", "--fail", url, check=False)
        assert LONGEST.startswith(result.data)
        if result.returncode != 0:
            raise Cut(reset=True)
        assert len(result.data) == size
