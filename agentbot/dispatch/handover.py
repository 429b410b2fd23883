"""In a cluster, a node that cannot hear a platform lets another one try, since the fault may be its own network's."""

import asyncio
import time

from loguru import logger

from agentbot.store.database import Database
from channels.base import Channel

FIRST_PATIENCE_S, LONGEST_PATIENCE_S = 30.0, 3600
_STAND_ASIDE_S = 2  # the others ask for the platform more often than this


class Handover:
    """Its patience doubles each time, so a fault that all nodes share does not use up a platform's daily logins."""

    def __init__(self, db: Database, channel: Channel) -> None:
        self._db, self._channel, self._patience = db, channel, FIRST_PATIENCE_S

    async def due(self) -> None:
        """Returns once the channel has been deaf for too long. On a single node it never does."""
        began = heard = time.monotonic()
        while time.monotonic() - heard < self._patience:
            await asyncio.wait([self._db.sweeps.next()])
            if self._channel.hearing or self._db.node_count == 1:
                heard = time.monotonic()
                if heard - began > LONGEST_PATIENCE_S:
                    self._patience = FIRST_PATIENCE_S
        self._patience = min(self._patience * 2, LONGEST_PATIENCE_S)

    async def give_way(self, claim: str) -> None:
        logger.warning("this node cannot hear {}, so it lets another one try", self._channel.name)
        self._db.release(claim)
        await asyncio.sleep(_STAND_ASIDE_S)
