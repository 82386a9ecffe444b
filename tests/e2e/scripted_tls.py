"""A TLS client in pure Python, for what libssl cannot be made to send."""

import contextlib
import socket

from tlslite import HandshakeSettings, TLSConnection
from tlslite.messages import ClientHello, Finished, Message

from harness import TIMEOUT


class ScriptedClient(TLSConnection):
    """`edit_hello(hello)` may change the ClientHello. `false_start` is sent in one write with Finished."""

    def __init__(self, address, edit_hello=None, false_start=b"", spoil_finished=False):
        super().__init__(socket.create_connection(address, TIMEOUT))
        self.edit_hello, self.false_start, self.spoil_finished = edit_hello, false_start, spoil_finished

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(OSError):
            self.sock.close()

    def shake_hands(self, version, sni="localhost", alpn=None):
        settings = HandshakeSettings()
        settings.minVersion = settings.maxVersion = {"1.2": (3, 3), "1.3": (3, 4)}[version]
        settings.keyShares = ["x25519"]
        settings.usePaddingExtension = False
        self.handshakeClientCert(settings=settings, serverName=sni, alpn=alpn)

    def _sendMsg(self, msg, *args, **keywords):
        if isinstance(msg, ClientHello) and self.edit_hello:
            self.edit_hello(msg)
        if isinstance(msg, Finished) and self.spoil_finished:
            msg.verify_data[0] ^= 1
        yield from super()._sendMsg(msg, *args, **keywords)
        if isinstance(msg, Finished) and self.false_start:
            assert self.sock.buffer_writes
            yield from super()._sendMsg(Message(23, bytearray(self.false_start)))

    def send_record(self, content_type, content):
        for _ in self._sendMsgThroughSocket(Message(content_type, bytearray(content))):
            pass

    def read_exactly(self, size):
        return bytes(self.read(size, size))
