"""The contract between a chat platform and whoever uses it."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

from channels.messages import Attachment, Button, Part, Place, Quote, Update

type Route = Callable[[Mapping[str, str], bytes], Awaitable[int]]  # from a POST's headers and body to its status
RESTORED = "restored"  # a mark that is set when the other marks have come back from a backup; its reader empties it


class ChannelError(Exception):
    """Its text is one line that is fit to show, and holds no token."""


class Misconfigured(ChannelError):
    """Only the operator can mend it, and the text says how: a rejected token, a second poller."""


class Unavailable(ChannelError):
    """A network or server fault. The same call may work later."""


class Unconfirmed(Unavailable):
    """The request went out and no answer came, so it may have worked, and the platform cannot recognise a repeat."""


class InternalError(ChannelError):
    """A fault in the channel's code or its library. The same call would meet it again."""


class RetryLater(ChannelError):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"flood limit: wait {seconds:g} s")
        self.seconds = seconds


class Refused(ChannelError):
    """The same call will never work: a blocked bot, a deleted chat or message, a file that is too large."""


@dataclass(frozen=True, slots=True)
class Rate:
    """At most `count` sends and edits in any `seconds`, among all chats that name the same `key`."""

    key: str
    count: int
    seconds: float
    of_edits: bool = False  # edits count against such limits, if there are any, and then against no others
    assumed: bool = False  # the server may allow more, so answers go until it objects, and only progress keeps to it
    per_button: int = 0  # the further sends that each button of a new message costs


@dataclass(frozen=True, slots=True)
class Identity:
    name: str
    link: str = ""  # opens a chat with the bot, or invites it to a server
    warnings: tuple[str, ...] = ()  # settings on the platform that limit the bot, each with its fix
    link_use: str = ""  # what to do with the link, if not simply to open it
    code_parameter: str = ""  # added to the link, with a code after it, it has the person's client send that code

    def pairing_link(self, code: str) -> str:
        return f"{self.link}{self.code_parameter}{code}" if self.code_parameter else self.link


class Sink(Protocol):
    """Where a channel hands over what it hears."""

    async def accept(self, updates: Sequence[Update], marks: Mapping[str, str] | None = None) -> None:
        """Store the updates, then the channel's own bookmarks, and drop repeated ids and edits that change nothing.

        It raises only while it cannot store. Then acknowledge nothing, and soon offer the same updates again together
        with any that have come since: it obeys a /stop among them even so.
        """

    async def marks(self) -> dict[str, str]:
        """The bookmarks stored so far."""

    async def admitted(self) -> list[str]:
        """The ids of the people who may write in private."""


@runtime_checkable
class FindsRepeats(Protocol):
    """A channel whose platform drops no repeated send, but lets it look for the first."""

    def inherit(self, nonces: Collection[str]) -> None:
        """An earlier process may have sent the messages whose nonces start with these."""


class Channel(Protocol):
    """Every call but `listen` makes one attempt and raises only ChannelError: the caller paces and retries."""

    name: str
    upload_limit: int  # bytes

    @property
    def routes(self) -> Mapping[str, Route]:
        """The paths at which the platform must be able to POST to this process."""

    @property
    def hearing(self) -> bool:
        """Whether `listen` has had a recent sign of life from the platform."""

    @property
    def caught_up(self) -> bool:
        """Whether `listen` has handed over what was sent before it began, as far as it can tell."""

    async def connect(self) -> Identity:
        """Check the token. Afterwards everything works, but that sending may need `listen` to have begun."""

    async def listen(self, sink: Sink, commands: Mapping[str, str]) -> None:
        """Publish the command menu (name to description) and feed the sink, in order, until cancelled.

        It mends network faults itself, and may be called again after it has raised or been cancelled.
        """

    async def close(self) -> None: ...

    def split(self, markdown: str) -> list[Part]:
        """Render Markdown as messages. The same text always gives the same parts."""

    def rates(self, chat: str) -> Sequence[Rate]:
        """The flood limits on a send to this chat, narrowest first."""

    async def send(
        self, chat: str, part: Part, buttons: Sequence[Button] = (), *, nonce: str = "", silent: bool = False
    ) -> str:
        """Return the new message's id. Where the platform can, it drops a second send with the same nonce."""

    async def edit(self, chat: str, message_id: str, part: Part, buttons: Sequence[Button] = ()) -> None:
        """Replace the text and the buttons. An edit that changes nothing is no error."""

    async def delete(self, chat: str, message_id: str) -> None: ...

    async def send_file(self, chat: str, name: str, data: bytes, *, nonce: str = "") -> None: ...

    async def typing(self, chat: str) -> None:
        """Show the typing sign once. It ends by itself within seconds."""

    async def download(self, attachment: Attachment, to: Path, limit: int) -> None:
        """Raises Refused for a file of more than `limit` bytes."""

    async def look_up(self, pointer: str) -> list[Quote]:
        """The messages behind one of `Message.pointers`, as far as its sender may read them."""

    async def private_chat(self, person_id: str) -> str:
        """The address of the bot's private chat with this person."""

    async def roles_of(self, place: Place, person_id: str) -> tuple[str, ...]:
        """The roles that a person has there now: none if they have left, or if the platform has no roles."""
