"""How two configs differ. Only keys are ever named, since a value may be a secret."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic import BaseModel

from agentbot.config.settings import Settings

NEED_RESTART = ("data_dir", "database_url", "http.host", "http.port")
_NAMED = 40
_ABSENT = object()


class Change(NamedTuple):
    key: str
    how: str = ""  # "added" or "removed", for a whole entry

    def __str__(self) -> str:
        return f"{self.key} ({self.how})" if self.how else self.key


def between(old: Settings, new: Settings) -> list[Change]:
    return [*_differences(old, new, ()), *_differences(old.proxies, new.proxies, ())]


def _differences(old: Any, new: Any, where: tuple[str, ...]) -> Iterator[Change]:
    key = ".".join(where)
    if isinstance(old, BaseModel) and isinstance(new, BaseModel):
        # A chat's entry overrides a wider one with each key that it sets, even to the default.
        overriding = old.model_fields_set ^ new.model_fields_set if where[:1] == ("chats",) else set()
        for name, field in type(new).model_fields.items():
            at = (*where, field.alias or name)
            found = list(_differences(getattr(old, name), getattr(new, name), at))
            yield from found
            if not found and name in overriding:
                yield Change(".".join(at))
    elif isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(old.get(name, _ABSENT), new.get(name, _ABSENT), (*where, str(name)))
    elif old is _ABSENT or (old is None and isinstance(new, BaseModel)):
        yield Change(key, "added")
    elif new is _ABSENT or (new is None and isinstance(old, BaseModel)):
        yield Change(key, "removed")
    elif old != new:
        yield Change(key)


def as_running(new: Settings, running: Settings) -> Settings:
    """`new`, with all that needs a restart as it is now."""
    address = {
        key: value for key in ("host", "port") if (value := getattr(running.http, key)) != getattr(new.http, key)
    }
    http = new.http.model_copy(update=address)
    kept = new.model_copy(update={"data_dir": running.data_dir, "database_url": running.database_url, "http": http})
    kept.tell_paths()
    return kept


def changed_platforms(old: Settings, new: Settings) -> set[str]:
    """Those that must be connected anew, or left. Who is allowed is not the connection's concern."""
    keys = [change.key.partition(".") for change in between(old, new)]
    names = old.platforms.keys() | new.platforms.keys()
    return names if old.proxies != new.proxies else names & {name for name, _, key in keys if key != "allow"}


def in_words(changes: list[Change]) -> list[str]:
    waiting = [change for change in changes if change.key in NEED_RESTART]
    applied = [change for change in changes if change not in waiting]
    lines = []
    if applied:
        lines.append(f"Reloaded. Changed: {_listed(applied)}.")
    if waiting:
        lines.append(f"Needs a restart: {_listed(waiting)}.")
    return lines or ["Reloaded. Nothing has changed."]


def _listed(changes: list[Change]) -> str:
    named = ", ".join(map(str, changes[:_NAMED]))
    return f"{named} and {len(changes) - _NAMED} more" if len(changes) > _NAMED else named
