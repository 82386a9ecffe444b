"""The scenarios that put C-SSL beside its peers on one core. A function's docstring is its help text."""

import statistics
import time
from collections.abc import Iterator
from typing import Any

from harness import tool

from . import candidates
from .candidates import OURS
from .figures import Results, against_best, cpu_each, cpu_rows, rate, rows
from .measure import Beside, Load, Parts, Slice, difference, interleave, paired_ratio
from .report import Row, Table, Target, number
from .rig import SIZES, Rig, Server

OURS_TCP = f"{OURS} tcp"


def _cost(rig: Rig, servers: list[Server], **load: Any) -> Results:
    return interleave(rig, [Load(rig, server, **load) for server in servers], rig.pick(12, 2), 0.25)


def _handshakes(rig: Rig, name: str, title: str, key: str, kind: str) -> tuple[Table, Results]:
    servers = [candidates.ours(rig, key=key), *candidates.peers(rig, key)]
    results = _cost(rig, servers, handshakes=kind, connections=32)
    return Table(name, title, "µs", cpu_rows(results), [against_best(title, results, 1.0)]), results


def ecdsa(rig: Rig) -> Iterator[Table]:
    """CPU per full handshake with a P-256 certificate"""
    table, results = _handshakes(rig, "ecdsa", "CPU per full ECDSA handshake", "ecdsa", "full")

    def gagent(result: Slice) -> float:
        return result.cpu["GAgent"] / result.completed

    table.targets.append(against_best("The GAgent's own part of that", results, 0.25, our_figure=gagent))
    yield table


def rsa(rig: Rig) -> Iterator[Table]:
    """CPU per full handshake with an RSA-2048 certificate"""
    yield _handshakes(rig, "rsa", "CPU per full RSA-2048 handshake", "rsa", "full")[0]


def resumed(rig: Rig) -> Iterator[Table]:
    """CPU per resumed handshake"""
    yield _handshakes(rig, "resumed", "CPU per resumed handshake", "ecdsa", "resumed")[0]


def request(rig: Rig) -> Iterator[Table]:
    """CPU per kept-alive 1 KiB request"""
    results = _cost(
        rig, [candidates.ours(rig), candidates.nginx(rig), candidates.haproxy(rig)], connections=64
    )
    title = "CPU per kept-alive 1 KiB request"
    yield Table("request", title, "µs", cpu_rows(results), [against_best(title, results, 1.0)])


def routes(rig: Rig) -> Iterator[Table]:
    """the same with 1,000 routes by path"""
    sections = {f"route r{index}": {"path": f"/p{index}", "backend": "app"} for index in range(999)}
    sections["route hit"] = {"path": "/1k", "backend": "app"}
    routed = candidates.ours(rig, f"{OURS}, 1,000 routes", sections=sections)
    results = _cost(rig, [candidates.ours(rig), routed], connections=64)
    title = "CPU per request with 1,000 path routes"
    target = Target(f"{title}, to none", paired_ratio(results[routed.name], results[OURS], cpu_each), 1.05)
    yield Table("routes", title, "µs", cpu_rows(results), [target])


def tcp(rig: Rig) -> Iterator[Table]:
    """the same in tcp mode"""
    servers = [
        candidates.ours(rig, OURS_TCP, mode="tcp"),
        candidates.haproxy(rig, mode="tcp"),
        candidates.hitch(rig),
    ]
    results = _cost(rig, servers, connections=64)
    title = "CPU per 1 KiB request in tcp mode"
    yield Table("tcp", title, "µs", cpu_rows(results), [against_best(title, results, 1.1, OURS_TCP)])


def http2(rig: Rig) -> Iterator[Table]:
    """CPU per HTTP/2 request"""
    servers = [candidates.ours(rig), candidates.nginx(rig), candidates.haproxy(rig)]
    results = _cost(rig, servers, connections=8, h2_streams=8)
    title = "CPU per 1 KiB HTTP/2 request"
    yield Table("http2", title, "µs", cpu_rows(results), [against_best(title, results, 1.1)])


def bulk(rig: Rig) -> Iterator[Table]:
    """CPU per GiB down and up, on one host and over TCP links"""
    unsealed, _ = candidates.cluster(rig, f"{OURS}, TCP links, seal_data = no", cluster={"seal_data": False})
    default, _ = candidates.cluster(rig, f"{OURS}, TCP links, seal_data = auto")
    sealed, _ = candidates.cluster(rig, f"{OURS}, TCP links, seal_data = yes", cluster={"seal_data": True})
    servers = [candidates.ours(rig), default, unsealed, sealed, *candidates.peers(rig)]
    milliseconds_per_gib = 1000 * (1 << 30) / SIZES["1m"]
    loads: dict[str, dict[str, Any]] = {
        "download": {"body": "1m"},
        "upload": {"path": "/upload", "upload": rig.files / "1m"},
    }
    for name, load in loads.items():
        results = _cost(rig, servers, connections=8, **load)
        title = f"CPU per GiB of {name}"
        targets = [
            against_best(title, results, 0.75),
            against_best(
                f"{title} over TCP links", results, 1.15 if name == "download" else 1.3, default.name
            ),
            against_best(f"{title} over TCP links, unsealed", results, 1.1, unsealed.name),
            against_best(f"{title} over TCP links, sealed", results, 1.6, sealed.name),
        ]
        yield Table(name, title, "ms", cpu_rows(results, milliseconds_per_gib), targets)


def _background_rate(works: list[Beside], name: str) -> str:
    (work,) = (work for work in works if work.server.name == name)
    return number(statistics.median(result.rate for result in work.background_slices[1:]))


def storm(rig: Rig) -> Iterator[Table]:
    """latency of established connections while 256 clients repeat full RSA handshakes"""
    gives_way = [tool("chrt"), "--idle", 0]  # or the clients that time requests would wait for the storm's
    works = [
        Beside(
            Load(rig, server, connections=64, rate=250),
            Load(rig, server, prefix=gives_way, handshakes="full", connections=256),
        )
        for server in (
            candidates.ours(rig, key="rsa"),
            candidates.nginx(rig, "rsa"),
            candidates.haproxy(rig, "rsa"),
            candidates.hitch(rig, "rsa"),
        )
    ]
    results = interleave(rig, works, rig.pick(5, 1), rig.pick(2, 1))

    def p99(result: Slice) -> float:
        return result.latency_ms(99)

    def note(name: str) -> str:
        median = statistics.median(result.latency_ms(50) for result in results[name])
        return f"p50 {number(median)} ms; {_background_rate(works, name)} handshakes/s"

    title = "p99 latency during a handshake storm"
    target = Target(f"{title}, to HAProxy", paired_ratio(results[OURS], results["HAProxy"], p99), 0.5)
    yield Table("storm", title, "ms", rows(results, p99, note), [target])


def beside(rig: Rig) -> Iterator[Table]:
    """full RSA handshakes per second beside saturating downloads"""
    works = [
        Beside(Load(rig, server, handshakes="full", connections=32), Load(rig, server, "1m", connections=8))
        for server in (
            candidates.ours(rig, key="rsa"),
            candidates.nginx(rig, "rsa"),
            candidates.haproxy(rig, "rsa"),
        )
    ]
    results = interleave(rig, works, rig.pick(4, 1), 2)
    title = "RSA handshakes beside saturating downloads"
    ratio = paired_ratio(results[OURS], results["HAProxy"], rate)
    made = rows(results, rate, lambda name: f"beside {_background_rate(works, name)} MiB/s")
    yield Table("beside", title, "handshakes/s", made, [Target(f"{title}, to HAProxy", ratio, 0.8, True)])


def latency(rig: Rig) -> Iterator[Table]:
    """latency of one request on an otherwise idle system"""
    results = _cost(rig, [candidates.ours(rig), *candidates.peers(rig)], connections=1, rate=250)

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


SCENARIOS = [ecdsa, rsa, resumed, request, routes, tcp, http2, bulk, storm, beside, latency, memory]
