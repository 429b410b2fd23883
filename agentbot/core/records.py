"""Dataclasses as JSON, for the store and for signals.

Reading ignores unknown fields and fills in defaults, so a release can add a field with a default and still share a
cluster with the one before it.
"""

import functools
from dataclasses import fields
from typing import Any

from pydantic import TypeAdapter

from agentbot.core.text import to_json


def dump(record: Any) -> str:
    return to_json(record, default=_fields)


def _fields(record: Any) -> dict[str, Any]:
    """`dataclasses.asdict` copies every value, and takes several times as long."""
    return {name: getattr(record, name) for name in _names(record.__class__)}


@functools.cache
def _names(kind: type) -> tuple[str, ...]:
    return tuple(field.name for field in fields(kind))


def load[T](kind: type[T], stored: str) -> T:
    record: T = _adapter(kind).validate_json(stored)  # type: ignore[arg-type]
    return record


@functools.cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
