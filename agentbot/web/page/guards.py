"""What a request must show before it is looked at, and what every answer tells the browser."""

import ipaddress

from aiohttp import web
from yarl import URL

from agentbot.config.settings import HttpSettings

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # with none at all, a form's Origin is null
    "X-Content-Type-Options": "nosniff",
}


def check(request: web.Request, http: HttpSettings) -> None:
    """A stranger's site can point a name of its own at this machine, and can submit forms to it."""
    known = URL(http.dashboard_url or "")
    try:
        host = URL.build(scheme="http", authority=request.host).host or ""
    except ValueError:
        host = ""
    if not (host and (host in ("localhost", http.host, known.host) or _is_address(host))):
        fix = "If it is yours, set http.dashboard_url to the address that you open it at."
        raise web.HTTPMisdirectedRequest(text=f"The page is not served under this name. {fix}")
    ours = (f"{known.scheme if host == known.host else 'http'}://{request.host}", http.dashboard_url)
    if request.method == "POST" and request.headers.get("Origin", "") not in ours:
        fix = "Behind a proxy, set http.dashboard_url to the address that you open it at."
        raise web.HTTPForbidden(text=f"That came from another site, so nothing was done. {fix}")


def cookie_name(request: web.Request) -> str:
    """Browsers share cookies between ports, and one machine may have two bots."""
    port = request.host.rpartition(":")[2]
    return f"agentbot{port if port.isascii() and port.isdigit() else ''}"


def _is_address(host: str) -> bool:
    try:
        return bool(ipaddress.ip_address(host))
    except ValueError:
        return False
