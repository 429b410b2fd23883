"""A scripted, streaming stand-in for the Messages API, as strict about histories as the real one."""

import asyncio
import hashlib
import itertools
import json
import re
import time
from dataclasses import dataclass, field

from aiohttp import web

KEY = "sk-ant-made-up-key-000000000000000000"


@dataclass
class Request:
    body: dict
    headers: dict
    at: float = field(default_factory=time.monotonic)
    answered_at: float | None = None
    hung_up_at: float | None = None
    call_ids: list = field(default_factory=list)  # of the tool calls in its response

    @property
    def news_blocks(self):
        """What came after the model's own last message."""
        tail = itertools.takewhile(lambda m: m["role"] != "assistant", reversed(self.body["messages"]))
        return [block for message in list(tail)[::-1] for block in blocks(message["content"])]

    @property
    def news(self):
        return words(self.news_blocks)

    @property
    def results(self):
        return [words(block["content"]) for block in self.news_blocks if block["type"] == "tool_result"]

    def result_for(self, earlier):
        """The result of the call that the model made in answer to an earlier request, if it is in the news."""
        results = (block for block in self.news_blocks if block.get("tool_use_id") in earlier.call_ids)
        return next((words(block["content"]) for block in results), None)

    @property
    def everything(self):
        return "\n".join(words(message["content"]) for message in self.body["messages"])

    @property
    def system(self):
        return words(self.body.get("system"))

    @property
    def tools(self):
        return [tool["name"] for tool in self.body.get("tools", [])]

    @property
    def job_id(self):
        """The first job that the news names."""
        return re.search(r"job_[0-9a-f]{6}", self.news)[0]


@dataclass
class Reply:
    text: str = ""
    tools: list = field(default_factory=list)  # (name, arguments); a string as arguments is sent as it is
    note: str = ""  # arrives as a thinking block
    blocks: list = field(default_factory=list)  # sent whole, before the text
    stop_reason: str | None = None
    wait: float | asyncio.Event = 0  # before the first event
    hold: asyncio.Event | None = None  # after the content, before the end
    pace: float = 0  # between words
    error: tuple | None = None  # status, type, message, and optionally headers
    breaks: str = ""  # after the content: "error" sends an error event, "end" just ends, "drop" cuts the socket
    stream_error: str = "overloaded_error"  # the type of that event
    pings: float = 0  # seconds of nothing but pings, before the content
    usage: dict = field(default_factory=dict)


def use(name, /, **arguments):
    return Reply(tools=[(name, arguments)])


def pong(request):
    """Answer each `ping<N>x` in the news with `pong<N>x`."""
    return Reply(" ".join(f"pong{n}x" for n in re.findall(r"ping(\d+)x", request.news)) or "Noted.")


def blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def words(content):
    texts = (b for b in blocks(content) if b["type"] in ("text", "tool_result"))
    return "\n".join(block.get("text") or words(block.get("content")) for block in texts)


def bindings(body):
    """For each message and for the next, the digest of all that precedes it, which a thinking block is bound to."""

    def bare(items):
        return b"".join(json.dumps(b | {"cache_control": 0}, sort_keys=True).encode() for b in items)

    digest = hashlib.sha256(bare([*body.get("tools", []), *blocks(body.get("system"))]))
    for message in body["messages"]:
        yield digest.hexdigest()
        digest.update(bare(block | {"role": message["role"]} for block in blocks(message["content"])))
    yield digest.hexdigest()


def fault(body, paused):
    """Why the real API would answer 400."""
    names = [tool["name"] for tool in body.get("tools", [])]
    if len(set(names)) < len(names) or not all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name) for name in names):
        return "tools: names must be unique and plain"
    if any({"oneOf", "anyOf", "allOf"} & set(tool.get("input_schema", ())) for tool in body.get("tools", [])):
        return "tools.0.input_schema: oneOf, allOf and anyOf are not supported at the top level"
    messages, open_calls = body["messages"], []
    if not messages or messages[0]["role"] != "user" or (messages[-1]["role"] != "user" and not paused):
        return "messages.0: the history must start and end with the user"
    if not all(message["content"] for message in messages):
        return "messages.0: empty content"
    for role, run in itertools.groupby(messages, lambda message: message["role"]):
        content = [block for message in run for block in blocks(message["content"])]
        inner = [b for block in content if block["type"] == "tool_result" for b in blocks(block["content"])]
        if any(block["type"] == "text" and not block["text"].strip() for block in content + inner):
            return "messages.0: blank text block"
        if sorted(block.get("tool_use_id", "") for block in content[: len(open_calls)]) != sorted(open_calls):
            return "messages.0: each tool_use needs its tool_result first in the next message"
        if any(block["type"] == "tool_result" for block in content[len(open_calls) :]):
            return "messages.0: a tool_result has no tool_use"
        open_calls = [block["id"] for block in content if block["type"] == "tool_use" and role == "assistant"]
    return "messages.0: the history ends with a tool_use" if open_calls else None


def error(status, kind, message, headers=None):
    body = {"type": "error", "error": {"type": kind, "message": message}}
    return web.json_response(body, status=status, headers=headers)


class FakeClaude:
    def __init__(self):
        self.brain = pong
        self.requests = []
        self.rejected = []
        self.workspace = ""  # if set, the key is not scoped to it, so each request must name it
        self.before_response = lambda: asyncio.sleep(0)
        self.signs = True  # off for benchmarks, where checking signatures would cost more than the bot does
        self._ids = itertools.count(1)
        self._paused = False

    def routes(self):
        return [web.post("/v1/messages", self._messages), web.get("/v1/models/{id}", self._model)]

    def script(self, *replies):
        """Give these replies in order (each may be a function of the request), then go back to `pong`."""
        left = list(replies)

        def brain(request):
            reply = left.pop(0) if left else pong
            return reply(request) if callable(reply) else reply

        self.brain = brain

    async def _model(self, request):
        name = request.match_info["id"]
        if request.headers.get("Authorization") != f"Bearer {KEY}":
            return error(401, "authentication_error", "invalid API key")
        if not name.startswith("claude-"):
            return error(404, "not_found_error", f"model: {name}")
        return web.json_response(
            {"type": "model", "id": name, "display_name": name, "created_at": "2026-01-01T00:00:00Z"}
        )

    async def _messages(self, http):
        raw, at = await http.read(), time.monotonic()
        if http.headers.get("Authorization") != f"Bearer {KEY}":
            return error(401, "authentication_error", "invalid API key")
        if self.workspace and http.headers.get("anthropic-workspace-id") != self.workspace:
            return error(400, "invalid_request_error", "anthropic-workspace-id header is required for this key")
        body, signature = json.loads(raw), ""
        problem = self.signs and fault(body, self._paused)
        if self.signs:
            *earlier, signature = bindings(body)
            for bound, message in zip(earlier, body["messages"], strict=True):
                if any(b["type"] == "thinking" and b["signature"] != bound for b in blocks(message["content"])):
                    problem = "messages.1: the thinking block is bound to a different conversation"
        if problem:
            self.rejected.append(problem)
            return error(400, "invalid_request_error", problem)
        self.requests.append(request := Request(body, dict(http.headers), at))
        reply = self.brain(request)
        self._paused = reply.stop_reason in ("pause_turn", "compaction")
        if reply.error:
            return error(*reply.error)
        try:
            return await self._stream(http, request, reply, signature, len(raw) // 4)
        except asyncio.CancelledError, ConnectionError:
            request.hung_up_at = time.monotonic()
            raise asyncio.CancelledError from None

    def _content(self, reply, signature):
        """Each block as it starts, with its deltas."""
        if signature and (reply.text or reply.tools or reply.note):
            deltas = [("thinking", "thinking", reply.note), ("signature", "signature", signature)]
            yield {"type": "thinking", "thinking": "", "signature": ""}, deltas
        yield from ((block, []) for block in reply.blocks)
        if reply.text:
            pieces = re.findall(r"\s*\S+\s*", reply.text) if reply.pace else [reply.text]
            yield {"type": "text", "text": ""}, [("text", "text", piece) for piece in pieces]
        for name, arguments in reply.tools:
            text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            start = {"type": "tool_use", "id": f"toolu_{next(self._ids):06}", "name": name, "input": {}}
            yield start, [("input_json", "partial_json", half) for half in (text[:9], text[9:])]

    async def _stream(self, http, request, reply, signature, size):
        await self.before_response()
        await (reply.wait.wait() if isinstance(reply.wait, asyncio.Event) else asyncio.sleep(reply.wait))
        stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await stream.prepare(http)

        async def send(kind, **data):
            await stream.write(f"event: {kind}\ndata: {json.dumps({'type': kind, **data})}\n\n".encode())

        usage = {"input_tokens": size, "output_tokens": len(reply.text) // 4 + 1} | reply.usage
        head = {"id": "msg_1", "type": "message", "role": "assistant", "model": request.body["model"], "content": []}
        await send("message_start", message=head | {"usage": usage | {"output_tokens": 1}})
        for _ in range(int(reply.pings * 20)):
            await send("ping")
            await asyncio.sleep(0.05)
        for index, (block, deltas) in enumerate(self._content(reply, signature)):
            request.call_ids += [block["id"]] if block["type"] == "tool_use" else []
            await send("content_block_start", index=index, content_block=block)
            for kind, name, piece in deltas:
                await send("content_block_delta", index=index, delta={"type": f"{kind}_delta", name: piece})
                if reply.pace:
                    await asyncio.sleep(reply.pace)
            await send("content_block_stop", index=index)
        if reply.hold:
            await reply.hold.wait()
        if reply.breaks == "error":
            await send("error", error={"type": reply.stream_error, "message": "It went wrong"})
        elif reply.breaks == "drop":
            http.transport.abort()
        elif not reply.breaks:
            stop_reason = reply.stop_reason or ("tool_use" if reply.tools else "end_turn")
            await send(
                "message_delta", delta={"stop_reason": stop_reason}, usage={"output_tokens": usage["output_tokens"]}
            )
            request.answered_at = time.monotonic()
            await send("message_stop")
        return stream
