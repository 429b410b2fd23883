"""The bot's own time from a message to its answer on Slack, beside Telegram's."""

import asyncio
import time
from statistics import median

import psutil

from tests.bench.timing import cpu_ns, scenario
from tests.channels.conftest import served
from tests.harness import OWNER
from tests.standins import slack as standin
from tests.standins.waiting import until

PEOPLE = range(OWNER, OWNER + 40)  # each in turn, so that no flood limit is met


async def one_round(platform, number):
    times = []
    for person in PEOPLE:
        await asyncio.sleep(0.25)
        sent = time.monotonic()
        platform.say(person, f"ping{number}x")
        answer = await platform.sees(person, f"pong{number}x")
        times.append((answer.at - sent) * 1000)
    return times


@scenario
async def slack(bot):
    standin.check = lambda text, blocks: None  # checking blocks is the stand-in's time
    fake, figures = standin.FakeSlack(), {}
    async with served(fake.routes()) as fake.url:
        section = {"token": standin.TOKEN, "app_token": standin.APP_TOKEN, "api_url": f"{fake.url}/slack/api"}
        section["allow"] = [f"U{person}" for person in PEOPLE]
        await bot.spawn(telegram={"allow": list(PEOPLE)}, slack=section)
        await until(lambda: fake.socket is not None)
        daemon = psutil.Process(bot.process.pid)
        for name, platform in {"Telegram, beside Slack": bot.telegram, "Slack": fake}.items():
            await one_round(platform, 1)  # makes the workspaces, and looks up the names
            before = cpu_ns(daemon)
            figures[f"{name}: message to answer, ms"] = median(await one_round(platform, 2))
            figures[f"{name}: CPU per turn, ms"] = (cpu_ns(daemon) - before) / 1e6 / len(PEOPLE)
    return figures
