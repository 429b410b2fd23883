"""Has a link to each MCP server of the config, and changes them with it."""

import asyncio
import contextlib
from weakref import WeakSet

from agentbot.agent.toolbox import Toolbox
from agentbot.config.mcp import McpServer
from agentbot.mcp import translate
from agentbot.mcp.link import Link, new_connection
from agentbot.store import mcp_tools
from agentbot.store.database import Database, StoreError
from agentbot.store.mcp_tools import Offer


class McpHub:
    def __init__(self, db: Database, toolbox: Toolbox) -> None:
        self._db, self._toolbox = db, toolbox
        self._links: dict[str, Link] = {}
        self._changed = asyncio.Event()

    @classmethod
    async def restored(cls, servers: dict[str, McpServer], db: Database, toolbox: Toolbox) -> McpHub:
        hub = cls(db, toolbox)
        await hub.update(servers)
        return hub

    async def update(self, servers: dict[str, McpServer], anew: bool = False) -> None:
        """Provides the tools that each new or changed server had last time, without waiting for any."""
        known: dict[str, Offer] = {}
        with contextlib.suppress(StoreError):  # the tools then come when it has connected
            known = await self._db.read(mcp_tools.load) if servers else {}
        enabled = {name: server for name, server in servers.items() if not server.disabled}
        retired = {name: link for name, link in self._links.items() if anew or not link.take_if_same(enabled.get(name))}
        for name in retired:
            self._links.pop(name).retire()
        for name in [name for name in enabled if name not in self._links]:
            self._links[name] = Link(name, enabled[name], self._db, self._toolbox, known.get(name, Offer()))
            if name in retired:
                self._links[name].follow(retired[name])
        self._changed.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            running = WeakSet[Link]()
            try:
                while True:
                    for link in self._links.values():
                        if not link.task:
                            link.task = group.create_task(link.supervise())
                            running.add(link)
                    await self._changed.wait()
                    self._changed.clear()
            finally:
                for link in running:
                    link.closing = True  # the SDK swallows a cancellation that meets a failing connection


async def probe(name: str, server: McpServer, db: Database | None = None) -> int:
    """Connect once and count the usable tools. Raises OperatorError."""
    connection = await new_connection(name, server, db)
    async with connection.opened():
        return len((await asyncio.to_thread(translate.usable, name, await connection.tools()))[0])
