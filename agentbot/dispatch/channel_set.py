"""The platforms that are served, which a reload can add, replace and remove."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import Any

from agentbot.agent.runtime import Runtime
from agentbot.core.tasks import Changes, cancel
from agentbot.dispatch.channel_runner import ChannelRunner
from channels.base import Channel


class ChannelSet:
    def __init__(self, runtime: Runtime, channels: Iterable[Channel]) -> None:
        self._runtime = runtime
        self.runners = [ChannelRunner(channel) for channel in channels]
        self._retired: list[ChannelRunner] = []
        self._changes = Changes()

    def replace(self, names: set[str], fresh: Sequence[ChannelRunner]) -> None:
        """The platforms with these names go, and `fresh` come."""
        self._retired += [runner for runner in self.runners if runner.channel.name in names]
        self.runners[:] = [*(runner for runner in self.runners if runner not in self._retired), *fresh]
        for name in names:
            self._runtime.channels.pop(name, None)
        self._runtime.channels.update({runner.channel.name: runner.channel for runner in fresh})
        self._changes.notify()

    async def run(self) -> None:
        tasks: dict[ChannelRunner, asyncio.Task[None]] = {}
        try:
            while True:
                change = self._changes.next()
                await self._end_retired(tasks)  # first, since a platform allows one listener
                tasks |= {r: asyncio.create_task(r.run(self._runtime)) for r in self.runners if r not in tasks}
                events: list[asyncio.Future[Any]] = [change, *tasks.values()]
                for ended in (await asyncio.wait(events, return_when=asyncio.FIRST_COMPLETED))[0]:
                    ended.result()
        finally:
            await cancel(*tasks.values())

    async def close(self) -> None:
        for runner in (*self._retired, *self.runners):
            await runner.channel.close()

    async def _end_retired(self, tasks: dict[ChannelRunner, asyncio.Task[None]]) -> None:
        while self._retired:
            runner = self._retired[0]
            await cancel(tasks.pop(runner, None))
            await runner.channel.close()
            if runner.channel.name not in self._runtime.channels:
                self._runtime.db.release(f"channel:{runner.channel.name}")
            self._retired.remove(runner)
