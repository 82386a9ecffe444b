"""Real processes are killed at random, under checked traffic of every kind.

CSSL_KILLS and CSSL_KILLS_SEED set the number of kills and the seed; `./dev kills` makes 1,000.
"""

import collections
import os
import random
import signal
import time

import pytest

from harness import REAL_SEGV, free_port, is_alive, keeper_of, wait_until
from harness.process import wait_until_saved
from kill_traffic import Backends, Download, Http1, Http2, Relay, WaitingPost, Watched, WebSocket

KILLS = int(os.environ.get("CSSL_KILLS", "0"))
SEED = int(os.environ.get("CSSL_KILLS_SEED", "1"))
VICTIMS = ("GAgent", "DAgent", "HAgent", "GAgent's keeper", "DAgent's keeper")
WEIGHTS = (8, 8, 1, 2, 2)
CRASH_LOOP_SECONDS = 10.5  # a keeper starts empty after three SIGSEGVs within ten seconds
OUTCOMES = ("lived", "failed", "closed", "reset")


def start_site(lab, backends, dagents):
    ports = {"tcp": free_port(), "tls": free_port()}
    sections = {
        f"listener {name}": {"address": f"127.0.0.1:{port}", "mode": "tcp", "backend": name}
        | {"certificate": lab.pki.site().bundle}
        for name, port in ports.items()
    }
    sections["backend tcp"] = {"server": backends.echo.address}
    sections["backend tls"] = {"server": backends.tls_echo.address, "tls": True, "tls_ca": lab.pki.ca}
    site = lab.run(backends.origin, sections=sections, dagents=dagents, workers=2, env=REAL_SEGV)
    site.may_restart = True
    return site, ports


def open_connections(site, ports, backends):
    kinds = {"HTTP/1.1": Http1, "HTTP/2": Http2, "WebSocket": WebSocket, "tcp": Relay, "tcp to TLS": Relay}
    port_of = {"tcp": ports["tcp"], "tcp to TLS": ports["tls"]}
    plan = [(f"idle {name}", name, kind, False) for name, kind in kinds.items()]
    plan += [("waiting POST", "", WaitingPost, False), ("download", "", Download, True)]
    plan += [(f"busy {name}", name, kind, True) for name, kind in kinds.items()]
    return [
        Watched(label, kind(site, port_of.get(name, site.port), backends, version), busy)
        for label, name, kind, busy in plan
        for version in (("1.3", "1.2") if busy else ("1.3", "1.3", "1.2"))
    ]


class Killer:
    def __init__(self, site, dagents, choices):
        self.site, self.dagents, self.choices = site, dagents, choices
        self._segfaults = collections.defaultdict(lambda: [0.0, 0.0])  # the last two times, by name
        self._replaced = []

    def kill(self, victim, number):
        site = self.site
        name = f"d{self.choices.randint(1, self.dagents)}" if victim[0] == "D" else f"{victim[0].lower()}1"
        for pid in site.pids().values():
            wait_until_saved(pid)
        time.sleep(self.choices.random() * 0.02)  # the moment of the fault
        started = self._starts(name)
        if victim.endswith("keeper"):
            self._replaced = [site.pid(name)]
            site.kill_keeper(name, number)
        else:
            site.kill(name, self._spare_from_crash_loop(name, number))
        wait_until(lambda: self._starts(name) > started, f"{name} to be up again")

    def _starts(self, name):
        return self.site.log.count(f" {name} info: version")

    def _spare_from_crash_loop(self, name, number):
        times = self._segfaults[name]
        if number != signal.SIGSEGV or time.monotonic() - times[0] < CRASH_LOOP_SECONDS:
            return signal.SIGKILL
        times[:] = [times[1], time.monotonic()]
        return number

    def wait_until_whole(self):
        def is_whole():
            metrics = self.site.metrics()
            return metrics("cssl_agent_ready") == 2 + self.dagents and not metrics("cssl_warnings")

        wait_until(lambda: not any(map(is_alive, self._replaced)), "the replaced process to end")
        wait_until(is_whole, "all links")
        assert all(keeper_of(pid) for name, pid in self.site.pids().items() if name != "h1")


def check_all(connections):
    for each in connections:
        each.start_check()
    return [(each.kind, each.finish_check()) for each in connections]


def format_table(kills, outcomes):
    lines = []
    for victim in (each for each in VICTIMS if kills[each]):
        lines += [
            "",
            f"{f'{kills[victim]} kills of a {victim}':32}" + "".join(f"{each:>8}" for each in OUTCOMES),
        ]
        for kind, counts in outcomes[victim].items():
            lines.append(f"  {kind:30}" + "".join(f"{counts[each]:8}" for each in OUTCOMES))
    lines += ["", "failed: a request got 502 or its stream was reset; closed: cleanly, between two requests"]
    return "\n".join(lines)


def must_live(victim, kind):
    """A DAgent's connections to HTTP backends die with it, and when it is replaced it lets HTTP/2 go."""
    if victim in ("HAgent", "GAgent's keeper"):
        return True
    if victim == "DAgent's keeper":
        return kind != "busy HTTP/2"
    return kind.startswith("idle") or (victim, kind) == ("GAgent", "waiting POST")


@pytest.mark.threads
@pytest.mark.timeout(300 + 3 * KILLS)
@pytest.mark.parametrize("dagents", [1, 2])
def test_kills(lab, dagents):
    choices, backends = random.Random(SEED * 10 + dagents), Backends(lab)
    site, ports = start_site(lab, backends, dagents)
    numbers = [signal.SIGKILL, signal.SIGSEGV]
    plan = [(victim, numbers[(dagents + index) % 2]) for index, victim in enumerate(VICTIMS + VICTIMS[:2])]
    if KILLS:
        plan = [
            (victim, choices.choice(numbers)) for victim in choices.choices(VICTIMS, WEIGHTS, k=KILLS // 2)
        ]
    killer, connections = Killer(site, dagents, choices), open_connections(site, ports, backends)
    kills = collections.Counter()
    outcomes = collections.defaultdict(lambda: collections.defaultdict(collections.Counter))
    try:
        check_all(connections)
        for victim, number in plan:
            killer.wait_until_whole()
            for each in connections:
                each.rest()
            killer.kill(victim, number)
            kills[victim] += 1
            for kind, outcome in check_all(connections):
                outcomes[victim][kind][outcome] += 1
        assert backends.clean_ends == 0, "a backend saw a cut as a clean end"
    finally:
        print(f"\nseed {SEED}, {dagents} DAgent{'s' * (dagents > 1)}\n{format_table(kills, outcomes)}")
        for each in connections:
            each.stop()

    assert backends.posts.repeated() == []
    assert [post for post in backends.refused_posts if post in backends.posts.counts] == []
    assert "keeps crashing" not in site.log
    lost = [
        (victim, kind, dict(counts))
        for victim, kinds in outcomes.items()
        for kind, counts in kinds.items()
        if must_live(victim, kind) and counts["lived"] < counts.total()
    ]
    assert lost == []
