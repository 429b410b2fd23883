"""A conversation as an owner reads it: what was said, what was run with what result, and what each turn cost."""

import itertools
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from agentbot.agent import catalogue
from agentbot.core.content import Block, is_from, text_of
from agentbot.core.ids import MAIN
from agentbot.core.text import head_and_tail, redact, shorten
from agentbot.store import jobs, steps, transcript, usage_report
from agentbot.store.database import Tx
from agentbot.store.jobs import Job
from agentbot.store.steps import Step
from agentbot.store.transcript import NEWEST, Line
from agentbot.store.usage_report import TurnUsage

_RUN, _MOST_STEPS = 3, 2000
PART = 1000  # lines and steps that are held at once in an export


class Position(NamedTuple):
    line: int = NEWEST
    step: int = NEWEST  # 0 for the line itself, which comes before its steps


@dataclass(frozen=True, slots=True)
class ToolCall:
    uid: str
    tool: str
    summary: str
    arguments: str
    result: str | None  # None until it has one
    failed: bool
    is_cut: bool
    job: Job | None  # if it became one, which is still known


@dataclass(frozen=True, slots=True)
class Activity:
    step: Step
    calls: list[ToolCall]
    words: str  # of an agent whose words are not in the transcript
    job: Job | None  # the agent's
    usage: TurnUsage | None  # at the end of a turn


class Skipped(NamedTuple):
    """Turns of other agents, such as those of a check that runs each minute."""

    turns: int
    until: Position


class Stretch(NamedTuple):
    items: list[Line | Activity | Skipped]  # oldest first
    earlier: Position | None  # where the stretch before it ends


def read(tx: Tx, conversation: int, agent: str, until: Position, limit: int, chars: int, skips: bool) -> Stretch:
    """The main agent's has the talk, and of other agents how their turns ended. `skips` shortens runs of those."""
    most = _MOST_STEPS if skips else limit + 1
    taken = steps.latest(tx, conversation, agent, *until, most)
    lines = transcript.latest(tx, conversation, until.line, limit + 1) if agent == MAIN else []
    found: list[Line | Step] = [*lines, *taken]
    found.sort(key=_position, reverse=True)
    beyond = _position(taken[-1]) if len(taken) == most else None  # from here on, steps may be missing
    kept: list[Line | Step | Skipped] = []
    known = (each for each in found if not beyond or _position(each) > beyond)
    for is_other, group in itertools.groupby(known, lambda each: isinstance(each, Step) and each.agent != agent):
        if len(run := list(group)) > _RUN + 1 and is_other and skips:
            kept += [*run[:_RUN], Skipped(len(run) - _RUN, _position(run[_RUN]))]
        else:
            kept += run
    items = [activity(tx, conversation, each, chars) if isinstance(each, Step) else each for each in kept[:limit]]
    return Stretch(items[::-1], _position(kept[limit]) if len(kept) > limit else beyond)


def following(tx: Tx, conversation: int, after: Line | Activity | None, with_steps: bool) -> list[Line | Activity]:
    """The next part of the whole, with nothing cut and with every agent's steps. It is empty at the end."""
    start = _position(after.step if isinstance(after, Activity) else after) if after else Position(0, 0)
    taken = steps.of_all_agents(tx, conversation, *start, PART) if with_steps else []
    found: list[Line | Step] = [*transcript.read(tx, conversation, start.line, PART), *taken]
    found = sorted(found, key=_position)[:PART]
    costs = usage_report.of_turns(tx, {each.turn for each in found if isinstance(each, Step) and each.ending})
    return [each if isinstance(each, Line) else _activity(tx, conversation, each, NEWEST, costs.get) for each in found]


def activity(tx: Tx, conversation: int, step: Step, chars: int) -> Activity:
    return _activity(tx, conversation, step, chars, partial(usage_report.of_turn, tx))


def _activity(
    tx: Tx, conversation: int, step: Step, chars: int, cost_of: Callable[[str], TurnUsage | None]
) -> Activity:
    response, results = [], {}
    if (step.agent or not step.ending) and (stored := steps.messages(tx, step)) and is_from("assistant", stored[0]):
        response = _blocks(stored[0])
        results = {block.get("tool_use_id"): block for each in stored[1:] for block in _blocks(each)}
    uses = [catalogue.unwrapped(block) for block in response if block["type"] == "tool_use"]
    calls = [_call(tx, conversation, step, use, results.get(use["id"]), chars) for use in uses]
    words = text_of([block for block in response if block["type"] == "text"]) if step.agent else ""
    job = jobs.by_uid(tx, step.agent) if step.agent else None
    usage = cost_of(step.turn) if step.ending else None
    return Activity(step, calls, head_and_tail(redact(words), chars), job, usage)


def _position(item: Line | Step | Skipped) -> Position:
    if isinstance(item, Skipped):
        return item.until
    return Position(item.id, 0) if isinstance(item, Line) else Position(item.line, item.id)


def _blocks(stored: str) -> list[Block]:
    blocks: list[Block] = json.loads(stored, strict=False)["content"]  # a file's name stands between control characters
    return blocks


def _call(tx: Tx, conversation: int, step: Step, use: Block, result: Block | None, chars: int) -> ToolCall:
    uid, given = jobs.uid_of_call(conversation, step.position, use["id"]), use["input"]
    texts = {key: v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for key, v in given.items()}
    arguments = redact("\n".join(f"{key}: {text}" for key, text in texts.items()))
    summary = shorten(redact(texts.get("command") or texts.get("task") or next(iter(texts.values()), "")), 160)
    output = redact(text_of(result["content"])) if result else ""
    return ToolCall(
        *(uid, use["name"], summary, head_and_tail(arguments, chars)),
        result=head_and_tail(output, chars) if result else None,
        failed=bool(result and result.get("is_error")),
        is_cut=max(len(arguments), len(output)) > chars,
        job=jobs.by_uid(tx, uid),
    )
