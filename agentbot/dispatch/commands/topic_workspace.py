"""/workspace: a topic or a thread can have a workspace of its own, and still read the one that it came from."""

import asyncio
import itertools
import os
from pathlib import Path

from agentbot.agent import notes
from agentbot.agent.chat import workspace_folder
from agentbot.core.ids import Rank
from agentbot.core.text import quoted
from agentbot.core.triggers import Command, Note
from agentbot.dispatch.answer import Answer
from agentbot.dispatch.conversation import Conversation
from agentbot.sandbox.boundary import Boundary
from agentbot.store import exchanges, inbox, workspaces
from agentbot.store.database import Tx

_COPIED_BYTES = 2**20  # of each file; far more than the model is shown


async def workspace(conversation: Conversation, command: Command) -> Answer | None:
    await conversation.reload()
    chat, place, wish = conversation.chat, conversation.chat.place, command.argument.lower()
    if not place.parent and (len(place.within) < 2 or place.chat == place.space):
        return Answer(
            "This chat has a workspace. Send `/workspace own` in a topic or thread of it to give that its own."
        )
    if chat.parent_workspace and wish != "shared":
        return Answer(
            "This topic has a workspace of its own. `/workspace shared` moves its files into a folder of the chat's "
            "workspace, which it then shares again."
        )
    if not chat.parent_workspace and wish != "own":
        return Answer(
            "This topic shares its files, notes, persona and searchable history with the rest of the chat. "
            "`/workspace own` gives it its own."
        )
    if not (place.private or command.rank >= Rank.ALLOWED):
        return Answer("Only allowed people can change that.")
    if conversation.agent.state.mid_turn or conversation.jobs.open:
        return Answer("I am still working with the files. Send that again when I have finished, or after /stop.")
    await conversation.agent.detach()  # a turn that has heard nothing yet will simply begin again
    await (_rejoin if chat.parent_workspace else _separate)(conversation)
    await conversation.reload()
    return None


async def _separate(conversation: Conversation) -> None:
    chat = conversation.chat
    own = Boundary(workspace_folder(conversation.runtime.settings, str(chat.address)))
    await asyncio.to_thread(_copy_notes, chat.boundary, own)

    def write(tx: Tx) -> Answer:
        workspaces.set_own(tx, chat.id, True)
        exchanges.move_paths(tx, chat.id, ".", str(chat.boundary.workspace))
        if zone := workspaces.zone(tx, chat.workspace):
            workspaces.set_zone(tx, str(chat.address), zone)
        folder = quoted(str(chat.boundary.workspace))
        inbox.add(
            tx, chat.id, Note(f"You have a new workspace. The earlier files are in {folder}; copy what you need.")
        )
        return Answer(
            "This topic now has a workspace of its own, with a copy of the notes and the persona. I can still read "
            "the chat's files and use its skills here. What I write stays here, and I search only this topic."
        )

    await conversation.conclude(write)


def _copy_notes(source: Boundary, target: Boundary) -> None:
    source.workspace.mkdir(0o700, parents=True, exist_ok=True)
    present = notes.names_in(source.workspace)
    for name in filter(None, (present.get(each.lower()) for each in (notes.MEMORY, *notes.PERSONA))):
        try:
            with source.open(name, "rb") as file:
                data = file.read(_COPIED_BYTES)
        except OSError:  # the model was not shown it either
            continue
        target.replace(name, data)


async def _rejoin(conversation: Conversation) -> None:
    chat = conversation.chat
    assert chat.parent_workspace
    name = await asyncio.to_thread(_move_into, chat.boundary.workspace, chat.parent_workspace, f"topic-{chat.id}")

    def write(tx: Tx) -> Answer:
        workspaces.set_own(tx, chat.id, False)
        exchanges.move_paths(tx, chat.id, ".", f"./{name}")
        exchanges.move_paths(tx, chat.id, str(chat.parent_workspace), ".")
        workspaces.forget_zone(tx, chat.workspace)
        inbox.add(tx, chat.id, Note(f"You have the chat's shared workspace again. Your files are now in {name}/."))
        return Answer(f"This topic shares the chat's workspace again. Its files and notes are in `{name}` there.")

    await conversation.conclude(write)


def _move_into(own: Path, shared: Path, name: str) -> str:
    shared.mkdir(0o700, parents=True, exist_ok=True)
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    if not own.exists():  # nothing was written, or it moved just before a crash
        return name
    free = next(each for each in names if not os.path.lexists(shared / each))
    own.rename(shared / free)
    return free
