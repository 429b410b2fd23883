"""What the providers on Anthropic's and OpenAI's SDKs share: the client, the stream, stalls and the model's limits."""

import asyncio
import contextlib
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from typing import Any

from loguru import logger

from agentbot.config.model import ModelSettings
from agentbot.config.providers import Route
from agentbot.core.text import redact, shorten
from agentbot.providers import faults, prices
from agentbot.providers.base import Request
from agentbot.providers.body import Body
from agentbot.providers.clients import CALL_STALL_S, Client, make_client
from agentbot.providers.errors import ContextOverflow, InvalidRequest, ModelError, TransientError
from agentbot.providers.response import Report, Response

_COUNT = re.compile(r"(?<![\w.-])\d{4,6}(?![\w-])")  # not the date in a model's id
_MAX_TOKENS = re.compile(r"max_(?:output_|completion_)?tokens")


class Service(ABC):
    """One provider's models. A model that refuses part of a request is asked for less from then on."""

    def __init__(self, settings: ModelSettings, route: Route) -> None:
        self._settings, self._route = settings, route
        self._loading: asyncio.Future[Client] | None = None
        self._refused: dict[str, frozenset[str]] = {}
        self._max_tokens: dict[str, int] = {}
        self._windows: dict[str, int | None] = {}

    @abstractmethod
    async def _stream(self, request: Request, refused: frozenset[str], response: Response, report: Report) -> None:
        """One request, without the features in `refused`."""

    @abstractmethod
    def _blamed(self, model: str, refused: frozenset[str], error: InvalidRequest) -> str | None:
        """The feature to give up next, if that might help."""

    async def load(self) -> None:
        await self._client()

    async def close(self) -> None:
        if self._loading and self._loading.done() and not self._loading.exception():
            await self._loading.result().api.close()

    def window(self, model: str) -> int | None:
        return self._route.settings.context_tokens or self._windows.get(model)

    async def exists(self, model: str) -> bool:
        """The clouds and many servers have no Models API."""
        sdk, api = await self._client()
        try:
            if models := await asyncio.to_thread(getattr, api, "models", None):  # its first use imports it
                await models.retrieve(model, timeout=2)
        except sdk.APIError as error:
            said = str(error.body).replace(error.request.url.path, "")  # one with no such API may quote the path
            return not (isinstance(error, sdk.NotFoundError) and model in said)
        except ValueError:  # the SDK will not put it in a path
            return False
        return True

    async def stream(self, request: Request, response: Response, report: Report) -> None:
        model, refused = request.model, self._refused.get(request.model, frozenset())
        if self._route.provider and model not in self._windows:
            self._windows[model] = await asyncio.to_thread(prices.window, self._to(model))
        while True:
            try:
                await self._stream(request, refused, response, report)
            except ContextOverflow as error:
                before, self._windows[model] = self._longest(model), error.window or self._windows.get(model)
                if self._longest(model) >= before or response.usage:  # some servers count the longest answer in
                    raise
            except InvalidRequest as error:
                if response.usage:
                    raise
                refused = self._less(model, refused, error)
            else:
                self._refused[model] = refused  # only now is it known that asking for less helped
                return

    def _to(self, model: str) -> Route:
        return self._route._replace(model=model)

    def _longest(self, model: str) -> int:
        """The most tokens to ask for. The rest of the window is for the conversation."""
        most = self._max_tokens.get(model, self._settings.max_tokens)
        return min(most, window // 4) if (window := self.window(model)) else most

    def _less(self, model: str, refused: frozenset[str], error: InvalidRequest) -> frozenset[str]:
        """What to go without next. Raises the error if there is nothing to give up."""
        lower = [number for number in map(int, _COUNT.findall(str(error))) if number < self._longest(model)]
        if lower and _MAX_TOKENS.search(str(error)):
            self._max_tokens[model] = max(lower)
        elif feature := self._blamed(model, refused, error):
            refused |= {feature}
        else:
            raise error
        logger.warning("{}; asking {} for less", error, model)
        return refused

    async def _client(self) -> Client:
        if not self._loading:
            self._loading = asyncio.get_running_loop().run_in_executor(None, make_client, self._settings, self._route)
        return await asyncio.shield(self._loading)

    async def _post(self, path: str, body: Body, model: str, response: Response, feed: Callable[[Any], None]) -> None:
        sdk, api = await self._client()
        import httpx2

        stream: Any = None
        try:
            async with self._unless_stalled(response, lambda: stream.response.num_bytes_downloaded if stream else -1):
                stream = await api.post(
                    path,
                    cast_to=object,
                    content=body.content,
                    options={"headers": body.headers},
                    stream=True,
                    stream_cls=sdk.AsyncStream[Any],
                )
                async with stream:
                    async for event in stream:
                        feed(event)
        except sdk.APIStatusError as error:
            wait = error.response.headers.get("retry-after", "")
            raise faults.classify(error.status_code, error.body or error.message, self._to(model), wait) from None
        except (sdk.APIConnectionError, httpx2.HTTPError, OSError) as error:
            raise faults.connection_error(error) from None
        except sdk.APIError as error:
            raise faults.classify(faults.IN_STREAM, error.body, self._to(model)) from None
        except ModelError:
            raise
        except Exception as error:  # the clouds' libraries each have their own kinds
            if stream is None:
                why = shorten(redact(str(error)), 300)
                raise ModelError(
                    f"No request could be made. Check `{self._route.section}` and its login: {why}"
                ) from None
            raise TransientError("The model's service sent a stream that cannot be read") from None

    @contextlib.asynccontextmanager
    async def _unless_stalled(self, response: Response, received: Callable[[], int]) -> AsyncIterator[None]:
        """Raises TimeoutError after a silence. It counts bytes, since the SDK swallows the service's pings."""
        loop, step = asyncio.get_running_loop(), self._settings.stall_s / 4

        timer: asyncio.TimerHandle

        def look(before: int, silent_s: float) -> None:
            nonlocal timer
            silent_s = silent_s + step if received() == before else 0
            if silent_s >= max(self._settings.stall_s, CALL_STALL_S * response.is_writing_call):
                deadline.reschedule(0)
            else:
                timer = loop.call_later(step, look, received(), silent_s)

        async with asyncio.timeout(None) as deadline:
            timer = loop.call_later(step, look, received(), 0)
            try:
                yield
            finally:
                timer.cancel()
