"""Mixed traffic while agents and their keepers are killed, frozen, drained, reloaded and upgraded at random.

CSSL_SOAK_SECONDS and CSSL_SOAK_SEED set the length and the seed; `./dev soak` runs it for ten minutes.
With CSSL_SOAK_NETWORK=1, as in `./dev soak-network`, the links also suffer delay, loss and partitions.
"""

import collections
import os
import random
import re
import time
from pathlib import Path

import pytest

import soak_network
from harness import SANITIZED, free_port, is_alive, keeper_of, wait_until
from harness.servers import echo
from soak_traffic import Downloads, Posts, RandomClient
from traffic import Repeater

SECONDS = float(os.environ.get("CSSL_SOAK_SECONDS", "12"))
SEED = int(os.environ.get("CSSL_SOAK_SEED", "1"))
ACROSS_NETWORK = os.environ.get("CSSL_SOAK_NETWORK") == "1"
CLIENTS = 6
LIFELONG = ("g2", "h2", "d3")  # these keep their process, so that a leak has time to show
MEMORY_SLACK_KIB = 6 * 1024  # what the buffer caches of two workers may hold at one reading and not the other


def is_whole(cluster):
    agents = cluster.status()["agents"]
    linked = all(peer["health"] == "ok" for agent in agents for peer in agent.get("peers", []))
    return linked and [agent["health"] for agent in agents] == ["ok"] * len(cluster.agents)


def kill(cluster, agent, _):
    agent.kill()
    agent.start()


def crash(cluster, agent, _):
    agent.crash()


def kill_keeper(cluster, agent, _):
    old = agent.pid
    agent.kill_keeper()
    wait_until(lambda: not is_alive(old), f"the old {agent.name} to exit")


def freeze(cluster, agent, choices):
    agent.freeze()
    time.sleep(choices.choice([0.2, 1.3, 3.0]))  # the fault's length: unnoticed, suspect, given up
    agent.thaw()


def drain(cluster, agent, _):
    cluster.command("drain", agent.name, "--timeout", "1", check=False)
    cluster.command("undrain", agent.name)


def reload(cluster, *_):
    assert cluster.reload()


def upgrade(cluster, agent, _):
    old = agent.pid
    assert agent.upgrade()
    wait_until(lambda: not is_alive(old), f"the old {agent.name} to exit")


def inject_faults(cluster, choices, until):
    """Returns the faults that it has caused; it begins with one of each kind."""
    kinds, caused = (
        [
            kill,
            crash,
            kill_keeper,
            freeze,
            drain,
            reload,
            upgrade,
            *(soak_network.FAULTS if ACROSS_NETWORK else []),
        ],
        [],
    )
    while len(caused) < len(kinds) or time.monotonic() < until:
        fault = kinds[len(caused)] if len(caused) < len(kinds) else choices.choice(kinds)
        ends_process = fault in (kill, crash, kill_keeper, upgrade)
        agents = [each for each in cluster.agents if keeper_of(each.pid) or fault not in (crash, kill_keeper)]
        agent = choices.choice([each for each in agents if not (ends_process and each.name in LIFELONG)])
        fault(cluster, agent, choices)
        caused.append(fault.__name__)
        wait_until(lambda: is_whole(cluster), f"the cluster to recover from {fault.__name__} of {agent.name}")
    return caused


def descriptors(agent):
    """Without bulk links, which open on demand and then stay."""
    return len(os.listdir(f"/proc/{agent.pid}/fd")) - int(agent.metrics()("cssl_bulk_links"))


def resident_kib(agent):
    return int(re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{agent.pid}/status").read_text())[1])


def wait_until_empty(cluster):
    gauges = ("cssl_connections", "cssl_sessions", "cssl_relays", "cssl_buffered_bytes")
    wait_until(lambda: not any(map(cluster.metrics(), gauges)), "all tables to empty", timeout=60)


@pytest.mark.slow
@pytest.mark.root
@pytest.mark.threads
@pytest.mark.timeout(SECONDS + 300)
def test_soak(lab):
    network = lab.network() if ACROSS_NETWORK else None
    host = network.address if network else "127.0.0.1"
    origin, tcp_ports = lab.origin(host=host), [free_port(), free_port()]
    posts, downloads = Posts(origin), Downloads(origin)
    relay = {
        "address": f"127.0.0.1:{tcp_ports[0]}",
        "mode": "tcp",
        "backend": "echo",
        "certificate": lab.pki.site().bundle,
    }
    sections = {"listener relay": relay, "backend echo": {"server": lab.raw_server(echo, host=host).address}}
    cluster = lab.cluster(
        origin,
        gagents=2,
        hagents=2,
        dagents=3,
        workers=2,
        start=False,
        keepers=True,
        sections=sections,
        cluster={"session_lease": "5s"},
        backend={"pool_timeout": "1s"},
    )
    cluster["g2"].overrides["listener relay"] = {"address": f"127.0.0.1:{tcp_ports[1]}"}
    if network:
        soak_network.spread(cluster, network)
    cluster.start()
    wait_until(lambda: is_whole(cluster), "all links")
    lifelong = [cluster[name] for name in LIFELONG]
    descriptors_at_start = [descriptors(agent) for agent in lifelong]
    choices, faults, memory = random.Random(SEED), [], []
    clients = [
        RandomClient(SEED * 1000 + n, [cluster["g1"].port, cluster["g2"].port], tcp_ports)
        for n in range(CLIENTS)
    ]

    for share in (1 / 3, 2 / 3):  # the first part lets caches and tables reach their size
        busy = [Repeater(client.connect_once) for client in clients]
        faults += inject_faults(cluster, choices, time.monotonic() + SECONDS * share)
        for repeater in busy:
            repeater.finish()
        wait_until_empty(cluster)
        memory = memory or [resident_kib(agent) for agent in lifelong]

    outcomes = sum((client.outcomes for client in clients), collections.Counter())
    print(f"\nseed {SEED}: {dict(collections.Counter(faults))}, {dict(outcomes)}, {len(posts.counts)} POSTs")
    print(f"{downloads.ranges} downloads were asked for again by a range")
    assert posts.repeated() == []
    assert [post for client in clients for post in client.refused_posts if post in posts.counts] == []
    assert outcomes["whole"] > 0 and outcomes["whole streams"] > 0 and posts.counts
    for agent, at_start, kib in zip(lifelong, descriptors_at_start, memory, strict=True):
        wait_until(lambda: descriptors(agent) <= at_start, f"{agent.name} to close descriptors")  # noqa: B023
        if not SANITIZED:
            wait_until(lambda: resident_kib(agent) <= kib + MEMORY_SLACK_KIB, f"{agent.name} to free memory")  # noqa: B023
        print(f"{agent.name}: {at_start} descriptors, {kib} then {resident_kib(agent)} KiB")
