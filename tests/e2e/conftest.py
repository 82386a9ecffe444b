"""Fixtures for every end-to-end test; harness/__init__.py says what they offer."""

import os
import resource
import signal
import socket
from pathlib import Path

import pytest

from harness import Lab, shared_pki

_open_labs = []


def pytest_configure():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
    os.environ["CSSL_ABORT_ON_BUG"] = "1"
    os.environ.setdefault("UBSAN_OPTIONS", "print_stacktrace=1")
    os.environ.setdefault("TSAN_OPTIONS", f"suppressions='{Path(__file__).with_name('tsan.supp')}'")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the labs still close


def pytest_runtest_setup(item):
    if item.get_closest_marker("root") and os.geteuid() != 0:
        pytest.skip("needs root; run ./dev test as root to include it")
    if item.get_closest_marker("ipv6"):
        try:
            socket.create_server(("::1", 0), family=socket.AF_INET6).close()
        except OSError:
            pytest.skip("needs the address ::1, which many containers lack")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        for lab in _open_labs:
            report.sections += [(f"log of {name}", log[-12000:]) for name, log in lab.logs().items() if log]
    return report


def _lab():
    with Lab() as lab:
        _open_labs.append(lab)
        yield lab
        _open_labs.remove(lab)


@pytest.fixture
def lab():
    """Owns what one test starts."""
    yield from _lab()


@pytest.fixture(scope="module")
def module_lab():
    """Owns what the tests of one file share."""
    yield from _lab()


@pytest.fixture(autouse=True)
def _blame_faults_on_the_test_that_caused_them():
    yield
    for lab in _open_labs:
        lab.check()


@pytest.fixture(scope="session")
def pki():
    return shared_pki()
