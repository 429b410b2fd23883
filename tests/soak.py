"""Kill the real daemon at random moments under traffic, and count what was lost: python -m tests.soak [KILLS] [SEED]"""

import asyncio
import contextlib
import shutil
import sys
import tempfile
import time
from pathlib import Path

from agentbot.dispatch.strikes import CALM_S
from tests.harness import staged
from tests.soak_strands import STRANDS, Hook, numbers
from tests.standins.claude import Reply
from tests.standins.waiting import until
from tests.traffic import Traffic

PEOPLE = list(range(1001, 1011))
# The real daemon, but that every pause lets the prompt cache expire, and no batch is gathered for minutes.
HURRIED = """
import runpy, time, types
from agentbot.agent import context, hook_posts
from agentbot.jobs import watch
context.time = types.SimpleNamespace(time=lambda: time.time() * 100_000)
hook_posts.LONGEST_GAP_S = watch.LONGEST_GAP_S = 1
runpy.run_module("agentbot", run_name="__main__")
"""


def share_the_model(bot, strands):
    """A request goes to the strand whose words are in it, or else to the ordinary traffic."""
    ordinary = bot.claude.brain

    def brain(request):
        text, is_summary = request.everything, "You keep the summary" in request.system
        if strand := next((each for each in strands if numbers(each.word, text)), None):
            return strand.summary(request) if is_summary else strand.brain(request)
        return Reply("They played ping-pong.") if is_summary else ordinary(request)

    bot.claude.brain = brain


async def soak(bot, kills, seed):
    def launch():
        bot.discord.socket = None
        bot.process = bot.launch("run", "--config", "config.yaml", program=["-c", HURRIED])

    async def talk():
        while True:
            await traffic.send()
            await asyncio.sleep(traffic.random.expovariate(10))

    traffic = Traffic(bot, [(platform, person) for platform in (bot.telegram, bot.discord) for person in PEOPLE], seed)
    strands = [kind(bot, person) for person, kind in enumerate(STRANDS, PEOPLE[-1] + 1)]
    share_the_model(bot, strands)
    everyone = PEOPLE + [strand.person for strand in strands]
    platforms = {"telegram": {"allow": PEOPLE}, "discord": {"allow": everyone}}
    hooks = {strand.word: strand.config() for strand in strands if isinstance(strand, Hook)}
    limits = {"daily_usd": 10**6, "waiting_messages": 10**6}  # the usual ones would pause it, and refuse a backlog
    bot.configure(channels=list(platforms), limits=limits, hooks=hooks, **platforms)
    began = time.monotonic()
    launch()
    await until(lambda: bot.discord.socket, 90)
    for person in everyone:  # Discord lets a bot catch up only in the private chats that it knows of
        await bot.discord.say(person, "hello")
    await asyncio.gather(*(bot.discord.sees(person, "Noted.", 60) for person in everyone))
    start_up = time.monotonic() - began
    await asyncio.gather(*(strand.begin() for strand in strands))

    talking, running = asyncio.create_task(talk()), asyncio.gather(*(strand.run() for strand in strands))
    for kill in range(1, kills + 1):
        if kill % 25 == 0:  # work that has met many kills waits for a calm, and would else sit the soak out
            await asyncio.sleep(start_up + CALM_S + 5)
        elif traffic.random.random() < 0.3:
            await asyncio.sleep(traffic.random.uniform(0, start_up))
        else:
            await until(lambda: bot.discord.socket, 90)
            await asyncio.sleep(traffic.random.uniform(0, 4))
        await bot.kill()
        launch()
    talking.cancel()
    for strand in strands:
        strand.is_ending = True
    await asyncio.wait_for(running, 90)
    with contextlib.suppress(AssertionError):  # the report names what is missing
        await until(lambda: not any(each.unanswered() for each in [traffic, *strands]), 90, every=0.5)
    with contextlib.suppress(AssertionError):
        await asyncio.gather(*(strand.end() for strand in strands))
    await asyncio.sleep(3)
    print(f"{kills} kills in {time.monotonic() - began:.0f} s")
    return report(bot, traffic, strands)


def report(bot, traffic, strands):
    print(f"{traffic.sent} messages, {len(traffic.commands_run())} commands")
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
    for strand in strands:
        print(f"{type(strand).__name__}: {strand.facts()}")
        faults |= {f"{type(strand).__name__}, {name}": cases for name, cases in strand.faults().items()}
    for name, cases in faults.items():
        print(f"{name}: {len(cases)}", *cases[:3])
    return not any(faults.values())


async def main(kills=200, seed=1):
    home = Path(tempfile.mkdtemp(prefix="agentbot-soak-"))
    print(f"The log and the data are in {home}, which is kept if there is a fault.", flush=True)
    async with staged(home) as bot:
        is_sound = await soak(bot, kills, seed)
    if is_sound:
        shutil.rmtree(home)
    return is_sound


if __name__ == "__main__":
    sys.exit(not asyncio.run(main(*map(int, sys.argv[1:]))))
