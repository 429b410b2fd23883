"""Counts the crashes that one agent's work has met since it last moved on.

A try is counted before it begins, since a crash writes nothing.
"""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from agentbot.agent.runtime import Runtime
from agentbot.core import records
from agentbot.store import marks
from agentbot.store.database import Tx

# A crash in a wait for the model is seldom the work's fault. It still counts, since a response can cause one.
AT_WORK, IN_A_WAIT = 5, 1
STAGE = 20  # strikes after which the work is narrowed down; after two stages it may be set aside
WAIT_BEGINS_S = 0.25  # by then the request has been built and sent
PAUSE_S = 0.02  # for each strike, so that less suspect work goes first
CALM_S = 15  # before a try that may be the last: a daemon that dies anyway does so now, and that is not counted

_SCOPE, _KEPT_S = "strikes", 86400


@dataclass(frozen=True, slots=True)
class Score:
    strikes: int = 0
    alone_until: int = 0  # the last of the inbox entries that are tried one by one
    tried: int = 0  # the one that the strikes are against

    @classmethod
    def alone(cls, until: int, tried: int = 0) -> Self:
        """At the start of the second stage."""
        return cls(STAGE, until, tried)


class RetrySlot:
    """Work that has met two crashes is retried one agent at a time, so that only the cause gathers strikes."""

    def __init__(self) -> None:
        self._holder, self._until = "", 0.0

    async def take(self, name: str) -> None:
        while self._holder != name and time.monotonic() < self._until:
            await asyncio.sleep(0.1)
        self._holder, self._until = name, time.monotonic() + 30

    def release(self, name: str) -> None:
        if self._holder == name:
            self._until = 0


class Strikes:
    def __init__(self, runtime: Runtime, slot: RetrySlot, name: str) -> None:
        self._runtime, self._slot, self._name = runtime, slot, name
        self.score = Score()  # without the present try
        self._is_trying = self._has_response = False
        self._when_moved_on = Score()

    @property
    def stage(self) -> int:
        return self.score.strikes // STAGE

    async def wait(self) -> None:
        """Reads the score, and returns when the work may be tried."""
        await self._runtime.model.load()  # a crash during start-up is not the work's fault
        stored = await self._runtime.db.read(marks.get, _SCOPE, self._name)
        self.score = records.load(Score, stored or "{}")
        if strikes := self.score.strikes:
            may_be_last = 0 < self.stage < (strikes + AT_WORK) // STAGE
            await asyncio.sleep(CALM_S if may_be_last else strikes * PAUSE_S)
            await self._slot.take(self._name)

    async def begin_try(self, weight: int = AT_WORK, when_moved_on: Score | None = None) -> None:
        self._is_trying, self._has_response, self._when_moved_on = True, False, when_moved_on or Score()
        await self._runtime.db.write_retrying(self._save, self._plus(weight))

    @contextlib.contextmanager
    def asking(self) -> Iterator[None]:
        """Around a request to the model."""
        if self._has_response:  # a whole round has gone well
            self.moved_on()
        if not self._is_trying:
            yield
            return
        timer = asyncio.get_running_loop().call_later(WAIT_BEGINS_S, self._weigh, IN_A_WAIT)
        try:
            yield
            self._has_response = True
        finally:
            timer.cancel()
            self._weigh(AT_WORK)

    def moved_on(self) -> None:
        """No crash so far counts against what comes next."""
        if self._is_trying:
            self.end(self._when_moved_on)

    def let_go(self) -> None:
        """The daemon is ending in order, so the present try does not count."""
        if self._is_trying:
            self.end(self.score)

    def end(self, score: Score) -> None:
        self.score, self._is_trying = score, False
        self._slot.release(self._name)
        self._runtime.db.write_later(self._save, score)

    def forget(self, tx: Tx) -> None:
        self._save(tx, Score())

    def _weigh(self, weight: int) -> None:
        if self._is_trying:
            self._runtime.db.write_later(self._save, self._plus(weight))

    def _plus(self, weight: int) -> Score:
        return replace(self.score, strikes=self.score.strikes + weight)

    def _save(self, tx: Tx, score: Score) -> None:
        if score.strikes:
            marks.put(tx, _SCOPE, self._name, records.dump(score), _KEPT_S)
        else:
            marks.remove(tx, _SCOPE, self._name)
