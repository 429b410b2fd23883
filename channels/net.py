"""Connections that honour the proxy variables, and downloads with a size limit."""

import asyncio
import contextlib
import importlib
import ipaddress
import urllib.request
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import aiohttp
from yarl import URL

from channels import faults
from channels.base import ChannelError, Misconfigured, Refused, Unavailable

_PROXY_SCHEMES = ("http", "https", "socks5", "socks5h")


class _Connector(aiohttp.TCPConnector):
    """Picks the proxy once for each origin. aiohttp's own `trust_env` costs a thread hop on every request."""

    def __init__(self, proxies: dict[str, str], **options: Any) -> None:
        super().__init__(**options)
        self._proxies = proxies
        self._chosen: dict[URL, URL | None] = {}

    async def connect(self, req: aiohttp.ClientRequest, *args: Any, **kwargs: Any) -> aiohttp.connector.Connection:
        origin = req.url.origin()
        if origin not in self._chosen:
            self._chosen[origin] = proxy_for(origin, self._proxies)
        req.update_proxy(self._chosen[origin], None, None)
        return await super().connect(req, *args, **kwargs)


def proxy_for(url: URL, proxies: dict[str, str]) -> URL | None:
    proxy = proxies.get("https" if url.scheme in ("https", "wss") else "http") or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass_environment(f"{url.host}:{url.port}", proxies):  # type: ignore[attr-defined]
        return None
    for entry in proxies.get("no", "").split(","):
        with contextlib.suppress(ValueError):  # a name, not an address or a range
            if ipaddress.ip_address(url.host or "") in ipaddress.ip_network(entry.strip(), strict=False):
                return None
    try:
        found = URL(proxy if "://" in proxy else f"http://{proxy}")
    except ValueError:
        found = URL()
    if found.scheme not in _PROXY_SCHEMES or not found.host or not found.port:
        raise Misconfigured("Write HTTPS_PROXY, HTTP_PROXY and ALL_PROXY as http://host:port or socks5://host:port.")
    return found


async def connector(service_url: str) -> aiohttp.TCPConnector:
    """A pool with no cap, so that no call waits behind another."""
    proxies = urllib.request.getproxies_environment()
    options: dict[str, Any] = {"limit": 0, "keepalive_timeout": 30}
    proxy = proxy_for(URL(service_url), proxies)
    if proxy and proxy.scheme.startswith("socks"):
        socks = await asyncio.to_thread(importlib.import_module, "aiohttp_socks")
        address = str(proxy.with_scheme(proxy.scheme.rstrip("h")))  # the proxy resolves names in any case
        pool: aiohttp.TCPConnector = socks.ProxyConnector.from_url(address, rdns=True, **options)
        return pool
    return _Connector(proxies, **options) if proxies else aiohttp.TCPConnector(**options)


def classified(service: str, error: BaseException) -> ChannelError:
    """Names only the kind of fault, since a library's own text may quote a URL with a token or password."""
    if isinstance(error, ChannelError):
        return error
    if isinstance(error, aiohttp.ClientError | OSError | EOFError) or "_socks" in type(error).__module__:
        return Unavailable(f"{service} cannot be reached ({type(error).__name__}). Check the network and any proxy.")
    return faults.report(f"call {service}", error)


@contextlib.asynccontextmanager
async def translated(service: str, seconds: float | None = None) -> AsyncIterator[None]:
    """Raise only ChannelError, with no cause attached, because aiohttp's errors can hold a token."""
    try:
        async with asyncio.timeout(seconds):
            yield
    except Exception as error:
        raise classified(service, error) from None


def foreign_answer(service: str) -> Unavailable:
    """A proxy's page says nothing about the token or the request, whatever its status."""
    return Unavailable(f"The answer did not come from {service}'s API. Check the network and any proxy.")


def check_size(size: int | None, limit: int) -> None:
    if size and size > limit:
        raise Refused(f"the file is larger than {limit / 2**20:.3g} MB")


async def fetch(session: aiohttp.ClientSession, url: str, limit: int, patience: float) -> bytearray:
    data = bytearray()
    timeout = aiohttp.ClientTimeout(total=10 * patience, connect=patience, sock_read=patience)
    async with session.get(url, timeout=timeout) as response:
        is_proxy_page = response.status != 200 and response.content_type == "text/html"
        if response.status == 429 or response.status >= 500 or is_proxy_page:
            raise Unavailable(f"the file server answered {response.status}")
        if response.status != 200:
            raise Refused(f"the file is no longer there ({response.status})")
        check_size(response.content_length, limit)
        async for chunk in response.content.iter_any():
            data += chunk
            check_size(len(data), limit)
    return data


async def save(data: bytes | bytearray, to: Path) -> None:
    try:
        await asyncio.to_thread(to.write_bytes, data)
    except OSError as error:
        raise Unavailable(f"the file cannot be saved: {error.strerror}") from None


def upload_name(name: str) -> str:
    """The name travels in a header."""
    return "".join(c if c.isprintable() and c not in '"\\/' else "_" for c in name) or "file"
