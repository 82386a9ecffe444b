"""Measures C-SSL beside nginx, HAProxy and hitch. Leave the machine otherwise idle."""

import argparse
import functools
import resource
import signal
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import BUILD

from . import compare, handshakes, keeper, machine, network, paper, report, scale
from .builds import Builds
from .report import Table
from .rig import Rig

Scenario = Callable[[Rig], Iterator[Table]]

GROUPS = {
    "compare": [*handshakes.SCENARIOS, *compare.SCENARIOS],
    "scale": [*scale.SCENARIOS, network.network, paper.paper],
    "survival": keeper.SCENARIOS,
}
SCENARIOS: dict[str, Scenario] = {each.__name__: each for group in GROUPS.values() for each in group}


def parse_arguments() -> tuple[list[str], argparse.Namespace]:
    listing = "\n".join(
        f"{group}, which stands for:\n"
        + "".join(f"  {each.__name__:12} {each.__doc__}\n" for each in members)
        for group, members in GROUPS.items()
    )
    parser = argparse.ArgumentParser(
        "./dev bench",
        description=__doc__,
        epilog=listing,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("scenario", nargs="*", help="by default all, which takes about half an hour")
    parser.add_argument("--quick", action="store_true", help="few rounds and small sizes: too noisy to quote")
    parser.add_argument("--out", type=Path, default=BUILD / "bench", help="the folder for the results")
    Builds.add_arguments(parser)
    arguments = parser.parse_intermixed_args()
    names: list[str] = []
    for name in arguments.scenario or GROUPS:
        if name not in GROUPS and name not in SCENARIOS:
            parser.error(f"there is no scenario {name}; choose from {', '.join([*GROUPS, *SCENARIOS])}")
        names += [each.__name__ for each in GROUPS[name]] if name in GROUPS else [name]
    return list(dict.fromkeys(names)), arguments


def show_progress(scenario: str, detail: str) -> None:
    if sys.stderr.isatty():
        print(f"\x1b[K{scenario}: {detail}" if detail else "\x1b[K", end="\r", file=sys.stderr, flush=True)
    elif detail == "starting":
        print(f"\n{scenario} ...", flush=True)


def run_scenario(name: str, rig: Rig, tables: list[Table]) -> None:
    rig.progress("starting")
    with rig:
        for table in SCENARIOS[name](rig):
            rig.lab.check()
            tables.append(table)
            rig.progress("")
            print(report.as_text(table), end="", flush=True)


def main() -> int:
    names, arguments = parse_arguments()
    cores = machine.separate_cores()
    if len(cores) < 2:
        sys.exit("The benchmark needs two cores: one for the servers and one for the load.")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    about = {"command": " ".join(["./dev bench", *sys.argv[1:]]), **machine.describe()}
    about["TLS"] = "1.3, TLS_AES_128_GCM_SHA256, X25519, one ticket, leaf and intermediate"
    print("".join(f"{key}: {value}\n" for key, value in about.items()), end="")
    tables: list[Table] = []
    status, began = 0, time.monotonic()
    for index, name in enumerate(names, 1):
        progress = functools.partial(show_progress, f"[{index}/{len(names)}] {name}")
        try:
            run_scenario(name, Rig(cores, arguments.quick, Builds.of(arguments), progress), tables)
        except machine.Unavailable as reason:
            about[f"{name} was not run"] = str(reason)
            print(f"\n{name} was not run: {reason}")
        except (RuntimeError, AssertionError, ZeroDivisionError) as failure:
            about[f"{name} failed"] = str(failure).partition("\n")[0]
            print(f"\n{name} failed: {failure}")
            status = 1
        report.write_all(arguments.out, about, tables)

    if targets := [target for table in tables for target in table.targets if target.bound]:
        print(f"\n{sum(target.met for target in targets)} of {len(targets)} targets met")
        print(report.aligned([target.cells for target in targets]), end="")
    print(f"\nTables, charts and JSON are in {arguments.out}/ ({time.monotonic() - began:.0f} s)")
    return status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
