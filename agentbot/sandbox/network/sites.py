"""Finds which site a client asks a server for, since one address may serve many."""

import re
import ssl
from collections.abc import Callable

import h11

from agentbot.sandbox.network.streams import Requests

TLS_HANDSHAKE = b"\x16"
_MOST_HELD = 65_536
_MAY_BECOME_HTTP = re.compile(rb"\s*(?:[\w!#$%&'*+.^`|~-]+(?:[ \t][^\n\0]*)?)?")
_HTTP = re.compile(rb"\s*+[^\n\0]*\sHTTP/", re.IGNORECASE)


class UnfinishedGreeting(Exception):
    pass


class SiteCheck:
    """Takes what a client sends, and gives what the server may get. Protocols that name no site pass as they are.

    `check_name` takes the name in a TLS greeting, and `check_request` each HTTP request. Both raise to refuse.
    """

    def __init__(self, check_name: Callable[[str], None], check_request: Callable[[h11.Request], h11.Request]) -> None:
        self._check_name, self._check_request = check_name, check_request
        self._held = b""
        self._forward: Callable[[bytes], bytes] | None = None

    def __call__(self, data: bytes) -> bytes:
        if self._forward:
            return self._forward(data)
        self._held += data
        self._forward = self._choose(self._held)
        if not self._forward and len(self._held) > _MOST_HELD:
            raise ValueError("no end to the greeting")
        return self._forward(self._held) if self._forward else b""

    def _choose(self, start: bytes) -> Callable[[bytes], bytes] | None:
        if start.startswith(TLS_HANDSHAKE):
            try:
                self._check_name(server_name(start))
            except UnfinishedGreeting:
                return None
        elif _HTTP.match(start):
            return Requests(self._check_request, upgrades=False)  # after a declined upgrade, any request could follow
        elif _MAY_BECOME_HTTP.fullmatch(start):
            return None
        return bytes


def server_name(greeting: bytes) -> str:
    """The name that a TLS client asks for, if it gives one."""
    names: list[str] = []
    context, incoming = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.MemoryBIO()
    context.sni_callback = lambda _, name, __: names.append((name or "").lower())
    incoming.write(greeting)
    try:
        context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True).do_handshake()
    except ssl.SSLError as error:  # it has no certificate to go on with
        if isinstance(error, ssl.SSLWantReadError) and not names:
            raise UnfinishedGreeting from None
    return names[0] if names else ""
