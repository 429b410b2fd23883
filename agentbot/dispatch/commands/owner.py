"""The commands for an owner's private chat. The table of commands keeps everybody else from them."""

import re
from datetime import timedelta

from agentbot.core.buttons import Action, Verb
from agentbot.core.errors import OperatorError
from agentbot.core.ids import Account
from agentbot.core.triggers import ButtonPress, Command
from agentbot.dispatch import control, job_display, page_access, reloading, restored, spending
from agentbot.dispatch.answer import Answer
from agentbot.dispatch.commands import schedule_list
from agentbot.dispatch.conversation import Conversation
from agentbot.store import audit, jobs, names, opened_hosts, outbox, schedules
from agentbot.store.audit import Actor
from agentbot.store.database import Tx
from agentbot.store.usage_report import Split
from channels.markup import escape

_LISTED = 30
_DEAREST = 5
_SPLITS: tuple[Split, ...] = ("chat", "person", "model", "schedule")


async def people(conversation: Conversation, command: Command) -> Answer:
    db, settings = conversation.runtime.db, conversation.runtime.settings
    hint = "`/people allow <id>` lets someone in, and `/people revoke <id>` shuts them out."
    match command.argument.split():
        case []:
            known = await db.read(control.roster, settings)
            lines = [escape(f"{each.account} {each.name} – {each.standing}") for each in known]
            allowed = [each for each in known if each.standing == "allowed"][:20]
            buttons = [
                Action(Verb.DENY, 0, each.account).button(f"Revoke {each.name or each.account}") for each in allowed
            ]
            return Answer("\n".join([*lines, "", hint]), buttons)
        case [verb, named] if verb.lower() in ("allow", "revoke"):
            decide = control.allow if verb.lower() == "allow" else control.revoke
            try:
                if (account := Account.parse(named, command.account.platform)) == command.account:
                    return Answer("That is you. `agentbot people revoke` on the host can do that.")
                by = Actor(command.account, conversation.id)
                return Answer(escape(await db.write_retrying(decide, settings, account, by)))
            except (OperatorError, ValueError) as why:
                return Answer(str(why))
    return Answer(hint)


async def resend(conversation: Conversation, command: Command) -> Answer:
    count = await conversation.runtime.db.write_retrying(outbox.resend)
    return Answer(f"Trying {count} message(s) again." if count else "Nothing is undelivered.")


async def reload(conversation: Conversation, command: Command) -> None:
    await conversation.runtime.db.write_retrying(reloading.request, command.account, conversation.chat.address)


async def held(conversation: Conversation, command: Command) -> Answer:
    return await conversation.runtime.db.read(restored.listing)


async def hosts(conversation: Conversation, command: Command) -> Answer:
    """Also the handler of its buttons, whose argument is a conversation and a host."""
    db, is_press = conversation.runtime.db, isinstance(command, ButtonPress)
    if is_press and (found := re.fullmatch(r"([0-9]{1,15}) (.+)", command.argument)):
        await db.write_retrying(opened_hosts.remove, int(found[1]), found[2])
        audit.record_later(db, Actor(command.account, conversation.id), f"closed {found[2]} in conversation {found[1]}")
    if not (opened := await db.read(control.list_opened_hosts)):
        return Answer("No host has been opened for good.", rewrites=is_press)
    lines = [escape(f"{each.host} in {each.chat}") for each in opened]
    buttons = [
        Action(Verb.CLOSE_HOST, conversation.id, f"{each.conversation} {each.host}").button(f"Close {each.host}")
        for each in opened[:20]
    ]
    text = "\n".join(["Opened for good. Closing one holds from the next turn, for new commands.", *lines])
    return Answer(text, buttons, rewrites=is_press)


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
        lines = [f"{schedule_list.for_people(s)}\n{_whose(tx, s.conversation, s.account)}" for s in listed[:_LISTED]]
        lines += _more(len(listed) - _LISTED)
        return Answer("\n\n".join([*lines, "/dashboard can pause and remove them."]) if lines else "No chat has any.")

    return await conversation.runtime.db.read_slow(read)


def _whose(tx: Tx, conversation: int, account: str | None) -> str:
    return escape(names.for_whom(tx, conversation, account))


def _more(count: int) -> list[str]:
    return [f"… and {count} more."] if count > 0 else []


# By a command's name and its argument.
ACROSS_CHATS = {("cost", "week"): cost_of_week, ("jobs", "all"): all_jobs, ("schedules", "all"): all_schedules}
