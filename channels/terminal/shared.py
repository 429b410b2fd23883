"""The terminal's one chat, shown in every terminal that is open: the daemon's own, and those that have joined."""

import asyncio
import contextlib
import uuid
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from channels.base import ChannelError, Sink, Unavailable
from channels.messages import Button, Part, Update
from channels.terminal.base import TerminalBase
from channels.terminal.wire import Delete, Edit, Request, Send, SendFile

if TYPE_CHECKING:
    from channels.terminal.channel import TerminalChannel

type Screen = Callable[[Request, bytes], Awaitable[None]]  # returns once it has shown it


class SharedTerminal(TerminalBase):
    def __init__(self, own: TerminalChannel | None = None) -> None:
        self.own = own
        self.screens: dict[Screen, int] = {}  # and their widths
        self._sink: Sink | None = None
        self._listening = asyncio.Event()
        if own:
            self.screens[own.show], self.columns = own.columns, own.columns

    @property
    def hearing(self) -> bool:
        return bool(self.screens)

    @contextlib.contextmanager
    def shown_on(self, screen: Screen, columns: int) -> Iterator[None]:
        self.screens[screen] = columns
        self.columns = min(self.screens.values())
        try:
            yield
        finally:
            del self.screens[screen]
            self.columns = min(self.screens.values(), default=self.columns)

    async def listen(self, sink: Sink, commands: Mapping[str, str]) -> None:
        """Returns when the daemon's own terminal has no more input."""
        self._sink = sink
        self._listening.set()
        try:
            await (self.own.listen(sink, commands) if self.own else asyncio.Future())
        finally:
            self._listening.clear()

    async def accept(self, updates: Sequence[Update]) -> None:
        """What was typed in a terminal that has joined."""
        await self._listening.wait()
        assert self._sink
        await self._sink.accept(updates)

    async def close(self) -> None:
        if self.own:
            await self.own.close()

    async def send(
        self, chat: str, part: Part, buttons: Sequence[Button] = (), *, nonce: str = "", silent: bool = False
    ) -> str:
        await self._show(Send(message_id := nonce or uuid.uuid4().hex, part, tuple(buttons), silent))
        return message_id

    async def edit(self, chat: str, message_id: str, part: Part, buttons: Sequence[Button] = ()) -> None:
        """A terminal that came too late for the status still gets the answer that takes its place."""
        missed = await self._show(Edit(message_id, part, tuple(buttons)))
        if buttons:
            return
        for screen in missed:
            with contextlib.suppress(ChannelError):
                await screen(Send(message_id, part, (), silent=False), b"")

    async def delete(self, chat: str, message_id: str) -> None:
        await self._show(Delete(message_id))

    async def send_file(self, chat: str, name: str, data: bytes, *, nonce: str = "") -> None:
        await self._show(SendFile(name), data)

    async def _show(self, request: Request, data: bytes = b"") -> list[Screen]:
        """It is delivered if any terminal has shown it. Returns those that have not."""
        errors: dict[Screen, ChannelError] = {}

        async def show_on(screen: Screen) -> None:
            try:
                await screen(request, data)
            except ChannelError as error:
                errors[screen] = error

        await asyncio.gather(*map(show_on, screens := list(self.screens)))
        if len(errors) < len(screens):
            return list(errors)
        lasting = (error for error in errors.values() if not isinstance(error, Unavailable))
        raise next(lasting, Unavailable("no terminal is open"))
