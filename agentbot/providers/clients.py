"""Builds each API's client. Its library is imported here, and only when it is used."""

import contextlib
import importlib
import urllib.request
from typing import Any, NamedTuple

from pydantic import SecretStr

from agentbot.config.model import ModelSettings
from agentbot.config.providers import Route
from agentbot.providers import anthropic_import
from agentbot.providers.errors import ModelError
from agentbot.providers.faults import WORKSPACE_HEADER

CALL_STALL_S = 900  # the service may hold back a long argument until it is whole
_EXTRAS = {"bedrock": "boto3", "vertex": "google.auth"}  # and the library that each brings


class Client(NamedTuple):
    """The two SDKs have the same shape, and no types in common."""

    sdk: Any
    api: Any


def make_client(settings: ModelSettings, route: Route) -> Client:
    """Blocks for a second or two, while the SDK is imported."""
    if route.lacks_key:
        raise ModelError(f"There is no key for `{route.provider or 'anthropic'}`. The owner must set {route.key_name}.")
    if library := _EXTRAS.get(extra := route.settings.api.removesuffix("_runtime")):
        try:
            importlib.import_module(library)
        except ImportError:
            raise ModelError(
                f'`{route.provider}` needs a library. The owner must run `pip install ".[{extra}]"`.'
            ) from None
    import httpx2

    is_openai = route.settings.api in ("responses", "chat_completions")
    sdk = importlib.import_module("openai") if is_openai else anthropic_import.import_sdk()
    socks = any(proxy.startswith("socks") for proxy in urllib.request.getproxies().values())
    http = sdk.DefaultAsyncHttpxClient if socks else sdk.DefaultAioHttpClient
    shared = {
        "base_url": route.settings.base_url,
        "max_retries": 0,  # the SDK's waits can be neither shown nor capped
        "timeout": httpx2.Timeout(max(settings.stall_s, CALL_STALL_S), connect=10, pool=None),
        "http_client": http(limits=httpx2.Limits(max_connections=4000, keepalive_expiry=60), follow_redirects=False),
    }
    return Client(sdk, _build(sdk, settings, route, shared))


def _build(sdk: Any, settings: ModelSettings, route: Route, shared: dict[str, Any]) -> Any:
    """With no key at all, an SDK would take its own service's from the environment: hence "none"."""
    own, key = route.settings, _plain(route.settings.api_key)
    if sdk.__name__ == "openai":
        hidden = () if route.provider == "openai" else ("OpenAI-Organization", "OpenAI-Project")  # also from there
        return sdk.AsyncOpenAI(api_key=key or "none", default_headers=dict.fromkeys(hidden, sdk.omit), **shared)
    shared["open_telemetry"] = False
    match own.api:
        case "bedrock" | "bedrock_runtime":
            kind = sdk.AsyncAnthropicBedrockMantle if own.api == "bedrock" else sdk.AsyncAnthropicBedrock
            if own.api == "bedrock_runtime":
                _warm_decoder()
            signing = {"aws_access_key": _plain(own.access_key), "aws_secret_key": _plain(own.secret_key)}
            try:
                return kind(api_key=key, aws_region=own.region, **signing, **shared)
            except ValueError as error:
                raise ModelError(f"The owner must correct `{route.section}`: {error}") from None
        case "vertex":
            return sdk.AsyncAnthropicVertex(
                access_token=key, region=own.region or "global", project_id=own.project, **shared
            )
        case "foundry":
            return sdk.AsyncAnthropicFoundry(api_key=key, **shared)
    workspace = _plain(settings.workspace_id) if route.provider in ("", "anthropic") else None
    headers = {WORKSPACE_HEADER: workspace} if workspace else None
    return sdk.AsyncAnthropic(api_key=key or "none", default_headers=headers, **shared)


def _warm_decoder() -> None:
    """The SDK would read this from disk on the event loop, during its first answer."""
    with contextlib.suppress(ImportError):  # it is private, and only a pause depends on it
        from anthropic._cloud_clients.bedrock._stream_decoder import get_response_stream_shape

        get_response_stream_shape()


def _plain(secret: SecretStr | None) -> str | None:
    return secret.get_secret_value() if secret else None
