"""Where a channel hands over what it hears: checked, and stored in one step before it is acknowledged."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from loguru import logger

from agentbot.agent.chat import find_chat
from agentbot.agent.runtime import Runtime
from agentbot.core.ids import Account, Address, Rank
from agentbot.core.text import head_and_tail, redact
from agentbot.core.triggers import Command, Overheard, Speech, UnknownCommand, UserMessage
from agentbot.dispatch import access, control, edits, hooks, presses, sign_in
from agentbot.dispatch.commands import COMMANDS
from agentbot.dispatch.progress import STATUS_AFTER_S, Snapshot
from agentbot.store import audit, awaited, conversations, inbox, marks, names, outbox, people, questions, transcript
from agentbot.store.audit import Actor
from agentbot.store.database import StoreError, Tx
from agentbot.store.people import RoleHolder
from channels import faults
from channels.messages import Message, Moved, Post, Press, Update

INTERRUPT_TOPIC = "interrupt"  # for a /stop that could not be stored
_OVERHEARD_KEPT = 50
_OVERHEARD_CHARS = 4500  # of each; the transcript has all of it
_BATCH_UPDATES, _BATCH_CHARS = 25, 50_000  # in one transaction, so that other chats' queries get in between


class Intake:
    def __init__(self, runtime: Runtime, platform: str) -> None:
        self._db, self._settings, self._platform = runtime.db, runtime.settings, platform
        self._runtime = runtime
        self._scope = f"channel:{platform}"
        self._failure = ""

    async def marks(self) -> dict[str, str]:
        return await self._db.read(marks.in_scope, self._scope)

    async def admitted(self) -> list[str]:
        return await self._db.read(access.admitted, self._settings, self._platform)

    async def accept(self, updates: Sequence[Update], marks: Mapping[str, str] | None = None) -> None:
        waiting = [each for each in updates if not isinstance(each, Post) or self._is_named(each.sender.id)]
        if updates and not (waiting or marks):
            return
        try:
            waiting = [kept for each in waiting if (kept := await sign_in.screen(self._runtime, self._platform, each))]
            while (count := _batch_size(waiting)) < len(waiting):
                await self._write(waiting[:count], {})
                del waiting[:count]
            await self._write(waiting, marks or {})
        except StoreError as error:
            if self._failure != str(error):  # the channel offers them again each second
                logger.error("{}: nothing is acknowledged until it can be stored: {}", self._platform, error)
            self._failure = str(error)
            with contextlib.suppress(StoreError):
                await self._warn([update for update in waiting if isinstance(update, Message) and update.addressed])
            raise
        self._failure = ""

    def _is_named(self, bot: str) -> bool:
        return any(bot in chat.wake_on for chat in self._settings.chats.values())

    async def _write(self, updates: Sequence[Update], bookmarks: Mapping[str, str]) -> None:
        """A fault in the code would come again, so the update that meets it is given up."""
        try:
            await self._db.write(self._store, updates, bookmarks)
        except StoreError:
            raise
        except Exception as error:
            if len(updates) + bool(bookmarks) > 1:
                for update in updates:
                    await self._write([update], {})
                return await self._write([], bookmarks)
            faults.report(f"store an update from {self._platform}, which is given up", error)
            for update in updates:
                await self._db.write(self._apologise, update)

    def _apologise(self, tx: Tx, update: Update) -> None:
        if isinstance(update, Moved | Post) or (isinstance(update, Message) and not update.addressed):
            return
        try:
            if self._rank(tx, update):
                self._refuse(tx, update, "fault", "it met a fault in my code, which the log describes")
                if _stops_all(update):
                    tx.signal(INTERRUPT_TOPIC, str(conversations.find(tx, self._address(update)) or 0))
        except StoreError:
            raise
        except Exception as error:
            logger.error("{}: its sender cannot be told ({})", self._platform, type(error).__name__)

    def _store(self, tx: Tx, updates: Sequence[Update], bookmarks: Mapping[str, str]) -> None:
        for update in updates:
            match update:
                case Message():
                    self._message(tx, update)
                case Press():
                    presses.take(tx, self._settings, self._platform, update, self._rank(tx, update))
                case Post():
                    hooks.add_from_bot(tx, self._settings, self._platform, update)
                case Moved():
                    conversations.move(tx, self._platform, update.old, update.new)
        for conversation in {
            conversations.find(tx, self._address(u)) for u in updates if isinstance(u, Message) and not u.addressed
        }:
            if conversation:
                inbox.finish(tx, inbox.overheard(tx, conversation)[:-_OVERHEARD_KEPT])
        for name, value in bookmarks.items():
            marks.put(tx, self._scope, name, value)

    def _rank(self, tx: Tx, update: Message | Press) -> Rank:
        return access.rank_of(tx, self._settings, self._platform, update.place, update.sender)

    def _address(self, update: Message | Press) -> Address:
        return Address(self._platform, update.place.chat)

    def _account(self, update: Message | Press) -> Account:
        return Account.of(self._platform, update.sender.id)

    def _message(self, tx: Tx, message: Message) -> None:
        if not (rank := self._rank(tx, message)):
            self._turn_away(tx, message)
            return
        if message.unreadable:
            if message.addressed or marks.allow(
                tx, f"unreadable:{self._account(message)}:{message.place.chat}", 1, 600
            ):
                self._refuse(tx, message, "unreadable", message.unreadable)
            return
        if not (message.addressed or self._has_room_for_talk(tx, message)):
            return
        if not (news := edits.news_in(tx, self._platform, message)):
            return
        message = news
        conversation, source = self._conversation(tx, message), f"{self._platform}:{message.id}"
        names.note(tx, conversation, self._account(message), message)
        holder = RoleHolder(conversation, self._account(message))
        if rank is Rank.GUEST and message.sender.roles and people.add_role_holder(tx, holder):
            audit.record(tx, Actor(holder.account, conversation), "was admitted as a guest")
        is_command = message.command in COMMANDS
        if message.command != "stop" and self._is_over_limit(tx, conversation, message, is_command):
            return
        if is_command:
            self._command(tx, conversation, message, rank, source)
        elif question := self._question_replied_to(tx, conversation, message):
            control.decide(tx, question, message.text, Actor(self._account(message), conversation), source=source)
        else:
            self._speech(tx, conversation, message, rank, source)

    def _has_room_for_talk(self, tx: Tx, message: Message) -> bool:
        """Counted by the minute in which it was written, so that a backlog is no flood."""
        minute = f"talk:{self._address(message)}:{message.sent_at // 60:.0f}"
        return marks.allow(tx, minute, self._settings.limits.messages_per_minute, 120)

    def _turn_away(self, tx: Tx, message: Message) -> None:
        account, conversation = self._account(message), conversations.find(tx, self._address(message))
        chat = find_chat(tx, self._settings, conversation) if conversation else None
        if chat and access.depends_on_role(tx, self._settings, chat, account):
            control.lose_role(tx, RoleHolder(chat.id, account))
        if message.addressed:
            access.meet_stranger(tx, self._settings, self._platform, message)

    def _command(self, tx: Tx, conversation: int, message: Message, rank: Rank, source: str) -> None:
        command = Command(
            name=message.command,
            argument=message.argument,
            account=self._account(message),
            sender=message.sender.name,
            rank=rank,
            sent_at=message.sent_at,
        )
        if inbox.add(tx, conversation, command, source=source):  # its argument may be a code, or private words
            audit.record(tx, Actor(command.account, conversation), f"sent /{command.name}")
        if message.command == "new" and (message.argument or message.attachments):  # they open the new conversation
            first = replace(message, text=message.argument, command="")
            self._speech(tx, conversation, first, rank, f"{source}:text")

    def _speech(self, tx: Tx, conversation: int, message: Message, rank: Rank, source: str) -> None:
        text, room = (
            redact(message.text),
            self._settings.limits.message_chars if message.addressed else _OVERHEARD_CHARS,
        )
        kind: Callable[..., Speech] = UserMessage if message.addressed else Overheard
        if is_unknown := bool(message.command and message.addressed):
            kind = partial(UnknownCommand, word=message.command)
        speech = kind(
            account=self._account(message),
            name=message.sender.name,
            rank=rank,
            text=head_and_tail(text, room),
            sent_at=message.sent_at,
            age=message.age,
            attachments=message.attachments,
            quote=head_and_tail(redact(message.quote), room),
            quoted_from=message.quoted_from,
            forwarded_from=message.forwarded_from,
            edited=message.edited,
            more_within=message.more_within,
            pointers=message.pointers,
            bot_name=message.bot_name,
            incomplete=message.incomplete,
        )
        if inbox.add(tx, conversation, speech, source=source) and not is_unknown:  # else once it is for the model
            notes = [f"(forwarded from {message.forwarded_from})"] if message.forwarded_from else []
            notes += [f"(file: {file.name})" for file in message.attachments if not (file.voice or file.quoted)]
            line = " ".join([*notes, text])
            transcript.add(tx, conversation, speech.account, speech.name, speech.sent_at, line)
            if message.incomplete and message.addressed:
                outbox.add(tx, self._address(message), "⚠️ I could read only the plain words of your message.")

    def _question_replied_to(self, tx: Tx, conversation: int, message: Message) -> questions.Question | None:
        words = message.argument if message.command else message.text  # a lone "/stpo" is no answer
        waiting = questions.waiting(tx, conversation) if message.reply_to and words else []
        return next((question for question in waiting if message.reply_to in question.message_ids), None)

    def _conversation(self, tx: Tx, message: Message) -> int:
        place = message.place
        if found := conversations.find(tx, self._address(message)):
            return found
        created = conversations.create(tx, self._platform, place, message.sender.id)
        awaited.settle(tx)
        if place.parent and (parent := conversations.find(tx, Address(self._platform, place.parent))):
            for entry in inbox.overheard(tx, parent):  # a new thread knows the talk that it grew out of
                inbox.add(tx, created, entry.trigger)
        return created

    def _is_over_limit(self, tx: Tx, conversation: int, message: Message, is_command: bool) -> bool:
        """If so, the sender is told."""
        limits, load = self._settings.limits, inbox.load_on(tx, conversation)
        if len(message.text) > limits.message_chars:
            limit, why = "size", f"it has more than {limits.message_chars:,} characters. Send it as a file"
        elif load.last_minute >= limits.messages_per_minute:
            limit = "rate"
            why = f"the limit is {limits.messages_per_minute} messages a minute. Send it, and any after it, again later"
        elif load.waiting >= limits.waiting_messages and not is_command:
            limit = "queue"
            why = (
                f"{load.waiting} messages are already waiting. Send it, and any after it, again when they are answered"
            )
        else:
            return False
        if message.addressed:
            self._refuse(tx, message, limit, why)
        return True

    def _refuse(self, tx: Tx, update: Message | Press, cause: str, why: str) -> None:
        here = self._address(update)
        if marks.allow(tx, f"refusal:{here}:{cause}", 1 if cause in ("rate", "queue") else 10, 10):
            outbox.add(tx, here, f"⚠️ I did not take your message: {why}.")

    async def _warn(self, messages: list[Message]) -> None:
        """With a full disk, say so in passing, and still obey /stop: a job may be what fills it."""
        # One of a kind from each sender is enough, however many wait.
        for message in {(m.place.chat, m.sender.id, _stops_all(m)): m for m in messages}.values():
            if await self._db.read(self._rank, message):
                text = "I cannot store your message; the disk may be full. I will answer once I can"
                Snapshot(message.place.chat, message.age + STATUS_AFTER_S, text).publish(self._db, self._platform)
                if _stops_all(message):
                    conversation = await self._db.read(conversations.find, self._address(message))
                    self._db.publish(INTERRUPT_TOPIC, str(conversation or 0))


def _batch_size(updates: Sequence[Update]) -> int:
    """How many of the first go in one transaction. Each waits for the disk, and long texts take long to index."""
    chars = 0
    for count, update in enumerate(updates[:_BATCH_UPDATES], 1):
        chars += len(update.text) if isinstance(update, Message | Post) else 0
        if chars >= _BATCH_CHARS:
            return count
    return min(len(updates), _BATCH_UPDATES)


def _stops_all(update: Update) -> bool:
    return isinstance(update, Message) and update.command == "stop" and "job_" not in update.argument
