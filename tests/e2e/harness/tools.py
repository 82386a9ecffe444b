"""Runs the programs under test and outside clients to their end."""

import os
import re
import shutil
import subprocess
import unittest
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .pki import Identity, shared_pki

ROOT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("CSSL_BUILD", ROOT / "build")).resolve()
CLIENT_ENV = {"OPENSSL_CONF": str(Path(__file__).with_name("openssl.cnf")), "no_proxy": "*"}
SANITIZER_REPORT = re.compile(r"^.*(?:(?:ERROR|WARNING|FATAL): \w+Sanitizer|: runtime error: ).*$", re.M)


def _has_option(name: str) -> bool:
    cache = BUILD / "CMakeCache.txt"
    return cache.exists() and bool(re.search(rf"^{name}:\w+=.", cache.read_text(), re.M))


SANITIZED = _has_option("CSSL_SANITIZE")
AWS_LC = _has_option("CSSL_AWS_LC")  # the HAgent is on that library; docs/aws-lc.md has the differences


def program(name: str) -> str:
    """The path of one of our programs."""
    path = BUILD / "bin" / name
    assert path.exists(), f"{path} is missing; build it, or name the build folder in CSSL_BUILD"
    return str(path)


def tool(name: str) -> str:
    """The path of an outside program. A missing one fails the test, unless ./dev could not install it."""
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    if not path and name in os.environ.get("CSSL_UNPACKAGED", "").split():
        raise unittest.SkipTest(f"this distribution has no package of {name}")
    assert path, f"{name} is not installed; ./dev installs what the tests need"
    return path


@dataclass
class Result:
    returncode: int
    data: bytes  # standard output as it came
    stderr: str

    @property
    def stdout(self) -> str:
        return self.data.decode(errors="replace")

    @property
    def output(self) -> str:
        return self.stdout + self.stderr


def run(
    name: str | Path,
    *args: object,
    stdin: bytes = b"",
    check: bool = True,
    env: Mapping[str, str] = CLIENT_ENV,
    cwd: Path | None = None,
    timeout: float = 120,
) -> Result:
    """With `check`, an exit status other than 0 fails the test. A sanitizer's report always does."""
    command = [tool(str(name)), *map(str, args)]
    done = subprocess.run(
        command, input=stdin, capture_output=True, env={**os.environ, **env}, cwd=cwd, timeout=timeout
    )
    result = Result(done.returncode, done.stdout, done.stderr.decode(errors="replace"))
    if (check and result.returncode != 0) or SANITIZER_REPORT.search(result.stderr):
        raise AssertionError(f"{' '.join(command)} exited with {done.returncode}:\n{result.output[-8000:]}")
    return result


def cssl(*args: object, check: bool = True, cwd: Path | None = None) -> Result:
    return run(program("cssl"), *args, check=check, env={}, cwd=cwd)


def curl(*args: object, stdin: bytes = b"", check: bool = True) -> Result:
    """Trusts the tests' CA."""
    return run("curl", "-q", "-sS", "--cacert", shared_pki().ca, *args, stdin=stdin, check=check)


def s_client(address: str, *args: object, stdin: bytes = b"", check: bool = True) -> Result:
    """Trusts the tests' CA. Given `stdin`, it sends that and reads until the server closes."""
    options = ["-CAfile", shared_pki().ca, "-verify_return_error", *(["-ign_eof"] if stdin else [])]
    return run("openssl", "s_client", "-connect", address, *options, *args, stdin=stdin, check=check)


def chromium_command(folder: Path, trusted: Identity | None = None) -> list[str]:
    """A headless browser that reaches only 127.0.0.1. Tests get it from `Lab.browser`."""
    command = [
        tool("chromium"),
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        f"--user-data-dir={folder}/chromium",
    ]
    command += ["--no-proxy-server", "--disable-background-networking", "--disable-component-update"]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    return command + ([f"--ignore-certificate-errors-spki-list={trusted.key_pin}"] if trusted else [])


@dataclass
class WrkReport:
    requests: int
    errors: int  # of sockets, and statuses of 400 and above
    text: str

    @staticmethod
    def parse(text: str) -> "WrkReport":
        requests = re.search(r"(\d+) requests in", text)
        assert requests, f"wrk made no report:\n{text}"
        faults = "".join(re.findall(r"(?:Socket errors|3xx responses):(.*)", text))
        return WrkReport(int(requests[1]), sum(map(int, re.findall(r"\d+", faults))), text)


def wrk_arguments(url: str, *args: object, seconds: int, connections: int) -> list[object]:
    return ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s", *args, url]


def wrk(url: str, *args: object, seconds: int = 1, connections: int = 8) -> WrkReport:
    """For load in the background, see `Lab.wrk`."""
    arguments = wrk_arguments(url, *args, seconds=seconds, connections=connections)
    return WrkReport.parse(run("wrk", *arguments).stdout)
