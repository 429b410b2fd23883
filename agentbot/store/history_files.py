"""The pictures and PDFs in history, each stored once, as a file. These functions block.

In the database they would hold up every other chat's writes.
"""

import contextlib
import hashlib
import itertools
import json
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from agentbot.store.paths import is_there

FOLDER = "history"
MARK = "\x01"  # around a file's name in a stored message; JSON never holds it unescaped
COPIES, COPIES_KEPT_S = "undo", 7 * 86400  # of what the file tools have overwritten
_START = '"data":"'
_LEAST_CHARS = 4000


def folder_of(data_dir: Path, conversation: int) -> Path:
    return data_dir / FOLDER / str(conversation)


def copies_of(data_dir: Path, conversation: int) -> Path:
    return folder_of(data_dir, conversation) / COPIES


def has_file(message: str) -> bool:
    return len(message) > _LEAST_CHARS and _START in message


def split(message: str) -> list[str]:
    """The text around its files at the even places, and their data at the odd ones."""
    edges = [edge for span in around_files(message) for edge in span]
    return [message[start:end] for start, end in itertools.pairwise(edges)]


def around_files(message: str) -> list[tuple[int, int]]:
    """Where each stretch of text before, between and after its files begins and ends."""
    spans, done, start = [], 0, 0
    while (start := message.find(_START, start)) >= 0:
        start += len(_START)
        if (end := message.find('"', start)) - start >= _LEAST_CHARS:
            spans.append((done, start))
            done = start = end
    return [*spans, (done, len(message))]


def parse_words(message: str) -> dict[str, Any]:
    """The message with its files left empty, which is far quicker."""
    parsed: dict[str, Any] = json.loads("".join(message[start:end] for start, end in around_files(message)))
    return parsed


def take_out(folder: Path, message: str) -> str:
    """The message as it is stored. Its files are on disk by then."""
    pieces = split(message)
    pieces[1::2] = [write(folder, data.encode()) for data in pieces[1::2]]
    return MARK.join(pieces)


def put_back(folder: Path, stored: str) -> str:
    """A file that is gone leaves a block that the API rejects, and history is then repaired."""
    pieces = stored.split(MARK)
    pieces[1::2] = [(folder / name).read_text("utf-8") if is_there(folder / name) else "" for name in pieces[1::2]]
    return "".join(pieces)


def names_in(messages: Iterable[str]) -> set[str]:
    return {name for stored in messages for name in stored.split(MARK)[1::2]}


def write(folder: Path, data: bytes) -> str:
    """Returns the file's name, which is its digest."""
    name = hashlib.sha256(data).hexdigest()
    with contextlib.suppress(FileNotFoundError):
        os.utime(folder / name)  # so that cleaning up spares it
        return name
    for each in (folder.parents[1], folder.parent, folder):  # `parents=True` would not make them private
        each.mkdir(0o700, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=folder) as draft, contextlib.suppress(FileExistsError):
        draft.write(data)
        draft.flush()
        os.fsync(draft.fileno())
        os.link(draft.name, folder / name)
    return name
