"""What every provider must do, through its real SDK."""

import asyncio
import base64
import io
import random

import pytest
from PIL import Image

from tests.harness import OWNER
from tests.standins.claude import Reply, blocks, use
from tests.standins.providers import MODELS
from tests.standins.waiting import until

pytestmark = pytest.mark.parametrize("name", MODELS)
WRITES = [("write_file", {"path": path, "content": f"ü {path}"}) for path in "ab"]


def files(request):
    outer = request.news_blocks
    inner = [part for block in outer if block["type"] == "tool_result" for part in blocks(block["content"])]
    return {block["type"]: block["source"]["data"] for block in outer + inner if "source" in block}


async def test_parallel_calls_run_and_are_billed_and_the_talk_can_be_compacted(bot, start, name):
    fake = await start(name)
    fake.script(Reply(tools=WRITES), Reply("Written.", usage={"input_tokens": 1000, "output_tokens": 10_000}))
    assert (await bot.ask("go")).text == "Written."
    assert [(bot.workspace / path).read_text() for path in "ab"] == ["ü a", "ü b"]
    assert len(fake.requests[1].results) == 2 and fake.requests[1].body["model"] == MODELS[name]
    assert ("unpriced tokens" in (await bot.ask("/cost")).text) == (name in ("ollama", "work"))
    fake.script(Reply("A walrus wrote files."))
    assert "Compacted" in (await bot.ask("/compact")).text
    assert (await bot.ask("ping1x")).text == "pong1x" and "walrus" in fake.requests[-1].everything


async def test_text_streams_a_message_steers_and_stop_hangs_up(bot, start, name):
    fake = await start(name)
    fake.script(Reply("half an answer", WRITES, hold=(release := asyncio.Event())), Reply("more", hold=asyncio.Event()))
    bot.say("go")
    await bot.telegram.sees(OWNER, "half an")
    bot.say("no, wait")
    await bot.ask("/status")
    release.set()
    await until(lambda: len(fake.requests) == 2)
    assert "no, wait" in fake.requests[1].news and not (bot.workspace / "a").exists()
    bot.say("/stop")
    await until(lambda: fake.requests[1].hung_up_at)


async def test_faults_are_retried_or_named_and_half_a_call_never_runs(bot, start, name):
    fake = await start(name)
    broken = [Reply("half", WRITES, breaks=how) for how in ("end", "error")]
    halves = [Reply(tools=[("write_file", '{"path": "a", "cont')]), Reply(tools=WRITES, stop_reason="max_tokens")]
    fake.script(Reply(error=(429, "rate_limit_error", "Slow down")), *broken, *halves, Reply("whole"))
    bot.say("go")
    await bot.sees("whole")
    await bot.idle()
    assert not (bot.workspace / "a").exists()
    fake.script(Reply(error=(401, "authentication_error", "no")))
    assert f"providers.{name}.api_key" in (await bot.ask("again")).text


async def test_a_picture_arrives_and_a_pdf_does_or_is_said_not_to(bot, start, name):
    fake = await start(name)
    await bot.ask("hello")
    bot.workspace.mkdir(parents=True, exist_ok=True)
    noise = Image.frombytes("RGB", (700, 700), random.Random(1).randbytes(3 * 700 * 700))  # sent in pieces
    for file in ("a.png", "a.pdf"):
        await asyncio.to_thread(noise.save, bot.workspace / file)
    fake.script(Reply(tools=[("read_file", {"path": file}) for file in ("a.png", "a.pdf")]), Reply("Seen."))
    await bot.ask("look")
    sent = files(fake.requests[-1])
    assert Image.open(io.BytesIO(base64.b64decode(sent["image"]))).size == (700, 700)
    if name in ("deepseek", "ollama", "work"):
        assert "cannot take PDFs" in fake.requests[-1].news
    else:
        assert base64.b64decode(sent["document"]) == (bot.workspace / "a.pdf").read_bytes()


async def test_a_fallback_takes_over_inside_a_turn_and_hands_back(bot, services, name):
    service, down = services[name], Reply(error=(529, "overloaded_error", "Overloaded"))
    await bot.start(model={"fallback": service.model, "retries": 0}, providers={name: service.entry})
    write = [use("write_file", path=path, content="x") for path in "abcd"]
    bot.claude.script(write[0], down, write[2], down, Reply("Done."))
    service.fake.script(write[1], write[3])
    assert (await bot.ask("go")).text == "Done."
    history = [block for message in bot.claude.requests[-1].body["messages"] for block in message["content"]]
    assert [block["input"]["path"] for block in history if block["type"] == "tool_use"] == list("abcd")
    assert sum(block["type"] == "thinking" for block in history) == 2
    await bot.ask(f"/model {service.model}")
    assert (await bot.ask("ping1x")).text == "pong1x" and "ping1x" in service.fake.requests[-1].news
    await bot.ask("/model default")
    assert (await bot.ask("ping2x")).text == "pong2x" and "pong1x" in bot.claude.requests[-1].everything
