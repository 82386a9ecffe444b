"""An HTTP/2 server whose answer to each request a test decides, and a client that uploads."""

import h2.config
import h2.connection
import h2.events

from http2_client import Client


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


class Http2Client(Client):
    def send_body(self, stream, body, end=True):
        while body:
            self.read_until(lambda: self.h2.local_flow_control_window(stream) > 0)
            room = min(self.h2.local_flow_control_window(stream), 16384)
            self.h2.send_data(stream, body[:room])
            body = body[room:]
            self.flush()
        if end:
            self.h2.end_stream(stream)
            self.flush()

    def result(self, stream):
        """The code of the stream's reset, or else the status of its complete response."""
        self.read_until(lambda: stream in self.ended or stream in self.resets)
        return self.statuses[stream] if stream in self.ended else self.resets[stream]
