"""What a button carries. A client can forge it, so it grants nothing."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from channels.messages import Button


class Verb(StrEnum):
    """The values are in buttons that have been sent, so they never change."""

    STOP_TURN = "stop"
    STOP_ALL = "rest"
    STOP_JOB = "job"
    JOB_LOG = "log"
    STOP_THREADS = "threads"
    CHOOSE = "choose"
    FORGET = "forget"
    UNSCHEDULE = "unschedule"
    CLOSE_HOST = "close"
    LINK = "link"
    UNDO = "undo"
    RESUME = "resume"
    APPROVE = "approve"
    LIFT_CAP = "cap"
    ADMIT = "admit"
    DENY = "deny"
    RUN_HELD = "run_held"
    DROP_HELD = "drop_held"

    @property
    def is_for_owners(self) -> bool:
        """An owner may press these in any chat. All others act on the chat that they are in."""
        return self in (Verb.APPROVE, Verb.LIFT_CAP, Verb.ADMIT, Verb.DENY, Verb.RUN_HELD, Verb.DROP_HELD)


@dataclass(frozen=True, slots=True)
class Action:
    verb: Verb
    conversation: int = 0
    argument: str = ""

    def button(self, label: str) -> Button:
        return Button(label[:60], f"{self.verb}:{self.conversation}:{self.argument}")

    @classmethod
    def parse(cls, data: str) -> Self | None:
        try:
            verb, conversation, argument = data.split(":", 2)
            return cls(Verb(verb), int(conversation[:18] or 0), argument)
        except ValueError:
            return None
