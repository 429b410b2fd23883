"""The ways in for what is not a person."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, SecretStr, field_validator

from agentbot.config.fields import ChatName
from agentbot.config.roles import Role
from channels.settings import Token

LEAST_SECRET_CHARS = 16
USUAL_TOOLS = ["get_job_status"]  # it changes and fetches nothing, and a running deploy may explain an alert


def _patterns(value: Any) -> list[str]:
    """YAML reads `0` and `true` as what they are in JSON too."""
    return [str(each) for each in (value if isinstance(value, list) else [value])]


class Hook(Role):
    secret: Token = Field(description="The sender's token, or the key of GitHub's signature. At least 16 characters.")
    chat: ChatName = Field(description="The chat that it reports to: a person, or a group that the bot knows.")
    filter: dict[str, Annotated[list[str], BeforeValidator(_patterns)]] = Field(
        {}, description="Take only posts in which each of these JSON fields has one of its values. `*` is a wildcard."
    )
    field: str = Field("", description="Use only this JSON field of a post, such as `msg` or `alerts.labels`.")
    relay: bool = Field(False, description="Pass the text on as it is, with no model.")
    tools: list[str] | None = Field(USUAL_TOOLS, description="Which of the chat's tools the hook's agent may use.")

    @field_validator("secret")
    @classmethod
    def _long_enough(cls, secret: SecretStr) -> SecretStr:
        if len(secret.get_secret_value()) < LEAST_SECRET_CHARS:
            raise ValueError(f"must have at least {LEAST_SECRET_CHARS} characters; `openssl rand -hex 16` makes one")
        return secret
