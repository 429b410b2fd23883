from aiohttp import web

from agentbot.config.settings import RemoteJob
from agentbot.store.database import Database
from agentbot.tools.base import Tool

CALLBACK_ROUTE = "/callbacks/{uid}"


def remote_job(entry: RemoteJob) -> Tool:
    raise NotImplementedError


async def callback(db: Database, request: web.Request) -> web.Response:
    raise NotImplementedError
