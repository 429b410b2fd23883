"""What commands may reach."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, SecretStr, field_validator

from agentbot.config.fields import AnyCase, ChatName, Variable, Variables
from agentbot.config.paths import Folder, GrantedFolder
from agentbot.core.hosts import parse_host, parse_service
from channels.settings import Section


def _host(text: str) -> str:
    parse_host(text)
    return text


def _service(text: str) -> str:
    parse_service(text)
    return text


Host = Annotated[str, AfterValidator(_host)]


class GrantedSecret(Section):
    value: SecretStr = Field(description="The token or password.")
    hosts: list[Annotated[str, AfterValidator(_service)]] = Field(
        min_length=1, description="Where it may be sent: by HTTPS, unless a host starts with `http://`."
    )

    @field_validator("value")
    @classmethod
    def _fits_a_header(cls, value: SecretStr) -> SecretStr:
        if not (text := value.get_secret_value().strip()) or not text.isprintable():
            raise ValueError("must be one line of text, since it is sent in a header")
        return SecretStr(text)


class Grant(Section):
    folders: list[GrantedFolder] = Field([], description="Folders that commands and file tools may change.")
    read_only: list[GrantedFolder] = Field([], description="Folders that commands and file tools may only read.")
    env: Variables = Field({}, description="Variables that commands get, and can read.")
    secrets: dict[Variable, GrantedSecret] = Field({}, description="Variables that commands can use but not read.")
    hosts: list[Host] = Field([], description="Hosts that commands and the web tools may reach, private ones too.")
    chats: list[ChatName] = Field([], description="The chats that get this grant. Default: the owner's private chats.")


class SandboxSettings(Section):
    mode: Annotated[Literal["auto", "bubblewrap", "landlock", "none"], AnyCase] = Field(
        "auto", description="The kind of sandbox. With `none`, each command needs an owner's approval."
    )
    max_memory_mb: int | None = Field(
        None,
        gt=0,
        description="The most memory for all running commands together. Default: three quarters of the machine's.",
    )
    max_processes: int = Field(
        1024, ge=8, description="The most processes for one command. All together may have four times as many."
    )
    keep_free_mb: int = Field(
        200, ge=0, description="A command is ended before it leaves less than this free on the data folder's disk."
    )
    chromium: Folder | None = Field(None, description="The browser's program. Default: Chromium or Chrome on `PATH`.")
    max_browsers: int = Field(4, ge=0, description="How many browsers can run at once. 0 turns the browser off.")


class ChatReach(Section):
    """The part of a chat's settings that bears on its sandbox."""

    network: Literal["public", "none"] | list[Host] = Field(
        "public", description="What commands and the web tools may reach. It can also be a list of public hosts."
    )

    @field_validator("network", mode="before")
    @classmethod
    def _says_what_is_wrong(cls, value: object) -> object:
        if isinstance(value, list):
            return [_host(str(host)) for host in value]
        if value not in ("public", "none"):
            raise ValueError("must be public, none, or a list of hosts")
        return value
