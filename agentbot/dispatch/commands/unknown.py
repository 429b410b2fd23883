"""A message that starts like a command, but is none of ours: a skill's name, a path, plain talk or a typo."""

import asyncio
import difflib
import re
from collections.abc import Callable, Iterable
from dataclasses import fields, replace

from agentbot.agent import notes, skills
from agentbot.agent.chat import Chat
from agentbot.core.text import quoted
from agentbot.core.triggers import Speech, UnknownCommand, UserMessage
from agentbot.dispatch.answer import Answer
from agentbot.dispatch.conversation import Conversation
from agentbot.store import inbox, transcript
from agentbot.store.database import Tx
from agentbot.store.inbox import Entry
from channels.markup import escape

_LIKENESS = {"/": 0.6, "!": 0.75}  # from which a word is taken for a typo; talk often starts with "!"
_TOP_FOLDERS = re.compile(
    "app|applications|bin|boot|data|dev|etc|home|lib|lib64|library|media|mnt|nix|opt|private|proc|root|run|sbin|snap|"
    "srv|sys|system|tmp|users|usr|var|volumes?[0-9]*"
)


async def resolve(
    conversation: Conversation, entry: Entry, said: UnknownCommand, commands: Iterable[str], manual: Callable[[], str]
) -> Answer | None:
    """What is for the model takes the entry's place, so that a /stop behind it still comes after it."""
    chat, known = conversation.chat, await skill_commands(conversation)
    sign = "!" if said.text.lstrip().startswith("!") else "/"
    nearest = difflib.get_close_matches(as_command(said.word), [*commands, *known], 1, _LIKENESS[sign])
    is_path = _is_folder(chat, said.word) and (len(said.text.split()) > 1 or said.attachments)
    is_talk = is_path if sign == "/" else not nearest
    plain = {field.name: getattr(said, field.name) for field in fields(Speech)}
    if path := known.get(as_command(said.word)):
        text = await asyncio.to_thread(lambda: manual() if path == skills.OWN else _read(chat, path))
        heard = replace(UserMessage(**plain), skill=f"{quoted(path)}:\n{text}")
    elif is_talk:
        heard = UserMessage(**plain)
    else:
        hint = f"Did you mean {sign}{escape(nearest[0])}?" if nearest else f"{sign}help lists the commands."
        return Answer(
            f"I don't know {sign}{escape(said.word[:40])}. {hint}\n"
            "To send it as text, put a word or a quotation mark before it."
        )

    def write(tx: Tx) -> None:
        inbox.put_back(tx, chat.id, [replace(entry, trigger=heard)])
        transcript.add(tx, chat.id, said.account, said.name, said.sent_at, said.text)

    await conversation.conclude(write)
    return None


async def skill_commands(conversation: Conversation) -> dict[str, str]:
    """The path of each skill that this chat has, by its name as a command."""
    runtime, chat = conversation.runtime, conversation.chat
    found = {}
    if conversation.allows("shell") or conversation.allows("read_file"):
        found = await asyncio.to_thread(
            lambda: skills.find(chat.boundary, skills.roots(chat, runtime.settings.persona))
        )
    return {"agentbot": skills.OWN} | {as_command(skill.name): path for path, skill in reversed(found.items())}


def as_command(name: str) -> str:
    """Telegram's commands can hold nothing but letters, digits and underscores."""
    return re.sub(r"\W+", "_", name.lower())


def _read(chat: Chat, path: str) -> str:
    return notes.read(chat.boundary.workspace, path, chat.boundary) or "(It cannot be read.)"


def _is_folder(chat: Chat, word: str) -> bool:
    """A path with a second slash is never taken for a command. The machine is not asked: a guest may be writing."""
    granted = (*chat.boundary.writable, *chat.boundary.readable)
    return bool(_TOP_FOLDERS.fullmatch(word)) or any(str(path).lower().split("/")[1:2] == [word] for path in granted)
