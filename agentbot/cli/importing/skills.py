"""A peer's skills, each of which becomes a folder of the shared persona."""

import filecmp
import os
import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from agentbot.agent import notes
from agentbot.agent.skills import MAX_SKILLS
from agentbot.cli.importing.plan import Plan, Step
from agentbot.cli.importing.source import Source, Unusable, check_file

_CACHES = (".git", "__pycache__", ".DS_Store")


def plan_skills(plan: Plan, source: Source) -> None:
    """Of two with one name, the first counts, as it did for the peer."""
    taken: set[str] = set()
    found = [(root, skill) for root in source.skill_folders for skill in _skills(plan, root, root)]
    for root, skill in found:
        title, target = f"skill {skill.name!r}", plan.settings.persona / "skills" / skill.name
        if why := source.unwanted_skills.get(skill.name):
            plan.left.append(f"{title}: {why}")
            continue
        if skill.name in taken:
            plan.left.append(f"{title} in {skill.parent}: an earlier one has that name")
            continue
        taken.add(skill.name)
        if "skill.md" not in map(str.lower, files := list(_skill_files(plan, root, skill, skill))):
            continue
        if not os.path.lexists(target):
            over = f", but a chat lists only {MAX_SKILLS} skills" if len(taken) > MAX_SKILLS else ""
            plan.steps.append(Step(f"{title}: for every chat{over}", partial(_copy_skill, skill, files, target)))
        elif filecmp.cmpfiles(skill, target, files, shallow=False)[0] == files:
            plan.present.append(title)
        else:
            plan.left.append(f"{title}: {target} exists and differs")


def _skills(plan: Plan, root: Path, folder: Path) -> Iterator[Path]:
    if folder.is_symlink():
        plan.left.append(
            f"{folder}: it is a link to {os.path.realpath(folder)}; put a copy in its place if you want it"
        )
    elif folder != root and "skill.md" in notes.names_in(folder):
        yield folder
    else:
        for inner in _entries(plan, folder):
            if inner.name[0] != "." and (inner.is_dir() or not inner.exists()):
                yield from _skills(plan, root, inner)


def _skill_files(plan: Plan, root: Path, skill: Path, folder: Path) -> Iterator[str]:
    """Every chat can read a skill, so hidden files such as .env stay behind."""
    for path in (each for each in _entries(plan, folder) if each.name not in _CACHES):
        try:
            real = Path(os.path.realpath(path))
            if path.is_symlink() and (real.is_dir() or not real.is_relative_to(root.resolve())):
                raise Unusable(f"it is a link to {real}")
            if any(part[0] == "." for part in (path.name, *real.relative_to(root.resolve()).parts)):
                raise Unusable("it is hidden, and may hold keys")
            if path.is_dir():
                yield from _skill_files(plan, root, skill, path)
            else:
                check_file(path)
                yield str(path.relative_to(skill))
        except Unusable as why:
            plan.left.append(f"{path.relative_to(skill)} of skill {skill.name!r}: {why}")
        except OSError as error:
            plan.leave_unreadable(error)


def _entries(plan: Plan, folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError as error:
        plan.leave_unreadable(error)
        return []


def _copy_skill(skill: Path, files: list[str], target: Path) -> None:
    """Whole or not at all."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as scratch:
        draft = Path(scratch, "skill")
        for name in files:
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(skill / name, draft / name)
            (draft / name).chmod(0o755 if (skill / name).stat().st_mode & 0o100 else 0o644)
        draft.rename(target)
