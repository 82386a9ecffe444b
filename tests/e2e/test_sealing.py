"""What the network between a GAgent and a DAgent sees of a client's records, and failover in spite of it."""

import contextlib
import socket
import threading

import pytest

from harness import Peer, format_request, pattern, split_records, wait_until
from harness.ports import split_address
from traffic import carrier, held

SIZE = 400_000


def tapped_cluster(lab, gagent, dagent):
    """Yields the cluster, and the bytes of each direction of each of its GAgent's links to the DAgent."""
    cluster = lab.cluster(lab.origin(), cluster={"seal_data": dagent}, start=False)
    taps = []

    def copy(source, target):
        taps.append(seen := bytearray())
        with contextlib.suppress(OSError):
            for data in iter(source.recv, b""):
                seen.extend(data)
                target.send(data)

    def tap(peer):
        with Peer(socket.create_connection(split_address(cluster["d1"].address))) as far_end:
            threading.Thread(target=copy, args=[far_end, peer], daemon=True).start()
            copy(peer, far_end)

    cluster["g1"].overrides = {"cluster": {"dagents": lab.raw_server(tap).address, "seal_data": gagent}}
    cluster.start()
    return cluster, taps


def read_records(client, size):
    received = bytearray()
    while len(received) < size or not is_whole(received):
        received += client.socket.recv(1 << 20)
    return [body for _, body in split_records(bytes(received))]


def is_whole(records):
    at = 0
    while at + 5 <= len(records):
        at += 5 + int.from_bytes(records[at + 3 : at + 5], "big")
    return at == len(records)


@pytest.mark.parametrize(
    ("gagent", "dagent", "version", "up", "down"),
    [
        ("auto", "auto", "1.3", "large", "large"),
        ("auto", "auto", "1.2", "large", "none"),
        ("no", "auto", "1.3", "large", "large"),
        ("auto", "yes", "1.3", "none", "none"),
        ("yes", "no", "1.3", "none", "none"),
        ("no", "no", "1.2", "all", "all"),
    ],
)
def test_seal_data_decides_which_records_a_link_shows(lab, gagent, dagent, version, up, down):
    cluster, taps = tapped_cluster(lab, gagent, dagent)

    def shown(records):
        wire = b"".join(taps)
        return [body in wire for body in records]

    def kind(small, large):
        if any(small):
            return "all" if all(small + large) else "some"
        return "large" if any(large) else "none"

    client = cluster.connect(version=version)
    assert client.get("/").status == 200  # reads the ticket too, which the HAgent has sent
    small = client.seal(format_request("POST", "/hash", body=b"small"))
    large = client.seal(format_request("POST", "/hash", body=pattern(SIZE)))
    for records in (small, large):
        client.send_raw(records)
        assert client.read_response().status == 200
    assert kind(*(shown([body for _, body in split_records(records)]) for records in (small, large))) == up

    responses = []
    for size in (100, SIZE):
        client.send_raw(client.seal(format_request("GET", f"/bytes/{size}")))
        responses.append(read_records(client, size))
    assert kind(*map(shown, responses)) == down
    if down == "large":  # each run of records that the network saw follows a hidden record of one byte
        seen = shown(responses[1])
        firsts = [index for index in range(len(seen)) if seen[index] and not (index and seen[index - 1])]
        assert all(index > 0 and len(responses[1][index - 1]) == 1 + 1 + 16 for index in firsts)


@pytest.mark.parametrize(("seal_data", "key_updates"), [("auto", 1), ("yes", 0)])
def test_a_failover_from_a_link_that_shows_records_changes_the_key(lab, seal_data, key_updates):
    origin = lab.origin()
    cluster = lab.cluster(origin, dagents=2, cluster={"seal_data": seal_data})
    client = cluster.connect(version="1.3")
    assert client.get("/").status == 200
    client.send(format_request("GET", "/stall"))
    origin.wait_for("/stall")
    wait_until(lambda: set(held(cluster).values()) == {1}, "both DAgents to hold the session")
    carrier(cluster).kill()
    wait_until(lambda: len(origin.seen("/stall")) == 2, "the replay")
    origin.release()
    first = client.socket.recv(5, socket.MSG_PEEK)
    assert (int.from_bytes(first[3:], "big") == 5 + 1 + 16) == key_updates
    assert client.read_response().text == "origin"
    assert client.get(f"/bytes/{SIZE}").body == pattern(SIZE)
