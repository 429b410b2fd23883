"""Copies a connection both ways, and rewrites the HTTP requests on it."""

import select
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress

import h11

PATIENCE_S = 300  # for a handshake, or a peer that takes nothing. A quiet connection may stay for ever.


class Requests:
    """Takes what a client sends, and gives what the server should get. Responses need no reading."""

    def __init__(self, rewrite: Callable[[h11.Request], h11.Request], *, upgrades: bool) -> None:
        self._rewrite, self._upgrades = rewrite, upgrades
        self._reader, self._writer = h11.Connection(h11.SERVER, 2**17), h11.Connection(h11.CLIENT)
        self._upgrading = self._upgraded = False

    def __call__(self, data: bytes) -> bytes:
        out = b""
        while data and not self._upgraded:
            self._reader.receive_data(data)
            data = b""
            while isinstance(event := self._reader.next_event(), h11.Event):
                if isinstance(event, h11.Request):
                    self._upgrading = self._upgrades and (b"upgrade", b"websocket") in event.headers
                    event = self._rewrite(event)
                out += self._writer.send(event) or b""
                if isinstance(event, h11.EndOfMessage):
                    data, self._upgraded = self._reader.trailing_data[0], self._upgrading
                    self._reader, self._writer = h11.Connection(h11.SERVER, 2**17), h11.Connection(h11.CLIENT)
        return out + data


def copy(client: socket.socket, server: socket.socket, outgoing: Callable[[bytes], bytes] = bytes) -> None:
    """Until the server has finished. One thread does both ways, since a TLS connection cannot be shared."""
    sources = [client, server]
    while True:
        buffered = [end for end in sources if isinstance(end, ssl.SSLSocket) and end.pending()]
        for source in buffered or select.select(sources, [], [])[0]:
            source.setblocking(False)
            try:
                data = source.recv(65_536)
            except BlockingIOError, ssl.SSLWantReadError:
                continue
            sink = server if source is client else client
            if data:
                sink.settimeout(PATIENCE_S)
                sink.sendall(outgoing(data) if source is client else data)
            elif isinstance(sink, ssl.SSLSocket):
                sink.setblocking(False)
                with suppress(OSError):
                    sink.unwrap()
                return
            elif source is server:
                return
            else:
                server.shutdown(socket.SHUT_WR)
                sources.remove(client)


def take(source: socket.socket, size: int, flags: int = 0) -> bytes:
    """Exactly so many bytes, from a blocking socket."""
    if len(data := source.recv(size, flags | socket.MSG_WAITALL)) < size:
        raise ConnectionResetError
    return data


def take_head(source: socket.socket) -> bytes:
    """The head of an HTTP message, and not a byte more."""
    head = bytearray()
    while not head.endswith(b"\r\n\r\n"):
        head += take(source, 1)
        if len(head) > 65_536:
            raise ConnectionResetError
    return bytes(head)
