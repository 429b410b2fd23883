"""The model client: one streamed request, with retries, a fallback model and the bill."""

import asyncio
import functools
import json
import random
import re
import urllib.request
from collections.abc import Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, Any

from loguru import logger

from agentbot.agent.budget import Ledger, Payer
from agentbot.agent.faults import ModelError, Passing, Rejected, Unsupported, classify
from agentbot.agent.reply import Reply, Report
from agentbot.config.settings import ModelSettings
from agentbot.text import duration, to_json

if TYPE_CHECKING:
    import anthropic

FIRST_WAIT_S = 0.5
LONGEST_WAIT_S = 300
_CACHE = {"cache_control": {"type": "ephemeral"}}
_NOTES_BETA = "thinking-display-updates-2026-08-18"


class Features(IntEnum):
    """What a request asks for. A server that refuses one level is asked with the next lower from then on."""

    PLAIN = 0
    CACHE = 1
    SUMMARIES = 2  # thinking comes summarised, with the model's notes among it
    NOTES = 3  # thinking holds the notes alone


def features_of(model: str) -> Features:
    if re.search(r"claude-(fable|mythos|(opus|sonnet)-(5-[5-9]|[6-9]))", model):
        return Features.NOTES
    if "claude" in model:
        return Features.CACHE if re.search(r"claude-3|-4-[0-5]", model) else Features.SUMMARIES
    return Features.PLAIN


def make_client(settings: ModelSettings) -> "anthropic.AsyncAnthropic":
    """Blocks for a second or two, while the SDK is imported."""
    import anthropic
    import httpx2

    socks = any(proxy.startswith("socks") for proxy in urllib.request.getproxies().values())
    http = anthropic.DefaultAsyncHttpxClient if socks else anthropic.DefaultAioHttpClient
    return anthropic.AsyncAnthropic(
        api_key=settings.api_key.get_secret_value() if settings.api_key else "none",
        base_url=settings.base_url or "https://api.anthropic.com",
        max_retries=0,  # the SDK's waits can be neither shown nor capped
        timeout=httpx2.Timeout(settings.stall_s, connect=10, pool=None),
        open_telemetry=False,
        http_client=http(limits=httpx2.Limits(max_connections=4000, keepalive_expiry=60), follow_redirects=False),
    )


class Model:
    def __init__(
        self, settings: ModelSettings, ledger: Ledger, client: "asyncio.Future[anthropic.AsyncAnthropic]"
    ) -> None:
        self._settings, self._ledger, self._client = settings, ledger, client
        self._features: dict[str, Features] = {}
        self._max_tokens: dict[str, int] = {}

    @property
    def loading(self) -> asyncio.Future[Any]:
        """Done once requests can be made."""
        return self._client

    async def exists(self, model: str) -> bool:
        """False only if the service says so: many servers have no Models API."""
        client = await asyncio.shield(self._client)
        import anthropic

        try:
            await client.models.retrieve(model, timeout=2)
        except anthropic.APIError as error:
            return not (isinstance(error, anthropic.NotFoundError) and model in str(error.api_message))
        return True

    async def ask(
        self, model: str, head: str, messages: Sequence[str], payer: Payer, report: Report = lambda *_: None
    ) -> Reply:
        """`head` is a JSON object with `system` and `tools`, and each message is JSON. Raises ModelError or Capped."""
        try:
            return await self._persist(model, head, messages, payer, report)
        except Passing as fault:
            if self._settings.fallback in (None, model):
                raise ModelError(f'{fault}. Nothing is lost: say "continue" to try again.') from None
        logger.warning("{} is unavailable; asking {}", model, self._settings.fallback)
        return await self.ask(self._settings.fallback or model, head, messages, payer, report)

    async def _persist(self, model: str, head: str, messages: Sequence[str], payer: Payer, report: Report) -> Reply:
        failures, features = 0, self._features.get(model, features_of(model))
        while True:
            await self._ledger.check(payer)
            report("request", "")
            try:
                reply = await self._stream(model, features, head, messages, payer, report)
                self._features[model] = features  # only now is it known that asking for less helped
                return reply
            except Rejected as fault:
                features = self._less(model, features, fault)
            except Passing as fault:
                wait = max(fault.retry_after, min(FIRST_WAIT_S * 2**failures, 30) * random.uniform(0.75, 1))
                failures += 1
                if failures > self._settings.retries or wait > LONGEST_WAIT_S:
                    raise
                logger.warning("{}; try {} follows in {:.1f} s", fault, failures + 1, wait)
                report("request", "")
                report("doing", f"{fault}. Trying again in {duration(wait + 0.99)}")
                await asyncio.sleep(wait)

    def _less(self, model: str, features: Features, fault: Rejected) -> Features:
        """What to ask for next. Raises the fault if there is nothing to give up."""
        most = re.search(r"max_tokens: \d+ > (\d+)", str(fault))
        if most and self._max_tokens.get(model) != int(most[1]):
            self._max_tokens[model] = int(most[1])
        elif isinstance(fault, Unsupported) and features > Features.PLAIN:
            features = Features(features - 1)
        else:
            raise fault
        logger.warning("{}; asking {} for less", fault, model)
        return features

    async def _stream(
        self, model: str, features: Features, head: str, messages: Sequence[str], payer: Payer, report: Report
    ) -> Reply:
        client = self._client.result() if self._client.done() else await asyncio.shield(self._client)
        import anthropic
        import httpx2

        reply = Reply()
        try:
            # History is stored as JSON, so it is joined and sent as it is: a long chat costs no more to prepare.
            stream = await client.post(
                "/v1/messages",
                cast_to=object,
                content=f'{self._opening(model, features, head)},"messages":[{",".join(messages)}]}}'.encode(),
                options={"headers": {"anthropic-beta": _NOTES_BETA} if features is Features.NOTES else {}},
                stream=True,
                stream_cls=anthropic.AsyncStream[Any],
            )
            async with stream:
                async for event in stream:
                    reply.feed(event, report)
        except anthropic.APIStatusError as error:
            raise classify(error, model) from None
        except (anthropic.APIConnectionError, httpx2.HTTPError, OSError):
            raise Passing("The connection to the model's service failed or stalled") from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise Passing("The model's service sent a stream that cannot be read") from None
        finally:
            reply.close()
            self._ledger.record(payer, model, reply)
        if reply.stop_reason is None:
            raise Passing("The model's answer broke off")
        return reply

    def _opening(self, model: str, features: Features, head: str) -> str:
        """The request's JSON, up to where its messages go."""
        fields: dict[str, Any] = {"model": model, "max_tokens": self._max_tokens.get(model, self._settings.max_tokens)}
        if features >= Features.CACHE:
            fields |= _CACHE
        if features >= Features.SUMMARIES:
            fields["thinking"] = {
                "type": "adaptive",
                "display": "updates" if features is Features.NOTES else "summarized",
            }
            if self._settings.effort:
                fields["output_config"] = {"effort": self._settings.effort}
        return f"{to_json(fields)[:-1]},{_head_fields(head, features >= Features.CACHE)}"


@functools.lru_cache(maxsize=16)
def _head_fields(head: str, cached: bool) -> str:
    """A cache mark on the system prompt lets a new conversation start warm."""
    fields = {name: value for name, value in json.loads(head).items() if value}
    if cached and "system" in fields:
        fields["system"] = [{"type": "text", "text": fields["system"]} | _CACHE]
    return to_json({"stream": True} | fields)[1:-1]
