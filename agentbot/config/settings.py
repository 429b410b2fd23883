"""Every setting, with its default and its description. The reference in the docs is generated from these."""

import difflib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import platformdirs
from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationInfo,
    model_validator,
)
from pydantic.fields import FieldInfo


def _numeric_id(value: Any) -> str:
    if not re.fullmatch(r"[0-9]+", text := str(value).strip()):
        raise ValueError(f"{text!r} is not a numeric id; use the number, or leave it out and pair by code")
    return str(int(text))


def _chat_name(value: str) -> str:
    if not re.fullmatch(r"(telegram|discord):-?\d+(:\d+)?|terminal:local", name := value.lower().replace(" ", "")):
        raise ValueError(f"{value!r} does not name a chat; write telegram:<id> or discord:<id>")
    return name


def _url(value: str) -> str:
    parts = urlsplit(value.strip())
    if parts.scheme not in ("http", "https", "ws", "wss") or not parts.hostname or parts.port == 0:
        raise ValueError("must be a full address, such as https://example.com")
    return value.strip().rstrip("/")


def _database_url(value: SecretStr) -> SecretStr:
    if not value.get_secret_value().startswith(("postgresql://", "postgres://")):
        raise ValueError("must start with postgresql://; leave it out for SQLite")
    return value


def _token(value: Any) -> str:
    if not re.fullmatch(r"[!-~]+", text := str(value).strip().strip("'\"")):  # `docker --env-file` keeps quotes
        raise ValueError("is empty, or holds a space or an unusual character; paste it again")
    return text


def _path(value: Path, info: ValidationInfo) -> Path:
    try:
        return (Path((info.context or {}).get("folder", ".")) / value.expanduser()).resolve()
    except RuntimeError:
        raise ValueError(f"{value} names an unknown user or a loop of links; write the full path") from None


def _zone(value: str) -> str:
    try:
        return ZoneInfo(value).key
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{value!r} is not an IANA time zone, such as Europe/Berlin") from None


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


Id = Annotated[str, BeforeValidator(_numeric_id)]
ChatName = Annotated[str, AfterValidator(_chat_name)]
Url = Annotated[str, AfterValidator(_url)]
Token = Annotated[SecretStr, BeforeValidator(_token)]
Folder = Annotated[Path, AfterValidator(_path)]
Name = Annotated[str, Field(pattern=r"^[a-zA-Z0-9_-]{1,50}$")]
Variables = dict[Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], str]
AnyCase = BeforeValidator(_lower)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True)


class Price(Section):
    input: float = Field(ge=0, description="Dollars per million input tokens.")
    output: float = Field(ge=0, description="Dollars per million output tokens.")
    cache_read: float | None = Field(None, ge=0, description="The same for cache reads. Default: a tenth of input.")


class ModelSettings(Section):
    name: str = Field("claude-sonnet-5-6", min_length=1, description="The model's id.")
    api_key: Token | None = Field(None, description="Default: `ANTHROPIC_API_KEY`. Optional with `base_url`.")
    base_url: Url | None = Field(None, description="An Anthropic-compatible server. Default: `ANTHROPIC_BASE_URL`.")
    fallback: str | None = Field(None, description="The model to ask when the first stays unavailable.")
    effort: Annotated[Literal["low", "medium", "high", "xhigh", "max"] | None, AnyCase] = Field(
        None, description="How hard it thinks. Default: the model's own."
    )
    max_tokens: int = Field(32_000, gt=0, description="The longest response, thinking included.")
    compact_at: int = Field(90_000, ge=1000, description="Tokens of context at which history is summarised.")
    retries: int = Field(7, ge=0, description="Further tries after a passing fault, each after twice the wait.")
    stall_s: float = Field(120, gt=0, description="Seconds of silence after which a stream counts as stalled.")
    prices: dict[str, Price] = Field({}, description="Prices by model id, beside the built-in ones.")

    @property
    def reachable(self) -> bool:
        return bool(self.api_key or self.base_url)


class TelegramSettings(Section):
    token: Token = Field(description="From @BotFather. Default: `TELEGRAM_BOT_TOKEN`.")
    allow: list[Id] = Field([], description="User ids; the first is the owner. With none, pair by code.")
    api_url: Url | None = Field(None, description="A local Bot API server.")
    webhook_url: Url | None = Field(None, description="The public address of `/telegram` on the listener.")
    webhook_secret: Token | None = Field(None, description="Default: derived from the token.")


class DiscordSettings(Section):
    token: Token = Field(description="From the developer portal. Default: `DISCORD_BOT_TOKEN`.")
    allow: list[Id] = Field([], description="User ids; the first is the owner. With none, pair by code.")
    api_url: Url | None = Field(None, description="Another address for the REST API.")
    gateway_url: Url | None = Field(None, description="Another address for the gateway.")


class Role(Section):
    model: str | None = Field(None, description="Its own model.")
    prompt: str = Field("", description="Added to the system prompt.")
    tools: list[str] | None = Field(None, description="Tool names; `*` is a wildcard, `default` the usual set.")


class ChatSettings(Role):
    open: bool = Field(False, description="Serve every member, not only allowed people.")
    roles: list[Id] = Field([], description="Serve the members who have one of these Discord roles.")


class Grant(Section):
    folders: list[Folder] = Field([], description="Folders that commands and file tools may change.")
    read_only: list[Folder] = Field([], description="Folders that they may read.")
    env: Variables = Field({}, description="Variables that commands get.")
    chats: list[ChatName] = Field([], description="Where it applies. Default: the owner's private chats.")


class JobTool(Section):
    name: Name = Field(description="The tool is called `start_<name>`.")
    description: str = Field(description="Tells the model what it does.")
    input_schema: dict[str, Any] = Field({}, description="JSON Schema of its arguments.")
    approval: bool = Field(False, description="Ask an owner before each run.")
    timeout_s: float | None = Field(None, gt=0, description="Default: `jobs.timeout_s`.")


class NamedJob(JobTool):
    command: str = Field(description="A shell command. Each argument is the variable `$ARG_<NAME>`.")
    env: Variables = Field({}, description="Variables that only this job gets.")


class RemoteJob(JobTool):
    url: Url = Field(description="The service's address, less `/jobs`.")
    headers: dict[str, str] = Field({}, description="Sent with each request, such as `Authorization`.")


class JobSettings(Section):
    max_running: int = Field(8, gt=0, description="Jobs that run at once in a conversation; the rest are queued.")
    max_open: int = Field(256, gt=0, description="Running and queued jobs in a conversation.")
    timeout_s: float = Field(3600, gt=0, description="The deadline of a job that sets none.")
    background_after_s: float = Field(120, gt=0, description="When a running tool call becomes a job by itself.")
    approval_s: float = Field(600, gt=0, description="How long an approval or a question waits for its answer.")
    max_output_mb: float = Field(100, gt=0, description="Output kept for each job; past it, only the last lines.")
    keep_days: float = Field(7, gt=0, description="How long a finished job and its output are kept.")
    named: list[NamedJob] = Field([], description="Commands that become tools of their own.")
    remote: list[RemoteJob] = Field([], description="Job services that become tools of their own.")


class AgentSettings(Section):
    max_depth: int = Field(2, ge=0, description="Levels of sub-agents.")
    max_open: int = Field(8, gt=0, description="Unfinished sub-agents in a conversation.")
    roles: dict[Name, Role] = Field({}, description="Kinds of sub-agent, by name.")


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
    headers: dict[str, str] = Field({}, description="Sent with each request.")
    type: str | None = Field(None, description="`sse` for the old HTTP transport; otherwise it is inferred.")
    disabled: bool = Field(False, description="Leave this server out.")
    approval: bool = Field(False, description="Ask an owner before each call.")

    @model_validator(mode="before")
    @classmethod
    def _no_typo(cls, raw: Any) -> Any:
        """A misspelt `approval` must not pass as another client's key."""
        for key in raw.keys() - cls.model_fields if isinstance(raw, dict) else ():
            if close := difflib.get_close_matches(str(key).lower(), cls.model_fields, 1, 0.85):
                raise ValueError(f"unknown key `{key}`; did you mean `{close[0]}`?")
        return raw


class Limits(Section):
    daily_usd: float = Field(20, gt=0, description="Spend in a day, over all chats, at which the bot pauses.")
    person_daily_usd: float | None = Field(None, gt=0, description="The same for each person.")
    daily_tokens: int = Field(10_000_000, gt=0, description="The daily cap for models with no known price.")
    messages_per_minute: int = Field(300, gt=0, description="In one conversation.")
    waiting_messages: int = Field(200, gt=0, description="In one conversation.")
    message_chars: int = Field(100_000, gt=0, description="The longest message.")
    file_mb: float = Field(25, gt=0, description="The largest file that a person can send.")


class HttpSettings(Section):
    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(8765, ge=0, le=65535, description="0 picks a free port.")
    public_url: Url | None = Field(None, description="Where job services can reach it; turns callbacks on.")


class SandboxSettings(Section):
    mode: Annotated[Literal["auto", "bubblewrap", "landlock", "none"], AnyCase] = Field(
        "auto", description="With `none`, each command needs an owner's approval."
    )


class WebSettings(Section):
    searxng_url: Url | None = Field(None, description="Search here, not with Anthropic's search.")
    anthropic_search: bool | None = Field(None, description="Default: on, unless `model.base_url` is set.")


class VoiceSettings(Section):
    url: Url | None = Field(None, description="An OpenAI-compatible endpoint. Default: the local `voice` extra.")
    api_key: Token | None = Field(None, description="The endpoint's key.")
    model: str | None = Field(None, description="A model's name, or the folder of a local one.")
    language: str | None = Field(None, description="A code such as `de`. Default: detected.")


class LogSettings(Section):
    level: Annotated[Literal["debug", "info", "warning", "error"], AnyCase] = Field("info", description="How much.")
    format: Annotated[Literal["text", "json"], AnyCase] = Field("text", description="`json` is an object a line.")


class Settings(Section):
    data_dir: Folder = Field(
        default_factory=lambda: platformdirs.user_data_path("agentbot").resolve(),
        description="All that the bot stores. Default: `AGENTBOT_DATA_DIR`, or the user's data folder.",
    )
    database_url: Annotated[Token, AfterValidator(_database_url)] | None = Field(
        None, description="PostgreSQL, for a cluster. Default: `AGENTBOT_DATABASE_URL`, or SQLite in `data_dir`."
    )
    persona_dir: Folder | None = Field(
        None, description="Holds `AGENTS.md`, `SOUL.md`, `USER.md` and `skills/`. Default: `persona` in `data_dir`."
    )
    timezone: Annotated[str, AfterValidator(_zone)] | None = Field(
        None, description="For people who have set none, and for the daily cap. Default: the machine's."
    )
    model: ModelSettings = Field(default_factory=ModelSettings)
    telegram: TelegramSettings | None = None
    discord: DiscordSettings | None = None
    chats: dict[ChatName, ChatSettings] = Field({}, description="By `telegram:<id>` or `discord:<id>`.")
    sandbox: SandboxSettings = Field(default_factory=SandboxSettings)
    grants: list[Grant] = Field([], description="What a workspace may reach beyond itself.")
    jobs: JobSettings = Field(default_factory=JobSettings)
    agents: AgentSettings = Field(default_factory=AgentSettings)
    mcp_servers: dict[str, McpServer] = Field({}, alias="mcpServers", description="MCP servers, by name.")
    web: WebSettings = Field(default_factory=WebSettings)
    voice: VoiceSettings = Field(default_factory=VoiceSettings)
    limits: Limits = Field(default_factory=Limits)
    http: HttpSettings = Field(default_factory=HttpSettings)
    log: LogSettings = Field(default_factory=LogSettings)

    _sources: tuple[Path, ...] = ()

    @property
    def private_paths(self) -> tuple[Path, ...]:
        """What no command may read, even under a granted folder."""
        return (self.data_dir, *self._sources)

    @property
    def dotenv(self) -> Path:
        return self._sources[-1]

    @property
    def persona(self) -> Path:
        return self.persona_dir or self.data_dir / "persona"

    @property
    def zone(self) -> ZoneInfo:
        """Reads the machine's zone from disk on first use."""
        import tzlocal

        return ZoneInfo(self.timezone) if self.timezone else tzlocal.get_localzone()

    def allowed(self, channel: str) -> list[str]:
        section = {"telegram": self.telegram, "discord": self.discord}.get(channel)
        return section.allow if section else ["local"] if channel == "terminal" else []


def all_fields(section: type[Section] = Settings, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every key by its full name, such as `jobs.named.<n>.command`."""
    for name, field in section.model_fields.items():
        yield (path := prefix + (field.alias or name)), field
        entry = {"list": "<n>.", "dict": "<name>."}.get(getattr(get_origin(field.annotation), "__name__", ""), "")
        for inner in (field.annotation, *get_args(field.annotation)):
            if isinstance(inner, type) and issubclass(inner, Section):
                yield from all_fields(inner, f"{path}.{entry}")
