"""What comes in from a chat platform and what goes out to it."""

import re
from dataclasses import dataclass, field, replace

BUTTON_DATA_LIMIT = 64
_COMMAND = re.compile(r"[/!]([A-Za-z][A-Za-z0-9_-]*)(?:@(\w+))?(?=\s|$)")


@dataclass(frozen=True, slots=True)
class Person:
    id: str
    name: str
    roles: tuple[str, ...] = ()
    outsider: bool = False  # from another organisation, so an open chat does not admit them


@dataclass(frozen=True, slots=True)
class Place:
    """One conversation: a chat, a forum topic or a thread."""

    chat: str  # the address that replies go to; only its channel can read it
    space: str = ""  # id of the group, channel or private thread whose members share files; empty in a private chat
    within: tuple[str, ...] = ()  # ids that a config may name it by, narrowest first: thread, channel, server
    parent: str = ""  # the chat whose recent talk a new conversation here should know
    title: str = field(default="", compare=False)  # what its members call a group, channel or thread, if known

    @property
    def private(self) -> bool:
        return not self.space


@dataclass(frozen=True, slots=True)
class Attachment:
    """A reference to a file that has not been downloaded."""

    ref: str  # only its channel can read it; holds no token
    name: str  # as the sender gave it, so not safe as a path
    size: int | None = None
    voice: bool = False  # its sender speaks in it: a voice note or a video note
    audio: bool = False  # any other recording
    quoted: bool = False  # it belongs to a message that the sender replies to or points at

    def passed_on(self, quoted: bool = False) -> Attachment:
        """In a forward or a quote, a voice is not the sender's."""
        return replace(self, voice=False, audio=self.voice or self.audio, quoted=quoted)


@dataclass(frozen=True, slots=True)
class Quote:
    """Another message that a message points at."""

    relation: str  # such as "linked to"
    author: str  # empty for the bot
    text: str
    attachments: tuple[Attachment, ...] = ()


@dataclass(frozen=True, slots=True)
class Original:
    """The message that an edit changes."""

    id: str
    sent_at: float


@dataclass(frozen=True, slots=True)
class Message:
    id: str  # unique in its channel, and the same if the platform delivers it again; each edit has its own
    place: Place
    sender: Person
    text: str  # less a mention of the bot at its start
    sent_at: float  # by the platform's clock
    addressed: bool = True  # false for talk in a group that is not meant for the bot
    command: str = ""  # in lower case, when the text starts with a /command for this bot; never on an edit or forward
    attachments: tuple[Attachment, ...] = ()
    age: float = 0.0  # seconds that it had waited at the platform, as during downtime
    reply_to: str = ""  # the id of the message that it replies to, as `send` returned it
    quote: str = ""  # the text that it replies to
    quoted_from: str = ""  # who wrote that, unless it was the bot
    forwarded_from: str = ""
    edit_of: Original | None = None
    more_within: float = 0.0  # seconds in which another part may follow: an album, or a paste that the client split
    pointers: tuple[str, ...] = ()  # to other messages, which `Channel.look_up` fetches
    bot_name: str = ""  # what the text calls the bot, if it does
    incomplete: bool = False  # reading it failed, and only its plain words are here
    unreadable: str = ""  # why none of it can be read, in words for its sender

    @property
    def edited(self) -> bool:
        return self.edit_of is not None

    @property
    def argument(self) -> str:
        """What follows the command."""
        return "".join(self.text.split(maxsplit=1)[1:]).strip()


@dataclass(frozen=True, slots=True)
class Press:
    """A button was pressed."""

    id: str
    place: Place
    sender: Person
    data: str
    message_id: str


@dataclass(frozen=True, slots=True)
class Moved:
    """A group got a new id."""

    old: str
    new: str


@dataclass(frozen=True, slots=True)
class Post:
    """What another bot or a webhook wrote in a group."""

    id: str
    place: Place
    sender: Person
    text: str


Update = Message | Press | Moved | Post


@dataclass(frozen=True, slots=True)
class Button:
    label: str
    data: str  # ASCII, of at most BUTTON_DATA_LIMIT characters
    stops: bool = False  # it ends the work in progress, so a platform's own Stop button may press it
    skips: bool = False  # it declines a question that wants words, so a reply to its message is the answer


@dataclass(frozen=True, slots=True)
class Span:
    """Formatting over a range of text, in UTF-16 units, as Telegram takes it."""

    kind: str
    offset: int
    length: int
    url: str | None = None
    language: str | None = None


@dataclass(frozen=True, slots=True)
class Part:
    """Rendered text that fits in one message."""

    text: str
    spans: tuple[Span, ...] = ()
    html: str = ""  # the same text with its formatting, for a platform that takes both


def parse_command(text: str, bot_name: str, signs: str = "/") -> str | None:
    """The command that the text starts with: "" if there is none, and None if it is another bot's.

    Where the clients keep the slash for themselves, `signs` is "/!".
    """
    found = _COMMAND.match(text.lstrip())
    if not found or found[0][0] not in signs:
        return ""
    return found[1].lower() if not found[2] or found[2].lower() == bot_name.lower() else None
