"""Reads the memory of running agents, and finds each secret where it belongs and nowhere else."""

import contextlib
import hmac
import os
import re
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from harness import client_context, keeper_of, wait_until
from harness.servers import echo
from traffic import tls_backend_context

# The agents are not dumpable, and a sanitizer's address space is too large to read.
pytestmark = [pytest.mark.root, pytest.mark.plain_only]

SUITES = {  # the hash, and the length of a key
    "TLS_AES_128_GCM_SHA256": ("sha256", 16),
    "TLS_AES_256_GCM_SHA384": ("sha384", 32),
    "TLS_CHACHA20_POLY1305_SHA256": ("sha256", 32),
    "ECDHE-ECDSA-AES128-GCM-SHA256": ("sha256", 16),
    "ECDHE-RSA-CHACHA20-POLY1305": ("sha256", 32),
}


def found_in(pid, secrets):
    """The names of those that are somewhere in the process's writable memory, freed or not."""
    regions = re.findall(r"^(\w+)-(\w+) rw", Path(f"/proc/{pid}/maps").read_text(), re.M)
    found = set()
    with Path(f"/proc/{pid}/mem").open("rb", buffering=0) as memory:
        for start, end in ((int(start, 16), int(end, 16)) for start, end in regions):
            with contextlib.suppress(OSError):  # unmapped meanwhile
                content = os.pread(memory.fileno(), end - start, start)
                found |= {name for name, secret in secrets.items() if secret in content}
    return found


def expand_label(digest, secret, label, size):  # RFC 8446, 7.1
    info = size.to_bytes(2, "big") + bytes([6 + len(label)]) + b"tls13 " + label + b"\0"
    return hmac.digest(secret, info + b"\1", digest)[:size]


def prf(digest, secret, seed, size):  # RFC 5246, 5
    output, link = b"", seed
    while len(output) < size:
        link = hmac.digest(secret, link, digest)
        output += hmac.digest(secret, link + seed, digest)
    return output[:size]


def secrets_of(client, suite, key_log):
    """Those that a DAgent is sent, those that it derives, and those that never leave the handshake."""
    digest, size = SUITES[suite]
    lines = [line.split() for line in key_log.read_text().splitlines() if not line.startswith("#")]
    logged = {label: bytes.fromhex(secret) for label, _, secret in lines}
    private = {f"{label} as text": secret.encode() for label, _, secret in lines}
    if suite.startswith("TLS_"):
        pushed = {
            label: logged.pop(label) for label in ("CLIENT_TRAFFIC_SECRET_0", "SERVER_TRAFFIC_SECRET_0")
        }
        derived = {f"key of {name}": expand_label(digest, pushed[name], b"key", size) for name in pushed}
        return pushed, derived, private | logged
    randoms = bytes(client.received[11:43]) + bytes.fromhex(lines[0][1])
    block = prf(digest, logged["CLIENT_RANDOM"], b"key expansion" + randoms, 2 * size)
    return {"client key": block[:size], "server key": block[size:]}, {}, private | logged


def site_key_parts(pki):
    numbers = {
        "ECDSA scalar": pki.site().private_key.private_numbers().private_value.to_bytes(32, "big"),
        "RSA prime": pki.site("rsa").private_key.private_numbers().p.to_bytes(128, "big"),
    }
    in_use = {name: number[::-1] for name, number in numbers.items()}  # as libcrypto keeps them
    as_read = {f"{name} as in DER": number for name, number in numbers.items()}
    return in_use, as_read | {"PEM": pki.site().key.read_bytes().splitlines()[2]}


@pytest.fixture(scope="module", params=["one machine", "cluster"])
def site(request, module_lab, pki):
    keys = {"listener": {"certificate": [pki.site().bundle, pki.site("rsa").bundle]}, "dagents": 2}
    if request.param == "cluster":
        site = module_lab.cluster(module_lab.origin(), **keys)
        site.agent_pids = {agent.name: agent.pid for agent in site.agents}
    else:
        site = module_lab.run(module_lab.origin(), **keys)
        for name in ("g1", "d1"):  # a keeper learns nothing from a crash either
            site.get()
            site.kill(name)
        wait_until(lambda: site.metrics()("cssl_agent_ready") == 4, "all agents")
        site.agent_pids = site.pids()
        site.agent_pids |= {f"keeper of {name}": keeper_of(site.pid(name)) for name in ("g1", "d1", "d2")}
    return site


def test_the_site_key_is_in_the_hagent_alone(site, pki):
    site.get()
    in_use, as_read = site_key_parts(pki)
    for name, pid in site.agent_pids.items():
        if name == "h1":
            assert found_in(pid, in_use) == set(in_use)
        else:
            assert not found_in(pid, in_use | as_read), name


def test_a_keeper_has_neither_config_nor_credential(lab):
    site = lab.run(lab.origin(), listener={"idle_timeout": "271828s"})
    for name, role in (("g1", "gagent"), ("d1", "dagent")):
        key = load_pem_private_key((site.run_dir / f"creds/{role}.pem").read_bytes(), None)
        scalar = key.private_numbers().private_value.to_bytes(32, "little")
        secrets = {"config": b"idle_timeout = 271828s", "credential": scalar}
        assert found_in(site.pid(name), secrets) == set(secrets)
        assert not found_in(keeper_of(site.pid(name)), secrets)


@pytest.mark.parametrize("suite", SUITES)
def test_a_connections_keys_are_in_every_dagent_while_it_lasts_and_nowhere_else(lab, site, suite):
    pids, key_log = site.agent_pids, lab.folder / "keys"
    context = client_context(suite=suite)
    context.keylog_filename = key_log
    plaintext = {"plaintext": os.urandom(16).hex().encode()}
    with site.connect_manually(context=context) as client:
        client.handshake()
        assert client.post("/echo", plaintext["plaintext"] * 100).body == plaintext["plaintext"] * 100
        pushed, derived, private = secrets_of(client, suite, key_log)
        everything = pushed | derived | private
        for name in ("d1", "d2"):
            wait_until(lambda name=name: found_in(pids[name], pushed) == set(pushed), f"the keys in {name}")
            assert not found_in(pids[name], private)
        for name in set(pids) - {"h1", "d1", "d2"}:
            assert not found_in(pids[name], everything | plaintext), name
        wait_until(lambda: not found_in(pids["h1"], everything | plaintext), "the HAgent to forget", 10)
        client.send_close_notify()
    for name in ("d1", "d2"):
        wait_until(lambda name=name: not found_in(pids[name], everything), f"{name} to forget")


@pytest.mark.parametrize("crash", [False, True])
def test_the_keys_for_a_tls_backend_are_in_its_relays_dagent_while_the_relay_lasts(lab, crash):
    suite, key_log = "TLS_AES_256_GCM_SHA384", lab.folder / "keys"
    context = tls_backend_context(lab)
    context.keylog_filename = key_log
    backend = {"tls": True, "tls_ca": lab.pki.ca}
    site = lab.run(lab.raw_server(echo, tls=context), listener={"mode": "tcp"}, backend=backend, dagents=1)
    with site.connect() as client:
        client.send(b"1")
        assert client.recv() == b"1"
        if crash:
            site.kill("d1")
            wait_until(lambda: site.metrics()("cssl_crashes_total") == 1, "the next process")
            client.send(b"2")
            assert client.recv() == b"2"
        in_slot, derived, private = secrets_of(None, suite, key_log)
        everything = in_slot | derived | private
        assert found_in(site.pid("d1"), in_slot | private) == set(in_slot)
        assert not found_in(keeper_of(site.pid("d1")), everything)
        assert not found_in(site.pid("g1"), everything)
    wait_until(lambda: not found_in(site.pid("d1"), everything), "the DAgent to forget", 10)
