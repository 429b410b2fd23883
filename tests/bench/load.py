"""Many chats, large inputs and long runs."""

import asyncio
import contextlib
import io
import os
import random
import re
import signal
import time
from pathlib import Path
from statistics import median, quantiles

import psutil
from PIL import Image

from agentbot.store import transcript
from agentbot.store.database import Tx
from agentbot.store.sqlite import SqliteConnection
from tests.bench import hostile_guest as guest
from tests.bench.timing import (
    NO_LIMITS,
    PEOPLE,
    PROSE,
    ask,
    cpu_ns,
    crowd,
    open_terminal,
    scenario,
    sleeper,
    stalls,
    start,
    stop_time,
    times,
    type_in,
)
from tests.cluster import Cluster
from tests.harness import OWNER
from tests.standins.claude import Reply, pong, use
from tests.standins.postgres import PostgresServer
from tests.standins.waiting import until


@scenario
async def many_chats(bot):
    daemon = await start(bot)
    bot.claude.brain = lambda request: Reply(pong(request).text, wait=1)
    cpu = sum(daemon.cpu_times()[:2])
    return {
        "2,000 chats: last answer, s": await crowd(bot, PEOPLE[:2000]),
        "2,000 chats: CPU per turn, ms": (sum(daemon.cpu_times()[:2]) - cpu) * 1000 / 2000,
        "2,000 chats: memory, MB": daemon.memory_info().rss / 2**20,
    }


@scenario
async def long_chat(bot):
    """With compaction off."""
    bot.configure(channels=[], model={"compact_at": 10**9}, limits=NO_LIMITS)
    bot.claude.brain = lambda request: bot.claude.requests.clear() or Reply(pong(request).text + PROSE * 3)
    chat, figures, taken = open_terminal(bot), {}, []
    daemon = psutil.Process(chat.pid)

    for last in (150, 1500):
        taken += await times(lambda n: type_in(chat, f"ping{n}x{PROSE}"), range(len(taken), last), pause=0)
        figures[f"message to answer at turn {last}, ms"] = median(taken[-20:])
        figures[f"memory at turn {last}, MB"] = daemon.memory_info().rss / 2**20
    return figures


@scenario
async def stop_under_load(bot):
    await start(bot)
    bot.claude.brain = lambda request: sleeper(request, lambda _: Reply("word " * 2000, pace=0.05))
    for chat in PEOPLE[:200]:
        bot.say("essay", chat)
    await asyncio.sleep(3)

    async def stop(chat):
        bot.say(f"sleep{chat}", chat)
        return (await stop_time(bot, chat, str(chat))).ms

    return {
        "/stop while 200 chats stream, 99th percentile, ms": quantiles(await times(stop, PEOPLE[200:300]), n=100)[98]
    }


@scenario
async def large_inputs(bot):
    await start(bot, jobs={"max_output_mb": 2000, "max_running": 200})
    figures = {}
    async with stalls(bot, figures, "100 KB streamed answer"):
        bot.claude.script(Reply("".join(f"{n}.{PROSE}\n" for n in range(1050)), pace=0.0001))
        bot.say("book", PEOPLE[1])
        await until(lambda: bot.telegram.uploads, 120)
    Image.frombytes("RGB", (2600, 2600), os.urandom(2600 * 2600 * 3)).save(picture := io.BytesIO(), "PNG")
    async with stalls(bot, figures, "20 MB picture"):
        await bot.ask(None, PEOPLE[2], document=bot.telegram.file(picture.getvalue(), file_name="noise.png"))
        assert bot.claude.requests[-1].news_blocks[-1]["type"] == "image"
    async with stalls(bot, figures, "1 GB job log paged at its end"):
        await bot.result_of(
            "start_job", command="yes a line of the log | head -c 1G; echo the end", idempotency_key="k"
        )
        job = (await bot.told("job_completed")).job_id
        await asyncio.sleep(0.2)
        assert "the end" in await bot.result_of("get_job_result", job_id=job, cursor=-8000)
    async with stalls(bot, figures, "200 jobs at once"):
        calls = [("start_job", {"command": "sleep 3; echo done", "idempotency_key": str(n)}) for n in range(200)]
        before = len(bot.claude.requests)
        bot.claude.script(Reply(tools=calls))
        bot.say("go", PEOPLE[3])
        await until(
            lambda: sum(r.news.count("status=done") for r in bot.claude.requests[before:]) == 200, 120, every=0.2
        )
    return figures


@scenario
async def hostile_guest(bot):
    """The stand-ins share this process with the clock, so their own work on the guest's files is counted too."""
    files = guest.make_files()
    await bot.spawn(telegram={"allow": PEOPLE}, limits={"daily_usd": 10**6}, **guest.SETTINGS)
    await ask(bot, PEOPLE[-1], 0)
    daemon, taken, bot.claude.brain = psutil.Process(bot.process.pid), [], guest.brain
    before, abuse = daemon.memory_info().rss, asyncio.create_task(guest.misbehave(bot, files))
    while not abuse.done():
        taken += await times(lambda chat: ask(bot, chat, 1), [PEOPLE[len(taken)]])
    await abuse
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{daemon.pid}/status").read_text())[1]) * 1024
    assert all(any(f"wants {name}" in request.news for request in bot.claude.requests) for name in guest.CALLS)
    return {
        "beside a hostile guest: answer, median, ms": median(taken),
        "beside a hostile guest: answer, 99th percentile, ms": quantiles(taken, n=100)[98],
        "beside a hostile guest: the daemon's growth at its peak, MB": (peak - before) / 2**20,
    }


@scenario
async def quiet_watches(bot):
    daemon = await start(bot)
    watch = {"command": "touch log; tail -F log | grep --line-buffered ERROR", "notify": True}
    watches = Reply(tools=[("start_job", watch | {"idempotency_key": str(n)}) for n in range(5)])
    bot.claude.brain = lambda request: watches if "ping1x" in request.news else Reply("pong1x")
    await crowd(bot, PEOPLE[:40])
    await until(lambda: len(bot.commands("tail", "-F", "log")) == 200, 120, every=1)
    await asyncio.sleep(150)  # a supervisor looks at an idle command ever more rarely
    ours = [daemon, *(each for each in daemon.children(recursive=True) if "python" in each.name())]
    before = sum(map(cpu_ns, ours))
    await asyncio.sleep(60)
    share, sent = (sum(map(cpu_ns, ours)) - before) / 60e9 * 100, time.monotonic()
    figures = {"200 quiet watches: CPU of the daemon and the supervisors, %": share}
    (bot.workspace / "log").write_text("ERROR 42\n")
    return figures | {"a watched line to the model's request, ms": ((await bot.told("ERROR 42")).at - sent) * 1000}


@scenario
async def large_database(bot):
    await start(bot)
    await ask(bot, OWNER, 1)
    await bot.kill(signal.SIGTERM)
    with contextlib.closing(SqliteConnection(bot.data / "agentbot.db")) as connection:
        connection.begin()
        tx, chance = Tx(connection), random.Random(1)
        words = [f"{chance.getrandbits(24):x}" for _ in range(50_000)]
        for n in range(1_000_000):
            transcript.add(tx, 2, f"telegram:{OWNER}", "User", n, " ".join(chance.choices(words, k=12)))
        while tx.value("PRAGMA page_count") * tx.value("PRAGMA page_size") < 2**30:  # old segments fill it up
            connection.raw.executemany("INSERT INTO history (segment, message) VALUES (0, ?)", [(PROSE * 20,)] * 10_000)
        connection.commit([])
    began, figures = time.monotonic(), {}
    await bot.spawn()
    await ask(bot, OWNER, 2)
    figures["start to first answer on a 1 GB database, s"] = time.monotonic() - began
    async with stalls(bot, figures, "search over a million messages"):
        assert words[7] in await bot.result_of("search_history", words=words[7])
    asked, answered = bot.claude.requests[-2:]
    return figures | {"search over a million messages, ms": (answered.at - asked.answered_at) * 1000}


@scenario
async def quiet_after_traffic(bot):
    """An hour of one message a second, every tenth with a command, as fast as the flood limits allow."""
    daemon = await start(bot)
    shell = use("shell", command="echo hi")
    bot.claude.brain = lambda r: (
        shell
        if not r.results and random.random() < 0.1
        else Reply("pong" + re.findall(r"ping(\d+x)", r.everything)[-1])
    )
    figures = {}
    for name, rounds in (("after 200 messages", range(1, 2)), ("after 3,600 more", range(2, 20))):
        for n in rounds:
            await crowd(bot, PEOPLE[:200], n)
            bot.claude.requests.clear()
        await asyncio.sleep(130)  # idle connections close within two minutes
        figures[f"quiet {name}: memory, MB"] = daemon.memory_info().rss / 2**20
        figures[f"quiet {name}: file descriptors"] = daemon.num_fds()

    before = cpu_ns(daemon)
    await asyncio.sleep(60)
    return figures | {"idle CPU, %": (cpu_ns(daemon) - before) / 60e9 * 100}


@scenario
async def cluster(bot):
    with PostgresServer() as server:
        nodes = await Cluster(bot, server.new_database()).start()
        await asyncio.sleep(4)
        bot.claude.brain = sleeper
        figures = {"cluster: message to answer, ms": median(await times(lambda chat: ask(bot, chat, 0), nodes.people))}
        stops = []
        for n, chat in enumerate(nodes.people * 3, 500):
            bot.say(f"sleep{n}", chat)
            far = await nodes.owner_of(chat) is not await nodes.holder("channel:telegram")
            stops += [(await stop_time(bot, chat, str(n))).ms] * far
        figures["cluster: /stop across nodes, median, ms"], figures["cluster: /stop across nodes, worst, ms"] = (
            median(stops),
            max(stops),
        )
        for name, number in (("kill", signal.SIGKILL), ("freeze", signal.SIGSTOP)):
            takeovers = []
            for n in range(number * 10, number * 10 + 3):
                await asyncio.sleep(4 + random.random())
                (node := await nodes.holder("channel:telegram")).send_signal(number)
                takeovers.append(await ask(bot, OWNER, n) / 1000)
                await nodes.replace(node)
            figures[f"cluster: answer after a {name}, worst of 3, s"] = max(takeovers)
        await bot.close()
    return figures
