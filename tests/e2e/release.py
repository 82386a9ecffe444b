"""The last release beside today's programs. `./dev test` builds it; CSSL_RELEASE may name a ready one."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from harness import BUILD, Agent, Site, run
from harness.tools import ROOT, Result

PROGRAMS = ("cssl", "cssl-gagent", "cssl-hagent", "cssl-dagent")


@dataclass(frozen=True)
class Version:
    name: str
    build: Path
    source: Path

    def __str__(self) -> str:
        return self.name

    def program(self, name: str) -> Path:
        path = self.build / "bin" / name
        assert path.exists(), f"{path} is missing; ./dev test builds today's programs and the last release"
        return path

    def cssl(self, *args: object, check: bool = True) -> Result:
        return run(self.program("cssl"), *args, check=check, env={})

    def command(self, site: Site, name: str, *args: object, check: bool = True) -> Result:
        return self.cssl(name, "-c", site.config_path, *args, check=check)

    def number(self) -> str:
        return self.cssl("--version").stdout.split()[1]

    def read(self, path: str) -> str:
        return (self.source / path).read_text()

    def assign(self, *agents: Agent) -> None:
        """The agents run this version from their next start."""
        for agent in agents:
            agent.program = str(self.program(f"cssl-{agent.role}"))

    def install(self, folder: Path) -> None:
        """Replaces the programs in the folder as a package manager does, under any that are running."""
        folder.mkdir(exist_ok=True)
        for name in PROGRAMS:
            shutil.copy(self.program(name), folder / "incoming")
            (folder / "incoming").replace(folder / name)


_release = Path(os.environ.get("CSSL_RELEASE") or ROOT / "build/release").resolve()
OLD = Version("old", _release, _release / "source")
NEW = Version("new", BUILD, ROOT)


def other(version: Version) -> Version:
    return NEW if version is OLD else OLD
