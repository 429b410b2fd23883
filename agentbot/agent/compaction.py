"""Replaces a whole history with a summary. It is the last resort, when folding cannot make room."""

import asyncio
from collections.abc import Awaitable, Callable

from agentbot.agent import rewrite, summary
from agentbot.agent.history import History
from agentbot.core.content import Block, event, event_block, files_in, message, text_block
from agentbot.core.text import head_and_tail, shorten
from agentbot.providers.errors import ContextOverflow, InvalidRequest, ModelError
from agentbot.providers.response import Response
from agentbot.store.jobs import Job
from agentbot.store.summaries import Summary

type Ask = Callable[[str, list[str]], Awaitable[Response]]

MAX_BYTES = 20_000_000  # the API takes 32 MB

_JOBS = event("Jobs:\n")
_REQUEST = event("The latest request, word for word; the summary says how far it got:")
_INSTRUCTION = event(
    "This conversation is about to be replaced by your summary of it. Call no tool. Write what is needed "
    "to carry on: who is talking, their goals, decisions, facts, names, paths, what is done and what is left. Keep "
    f"what an earlier summary said. At most 1,000 words. {summary.RULES_FORMAT}"
)


def is_due(history: History, compact_at: int) -> bool:
    return history.state.tokens >= compact_at or sum(map(len, history.messages)) > MAX_BYTES


async def summarise(history: History, earlier: Summary, ask: Ask) -> Summary:
    """First in the conversation itself, whose cache is warm; then from a transcript, cut until it fits."""
    instruction = text_block(f"{_INSTRUCTION}\n{summary.numbered_rules(earlier)}".strip())
    limit = min(sum(map(len, history.messages)), 400_000)
    head, messages = history.head, history.messages + message("user", [instruction])
    for _ in range(8):
        try:
            response = await ask(head, messages)
            if response.stop_reason == "end_turn" and response.text:
                return summary.updated(earlier, response.text, covers=0)
            if head == "{}":
                break
        except ContextOverflow:
            limit //= 2
        except InvalidRequest:
            if head == "{}":
                raise
        text = await asyncio.to_thread(rewrite.transcript, history.messages, max(limit, 2000))
        head, messages = "{}", message("user", [text_block(text), instruction])
    raise ModelError("The model wrote no usable summary.")


def opening(history: History, written: Summary, jobs: list[Job], room: int) -> list[Block]:
    """The summary, the jobs, the request word for word, and what the model has not answered yet.

    Tool results get `room` characters. With none, for a history that did not fit, files go and long text is cut.
    """
    unanswered = rewrite.split_unanswered(history.messages)[1] if history.state.mid_turn else []
    results = "\n".join(rewrite.words_of(block) for block in unanswered if block["type"] == "tool_result")
    files = [file for block in unanswered if block["type"] == "tool_result" for file in files_in(block["content"])]
    unanswered = [
        block for block in files + unanswered if block["type"] == "text" or (block["type"] != "tool_result" and room)
    ]
    if results and room:
        unanswered.insert(0, event_block(f"Your last calls returned:\n{head_and_tail(results, room)}"))
    unanswered = [
        block for block in unanswered if not block.get("text", "").startswith((rewrite.SUMMARY, _JOBS, _REQUEST))
    ]
    lines = [f"{job.id} {job.state}: {job.label} {shorten(job.summary, 100)}".strip() for job in jobs]
    blocks = [summary.as_block(written)]
    if lines:
        blocks.append(text_block(_JOBS + "\n".join(lines)))
    if request := [block for block in map(text_block, history.state.request) if block not in unanswered]:
        blocks += [text_block(_REQUEST), *request]
    if not room:
        return [text_block(head_and_tail(block["text"], 8000)) for block in blocks + unanswered]
    return blocks + unanswered
