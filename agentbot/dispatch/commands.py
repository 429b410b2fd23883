"""The chat's commands and buttons. They never wait behind a turn."""

import re
import time
from typing import TYPE_CHECKING, get_args

from agentbot.agent import budget
from agentbot.chat import Rank
from agentbot.dispatch import access, personal, stopping
from agentbot.dispatch.orders import Answer, Handler, Order
from agentbot.errors import Fault
from agentbot.jobs.status import describe
from agentbot.jobs.subagent import PAUSED
from agentbot.store import conversations, history, inbox, jobs, marks, usage
from agentbot.store.database import Tx
from agentbot.store.inbox import MAIN, Entry
from agentbot.store.usage import EVERYONE, Spend
from agentbot.text import duration
from channels.markup import escape
from channels.messages import Button

if TYPE_CHECKING:
    from agentbot.dispatch.conversation import Conversation


async def carry_out(conversation: "Conversation", entry: Entry, order: Order) -> Answer | None:
    if entry.kind == "press":
        return await PRESSES[order.name](conversation, order)
    if order.name not in COMMANDS:
        return Answer(f"I don't know /{escape(order.name[:40])}. /help lists the commands.")
    return await COMMANDS[order.name][1](conversation, order)


async def _help(conversation: "Conversation", order: Order) -> Answer:
    lines = "\n".join(f"/{name} – {description}" for name, description in MENU.items())
    return Answer(f"Ask me anything. You can write while I work, to ask something else or to change course.\n\n{lines}")


async def _status(conversation: "Conversation", order: Order) -> Answer:
    services, progress = conversation.services, conversation.presenter and conversation.presenter.progress
    state = await services.db.read(history.load, conversation.id, MAIN)
    waiting = sum(entry.kind == "message" for entry in conversation.mailbox.entries)
    lines = [
        f"Working for {duration(time.time() - progress.since)}: {escape(progress.doing)}" if progress else "Idle.",
        f"Jobs: {len(conversation.jobs.open)} unfinished. Messages waiting: {waiting}.",
        f"Model: {escape(conversation.chat.model)}, with about {state.tokens:,} tokens of context.",
        f"Sandbox: {services.sandbox.kind}.",
    ]
    return Answer("\n".join(lines))


async def _jobs(conversation: "Conversation", order: Order) -> Answer:
    listed = await conversation.services.db.read(jobs.listing, conversation.id, 5)
    lines = [escape(line) for line in await describe(conversation, listed[:25])]
    lines += [f"… and {len(listed) - 25} more."] if len(listed) > 25 else []
    buttons = [Button(f"Stop {job.id}", f"job:{conversation.id}:{job.id}") for job in listed[:25] if not job.ended_at]
    return Answer("\n".join(lines) or "There are no jobs.", buttons)


async def _model(conversation: "Conversation", order: Order) -> Answer:
    services, name = conversation.services, order.argument
    if not name:
        known = ", ".join(f"`{model}`" for model in (*list(budget.PRICES)[:4], *services.settings.model.prices))
        return Answer(f"Model: {escape(conversation.chat.model)}.\nSwitch with /model and `default` or an id: {known}.")
    if order.rank < Rank.ALLOWED:
        return Answer("Only allowed people can change the model.")
    default = name.lower() == "default"
    name = next((id for id in budget.PRICES if name.lower() in (id, id.split("-")[1])), name)  # "opus" is enough
    if not default and not (re.fullmatch(r"[\w.:/@-]{1,200}", name) and await services.model.exists(name)):
        return Answer(f"The model's service does not know {escape(name[:200])}. /model lists some ids.")
    await services.db.insist(conversations.choose, conversation.id, "model", None if default else name)
    await conversation.reload()
    return Answer(f"From the next turn on I use {escape(conversation.chat.model)}.")


async def _cost(conversation: "Conversation", order: Order) -> Answer:
    db, settings = conversation.services.db, conversation.services.settings
    tokens, here = await db.read(usage.of_conversation, conversation.id)
    lines = [
        f"This conversation: {_amount(here)} ({tokens.input:,} tokens in, {tokens.output:,} out, "
        f"{tokens.cache_read:,} read from the cache, {tokens.cache_write:,} written to it)."
    ]
    for title, payer, cap in (
        ("You today", order.account, settings.limits.person_daily_usd),
        ("All chats today", EVERYONE, settings.limits.daily_usd),
    ):
        spent = await db.read(usage.spent, budget.today(settings), payer)
        lines.append(f"{title}: {_amount(spent)}" + (f"; it pauses at ${cap + spent.usd_waived:.2f}." if cap else "."))
    return Answer("\n".join(lines))


def _amount(spend: Spend) -> str:
    dollars = f"${spend.usd:.{2 if spend.usd >= 1 else 4}f}"
    return dollars + (f" and {spend.unpriced_tokens:,} tokens with no known price" if spend.unpriced_tokens else "")


async def _compact(conversation: "Conversation", order: Order) -> Answer | None:
    await conversation.services.db.insist(inbox.add, conversation.id, "compact", {})
    return Answer("I will compact before the next request.") if conversation.agent else None


async def _verbose(conversation: "Conversation", order: Order) -> Answer:
    level = {"off": "quiet", "on": "full"}.get(order.argument.lower(), order.argument.lower())
    if level not in get_args(conversations.Verbosity):
        return Answer(
            f"Progress is `{conversation.chat.verbosity}`. Send /verbose and one of:\n`quiet` – answers only\n"
            "`normal` – the latest note, the current tool and the text as it is written\n`full` – the latest steps too"
        )
    await conversation.services.db.insist(conversations.choose, conversation.id, "verbosity", level)
    await conversation.reload()
    return Answer(f"Progress is `{level}` from the next turn on.")


async def _people(conversation: "Conversation", order: Order) -> Answer:
    db, settings = conversation.services.db, conversation.services.settings
    if conversation.chat.rank is not Rank.OWNER:
        return Answer("That is for an owner's private chat.")
    usage_hint = "`/people allow <id>` lets someone in, and `/people revoke <id>` shuts them out."
    match order.argument.lower().split():
        case []:
            known = await db.read(access.roster, settings)
            lines = [escape(f"{account} {name} – {standing}") for account, name, standing in known]
            buttons = [
                Button(f"Revoke {name or id}"[:60], f"deny::{id}")
                for id, name, standing in known
                if standing == "allowed"
            ]
            return Answer("\n".join([*lines, "", usage_hint]), buttons[:20])
        case ["allow" | "revoke" as verb, account]:
            account = account if ":" in account else f"{order.channel}:{account}"
            if account == order.account:
                return Answer("That is you. `agentbot people revoke` on the host can do that.")
            try:
                return Answer(await db.insist(access.decide, settings, account, verb == "allow"))
            except Fault as why:
                return Answer(str(why))
    return Answer(usage_hint)


async def _answer(conversation: "Conversation", order: Order) -> Answer:
    return conversation.asker.reply(order)


async def _choose(conversation: "Conversation", order: Order) -> Answer:
    return conversation.asker.press(order)


async def _lift_cap(conversation: "Conversation", order: Order) -> Answer:
    unfinished = list(conversation.jobs.open)

    def write(tx: Tx) -> None:
        event = {"text": "[event] An owner has lifted the spending pause. Go on with what was asked."}
        if inbox.add(
            tx, conversation.id, "event", event, source=f"cap:{order.channel}:{order.chat}:{order.message_id}"
        ):
            usage.waive(tx, budget.today(conversation.services.settings), order.argument)
            marks.reset(tx, f"cap:{conversation.id}")
            for uid in (uid for uid in unfinished if marks.get(tx, PAUSED, uid)):
                inbox.add(tx, conversation.id, "event", event, agent=uid)

    await conversation.services.db.insist(write)
    return Answer("▶️ Going on, until as much again has been spent.", rewrites=True)


COMMANDS: dict[str, tuple[str, Handler]] = {
    "stop": ("Stop all work here, or one job", stopping.stop),
    "new": ("Start afresh", stopping.new),
    "status": ("What I am doing", _status),
    "jobs": ("List the jobs", _jobs),
    "model": ("Show or switch the model", _model),
    "cost": ("What this conversation and today have cost", _cost),
    "compact": ("Summarise the conversation to make it cheaper", _compact),
    "verbose": ("How much progress to show", _verbose),
    **personal.COMMANDS,
    "people": ("List, allow and revoke people", _people),
    "help": ("List the commands", _help),
    "start": ("", _help),
    "answer": ("", _answer),
}
MENU = {name: description for name, (description, _) in COMMANDS.items() if description}

OWNERS_PRESSES: dict[str, Handler] = {"approve": _choose, "cap": _lift_cap}  # these may come from another chat
PRESSES: dict[str, Handler] = {
    "stop": stopping.stop_button,
    "job": stopping.stop_job,
    "choose": _choose,
    **personal.PRESSES,
    **OWNERS_PRESSES,
}
