"""Turns Telegram's updates into the channel's. It reads their JSON, which has fields that the library lacks."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from channels import faults
from channels.clock import PlatformClock
from channels.listening import Recent
from channels.messages import Attachment, Message, Moved, Original, Person, Place, Press, Update, parse_command
from channels.reading import PASTE_WAIT, edit_id, encodable, without_address
from channels.telegram import content
from channels.telegram.formatting import Json

KINDS = ("message", "edited_message", "callback_query")
ALBUM_WAIT = 0.7
NEAR_LIMIT = 3500  # clients cut a long paste at the last good break before 4096


class _Replied(NamedTuple):
    text: str = ""
    author: str = ""  # empty for the bot
    files: tuple[Attachment, ...] = ()
    id: str = ""


class Reader:
    def __init__(self, me: Json, clock: PlatformClock) -> None:
        self._me, self._name, self._clock = me, f"@{me['username']}", clock
        # Only one part of an album or a paste carries the mention.
        self._albums: Recent[str, bool] = Recent()
        self._pastes: Recent[tuple[str, str], float] = Recent()

    async def read(self, batch: Sequence[Any]) -> list[Update]:
        heard: list[tuple[Update | None, str]] = []  # each with its album
        for raw in batch:
            if heard:
                await asyncio.sleep(0)  # a hundred large messages would hold up every chat
            try:
                message = raw.get("message") or raw.get("edited_message") or {}
                heard.append((self._update(raw), message.get("media_group_id", "")))
            except Exception as error:
                faults.report("read a Telegram update in full", error)
                with suppress(Exception):  # nothing says who sent it
                    heard.append((self._salvage(raw["message"]), ""))
        return [
            replace(update, addressed=True) if isinstance(update, Message) and album in self._albums else update
            for update, album in heard
            if update
        ]

    def _update(self, update: Json) -> Update | None:
        if (query := update.get("callback_query")) and "message" in query and "data" in query:
            on = query["message"]
            return Press(query["id"], _place(on), _sender(query), query["data"], str(on["message_id"]))
        message = update.get("message") or update.get("edited_message")
        if not message:
            return None
        if new := message.get("migrate_to_chat_id"):
            return Moved(str(message["chat"]["id"]), str(new))
        if old := message.get("migrate_from_chat_id"):  # whichever of the two notices comes first counts
            return Moved(str(old), str(message["chat"]["id"]))
        is_bot = "sender_chat" not in message and message["from"]["is_bot"]
        return None if is_bot or content.notice(message) else self._message(message, "edited_message" in update)

    def _message(self, message: Json, edited: bool) -> Message | None:
        place, sender, origin = _place(message), _sender(message), _origin(message.get("forward_origin"))
        # A command's argument is often pasted from code, and must arrive bare.
        said = content.read(message, self._me, styled=not self._command(message, content.plain_words(message)))
        mentioned = said.mentions_me and not origin
        words = without_address(said.words, self._name) if mentioned else said.words
        text, command = "\n".join(filter(None, (words, said.described))), self._command(message, words)
        # A live location, a poll and a checklist are edited all the time.
        if command is None or not (words or said.files or (text and not edited)):
            return None
        command, replied = "" if edited else command, self._replied(message)
        sent_at = float((edited and message.get("edit_date")) or message["date"])
        addressed = (
            place.private
            or bool(command)
            or mentioned
            or bool(replied.id and not replied.author)
            or 0 <= sent_at - self._pastes.get((place.chat, sender.id), 0) <= PASTE_WAIT + 1  # dates are whole seconds
        )
        pasted = not edited and len(message.get("text", "")) >= NEAR_LIMIT
        if pasted and addressed:
            self._pastes[place.chat, sender.id] = sent_at
        if (album := message.get("media_group_id")) and addressed:
            self._albums[album] = True
        return Message(
            edit_id(_id(message), text, sent_at) if edited else _id(message),
            place,
            sender,
            text,
            sent_at,
            addressed=addressed,
            command=command,
            attachments=(*(file.passed_on() if origin else file for file in said.files), *replied.files),
            age=self._clock.age(sent_at),
            reply_to=replied.id,
            quote=replied.text,
            quoted_from=replied.author,
            forwarded_from=origin,
            edit_of=Original(_id(message), message["date"]) if edited else None,
            more_within=PASTE_WAIT if pasted else ALBUM_WAIT if album and not edited else 0.0,
            bot_name=self._name if said.mentions_me and self._name in words else "",
        )

    def _salvage(self, message: Json) -> Message | None:
        place, origin = _place(message), "an unknown source" if "forward_origin" in message else ""
        words = content.plain_words(message)
        command = self._command(message, words)
        if command is None or ("sender_chat" not in message and message["from"]["is_bot"]):
            return None
        addressed = place.private or bool(command) or (not origin and self._name.lower() in words.lower().split())
        sent = Message(_id(message), place, _sender(message), words, float(message["date"]), addressed, command)
        return replace(sent, forwarded_from=origin, incomplete=True)

    def _command(self, message: Json, words: str) -> str | None:
        if "forward_origin" in message or "via_bot" in message:
            return ""
        return parse_command(without_address(words, self._name), self._me["username"])

    def _replied(self, message: Json) -> _Replied:
        replied = message.get("reply_to_message")
        # In a topic, a message that replies to nothing points at the topic's opening notice.
        if replied and "forum_topic_created" not in replied:
            id_, is_mine = str(replied["message_id"]), replied.get("from", {}).get("id") == self._me["id"]
            author = "" if is_mine else _sender(replied).name
            if origin := _origin(replied.get("forward_origin")):
                author = f"{origin}, forwarded by {author or 'you'}"
        elif replied := message.get("external_reply"):  # Telegram gives its files, and of its text only the quote
            id_, author = "", _origin(replied["origin"])
        elif story := message.get("reply_to_story"):
            id_, author, replied = "", _title(story["chat"]), {"story": story}
        else:
            return _Replied()
        said = content.read(replied, self._me)
        whole = "\n".join(filter(None, (said.words, said.described))) or " ".join(f"[{f.name}]" for f in said.files)
        files = tuple(file.passed_on(quoted=True) for file in said.files) if author else ()
        return _Replied(
            _chosen_part(message, replied) or whole or "[a message that the bot cannot see]", author, files, id_
        )


def _chosen_part(message: Json, replied: Json) -> str:
    """The words, the task or the poll's option that the sender picked out."""
    task, option = message.get("reply_to_checklist_task_id"), message.get("reply_to_poll_option_id", "")
    parts = [message["quote"]] if "quote" in message else []
    parts += [each for each in replied.get("checklist", {}).get("tasks", ()) if each["id"] == task]
    parts += [each for each in replied.get("poll", {}).get("options", ()) if each.get("persistent_id") == option]
    return encodable(parts[0]["text"]) if parts else ""


def _id(message: Json) -> str:
    """Message ids start again under a new bot, so the date is part of ours."""
    return f"{message['chat']['id']}:{message['message_id']}:{message['date']}"


def _place(message: Json) -> Place:
    chat = str(message["chat"]["id"])
    space = "" if message["chat"]["type"] == "private" else chat
    title = encodable(message["chat"].get("title", ""))
    if message.get("is_topic_message") and (thread := message.get("message_thread_id")):
        # Only a message that replies to nothing names its topic.
        topic = encodable(message.get("reply_to_message", {}).get("forum_topic_created", {}).get("name", ""))
        title = f"{title} › {topic}" if title and topic else ""
        return Place(f"{chat}:{thread}", space, (f"{chat}:{thread}", chat), title=title)
    return Place(chat, space, (chat,), title=title)


def _sender(message: Json) -> Person:
    """Whoever writes as a group or a channel has its id, since `from` is then an account that all of them share."""
    if chat := message.get("sender_chat"):
        role = message.get("author_signature") or ("anonymous admin" if chat["id"] == message["chat"]["id"] else "")
        return Person(str(chat["id"]), _signed(_title(chat), role))
    user = message.get("from", {})
    return Person(str(user.get("id")), content.full_name(user) or "someone")


def _origin(origin: Json | None) -> str:
    if not origin:
        return ""
    source = origin.get("sender_user") or origin.get("sender_chat") or origin.get("chat") or {}
    return _signed(origin.get("sender_user_name") or _title(source), origin.get("author_signature", ""))


def _title(chat: Json) -> str:
    return encodable(chat.get("title", "")) or content.full_name(chat) or "an unknown source"


def _signed(name: str, signature: str) -> str:
    return encodable(f"{name} ({signature})" if signature else name)
