"""The soak's second mode: the agents on hosts of the network lab, whose ways are slow, lossy and cut."""

import random
import time

from harness import Agent, Cluster, Shape, free_port
from harness.network import Host, Network

SHAPES = [
    Shape(round_trip_ms=1),
    Shape(round_trip_ms=20),
    Shape(round_trip_ms=10, loss=0.01),
    Shape(round_trip_ms=2, loss=0.03),
    Shape(round_trip_ms=5, megabits=100),
]
OUTAGE_SECONDS = [0.3, 1.3, 3.0, 6.0]


def spread(cluster: Cluster, network: Network) -> None:
    """Before the start. The GAgents stay on the test's host, so clients find them at 127.0.0.1."""
    for agent in cluster.agents:
        agent.machine = network.own if agent.role == "gagent" else network.add_host()
        agent.prefix = list(agent.machine.prefix)
        agent.address = f"{agent.machine.address}:{free_port()}"
        agent.metrics_address = f"{agent.machine.address}:{free_port()}"
    for host in network.hosts:
        host.shape(SHAPES[0])


def _host(agent: Agent) -> Host:
    assert agent.machine
    return agent.machine


def reshape(_: Cluster, agent: Agent, choices: random.Random) -> None:
    _host(agent).shape(choices.choice(SHAPES))


def isolate(_: Cluster, agent: Agent, choices: random.Random) -> None:
    _host(agent).cut_off()
    time.sleep(choices.choice(OUTAGE_SECONDS))
    _host(agent).heal()


def part(cluster: Cluster, agent: Agent, choices: random.Random) -> None:
    """Cuts one pair apart, while both reach everyone else."""
    other = choices.choice([each for each in cluster.agents if each.machine != agent.machine])
    _host(agent).cut_off(_host(other))
    time.sleep(choices.choice(OUTAGE_SECONDS))
    _host(agent).heal()


FAULTS = [reshape, isolate, part]
