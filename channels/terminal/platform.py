"""The terminal has one chat and one person, and no settings."""

from channels.platform import Platform

LOCAL = "local"
FOLDER = "terminal"  # in the data folder, for the sockets at which terminals join


def _parse(value: str) -> str:
    if value.strip().lower() != LOCAL:
        raise ValueError(f"the terminal's only id is {LOCAL}")
    return LOCAL


PLATFORM = Platform("terminal", _parse, _parse, local_owner=LOCAL)
