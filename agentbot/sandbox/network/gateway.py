"""Stands between a command and a proxy or a listed site, to apply the rule, or a secret's host, to add the secret."""

import socket
import ssl
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cached_property
from urllib.parse import urlsplit

import h11

from agentbot.core.hosts import Address, with_port
from agentbot.sandbox.network.addresses import look_up
from agentbot.sandbox.network.routes import Routes
from agentbot.sandbox.network.rule import Refused, Rule
from agentbot.sandbox.network.sites import TLS_HANDSHAKE, SiteCheck, UnfinishedGreeting, server_name
from agentbot.sandbox.network.streams import Requests, copy, take, take_head
from agentbot.sandbox.secrets.swap import Secret, swap

_SOCKS, _SOCKS_NAME = b"\5", 3
_SOCKS_SIZES = {1: 4, 4: 16}
_FORBIDDEN = b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
# Servers take secrets in other headers, and often show these again in answers and logs.
_NEVER_SWAPPED = (b"host", b"user-agent", b"referer", b"origin", b"content-type", b"content-disposition")


class Gateway:
    def __init__(self, rule: Rule, routes: Routes, certificate: str, tell: Callable[[Refused], None]) -> None:
        self._rule, self._routes, self._certificate, self._tell = rule, routes, certificate, tell

    def serve(
        self,
        client: socket.socket,
        server: socket.socket,
        address: Address,
        port: int,
        names: Collection[str],
        is_proxy: bool,
    ) -> None:
        def leads_here(host: str) -> bool:
            return host in names or address in look_up(host)

        try:
            if not is_proxy:
                self._carry(client, server, str(address), port, leads_here, [address])
            elif take(client, 1, socket.MSG_PEEK) == _SOCKS:
                self._socks(client, server)
            elif take(client, 8, socket.MSG_PEEK) == b"CONNECT ":
                self._tunnel(client, server)
            else:
                copy(client, server, Requests(self._proxied, upgrades=False))
        except Refused as refusal:
            self._tell(refusal)
            with suppress(OSError):
                client.send(_FORBIDDEN)
        except OSError, ValueError, LookupError, h11.ProtocolError:
            pass  # the command sees its connection close

    def _socks(self, client: socket.socket, proxy: socket.socket) -> None:
        take(client, take(client, 2)[1])
        client.sendall(_SOCKS + b"\0")  # no password
        start = take(client, 4)
        host, port, rest = _socks_address(client, start[3])
        if start[1] != 1:  # not CONNECT
            return
        found = self._rule.check_host(host, port)
        proxy.sendall(_SOCKS + b"\1\0")
        take(proxy, 2)
        proxy.sendall(start + rest)
        reply = take(proxy, 4)
        client.sendall(reply + _socks_address(proxy, reply[3])[2])
        if reply[1] == 0:
            self._carry(client, proxy, host, port, host.__eq__, found)

    def _tunnel(self, client: socket.socket, proxy: socket.socket) -> None:
        host, port = _split(take_head(client).split()[1], 443)
        found = self._rule.check_host(host, port)
        target = with_port(host, port).encode()  # written afresh, so that the proxy reads what was checked
        proxy.sendall(b"CONNECT %b HTTP/1.1\r\nHost: %b\r\n\r\n" % (target, target))
        client.sendall(reply := take_head(proxy))
        if reply.split()[1] == b"200":
            self._carry(client, proxy, host, port, host.__eq__, found)

    def _proxied(self, request: h11.Request) -> h11.Request:
        url = urlsplit(request.target)
        if url.scheme != b"http" or request.method == b"CONNECT":
            raise ValueError("not a request for a proxy")
        host, port = _split(url.netloc, 80)
        self._rule.check_host(host, port)
        named = with_port(host, port).removesuffix(":80").encode()
        headers = [(b"Host", named), *(pair for pair in request.headers.raw_items() if pair[0].lower() != b"host")]
        checked = h11.Request(method=request.method, target=url._replace(netloc=named).geturl(), headers=headers)
        return _with_secrets(checked, self._routes.secrets_for(host, port, tls=False))

    def _carry(
        self,
        client: socket.socket,
        server: socket.socket,
        host: str,
        port: int,
        leads_here: Callable[[str], bool],
        addresses: list[Address],
    ) -> None:
        """`server` is connected to an allowed host, which may go by other names too."""

        is_by_name = self._rule.allows_only_by_name(addresses, port)

        def check_site(site: str) -> None:
            if is_by_name:
                self._rule.check_site(site, port)

        def in_plain(request: h11.Request) -> h11.Request:
            check_site(named := _addressee(request))
            secrets = self._routes.secrets_for(named, port, tls=False)
            return _with_secrets(request, secrets if secrets and leads_here(named) else [])

        def in_tls(request: h11.Request) -> h11.Request:  # a front end may serve other sites under the same name
            check_site(named := _addressee(request))
            return _with_secrets(request, secrets if named == name else [])

        if self._routes.takes_secrets(port, tls=False) and take(client, 1, socket.MSG_PEEK) != TLS_HANDSHAKE:
            copy(client, server, Requests(in_plain, upgrades=not is_by_name))
        elif (
            not self._routes.takes_secrets(port, tls=True)
            or take(client, 1, socket.MSG_PEEK) != TLS_HANDSHAKE
            or not (secrets := self._routes.secrets_for(name := _server_name(client) or host, port, tls=True))
        ):
            copy(client, server, SiteCheck(check_site, in_plain) if is_by_name else bytes)
        else:
            try:
                checked = self._as_client.wrap_socket(server, server_hostname=name)
            except ssl.SSLCertVerificationError as error:
                raise Refused(f"{name} gets no secret, as its certificate is bad: {error.verify_message}") from None
            with checked, self._as_server.wrap_socket(client, server_side=True) as opened:
                copy(opened, checked, Requests(in_tls, upgrades=True))

    @cached_property
    def _as_client(self) -> ssl.SSLContext:
        return ssl.create_default_context()

    @cached_property
    def _as_server(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._certificate)
        context.set_alpn_protocols(["http/1.1"])
        return context


def _with_secrets(request: h11.Request, secrets: list[Secret]) -> h11.Request:
    secrets = [] if request.method.upper() == b"TRACE" else secrets  # it asks for its own headers back
    pairs = request.headers.raw_items()
    headers = [(name, value if name.lower() in _NEVER_SWAPPED else swap(value, secrets)) for name, value in pairs]
    if request.http_version < b"1.1":  # it is passed on as 1.1, and its client waits for the connection to end
        headers.append((b"Connection", b"close"))
    return h11.Request(method=request.method, target=request.target, headers=headers)


def _addressee(request: h11.Request) -> str:
    """Empty if the target might name another host than the header does."""
    return _split(dict(request.headers)[b"host"], 0)[0] if request.target.startswith(b"/") else ""


def _split(authority: bytes, usual_port: int) -> tuple[str, int]:
    url = urlsplit(f"//{authority.decode('ascii')}")
    if "%" in url.netloc:
        raise ValueError("an escape or a zone in a host")
    return url.hostname or "", url.port or usual_port


def _socks_address(source: socket.socket, kind: int) -> tuple[str, int, bytes]:
    """The host, the port, and the bytes that spelt them."""
    size = take(source, 1) if kind == _SOCKS_NAME else b""
    raw = take(source, (size[0] if size else _SOCKS_SIZES[kind]) + 2)
    family = socket.AF_INET if kind == 1 else socket.AF_INET6
    host = raw[:-2].decode("ascii").lower() if size else socket.inet_ntop(family, raw[:-2])
    if "%" in host:
        raise ValueError("a zone in a host")
    return host, int.from_bytes(raw[-2:]), size + raw


def _server_name(client: socket.socket) -> str:
    """The name in the first record of a TLS client's greeting, which stays unread."""
    size = int.from_bytes(take(client, 5, socket.MSG_PEEK)[3:])
    with suppress(UnfinishedGreeting):
        return server_name(take(client, 5 + size, socket.MSG_PEEK))
    return ""
