"""One connection to one server. It imports the SDK, which is slow: load it off the event loop."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Sequence
from contextvars import ContextVar
from typing import Any, Literal, TextIO

import httpx2
import mcp
import mcp_types as types
from loguru import logger
from mcp.client.extension import ClaimContext, ClientExtension, ResultClaim
from mcp.client.oauth import OAuthError
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from pydantic import BaseModel, ConfigDict

from agentbot.config.mcp import McpServer
from agentbot.core.errors import OperatorError
from agentbot.core.tasks import cancel
from agentbot.core.text import defuse, redact, shorten
from agentbot.jobs.call import Call
from agentbot.jobs.tool import Arguments, ToolError
from agentbot.mcp.forms import fill_in
from agentbot.mcp.oauth import SignIn
from agentbot.mcp.stdio import MAX_MESSAGE_BYTES, on_overflow, parameters
from agentbot.mcp.translate import Json
from agentbot.store.database import Database

START_S = 120  # npx and uvx may download the server first
REQUEST_S = 30
MAX_TOOLS = 1000
_caller: ContextVar[Call | None] = ContextVar("caller", default=None)


class _Any(BaseModel):
    model_config = ConfigDict(extra="allow")


class _Task(types.Result):
    result_type: Literal["task"]
    task_id: str


class _BecameTask(Exception):
    """Carries a task's id out of the SDK, which would otherwise wait for the task's end."""


class _Tasks(ClientExtension):
    identifier = "io.modelcontextprotocol/tasks"

    def claims(self) -> Sequence[ResultClaim[Any]]:
        async def resolve(task: _Task, context: ClaimContext) -> types.CallToolResult:
            raise _BecameTask(task.task_id)

        return [ResultClaim(result_type="task", model=_Task, resolve=resolve)]


class _Limited(httpx2.AsyncByteStream):
    """The SDK limits an event in a stream, but reads any other body whole."""

    def __init__(self, body: httpx2.AsyncByteStream) -> None:
        self._body = body

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._body:
            if (size := size + len(chunk)) > MAX_MESSAGE_BYTES:
                raise httpx2.StreamError(f"it is larger than {MAX_MESSAGE_BYTES // 2**20} MB")
            yield chunk

    async def aclose(self) -> None:
        await self._body.aclose()


class Connection(asyncio.Protocol):
    """Its requests raise ToolError for the server's refusal, and ConnectionError if no answer came."""

    def __init__(self, name: str, server: McpServer, db: Database | None = None) -> None:
        """Without `db` it cannot sign in."""
        self._name, self._server, self._db = name, server, db
        self._sign_in: SignIn | None = None
        self.stale = asyncio.Event()  # the tools may have changed, or the connection may be dead: list them again
        self.expired = False  # the server has exited or forgotten this session, so no request can succeed
        self._calls: list[Call] = []
        self._said = self._partial = ""  # on stderr
        self._status = 0
        self._overflowed = False
        last_step = (server.url or "").partition("?")[0].rstrip("/").rpartition("/")[2]
        self._is_sse = (server.type or last_step).lower() == "sse"

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """One task must both enter and leave it. Whatever goes wrong comes out as an OperatorError."""
        try:
            async with contextlib.AsyncExitStack() as stack:
                async with asyncio.timeout(START_S):
                    client = mcp.Client(
                        await self._transport(stack),
                        client_info=types.Implementation(name="agentbot", version="1"),
                        elicitation_callback=self._elicit,
                        message_handler=self._notified,
                        extensions=[_Tasks()],
                        validate_tool_results=False,  # the call has had its effect, so its result must get through
                        cache=None,
                        mode="legacy" if self._is_sse else "auto",
                    )
                    self._client = await stack.enter_async_context(client)
                stack.push_async_callback(cancel, asyncio.create_task(self._listen()))
                yield
        except Exception as error:
            if self._sign_in and isinstance(cause := _first(error), OAuthError):
                raise self._sign_in.failed(cause) from None
            raise OperatorError(self._explain(error)) from None

    @property
    def instructions(self) -> str:
        return (self._client.instructions or "").strip()

    async def tools(self) -> list[Json]:
        found: list[Json] = []
        cursor = None
        async with asyncio.timeout(REQUEST_S):
            while self._client.server_capabilities.tools is not None:
                page = await self._client.list_tools(cursor=cursor)
                found += map(_plain, page.tools)
                if len(found) > MAX_TOOLS:
                    raise OperatorError(f"it lists more than {MAX_TOOLS:,} tools")
                if not (cursor := page.next_cursor):
                    break
        return found

    async def call(self, call: Call, tool: str, arguments: Arguments) -> Json | str:
        """The result, or the id of the task that the server made of it."""

        async def progress(progress: float, total: float | None, message: str | None) -> None:
            call.note = shorten(message or f"{progress:g}" + (f" of {total:g}" if total else ""), 200)

        _caller.set(call)
        self._calls.append(call)
        try:
            async with self._requesting(types.CONNECTION_CLOSED):
                return _plain(await self._client.call_tool(tool, arguments, progress_callback=progress))
        except _BecameTask as task:
            return str(task)
        finally:
            self._calls.remove(call)

    async def task(self, verb: str, id: str, **more: Any) -> Json:
        method = mcp.Method(f"tasks/{verb}", _Any, _Any, name_param="taskId")
        async with self._requesting(types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT, types.INTERNAL_ERROR):
            params = _Any.model_validate({"taskId": id} | more)
            return _plain(await self._client.request(method, params, read_timeout_seconds=REQUEST_S))

    @contextlib.asynccontextmanager
    async def _requesting(self, *unanswered: int) -> AsyncIterator[None]:
        try:
            yield
        except mcp.MCPError as error:
            self.stale.set()
            if (error.code, error.message) == (types.INVALID_REQUEST, "Session terminated") or (
                self._status == 404 and "session" in error.message.lower()
            ):
                self.expired = True
                raise ConnectionRefusedError("it has ended the session") from None
            self.expired |= error.code == types.CONNECTION_CLOSED and bool(self._server.command)
            if error.code in unanswered:
                raise ConnectionError(self._explain(error)) from None
            status = f" (HTTP {self._status})" if self._status >= 400 else ""
            raise ToolError(f"The MCP server answered{status}: {defuse(shorten(error.message, 2000))}") from None
        except OAuthError as error:
            why = self._sign_in.failed(error) if self._sign_in else error
            if types.REQUEST_TIMEOUT in unanswered:  # a task goes on meanwhile, and is asked for again
                raise ConnectionError(str(why)) from None
            raise ToolError(f"Not run: the MCP server {self._name} is unavailable: {why}") from None
        except ValueError:
            raise ConnectionError("its answer is not valid MCP") from None
        except RuntimeError as error:  # the connection has just been closed, or the server asks for ever
            raise ConnectionError(self._explain(error)) from None

    async def _transport(self, stack: contextlib.AsyncExitStack) -> Any:
        server = self._server
        if server.problem:
            raise OperatorError(server.problem)
        if server.command:
            return self._stdio(await asyncio.to_thread(parameters, self._name, server))
        if server.confine:
            raise OperatorError("`confine` is only for a server with a `command`")
        if not (server.url and server.url.lower().startswith(("http://", "https://"))):
            raise OperatorError("it needs a `command`, or a `url` that starts with http:// or https://")

        async def note(response: httpx2.Response) -> None:
            if response.request.method == "POST" or not self._status:  # it may decline the optional GET stream
                self._status = response.status_code
            streams = response.headers.get("content-type", "").lower().startswith("text/event-stream")
            if not streams and isinstance(response.stream, httpx2.AsyncByteStream):
                response.stream = _Limited(response.stream)

        timeout = httpx2.Timeout(REQUEST_S, read=None)  # a call has its job's deadline
        headers = {name: value.strip() for name, value in server.headers.items()}
        if self._db and server.can_sign_in:
            self._sign_in = SignIn(self._name, server, self._db)
        auth = self._sign_in.auth if self._sign_in else None
        http = await asyncio.to_thread(
            httpx2.AsyncClient, headers=headers, auth=auth, timeout=timeout, event_hooks={"response": [note]}
        )
        if self._is_sse:
            return sse_client(
                server.url, httpx_client_factory=lambda *_, **__: http, max_sse_event_size=MAX_MESSAGE_BYTES
            )
        await stack.enter_async_context(http)
        return streamable_http_client(
            server.url, http_client=http, max_sse_event_size=MAX_MESSAGE_BYTES, keep_open_on_network_error=True
        )

    @contextlib.asynccontextmanager
    async def _stdio(self, program: mcp.StdioServerParameters) -> AsyncIterator[Any]:
        def pipe() -> tuple[TextIO, TextIO]:
            ours, theirs = os.pipe()
            return open(ours), open(theirs, "w")

        def overflow() -> None:
            self._overflowed = self.expired = True
            self.stale.set()

        on_overflow.set(overflow)
        ours, theirs = await asyncio.to_thread(pipe)
        with theirs, contextlib.closing((await asyncio.get_running_loop().connect_read_pipe(lambda: self, ours))[0]):
            async with stdio_client(program, theirs) as streams:
                theirs.close()  # so that the pipe ends when the server does
                yield streams

    def data_received(self, data: bytes) -> None:
        *lines, partial = (self._partial + data.decode(errors="replace")).split("\n")
        self._partial = partial[:4000]
        for line in filter(str.strip, lines):
            self._said = shorten(redact(line), 500)
            logger.info("MCP server {} says: {}", self._name, self._said)

    def connection_lost(self, exc: Exception | None) -> None:
        self.data_received(b"\n")
        self.stale.set()

    async def _notified(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification | Exception):
            self.stale.set()

    async def _listen(self) -> None:
        """The newest protocol tells of changes only on request. An older one raises at once."""
        wait, tools = 1, self._client.server_capabilities.tools
        while tools and tools.list_changed and self._client.protocol_version >= "2026":
            with contextlib.suppress(Exception):
                async with self._client.listen(tools_list_changed=True) as changes:
                    self.stale.set()  # for a change just before
                    async for _ in changes:
                        self.stale.set()
            self.stale.set()
            await asyncio.sleep(wait := min(wait * 2, 60))

    async def _elicit(self, context: object, params: types.ElicitRequestParams) -> types.ElicitResult:
        """An older protocol does not say which call asks, and a question must never reach another chat."""
        caller = _caller.get()
        calls = [caller] if caller and caller in self._calls else self._calls
        call = calls[-1] if len({each.job.conversation for each in calls}) == 1 else None
        if not (call and call.work):
            return types.ElicitResult(action="cancel")
        asking = asyncio.create_task(fill_in(call, _plain(params)))
        try:
            await asyncio.wait([asking, call.work], return_when=asyncio.FIRST_COMPLETED)
            return types.ElicitResult.model_validate(asking.result() if asking.done() else {"action": "cancel"})
        finally:
            asking.cancel()

    def _explain(self, error: BaseException) -> str:
        error = _first(error)
        if self._overflowed:
            why = f"it sent a message larger than {MAX_MESSAGE_BYTES // 2**20} MB"
        elif isinstance(error, TimeoutError):
            why = "it did not answer in time"
        elif isinstance(error, OSError) and self._server.command:
            why = f"cannot run {self._server.command}: {error.strerror}; check `command` and `cwd`"
        elif self._status >= 400:
            why = f"it answered HTTP {self._status}; check `url` and `headers`"
        elif isinstance(error, httpx2.HTTPError):  # its text may quote an address with a key in it
            why = f"it cannot be reached ({type(error).__name__})"
        else:
            why = str(error) or type(error).__name__
        if (confine := self._server.confine) and not isinstance(error, OperatorError):
            why += " (it has `confine`)" if confine.network else " (it has `confine`, without `network`)"
        return shorten(redact(why + (f"; it last said: {self._said}" if self._said else "")), 400)


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _plain(model: BaseModel) -> Json:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)
