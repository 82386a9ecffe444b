"""A daemon that a test started: its log, its notifications, its successors and its end."""

import contextlib
import ctypes
import os
import re
import signal
import socket
import subprocess
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from .tools import SANITIZER_REPORT
from .wait import TIMEOUT, wait_until

_PR_SET_CHILD_SUBREAPER = 36

# Without this environment, a sanitizer turns SIGSEGV into a report and an exit.
REAL_SEGV = {name: f"{os.environ.get(name, '')} handle_segv=0" for name in ("ASAN_OPTIONS", "TSAN_OPTIONS")}


def _stat(pid: int) -> list[str]:
    """The fields of /proc/PID/stat behind the name: state, parent, group, session and so on."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return []


def is_alive(pid: int) -> bool:
    """Use this, not kill(pid, 0): the harness leaves ended processes as zombies until the lab closes."""
    fields = _stat(pid)
    threads = 17  # the first thread may be a zombie while others still hold the sockets
    return bool(fields) and (fields[0] not in "ZX" or int(fields[threads]) > 1)


def name_of(pid: int) -> str:
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/comm").read_text().strip()
    return ""


def keeper_of(pid: int) -> int:
    """The keeper of a working process, or 0."""
    parent = int((_stat(pid)[1:2] or ["0"])[0])
    return parent if name_of(parent) == "cssl-keeper" else 0


def wait_until_saved(pid: int) -> None:
    """A worker saves a connection at the end of its turn, perhaps after the client has its last bytes."""
    for task in Path(f"/proc/{pid}/task").iterdir():
        wait_until(lambda: _stat(int(task.name))[:1] in ([], ["S"]), "a worker to sleep")  # noqa: B023


def kill_with_keeper(pid: int) -> None:
    """Neither gets the time to replace the other."""
    if keeper := keeper_of(pid):
        os.kill(keeper, signal.SIGSTOP)
    os.kill(pid, signal.SIGKILL)
    if keeper:
        os.kill(keeper, signal.SIGKILL)


class Process:
    """Runs in a session of its own, so that all its descendants, and nothing else, can be found and ended.

    `pid` follows MAINPID= notifications. Standard output and error both go to `log_path`.
    """

    def __init__(
        self, name: str, command: Sequence[object], folder: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self.name = name
        self.log_path = folder / f"{name}.log"
        self.notifications: list[str] = []  # each line that came to NOTIFY_SOCKET
        self.may_exit = False  # unless set, an exit that the test did not ask for is a fault
        self.stop_signal = signal.SIGTERM
        self._closed = False
        self._notify_path = str(folder / f"{name}.notify")
        self._notify = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._notify.bind(self._notify_path)
        os.chmod(self._notify_path, 0o666)  # a daemon may have become another user
        # The successor of an upgrade then becomes our child, and we learn how it ends.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        with self.log_path.open("ab") as log:
            self._child = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=folder,
                env={**os.environ, "NOTIFY_SOCKET": self._notify_path, **(env or {})},
                start_new_session=True,
            )
        self.pid = self._child.pid
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self) -> None:
        while message := self._notify.recv(4096):
            lines = message.decode(errors="replace").splitlines()
            for line in lines:
                if line.startswith("MAINPID="):
                    self.pid = int(line.partition("=")[2])
            self.notifications += lines

    @property
    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    @property
    def running(self) -> bool:
        return not self._closed and is_alive(self.pid)

    @property
    def returncode(self) -> int | None:
        """Negative for a signal. The process is not reaped, so its id cannot pass to a stranger."""
        try:
            ended = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:  # a successor whose predecessor is still its parent, or whose keeper is
            return None
        if not ended:
            return None
        return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status

    def family(self) -> list[int]:
        """The process and its descendants, zombies included."""
        pids = (int(entry) for entry in os.listdir("/proc") if entry.isdigit())
        return [pid for pid in pids if _stat(pid)[3:4] == [str(self._child.pid)]]

    def signal(self, number: int) -> None:
        os.kill(self.pid, number)

    def catches(self, number: int) -> bool:
        caught_signals = 31
        return bool(int(_stat(self.pid)[caught_signals]) >> (number - 1) & 1)

    def wait_for_log(self, pattern: str) -> re.Match[str]:
        return wait_until(lambda: re.search(pattern, self.log, re.M), f"/{pattern}/ in {self.name}'s log")

    def wait_for_notification(self, key: str, since: int = 0) -> str:
        """The value of the first KEY=value among notifications[since:]."""

        def find() -> str | None:
            lines = [line for line in self.notifications[since:] if line.startswith(f"{key}=")]
            assert lines or self.running or any(map(is_alive, self.family())), (
                f"{self.name} exited with {self.returncode} before it said {key}:\n{self.log[-4000:]}"
            )
            return lines[0] if lines else None

        return wait_until(find, f"{key} from {self.name}").partition("=")[2]

    def ask(self, number: int, key: str) -> str:
        """Sends a signal, and returns the value of the notification that answers it."""
        since = len(self.notifications)
        self.signal(number)
        return self.wait_for_notification(key, since)

    def wait(self, timeout: float = TIMEOUT) -> int:
        """Expects the process to end, and returns its exit status."""
        self.may_exit = True
        return wait_until(
            lambda: None if (code := self.returncode) is None else [code], f"{self.name} to end", timeout
        )[0]

    def kill(self) -> None:
        """Ends it for good, with its keeper if it has one."""
        kill_with_keeper(self.pid)
        self.wait()

    def stop(self) -> None:
        """Stops it gracefully, and expects exit status 0."""
        self.signal(self.stop_signal)
        self.signal(signal.SIGCONT)
        status = self.wait(2 * TIMEOUT)
        assert status == 0, f"{self.name} exited with {status} when told to stop:\n{self.log[-4000:]}"

    def faults(self) -> list[str]:
        found = [f"{self.name}: {line}" for line in SANITIZER_REPORT.findall(self.log)]
        if not self._closed and not self.may_exit and not self.running:
            found.append(f"{self.name} exited unasked, with {self.returncode}")
        return found

    def close(self) -> None:
        """Kills and reaps whatever is left."""
        if self._closed:
            return

        def kill_all() -> bool:
            living = [pid for pid in self.family() if is_alive(pid)]
            for pid in living:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            return not living

        wait_until(kill_all, f"{self.name} and its children to die")
        for pid in set(self.family()) - {self._child.pid}:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)
        self._child.wait()
        self._closed = True
        self._notify.shutdown(socket.SHUT_RDWR)
        self._listener.join()
        self._notify.close()
