"""What an owner reads after a year of use: on the page, on the command line and in the chat."""

import asyncio
import itertools
import signal
import time
from statistics import median

import aiohttp

from agentbot.cli.data import query
from agentbot.config.load import load
from tests.bench import year
from tests.bench.timing import NO_LIMITS, PEOPLE, ask, run_time, scenario, sleeper, start, times
from tests.harness import OWNER
from tests.web.owner import Visitor, get_link

COMMANDS = ["usage", "usage --since 52w --by schedule", "export", "export 2 --tools", "export 1", "export 1 --tools"]


@scenario
async def small_year(bot):
    return await after_a_year(bot, 100_000)


@scenario
async def large_year(bot):
    return await after_a_year(bot, 1_000_000)


async def after_a_year(bot, messages):
    """Half of the messages are in conversation 1. They reach PostgreSQL by `migrate`, which is far quicker."""
    engine, bot.base = bot.base, {}
    await start(bot, first=OWNER)
    await bot.kill(signal.SIGTERM)
    await asyncio.to_thread(query, load(bot.config), lambda tx: year.fill(tx, PEOPLE, messages // 2), writes=True)
    figures = {}
    if engine:
        bot.configure(telegram={"allow": PEOPLE}, limits=NO_LIMITS, **engine)
        figures["`agentbot migrate`, s"] = await run_time(bot, "migrate")
    figures |= await read_reports(bot, messages)
    return {f"{messages:,} messages: {name}": value for name, value in figures.items()}


async def read_reports(bot, messages):
    await bot.spawn()
    bot.claude.brain = sleeper
    for chat in PEOPLE[400:410]:
        bot.say(f"sleep{chat}", chat)
        await bot.running("sleep", str(chat))
    figures = await on_the_page(bot, year.screens(messages // 2))
    for command in ("/cost week", "/schedules all"):
        await asyncio.sleep(3)  # for the chat's flood limit
        began = time.monotonic()
        figures[f"`{command}`, ms"] = ((await bot.ask(command)).at - began) * 1000
    for command in COMMANDS:
        figures[f"`agentbot {command}`, s"] = await run_time(bot, *command.split())
    return figures


async def on_the_page(bot, screens):
    figures = {"page closed, message to answer, ms": median(await times(lambda c: ask(bot, c, 1), PEOPLE[500:540]))}
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as http:
        owner = await Visitor.signed_in(http, await get_link(bot))

        async def view(path):
            began = time.monotonic()
            await owner.get(path)
            return (time.monotonic() - began) * 1000

        for name, path in screens.items():
            figures[f"page, {name}, ms"] = median(await times(view, [path] * 9))
        watching = asyncio.create_task(times(view, itertools.repeat(""), pause=0.2))  # as ten open tabs do
        taken = await times(lambda chat: ask(bot, chat, 1), PEOPLE[540:580])
        watching.cancel()
    return figures | {"page open ten times, message to answer, ms": median(taken)}
