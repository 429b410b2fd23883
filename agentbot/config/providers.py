"""The services that models come from."""

from typing import Literal, NamedTuple, Self

from pydantic import Field, model_validator

from channels.settings import Section, Token, Url

Api = Literal["messages", "responses", "chat_completions", "bedrock", "bedrock_runtime", "vertex", "foundry"]
ANTHROPIC_URL = "https://api.anthropic.com"


class Known(NamedTuple):
    """A provider that needs no more than its name and its key."""

    api: Api
    base_url: str | None  # None where each customer has their own
    key_variable: str
    model: str  # one to suggest
    price_list: str  # its id in the genai-prices library


KNOWN = {
    "anthropic": Known("messages", ANTHROPIC_URL, "ANTHROPIC_API_KEY", "claude-sonnet-5-6", "anthropic"),
    "openai": Known("responses", "https://api.openai.com/v1", "OPENAI_API_KEY", "gpt-5.6", "openai"),
    "gemini": Known(
        "chat_completions",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        "gemini-3.8-flash",
        "google",
    ),
    "openrouter": Known(
        "chat_completions",
        "https://openrouter.ai/api/v1",
        "OPENROUTER_API_KEY",
        "anthropic/claude-sonnet-5.6",
        "openrouter",
    ),
    "deepseek": Known(
        "chat_completions", "https://api.deepseek.com", "DEEPSEEK_API_KEY", "deepseek-v4-pro", "deepseek"
    ),
    "ollama": Known("chat_completions", "http://127.0.0.1:11434/v1", "", "qwen3", ""),
    "bedrock": Known("bedrock", None, "AWS_BEARER_TOKEN_BEDROCK", "anthropic.claude-sonnet-5-6", "aws"),
    "vertex": Known("vertex", None, "", "claude-sonnet-5-6", "google"),
    "foundry": Known("foundry", None, "ANTHROPIC_FOUNDRY_API_KEY", "claude-sonnet-5-6", "azure"),
}


class ProviderSettings(Section):
    api: Api = Field(description="The API that it speaks. A built-in provider's name implies this and its address.")
    base_url: Url | None = Field(
        None, description="Its address, with `/v1` for OpenAI's APIs and without for `messages`."
    )
    api_key: Token | None = Field(
        None, description="Its key. Default: a built-in provider's variable, unless you change its address."
    )
    models: list[str] = Field([], description="Model ids for `/model` to list and `doctor` to try.")
    context_tokens: int | None = Field(None, ge=2000, description="Its models' context window. Default: looked up.")
    pdfs: bool | None = Field(None, description="Send PDFs over `chat_completions`. Default: to Gemini and OpenRouter.")
    region: str | None = Field(None, pattern=r"^[a-z0-9-]+$", description="The region, for Bedrock and Vertex.")
    project: str | None = Field(None, description="For Vertex: the Google Cloud project's id.")
    access_key: Token | None = Field(None, description="An AWS access key, for Bedrock. Default: AWS's usual sources.")
    secret_key: Token | None = Field(None, description="The secret of `access_key`.")

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        needs = {"vertex": ["project"], "bedrock": ["region"], "bedrock_runtime": ["region"]}
        needs["foundry"] = ["base_url", "api_key"]
        if lacking := [key for key in needs.get(self.api, ["base_url"]) if not getattr(self, key)]:
            raise ValueError(f"add `{'` and `'.join(lacking)}`")
        if bool(self.access_key) != bool(self.secret_key):
            raise ValueError("give both `access_key` and `secret_key`")
        return self


class Route(NamedTuple):
    """Where a model's name leads."""

    provider: str  # empty for the service of the `model` section
    settings: ProviderSettings
    model: str  # as that service knows it

    @property
    def name(self) -> str:
        return f"{self.provider}:{self.model}" if self.provider else self.model

    @property
    def section(self) -> str:
        return f"providers.{self.provider}" if self.provider else "model"

    @property
    def _variable(self) -> str:
        """That of its key, if it is a built-in provider at its own address."""
        known = KNOWN.get(self.provider or "anthropic")
        return known.key_variable if known and known.base_url and known.base_url == self.settings.base_url else ""

    @property
    def key_name(self) -> str:
        """Where the owner puts its key."""
        return self._variable or f"{self.section}.api_key"

    @property
    def lacks_key(self) -> bool:
        return bool(self._variable) and not self.settings.api_key

    @property
    def can_search(self) -> bool:
        return self.settings.api == "vertex" or (self.settings.base_url == ANTHROPIC_URL and not self.lacks_key)
