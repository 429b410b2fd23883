"""The kinds of inbox entry. Billing, silence, notification and approval read their fields, never their words."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import ClassVar, Literal

from agentbot.core.ids import Account, Address, Rank
from channels.messages import Attachment

JobState = Literal["queued", "running", "done", "failed", "cancelled", "timed_out", "lost"]
SCHEDULE_SOURCE, HOOK_SOURCE = "schedule:", "hook:"


@dataclass(frozen=True, slots=True)
class Origin:
    """For whom work is done. It passes from a request to its turn, on to that turn's jobs, and back in their events."""

    account: Account | None = None  # who pays, and whose revocation ends the work
    rank: Rank = Rank.STRANGER  # theirs when they asked
    sent_at: float | None = None  # when they asked, by the platform's clock
    scheduled: bool = False  # a schedule of theirs asked
    turn: str = ""
    source: str = ""  # for the bill: SCHEDULE_SOURCE and an id, or HOOK_SOURCE and a name


class Owes(Enum):
    """What the chat must get from the turn that hears a trigger."""

    NOTHING = auto()
    REPORT = auto()  # word of a failure: the model's, or else the daemon's
    ANSWER = auto()


class Trigger:
    """The defaults are those of a word from the daemon itself."""

    kind: ClassVar[str]  # its name in the store
    wakes: ClassVar[bool] = True  # otherwise it only goes along with the next request
    interrupts: ClassVar[bool] = False  # a running tool becomes a job, so that the model hears it at once
    is_request: ClassVar[bool] = False  # it asks for new work, which frees the idempotency keys of finished jobs

    @property
    def payer(self) -> Origin | None:
        """None leaves the bill with whoever has it."""
        return None

    @property
    def trust(self) -> Rank:
        """How far its text is trusted. What the daemon quotes in its own words cannot pass for them."""
        return Rank.OWNER

    @property
    def owes(self) -> Owes:
        return Owes.NOTHING


class OnBehalf(Trigger):
    """Part of work that somebody asked for earlier, and still pays for."""

    origin: Origin

    @property
    def payer(self) -> Origin:
        return self.origin


@dataclass(frozen=True, kw_only=True)
class Speech(Trigger):
    """Something that a person wrote."""

    account: Account
    name: str
    rank: Rank
    text: str
    sent_at: float  # by the platform's clock
    age: float = 0  # when it was stored
    attachments: tuple[Attachment, ...] = ()
    quote: str = ""
    quoted_from: str = ""  # empty for the bot
    forwarded_from: str = ""
    edited: bool = False
    more_within: float = 0
    pointers: tuple[str, ...] = ()  # to other messages, which its channel looks up
    bot_name: str = ""  # what the text calls the bot, if it does
    incomplete: bool = False
    skill: str = ""  # the path and the text of the one that it calls by name

    @property
    def trust(self) -> Rank:
        return self.rank


class UserMessage(Speech):
    kind = "message"
    interrupts = is_request = True

    @property
    def payer(self) -> Origin:
        return Origin(self.account, self.rank, self.sent_at)

    @property
    def owes(self) -> Owes:
        return Owes.ANSWER


class Overheard(Speech):
    """Talk in a group that is not meant for the bot."""

    kind = "context"
    wakes = False


@dataclass(frozen=True, kw_only=True)
class JobEnded(OnBehalf):
    kind = "job_ended"

    job: str  # its short id
    tool: str
    label: str
    state: JobState
    summary: str
    origin: Origin
    for_people: str = ""  # its name and how it ended

    @property
    def owes(self) -> Owes:
        return Owes.REPORT if self.state in ("failed", "timed_out", "lost") else Owes.NOTHING


@dataclass(frozen=True, kw_only=True)
class JobOutput(OnBehalf):
    kind = "job_output"

    job: str  # its short id
    text: str  # quoted
    may_wait: bool  # it has a terminal and has gone quiet
    origin: Origin


@dataclass(frozen=True, kw_only=True)
class Task(OnBehalf):
    """What a sub-agent or a check is to do."""

    kind = "task"

    text: str
    origin: Origin


@dataclass(frozen=True, kw_only=True)
class ScheduleSpoke(Trigger):
    """A reminder or a check has written in the chat. The main agent learns only of each schedule's latest."""

    kind = "schedule_spoke"
    wakes = False

    schedule: int
    text: str


@dataclass(frozen=True, kw_only=True)
class HookSpoke(Trigger):
    """A post from outside, or what was made of it, has been written in the chat."""

    kind = "hook_spoke"
    wakes = False

    source: str
    text: str

    @property
    def trust(self) -> Rank:
        return Rank.STRANGER


@dataclass(frozen=True)
class Note(Trigger):
    """What a command has changed that the model must know, such as what stays done after /undo."""

    kind = "note"
    wakes = False

    text: str
    ran: tuple[str, ...] = ()  # for people: what was run before a /retry


@dataclass(frozen=True)
class CapLifted(Trigger):
    kind = "cap_lifted"


@dataclass(frozen=True)
class CompactWanted(Trigger):
    kind = "compact"


class Immediate(Trigger):
    """The conversation acts on these at once, with no model. What arrived later waits until it has."""


@dataclass(frozen=True, kw_only=True)
class Command(Immediate):
    kind = "command"

    name: str
    argument: str
    account: Account
    sender: str  # their name
    rank: Rank
    sent_at: float | None = None  # by the platform's clock
    message_id: str = ""  # of the message whose button was pressed


class ButtonPress(Command):
    kind = "press"


@dataclass(frozen=True, kw_only=True)
class UnknownCommand(Speech, Immediate):
    """It starts like a command, and is none of the built-in ones. It becomes a message, or gets a hint."""

    kind = "unknown_command"
    is_request = True

    word: str


@dataclass(frozen=True, kw_only=True)
class Decision(Immediate):
    """A person's choice among a question's buttons, or their answer in words."""

    kind = "decision"

    question: str  # its token
    answer: str
    sender: str
    reply_to: Address | None = None  # where it was given, which may be an owner's private chat
    message_id: str = ""  # of the message whose button was pressed


@dataclass(frozen=True, kw_only=True)
class StopRequest(Immediate):
    """From outside the conversation."""

    kind = "stop"

    sender: str
    job: str = ""  # a short id; by default all work is stopped
    turn: str = ""  # or only this turn, with what it started


@dataclass(frozen=True, kw_only=True)
class Revoked(Immediate):
    """This person's work here must end."""

    kind = "revoked"

    account: Account


@dataclass(frozen=True, kw_only=True)
class CheckDue(OnBehalf, Immediate):
    kind = "check_due"
    is_request = True

    schedule: int
    text: str
    late: str = ""  # when it was due, in words, if that is long ago
    model: str = ""  # empty for the chat's
    origin: Origin = field(default_factory=Origin)


@dataclass(frozen=True, kw_only=True)
class PostsWaiting(Immediate):
    kind = "posts_waiting"

    source: str


@dataclass(frozen=True)
class Restored(Immediate):
    """The turn that a backup caught under way must not go on by itself."""

    kind = "restored"


@dataclass(frozen=True)
class JobsReleased(Immediate):
    """Jobs that were held after a restore are stored again."""

    kind = "jobs_released"


KINDS: dict[str, type[Trigger]] = {
    kind.kind: kind
    for kind in (
        UserMessage,
        Overheard,
        JobEnded,
        JobOutput,
        Task,
        ScheduleSpoke,
        HookSpoke,
        CapLifted,
        CompactWanted,
        Command,
        ButtonPress,
        Decision,
        StopRequest,
        Revoked,
        CheckDue,
        PostsWaiting,
        Restored,
        JobsReleased,
        Note,
        UnknownCommand,
    )
}
