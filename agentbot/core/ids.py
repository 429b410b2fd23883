"""Who somebody is, and where a message goes. Only a platform can read its own ids, which may be any text."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self

from pydantic_core import core_schema

from channels.registry import PLATFORMS, setups

MAIN = ""  # the id of the agent that talks to people; any other agent has its job's uid


class Rank(IntEnum):
    """Of a person, and of a chat: an opened one, one for allowed people, or an owner's private chat."""

    STRANGER = 0
    GUEST = 1
    ALLOWED = 2
    OWNER = 3


class Account(str):
    """One person on one platform, written `<platform>:<id>`."""

    __slots__ = ()

    @classmethod
    def of(cls, platform: str, id: str) -> Self:
        return cls(f"{platform}:{id}")

    @classmethod
    def parse(cls, text: str, usual_platform: str = "") -> Self:
        """As a person typed it. Raises ValueError."""
        prefix, _, id = text.strip().partition(":")
        platform, id = (prefix.lower(), id) if prefix.lower() in PLATFORMS else (usual_platform, text.strip())
        try:
            return cls.of(platform, PLATFORMS[platform].parse_person(id))
        except KeyError, ValueError:
            raise ValueError(f"{text!r} names nobody; write {name_forms()}") from None

    @property
    def platform(self) -> str:
        return self.partition(":")[0]

    @property
    def id(self) -> str:
        return self.partition(":")[2]

    @property
    def private_chat(self) -> Address:
        return Address(self.platform, self.id, to_person=True)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_after_validator_function(cls, core_schema.str_schema())


@dataclass(frozen=True, slots=True)
class Address:
    platform: str
    chat: str
    to_person: bool = False  # `chat` is a person's id, whose private chat is looked up when something is sent

    def __str__(self) -> str:
        return f"{self.platform}:{self.chat}"


def parse_chat_name(text: str) -> str:
    """A chat as the config and the command line name it, `<platform>:<id>`. Raises ValueError."""
    prefix, _, id = text.partition(":")
    try:
        platform = PLATFORMS[prefix.strip().lower()]
        return f"{platform.name}:{platform.parse_chat(id.strip())}"
    except KeyError, ValueError:
        raise ValueError(f"{text!r} does not name a chat; write {name_forms()}") from None


def name_forms(quote: str = "") -> str:
    return " or ".join(f"{quote}{name}:<id>{quote}" for name in setups())
