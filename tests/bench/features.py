"""Commands whose work grows with what is stored, each at a usual size and at ten times that."""

import asyncio
import time
from statistics import median

from tests.bench.timing import (
    NO_LIMITS,
    PEOPLE,
    PROSE,
    open_terminal,
    run_time,
    scenario,
    stalls,
    start,
    times,
    type_in,
)
from tests.cli import homes
from tests.harness import OWNER
from tests.standins.claude import Reply, pong


def skills(count):
    text = "---\nname: skill-{n}\ndescription: Use it for case {n}.{prose}\n---\n{body}"
    return {f"skills/skill-{n}/SKILL.md": text.format(n=n, prose=PROSE, body=PROSE * 50) for n in range(count)}


@scenario
async def undo_and_resume(bot):
    """With compaction off."""
    bot.configure(channels=[], model={"compact_at": 10**9}, limits=NO_LIMITS)
    bot.claude.brain = lambda request: bot.claude.requests.clear() or Reply(pong(request).text + PROSE * 3)
    chat, figures = open_terminal(bot), {}
    round_trip = {
        "/undo": "Took back",
        "ping1x": "pong",
        "/new": "Started afresh",
        "/resume 1": "Resumed",
        "ping2x": "pong",
    }
    names = ["`/undo`", "the answer after `/undo`", "`/new`", "`/resume`", "the answer after `/resume`"]
    for turns in (150, 1500):
        await times(lambda n: type_in(chat, f"ping{n}x{PROSE}"), range(turns), pause=0)
        rounds = [await times(lambda step: type_in(chat, *step), round_trip.items()) for _ in range(5)]
        for name, *taken in zip(names, *rounds, strict=True):
            figures[f"at turn {turns:,}: {name}, ms"] = median(taken)
        await type_in(chat, "/new", round_trip["/new"])
    return figures


@scenario
async def reload(bot):
    await start(bot)
    figures = {}

    async def change(people, n):
        hooks = {f"h{id}": {"secret": f"made-up-hook-secret-{id}", "chat": f"telegram:{id}"} for id in people[::10]}
        chats = {f"telegram:{id}": {"prompt": f"Be brief, {n}."} for id in people[::10]}
        await asyncio.to_thread(bot.configure, telegram={"allow": people}, hooks=hooks, chats=chats)
        began = time.monotonic()
        reply = await bot.ask("/reload")
        assert "Reloaded" in reply.text, reply.text
        return (reply.at - began) * 1000

    for count in (200, 2000):
        name = f"`/reload` with {count:,} people, {count // 10} hooks and {count // 10} chats' options"
        async with stalls(bot, figures, name):
            taken = await times(lambda n, count=count: change(PEOPLE[:count], n), range(5), pause=1.1)
        figures[f"{name}, ms"] = median(taken)
    return figures


@scenario
async def skill_command(bot):
    bot.configure(channels=[], limits=NO_LIMITS)
    chat, figures = open_terminal(bot), {}
    await type_in(chat, "ping0x")
    for count in (15, 150):
        homes.write(bot.data / "persona", skills(count))
        await asyncio.sleep(2.5)  # for two seconds a new file is read again with each message
        for name, line in {"a message": "ping1x", "a skill as a command": "/skill-12 ping1x"}.items():
            taken = await times(lambda line: type_in(chat, line), [line] * 15)
            figures[f"among {count} skills: {name} to its answer, ms"] = median(taken)
    return figures


@scenario
async def import_home(bot):
    figures = {}
    for count in (15, 150):
        bot.configure(data_dir=f"data-{count}")
        jobs = [homes.nanobot_job(f"job{n}", kind="cron", expr=f"{n % 60} 7 * * *") for n in range(count)]
        home = homes.nanobot(bot.home / f"nanobot-{count}", jobs)
        notes = {f"memory/note-{n}.md": PROSE * 50 for n in range(count * 20)}
        history = f'{{"cursor": 1, "timestamp": "2026-05-02 10:00", "content": "{PROSE * 5}"}}\n' * count * 100
        homes.write(home / "workspace", skills(count) | notes | {"memory/history.jsonl": history})
        name = f"`import` of {count} skills and schedules, {len(notes):,} notes and {count * 100:,} lines of history, s"
        figures[name] = await run_time(bot, "import", home, "--yes", "--owner", f"telegram:{OWNER}")
    return figures
