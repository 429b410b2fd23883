"""The persona, and the memory with its notes."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from agentbot.agent import notes
from agentbot.agent.chat import workspace_folder
from agentbot.agent.notes import MAX_CHARS, MEMORY, PERSONA
from agentbot.cli.importing.plan import NO_OWNER, Plan, Receipt, Step
from agentbot.cli.importing.source import Note, Source, Unusable, moment, text_of
from agentbot.core.ids import Account
from agentbot.core.text import redact, shorten
from agentbot.sandbox.boundary import Boundary
from agentbot.store import awaited, workspaces
from agentbot.store.database import Tx
from agentbot.store.paths import is_there

WORKSPACE_NAMES = {name.lower() for name in (*PERSONA, MEMORY, "HEARTBEAT.md", "memory", "skills")}
_MEMORY_CHARS = MAX_CHARS * 3 // 4  # which leaves the model room to add to it
_PASSAGE = re.compile(r"(?s).{1,4000}(?:\n|\Z)|.{1,4000}\s|.{1,4000}")  # it ends with a line, or else a word
_REST = "past chats, the choice of model, API keys and bot tokens: `agentbot init` asks for those that it needs"


def read_note(plan: Plan, source: Source, folder: Path, name: str) -> str | None:
    """None if it is missing or left behind. A link must not bring in a file from elsewhere, or one with keys."""
    *parents, last = Path(name).parts
    above = folder.joinpath(*parents)
    if not (spelt := last if os.path.lexists(above / last) else notes.names_in(above).get(last.lower())):
        return None
    try:
        real = Path(os.path.realpath(above / spelt))
        if real.suffix.lower() != ".md" or not any(map(real.is_relative_to, (source.home, source.workspace))):
            raise Unusable(f"it is a link to {real}; put a copy in its place if you want it")
        return text_of(real).replace("\n§\n", "\n\n")  # Hermes parts its entries so
    except Unusable as why:
        plan.left.append(f"{name}: {why}")
        return None


def plan_persona(plan: Plan, source: Source) -> None:
    folder = plan.settings.persona
    for name in PERSONA:
        above = source.memory_folder if name == "USER.md" and source.memory_folder else source.workspace
        if not (text := read_note(plan, source, above, name)):
            continue
        if not (there := notes.names_in(folder).get(name.lower())):
            cut = f"; only its first {MAX_CHARS:,} characters are read, so shorten it" if len(text) > MAX_CHARS else ""
            plan.steps.append(Step(f"{name}: to {folder}{cut}", partial(_create, Boundary(folder), name, text)))
        elif _holds(Boundary(folder), there, text):
            plan.present.append(name)
        else:
            plan.left.append(f"{name}: {folder / there} exists and differs; merge them by hand")
    try:
        if source.memory_folder:  # the workspace is then the whole home
            os.listdir(source.memory_folder)  # `read_note` takes a folder that it cannot read for an empty one
        else:
            _leave_other_files(plan, source.workspace)
    except OSError as error:
        plan.leave_unreadable(error)
    if source.home != source.workspace or source.memory_folder:
        plan.left.append(_REST)


def _leave_other_files(plan: Plan, workspace: Path) -> None:
    known = (*WORKSPACE_NAMES, "cron")
    if not is_there(workspace):
        plan.left.append(f"the workspace {workspace}: it is not there; import that folder by itself")
    elif others := sorted(name for name in os.listdir(workspace) if name.lower() not in known and name[0] != "."):
        plan.left.append(f"{shorten(', '.join(others), 500)}: other files of the workspace; copy what you need")


def plan_memory(tx: Tx, plan: Plan, source: Source) -> None:
    """It all goes to the owner alone, since a peer has one memory for everybody."""
    found = [*_notes(plan, source), *source.notes]
    memory = read_note(plan, source, source.memory_folder or source.workspace, MEMORY) or ""
    if not memory and (inner := next((note for note in found if note.path == f"memory/{MEMORY}"), None)):
        memory = inner.text  # where nanobot keeps it
        found.remove(inner)
    if not plan.owners:
        if memory or found:
            plan.left.append(f"{MEMORY} and memory/: {NO_OWNER}")
        return
    owner = plan.owners[0]
    boundary = Boundary(workspace_folder(plan.settings, workspaces.of(tx, owner)))
    if memory.strip():
        _plan_main_memory(tx, plan, boundary, memory, has_notes=bool(found))
    new = []
    for note in found:
        if Receipt(owner, note.path, note.text).exists(tx):
            plan.present.append("the notes in memory/")
        elif os.path.lexists(boundary.workspace / note.path) and not _holds(boundary, note.path, note.text):
            plan.left.append(f"{note.path}: the owner's workspace has another file of that name")
        else:
            new.append(note)
    if new:
        text = f"memory/: {len(new)} note(s), to the workspace of {owner}, where the model can search them"
        plan.steps.append(Step(text, partial(_save, boundary, new), partial(_index, owner=owner, new=new)))


def _plan_main_memory(tx: Tx, plan: Plan, boundary: Boundary, memory: str, has_notes: bool) -> None:
    owner, receipt = plan.owners[0], Receipt(plan.owners[0], MEMORY, memory)
    if receipt.exists(tx):
        plan.present.append(MEMORY)
        return
    names = (f"memory/imported-{number}.md" if number > 1 else "memory/imported.md" for number in range(1, 10_000))
    whole = Note(next(name for name in names if not os.path.lexists(boundary.workspace / name)), memory, time.time())
    text, searched = f"{MEMORY}: to the workspace of {owner}", [whole]
    if notes.names_in(boundary.workspace).get(MEMORY.lower()):
        saved, text = [whole], f"{text}, which has one already, so as {whole.path}, where the model can search it"
    elif len(memory) > _MEMORY_CHARS:
        start = memory[:_MEMORY_CHARS].rsplit("\n", 1)[0]
        start += f"\n\n(This goes on in {whole.path}. search_history finds what it and the other notes there say.)\n"
        saved = [whole, Note(MEMORY, start, 0)]
        text += f"; the prompt gets its first {_MEMORY_CHARS:,} characters, and the model can search all of it"
    else:
        hint = "\n\n(Older notes are in memory/. search_history finds what they say.)\n" if has_notes else ""
        saved, searched = [Note(MEMORY, memory.rstrip() + hint if hint else memory, 0)], []

    def store(tx: Tx) -> None:
        receipt.issue(tx)
        _index(tx, owner, searched)

    plan.steps.append(Step(text, partial(_save, boundary, saved), store))


def _notes(plan: Plan, source: Source) -> Iterator[Note]:
    for above, folders, names in os.walk(source.workspace / "memory", onerror=plan.leave_unreadable):
        folders[:] = sorted(name for name in folders if name[0] != ".")
        for file in (Path(above, name) for name in sorted([*names, *folders]) if name[0] != "."):
            path = str(file.relative_to(source.workspace))
            if file.suffix.lower() == ".md" and file.name not in folders:
                if text := read_note(plan, source, source.workspace, path):
                    yield Note(path, text, _date(file))
            elif file.is_symlink() or not (file.is_dir() or file.name == "history.jsonl"):
                plan.left.append(f"{path}: it is {'a link' if file.is_symlink() else 'not Markdown'}")


def _date(file: Path) -> float:
    with contextlib.suppress(ValueError):
        return moment(f"{file.name[:10]} 12:00", "")
    return file.stat().st_mtime


def _save(boundary: Boundary, new: list[Note]) -> None:
    for note in new:
        if not _holds(boundary, note.path, note.text):  # as after a run that broke off
            _create(boundary, note.path, note.text)


def _index(tx: Tx, owner: Account, new: list[Note]) -> None:
    """For `search_history`."""
    passages = [
        awaited.Passage(f"(from the note {note.path}) {redact(part)}", note.at)
        for note in sorted(new, key=lambda note: note.at)
        if Receipt(owner, note.path, note.text).issue(tx)
        for part in _PASSAGE.findall(note.text)
    ]
    if passages:
        awaited.add(tx, owner, awaited.Awaited(owner, passages=passages))


def _create(boundary: Boundary, path: str, text: str) -> None:
    """Through the boundary, since a command may have planted a link in a workspace."""
    boundary.workspace.mkdir(parents=True, exist_ok=True)
    with boundary.open(path, "xb") as file:
        file.write(text.encode(errors="replace"))


def _holds(boundary: Boundary, path: str, text: str) -> bool:
    with contextlib.suppress(OSError), boundary.open(path, "rb") as file:
        return file.read().decode("utf-8-sig", "replace").split() == text.split()
    return False
