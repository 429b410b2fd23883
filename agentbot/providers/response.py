"""Builds one response from the events of its stream."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from agentbot.core.content import Block
from agentbot.providers import reasoning
from agentbot.store.usage import Tokens

# request: a new try, so streamed text is void. thought: a new note begins. doing: a tool or a wait.
Happening = Literal["request", "text", "thought", "note", "doing"]
type Report = Callable[[Happening, str], None]

_PIECES = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "input_json_delta": "partial_json",
    "compaction_delta": "content",
}


@dataclass
class Response:
    blocks: list[Block] = field(default_factory=list)  # all of them, the server's own tool blocks included
    stop_reason: str | None = None
    stop_details: dict[str, Any] = field(default_factory=dict)
    usage: dict[str, Any] = field(default_factory=dict)
    owner: str = ""  # the model whose reasoning this holds, unless it is of the `model` section's service
    _unseen_tokens: int = 0  # of thinking, as the service estimates them
    _open: dict[int, tuple[Block, list[str]]] = field(default_factory=dict)

    @property
    def content(self) -> list[Block]:
        """What enters history: as received, less what the API would refuse when it came back."""
        return [reasoning.sealed(block, self.owner) for block in self.blocks if _storable(block)]

    @property
    def calls(self) -> list[Block]:
        return [block for block in self.blocks if block["type"] == "tool_use"]

    @property
    def is_writing_call(self) -> bool:
        return any(block["type"] == "tool_use" for block in self.blocks[-1:])

    @property
    def text(self) -> str:
        return "\n\n".join(block["text"] for block in self.content if block["type"] == "text").strip()

    @property
    def tokens(self) -> Tokens:
        kinds = ("input", "output", "cache_read_input", "cache_creation_input")
        counts = [self.usage.get(f"{kind}_tokens") or 0 for kind in kinds]
        long = (self.usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0
        return replace(Tokens(*counts), long_cache_write=min(long, counts[-1]))

    def feed(self, event: dict[str, Any], report: Report) -> None:
        """Blocks are tracked by index, because some servers start one before the last has stopped."""
        match event.get("type"):
            case "message_start":
                self.usage = event["message"].get("usage") or {}
            case "content_block_start":
                block = event["content_block"]
                self.blocks.append(block)
                self._open[event["index"]] = (block, [])
                if block["type"] == "thinking":
                    report("thought", "")
            case "content_block_delta":
                (block, pieces), delta = self._open[event["index"]], event["delta"]
                self._unseen_tokens += delta.get("estimated_tokens") or 0
                if delta["type"] == "signature_delta":
                    block["signature"] = delta["signature"]
                elif delta["type"] == "citations_delta":
                    block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
                elif piece := delta.get(_PIECES.get(delta["type"], "")):
                    pieces.append(piece)
                    if block["type"] in ("text", "thinking"):
                        report("text" if block["type"] == "text" else "note", piece)
            case "message_delta":
                self.stop_reason = event["delta"].get("stop_reason")
                self.stop_details = event["delta"].get("stop_details") or {}
                self.usage |= {name: count for name, count in (event.get("usage") or {}).items() if count}

    def close(self) -> None:
        for block, pieces in self._open.values():
            whole = "".join(pieces)
            if "input" in block or block["type"] == "tool_use":
                block["input"] = self._arguments(whole) if whole else block.get("input") or {}
            elif whole:
                name = "content" if block["type"] == "compaction" else block["type"]
                block[name] = (block.get(name) or "") + whole
        if self.stop_reason is None:  # the count of output comes last, so a stream that broke off has none
            written = sum(len(piece) for _, pieces in self._open.values() for piece in pieces)
            self.usage["output_tokens"] = max(self.tokens.output, written // 4 + self._unseen_tokens)

    def _arguments(self, text: str) -> dict[str, Any]:
        try:
            if isinstance(arguments := json.loads(text, parse_constant=str), dict):
                return arguments
        except ValueError:
            pass
        if self.stop_reason == "tool_use":  # half a call must never run
            self.stop_reason = "schema_enforcement_failed"
        return {}


def _storable(block: Block) -> bool:
    match block["type"]:
        case "text":
            return bool(block["text"].strip())
        case "thinking":
            return bool(block.get("signature"))
        case "compaction":
            return bool(block.get("content"))
    return block["type"] in ("tool_use", "redacted_thinking", reasoning.FOREIGN)
