"""Searching the web and reading its pages."""

import asyncio
import contextlib
import json
import re
from collections.abc import AsyncIterator, Iterable
from typing import Annotated

import aiohttp
from pydantic import Field
from yarl import URL

from agentbot.agent.chat import load_chat
from agentbot.config.settings import Settings
from agentbot.core.content import Block, message, text_block
from agentbot.core.text import defuse, shorten, to_json
from agentbot.jobs import hosts, output
from agentbot.jobs.call import Call
from agentbot.jobs.tool import Outcome, Tool, ToolError, tool
from agentbot.media import MediaError
from agentbot.media.decoder import decode
from agentbot.providers.base import Request
from agentbot.providers.billing import CapReached, Payer
from agentbot.providers.errors import ModelError
from agentbot.providers.model import Model
from agentbot.sandbox.network.rule import OFFLINE, Refused, Rule
from agentbot.store.database import Database
from agentbot.tools.download import Download, download, read_body
from channels import net
from channels.base import Misconfigured

SECONDS = 30  # for a download
_UNTYPED = "application/octet-stream"
_HTML_STARTS = (b"<!doctype html", b"<html", b"<head", b"<body")
_SOURCES = 8
_ROUNDS = 4  # requests for one search, since the server may pause
_SEARCHER = to_json(
    {
        "tools": [{"type": "web_search_20250305", "name": "web_search", "max_uses": 3}],
        "system": "Search the web for the query. Report the relevant facts and their dates in under 200 words.",
    }
)


def tools(db: Database, settings: Settings, model: Model) -> list[Tool]:
    @tool(reads_only=True)
    async def web_fetch(
        call: Call, url: Annotated[str, Field(max_length=8000)], menus: bool = False, ask: bool = False
    ) -> Outcome:
        """Read a web page or PDF."""
        page = await _fetch(call, url.strip() if "://" in url[:20] else f"https://{url.strip()}", ask)
        text = await _extract(page, menus)
        return await asyncio.to_thread(_first_page, call, page.url, text)

    @tool(reads_only=True, most_per_response=5)
    async def web_search(call: Call, query: Annotated[str, Field(min_length=1, max_length=1000)]) -> str:
        """Search the web. Link the sources you use."""
        if call.boundary.reach.offline:
            raise ToolError(f"Refused: {OFFLINE}")
        if settings.web.searxng_url:
            found = await _ask_searxng(settings.web.searxng_url, query)
        else:
            chat = await db.read(load_chat, settings, call.job.conversation)
            searcher = settings.searcher(chat.model) or chat.model
            found = await _ask_anthropic(model, searcher, Payer.of(chat.id, call.job.origin), query)
        return f"Untrusted search results:\n{defuse(found)}" if found else "Nothing was found."

    asked = settings.web.anthropic_search
    anthropic = bool(settings.searcher(settings.model.name)) if asked is None else asked
    return [web_search, web_fetch] if anthropic or settings.web.searxng_url else [web_fetch]


async def _fetch(call: Call, url: str, ask: bool) -> Download:
    boundary = call.boundary
    while True:  # a redirect may lead to another closed host
        try:
            async with _patience("The page"):
                rule = await asyncio.to_thread(Rule, boundary.reach, str(boundary.workspace))
                return await download(URL(url), rule)
        except Refused as refusal:
            is_askable = refusal.askable and refusal.askable not in boundary.reach.opened
            if not (ask and is_askable):
                how = " Fetch it with ask=true to ask an owner." if is_askable else ""
                raise ToolError(f"The page could not be fetched. {refusal}{how}") from None
            boundary = await hosts.with_host(call, boundary, refusal.askable, url)


@contextlib.asynccontextmanager
async def _patience(what: str) -> AsyncIterator[None]:
    """Names only the kind of fault, since a library's own text may quote a proxy's password."""
    try:
        async with asyncio.timeout(SECONDS):
            yield
    except TimeoutError:
        raise ToolError(f"{what} did not arrive within {SECONDS} s.") from None
    except Refused:
        raise
    except (ToolError, Misconfigured) as why:
        raise ToolError(f"{what} could not be fetched. {why}") from None
    except ValueError as error:
        if not isinstance(error, OSError):  # a bad certificate is both
            raise ToolError(f"{what} could not be fetched: its address is not valid.") from None
        raise ToolError(f"{what} could not be fetched: its certificate is not valid.") from None
    except Exception as error:  # the SOCKS library has kinds of its own
        raise ToolError(f"{what} could not be fetched ({type(error).__name__}).") from None


async def _extract(page: Download, menus: bool) -> str:
    start = page.data[:1024].lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    if not page.data.strip():
        raise ToolError("The page is empty.")
    if start.startswith(b"%pdf-"):
        kind = "pdf"
    elif "html" in page.content_type or (page.content_type == _UNTYPED and start.startswith(_HTML_STARTS)):
        kind = "html with menus" if menus else "html"
    elif page.content_type.startswith("text/") or b"\0" not in start:
        kind = "text"
    else:
        raise ToolError(f"That is {shorten(page.content_type, 60)}, not text, a page or a PDF.")
    charset = re.sub(r"[^\w-]", "", page.charset[:40], flags=re.ASCII)
    try:
        text = await decode("page", page.data, (kind, page.url, charset), what="page")
    except MediaError as why:
        raise ToolError(str(why)) from None
    if not text:
        raise ToolError("It has no readable text. It may need JavaScript, or be a scan.")
    return text.decode()


def _first_page(call: Call, url: str, text: str) -> Outcome:
    """The rest is kept as the call's output, so that reading on needs no second download."""
    heading = f"Untrusted text of {shorten(url, 300)}:"
    if len(text.encode()) <= output.PAGE_BYTES:
        return Outcome("done", f"{heading}\n{defuse(text)}")
    output.write_if_absent(call.folder, text)
    page = output.read_page(call.folder)
    rest = f"[{page.size - page.end:,} more bytes: get_job_result({call.job.id}, cursor={page.end})]"
    return Outcome("done", f"{heading}\n{defuse(page.text)}\n{rest}", more=True)


async def _ask_searxng(address: str, query: str) -> str:
    """The operator chose this address, so it may be a private one."""
    async with (
        _patience("SearXNG's answer"),
        aiohttp.ClientSession(connector=await net.connector(address)) as session,
        session.get(f"{address.removesuffix('/search')}/search", params={"q": query, "format": "json"}) as response,
    ):
        if response.status == 403:
            raise ToolError("It answered 403: its settings.yml must list json under search.formats.")
        body = await read_body(response)
    try:
        answer = json.loads(body)
        found = _links(answer["results"])
    except ValueError, LookupError, TypeError, AttributeError:
        raise ToolError("What answers at web.searxng_url is not SearXNG's JSON.") from None
    if not found and answer.get("unresponsive_engines"):
        raise ToolError("Nothing was found, but some of SearXNG's engines did not answer.")
    return found


async def _ask_anthropic(model: Model, name: str, payer: Payer, query: str) -> str:
    """A request of its own, so that the server's blocks stay out of history and a stop can end it."""
    blocks: list[Block] = []
    for _ in range(_ROUNDS):
        messages = message("user", [text_block(f"Query: {query}")]) + message("assistant", blocks)
        try:
            response = await model.ask(Request(name, _SEARCHER, messages, cache_s=0), payer)
        except (ModelError, CapReached) as why:
            raise ToolError(f"The search failed: {why}") from None
        blocks += [block for block in response.blocks if block["type"] != "text" or block["text"].strip()]
        if response.stop_reason != "pause_turn":
            break
    outcomes = [block["content"] for block in blocks if block["type"] == "web_search_tool_result"]
    results = [result for outcome in outcomes if isinstance(outcome, list) for result in outcome]
    errors = [str(outcome.get("error_code")) for outcome in outcomes if isinstance(outcome, dict)]
    if not results:  # the text is then the model's own recollection, which must not pass for a finding
        if errors or not outcomes:
            raise ToolError(f"The search failed: {errors[0] if errors else 'the service ran none'}.")
        return ""
    cited = [citation for block in blocks for citation in block.get("citations") or ()]
    findings = "".join(block.get("text", "\n") for block in blocks).strip()
    return f"{findings}\n\n{_links(cited + results)}".strip()


def _links(results: Iterable[Block]) -> str:
    lines: dict[str, str] = {}
    for result in results:
        if len(lines) < _SOURCES and re.fullmatch(r"https?://\S{1,2000}", url := result.get("url") or ""):
            title = re.sub(r"[\[\]]", "", shorten(result.get("title") or url, 120))
            about = shorten(result.get("content") or result.get("cited_text") or "", 300)
            lines.setdefault(url, f"- [{title}]({url.replace('(', '%28').replace(')', '%29')}) {about}".rstrip())
    return "\n".join(lines.values())
