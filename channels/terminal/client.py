"""A terminal that has joined a daemon in another process. It outlasts the daemon's restarts."""

import asyncio
import contextlib
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from channels.base import ChannelError, Refused, Unavailable
from channels.messages import Message, Part, Press, Update
from channels.terminal import door
from channels.terminal.base import PLACE
from channels.terminal.channel import Closed, TerminalChannel
from channels.terminal.wire import Finish, Join, Listen, Peer, Request, Typed

PIPE_WAITS_S = 30.0  # for a daemon that has gone; a person waits as long as they like
_LAST_WORDS_S = 2
_JOINED = "Joined the running bot. Leaving stops nothing, and answers wait for your return."
_GONE, _BACK = "The bot has stopped, or is restarting. Waiting for it to come back.", "The bot is back."
_MEANWHILE = "What you type is sent then, and Ctrl-D leaves."


class Client:
    """To its terminal it is the `Sink`."""

    def __init__(self, terminal: TerminalChannel, folder: Path) -> None:
        self._terminal, self._folder = terminal, folder
        self._peer: Peer | None = None
        self._gave_up = False
        self._commands: dict[str, str] = {}
        self._welcomed, self._closed = asyncio.Event(), asyncio.Event()

    async def run(self, found: door.Door) -> None:
        """Until the person leaves, or a pipe has its answers. Raises ChannelError."""
        parts = (self._stay_joined(found), self._talk(), self._leave(), self._closed.wait())
        tasks = [asyncio.create_task(part) for part in parts]
        try:
            for ended in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
                ended.result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        if unsent := len(self._terminal.unstored):
            raise Unavailable(f"the bot did not take your last {unsent} message(s); send them again when it runs")
        if self._gave_up:
            raise Unavailable("the bot has not come back; its answers will wait for the next `agentbot chat`")

    async def accept(self, updates: Sequence[Update], marks: Mapping[str, str] | None = None) -> None:
        await self._call(Typed([update for update in updates if isinstance(update, Message | Press)]))

    async def marks(self) -> dict[str, str]:
        return {}

    async def admitted(self) -> list[str]:
        return []

    async def _call(self, request: Request) -> None:
        if not self._peer:
            raise Unavailable("the bot is not running")
        await self._peer.call(request)

    async def _talk(self) -> None:
        since = time.time()
        await self._welcomed.wait()
        await self._terminal.listen(self, self._commands)
        while not self._terminal.is_typed_in:
            with contextlib.suppress(ChannelError):
                await self._call(Finish(since))
                return
            await asyncio.sleep(0.25)

    async def _leave(self) -> None:
        """A person can leave even though the daemon takes nothing."""
        await (self._terminal.ended.wait() if self._terminal.is_typed_in else asyncio.Future())
        await asyncio.sleep(_LAST_WORDS_S if self._peer else 0)

    async def _stay_joined(self, found: door.Door | None) -> None:
        """Returns when a pipe has waited long enough."""
        lost_at, is_typed_in = 0.0, self._terminal.is_typed_in
        greeting = _JOINED if is_typed_in else ""
        while is_typed_in or not lost_at or time.monotonic() < lost_at + PIPE_WAITS_S:
            if found:
                await self._session(found, _BACK if lost_at else greeting)
            if self._peer or not lost_at:
                self._peer, lost_at = None, time.monotonic()
                await self._terminal.close()
                await self._tell(f"{_GONE} {_MEANWHILE}" if is_typed_in else _GONE)
            await asyncio.sleep(0.25)
            found = await asyncio.to_thread(door.find, self._folder)
        self._gave_up = True

    async def _session(self, found: door.Door, greeting: str) -> None:
        peer = Peer(*await asyncio.open_unix_connection(sock=found.socket))

        async def handle(request: Request, data: bytes) -> None:
            if isinstance(request, Listen):
                self._peer, self._commands = peer, request.commands
                await self._tell(greeting)
                self._welcomed.set()
                return
            try:
                await self._terminal.show(request, data)
            except Closed:  # with no answer, the daemon keeps it for the next terminal
                peer.close()
                self._closed.set()

        serving = asyncio.create_task(peer.serve(handle))
        try:
            with contextlib.suppress(Unavailable):
                await peer.call(Join(found.key, self._terminal.columns))
            await serving
        finally:
            serving.cancel()

    async def _tell(self, text: str) -> None:
        """A pipe's output holds only what the chat says."""
        with contextlib.suppress(Refused, OSError):
            if self._terminal.is_typed_in:
                await self._terminal.send(PLACE.chat, Part(text))
            elif text:
                await asyncio.to_thread(print, text, file=sys.stderr)
