"""The owner of all that a test starts. It stops those things, and only those, and judges how they ended."""

import contextlib
import itertools
import shutil
import signal
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .cluster import Cluster
from .dns import NameServer
from .instance import Instance
from .network import Network, addresses_held
from .origin import Origin, pattern
from .pki import Identity, shared_pki
from .ports import accepts, free_port, join_address
from .process import Process
from .servers import Nginx, Peer, RawServer
from .site import Backends, Site, addresses_of, standard_config
from .tools import CLIENT_ENV, WrkReport, chromium_command, program, tool, wrk_arguments
from .wait import wait_until


class Load:
    """wrk in the background."""

    def __init__(self, process: Process) -> None:
        self.process = process

    def finish(self) -> WrkReport:
        """Ends the run now, and returns its report."""

        def interrupt() -> bool:  # wrk misses a signal that comes before it has begun to sleep
            self.process.signal(signal.SIGINT)
            return not self.process.running

        wait_until(lambda: self.process.catches(signal.SIGINT) or not self.process.running, "wrk to start")
        wait_until(interrupt, "wrk to end")
        self.process.wait()
        return WrkReport.parse(self.process.log)


class Lab:
    """`folder` is a new folder with a path short enough for Unix sockets."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="cssl-"))
        self.pki = shared_pki()
        self.processes: list[Process] = []
        self._ours: list[Process] = []  # the programs under test, which must stop cleanly
        self._sites: list[Site] = []
        self._servers: list[RawServer] = []
        self._reported: set[str] = set()
        self._numbers = itertools.count(1)
        self.cleanup = contextlib.ExitStack()  # runs last, after every process has ended
        self.cleanup.callback(shutil.rmtree, self.folder, ignore_errors=True)

    def __enter__(self) -> "Lab":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def new_path(self, name: str) -> Path:
        return self.folder / f"{name}{next(self._numbers)}"

    def write(self, name: str, content: str | bytes) -> Path:
        """Writes a file under `folder` in one step, readable by its owner alone."""
        path, draft = self.folder / name, self.new_path("draft")
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.touch(0o600)
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        return draft.replace(path)

    def spawn(
        self,
        name: str,
        command: Sequence[object],
        env: Mapping[str, str] | None = None,
        port: int | None = None,
        host: str = "127.0.0.1",
    ) -> Process:
        """Starts any daemon, and waits for `port` to take connections. It is killed when the lab closes."""
        process = Process(self.new_path(f"{name}.").name, command, self.folder, env)
        self.processes.append(process)
        if port:
            wait_until(lambda: accepts(host, port) or not process.running, f"{name} to listen")
            assert process.running, f"{name} exited with {process.wait()}:\n{process.log}"
        return process

    def _spawn_ours(self, name: str, command: Sequence[object], env: Mapping[str, str] | None) -> Process:
        self._ours.append(self.spawn(name, command, env))
        return self._ours[-1]

    def origin(self, name: str = "origin", **where: Any) -> Origin:
        """`where` is as for `RawServer`: host, port, unix, tls."""
        origin = Origin(name, **where)
        self._servers.append(origin)
        return origin

    def raw_server(self, script: Callable[[Peer], object] | None = None, **where: Any) -> RawServer:
        self._servers.append(RawServer(script, **where))
        return self._servers[-1]

    def nginx(self, server: str = "", listen: str = "", http: str = "", host: str = "127.0.0.1") -> Nginx:
        """The texts are added to its server block, its listen directive and its http block."""
        nginx = Nginx(self.new_path("nginx"), host)
        for name, content in {"index.html": b"nginx\n", "1k": pattern(1024), "1m": pattern(1 << 20)}.items():
            (nginx.root / name).write_bytes(content)
        config = nginx.folder / "nginx.conf"
        config.write_text(nginx.config(server, listen, http))
        self.spawn("nginx", [tool("nginx"), "-c", config], port=nginx.port, host=host)
        return nginx

    def wrk(self, url: str, *args: object, connections: int = 8) -> Load:
        """Starts load that runs until its `finish`."""
        arguments = wrk_arguments(url, *args, seconds=600, connections=connections)
        return Load(self.spawn("wrk", [tool("wrk"), *arguments], CLIENT_ENV))

    def name_server(self, names: dict[str, list[str] | None]) -> NameServer:
        server = NameServer(names)
        self.cleanup.callback(server.close)
        return server

    def network(self) -> Network:
        """Mark the test `root`."""
        self.cleanup.enter_context(addresses_held(steady=False))
        network = Network()
        self.cleanup.callback(network.close)
        return network

    def browser(self, trusted: Identity | None = None) -> list[str]:
        """The command for a headless Chromium that accepts that certificate's key. Add the URL."""
        self.cleanup.enter_context(addresses_held(steady=True))
        return chromium_command(self.folder, trusted)

    def run(self, servers: Backends, host: str = "127.0.0.1", **options: Any) -> Instance:
        """`cssl run -c` on `standard_config`, whose keywords are cluster, listener, backend and sections.
        The other keywords are those of `_start`."""
        instance = self._instance(host, free_port())
        keys = {k: options.pop(k) for k in ("cluster", "listener", "backend", "sections") if k in options}
        instance.config = standard_config(instance.address, servers, **keys)
        instance.write_config()
        return self._start(instance, ["-c", instance.source_path], **options)

    def run_text(self, text: str, port: int, host: str = "127.0.0.1", **options: Any) -> Instance:
        """`cssl run -c` on that text, saved in `folder`. Clients connect to `port` unless told otherwise."""
        instance = self._instance(host, port)
        instance.write_config(text)
        return self._start(instance, ["-c", instance.source_path], **options)

    def run_flags(
        self, servers: Backends, *flags: object, host: str = "127.0.0.1", **options: Any
    ) -> Instance:
        """`cssl run --listen ... --backend ...`; without --cert among the flags it signs its own."""
        instance = self._instance(host, free_port())
        backends = [word for address in addresses_of(servers) for word in ("--backend", address)]
        return self._start(instance, ["--listen", instance.address, *backends, *flags], **options)

    def _instance(self, host: str, port: int) -> Instance:
        folder = self.new_path("instance")
        folder.mkdir()
        return Instance(host, port, folder, join_address("127.0.0.1", free_port()))

    def _start(
        self,
        instance: Instance,
        arguments: Sequence[object],
        hagents: int = 1,
        dagents: int = 1,
        workers: int = 1,
        prefix: Sequence[object] = (),
        env: Mapping[str, str] | None = None,
        executable: Path | None = None,
        wait: bool = True,
    ) -> Instance:
        command = [*prefix, executable or program("cssl"), "run", *arguments, "--run-dir", instance.run_dir]
        command += ["--hagents", hagents, "--dagents", dagents, "--workers", workers]
        instance.process = self._spawn_ours("cssl", [*command, "--metrics", instance.metrics_address], env)
        self._sites.append(instance)
        if wait:
            instance.wait_until_ready()
        return instance

    def cluster(
        self,
        servers: Backends,
        gagents: int = 1,
        hagents: int = 1,
        dagents: int = 1,
        workers: int = 1,
        network: Network | None = None,
        start: bool = True,
        keepers: bool = False,
        **keys: Any,
    ) -> Cluster:
        """Agents g1, h1, d1, d2, ... on `standard_config`; with a `network`, each on a host of its own."""
        folder = self.new_path("cluster")
        folder.mkdir()
        cluster = Cluster(folder, self._spawn_ours, workers, network)
        cluster.keepers = keepers
        self._sites.append(cluster)
        for role, count in (("gagent", gagents), ("hagent", hagents), ("dagent", dagents)):
            for _ in range(count):
                cluster.add(role)
        cluster.config = standard_config(cluster.address, servers, **keys)
        cluster.write_config()
        if start:
            cluster.start()
        return cluster

    def logs(self) -> dict[str, str]:
        return {process.name: process.log for process in self.processes}

    def _new_faults(self) -> list[str]:
        faults = [fault for process in self.processes for fault in process.faults()]
        faults += [fault for site in self._sites if isinstance(site, Instance) for fault in site.faults()]
        faults += [error for server in self._servers for error in server.errors]
        fresh = [fault for fault in faults if fault not in self._reported]
        self._reported.update(fresh)
        return fresh

    def _fail_on(self, faults: list[str]) -> None:
        if faults:
            logs = [f"--- {name}\n{log[-12000:]}" for name, log in self.logs().items() if log]
            raise AssertionError("\n".join(faults + logs))

    def check(self) -> None:
        """Fails on any sanitizer report, unasked exit or failed script that it has not yet reported."""
        self._fail_on(self._new_faults())

    def close(self) -> None:
        with self.cleanup:
            for process in self.processes:
                self.cleanup.callback(process.close)
            faults = self._new_faults()
            # Clients and backends go first, so that a graceful stop has nothing to wait for.
            for site in self._sites:
                site.close_clients()
            for server in self._servers:
                server.stop()
            for process in self.processes:
                if process not in self._ours:
                    process.close()
            running = [process for process in reversed(self._ours) if process.running]
            for process in running:
                process.signal(signal.SIGCONT)
            for process in running:
                try:
                    process.stop()
                except AssertionError as fault:
                    faults.append(str(fault))
            self._fail_on(faults + self._new_faults())
