"""/status, /cost, /compact, /verbose and /answer."""

from typing import get_args

from agentbot.core.ids import MAIN, Rank
from agentbot.core.text import duration
from agentbot.core.triggers import Command, CompactWanted, UserMessage
from agentbot.dispatch import control, job_display
from agentbot.dispatch.answer import Answer
from agentbot.dispatch.conversation import Conversation
from agentbot.dispatch.spending import dollars
from agentbot.store import conversations, history, inbox, usage
from channels.markup import escape


async def status(conversation: Conversation, command: Command) -> Answer:
    runtime, progress = conversation.runtime, conversation.presenter.progress
    state = await runtime.db.read(history.load, conversation.id, MAIN)
    waiting = sum(isinstance(entry.trigger, UserMessage) for entry in conversation.mailbox.entries)
    unfinished = list(conversation.jobs.open.values())
    lines = [f"Working for {duration(progress.elapsed)}: {escape(progress.doing)}" if progress else "Idle."]
    lines += [job_display.heading(call.job) for call in unfinished[:5]]
    if len(unfinished) > 5:
        lines.append(f"… and {len(unfinished) - 5} more: /jobs")
    if waiting:
        lines.append(f"Messages waiting: {waiting}.")
    lines.append(f"Model: {escape(conversation.chat.model)}, with about {state.tokens:,} tokens of context.")
    lines.append(f"Sandbox: {runtime.sandbox.kind}.")
    return Answer("\n".join(lines))


async def cost(conversation: Conversation, command: Command) -> Answer:
    db, settings = conversation.runtime.db, conversation.runtime.settings
    total = await db.read(usage.of_conversation, conversation.id)
    tokens, cost = total.tokens, total.cost
    lines = [
        f"This conversation: {dollars(cost.usd, total.unpriced_tokens)} ({tokens.input:,} tokens in, "
        f"{tokens.output:,} out, {tokens.cache_read:,} read from the cache, {tokens.cache_write:,} written to it).",
        f"The cache {'saved' if cost.cache_saved >= 0 else 'has so far cost'} {dollars(abs(cost.cache_saved))}, "
        f"and folding saved about {dollars(cost.folding_saved)}.",
    ]
    everyone = {"All chats today": None} if command.rank >= Rank.ALLOWED else {}
    for title, account in {"You today": command.account, **everyone}.items():
        today = await db.read(control.spend_today, settings, account)
        cap = f"; it pauses at {dollars(today.pauses_at_usd)}" if today.pauses_at_usd else ""
        lines.append(f"{title}: {dollars(today.spent.usd, today.spent.unpriced_tokens)}{cap}.")
    return Answer("\n".join(lines))


async def compact(conversation: Conversation, command: Command) -> Answer | None:
    await conversation.runtime.db.write_retrying(inbox.add, conversation.id, CompactWanted())
    return Answer("I will compact before the next request.") if conversation.agent.turn else None


async def verbose(conversation: Conversation, command: Command) -> Answer:
    level = {"off": "quiet", "on": "full"}.get(command.argument.lower(), command.argument.lower())
    if level not in get_args(conversations.Verbosity):
        return Answer(
            f"Progress is `{conversation.chat.verbosity}`. Send /verbose and one of:\n`quiet` – answers only\n"
            "`normal` – the latest note, the current tool and the text as it is written\n`full` – the latest steps too"
        )
    await conversation.runtime.db.write_retrying(conversations.choose, conversation.id, "verbosity", level)
    await conversation.reload()
    return Answer(f"Progress is `{level}` from the next turn on.")


async def answer(conversation: Conversation, command: Command) -> Answer:
    return conversation.questions.answer_oldest(command.argument, command.sender)
