"""An MCP server's settings, as other clients write them."""

import difflib
import hashlib
import re
import shlex
from pathlib import Path
from typing import Any, Self

from pydantic import AliasChoices, ConfigDict, Field, TypeAdapter, field_validator, model_validator

from agentbot.config.paths import Folder, GrantedFolder
from channels.settings import Section, Token


class Confinement(Section):
    folders: list[GrantedFolder] = Field([], description="Folders that it may change.")
    read_only: list[GrantedFolder] = Field([], description="Folders that it may read.")
    network: bool = Field(False, description="Give it the whole network, local addresses included.")


class OAuthSettings(Section):
    model_config = ConfigDict(extra="ignore")

    client_id: str | None = Field(
        None,
        validation_alias=AliasChoices("client_id", "clientId"),
        description="The id of a client that you registered. Default: the bot registers itself.",
    )
    client_secret: Token | None = Field(
        None, validation_alias=AliasChoices("client_secret", "clientSecret"), description="That client's secret."
    )
    scopes: list[str] = Field(
        [],
        validation_alias=AliasChoices("scopes", "scope"),
        description="The rights to ask for. Default: those that the server suggests.",
    )
    issuer: str | None = Field(
        None,
        pattern=r"^https?://[^\s/]+\S*$",
        description="The authorization server. Default: the one that the MCP server names.",
    )
    params: dict[str, str] = Field({}, description="Parameters for the sign-in link, such as `access_type: offline`.")

    @field_validator("scopes", mode="before")
    @classmethod
    def _split(cls, raw: Any) -> Any:
        return " ".join(map(str, raw)).split() if isinstance(raw, list) else str(raw).split()

    @model_validator(mode="after")
    def _secret_has_id(self) -> Self:
        if self.client_secret and not self.client_id:
            raise ValueError("`client_secret` needs a `client_id`")
        return self


class McpServer(Section):
    model_config = ConfigDict(extra="ignore")  # a pasted block may hold keys that only another client knows

    command: str | None = Field(None, description="The program of a stdio server.")
    args: list[str] = Field([], description="Its arguments.")
    env: dict[str, str] = Field({}, description="Its variables.")
    cwd: Folder | None = Field(None, description="Its working folder.")
    url: str | None = Field(
        None,
        validation_alias=AliasChoices("url", "serverUrl", "httpUrl"),
        description="The address of an HTTP server. `serverUrl` and `httpUrl` work too.",
    )
    headers: dict[str, str] = Field({}, description="Headers to send with each request.")
    oauth: OAuthSettings | None = Field(
        default_factory=OAuthSettings, description="How to sign in, if the server asks. `false` turns signing in off."
    )
    type: str | None = Field(None, description="`sse` for the old HTTP transport; otherwise it is inferred.")
    disabled: bool = Field(False, description="Leave this server out.")
    approval: bool = Field(False, description="Ask an owner before each call.")
    confine: Confinement | None = Field(
        None, description="Keep a stdio server to a home folder of its own. Give `true`, or the keys below."
    )

    _problem: str = ""
    _private_paths: tuple[Path, ...] = ()
    _writable_folders: tuple[Path, ...] = ()

    @property
    def private_paths(self) -> tuple[Path, ...]:
        """The data folder, then the config's files."""
        return self._private_paths

    @property
    def writable_folders(self) -> tuple[Path, ...]:
        return self._writable_folders

    @property
    def problem(self) -> str:
        """Why it cannot be started. That keeps only this server down, not the bot."""
        return self._problem

    @property
    def can_sign_in(self) -> bool:
        """A server with a login of its own, in a header or in its address, keeps that."""
        is_plain_http = re.match(r"(?i)https?://[\w.:\[\]-]+(/|\?|$)", self.url or "") and not self.command
        has_key = "authorization" in map(str.lower, self.headers)
        return bool(self.oauth and is_plain_http and not (has_key or self.disabled or self.problem))

    def sign_in_key(self, name: str) -> str:
        """Changes with whatever calls for a new sign-in. It is a digest, since an address may hold a key."""
        return hashlib.sha256(ascii((name, self.url, self.oauth and self.oauth.client_id)).encode()).hexdigest()

    @field_validator("confine", "oauth", mode="before")
    @classmethod
    def _yes_or_no(cls, raw: Any) -> Any:
        if isinstance(raw, bool | str):
            return {} if TypeAdapter(bool).validate_python(raw) else None
        return raw

    @model_validator(mode="before")
    @classmethod
    def _split_command(cls, raw: Any) -> Any:
        """Cursor takes a whole command line as the `command`."""
        line = raw.get("command") if isinstance(raw, dict) and not raw.get("args") else None
        if isinstance(line, str) and len(line.split()) > 1 and "/" not in line.split()[0]:  # a path may have spaces
            program, *args = shlex.split(line)
            return raw | {"command": program, "args": args}
        return raw

    @model_validator(mode="before")
    @classmethod
    def _cursors_auth(cls, raw: Any) -> Any:
        if isinstance(raw, dict) and isinstance(auth := raw.get("auth"), dict):
            return {"oauth": {str(key).lower(): value for key, value in auth.items()}} | raw
        return raw

    @model_validator(mode="before")
    @classmethod
    def _no_typo(cls, raw: Any) -> Any:
        """A misspelt `approval` must not pass as another client's key."""
        for key in raw.keys() - {*cls.model_fields, "auth"} if isinstance(raw, dict) else ():
            if close := difflib.get_close_matches(str(key).lower(), cls.model_fields, 1, 0.85):
                raise ValueError(f"unknown key `{key}`; did you mean `{close[0]}`?")
        return raw
