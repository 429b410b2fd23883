"""Folds a history into a summary, which opens the next segment."""

import asyncio
from collections.abc import Awaitable, Callable

from agentbot.agent import rewrite
from agentbot.agent.faults import ModelError, Overflow, Rejected
from agentbot.agent.history import History, message
from agentbot.agent.reply import Reply
from agentbot.jobs.call import label
from agentbot.store.jobs import Job
from agentbot.text import head_and_tail, shorten
from agentbot.tools.base import Block, text_block

Ask = Callable[[str, list[str]], Awaitable[Reply]]

MAX_BYTES = 20_000_000  # the API takes 32 MB

_JOBS = "[event] Jobs:\n"
_REQUEST = "[event] The latest request, word for word; the summary says how far it got:"
_INSTRUCTION = (
    "[event] This conversation is about to be replaced by your summary of it. Call no tool. Write what is needed "
    "to carry on: who is talking, their goals, preferences and standing instructions, decisions, facts, names, "
    "paths, what is done and what is left. Keep what an earlier summary said. At most 1,000 words."
)


def is_due(history: History, compact_at: int) -> bool:
    return history.state.tokens >= compact_at or sum(map(len, history.messages)) > MAX_BYTES


async def summarise(history: History, ask: Ask) -> str:
    """First in the conversation itself, whose cache is warm; then from a transcript, cut until it fits."""
    instruction = text_block(_INSTRUCTION)
    limit = min(sum(map(len, history.messages)), 400_000)
    head, messages = history.head, history.messages + message("user", [instruction])
    for _ in range(8):
        try:
            reply = await ask(head, messages)
            if reply.stop_reason == "end_turn" and reply.text:
                return reply.text
            if head == "{}":
                break
        except Overflow:
            limit //= 2
        except Rejected:
            if head == "{}":
                raise
        text = await asyncio.to_thread(rewrite.transcript, history.messages, max(limit, 2000))
        head, messages = "{}", message("user", [text_block(text), instruction])
    raise ModelError("The model wrote no usable summary.")


def opening(history: History, summary: str, jobs: list[Job], room: int) -> list[Block]:
    """The summary, the jobs, the request word for word, and what the model has not answered yet.

    Tool results get `room` characters. With none, for a history that did not fit, files go and long text is cut.
    """
    news = rewrite.split_news(history.messages)[1] if history.state.mid_turn else []
    results = "\n".join(rewrite.words_of(block) for block in news if block["type"] == "tool_result")
    news = [block for block in news if block["type"] == "text" or (block["type"] != "tool_result" and room)]
    if results and room:
        news.insert(0, text_block(f"[event] Your last calls returned:\n{head_and_tail(results, room)}"))
    news = [block for block in news if not block.get("text", "").startswith((rewrite.SUMMARY, _JOBS, _REQUEST))]
    lines = [f"{job.id} {job.state}: {label(job)} {shorten(job.summary, 100)}".strip() for job in jobs]
    blocks = [text_block(rewrite.SUMMARY + summary)]
    blocks += [text_block(_JOBS + "\n".join(lines))] if lines else []
    if request := [block for block in map(text_block, history.state.request) if block not in news]:
        blocks += [text_block(_REQUEST), *request]
    if not room:
        return [text_block(head_and_tail(block["text"], 8000)) for block in blocks + news]
    return blocks + news
