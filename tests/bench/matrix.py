"""The bot's own time from a Matrix message to its answer.

It runs from the moment that the server hands over an encrypted message until the encrypted answer reaches it. That
includes the model's stand-in, which answers at once.
"""

import asyncio
import statistics
import time

import psutil

from tests.bench.timing import scenario
from tests.channels.conftest import served
from tests.standins.matrix_people import world_on
from tests.standins.synapse import Front, Synapse
from tests.test_matrix import Scene

MESSAGES = 50


class TimingFront(Front):
    heard_at = sent_at = 0.0

    async def handle(self, request):
        if "/send/" in request.path:
            self.sent_at = time.perf_counter()
        response = await super().handle(request)
        if request.path.endswith("/sync") and b'"sender":"@ann' in response.body:
            await asyncio.sleep(0.05)  # until the server and Ann's client, which shares this loop, are idle
            self.heard_at = time.perf_counter()
        return response


@scenario
async def matrix(bot):
    with Synapse() as server:
        return await measure(bot, server)


async def measure(bot, server):
    front, taken = TimingFront(server.url), []
    async with front.http, world_on(server) as world, served(front.routes()) as url:
        scene = Scene(bot, world, await world.register("bot"), await world.person("ann"))
        scene.configure(url, limits={"messages_per_minute": 1000})
        daemon = psutil.Process(bot.launch("run").pid)
        room = await scene.private_room()
        for n in range(-5, MESSAGES):
            if n == 0:
                taken, cpu = [], sum(daemon.cpu_times()[:2])
            await scene.ann.say(room, f"ping{n + 5}x")
            await scene.ann.sees(f"pong{n + 5}x")
            taken.append(1000 * (front.sent_at - front.heard_at))
            await asyncio.sleep(0.1)
        return {
            "Matrix, encrypted: message to answer, ms": statistics.median(taken),
            "Matrix, encrypted: CPU per turn, ms": 1000 * (sum(daemon.cpu_times()[:2]) - cpu) / MESSAGES,
            "Matrix, encrypted: memory, MB": daemon.memory_info().rss / 2**20,
        }
