"""The settings of the model."""

import functools
from typing import Annotated, Any, Literal

from pydantic import Field, SecretStr, field_validator

from agentbot.config.fields import AnyCase, Name
from agentbot.config.providers import ANTHROPIC_URL, KNOWN, ProviderSettings, Route
from channels.settings import Section, Token, Url


class Price(Section):
    input: float = Field(ge=0, description="Dollars per million input tokens.")
    output: float = Field(ge=0, description="Dollars per million output tokens.")
    cache_read: float | None = Field(
        None, ge=0, description="Dollars per million tokens read from the cache. Default: a tenth of input."
    )


class ModelSettings(Section):
    name: str = Field(
        "claude-sonnet-5-6",
        min_length=1,
        description="A Claude model's id, or `provider:model`. `AGENTBOT_MODEL` sets it too.",
    )
    api_key: Token | None = Field(
        None, description="The API key. Default: `ANTHROPIC_API_KEY`, unless the config sets `base_url`."
    )
    base_url: Url | None = Field(None, description="An Anthropic-compatible server. Default: `ANTHROPIC_BASE_URL`.")
    workspace_id: Token | None = Field(
        None,
        description="The Anthropic workspace, for a key that is not scoped to one. Default: `ANTHROPIC_WORKSPACE_ID`.",
    )
    fallback: str | None = Field(None, description="The model to ask when the first stays unavailable.")
    summary: str | None = Field(
        None, description="The model that summarises old messages. Default: Haiku, for a chat with Claude."
    )
    effort: Annotated[Literal["low", "medium", "high", "xhigh", "max"] | None, AnyCase] = Field(
        None, description="How hard the model thinks. Default: the model's own."
    )
    max_tokens: int = Field(32_000, gt=0, description="The most tokens in a response, thinking included.")
    compact_at: int = Field(90_000, ge=1000, description="Tokens of context at which history is summarised.")
    retries: int = Field(7, ge=0, description="How often to retry after a temporary fault. The wait doubles each time.")
    stall_s: float = Field(
        120,
        gt=0,
        description="Seconds of silence after which a stream counts as stalled. Inside a tool call it is 15 minutes.",
    )
    prices: dict[str, Price] = Field({}, description="Prices by model name, which add to or correct the built-in list.")


class Models(Section):
    """The part of the settings that says which models there are."""

    model: ModelSettings = Field(default_factory=ModelSettings)
    providers: dict[Name, ProviderSettings] = Field(
        {}, description="More services, by name. A model's name can then be `provider:model`."
    )

    @field_validator("providers", mode="before")
    @classmethod
    def _with_known(cls, providers: Any) -> Any:
        if not isinstance(providers, dict):
            return providers
        return {
            name: _defaults(name) | entry if name in KNOWN and isinstance(entry, dict) else entry
            for name, entry in providers.items()
        }

    def route(self, name: str) -> Route:
        """A colon is also part of ids such as `qwen3:8b`, so only a provider's name counts before it."""
        provider, _, model = name.partition(":")
        if model and provider in self.providers:
            return Route(provider, self.providers[provider], model)
        if model and provider in KNOWN and KNOWN[provider].base_url:
            route = Route(provider, ProviderSettings(**_defaults(provider)), model)
            if not (route.lacks_key and self.model.base_url):  # a gateway may have such names of its own
                return route
        return Route("", _default_provider(self.model.base_url or ANTHROPIC_URL, self.model.api_key), name)

    def searcher(self, name: str) -> str | None:
        """The model that searches the web for a chat with this one. Few providers have Anthropic's search."""
        names = filter(None, (name, self.model.name, self.model.fallback))
        return next((each for each in names if self.route(each).can_search), None)

    @property
    def offered(self) -> list[str]:
        """A model or more of each entry in `providers`."""
        suggested = {name: [known.model] for name, known in KNOWN.items() if name not in ("anthropic", "ollama")}
        entries = self.providers.items()
        return [f"{name}:{model}" for name, entry in entries for model in entry.models or suggested.get(name, [])]


@functools.lru_cache(maxsize=1)  # each request asks several times
def _default_provider(url: str, key: SecretStr | None) -> ProviderSettings:
    return ProviderSettings.model_construct(api="messages", base_url=url, api_key=key)


def _defaults(provider: str) -> dict[str, Any]:
    return {"api": KNOWN[provider].api, "base_url": KNOWN[provider].base_url}
