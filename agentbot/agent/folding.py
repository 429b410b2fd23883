"""Makes a history smaller without a model. These functions may take a while: call them in a thread.

Old tool output, pictures and PDFs become pointers into the record, and old exchanges give way to their summary.
"""

import json
import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple

from agentbot.agent import rewrite
from agentbot.core.content import Block, Pointer, is_from, message, text_block, text_of
from agentbot.core.text import EVENT, quoted, shorten
from agentbot.store import history_files

OPENER = "search_history"  # the tool that opens a pointer
KEPT_EXCHANGES = 10  # word for word
_RECENT_EXCHANGES = 3  # whose files stay, as do those that they name
_LATEST_CHARS = 16_000  # of the last exchange's tool results that stay
_LEAST_CHARS, _LEAST_ARGUMENT_CHARS = 300, 1000  # anything shorter is not worth a pointer
_FILE_TOKENS = 1500
_SAVED_AS = re.compile(r'saved as ("(?:[^"\\]|\\.)+")')


class Folded(NamedTuple):
    messages: list[str]
    dropped: int  # exchanges
    saved: int  # tokens, roughly


def exchange_starts(messages: list[str]) -> list[int]:
    """The places of the messages in which a person begins a turn."""
    return [index for index, stored in enumerate(messages) if is_from("user", stored) and _begins_exchange(stored)]


def _begins_exchange(stored: str) -> bool:
    blocks = history_files.parse_words(stored)["content"]
    texts = (block["text"] for block in blocks if block["type"] == "text")
    return blocks[0]["type"] != "tool_result" and any(t.startswith("[") and not t.startswith(EVENT) for t in texts)


def fold(messages: list[str], ids: list[int], summary: Block, covered: int, incoming: str) -> Folded:
    """`summary` covers that many of the exchanges here. `incoming` is what the model is about to be sent."""
    starts = exchange_starts(messages)
    parsed = [json.loads(stored) for stored in messages]
    staying = set(_staying(parsed, starts, incoming))
    dropped = max(min(covered, len(starts) - KEPT_EXCHANGES), 0)
    while dropped and any(index < starts[dropped] for index, _ in staying):
        dropped -= 1
    first = starts[dropped] if dropped else 0
    if _tokens(messages[:first]) < len(summary["text"]) // 4:
        dropped = first = 0
    folded = message("user", [summary]) if dropped else []
    for index, (each, id) in enumerate(zip(parsed[first:], ids[first:], strict=True), first):
        blocks = [
            block if (index, place) in staying else _folded(block, Pointer(id, place))
            for place, block in enumerate(each["content"])
            if not _is_obsolete(block)
        ]
        folded += message(each["role"], blocks)
    return Folded(folded, dropped, _tokens(messages) - _tokens(folded))


def _is_obsolete(block: Block) -> bool:
    """Thinking is bound to the history before it, and memory is sent again as it now is."""
    return block["type"] in rewrite.THINKING or block.get("text", "").startswith(rewrite.MEMORY)


def _staying(parsed: list[Block], starts: list[int], incoming: str) -> Iterator[tuple[int, int]]:
    """The places of the latest tool results, and of the latest copy of each file under discussion."""
    last = max(starts, default=0)
    recent = min(starts[-_RECENT_EXCHANGES:], default=0)
    said = (block["text"] for each in parsed[recent:] for block in each["content"] if block["type"] == "text")
    talk = "\n".join([incoming, *said]).casefold()
    calls = {block["id"]: block for each in parsed for block in each["content"] if block["type"] == "tool_use"}
    room, seen = _LATEST_CHARS, set[str]()
    for index, each in reversed(list(enumerate(parsed))):
        for place, block in reversed(list(enumerate(each["content"]))):
            if block["type"] == "tool_result":
                path = calls.get(block["tool_use_id"], {}).get("input", {}).get("path")
                room -= len(text_of(block["content"]))
                stays = index >= last and room >= 0
            elif block["type"] in ("image", "document"):
                path, stays = _saved_as(each["content"][:place]), index >= recent
            else:
                continue
            name = PurePath(path).name.casefold() if isinstance(path, str) else ""
            is_discussed = len(name) > 2 and name in talk and (name not in seen or block["type"] != "tool_result")
            if not _is_large(block):
                continue
            seen.add(name)
            if stays or is_discussed:
                yield index, place


def _saved_as(before: list[Block]) -> str | None:
    """The path in the note that introduces an attached file."""
    note = next((block["text"] for block in reversed(before) if block["type"] == "text"), "")
    return json.loads(found[1]) if (found := _SAVED_AS.search(note)) else None


def _is_large(block: Block) -> bool:
    content = block.get("content")
    return not isinstance(content, str) or len(content) > _LEAST_CHARS


def _folded(block: Block, pointer: Pointer) -> Block:
    def line(what: str) -> str:
        return f'(folded {what}: {OPENER}(open="{pointer}"))'

    match block["type"]:
        case "image" | "document":
            return text_block(line(block["type"]))
        case "tool_result" if _is_large(block):
            text = text_of(block["content"])
            return block | {"content": line(f"{len(text):,} characters, {quoted(shorten(text, 40))}")}
        case "tool_use":
            long = {name for name, value in block["input"].items() if len(str(value)) > _LEAST_ARGUMENT_CHARS}
            return block | {"input": block["input"] | dict.fromkeys(long, line("argument"))}
    return block


def _tokens(messages: list[str]) -> int:
    texts = map(history_files.around_files, messages)
    return sum(sum(end - start for start, end in spans) // 4 + _FILE_TOKENS * (len(spans) - 1) for spans in texts)
