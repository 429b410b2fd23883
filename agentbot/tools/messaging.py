"""Speaking to the chat in the middle of work."""

import asyncio
import secrets
from pathlib import PurePath
from typing import Annotated

from pydantic import Field

from agentbot.dispatch.presenter import say
from agentbot.jobs.call import Call
from agentbot.media.files import safe_name
from agentbot.store import outbox
from agentbot.store.database import Tx
from agentbot.tools.base import ToolError, tool
from agentbot.tools.files import read_whole


@tool(main_only=True)
async def send_message(
    call: Call, text: str = "", files: Annotated[list[str] | None, Field(max_length=10)] = None
) -> str:
    """Send the chat a lasting message now, with optional files or pictures by path, and go on working."""
    chat, services = call.chat, call.services
    if not (text.strip() or files):
        raise ToolError("Give some text or a file.")

    def spool(path: str) -> str:
        """A copy, since the file may change before its turn to be sent comes."""
        if not (data := read_whole(chat.boundary, path, services.channels[chat.channel].upload_limit)):
            raise ToolError(f"{path} is empty.")
        (services.spool / (name := secrets.token_hex(16))).write_bytes(data)
        return name

    spooled = [(await asyncio.to_thread(spool, path), safe_name(PurePath(path).name)) for path in files or ()]

    def write(tx: Tx) -> None:
        if text.strip():
            say(tx, chat, text)
        for file, name in spooled:
            outbox.add(tx, chat.channel, chat.place.chat, name, file=file)

    await services.db.insist(write)
    return "Sent."


TOOLS = [send_message]
