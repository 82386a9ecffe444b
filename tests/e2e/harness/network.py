"""Hosts in network namespaces, joined by a router that adds delay, loss, a rate limit and partitions.

The test's own process is on the network too. It needs root, and bench/router is the router's source.
"""

import contextlib
import ctypes
import fcntl
import os
import subprocess
import unittest
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from .ports import claim, open_lock_file
from .tools import BUILD, run, tool


@contextlib.contextmanager
def addresses_held(steady: bool) -> Iterator[None]:
    """A network changes the machine's addresses, and Chromium then aborts its requests; they take turns."""
    with open(open_lock_file("addresses")) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if steady else fcntl.LOCK_SH)
        yield


def _ip(namespace: str | None, *commands: str) -> None:
    run("ip", *(["-n", namespace] if namespace else []), "-batch", "-", stdin="\n".join(commands).encode())


def _enter_namespace(descriptor: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(descriptor, 0) != 0:
        raise OSError(ctypes.get_errno(), "cannot enter a network namespace")


@dataclass(frozen=True)
class Shape:
    """The way between two hosts. Loss and the rate limit apply to each direction."""

    round_trip_ms: float = 0
    loss: float = 0  # the share of packets that are dropped
    megabits: float = 0  # per second; 0 is no limit
    queue_bytes: int = 256 * 1024  # in front of the rate limit; a packet that finds it full is dropped


@dataclass(frozen=True)
class Host:
    network: "Network"
    number: int
    namespace: str | None  # None for the test's own process

    @property
    def address(self) -> str:
        return f"{self.network.subnet}.{self.number}"

    @property
    def prefix(self) -> list[str]:
        """What to put before a command to run it on this host."""
        return [tool("ip"), "netns", "exec", self.namespace] if self.namespace else []

    @contextlib.contextmanager
    def inside(self) -> Iterator[None]:
        """Sockets and processes that this thread makes meanwhile are on this host, and stay there."""
        with open("/proc/thread-self/ns/net") as home, open(f"/run/netns/{self.namespace}") as here:
            _enter_namespace(here.fileno())
            try:
                yield
            finally:
                _enter_namespace(home.fileno())

    def _others(self, others: tuple["Host", ...]) -> list["Host"]:
        return [host for host in others or (self.network.own, *self.network.hosts) if host != self]

    def shape(self, shape: Shape, *others: "Host") -> None:
        """Shapes the ways to those hosts, or, given none, to everyone."""
        for other in self._others(others):
            self.network.set_way(self, other, shape=shape)

    def cut_off(self, *others: "Host") -> None:
        """Silently drops all packets to and from those hosts, or, given none, everyone."""
        for other in self._others(others):
            self.network.set_way(self, other, cut=True)

    def heal(self, *others: "Host") -> None:
        """Undoes `cut_off`; the ways keep their shapes."""
        for other in self._others(others):
            self.network.set_way(self, other, cut=False)


class Network:
    """`address` is the test's own: backends must listen there for the hosts to reach them."""

    def __init__(self, router: Path = BUILD / "tools" / "cssl-router") -> None:
        if not os.path.exists("/dev/net/tun"):
            raise unittest.SkipTest("needs /dev/net/tun; give the container --device /dev/net/tun")
        number = claim(range(256))
        self._name = f"cssl-test{number}"
        self.subnet = f"198.18.{number}"  # reserved for tests by RFC 2544
        self.hosts: list[Host] = []
        self._ways: dict[frozenset[Host], tuple[Shape, bool]] = {}
        self._delete_namespaces()  # a run that was killed may have left this number's behind
        self._router = subprocess.Popen([router], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.own = self._plug(Host(self, 1, None))
        self.address = self.own.address

    def _command(self, *words: object) -> None:
        assert self._router.stdin and self._router.stdout
        self._router.stdin.write(" ".join(map(str, words)).encode() + b"\n")
        assert self._router.stdout.readline() == b"ok\n", f"the router refused {words}"

    def _plug(self, host: Host) -> Host:
        device = f"{self._name}-{host.number}"
        self._command("host", device, host.number)
        if host.namespace:
            _ip(None, f"netns add {host.namespace}", f"link set {device} netns {host.namespace}")
            _ip(host.namespace, "link set lo up")
        # With a short device queue, a router that waits for the CPU would lose packets unasked.
        _ip(
            host.namespace,
            f"address add {host.address}/24 dev {device}",
            f"link set {device} txqueuelen 20000 up",
        )
        return host

    def add_host(self) -> Host:
        number = len(self.hosts) + 2
        self.hosts.append(self._plug(Host(self, number, f"{self._name}-{number}")))
        return self.hosts[-1]

    def set_way(self, one: Host, other: Host, shape: Shape | None = None, cut: bool | None = None) -> None:
        pair = frozenset((one, other))
        old_shape, was_cut = self._ways.get(pair, (Shape(), False))
        shape, cut = self._ways[pair] = (shape or old_shape, was_cut if cut is None else cut)
        way = replace(shape, loss=1) if cut else shape
        figures = (way.round_trip_ms * 500, way.loss * 1e6, way.megabits * 1e6, way.queue_bytes)
        for source, target in ((one, other), (other, one)):
            self._command("path", source.number, target.number, *map(round, figures))

    def _delete_namespaces(self) -> None:
        for line in run("ip", "netns", "list").stdout.splitlines():
            if (name := line.split()[0]).startswith(f"{self._name}-"):
                _ip(None, f"netns delete {name}")

    def close(self) -> None:
        self._router.communicate()  # its devices end with it
        self._delete_namespaces()
