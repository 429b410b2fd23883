"""Connects the supervisor's sockets: to the address that a command gave, or to the supervisor itself."""

import errno
import select
import socket
import sys
from contextlib import suppress
from ipaddress import ip_address

from agentbot.core.hosts import Address, parse_address
from agentbot.sandbox.network.addresses import family_of
from agentbot.sandbox.network.held import Held

type Target = tuple[str, int] | tuple[str, int, int, int]
UNDER_WAY = (0, errno.EINPROGRESS, errno.EALREADY)
_LOOPBACK = {4: ip_address("127.0.0.1"), 6: ip_address("::1")}


def read_target(family: int, raw: bytes) -> tuple[Address, Target]:
    """A C socket address as the rule takes it, and as a socket of this family does."""
    if int.from_bytes(raw[:2], sys.byteorder) != family:
        raise OSError(errno.EAFNOSUPPORT, "another family")
    port = int.from_bytes(raw[2:4])
    address = parse_address(socket.inet_ntop(family, raw[4:8] if family == socket.AF_INET else raw[8:24]))
    address = _LOOPBACK[address.version] if address.is_unspecified else address
    if family == socket.AF_INET:
        return address, (str(address), port)
    return address, (_spelt(address, family), port, 0, int.from_bytes(raw[24:28], sys.byteorder))


def _spelt(address: Address, family: int) -> str:
    return f"::ffff:{address}" if family == socket.AF_INET6 and address.version == 4 else str(address)


def begin(server: socket.socket, target: Target) -> None:
    server.setblocking(False)
    with suppress(BlockingIOError):
        server.connect(target)
    server.setblocking(True)


def is_done(server: socket.socket, wait_ms: int | None) -> bool:
    """Raises OSError if connecting has failed."""
    (outcome := select.poll()).register(server, select.POLLOUT)
    is_over = bool(outcome.poll(wait_ms))
    if error := server.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
        raise OSError(error, "cannot connect")
    return is_over


def divert(held: Held, address: Address) -> socket.socket:
    """Connect the command's socket to us instead, and return our end."""
    here = _LOOPBACK[address.version]
    with socket.create_server((str(here), 0), family=family_of(here)) as door:
        door.settimeout(5)
        if (error := held.socket.connect_ex((_spelt(here, held.family), door.getsockname()[1]))) not in UNDER_WAY:
            raise OSError(error, "cannot divert")
        client, peer = door.accept()
    host, port = held.socket.getsockname()[:2]
    if (parse_address(peer[0]), peer[1]) != (parse_address(host), port):
        client.close()
        raise OSError(errno.ECONNRESET, "another program of this machine came first")
    return client
