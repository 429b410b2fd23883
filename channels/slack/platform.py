"""Slack's settings and ids."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from channels.base import Channel
from channels.platform import Needed, Platform, Setup
from channels.settings import PlatformSettings, Token, Url

_TOKEN_HELP = (
    "at https://api.slack.com/apps make an app from channels/slack/manifest.json,\n"
    "install it, and copy its Bot User OAuth Token (xoxb-...)"
)
_APP_TOKEN = Needed(
    "app_token",
    "AGENTBOT_SLACK_APP_TOKEN",
    "Slack app token: under Basic Information, App-Level Tokens, generate one with connections:write (xapp-...)",
)


def _person_id(value: str) -> str:
    if not re.fullmatch(r"[UW](?=.*[0-9])[A-Z0-9]+", text := value.strip().upper()):  # a name has no digit, as a rule
        raise ValueError(f"{value!r} is not a member id such as U012AB3CD; copy it from the profile, or pair by code")
    return text


def _chat_id(value: str) -> str:
    """A person, a workspace, a channel, or a channel and one of its threads."""
    if not re.fullmatch(r"[UWTCGD](?=[^:]*[0-9])[A-Z0-9]+(:[0-9]+\.[0-9]{6})?", text := value.strip().upper()):
        raise ValueError(f"{value!r} is not an id such as C012AB3CD")
    return text


class SlackSettings(PlatformSettings):
    token: Token = Field(description="The bot token, `xoxb-...`. Default: `AGENTBOT_SLACK_TOKEN`.")
    app_token: Token | None = Field(  # `connect` asks for it, so that the guided set-up can ask again
        None, description="The app-level token, `xapp-...`, which is needed too. Default: `AGENTBOT_SLACK_APP_TOKEN`."
    )
    allow: list[Annotated[str, AfterValidator(_person_id)]] = Field(
        [], description="Member ids; the first is the owner. Leave it out to pair by code."
    )
    api_url: Url = Field("https://slack.com/api", description="The address of the Web API.")


def _build(settings: SlackSettings) -> Channel:
    from channels.slack.channel import SlackChannel

    app_token = settings.app_token.get_secret_value() if settings.app_token else ""
    return SlackChannel(settings.token.get_secret_value(), app_token, settings.api_url)


_SETUP = Setup(SlackSettings, "AGENTBOT_SLACK_TOKEN", _TOKEN_HELP, _build, (_APP_TOKEN,))
PLATFORM = Platform("slack", _person_id, _chat_id, _SETUP, command_sign="!")
