"""Every setting, with its default and its description. The reference in the docs is generated from these."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, get_args, get_origin
from zoneinfo import ZoneInfo

import platformdirs
from pydantic import (
    AfterValidator,
    Field,
    PrivateAttr,
    SecretStr,
    create_model,
    field_validator,
)
from pydantic.fields import FieldInfo
from yarl import URL

from agentbot.config.fields import AnyCase, ChatName, Name
from agentbot.config.hooks import Hook
from agentbot.config.jobs import JobSettings
from agentbot.config.mcp import McpServer
from agentbot.config.model import Models
from agentbot.config.paths import Folder
from agentbot.config.roles import Role
from agentbot.config.sandbox import ChatReach, Grant, SandboxSettings
from agentbot.core.ids import name_forms
from channels.registry import PLATFORMS, setups
from channels.settings import PlatformSettings, Section, Token, Url


def _database_url(value: SecretStr) -> SecretStr:
    if not value.get_secret_value().startswith(("postgresql://", "postgres://")):
        raise ValueError("must start with postgresql://; leave it out for SQLite")
    return value


def _origin(url: str) -> str:
    if (parsed := URL(url)).path not in ("/", "/dashboard") or not parsed.scheme.startswith("http"):
        raise ValueError("must be such as https://bot.example.com, with no path: the page is always at /dashboard")
    return str(parsed.origin())


def _zone(value: str) -> str:
    try:
        return ZoneInfo(value).key
    except KeyError, ValueError, OSError:
        raise ValueError(f"{value!r} is not an IANA time zone, such as Europe/Berlin") from None


class ChatSettings(Role, ChatReach):
    open: bool = Field(False, description="Serve every member, not only allowed people.")
    roles: list[str] = Field([], description="Serve the members who have a role with one of these ids.")
    wake_on: list[str] = Field([], description="Ids of webhooks or bots whose posts here wake the model.")


class AgentSettings(Section):
    max_depth: int = Field(2, ge=0, description="How many levels of sub-agents there can be.")
    max_open: int = Field(8, gt=0, description="How many sub-agents can be unfinished in a conversation.")
    roles: dict[Name, Role] = Field({}, description="Kinds of sub-agent, by name.")


class HistorySettings(Section):
    keep_days: float = Field(90, gt=0, description="Days to keep what was sent to the model, once out of context.")


class Limits(Section):
    daily_usd: float = Field(20, gt=0, description="Spend in a day, over all chats, at which the bot pauses.")
    person_daily_usd: float | None = Field(None, gt=0, description="The daily cap for each person, in dollars.")
    daily_tokens: int = Field(10_000_000, gt=0, description="The daily cap for models with no known price.")
    messages_per_minute: int = Field(300, gt=0, description="The most messages that a conversation takes in a minute.")
    waiting_messages: int = Field(200, gt=0, description="The most messages that can wait in a conversation.")
    message_chars: int = Field(100_000, gt=0, description="The most characters that a message can have.")
    file_mb: float = Field(25, gt=0, description="The largest file that a person can send.")


class HttpSettings(Section):
    host: str = Field("127.0.0.1", description="The address to listen on. `AGENTBOT_HTTP_HOST` sets it too.")
    port: int = Field(8765, ge=0, le=65535, description="The port to listen on. 0 picks a free one.")
    public_url: Url | None = Field(None, description="The bot's public address, for job callbacks and MCP sign-ins.")
    dashboard_url: Annotated[Url, AfterValidator(_origin)] | None = Field(
        None,
        description="The address at which your browser reaches the owner's page. Default: `AGENTBOT_DASHBOARD_URL`.",
    )
    metrics_token: Token | None = Field(
        None, description="A bearer token for `/metrics`, which needs one if you have hooks."
    )


class WebSettings(Section):
    searxng_url: Url | None = Field(None, description="A SearXNG server to use in place of Anthropic's search.")
    anthropic_search: bool | None = Field(
        None, description="Use Anthropic's search. Default: on, if the model or its fallback is at Anthropic or Vertex."
    )


class VoiceSettings(Section):
    url: Url | None = Field(None, description="An OpenAI-compatible transcription service. Default: the `voice` extra.")
    api_key: Token | None = Field(None, description="That service's API key.")
    model: str | None = Field(None, description="A speech model's name, or the folder of a local one.")
    language: str | None = Field(None, description="The spoken language, such as `de`. Default: detected.")


class LogSettings(Section):
    level: Annotated[Literal["debug", "info", "warning", "error"], AnyCase] = Field(
        "info", description="The least severe level to log."
    )
    format: Annotated[Literal["text", "json"], AnyCase] = Field("text", description="`json` writes one object a line.")


if TYPE_CHECKING:

    class _Platforms(Section): ...

else:  # a section for each platform in the registry
    _Platforms = create_model(
        "Platforms", __base__=Section, **{name: (setup.settings | None, None) for name, setup in setups().items()}
    )


class Settings(_Platforms, Models):
    """The daemon has one, which a reload changes in place. Keep it whole, and read a section when it is needed."""

    data_dir: Folder = Field(
        default_factory=lambda: platformdirs.user_data_path("agentbot").resolve(),
        description="The folder for all that the bot stores. Default: `AGENTBOT_DATA_DIR`, or the user's data folder.",
    )
    database_url: Annotated[Token, AfterValidator(_database_url)] | None = Field(
        None, description="PostgreSQL, for a cluster. Default: `AGENTBOT_DATABASE_URL`, or SQLite in `data_dir`."
    )
    persona_dir: Folder | None = Field(
        None, description="Holds `SOUL.md`, the other persona files and `skills/`. Default: `persona` in `data_dir`."
    )
    timezone: Annotated[str, AfterValidator(_zone)] | None = Field(
        None, description="The time zone for the daily cap, and for people who have set none. Default: the machine's."
    )
    chats: dict[ChatName, ChatSettings] = Field({}, description=f"Settings for single chats, by {name_forms('`')}.")
    sandbox: SandboxSettings = Field(default_factory=SandboxSettings)
    grants: list[Grant] = Field([], description="What chats may reach beyond their workspaces.")
    jobs: JobSettings = Field(default_factory=JobSettings)
    agents: AgentSettings = Field(default_factory=AgentSettings)
    mcp_servers: dict[str, McpServer] = Field({}, alias="mcpServers", description="MCP servers, by name.")
    hooks: dict[Name, Hook] = Field({}, description="Addresses that CI and monitoring post to, by name.")
    history: HistorySettings = Field(default_factory=HistorySettings)
    web: WebSettings = Field(default_factory=WebSettings)
    voice: VoiceSettings = Field(default_factory=VoiceSettings)
    limits: Limits = Field(default_factory=Limits)
    http: HttpSettings = Field(default_factory=HttpSettings)
    log: LogSettings = Field(default_factory=LogSettings)

    _sources: tuple[Path, ...] = ()
    _file: Path | None = None  # as it was named, since a link may lead elsewhere later
    _has_file: bool = False
    _proxies: dict[str, str] = PrivateAttr({})  # variables, by name

    @field_validator("chats")
    @classmethod
    def _role_ids(cls, chats: dict[str, ChatSettings]) -> dict[str, ChatSettings]:
        """A role's name in place of its id would silently admit nobody."""
        for name, chat in chats.items():
            for ids in (chat.roles, chat.wake_on):
                ids[:] = map(PLATFORMS[name.partition(":")[0]].parse_person, ids)
        return chats

    def become(self, new: Settings) -> None:
        for part in ("__dict__", "__pydantic_fields_set__", "__pydantic_private__"):
            object.__setattr__(self, part, getattr(new, part))

    def tell_paths(self) -> None:
        for server in self.mcp_servers.values():
            server._private_paths, server._writable_folders = self.private_paths, self.writable_folders

    @property
    def proxies(self) -> dict[str, str]:
        return self._proxies

    @property
    def platforms(self) -> dict[str, PlatformSettings]:
        """Those that are turned on, by name."""
        return {name: section for name in setups() if (section := getattr(self, name))}

    @property
    def roles(self) -> list[Role]:
        """Each entry that can name a model and tools."""
        return [*self.chats.values(), *self.agents.roles.values(), *self.hooks.values()]

    @property
    def private_paths(self) -> tuple[Path, ...]:
        """What no command may read, even under a granted folder."""
        return (self.data_dir, *self._sources)

    @property
    def writable_folders(self) -> tuple[Path, ...]:
        """Those that some chat or confined server may change."""
        confinements = (server.confine for server in self.mcp_servers.values() if server.confine)
        granted = [folder for grant in self.grants for folder in grant.folders]
        return (*granted, *(folder for confinement in confinements for folder in confinement.folders))

    @property
    def file(self) -> Path | None:
        """The config's, which need not exist. The demo has none."""
        return self._file

    @property
    def dotenv(self) -> Path:
        return self._sources[-1]

    @property
    def spool(self) -> Path:
        """Files on their way in or out, where no command can touch them."""
        return self.data_dir / "spool"

    @property
    def persona(self) -> Path:
        return self.persona_dir or self.data_dir / "persona"

    @property
    def zone(self) -> ZoneInfo:
        """Reads the machine's zone from disk on first use."""
        import tzlocal

        return ZoneInfo(self.timezone) if self.timezone else tzlocal.get_localzone()

    def allowed(self, platform: str) -> list[str]:
        """The ids of those whom the config admits. The first is the owner."""
        if section := getattr(self, platform, None):
            return list(section.allow)
        return [owner] if platform in PLATFORMS and (owner := PLATFORMS[platform].local_owner) else []


def all_fields(section: type[Section] = Settings, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every key by its full name, such as `jobs.named.<n>.command`."""
    for name, field in section.model_fields.items():
        yield (path := prefix + (field.alias or name)), field
        entry = {"list": "<n>.", "dict": "<name>."}.get(getattr(get_origin(field.annotation), "__name__", ""), "")
        for inner in (field.annotation, *get_args(field.annotation)):
            if isinstance(inner, type) and issubclass(inner, Section):
                yield from all_fields(inner, f"{path}.{entry}")
