"""What one Matrix event holds, as words and files. Any member can put anything in any field."""

import html
import json
import re
from typing import Any
from urllib.parse import unquote

from channels.matrix.api import Json
from channels.messages import Attachment
from channels.reading import encodable, is_audio

POLLS = ("org.matrix.msc3381.poll.start", "m.poll.start")
SPOKEN = ("m.room.message", "m.sticker", *POLLS)
_QUOTED = re.compile(r"\A> (?:\* )?<@.*\n(?:>.*\n)*\n")  # older clients put what is replied to first
_PILL = re.compile(r"""<a href=["']https://matrix\.to/#/([^"'?]{1,800})[^>]{0,300}>([^<]{1,300})</a>""")


def at(value: Any, *path: str) -> Any:
    for step in path:
        value = value.get(step) if isinstance(value, dict) else None
    return value


def text_at(value: Any, *path: str) -> str:
    return encodable(found) if isinstance(found := at(value, *path), str) else ""


def related(content: Json, kind: str) -> str:
    """The event to which it has this relation."""
    return text_at(content, "m.relates_to", "event_id") if at(content, "m.relates_to", "rel_type") == kind else ""


def replied_to(content: Json) -> str:
    """In a thread, clients add a reply that only those without threads should show."""
    is_meant = not at(content, "m.relates_to", "is_falling_back")
    return text_at(content, "m.relates_to", "m.in_reply_to", "event_id") if is_meant else ""


def words(content: Json) -> str:
    body = text_at(content, "body") or text_at(content, "org.matrix.msc1767.text")
    body = _QUOTED.sub("", body) if at(content, "m.relates_to", "m.in_reply_to") else body
    if "url" in content or "file" in content:
        if "msgtype" not in content:
            return f"[sticker {body}]"
        return body if text_at(content, "filename") not in ("", body) else ""
    match content.get("msgtype"):
        case "m.emote":
            return f"*{body}*"
        case "m.location":
            return f"[location: {text_at(content, 'geo_uri')}] {body}"
        case "m.key.verification.request":
            return ""
    return f"[poll: {body}]" if content.keys() & POLLS else body


def files(content: Json) -> tuple[Attachment, ...]:
    if not (url := text_at(content, "file", "url") or text_at(content, "url")):
        return ()
    keys = [text_at(content, "file", *path) for path in (("key", "k"), ("hashes", "sha256"), ("iv",))]
    name, size = text_at(content, "filename") or text_at(content, "body") or "file", at(content, "info", "size")
    voice = "org.matrix.msc3245.voice" in content
    audio = not voice and (content.get("msgtype") == "m.audio" or is_audio(name, text_at(content, "info", "mimetype")))
    ref = json.dumps([url, *keys] if "file" in content else [url])
    return (Attachment(ref, name, size if isinstance(size, int) else None, voice, audio),)


def with_mention(text: str, content: Json, me: str, name: str, shown_as: str) -> tuple[str, bool]:
    """The text with `name` for each way in which clients write a mention of the bot, and whether it has one."""
    markup = text_at(content, "formatted_body").rpartition("</mx-reply>")[2]
    pills = [html.unescape(label) for user, label in _PILL.findall(markup) if unquote(user) == me]
    listed = isinstance(users := at(content, "m.mentions", "user_ids"), list) and me in users
    ids = rf"\[[^\[\]]{{1,300}}\]\(https://matrix\.to/#/(?:@|%40){re.escape(me[1:]).replace(':', '(?::|%3A)')}\)"
    text, count = re.subn(rf"{ids}|{re.escape(me)}(?![\w-]|[.:]\w)", lambda _: name, text)
    if not count:
        called = "|".join(re.escape(each) for each in (name, name[1:], shown_as) if each)
        forms = [rf"(?<![\w@]){re.escape(label)}(?!\w)" for label in pills[:1]]
        forms += [rf"\A(?:{called})(?=[:,]\s)|\A{re.escape(name)}(?=\s)"]  # typed, in a client without pills
        text, count = re.subn("|".join(forms), lambda _: name, text, count=1, flags=re.IGNORECASE)
    return text, bool(count or pills or listed)
