"""The runner for commands. Each lives under a detached supervisor, so it outlasts the daemon."""

import asyncio
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from agentbot.config.settings import Settings
from agentbot.core.content import text_of
from agentbot.core.errors import OperatorError
from agentbot.core.tasks import cancel
from agentbot.jobs import hosts, output
from agentbot.jobs.call import Call
from agentbot.jobs.tool import Arguments, Outcome
from agentbot.sandbox import SandboxError
from agentbot.sandbox.detect import Sandbox, detect
from agentbot.sandbox.launcher import Launcher
from agentbot.sandbox.process import Exit, Process, attach
from agentbot.store import audit
from agentbot.store.paths import is_there

_TMP_REFUSED = re.compile(r"/tmp/\S{0,200} Permission denied|Permission denied.{0,10}/tmp/")
_ENDINGS = {
    "cancelled": "stopped",
    "timed_out": "killed at its deadline",
    "lost": "its outcome is unknown: the machine or its supervisor went down",
}


def find_sandbox(settings: Settings) -> Sandbox:
    """Blocks. Raises OperatorError if it cannot be what the config asks for."""
    for folder in (folder for grant in settings.grants for folder in (*grant.folders, *grant.read_only)):
        try:
            if not is_there(folder):
                raise OperatorError(f"the granted folder {folder} does not exist; make it, or correct `grants`")
        except OSError as error:
            raise OperatorError(f"the granted folder {folder} cannot be used: {error.strerror}") from None
    try:
        return detect(settings.sandbox.mode)
    except SandboxError as why:
        raise OperatorError(str(why)) from None


async def run_command(
    launcher: Launcher, call: Call, command: str, *, env: Mapping[str, str] = {}, confined: bool = True
) -> Outcome:
    """Whoever calls this has seen to any approval."""
    boundary = await hosts.boundary_for(call, command)
    call.audit(f"{call.job.tool} runs {audit.quote(command)}{'' if confined else ' outside the sandbox'}")
    call.pause_clock()
    starting = launcher.start(
        call.folder,
        command,
        replace(boundary, env={**boundary.env, **env}),
        timeout_s=call.job.timeout_s,
        max_output=call.jobs.max_output,
        confined=confined,
        terminal=call.job.is_interactive,
    )
    started = asyncio.create_task(starting)
    try:
        process = await asyncio.shield(started)
    except asyncio.CancelledError:  # the daemon is ending: see it started, so that it is found again
        await asyncio.wait([started], timeout=1)
        raise
    outcome = await _follow(call, process)
    if launcher.sandbox.kind == "landlock" and _TMP_REFUSED.search(text_of(outcome.content)):
        return replace(outcome, content=f"{outcome.content}\n[/tmp is closed in this sandbox; use $TMPDIR]")
    return outcome


async def resume_command(call: Call, arguments: Arguments) -> Outcome:
    call.pause_clock()
    try:  # taking the folder keeps a node that was only frozen from starting the command after all
        await asyncio.to_thread(call.folder.mkdir, 0o700, parents=True)
    except FileExistsError:
        if process := await attach(call.folder):
            return await _follow(call, process)
    return Outcome("lost", "Not run: the daemon restarted before the command started.")


async def _follow(call: Call, process: Process) -> Outcome:
    watch, is_watched = call.watching(process), call.job.notifies or call.job.is_interactive
    telling = asyncio.create_task(watch.tell_output()) if is_watched else None
    try:
        with call.stopped_by(process.stop):
            exit = await process.wait()
    finally:
        await cancel(telling)
    outcome = await asyncio.to_thread(_outcome, call.folder, exit, call.job.id)
    if not is_watched:
        return outcome
    rest = await watch.last_words()
    return replace(outcome, summary=_ending(exit) + (rest and f"; new output (untrusted): {rest}"))


def _ending(exit: Exit) -> str:
    if exit == Exit("cancelled", None):
        return "not run: stopped, or cut off by a restart, before it started"
    return _ENDINGS.get(exit.state) or f"exit code {exit.code}"


def _outcome(folder: Path, exit: Exit, job_id: str) -> Outcome:
    exit_code = None if exit.state in _ENDINGS else exit.code
    ending, page = _ending(exit), output.read_page(folder)
    text, more = page.text, page.end < page.size
    if more:
        head, tail = (output.read_page(folder, at, output.PAGE_BYTES // 2) for at in (0, -output.PAGE_BYTES // 2))
        gap = f"[… {tail.start - head.end:,} bytes left out; get_job_result({job_id}, cursor={head.end}) has them …]"
        text = f"{head.text}\n{gap}\n{tail.text}"
    summary = (
        f"{ending}; last lines (untrusted): {output.excerpt(output.plain(text), end=True)}" if text.strip() else ending
    )
    return Outcome(exit.state, f"{text.rstrip()}\n[{ending}]".lstrip("\n"), summary, more, exit_code)
