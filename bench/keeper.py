"""What the keeper costs, and how many WebSockets outlive a kill."""

import base64
import contextlib
import hashlib
import multiprocessing
import os
import re
import selectors
import signal
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from harness import client_context, format_head, format_request, keeper_of

from . import candidates
from .candidates import OURS
from .figures import cost, cpu_each, cpu_rows
from .measure import Load, paired_ratio
from .report import Row, Table, Target
from .rig import Rig, Server

WITHOUT = f"{OURS}, keeper = no"
SERVED_WITHIN = 1.0  # seconds
TRIM_SECONDS = 6  # an agent at rest gives free memory back every 5 s
UPGRADE = {"Upgrade": "websocket", "Connection": "Upgrade"}


def _answer_upgrade(request: bytes) -> bytes:  # RFC 6455, 4.2.2
    key = re.findall(rb"(?i)sec-websocket-key: (\S+)", request)[0]
    accept = base64.b64encode(hashlib.sha1(key + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest()).decode()
    return format_head("HTTP/1.1 101 Switching Protocols", {**UPGRADE, "Sec-WebSocket-Accept": accept})


def _serve_echoes(listener: socket.socket) -> None:
    """A request or a message is small, and so comes in one piece."""
    selector = selectors.DefaultSelector()
    selector.register(listener, selectors.EVENT_READ)
    while True:
        for key, _ in selector.select():
            assert isinstance(peer := key.fileobj, socket.socket)
            if peer is listener:
                selector.register(listener.accept()[0], selectors.EVENT_READ)
                continue
            with contextlib.suppress(ConnectionError):
                if data := peer.recv(4096):
                    peer.send(_answer_upgrade(data) if data.startswith(b"GET ") else data)
                    continue
            selector.unregister(peer)
            peer.close()


def _start_echo_origin(rig: Rig) -> str:
    """In a process of its own, which has its own limit on open files."""
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        process = multiprocessing.get_context("fork").Process(target=_serve_echoes, args=[listener])
        process.start()
        rig.cleanup.callback(process.join)
        rig.cleanup.callback(process.kill)
        return f"127.0.0.1:{listener.getsockname()[1]}"


@dataclass
class _WebSocket:
    tls: ssl.SSLSocket
    awaited: bytes = b""
    sent_at: float = 0
    longest_wait: float = 0


class WebSockets:
    """Each sends one message in a period, at a moment of its own, and compares the echo."""

    def __init__(self, rig: Rig, port: int, count: int) -> None:
        self._port, self._count, self._context = port, count, client_context()
        self._selector = rig.cleanup.enter_context(selectors.DefaultSelector())
        self._open: dict[int, _WebSocket] = {}
        rig.cleanup.callback(self.close)
        self.open_missing()

    def open_missing(self) -> None:
        fields = {**UPGRADE, "Sec-WebSocket-Version": 13, "Sec-WebSocket-Key": "c2l4dGVlbiBieXRlIGtleQ=="}
        for index in set(range(self._count)) - set(self._open):
            plain = socket.create_connection(("127.0.0.1", self._port), 30)
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            tls = self._context.wrap_socket(plain, server_hostname="localhost")
            tls.send(format_request("GET", "/ws", fields))
            if not (head := tls.recv()).startswith(b"HTTP/1.1 101"):
                raise RuntimeError(f"a WebSocket was refused: {head!r}")
            tls.setblocking(False)
            self._open[index] = _WebSocket(tls)
            self._selector.register(tls, selectors.EVENT_READ, index)

    def close(self) -> None:
        for index in list(self._open):
            self._drop(index)

    def _drop(self, index: int) -> None:
        tls = self._open.pop(index).tls
        self._selector.unregister(tls)
        tls.close()

    def _send(self, index: int) -> None:
        if (each := self._open.get(index)) and not each.awaited:
            each.awaited, each.sent_at = b"\x82\xa0" + bytes(4) + os.urandom(32), time.monotonic()
            try:
                each.tls.send(each.awaited)
            except OSError:
                self._drop(index)

    def _receive(self, timeout: float) -> None:
        for key, _ in self._selector.select(timeout):
            each = self._open[key.data]
            try:
                data = each.tls.recv()
            except ssl.SSLWantReadError:
                continue
            except (ConnectionError, ssl.SSLEOFError):
                data = b""
            if not data:
                self._drop(key.data)
            elif data == each.awaited:
                each.awaited = b""
                each.longest_wait = max(each.longest_wait, time.monotonic() - each.sent_at)
            else:
                raise RuntimeError("a WebSocket got wrong bytes")

    def around_kill(self, pid: int, period: float) -> list[float]:
        """Kills the process amid the traffic, and goes on until each has sent a message since. Returns the
        longest wait for an echo on each WebSocket that is still open."""
        for each in self._open.values():
            each.longest_wait = 0
        began, lead_in = time.monotonic(), self._count // 10
        for number in range(lead_in + self._count):
            while (left := began + number * period / self._count - time.monotonic()) > 0:
                self._receive(left)
            if number == lead_in:
                os.kill(pid, signal.SIGKILL)
            self._send(number % self._count)
        deadline = time.monotonic() + 30
        while any(each.awaited for each in self._open.values()):
            if time.monotonic() > deadline:
                raise RuntimeError("a WebSocket has lost a message, and was not reset")
            self._receive(0.1)
        return [each.longest_wait for each in self._open.values()]


def crash(rig: Rig) -> Iterator[Table]:
    """10,000 WebSockets that each send a message every 10 s, while agents and keepers get kill -9"""
    count, period = rig.pick((10_000, 10.0), (1000, 1.0))
    site = rig.lab.run(_start_echo_origin(rig), prefix=rig.pinned)
    site.may_restart = True
    rig.progress(f"opening {count:,} WebSockets")
    sockets, made = WebSockets(rig, site.port, count), []
    victims = [("GAgent", "g1", False), ("DAgent", "d1", False)]
    for label, name, is_keeper in victims + [(f"{label}'s keeper", name, True) for label, name, _ in victims]:
        shares, longest = [], 0.0
        for number in range(1 if is_keeper else rig.pick(5, 2)):
            rig.progress(f"kill {number + 1} of a {label}")
            sockets.open_missing()
            victim = keeper_of(site.pid(name)) if is_keeper else site.pid(name)
            if not victim:
                raise RuntimeError(f"there is no {label} to kill")
            served = sockets.around_kill(victim, period)
            shares.append(100 * sum(wait <= SERVED_WITHIN for wait in served) / count)
            longest = max([longest, *served])
        note = f"{round(count * (1 - min(shares) / 100))} lost or late; longest wait {longest * 1000:.0f} ms"
        made.append(Row(label, min(shares), note, samples=shares))
    title = f"Of {count:,} WebSockets, those that outlive the worst kill -9 and are served within a second"
    targets = [
        Target(f"WebSockets that outlive a {row.label}, %", row.value, 99, at_least=True) for row in made
    ]
    yield Table("crash", title, "%", made, targets)


def _with_and_without(rig: Rig, origin: str) -> list[Server]:
    return [
        candidates.ours(rig, servers=origin),
        candidates.ours(rig, WITHOUT, servers=origin, cluster={"keeper": False}),
    ]


def _memory_each(servers: list[Server], count: int, connect: Callable[[Server, int], object]) -> list[float]:
    """The two differ little, so each reading waits until the agents have trimmed their heaps."""

    def after_opening(more: int) -> list[float]:
        for server in servers:
            connect(server, more)
        time.sleep(TRIM_SECONDS)
        # An HAgent has no keeper and keeps nothing per connection, but its heap varies by more than the rest.
        return [sum(size for part, size in each.memory().items() if part != "HAgent") for each in servers]

    before, after = after_opening(count // 10), after_opening(count)
    return [(later - earlier) / count for earlier, later in zip(before, after, strict=True)]


def keeper(rig: Rig) -> Iterator[Table]:
    """CPU per request and memory per connection, with the keeper and without"""
    servers = _with_and_without(rig, rig.origin)
    loads = {"HTTP/1.1": {"connections": 64}, "HTTP/2": {"connections": 8, "h2_streams": 8}}
    for index, (protocol, load) in enumerate(loads.items(), 1):
        results = cost(rig, servers, **load)
        title = f"CPU per {protocol} request, with and without the keeper"
        target = Target(title, paired_ratio(results[OURS], results[WITHOUT], cpu_each), 1.03)
        yield Table(f"keeper-http{index}", title, "µs", cpu_rows(results), [target])

    count = rig.pick(5000, 500)
    sizes = {
        "HTTP/1.1": _memory_each(
            _with_and_without(rig, rig.origin),
            count,
            lambda server, more: Load(rig, server, connections=more),
        ),
        "WebSocket": _memory_each(
            _with_and_without(rig, _start_echo_origin(rig)),
            count,
            lambda server, more: WebSockets(rig, server.port, more),
        ),
    }
    made, targets = [], []
    for kind, (kept, bare) in sizes.items():
        made += [Row(kind, kept), Row(f"{kind}, keeper = no", bare)]
        targets.append(Target(f"Bytes that the keeper adds to an idle {kind} connection", kept - bare, 200))
    title = f"Memory per idle connection with and without the keeper, at {count:,}"
    yield Table("keeper-memory", title, "bytes", made, targets)


SCENARIOS = [keeper, crash]
