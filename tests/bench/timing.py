"""What the scenarios share, here and in tests.compare."""

import asyncio
import contextlib
import ctypes
import os
import re
import resource
import sys
import time
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import NamedTuple

import psutil

from tests.harness import OWNER
from tests.standins.claude import pong, use
from tests.standins.waiting import until

PEOPLE = list(range(OWNER, OWNER + 2100))
PROSE = " The **second** machine needed a newer compiler, and `make test` then passed on both of them."
NO_LIMITS = {"daily_usd": 10**6, "messages_per_minute": 10**6}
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

PIDFD_OPEN = 434  # on every processor; portable builds of Python have no `os.pidfd_open`


def scenario(function):
    SCENARIOS[function.__name__] = function


async def start(bot, first=PEOPLE[-1], **settings):
    await bot.spawn(telegram={"allow": PEOPLE}, limits=NO_LIMITS, **settings)
    await ask(bot, first, 0)
    await asyncio.sleep(0.5)
    return psutil.Process(bot.process.pid)


async def ask(bot, chat, n, more=""):
    """Milliseconds from a message to its lasting answer."""
    sent = time.monotonic()
    bot.say(f"ping{n}x{more}", chat)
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
        return next((s.at for s in bot.telegram.shown[chat][-3:] if f"pong{first}x" in s.text), None)

    await until(lambda: all(map(answered, chats)), 300, every=0.2)
    return max(map(answered, chats)) - sent


class Stop(NamedTuple):
    sent: float
    ms: float  # until the command was dead


async def stop_time(bot, chat, seconds):
    """Send /stop to a chat that runs `sleep SECONDS`."""
    (process,) = await bot.running("sleep", seconds)
    await asyncio.sleep(0.1)
    ended, handle = asyncio.Event(), ctypes.CDLL(None).syscall(PIDFD_OPEN, process.pid, 0)
    asyncio.get_running_loop().add_reader(handle, ended.set)
    sent = time.monotonic()
    bot.say("/stop", chat)
    await asyncio.wait_for(ended.wait(), 30)
    taken = time.monotonic() - sent
    asyncio.get_running_loop().remove_reader(handle)
    os.close(handle)
    return Stop(sent, taken * 1000)


def cpu_ns(daemon):
    return sum(int(file.read_text().split()[0]) for file in Path(f"/proc/{daemon.pid}/task").glob("*/schedstat"))


def sleeper(request, otherwise=pong):
    return (
        use("shell", command=f"sleep {found[1]}")
        if (found := re.search(r"sleep(\d+)", request.news))
        else otherwise(request)
    )


async def run_time(bot, *arguments):
    """Seconds that `agentbot ARGUMENTS` takes."""
    began = time.monotonic()
    assert await asyncio.to_thread(bot.launch(*arguments, stdout=DEVNULL).wait) == 0, bot.log[-2000:]
    return time.monotonic() - began


def open_terminal(bot):
    """It has no flood limit, so it suits whatever takes many turns in one chat."""
    return bot.launch("chat", stdin=PIPE, stdout=PIPE)


async def type_in(terminal, text, answer="pong"):
    """Milliseconds from a line to its answer, in `agentbot chat` on pipes."""

    def round_trip():
        began = time.monotonic()
        terminal.stdin.write(f"{text}\n".encode())
        terminal.stdin.flush()
        while answer not in (line := terminal.stdout.readline().decode()):
            assert line, "the terminal has ended"
        return (time.monotonic() - began) * 1000

    return await asyncio.to_thread(round_trip)


def allow_many_files():
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)


def rounded(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
