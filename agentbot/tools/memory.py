"""Searching what was said. Notes need no tool of their own: MEMORY.md is a file in the workspace."""

import asyncio
from datetime import datetime
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import Field

from agentbot.jobs.call import Call
from agentbot.store import transcript
from agentbot.store.transcript import Line
from agentbot.text import quoted, shorten
from agentbot.tools.base import ToolError, tool

_HITS, _HIT_CHARS, _TERMS = 10, 800, 64
_NEWEST = 2**62


@tool(reads_only=True)
async def search_history(
    call: Call,
    words: Annotated[str, Field(max_length=500)] = "",
    before: Annotated[int, Field(ge=1, le=_NEWEST, description="Message #")] = _NEWEST,
) -> str:
    """Find past messages with all the words, newest first."""
    terms = transcript.terms(words)[:_TERMS]
    if words.strip() and not terms:
        raise ToolError("Only letters and digits can be searched for.")
    lines = await call.services.db.browse(transcript.search, call.chat.workspace, terms, before, _HITS + 1)
    if not lines:
        return "Nothing was found. Try fewer or other words."
    shown = await asyncio.to_thread(lambda: [_show(line, terms, call.chat.zone) for line in lines[:_HITS]])
    more = [f"[more: before={lines[_HITS - 1].id}]"] if len(lines) > _HITS else []
    return "\n".join(shown + more)


TOOLS = [search_history]


def _show(line: Line, terms: list[str], zone: ZoneInfo) -> str:
    """Of a long message, the part that has most of the terms."""

    def score(start: int) -> int:
        part = transcript.fold(line.text[start : start + _HIT_CHARS])
        return sum(term in part for term in terms)

    start = max(range(0, len(line.text), _HIT_CHARS // 2), key=score)
    text = "…" * bool(start) + line.text[start : start + _HIT_CHARS] + "…" * (start + _HIT_CHARS < len(line.text))
    who = quoted(shorten(line.speaker, 60)) if line.account else "you"
    return f"#{line.id} {datetime.fromtimestamp(line.at, zone):%Y-%m-%d %H:%M} {who}: {quoted(text)}"
