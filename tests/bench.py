"""Time the real daemon from outside, against the stand-ins: python -m tests.bench [SCENARIO ...]

The model is scripted and answers at once unless a scenario says otherwise, so each time is the bot's own.
"""

import asyncio
import contextlib
import io
import itertools
import os
import random
import re
import resource
import signal
import socket
import sys
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles
from subprocess import PIPE

import aiohttp
import psutil
from PIL import Image

from agentbot.store import transcript
from agentbot.store.database import Tx
from agentbot.store.sqlite import SqliteConnection
from tests import bench_page
from tests import hostile_guest as guest
from tests.cluster import Cluster
from tests.harness import OWNER, staged
from tests.standins.claude import Reply, pong, use
from tests.standins.postgres import PostgresServer
from tests.standins.waiting import until
from tests.web.owner import Visitor, get_link

PEOPLE = list(range(OWNER, OWNER + 2100))
PROSE = " The **second** machine needed a newer compiler, and `make test` then passed on both of them."
SCENARIOS = {}

# In a process of its own, so that the stand-ins' work is not taken for the daemon's.
PROBE = """
import select, socket, sys, time
link, worst = socket.create_connection(("127.0.0.1", int(sys.argv[1]))), 0
print(flush=True)
while not select.select([sys.stdin], [], [], 0.003)[0]:
    began = time.monotonic()
    link.sendall(b"GET /healthz HTTP/1.1\\r\\nHost: x\\r\\n\\r\\n")
    while not link.recv(4096).endswith(b"}"):
        pass
    worst = max(worst, time.monotonic() - began)
print(worst * 1000)
"""


def scenario(function):
    SCENARIOS[function.__name__] = function


async def start(bot, **settings):
    await bot.spawn(telegram={"allow": PEOPLE}, limits={"daily_usd": 10**6, "messages_per_minute": 10**6}, **settings)
    await ask(bot, PEOPLE[-1], 0)
    await asyncio.sleep(0.5)
    return psutil.Process(bot.process.pid)


async def ask(bot, chat, n):
    """Milliseconds from a message to its lasting answer."""
    sent = time.monotonic()
    bot.say(f"ping{n}x", chat)
    return ((await bot.sees(f"pong{n}x", chat)).at - sent) * 1000


async def times(measure, cases, pause=0.05):
    results = []
    for case in cases:
        await asyncio.sleep(pause)
        results.append(await measure(case))
    return results


@contextlib.asynccontextmanager
async def stalls(bot, figures, name):
    """Record the longest that the daemon takes to answer /healthz, which is how long its event loop stalled."""
    port = re.findall(r"listening on http://127.0.0.1:(\d+)", bot.log)[-1]
    probe = await asyncio.create_subprocess_exec(sys.executable, "-c", PROBE, port, stdin=PIPE, stdout=PIPE)
    await probe.stdout.readline()
    yield
    figures[f"longest stall, {name}, ms"] = float((await probe.communicate(b"\n"))[0])


async def crowd(bot, chats, first=1):
    """Seconds until each of these chats, all writing at once, has its answer."""
    sent = time.monotonic()
    for chat in chats:
        bot.say(f"ping{first}x", chat)

    def answered(chat):
        return next((s.at for s in bot.telegram.shown[chat][-3:] if s.text == f"pong{first}x"), None)

    await until(lambda: all(map(answered, chats)), 300, every=0.2)
    return max(map(answered, chats)) - sent


async def stop_time(bot, chat, seconds):
    """Milliseconds from /stop until the chat's `sleep` is dead."""
    (process,) = await bot.running("sleep", seconds)
    await asyncio.sleep(0.1)
    ended, handle = asyncio.Event(), os.pidfd_open(process.pid)
    asyncio.get_running_loop().add_reader(handle, ended.set)
    sent = time.monotonic()
    bot.say("/stop", chat)
    await ended.wait()
    taken = time.monotonic() - sent
    asyncio.get_running_loop().remove_reader(handle)
    os.close(handle)
    return taken * 1000


def cpu_ns(daemon):
    return sum(int(file.read_text().split()[0]) for file in Path(f"/proc/{daemon.pid}/task").glob("*/schedstat"))


def sleeper(request, otherwise=pong):
    return (
        use("shell", command=f"sleep {found[1]}")
        if (found := re.search(r"sleep(\d+)", request.news))
        else otherwise(request)
    )


@scenario
async def turns(bot):
    daemon = await start(bot, channels=["telegram", "discord"], discord={"allow": PEOPLE})
    figures = {"message to answer on Telegram, ms": median(await times(lambda chat: ask(bot, chat, 1), PEOPLE[:40]))}

    async def on_discord(chat):
        sent = time.monotonic()
        await bot.discord.say(chat, "ping1x")
        return ((await bot.discord.sees(chat, "pong1x")).at - sent) * 1000

    figures["message to answer on Discord, ms"] = median(await times(on_discord, PEOPLE[:40]))
    return figures | {"memory with both platforms, MB": daemon.memory_info().rss / 2**20}


@scenario
async def commands(bot):
    await start(bot)
    bot.claude.script(*(use("shell", command=f"echo {n}") for n in range(60)), Reply("pong1x"))
    await ask(bot, OWNER, 1)
    steps = bot.claude.requests[1:]
    figures = {"shell step, ms": median(b.at - a.answered_at for a, b in itertools.pairwise(steps)) * 1000}
    bot.claude.brain = sleeper

    async def steer(chat):
        bot.say(f"sleep{chat}", chat)
        await bot.running("sleep", str(chat))
        await asyncio.sleep(0.2)
        return await ask(bot, chat, 2), await stop_time(bot, chat, str(chat))

    answers, stops = zip(*await times(steer, PEOPLE[1:16]), strict=True)
    return figures | {"answer during a command, ms": median(answers), "/stop to command dead, ms": median(stops)}


@scenario
async def terminal(bot):
    bot.configure(channels=[])
    chat = bot.launch("chat", "--config", "config.yaml", stdin=PIPE, stdout=PIPE)

    def round_trip(n):
        began = time.monotonic()
        chat.stdin.write(b"ping%dx\n" % n)
        chat.stdin.flush()
        while b"pong" not in chat.stdout.readline():
            pass
        return (time.monotonic() - began) * 1000

    return {
        "message to answer in the terminal, ms": median(
            await times(lambda n: asyncio.to_thread(round_trip, n), range(40))
        )
    }


@scenario
async def job_server(bot):
    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"http://127.0.0.1:{(port := free.getsockname()[1])}/jobs"
    bot.configure(channels=[])
    bot.launch(
        "serve-jobs", "--config", "config.yaml", "--port", str(port), env={"AGENTBOT_JOBS_TOKEN": "made-up-" * 4}
    )
    await until(lambda: str(port) in bot.log)
    async with aiohttp.ClientSession(headers={"Authorization": "Bearer " + "made-up-" * 4}) as http:

        async def job(n):
            began = time.monotonic()
            created = await (
                await http.post(url, json={"command": "echo hi"}, headers={"Idempotency-Key": str(n)})
            ).json()
            while (await (await http.get(f"{url}/{created['job_id']}")).json())["status"] != "done":
                await asyncio.sleep(0.001)
            return (time.monotonic() - began) * 1000

        return {"serve-jobs, create to done, ms": median(await times(job, range(40)))}


@scenario
async def many_chats(bot):
    daemon, figures = await start(bot), {}
    bot.claude.brain = lambda request: Reply(pong(request).text, wait=1)
    for n, count in enumerate((200, 2000), 1):
        cpu = sum(daemon.cpu_times()[:2])
        figures[f"{count} chats: last answer, s"] = await crowd(bot, PEOPLE[:count], n)
        figures[f"{count} chats: CPU per turn, ms"] = (sum(daemon.cpu_times()[:2]) - cpu) * 1000 / count
        figures[f"{count} chats: memory, MB"] = daemon.memory_info().rss / 2**20
    return figures


@scenario
async def long_chat(bot):
    """In the terminal, which has no flood limit, and with compaction off."""
    bot.configure(channels=[], model={"compact_at": 10**9}, limits={"daily_usd": 10**6, "messages_per_minute": 10**6})
    bot.claude.brain = lambda request: bot.claude.requests.clear() or Reply(pong(request).text + PROSE * 3)
    chat, figures, taken = bot.launch("chat", "--config", "config.yaml", stdin=PIPE, stdout=PIPE), {}, []
    daemon = psutil.Process(chat.pid)

    def talk(turns):
        for n in turns:
            began = time.monotonic()
            chat.stdin.write(f"ping{n}x{PROSE}\n".encode())
            chat.stdin.flush()
            while b"pong" not in chat.stdout.readline():
                pass
            taken.append((time.monotonic() - began) * 1000)

    for last in (150, 1500):
        await asyncio.to_thread(talk, range(len(taken), last))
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
        return await stop_time(bot, chat, str(chat))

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
async def hooks(bot):
    secret = "made-up-hook-secret-0000"
    await start(bot, hooks={f"h{chat}": {"secret": secret, "chat": f"telegram:{chat}"} for chat in PEOPLE[:40]})
    await crowd(bot, PEOPLE[:40])
    url = re.findall(r"listening on (http://\S+)", bot.log)[-1]
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {secret}"}) as http:

        async def post(chat):
            sent = time.monotonic()
            (await http.post(f"{url}/hooks/h{chat}", json={"alert": f"down{chat}", "more": PROSE * 50})).release()
            return ((await bot.told(f"down{chat}")).at - sent) * 1000

        return {"hook to the model's request, ms": median(await times(post, PEOPLE[:40]))}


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
async def page(bot):
    bot.configure(telegram={"allow": PEOPLE}, limits={"daily_usd": 10**6, "messages_per_minute": 10**6})
    await bot.spawn()
    await ask(bot, OWNER, 1)
    await bot.kill(signal.SIGTERM)
    with contextlib.closing(SqliteConnection(bot.data / "agentbot.db")) as connection:
        connection.begin()
        bench_page.fill(Tx(connection), PEOPLE)
        connection.commit([])
    await bot.spawn()
    bot.claude.brain = sleeper
    for chat in PEOPLE[400:410]:
        bot.say(f"sleep{chat}", chat)
        await bot.running("sleep", str(chat))
    figures = {"page closed: message to answer, ms": median(await times(lambda c: ask(bot, c, 1), PEOPLE[500:540]))}
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as http:
        owner = await Visitor.signed_in(http, await get_link(bot))

        async def view(path):
            began = time.monotonic()
            await owner.get(path)
            return (time.monotonic() - began) * 1000

        for name, path in bench_page.screens().items():
            figures[f"page, a million messages: {name}, ms"] = median(await times(view, [path] * 9))
        watching = asyncio.create_task(times(view, itertools.repeat(""), pause=0.2))  # as ten open tabs do
        taken = await times(lambda chat: ask(bot, chat, 1), PEOPLE[540:580])
        watching.cancel()
    return figures | {"page open ten times: message to answer, ms": median(taken)}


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
            stops += [await stop_time(bot, chat, str(n))] * far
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


async def measure(name):
    with tempfile.TemporaryDirectory() as home:
        async with staged(Path(home)) as bot:
            bot.claude.signs = False
            return await SCENARIOS[name](bot)


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(SCENARIOS):
        sys.exit(f"no scenario {', '.join(unknown)}; there are: {' '.join(SCENARIOS)}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for name in sys.argv[1:] or SCENARIOS:
        for figure, value in asyncio.run(measure(name)).items():
            print(f"| {figure} | {value:,.0f} |" if value >= 100 else f"| {figure} | {value:.3g} |", flush=True)
