"""Drives the load generator in slices that alternate between the candidates."""

import json
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from harness import BUILD, run

from .rig import Rig, Server

Parts = dict[str, float]


@dataclass
class Slice:
    seconds: float
    completed: int = 0
    in_window: int = 0
    failed: int = 0
    latencies_us: list[int] = field(default_factory=list)
    cpu: Parts = field(default_factory=dict)  # seconds, by part of the server
    elapsed: float = 0  # until the last answer, which is later than `seconds`
    busy: float = 0  # the server's CPU time over that

    @property
    def rate(self) -> float:
        """Within the slice's window, for when the load around it matters."""
        return self.in_window / self.seconds

    @property
    def throughput(self) -> float:
        """Over all the work and all its time, so that answers which come in waves are not cut off."""
        return self.completed / self.elapsed

    @property
    def cpu_each(self) -> float:
        return sum(self.cpu.values()) / self.completed

    def latency_ms(self, percentile: int) -> float:
        return statistics.quantiles(self.latencies_us, n=100, method="inclusive")[percentile - 1] / 1000


class Work(Protocol):
    server: Server

    def run(self, seconds: float) -> Slice: ...


class Load:
    """One cssl-load. Its keywords are that program's options; `body` names the file that must come back."""

    def __init__(
        self,
        rig: Rig,
        server: Server,
        body: str = "1k",
        prefix: Sequence[object] = (),
        program: Path = BUILD / "tools/cssl-load",
        **options: object,
    ) -> None:
        self.server = server
        self._child = rig.helper([*prefix, program, *self._flags(rig, server, body, options)])
        self._seconds = 0.0
        self._answer()

    @staticmethod
    def _flags(rig: Rig, server: Server, body: str, options: dict[str, object]) -> list[str]:
        options = {"port": server.port, "path": f"/{body}", "expect": rig.files / body, **options}
        return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]

    @staticmethod
    def works(rig: Rig, server: Server, program: Path, **options: object) -> bool:
        flags = Load._flags(rig, server, "1k", options)
        return bool(run(program, *flags, stdin=b"0 10\n", check=False).returncode == 0)

    def _answer(self) -> str:
        assert self._child.stdout
        if not (line := self._child.stdout.readline()):
            raise RuntimeError(f"the load on {self.server.name} failed; its reason is above")
        return str(line)

    def start(self, seconds: float, lead_in: float = 0) -> None:
        self._seconds = seconds
        print(round(lead_in * 1000), round(seconds * 1000), file=self._child.stdin, flush=True)

    def finish(self) -> Slice:
        return Slice(self._seconds, **json.loads(self._answer()))

    def run(self, seconds: float) -> Slice:
        self.start(seconds)
        return self.finish()


class Beside:
    """Measures one load while another runs on the same server."""

    LEAD_IN = 0.3

    def __init__(self, measured: Load, background: Load) -> None:
        self.server, self.measured, self.background = measured.server, measured, background
        self.background_slices: list[Slice] = []

    def run(self, seconds: float) -> Slice:
        self.background.start(seconds, self.LEAD_IN)
        self.measured.start(seconds, self.LEAD_IN)
        self.background_slices.append(self.background.finish())
        return self.measured.finish()


class Together:
    """Several loads on one server, counted as one."""

    def __init__(self, server: Server, loads: list[Load]) -> None:
        self.server, self.loads = server, loads

    def run(self, seconds: float) -> Slice:
        for load in self.loads:
            load.start(seconds)
        parts = [load.finish() for load in self.loads]
        return Slice(seconds, sum(part.completed for part in parts), sum(part.in_window for part in parts))


def difference(after: Parts, before: Parts) -> Parts:
    return {part: after[part] - before[part] for part in after}


def interleave(
    rig: Rig, works: Sequence[Work], rounds: int, seconds: float, settle: float | None = None
) -> dict[str, list[Slice]]:
    """After a warm-up, each work gets one slice in each round.

    A slice is charged all the CPU that its server uses until its next slice, so work that is put off is not
    missed. With `settle` it is charged for only so long after its end.
    """
    slices: dict[str, list[Slice]] = {work.server.name: [] for work in works}
    unpaid: dict[str, Parts] = {}

    def charge(server: Server) -> None:
        if before := unpaid.pop(server.name, None):
            slices[server.name][-1].cpu = difference(server.cpu(), before)

    for work in works:
        work.run(min(seconds, 0.25))
    for number in range(rounds):
        rig.progress(f"round {number + 1} of {rounds}")
        for work in works if number % 2 else reversed(works):
            server = work.server
            charge(server)
            before = unpaid[server.name] = server.cpu()
            began = time.monotonic()
            result = work.run(seconds)
            result.elapsed = time.monotonic() - began
            result.busy = sum(difference(server.cpu(), before).values()) / result.elapsed
            slices[server.name].append(result)
            time.sleep(settle or 0.01)  # the next candidate does not share the core with this one's closing
            if settle:
                charge(server)
    for work in works:
        charge(work.server)
        work.server.check_pinned()
    return slices


def paired_ratio(
    ours: list[Slice],
    theirs: list[Slice],
    figure: Callable[[Slice], float],
    their_figure: Callable[[Slice], float] | None = None,
) -> float:
    """The median over the rounds, which cancels the drift of the machine's speed."""
    return statistics.median(
        figure(a) / (their_figure or figure)(b) for a, b in zip(ours, theirs, strict=True)
    )
