"""Speaking to the chat in the middle of work."""

import asyncio
from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from agentbot.agent.chat import load_chat, say
from agentbot.agent.outgoing_files import MAX_FILES, embedded, spool
from agentbot.config.settings import Settings
from agentbot.jobs.call import Call
from agentbot.jobs.tool import Tool, ToolError, tool
from agentbot.store import outbox
from agentbot.store.database import Database

MAX_BACKLOG = 20  # messages and files that wait for one chat


def tools(db: Database, settings: Settings, upload_limits: Mapping[str, int]) -> list[Tool]:
    @tool(needs_chat=True, speaks=True, most_per_response=10)
    async def send_message(
        call: Call, text: str = "", files: Annotated[list[str] | None, Field(max_length=MAX_FILES)] = None
    ) -> str:
        """Send a message or files now, and go on working."""
        if not (text.strip() or files):
            raise ToolError("Give some text or a file.")
        chat = await db.read(load_chat, settings, call.job.conversation)
        if (backlog := len(await db.read(outbox.pending, chat.address))) >= MAX_BACKLOG:
            raise ToolError(f"Not sent: {backlog} messages still wait for this chat. Say more in fewer messages.")
        limit = upload_limits.get(chat.platform, 0)  # a reload may have removed it; words wait until it is back
        spooled = [await asyncio.to_thread(spool, call.boundary, path, settings.spool, limit) for path in files or ()]
        if not files:
            text, spooled = await embedded(text, call.boundary, settings.spool, limit)
        await db.write_retrying(say, chat, text.strip(), files=spooled, origin=call.job.origin, is_answer=False)
        return "Sent."

    return [send_message]
