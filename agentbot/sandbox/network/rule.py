"""The one rule for what a chat may connect to, by a command or by a fetch."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from ipaddress import ip_address
from typing import NamedTuple

from agentbot.core.hosts import NAME, Address, Host, parse_address, parse_host, with_port
from agentbot.sandbox.network import addresses
from agentbot.sandbox.network.addresses import FAKE, LOCAL_NAME
from agentbot.sandbox.network.servers import Servers

_LOCALHOST = (ip_address("127.0.0.1"), ip_address("::1"))
_GRANTING = "`hosts` under `grants` in the config opens it."
OFFLINE = "this chat's `network` setting is none."
ASK_LINE = "# ask owner: "  # starts a command that needs a host opened


class Reach(NamedTuple):
    """A chat's part of the rule."""

    public: Sequence[str] | None = None  # the public hosts that it may reach; None for all
    granted: Sequence[str] = ()
    opened: Sequence[str] = ()  # by an owner's button. A name among these holds only while it leads somewhere public.
    offline: bool = False  # only its own servers, and no asking


class Refused(Exception):
    def __init__(self, why: str, askable: str = "") -> None:
        super().__init__(f"Refused: {why}")
        self.askable = askable  # the host that an owner could open


class Rule:
    """The methods block. They raise Refused."""

    def __init__(self, reach: Reach, workspace: str) -> None:
        self.servers, self._offline = Servers(workspace), reach.offline
        self.all_public = reach.public is None and not reach.offline
        opened = [parse_host(host) for host in reach.opened]
        self._granted = [*map(parse_host, reach.granted), *(host for host in opened if host.range)]
        self._listed = [*map(parse_host, reach.public or ()), *opened]
        if reach.offline:
            self._granted, self._listed = [], []

    def check_name(self, name: str) -> None:
        """Before it is looked up, since a look-up carries the name out."""
        if not (self.all_public or any(host.has_name(name) for host in (*self._granted, *self._listed))):
            raise self._unlisted(name)

    def check_address(self, address: Address, port: int, names: Collection[str] = ()) -> None:
        """`names` are those that this machine's DNS has turned into the address."""
        same = _LOCALHOST if address in _LOCALHOST else (address,)
        if any(host.covers(each, port, names) for host in self._granted for each in same):
            return
        if address.is_loopback and (own := self.servers.are_own(port, address)) and all(own):
            return
        is_faked = address in FAKE and any(not LOCAL_NAME.fullmatch(name) for name in names)
        is_outside = is_faked or addresses.is_outside(address)
        hosts = [*self._granted, *self._listed] if is_outside else self._granted
        if is_outside and (self.all_public or any(host.covers(address, port, names) for host in hosts)):
            return
        exact = [host.name for host in hosts if host.name and "*" not in host.name and host.port in (None, port)]
        if any(address in addresses.look_up(name) for name in exact):  # it may have come from /etc/hosts, or a cache
            return
        if is_outside:
            raise self._unlisted(with_port(min(names, default=address), port))
        raise self._private(with_port(same[0], port), min(names, default=""))

    def check_host(self, host: str, port: int) -> list[Address]:
        """The addresses of a name or of a written address, all allowed. None may be known, if only a proxy has DNS."""
        host, written = host.lower().removesuffix("."), None
        with suppress(ValueError):
            written = parse_address(host)
        if written:
            self.check_address(written, port)
            return [written]
        if not NAME.fullmatch(host):
            raise Refused("that address is not valid.")
        if host == "localhost":  # a server often listens on only one of the two
            with suppress(Refused):
                return self.check_host("::1", port)
            return self.check_host("127.0.0.1", port)
        self.check_name(host)
        found = addresses.look_up(host)
        for address in found:
            self.check_address(address, port, [host])
        if not found and not self._names(self._granted, host, port):
            if LOCAL_NAME.fullmatch(host):
                raise Refused(f"{host} was not found, and is not on the public internet. {_GRANTING}")
            if not (self.all_public or self._names(self._listed, host, port)):
                raise self._unlisted(with_port(host, port))
        return found

    def allows_only_by_name(self, allowed: Collection[Address], port: int) -> bool:
        """Whether a host with these addresses is open for a listed site's sake, and may serve other sites too."""
        hosts = [*self._granted, *self._listed]
        unlisted = (each for each in allowed if not any(host.covers(each, port, ()) for host in hosts))
        return not self.all_public and (
            not allowed or any(one in FAKE or addresses.is_outside(one) for one in unlisted)
        )

    def check_site(self, name: str, port: int) -> None:
        """The name that a client asks such a host for."""
        if not NAME.fullmatch(name := name.removesuffix(".")):
            raise Refused("this chat's `network` setting lists that host by name, so a request must name it too.")
        if not self._names([*self._granted, *self._listed], name, port):
            raise self._unlisted(with_port(name, port))

    @staticmethod
    def _names(hosts: Iterable[Host], name: str, port: int) -> bool:
        return any(host.covers(None, port, [name]) for host in hosts)

    def _unlisted(self, host: str) -> Refused:
        if self._offline:
            return Refused(OFFLINE)
        return Refused(f"{host} is not among the hosts in this chat's `network` setting.", host)

    def _private(self, host: str, name: str) -> Refused:
        if self._offline:
            return Refused(OFFLINE)
        return Refused(f"{host}{f' ({name})' if name else ''} is not on the public internet. {_GRANTING}", host)
