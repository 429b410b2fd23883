"""The record of usage, and the daily caps. A request in flight counts with the most that it can cost."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import asdict
from datetime import datetime
from typing import NamedTuple

from agentbot.config.settings import Settings
from agentbot.core import metrics
from agentbot.core.ids import Account
from agentbot.core.tasks import Changes
from agentbot.providers import prices
from agentbot.providers.base import Request
from agentbot.providers.response import Report, Response
from agentbot.store import marks, names, usage
from agentbot.store.database import Database, Tx
from agentbot.store.usage import EVERYONE, Spend, Tokens
from agentbot.store.usage import Payer as Payer

WARN_AT = 0.8
_MOST_INPUT_TOKENS = 400_000  # a file's size says little of its tokens
_STEP = 8192  # input is reserved in steps of this many tokens, so that the prices can be remembered

type Warn = Callable[[Tx, int, str], None]  # tells the owner something about a conversation's spend


class Amount(NamedTuple):
    usd: float = 0
    tokens: float = 0  # of models with no known price


class Cap(NamedTuple):
    payer: str  # an account, or EVERYONE
    limit: Amount
    spent: Amount  # today
    waived: Amount  # what had been spent when an owner last said to go on

    @property
    def left(self) -> Amount:
        return Amount(*(limit + waived - spent for limit, spent, waived in zip(*self[1:], strict=True)))

    def describe(self, share: float) -> str:
        """Empty unless that share of it is used."""
        whose = "the daily cap" if self.payer == EVERYONE else "the daily cap for one person"
        if self.spent.usd - self.waived.usd >= self.limit.usd * share:
            return f"${self.spent.usd:.2f} has been spent today, and {whose} is ${self.limit.usd:g}"
        if self.spent.tokens - self.waived.tokens >= self.limit.tokens * share:
            used = f"{self.spent.tokens:,} tokens have gone to models with no known price today"
            return f"{used}, and {whose} is {self.limit.tokens:,.0f}"
        return ""


class CapReached(Exception):
    def __init__(self, why: str, payer: str, day: str) -> None:
        super().__init__(why)
        self.payer, self.day = payer, day  # the account whose cap it is, or EVERYONE


def today(settings: Settings) -> str:
    return datetime.now(settings.zone).date().isoformat()


def check(tx: Tx, settings: Settings, account: Account | None) -> list[Cap]:
    """The caps that apply. Raises CapReached."""
    day, limits = today(settings), _limits(settings, account)
    for cap in (caps := _caps(limits, {payer: usage.spent(tx, day, payer) for payer in limits})):
        if why := cap.describe(1):
            raise CapReached(why, cap.payer, day)
    return caps


def _limits(settings: Settings, account: Account | None) -> dict[str, Amount]:
    """By payer. A person's cap in tokens is the same share of the day's as their cap in dollars."""
    limits = settings.limits
    dollars = {account or EVERYONE: limits.person_daily_usd} | {EVERYONE: limits.daily_usd}
    return {payer: Amount(usd, limits.daily_tokens * usd / limits.daily_usd) for payer, usd in dollars.items() if usd}


def _caps(limits: Mapping[str, Amount], totals: Mapping[str, Spend]) -> list[Cap]:
    caps = []
    for payer, limit in limits.items():
        spent = totals[payer]
        used, waived = Amount(spent.usd, spent.unpriced_tokens), Amount(spent.usd_waived, spent.tokens_waived)
        caps.append(Cap(payer, limit, used, waived))
    return caps


class Ledger:
    def __init__(self, db: Database, settings: Settings, warn: Warn) -> None:
        self._db, self._settings, self._warn = db, settings, warn
        self._in_flight: dict[object, tuple[Payer, Amount]] = {}
        self._settled = Changes()
        self._queues: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)  # of those that wait, by cap
        self._most: dict[tuple[str, int], Amount] = {}
        self._billed: dict[
            str, dict[str, Spend]
        ] = {}  # the latest day's totals by payer, as their last bills left them
        self._writes: set[asyncio.Task[None]] = set()

    @contextlib.asynccontextmanager
    async def paying(self, payer: Payer, request: Request, response: Response, report: Report) -> AsyncIterator[None]:
        """Waits while the requests in flight could use up a cap, and raises CapReached if they do."""
        most = await self._most_for(request)
        if cap := self._exhaustible(await self._check(payer.account)):
            report("doing", "Waiting for other requests, since the spending cap is near")
            async with self._queues[cap.payer]:
                await self._wait_for_room(payer)
        self._in_flight[ticket := object()] = payer, most
        try:
            yield
        finally:  # without waiting, so that a request that was stopped is recorded too
            self._writes.add(task := asyncio.create_task(self._settle(ticket, request, response)))
            task.add_done_callback(self._writes.discard)

    def forget_prices(self) -> None:
        self._most.clear()

    async def close(self) -> None:
        if self._writes:
            for task in (await asyncio.wait(self._writes, timeout=1))[1]:
                task.cancel()

    async def _most_for(self, request: Request) -> Amount:
        size = min((len(request.head) + sum(map(len, request.messages))) // 3, _MOST_INPUT_TOKENS)
        if (key := (request.model, size // _STEP + 1)) not in self._most:
            settings, written = self._settings.model, key[1] * _STEP
            tokens = Tokens(output=settings.max_tokens, cache_write=written, long_cache_write=written)
            usd = await asyncio.to_thread(
                prices.price, settings, request.model, tokens, 0, self._settings.route(request.model)
            )
            self._most[key] = Amount(tokens=tokens.total) if usd is None else Amount(usd)
        return self._most[key]

    async def _check(self, account: Account | None) -> list[Cap]:
        """Only a bill raises a total, so a node that is alone need not read one that it knows to be within its cap."""
        limits, billed = _limits(self._settings, account), self._billed.get(today(self._settings), {})
        if not self._db.is_shared and limits.keys() <= billed.keys():
            caps = _caps(limits, billed)
            if not any(cap.describe(1) for cap in caps):
                return caps
        return await self._db.read(check, self._settings, account)

    async def _wait_for_room(self, payer: Payer) -> None:
        while True:
            settled = self._settled.next()
            if not self._exhaustible(await self._check(payer.account)):
                return
            await asyncio.wait([settled], timeout=5)  # a cap may also be lifted, or a new day begin

    def _exhaustible(self, caps: list[Cap]) -> Cap | None:
        """Each node of a cluster reserves from its own share of what is left."""
        for cap in caps:
            held = [most for payer, most in self._in_flight.values() if cap.payer in (EVERYONE, payer.account)]
            totals = map(sum, zip(*held, strict=True))
            if any(total * self._db.node_count >= left for total, left in zip(totals, cap.left, strict=False)):
                return cap
        return None

    async def _settle(self, ticket: object, request: Request, response: Response) -> None:
        try:
            if (tokens := response.tokens).total:
                searches = (response.usage.get("server_tool_use") or {}).get("web_search_requests", 0)
                route = self._settings.route(request.model)
                cost = prices.cost(self._settings.model, route, tokens, searches, request.folded)
                if not cost and response.usage.get("usd"):
                    cost = usage.Cost(response.usage["usd"], 0, 0)
                if cost:
                    metrics.cost.labels(request.model).inc(cost.usd)
                for kind, count in asdict(tokens).items():
                    metrics.tokens.labels(kind).inc(count)
                day, payer = today(self._settings), self._in_flight[ticket][0]
                # The answer must not wait behind a second sync. The write that notes its delivery brings one.
                totals = await self._db.write_unsynced(self._record, day, payer, request.model, tokens, cost)
                self._billed = {day: self._billed.get(day, {}) | totals}
        finally:
            del self._in_flight[ticket]
            self._settled.notify()

    def _record(
        self, tx: Tx, day: str, payer: Payer, model: str, tokens: Tokens, cost: usage.Cost | None
    ) -> dict[str, Spend]:
        totals = usage.record(tx, day, payer, model, tokens, cost)
        for cap in _caps(_limits(self._settings, payer.account), totals):
            is_near = (why := cap.describe(WARN_AT)) and not cap.describe(1)  # at the cap, the pause says so
            if is_near and marks.allow(tx, f"near-cap:{day}:{cap.payer}:{cap.waived}", 1, 2 * 86400):
                self._warn(tx, payer.conversation, f"{names.person(tx, cap.payer)}: {why}" if cap.payer else why)
        return totals
