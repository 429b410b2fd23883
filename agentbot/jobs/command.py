"""The runner for commands. Each lives under a detached supervisor, so it outlasts the daemon."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from agentbot.jobs import output
from agentbot.jobs.call import Call
from agentbot.sandbox.process import Exit, Process, attach
from agentbot.tools.base import Arguments, Outcome

_ENDINGS = {
    "cancelled": "stopped",
    "timed_out": "killed at its deadline",
    "lost": "its outcome is unknown: the machine or its supervisor went down",
}


async def run_command(call: Call, command: str, *, env: Mapping[str, str] = {}, confined: bool = True) -> Outcome:
    """Whoever calls this has seen to any approval."""
    call.pause_clock()
    boundary = call.chat.boundary
    starting = call.services.launcher.start(
        call.folder,
        command,
        replace(boundary, env={**boundary.env, **env}),
        timeout_s=call.job.timeout_s,
        max_output=int(call.services.settings.jobs.max_output_mb * 2**20),
        confined=confined,
    )
    started = asyncio.create_task(starting)
    try:
        process = await asyncio.shield(started)
    except asyncio.CancelledError:  # the daemon is ending: see it started, so that it is found again
        await asyncio.wait([started], timeout=1)
        raise
    return await _follow(call, process)


async def resume_command(call: Call, arguments: Arguments) -> Outcome:
    call.pause_clock()
    try:  # taking the folder keeps a node that was only frozen from starting the command after all
        await asyncio.to_thread(call.folder.mkdir, 0o700, parents=True)
    except FileExistsError:
        if process := await attach(call.folder):
            return await _follow(call, process)
    return Outcome("lost", "Not run: the daemon restarted before the command started.")


async def _follow(call: Call, process: Process) -> Outcome:
    with call.stopped_by(process.stop):
        exit = await process.wait()
    return await asyncio.to_thread(_outcome, call.folder, exit, call.job.id)


def _outcome(folder: Path, exit: Exit, job_id: str) -> Outcome:
    ending = _ENDINGS.get(exit.state) or f"exit code {exit.code}"
    if exit == Exit("cancelled", None):
        ending = "not run: stopped, or cut off by a restart, before it started"
    page = output.read_page(folder)
    text, more = page.text, page.end < page.size
    if more:
        head, tail = (output.read_page(folder, at, output.PAGE_BYTES // 2) for at in (0, -output.PAGE_BYTES // 2))
        gap = f"[… {tail.start - head.end:,} bytes left out; get_job_result({job_id}, cursor={head.end}) has them …]"
        text = f"{head.text}\n{gap}\n{tail.text}"
    summary = f"{ending}; last lines (untrusted): {output.excerpt(text, end=True)}" if text.strip() else ending
    return Outcome(exit.state, f"{text.rstrip()}\n[{ending}]".lstrip("\n"), summary, more)
