"""Checks of the set-up. The guided set-up shares those of the key and the tokens."""

import asyncio
import contextlib
import shutil
import tempfile
from collections.abc import Awaitable
from dataclasses import replace
from pathlib import Path

from loguru import logger

from agentbot import app
from agentbot.agent import catalogue, prompt
from agentbot.agent.chat import chat_of
from agentbot.agent.runtime import Runtime
from agentbot.cli.doctor_browser import check_browser
from agentbot.cli.doctor_mcp import check_mcp
from agentbot.cli.doctor_sandbox import check_sandbox
from agentbot.cli.findings import Finding, show
from agentbot.config.load import load, locate
from agentbot.config.settings import Settings
from agentbot.core.agents import AgentKind, AgentSpec
from agentbot.core.content import message, text_block
from agentbot.core.errors import OperatorError
from agentbot.core.ids import Rank
from agentbot.dispatch.channel_runner import ChannelRunner
from agentbot.mcp.hub import McpHub
from agentbot.providers.base import Request
from agentbot.providers.errors import ModelError, TransientError, WorkspaceNeeded
from agentbot.providers.model import make_provider
from agentbot.providers.response import Response
from agentbot.sandbox import sealed
from agentbot.sandbox.detect import detect
from agentbot.sandbox.launcher import Launcher
from agentbot.store import schema
from agentbot.store.conversations import ConversationRecord
from agentbot.store.opening import InUse, make_data_dir, make_database, open_database, sole_use, unwritable
from agentbot.web.listener import Listener
from channels.base import Channel, ChannelError, Misconfigured
from channels.messages import Place
from channels.registry import token_variables


async def check_model(settings: Settings, name: str, head: str = "{}") -> list[Finding]:
    """A real request, made as a turn makes it: only that shows the credit, and whether the tools are accepted."""
    if (route := settings.route(name)).lacks_key:
        return [Finding("FAULT", "model", f"there is no key for {name}; set {route.key_name}, or run `agentbot init`")]
    provider = make_provider(settings, route)
    request = Request(route.model, head, message("user", [text_block("This is a test. Reply with OK.")]))
    try:
        await provider.stream(request, response := Response(), lambda *_: None)
        if response.stop_reason is None:
            raise TransientError(f"The answer broke off, or is not in the form of the `{route.settings.api}` API")
    except TransientError as why:
        return [
            Finding("DOWN", "model", f"{name}: {why}; check {route.settings.base_url or route.section} and the network")
        ]
    except ModelError as why:
        text = str(why).replace("Choose another with /model", "Correct its name")
        text = f"{name}: {text}" if route.provider else text
        return [Finding("FAULT", "workspace" if isinstance(why, WorkspaceNeeded) else "model", text)]
    finally:
        await provider.close()
    return [Finding("ok", "model", f"{name} answers{', and the key is accepted' if route.settings.api_key else ''}")]


async def check_channel(channel: Channel) -> list[Finding]:
    """It connects without listening, so a running bot is not disturbed."""
    try:
        identity = await channel.connect()
    except ChannelError as why:
        return [Finding("FAULT" if isinstance(why, Misconfigured) else "DOWN", channel.name, str(why))]
    finally:
        await channel.close()
    link = f"{identity.link_use} {identity.link}".strip()
    notes = [Finding("note", channel.name, warning) for warning in identity.warnings]
    return [Finding("ok", channel.name, f"connected as {identity.name}; {link}"), *notes]


def _unconnected_runtime(settings: Settings) -> Runtime:
    """With whatever sandbox works: the one that is asked for has a check of its own."""
    db, launcher = make_database(settings), Launcher(detect("none" if settings.sandbox.mode == "none" else "auto"))
    model = app.make_model(settings, db)
    return Runtime(settings, db, {}, model, app.make_toolbox(settings, db, model, launcher, []), launcher.sandbox)


async def _check_listener(runtime: Runtime, channels: list[Channel]) -> list[Finding]:
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(sole_use(runtime.settings.data_dir))
        except InUse:  # the running bot has the port
            return []
    async with (listener := Listener(runtime, [ChannelRunner(channel) for channel in channels])).listening():
        taken = f"port {runtime.settings.http.port} is taken, so there will be no /healthz; set another http.port"
        return [] if listener.port else [Finding("note", "listener", taken)]


def _check_decoders() -> list[Finding]:
    fix = "Linux with Landlock or bubblewrap, on x86-64 or ARM64, closes this"
    gaps = [f"one that a file takes over can {gap}; {fix}" for gap in sealed.decoder_gaps()]
    confined = Finding("ok", "decoders", f"confined by {sealed.mechanism()} and seccomp")
    return [Finding("note", "decoders", gap) for gap in gaps] or [confined]


def _check_folder(settings: Settings) -> list[Finding]:
    make_data_dir(folder := settings.data_dir)
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise unwritable(folder, error) from None
    if (free := shutil.disk_usage(folder).free / 1e9) < 0.1:
        raise OperatorError(f"the disk of {folder} is almost full; free some space")
    return [Finding("ok", "data", f"{folder}, {free:.1f} GB free")]


async def _check_database(runtime: Runtime, head: asyncio.Future[str]) -> list[Finding]:
    """It also works out the prompt and the tools of an owner's private chat."""
    settings = runtime.settings
    try:
        async with open_database(settings, runtime.db, beside_daemon=True) as db:
            await McpHub.restored(settings.mcp_servers, db, runtime.tools)
            record = ConversationRecord(0, "doctor", Place(""), None, None, "normal", "doctor:owner")
            chat = replace(await db.read(chat_of, settings, record), rank=Rank.OWNER)
            tools = runtime.tools.for_chat(chat)
            spec = AgentSpec(AgentKind.MAIN, chat.model, tuple(tools))
            head.set_result((await asyncio.to_thread(prompt.build, runtime, chat, spec, catalogue.make(tools)))[0])
            engine = "PostgreSQL" if settings.database_url else "SQLite"
            return [Finding("ok", "database", f"{engine}, format {await db.read(schema.version)}")]
    finally:
        if not head.done():
            head.set_result("{}")


async def _guarded(subject: str, check: Awaitable[list[Finding]]) -> list[Finding]:
    try:
        return await check
    except OperatorError as why:
        return [Finding("FAULT", subject, str(why))]


async def _examine(runtime: Runtime, channels: list[Channel]) -> bool:
    settings, head = runtime.settings, asyncio.Future[str]()
    models = [settings.model.name, settings.model.fallback, settings.model.summary]
    models += [role.model for role in settings.roles]
    used = {settings.route(name).provider for name in models if name}
    spare = [
        name
        for name in settings.offered
        if (route := settings.route(name)).settings.models or route.provider not in used
    ]

    async def check_turn(name: str) -> list[Finding]:
        findings = await check_model(settings, name, await head)
        is_needed = name in models or settings.route(name).settings.models  # a key may be there for something else
        return [each if is_needed or each.level == "ok" else each._replace(level="note") for each in findings]

    checks = [
        _guarded("data", asyncio.to_thread(_check_folder, settings)),
        _guarded("database", _check_database(runtime, head)),
        _guarded("decoders", asyncio.to_thread(_check_decoders)),
        _guarded("sandbox", asyncio.to_thread(check_sandbox, settings)),
        check_browser(settings),
        *(check_turn(name) for name in dict.fromkeys([*models, *spare]) if name),
        *map(check_channel, channels),
        *(
            _guarded(f"mcp {n}", check_mcp(settings, n, head))
            for n, s in settings.mcp_servers.items()
            if not s.disabled
        ),
    ]
    all_findings: list[Finding] = []
    for task in [asyncio.create_task(check) for check in checks]:
        show(findings := await task)
        all_findings += findings
    show(findings := await _guarded("listener", _check_listener(runtime, channels)))  # last, as it takes the lock
    return all(finding.level in ("ok", "note") for finding in all_findings + findings)


def examine(path: Path | None) -> bool:
    """Prints a line for each check. False if any found a fault."""
    logger.remove()
    try:
        runtime = _unconnected_runtime(settings := load(path))
    except OperatorError as why:
        show([Finding("FAULT", "config", str(why))])
        return False
    files = [str(file) for file in (locate(path), settings.dotenv) if file.exists()]
    show([Finding("ok", "config", " and ".join(files) or "no file; the environment and the defaults")])
    show(Finding("note", "config", doubt) for doubt in app.doubts(settings, runtime.tools))
    if not (channels := app.make_channels(settings)):
        show([Finding("note", "channels", f"only `agentbot chat` works; set {token_variables()}")])
    return asyncio.run(_examine(runtime, channels))
