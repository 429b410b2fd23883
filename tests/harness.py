"""The real daemon, in this process or in its own, between the three stand-ins."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys

import psutil
import yaml
from aiohttp import web

from agentbot import app
from agentbot.config.load import load
from agentbot.sandbox.process import attach
from agentbot.store import inbox
from tests.standins import claude, discord, telegram
from tests.standins.waiting import PATIENCE_S, until

OWNER, FRIEND, STRANGER, GROUP = 1001, 1002, 77, -100500


class Bot:
    def __init__(self, home):
        self.home, self.data = home, home / "data"
        self.claude, self.telegram, self.discord = claude.FakeClaude(), telegram.FakeTelegram(), discord.FakeDiscord()
        self.url = ""
        self.paced = False  # whether a daemon in this process keeps to the flood limits, which slow a test down
        self.base = {}  # config under every `configure`
        self.daemon = self.process = self._serving = None
        self._processes = []

    @property
    def config(self):
        return self.home / "config.yaml"

    @property
    def workspace(self):
        return self.data / "workspaces" / f"telegram_{OWNER}"

    @property
    def log(self):
        """The output of daemons that ran in their own process."""
        return (self.home / "output.log").read_text()

    def configure(self, channels=("telegram",), **settings):
        """Write the config. A section in `settings` is merged into the usual one."""
        allow = {"allow": [OWNER, FRIEND]}
        platforms = {
            "telegram": allow | {"token": telegram.TOKEN, "api_url": self.url},
            "discord": allow | {"token": discord.TOKEN, "api_url": f"{self.url}/api/v10"},
        }
        platforms["discord"]["gateway_url"] = self.url.replace("http", "ws") + "/gateway"
        config = {"data_dir": "data", "timezone": "UTC", "http": {"port": 0}} | self.base
        config |= {"model": {"api_key": claude.KEY, "base_url": self.url}} | {
            name: platforms[name] for name in channels
        }
        for name, value in settings.items():
            config[name] = config.get(name, {}) | value if isinstance(value, dict) else value
        self.config.write_text(yaml.safe_dump(config))

    async def start(self, **settings):
        """Run the daemon on this event loop. With no settings, a restart keeps the config."""
        if settings or not self.config.exists():
            self.configure(**settings)

        def build():
            loaded = load(self.config)
            return app.Daemon(loaded, app.make_channels(loaded))

        self.daemon = await asyncio.to_thread(build)
        for runner in self.daemon.runners if not self.paced else ():
            runner.channel.rates = lambda chat: ()
        self._serving = asyncio.create_task(self.daemon.serve())
        await until(lambda: self._serving.done() or all(s.holding and s.healthy for s in self.daemon.runners))
        if self._serving.done():
            self._serving, failed = None, self._serving
            failed.result()
        return self

    async def stop(self):
        """As on SIGTERM."""
        if serving := self._serving:
            self._serving = None
            serving.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await serving

    async def restart(self, **settings):
        await self.stop()
        await self.start(**settings)

    def launch(self, *arguments, **options):
        """Run `agentbot ARGUMENTS` in its own process, with a clean environment."""
        env = {"PATH": os.environ["PATH"], "HOME": str(self.home), "LANG": "C.UTF-8"} | options.pop("env", {})
        command = [*options.pop("prefix", []), sys.executable, *options.pop("program", ["-m", "agentbot"]), *arguments]
        with (self.home / "output.log").open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log} | options
            process = subprocess.Popen(command, cwd=self.home, env=env, **streams)
        self._processes.append(process)
        return process

    async def spawn(self, env=None, **settings):
        """Run the daemon in its own process, and wait until it listens."""
        if settings or not self.config.exists():
            self.configure(**settings)
        polls, socket = self.telegram.polls, self.discord.socket
        self.process = process = self.launch("run", "--config", str(self.config), env=env or {})
        await until(lambda: self.telegram.polls > polls or self.discord.socket not in (socket, None) or process.poll())
        assert process.poll() is None, self.log
        return self

    async def kill(self, number=signal.SIGKILL):
        self.process.send_signal(number)
        return await asyncio.to_thread(self.process.wait)

    def say(self, text, chat=OWNER, user=None, **extra):
        return self.telegram.say(chat, text, user, **extra)

    async def sees(self, word, chat=OWNER):
        """Wait for a lasting message with this word in it."""
        shown = self.telegram.shown[chat]
        return await until(lambda: next((s for s in shown if word in s.text and "Stop" not in s.buttons), None))

    async def ask(self, text, chat=OWNER, user=None, **extra):
        """Say something, and return the next lasting message. A job's card is none: a slow machine brings them on."""
        shown = self.telegram.shown[chat]
        before = len(shown)
        self.say(text, chat, user, **extra)
        return await until(lambda: next((s for s in shown[before:] if not {"Stop", "Log"} & set(s.buttons)), None))

    def release(self, workspace=f"telegram_{OWNER}"):
        """Make the file `go`, for which tests' commands wait. They may not have begun, and made its folder, yet."""
        (folder := self.data / "workspaces" / workspace).mkdir(parents=True, exist_ok=True)
        (folder / "go").touch()

    async def told(self, word):
        """Wait until the model is sent this word as news."""
        return await until(lambda: next((r for r in self.claude.requests if word in r.news), None))

    async def result_of(self, name, /, chat=OWNER, user=None, **arguments):
        """Have the model call one tool, and return what it gets back."""
        called, answered = [], []

        def brain(request):  # other requests may come in between: for a job's end, or with another call's result
            if not called and request.tools and any(line.endswith(" go") for line in request.news.splitlines()):
                called.append(request)
                return claude.use(name, **arguments)
            if called and request.result_for(called[0]) is not None:  # again, if the first answer was cut off
                answered.append(request)
                return claude.pong(request) if any(each.answered_at for each in answered) else claude.Reply("Done.")
            return claude.pong(request)

        self.claude.brain = brain
        self.say("go" if chat > 0 else "@test_bot go", chat, user)
        await until(lambda: any(each.answered_at for each in answered))
        return answered[0].result_for(called[0])

    async def clear_history(self, chat=OWNER):
        question = await self.ask("/memory clear history", chat)
        self.telegram.press(chat, question, question.buttons["Clear"])
        return await self.sees("Cleared", chat)

    def files_with(self, word):
        return [file for file in self.data.rglob("*") if file.is_file() and word.encode() in file.read_bytes()]

    async def idle(self):
        """Wait until the daemon on this event loop has taken everything in, and done all that followed."""
        async with asyncio.timeout(PATIENCE_S):
            while True:
                await until(lambda: not self.telegram.pending and not self.daemon.dispatcher.active)
                if not any(await self.daemon.db.read(inbox.depths)) and not self.daemon.dispatcher.active:
                    return
                await asyncio.sleep(0.005)

    def commands(self, *command):
        """The live processes with this command line that run in one of this bot's workspaces."""
        found = (p for p in psutil.process_iter(["cmdline", "cwd"]) if p.info["cmdline"] == list(command))
        return [process for process in found if str(self.home) in (process.info["cwd"] or "")]

    async def running(self, *command):
        return await until(lambda: self.commands(*command), every=0.03)

    def lose(self, command):
        """End a command and its supervisor as a power cut would, with no chance to record anything."""
        born = psutil.Process().create_time()
        ours = [p for p in command.parents() if p.create_time() > born and p.pid != os.getpid()]
        daemons = [process.pid for process in self._processes]
        for process in [*reversed(ours), command]:
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.pid not in daemons:
                    process.kill()

    async def close(self):
        await self.stop()
        for process in self._processes:
            process.kill()
            process.wait()

        for folder in self.data.glob("jobs/*/*"):
            if process := await attach(folder):
                process.stop()
                await process.wait()


@contextlib.asynccontextmanager
async def staged(home, host="127.0.0.1", make=Bot):
    """A bot that has not been started, with its stand-ins listening."""
    bot = make(home)
    services = web.Application(client_max_size=64 * 2**20)
    services.add_routes([*bot.claude.routes(), *bot.discord.routes(), *bot.telegram.routes()])
    runner = web.AppRunner(services, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, host, 0, backlog=4096).start()
    bot.url = bot.discord.url = f"http://{host}:{runner.addresses[0][1]}"
    try:
        yield bot
    finally:
        await bot.close()
        await runner.cleanup()
