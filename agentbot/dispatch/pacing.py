"""Keeps sends within a platform's flood limits."""

import asyncio
import contextlib
import sys
import time
from collections import deque
from collections.abc import Sequence

from channels.base import Channel, Rate
from channels.messages import Part

_MARGIN = 1.02  # requests do not reach the platform exactly as they left


class _Window:
    def __init__(self, rate: Rate) -> None:
        self.count, self.seconds = rate.count, rate.seconds * _MARGIN
        self.rate = rate
        self.queue = asyncio.Lock()
        self.users = 0
        self.sent: deque[float] = deque()
        self.closed_until = 0.0

    def wait(self, count: int) -> float:
        """Seconds until it holds fewer than `count` sends."""
        now = time.monotonic()
        while self.sent and self.sent[0] + self.seconds <= now:
            self.sent.popleft()
        full_until = self.sent[-count] + self.seconds if len(self.sent) >= count else 0
        return max(full_until - now, self.closed_until - now, 0)


class Pacer:
    def __init__(self) -> None:
        self._windows: dict[Rate, _Window] = {}

    async def take(self, rates: Sequence[Rate], buttons: int = 0) -> None:
        """Wait in turn for room. A chat that must wait for its own limit takes no place in the wider queue."""
        windows = [self._window(rate) for rate in rates]
        for window in windows:
            window.users += 1
        try:
            async with contextlib.AsyncExitStack() as held:
                for window in windows:
                    await held.enter_async_context(window.queue)
                    while wait := window.wait(sys.maxsize if window.rate.assumed else window.count):
                        await asyncio.sleep(wait)
                self._record(_charged(windows, buttons))
        finally:
            for window in windows:
                window.users -= 1

    def take_spare(self, rates: Sequence[Rate], buttons: int = 0) -> bool:
        """For what may be dropped: never waits, and leaves a third of each limit to answers."""
        windows = [self._window(rate) for rate in rates]
        for window in windows:
            if window.users or window.wait(max(1, window.count * 2 // 3 - window.rate.per_button * buttons)):
                return False
        self._record(_charged(windows, buttons))
        return True

    def close_for(self, rates: Sequence[Rate], seconds: float) -> None:
        """The platform said to wait. That is taken to concern the narrowest limit."""
        for rate in rates[:1]:
            self._window(rate).closed_until = time.monotonic() + seconds

    def is_closed(self, rates: Sequence[Rate]) -> bool:
        return any(self._window(rate).closed_until > time.monotonic() for rate in rates)

    def holds_up_edits(self, rates: Sequence[Rate]) -> bool:
        """Whether an edit would have to wait for a limit that a send is free of."""
        return any(self._window(rate).wait(rate.count) for rate in rates if rate.of_edits)

    def _record(self, windows: list[_Window]) -> None:
        for window in windows:
            window.sent.append(time.monotonic())

    def _window(self, rate: Rate) -> _Window:
        if rate not in self._windows:
            self._windows[rate] = _Window(rate)
            asyncio.get_running_loop().call_later(rate.seconds * 2, self._forget, rate)
        return self._windows[rate]

    def _forget(self, rate: Rate) -> None:
        window = self._windows[rate]
        if window.users or window.wait(1):
            asyncio.get_running_loop().call_later(rate.seconds * 2, self._forget, rate)
        else:
            del self._windows[rate]


def _charged(windows: list[_Window], buttons: int) -> list[_Window]:
    """Each window, as often as a message with these buttons counts against it."""
    return [window for window in windows for _ in range(1 + window.rate.per_button * buttons)]


def limits(channel: Channel, chat: str, editing: bool = False) -> list[Rate]:
    """Those that a send, or an edit, counts against."""
    rates = channel.rates(chat)
    return [rate for rate in rates if rate.of_edits == editing] or list(rates)


async def split(channel: Channel, text: str) -> list[Part]:
    """Only a short text is rendered on the event loop: a long one would hold up other chats."""
    return channel.split(text) if len(text) < 500 else await asyncio.to_thread(channel.split, text)
