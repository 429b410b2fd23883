"""The chat's commands and buttons, and all else that is acted on at once. None of it waits behind a turn."""

import re
from collections.abc import Awaitable, Callable
from typing import NamedTuple, get_args

from loguru import logger

from agentbot.core.buttons import Action, Verb
from agentbot.core.errors import OperatorError
from agentbot.core.ids import MAIN, Account, Rank
from agentbot.core.text import duration
from agentbot.core.triggers import (
    ButtonPress,
    CheckDue,
    Command,
    CompactWanted,
    Decision,
    JobsReleased,
    PostsWaiting,
    Restored,
    Revoked,
    StopRequest,
    UnknownCommand,
    UserMessage,
)
from agentbot.dispatch import (
    checks,
    control,
    hooks,
    job_display,
    model_choice,
    owner_commands,
    personal,
    reloading,
    restored,
    resume,
    sign_in,
    stopping,
    topic_workspace,
    undo,
    unknown_commands,
)
from agentbot.dispatch.answer import Answer
from agentbot.dispatch.conversation import Conversation
from agentbot.dispatch.spending import dollars
from agentbot.store import audit, conversations, history, inbox, opened_hosts, outbox, usage
from agentbot.store.audit import Actor
from agentbot.store.database import StoreError
from agentbot.store.inbox import Entry
from channels.markup import escape
from channels.registry import PLATFORMS

Handler = Callable[[Conversation, Command], Awaitable[Answer | None]]


class ChatCommand(NamedTuple):
    handler: Handler
    description: str = ""  # without one, it is left out of the menu
    details: str = ""  # what the built-in skill adds


async def act(conversation: Conversation, entry: Entry) -> None:
    """Its answer is stored in one step with the entry's end."""
    trigger = entry.trigger
    try:
        answer = await _carry_out(conversation, entry)
    except StoreError:
        raise
    except Exception:
        logger.exception("acting on a {} failed", trigger.kind)
        answer = Answer("⚠️ That failed. The log has the cause.")
    if conversation.acting:  # or else its handler has concluded it
        await conversation.conclude(lambda tx: answer)


async def _carry_out(conversation: Conversation, entry: Entry) -> Answer | None:
    match entry.trigger:
        case ButtonPress() as press:
            return await _BUTTONS[Verb(press.name)](conversation, press)
        case Command() as command if wide := owner_commands.ACROSS_CHATS.get((command.name, command.argument.lower())):
            return await _for_owners(wide)(conversation, command)
        case Command() as command if command.name in COMMANDS:
            return await COMMANDS[command.name].handler(conversation, command)
        case Command() as command:
            return Answer(f"I don't know /{escape(command.name[:40])}. /help lists the commands.")
        case UnknownCommand() as said:
            return await unknown_commands.resolve(conversation, entry, said, COMMANDS, own_skill)
        case Decision() as decision:
            answer = conversation.questions.decide(decision)
            is_from_outside = not decision.reply_to and answer.rewrites  # the chat never saw the approval
            return None if is_from_outside else answer
        case StopRequest() as request:
            return await stopping.stop_for_outsider(conversation, request)
        case Revoked() as revoked:
            return await stopping.end_work_of(conversation, revoked)
        case CheckDue() as due:
            await checks.start(conversation, entry, due)
        case PostsWaiting() as waiting:
            await hooks.start(conversation, entry, waiting.source)
        case Restored():
            await conversation.agent.halt("The bot was restored from a backup, so this may have been done since")
        case JobsReleased():
            await conversation.find_jobs()
    return None


def _for_owners(handler: Handler) -> Handler:
    async def guarded(conversation: Conversation, command: Command) -> Answer | None:
        if conversation.chat.rank is not Rank.OWNER:
            return Answer("That is for an owner's private chat.")
        return await handler(conversation, command)

    return guarded


async def _help(conversation: Conversation, command: Command) -> Answer:
    lines = "\n".join(f"/{name} – {description}" for name, description in MENU.items())
    names = sorted(set(await unknown_commands.skill_commands(conversation)) - set(COMMANDS))
    sign = PLATFORMS[conversation.chat.platform].command_sign
    lines += "\n\nSkills: " + " ".join(f"{sign}{escape(name)}" for name in names)
    return Answer(f"Ask me anything. You can write while I work, to ask something else or to change course.\n\n{lines}")


async def _status(conversation: Conversation, command: Command) -> Answer:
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


async def _cost(conversation: Conversation, command: Command) -> Answer:
    db, settings = conversation.runtime.db, conversation.runtime.settings
    total = await db.read(usage.of_conversation, conversation.id)
    tokens, cost = total.tokens, total.cost
    lines = [
        f"This conversation: {dollars(cost.usd, total.unpriced_tokens)} ({tokens.input:,} tokens in, "
        f"{tokens.output:,} out, {tokens.cache_read:,} read from the cache, {tokens.cache_write:,} written to it).",
        f"The cache {'saved' if cost.cache_saved >= 0 else 'has so far cost'} {dollars(abs(cost.cache_saved))}, "
        f"and folding saved about {dollars(cost.folding_saved)}.",
    ]
    for title, account in (("You today", command.account), ("All chats today", None)):
        today = await db.read(control.spend_today, settings, account)
        cap = f"; it pauses at {dollars(today.pauses_at_usd)}" if today.pauses_at_usd else ""
        lines.append(f"{title}: {dollars(today.spent.usd, today.spent.unpriced_tokens)}{cap}.")
    return Answer("\n".join(lines))


async def _compact(conversation: Conversation, command: Command) -> Answer | None:
    await conversation.runtime.db.write_retrying(inbox.add, conversation.id, CompactWanted())
    return Answer("I will compact before the next request.") if conversation.agent.turn else None


async def _verbose(conversation: Conversation, command: Command) -> Answer:
    level = {"off": "quiet", "on": "full"}.get(command.argument.lower(), command.argument.lower())
    if level not in get_args(conversations.Verbosity):
        return Answer(
            f"Progress is `{conversation.chat.verbosity}`. Send /verbose and one of:\n`quiet` – answers only\n"
            "`normal` – the latest note, the current tool and the text as it is written\n`full` – the latest steps too"
        )
    await conversation.runtime.db.write_retrying(conversations.choose, conversation.id, "verbosity", level)
    await conversation.reload()
    return Answer(f"Progress is `{level}` from the next turn on.")


@_for_owners
async def _people(conversation: Conversation, command: Command) -> Answer:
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


@_for_owners
async def _resend(conversation: Conversation, command: Command) -> Answer:
    count = await conversation.runtime.db.write_retrying(outbox.resend)
    return Answer(f"Trying {count} message(s) again." if count else "Nothing is undelivered.")


@_for_owners
async def _reload(conversation: Conversation, command: Command) -> None:
    await conversation.runtime.db.write_retrying(reloading.request, command.account, conversation.chat.address)


@_for_owners
async def _held(conversation: Conversation, command: Command) -> Answer:
    return await conversation.runtime.db.read(restored.listing)


@_for_owners
async def _hosts(conversation: Conversation, command: Command) -> Answer:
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


async def _answer(conversation: Conversation, command: Command) -> Answer:
    return conversation.questions.answer_oldest(command.argument, command.sender)


def own_skill() -> str:
    """Blocks."""
    from agentbot.agent.own_skill import text

    about = {name: ". ".join(filter(None, (each.description, each.details))) for name, each in COMMANDS.items()}
    return text(f"/{name}: {words}" for name, words in about.items() if words)


COMMANDS = {
    "stop": ChatCommand(stopping.stop, "Stop all work here, or one job", "`/stop <name or id>`. Schedules stay."),
    "new": ChatCommand(resume.new, "Start afresh", "Jobs, files and memory stay."),
    "undo": ChatCommand(
        undo.undo,
        "Take back the last exchange",
        "What write_file and edit_file changed is put back, unless you send `/undo keep`. Commands stay done.",
    ),
    "retry": ChatCommand(
        undo.retry, "Ask the last message again", "It first does what /undo does. Words after it are added."
    ),
    "resume": ChatCommand(resume.resume, "Return to an earlier conversation", "`/resume 1` is the latest."),
    "status": ChatCommand(_status, "What I am doing"),
    "jobs": ChatCommand(job_display.list_jobs, "List the jobs", "For an owner, in all chats: `/jobs all`."),
    "model": ChatCommand(model_choice.show_or_switch, "Show or switch the model", "`/model <id>`, or `default`."),
    "cost": ChatCommand(_cost, "What this conversation and today have cost", "For an owner: `/cost week`."),
    "compact": ChatCommand(_compact, "Summarise the conversation to make it cheaper"),
    "verbose": ChatCommand(_verbose, "How much progress to show", "`quiet`, `normal` or `full`."),
    "memory": ChatCommand(personal.memory, "Show or clear what I remember", "`/memory clear [notes|history]`."),
    "workspace": ChatCommand(
        topic_workspace.workspace, "Give a topic its own files and memory", "`/workspace own`, or `shared`."
    ),
    "schedules": ChatCommand(
        personal.list_schedules, "List and remove reminders and checks", "For an owner: `/schedules all`."
    ),
    "link": ChatCommand(personal.link, "Share memory between your accounts on two platforms"),
    "people": ChatCommand(_people, "List, allow and revoke people", "For an owner: `/people allow|revoke <id>`."),
    "reload": ChatCommand(_reload, "Apply a changed config", "For an owner."),
    "signin": ChatCommand(_for_owners(sign_in.sign_in), "Sign in to an MCP server", "For an owner: `/signin [name]`."),
    "signout": ChatCommand(_for_owners(sign_in.sign_out), details="For an owner: `/signout <name>` of an MCP server."),
    "dashboard": ChatCommand(
        _for_owners(owner_commands.dashboard), "Get a link to the web page", "For an owner. The link works once."
    ),
    "help": ChatCommand(_help, "List the commands"),
    "start": ChatCommand(_help),
    "resend": ChatCommand(_resend, details="For an owner: sends again what could not be delivered."),
    "held": ChatCommand(_held, details="For an owner: the work that is held after a restore."),
    "hosts": ChatCommand(_hosts, details="For an owner: lists and closes the hosts that were opened for good."),
    "answer": ChatCommand(_answer, details="`/answer <text>` answers a tool's question."),
}
MENU = {name: command.description for name, command in COMMANDS.items() if command.description}

_BUTTONS: dict[Verb, Handler] = {
    Verb.STOP_TURN: stopping.stop_turn,
    Verb.STOP_ALL: stopping.stop,
    Verb.STOP_JOB: stopping.stop_job,
    Verb.JOB_LOG: job_display.send_log,
    Verb.CLOSE_HOST: _hosts,
    Verb.STOP_THREADS: stopping.stop_threads,
    Verb.FORGET: personal.forget,
    Verb.UNSCHEDULE: personal.list_schedules,
    Verb.LINK: personal.join,
    Verb.UNDO: undo.undo,
    Verb.RESUME: resume.resume,
}
