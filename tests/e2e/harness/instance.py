"""One `cssl run` and the agents under it."""

import os
import signal
from pathlib import Path

from .process import Process, is_alive, keeper_of
from .site import Config, Metrics, Site, render_config
from .wait import wait_until


class Instance(Site):
    """`config_path` is RUN_DIR/cssl.conf; `source_path` is the file given with -c, made from `config`.

    An agent that is replaced other than through `kill` or `upgrade` is a fault, unless `may_restart` is set.
    """

    def __init__(self, host: str, port: int, folder: Path, metrics_address: str) -> None:
        self.run_dir = folder / "run"
        super().__init__(host, port, self.run_dir / "cssl.conf")
        self.source_path = folder.with_suffix(".conf")
        self.metrics_address = metrics_address
        self.config: Config = {}
        self.may_restart = False
        self.process: Process
        self._known: dict[str, int] = {}

    def wait_until_ready(self) -> None:
        self.process.wait_for_notification("READY")
        self._known = self.pids()

    @property
    def log(self) -> str:
        return self.process.log

    def pid(self, name: str) -> int:
        """The process of g1, h1, d1 and so on, or 0 while there is none."""
        try:
            return int((self.run_dir / f"{name}.pid").read_text())
        except (FileNotFoundError, ValueError):
            return 0

    def pids(self) -> dict[str, int]:
        return {path.stem: self.pid(path.stem) for path in self.run_dir.glob("[ghd][0-9]*.pid")}

    def metrics(self) -> Metrics:
        """What `--metrics` serves."""
        return Metrics.read(self.metrics_address)

    def write_config(self, text: str | None = None) -> None:
        self.source_path.write_text(render_config(self.config) if text is None else text)

    def reload(self, text: str | None = None) -> bool:
        """Writes `config`, or the text, and sends SIGHUP. Tells whether the new config serves."""
        if text is not None or self.config:
            self.write_config(text)
        return self.process.ask(signal.SIGHUP, "X_CSSL_RELOAD") == "ok"

    def upgrade(self) -> bool:
        """Sends SIGUSR2, and tells whether every agent was replaced."""
        outcome = self.process.ask(signal.SIGUSR2, "X_CSSL_UPGRADE")
        self._known = self.pids()
        return outcome == "ok"

    def kill(self, name: str, number: int = signal.SIGKILL) -> None:
        """Kills one agent's working process, and returns once another has been started in its place."""
        old = self.pid(name)
        assert old, f"{name} has no pid file"
        os.kill(old, number)
        wait_until(lambda: not is_alive(old) and self.pid(name) not in (0, old), f"a new {name}")
        self._known[name] = self.pid(name)

    def kill_keeper(self, name: str, number: int = signal.SIGKILL) -> None:
        """Returns once a process under a new keeper has taken over."""
        old, keeper = self.pid(name), keeper_of(self.pid(name))
        assert keeper, f"{name} has no keeper"
        os.kill(keeper, number)
        self._known[name] = wait_until(lambda: (new := self.pid(name)) != old and new, f"a new {name}")

    def stop(self) -> None:
        self.process.stop()

    def faults(self) -> list[str]:
        if self.may_restart or self.process.may_exit:
            return []
        return [f"{name} ended unasked" for name, pid in self._known.items() if not is_alive(pid)]
