"""The cluster with a router between its GAgent and its DAgent, beside plain TCP on the same way."""

import contextlib
import os
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator

from harness import Message, Peer, Shape, Stream, format_request, tool, wait_until
from harness.tools import CLIENT_ENV

from .candidates import OURS
from .machine import Unavailable, memory_bytes
from .report import Row, Table, Target
from .rig import Rig
from .scale import counted

PLAIN = "plain TCP"
ENDLESS = 1 << 40
BLOCK = bytes(1 << 18)


class Way:
    """Clients run on the GAgent's host and the origin on the DAgent's, so bytes cross the router once."""

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self.cluster = rig.lab.cluster([], network=rig.lab.network(), start=False)
        near, far = self.cluster["g1"].machine, self.cluster["d1"].machine
        assert near and far
        self.near, self.far = near, far
        with far.inside():
            self.origin = rig.lab.origin(host=far.address)
        self.origin.routes.update({"/download": self._send_zeroes, "/upload": self._discard})
        self.moved: list[int] = []  # the size of each piece that the origin has sent or received
        self.cluster.config["backend app"]["server"] = self.origin.address
        self.cluster.start()

    def _send_zeroes(self, peer: Peer, _: Message) -> None:
        peer.send(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % ENDLESS)
        while True:
            peer.send(BLOCK)

    def _discard(self, peer: Peer, _: Message) -> None:
        room = bytearray(len(BLOCK))
        while count := peer.socket.recv_into(room):
            self.moved.append(count)
        peer.close()

    def reshape(self, shape: Shape) -> None:
        """With new links, since a TCP connection remembers the round trip and the rate of the old shape."""
        self.near.shape(shape, self.far)
        self.cluster["g1"].restart()

    def connect(self, name: str) -> Stream:
        with self.near.inside():
            if name == OURS:
                return self.cluster.connect(verify=False)
            return Peer(socket.create_connection((self.origin.host, self.origin.port)))

    @contextlib.contextmanager
    def transfers(self, name: str, count: int, upload: bool = False) -> Iterator[Callable[[], int]]:
        """Runs endless transfers, and yields a function that tells how many bytes have arrived so far."""
        base = self.cluster.url("") if name == OURS else f"http://{self.origin.address}"
        command = [*self.near.prefix, tool("curl"), "-sk", "--http1.1", "-o", os.devnull]
        command += ["-H", "Expect:", "-T", "/dev/zero", f"{base}/upload"] if upload else [f"{base}/download"]
        clients = [subprocess.Popen(command, env={**os.environ, **CLIENT_ENV}) for _ in range(count)]

        def written(pid: int) -> int:
            with open(f"/proc/{pid}/io") as counts:
                return int(dict(line.split(": ") for line in counts)["wchar"])

        try:
            yield lambda: sum(self.moved) if upload else sum(written(client.pid) for client in clients)
            if any(client.poll() is not None for client in clients):
                raise RuntimeError(f"a transfer through {name} broke off")
        finally:
            for client in clients:
                client.kill()
                client.wait()


def _in_turns(rig: Rig, measure: Callable[[str], tuple[float, float]]) -> list[Row]:
    """`measure` yields the figure, and the rate of the transfers in MB/s."""
    results: dict[str, list[tuple[float, float]]] = {OURS: [], PLAIN: []}
    for number in range(rig.pick(3, 1)):
        rig.progress(f"round {number + 1}")
        for name, samples in results.items():
            samples.append(measure(name))
    rows = []
    for name, samples in results.items():
        figures, rates = (list(column) for column in zip(*samples, strict=True))
        note = "" if figures == rates else f"downloads {statistics.median(rates):.1f} MB/s"
        rows.append(Row(name, statistics.median(figures), note, name == OURS, samples=figures))
    return rows


def _ratio(rows: list[Row]) -> float:
    return statistics.median(a / b for a, b in zip(rows[0].samples, rows[1].samples, strict=True))


def _beside_downloads(way: Way, name: str, title: str, shape: Shape, downloads: int, bound: float) -> Table:
    def measure(candidate: str) -> tuple[float, float]:
        with way.connect(candidate) as client, way.transfers(candidate, downloads) as arrived:
            time.sleep(way.rig.pick(1.5, 1))
            times, began, before = [], time.monotonic(), arrived()
            while (sent := time.monotonic()) < began + way.rig.pick(3, 1):
                assert len(client.get("/bytes/1024").body) == 1024
                times.append((time.monotonic() - sent) * 1000)
                time.sleep(0.02)
            return statistics.median(times), (arrived() - before) / (time.monotonic() - began) / 1e6

    way.reshape(shape)
    rows = _in_turns(way.rig, measure)
    title = f"A 1 KiB request beside {downloads} downloads, {title}"
    return Table(name, title, "ms, median", rows, [Target(f"{title}, to {PLAIN}", _ratio(rows), bound)])


def _one_transfer(way: Way, kind: str) -> Table:
    def measure(candidate: str) -> tuple[float, float]:
        with way.transfers(candidate, 1, upload=kind == "upload") as arrived:
            time.sleep(1)
            began, before = time.monotonic(), arrived()
            time.sleep(way.rig.pick(2, 1))
            rate = (arrived() - before) / (time.monotonic() - began) / 1e6
        return rate, rate

    way.reshape(Shape(round_trip_ms=20, megabits=1000, queue_bytes=4 << 20))
    rows = _in_turns(way.rig, measure)
    title = f"One {kind} at 1 Gbit/s and a round trip of 20 ms"
    target = Target(f"{title}, to {PLAIN}", _ratio(rows), 0.8, at_least=True)
    return Table(f"network-{kind}", title, "MB/s", rows, [target])


def _stalled_readers(rig: Rig) -> Table:
    cluster, count = rig.lab.cluster(rig.lab.origin()), 200
    clients = [cluster.connect(verify=False) for _ in range(count)]
    before = {agent: memory_bytes(agent.pid) for agent in cluster.agents}
    for client in clients:
        client.send(format_request("GET", f"/bytes/{ENDLESS}"))
    readings = [0.0]

    def settled() -> bool:
        time.sleep(1)
        readings.append(cluster["g1"].metrics()("cssl_buffered_bytes"))
        return readings[-1] == readings[-2] > 0

    wait_until(settled, "all clients to stall")
    parts = {agent.role: (memory_bytes(agent.pid) - before[agent]) / count / 1024 for agent in cluster.agents}
    each = sum(parts.values())
    cluster.close_clients()
    title = f"{count} clients that stop reading"
    row = Row(OURS, each, f"{readings[-1] / count / 1024:.0f} KiB of it is data", parts=parts)
    unit = "KiB of resident memory each, over all agents"
    return Table("network-stalled", title, unit, [row], [Target(f"{title}, KiB each", each, 128)])


def _forming(rig: Rig) -> Table:
    each, workers = rig.pick((6, 16), (2, 4))
    counts = {"gagents": each, "hagents": each, "dagents": each}
    cluster = rig.lab.cluster(rig.origin, workers=workers, start=False, **counts)  # type: ignore[arg-type]
    hogs = [rig.helper(["sh", "-c", "while :; do :; done"]) for _ in rig.cores]
    began = time.monotonic()
    for agent in cluster.agents:
        agent.start(wait=False)
    for agent in cluster.agents:
        agent.process.wait_for_notification("READY")

    def formed() -> bool:
        time.sleep(0.5)
        return all(agent.metrics()("cssl_links_down") == 0 for agent in cluster.agents)

    wait_until(formed, "all links to open", timeout=60)
    seconds, lost = time.monotonic() - began, cluster.metrics()("cssl_links_lost_total")
    for hog in hogs:
        hog.kill()
    title = f"{counted(3 * each, 'agent')} with {workers} workers each start on busy CPUs"
    row = Row(OURS, seconds, f"{lost:.0f} links lost on the way")
    return Table("network-forming", title, "seconds until all links are open", [row])


def network(rig: Rig) -> Iterator[Table]:
    """delay, loss and a rate limit between the GAgent and the DAgent, beside plain TCP"""
    if os.geteuid() != 0 or not os.path.exists("/dev/net/tun"):
        raise Unavailable("the network lab needs root and /dev/net/tun")
    os.sched_setaffinity(0, rig.cores)  # the router alone can fill a core, so nothing is pinned
    way = Way(rig)
    yield _beside_downloads(way, "network-rate", "at 100 Mbit/s", Shape(megabits=100), 16, 2)
    lossy = Shape(round_trip_ms=10, loss=0.01)
    yield _beside_downloads(way, "network-loss", "with a round trip of 10 ms and 1% loss", lossy, 4, 3)
    yield _one_transfer(way, "download")
    yield _one_transfer(way, "upload")
    yield _stalled_readers(rig)
    yield _forming(rig)
