"""What may be reached, as a map from real paths to rights. The deepest entry above a path decides."""

import os
from contextlib import suppress

HIDDEN, READ, WRITE = range(3)
TEMP = ".tmp"  # in the workspace; it stands in for /tmp
HOST = "/host"  # so bubblewrap mounts below this what really lies under /tmp

type Zones = dict[str, int]


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def lineage(path: str) -> list[str]:
    """An absolute path, then each folder above it."""
    paths = [path]
    while path != "/":
        paths.append(path := path.rpartition("/")[0] or "/")
    return paths


def nearest_folder(path: str) -> str:
    """The first one above it that exists."""
    return next(filter(os.path.isdir, lineage(path)[1:]), "/")


def zone_of(path: str, zones: Zones) -> str | None:
    return next((above for above in lineage(path) if above in zones), None)


def right_at(path: str, zones: Zones) -> int:
    return zones.get(zone_of(path, zones) or "", HIDDEN)


def tmp_entry(path: str) -> str | None:
    """The entry of /tmp that holds a path."""
    return "/".join(path.split("/")[:3]) if path.startswith("/tmp/") else None


def open_exactly(path: str) -> int | None:
    """A handle on what lies at a real path. None if it is out of reach, or a link has been put on the way since."""
    try:
        fd = os.open(path, os.O_PATH)
    except OSError:
        return None
    if os.readlink(f"/proc/self/fd/{fd}") == path:
        return fd
    os.close(fd)
    return None


def is_plantable(path: str, changeable: list[str]) -> bool:
    """Whether it leads through a link that a command could have made, to point a grant elsewhere."""
    holders = (os.path.realpath(os.path.dirname(link)) for link in lineage(path) if os.path.islink(link))
    return any(within(holder, folder) for holder in holders for folder in changeable)


def granted(workspace: str, writable: list[str], readable: list[str], hidden: list[str], shared: list[str]) -> Zones:
    """The zones that commands and file tools share. Makes the workspace if it is missing."""
    os.makedirs(workspace, 0o700, exist_ok=True)
    asked = dict.fromkeys(readable, READ) | dict.fromkeys([*writable, workspace], WRITE)
    real = {path: os.path.realpath(path) for path in asked}
    changeable = {real[path]: WRITE for path in asked if asked[path] == WRITE}
    anyones = [*changeable, *map(os.path.realpath, shared)]
    zones = {
        real[path]: right
        for path, right in asked.items()
        if path in (workspace, real[path]) or not is_plantable(path, anyones)
    }
    for path in asked:
        is_skills = path.endswith("/skills") or real[path].endswith("/skills")
        if is_skills and real[path] in zones and not any(within(real[path], each) for each in anyones):
            zones = {skill: READ for skill in _linked_skills(real[path]) if not zone_of(skill, changeable)} | zones
    zones |= dict.fromkeys(map(os.path.realpath, hidden), HIDDEN)
    narrowing = (real[path] for path in asked if asked[path] == READ and right_at(real[path], zones) == WRITE)
    return dict.fromkeys(narrowing, READ) | zones  # any link may take a right away


def _linked_skills(folder: str) -> list[str]:
    """Installers fill a `skills` folder with links. Only those to a skill, or to another such folder, are followed."""
    with suppress(OSError), os.scandir(folder) as entries:
        targets = [os.path.realpath(entry.path) for entry in entries if entry.is_symlink()]
        return [path for path in targets if path.endswith("/skills") or os.path.isfile(f"{path}/SKILL.md")]
    return []
