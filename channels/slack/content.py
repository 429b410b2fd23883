"""What a Slack message says, in plain words, and its files."""

import html
import re
from collections.abc import Iterator
from typing import Any

from channels.messages import Attachment, Quote
from channels.reading import encodable, is_audio, moment
from channels.slack.api import Json
from channels.slack.directory import Directory

_MAX_NAMES = 10  # that are looked up for one message
_SPOKEN = (None, "file_share", "thread_broadcast", "me_message")  # any other subtype is one of Slack's notices
_CONTROL = re.compile(r"<([^<>|]*)(?:\|([^<>]*))?>|&(?:amp|lt|gt);")
_NAMED = re.compile(r"<[@#]([UWCG][A-Z0-9]+)")
_CARD_KEYS = ("pretext", "title", "text", "value", "fields", "blocks", "elements", "rows")


def is_automatic(message: Json) -> bool:
    """What a person posts through an app with their own token has a `bot_id` too, and is not their word either."""
    return bool(message.get("bot_id")) or message.get("subtype") == "bot_message" or message.get("user") == "USLACKBOT"


def is_spoken(message: Json) -> bool:
    return "user" in message and message.get("subtype") in _SPOKEN and not is_automatic(message)


def ids_in(message: Json) -> list[str]:
    """What must be looked up to read it. A shared channel's events name their files by id alone."""
    hidden = [file["id"] for file in message.get("files", ()) if file.get("file_access") == "check_file_info"]
    return [*_NAMED.findall(message.get("text") or "")[:_MAX_NAMES], *hidden]


def words(text: str, directory: Directory) -> str:
    """Slack's mrkdwn with its mentions, links and escapes written out."""

    def written(found: re.Match[str]) -> str:
        if found[1] is None:
            return html.unescape(found[0])
        target, label = found[1].replace("&amp;", "&"), words(found[2] or "", directory)
        if target.startswith("@"):
            return f"@{directory.name(target[1:])}"
        if target.startswith("#"):  # the bot may know a private channel that the sender does not
            return f"#{label or (directory.title(target[1:]) if directory.is_public(target[1:]) else target[1:])}"
        if time := re.match(r"!date\^([0-9]{1,10})\^", target):
            return moment(int(time[1]))
        if target.startswith("!"):
            return f"@{label.removeprefix('@') or target[1:]}"
        was_typed = target in (label, f"http://{label}", f"mailto:{label}", f"tel:{label}")
        return label if was_typed else f"{label} ({target})" if label else target

    return encodable(_CONTROL.sub(written, text))


def extras(message: Json, directory: Directory) -> list[str]:
    """What stands beside the text, less previews of links: tables, cards, and files that cannot be fetched."""
    cards = [card for card in message.get("attachments", ()) if not (card.get("from_url") or card.get("is_share"))]
    lines = [_flat(card, directory) or words(card.get("fallback", ""), directory) for card in cards]
    for file in _files(message, directory):
        if not _is_kept(file):
            where = f"kept at {file.get('url_private')}" if file.get("is_external") else "no longer available"
            lines.append(encodable(f"[the file {file.get('name') or file['id']}, {where}]"))
    return lines


def whole(message: Json, directory: Directory) -> str:
    """A bot's `text` is often only a preview of its blocks."""
    blocks = _flat(message.get("blocks"), directory) if is_automatic(message) else ""
    return "\n".join(filter(None, [blocks or words(message.get("text") or "", directory), *extras(message, directory)]))


def shared(message: Json, directory: Directory) -> Quote | None:
    """The message that this one forwards."""
    for card in message.get("attachments", ()):
        if card.get("is_share"):
            author = encodable(card.get("author_name") or card.get("author_subname") or "someone")
            passed_on = tuple(file.passed_on(quoted=True) for file in files(card, directory))
            return Quote("", author, words(card.get("text") or "", directory), passed_on)
    return None


def files(message: Json, directory: Directory) -> Iterator[Attachment]:
    for file in filter(_is_kept, _files(message, directory)):
        name = encodable(file.get("name") or "file")
        is_clip = file.get("subtype") in ("slack_audio", "slack_video")
        is_own = is_clip and file.get("user") == message.get("user")  # anybody can share another's clip
        audio = not is_own and (is_clip or is_audio(name, file.get("mimetype")))
        yield Attachment(file["id"], name, file.get("size"), voice=is_own, audio=audio)


def author(message: Json, directory: Directory) -> str:
    named = message.get("username") or (message.get("bot_profile") or {}).get("name")
    return encodable(named) if named else directory.name(message.get("user") or message.get("bot_id") or "someone")


def _files(message: Json, directory: Directory) -> list[Json]:
    return [file | directory.record(file["id"]) for file in message.get("files", ())]


def _is_kept(file: Json) -> bool:
    return not file.get("is_external") and file.get("mode") not in ("tombstone", "hidden_by_limit")


def _flat(node: Any, directory: Directory, joint: str = "\n") -> str:
    """The words of blocks and cards, whatever their layout."""
    if isinstance(node, list):  # a list in a list is a table's row
        return joint.join(filter(None, (_flat(n, directory, " | " if isinstance(n, list) else "\n") for n in node)))
    if not isinstance(node, dict):
        return words(node, directory) if isinstance(node, str) else ""
    match node.get("type"):
        case "actions" | "button":
            return ""
        case "text" | "raw_text":
            return encodable(node["text"])
        case "link":
            label, url = node.get("text"), node["url"]
            return encodable(url if label in (None, url) else f"{label} ({url})")
        case "user":
            return f"@{directory.name(node['user_id'])}"
        case "rich_text_section" | "rich_text_quote" | "rich_text_preformatted":
            return _flat(node["elements"], directory, joint="")
    return "\n".join(filter(None, (_flat(node.get(key), directory) for key in _CARD_KEYS)))
