"""A real channel, its platform's stand-in on loopback, and a sink in memory."""

import asyncio
from contextlib import asynccontextmanager, suppress

import pytest
from aiohttp import web

from channels.base import Unavailable
from channels.discord.channel import DiscordChannel
from channels.matrix.channel import MatrixChannel
from channels.messages import Post
from channels.slack.channel import SlackChannel
from channels.telegram.channel import TelegramChannel
from tests.standins import discord as discord_standin
from tests.standins import slack as slack_standin
from tests.standins import telegram as telegram_standin
from tests.standins.matrix_people import world_on
from tests.standins.synapse import Front
from tests.standins.waiting import until


class Store:
    def __init__(self):
        self.updates = []
        self.saved = {}
        self.full = False
        self.refusals = 0
        self.offered = []  # the last that were refused
        self.people = []

    async def accept(self, updates, marks=None):
        if self.full:
            self.refusals += 1
            self.offered = list(updates)
            raise OSError("No space left on device")
        for update in (each for each in updates if not isinstance(each, Post)):
            if getattr(update, "id", update) not in [getattr(known, "id", known) for known in self.updates]:
                self.updates.append(update)
        self.saved |= marks or {}

    async def marks(self):
        return dict(self.saved)

    async def admitted(self):
        return self.people


class Bench:
    """`patience` is short enough that pauses are quick, and long enough for a request on a loaded machine."""

    def __init__(self, fake, url, build):
        self.fake, self.url, self.build = fake, url, build
        self.store = Store()
        self.commands = {"stop": "Stop the work", "help": "List the commands"}
        self.channel = self.identity = self.listening = None
        self._read = 0

    async def connect(self, patience=20, **options):
        self.channel = self.build(**options)
        self.channel.patience = patience
        self.identity = await self.channel.connect()

    async def start(self, **options):
        await self.connect(**options)
        await self.listen()

    async def start_impatient(self, **options):
        """With timeouts so short that a loaded machine may need a few attempts to connect."""
        while not self.identity:
            with suppress(Unavailable):
                await self.connect(patience=2, **options)
        await self.listen()

    async def listen(self):
        self.listening = asyncio.create_task(self.channel.listen(self.store, self.commands))
        await until(lambda: self.channel.hearing or (self.listening.done() and self.listening.result()))

    async def stop_listening(self):
        if self.listening:
            self.listening.cancel()
            await asyncio.gather(self.listening, return_exceptions=True)

    async def stop(self):
        await self.stop_listening()
        if self.channel:
            await self.channel.close()

    async def hear(self, count=1):
        """The next update, or a list of the next few."""
        await until(lambda: len(self.store.updates) >= self._read + count)
        self._read += count
        heard = self.store.updates[self._read - count : self._read]
        return heard if count > 1 else heard[0]


@asynccontextmanager
async def served(routes):
    app = web.Application(client_max_size=2**26)
    app.add_routes(routes)
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


@pytest.fixture
def serve():
    return served


@pytest.fixture
async def telegram():
    fake = telegram_standin.FakeTelegram()
    async with served(fake.routes()) as url:

        def build(token=telegram_standin.TOKEN, url=url, **options):
            return TelegramChannel(token, url, **options)

        bench = Bench(fake, url, build)
        yield bench
        await bench.stop()


@pytest.fixture
async def slack():
    fake = slack_standin.FakeSlack()
    async with served(fake.routes()) as fake.url:

        def build(token=slack_standin.TOKEN, app_token=slack_standin.APP_TOKEN, url=fake.url):
            return SlackChannel(token, app_token, f"{url}/slack/api")

        bench = Bench(fake, fake.url, build)
        yield bench
        await bench.stop()


@asynccontextmanager
async def discord_bench():
    fake = discord_standin.FakeDiscord()
    async with served(fake.routes()) as fake.url:

        def build(token=discord_standin.TOKEN, url=fake.url):
            return DiscordChannel(token, f"{url}/api/v10", f"{url.replace('http', 'ws')}/gateway")

        bench = Bench(fake, fake.url, build)
        try:
            yield bench
        finally:
            await bench.stop()


@pytest.fixture(scope="session")
def new_discord():
    return discord_bench


@pytest.fixture
async def discord():
    async with discord_bench() as bench:
        yield bench


class MatrixBench(Bench):
    """Ann, who is admitted, has an encrypted private chat with the bot once it has started."""

    def __init__(self, front, url, world, login, ann):
        super().__init__(front, url, lambda token="", url=url: MatrixChannel(token or self.token, url))
        self.world, self.login, self.ann, self.room = world, login, ann, None
        self.id, self.token, self.store.people = login["user_id"], login["access_token"], [ann.id]

    async def listen(self):
        await super().listen()
        self.room = self.room or await self.open()

    async def open(self, *others, **options):
        room = await self.ann.open(self.id, *(other.id for other in others), **options)
        for person in (self.ann, *others):
            for user in (self.id, *(other.id for other in others)):
                await person.joined(room, user)
        await until(lambda: room in self.channel._session.feed.rooms)
        return room

    async def restart(self):
        await self.stop()
        await self.start()


@pytest.fixture
async def matrix(synapse):
    front = Front(synapse.url)
    async with front.http, world_on(synapse) as world, served(front.routes()) as url:
        bench = MatrixBench(front, url, world, await world.register("bot"), await world.person("ann"))
        yield bench
        await bench.stop()
