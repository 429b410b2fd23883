"""One agent's history while a turn runs. It changes only together with the store."""

import asyncio
import copy
import json
from dataclasses import replace
from pathlib import Path

from agentbot.core.agents import AgentState
from agentbot.core.content import Block, is_from
from agentbot.store import history, history_files
from agentbot.store.database import Database, Tx, Write
from agentbot.store.history import Segment


class History:
    def __init__(self, db: Database, data_dir: Path, conversation: int, agent: str, state: AgentState) -> None:
        self._db, self.conversation, self.agent = db, conversation, agent
        self._folder = history_files.folder_of(data_dir, conversation)
        self.state = state  # as last known, until `load`
        self.head = ""
        self.messages: list[str] = []
        self.ids: list[int] = []  # of the messages, in the store
        self.appended: list[int] = []  # the ids of those that are being stored, for a write that goes with them

    async def load(self) -> None:
        def read(tx: Tx) -> tuple[AgentState, Segment, bool]:
            state = history.load(tx, self.conversation, self.agent)
            segment = history.read_segment(tx, state.segment)
            return state, segment, any(history_files.MARK in message for message in segment.messages)

        state, (head, ids, messages), has_files = await self._db.read(read)
        if has_files:
            messages = await asyncio.to_thread(lambda: [history_files.put_back(self._folder, m) for m in messages])
        self.state, self.head, self.ids, self.messages = state, head, ids, messages

    def unanswered(self) -> list[Block]:
        """Calls in the last message, which a stop or a crash left without results."""
        if not self.messages or not is_from("assistant", self.messages[-1]):
            return []
        return [block for block in json.loads(self.messages[-1])["content"] if block["type"] == "tool_use"]

    async def append(self, messages: list[str], *also: Write | None, synced: bool = True) -> None:
        """Store the messages, the state and whatever `also` writes, in one step."""
        rows: list[str | int] = list(messages)
        if any(map(history_files.has_file, messages)):
            rows = await asyncio.to_thread(self._rows, messages, {})
        await self._store(None if self.state.segment or not messages else self.head, rows, also, synced)
        self.messages, self.ids = self.messages + messages, self.ids + self.appended

    async def restart(self, messages: list[str], *also: Write | None) -> None:
        """Open a new segment with these messages and the present head. The old one stays in the record."""
        rows = await asyncio.to_thread(lambda: self._rows(messages, dict(zip(self.messages, self.ids, strict=True))))
        await self._store(self.head, rows, also)
        self.messages, self.ids = messages, self.appended

    def _rows(self, messages: list[str], stored: dict[str, int]) -> list[str | int]:
        return [stored.get(message) or self._without_files(message) for message in messages]

    def _without_files(self, message: str) -> str:
        try:
            return history_files.take_out(self._folder, message)
        except OSError:  # such as a full disk; the database's write is tried until it works
            return message

    async def _store(
        self, new_head: str | None, rows: list[str | int], also: tuple[Write | None, ...], synced: bool = True
    ) -> None:
        state = replace(self.state, owed=copy.deepcopy(self.state.owed))

        def write(tx: Tx) -> None:
            if new_head is not None:
                state.segment = history.open_segment(tx, self.conversation, self.agent, new_head)
            self.appended = history.append(tx, state.segment, rows)
            history.save(tx, self.conversation, self.agent, state)
            for more in filter(None, also):
                more(tx)

        await (self._db.write_retrying(write) if synced else self._db.write_unsynced(write))
        self.state.segment = state.segment
