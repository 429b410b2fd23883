"""POST /hooks/<name>: who may post, which posts count, and for which conversation."""

import asyncio
import hmac
import json
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

from aiohttp import web

from agentbot.agent.runtime import Runtime
from agentbot.config.hooks import Hook
from agentbot.core.ids import Address
from agentbot.core.text import to_json
from agentbot.dispatch import access, hooks
from agentbot.store import conversations
from agentbot.store.database import StoreError, Tx
from channels.base import ChannelError
from channels.messages import Place

ROUTE = "/hooks/{name}"
_HEADER = "header."  # starts the name of a header in a filter


async def receive(runtime: Runtime, request: web.Request) -> web.Response:
    name = request.match_info["name"]
    if not ((hook := runtime.settings.hooks.get(name)) and await _is_authentic(hook, request)):
        raise web.HTTPUnauthorized(text="There is no such hook, or the secret is wrong.")
    body = (await request.read()).decode("utf-8-sig", "replace")
    if hook.filter or hook.field:
        body = await asyncio.to_thread(_selected, hook, body, request.headers)
        if not body:
            return web.Response(text="Left out by the hook's filter.")
    elif not body.strip():
        raise web.HTTPBadRequest(text="The body is empty.")
    key = request.headers.get("Idempotency-Key") or request.headers.get("X-GitHub-Delivery", "")
    try:
        await runtime.db.write(hooks.add, await _conversation(runtime, hook), name, body, key)
    except hooks.TooMany as why:
        raise web.HTTPTooManyRequests(text=f"Not taken: {why}.", headers={"Retry-After": "60"}) from None
    except hooks.Paused:
        raise web.HTTPServiceUnavailable(text="Not taken: an owner has paused this hook.") from None
    except StoreError, ChannelError:
        raise web.HTTPServiceUnavailable(text="It cannot be stored now. Send it again.") from None
    return web.Response(status=202, text="Stored.")


def has_token(request: web.Request, token: str) -> bool:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    return _is_same(given.strip() if scheme.lower() == "bearer" else request.query.get("token", ""), token)


async def _is_authentic(hook: Hook, request: web.Request) -> bool:
    secret = hook.secret.get_secret_value()
    if has_token(request, secret):
        return True
    if not (signature := request.headers.get("X-Hub-Signature-256")):
        return False
    return _is_same(signature, "sha256=" + hmac.new(secret.encode(), await request.read(), "sha256").hexdigest())


def _is_same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())


def _selected(hook: Hook, body: str, headers: Mapping[str, str]) -> str:
    """The post's text, or nothing if the filter leaves it out."""
    try:
        document = json.loads(body)
        for path, patterns in hook.filter.items():
            found = [headers.get(path.removeprefix(_HEADER), "")] if path.startswith(_HEADER) else _at(document, path)
            if not any(fnmatchcase(value.casefold(), each.casefold()) for value in found for each in patterns):
                return ""
        text = "\n".join(_at(document, hook.field)).strip() if hook.field else ""
    except ValueError, RecursionError:
        raise web.HTTPBadRequest(text="This hook has a filter or a field, so the body must be JSON.") from None
    return text.encode(errors="replace").decode() or body  # without the field, all of it is better than nothing


def _at(value: Any, path: str) -> Iterator[str]:
    """The values at a dotted path, which goes into every item of a list."""
    step, _, rest = path.partition(".")
    if isinstance(value, list):
        for item in value:
            yield from _at(item, path)
    elif not path:
        yield value if isinstance(value, str) else to_json(value)
    elif isinstance(value, dict) and step in value:
        yield from _at(value[step], rest)


async def _conversation(runtime: Runtime, hook: Hook) -> int:
    """An admitted person's is opened if they have never written."""
    if found := await runtime.db.read(conversations.named, hook.chat):
        return found
    platform, _, person = hook.chat.partition(":")
    channel = runtime.channels.get(platform)
    if not (channel and person in await runtime.db.read(access.admitted, runtime.settings, platform)):
        raise web.HTTPConflict(text="The bot does not know this hook's chat yet. Send /status there once.")
    chat = await channel.private_chat(person)

    def create(tx: Tx) -> int:
        known = conversations.find(tx, Address(platform, chat))
        return known or conversations.create(tx, platform, Place(chat, "", (chat,)), person)

    return await runtime.db.write(create)
