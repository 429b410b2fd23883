"""Three nodes, each in a network namespace, under traffic while their links are slowed, cut and healed.

As root: python -m tests.partition [--quick]. With --quick, as in the test suite, the nodes' timeouts are shorter.
"""

import asyncio
import os
import sys
import tempfile
import time
from pathlib import Path

from yarl import URL

from tests.cluster import Cluster
from tests.harness import staged
from tests.standins import network
from tests.standins.postgres import PostgresServer
from tests.standins.waiting import until
from tests.traffic import Traffic

IMPATIENT = """
import runpy
from agentbot.dispatch import handover
from agentbot.store import postgres
from channels.telegram.channel import TelegramChannel
postgres._NODE_SESSION = postgres._NODE_SESSION.replace("'8s'", "'3s'")
TelegramChannel.patience, handover.FIRST_PATIENCE_S = 3, 1
runpy.run_module("agentbot", run_name="__main__")
"""
LONGEST_WAIT_S = 180
QUICK_BURSTS = [(0.005, 3)]  # the delay each way, and the count of messages
BURSTS = [(0, 100), (0.001, 100), (0.005, 100), (0.025, 15)]


class SpreadCluster(Cluster):
    def __init__(self, bot, url, is_quick):
        super().__init__(bot, url)
        self.machines = {}  # by node
        self._options = {"program": ["-c", IMPATIENT]} if is_quick else {}

    def launch(self, name):
        machine = network.Machine(name, len(self.machines))
        node = super().launch(name, prefix=machine.prefix, **self._options)
        self.machines[node] = machine
        return node

    async def listener(self):
        return self.machines[await self.holder("channel:telegram")]


class Trial:
    def __init__(self, bot, cluster):
        self.cluster = cluster
        self.traffic = Traffic(bot, [(bot.telegram, person) for person in cluster.people], seed=1)

    async def talk(self):
        while True:
            await self.traffic.send()
            await asyncio.sleep(0.2)

    async def answers_all(self, when):
        """All that has been sent so far, and the next few."""
        mark = self.traffic.sent + 5
        await self._time(f"{when}, all is answered", lambda: min(self.waiting()) > mark)

    async def answers_something_new(self, when):
        mark = self.traffic.sent
        await self._time(f"{when}, a new message is answered", lambda: max(self.traffic.answers()) > mark)

    def waiting(self):
        return [*self.traffic.unanswered(), self.traffic.sent + 1]

    async def _time(self, what, probe):
        began = time.monotonic()
        await until(probe, LONGEST_WAIT_S, every=0.05)
        print(f"{what} after {time.monotonic() - began:.1f} s", flush=True)

    async def burst(self, count, when):
        for _ in range(count):
            await self.traffic.send()
        await self._time(f"{when}, a burst of {count} is answered", lambda: not self.traffic.unanswered())

    async def cut_from_database(self):
        """The node can still reach Telegram and the model, and must leave them alone."""
        (machine := await self.cluster.listener()).to_database.cut()
        await self.answers_all("with the listening node cut off from the database")
        assert await self.cluster.listener() is not machine
        machine.to_database.heal()
        await self.cluster.all_present()
        await self.answers_all("once it is back")

    async def cut_from_services(self):
        """The node keeps its session, so it must hand Telegram over itself. Its own turns wait for the model."""
        (machine := await self.cluster.listener()).to_services.cut()
        await self.answers_something_new("with the listening node cut off from Telegram and the model")
        assert await self.cluster.listener() is not machine
        machine.to_services.heal()
        for person in self.cluster.people:  # a turn that gave up on the model has said so, and waits for this
            self.traffic.bot.say("continue", person)
        await self.answers_all("once it is back")


async def run(bot, postgres, is_quick):
    url = URL(postgres.new_database())
    line = network.SlowLine(url.host, url.port)
    cluster = await SpreadCluster(bot, str(url.with_port(await line.listen())), is_quick).start()
    trial = Trial(bot, cluster)
    await trial.burst(15, "at the start")
    for delay_s, count in QUICK_BURSTS if is_quick else BURSTS:
        line.delay_s = delay_s
        await trial.burst(count, f"with {delay_s * 2000:g} ms added to each round trip to the database")
    assert "let go of its work" not in bot.log
    line.delay_s = 0
    traffic, talking = trial.traffic, asyncio.create_task(trial.talk())
    await trial.cut_from_database()
    await trial.cut_from_services()
    talking.cancel()
    await until(lambda: not traffic.unanswered(), LONGEST_WAIT_S, every=0.1)
    print(f"{traffic.sent} messages, {len(traffic.commands_run())} commands")
    print(f"repeated on Telegram, from a send cut off in flight: {len(traffic.answered_twice())}")
    assert traffic.commands_run() and not traffic.run_twice() and not bot.claude.rejected
    assert all(node.poll() is None for node in cluster.nodes) and "Traceback" not in bot.log


async def main(is_quick):
    network.set_up()
    with tempfile.TemporaryDirectory() as home, PostgresServer(network.DATABASE) as postgres:
        async with staged(Path(home), network.SERVICES) as bot:
            try:
                await run(bot, postgres, is_quick)
            except BaseException:
                print(*(line for line in bot.log.splitlines() if "audit:" not in line), sep="\n")
                raise


if __name__ == "__main__":
    if "--isolated" not in sys.argv or os.getppid() != 1:
        os.execvp(network.ISOLATED[0], [*network.ISOLATED, *sys.orig_argv, "--isolated"])
    asyncio.run(main("--quick" in sys.argv))
