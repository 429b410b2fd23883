"""Tells a changed message from the other events that platforms report as edits: previews, pins and reactions."""

import zlib
from dataclasses import replace

from agentbot.store import marks
from agentbot.store.database import Tx
from channels.messages import Message

KEPT_S = 7 * 86400


def news_in(tx: Tx, platform: str, message: Message) -> Message | None:
    """The message, less the files that an edit has left alone. None for an edit that changes nothing."""
    own_files = [(file.name, file.size) for file in message.attachments if not file.quoted]
    text, files = (f"{zlib.crc32(ascii(part).encode()):x}" for part in (message.text, own_files))
    scope, original = f"version:{platform}", message.edit_of
    name = original.id if original else message.id
    known = marks.get(tx, scope, name)
    if known == f"{text} {files}" or (known and not original):
        return None if original else message
    marks.put(tx, scope, name, f"{text} {files}", KEPT_S)
    if not original:
        return message
    has_new_files = known is not None and known.split()[1] != files
    new_files = tuple(file for file in message.attachments if has_new_files and not file.quoted)
    # Of an old message nothing is known, and a reaction to it is likelier than a correction.
    is_old = not known and message.sent_at + message.age - original.sent_at >= KEPT_S - 60
    news = replace(message, attachments=new_files, addressed=message.addressed and not is_old)
    return news if news.text or new_files else None
