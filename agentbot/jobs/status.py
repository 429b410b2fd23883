"""One line about a job, for the model."""

import asyncio
import time

from agentbot.core.text import duration, quoted, redact, shorten
from agentbot.jobs import output
from agentbot.jobs.manager import Jobs
from agentbot.store.jobs import Job


async def describe(manager: Jobs, jobs: list[Job]) -> list[str]:
    lines = []
    for job in jobs:
        line = f"{job.id} {job.state}, {duration(job.age)}: {job.label}"
        if job.state == "running":
            line += f" (deadline in {duration((job.started_at or 0) + job.timeout_s - time.time())})"
        if not (call := manager.open.get(job.uid)):
            line += f" – {shorten(job.summary, 120)}"
        elif job.state == "queued":
            before = [manager.open[uid].job.id for uid in job.depends_on if uid in manager.open]
            line += f" – waits for {', '.join(before) or 'a free place'}"
        elif note := call.note or await asyncio.to_thread(output.last_line, call.folder):
            line += f" – note: {quoted(shorten(redact(note), 120))}"
        lines.append(line)
    return lines
