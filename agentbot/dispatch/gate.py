"""Where a channel hands over what it hears: checked, and stored in one step before it is acknowledged."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from loguru import logger

from agentbot.chat import Rank
from agentbot.dispatch import access
from agentbot.dispatch.commands import COMMANDS, OWNERS_PRESSES, PRESSES
from agentbot.dispatch.orders import Order
from agentbot.dispatch.progress import STATUS_AFTER_S, Snapshot
from agentbot.dispatch.questions import QUESTION_SIGN
from agentbot.errors import Fault
from agentbot.services import Services
from agentbot.store import conversations, inbox, marks, outbox, transcript
from agentbot.store.database import StoreError, Tx
from agentbot.text import redact
from channels.messages import Message, Moved, Press, Update

BRAKE = "brake"  # a /stop that could not be stored
_CONTEXT_KEPT = 50


class Gate:
    def __init__(self, services: Services, channel: str) -> None:
        self._db, self._settings, self._channel = services.db, services.settings, channel
        self._scope = f"channel:{channel}"

    async def marks(self) -> dict[str, str]:
        return await self._db.read(marks.in_scope, self._scope)

    async def accept(self, updates: Sequence[Update], marks: Mapping[str, str] | None = None) -> None:
        try:
            await self._db.write(self._store, updates, marks or {})
        except StoreError as error:
            logger.error("{}: nothing was acknowledged: {}", self._channel, error)
            with contextlib.suppress(StoreError):
                await self._warn([update for update in updates if isinstance(update, Message) and update.addressed])
            raise

    def _store(self, tx: Tx, updates: Sequence[Update], bookmarks: Mapping[str, str]) -> None:
        for update in updates:
            match update:
                case Message():
                    self._message(tx, update)
                case Press():
                    self._press(tx, update)
                case Moved():
                    conversations.move(tx, self._channel, update.old, update.new)
        for name, value in bookmarks.items():
            marks.put(tx, self._scope, name, value)

    def _rank(self, tx: Tx, update: Message | Press) -> Rank:
        return access.rank_of(tx, self._settings, self._channel, update.place, update.sender)

    def _message(self, tx: Tx, message: Message) -> None:
        if not (rank := self._rank(tx, message)):
            if message.addressed:
                access.meet_stranger(tx, self._settings, self._channel, message)
            return
        conversation, source = self._conversation(tx, message), f"{self._channel}:{message.id}"
        command, argument = message.command, message.argument
        if message.quote.startswith(QUESTION_SIGN) and not command and marks.get(tx, "question", str(conversation)):
            command, argument = "answer", message.text
        # "/tmp is full" is for the model, but a lone "/stpo" is not.
        is_command = command in COMMANDS or (command and not argument and not message.attachments)
        if command != "stop" and self._refused(tx, conversation, message, bool(is_command)):
            return
        if is_command:
            inbox.add(tx, conversation, "command", self._order(message, rank, command, argument), source=source)
            return
        account, text = f"{self._channel}:{message.sender.id}", redact(message.text)
        extras = ("attachments", "quote", "quoted_from", "forwarded_from", "edited", "more_within")
        body = {"account": account, "name": message.sender.name, "rank": rank, "text": text, "sent_at": message.sent_at}
        fields = asdict(message) | {"quote": redact(message.quote)}
        body |= {name: fields[name] for name in extras if fields[name]}
        if inbox.add(
            tx,
            conversation,
            "message" if message.addressed else "context",
            body,
            source=source,
            wakes=message.addressed,
        ):
            notes = [f"(forwarded from {message.forwarded_from})"] if message.forwarded_from else []
            notes += [f"(file: {file.name})" for file in message.attachments if not file.voice]
            transcript.add(tx, conversation, account, message.sender.name, message.sent_at, " ".join([*notes, text]))
        if not message.addressed:
            inbox.trim_context(tx, conversation, _CONTEXT_KEPT)

    def _conversation(self, tx: Tx, message: Message) -> int:
        place = message.place
        if found := conversations.find(tx, self._channel, place.chat):
            return found
        created = conversations.create(tx, self._channel, place, message.sender.id)
        if place.parent and (parent := conversations.find(tx, self._channel, place.parent)):
            for entry in inbox.pending(tx, parent):  # a new thread knows the talk that it grew out of
                if entry.kind == "context":
                    inbox.add(tx, created, "context", entry.body, wakes=False)
        return created

    def _refused(self, tx: Tx, conversation: int, message: Message, is_command: bool) -> bool:
        limits, times = self._settings.limits, 1
        recent, waiting = inbox.load_on(tx, conversation)
        if len(message.text) > limits.message_chars:
            why, times = f"it has more than {limits.message_chars:,} characters. Send it as a file", 10
        elif recent >= limits.messages_per_minute:
            why = f"the limit is {limits.messages_per_minute} messages a minute. Send it, and any after it, again later"
        elif waiting >= limits.waiting_messages and not is_command:
            why = f"{waiting} messages are already waiting. Send it, and any after it, again when they are answered"
        else:
            return False
        if message.addressed and marks.allow(tx, f"refusal:{conversation}:{why[:5]}", times, 10):
            outbox.add(tx, self._channel, message.place.chat, f"⚠️ I did not take your message: {why}.")
        return True

    def _press(self, tx: Tx, press: Press) -> None:
        """A button's data is `verb:conversation:argument`. A client can forge it, so it grants nothing."""
        verb, target, argument = (*press.data.split(":", 2), "", "")[:3]
        if not (rank := self._rank(tx, press)):
            return
        here = (self._channel, press.place.chat)
        if verb in (*OWNERS_PRESSES, "admit", "deny") and rank is not Rank.OWNER:
            if marks.allow(tx, f"not-owner:{press.place.chat}", 1, 10):
                outbox.add(tx, *here, "Only an owner can decide that.")
        elif verb in ("admit", "deny"):
            try:
                text = access.decide(tx, self._settings, argument, verb == "admit")
            except Fault as why:
                text = str(why)
            outbox.add(tx, *here, text, edits=press.message_id)
        elif verb in PRESSES and target.isascii() and target.isdecimal() and len(target) < 18:
            own = int(target) == conversations.find(tx, *here)
            if own or (verb in OWNERS_PRESSES and conversations.load(tx, int(target))):
                order = self._order(press, rank, verb, argument)
                inbox.add(tx, int(target), "press", order, source=f"{self._channel}:press:{press.id}")

    def _order(self, update: Message | Press, rank: Rank, name: str, argument: str) -> dict[str, Any]:
        sent_at, message_id = (update.sent_at, "") if isinstance(update, Message) else (time.time(), update.message_id)
        who = f"{self._channel}:{update.sender.id}", update.sender.name, rank
        return asdict(Order(name, argument, *who, sent_at, self._channel, update.place.chat, message_id))

    async def _warn(self, messages: list[Message]) -> None:
        """With a full disk, say so in passing, and still obey /stop: a job may be what fills it."""
        for message in messages:
            if await self._db.read(self._rank, message):
                text = "I cannot store your message; the disk may be full. I will answer once I can"
                Snapshot(message.place.chat, min(message.sent_at, time.time() - STATUS_AFTER_S), text).publish(
                    self._db, self._channel
                )
                if message.command == "stop" and not message.argument:
                    self._db.publish(
                        BRAKE, str(await self._db.read(conversations.find, self._channel, message.place.chat) or 0)
                    )
