"""Three daemon processes that serve one bot, and a way to ask PostgreSQL which of them owns what."""

import asyncio

import psycopg

from agentbot.store.postgres import BEAT_S, lock_key
from tests.standins.waiting import PATIENCE_S

_LOCKS = """
    SELECT application_name FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE locktype = 'advisory'
    AND datname = current_database()"""


class Cluster:
    def __init__(self, bot, url):
        self.bot, self.url = bot, url
        self.people = list(range(1001, 1016))
        self._nodes = {}

    @property
    def nodes(self):
        return list(self._nodes.values())

    async def start(self):
        self.bot.configure(database_url=self.url, telegram={"allow": self.people})
        await asyncio.gather(*(self.add(f"node{n}") for n in range(3)))
        await self.holder("channel:telegram")
        await asyncio.sleep(BEAT_S * 2)  # until all know of each other
        return self

    def launch(self, name, **options):
        return self.bot.launch("run", "--config", "config.yaml", env={"PGAPPNAME": name}, **options)

    async def add(self, name):
        self._nodes[name] = self.launch(name)
        await self._present(name)

    async def all_present(self):
        for name in self._nodes:
            await self._present(name)

    async def _present(self, name):
        await self._wait_for(f"{_LOCKS} AND objsubid = 2 AND classid = 1 AND application_name = %s", name)

    async def replace(self, node):
        node.kill()
        await asyncio.to_thread(node.wait)
        self._nodes = {name: each for name, each in self._nodes.items() if each is not node}
        await self.add(f"after{node.pid}")

    async def holder(self, claim):
        return self._nodes[
            await self._wait_for(
                f"{_LOCKS} AND objsubid = 1 AND (classid::bigint << 32) | objid::bigint = %s", lock_key(claim)
            )
        ]

    async def owner_of(self, chat):
        return await self.holder(
            f"conversation:{await self._wait_for('SELECT id FROM conversations WHERE chat = %s', str(chat))}"
        )

    async def _wait_for(self, sql, argument):
        async with (
            asyncio.timeout(PATIENCE_S),
            await psycopg.AsyncConnection.connect(self.url, autocommit=True) as connection,
        ):
            while not (row := await (await connection.execute(sql, [argument])).fetchone()):
                await asyncio.sleep(0.02)
            return row[0]
