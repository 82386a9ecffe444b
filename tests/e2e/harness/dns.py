"""A name server on loopback, and a network of the test's own in which it can be the system's."""

import contextlib
import ctypes
import ipaddress
import os
import socket
import struct
import threading
from collections.abc import Iterator
from pathlib import Path

from .servers import Peer, RawServer
from .tools import run

_TYPE_OF_VERSION = {4: 1, 6: 28}
_SERVER_FAILURE, _NO_SUCH_NAME, _TRUNCATED = 2, 3, 0x200
_CLONE_NEWNET = 0x40000000


@contextlib.contextmanager
def loopback_only() -> Iterator[None]:
    """Puts this thread, and all that it starts, in a new network namespace. It needs root."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as outside:
        assert libc.unshare(_CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        try:
            run("ip", "link", "set", "lo", "up")
            yield
        finally:
            assert libc.setns(outside.fileno(), _CLONE_NEWNET) == 0


def with_system_files(resolv_conf: Path, hosts: Path) -> list[object]:
    """What to put before a command, so that it alone sees these two files in /etc."""
    script = 'mount --bind "$1" /etc/resolv.conf && mount --bind "$2" /etc/hosts && shift 2 && exec "$@"'
    return ["unshare", "--mount", "--propagation=private", "sh", "-c", script, "sh", resolv_conf, hosts]


class NameServer:
    """Answers A and AAAA questions from `names`, in lower case. A name whose value is None fails.

    `silent` stops answers, `delay` holds them for some seconds, `failing_versions` fails the questions
    for IPv4 or IPv6, and `referral` ("bare" or "glued") answers each with the name of another server.
    """

    def __init__(
        self, names: dict[str, list[str] | None], host: str = "127.0.0.1", port: int | None = None
    ) -> None:
        self.names = names
        self.silent, self.delay, self.referral = False, 0.0, ""
        self.failing_versions: list[int] = []
        self.questions: list[str] = []
        self.source_ports: set[int] = set()
        self._socket = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM)
        self._tcp = RawServer(self._converse, host, port)
        self._socket.bind((self._tcp.host, self._tcp.port))
        self.address = self._tcp.address
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        while True:
            query, peer = self._socket.recvfrom(512)
            if not query:
                return
            self.source_ports.add(peer[1])
            answer = self._answer(query, 512)
            if self.delay:
                threading.Timer(self.delay, self._send, [answer, peer]).start()
            elif not self.silent:
                self._send(answer, peer)

    def _send(self, answer: bytes, peer: tuple[str, int]) -> None:
        with contextlib.suppress(OSError):
            self._socket.sendto(answer, peer)

    def _converse(self, peer: Peer) -> None:
        answer = self._answer(peer.read_exactly(int.from_bytes(peer.read_exactly(2), "big")), 65535)
        peer.send(len(answer).to_bytes(2, "big") + answer)

    def _answer(self, query: bytes, limit: int) -> bytes:  # RFC 1035, 4.1
        labels, at = [], 12
        while length := query[at]:
            labels.append(query[at + 1 : at + 1 + length].decode())
            at += 1 + length
        name, kind = ".".join(labels).lower(), int.from_bytes(query[at + 1 : at + 3], "big")
        self.questions.append(name)
        question = query[12 : at + 5].lower()
        if self.referral:  # RFC 2308, 2.2
            glue = [struct.pack("!HHHIH4B", 0xC00C, 1, 1, 1, 4, 127, 0, 0, 99)] * (self.referral == "glued")
            authority = struct.pack("!HHHIHH", 0xC00C, 2, 1, 1, 2, 0xC00C)
            header = query[:2] + struct.pack("!HHHHH", 0x8100, 1, 0, 1, len(glue))
            return b"".join([header, question, authority, *glue])
        failing = kind in map(_TYPE_OF_VERSION.get, self.failing_versions)
        listed = None if failing else self.names.get(name)
        code = _NO_SUCH_NAME if name not in self.names else _SERVER_FAILURE if listed is None else 0
        records = [
            struct.pack("!HHHIH", 0xC00C, kind, 1, 1, len(ip.packed)) + ip.packed
            for ip in map(ipaddress.ip_address, listed or [])
            if _TYPE_OF_VERSION[ip.version] == kind
        ]
        if at + 5 + sum(map(len, records)) > limit:
            code, records = _TRUNCATED, []
        header = query[:2] + struct.pack("!HHHHH", 0x8180 | code, 1, len(records), 0, 0)
        return header + question + b"".join(records)

    def close(self) -> None:
        self._socket.sendto(b"", self._socket.getsockname())
        self._thread.join()
        self._socket.close()
        self._tcp.stop()
