"""Telegram's settings and ids."""

import contextlib
import sys
from collections.abc import Iterator

from pydantic import Field

from channels.base import Channel
from channels.messages import Place
from channels.platform import Platform, Setup
from channels.settings import NumericId, PlatformSettings, Token, Url, numeric_chat_id, numeric_id


class TelegramSettings(PlatformSettings):
    token: Token = Field(description="The bot token from @BotFather. Default: `TELEGRAM_BOT_TOKEN`.")
    allow: list[NumericId] = Field([], description="User ids; the first is the owner. Leave it out to pair by code.")
    api_url: Url | None = Field(None, description="The address of a self-hosted Bot API server.")
    webhook_url: Url | None = Field(None, description="The public address of `/telegram` on the listener.")
    webhook_secret: Token | None = Field(None, description="The webhook's secret. Default: derived from the token.")


@contextlib.contextmanager
def _without(*modules: str) -> Iterator[None]:
    """Keep a library from loading optional parts that are of no use here."""
    hidden = [name for name in modules if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


def _sender_id(text: str) -> str:
    """Whoever writes as a group or a channel has its id, which is negative."""
    return f"-{numeric_id(text[1:])}" if text.startswith("-100") else numeric_id(text)


def _place_of(id: str) -> Place:
    """A group's id is negative, and its topic 1 is the group itself."""
    chat, _, topic = id.partition(":")
    if not chat.startswith("-"):
        return Place(chat)
    return Place(chat, chat, (chat,)) if topic in ("", "1") else Place(id, chat, (id, chat))


def _build(settings: TelegramSettings) -> Channel:
    with _without("cryptography", "httpx._main"):  # 11 MB, for Telegram Passport and httpx's command line
        from channels.telegram.channel import TelegramChannel

    secret = settings.webhook_secret.get_secret_value() if settings.webhook_secret else None
    return TelegramChannel(settings.token.get_secret_value(), settings.api_url, settings.webhook_url, secret)


PLATFORM = Platform(
    "telegram",
    _sender_id,
    numeric_chat_id,
    Setup(TelegramSettings, "TELEGRAM_BOT_TOKEN", "send /newbot to https://t.me/BotFather", _build),
    place_of=_place_of,
)
