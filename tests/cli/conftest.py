import asyncio
import os
import pty
import re
import subprocess

import pytest

from tests.standins.waiting import until


@pytest.fixture
def cli(bot):
    """Runs a command to its end, in the folder of the bot's config, and returns its output."""

    async def run(*arguments, code=0, input="", **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = bot.launch(*map(str, arguments), text=True, **pipes, **options)
        output, _ = await asyncio.to_thread(process.communicate, input)
        assert process.returncode == code and "Traceback" not in output, output
        return output

    return run


class Screen:
    """A command on a terminal of its own."""

    def __init__(self, bot, *arguments, env=None):
        self.fd, theirs = pty.openpty()
        self.text, self._seen = "", 0
        env = {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1", "COLUMNS": "300"} | (env or {})
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
        self.process = bot.launch(*arguments, env=env, start_new_session=True, **streams)
        self._theirs = theirs
        asyncio.get_running_loop().add_reader(self.fd, self._read)

    def _read(self):
        self.text += os.read(self.fd, 65536).decode(errors="replace")

    async def shows(self, pattern):
        found = await until(lambda: re.compile(pattern).search(self.text, self._seen))
        self._seen = found.end()
        return found

    async def answer(self, pattern, line):
        await self.shows(pattern)
        os.write(self.fd, f"{line}\r".encode())

    async def ends(self):
        return await asyncio.to_thread(self.process.wait)

    def close(self):
        asyncio.get_running_loop().remove_reader(self.fd)
        os.close(self.fd)
        os.close(self._theirs)


@pytest.fixture
async def screen(bot):
    opened = []
    yield lambda *arguments, **options: opened.append(Screen(bot, *arguments, **options)) or opened[-1]
    for one in opened:
        one.close()
