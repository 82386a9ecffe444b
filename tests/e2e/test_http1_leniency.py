"""Every kind of message that our HTTP/1 parsers stumble over, through us, nginx and HAProxy.

We may refuse what one of them accepts only for a reason that its row gives. What we accept, h11 must read as
the message that was meant."""

import re
import socket

import h11
import pytest

from harness import TIMEOUT, Peer, free_port, tool

PASS = "we accept it"
NOBODY = "neither of the others accepts it"
RFC = "the RFC does not let a proxy accept it"
FRAMING = "two parsers could find different ends"
LINE_BREAK = "CR, LF, NUL, VT or FF within a field"
ROUTING = "a backend could read another host or path than routing did"
LIMIT = "a stated limit"
NO_FEATURE = "it asks for something that we do not offer"

GET, POST = b"GET / HTTP/1.1\r\nHost: a\r\n", b"POST / HTTP/1.1\r\nHost: a\r\n"
CHUNKED, BODY = b"Transfer-Encoding: chunked\r\n", b"\r\n2\r\nhi\r\n0\r\n\r\n"
OK, LENGTH = b"HTTP/1.1 200 OK\r\n", b"Content-Length: 2\r\n\r\nhi"


def line(text):
    return text + b"\r\nHost: a\r\n\r\n"


def host(name):
    return b"GET / HTTP/1.1\r\nHost: %b\r\n\r\n" % name


# The third column is a word that our page must have.
REQUESTS = {
    "empty lines first": (b"\r\n\r\n" + GET + b"\r\n", PASS),
    "all lines end in LF": (b"GET / HTTP/1.1\nHost: a\n\n", PASS),
    "more blanks in the request line": (line(b"GET  /  HTTP/1.1 "), PASS),
    "tabs in the request line": (line(b"GET\t/\tHTTP/1.1"), PASS),
    "a later minor version": (line(b"GET / HTTP/1.2"), PASS),
    "an unknown method": (line(b"pur.ge / HTTP/1.1"), PASS),
    "bytes above ASCII in a value": (GET + b"A: \xc3\xa9\xff\r\n\r\n", PASS),
    "odd bytes in the target": (line(b'GET /{a}|"^\\%zz HTTP/1.1'), PASS),
    "an absolute target": (line(b"GET https://b HTTP/1.1"), PASS),
    "an empty Host": (host(b""), PASS),
    "an empty port": (host(b"a.test.:"), PASS),
    "a folded line": (GET + b"A: 1\r\n\t2\r\n\r\n", PASS),
    "control bytes in a value": (GET + b"A: 1\x01\x1b\x7f2\r\n\r\n", PASS),
    "300 fields": (GET + b"A: 1\r\n" * 300 + b"\r\n", PASS),
    "the same length twice": (POST + b"Content-Length: 2\r\n" + LENGTH, PASS),
    "a list of equal lengths": (POST + b"Content-Length: 2, 2\r\n\r\nhi", PASS),
    "chunk extensions": (POST + CHUNKED + b"\r\n02 ;a=" + b"b" * 2000 + b"\r\nhi\r\n0;c\r\n\r\n", PASS),
    "framing in a trailer": (POST + CHUNKED + b"\r\n2\r\nhi\r\n0\r\nContent-Length: 9\r\n\r\n", PASS),
    "no method": (line(b" / HTTP/1.1"), NOBODY, "method"),
    "a method that is no token": (line(b"GE(T / HTTP/1.1"), NOBODY, "method"),
    "HTTP/0.9": (b"GET /\r\n\r\n", RFC, "first line"),
    "a version in lower case": (line(b"GET / http/1.1"), RFC, "first line"),
    "a version of three digits": (line(b"GET / HTTP/1.10"), RFC, "first line"),
    "HTTP/3.0": (line(b"GET / HTTP/3.0"), RFC, "HTTP/1.x"),
    "a blank in the target": (line(b"GET /a b HTTP/1.1"), NOBODY, "target"),
    "a control byte in the target": (line(b"GET /a\x01 HTTP/1.1"), NOBODY, "target"),
    "a fragment": (line(b"GET /a#b HTTP/1.1"), ROUTING, "target"),
    "a relative target": (line(b"GET a HTTP/1.1"), RFC, "target"),
    "an asterisk for GET": (line(b"GET * HTTP/1.1"), RFC, "target"),
    "another scheme": (line(b"GET ftp://a/ HTTP/1.1"), NO_FEATURE, "target"),
    "a user in the target": (line(b"GET http://u@a/ HTTP/1.1"), RFC, "Host"),
    "CONNECT": (b"CONNECT a:1 HTTP/1.1\r\nHost: a:1\r\n\r\n", NO_FEATURE, "CONNECT"),
    "no Host": (b"GET / HTTP/1.1\r\n\r\n", RFC, "Host"),
    "the same Host twice": (GET + b"Host: a\r\n\r\n", RFC, "Host"),
    "a blank in Host": (host(b"a b"), RFC, "Host"),
    "a bad port": (host(b"a:x"), RFC, "Host"),
    "a list in Host": (host(b"a,b"), ROUTING, "Host"),
    "an escape in Host": (host(b"%61"), ROUTING, "Host"),
    "an empty label in Host": (host(b"a..b"), ROUTING, "Host"),
    "a blank before the colon": (GET + b"A : 1\r\n\r\n", NOBODY, "name"),
    "a name that is no token": (GET + b"A/B: 1\r\n\r\n", RFC, "name"),
    "no name": (GET + b": 1\r\n\r\n", RFC, "name"),
    "no colon": (GET + b"A\r\n\r\n", RFC, "name"),
    "a fold of nothing": (b"GET / HTTP/1.1\r\n A: 1\r\nHost: a\r\n\r\n", NOBODY, "folded"),
    "a blank fold": (GET + b"A: 1\r\n \r\nB: 2\r\n\r\n", FRAMING, "folded"),
    "a folded coding": (POST + b"Transfer-Encoding:\r\n chunked\r\n" + BODY, FRAMING, "folded"),
    "a length within a fold": (POST + b"A: 1\r\n " + LENGTH, FRAMING, "folded"),
    "a CR in a value": (GET + b"A: 1\r2\r\n\r\n", NOBODY, "CR"),
    "an LF among CRLF": (GET + b"A: 1\nB: 2\r\n\r\n", LINE_BREAK, "LF"),
    "a NUL in a value": (GET + b"A: 1\x002\r\n\r\n", LINE_BREAK, "NUL"),
    "a VT in a value": (GET + b"A: 1\x0b2\r\n\r\n", LINE_BREAK, "VT"),
    "two lengths": (POST + b"Content-Length: 1\r\n" + LENGTH, NOBODY, "Content-Length"),
    "a signed length": (POST + b"Content-Length: +2\r\n\r\nhi", NOBODY, "Content-Length"),
    "an empty length": (POST + b"Content-Length:\r\n\r\n", FRAMING, "Content-Length"),
    "a length beyond 64 bits": (POST + b"Content-Length: %d\r\n\r\nhi" % (10**30 + 2), NOBODY, "Length"),
    "a length and chunks": (POST + b"Content-Length: 2\r\n" + CHUNKED + BODY, FRAMING, "both"),
    "chunks in HTTP/1.0": (b"POST / HTTP/1.0\r\n" + CHUNKED + BODY, FRAMING, "Transfer-Encoding"),
    "chunked twice": (POST + CHUNKED + CHUNKED + BODY, FRAMING, "Transfer-Encoding"),
    "identity": (POST + b"Transfer-Encoding: identity\r\n\r\n", RFC, "Transfer-Encoding"),
    "an empty coding": (POST + b"Transfer-Encoding: ,chunked\r\n" + BODY, FRAMING, "Transfer-Encoding"),
    "gzip under chunks": (POST + b"Transfer-Encoding: gzip, chunked\r\n" + BODY, NOBODY, "coding"),
    "a size with 0x": (POST + CHUNKED + b"\r\n0x2\r\nhi\r\n0\r\n\r\n", NOBODY, "chunk"),
    "a size ended by LF": (POST + CHUNKED + b"\r\n2\nhi\r\n0\r\n\r\n", FRAMING, "chunk"),
    "a chunk ended by LF": (POST + CHUNKED + b"\r\n2\r\nhi\n0\r\n\r\n", FRAMING, "chunk"),
    "an overlong chunk": (POST + CHUNKED + b"\r\n1\r\nhi\r\n0\r\n\r\n", NOBODY, "chunk"),
    "trailers ended by LF": (POST + CHUNKED + b"\r\n2\r\nhi\r\n0\r\n\n", FRAMING, "LF"),
    "a long size line": (POST + CHUNKED + b"\r\n2;" + b"a" * 5000 + BODY[3:], LIMIT, "chunk_line"),
    "33 options": (GET + b"Connection: " + b"a," * 32 + b"a\r\n\r\n", LIMIT, "connection_options"),
    "a large head": (GET + b"A: " + b"a" * 70_000 + b"\r\n\r\n", NOBODY, "max_header_size"),
    "a long target": (line(b"GET /" + b"a" * 70_000 + b" HTTP/1.1"), NOBODY, "max_header_size"),
}

RESPONSES = {
    "an empty line first": (b"\r\n" + OK + LENGTH, PASS),
    "no reason": (b"HTTP/1.1 200\r\n" + LENGTH, PASS),
    "more blanks": (b"HTTP/1.1  200  OK\r\n" + LENGTH, PASS),
    "a control byte in the reason": (b"HTTP/1.1 200 O\x01K\r\n" + LENGTH, PASS),
    "mixed line ends": (OK + b"A: 1\n" + LENGTH, PASS),
    "a blank before the colon": (OK + b"A : 1\r\n" + LENGTH, PASS),
    "a folded line": (OK + b"A: 1\r\n 2\r\n" + LENGTH, PASS),
    "a name that is no token": (OK + b"A/B: 1\r\nC D: 2\r\n" + LENGTH, PASS),
    "no colon": (OK + b"A\r\n" + LENGTH, PASS),
    "no name": (OK + b": 1\r\n" + LENGTH, PASS),
    "control bytes in a value": (OK + b"A: 1\x01\x7f2\r\n" + LENGTH, PASS),
    "3000 fields": (OK + b"A: 1\r\n" * 3000 + LENGTH, PASS),
    "the same length twice": (OK + b"Content-Length: 2, 2\r\n" + LENGTH, PASS),
    "a length and chunks": (OK + b"Content-Length: 9\r\n" + CHUNKED + BODY, PASS),
    "chunks in HTTP/1.0": (b"HTTP/1.0 200 OK\r\n" + CHUNKED + BODY, PASS),
    "chunked twice": (OK + CHUNKED + CHUNKED + BODY, PASS),
    "an empty coding": (OK + b"Transfer-Encoding: ,chunked\r\n" + BODY, PASS),
    "identity": (OK + b"Transfer-Encoding: identity\r\n\r\nhi", PASS),
    "ended by closing": (OK + b"\r\nhi", PASS),
    "trailers ended by LF": (OK + CHUNKED + b"\r\n2\r\nhi\r\n0\r\nA: 1\n\n", PASS),
    "chunks ended by LF": (OK + CHUNKED + b"\r\n2\nhi\n0\n\n", PASS),
    "304 with two lengths": (b"HTTP/1.1 304 N\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n", PASS),
    "304 with a length and chunks": (b"HTTP/1.1 304 N\r\nContent-Length: 1\r\n" + CHUNKED + b"\r\n", PASS),
    "204 with gzip": (b"HTTP/1.1 204 N\r\nTransfer-Encoding: gzip\r\n\r\n", PASS),
    "no status line": (b"hi\r\n\r\n", RFC, "first line"),
    "HTTP/2.0": (b"HTTP/2.0 200 OK\r\n" + LENGTH, RFC, "not valid"),
    "a status of two digits": (b"HTTP/1.1 99 Low\r\n" + LENGTH, RFC, "status"),
    "a status of four digits": (b"HTTP/1.1 2000 OK\r\n" + LENGTH, RFC, "status"),
    "101 unasked": (b"HTTP/1.1 101 S\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n", RFC, "101"),
    "a fold of nothing": (OK + b" A: 1\r\n" + LENGTH, NOBODY, "folded"),
    "a folded length": (OK + b"Content-Length:\r\n 2\r\n\r\nhi", FRAMING, "folded"),
    "a length's name with more": (OK + b"Content-Length\x01: 2\r\n\r\nhi", NOBODY, "name"),
    "a CR in a value": (OK + b"A: 1\r2\r\n" + LENGTH, NOBODY, "CR"),
    "a NUL in a value": (OK + b"A: 1\x002\r\n" + LENGTH, LINE_BREAK, "NUL"),
    "two lengths": (OK + b"Content-Length: 1\r\n" + LENGTH, RFC, "Content-Length"),
    "a length that is no number": (OK + b"Content-Length: two\r\n\r\nhi", RFC, "Content-Length"),
    "gzip under chunks": (OK + b"Transfer-Encoding: gzip, chunked\r\n" + BODY, NO_FEATURE, "Transfer-"),
    "a size with 0x": (OK + CHUNKED + b"\r\n0x2\r\nhi\r\n0\r\n\r\n", RFC, "chunk"),
    "a large head": (OK + b"A: " + b"a" * 70_000 + b"\r\n" + LENGTH, NOBODY, "max_header_size"),
}


def read_strictly(peer, parser):
    """The head and the body of one message."""
    events = []
    while not isinstance(event := parser.next_event(), h11.EndOfMessage):
        if event is h11.NEED_DATA:
            parser.receive_data(peer.recv())
        elif isinstance(event, h11.ConnectionClosed | h11.InformationalResponse):
            raise EOFError
        else:
            events.append(event)
    return events[0], b"".join(piece.data for piece in events[1:])


def serve(peer):
    try:
        request, body = read_strictly(peer, h11.Connection(h11.SERVER, 1 << 20))
    except h11.RemoteProtocolError:
        request, body = None, b"unreadable"
    if request and (row := re.fullmatch(rb"/row/(\d+)", request.target)):
        peer.send(list(RESPONSES.values())[int(row[1])][0])
    else:
        peer.send(
            b"HTTP/1.1 299 Seen\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
        )


@pytest.fixture(scope="module")
def proxies(module_lab):
    """For each, a function that connects."""
    backend = module_lab.raw_server(serve)
    nginx = module_lab.nginx(f"location / {{ proxy_pass http://{backend.address}; proxy_http_version 1.1; }}")
    port = free_port()
    config = f"""
        defaults
          mode http
          option http-buffer-request
          option http-server-close
          timeout client 20s
          timeout server 20s
          timeout connect 20s
        listen web
          bind 127.0.0.1:{port}
          server one {backend.address}
    """
    path = module_lab.write("haproxy.cfg", config.rstrip() + "\n")
    module_lab.spawn("haproxy", [tool("haproxy"), "-db", "-f", path], port=port)
    site = module_lab.run(backend, backend={"eject_after": 0, "max_idle": 0})

    def plain(port):
        return lambda: Peer(socket.create_connection(("127.0.0.1", port), TIMEOUT))

    return {"ours": site.connect, "nginx": plain(nginx.port), "haproxy": plain(port)}


def ask(connect, request):
    """The status and the body; a status of 0 if they cannot be read."""
    parser = h11.Connection(h11.CLIENT, 1 << 20)
    parser.send(h11.Request(method="GET", target="/", headers=[("Host", "a")]))
    try:
        with connect() as client:
            client.send(request)
            head, body = read_strictly(client, parser)
    except (h11.RemoteProtocolError, EOFError, ConnectionError):
        return 0, b""
    return head.status_code, body


def check_refusal(proxies, request, answer, reason, word, accepted):
    assert answer[0] >= 400
    assert word.encode() in answer[1]
    takers = [name for name in ("nginx", "haproxy") if ask(proxies[name], request)[0] in accepted]
    assert reason != NOBODY or not takers


@pytest.mark.parametrize("name", REQUESTS)
def test_request(proxies, name):
    request, verdict, *word = REQUESTS[name]
    answer = ask(proxies["ours"], request)
    if verdict == PASS:
        assert answer == (299, b"hi" if request.startswith(POST) else b"")
    else:
        check_refusal(proxies, request, answer, verdict, *word, accepted=[299])


@pytest.mark.parametrize("name", RESPONSES)
def test_response(proxies, name):
    response, verdict, *word = RESPONSES[name]
    request = line(b"GET /row/%d HTTP/1.1" % list(RESPONSES).index(name))
    answer = ask(proxies["ours"], request)
    if verdict == PASS:
        status = int(response.split()[1])
        assert answer == (status, b"hi" if status == 200 else b"")
    else:
        assert answer[0] == 502
        check_refusal(proxies, request, answer, verdict, *word, accepted=[200])
