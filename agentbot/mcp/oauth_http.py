"""Carries the requests of a sign-in. The MCP server chooses where they go, so the network rule applies."""

import asyncio
import contextlib
import urllib.request

import httpx2
from mcp.client.oauth import OAuthError
from yarl import URL

from agentbot.config.mcp import McpServer
from agentbot.core.hosts import parse_host, with_port
from agentbot.sandbox.network.addresses import LOCAL_NAME
from agentbot.sandbox.network.rule import Reach, Refused, Rule
from channels import net


def _rule_for(server: McpServer) -> Rule:
    """The public internet, and what the config names: any port of a host that is plainly local. Blocks."""
    granted = []
    for url in map(URL, filter(None, (server.url, server.oauth.issuer if server.oauth else None))):
        with contextlib.suppress(ValueError):
            host = url.raw_host or ""
            is_local = parse_host(host).range or LOCAL_NAME.fullmatch(host)
            granted.append(with_port(host, None if is_local else url.port))
    return Rule(Reach(granted=granted), workspace="")


class VettedTransport(httpx2.AsyncBaseTransport):
    """Connects to the addresses that were checked, whatever DNS would say a second time."""

    def __init__(self, server: McpServer) -> None:
        self._server, self._opened = server, contextlib.AsyncExitStack()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url, host = URL(str(request.url)), request.url.raw_host.decode()
        try:
            addresses = await asyncio.to_thread(lambda: _rule_for(self._server).check_host(host, url.port or 0))
        except Refused:
            raise OAuthError(f"Refusing the private address {url.origin()}", reason="unsafe_url") from None
        proxy = net.proxy_for(url, urllib.request.getproxies_environment())
        transport = await asyncio.to_thread(httpx2.AsyncHTTPTransport, proxy=str(proxy) if proxy else None)
        await self._opened.enter_async_context(transport)
        if proxy:
            return await transport.handle_async_request(request)
        for address in addresses:
            pinned = httpx2.Request(
                request.method,
                request.url.copy_with(host=str(address)),
                headers=request.headers,
                stream=request.stream,
                extensions={**request.extensions, "sni_hostname": host},
            )
            with contextlib.suppress(httpx2.ConnectError, httpx2.ConnectTimeout):
                return await transport.handle_async_request(pinned)
        raise httpx2.ConnectError(f"{host} cannot be reached")

    async def aclose(self) -> None:
        await self._opened.aclose()
