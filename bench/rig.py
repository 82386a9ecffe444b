"""What one scenario runs on: two cores, an origin, and the owner of every process."""

import contextlib
import os
import subprocess
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from harness import Lab, Process, free_port, is_alive, pattern, tool, wait_until
from harness.ports import accepts
from harness.servers import nginx_config

from .builds import Builds
from .machine import cpu_seconds, limit_cpu, memory_bytes

T = TypeVar("T")

SIZES = {"1k": 1024, "1m": 1 << 20}
ROLES = {
    "cssl-gagent": "GAgent",
    "cssl-hagent": "HAgent",
    "cssl-dagent": "DAgent",
    "cssl": "cssl run",
    "cssl-metrics": "cssl run",
    "cssl-keeper": "keepers",
}


@dataclass
class Server:
    """A candidate that is running. `pids` maps each of its processes to the part that it plays."""

    name: str
    port: int
    pids: dict[int, str]

    @staticmethod
    def of(name: str, port: int, processes: Sequence[Process]) -> "Server":
        def part(pid: int) -> str:
            with open(f"/proc/{pid}/comm") as program:
                return ROLES.get(program.read().strip(), name)

        pids = [pid for process in processes for pid in process.family() if is_alive(pid)]
        return Server(name, port, {pid: part(pid) for pid in pids})

    def pids_of(self, part: str) -> list[int]:
        return [pid for pid in self.pids if self.pids[pid] == part]

    def _by_part(self, read: Callable[[int], float]) -> dict[str, float]:
        return {part: sum(map(read, self.pids_of(part))) for part in Counter(self.pids.values())}

    def check_pinned(self) -> None:
        if len({frozenset(os.sched_getaffinity(pid)) for pid in self.pids}) > 1:
            raise RuntimeError(f"a process of {self.name} has left its cores, so its figures do not compare")

    def cpu(self) -> dict[str, float]:
        return self._by_part(cpu_seconds)

    def memory(self) -> dict[str, float]:
        return self._by_part(memory_bytes)


class Rig:
    """Candidates are pinned to `server_core`. This process is pinned to the other, which the load and the
    origin inherit."""

    def __init__(
        self, cores: list[int], quick: bool, builds: Builds, progress: Callable[[str], None]
    ) -> None:
        self.cores, self.quick, self.builds, self.progress = cores, quick, builds, progress
        self.server_core = cores[-1]
        self.pinned: list[object] = [tool("taskset"), "-c", self.server_core]
        os.sched_setaffinity(0, {cores[0]})
        self.cleanup = contextlib.ExitStack()
        self.lab = self.cleanup.enter_context(Lab())
        self.files = self.lab.folder / "www"
        self.origin_port = free_port()
        self.origin = f"127.0.0.1:{self.origin_port}"

    def __enter__(self) -> "Rig":
        with contextlib.ExitStack() as on_failure:
            on_failure.enter_context(self.cleanup)
            self._start_origin()
            on_failure.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.cleanup.close()

    def pick(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    def helper(self, command: Sequence[object], **env: str) -> "subprocess.Popen[str]":
        """A process on the load's side. All share our session, so that their priorities apply among them."""
        words, pipe = [str(word) for word in command], subprocess.PIPE
        child = subprocess.Popen(words, stdin=pipe, stdout=pipe, text=True, env={**os.environ, **env})
        self.cleanup.enter_context(child)
        self.cleanup.callback(child.kill)
        return child

    def limit_cpu(self, pids: list[int], share: float) -> None:
        limit_cpu(pids, share, self.lab.cleanup)

    def _start_origin(self) -> None:
        self.lab.folder.chmod(0o755)  # Apache will not serve as root
        for name, size in SIZES.items():
            self.lab.write(f"www/{name}", pattern(size)).chmod(0o644)
        # The mirror makes nginx read all of an upload, into memory, before it answers with /1k.
        http = f"""
            open_file_cache max=16; client_body_buffer_size 2m;
            server {{
                listen {self.origin} backlog=4096; root {self.files};
                location = /1m {{ sendfile on; tcp_nopush on; }}
                location = /upload {{ mirror /nowhere; empty_gif; error_page 405 =200 /1k; }}
                location = /nowhere {{ internal; return 204; }}
            }}"""
        config = self.lab.write("origin/nginx.conf", nginx_config(self.lab.folder / "origin", http, 16384))
        keep_freed_memory = {"MALLOC_MMAP_THRESHOLD_": str(1 << 24), "MALLOC_TRIM_THRESHOLD_": str(1 << 28)}
        self.helper([tool("nginx"), "-c", config], **keep_freed_memory)
        wait_until(lambda: accepts("127.0.0.1", self.origin_port), "the origin")
