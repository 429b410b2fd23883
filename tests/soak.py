"""Kill the real daemon at random moments under traffic, and count what was lost: python -m tests.soak [KILLS]"""

import asyncio
import contextlib
import sys
import tempfile
import time
from pathlib import Path

from tests.harness import staged
from tests.standins.waiting import until
from tests.traffic import Traffic

PEOPLE = list(range(1001, 1011))


async def soak(bot, kills, seed=1):
    chats = [(platform, person) for platform in (bot.telegram, bot.discord) for person in PEOPLE]
    traffic = Traffic(bot, chats, seed)
    began = time.monotonic()
    platforms = {"telegram": {"allow": PEOPLE}, "discord": {"allow": PEOPLE}}
    await bot.spawn(channels=list(platforms), limits={"daily_usd": 10**6}, **platforms)  # the usual cap would pause it
    await until(lambda: bot.discord.socket)
    for person in PEOPLE:  # Discord lets a bot catch up only in the private chats that it knows of
        await bot.discord.say(person, "hello")
    await asyncio.gather(*(bot.discord.sees(person, "Noted.", 60) for person in PEOPLE))
    start_up = time.monotonic() - began

    async def talk():
        while True:
            await traffic.send()
            await asyncio.sleep(traffic.random.expovariate(10))

    talking = asyncio.create_task(talk())
    for _ in range(kills):
        await asyncio.sleep(traffic.random.uniform(0, start_up + 2))
        await bot.kill()
        bot.process = bot.launch("run", "--config", "config.yaml")
    talking.cancel()
    with contextlib.suppress(AssertionError):
        await until(lambda: not traffic.unanswered(), 90, every=0.5)
    await asyncio.sleep(3)
    print(f"{kills} kills, {traffic.sent} messages, {len(traffic.commands_run())} commands")
    print(f"repeated on Telegram, from a send cut off in flight: {len(traffic.answered_twice(bot.telegram))}")
    faults = {
        "unanswered": traffic.unanswered(),
        "answered twice on Discord": traffic.answered_twice(bot.discord),
        "commands run twice": traffic.run_twice(),
        "requests that the model's service rejected": bot.claude.rejected,
        "turns set aside": [line for line in bot.log.splitlines() if "set aside" in line],
        "turns that ended early": [line for line in bot.log.splitlines() if "ended early" in line],
        "tracebacks": bot.log.split("Traceback")[1:],
    }
    for name, cases in faults.items():
        print(f"{name}: {len(cases)}", *cases[:3])
    return not any(faults.values())


async def main(kills):
    with tempfile.TemporaryDirectory() as home:
        async with staged(Path(home)) as bot:
            return await soak(bot, kills)


if __name__ == "__main__":
    sys.exit(not asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 200)))
