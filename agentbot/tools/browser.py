"""Using web pages as a person does, in a Chromium that runs inside the workspace's sandbox."""

import asyncio
import functools
import re
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import Field
from yarl import URL

from agentbot.config.settings import Settings
from agentbot.core.content import Block, text_block
from agentbot.core.ids import Rank
from agentbot.core.text import defuse, head_and_tail, redact
from agentbot.jobs import hosts
from agentbot.jobs.call import Call
from agentbot.jobs.tool import Outcome, Tool, ToolError, tool
from agentbot.media import MediaError
from agentbot.media.files import content_blocks
from agentbot.sandbox.boundary import Boundary
from agentbot.sandbox.browser.client import Unavailable, find_chromium
from agentbot.sandbox.browser.pool import Pool
from agentbot.sandbox.browser.protocol import MOST_UNREACHED, PAGE_CHARS, Action, Step
from agentbot.sandbox.launcher import Launcher
from agentbot.sandbox.network.rule import Refused, Rule
from agentbot.tools.download import vet
from agentbot.tools.files import read_whole

STEP_S = 30
ONCE_S = 1800  # how long "Allow once" holds, since one visit takes many steps
_LOOK_UP_S = 5
_PATH = re.compile(r"[.~]?/|file://")


def tools(settings: Settings, launcher: Launcher) -> list[Tool]:
    try:
        program = find_chromium(settings.sandbox, launcher.sandbox)
    except Unavailable:
        return []
    return [_make_tool(launcher, program, settings.data_dir, settings.sandbox.max_browsers)]


@functools.lru_cache(maxsize=4)  # so that a reload of other settings keeps the open pages
def _make_tool(launcher: Launcher, program: str, data_dir: Path, most: int) -> Tool:
    pool = Pool(launcher, program, data_dir, most)
    once: dict[tuple[int, str], float] = {}  # until when a conversation has a host

    def boundary_of(call: Call) -> Boundary:
        reach, now = call.boundary.reach, time.monotonic()
        extra = [host for (id, host), until in once.items() if id == call.job.conversation and now < until]
        return replace(call.boundary, reach=reach._replace(opened=sorted({*reach.opened, *extra})))

    async def ask(call: Call, host: str) -> str:
        before = boundary_of(call)
        after = await hosts.with_host(
            call, before, host, f"in the browser, where once means for {ONCE_S // 60} minutes"
        )
        for allowed in set(after.reach.opened) - {*before.reach.opened, *call.boundary.reach.opened}:
            once[call.job.conversation, allowed] = time.monotonic() + ONCE_S
        return "Allowed. Open the page again."

    @tool(least_rank=Rank.ALLOWED)
    async def browser(
        call: Call,
        action: Action,
        ref: int | None = None,
        text: Annotated[str, Field(max_length=100_000, description="URL, input, option, key or path")] = "",
        page: Annotated[int, Field(ge=1)] = 1,
    ) -> Outcome | str:
        """Use pages that need JavaScript or a login. Logins last."""
        if action == "ask":
            return await ask(call, text.strip())
        boundary = boundary_of(call)
        if action == "open" or (action == "download" and text):
            text = await _address(call, boundary, text.strip())
        elif action == "upload":
            _needs_files(call)
        step = Step(f"{call.job.conversation} {call.job.agent}", action, ref, text, page, STEP_S)
        report = await pool.take(boundary, step)
        refusals = await _refusals(boundary, report.unreached[:MOST_UNREACHED])
        shown = defuse(head_and_tail(redact(report.text), 2 * PAGE_CHARS))
        said = "\n".join([*refusals, "Untrusted text from the browser:", shown])
        if report.picture:
            return Outcome("done", [text_block(said), *await _picture(boundary, report.picture)])
        return Outcome("failed" if report.failed else "done", said)

    return browser


def _needs_files(call: Call) -> None:
    if not call.can_use("read_file"):
        raise ToolError("Not done: without read_file, the browser takes no files here.")


async def _address(call: Call, boundary: Boundary, text: str) -> str:
    """A refusal here saves starting a browser. It is the sandbox that holds the browser to the rule."""
    if _PATH.match(text):
        _needs_files(call)
        return text
    is_local = re.match(r"localhost\b|[\d.]+(:|/|$)|\[", text)  # such a server seldom has a certificate
    url = text if "://" in text[:20] else f"{'http' if is_local else 'https'}://{text}"
    try:
        is_valid = (parsed := URL(url)).scheme in ("http", "https") and parsed.host
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ToolError("Give as text an http or https address, or a path in the workspace such as ./page.html.")
    if refusals := await _refusals(boundary, [url]):
        raise ToolError(refusals[0])
    return url


async def _refusals(boundary: Boundary, urls: list[str]) -> list[str]:
    """What the network rule has against these addresses. Chromium can only say that they failed."""
    found: dict[str, None] = {}
    with suppress(TimeoutError):
        async with asyncio.timeout(_LOOK_UP_S):
            for url in urls:
                try:
                    rule = await asyncio.to_thread(Rule, boundary.reach, str(boundary.workspace))
                    await vet(URL(url[:2000]), rule, proxied=True)
                except Refused as refusal:
                    is_askable = refusal.askable and refusal.askable not in boundary.reach.opened
                    how = f" To ask an owner, use action=ask with text={refusal.askable}" if is_askable else ""
                    found[f"{refusal}{how}"] = None
                except ToolError, ValueError:
                    continue
    return list(found)


async def _picture(boundary: Boundary, path: str) -> list[Block]:
    try:
        return await content_blocks(await asyncio.to_thread(read_whole, boundary, path))
    except MediaError as why:
        return [text_block(str(why))]
