"""Pieces of SQL that both engines take."""

from collections.abc import Iterable


def listed(values: Iterable[int] | Iterable[str]) -> str:
    """What follows `IN`. Pass texts as arguments too; numbers are written out, as there may be too many for that."""
    return f"({', '.join('?' if isinstance(value, str) else f'{value:d}' for value in values) or 'NULL'})"
