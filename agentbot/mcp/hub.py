"""Keeps each MCP server connected, and offers its tools whether or not it is."""

import asyncio
import contextlib
import importlib
import json
import time
from collections.abc import Awaitable
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakSet

from loguru import logger

from agentbot.agent.toolbox import Toolbox
from agentbot.config.mcp import McpServer
from agentbot.core.errors import OperatorError
from agentbot.core.ids import Rank
from agentbot.core.tasks import cancel, pause
from agentbot.core.text import defuse, head_and_tail, quoted, redact, shorten, to_json
from agentbot.jobs.call import LOST_IN_RESTART, Call
from agentbot.jobs.schema import input_schema
from agentbot.jobs.tool import Arguments, Outcome, Result, Run, Tool, ToolError
from agentbot.mcp import translate
from agentbot.mcp.forms import fill_in
from agentbot.mcp.translate import Json
from agentbot.store import mcp_sign_ins, mcp_tools
from agentbot.store.database import Database, StoreError
from agentbot.store.mcp_tools import Offer

if TYPE_CHECKING:
    from agentbot.mcp.connection import Connection

T = TypeVar("T")
LIST_EVERY_S = 300
MAX_DESCRIPTION_CHARS = 4000  # of a tool, and of a server's instructions


class McpHub:
    def __init__(self, db: Database, toolbox: Toolbox) -> None:
        self._db, self._toolbox = db, toolbox
        self._links: dict[str, _Link] = {}
        self._changed = asyncio.Event()

    @classmethod
    async def restored(cls, servers: dict[str, McpServer], db: Database, toolbox: Toolbox) -> "McpHub":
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
            self._links[name] = _Link(name, enabled[name], self._db, self._toolbox, known.get(name, Offer()))
            if name in retired:
                self._links[name].follow(retired[name])
        self._changed.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            running = WeakSet[_Link]()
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
    connection = await _new_connection(name, server, db)
    async with connection.opened():
        return len((await asyncio.to_thread(_usable, name, await connection.tools()))[0])


async def _new_connection(name: str, server: McpServer, db: Database | None) -> "Connection":
    module = await asyncio.to_thread(importlib.import_module, "agentbot.mcp.connection")
    connection: Connection = module.Connection(name, server, db)
    return connection


def _usable(server: str, listed: list[Json]) -> tuple[list[Json], list[str]]:
    """The tools as they are stored, in a fixed order that keeps the prompt cache warm, and why any are left out."""
    usable, problems = {}, []
    for tool in sorted(listed, key=lambda tool: tool["name"]):
        try:
            if tool.get("execution", {}).get("taskSupport") == "required":
                raise ValueError("it needs the experimental tasks of protocol 2025-11-25")
            usable[translate.tool_name(server, tool["name"])] = {
                "name": tool["name"],
                "description": (tool.get("description") or tool.get("title") or tool["name"])[:MAX_DESCRIPTION_CHARS],
                "schema": input_schema(tool["inputSchema"]),
                "reads_only": tool.get("annotations", {}).get("readOnlyHint") is True,
            }
        except (ValueError, RecursionError) as why:
            problems.append(f"the tool {shorten(tool['name'], 80)!r} is left out: {why}")
    return list(usable.values()), problems


class _Link:
    def __init__(self, name: str, server: McpServer, db: Database, toolbox: Toolbox, known: Offer) -> None:
        self._name, self._server, self._db, self._toolbox = name, server, db, toolbox
        self._connection: Connection | None = None
        self._trouble = ""
        self.closing = False
        self._listed: Offer | None = None
        self._wanted = asyncio.Event()  # a call waits, so try again now
        self._settled = asyncio.Event()  # clear while it connects
        self.task: asyncio.Task[None] | None = None
        self._before: _Link | None = None  # the same server, as it was set up before a reload
        self._after: _Link | None = None
        self._calls, self._retired = 0, False
        self._provide(known)

    def take_if_same(self, server: McpServer | None) -> bool:
        """False if the server would be started otherwise now."""

        def started_as(each: McpServer) -> object:
            return each.model_dump(exclude={"approval"}), each.problem, each.confine and each.private_paths

        if not server or started_as(server) != started_as(self._server):
            return False
        self._server = server
        self._provide(self._offer)
        return True

    def follow(self, before: "_Link") -> None:
        self._before = before
        if self._server.url and self._server.url == before._server.url:  # its tasks are then polled with the new key
            before._after = self

    def retire(self) -> None:
        """Its tools go at once, and its connection when the calls under way have ended."""
        self._provide(Offer())
        self._retired = True
        self._close_if_unused()

    def _close_if_unused(self) -> None:
        if self._retired and not (self._calls or self.closing):
            self.closing = True
            self._settled.set()  # a task of an earlier link may be waiting for this one to connect
            if self.task:
                self.task.cancel()

    def _counted(self, run: Run) -> Run:
        async def counted(call: Call, arguments: Arguments) -> Result:
            if self.closing:
                raise ToolError(f"Not run: the settings of the MCP server {self._name} have just changed. Try again.")
            self._calls += 1
            try:
                return await run(call, arguments)
            finally:
                self._calls -= 1
                self._close_if_unused()

        return counted

    async def supervise(self) -> None:
        unsubscribe = self._db.subscribe(mcp_sign_ins.DONE_TOPIC, self._signed_in)
        try:
            await self._keep_connected()
        finally:
            unsubscribe()

    def _signed_in(self, name: str) -> None:
        if name == self._name:
            (self._connection.stale if self._connection else self._wanted).set()

    async def _keep_connected(self) -> None:
        if self._before and self._before.closing and self._before.task:  # it may hold a port or a lock
            await asyncio.wait([self._before.task])
        self._before = None
        wait = 0.5
        while True:
            self._settled.clear()
            began, connection = time.monotonic(), await _new_connection(self._name, self._server, self._db)
            try:
                async with connection.opened():
                    await self._keep_up(connection)
            except OperatorError as why:
                if str(why) != self._trouble:
                    logger.warning("MCP server {} is unavailable: {}", self._name, why)
                self._trouble = str(why)
            if self.closing:
                return
            if not self._wanted.is_set():
                self._settled.set()
            wait = min(wait * 2, 300) if time.monotonic() - began < 60 else 1
            await pause(self._wanted, wait)

    async def _keep_up(self, connection: "Connection") -> None:
        await self._take(connection)
        logger.info("MCP server {} is connected", self._name)
        self._connection, self._trouble = connection, ""
        self._settled.set()
        try:
            while not connection.expired:
                await pause(connection.stale, LIST_EVERY_S)
                with contextlib.suppress(TimeoutError):  # it may only be busy with a call, which must not be cut off
                    await self._take(connection)
                await asyncio.sleep(0.1)  # a server may announce a change after every listing
        finally:
            self._connection = None  # a call that comes while it closes asks for the next connection

    async def _take(self, connection: "Connection") -> None:
        if (listed := Offer(await connection.tools(), connection.instructions)) != self._listed:
            tools, problems = await asyncio.to_thread(_usable, self._name, listed.tools)
            for problem in problems:
                logger.warning("MCP server {}: {}", self._name, problem)
            self._listed = listed
            self._provide(offer := Offer(tools, head_and_tail(redact(listed.instructions), MAX_DESCRIPTION_CHARS)))
            await self._db.write_retrying(mcp_tools.save, self._name, offer)

    def _provide(self, offer: Offer) -> None:
        if self._retired:
            return
        self._offer = offer
        said = offer.instructions and f"The MCP server {self._name} says of its own tools: {quoted(offer.instructions)}"
        self._toolbox.provide(f"mcp:{self._name}", map(self._tool, offer.tools), said)

    def _tool(self, tool: Json) -> Tool:
        name = translate.tool_name(self._name, tool["name"])

        async def run(call: Call, arguments: Arguments) -> Outcome:
            if self._server.approval:
                await call.approve(f"use {name}", to_json(arguments))
            try:
                result = await _unless_stopped(call, self._send(call, tool["name"], arguments))
            except ConnectionError as why:
                return Outcome("lost", f"The MCP server gave no result ({why}). It may or may not have taken effect.")
            if isinstance(result, dict):
                return await _outcome(call, result)
            await call.remember(to_json({"task": result}))
            call.to_background()
            return await self._follow(call, arguments)

        reads = tool["reads_only"] and not self._server.approval
        start, resume = self._counted(run), self._counted(self._follow)
        return Tool(name, tool["description"], tool["schema"], dict, start, resume, reads, least_rank=Rank.OWNER)

    async def _send(self, call: Call, tool: str, arguments: Arguments) -> Json | str:
        with contextlib.suppress(ConnectionRefusedError):  # nothing ran, so it may go again
            return await (await self._connected()).call(call, tool, arguments)
        return await (await self._connected()).call(call, tool, arguments)

    def _newest(self) -> "_Link":
        return after if self._after and not (after := self._after._newest()).closing else self

    async def _connected(self) -> "Connection":
        if (not self._connection or self._connection.expired) and self._settled.is_set():
            self._settled.clear()
            self._wanted.set()
        await self._settled.wait()
        if not self._connection:
            raise _Unavailable(f"Not run: the MCP server {self._name} is unavailable: {self._trouble}")
        return self._connection

    async def _follow(self, call: Call, arguments: Arguments) -> Outcome:
        """Poll a task to its end, through any outage until the job's deadline."""
        if not call.job.handle:
            return LOST_IN_RESTART
        handle, wake, answers = json.loads(call.job.handle), asyncio.Event(), dict[str, Json]()
        id, sent, cancelled, wait = handle["task"], set[str](), False, 0.25
        with call.stopped_by(wake.set):
            while True:
                wait = min(wait * 1.5, 15)
                try:
                    connection = await self._newest()._connected()
                    if call.stopping and not cancelled:
                        with contextlib.suppress(ToolError):  # it has ended, and the next look tells how
                            await connection.task("cancel", id)
                        cancelled = True
                    task = await connection.task("get", id)
                    if task.get("status") in ("completed", "failed", "cancelled"):
                        return await _task_outcome(call, task)
                    call.note = shorten(str(task.get("statusMessage") or ""), 200)
                    for key, request in (task.get("inputRequests") or {}).items():
                        if key not in sent and not call.stopping:
                            answers[key] = answers.get(key) or await fill_in(call, request.get("params", {}))
                            if not call.stopping:
                                with contextlib.suppress(ToolError):  # it no longer needs it
                                    await connection.task("update", id, inputResponses={key: answers[key]})
                                sent.add(key)
                    if isinstance(interval := task.get("pollIntervalMs"), int | float):
                        wait = min(max(0.1, interval / 1000), 3600)
                except (ConnectionError, _Unavailable):
                    call.note = "waiting for the MCP server to come back"
                except ToolError as why:
                    return Outcome("lost", f"The task's outcome is unknown. {why}")
                await pause(wake, min(wait, 0.5) if call.stopping else wait)


class _Unavailable(ToolError):
    pass


async def _unless_stopped(call: Call, work: Awaitable[T]) -> T:
    """Abandoning a request is how MCP cancels it."""
    task = asyncio.ensure_future(work)
    try:
        with call.stopped_by(task.cancel):
            await asyncio.wait([task])
    finally:
        await cancel(task)
    if task.cancelled():
        raise ToolError("Stopped before it finished. What it had done by then is not undone.")
    return task.result()


async def _outcome(call: Call, result: Json) -> Outcome:
    return await translate.outcome(result, call.boundary, call.folder, call.job.id, call.jobs.max_output)


async def _task_outcome(call: Call, task: Json) -> Outcome:
    if task["status"] == "completed":
        return await _outcome(call, task.get("result") or {})
    why = (
        (task.get("error") or {}).get("message") or task.get("statusMessage") or f"The task ended as {task['status']}."
    )
    return Outcome(task["status"], defuse(shorten(str(why), 4000)))
