"""The real dispatcher, sandbox and jobs, driven by a script in place of a model."""

import asyncio
import json
import re
import tempfile
import uuid
from pathlib import Path

import click

from agentbot import app
from agentbot.cli import lifetime
from agentbot.cli.data import stop_commands
from agentbot.cli.serving import take_terminal
from agentbot.config.model import ModelSettings
from agentbot.config.settings import HttpSettings, Settings
from agentbot.core.content import Block, text_block
from agentbot.core.text import EVENT
from agentbot.providers.base import Request
from agentbot.providers.response import Report, Response

_BUILD = 'for n in $(seq 40); do echo "step $n of 40"; sleep 1; done; echo "built"'
_WATCH = (
    "touch app.log; (for n in $(seq 99); do sleep 2; echo ok; echo ERROR $n: the queue is full; sleep 9; done "
    ">> app.log &); tail -F app.log | grep --line-buffered ERROR"
)
_MENU = """\
  build          start a slow job, and go on talking
  watch          follow a log, and hear of each error in it
  status         ask how it is going
  stop           have it stopped (/stop and Ctrl-C work too, without the model)
  run sleep 30   run any command in the sandbox; write again and it becomes a job
  /dashboard     get a link to the page that shows all of this
  /quit          leave"""


class ScriptedProvider:
    """It looks for a few words in what is new since its last reply."""

    def __init__(self) -> None:
        self._jobs: list[str] = []  # the unfinished ones

    async def exists(self, model: str) -> bool:
        return False

    def window(self, model: str) -> None:
        """It takes any length."""

    async def load(self) -> None:
        """It has no library."""

    async def close(self) -> None:
        """It has no connection."""

    async def stream(self, request: Request, response: Response, report: Report) -> None:
        latest: list[Block] = []
        for message in map(json.loads, request.messages):
            latest = [] if message["role"] == "assistant" else latest + _blocks(message["content"])
        answers = [self._answer(block) for block in latest]
        words = "\n\n".join(dict.fromkeys(answer for answer in answers if isinstance(answer, str)))
        calls = [answer for answer in answers if isinstance(answer, dict)]
        response.blocks += [*([text_block(f"*Scripted:* {words}")] if words else []), *calls]
        response.stop_reason = "tool_use" if calls else "end_turn"

    def _answer(self, block: Block) -> str | Block:
        if block["type"] == "tool_result":
            result = "\n".join(part.get("text", "") for part in _blocks(block["content"]))
            if started := re.match(r'\{"job_id": ?"(\w+)", ?"status": ?"(queued|running)"', result):
                self._jobs += {started[1]} - set(self._jobs)
                return f"{started[1]} runs in the background. Say anything meanwhile, or `status`, or `stop`."
            return f"The tool answered:\n````\n{result}\n````"
        text = block.get("text", "")
        if text.startswith(EVENT):
            self._jobs = [job for job in self._jobs if job not in text or "job_output" in text]
            return f"News came by itself, with no polling:\n````\n{text}\n````"
        said = text.partition("] ")[2]
        words = set(re.findall(r"\w+", said.lower()))
        if said.lower().startswith("run "):
            return _call("shell", command=said[4:])
        if words & {"stop", "cancel"}:
            return _call("stop_job", job_id=self._jobs[-1]) if self._jobs else "No job is running. Say `build`."
        if words & {"status", "going", "progress"}:
            return _call("get_job_status")
        if "watch" in words:
            return _call("start_job", command=_WATCH, idempotency_key="watch", name="app errors", notify=True)
        if words & {"build", "start"}:
            return _call("start_job", command=_BUILD, idempotency_key="build", name="build")
        return f"I am listening, whatever else runs. A real model would answer that; I know only:\n```\n{_MENU}\n```"


def _blocks(content: str | list[Block]) -> list[Block]:
    return [text_block(content)] if isinstance(content, str) else content


def _call(name: str, /, **arguments: str | bool) -> Block:
    return {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": name, "input": arguments}


def play() -> None:
    click.secho("agentbot demo: the model is a script, not Claude. The jobs and the sandbox are real.", bold=True)
    click.echo(f"Nothing is kept when you leave. Try:\n\n{_MENU}\n")
    with tempfile.TemporaryDirectory(prefix="agentbot-demo-") as folder:
        settings = Settings(data_dir=Path(folder), model=ModelSettings(name="scripted-demo"), http=HttpSettings(port=0))
        daemon = app.Daemon(settings, [], ScriptedProvider(), terminal=take_terminal(settings))
        try:
            lifetime.run(daemon)
        finally:
            asyncio.run(stop_commands(list(settings.data_dir.glob("jobs/*/*"))))
