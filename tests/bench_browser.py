"""Time the browser in the real daemon, on a local page: python -m tests.bench_browser"""

import asyncio
import tempfile
from pathlib import Path
from statistics import median

from aiohttp import web

from tests.harness import OWNER, staged
from tests.sandbox.test_browser import processes_in

PAGE = "<button onclick='this.nextSibling.append(1)'>Add</button><p></p>" + "<p>Some text <a href=/>a link</a>" * 100


async def page(request):
    return web.Response(text=PAGE, content_type="text/html")


async def main(home):
    await (runner := web.ServerRunner(web.Server(page))).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    host = f"127.0.0.1:{runner.addresses[0][1]}"
    async with staged(home) as bot:

        async def timed(action, text=""):
            """From the model's call to its result."""
            await asyncio.sleep(1.1)  # for the chat's flood limit
            assert "<http" in await bot.result_of("browser", action=action, text=text)
            called, answered = bot.claude.requests[-2:]
            return answered.at - called.answered_at

        for mode in ("bubblewrap", "landlock"):
            chats = {f"telegram:{OWNER}": {"network": []}}
            await bot.spawn(sandbox={"mode": mode}, chats=chats, grants=[{"hosts": [host]}])
            print(f"{mode}: first use {await timed('open', host):.2f} s", end="")
            for step in (("open", host), ("click", "Add"), ("read",)):
                print(f", {step[0]} {median([await timed(*step) for _ in range(5)]):.2f} s", end="")
            print(f", {sum(p.memory_full_info().pss for p in processes_in(bot.workspace)) / 2**20:.0f} MB")
            await bot.kill(15)
    await runner.cleanup()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder)))
