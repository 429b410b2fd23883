"""Asks a model, whatever its provider: with the spending cap, retries, a fallback and the bill."""

import asyncio
import contextlib
import random
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import replace

from loguru import logger

from agentbot.config.model import Models
from agentbot.config.providers import Route
from agentbot.core.text import duration
from agentbot.providers.anthropic import AnthropicProvider
from agentbot.providers.base import Provider, Request
from agentbot.providers.billing import Ledger, Payer
from agentbot.providers.chat_completions import ChatCompletionsProvider
from agentbot.providers.errors import ModelError, TransientError
from agentbot.providers.ollama import OllamaProvider, is_ollama
from agentbot.providers.response import Report, Response
from agentbot.providers.responses import ResponsesProvider
from agentbot.providers.service import Service

FIRST_WAIT_S = 0.5
LONGEST_WAIT_S = 300


def make_provider(settings: Models, route: Route) -> Provider:
    kinds: dict[str, type[Service]] = {"responses": ResponsesProvider, "chat_completions": ChatCompletionsProvider}
    kind = OllamaProvider if is_ollama(route) else kinds.get(route.settings.api, AnthropicProvider)
    return kind(settings.model, route)


class Model:
    def __init__(self, settings: Models, ledger: Ledger, provider: Provider | None = None) -> None:
        """`provider` stands in for the service of the `model` section."""
        self._settings, self.ledger = settings, ledger
        self._providers = {"": provider} if provider else {}
        self._users = Counter[Provider]()

    async def renew(self) -> None:
        """After the settings changed. A request in flight keeps its provider, which is closed when it ends."""
        self.ledger.forget_prices()
        old, self._providers = self._providers, {}
        for provider in [each for each in old.values() if not self._users[each]]:
            await provider.close()

    async def load(self) -> None:
        """Returns once the default model can be asked without waiting for an import."""
        with contextlib.suppress(ModelError):  # each request tells of it
            await self._find(self._settings.model.name)[0].load()

    async def exists(self, name: str) -> bool:
        """False only if the service says so, or cannot be used at all."""
        try:
            async with self._using(name) as (provider, id):
                return await provider.exists(id)
        except ModelError:
            return False

    def compact_at(self, name: str) -> int:
        """A quarter of the model's window is for its answer, and some more for what one step adds."""
        provider, id = self._find(name)
        most = self._settings.model.compact_at
        return min(most, window * 2 // 3) if (window := provider.window(id)) else most

    async def close(self) -> None:
        for provider in self._providers.values():
            await provider.close()

    def _find(self, name: str) -> tuple[Provider, str]:
        """The provider, and its id for the model."""
        route = self._settings.route(name)
        if route.provider not in self._providers:
            self._providers[route.provider] = make_provider(self._settings, route)
        return self._providers[route.provider], route.model

    @contextlib.asynccontextmanager
    async def _using(self, name: str) -> AsyncIterator[tuple[Provider, str]]:
        provider, id = self._find(name)
        self._users[provider] += 1
        try:
            yield provider, id
        finally:
            self._users -= Counter([provider])
            if not (self._users[provider] or provider in self._providers.values()):
                await provider.close()

    async def ask(self, request: Request, payer: Payer, report: Report = lambda *_: None) -> Response:
        """Raises ModelError or CapReached."""
        fallback = self._settings.model.fallback
        try:
            return await self._retry(request, payer, report)
        except TransientError as error:
            if not fallback or fallback == request.model:
                raise ModelError(f'{error}. Nothing is lost: say "continue" to try again.') from None
        logger.warning("{} is unavailable; asking {}", request.model, fallback)
        return await self.ask(replace(request, model=fallback), payer, report)

    async def _retry(self, request: Request, payer: Payer, report: Report) -> Response:
        failures = 0
        while True:
            try:
                return await self._attempt(request, payer, report)
            except TransientError as error:
                wait = max(error.retry_after, min(FIRST_WAIT_S * 2**failures, 30) * random.uniform(0.75, 1))
                failures += 1
                if failures > self._settings.model.retries or wait > LONGEST_WAIT_S:
                    raise
                logger.warning("{}; try {} follows in {:.1f} s", error, failures + 1, wait)
                report("request", "")
                report("doing", f"{error}. Trying again in {duration(wait + 0.99)}")
                await asyncio.sleep(wait)

    async def _attempt(self, request: Request, payer: Payer, report: Report) -> Response:
        response = Response()
        async with self._using(request.model) as (provider, id):
            await provider.load()
            async with self.ledger.paying(payer, request, response, report):
                report("request", "")
                try:
                    await provider.stream(replace(request, model=id), response, report)
                finally:
                    response.close()
        if response.stop_reason is None:
            raise TransientError("The model's answer broke off")
        return response
