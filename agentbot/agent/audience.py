"""Whom an agent works for: a chat, or the agent that started it."""

from typing import Protocol

from agentbot.agent.budget import Capped
from agentbot.agent.history import Also
from agentbot.agent.reply import Happening, Reply
from agentbot.store.inbox import Entry


class Audience(Protocol):
    """A write that a method returns is stored in one step with the history."""

    def report(self, what: Happening, text: str) -> None: ...

    def heard(self, entries: list[Entry]) -> None: ...

    def says(self, reply: Reply, final: bool) -> Also | None: ...

    def notice(self, text: str) -> Also | None: ...

    def fails(self, why: str) -> Also: ...

    def capped(self, why: Capped, asked_by: str) -> Also: ...
