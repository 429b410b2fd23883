"""Matrix's settings and ids."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from channels.base import Channel
from channels.platform import Ask, Needed, Platform, Setup
from channels.settings import PlatformSettings, Token, Url

TOKEN_VARIABLE, SERVER_VARIABLE = "AGENTBOT_MATRIX_TOKEN", "AGENTBOT_MATRIX_HOMESERVER"


def user_id(value: str) -> str:
    if not re.fullmatch(r"@[^\s:]+:[A-Za-z0-9.:\[\]-]+", text := value.strip()):
        raise ValueError(f'{text!r} is not a Matrix id; write it in full and in quotes, as in "@ann:example.org"')
    return text


def _chat_id(value: str) -> str:
    """A room, a thread's first message, or a person."""
    return value.strip() if re.fullmatch(r"[!$][!-~]+", value.strip()) else user_id(value)


def _with_scheme(value: object) -> str:
    return text if "://" in (text := str(value).strip()) else f"https://{text}"


Homeserver = Annotated[Url, BeforeValidator(_with_scheme)]


class MatrixSettings(PlatformSettings):
    homeserver: Homeserver = Field(description=f"The address of the bot's server. Default: `{SERVER_VARIABLE}`.")
    token: Token = Field(description=f"The bot's token, which `agentbot init` gets. Default: `{TOKEN_VARIABLE}`.")
    allow: list[Annotated[str, AfterValidator(user_id)]] = Field(
        [], description="User ids, in quotes; the first is the owner. Leave it out to pair by code."
    )


def _build(settings: MatrixSettings) -> Channel:
    from channels.matrix.channel import MatrixChannel

    return MatrixChannel(settings.token.get_secret_value(), settings.homeserver)


async def _sign_in(ask: Ask) -> dict[str, str]:
    from channels.matrix.sign_in import sign_in

    return await sign_in(ask)


_SETUP = Setup(
    MatrixSettings,
    TOKEN_VARIABLE,
    "make an account for the bot, and type login here to sign in to it",
    _build,
    also=(Needed("homeserver", SERVER_VARIABLE, "The address of its homeserver, such as https://matrix.example.org"),),
    sign_in=_sign_in,
)
PLATFORM = Platform("matrix", user_id, _chat_id, _SETUP, command_sign="!")
