"""A strict stand-in for Slack's Web API, Socket Mode and file host, for an app made from the real manifest.

Numbers name people and chats as in the other stand-ins: 1001 is the person U1001, and their direct messages D1001.
"""

import asyncio
import itertools
import json
import re
import time
from collections import defaultdict
from pathlib import Path

import jsonschema
from aiohttp import web

from tests.standins.chat import Chats, ErrorAnswer, ProxyAnswer, Shown

TOKEN, APP_TOKEN = "xoxb-made-up-bot-token", "xapp-made-up-app-token"
BOT, TEAM = "U0BOT", "T0OURS"
CHANNEL, OTHER, PRIVATE, GROUP_DM, SHARED = "C1", "C2", "C3", "C4", "C5"
MANIFEST = json.loads((Path(__file__).parents[2] / "channels/slack/manifest.json").read_text())

_EVENTS = {"channel": "channels", "group": "groups", "im": "im", "mpim": "mpim"}
_TYPES = {"channel": "public_channel", "group": "private_channel", "im": "im", "mpim": "mpim"}
_ERRORS = {400: "invalid_arguments", 401: "invalid_auth", 403: "not_in_channel", 413: "msg_too_long"}
_PAGE = "cursor limit"
_RANGE = f"channel oldest latest inclusive {_PAGE}"
_METHODS = {  # the scope, in which * is the kind of chat, and the arguments
    "auth.test": ("", ""),
    "apps.connections.open": ("", ""),
    "agents.sessions.setStatus": ("assistant:write", "channel_id thread_ts status"),
    "chat.postMessage": (
        "chat:write",
        "channel thread_ts text blocks parse link_names mrkdwn unfurl_links unfurl_media unfurl_app_links",
    ),
    "chat.update": ("chat:write", "channel ts text blocks parse link_names"),
    "chat.delete": ("chat:write", "channel ts"),
    "conversations.history": ("*:history", _RANGE),
    "conversations.replies": ("*:history", f"ts {_RANGE}"),
    "conversations.info": ("*:read", "channel"),
    "conversations.open": ("im:write", "users"),
    "users.conversations": ("channels:read", f"user types exclude_archived {_PAGE}"),
    "users.info": ("users:read", "user"),
    "files.info": ("files:read", f"file {_PAGE}"),
    "files.getUploadURLExternal": ("files:write", "filename length"),
    "files.completeUploadExternal": ("files:write", "files channel_id thread_ts blocks"),
}


def _object(kind, optional=(), **fields):
    required = ["type", *(name for name in fields if name not in optional)]
    return {"properties": {"type": kind} | fields, "required": required, "additionalProperties": False}


def _list(*kinds, most=10_000):
    return {"type": "array", "minItems": 1, "maxItems": most, "items": {"anyOf": list(kinds)}}


def _text(most):
    return {"type": "string", "minLength": 1, "maxLength": most}


_STYLE = {"propertyNames": {"enum": ["bold", "italic", "strike", "code"]}}
_INLINE = _list(
    _object({"const": "text"}, ["style"], text=_text(12_000), style=_STYLE),
    _object({"const": "link"}, ["style"], text=_text(12_000), style=_STYLE, url=_text(3000) | {"pattern": r"^\S+$"}),
)
_CONTAINER = _object({"enum": ["rich_text_section", "rich_text_quote", "rich_text_preformatted"]}, elements=_INLINE)
_LABEL = _object({"const": "plain_text"}, text=_text(75), emoji={"type": "boolean"})
_BUTTON = _object({"const": "button"}, action_id=_text(255), text=_LABEL, value=_text(2000))
BLOCKS = jsonschema.Draft202012Validator(
    _list(
        _object({"const": "rich_text"}, ["block_id"], block_id=_text(255), elements=_list(_CONTAINER)),
        _object({"const": "actions"}, elements=_list(_BUTTON, most=25)),
        most=50,
    )
)


class SlackError(Exception):
    """Slack answers these with status 200."""


def visible(blocks):
    containers = [container for block in blocks if block["type"] == "rich_text" for container in block["elements"]]
    return "\n".join("".join(element["text"] for element in container["elements"]) for container in containers)


def links(blocks):
    return re.findall(r'"url": "([^"]*)"', json.dumps(blocks, ensure_ascii=False))


def check(text, blocks):
    if not BLOCKS.is_valid(blocks):
        raise SlackError("invalid_blocks")
    if len(json.dumps(blocks[0], ensure_ascii=False).encode()) > 13_000:
        raise SlackError("msg_blocks_too_long")
    if len(text.encode()) > 4000:
        raise SlackError("msg_too_long")


def _channel(chat):
    """The channel and the thread."""
    return (f"D{chat}", "") if isinstance(chat, int) else tuple(chat.partition(":")[::2])


def _key(channel, thread=""):
    return f"{channel}:{thread}" if thread else int(channel[1:]) if channel[0] == "D" else channel


class FakeSlack(Chats):
    def __init__(self):
        super().__init__()
        self.url, self.socket = "", None
        self.scopes = set(MANIFEST["oauth_config"]["scopes"]["bot"])
        self.kinds = {CHANNEL: "channel", OTHER: "channel", PRIVATE: "group", GROUP_DM: "mpim", SHARED: "channel"}
        self.members = defaultdict(set)  # by channel, besides the bot
        self.users = {}  # what differs from an ordinary member, by id
        self.messages = defaultdict(dict)  # by channel and ts
        self.unacknowledged = {}  # envelopes by id
        self.has_agents = True  # the plan
        self.statuses = defaultdict(list)  # of each thread's agent session
        self.pings, self.fetched = [], []  # who was notified; the addresses that Slack fetched for a preview
        self.limits = {}  # by method, or by method and channel: the most calls, and in how many seconds
        self.cut_off = defaultdict(int)  # by method: how many calls take effect but are never answered
        self.hangs = set()  # methods that take effect, and are answered only when they are taken out of here
        self.page = 100
        self._ids, self._last, self._tickets = itertools.count(1), 0, set()
        self._times, self._uploading, self._frames = defaultdict(list), {}, None

    def routes(self):
        return [
            web.route("*", "/slack/api/{method}", self._call),
            web.get("/slack/link", self._link),
            web.get("/slack/files/{id}", self._download),
            web.post("/slack/upload/{id}", self._upload),
        ]

    # What people do

    def say(self, chat, text, user=None, live=True, **extra):
        """Returns the message's address. In a channel, a mention comes twice."""
        channel, thread = _channel(chat)
        message = self._store(channel, thread, {"user": f"U{user or chat}", "text": text} | extra)
        if live:
            self._announce(channel, message)
            if f"<@{BOT}>" in text and channel[0] != "D":
                self.event(message | {"type": "app_mention", "channel": channel})
        return f"{channel}:{message['ts']}"

    def post(self, chat, text, **extra):
        """As another bot."""
        channel, thread = _channel(chat)
        fields = {"subtype": "bot_message", "bot_id": "B7", "username": "Alerts", "text": text}
        self._announce(channel, message := self._store(channel, thread, fields | extra))
        return f"{channel}:{message['ts']}"

    def change(self, address, by_person=True, **changes):
        channel, ts = _channel(address)
        before = dict(message := self.messages[channel][ts])
        message |= changes | ({"edited": {"user": message["user"], "ts": self._ts()}} if by_person else {})
        change = {"subtype": "message_changed", "hidden": True, "message": message, "previous_message": before}
        self._announce(channel, {"type": "message", "ts": self._ts()} | change)

    def file(self, data, name="notes.txt", **extra):
        id = f"F{next(self._ids)}"
        address = f"{self.url}/slack/files/{id}"
        record = {"id": id, "name": name, "size": len(data), "mode": "hosted", "url_private_download": address} | extra
        self.files[id] = record, data
        return record

    def press(self, chat, shown, data, user=None):
        channel, ts = _channel(shown.message_id)
        payload = {
            "type": "block_actions",
            "trigger_id": f"trigger{next(self._ids)}",
            "user": {"id": f"U{user or chat}", "team_id": TEAM},
            "channel": {"id": channel},
            "message": self.messages[channel][ts],
            "actions": [{"type": "button", "action_id": "0", "value": data, "action_ts": self._ts()}],
        }
        self._push({"type": "interactive", "payload": payload})

    def click_stop(self, chat, user):
        channel, thread = _channel(chat)
        assert self.statuses[chat][-1] == "processing"
        self.event({"type": "agent_session_stopped", "channel": channel, "thread_ts": thread, "user": f"U{user}"})

    def event(self, event):
        name = f"message.{_EVENTS[event['channel_type']]}" if event["type"] == "message" else event["type"]
        if name in MANIFEST["settings"]["event_subscriptions"]["bot_events"]:
            payload = {"type": "event_callback", "team_id": TEAM, "event": {"event_ts": self._ts()} | event}
            self._push({"type": "events_api", "retry_attempt": 0, "payload": payload})

    def retry(self):
        """As Slack does for five minutes with what has not been acknowledged."""
        envelopes, self.unacknowledged = self.unacknowledged, {}
        for envelope in envelopes.values():
            self._push(envelope | {"retry_attempt": 1, "retry_reason": "timeout"})

    def disconnect(self, reason="refresh_requested"):
        self._frames.put_nowait(json.dumps({"type": "disconnect", "reason": reason}))

    # Socket Mode

    def _push(self, envelope):
        envelope = envelope | {"envelope_id": f"envelope{next(self._ids)}"}
        self.unacknowledged[envelope["envelope_id"]] = envelope
        if self.socket is not None and not self.black_hole:
            self._frames.put_nowait(json.dumps(envelope))

    def _announce(self, channel, message):
        self.event(message | {"channel": channel, "channel_type": self._kind(channel)})

    async def _link(self, request):
        self._tickets.remove(request.query["ticket"])
        socket, frames = web.WebSocketResponse(autoping=False), asyncio.Queue()
        await socket.prepare(request)

        async def write():
            while not socket.closed:
                await socket.send_str(await frames.get())

        if not self.black_hole:
            frames.put_nowait(json.dumps({"type": "hello", "num_connections": 1}))
            self.socket, self._frames = socket, frames
        writing = asyncio.create_task(write())
        try:
            async for frame in socket:
                if self.black_hole:
                    continue
                if frame.type is web.WSMsgType.PING:
                    await socket.pong(frame.data)
                elif envelope := self.unacknowledged.pop(frame.json()["envelope_id"], None):
                    self.acknowledged += filter(None, [envelope["payload"].get("trigger_id")])
        finally:
            writing.cancel()
            await asyncio.gather(writing, return_exceptions=True)
            self.socket = None if self.socket is socket else self.socket
        return socket

    # The Web API

    async def _call(self, request):
        self.calls.append(method := request.match_info["method"])
        body = await request.json() if request.content_type == "application/json" else await request.post()
        arguments, headers = {**request.query, **body}, {"x-oauth-scopes": ",".join(self.scopes)}
        if str(arguments.get("channel")).isdecimal():
            arguments["channel"] = f"D{arguments['channel']}"
        try:
            if self.faults[method]:
                raise self.faults[method].pop(0)
            self._admit(method, request.headers.get("Authorization", "").removeprefix("Bearer "), arguments)
            answer = {"ok": True} | getattr(self, "_" + method.replace(".", "_"))(**arguments)
        except ProxyAnswer as page:
            return page.response()
        except ErrorAnswer as error:
            self.rejected.append((method, error.why))
            if error.code not in _ERRORS:
                headers = {"Retry-After": str(error.parameters.get("retry_after", ""))}
                return web.json_response({"ok": False, "error": "ratelimited"}, status=error.code, headers=headers)
            answer = {"ok": False, "error": _ERRORS[error.code]}
        except SlackError as error:
            self.rejected.append((method, error.args[0]))
            answer = {"ok": False} | dict(zip(("error", "needed"), error.args, strict=False))
        while method in self.hangs:
            await asyncio.sleep(0.01)
        if self.cut_off[method] and request.transport:
            self.cut_off[method] -= 1
            request.transport.abort()
        return self.dated(web.json_response(answer, headers=headers))

    def _admit(self, method, token, arguments):
        if self.revoked or token not in (TOKEN, APP_TOKEN):
            raise SlackError("invalid_auth")
        if (token == APP_TOKEN) != (method == "apps.connections.open"):
            raise SlackError("not_allowed_token_type")
        if method not in _METHODS:
            raise SlackError("unknown_method")
        scope, known = _METHODS[method]
        if not set(arguments) <= set(known.split()):
            raise SlackError("invalid_arguments")
        if channel := arguments.get("channel") or arguments.get("channel_id"):
            scope = scope.replace("*", _EVENTS[self._kind(channel)])
        if scope and scope not in self.scopes:
            raise SlackError("missing_scope", scope)
        for key in {method, (method, channel)} & self.limits.keys():
            most, seconds = self.limits[key]
            if sum(at > time.monotonic() - seconds for at in self._times[key]) >= most:
                raise ErrorAnswer(429, "ratelimited", retry_after=seconds)
            self._times[key].append(time.monotonic())

    def _kind(self, channel):
        if re.fullmatch(r"D[0-9]+", channel):
            return "im"
        if channel not in self.kinds:
            raise SlackError("channel_not_found")
        return self.kinds[channel]

    def _ts(self):
        self._last = max(self._last + 1, int(self.now() * 1e6))
        return f"{self._last // 10**6}.{self._last % 10**6:06}"

    def _store(self, channel, thread, fields):
        message = {"type": "message", "ts": self._ts()} | fields
        if "files" in fields:
            message.setdefault("subtype", "file_share")
        if root := self.messages[channel].get(thread):
            root |= {"thread_ts": thread, "latest_reply": message["ts"]}
            message |= {"thread_ts": thread} | ({"parent_user_id": root["user"]} if "user" in root else {})
        self.messages[channel][message["ts"]] = message
        return message

    def _own(self, channel, ts):
        if self.messages[channel].get(ts, {}).get("user") != BOT:
            raise SlackError("message_not_found")
        return self.messages[channel][ts]

    def _show(self, kind, channel, message, arguments):
        text, blocks = message["text"], message["blocks"]
        self.pings += re.findall(r"<[!@][^>]*>|@(?:here|channel|everyone)\b", text)
        self.pings += re.findall(r"@\w+", text) if arguments.get("link_names") else []
        if any(arguments.get(name) is not False for name in ("unfurl_links", "unfurl_media")):
            self.fetched += links(blocks) + re.findall(r"https?://\S+", text) * (arguments.get("parse") != "none")
        rows = [block["elements"] for block in blocks if block["type"] == "actions"]
        buttons = {button["text"]["text"]: button["value"] for row in rows for button in row}
        thread = message.get("thread_ts") if "parent_user_id" in message or "latest_reply" not in message else ""
        shown = Shown(kind, f"{channel}:{message['ts']}", visible(blocks), arguments, buttons)
        self.shown[_key(channel, thread)].append(shown)

    def _paged(self, key, items, cursor="0", limit=100):
        start = int(cursor)
        end = start + min(int(limit), self.page)
        return {key: items[start:end], "response_metadata": {"next_cursor": str(end) if end < len(items) else ""}}

    def _between(self, channel, oldest="0", latest="9" * 10, inclusive="0"):
        edges = (oldest, latest) if inclusive == "1" else ()
        return [
            m for ts, m in self.messages[channel].items() if float(oldest) < float(ts) < float(latest) or ts in edges
        ]

    def _auth_test(self):
        return {"url": "https://ours.slack.com/", "user": "agentbot", "user_id": BOT, "team_id": TEAM, "bot_id": "B0"}

    def _apps_connections_open(self):
        self._tickets.add(ticket := f"ticket{next(self._ids)}")
        return {"url": f"{self.url.replace('http', 'ws')}/slack/link?ticket={ticket}"}

    def _agents_sessions_setStatus(self, channel_id, status, thread_ts=""):
        if not self.has_agents:
            raise SlackError("feature_disabled")
        if thread_ts not in self.messages[channel_id]:
            raise SlackError("thread_not_found")
        if status not in ("processing", "active", "suspended", "closed"):
            raise SlackError("invalid_arguments")
        self.statuses[f"{channel_id}:{thread_ts}"].append(status)
        return {}

    def _chat_postMessage(self, channel, text, blocks, thread_ts="", **options):
        check(text, blocks)
        message = self._store(channel, thread_ts, {"user": BOT, "bot_id": "B0", "text": text, "blocks": blocks})
        self._show("send", channel, message, options | {"text": text, "blocks": blocks})
        self._announce(channel, message)
        return {"channel": channel, "ts": message["ts"]}

    def _chat_update(self, channel, ts, text, blocks, **options):
        check(text, blocks)
        message = self._own(channel, ts)
        self.change(f"{channel}:{ts}", text=text, blocks=blocks)
        self._show("edit", channel, message, options | {"text": text, "blocks": blocks})
        return {"channel": channel, "ts": ts}

    def _chat_delete(self, channel, ts):
        self._own(channel, ts)
        del self.messages[channel][ts]
        self.deleted.add(f"{channel}:{ts}")
        deletion = {"subtype": "message_deleted", "hidden": True, "deleted_ts": ts}
        self._announce(channel, {"type": "message", "ts": self._ts()} | deletion)
        return {}

    def _conversations_history(self, channel, cursor="0", limit=100, **span):
        top = [m for m in self._between(channel, **span) if m.get("thread_ts", m["ts"]) == m["ts"]]
        if "oldest" in span and "latest" not in span:  # then Slack starts from the other end
            page = self._paged("messages", top, cursor, limit)
            return page | {"messages": page["messages"][::-1]}
        return self._paged("messages", top[::-1], cursor, limit)

    def _conversations_replies(self, channel, ts, cursor="0", limit=100, **span):
        if ts not in self.messages[channel]:
            raise SlackError("thread_not_found")
        replies = [m for m in self._between(channel, **span) if m.get("thread_ts") == ts != m["ts"]]
        return self._paged("messages", [self.messages[channel][ts], *replies], cursor, limit)

    def _conversations_info(self, channel):
        facts = {"is_private": self._kind(channel) != "channel", "is_ext_shared": channel == SHARED}
        return {"channel": {"id": channel, "name": f"room-{channel.lower()}"} | facts}

    def _conversations_open(self, users):
        if not re.fullmatch(r"U?[0-9]+", users):
            raise SlackError("user_not_found")
        return {"channel": {"id": f"D{users.removeprefix('U')}"}}

    def _users_conversations(self, types, user=None, exclude_archived=None, **page):
        ours = [id for id in {**self.kinds, **self.messages} if _TYPES[self._kind(id)] in types.split(",")]
        if missing := {f"{_EVENTS[kind]}:read" for kind in _TYPES if _TYPES[kind] in types.split(",")} - self.scopes:
            raise SlackError("missing_scope", ",".join(missing))
        return self._paged("channels", [{"id": id} for id in ours if not user or user in self.members[id]], **page)

    def _users_info(self, user):
        profile = {"display_name": "", "real_name": f"Person {user[1:]}"}
        return {"user": {"id": user, "team_id": TEAM, "profile": profile} | self.users.get(user, {})}

    def _files_info(self, file):
        if file not in self.files:
            raise SlackError("file_not_found")
        return {"file": self.files[file][0]}

    def _files_getUploadURLExternal(self, filename, length):
        if not int(length):
            raise SlackError("missing_argument")
        self._uploading[id := f"F{next(self._ids)}"] = {"name": filename, "length": int(length)}
        return {"file_id": id, "upload_url": f"{self.url}/slack/upload/{id}"}

    def _files_completeUploadExternal(self, files, channel_id, blocks, thread_ts=""):
        check("", blocks := json.loads(blocks))
        [id] = [file["id"] for file in json.loads(files)]
        upload = self._uploading.pop(id)
        assert len(upload["data"]) == upload["length"]
        self.uploads.append((_key(channel_id, thread_ts), upload["name"], upload["data"]))
        fields = {"user": BOT, "text": "", "blocks": blocks, "files": [self.file(upload["data"], upload["name"])]}
        self._announce(channel_id, self._store(channel_id, thread_ts, fields))  # as on Slack, with no bot_id
        return {"files": [{"id": id}]}

    async def _upload(self, request):
        self._uploading[request.match_info["id"]]["data"] = await request.read()
        return web.Response(text="OK")

    async def _download(self, request):
        record, data = self.files[request.match_info["id"]]
        if "moved_to" in record:
            raise web.HTTPFound(record["moved_to"])
        if request.headers.get("Authorization") != f"Bearer {TOKEN}" or "needs_sign_in" in record:
            return web.Response(text="<!DOCTYPE html><title>Sign in</title>", content_type="text/html")
        return web.Response(body=data)
