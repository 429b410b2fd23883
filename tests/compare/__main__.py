"""Measure agentbot beside the bare libraries, nanobot and Hermes, and print Markdown tables: python -m tests.compare"""

import argparse
import asyncio
import functools
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from tests.bench.timing import allow_many_files, rounded
from tests.compare import isolation, venvs
from tests.compare.bots import BOTS, PEERS
from tests.compare.rows import BEYOND_BARE, ROWS
from tests.compare.week import HABITS, WEEK_BOTS, week
from tests.harness import staged

TABLE_NOTES = """\
The model is scripted and answers at once, so each time is the bot's own overhead and says nothing of answer quality.
**Part of the peers' delay is deliberate batching of messages.** nanobot 0.5.0 and Hermes 0.19.0 have their defaults and
no sandbox, except that Hermes has approvals and its command scanner off. agentbot has its defaults, sandbox included.
The bare libraries are python-telegram-bot and anthropic with no storage, stop, sandbox or flood limit. With 200 chats
the model thinks for 1 s, and agentbot keeps to Telegram's 30 sends a second, which the stand-in does not enforce."""
WEEK_NOTES = """\
The week is generated from assumed habits. A token counts as 4 characters, and Sonnet costs $2 for a million input
tokens, with the prompt cache as the service documents it. Summaries are included. Only the wall clock is moved on, so
nanobot runs without its heartbeat and dreams, and looks for idle chats each second."""


def read_options():
    parser = argparse.ArgumentParser("python -m tests.compare", description=__doc__)
    parser.add_argument("--bots", nargs="+", choices=BOTS, default=list(BOTS), help="default: all")
    rows = {"table": list(ROWS), "week": ["week"]} | {name: [name] for name in ROWS}
    parser.add_argument("--rows", nargs="+", choices=rows, default=["table", "week"], help="default: table week")
    parser.add_argument("--habits", nargs="+", choices=HABITS, default=["usual"], help="of the week; default: usual")
    parser.add_argument("--venvs", type=Path, default=Path(sys.prefix, "peers"), help="default: %(default)s")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.rows, options.venvs = [name for each in options.rows for name in rows[each]], options.venvs.resolve()
    return options


class Run:
    def __init__(self, options):
        self.options, self.has_failed = options, False

    async def measure(self, name, label, row):
        """None if the bot fails, which does not end the run."""
        began = time.monotonic()
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
            async with staged(Path(home), make=functools.partial(BOTS[name], venvs=self.options.venvs)) as bot:
                try:
                    return await row(bot)
                except (AssertionError, TimeoutError) as why:
                    self.has_failed = True
                    print(f"{label} failed on {name}: {why}. Its output ends:\n{bot.log[-2000:]}", file=sys.stderr)
                finally:
                    print(f"{label}, {name}: {time.monotonic() - began:.0f} s", file=sys.stderr)

    async def table(self):
        figures = defaultdict(dict)
        for row in (row for row in ROWS if row in self.options.rows):
            for name in (name for name in self.options.bots if name != "bare" or row not in BEYOND_BARE):
                for figure, value in (await self.measure(name, row, ROWS[row]) or {}).items():
                    figures[figure][name] = value
        show("", figures, self.options.bots, TABLE_NOTES)

    async def weeks(self):
        """A bill does not depend on speed, so the bots have their week at the same time."""
        names, figures = [name for name in self.options.bots if name in WEEK_BOTS], defaultdict(dict)
        for habits in map(HABITS.get, self.options.habits if "week" in self.options.rows else ()):
            row = functools.partial(week, habits=habits)
            bills = await asyncio.gather(*(self.measure(name, "week", row) for name in names))
            for name, bill in zip(names, bills, strict=True):
                if bill:
                    figures[f"{habits.title}, $"][name] = bill.usd
                    figures[f"{habits.title}: of the last ten messages, not sent"][name] = bill.lacking
        show("A week", figures, names, WEEK_NOTES)


def ratio(above, below):
    return rounded(above / below) if above and below else ""


def cells(values, names):
    ours, best = values.get("agentbot"), min((values[name] for name in PEERS if name in values), default=None)
    found = {BOTS[name].title: rounded(values[name]) if name in values else "" for name in names}
    if "agentbot" in names and set(PEERS) & set(names):
        found["best peer ÷ agentbot"] = ratio(best, ours)
    if {"agentbot", "bare"} <= set(names):
        found["agentbot ÷ bare"] = ratio(ours, values.get("bare"))
    return found


def show(corner, figures, names, notes):
    if figures:
        titles = cells({}, names)
        print(f"| {corner} | {' | '.join(titles)} |\n|---|{'--:|' * len(titles)}")
        for figure, values in figures.items():
            print(f"| {figure} | {' | '.join(cells(values, names).values())} |")
        print(f"\n{notes}\n", flush=True)


def main():
    options = read_options()
    if options.inside:
        allow_many_files()
        run = Run(options)
        asyncio.run(run.table())
        asyncio.run(run.weeks())
        return int(run.has_failed)
    if obstacle := isolation.obstacle():
        return f"The bots run only in a network namespace with no way out, and none can be made here: {obstacle}"
    needed = {each for name in options.bots for each in BOTS[name].installs}
    for name in sorted(needed | {"aids"} if "week" in options.rows else needed):
        venvs.install(options.venvs, name)
    return isolation.run_inside("-m", "tests.compare", *sys.argv[1:], "--inside")


sys.exit(main())
