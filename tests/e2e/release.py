"""The last release beside today's programs. `./dev test` builds it; CSSL_RELEASE may name a ready one."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import hpack
from hyperframe import frame as frames

from harness import BUILD, Agent, Cut, Site, run
from harness.tools import ROOT, Result

PROGRAMS = ("cssl", "cssl-gagent", "cssl-hagent", "cssl-dagent")


@dataclass(frozen=True)
class Version:
    name: str
    build: Path
    source: Path

    def __str__(self) -> str:
        return self.name

    def program(self, name: str) -> Path:
        path = self.build / "bin" / name
        assert path.exists(), f"{path} is missing; ./dev test builds today's programs and the last release"
        return path

    def cssl(self, *args: object, check: bool = True) -> Result:
        return run(self.program("cssl"), *args, check=check, env={})

    def command(self, site: Site, name: str, *args: object, check: bool = True) -> Result:
        return self.cssl(name, "-c", site.config_path, *args, check=check)

    def number(self) -> str:
        return self.cssl("--version").stdout.split()[1]

    def read(self, path: str) -> str:
        return (self.source / path).read_text()

    def assign(self, *agents: Agent) -> None:
        """The agents run this version from their next start."""
        for agent in agents:
            agent.program = str(self.program(f"cssl-{agent.role}"))

    def install(self, folder: Path) -> None:
        """Replaces the programs in the folder as a package manager does, under any that are running."""
        folder.mkdir(exist_ok=True)
        for name in PROGRAMS:
            shutil.copy(self.program(name), folder / "incoming")
            (folder / "incoming").replace(folder / name)


_release = Path(os.environ.get("CSSL_RELEASE") or ROOT / "build/release").resolve()
OLD = Version("old", _release, _release / "source")
NEW = Version("new", BUILD, ROOT)


def other(version: Version) -> Version:
    return NEW if version is OLD else OLD


class Http2Client:
    """Makes one request at a time. Unlike the h2 package, it reads on after a GOAWAY, as a browser does."""

    def __init__(self, site: Site) -> None:
        self.tls = site.connect(alpn=["h2"])
        self.told_to_leave = False
        self._encoder, self._decoder = hpack.Encoder(), hpack.Decoder()
        self._stream = -1
        window = (1 << 31) - 1
        settings = frames.SettingsFrame(settings={frames.SettingsFrame.INITIAL_WINDOW_SIZE: window})
        credit = frames.WindowUpdateFrame(0, window_increment=window - 65535)
        self.tls.send(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + settings.serialize() + credit.serialize())

    def read_frame(self) -> frames.Frame:
        frame, length = frames.Frame.parse_frame_header(memoryview(self.tls.read_exactly(9)))
        frame.parse_body(memoryview(self.tls.read_exactly(length)))
        assert not isinstance(frame, frames.RstStreamFrame), frame
        if isinstance(frame, frames.GoAwayFrame):
            assert frame.error_code == 0, frame
            self.told_to_leave = True
        elif isinstance(frame, frames.SettingsFrame) and "ACK" not in frame.flags:
            self.tls.send(frames.SettingsFrame(flags=["ACK"]).serialize())
        elif isinstance(frame, frames.PingFrame) and "ACK" not in frame.flags:
            self.tls.send(frames.PingFrame(opaque_data=frame.opaque_data, flags=["ACK"]).serialize())
        return frame

    def get(self, target: str) -> bytes:
        """The body of a 200."""
        self._stream += 2
        head = {":method": "GET", ":scheme": "https", ":authority": "localhost", ":path": target}
        flags = ["END_HEADERS", "END_STREAM"]
        self.tls.send(frames.HeadersFrame(self._stream, self._encoder.encode(head), flags=flags).serialize())
        body = b""
        while True:
            frame = self.read_frame()
            if isinstance(frame, frames.HeadersFrame):
                assert dict(self._decoder.decode(frame.data))[":status"] == "200"
            elif isinstance(frame, frames.DataFrame):
                body += frame.data
            if frame.stream_id == self._stream and "END_STREAM" in frame.flags:
                return body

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
