"""What a handshake costs, and what it costs other clients. A function's docstring is its help text."""

import statistics
import sys
from collections.abc import Iterator
from typing import Any

from harness import BUILD, tool

from . import candidates
from .builds import AWSLC
from .candidates import OURS
from .figures import Results, against_best, against_peers, cost, cpu_rows, rate, rows
from .machine import Unavailable
from .measure import Beside, Load, Slice, interleave, paired_ratio
from .report import Table, Target, number
from .rig import Rig

OURS_AWSLC = f"{OURS}, {AWSLC}"
FULL: dict[str, Any] = {"handshakes": "full", "client": "light"}
POST_QUANTUM = "X25519MLKEM768"


def _handshakes(
    rig: Rig, name: str, title: str, bounds: dict[str, float], key: str = "ecdsa", **load: Any
) -> tuple[Table, Results]:
    sites = load.pop("sites", 1)
    servers = [*candidates.all_ours(rig, key=key, sites=sites), *candidates.peers(rig, key, sites)]
    results = cost(rig, servers, connections=32, **{**FULL, **load})
    return Table(name, title, "µs", cpu_rows(results), against_peers(title, results, bounds)), results


def ecdsa(rig: Rig) -> Iterator[Table]:
    """CPU per full handshake with a P-256 certificate"""
    table, results = _handshakes(rig, "ecdsa", "CPU per full ECDSA handshake", {OURS: 1.0, OURS_AWSLC: 0.55})

    def gagent(result: Slice) -> float:
        return result.cpu["GAgent"] / result.completed

    table.targets.append(against_best("The GAgent's own part of that", results, 0.25, our_figure=gagent))
    yield table


def unsaturated(rig: Rig) -> Iterator[Table]:
    """the same from libssl's client, which is too slow to keep a server busy"""
    yield _handshakes(rig, "unsaturated", "CPU per full ECDSA handshake, not saturated", {}, client="libssl")[
        0
    ]


def sni(rig: Rig) -> Iterator[Table]:
    """the same with one of 20 certificates chosen by name"""
    yield _handshakes(rig, "sni", "CPU per full ECDSA handshake, by name", {}, sites=20)[0]


def rsa(rig: Rig) -> Iterator[Table]:
    """CPU per full handshake with an RSA-2048 certificate"""
    yield _handshakes(rig, "rsa", "CPU per full RSA-2048 handshake", {OURS: 1.0, OURS_AWSLC: 0.85}, "rsa")[0]


def resumed(rig: Rig) -> Iterator[Table]:
    """CPU per resumed handshake"""
    bounds = {OURS: 1.0, OURS_AWSLC: 0.55}
    yield _handshakes(rig, "resumed", "CPU per resumed handshake", bounds, handshakes="resumed")[0]


def mlkem(rig: Rig) -> Iterator[Table]:
    """CPU per full ECDSA handshake with ML-KEM, for each build that has it and each --nginx"""
    servers = candidates.all_ours(rig)
    servers += [candidates.nginx(rig, build=build, group=POST_QUANTUM) for build in rig.builds.nginx]
    options: dict[str, Any] = {"handshakes": "full", "group": POST_QUANTUM}
    programs = [folder / "tools/cssl-load" for folder in (BUILD, *rig.builds.cssl.values())]
    able = [
        (program, server)
        for server in servers
        for program in filter(lambda each: each.exists(), programs)
        if Load.works(rig, server, program, **options)
    ]
    if not able:
        raise Unavailable("no build of the load generator has ML-KEM; name one on OpenSSL 3.5 with --cssl")
    client = able[0][0]
    results = cost(
        rig, [server for each, server in able if each == client], program=client, connections=32, **options
    )
    yield Table("mlkem", "CPU per full ECDSA handshake with ML-KEM", "µs", cpu_rows(results))


def _background_rate(works: list[Beside], name: str) -> str:
    (work,) = (work for work in works if work.server.name == name)
    return number(statistics.median(result.rate for result in work.background_slices[1:]))


def _storm(rig: Rig, key: str, name: str, title: str, bound: float) -> Table:
    gives_way = [tool("chrt"), "--idle", 0]  # or the clients that time requests would wait for the storm's
    ours = candidates.all_ours(rig, key=key, without=set(rig.builds.cssl) - {AWSLC})
    limited = candidates.haproxy(rig, key, note="maxsslrate 500", tuning="maxsslrate 500")
    haproxies = [candidates.haproxy(rig, key, build=build) for build in ("", *rig.builds.haproxy)]
    works = [
        Beside(
            Load(rig, server, connections=64, rate=250),
            Load(rig, server, prefix=gives_way, connections=256, **FULL),
        )
        for server in (*ours, candidates.nginx(rig, key), *haproxies, limited)
    ]
    results = interleave(rig, works, rig.pick(5, 1), rig.pick(1.2, 1))

    def p99(result: Slice) -> float:
        return result.latency_ms(99)

    def note(server: str) -> str:
        p50, p90 = (statistics.median(each.latency_ms(p) for each in results[server]) for p in (50, 90))
        return f"p50 {number(p50)} ms, p90 {number(p90)} ms; {_background_rate(works, server)} handshakes/s"

    targets = [
        Target(f"{title}: {each} to HAProxy", paired_ratio(results[each], results["HAProxy"], p99), bound)
        for each in (OURS, OURS_AWSLC)
        if each in results
    ]
    return Table(name, title, "ms", rows(results, p99, note), targets)


def storm(rig: Rig) -> Iterator[Table]:
    """latency of established connections while 256 clients repeat full RSA handshakes"""
    yield _storm(rig, "rsa", "storm", "p99 latency in an RSA storm", 0.35)


def storm_ecdsa(rig: Rig) -> Iterator[Table]:
    """the same with ECDSA"""
    yield _storm(rig, "ecdsa", "storm-ecdsa", "p99 latency in an ECDSA storm", 0.35)


def _keep_core_busy(rig: Rig) -> None:
    rig.helper([*rig.pinned, sys.executable, "-c", "while True: pass"])


def busy_rsa(rig: Rig) -> Iterator[Table]:
    """the RSA storm while another process wants all of the server's core"""
    _keep_core_busy(rig)
    yield _storm(rig, "rsa", "busy-rsa", "p99 latency in an RSA storm on a busy host", 1.0)


def busy_ecdsa(rig: Rig) -> Iterator[Table]:
    """the same with ECDSA"""
    _keep_core_busy(rig)
    yield _storm(rig, "ecdsa", "busy-ecdsa", "p99 latency in an ECDSA storm on a busy host", 1.0)


def beside(rig: Rig) -> Iterator[Table]:
    """full RSA handshakes per second beside saturating downloads"""
    works = [
        Beside(Load(rig, server, connections=32, **FULL), Load(rig, server, "1m", connections=8))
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


SCENARIOS = [ecdsa, unsaturated, sni, rsa, resumed, mlkem, storm, storm_ecdsa, busy_rsa, busy_ecdsa, beside]
