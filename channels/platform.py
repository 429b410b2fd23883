"""What is known of a platform without loading its library."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, Protocol

from channels.base import Channel
from channels.messages import Place
from channels.settings import PlatformSettings


class Ask(Protocol):
    """Puts a question to whoever runs the set-up."""

    async def __call__(self, question: str, *, default: str | None = None, hidden: bool = False) -> str: ...


@dataclass(frozen=True, slots=True)
class Needed:
    """A setting without which a platform's token is of no use."""

    key: str
    variable: str
    question: str


@dataclass(frozen=True, slots=True)
class Setup:
    """How a platform is configured. Its section in the config has the platform's name."""

    settings: type[PlatformSettings]
    token_variable: str  # in the environment, it stands for the section's `token`
    token_help: str  # where a person gets one
    build: Callable[[Any], Channel]  # takes the section, and is the first to import the platform's library
    also: tuple[Needed, ...] = ()  # set-up asks for these once it has a token
    # For whoever types "login" in place of a token. It returns the variables, or raises ChannelError.
    sign_in: Callable[[Ask], Coroutine[Any, Any, dict[str, str]]] | None = None


@dataclass(frozen=True, slots=True)
class Platform:
    """Both parsers take an id as a person types it, return it as the platform gives it, and raise ValueError."""

    name: str
    parse_person: Callable[[str], str]
    parse_chat: Callable[[str], str]  # any id in `Place.within`, or a person's
    setup: Setup | None = None
    local_owner: str = ""  # the one person of a platform that has no set-up
    command_sign: str = "/"  # what the daemon's own texts put before a command's name
    place_of: Callable[[str], Place] | None = None  # where a chat's id says all about it, before anybody has written
