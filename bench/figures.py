"""Turns slices into the rows and targets of a table."""

import statistics
from collections.abc import Callable
from typing import Any

from .candidates import OURS, is_stock
from .measure import Load, Slice, interleave, paired_ratio
from .report import Row, Target
from .rig import Rig, Server

Results = dict[str, list[Slice]]
Figure = Callable[[Slice], float]

MICROSECONDS = 1e6


def cost(rig: Rig, servers: list[Server], **load: Any) -> Results:
    return interleave(rig, [Load(rig, server, **load) for server in servers], rig.pick(12, 2), 0.25)


def cpu_each(result: Slice) -> float:
    return result.cpu_each


def rate(result: Slice) -> float:
    return result.rate


def throughput(result: Slice) -> float:
    return result.throughput


def row(label: str, slices: list[Slice], figure: Figure, note: str = "", ours: bool = True) -> Row:
    samples = [figure(result) for result in slices]
    return Row(label, statistics.median(samples), note, ours, samples=samples)


def rows(results: Results, figure: Figure, note: Callable[[str], str] = lambda _: "") -> list[Row]:
    return [row(name, slices, figure, note(name), name.startswith(OURS)) for name, slices in results.items()]


def busy_note(slices: list[Slice]) -> str:
    return f"core {statistics.median(result.busy for result in slices):.0%} busy"


def cpu_rows(results: Results, scale: float = MICROSECONDS) -> list[Row]:
    made = rows(results, lambda result: result.cpu_each * scale, lambda name: busy_note(results[name]))
    for each, slices in zip(made, results.values(), strict=True):
        spent = {part: sum(result.cpu[part] for result in slices) for part in slices[0].cpu}
        each.parts = {part: each.value * seconds / sum(spent.values()) for part, seconds in spent.items()}
    return made


def against_best(
    label: str,
    results: Results,
    bound: float | None,
    name: str = OURS,
    figure: Figure = cpu_each,
    our_figure: Figure | None = None,
    stock: bool = True,
) -> Target:
    """For a figure where less is better: the ratio to whichever stock peer, or whichever of the
    other builds, makes it worst."""
    ratio, peer = max(
        (paired_ratio(results[name], slices, our_figure or figure, figure), peer)
        for peer, slices in results.items()
        if not peer.startswith(OURS) and is_stock(peer) == stock
    )
    return Target(f"{label}, to {peer}", ratio, bound)


def against_peers(title: str, results: Results, bounds: dict[str, float]) -> list[Target]:
    """The CPU of each of ours. Only the ratio to the stock peers has a bound."""
    ours = [name for name in results if name.startswith(OURS)]
    targets = [against_best(f"{title}: {name}", results, bounds.get(name), name) for name in ours]
    if not all(is_stock(name) for name in results if name not in ours):
        targets += [against_best(f"{title}: {name}", results, None, name, stock=False) for name in ours]
    return targets
