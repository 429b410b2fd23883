"""The bot's own time from a message to its answer on Slack, beside Telegram's: python -m tests.bench_slack"""

import asyncio
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil

from tests.bench import cpu_ns
from tests.channels.conftest import served
from tests.harness import OWNER, staged
from tests.standins import slack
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


async def main():
    slack.check = lambda text, blocks: None  # checking blocks is the stand-in's time
    fake = slack.FakeSlack()
    with tempfile.TemporaryDirectory() as home:
        async with staged(Path(home)) as bot, served(fake.routes()) as fake.url:
            section = {"token": slack.TOKEN, "app_token": slack.APP_TOKEN, "api_url": f"{fake.url}/slack/api"}
            section["allow"] = [f"U{person}" for person in PEOPLE]
            await bot.spawn(telegram={"allow": list(PEOPLE)}, slack=section)
            await until(lambda: fake.socket is not None)
            daemon = psutil.Process(bot.process.pid)
            for name, platform in {"Telegram": bot.telegram, "Slack": fake}.items():
                await one_round(platform, 1)  # makes the workspaces, and looks up the names
                before = cpu_ns(daemon)
                times = await one_round(platform, 2)
                cpu = (cpu_ns(daemon) - before) / 1e6 / len(times)
                print(f"{name}: median {median(times):.1f} ms, least {min(times):.1f} ms, CPU {cpu:.1f} ms")


if __name__ == "__main__":
    asyncio.run(main())
