"""The chat's commands and buttons, and all else that is acted on at once. None of it waits behind a turn."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from loguru import logger

from agentbot.core.buttons import Verb
from agentbot.core.ids import Rank
from agentbot.core.triggers import (
    ButtonPress,
    CheckDue,
    Command,
    Decision,
    JobsReleased,
    PostsWaiting,
    Restored,
    Revoked,
    StopRequest,
    UnknownCommand,
)
from agentbot.dispatch import checks, hooks, job_display, sign_in
from agentbot.dispatch.answer import Answer
from agentbot.dispatch.commands import (
    basic,
    link,
    memory,
    model_choice,
    owner,
    resume,
    schedule_list,
    stopping,
    topic_workspace,
    undo,
    unknown,
)
from agentbot.dispatch.conversation import Conversation
from agentbot.store.database import StoreError
from agentbot.store.inbox import Entry
from channels.markup import escape
from channels.registry import PLATFORMS

type Handler = Callable[[Conversation, Command], Awaitable[Answer | None]]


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
        case Command() as command if wide := owner.ACROSS_CHATS.get((command.name, command.argument.lower())):
            return await _for_owners(wide)(conversation, command)
        case Command() as command if command.name in COMMANDS:
            return await COMMANDS[command.name].handler(conversation, command)
        case Command() as command:
            return Answer(f"I don't know /{escape(command.name[:40])}. /help lists the commands.")
        case UnknownCommand() as said:
            return await unknown.resolve(conversation, entry, said, COMMANDS, own_skill)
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
    names = sorted(set(await unknown.skill_commands(conversation)) - set(COMMANDS))
    sign = PLATFORMS[conversation.chat.platform].command_sign
    lines += "\n\nSkills: " + " ".join(f"{sign}{escape(name)}" for name in names)
    return Answer(f"Ask me anything. You can write while I work, to ask something else or to change course.\n\n{lines}")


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
    "status": ChatCommand(basic.status, "What I am doing"),
    "jobs": ChatCommand(job_display.list_jobs, "List the jobs", "For an owner, in all chats: `/jobs all`."),
    "model": ChatCommand(model_choice.show_or_switch, "Show or switch the model", "`/model <id>`, or `default`."),
    "cost": ChatCommand(basic.cost, "What this conversation and today have cost", "For an owner: `/cost week`."),
    "compact": ChatCommand(basic.compact, "Summarise the conversation to make it cheaper"),
    "verbose": ChatCommand(basic.verbose, "How much progress to show", "`quiet`, `normal` or `full`."),
    "memory": ChatCommand(memory.memory, "Show or clear what I remember", "`/memory clear [notes|history]`."),
    "workspace": ChatCommand(
        topic_workspace.workspace, "Give a topic its own files and memory", "`/workspace own`, or `shared`."
    ),
    "schedules": ChatCommand(
        schedule_list.list_schedules, "List and remove reminders and checks", "For an owner: `/schedules all`."
    ),
    "link": ChatCommand(link.link, "Share memory between your accounts on two platforms"),
    "people": ChatCommand(
        _for_owners(owner.people),
        "List, allow and revoke people",
        "For an owner: `/people allow|revoke <id>`.",
    ),
    "reload": ChatCommand(_for_owners(owner.reload), "Apply a changed config", "For an owner."),
    "signin": ChatCommand(_for_owners(sign_in.sign_in), "Sign in to an MCP server", "For an owner: `/signin [name]`."),
    "signout": ChatCommand(_for_owners(sign_in.sign_out), details="For an owner: `/signout <name>` of an MCP server."),
    "dashboard": ChatCommand(
        _for_owners(owner.dashboard), "Get a link to the web page", "For an owner. The link works once."
    ),
    "help": ChatCommand(_help, "List the commands"),
    "start": ChatCommand(_help),
    "resend": ChatCommand(_for_owners(owner.resend), details="For an owner: sends again what could not be delivered."),
    "held": ChatCommand(_for_owners(owner.held), details="For an owner: the work that is held after a restore."),
    "hosts": ChatCommand(
        _for_owners(owner.hosts), details="For an owner: lists and closes the hosts that were opened for good."
    ),
    "answer": ChatCommand(basic.answer, details="`/answer <text>` answers a tool's question."),
}
MENU = {name: command.description for name, command in COMMANDS.items() if command.description}

_BUTTONS: dict[Verb, Handler] = {
    Verb.STOP_TURN: stopping.stop_turn,
    Verb.STOP_ALL: stopping.stop,
    Verb.STOP_JOB: stopping.stop_job,
    Verb.JOB_LOG: job_display.send_log,
    Verb.CLOSE_HOST: _for_owners(owner.hosts),
    Verb.STOP_THREADS: stopping.stop_threads,
    Verb.FORGET: memory.forget,
    Verb.UNSCHEDULE: schedule_list.list_schedules,
    Verb.LINK: link.join,
    Verb.UNDO: undo.undo,
    Verb.RESUME: resume.resume,
}
