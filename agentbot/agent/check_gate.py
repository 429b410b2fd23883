"""A check's gate: a command whose output must have changed for the model to be woken."""

import asyncio
import hashlib
import shutil
import time
from pathlib import Path
from typing import NamedTuple

from agentbot.agent.runtime import Session
from agentbot.core.content import text_of
from agentbot.core.text import digest
from agentbot.jobs.call import Call
from agentbot.store.jobs import SHELL, Job

TIMEOUT_S = 300


class Reading(NamedTuple):
    digest: str  # of all its output, and how it ended
    text: str


async def read(session: Session, call: Call, command: str) -> Reading:
    """After a restart the same command is found again."""
    if not call.can_use(SHELL):
        return Reading("refused", "(not run: this chat can no longer run commands)")
    shell = session.runtime.tools.get(SHELL)
    job = call.job
    uid = digest(f"{job.uid} gate")[:32]
    gate = session.jobs.new_call(
        Job(uid, job.conversation, job.uid, SHELL, {"command": command}, TIMEOUT_S, origin=job.origin), shell
    )
    gate.job.state, gate.job.started_at = "running", time.time()
    work = gate.begin(resumed=await asyncio.to_thread(gate.folder.exists))
    with call.stopped_by(gate.stop):
        outcome = await work
    output = await asyncio.to_thread(_digest_and_remove, gate.folder)
    return Reading(f"{outcome.state} {outcome.exit_code} {output}", text_of(outcome.content))


def _digest_and_remove(folder: Path) -> str:
    """A check that runs each minute would otherwise leave ten thousand folders."""
    try:
        with (folder / "output").open("rb") as output:
            return hashlib.file_digest(output, "sha256").hexdigest()
    except FileNotFoundError:
        return ""
    finally:
        shutil.rmtree(folder, ignore_errors=True)
