"""What every platform needs to turn its messages into words."""

import re
import zlib
from datetime import UTC, datetime, timedelta

from channels.messages import parse_command

PASTE_WAIT = 1.5
_AUDIO_NAME = re.compile(r"\.(mp3|m4a|aac|wav|flac|ogg|oga|opus|amr|wma|aiff?)$", re.IGNORECASE)


def encodable(text: str) -> str:
    """JSON can carry half a surrogate pair, which nothing else can."""
    return text.encode(errors="replace").decode()


def edit_id(message_id: str, text: str, edited_at: float) -> str:
    """The same each time that this version is delivered."""
    return f"{message_id}:{edited_at:.3f}:{zlib.crc32(text.encode(errors='replace')):x}"


def without_address(text: str, name: str) -> str:
    """Less a mention that only calls the bot: at the start, or beside a command. Any other is part of the sentence."""
    called = re.escape(name)
    text = re.sub(rf"\A\s*{called}[,:]?\s+(?=\S)(?!(?:and |& )?@)", "", text, flags=re.IGNORECASE)
    if parse_command(text, name[1:], "/!"):
        text = re.sub(rf"\A(\S+) {called}(?!\S)| {called}\Z", r"\1", text, flags=re.IGNORECASE)
    return text


def is_audio(name: str, media_type: str | None) -> bool:
    return (media_type or "").startswith("audio/") or bool(_AUDIO_NAME.search(name))


def moment(unix_time: int) -> str:
    """A time that clients show in each reader's own zone."""
    return f"{datetime.fromtimestamp(0, UTC) + timedelta(seconds=unix_time):%Y-%m-%d %H:%M:%S} UTC"
