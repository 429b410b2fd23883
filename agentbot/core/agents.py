"""What an agent is. The main one, sub-agents, checks and hooks differ in nothing but this and their audience."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal

from agentbot.core.content import Block
from agentbot.core.triggers import Origin

Ending = Literal["answered", "stopped", "paused", "failed"]  # of a turn; "paused" is at a spending cap
TOPIC_SEPARATOR = " · "  # between the messages that a conversation's topic is made of


class AgentKind(Enum):
    MAIN = auto()
    SUB_AGENT = auto()
    CHECK = auto()
    HOOK = auto()

    @property
    def has_one_task(self) -> bool:
        """It is a job: done when it has answered and its own jobs have ended, or at its first failure."""
        return self is not AgentKind.MAIN

    @property
    def talks_to_chat(self) -> bool:
        """It has the chat's persona, memory and tools for speaking. A hook reads strangers' text, so it has not."""
        return self in (AgentKind.MAIN, AgentKind.CHECK)

    @property
    def waits_at_cap(self) -> bool:
        """The main agent holds no task meanwhile, and a check will fire again."""
        return self is AgentKind.SUB_AGENT


@dataclass(frozen=True, slots=True)
class AgentSpec:
    kind: AgentKind
    model: str
    tools: tuple[str, ...]
    prompt: str = ""  # its role's or its chat's addition to the system prompt


@dataclass(slots=True)
class Owed:
    """What a turn owes its chat. `agent.replies` has the rule."""

    replies: int = 0  # how many of the model's sayings count as replies to the person who wrote last
    said: int = 0  # how many have been sent since they wrote
    note: str = ""  # the model's latest words, if they were shown only as progress
    failures: list[str] = field(default_factory=list)  # of jobs, of which the chat has heard nothing yet


@dataclass(frozen=True, slots=True)
class CacheUse:
    """What `agent.cache` knows of a conversation's prompt cache."""

    model: str = ""
    used_at: float = 0
    lifetime_s: int = 300
    cold_tokens: int = 0  # the context's size at the last cold start
    turn_tokens: int = 0  # and when the last turn began
    long_saving: float = 0  # input tokens that the long lifetime would have saved of late


@dataclass(frozen=True, slots=True)
class Unanswered:
    """What a turn has heard since the model last responded, and where it stood before. See `agent.unanswered`."""

    entries: tuple[str, ...] = ()
    segment: int = 0
    length: int = 0
    mid_turn: bool = False


@dataclass(slots=True)
class AgentState:
    segment: int = 0  # 0 before the first message and after /new
    mid_turn: bool = False
    ending: Ending = "answered"  # of the last turn
    origin: Origin = field(default_factory=Origin)  # of this turn, or else of the last
    owed: Owed = field(default_factory=Owed)
    refusals: int = 0  # in a row
    tokens: int = 0  # the size of the context at the last response
    request: list[str] = field(default_factory=list)  # what is being worked on, word for word
    unanswered: Unanswered = field(default_factory=Unanswered)
    results: list[Block] = field(default_factory=list)  # of the last response's calls, as far as they got
    memory: str = ""  # digest of the memory that this segment has been shown
    introduced: str = ""  # the segment, and the name and zone of a private chat's person that it has been shown
    cache: CacheUse = field(default_factory=CacheUse)
    dropped: int = 0  # exchanges that have given way to a summary
    folded: int = 0  # tokens by which folding and summaries have made the context smaller
    topic: str = ""  # the conversation's first words, by which /resume lists it
