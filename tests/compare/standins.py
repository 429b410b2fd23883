"""The stand-ins, with the further calls that the peers make."""

import dataclasses

from aiohttp import web

from tests.standins.chat import ErrorAnswer
from tests.standins.claude import FakeClaude, Reply, pong
from tests.standins.discord import FakeDiscord
from tests.standins.telegram import FakeTelegram


class Claude(FakeClaude):
    """`main` answers the requests that offer tools, and `aside` the bot's own errands, such as naming a chat."""

    def __init__(self, shell_tool):
        super().__init__()
        self.main, self.aside = pong, lambda request: Reply("A summary.")
        self.brain = lambda request: self.main(request) if request.tools else self.aside(request)
        self.signs, self.shell_tool = False, shell_tool

    async def _model(self, request):
        name = request.match_info["id"]
        return web.json_response({"type": "model", "id": name, "display_name": name, "max_input_tokens": 10**6})

    async def _messages(self, http):
        if key := http.headers.get("x-api-key"):  # as older releases of the SDK send it
            http = http.clone(headers={**http.headers, "Authorization": f"Bearer {key}"})
        return await super()._messages(http)

    async def _stream(self, http, request, reply, signature, size):
        if request.body.get("stream"):
            reply = dataclasses.replace(reply, tools=[(self.shell_tool, given) for _, given in reply.tools])
            return await super()._stream(http, request, reply, signature, size)
        usage = {"input_tokens": size, "output_tokens": len(reply.text) // 4}
        head = {"id": "msg_1", "type": "message", "role": "assistant", "model": request.body["model"], "usage": usage}
        return web.json_response(head | {"content": [{"type": "text", "text": reply.text}], "stop_reason": "end_turn"})


class Telegram(FakeTelegram):
    def _answer(self, method, params):
        """Takes reactions, drafts and the like, which are no lasting answer."""
        if params.get("drop_pending_updates") in ("false", "False"):
            del params["drop_pending_updates"]
        try:
            return super()._answer(method, params)
        except ErrorAnswer as refusal:
            if refusal.code != 404 or "Rich" in method:  # so that a peer sends a plain message instead
                raise
            return True


class Discord(FakeDiscord):
    async def _answer(self, call, ids, body, query):
        if call.endswith("/commands"):
            return []
        return None if "/reactions/" in call else await super()._answer(call, ids, body, query)
