"""The daemon's side of `agentbot chat`. With no terminal open nothing is delivered, so answers wait in the outbox."""

import asyncio
import contextlib
import hmac
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from loguru import logger

from agentbot.agent.runtime import Runtime
from agentbot.core.ids import MAIN, Account, Address
from agentbot.core.tasks import Changes, cancel
from agentbot.dispatch import owner_workspace
from agentbot.dispatch.channel_runner import ChannelRunner
from agentbot.dispatch.commands import MENU
from agentbot.dispatch.questions import show
from agentbot.store import conversations, history, inbox, jobs, outbox, questions
from agentbot.store.database import StoreError, Tx
from channels.base import ChannelError, Refused
from channels.messages import Part
from channels.terminal import door
from channels.terminal.base import PLACE
from channels.terminal.platform import FOLDER, LOCAL
from channels.terminal.shared import SharedTerminal
from channels.terminal.wire import Finish, Join, Listen, Peer, Request, Typed

_HERE = Address(SharedTerminal.name, PLACE.chat)
_ACCOUNT = Account.of(SharedTerminal.name, LOCAL)


class Terminals:
    def __init__(self, channel: SharedTerminal) -> None:
        self.channel, self.has_own = channel, channel.own is not None
        self._changes = Changes()  # a terminal has come or gone
        self._visits: set[asyncio.Task[None]] = set()

    async def serve(self, runtime: Runtime) -> None:
        """Returns when the daemon's own terminal has been left."""
        async with self._door(runtime):
            while True:
                change, reloaded = self._changes.next(), runtime.reloads.next()
                await owner_workspace.follow_owner(runtime, _ACCOUNT, _HERE, may_move=bool(self.channel.screens))
                if not self.channel.screens:
                    await asyncio.wait([change, reloaded], return_when=asyncio.FIRST_COMPLETED)
                elif await self._serve_while_open(runtime):
                    return

    async def _serve_while_open(self, runtime: Runtime) -> bool:
        runner, claim = ChannelRunner(self.channel), f"channel:{self.channel.name}"
        await runner.check()
        if not await runtime.db.claim(claim):
            with contextlib.suppress(ChannelError):
                text = "A terminal is open on another node of the cluster. This one takes over when that is left."
                await self.channel.send(PLACE.chat, Part(text))
        running, left = asyncio.create_task(runner.run(runtime)), asyncio.create_task(self._left(runtime, runner))
        try:
            for ended in (await asyncio.wait([running, left], return_when=asyncio.FIRST_COMPLETED))[0]:
                ended.result()
        finally:
            await cancel(running, left)
        runtime.db.release(claim)
        return self.has_own

    async def _left(self, runtime: Runtime, runner: ChannelRunner) -> None:
        """A person who leaves wants to go now. Input from a pipe is answered first."""
        hung_up = asyncio.create_task(runner.hung_up.wait())
        try:
            while self.channel.screens and not hung_up.done():
                change, reloaded = self._changes.next(), runtime.reloads.next()
                await owner_workspace.follow_owner(runtime, _ACCOUNT, _HERE, may_move=False)
                events: list[asyncio.Future[Any]] = [change, reloaded, hung_up]
                await asyncio.wait(events, return_when=asyncio.FIRST_COMPLETED)
        finally:
            hung_up.cancel()
        while self.channel.own and not self.channel.own.is_typed_in and await runtime.db.read(_has_any_work):
            await asyncio.sleep(0.05)

    @contextlib.asynccontextmanager
    async def _door(self, runtime: Runtime) -> AsyncIterator[None]:
        def arrive(key: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._visits.add(visit := asyncio.create_task(self._visit(runtime, Peer(reader, writer), key)))
            visit.add_done_callback(self._visits.discard)

        settings, stack, server = runtime.settings, contextlib.ExitStack(), None
        try:
            try:
                opening = door.opened(settings.data_dir / FOLDER, alone=not settings.database_url)
                listener, key = await asyncio.to_thread(stack.enter_context, opening)
                server = await asyncio.start_unix_server(partial(arrive, key), sock=listener.dup())
            except OSError as error:
                logger.warning("`agentbot chat` cannot join this bot: {}", error)
            yield
        finally:
            if server:
                server.close()
            await cancel(*self._visits)
            await asyncio.to_thread(stack.close)

    async def _visit(self, runtime: Runtime, peer: Peer, key: str) -> None:
        async def handle(request: Request, data: bytes) -> None:
            is_joined = peer.call in self.channel.screens
            try:
                match request:
                    case Join() if not is_joined and hmac.compare_digest(ascii(request.key), ascii(key)):
                        runtime.db.write_later(_ask_again)
                        joined.enter_context(self.channel.shown_on(peer.call, request.columns))
                        self._changes.notify()
                        await peer.call(Listen(MENU))
                    case Typed() if is_joined:
                        await self.channel.accept(request.updates)
                    case Finish() if is_joined:
                        while await runtime.db.read(_is_unanswered, request.since):
                            await asyncio.sleep(0.05)
                    case _:
                        raise Refused("the bot did not let this terminal in")
            except StoreError as why:
                raise Refused(str(why)) from None

        with contextlib.ExitStack() as joined:
            joined.callback(self._changes.notify)
            await peer.serve(handle)


def _ask_again(tx: Tx) -> None:
    """A question that an earlier terminal showed can be answered only with its buttons."""
    conversation = conversations.find(tx, _HERE)
    coming = {queued.message.text for queued in outbox.pending(tx, _HERE)}
    for question in questions.waiting(tx, conversation) if conversation else ():
        if question.text not in coming:
            show(tx, _HERE, question)


def _has_any_work(tx: Tx) -> bool:
    return bool(conversations.with_work(tx) or outbox.addresses(tx, _HERE.platform))


def _is_unanswered(tx: Tx, since: float) -> bool:
    """Older jobs do not count: one may watch a log for days."""
    if not (id := conversations.find(tx, _HERE)):
        return False
    return (
        any(entry.wakes for entry in inbox.pending(tx, id))
        or history.load(tx, id, MAIN).mid_turn
        or any((job.origin.sent_at or 0) >= since for job in jobs.unfinished(tx, id))
        or bool(outbox.addresses(tx, _HERE.platform))
    )
