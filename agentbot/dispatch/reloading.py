"""A request to read the config again. It is stored, so that every node gets it, and one reply speaks for them all."""

import asyncio
import contextlib
import secrets
import socket
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from loguru import logger

from agentbot.core import records
from agentbot.core.errors import OperatorError
from agentbot.core.ids import Address
from agentbot.core.tasks import log_failure
from agentbot.store import marks, outbox
from agentbot.store.database import Database, StoreError, Tx
from channels.markup import escape

TOPIC = "reload"
WAIT_FOR_NODES_S = 10
_KEPT_S = 7 * 86400  # for a node that is cut off from the database meanwhile


@dataclass(frozen=True, slots=True)
class _Request:
    sender: str
    reply_to: Address | None


def request(tx: Tx, sender: str, reply_to: Address | None = None) -> None:
    marks.put(tx, TOPIC, secrets.token_hex(8), records.dump(_Request(sender, reply_to)), _KEPT_S)
    tx.signal(TOPIC, "")


class Reloads:
    """This node's side. `apply` returns what to say, or raises OperatorError having changed nothing."""

    def __init__(self, db: Database, apply: Callable[[], Awaitable[str]]) -> None:
        self._db, self._apply = db, apply
        self._seen: set[str] | None = None
        self._wake = asyncio.Event()
        self._signalled = False

    def on_signal(self) -> None:
        self._signalled = True
        self._wake.set()

    async def run(self) -> None:
        with contextlib.ExitStack() as subscriptions:
            subscriptions.callback(self._db.subscribe(TOPIC, lambda _: self._wake.set()))
            while True:
                self._wake.clear()
                await self._take_requests()
                if self._signalled:
                    self._signalled = False
                    try:
                        await self._db.write(request, "SIGHUP")
                    except StoreError:  # a full disk must not keep this node from it
                        await self._reload("SIGHUP")
                await self._wake.wait()

    async def _take_requests(self) -> None:
        stored = await self._db.read(marks.in_scope, TOPIC)
        if self._seen is None:  # a node that starts has just read the config
            self._seen = set(stored)
        for token in stored.keys() - self._seen:
            asked = records.load(_Request, stored[token])
            outcome = await self._reload(asked.sender)
            self._seen.add(token)
            if asked.reply_to:
                with contextlib.suppress(StoreError):  # the log has it
                    await self._report(token, asked.reply_to, outcome)

    async def _reload(self, sender: str) -> str:
        try:
            outcome = await self._apply()
        except OperatorError as why:
            outcome = f"Not reloaded, so the old config stays: {why}"
            logger.error("reload by {}: {}", sender, outcome)
            return f"⚠️ {outcome}"
        except Exception as error:
            log_failure(f"reload by {sender} failed", error)
            return "⚠️ The reload failed. The log has the cause."
        logger.info("audit: reload by {}: {}", sender, outcome.replace("\n", " "))
        return outcome

    async def _report(self, token: str, to: Address, outcome: str) -> None:
        """The last node to finish replies. If one keeps the others waiting, they reply without it."""
        scope, node = f"{TOPIC}:{token}", f"{socket.gethostname()} {secrets.token_hex(4)}"
        await self._db.write(marks.put, scope, node, outcome, _KEPT_S)
        deadline, nodes = time.monotonic() + WAIT_FOR_NODES_S, self._db.node_count
        while not await self._db.write(_reply, scope, node, to, nodes, is_due=time.monotonic() > deadline):
            await asyncio.sleep(0.25)


def _reply(tx: Tx, scope: str, node: str, to: Address, nodes: int, is_due: bool) -> bool:
    """Whether this node's outcome has now been told."""
    outcomes = marks.in_scope(tx, scope)
    if node not in outcomes:
        return True
    if len(outcomes) < nodes and not is_due:
        return False
    hosts: dict[str, list[str]] = {}
    for name, outcome in outcomes.items():
        hosts.setdefault(outcome, []).append(name.rpartition(" ")[0])
        marks.remove(tx, scope, name)
    parts = [f"On {', '.join(names)}:\n{outcome}" if nodes > 1 else outcome for outcome, names in hosts.items()]
    if len(outcomes) < nodes:
        parts.append(f"That is {len(outcomes)} of {nodes} nodes.")
    outbox.add(tx, to, escape("\n\n".join(parts)))
    return True
