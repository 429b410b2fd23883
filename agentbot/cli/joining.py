"""`agentbot chat` beside a running daemon. It loads none of the daemon's code, and so starts quickly."""

import asyncio
import contextlib
import gc
import signal
import time

from agentbot.config.settings import Settings
from agentbot.core.errors import OperatorError
from agentbot.store.opening import InUse, sole_use
from channels.base import ChannelError
from channels.terminal import door
from channels.terminal.platform import FOLDER

STARTING_S = 15  # for a daemon that has the data folder and does not listen yet


def join(settings: Settings) -> bool:
    """False if no daemon runs here. Otherwise it returns when the chat is over."""
    if not (found := _find(settings)):
        return False
    from channels.terminal.channel import TerminalChannel
    from channels.terminal.client import Client

    async def main() -> None:
        task = asyncio.create_task(Client(TerminalChannel(), settings.data_dir / FOLDER).run(found))
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            await task

    gc.enable()
    try:
        asyncio.run(main())
    except ChannelError as why:
        raise OperatorError(str(why)) from None
    return True


def _find(settings: Settings) -> door.Door | None:
    deadline = time.monotonic() + STARTING_S
    while not (found := door.find(settings.data_dir / FOLDER)):
        try:
            with sole_use(settings.data_dir, shared=bool(settings.database_url)):
                return None
        except InUse:
            if time.monotonic() > deadline:
                raise OperatorError(
                    f"another agentbot is using {settings.data_dir}, and cannot be joined. Run this on its machine "
                    "or in its container; if it is an older release, restart it"
                ) from None
        time.sleep(0.1)
    return found
