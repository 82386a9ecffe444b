"""One request in either version of HTTP, with its target and fields exactly as given."""

from collections.abc import Mapping
from typing import Any

import h2.config
import h2.connection
import h2.events

from harness import Message, Site

VERSIONS = ["http/1.1", "h2"]


def fetch(
    site: Site,
    version: str,
    target: str = "/",
    headers: Mapping[str, str] | None = None,
    host: str = "localhost",
    body: bytes | None = None,
    **options: Any,
) -> Message:
    """A GET, or with a body a POST. The SNI is the host unless `options` say otherwise."""
    method, fields = "GET" if body is None else "POST", dict(headers or {})
    with site.connect(**{"sni": host, "alpn": [version], "verify": False, **options}) as client:
        if version != "h2":
            return client.request(method, target, {"Host": host, **fields}, body or b"")
        connection = h2.connection.H2Connection(h2.config.H2Configuration(header_encoding="latin-1"))
        connection.initiate_connection()
        pseudo = {":method": method, ":scheme": "https", ":authority": host, ":path": target}
        connection.send_headers(1, [*pseudo.items(), *fields.items()], end_stream=body is None)
        if body is not None:
            connection.send_data(1, body, end_stream=True)
        response = Message("", [])
        while True:
            client.send(connection.data_to_send())
            data = client.recv()
            assert data, "the connection ended before the response"
            for event in connection.receive_data(data):
                assert not isinstance(event, h2.events.StreamReset), event
                if isinstance(event, h2.events.ResponseReceived):
                    received = [(str(name), str(value)) for name, value in event.headers]
                    response = Message(f"HTTP/2 {received[0][1]}", received[1:])
                elif isinstance(event, h2.events.DataReceived):
                    response.body += event.data
                elif isinstance(event, h2.events.StreamEnded):
                    return response
