"""The browsers that run: one for a workspace, a few in all, and none for long without use."""

import asyncio
import time
from dataclasses import dataclass
from pathlib import Path

from agentbot.core.tasks import Changes
from agentbot.sandbox import SandboxError
from agentbot.sandbox.boundary import Boundary
from agentbot.sandbox.browser.client import SPARE_S, Browser
from agentbot.sandbox.browser.protocol import Report, Step
from agentbot.sandbox.launcher import Launcher
from agentbot.sandbox.network.rule import Reach

IDLE_S = 600  # time enough for a person to look up a code that a login asks for
KEPT_S = 60  # for so long after a step, a browser does not give way to another workspace's


@dataclass
class _Place:
    """A workspace's place in the pool. It is busy during a step, and while its browser closes."""

    is_busy: bool = False
    browser: Browser | None = None
    reach: Reach | None = None  # what the browser was started with
    used_at: float = 0
    idling: asyncio.TimerHandle | None = None

    def occupy(self) -> None:
        self.is_busy = True
        if self.idling:
            self.idling.cancel()


class Pool:
    def __init__(self, launcher: Launcher, program: str, data_dir: Path, most: int) -> None:
        self._launcher, self._program, self._data_dir, self._most = launcher, program, data_dir, most
        self._places: dict[Path, _Place] = {}
        self._changes = Changes()
        self._closing: dict[Path, asyncio.Task[None]] = {}
        launcher.closing.push_async_callback(self._close_all)

    async def take(self, boundary: Boundary, step: Step) -> Report:
        """A workspace takes one step at a time. Cancelling one ends its browser. Raises SandboxError."""
        place, lasts_s = await self._claim(boundary.workspace), step.seconds + 2 * SPARE_S + IDLE_S
        try:
            if place.browser and (place.browser.has_ended or place.reach != boundary.reach):
                await place.browser.close()
                place.browser = None
            if not place.browser:
                place.browser = await Browser.start(self._launcher, self._program, boundary, self._data_dir, lasts_s)
                place.reach = boundary.reach
            place.browser.process.move_deadline(lasts_s)  # which holds even if this daemon freezes
            report = await place.browser.take(step)
        except BaseException:
            self._end(boundary.workspace)
            raise
        place.is_busy, place.used_at = False, time.monotonic()
        place.idling = asyncio.get_running_loop().call_later(IDLE_S, self._end, boundary.workspace)
        self._changes.notify()
        return report

    async def _claim(self, workspace: Path) -> _Place:
        deadline = time.monotonic() + 1.5 * KEPT_S
        while True:
            change, now = self._changes.next(), time.monotonic()
            if workspace in self._places or len(self._places) < self._most:
                if not (place := self._places.setdefault(workspace, _Place())).is_busy:
                    place.occupy()
                    return place
            elif not self._closing:
                idle = {key: place.used_at for key, place in self._places.items() if not place.is_busy}
                if idle and min(idle.values()) <= now - KEPT_S:
                    self._end(min(idle, key=idle.__getitem__))
                elif now > deadline:
                    raise SandboxError("Other chats are using all the browsers (sandbox.max_browsers). Try later.")
            await asyncio.wait([change], timeout=1)

    def _end(self, workspace: Path) -> None:
        async def close() -> None:
            try:
                if place.browser:
                    await place.browser.close()
            finally:
                del self._places[workspace], self._closing[workspace]
                self._changes.notify()

        (place := self._places[workspace]).occupy()
        self._closing[workspace] = asyncio.create_task(close())

    async def _close_all(self) -> None:
        for workspace in [key for key, place in self._places.items() if not place.is_busy]:
            self._end(workspace)
        await asyncio.gather(*self._closing.values())
