"""Finds skills. Only their names and descriptions go in the prompt. All of it blocks, in every turn."""

import functools
import itertools
import os
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agentbot.agent.chat import Chat
from agentbot.agent.notes import names_in, text_of, warn_once
from agentbot.agent.skill_file import Skill, parse
from agentbot.core.text import shorten
from agentbot.sandbox.boundary import Boundary
from agentbot.sandbox.system import System, which
from agentbot.sandbox.zones import Zones, granted, right_at

OWN = "skill:agentbot"  # the path at which read_file gives the built-in skill
MAX_SKILLS = 150
_MAX_NAMES, _MAX_FOLDERS, _MAX_DEPTH = 5000, 500, 6  # that are looked at under each root
_MAX_PROGRAMS = 200  # that are looked for
_MAX_WARNINGS = 30
_INSTALLED = (".agents/skills", ".claude/skills")  # where installers put skills in a workspace
_NEVER = ("node_modules", "venv", "site-packages", "__pycache__")
_SUPPORTING = ("references", "scripts", "assets", "templates")  # a skill's own files
_NOT_SKILLS = ("readme", "description", "license", "changelog", "contributing", "agents", "claude")
_SYSTEMS = {"macos": "darwin", "windows": "win32"}


def roots(chat: Chat, persona: Path, own: dict[str, str] | None = None) -> list[str]:
    """The folders to search, narrowest first. `own` is the names in the workspace, if they have been read."""
    found = _roots_in(chat.boundary.workspace, names_in(chat.boundary.workspace) if own is None else own)
    if parent := chat.parent_workspace:
        found += [f"{parent}/{root}" for root in _roots_in(parent, names_in(parent))]
    if os.path.lexists(persona / "skills"):
        found.append(f"{persona}/skills")
    return found


def _roots_in(workspace: Path, names: dict[str, str]) -> list[str]:
    installed = [root for root in _INSTALLED if os.path.lexists(f"{workspace}/{root}")]
    return [names["skills"], *installed] if "skills" in names else installed


def find(boundary: Boundary, roots: list[str], zones: Zones | None = None) -> dict[str, Skill]:
    """By path. Of two with one name, the one found first counts."""
    zones, warnings = zones or granted(*boundary.paths()), list[str]()
    found, names = dict[str, Skill](), set[str]()
    for path, skill in (each for root in roots for each in _Scan(boundary, zones, root, warnings).skills()):
        if skill.name in names:
            warnings.append(f"the skill {path!r} is skipped: an earlier one is also called {skill.name!r}")
        elif len(found) == MAX_SKILLS:
            warnings.insert(0, f"skills from {path!r} on are skipped: a chat can have {MAX_SKILLS}")
            break
        else:
            found[path] = skill
            names.add(skill.name)
    if len(warnings) > _MAX_WARNINGS:
        warnings[_MAX_WARNINGS:] = [f"{len(warnings) - _MAX_WARNINGS} more warnings about skills are left out"]
    for warning in warnings:
        warn_once(f"{boundary.workspace.name}: {warning}")
    return found


def listing(boundary: Boundary, roots: list[str], confined: bool) -> str:
    """The prompt's part on skills."""
    if not roots:
        return ""
    zones, lines = granted(*boundary.paths()), []
    needs = _Needs(boundary, zones if confined else None)
    for path, skill in find(boundary, roots, zones).items():
        line = f"- {skill.name} ({path}): {skill.description}"
        if lacks := shorten(", ".join(needs.unmet(skill)), 300):
            line += f" [Needs {lacks}]"
        if skill.on_request:
            line += " [Only when asked for by name]"
        lines.append(line)
    heading = (
        "Skills: when one fits, read its file first. Paths in it, {baseDir} and ${..._SKILL_DIR} start from its "
        "folder. If it is marked [Needs ...], that is missing here: say so."
    )
    return "\n".join([heading, *lines]) if lines else ""


@dataclass(frozen=True, slots=True)
class _Folder:
    size: int
    skill_file: str | None
    folders: list[str]  # and links, which may lead to one
    loose: list[str]  # files that may have been meant as skills


@functools.lru_cache(maxsize=256)
def _remembered(root: str, grants: object) -> dict[str, tuple[object, Any]]:
    """What the last scan of a root read, by path, with the version that it had."""
    return {}


class _Scan:
    """One walk below a root, of bounded size."""

    def __init__(self, boundary: Boundary, zones: Zones, root: str, warnings: list[str]) -> None:
        self._boundary, self._zones, self._root, self._warnings = boundary, zones, root, warnings
        self._before = _remembered(self._full(root), (boundary.writable, boundary.readable))
        self._now: dict[str, tuple[object, Any]] = {}
        self._visited: set[str] = set()
        self._names = self._files = 0

    def skills(self) -> list[tuple[str, Skill]]:
        found = list(self._walk(self._root, os.path.realpath(self._full(self._root)), 0, in_skill=False))
        self._before.clear()
        self._before.update(self._now)
        if self._is_spent():
            limits = f"{MAX_SKILLS} skills, {_MAX_FOLDERS} folders or {_MAX_NAMES:,} names"
            self._warnings.insert(0, f"{self._root!r} has more than {limits}; the rest is skipped")
        return found

    def _is_spent(self) -> bool:
        return self._files > MAX_SKILLS or len(self._visited) > _MAX_FOLDERS or self._names > _MAX_NAMES

    def _walk(self, path: str, real: str, depth: int, in_skill: bool) -> Iterator[tuple[str, Skill]]:
        if real in self._visited:
            return
        self._visited.add(real)
        before = self._files, len(self._warnings)
        try:
            if not right_at(real, self._zones):
                os.stat(real)  # a broken link has a cause of its own
                raise ValueError(f"it is a link to {real!r}; copy it here, or list that under `grants` as `read_only`")
            folder = self._unless_changed(path, self._list)
        except NotADirectoryError:
            return
        except (OSError, ValueError) as why:
            return None if in_skill else self._skip(path, why)
        self._names += folder.size
        if folder.skill_file:
            yield from self._skill(f"{path}/{folder.skill_file}")
        elif not in_skill:
            for name in folder.loose:
                self._skip(f"{path}/{name}", "a skill is an unpacked folder with a SKILL.md in it")
        in_skill |= bool(folder.skill_file and depth)
        for name in folder.folders if depth < _MAX_DEPTH else ():
            if self._is_spent():
                return
            if not (in_skill and name in _SUPPORTING):
                inner = f"{real}/{name}"
                if os.path.islink(inner):
                    inner = os.path.realpath(inner)
                yield from self._walk(f"{path}/{name}", inner, depth + 1, in_skill)
        if depth and not in_skill and before == (self._files, len(self._warnings)):
            self._skip(path, "it has no SKILL.md" if depth < _MAX_DEPTH else f"it lies {_MAX_DEPTH} folders deep")

    def _skill(self, path: str) -> Iterator[tuple[str, Skill]]:
        self._files += 1
        try:
            skill = self._unless_changed(path, self._read)
        except OSError as why:
            return self._skip(path, why)
        if isinstance(skill, str):
            return self._skip(path, skill)
        if skill.ignored:
            self._warnings.append(f"the requirements of the skill {path!r} are ignored: {skill.ignored}")
        yield path, skill

    def _skip(self, path: str, why: Exception | str) -> None:
        self._warnings.append(f"the skill {path!r} is skipped: {why.strerror if isinstance(why, OSError) else why}")

    def _full(self, path: str) -> str:
        return os.path.join(self._boundary.workspace, path)

    def _unless_changed[T](self, path: str, read: Callable[[str], T]) -> T:
        """Listing and parsing cost too much for every turn."""
        info = os.stat(self._full(path))
        version = (info.st_ino, info.st_ctime_ns, info.st_size, info.st_nlink)
        known = self._before.get(path)
        value: T = known[1] if known and known[0] == version else read(path)
        if time.time() - info.st_ctime > 2:  # a file system's clock is coarse, so a fresh change may hide the next
            self._now[path] = version, value
        return value

    def _list(self, path: str) -> _Folder:
        with os.scandir(self._full(path)) as found:
            entries = sorted(itertools.islice(found, _MAX_NAMES + 1), key=lambda entry: entry.name)
        shown = [entry for entry in entries if entry.name[0] != "." and entry.name not in _NEVER]
        skill_file = next((entry.name for entry in shown if entry.name.lower() == "skill.md"), None)
        folders = [entry.name for entry in shown if entry.name != skill_file and (entry.is_symlink() or entry.is_dir())]
        loose = [entry.name for entry in shown if entry.name.lower().endswith((".md", ".zip", ".skill"))]
        return _Folder(len(entries), skill_file, folders, [n for n in loose if not n.lower().startswith(_NOT_SKILLS)])

    def _read(self, path: str) -> Skill | str:
        """The skill, or why it is none."""
        began = time.thread_time()
        try:
            return parse(text_of(self._boundary.open(path, "rb"), self._full(path)), path.split("/")[-2])
        except ValueError as why:
            return str(why)
        finally:
            time.sleep(time.thread_time() - began)  # parsing holds the GIL, so let other chats have it as long


_system = functools.cache(System)


class _Needs:
    """What commands in this workspace would not find, whatever the daemon itself has. Without zones, they see all."""

    def __init__(self, boundary: Boundary, zones: Zones | None) -> None:
        self._boundary, self._zones = boundary, zones
        self._found = {"python3": True}  # the sandbox always offers one

    def unmet(self, skill: Skill) -> Iterator[str]:
        if skill.systems and sys.platform not in (_SYSTEMS.get(system, system) for system in skill.systems):
            yield " or ".join(skill.systems)
        for variable in skill.variables:
            if variable not in (*self._boundary.env, *_system().env, "HOME", "PATH", "TMPDIR"):
                yield f"the variable {variable}"
        for choices in skill.programs:
            if not any(map(self._has, choices)):
                yield f"the program {' or '.join(choices)}"

    def _has(self, program: str) -> bool:
        if program not in self._found and len(self._found) < _MAX_PROGRAMS:
            path = self._boundary.env.get("PATH") or ":".join(
                [f"{self._boundary.workspace}/.local/bin", *_system().path]
            )
            files = filter(None, (which(program, folder) for folder in path.split(":")))
            self._found[program] = any(self._is_visible(os.path.realpath(file)) for file in files)
        return self._found.get(program, True)

    def _is_visible(self, real: str) -> bool:
        return self._zones is None or bool(right_at(real, _system().zones) or right_at(real, self._zones))
