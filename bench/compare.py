"""What open connections cost, beside the peers on one core. A function's docstring is its help text."""

import time
from collections.abc import Iterator
from typing import Any

from . import candidates
from .builds import AWSLC
from .candidates import OURS
from .figures import against_best, against_peers, cost, cpu_each, cpu_rows, rows
from .measure import Load, Parts, Slice, difference, paired_ratio
from .report import Row, Table, Target
from .rig import SIZES, Rig, Server

OVER_TCP = f"{OURS}, TCP links"


def _ours(rig: Rig, mode: str = "http") -> list[Server]:
    """The HAgent's library makes no difference to an open connection."""
    over_tcp, _ = candidates.cluster(rig, OVER_TCP, listener={"mode": mode})
    return [*candidates.all_ours(rig, without=[AWSLC], mode=mode), over_tcp]


def request(rig: Rig) -> Iterator[Table]:
    """CPU per kept-alive 1 KiB request"""
    results = cost(rig, [*_ours(rig), *candidates.http_peers(rig)], connections=64)
    title = "CPU per kept-alive 1 KiB request"
    yield Table("request", title, "µs", cpu_rows(results), against_peers(title, results, {OURS: 0.75}))


def routes(rig: Rig) -> Iterator[Table]:
    """the same with 1,000 routes by path"""
    sections = {f"route r{index}": {"path": f"/p{index}", "backend": "app"} for index in range(999)}
    sections["route hit"] = {"path": "/1k", "backend": "app"}
    routed = candidates.ours(rig, f"{OURS}, 1,000 routes", sections=sections)
    results = cost(rig, [candidates.ours(rig), routed], connections=64)
    title = "CPU per request with 1,000 path routes"
    target = Target(f"{title}, to none", paired_ratio(results[routed.name], results[OURS], cpu_each), 1.05)
    yield Table("routes", title, "µs", cpu_rows(results), [target])


def tcp(rig: Rig) -> Iterator[Table]:
    """the same in tcp mode"""
    results = cost(rig, [*_ours(rig, "tcp"), *candidates.tcp_peers(rig)], connections=64)
    title = "CPU per 1 KiB request in tcp mode"
    yield Table("tcp", title, "µs", cpu_rows(results), against_peers(title, results, {OURS: 1.0}))


def http2(rig: Rig) -> Iterator[Table]:
    """CPU per HTTP/2 request"""
    results = cost(rig, [*_ours(rig), *candidates.http_peers(rig)], connections=8, h2_streams=8)
    title = "CPU per 1 KiB HTTP/2 request"
    yield Table("http2", title, "µs", cpu_rows(results), against_peers(title, results, {OURS: 0.85}))


def bulk(rig: Rig) -> Iterator[Table]:
    """CPU per GiB down and up, on one host and over TCP links"""
    sealed, _ = candidates.cluster(rig, f"{OVER_TCP}, seal_data = yes", cluster={"seal_data": True})
    large_buffers = [
        candidates.haproxy(rig, mode=mode, note="256 KiB buffers", tuning="tune.bufsize 262144")
        for mode in ("http", "tcp")
    ]
    servers = [*_ours(rig), sealed, *candidates.peers(rig), *large_buffers]
    milliseconds_per_gib = 1000 * (1 << 30) / SIZES["1m"]
    loads: dict[str, dict[str, Any]] = {
        "download": {"body": "1m"},
        "upload": {"path": "/upload", "upload": rig.files / "1m"},
    }
    bounds = {"download": {OURS: 0.65, OVER_TCP: 1.0}, "upload": {OURS: 1.0, OVER_TCP: 1.25}}
    for name, load in loads.items():
        results = cost(rig, servers, connections=8, **load)
        title = f"CPU per GiB of {name}"
        targets = against_peers(title, results, bounds[name])
        yield Table(name, title, "ms", cpu_rows(results, milliseconds_per_gib), targets)


def latency(rig: Rig) -> Iterator[Table]:
    """latency of one request on an otherwise idle system"""
    results = cost(rig, [candidates.ours(rig), *candidates.peers(rig)], connections=1, rate=250)

    def median(result: Slice) -> float:
        return result.latency_ms(50)

    title = "Median latency of a lone request"
    yield Table(
        "latency", title, "ms", rows(results, median), [against_best(title, results, 1.3, figure=median)]
    )


def _memory_each(rig: Rig, server: Server, count: int, wait: float = 0.5, **load: Any) -> Parts:
    """The growth from `count` more connections that have each made one request, after a warm-up."""
    rig.progress(server.name)
    Load(rig, server, connections=64, **load).run(0.1)
    before = server.memory()
    Load(rig, server, connections=count, **load)
    time.sleep(wait)
    return {part: grown / count for part, grown in difference(server.memory(), before).items()}


def memory(rig: Rig) -> Iterator[Table]:
    """memory per idle connection, and per standby copy"""
    count = rig.pick(5000, 500)
    servers = [candidates.ours(rig), candidates.ours(rig, f"{OURS}, two DAgents", dagents=2)]
    made = []
    for server in (*servers, *candidates.peers(rig)):
        parts = _memory_each(rig, server, count)
        made.append(Row(server.name, sum(parts.values()), ours=server in servers, parts=parts))
    standby = made[1].parts["DAgent"] - made[0].parts["DAgent"]
    targets = [
        Target("Bytes per idle connection", made[0].value, 2048),
        Target("Bytes per standby copy", standby, 400),
    ]
    yield Table("memory", f"Memory per idle connection, at {count:,}", "bytes", made, targets)

    made = []
    for server in (candidates.ours(rig), candidates.nginx(rig), candidates.haproxy(rig)):
        parts = _memory_each(rig, server, count, wait=2, h2_streams=1)  # a checkpoint's base follows in 1 s
        made.append(Row(server.name, sum(parts.values()), ours=server.name == OURS, parts=parts))
    targets = [Target("Bytes per idle HTTP/2 connection", made[0].value, 10 * 1024)]
    yield Table("memory-http2", f"Memory per idle HTTP/2 connection, at {count:,}", "bytes", made, targets)


SCENARIOS = [request, routes, tcp, http2, bulk, latency, memory]
