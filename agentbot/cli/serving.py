"""The commands that keep running."""

import asyncio
import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from loguru import logger

from agentbot import app, logs
from agentbot.cli import lifetime
from agentbot.cli.terminals import Terminals
from agentbot.config.load import locate, read_variables
from agentbot.config.settings import Settings
from agentbot.core.errors import OperatorError
from agentbot.core.text import redact
from agentbot.store.opening import make_data_dir, unwritable
from channels.messages import Part
from channels.terminal.base import PLACE
from channels.terminal.shared import SharedTerminal

if TYPE_CHECKING:
    from loguru import Message

_LOG_LIMIT = 10_000_000


def run(settings: Settings) -> None:
    _prepare(settings, platform=True)
    daemon = app.Daemon(settings, app.make_channels(settings), terminal=Terminals(SharedTerminal()))
    windows = [stream for stream in range(3) if os.isatty(stream)]

    def end_if_closed() -> None:
        if not all(map(os.isatty, windows)):
            signal.raise_signal(signal.SIGTERM)

    def on_hangup() -> None:
        """It is also what a window sends, just before or after it closes."""
        asyncio.get_running_loop().call_later(1, end_if_closed)
        daemon.reloads.on_signal()

    lifetime.run(daemon, on_hangup)


def chat(settings: Settings) -> None:
    _prepare(settings, platform=False)
    lifetime.run(app.Daemon(settings, app.make_channels(settings), terminal=take_terminal(settings)))


def _prepare(settings: Settings, platform: bool) -> None:
    if lacking := app.lacks(settings, platform):
        is_offered = settings.offered and settings.route(settings.model.name).lacks_key
        other = f". Or set AGENTBOT_MODEL={settings.offered[0]}" if is_offered else ""
        raise OperatorError(
            f"{lacking}. `agentbot init` asks for what is missing, `agentbot chat` needs no bot token, and "
            f"`agentbot demo` needs nothing{other}"
        )
    make_data_dir(settings.data_dir)
    for name in ("workspaces", "jobs", "spool"):  # private, even if data_dir was made beforehand and is not
        make_data_dir(settings.data_dir / name)


def take_terminal(settings: Settings) -> Terminals:
    """The log moves to a file. What concerns a channel, such as its pairing code, is shown above the prompt."""
    from channels.terminal.channel import TerminalChannel

    file = settings.data_dir / "chat.log"
    try:
        if file.exists() and file.stat().st_size > _LOG_LIMIT:
            file.unlink()
        file.touch(0o600)
        logs.configure(settings.log, file.open("a", encoding="utf-8", errors="replace"))
    except OSError as error:
        raise unwritable(file, error) from None
    terminal, showing = TerminalChannel(), set[asyncio.Task[str]]()

    def show(message: Message) -> None:
        text = redact(message.record["message"])
        if sys.stdout.isatty():
            showing.add(task := asyncio.create_task(terminal.send(PLACE.chat, Part(text))))
            task.add_done_callback(showing.discard)
        else:
            print(text, file=sys.stderr)

    logger.add(show, level="WARNING", filter="agentbot.dispatch.channel_runner", format=lambda _: "")
    signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))  # the window was closed
    return Terminals(SharedTerminal(terminal))


def jobs(settings: Settings, config: Path | None, host: str, port: int) -> None:
    from agentbot.web.job_server import serve_jobs

    token = read_variables(locate(config)).get("AGENTBOT_JOBS_TOKEN", "")
    lifetime.until_signalled(serve_jobs(settings, host, port, token))
