"""What may be reached, as a map from real paths to rights. The deepest entry above a path decides."""

import os
from collections.abc import Iterable

HIDDEN, READ, WRITE = range(3)
TEMP = ".tmp"  # in the workspace

Zones = dict[str, int]


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def lineage(path: str) -> list[str]:
    """An absolute path, then each folder above it."""
    paths = [path]
    while path != "/":
        paths.append(path := path.rpartition("/")[0] or "/")
    return paths


def zone_of(path: str, zones: Zones) -> str | None:
    return next((above for above in lineage(path) if above in zones), None)


def right_at(path: str, zones: Zones) -> int:
    return zones.get(zone_of(path, zones) or "", HIDDEN)


def granted(workspace: str, writable: Iterable[str], readable: Iterable[str], hidden: Iterable[str]) -> Zones:
    """The zones that commands and file tools share. Makes the workspace if it is missing."""
    os.makedirs(workspace, 0o700, exist_ok=True)
    asked = dict.fromkeys(readable, READ) | dict.fromkeys([*writable, workspace], WRITE)
    real = {path: os.path.realpath(path) for path in asked}
    changeable = {real[path]: WRITE for path in asked if asked[path] == WRITE}

    def planted(link: str) -> bool:  # a command could have made this link, to point a grant elsewhere
        return os.path.islink(link) and right_at(os.path.realpath(os.path.dirname(link)), changeable) == WRITE

    zones = {
        real[path]: right
        for path, right in asked.items()
        if path in (workspace, real[path]) or not any(map(planted, lineage(path)))
    }
    return zones | dict.fromkeys(map(os.path.realpath, hidden), HIDDEN)
