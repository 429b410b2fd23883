"""Makes a command's sockets, and connects them or has them listen on its behalf.

A call that was checked is never let through, since the command could swap its socket or address after the check. The
supervisor acts on its own copies of both. The command gets no UDP socket, which could send anywhere with no call that
we see: a Unix socket stands in, and carries DNS only.
"""

import errno
import os
import select
import socket
import stat
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING
from weakref import WeakSet

from agentbot.core.hosts import parse_address
from agentbot.sandbox import kernel, terminals
from agentbot.sandbox.network import connecting, dns
from agentbot.sandbox.network.held import Held, HeldSockets
from agentbot.sandbox.network.request import Request
from agentbot.sandbox.network.routes import Routes
from agentbot.sandbox.network.rule import ASK_LINE, Reach, Refused, Rule
from agentbot.sandbox.network.servers import Servers

if TYPE_CHECKING:
    from agentbot.sandbox.network.gateway import Gateway

_MOST_NOTES, _MOST_WORKERS = 8, 256
_SWEEP_MS = 1000
_DRAIN_S = 30
_CONNECT_MS = 1000  # for which a call that must not block waits for a server behind the gateway


class Broker:
    def __init__(self, listener: int, setup: SimpleNamespace, env: dict[str, str]) -> None:
        """`env` names the operator's proxies."""
        self.listener, self._setup, self._env = listener, setup, env
        self._held = HeldSockets()
        self._told: set[str] = set()
        self._has_listened = False
        self._relays = WeakSet[threading.Thread]()
        self.has_started = False

    def start(self) -> None:
        """Once the first call waits on `listener`."""
        self.has_started = True
        threading.Thread(target=self._serve, daemon=True).start()

    def close(self) -> None:
        if self._has_listened:
            self._servers.forget()
        end = time.monotonic() + _DRAIN_S
        for relay in list(self._relays):  # it may still hold the last of what the command sent
            relay.join(max(end - time.monotonic(), 0))

    # Most commands use no network, so these are made on first use.

    @cached_property
    def _rule(self) -> Rule:
        return Rule(Reach(*self._setup.reach), self._setup.paths[0])

    @property
    def _servers(self) -> Servers:
        return self._rule.servers

    @cached_property
    def _dns(self) -> dns.Dns:
        return dns.Dns(self._rule, self._tell)

    @cached_property
    def _routes(self) -> Routes:
        return Routes(self._env, self._setup.secrets)

    @cached_property
    def _gateway(self) -> Gateway:
        from agentbot.sandbox.network.gateway import Gateway  # TLS and HTTP are slow to load

        return Gateway(self._rule, self._routes, self._setup.certificate, self._tell)

    def _serve(self) -> None:
        steps = {"socket": self._make, "bind": self._bind, "listen": self._listen, "connect": self._connect}
        calls = select.poll()
        calls.register(self.listener, select.POLLIN)
        while True:
            if not (events := calls.poll(_SWEEP_MS if self._held.ports() else None)):
                self._held.sweep()
                continue
            if not events[0][1] & select.POLLIN:  # nothing is left under the filter
                return
            with suppress(OSError):
                request = Request(self.listener)
                _attempt(request, steps.get(request.call, terminals.open_own))

    def _make(self, request: Request) -> None:
        family, flags, protocol = map(request.number, range(3))
        kind = flags & 0xF
        if family == socket.AF_UNIX or (kind == socket.SOCK_STREAM and protocol in (0, socket.IPPROTO_TCP)):
            ours = theirs = socket.socket(family, kind, protocol)
        elif kind == socket.SOCK_DGRAM and protocol in (0, socket.IPPROTO_UDP):
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        else:
            raise OSError(errno.EPROTONOSUPPORT, "only TCP")
        os.set_blocking(theirs.fileno(), not flags & os.O_NONBLOCK)
        self._held.add(os.fstat(theirs.fileno()).st_ino, Held(ours, ours is not theirs, family))
        request.give(theirs.fileno(), flags)

    def _find(self, request: Request) -> tuple[int, Held | None]:
        file = request.file()
        if not stat.S_ISSOCK(file.st_mode):
            raise OSError(errno.ENOTSOCK, "not a socket")
        return file.st_ino, self._held.get(file.st_ino)

    def _bind(self, request: Request) -> None:
        """Binding opens nothing; listening does."""
        held = self._find(request)[1]
        if held and held.family != socket.AF_UNIX:
            port = int.from_bytes(request.read(1, 4)[2:])
            if held.is_udp:
                if port:
                    self._tell(Refused("the sandbox has no UDP, except for DNS."))
                request.answer(errno.EACCES if port else 0)
                return
            if port in self._held.ports():  # as when a program finds a free port by binding and closing it
                self._held.sweep()
        request.let_through()

    def _listen(self, request: Request) -> None:
        inode, held = self._find(request)
        if held and held.is_udp:
            raise OSError(errno.EOPNOTSUPP, "not a stream")
        if held and held.is_tcp:
            if held.socket.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16) != b"lo\0":
                held.socket.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")  # only a privilege undoes it
            host, port = held.socket.getsockname()[:2]
            if port and not all(self._servers.are_own(port, parse_address(host))):
                raise OSError(errno.EADDRINUSE, "with SO_REUSEPORT it would take another's connections")
            if not port:
                held.socket.bind((host, 0))
            self._has_listened = True
            self._servers.add(held.socket.getsockname()[1], inode)
        if held:  # else it is listening already
            held.socket.listen(request.number(1))
            self._held.pop(inode, None)
        request.answer()

    def _connect(self, request: Request) -> None:
        inode, held = self._find(request)
        raw = request.read(1, min(max(request.number(2), 0), 128))
        family = held.family if held else int.from_bytes(raw[:2], sys.byteorder)
        is_local = family in (socket.AF_UNIX, socket.AF_NETLINK)
        if is_local and self._setup.linked:  # it has Unix sockets even where Landlock cannot bound them
            raise OSError(errno.EACCES, "only to listen on")
        if is_local and self._setup.abi >= kernel.TCP_ABI:
            self._held.pop(inode, None)
            request.let_through()  # Landlock would stop a TCP socket that was swapped in
            return
        if not held:
            raise OSError(errno.EISCONN, "connected already")
        step = self._connect_udp if held.is_udp else self._connect_tcp if held.is_tcp else self._connect_unix
        if threading.active_count() > _MOST_WORKERS:
            raise OSError(errno.ENOBUFS, "too many at once")
        arguments = request, lambda _: step(request, inode, held, raw)
        threading.Thread(target=_attempt, args=arguments, daemon=True).start()  # it may block

    def _connect_unix(self, request: Request, inode: int, held: Held, raw: bytes) -> None:
        """Under bubblewrap with no Landlock behind it. The path is looked up as the command sees the files."""
        if not (path := raw[2:].partition(b"\0")[0]):
            raise OSError(errno.EACCES, "abstract sockets are the machine's")
        path = os.path.join(os.readlink(b"/proc/%d/cwd" % request.thread), path)
        found = kernel.find_below(f"/proc/{request.thread}/root", path)
        try:
            self._finish(request, inode, held.socket.connect_ex(f"/proc/self/fd/{found}"))
        finally:
            os.close(found)

    def _connect_udp(self, request: Request, inode: int, held: Held, raw: bytes) -> None:
        address, target = connecting.read_target(held.family, raw)
        if target[1] != dns.PORT or address not in self._dns.servers:
            raise OSError(errno.ENETUNREACH, "only DNS")
        with socket.socket(held.family, socket.SOCK_DGRAM) as server:
            server.connect(target)
            if self._finish(request, inode, 0):
                with suppress(OSError), held.socket:
                    self._dns.relay(held.socket, server)

    def _connect_tcp(self, request: Request, inode: int, held: Held, raw: bytes) -> None:
        address, target = connecting.read_target(held.family, raw)
        with suppress(OSError):
            held.socket.getpeername()  # a signal made the command repeat its call
            if self._finish(request, inode, 0):
                held.socket.close()
            return
        port, names = target[1], self._dns.names.get(address, frozenset())
        is_proxy = self._routes.is_proxy(address, port)
        is_dns = port == dns.PORT and address in self._dns.servers and self._rule.all_public
        try:
            if not (is_proxy or is_dns):
                self._rule.check_address(address, port, names)
        except Refused as refusal:
            if address.is_loopback and not self._servers.are_own(port, address):
                raise OSError(errno.ECONNREFUSED, "nothing listens there yet") from None
            self._tell(refusal)
            raise OSError(errno.EACCES, "refused") from None
        is_by_name = self._rule.allows_only_by_name([address], port)
        if not (is_proxy or is_by_name or self._routes.may_take_secrets(address, port, names)):
            self._finish(request, inode, held.socket.connect_ex(target))
            return
        gateway = self._gateway
        with socket.socket(held.family) as server:
            connecting.begin(server, target)
            is_connected = connecting.is_done(server, None if os.get_blocking(held.socket.fileno()) else _CONNECT_MS)
            with connecting.divert(held, address) as client:
                if self._finish(request, inode, 0):
                    held.socket.close()
                self._relays.add(threading.current_thread())
                if not is_connected:
                    connecting.is_done(server, None)
                gateway.serve(client, server, address, port, names, is_proxy)

    def _finish(self, request: Request, inode: int, error: int) -> bool:
        error = 0 if error == errno.EISCONN else error
        if done := request.answer(error) and error in connecting.UNDER_WAY:
            self._held.pop(inode, None)
        return done

    def _tell(self, refusal: Refused) -> None:
        """In the command's output, since its own error will only say "Permission denied"."""
        how = f" To ask an owner, put this line first in the command: {ASK_LINE}{refusal.askable}"
        note = f"\n[{refusal}{how if refusal.askable else ''}]\n"
        if note not in self._told and len(self._told) < _MOST_NOTES:
            self._told.add(note)
            with suppress(OSError):
                os.write(2, note.encode())


def _attempt(request: Request, step: Callable[[Request], None]) -> None:
    try:
        step(request)
    except Exception as error:  # whatever went wrong, the call fails and does not hang
        request.answer(getattr(error, "errno", None) or errno.EINVAL)
