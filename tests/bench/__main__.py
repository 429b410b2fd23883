"""Time the real daemon from outside, against the stand-ins: python -m tests.bench [SCENARIO ...]

The model is scripted and answers at once unless a scenario says otherwise, so each time is the bot's own.
"""

import argparse
import asyncio
import contextlib
import tempfile
from pathlib import Path

from tests.bench import browser, features, interfaces, load, matrix, media, providers, reports, search, slack  # noqa: F401
from tests.bench.timing import SCENARIOS, allow_many_files, rounded
from tests.harness import staged
from tests.standins.postgres import PostgresServer


async def measure(name, engine):
    with tempfile.TemporaryDirectory() as home:
        async with staged(Path(home)) as bot:
            bot.claude.signs, bot.base = False, engine
            return await SCENARIOS[name](bot)


def main():
    parser = argparse.ArgumentParser("python -m tests.bench", description=__doc__)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=f"default: all of {', '.join(SCENARIOS)}")
    parser.add_argument("--postgres", action="store_true", help="run on PostgreSQL what otherwise runs on SQLite")
    options = parser.parse_args()
    if unknown := set(options.scenarios) - set(SCENARIOS):
        parser.error(f"no scenario {', '.join(unknown)}; there are: {' '.join(SCENARIOS)}")
    allow_many_files()
    with PostgresServer() if options.postgres else contextlib.nullcontext() as server:
        for name in options.scenarios or SCENARIOS:
            engine = {"database_url": server.new_database()} if server else {}
            for figure, value in asyncio.run(measure(name, engine)).items():
                print(f"| {figure} | {rounded(value)} |", flush=True)


main()
