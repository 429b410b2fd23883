"""Starts a check that has fired, as an agent of its own."""

from agentbot.agent.background import AGENT_TOOLS
from agentbot.core.triggers import CheckDue
from agentbot.dispatch.conversation import Conversation
from agentbot.jobs.tool import LONGEST_S
from agentbot.store import history, jobs, schedules
from agentbot.store.database import Tx
from agentbot.store.inbox import Entry
from agentbot.store.jobs import CHECK, NOBODY, Job

MAX_WAITING = 3  # firings of one schedule that have answered, and wait for jobs that they started


async def start(conversation: Conversation, entry: Entry, due: CheckDue) -> None:
    """It is skipped while an earlier firing is still being worked on."""
    uid = entry.job_uid(conversation.id)
    checks = (call.job for call in conversation.jobs.open.values() if call.job.tool == CHECK)
    earlier = [job.uid for job in checks if job.arguments["schedule"] == due.schedule]

    def is_wanted(tx: Tx) -> bool:
        if (schedule := schedules.by_id(tx, due.schedule)) and schedule.paused:  # since it fired
            return False
        states = (history.load(tx, conversation.id, each) for each in earlier)
        is_busy = len(earlier) >= MAX_WAITING or any(state.mid_turn or not state.segment for state in states)
        return not (is_busy or jobs.by_uid(tx, uid))  # a crash may have come between starting it and saying so

    if await conversation.runtime.db.read(is_wanted):
        arguments = {"task": due.text, "schedule": due.schedule, "late": due.late, "model": due.model}
        job = Job(uid, conversation.id, NOBODY, CHECK, arguments, LONGEST_S, origin=due.origin)  # its jobs end sooner
        await conversation.jobs.adopt(conversation.jobs.new_call(job, AGENT_TOOLS[CHECK]))
