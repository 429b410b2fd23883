"""The chat commands with which an owner sees across all conversations."""

from datetime import timedelta

from agentbot.core.errors import OperatorError
from agentbot.core.triggers import Command
from agentbot.dispatch import job_display, page_access, personal, spending
from agentbot.dispatch.answer import Answer
from agentbot.dispatch.conversation import Conversation
from agentbot.store import jobs, names, schedules
from agentbot.store.database import Tx
from agentbot.store.usage_report import Split
from channels.markup import escape

_LISTED = 30
_DEAREST = 5
_SPLITS: tuple[Split, ...] = ("chat", "person", "model", "schedule")


async def dashboard(conversation: Conversation, command: Command) -> Answer:
    settings = conversation.runtime.settings
    try:
        link = await conversation.runtime.db.write_retrying(page_access.new_link, settings, command.account)
    except OperatorError as why:
        return Answer(escape(str(why)))
    text = f"{escape(link)}\n\nIt signs you in once, within {page_access.LINK_S // 60} minutes. Give it to nobody."
    if not settings.http.dashboard_url:
        text += " It opens on the bot's own machine; docs/dashboard.md has the ways in from elsewhere."
    return Answer(text)


async def cost_of_week(conversation: Conversation, command: Command) -> Answer:
    def read(tx: Tx) -> Answer:
        last = spending.today(conversation.runtime.settings)
        reports = [spending.report(tx, split, last - timedelta(6), last, _DEAREST) for split in _SPLITS]
        total = reports[0].total
        lines = [f"The last seven days, in all chats: {spending.dollars(total.usd, total.unpriced_tokens)}."]
        for report in (each for each in reports if any(share.key for share in each.shares)):
            lines.append(f"\n**By {report.split}**")
            for _, name, spent in report.shares:
                lines.append(escape(f"{name}: {spending.dollars(spent.usd, spent.unpriced_tokens)}"))
            lines += _more(report.left_out)
        return Answer("\n".join(lines))

    return await conversation.runtime.db.read_slow(read)


async def all_jobs(conversation: Conversation, command: Command) -> Answer:
    def read(tx: Tx) -> Answer:
        listed = jobs.unfinished_everywhere(tx, _LISTED)
        lines = [f"{job_display.heading(job)}\n{_whose(tx, job.conversation, job.origin.account)}" for job in listed]
        lines += _more(jobs.count_unfinished(tx) - len(listed))
        return Answer("\n".join([*lines, "\n/dashboard can stop them."]) if lines else "No chat has a job running.")

    return await conversation.runtime.db.read(read)


async def all_schedules(conversation: Conversation, command: Command) -> Answer:
    def read(tx: Tx) -> Answer:
        listed = schedules.everywhere(tx)
        lines = [f"{personal.for_people(s)}\n{_whose(tx, s.conversation, s.account)}" for s in listed[:_LISTED]]
        lines += _more(len(listed) - _LISTED)
        return Answer("\n\n".join([*lines, "/dashboard can pause and remove them."]) if lines else "No chat has any.")

    return await conversation.runtime.db.read_slow(read)


def _whose(tx: Tx, conversation: int, account: str | None) -> str:
    return escape(names.for_whom(tx, conversation, account))


def _more(count: int) -> list[str]:
    return [f"… and {count} more."] if count > 0 else []


# By a command's name and its argument.
ACROSS_CHATS = {("cost", "week"): cost_of_week, ("jobs", "all"): all_jobs, ("schedules", "all"): all_schedules}
