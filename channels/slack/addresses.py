"""Slack names a message by its channel and its `ts`, and a thread by its first message. Both read "<channel>:<ts>"."""

from typing import NamedTuple, Self


class Address(NamedTuple):
    channel: str
    ts: str = ""  # empty for the channel itself

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(*text.split(":", 1))

    @property
    def is_direct(self) -> bool:
        """A group of three or more has an id like a channel's."""
        return self.channel.startswith("D")

    def __str__(self) -> str:
        return f"{self.channel}:{self.ts}" if self.ts else self.channel
