"""The doctor's checks of the sandbox."""

import os

from agentbot.cli.findings import Finding
from agentbot.config.settings import Settings
from agentbot.jobs.command import find_sandbox
from agentbot.sandbox.zones import is_plantable, within


def check_sandbox(settings: Settings) -> list[Finding]:
    sandbox = find_sandbox(settings)
    if sandbox.kind == "none":
        fix = "use Linux with bubblewrap or Landlock, and sandbox.mode: auto"
        return [Finding("note", "sandbox", f"none, so each command needs an owner's approval; {fix}")]
    fix = "bubblewrap closes this" if sandbox.kind == "landlock" else "a newer kernel may close this"
    gaps = [Finding("note", "sandbox", f"commands can {gap}; {fix}") for gap in sandbox.gaps]
    if os.getuid() == 0:
        gaps.append(Finding("note", "sandbox", "commands own root's files; run agentbot as an ordinary user"))
    if sandbox.offline:
        why = f"commands have no network, as the local one could not be closed to them: {sandbox.offline}"
        gaps.insert(0, Finding("note", "sandbox", why))
    return [
        Finding("ok", "sandbox", f"{sandbox.kind}, Landlock version {sandbox.abi or 'none'}"),
        *gaps,
        *_check_grants(settings),
    ]


def _check_grants(settings: Settings) -> list[Finding]:
    writable, notes = [os.path.realpath(folder) for folder in settings.writable_folders], []
    for grant in settings.grants:
        own = [folder.resolve() for folder in grant.folders]
        widening = [folder for folder in grant.read_only if not any(map(folder.resolve().is_relative_to, own))]
        for folder in (*grant.folders, *widening):
            if is_plantable(str(folder), writable):
                why = "it leads through a link that a command could have made"
                notes.append(f"{folder} is not granted, as {why}; grant {folder.resolve()} instead")
    files = (path.resolve() for path in settings.private_paths[1:])
    for parent, name in {str(file.parent): file.name for file in reversed(list(files))}.items():
        if any(within(parent, folder) for folder in writable):
            notes.append(f"commands cannot add or remove entries in {parent}, as it holds {name}; move that file")
    return [Finding("note", "grants", note) for note in notes]
