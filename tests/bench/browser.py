"""Time the browser in the real daemon, on a local page."""

import asyncio
from statistics import median

from aiohttp import web

from tests.bench.timing import scenario
from tests.harness import OWNER
from tests.sandbox.test_browser import processes_in

PAGE = "<button onclick='this.nextSibling.append(1)'>Add</button><p></p>" + "<p>Some text <a href=/>a link</a>" * 100


async def page(request):
    return web.Response(text=PAGE, content_type="text/html")


@scenario
async def browser(bot):
    await (runner := web.ServerRunner(web.Server(page))).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    host, figures = f"127.0.0.1:{runner.addresses[0][1]}", {}

    async def timed(action, text=""):
        """From the model's call to its result."""
        await asyncio.sleep(1.1)  # for the chat's flood limit
        assert "<http" in await bot.result_of("browser", action=action, text=text)
        called, answered = bot.claude.requests[-2:]
        return answered.at - called.answered_at

    for mode in ("bubblewrap", "landlock"):
        chats = {f"telegram:{OWNER}": {"network": []}}
        await bot.spawn(sandbox={"mode": mode}, chats=chats, grants=[{"hosts": [host]}])
        figures[f"browser, {mode}: first use, s"] = await timed("open", host)
        for step in (("open", host), ("click", "Add"), ("read",)):
            figures[f"browser, {mode}: {step[0]}, s"] = median([await timed(*step) for _ in range(5)])
        memory = sum(process.memory_full_info().pss for process in processes_in(bot.workspace))
        figures[f"browser, {mode}: memory, MB"] = memory / 2**20
        await bot.kill(15)
    await runner.cleanup()
    return figures
