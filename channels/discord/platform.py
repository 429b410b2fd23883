"""Discord's settings and ids."""

from pydantic import Field

from channels.base import Channel
from channels.platform import Platform, Setup
from channels.settings import NumericId, PlatformSettings, Token, Url, numeric_chat_id, numeric_id

_TOKEN_HELP = (
    "at https://discord.com/developers/applications make an application, open Bot,\n"
    "turn on Message Content Intent, and press Reset Token"
)


class DiscordSettings(PlatformSettings):
    token: Token = Field(description="The bot token from the developer portal. Default: `DISCORD_BOT_TOKEN`.")
    allow: list[NumericId] = Field([], description="User ids; the first is the owner. Leave it out to pair by code.")
    api_url: Url | None = Field(None, description="Another address for the REST API, ending in `/api/v10`.")
    gateway_url: Url | None = Field(None, description="Another address for the gateway.")


def _build(settings: DiscordSettings) -> Channel:
    from channels.discord.channel import DiscordChannel

    return DiscordChannel(settings.token.get_secret_value(), settings.api_url, settings.gateway_url)


PLATFORM = Platform(
    "discord", numeric_id, numeric_chat_id, Setup(DiscordSettings, "DISCORD_BOT_TOKEN", _TOKEN_HELP, _build)
)
