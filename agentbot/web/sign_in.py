"""Where the browser arrives at the end of a sign-in to an MCP server."""

from aiohttp import web

from agentbot.agent.runtime import Runtime
from agentbot.dispatch import sign_in

_HEADERS = {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer", "X-Content-Type-Options": "nosniff"}


def route(runtime: Runtime) -> web.RouteDef:
    """It needs no login: only the owner's link holds the `state` that it takes."""

    async def arrive(request: web.Request) -> web.Response:
        if not runtime.db.is_open:
            raise web.HTTPServiceUnavailable(text="The bot is starting. Load this page again in a moment.")
        ending = await sign_in.finish(runtime, request.raw_path)
        return web.Response(text=ending.text, status=200 if ending.succeeded else 400, headers=_HEADERS)

    return web.get(sign_in.ROUTE, arrive, allow_head=False)
