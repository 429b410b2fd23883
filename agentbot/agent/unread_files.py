"""Files of other bots that somebody has copied into the persona folder, where they would do nothing."""

from collections.abc import Iterator
from pathlib import Path

_BECOMES = {
    "heartbeat.md": "makes a schedule of it",
    "memory.md": "gives it to the owner",
    "memory": "gives its notes to the owner",
}


def warnings(folder: Path, names: dict[str, str]) -> Iterator[str]:
    """`names` are the folder's, by their lower case."""
    for name in sorted(names.keys() & _BECOMES):
        yield f"{folder / names[name]} is not read there; `agentbot import {folder}` {_BECOMES[name]}, then remove it"
