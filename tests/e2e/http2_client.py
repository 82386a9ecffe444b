"""An HTTP/2 client that a test drives frame by frame, and h2load's report."""

import collections
import re

import h2.config
import h2.connection
import h2.events


class Client:
    """Gives a stream no new credit while it is in `stalled`. A GOAWAY fails the test. `resets` has the
    code of each stream that the server has reset."""

    def __init__(self, site, **options):
        self.tls = site.connect(alpn=["h2"], **options)
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration(header_encoding="ascii"))
        self.h2.initiate_connection()
        self.h2.increment_flow_control_window(1 << 30)
        self.bodies = collections.defaultdict(bytearray)
        self.statuses, self.resets, self.ended, self.stalled = {}, {}, set(), set()

    def request(self, target, method="GET", end=True, fields=(), host="localhost"):
        stream = self.h2.get_next_available_stream_id()
        head = {":method": method, ":scheme": "https", ":authority": host, ":path": target}
        self.h2.send_headers(stream, [*head.items(), *fields], end_stream=end)
        self.flush()
        return stream

    def flush(self):
        if data := self.h2.data_to_send():
            self.tls.send(data)

    def read_until(self, condition):
        while not condition():
            data = self.tls.recv()
            assert data, "the connection was closed"
            for event in self.h2.receive_data(data):
                self._note(event)
            self.flush()

    def finish(self, stream):
        """The status and the body of a stream that ends cleanly."""
        self.read_until(lambda: stream in self.ended or stream in self.resets)
        assert stream in self.ended, f"stream {stream} was reset with {self.resets[stream]!r}"
        return self.statuses[stream], bytes(self.bodies[stream])

    def get(self, target, **options):
        return self.finish(self.request(target, **options))

    def _note(self, event):
        if isinstance(event, h2.events.ConnectionTerminated):
            raise AssertionError(event)
        if isinstance(event, h2.events.StreamReset):
            self.resets[event.stream_id] = event.error_code
        elif isinstance(event, h2.events.ResponseReceived):
            self.statuses[event.stream_id] = int(dict(event.headers)[":status"])
        elif isinstance(event, h2.events.StreamEnded):
            self.ended.add(event.stream_id)
        elif isinstance(event, h2.events.DataReceived):
            self.bodies[event.stream_id] += event.data
            if event.stream_id not in self.stalled:
                self.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)


def h2load_counts(report):
    line = re.search(r"^requests: .*", report, re.M)
    assert line, report
    return {name: int(count) for count, name in re.findall(r"(\d+) (\w+)", line[0])}
