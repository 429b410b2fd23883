"""What a person would see in a chat, on either platform."""

import time
from collections import defaultdict
from dataclasses import dataclass, field
from email.utils import formatdate

from aiohttp import web

from tests.standins.waiting import PATIENCE_S, until


@dataclass
class Shown:
    """One send or edit that the platform accepted."""

    kind: str  # "send" or "edit"
    message_id: int
    text: str
    params: dict
    buttons: dict = field(default_factory=dict)  # label to data
    at: float = field(default_factory=time.monotonic)


class ErrorAnswer(Exception):
    """An error answer. `retry_after` works on both platforms; Discord's own error number is `error`."""

    def __init__(self, code, why, **parameters):
        self.code, self.why, self.parameters = code, why, parameters


class ProxyAnswer(Exception):
    """What something between the bot and the platform answers in its place."""

    def __init__(self, status, body="<html><h1>Blocked</h1></html>", kind="text/html"):
        self.status, self.body, self.kind = status, body, kind

    def response(self):
        return web.Response(status=self.status, body=self.body.encode(), content_type=self.kind)


class Chats:
    """The record that both platform stand-ins keep."""

    def __init__(self):
        self.shown = defaultdict(list)
        self.deleted = set()
        self.rejected = []
        self.calls = []  # the name of each request, as `faults` spells it
        self.faults = defaultdict(list)  # ErrorAnswer and ProxyAnswer errors by request name, raised once each
        self.files = {}  # what people have sent, by id
        self.uploads = []  # (chat, name, bytes) from the bot
        self.typing = []  # chats
        self.acknowledged = []  # ids of presses and slash commands
        self.commands = []
        self.latency = 0.0
        self.clock_ahead = 0.0  # of the daemon's
        self.black_hole = False  # while set, what is asked of the poll or the gateway is never answered
        self.revoked = False

    def now(self):
        return time.time() + self.clock_ahead

    def dated(self, response):
        response.headers["Date"] = formatdate(self.now(), usegmt=True)
        return response

    def screen(self, chat):
        """The bot's messages as they stand now, edits and deletions applied."""
        latest = {s.message_id: s.text for s in self.shown[chat]}
        return [text for id_, text in latest.items() if id_ not in self.deleted]

    async def sees(self, chat, word, seconds=PATIENCE_S):
        """Wait until `word` appears in the chat."""
        return await until(lambda: next((s for s in self.shown[chat] if word in s.text), None), seconds)
