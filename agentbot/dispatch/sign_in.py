"""The owner's side of signing in to an MCP server: the link, the address that comes back, and the two commands."""

import asyncio
import importlib
import re
from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from loguru import logger
from yarl import URL

from agentbot.agent.chat import owner_of
from agentbot.agent.runtime import Runtime
from agentbot.config.mcp import McpServer
from agentbot.config.settings import HttpSettings
from agentbot.core import records
from agentbot.core.ids import Address, Rank
from agentbot.core.tasks import cancel, log_failure
from agentbot.core.text import MASK, SIGN_IN, replace_secrets, sign_in_addresses
from agentbot.core.triggers import Command
from agentbot.dispatch import access, edits
from agentbot.dispatch.answer import Answer
from agentbot.dispatch.conversation import Conversation
from agentbot.mcp.errors import SignInError, SignInOutage
from agentbot.store import marks, mcp_sign_ins, outbox
from agentbot.store.database import Tx
from agentbot.store.mcp_sign_ins import Request
from channels.markup import escape, fence
from channels.messages import Message, Update

if TYPE_CHECKING:
    from agentbot.mcp.oauth import SignIn

ROUTE = f"/{SIGN_IN}/{{issuer}}"
_STATE = re.compile(rf"{SIGN_IN}\.[\w-]{{43}}")
_UNKNOWN = "That address is incomplete, or belongs to no sign-in that I know. Send /signin in the chat for a new link."
_errands: set[asyncio.Task[None]] = set()


class Ending(NamedTuple):
    succeeded: bool
    text: str  # may quote the server


async def run(runtime: Runtime, port: Callable[[], int]) -> None:
    """Sends the links that are wanted. `port` gives the listener's, or 0."""

    def wanted(payload: str) -> None:
        _start(_ask(runtime, records.load(Request, payload), _listener_url(runtime.settings.http, port())))

    unsubscribe = runtime.db.subscribe(mcp_sign_ins.WANTED_TOPIC, wanted)
    try:
        await asyncio.Future()
    finally:
        unsubscribe()
        await cancel(*_errands)


async def screen(runtime: Runtime, platform: str, update: Update) -> Update | None:
    """None for a message with a sign-in's final address in it, which is dealt with here and never stored."""
    if not isinstance(update, Message) or not (SIGN_IN in update.text or SIGN_IN in update.quote):
        return update
    if not (addresses := sign_in_addresses(update.text)):  # whoever has a link's `state` can answer it
        return replace(update, text=_STATE.sub(MASK, update.text), quote=_STATE.sub(MASK, update.quote))
    if await runtime.db.write(_meet_paste, runtime, platform, update):
        here = Address(platform, update.place.chat)
        _start(_finish_pasted(runtime, addresses[-1], here if update.place.private else None))
    return None


async def finish(runtime: Runtime, address: str, tell: Address | None = None) -> Ending:
    """The chat that got the link hears of a success. `tell` hears of whatever happens."""
    db, url = runtime.db, URL(address)
    state = _STATE.match(url.query.get("state", ""))  # less any punctuation that was typed after it
    request = await db.read(mcp_sign_ins.link, state[0]) if state else None
    if not (state and request and (server := _servers(runtime).get(name := request.server))):
        ending = Ending(False, _UNKNOWN)
    else:
        replace_secrets(f"{SIGN_IN}:{name}", url.query.get("code", ""))  # a reply may quote the code alone
        try:
            sign_in = await _sign_in(runtime, name, server)
            if await sign_in.finish(str(url.update_query(state=state[0]))):
                await db.write(mcp_sign_ins.complete, server.sign_in_key(name), name)
                ending, tell = Ending(True, f"Signed in to {name}."), tell or request.chat
            elif await sign_in.has_tokens():
                ending = Ending(True, f"{name} is signed in already.")
            else:
                raise SignInError("that address has been used")
        except SignInError as why:
            ending = Ending(False, f"Not signed in to {name}. Send /signin {name} in the chat for a new link.\n{why}")
    if tell:
        ours, _, cause = ending.text.partition("\n")
        await db.write(outbox.add, tell, escape(ours) + (f"\n{fence(cause)}" if cause else ""))
    return ending


async def sign_in(conversation: Conversation, command: Command) -> Answer | None:
    runtime, name = conversation.runtime, command.argument
    if not (server := _servers(runtime).get(name)):
        return await _listing(runtime)
    request = Request(name, conversation.chat.address)
    await runtime.db.write_retrying(mcp_sign_ins.want, server.sign_in_key(name), request)
    return None


async def sign_out(conversation: Conversation, command: Command) -> Answer | None:
    runtime, name = conversation.runtime, command.argument
    if not (server := _servers(runtime).get(name)):
        return await _listing(runtime)
    await runtime.db.write_retrying(mcp_sign_ins.stop_asking, server.sign_in_key(name))
    await runtime.db.write_retrying(mcp_sign_ins.drop_links, name)
    _start(_sign_out(runtime, name, server, conversation.chat.address))
    return None


async def _sign_out(runtime: Runtime, name: str, server: McpServer, to: Address) -> None:
    revoked = await (await _sign_in(runtime, name, server)).sign_out()
    rest = "" if revoked else " The service did not confirm it, so check your account there for access that remains."
    await runtime.db.write(outbox.add, to, escape(f"Signed out of {name}.{rest}"))


async def _listing(runtime: Runtime) -> Answer:
    lines = []
    for name, server in _servers(runtime).items():
        has_tokens = await (await _sign_in(runtime, name, server)).has_tokens()
        lines.append(escape(f"{name} – {'signed in' if has_tokens else 'not signed in'}"))
    hint = "`/signin <name>` sends a new link, and `/signout <name>` signs out."
    return Answer("\n".join([*lines, "", hint]) if lines else "No MCP server here can be signed in to.")


async def _ask(runtime: Runtime, request: Request, listener_url: str) -> None:
    db, name = runtime.db, request.server
    server, to = _servers(runtime).get(name), request.chat or await db.read(_owners_chat, runtime)
    if not (server and to):
        return
    if not await db.write(mcp_sign_ins.begin_asking, key := server.sign_in_key(name)):
        return
    try:
        link = await (await _sign_in(runtime, name, server)).start(listener_url)
        await db.write(mcp_sign_ins.add_link, link.state, Request(name, to))
        text = (
            f"The MCP server {escape(name)} asks you to sign in. Open this link within 30 minutes:\n\n<{link.url}>\n\n"
            "If the last page does not load, copy its address from the browser and send it to me here. "
            f"I will not ask again; {escape(f'/signin {name}')} sends a new link."
        )
    except SignInError as why:
        logger.warning("MCP server {}: no sign-in link could be made: {}", name, why)
        if isinstance(why, SignInOutage) and not request.chat:
            return  # a later try to connect asks again
        text = escape(f"⚠️ I cannot sign in to the MCP server {name}. /signin {name} tries again.")
        text += f"\n{fence(str(why))}"

    def write(tx: Tx) -> None:
        mcp_sign_ins.stop_asking(tx, key)
        outbox.add(tx, to, text)

    await db.write(write)


def _meet_paste(tx: Tx, runtime: Runtime, platform: str, message: Message) -> bool:
    """Whether to use the address. An owner's is used in any chat, so that nobody who saw it there can."""
    rank = access.rank_of(tx, runtime.settings, platform, message.place, message.sender)
    if not (rank and edits.news_in(tx, platform, message)):
        return False
    if rank is not Rank.OWNER:
        note = "That is a sign-in address, which only the owner can use. I have not read the message."
    elif not message.place.private:
        note = "That is a sign-in address, so please delete it here. I answer in our private chat."
    else:
        has_more = len(message.text.split()) > 1 or message.attachments
        note = "I took only the sign-in address from that message. Send anything else again." if has_more else ""
    if note and marks.allow(tx, f"pasted:{platform}:{message.place.chat}", 5, 60):
        outbox.add(tx, Address(platform, message.place.chat), note)
    return rank is Rank.OWNER


async def _finish_pasted(runtime: Runtime, pasted: str, to: Address | None) -> None:
    """Clients wrap an address in Markdown, and escape parts of it."""
    found = re.search(rf"/{SIGN_IN}/[^)\]`|]+", pasted.replace("\\", "").replace("&amp;", "&"))
    address = found[0].rstrip("*,.") if found else ""
    await finish(runtime, address, to or await runtime.db.read(_owners_chat, runtime))


def _owners_chat(tx: Tx, runtime: Runtime) -> Address | None:
    """The terminal counts only if there is nothing else, since nobody may be at it."""
    owners = (owner_of(tx, runtime.settings, name) for name in runtime.settings.platforms or runtime.channels)
    return next((owner.private_chat for owner in owners if owner), None)


def _listener_url(http: HttpSettings, port: int) -> str:
    """Without HTTPS, OAuth allows only loopback. A browser elsewhere fails there, and its address is then pasted."""
    if http.public_url and http.public_url.startswith("https://"):
        return http.public_url
    return f"http://127.0.0.1:{port or http.port or HttpSettings().port}"


def _servers(runtime: Runtime) -> dict[str, McpServer]:
    return {name: server for name, server in runtime.settings.mcp_servers.items() if server.can_sign_in}


async def _sign_in(runtime: Runtime, name: str, server: McpServer) -> SignIn:
    module = await asyncio.to_thread(importlib.import_module, "agentbot.mcp.oauth")
    made: SignIn = module.SignIn(name, server, runtime.db)
    return made


def _start(errand: Coroutine[Any, Any, None]) -> None:
    """A slow authorization server must hold up neither a channel nor a conversation's commands."""

    def ended(task: asyncio.Task[None]) -> None:
        _errands.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log_failure("a sign-in failed", error)

    _errands.add(task := asyncio.create_task(errand))
    task.add_done_callback(ended)
