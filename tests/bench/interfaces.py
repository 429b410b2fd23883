"""The ways in beside a chat platform: the terminal, the job server, hooks and `agentbot send`."""

import asyncio
import os
import re
import socket
import time
from statistics import median

import aiohttp

from tests.bench.timing import (
    NO_LIMITS,
    PEOPLE,
    PROSE,
    cpu_ns,
    crowd,
    open_terminal,
    run_time,
    scenario,
    stalls,
    start,
    times,
    type_in,
)
from tests.harness import OWNER
from tests.standins.waiting import until
from tests.web.owner import HOOK_SECRET


@scenario
async def terminal(bot):
    bot.configure(channels=[], limits=NO_LIMITS)

    async def talk(kind):
        began, chat = time.monotonic(), open_terminal(bot)
        await type_in(chat, "ping0x")
        figures = {f"{kind}: start to first answer, s": time.monotonic() - began}
        for size, text in (("a line", ""), ("a line of 9 KB", PROSE * 100)):
            taken = await times(lambda line: type_in(chat, line), [f"ping1x{text}"] * 40)
            figures[f"{kind}: {size} to its answer, ms"] = median(taken)
        chat.stdin.close()
        await asyncio.to_thread(chat.wait)
        return figures

    alone = await talk("terminal")
    await start(bot)
    return alone | await talk("joined terminal")


@scenario
async def job_server(bot):
    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"http://127.0.0.1:{(port := free.getsockname()[1])}/jobs"
    bot.configure(channels=[])
    bot.launch(
        "serve-jobs", "--config", "config.yaml", "--port", str(port), env={"AGENTBOT_JOBS_TOKEN": "made-up-" * 4}
    )
    await until(lambda: str(port) in bot.log)
    async with aiohttp.ClientSession(headers={"Authorization": "Bearer " + "made-up-" * 4}) as http:

        async def job(n):
            began = time.monotonic()
            created = await (
                await http.post(url, json={"command": "echo hi"}, headers={"Idempotency-Key": str(n)})
            ).json()
            while (await (await http.get(f"{url}/{created['job_id']}")).json())["status"] != "done":
                await asyncio.sleep(0.001)
            return (time.monotonic() - began) * 1000

        return {"serve-jobs, create to done, ms": median(await times(job, range(40)))}


@scenario
async def hooks(bot):
    daemon = await start(
        bot, hooks={f"h{chat}": {"secret": HOOK_SECRET, "chat": f"telegram:{chat}"} for chat in PEOPLE[:40]}
    )
    await crowd(bot, PEOPLE[:40])
    url = re.findall(r"listening on (http://\S+)", bot.log)[-1]
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {HOOK_SECRET}"}) as http:

        async def post(chat):
            sent = time.monotonic()
            (await http.post(f"{url}/hooks/h{chat}", json={"alert": f"down{chat}", "more": PROSE * 50})).release()
            return ((await bot.told(f"down{chat}")).at - sent) * 1000

        figures = {"hook to the model's request, ms": median(await times(post, PEOPLE[:40]))}

        async def post_in_bulk(chat, count):
            for n in range(count):
                async with http.post(f"{url}/hooks/h{chat}", json={"alert": n, "more": PROSE * 50}) as answer:
                    assert answer.status == 202

        for count, chats in ((50, PEOPLE[:10]), (500, PEOPLE[10:20])):
            began, cpu, name = time.monotonic(), cpu_ns(daemon), f"{10 * count:,} posts of 5 KB to ten hooks"
            async with stalls(bot, figures, name):
                await asyncio.gather(*(post_in_bulk(chat, count) for chat in chats))
            figures[f"{name}: all stored, s"] = time.monotonic() - began
            figures[f"{name}: CPU per post, ms"] = (cpu_ns(daemon) - cpu) / 1e6 / (10 * count)
        return figures


@scenario
async def send(bot):
    await start(bot, first=OWNER)
    began = time.monotonic()
    figures = {"`send` a line: the command, s": await run_time(bot, "send", "news1x")}
    figures["`send` a line: until it is in the chat, s"] = (await bot.sees("news1x")).at - began
    for size in (2, 20):
        (file := bot.home / f"{size}.bin").write_bytes(os.urandom(size * 10**6))
        began, before = time.monotonic(), len(bot.telegram.uploads)
        await run_time(bot, "send", "--file", file.name)
        await until(lambda before=before: bot.telegram.uploads[before:], 60)
        figures[f"`send` a file of {size} MB: until it is in the chat, s"] = time.monotonic() - began
    return figures
