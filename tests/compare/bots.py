"""How each bot is set up and started: with its defaults, but for addresses, made-up keys and who may talk to it."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import ClassVar

import psutil
import yaml

from tests.bench.timing import PEOPLE
from tests.compare import isolation, standins, venvs
from tests.harness import OWNER, Bot
from tests.standins import discord, telegram
from tests.standins.claude import KEY
from tests.standins.waiting import until

HERE = Path(__file__).parent
MODEL = "claude-sonnet-5-5"
TOKENS = {"telegram": telegram.TOKEN, "discord": discord.TOKEN}
ALLOWED = [*PEOPLE[:999], PEOPLE[-1]]


class Contender(Bot):
    title: ClassVar[str]
    shell_tool = "shell"
    installs = ()

    def __init__(self, home, venvs):
        super().__init__(home)
        self.claude, self.telegram = standins.Claude(self.shell_tool), standins.Telegram()
        self.discord = standins.Discord()
        self.venvs, self.platform, self.has_moving_clock = venvs, "telegram", False

    def set_up(self):
        """Write its config. Returns its command line and its variables."""
        raise NotImplementedError

    async def spawn(self, platform="telegram"):
        """Start it, and wait until it listens."""
        isolation.require_inside()
        self.platform = platform
        command, variables = self.set_up()
        env = {"PATH": os.defpath, "HOME": str(self.home), "LANG": "C.UTF-8"} | variables
        env |= {"CLOCK_FROM": str(venvs.packages(self.venvs, "aids"))} if self.has_moving_clock else {}
        polls, stdin = self.telegram.polls, subprocess.PIPE if self.has_moving_clock else subprocess.DEVNULL
        with (self.home / "output.log").open("ab") as log:
            streams = {"stdin": stdin, "stdout": log, "stderr": log}
            self.process = subprocess.Popen(command, cwd=self.home, env=env, start_new_session=True, **streams)
        self._processes.append(self.process)
        await until(lambda: self.telegram.polls > polls or self.discord.socket or self.process.poll() is not None, 120)
        assert self.process.poll() is None, "it did not start"

    def set_clock(self, at):
        """Its wall clock and Telegram's go on from there. Timers are not moved."""
        self.telegram.clock_ahead = at - time.time()
        os.write(self.process.stdin.fileno(), f"{at}\n".encode())

    def memory_mb(self):
        """With its child processes."""
        daemon, total = psutil.Process(self.process.pid), 0
        for process in (daemon, *daemon.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                total += process.memory_info().rss
        return total / 2**20

    async def close(self):
        await super().close()
        for process in psutil.process_iter(["cwd"]):  # what it has left running would slow the next bot
            if Path(process.info["cwd"] or "/").is_relative_to(self.home):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()


def launched(folder, program, *arguments):
    return [folder / "python", "-P", HERE / "launch.py", folder / program, *arguments]


class Agentbot(Contender):
    title = "agentbot"

    def set_up(self):
        self.configure([self.platform], model={"name": MODEL}, **{self.platform: {"allow": ALLOWED}})
        return launched(Path(sys.executable).parent, "agentbot", "run", "--config", self.config), {}


class Bare(Contender):
    title = "bare libraries"

    def set_up(self):
        return [sys.executable, "-P", HERE / "bare.py", self.url, telegram.TOKEN, KEY, MODEL], {}


class Nanobot(Contender):
    title, shell_tool, installs = "nanobot", "exec", ("nanobot", "aids")

    def set_up(self):
        agent = {"model": MODEL, "provider": "anthropic", "workspace": str(self.home / "workspace")}
        channel = {"enabled": True, "token": TOKENS[self.platform], "allowFrom": list(map(str, ALLOWED))}
        config = {"agents": {"defaults": agent}, "channels": {self.platform: channel}}
        config["providers"] = {"anthropic": {"apiKey": KEY, "apiBase": self.url}}
        if self.has_moving_clock:  # its timers would not keep up
            agent |= {"idleCompactCheckIntervalSeconds": 0, "dream": {"enabled": False}}
            config["gateway"] = {"heartbeat": {"enabled": False}}
        (file := self.home / "config.json").write_text(json.dumps(config))
        vocabulary = venvs.packages(self.venvs, "aids") / "llama_index/core/_static/tiktoken_cache"
        variables = {f"{self.platform.upper()}_AT": self.url, "TIKTOKEN_CACHE_DIR": str(vocabulary)}
        return launched(self.venvs / "nanobot/bin", "nanobot", "gateway", "--foreground", "--config", file), variables


class Hermes(Contender):
    title, shell_tool, installs = "Hermes", "terminal", ("hermes",)

    def set_up(self):
        config = {"model": {"provider": "anthropic", "default": MODEL, "base_url": self.url}}
        config |= {"approvals": {"mode": "off"}, "security": {"tirith_enabled": False}}
        (self.home / ".hermes").mkdir(exist_ok=True)
        (self.home / ".hermes/config.yaml").write_text(yaml.safe_dump(config))
        platform = {"AT": self.url, "BOT_TOKEN": TOKENS[self.platform], "HOME_CHANNEL": str(OWNER)}
        platform["ALLOWED_USERS"] = ",".join(map(str, ALLOWED))
        variables = {f"{self.platform.upper()}_{name}": value for name, value in platform.items()}
        variables |= {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": self.url}
        # It looks Telegram's addresses up unless it is given one, even when told to use none.
        variables |= {"HERMES_TELEGRAM_DISABLE_FALLBACK_IPS": "1", "TELEGRAM_FALLBACK_IPS": "93.184.216.1"}
        return launched(self.venvs / "hermes/bin", "hermes", "gateway", "run", "--replace"), variables


BOTS = {"agentbot": Agentbot, "bare": Bare, "nanobot": Nanobot, "hermes": Hermes}
PEERS = ("nanobot", "hermes")
