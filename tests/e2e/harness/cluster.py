"""Agents that are started one by one and linked over TCP, as on separate machines."""

import copy
import os
import signal
from collections.abc import Callable, Sequence
from pathlib import Path

from .network import Host, Network
from .ports import free_port, join_address
from .process import Process, keeper_of
from .site import Config, Metrics, Site, render_config
from .tools import cssl, program
from .wait import wait_until

START_ORDER = ("dagent", "hagent", "gagent")  # each is ready once linked to the peers that are up

Spawn = Callable[[str, Sequence[object], dict[str, str]], Process]


class Agent:
    """`address` is where it takes links. A GAgent serves [listener web] at `host` and `port`.

    Before `start`, a test may change `program`, `prefix` (such as prlimit), `arguments` and `env`.
    `overrides` holds config keys that only this agent sees.
    """

    def __init__(self, cluster: "Cluster", role: str, name: str, machine: Host | None) -> None:
        self.cluster, self.role, self.name, self.machine = cluster, role, name, machine
        self.host = machine.address if machine else "127.0.0.1"
        self.port = free_port()
        self.address = join_address(self.host, free_port())
        self.metrics_address = join_address(self.host, free_port())
        self.program = program(f"cssl-{role}")
        self.prefix: list[object] = list(machine.prefix) if machine else []
        self.arguments: list[object] = ["--workers", cluster.workers]
        self.env: dict[str, str] = {}
        self.overrides: Config = {}
        self.processes: list[Process] = []  # one for each start

    @property
    def config_path(self) -> Path:
        own = self.cluster.folder / f"{self.name}-{self.role}.conf"
        return own if self.overrides else self.cluster.config_path

    @property
    def process(self) -> Process:
        return self.processes[-1]

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def running(self) -> bool:
        return bool(self.processes) and self.process.running

    @property
    def log(self) -> str:
        return "".join(process.log for process in self.processes)

    def start(self, wait: bool = True) -> None:
        assert not self.running
        command = [*self.prefix, self.program, "-c", self.config_path, "--name", self.name]
        command += ["--bind", self.address, "--metrics", self.metrics_address, *self.arguments]
        state = self.cluster.folder / f"{self.name}-{self.role}.state"  # each machine has its own disk
        state.mkdir(exist_ok=True)
        env = {"STATE_DIRECTORY": str(state), "CSSL_KEEPER": str(int(self.cluster.keepers)), **self.env}
        self.processes.append(self.cluster.spawn(f"{self.name}-{self.role}", command, env))
        if wait:
            self.process.wait_for_notification("READY")

    def stop(self) -> None:
        self.process.stop()

    def kill(self) -> None:
        self.process.kill()

    def crash(self, number: int = signal.SIGKILL) -> None:
        """Kills the working process alone, and returns once its keeper's next one is ready."""
        assert keeper_of(self.pid), f"{self.name} has no keeper"
        assert self.process.ask(number, "READY")

    def kill_keeper(self, number: int = signal.SIGKILL) -> None:
        """Returns once a process under a new keeper has taken over."""
        since, keeper = len(self.process.notifications), keeper_of(self.pid)
        assert keeper, f"{self.name} has no keeper"
        os.kill(keeper, number)
        self.process.wait_for_notification("MAINPID", since)

    def restart(self) -> None:
        if self.running:
            self.stop()
        self.start()

    def freeze(self) -> None:
        self.process.signal(signal.SIGSTOP)
        tasks = Path(f"/proc/{self.pid}/task")
        wait_until(lambda: all(") T " in stat.read_text() for stat in tasks.glob("*/stat")), "the freeze")

    def thaw(self) -> None:
        self.process.signal(signal.SIGCONT)

    def reload(self) -> bool:
        """Sends SIGHUP, and tells whether the new config serves."""
        return self.process.ask(signal.SIGHUP, "X_CSSL_RELOAD") == "ok"

    def upgrade(self) -> bool:
        """Sends SIGUSR2, and tells whether a successor took over; `pid` is then the successor's."""
        return self.process.ask(signal.SIGUSR2, "X_CSSL_UPGRADE") == "ok"

    def metrics(self) -> Metrics:
        return Metrics.read(self.metrics_address)


class Cluster(Site):
    """`cluster["d1"]` is an agent; where a node has several, `cluster["n1", "dagent"]`.

    To change the config, edit `config` and call `reload`. The member lists follow `agents` unless `config`
    sets them. `host` and `port` are those of the first GAgent; each later one has a port of its own.
    Agents have no keeper, and so stay dead, unless `keepers` is set before they start.
    """

    def __init__(self, folder: Path, spawn: Spawn, workers: int, network: Network | None) -> None:
        super().__init__("127.0.0.1", 0, folder / "cssl.conf")
        self.folder, self.spawn, self.workers, self.network = folder, spawn, workers, network
        self.credentials = folder / "creds"
        self.keepers = False
        self.config: Config = {}
        self.agents: list[Agent] = []
        cssl("init", self.credentials)

    def __getitem__(self, key: str | tuple[str, str]) -> Agent:
        (agent,) = (each for each in self.agents if key in (each.name, (each.name, each.role)))
        return agent

    def of_role(self, role: str) -> list[Agent]:
        return [agent for agent in self.agents if agent.role == role]

    def add(self, role: str, name: str | None = None) -> Agent:
        """Makes a "gagent", "hagent" or "dagent" a member. Then `reload` or `write_config`, and start it."""
        earlier = self.of_role(role)
        machine = self.network.add_host() if self.network else None
        agent = Agent(self, role, name or f"{role[0]}{len(earlier) + 1}", machine)
        if role == "gagent" and earlier:
            agent.overrides = {"listener web": {"address": join_address(agent.host, agent.port)}}
        elif role == "gagent":
            self.host, self.port = agent.host, agent.port
        self.agents.append(agent)
        return agent

    def write_config(self) -> None:
        members = {f"{r}s": ", ".join(a.address for a in self.of_role(r)) or None for r in START_ORDER}
        shared = {**self.config, "cluster": {"credentials": "creds", **members, **self.config["cluster"]}}
        self.config_path.write_text(render_config(shared))
        for agent in self.agents:
            if agent.overrides:
                own = copy.deepcopy(shared)
                for name, section in agent.overrides.items():
                    own.setdefault(name, {}).update(section)
                agent.config_path.write_text(render_config(own))

    def start(self) -> None:
        """Writes the config, and starts every agent that is not running."""
        self.write_config()
        for role in START_ORDER:
            starting = [agent for agent in self.of_role(role) if not agent.running]
            for agent in starting:
                agent.start(wait=False)
            for agent in starting:
                agent.process.wait_for_notification("READY")

    def reload(self) -> bool:
        """Writes the config, and tells whether every running agent took it."""
        self.write_config()
        outcomes = [agent.reload() for role in START_ORDER for agent in self.of_role(role) if agent.running]
        return all(outcomes)

    @property
    def log(self) -> str:
        return "".join(agent.log for agent in self.agents)

    def metrics(self, role: str | None = None) -> Metrics:
        """The samples of all running agents, or of one role's, so that a look-up sums over them."""
        agents = self.of_role(role) if role else self.agents
        return Metrics("".join(agent.metrics().text for agent in agents if agent.running))
