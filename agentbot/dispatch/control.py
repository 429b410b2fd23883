"""What an owner can see and do, across conversations.

Each is a plain query, so it works on any node and from the command line. An action that needs a running conversation
leaves an entry in its inbox, and whichever node has that conversation, now or after a restart, carries it out.
"""

import time
from dataclasses import dataclass
from typing import NamedTuple
from zoneinfo import ZoneInfo

from agentbot.agent.audience import forget_cap_announcements
from agentbot.agent.chat import Chat, find_chat
from agentbot.config.settings import Settings
from agentbot.core import timing
from agentbot.core.errors import OperatorError
from agentbot.core.ids import MAIN, Account, Address
from agentbot.core.triggers import CapLifted, Decision, Revoked, StopRequest
from agentbot.dispatch import access, page_access
from agentbot.providers import billing
from agentbot.store import (
    audit,
    conversations,
    history,
    inbox,
    jobs,
    names,
    opened_hosts,
    outbox,
    people,
    questions,
    schedules,
    transcript,
    usage,
)
from agentbot.store.audit import Actor
from agentbot.store.database import Tx
from agentbot.store.jobs import Job
from agentbot.store.names import ChatName
from agentbot.store.people import RoleHolder
from agentbot.store.questions import Question
from agentbot.store.usage import EVERYONE, Spend
from channels.markup import escape
from channels.registry import setups


@dataclass(frozen=True, slots=True)
class ConversationSummary:
    id: int
    chat: ChatName
    messages: int
    last_at: float | None


@dataclass(frozen=True, slots=True)
class Work:
    """What one conversation has under way."""

    conversation: int
    mid_turn: bool
    jobs: list[Job]
    accounts: set[Account]  # for whom any of it, or anything that waits, is done


@dataclass(frozen=True, slots=True)
class DaySpend:
    spent: Spend
    pauses_at_usd: float | None


class RosterEntry(NamedTuple):
    account: Account
    name: str
    standing: str


class OpenedHost(NamedTuple):
    conversation: int
    chat: str
    host: str


def list_opened_hosts(tx: Tx) -> list[OpenedHost]:
    opened = opened_hosts.everywhere(tx)
    return [OpenedHost(id, names.chat(tx, id), host) for id, host in opened]


def list_conversations(tx: Tx) -> list[ConversationSummary]:
    totals, named = transcript.totals(tx), names.chats(tx)
    return [ConversationSummary(id, named[id], total.lines, total.last_at) for id, total in totals.items()]


def list_work(tx: Tx) -> list[Work]:
    return [work_in(tx, id) for id in conversations.with_work(tx)]


def work_in(tx: Tx, conversation: int) -> Work:
    state, unfinished = history.load(tx, conversation, MAIN), jobs.unfinished(tx, conversation)
    origins = [entry.trigger.payer for entry in inbox.pending(tx, conversation) if entry.wakes]
    origins += [job.origin for job in unfinished]
    if state.mid_turn:
        origins.append(state.origin)
    accounts = {origin.account for origin in origins if origin and origin.account}
    return Work(conversation, state.mid_turn, unfinished, accounts)


def threads_at_work(tx: Tx, chat: Chat) -> list[int]:
    """The conversations in this chat's public threads or topics that have work."""
    others = (conversations.load(tx, id) for id in conversations.with_work(tx) if id != chat.id)
    return [
        other.id
        for other in others
        if other
        and (other.platform, other.place.space) == (chat.platform, chat.place.space)
        and set(chat.place.within[:1]) & set(other.place.within[1:])
    ]


def stop(tx: Tx, conversation: int, sender: str, job: str = "", turn: str = "") -> None:
    """All of its work, one job, or one turn. The chat is told what was stopped, and that `sender` asked."""
    if not conversations.load(tx, conversation):
        raise OperatorError(f"there is no conversation {conversation}")
    inbox.add(tx, conversation, StopRequest(sender=sender, job=job, turn=turn))


def list_approvals(tx: Tx) -> list[Question]:
    return [question for question in questions.waiting(tx) if question.for_owner]


def decide(
    tx: Tx,
    question: Question,
    answer: str,
    by: Actor,
    reply_to: Address | None = None,
    message_id: str = "",
    source: str | None = None,
) -> None:
    """Answer an approval with one of its choices, or a tool's question with any words."""
    if question.for_owner and answer not in question.choices:
        raise OperatorError(f"the answer must be one of: {', '.join(question.choices)}")
    name = names.person(tx, by.account or "")
    sender = "the owner" if name == by.account else name
    decision = Decision(question=question.token, answer=answer, sender=sender, reply_to=reply_to, message_id=message_id)
    if inbox.add(tx, question.conversation, decision, source=source) and question.for_owner:
        audit.record(tx, by, f"answered {answer!r} to approval {question.token}")


def pause_schedule(tx: Tx, id: int, paused: bool) -> None:
    """Firings that a pause covers are skipped, but one that does not repeat comes late."""
    if not (schedule := schedules.by_id(tx, id)):
        raise OperatorError(f"there is no schedule {id}")
    zone, now = ZoneInfo(schedule.zone), time.time()
    if schedule.paused and (following := timing.following(schedule.when, zone, schedule.start, now)):
        schedules.advance(tx, id, following)
    schedules.set_paused(tx, id, paused)


def spend_today(tx: Tx, settings: Settings, account: Account | None = None) -> DaySpend:
    """One person's, or everyone's."""
    spent = usage.spent(tx, billing.today(settings), account or EVERYONE)
    cap = settings.limits.person_daily_usd if account else settings.limits.daily_usd
    return DaySpend(spent, cap + spent.usd_waived if cap else None)


def warn_of_spend(settings: Settings, tx: Tx, conversation: int, why: str) -> None:
    if (chat := find_chat(tx, settings, conversation)) and chat.owner:
        outbox.add(tx, chat.owner.private_chat, escape(f"💸 The spending cap is near: {why}."))


def lift_cap(tx: Tx, settings: Settings, conversation: int, payer: str) -> None:
    """Allow as much again, and wake the agents there that have paused. `payer` is an account, or EVERYONE."""
    usage.waive(tx, billing.today(settings), payer)
    forget_cap_announcements(tx, conversation)
    for agent in (MAIN, *(job.uid for job in jobs.unfinished(tx, conversation) if job.is_agent)):
        state = history.load(tx, conversation, agent)
        if state.ending == "paused" and not state.mid_turn:
            inbox.add(tx, conversation, CapLifted(), agent=agent)


def roster(tx: Tx, settings: Settings) -> list[RosterEntry]:
    listed = [
        (Account.of(platform, person), "allowed, by the config" if index else "owner, by the config")
        for platform in setups()
        for index, person in enumerate(settings.allowed(platform))
    ]
    stored, called = [(known.account, known.standing) for known in people.everyone(tx)], names.everyone(tx)
    return [RosterEntry(account, called.get(account, ""), standing) for account, standing in (*stored, *listed)]


def allow(tx: Tx, settings: Settings, account: Account, by: Actor) -> str:
    """Returns what to tell the owner. Raises OperatorError."""
    _check_not_in_config(settings, account)
    standing = people.standing(tx, account)
    if standing != "owner":
        people.put(tx, account, "allowed")
    audit.record(tx, by, f"allowed {audit.person(tx, account)}")
    if standing == "asked":
        outbox.add(tx, account.private_chat, "The owner has let you in. Please send your message again.")
    return f"{account} is allowed."


def revoke(tx: Tx, settings: Settings, account: Account, by: Actor) -> str:
    """Their work and their schedules end, in every chat. Returns what to tell the owner. Raises OperatorError."""
    _check_not_in_config(settings, account)
    people.put(tx, account, "denied")
    audit.record(tx, by, f"revoked {audit.person(tx, account)}")
    page_access.end_lapsed(tx, settings)
    busy = [work.conversation for work in list_work(tx) if account in work.accounts]
    theirs = [schedule for schedule in schedules.everywhere(tx) if schedule.account == account]
    for conversation in busy:
        inbox.add(tx, conversation, Revoked(account=account))
    for schedule in theirs:
        schedules.remove(tx, schedule.id)
    text = f"{account} is denied."
    if busy:
        text += f" Their work in {len(busy)} chat(s) is being stopped."
    if theirs:
        text += f" Their {len(theirs)} schedule(s) are removed."
    return text


def lose_role(tx: Tx, holder: RoleHolder) -> None:
    """As a revocation, in the one conversation to which the role admitted them."""
    if not people.remove_role_holder(tx, holder):
        return
    audit.record(tx, Actor(holder.account, holder.conversation), "lost the role that admitted them")
    if holder.account in work_in(tx, holder.conversation).accounts:
        inbox.add(tx, holder.conversation, Revoked(account=holder.account))
    for schedule in schedules.of_conversation(tx, holder.conversation):
        if schedule.account == holder.account:
            schedules.remove(tx, schedule.id)


def end_unadmitted_work(tx: Tx, settings: Settings, platforms: set[str]) -> None:
    """For a changed config. Schedules are kept and only skipped, so a slip in the file loses none."""
    page_access.end_lapsed(tx, settings)
    for work in list_work(tx):
        if (chat := find_chat(tx, settings, work.conversation)) and chat.platform in platforms:
            for account in work.accounts:
                if not access.rank_in(tx, settings, chat, account):
                    inbox.add(tx, chat.id, Revoked(account=account))


def _check_not_in_config(settings: Settings, account: Account) -> None:
    if account.platform not in setups():
        raise OperatorError(f"{account} is whoever runs agentbot, and is always the owner there")
    if account.id in settings.allowed(account.platform):
        raise OperatorError(f"{account} is allowed by the config; change `{account.platform}.allow` and /reload")
