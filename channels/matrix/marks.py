"""The channel's marks, and which of them are yet to be stored."""

import asyncio
from collections.abc import Mapping, Sequence

from channels.base import Sink
from channels.listening import offer
from channels.messages import Update


class Marks(dict[str, str]):
    def __init__(self, sink: Sink, stored: Mapping[str, str], patience: float) -> None:
        super().__init__(stored)
        self._sink, self._patience = sink, patience
        self._storing = asyncio.Lock()  # so that older keys never overwrite newer ones
        self.changed: set[str] = set()

    def __setitem__(self, name: str, value: str) -> None:
        if self.get(name) != value:
            super().__setitem__(name, value)
            self.changed.add(name)

    async def store(self, updates: Sequence[Update] = (), position: Mapping[str, str] | None = None) -> bool:
        """`position` holds the marks that are true only once these updates are stored."""
        async with self._storing:
            marks = {name: self[name] for name in self.changed}
            if (marks or position) and not await offer(
                self._sink, updates, {**marks, **(position or {})}, self._patience
            ):
                return False
            self.changed -= {name for name, value in marks.items() if self[name] == value}
            self.update(position or {})
            return True
