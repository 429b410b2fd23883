"""Content blocks and messages, in the form in which history stores them."""

import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from agentbot.core.text import EVENT, to_json

type Block = dict[str, Any]
_ESCAPED = ('"', "\\", *map(chr, range(32)))  # a search for each is far quicker than one pattern
_NO_DATA = '"data":null'


class Pointer(NamedTuple):
    """To a block in the record."""

    message: int
    block: int

    def __str__(self) -> str:
        return f"{self.message}.{self.block}"

    @classmethod
    def parse(cls, text: str) -> Self | None:
        found = re.fullmatch(r"([0-9]{1,15})\.([0-9]{1,6})", text.strip())
        return cls(int(found[1]), int(found[2])) if found else None


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def event(text: str) -> str:
    """Words of the daemon's own. `defuse` keeps anybody else's from looking like this."""
    return f"{EVENT} {text}"


def event_block(text: str) -> Block:
    return text_block(event(text))


def tool_result(call: Block, content: str | list[Block], failed: bool = False) -> Block:
    blank = not (content.strip() if isinstance(content, str) else content)
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": "(no output)" if blank else content}
    return result | {"is_error": True} if failed else result


def not_run(calls: list[Block], why: str) -> list[Block]:
    return [tool_result(call, f"not run: {why}", failed=True) for call in calls]


def text_of(content: str | list[Block]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(block["text"] if block["type"] == "text" else f"[{block['type']}]" for block in content)


def files_in(content: str | list[Block]) -> list[Block]:
    """Its pictures and PDFs."""
    return [] if isinstance(content, str) else [block for block in content if "source" in block]


def message(role: str, content: Sequence[Block]) -> list[str]:
    """As history holds it. An empty message is none."""
    files: list[str] = []
    stored = to_json({"role": role, "content": [_without_data(block, files) for block in content]})
    if files:  # base64 needs no escaping, and escaping megabytes of it would hold up every chat
        first, *rest = stored.split(_NO_DATA)
        pieces = (('"data":"', data, '"', after) for data, after in zip(files, rest, strict=True))
        stored = "".join([first, *itertools.chain(*pieces)])
    return [stored] if content else []


def _without_data(block: Block, files: list[str]) -> Block:
    if block["type"] == "tool_result" and not isinstance(block["content"], str):
        return block | {"content": [_without_data(part, files) for part in block["content"]]}
    if block["type"] in ("image", "document") and not any(mark in block["source"]["data"] for mark in _ESCAPED):
        files.append(block["source"]["data"])
        return block | {"source": block["source"] | {"data": None}}
    return block


def is_from(role: str, stored: str) -> bool:
    return stored.startswith(f'{{"role":"{role}"')
