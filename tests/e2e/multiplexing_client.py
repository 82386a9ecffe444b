"""An HTTP/2 client that reads on after a GOAWAY, as a browser does and the h2 package does not."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import hpack
from hyperframe import frame as frames

from harness import Cut, TlsClient

FRAME_MAX, WINDOW_MAX, REFUSED_STREAM = 16384, (1 << 31) - 1, 7


@dataclass
class Response:
    status: int = 0
    body: bytearray = field(default_factory=bytearray)
    ended: bool = False
    reset: int | None = None  # the error code; REFUSED_STREAM also if a GOAWAY has left the stream out


class MultiplexingClient:
    """It has no flow control of its own: it may send 64 KiB of request bodies in all, and take 2 GiB."""

    def __init__(self, tls: TlsClient) -> None:
        self.tls = tls
        self.told_to_leave = False
        self._encoder, self._decoder = hpack.Encoder(), hpack.Decoder()
        self._responses: dict[int, Response] = {}
        settings = frames.SettingsFrame(settings={frames.SettingsFrame.INITIAL_WINDOW_SIZE: WINDOW_MAX})
        credit = frames.WindowUpdateFrame(0, window_increment=WINDOW_MAX - 65535)
        tls.send(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + settings.serialize() + credit.serialize())

    def request(
        self, method: str, target: str, fields: Mapping[str, str] | None = None, body: bytes = b""
    ) -> Response:
        """The response fills as frames are read."""
        assert len(body) <= FRAME_MAX
        stream = 2 * len(self._responses) + 1
        head = {
            ":method": method,
            ":scheme": "https",
            ":authority": "localhost",
            ":path": target,
            **(fields or {}),
        }
        flags = ["END_HEADERS"] if body else ["END_HEADERS", "END_STREAM"]
        data = frames.DataFrame(stream, body, flags=["END_STREAM"]).serialize() if body else b""
        self._responses[stream] = Response()
        self.tls.send(frames.HeadersFrame(stream, self._encoder.encode(head), flags=flags).serialize() + data)
        return self._responses[stream]

    def read_frame(self) -> None:
        frame, length = frames.Frame.parse_frame_header(memoryview(self.tls.read_exactly(9)))
        frame.parse_body(memoryview(self.tls.read_exactly(length)))
        if isinstance(frame, frames.GoAwayFrame):
            assert frame.error_code == 0, frame
            self.told_to_leave = True
            for stream, response in self._responses.items():
                response.reset = REFUSED_STREAM if stream > frame.last_stream_id else response.reset
        elif isinstance(frame, frames.SettingsFrame) and "ACK" not in frame.flags:
            self.tls.send(frames.SettingsFrame(flags=["ACK"]).serialize())
        elif isinstance(frame, frames.PingFrame) and "ACK" not in frame.flags:
            self.tls.send(frames.PingFrame(opaque_data=frame.opaque_data, flags=["ACK"]).serialize())
        elif isinstance(frame, frames.RstStreamFrame):
            self._responses[frame.stream_id].reset = frame.error_code
        elif isinstance(frame, frames.HeadersFrame):
            self._responses[frame.stream_id].status = int(dict(self._decoder.decode(frame.data))[":status"])
        elif isinstance(frame, frames.DataFrame):
            self._responses[frame.stream_id].body += frame.data
        if "END_STREAM" in frame.flags:
            self._responses[frame.stream_id].ended = True

    def finish(self, response: Response) -> Response:
        while not response.ended and response.reset is None:
            self.read_frame()
        return response

    def get(self, target: str) -> bytes:
        """The body of a 200."""
        response = self.finish(self.request("GET", target))
        assert (response.status, response.ended) == (200, True), (response.status, response.reset)
        return bytes(response.body)

    def wait_for_goaway(self) -> None:
        while not self.told_to_leave:
            self.read_frame()
        self.tls.close()

    def is_reset(self) -> bool:
        """Reads to the end of the connection."""
        try:
            while True:
                self.read_frame()
        except Cut as cut:
            return cut.reset
        except (ConnectionResetError, BrokenPipeError):
            return True
