"""An HTTP/2 server whose answer to each request a test decides, and a client that shows each event."""

import h2.config
import h2.connection
import h2.events


def http2_script(on_request, early=False):
    """For `lab.raw_server`. `on_request(connection, stream_id, fields, body)` is called at a request's end,
    or with `early` at its head. The codes of the resets that it gets gather in `peer.resets`."""

    def script(peer):
        connection = h2.connection.H2Connection(
            h2.config.H2Configuration(
                client_side=False, validate_outbound_headers=False, normalize_outbound_headers=False
            )
        )
        connection.initiate_connection()
        peer.send(connection.data_to_send())
        peer.resets, requests = [], {}
        for data in iter(peer.recv, b""):
            for event in connection.receive_data(data):
                if isinstance(event, h2.events.RequestReceived):
                    requests[event.stream_id] = dict(event.headers), bytearray()
                elif isinstance(event, h2.events.DataReceived):
                    requests[event.stream_id][1].extend(event.data)
                    connection.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                elif isinstance(event, h2.events.StreamReset):
                    peer.resets.append(event.error_code)
                if isinstance(event, h2.events.RequestReceived if early else h2.events.StreamEnded):
                    on_request(connection, event.stream_id, *requests[event.stream_id])
            peer.send(connection.data_to_send())

    return script


def respond(connection, stream_id, body=b""):
    connection.send_headers(stream_id, [(":status", "200"), ("content-length", str(len(body)))])
    connection.send_data(stream_id, body, end_stream=True)


class Http2Client:
    def __init__(self, site):
        self.tls = site.connect(alpn=["h2"])
        self.connection = h2.connection.H2Connection()
        self.connection.initiate_connection()
        self.events = []

    def flush(self):
        self.tls.send(self.connection.data_to_send())

    def start(self, method="GET", target="/", fields=(), end=True):
        stream_id = self.connection.get_next_available_stream_id()
        head = [(":method", method), (":scheme", "https"), (":authority", "localhost"), (":path", target)]
        self.connection.send_headers(stream_id, [*head, *fields], end_stream=end)
        self.flush()
        return stream_id

    def send_body(self, stream_id, body, end=True):
        while body:
            room = min(self.connection.local_flow_control_window(stream_id), 16384)
            if room == 0:
                self._read()
                continue
            self.connection.send_data(stream_id, body[:room])
            body = body[room:]
            self.flush()
        if end:
            self.connection.end_stream(stream_id)
            self.flush()

    def _read(self):
        data = self.tls.recv()
        assert data, "the connection has ended"
        self.events += self.connection.receive_data(data)

    def wait_for(self, *kinds):
        """Takes the first event of one of those kinds."""
        while not (found := [event for event in self.events if isinstance(event, kinds)]):
            self._read()
        self.events.remove(found[0])
        return found[0]

    def result(self):
        """The next response's status, or the code of the reset that came in its place."""
        event = self.wait_for(h2.events.ResponseReceived, h2.events.StreamReset)
        if isinstance(event, h2.events.StreamReset):
            return event.error_code
        return int(dict(event.headers)[b":status"])
