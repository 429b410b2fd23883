"""Where the money went, for the page, `agentbot usage` and `/cost week`."""

import re
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import NamedTuple

from agentbot.config.settings import Settings
from agentbot.core.errors import OperatorError
from agentbot.core.text import shorten
from agentbot.core.triggers import SCHEDULE_SOURCE
from agentbot.store import jobs, names, posts, schedules, steps, transcript, usage_report
from agentbot.store.database import Tx
from agentbot.store.names import ChatName
from agentbot.store.steps import Step
from agentbot.store.usage_report import Part, Split, Sum, TurnUsage

_SOURCES = {"": "Not scheduled", f"hook:{posts.BOTS}": "Other bots", f"hook:{posts.OPERATOR}": "agentbot send"}


class Share(NamedTuple):
    key: str
    name: str
    sum: Sum


@dataclass(frozen=True, slots=True)
class Report:
    first: date
    last: date
    split: Split
    shares: list[Share]  # dearest first
    left_out: int  # cheaper shares, which the total includes
    total: Sum


class Turn(NamedTuple):
    usage: TurnUsage
    chat: ChatName
    person: str
    about: str
    last_step: Step | None


def today(settings: Settings) -> date:
    return datetime.now(settings.zone).date()


def first_day(settings: Settings, since: str) -> date:
    """A number of days or weeks, which end with today, or a date. Raises OperatorError."""
    words = {"today": "1d", "yesterday": "2d", "week": "7d", "month": "30d"}
    try:
        if span := re.fullmatch(r"([1-9][0-9]{0,3}) ?([dw])", words.get(since := since.strip().lower(), since)):
            return today(settings) - timedelta(int(span[1]) * {"d": 1, "w": 7}[span[2]] - 1)
        if (day := date.fromisoformat(since)) <= today(settings):
            return day
    except ValueError:
        pass
    example = today(settings).replace(day=1)
    raise OperatorError(f"{since!r} is no day in the past; write it as today, yesterday, 7d, 4w or {example}")


def report(tx: Tx, split: Split, first: date, last: date, most: int | None = None) -> Report:
    sums = usage_report.by_key(tx, split, str(first), str(last))
    shares = [Share(key, name, sums[key]) for key, name in _names(tx, split, list(sums)[:most]).items()]
    return Report(first, last, split, shares, len(sums) - len(shares), Sum(*map(sum, zip(*sums.values(), strict=True))))


def name_of(tx: Tx, part: Part) -> str:
    return _names(tx, part.split, [part.key])[part.key]


def _names(tx: Tx, split: Split, keys: list[str]) -> dict[str, str]:
    """In one query, since each is a round trip to PostgreSQL."""
    match split:
        case "chat":
            chats = {id: chat.name for id, chat in names.chats(tx, [int(key) for key in keys]).items()}
            return {key: chats.get(int(key), names.DELETED) for key in keys}
        case "person":
            called = names.everyone(tx)
            return {key: called.get(key, key) or "Nobody in particular" for key in keys}
        case "schedule":
            numbers = [int(key.removeprefix(SCHEDULE_SOURCE)) for key in keys if key.startswith(SCHEDULE_SOURCE)]
            texts = {each.id: each.text for each in schedules.by_ids(tx, numbers)}
            return {key: _source_name(key, texts) for key in keys}
    return {key: key for key in keys}


def _source_name(source: str, checks: dict[int, str]) -> str:
    if not source.startswith(SCHEDULE_SOURCE):
        return _SOURCES.get(source) or f"Hook {source.partition(':')[2]}"
    number = int(source.removeprefix(SCHEDULE_SOURCE))
    return f"Check {number}: {shorten(checks[number], 60)}" if number in checks else f"Check {number}, which has ended"


def turns(tx: Tx, settings: Settings, day: date, part: Part | None, limit: int, offset: int) -> list[Turn]:
    """Dearest first."""
    start, end = (datetime.combine(each, time(), settings.zone).timestamp() for each in (day, day + timedelta(1)))
    found = usage_report.dearest_turns(tx, start, end, part, limit, offset)
    chats = names.chats(tx, {each.conversation for each in found})
    people = names.people(tx, {each.person for each in found})
    sources = _names(tx, "schedule", [each.source for each in found if each.source])
    return [
        Turn(
            *(each, chats[each.conversation], people.get(each.person, each.person)),
            sources.get(each.source) or _about(tx, each),
            steps.edge_of_turn(tx, each.turn, last=True),
        )
        for each in found
        if each.conversation in chats
    ]


def _about(tx: Tx, turn: TurnUsage) -> str:
    """Its sub-agent, or else what a person had last said."""
    if not (step := steps.edge_of_turn(tx, turn.turn, last=False)):
        return ""
    if step.agent and (job := jobs.by_uid(tx, step.agent)):
        return f"Sub-agent: {job.title}"
    lines = transcript.latest(tx, turn.conversation, step.line, 5)
    return next((shorten(line.text, 140) for line in lines if line.account), "")


def dollars(usd: float, unpriced_tokens: int = 0) -> str:
    amount = f"${usd:,.{4 if 0 < usd < 0.01 else 2}f}"
    return amount + (f" + {unpriced_tokens:,} unpriced tokens" if unpriced_tokens else "")
