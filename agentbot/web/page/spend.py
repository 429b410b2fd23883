"""Spend by day as stacked bars, and the turns behind one."""

import math
import re
from datetime import date, timedelta
from typing import NamedTuple, get_args

from aiohttp import web

from agentbot.dispatch import control, spending
from agentbot.store import usage_report
from agentbot.store.usage_report import Part, Split
from agentbot.web.page.visit import Screen, Visit

PERIODS = (7, 30, 90)
COLOURS = 5  # the other shares have one between them
_SHARES, _TURNS = 50, 50
_KEYS = {"chat": r"[0-9]{1,15}", "schedule": r"|schedule:[0-9]{1,15}|hook:.*"}


class Segment(NamedTuple):
    """Heights are in per cent of the chart's."""

    colour: int
    key: str | None  # None for all others together
    name: str
    usd: float
    top: float
    height: float


class Bar(NamedTuple):
    day: date
    usd: float
    segments: list[Segment]


def spend(visit: Visit) -> Screen:
    split, last = _split(visit), spending.today(visit.settings)
    days = days if (days := visit.number("days", 30)) in PERIODS else 30
    report = spending.report(visit.tx, split, last - timedelta(days - 1), last, _SHARES)
    named: dict[str | None, str] = {share.key: share.name for share in report.shares[:COLOURS]}
    spent = usage_report.by_day(visit.tx, split, list(map(str, named)), str(report.first), str(last))
    cap, peak = visit.settings.limits.daily_usd, max((sum(day.values()) for day in spent.values()), default=0)
    scale = _round_up(max(peak, cap) if cap <= 4 * peak or not peak else peak)  # a far cap would flatten the bars
    bars = []
    for day in (report.first + timedelta(n) for n in range(days)):
        amounts, top, segments = spent.get(str(day), {}), 100.0, []
        for colour, (key, name) in enumerate([*named.items(), (None, "Others")]):
            if usd := amounts.get(key):
                top -= (height := usd / scale * 100)
                segments.append(Segment(colour, key, name, usd, round(top, 2), round(height, 2)))
        bars.append(Bar(day, sum(amounts.values()), segments))
    today = control.spend_today(visit.tx, visit.settings)
    return Screen("spend", report=report, bars=bars, scale=scale, cap=cap, days=days, today=today, periods=PERIODS)


def turns(visit: Visit) -> Screen:
    """Of one day, or of one share of it."""
    try:
        day = date.fromisoformat(visit.text("day"))
    except ValueError:
        day = date.min
    if not 2000 < day.year < 9000:
        raise web.HTTPBadRequest(text="Write the day as 2027-01-31.")
    split, skip = _split(visit), visit.number("skip", 0)
    part = Part(split, visit.text("key")) if "key" in visit.fields else None
    if part and not re.fullmatch(_KEYS.get(split, ".*"), part.key):
        raise web.HTTPBadRequest(text=f"That names no {split}.")
    found = spending.turns(visit.tx, visit.settings, day, part, _TURNS + 1, skip)
    sums = usage_report.by_key(visit.tx, split, str(day), str(day))
    return Screen(
        "turns",
        day=day,
        split=split,
        part=part,
        name=spending.name_of(visit.tx, part) if part else "",
        usd=sum(each.usd for key, each in sums.items() if not part or key == part.key),
        turns=found[:_TURNS],
        next_skip=skip + _TURNS if len(found) > _TURNS else None,
    )


def _split(visit: Visit) -> Split:
    splits: tuple[Split, ...] = get_args(Split)
    return next((split for split in splits if split == visit.text("by")), "chat")


def _round_up(amount: float) -> float:
    """To a figure whose half is round too."""
    unit = 10.0 ** math.floor(math.log10(amount))
    return next(step * unit for step in (1, 2, 3, 4, 5, 6, 8, 10, 20) if step * unit >= amount)
