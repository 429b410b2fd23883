"""A call to an MCP server once it is under way: stopping it, following its task, and its outcome."""

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from agentbot.core.tasks import cancel, pause
from agentbot.core.text import defuse, shorten
from agentbot.jobs.call import LOST_IN_RESTART, Call
from agentbot.jobs.tool import Outcome, ToolError
from agentbot.mcp import translate
from agentbot.mcp.forms import fill_in
from agentbot.mcp.translate import Json

if TYPE_CHECKING:
    from agentbot.mcp.connection import Connection


class Unavailable(ToolError):
    """There is no connection to the server."""


async def follow_task(call: Call, connected: Callable[[], Awaitable[Connection]]) -> Outcome:
    """Poll a task to its end, through any outage until the job's deadline."""
    if not call.job.handle:
        return LOST_IN_RESTART
    id, wake = json.loads(call.job.handle)["task"], asyncio.Event()
    answers: dict[str, Json] = {}  # to its requests for input; kept, so that an outage makes nobody answer twice
    sent: set[str] = set()
    cancelled, wait = False, 0.25
    with call.stopped_by(wake.set):
        while True:
            wait = min(wait * 1.5, 15)
            try:
                connection = await connected()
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
            except ConnectionError, Unavailable:
                call.note = "waiting for the MCP server to come back"
            except ToolError as why:
                return Outcome("lost", f"The task's outcome is unknown. {why}")
            await pause(wake, min(wait, 0.5) if call.stopping else wait)


async def unless_stopped[T](call: Call, work: Awaitable[T]) -> T:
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


async def outcome(call: Call, result: Json) -> Outcome:
    return await translate.outcome(result, call.boundary, call.folder, call.job.id, call.jobs.max_output)


async def _task_outcome(call: Call, task: Json) -> Outcome:
    if task["status"] == "completed":
        return await outcome(call, task.get("result") or {})
    why = (
        (task.get("error") or {}).get("message") or task.get("statusMessage") or f"The task ended as {task['status']}."
    )
    return Outcome(task["status"], defuse(shorten(str(why), 4000)))
