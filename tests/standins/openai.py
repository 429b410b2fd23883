"""Strict stand-ins for Responses and Chat Completions, with each service's habits. They are scripted as Claude's is."""

import asyncio
import itertools
import json
import time

from aiohttp import web

from tests.standins.claude import KEY, FakeClaude, Request, fault

CHAT_FIELDS = {"model", "stream", "stream_options", "max_tokens", "max_completion_tokens", "reasoning_effort", "tools"}
RESPONSES_FIELDS = {"model", "stream", "store", "include", "max_output_tokens", "reasoning", "instructions", "tools"}
DETAILS = [
    {"type": "reasoning.text", "index": 0, "text": "Let me see.", "signature": "signed"},
    {"type": "reasoning.encrypted", "index": 1, "data": "sealed"},
]


class Refusal(Exception):
    pass


def need(holds, why):
    if not holds:
        raise Refusal(why)


def error(status, kind, message, headers=None):
    return web.json_response({"error": {"type": kind, "message": message}}, status=status, headers=headers)


def _block(part):
    if part["type"] in ("text", "input_text"):
        return {"type": "text", "text": part["text"]}
    url = part.get("file", part).get("file_data") or part["image_url"]
    kind, data = (url["url"] if isinstance(url, dict) else url).removeprefix("data:").split(";base64,")
    return {"type": "document" if kind == "application/pdf" else "image", "source": {"data": data}}


def _said(role, content):
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return {"role": role, "content": list(map(_block, parts))}


def _called(id, function):
    call = {"type": "tool_use", "id": id, "name": function["name"], "input": json.loads(function["arguments"])}
    return {"role": "assistant", "content": [call]}


def _returned(id, output):
    need(isinstance(output, str), "a result must be text")
    return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": output}]}


class FakeOpenAi(FakeClaude):
    """`requests` hold the history in Claude's form, whose rules about calls and results hold here too."""

    def __init__(self, service):
        super().__init__()
        self.service, self.bodies, self.window = service, [], 32768
        self._own_calls = set()  # of this turn: the services do not insist on the reasoning of earlier ones

    def routes(self):
        path = "responses" if self.service == "openai" else "chat/completions"
        return [web.post(f"/{self.service}/v1/{path}", self._serve), web.get(f"/{self.service}/api/ps", self._loaded)]

    async def _loaded(self, http):
        return web.json_response({"models": [{"name": "qwen3:latest", "context_length": self.window}]})

    async def _serve(self, http):
        if http.headers.get("Authorization") != f"Bearer {KEY}":
            return error(401, "invalid_request_error", "Incorrect API key provided")
        self.bodies.append(body := await http.json())
        if [item.get("role") for item in body.get("input", body.get("messages"))[-2:]] == ["assistant", "user"]:
            self._own_calls.clear()
        try:
            messages = list(self._read_responses(body) if self.service == "openai" else self._read_chat(body))
            tools = [tool.get("function", tool) for tool in body.get("tools", ())]
            need(body.get("tools") != [] and all("parameters" in tool for tool in tools), "tools are malformed")
            common = {"model": body["model"], "messages": messages, "tools": tools}
            need(not (problem := fault(common, False)), problem)
        except Refusal as why:
            self.rejected.append(str(why))
            return error(400, "invalid_request_error", str(why))
        self.requests.append(request := Request(common, dict(http.headers)))
        if (reply := self.brain(request)).error:
            return error(*reply.error)
        calls = [
            (f"call_{self.service}{next(self._ids)}", name, each if isinstance(each, str) else json.dumps(each))
            for name, each in reply.tools
        ]
        request.call_ids = [id for id, _, _ in calls]
        self._own_calls |= {id for id, _, _ in calls[:1]}
        write = self._write_responses if self.service == "openai" else self._write_chat
        *events, last = write(reply, calls, reply.usage.get("input_tokens", http.content_length // 4))
        try:
            await (stream := web.StreamResponse(headers={"Content-Type": "text/event-stream"})).prepare(http)
            for event in events:
                await stream.write(f"data: {json.dumps(event)}\n\n".encode())
            if reply.hold:
                await reply.hold.wait()
            if not reply.breaks:
                await stream.write(f"data: {json.dumps(last)}\n\ndata: [DONE]\n\n".encode())
                request.answered_at = time.monotonic()
            elif reply.breaks == "error":
                await stream.write(b'data: {"error": {"message": "It went wrong", "code": 502}}\n\n')
        except asyncio.CancelledError, ConnectionError:
            request.hung_up_at = time.monotonic()
            raise asyncio.CancelledError from None
        return stream

    def _read_responses(self, body):
        need(set(body) <= RESPONSES_FIELDS | {"input"} and body["store"] is False, "unknown field, or stored")
        need(all(tool["strict"] is False for tool in body.get("tools", ())), "a strict schema needs every field")
        has_reasoned = False
        for item in body["input"]:
            match item.get("type"):
                case "reasoning":
                    need(has_reasoned := item["encrypted_content"] == "sealed", "foreign reasoning")
                case "function_call":
                    need(has_reasoned or item["call_id"] not in self._own_calls, "a call lacks its reasoning")
                    yield _called(item["call_id"], item)
                case "function_call_output":
                    has_reasoned = False
                    yield _returned(item["call_id"], item["output"])
                case _:
                    need(item["role"] == "user" or not has_reasoned or "phase" in item, "a message lacks its phase")
                    has_reasoned &= item["role"] != "user"
                    yield _said(item["role"], item["content"])

    def _write_responses(self, reply, calls, size):
        items = [{"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}]
        items += [{"type": "message", "phase": "final_answer"}] if reply.text else []
        items += [{"type": "function_call", "call_id": id, "name": name, "arguments": text} for id, name, text in calls]
        for place, item in enumerate(items):
            begun = item | {"arguments": "", "encrypted_content": None}
            yield {"type": "response.output_item.added", "output_index": place, "item": begun}
            if item["type"] == "message":
                yield {"type": "response.output_text.delta", "output_index": place, "delta": reply.text}
            yield {"type": "response.output_item.done", "output_index": place, "item": item}
        usage = {"input_tokens": size, "output_tokens": reply.usage.get("output_tokens", 5)}
        cut = {"reason": "max_output_tokens"} if reply.stop_reason == "max_tokens" else None
        kind = "response.incomplete" if cut else "response.completed"
        yield {"type": kind, "response": {"usage": usage, "incomplete_details": cut}}

    def _read_chat(self, body):
        need(set(body) <= CHAT_FIELDS | {"messages"}, "unknown field")
        known = {"deepseek": {"reasoning_content"}, "openrouter": {"reasoning_details"}}.get(self.service, set())
        need(not any(a["role"] == b["role"] == "user" for a, b in itertools.pairwise(body["messages"])), "turns")
        for item in body["messages"]:
            need(set(item) <= {"role", "content", "tool_calls", "tool_call_id"} | known, "unknown field in a message")
            if item["role"] == "tool":
                yield _returned(item["tool_call_id"], item["content"])
            elif item["role"] != "system" and item["content"]:
                yield _said(item["role"], item["content"])
            if calls := item.get("tool_calls"):
                self._check_reasoning(item, calls[0])
                yield from (_called(call["id"], call["function"]) for call in calls)

    def _check_reasoning(self, item, call):
        has_reasoning = item.get("reasoning_content") or "reasoning_details" in item or '"signed"' in json.dumps(call)
        is_own = call["id"] in self._own_calls or (call["id"].startswith(f"call_{self.service}") and has_reasoning)
        signature = call.get("extra_content", {}).get("google", {}).get("thought_signature")
        expected = "signed" if is_own else "skip_thought_signature_validator"
        need(signature == (expected if self.service == "gemini" else None), "wrong thought_signature")
        if self.service == "deepseek":
            need(item.get("reasoning_content") == ("Let me see." if is_own else ""), "wrong reasoning_content")
        if self.service == "openrouter":
            need(item.get("reasoning_details") == (DETAILS if is_own else None), "wrong reasoning_details")

    def _write_chat(self, reply, calls, size):
        deltas = [{"role": "assistant", "content": ""}]
        if self.service == "deepseek":
            deltas += [{"reasoning_content": piece} for piece in ("Let me ", "see.")]
        if self.service == "openrouter":
            halves = [DETAILS[0] | {"text": "Let me ", "signature": None}, DETAILS[0] | {"text": "see."}]
            deltas += [{"reasoning_details": [part]} for part in (*halves, DETAILS[1])]
        deltas.append({"content": reply.text})
        for index, (id, name, text) in enumerate(calls):
            whole = {"id": id, "type": "function", "function": {"name": name, "arguments": text}}
            if self.service == "gemini":
                pieces = [whole | ({} if index else {"extra_content": {"google": {"thought_signature": "signed"}}})]
            elif self.service == "ollama":
                pieces = [whole | {"index": 0}]
            else:
                pieces = [whole | {"index": index, "function": {"name": name, "arguments": ""}}]
                pieces += [{"index": index, "function": {"arguments": half}} for half in (text[:9], text[9:])]
            deltas += [{"tool_calls": [piece]} for piece in pieces]
        yield from ({"choices": [{"index": 0, "delta": delta}]} for delta in deltas)
        reason = "tool_calls" if calls and self.service != "gemini" else "stop"
        choice = {"index": 0, "delta": {}, "finish_reason": "length" if reply.stop_reason == "max_tokens" else reason}
        usage = {"prompt_tokens": size, "completion_tokens": reply.usage.get("output_tokens", 5)}
        yield {"choices": [choice], "usage": usage}
