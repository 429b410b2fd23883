"""Commands: in the foreground, as jobs, and as the config's named jobs."""

import re
from dataclasses import replace
from typing import Annotated

from pydantic import Field, StrictBool

from agentbot.config.jobs import NamedJob
from agentbot.core import records
from agentbot.core.ids import Rank
from agentbot.core.text import to_json
from agentbot.jobs.call import Call
from agentbot.jobs.command import resume_command, run_command
from agentbot.jobs.configured import DONT_WAIT, job_tool
from agentbot.jobs.tool import LONGEST_S, Arguments, Outcome, Tool, tool
from agentbot.jobs.watch import Followed
from agentbot.sandbox.launcher import Launcher

Command = Annotated[str, Field(min_length=1, max_length=200_000)]


def tools(launcher: Launcher) -> list[Tool]:
    @tool(resume=resume_command, least_rank=Rank.ALLOWED)
    async def shell(
        call: Call,
        command: Command,
        timeout_s: Annotated[float | None, Field(gt=0, le=LONGEST_S)] = None,
        outside_sandbox: Annotated[bool, Field(description="Asks an owner")] = False,
    ) -> Outcome:
        """Run a command in the sandbox, with no stdin. Its processes end with it."""
        call.job.timeout_s = timeout_s or call.job.timeout_s
        return await _run(launcher, call, command, outside_sandbox)

    @tool(resume=resume_command, starts_job=True, least_rank=Rank.ALLOWED)
    async def start_job(
        call: Call,
        command: Command,
        name: Annotated[str, Field(max_length=200)] = "",
        notify: Annotated[StrictBool, Field(description="New output wakes you")] = False,
        interactive: StrictBool = False,
    ) -> Outcome:
        """Run a slow command in the background, after depends_on succeed. A repeated key gives the same job."""
        if interactive and launcher.sandbox.kind == "none":
            await call.remember(records.dump(Followed(confined=False)))
        return await _run(launcher, call, command)

    return [shell, replace(start_job, description=f"{start_job.description} {DONT_WAIT}")]


def named_job(entry: NamedJob, launcher: Launcher) -> Tool:
    """The operator wrote the command, so it needs approval only if the entry says so. Arguments are variables."""

    async def run(call: Call, arguments: Arguments) -> Outcome:
        env = {
            _variable(name): value if isinstance(value, str) else to_json(value) for name, value in arguments.items()
        }
        return await run_command(launcher, call, entry.command, env=env | {"ARGS_JSON": to_json(arguments)} | entry.env)

    return job_tool(entry, run, resume_command, shows=entry.command)


def _variable(argument: str) -> str:
    return "ARG_" + re.sub(r"\W", "_", argument, flags=re.ASCII).upper()


async def _run(launcher: Launcher, call: Call, command: str, outside_sandbox: bool = False) -> Outcome:
    if launcher.sandbox.kind == "none":
        await call.approve("run this command, on a machine with no sandbox", command)
    elif outside_sandbox:
        await call.approve("run this command outside the sandbox", command)
    env = {"PYTHON_BASIC_REPL": "1"} if call.job.is_interactive else {}  # the new one redraws its line at each key
    return await run_command(launcher, call, command, env=env, confined=not outside_sandbox)
