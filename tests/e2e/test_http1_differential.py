"""Seeded streams of requests, sound and damaged: whatever we forward, h11 reads as the same requests on both
sides of the proxy. CSSL_SEED picks another seed."""

import os
import random
import re

import h11

from harness import client_context

SEED = int(os.environ.get("CSSL_SEED", 1))
CASES = 600
DAMAGE = [
    *(bytes([byte]) for byte in b"\r\n\0\t\x0b\x7f ,;:+-_0f"),
    b"\r\n",
    b"\r\n\r\n",
    b"\r\n ",
    b"0\r\n\r\n",
    b"0x",
    b"ffffffffffffffff",
    b"chunked",
    b"\r\nContent-Length: 4",
    b"\r\nTransfer-Encoding: chunked",
    b"\r\nTransfer-Encoding: identity",
    b"\r\nConnection: content-length, transfer-encoding",
    b"\r\nHost: other",
]


def sound_request(chance):
    inner = b"GET /inner HTTP/1.1\r\nHost: a\r\n\r\n"
    pieces = chance.choices([inner, b"0\r\n\r\n", b"x", b"y" * 300], k=chance.randrange(4))
    fields = [b"Host: a", *chance.sample([b"A: 1", b"B:", b"Connection: keep-alive, b", b"TE: trailers"], 2)]
    body = b""
    match chance.choice(["none", "length", "chunks"]):
        case "length":
            body = b"".join(pieces)
            fields.append(chance.choice([b"Content-Length: %d", b"content-length:\t0%d "]) % len(body))
        case "chunks":
            fields.append(chance.choice([b"Transfer-Encoding: chunked", b"TRANSFER-ENCODING:Chunked"]))
            for piece in pieces:
                body += chance.choice([b"%x", b"00%X", b"%x;a=b"]) % len(piece) + b"\r\n%b\r\n" % piece
            body += b"0\r\n" + chance.choice([b"", b"Sum: 1\r\n"]) + b"\r\n"
    chance.shuffle(fields)
    line = b"%b /%d HTTP/1.1" % (chance.choice([b"GET", b"POST", b"PUT"]), chance.randrange(1000))
    return b"\r\n".join([line, *fields, b"", body])


def damage(chance, stream):
    """Mostly beside the bytes that framing depends on."""
    marks = [at for match in re.finditer(rb"[\r\n:]|\d+|hunked", stream) for at in match.span()]
    at = chance.choice(marks) if chance.random() < 0.8 else chance.randrange(len(stream))
    return stream[:at] + chance.choice([b"", *DAMAGE]) + stream[at + chance.choice([0, 0, 1, 2]) :]


def read_one(data):
    """The first request and what follows it, or None if it is incomplete."""
    parser = h11.Connection(h11.SERVER)
    parser.receive_data(data)
    events = []
    while (event := parser.next_event()) is not h11.NEED_DATA:
        if isinstance(event, h11.EndOfMessage):
            head, *content = events
            request = head.method, head.target, b"".join(piece.data for piece in content)
            return request, parser.trailing_data[0]
        events.append(event)
    return None


def as_h11_reads(stream):
    """The requests up to the first fault, and whether we must stop there too. Unlike h11 we skip empty lines
    between requests, more blanks in a request line and blanks before a chunk's extension (RFC 9112, 2.2, 3
    and 7.1.1), and drop a trailer that speaks of framing instead of checking it."""
    requests = []
    while stream := stream.lstrip(b"\r\n"):
        try:
            read = read_one(stream)
        except h11.RemoteProtocolError as error:
            blanks = re.search(r"illegal chunk header: \w+\(b'[0-9a-fA-F]+( |\\t)+;", str(error))
            trailer = "Transfer-Encoding" in str(error) and re.search(rb"\n0\r\n(.+\r\n)*Transfer-", stream)
            line = re.match(rb"\S+[ \t]+\S+[ \t]+HTTP/1\.\d[ \t]*\r?\n", stream)
            return requests, not (blanks or trailer or (line and "illegal request line" in str(error)))
        if not read:
            break
        requests.append(read[0])
        stream = read[1]
    return requests, True


def test_h11_reads_the_same_requests_before_and_behind_the_proxy(lab):
    forwarded = []

    def serve(peer):
        """An error of h11 ends the script, and so fails the test."""
        data = b""
        for more in iter(peer.recv, b""):
            data += more
            if read := read_one(data):
                request, data = read
                assert not data, f"bytes behind {request}: {data}"
                forwarded.append(request)
                peer.send(b"HTTP/1.1 204 No Content\r\n\r\n")

    site = lab.run(lab.raw_server(serve))
    chance, context = random.Random(SEED), client_context()
    refused = 0
    for case in range(CASES):
        stream = b"".join(sound_request(chance) for _ in range(3))
        for _ in range(case % 4):
            stream = damage(chance, stream)
        forwarded.clear()
        with site.connect(context=context) as client:
            split = chance.randrange(1, len(stream))
            client.send_raw(client.seal(stream[:split]))
            client.send_raw(client.seal(stream[split:]) + client.seal_close_notify())
            statuses = re.findall(rb"^HTTP/1.1 (\d+)", client.read_to_end(), re.M)
        expected, must_stop = as_h11_reads(stream)
        compared = forwarded if must_stop else forwarded[: len(expected)]
        assert compared == expected[: len(compared)], f"case {case}: {stream}"
        assert statuses.count(b"204") == len(forwarded), f"case {case}: {stream}"
        assert case % 4 or len(forwarded) == 3, f"sound case {case}: {stream}"
        refused += len(forwarded) < len(statuses)
    assert CASES / 4 < refused < CASES * 3 / 4
