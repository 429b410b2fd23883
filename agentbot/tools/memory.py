"""Searching what was said and run, and opening what was folded. Notes need no tool: MEMORY.md is a file."""

import asyncio
import json
from datetime import date, datetime, time, timedelta
from typing import Annotated

from pydantic import Field

from agentbot.agent.chat import Chat, load_chat
from agentbot.config.settings import Settings
from agentbot.core.content import Block, Pointer
from agentbot.core.text import quoted, shorten, to_json
from agentbot.jobs.call import Call
from agentbot.jobs.tool import Tool, ToolError, tool
from agentbot.store import history, history_files, transcript
from agentbot.store.database import Database
from agentbot.store.transcript import NEWEST, Line, Query

_HITS, _HIT_CHARS, _TERMS = 10, 800, 64
_AROUND, _WHOLE_CHARS = 4, 16_000

Number = Annotated[int | None, Field(ge=1, le=NEWEST)]
Day = Annotated[date | None, Field(ge=date(1971, 1, 1), le=date(9000, 1, 1))]


def tools(db: Database, settings: Settings) -> list[Tool]:
    @tool(reads_only=True)
    async def search_history(
        call: Call,
        words: Annotated[str, Field(max_length=500)] = "",
        since: Day = None,
        until: Day = None,
        before: Number = None,
        around: Number = None,
        open: str = "",
    ) -> str | list[Block]:
        """Find past messages and commands. Dates are YYYY-MM-DD; around takes a #."""
        if open:
            return await _open(db, settings, call.job.conversation, open)
        chat = await db.read(load_chat, settings, call.job.conversation)
        if around:
            lines = await db.read_slow(transcript.around, chat.workspace, around, _AROUND)
            shown = (_show(line, [], chat, _WHOLE_CHARS if line.id == around else _HIT_CHARS) for line in lines)
            return "\n".join(shown) or f"There is no #{around} here."
        if not (terms := transcript.terms(words)[:_TERMS]) and words.strip():
            raise ToolError("Only letters and digits can be searched for.")
        start = _midnight(since, chat) if since else 0
        query = Query(terms, before or NEWEST, start, _midnight(until + timedelta(1), chat) if until else NEWEST)
        if not (lines := await db.read_slow(transcript.search, chat.workspace, query, _HITS + 1)):
            return "Nothing was found. Try fewer or other words."
        hits = await asyncio.to_thread(lambda: [_show(line, terms, chat, _HIT_CHARS) for line in lines[:_HITS]])
        return "\n".join(hits + ([f"[more: before={lines[_HITS - 1].id}]"] if len(lines) > _HITS else []))

    return [search_history]


def _midnight(day: date, chat: Chat) -> float:
    return datetime.combine(day, time(), chat.zone).timestamp()


async def _open(db: Database, settings: Settings, conversation: int, text: str) -> str | list[Block]:
    blocks: list[Block] = []
    if (pointer := Pointer.parse(text)) and (
        stored := await db.read(history.read_message, conversation, pointer.message)
    ):
        folder = history_files.folder_of(settings.data_dir, conversation)
        blocks = await asyncio.to_thread(lambda: json.loads(history_files.put_back(folder, stored))["content"])
    if not (pointer and pointer.block < len(blocks)):
        days = settings.history.keep_days
        raise ToolError(f"There is no {shorten(text, 30)} in this chat's record, which lasts {days:g} days.")
    block = blocks[pointer.block]
    if block["type"] in ("image", "document"):
        return [block]
    content: str | list[Block] = block["content"] if block["type"] == "tool_result" else to_json(block.get("input"))
    return content


def _show(line: Line, terms: list[str], chat: Chat, limit: int) -> str:
    """Of a long message, the part that has most of the terms."""

    def score(start: int) -> int:
        part = transcript.fold(line.text[start : start + limit])
        return sum(term in part for term in terms)

    start = max(range(0, len(line.text), limit // 2), key=score) if terms else 0
    text = line.text[start : start + limit]
    if start:
        text = f"…{text}"
    if start + limit < len(line.text):
        text += "…"
    bot = "you ran" if line.output else "you"
    who = quoted(shorten(line.speaker, 60)) if line.account else bot
    output = f' (its output: open="{line.output}")' if line.output and line.conversation == chat.id else ""
    return f"#{line.id} {datetime.fromtimestamp(line.at, chat.zone):%Y-%m-%d %H:%M} {who}: {quoted(text)}{output}"
