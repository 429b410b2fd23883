"""Runs a bot's own program, unchanged: python -P launch.py PROGRAM ARGUMENTS

The peers have no setting for a platform's address, so $TELEGRAM_AT or $DISCORD_AT points their library at the stand-in.
With $CLOCK_FROM, a folder that holds time_machine, each line of standard input sets the wall clock.
"""

import os
import runpy
import sys
import threading
import time


def point_telegram(url):
    from telegram.ext import ApplicationBuilder

    usual = ApplicationBuilder.build
    ApplicationBuilder.build = lambda builder: usual(builder.base_url(f"{url}/bot"))


def point_discord(url):
    from discord.gateway import DiscordWebSocket
    from discord.http import Route
    from yarl import URL

    Route.BASE, DiscordWebSocket.DEFAULT_GATEWAY = f"{url}/api/v10", URL(url).with_scheme("ws") / "gateway"


def take_over_clock(folder):
    sys.path.append(folder)
    import time_machine

    clock = time_machine.travel(time.time()).start()

    def follow():
        for line in sys.stdin:
            clock.move_to(float(line))

    threading.Thread(target=follow, daemon=True).start()


for variable, act in {
    "TELEGRAM_AT": point_telegram,
    "DISCORD_AT": point_discord,
    "CLOCK_FROM": take_over_clock,
}.items():
    if value := os.environ.get(variable):
        act(value)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
