"""The measurements. Each starts a fresh bot and returns named figures, of which lower is better."""

import asyncio
import contextlib
import itertools
import random
import time
from statistics import median

import psutil

from tests.bench.timing import PEOPLE, ask, crowd, stop_time, times
from tests.compare.cache import PromptCache
from tests.harness import OWNER
from tests.standins.claude import Reply, pong, use
from tests.standins.waiting import until

SENTENCE = "The nightly build passed on both machines once the older of them was given a new compiler.  "


def tokens_in(request):
    return int(request.headers["Content-Length"]) / 4


def since(began, at):
    return (at - began) * 1000


async def warm_up(bot):
    await bot.spawn()
    bot.say("ping0x", PEOPLE[-1])
    await bot.telegram.sees(PEOPLE[-1], "pong0x", 90)
    await asyncio.sleep(0.5)


async def keep_busy(bot, chat, command):
    """Have the model run a command that ends in `sleep <chat>`, and let it settle."""
    bot.claude.main = lambda request: use("shell", command=command) if is_work(request) else pong(request)
    bot.say("work1x", chat)
    await bot.running("sleep", str(chat))
    await settle()


def is_work(request):
    return "work1x" in request.news and "ping" not in request.news.partition("work1x")[2]


async def settle():
    await asyncio.sleep(1 + random.random())  # so that no bot's polling is always met at the same point


async def answer(bot):
    await warm_up(bot)
    return {"Message to answer, ms": median(await times(lambda chat: ask(bot, chat, 1), PEOPLE[:15], pause=0.2))}


async def turn_150(bot):
    await warm_up(bot)
    bot.claude.main = lambda request: Reply(f"{pong(request).text} {SENTENCE * 4}")
    bot.claude.requests.clear()

    def talk(turns, pause):
        return times(lambda n: ask(bot, OWNER, n, f" {SENTENCE}"), turns, pause)

    await talk(range(1, 31), 0.05)
    cache = PromptCache()
    bill = sum(cache.charge(request.body, now=0) for request in bot.claude.requests)
    await talk(range(31, 141), 0.05)
    taken = await talk(range(141, 151), 1.1)  # within Telegram's limit for one chat
    return {"Message to answer at turn 150, ms": median(taken), "Input bill for 30 turns with caching, tokens": bill}


async def discord(bot):
    await bot.spawn("discord")
    await asyncio.sleep(4)  # discord.py waits for more servers before it is ready

    async def ask_there(chat):
        sent = time.monotonic()
        await bot.discord.say(chat, "ping1x")
        return since(sent, (await bot.discord.sees(chat, "pong1x", 60)).at)

    _, *taken = await times(ask_there, PEOPLE[:16], pause=0.2)
    return {"Message to answer on Discord, ms": median(taken)}


async def during_command(bot):
    await warm_up(bot)

    async def interrupt(chat):
        await keep_busy(bot, chat, f"sleep {chat}")
        return await ask(bot, chat, 1)

    return {"Answer during a command, ms": median(await times(interrupt, PEOPLE[:5]))}


async def shell_step(bot):
    await warm_up(bot)
    steps = []

    def work(request):
        steps.append(request)
        return use("shell", command=f"echo step{len(steps)}x") if len(steps) <= 30 else Reply("pong1x")

    bot.claude.main = work
    await ask(bot, OWNER, 1)
    assert all(f"step{n}x" in steps[n].news for n in range(1, 31)), "a command did not run"
    gaps = (since(before.answered_at, after.at) for before, after in itertools.pairwise(steps[:31]))
    return {"One shell step in a run of 30, ms": median(gaps)}


async def stop(bot):
    """Each command leaves a detached child. The last ignores SIGTERM, and is not timed."""
    await warm_up(bot)
    deaths, replies, left = [], [], 0
    for chat, trap in zip(PEOPLE, ["", "", "", 'trap "" TERM;'], strict=False):
        await keep_busy(bot, chat, f"sh -c '{trap} (setsid sleep {chat}0 >/dev/null 2>&1 &); sleep {chat}; true'")
        if trap:
            bot.say("/stop", chat)
        else:
            stopped = await stop_time(bot, chat, str(chat))
            deaths.append(stopped.ms)
            shown = bot.telegram.shown[chat]
            reply = await until(lambda shown=shown, at=stopped.sent: next((s for s in shown if s.at > at), None))
            replies.append(since(stopped.sent, reply.at))
        await asyncio.sleep(2)
        left += len(bot.commands("sleep", str(chat)) + bot.commands("sleep", f"{chat}0"))
    bot.claude.main = lambda request: Reply("word " * 600, pace=0.05)

    async def cut_off(chat):
        bot.say(words := f"essay{chat}", chat)
        request = await until(lambda: next((r for r in bot.claude.requests if r.tools and words in r.news), None))
        await settle()
        sent = time.monotonic()
        bot.say("/stop", chat)
        return since(sent, await until(lambda: request.hung_up_at))

    return {
        "`/stop` to command dead, ms": median(deaths),
        "`/stop` to its reply, ms": median(replies),
        "`/stop` to model hung up, ms": median(await times(cut_off, PEOPLE[4:7])),
        "Processes left by 4 stops": left,
    }


async def crash(bot):
    """Ten answers are under way, and five more messages arrive while it is down."""
    await warm_up(bot)
    bot.claude.main = lambda request: Reply(wait=60)
    for chat in PEOPLE[:10]:
        bot.say("ping1x", chat)
    await until(lambda: sum(bool(r.tools) and "ping1x" in r.news for r in bot.claude.requests) >= 10, 60)
    await asyncio.sleep(1)
    await bot.kill()
    bot.claude.main = pong
    for chat in PEOPLE[10:15]:
        bot.say("ping1x", chat)
    await bot.spawn()

    def unanswered():
        return sum("pong1x" not in "".join(bot.telegram.screen(chat)) for chat in PEOPLE[:15])

    with contextlib.suppress(AssertionError):
        await until(lambda: not unanswered(), 50)  # a bot that is slow to resume has lost nothing
    return {"Unanswered of 15 after SIGKILL": unanswered()}


async def many_chats(bot):
    await warm_up(bot)
    bot.claude.main = lambda request: Reply(pong(request).text, wait=1)
    daemon = psutil.Process(bot.process.pid)
    before = sum(daemon.cpu_times()[:2])
    last = await crowd(bot, PEOPLE[:200])
    return {
        "200 chats: CPU per turn, ms": since(before, sum(daemon.cpu_times()[:2])) / 200,
        "200 chats: last answer, s": last,
        "200 chats: memory, MB": bot.memory_mb(),
    }


async def start(bot):
    """Of a bot that has run before, and has its files."""
    await warm_up(bot)
    prompt = tokens_in(next(request for request in bot.claude.requests if request.tools))

    async def restart(n):
        await bot.kill()
        began = time.monotonic()
        await bot.spawn()
        await ask(bot, PEOPLE[n], 1)
        taken = time.monotonic() - began
        await asyncio.sleep(2)
        return taken

    taken = median(await times(restart, range(3)))
    return {
        "Memory after one answer, MB": bot.memory_mb(),
        "Start to first answer, s": taken,
        "First prompt, tokens of 4 characters": prompt,
    }


ROWS = {f.__name__: f for f in (answer, turn_150, discord, during_command, shell_step, stop, crash, many_chats, start)}
BEYOND_BARE = ("discord", "during_command", "stop", "crash")
