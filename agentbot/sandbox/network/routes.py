"""Which connections pass through the gateway because they lead to the operator's proxy, or to a secret's hosts."""

import re
from collections.abc import Collection
from contextlib import suppress

from agentbot.core.hosts import Address, parse_address, parse_service
from agentbot.sandbox.network.addresses import look_up
from agentbot.sandbox.secrets.swap import Secret

_PROXY = re.compile(r"(?:(http|socks5h?)://)?(?:\[(.+)\]|([^:/]+))(?::(\d+))?/?")


class Routes:
    def __init__(self, env: dict[str, str], secrets: list[tuple[str, str, list[str]]]) -> None:
        self._secrets = [(Secret(*fields), parse_service(host)) for fields in secrets for host in fields[2]]
        self._proxies = set()
        for name, value in env.items():
            if name.lower() in ("http_proxy", "https_proxy", "all_proxy") and (url := _PROXY.fullmatch(value)):
                self._proxies.add((url[2] or url[3], int(url[4] or (80 if url[1] == "http" else 1080))))

    def is_proxy(self, address: Address, port: int) -> bool:
        return any(number == port and address in look_up(host) for host, number in self._proxies)

    def may_take_secrets(self, address: Address, port: int, names: Collection[str]) -> bool:
        hosts = {service.host for _, service in self._secrets if service.host.port == port}
        exact = (host.name for host in hosts if host.name and "*" not in host.name)
        return any(host.covers(address, port, names) for host in hosts) or any(address in look_up(n) for n in exact)

    def secrets_for(self, host: str, port: int, *, tls: bool) -> list[Secret]:
        address = None
        with suppress(ValueError):
            address = parse_address(host)
        return [secret for secret, to in self._secrets if to.tls == tls and to.host.covers(address, port, [host])]

    def takes_secrets(self, port: int, *, tls: bool) -> bool:
        return any(service.host.port == port and service.tls == tls for _, service in self._secrets)
