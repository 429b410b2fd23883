"""Runs `agentbot doctor` when an owner asks, in a process of its own, and stores the findings for every node."""

import asyncio
import re
import sys
import time
from dataclasses import dataclass, field
from subprocess import DEVNULL, PIPE

from agentbot.agent.runtime import Runtime
from agentbot.core import records
from agentbot.core.errors import OperatorError
from agentbot.core.tasks import cancel
from agentbot.core.text import redact
from agentbot.store import marks
from agentbot.store.database import Tx

TIMEOUT_S = 180
_FINDING = re.compile(r"^(ok|note|DOWN|FAULT) +(.+?): (.*)$", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Findings:
    at: float = 0
    rows: list[tuple[str, str, str]] = field(default_factory=list)  # the level, the subject and the text


def latest(tx: Tx) -> Findings:
    return records.load(Findings, marks.get(tx, "page", "doctor") or "{}")


def is_running(tx: Tx) -> bool:
    return bool(marks.count(tx, "doctor"))


def claim(tx: Tx) -> None:
    if not marks.allow(tx, "doctor", 1, TIMEOUT_S):
        raise OperatorError("the doctor is already at work")


class Doctor:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        """After `claim`."""
        self._task = asyncio.create_task(self._run())

    async def close(self) -> None:
        await cancel(self._task)

    async def _run(self) -> None:
        try:
            rows = await self._examine()
        except (OSError, TimeoutError, OperatorError) as why:
            rows = [("FAULT", "doctor", str(why) or f"it had not finished after {TIMEOUT_S} s")]

        def store(tx: Tx) -> None:
            marks.put(tx, "page", "doctor", records.dump(Findings(time.time(), rows)))
            marks.reset(tx, "doctor")

        self._runtime.db.write_later(store)

    async def _examine(self) -> list[tuple[str, str, str]]:
        if not (file := self._runtime.settings.file):
            return [("note", "config", "the demo has no set-up to check")]
        config = ["--config", str(file)] if await asyncio.to_thread(file.exists) else []
        command = [sys.executable, "-P", "-m", "agentbot", "doctor", *config]
        process = await asyncio.create_subprocess_exec(*command, stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL)
        try:
            printed, _ = await asyncio.wait_for(process.communicate(), TIMEOUT_S)
        finally:
            if process.returncode is None:
                process.kill()
        rows = _FINDING.findall(redact(printed.decode(errors="replace")))
        if process.returncode and all(level in ("ok", "note") for level, _, _ in rows):
            rows.append(("FAULT", "doctor", "it broke off; run `agentbot doctor` on the host to see why"))
        return rows
