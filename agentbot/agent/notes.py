"""The Markdown files that shape the agent: its memory and its persona. These functions block."""

import contextlib
import functools
import io
import itertools
import os
from pathlib import Path
from typing import BinaryIO

from loguru import logger

from agentbot.agent.chat import Chat
from agentbot.core.ids import Rank
from agentbot.core.text import redact
from agentbot.sandbox.boundary import Boundary

MEMORY = "MEMORY.md"
PERSONA = ("AGENTS.md", "SOUL.md", "IDENTITY.md", "USER.md", "TOOLS.md")
_OWNERS = ("USER.md", "TOOLS.md")  # about the owner and their machines
MAX_CHARS = 20_000  # of each file, since every request pays for it
_MAX_NAMES = 500  # that are looked at in each turn
_NOT_UTF8 = "it is not UTF-8 text; save it again as UTF-8"


@functools.lru_cache(maxsize=4096)
def warn_once(text: str) -> None:
    logger.warning("{}", text)


def names_in(folder: Path) -> dict[str, str]:
    """Each name by its lower case. Looking here first keeps a turn cheap when there are no files."""
    try:
        with os.scandir(folder) as entries:
            names = [entry.name for entry in itertools.islice(entries, _MAX_NAMES)]
    except OSError:
        return {}
    if len(names) == _MAX_NAMES:  # in a crowded folder, ask for those that matter
        usual = (spelling for name in (MEMORY, *PERSONA, "skills") for spelling in (name, name.lower()))
        names += [name for name in usual if os.path.lexists(folder / name)]
    return {name.lower(): name for name in sorted(names, reverse=True)}


def text_of(file: BinaryIO, name: str) -> str:
    """Whatever is lost on the way is noted at the end, for the model."""
    with io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace") as stream:
        text = stream.read(MAX_CHARS + 1)
    if "\0" in text:
        raise OSError(0, _NOT_UTF8)
    cut = f"\n[Cut at {MAX_CHARS:,} characters: this file should be shortened.]" if len(text) > MAX_CHARS else ""
    if "\ufffd" in text:
        warn_once(f"{name} has characters that cannot be read: {_NOT_UTF8}")
        cut += "\n[This file is not UTF-8, and \ufffd stands for what could not be read. Say so if it matters.]"
    return redact(text[:MAX_CHARS].strip()) + cut


def read(folder: Path, name: str | None, boundary: Boundary | None) -> str | None:
    """A command may have planted a link in a workspace, so its files are read through its boundary."""
    if not name:
        return None
    try:
        return text_of(boundary.open(name, "rb") if boundary else (folder / name).open("rb"), f"{folder}/{name}")
    except OSError as error:
        warn_once(f"{folder}/{name} is skipped: {error.strerror}")
        return None


def memory(boundary: Boundary, present: dict[str, str] | None = None) -> str:
    present = names_in(boundary.workspace) if present is None else present
    return read(boundary.workspace, present.get(MEMORY.lower()), boundary) or ""


def clear_memory(boundary: Boundary) -> None:
    with contextlib.suppress(FileNotFoundError):
        while name := names_in(boundary.workspace).get(MEMORY.lower()):
            (boundary.workspace / name).unlink()


def persona(chat: Chat, folder: Path, own: dict[str, str], shared: dict[str, str], names: tuple[str, ...]) -> list[str]:
    """A workspace's own file replaces the shared one. Some shared ones are for the owner alone."""
    parts = []
    for name in names:
        text = read(chat.boundary.workspace, own.get(name.lower()), chat.boundary)
        if text is None and (name not in _OWNERS or chat.rank is Rank.OWNER):
            text = read(folder, shared.get(name.lower()), None)
        if text:
            parts.append(f"<{name}>\n{text}\n</{name}>")
    return parts
