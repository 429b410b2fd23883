"""What OpenAI's two APIs share: history is translated on the way out, and the answer on the way in."""

import asyncio
import json
import re
import uuid
from abc import abstractmethod
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from agentbot.core.content import Block, event_block, files_in, is_from, text_block, text_of
from agentbot.core.text import to_json
from agentbot.providers import reasoning
from agentbot.providers.base import Request
from agentbot.providers.body import joined
from agentbot.providers.errors import InvalidRequest, ModelError
from agentbot.providers.response import Report, Response
from agentbot.providers.service import Service
from agentbot.store import history_files

type Item = dict[str, Any]

_INLINE_CHARS = 200_000  # a longer history is translated in a thread
_FILE = uuid.uuid4().hex  # with a number, it stands for a file's data while the JSON around it is rewritten
_UNSUPPORTED = r"support|unknown variant|not allowed|not enabled|no endpoints|multimodal"
_FILE_WORDS = {"document": r"\bfile|pdf", "image": r"image|vision|multimodal"}
_CANNOT_TAKE = {
    "image": "A picture was here, but this model cannot see pictures. Say so if it matters.",
    "document": "A PDF was here, but this model cannot take PDFs. Get its text with a tool, or say that you cannot.",
}


class Prompt(NamedTuple):
    items: str  # JSON, less the list's brackets
    tokens: int  # a guess, without files


class CallKey(NamedTuple):
    """Tells a streamed call from the others."""

    number: int
    slot: int | None  # the server's index
    id: str


class Answer:
    """Fills a response from pieces, by way of the events of the Messages API."""

    def __init__(self, request: Request, prompt_tokens: int, response: Response, report: Report) -> None:
        self._request, self._prompt_tokens, self._response, self._report = request, prompt_tokens, response, report
        self._started: dict[Hashable, Block] = {}
        self.call_keys: list[CallKey] = []
        self.kept: Block = {}  # what the service wants back with this answer

    def begin(self) -> None:
        """The count comes last, if at all, and a stopped answer costs too."""
        self._response.usage = self._response.usage or {"input_tokens": self._prompt_tokens}

    def text(self, key: Hashable, piece: str) -> None:
        self._start(key, text_block(""))
        self._add(key, type="text_delta", text=piece)

    def thought(self, piece: str) -> None:
        """Raw reasoning is not for the chat, so it is only counted."""
        self._start(reasoning.FOREIGN, {"type": "unseen"})
        self._add(reasoning.FOREIGN, type="unseen", estimated_tokens=len(piece) // 4)

    def call(self, key: Hashable, id: str, name: str, piece: str) -> Block:
        if key not in self._started:
            self._start(key, {"type": "tool_use", "id": self._usable(id), "name": "", "input": {}})
        block = self._started[key]
        block["name"] = block["name"] or name
        self._add(key, type="input_json_delta", partial_json=piece)
        return block

    def count(self, prompt: int, output: int, details: Item | None, usd: float | None = None) -> None:
        """`prompt` includes what was cached."""
        read, written = ((details or {}).get(name) or 0 for name in ("cached_tokens", "cache_write_tokens"))
        cache = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
        fresh = max((prompt or self._prompt_tokens) - read - written, 0)
        self._response.usage = {"input_tokens": fresh, "output_tokens": output, "usd": usd} | cache

    def end(self, cut: str | None = None) -> None:
        """Some servers say `stop` after calls, so the calls decide."""
        self._response.stop_reason = cut or ("tool_use" if self._response.calls else "end_turn")

    def _usable(self, id: str) -> str:
        """Servers send no id, the same one at each turn, or one that other services would refuse."""
        earlier = (stored for stored in self._request.messages if is_from("assistant", stored))
        is_taken = any(call["id"] == id for call in self._response.calls) or any(f'"{id}"' in each for each in earlier)
        return id if re.fullmatch(r"[a-zA-Z0-9_-]{1,40}", id) and not is_taken else f"call_{uuid.uuid4().hex[:24]}"

    def _start(self, key: Hashable, block: Block) -> None:
        if key not in self._started:
            self._started[key] = block
            self._response.feed({"type": "content_block_start", "index": key, "content_block": block}, self._report)

    def _add(self, key: Hashable, **delta: Any) -> None:
        self._response.feed({"type": "content_block_delta", "index": key, "delta": delta}, self._report)


class OpenAiService(Service):
    path: str
    list_name: str  # of the field that holds the history
    optional: tuple[str, ...]  # fields that a server may refuse

    @abstractmethod
    def _fields(self, model: str, system: str, tools: list[Item], refused: frozenset[str]) -> Item:
        """All of the request but its history. Under `list_name` is what goes before that."""

    @abstractmethod
    def _from_user(self, results: list[Block], blocks: list[Block]) -> Iterator[Item]: ...

    @abstractmethod
    def _from_model(self, text: str, calls: list[Block], kept: Block) -> Iterator[Item]: ...

    @abstractmethod
    def _feed(self, event: Item, answer: Answer, model: str) -> None: ...

    def _takes(self, kind: str) -> bool:
        return True

    def _blamed(self, model: str, refused: frozenset[str], error: InvalidRequest) -> str | None:
        said = str(error).lower()
        blamed = [name for name in self.optional if re.search(rf"\b{name}\b(?!' item| item)", said)]
        if re.search(_UNSUPPORTED, said):  # one damaged picture must not turn them all off
            blamed += [kind for kind, words in _FILE_WORDS.items() if re.search(words, said)]
        return next((name for name in blamed if name not in refused), None)

    async def _stream(self, request: Request, refused: frozenset[str], response: Response, report: Report) -> None:
        head = json.loads(request.head)
        if any("input_schema" not in tool for tool in head.get("tools", ())):
            raise ModelError(f"`{self._route.provider}` does not offer Anthropic's search. Set web.searxng_url.")
        tools = [
            {"name": tool["name"], "description": tool.get("description", ""), "parameters": tool["input_schema"]}
            for tool in head.get("tools", ())
        ]
        fields = self._fields(request.model, head.get("system", ""), tools, refused)
        first = [to_json(item) for item in fields.pop(self.list_name, ())]
        opening = to_json(
            {name: value for name, value in fields.items() if name not in refused and value not in (None, [])}
        )
        if sum(map(len, request.messages)) > _INLINE_CHARS:
            prompt = await asyncio.to_thread(self._translate, request, refused)
        else:
            prompt = self._translate(request, refused)
        body = await joined(f'{opening[:-1]},"{self.list_name}":', [*first, prompt.items])
        answer = Answer(request, prompt.tokens, response, report)

        def feed(event: Item) -> None:
            answer.begin()
            self._feed(event, answer, request.model)

        await self._post(self.path, body, request.model, response, feed)
        if answer.kept:
            response.blocks.insert(0, answer.kept | {"type": reasoning.FOREIGN})
        response.owner = self._to(request.model).name
        await self._verify(request, prompt.tokens, response)

    async def _verify(self, request: Request, sent_tokens: int, response: Response) -> None:
        """Raises ModelError if the answer is not to be trusted."""

    def _translate(self, request: Request, refused: frozenset[str]) -> Prompt:
        files: list[str] = []
        owner, items = self._to(request.model).name, list[Item]()
        waiting: list[Block] = []  # users' messages in a row become one, since some servers insist on turns
        for each in json.loads(f"[{','.join(_without_files(stored, files) for stored in request.messages)}]"):
            if each["role"] == "user":
                waiting += each["content"]
                continue
            blocks = reasoning.opened(each["content"], owner)
            text = "\n\n".join(words for block in blocks if (words := block.get("text") or block.get("content")))
            calls = [block for block in blocks if block["type"] == "tool_use"]
            if text or calls:
                kept = next((block for block in blocks if block["type"] == reasoning.FOREIGN), {})
                items += [*self._user_items(waiting, refused), *self._from_model(text, calls, kept)]
                waiting = []
        whole = to_json([*items, *self._user_items(waiting, refused)])[1:-1]
        tokens = (len(request.head) + len(whole.encode())) // 4
        if files:
            whole = re.sub(rf"{_FILE}(\d+)", lambda found: files[int(found[1])], whole)
        return Prompt(whole, tokens)

    def _user_items(self, blocks: list[Block], refused: frozenset[str]) -> Iterator[Item]:
        """A tool's result is text here, so its files follow as the user's."""
        results = [block for block in blocks if block["type"] == "tool_result"]
        rest = [file for result in results for file in files_in(result["content"])]
        rest = [event_block("The files in those results:"), *rest] if rest else []
        rest += [block for block in blocks if block["type"] != "tool_result"]
        taken = [kind for kind in _CANNOT_TAKE if kind not in refused and self._takes(kind)]
        return self._from_user(
            results,
            [b if b["type"] == "text" or b["type"] in taken else event_block(_CANNOT_TAKE[b["type"]]) for b in rest],
        )


def result_text(result: Block) -> str:
    return ("Error: " if result.get("is_error") else "") + text_of(result["content"])


def data_url(block: Block) -> str:
    return f"data:{block['source']['media_type']};base64,{block['source']['data']}"


def _without_files(stored: str, files: list[str]) -> str:
    """Parsing megabytes of base64 would hold up every chat."""
    if not (history_files.has_file(stored) and is_from("user", stored)):
        return stored
    pieces = history_files.split(stored)
    for place in range(1, len(pieces), 2):
        files.append(pieces[place])
        pieces[place] = f"{_FILE}{len(files) - 1}"
    return "".join(pieces)
