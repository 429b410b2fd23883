"""What a chat that comes back after a pause pays for, and what it still knows."""

import asyncio
import io
import json
import random
import re
import time
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from agentbot.agent import cache, context, folding, summary
from agentbot.core.agents import CacheUse
from agentbot.core.content import message, text_block, tool_result
from agentbot.store import history, history_files, housekeeping
from agentbot.store.summaries import Summary
from tests.harness import OWNER
from tests.standins.claude import Reply, fault, pong, use
from tests.standins.waiting import until

FILLER = " and so on" * 20


@pytest.fixture
def pause(monkeypatch):
    """Lets hours pass for the prompt cache."""
    clock = SimpleNamespace(ahead=0, time=lambda: time.time() + clock.ahead)
    monkeypatch.setattr(context, "time", clock)

    def pass_time(seconds=7200):
        clock.ahead += seconds

    return pass_time


def is_summary(request):
    return "You keep the summary" in request.system


def turns(bot):
    return [request for request in bot.claude.requests if not is_summary(request)]


def kinds(request):
    return [block["type"] for each in request.body["messages"] for block in each["content"]]


async def talk(bot, numbers):
    for n in numbers:
        assert (await bot.ask(f"ping{n}x{FILLER}")).text == f"pong{n}x"


async def send_picture(bot, name):
    Image.frombytes("RGB", (200, 200), random.Random(name).randbytes(120_000)).save(data := io.BytesIO(), "PNG")
    await bot.ask(None, document=bot.telegram.file(data.getvalue(), file_name=name), caption="look")


async def test_old_output_is_folded_only_after_a_pause_and_can_be_opened_again(bot, pause):
    await bot.start()
    old = await bot.result_of("shell", command="seq 1000 2000")
    await bot.result_of("shell", command="seq 3000 4000")
    await bot.idle()
    assert "1500" in bot.claude.requests[-1].everything
    pause()
    await bot.ask("back again")
    sent = bot.claude.requests[-1].everything
    assert "1500" not in sent and "3500" in sent
    pointer = re.search(r'folded 5,0\d\d characters, "1000 1001.*open="([\d.]+)"', sent)[1]
    assert await bot.result_of("search_history", open=pointer) == old
    await bot.idle()
    assert re.search(r"folding saved about \$0\.00[1-9]", (await bot.ask("/cost")).text)


async def test_a_picture_is_folded_unless_it_is_under_discussion_and_opens_as_a_picture(bot, pause):
    await bot.start()
    for name in ("cat.png", "plan.png"):
        await send_picture(bot, name)
    await talk(bot, range(3))
    pause()
    await bot.ask("what was in plan.png?")
    sent = bot.claude.requests[-1]
    assert kinds(sent).count("image") == 1
    pointer = re.search(r'cat\.png.*\n\(folded image: search_history\(open="([\d.]+)"', sent.everything)[1]
    await bot.result_of("search_history", open=pointer)
    first = bot.claude.requests[0].news_blocks[-1]
    assert first["type"] == "image" and bot.claude.requests[-1].news_blocks[0]["content"] == [first]


async def test_memory_is_shown_again_once_after_folding(bot, pause):
    await bot.start()
    for fact in ("Likes tea", "Likes coffee"):
        await bot.result_of("write_file", path="MEMORY.md", content=fact + FILLER * 9)
        await bot.idle()
    pause()
    await bot.ask("hello")
    assert re.findall(r"now holds:\n(Likes \w+)", bot.claude.requests[-1].everything) == ["Likes coffee"]


async def test_old_talk_gives_way_to_a_summary_and_a_standing_instruction_survives_many(bot, pause):
    def brain(request):
        if not is_summary(request):
            return pong(request)
        rule = (
            "\nRULE: Ann: always answer in French"
            if "always answer in French" in request.news.split("New talk")[1]
            else ""
        )
        return Reply(f"Summary {len(bot.claude.requests)}.{rule}")  # it forgets all that earlier ones said

    await bot.start()
    bot.claude.brain = brain
    await bot.ask("always answer in French")
    for sitting in range(6):
        await talk(bot, range(sitting * 7, sitting * 7 + 7))
        await bot.idle()
        pause()
    await bot.restart()
    await talk(bot, [42])
    assert re.findall(r"ping(\d+)x", sent := turns(bot)[-1].everything) == [str(n) for n in range(32, 43)]
    assert sent.count("always answer in French") == 1 and sent.count("Summary ") == 1
    summaries = list(filter(is_summary, bot.claude.requests))
    assert len(summaries) >= 5 and all(each.body["model"] == summary.SMALL_MODEL for each in summaries)
    covered = [int(n) for each in summaries for n in re.findall(r"ping(\d+)x", each.news)]
    assert covered == list(range(len(covered))) and "cache_control" not in summaries[0].body


@pytest.mark.parametrize(
    "reply", [Reply(wait=asyncio.Event()), Reply("cut", stop_reason="max_tokens"), Reply(error=(401, "no", "No"))]
)
async def test_a_summary_that_hangs_or_fails_delays_and_loses_nothing(bot, pause, reply):
    await bot.start()
    bot.claude.brain = lambda request: reply if is_summary(request) else pong(request)
    for sitting in range(3):
        await talk(bot, range(sitting * 9, sitting * 9 + 9))
        pause()
    await talk(bot, [27])
    assert len(re.findall(r"ping\d+x", turns(bot)[-1].everything)) == 28 and any(map(is_summary, bot.claude.requests))
    await bot.ask("/stop")
    await bot.idle()


async def test_the_chats_own_model_summarises_where_the_small_one_is_not_offered(bot, pause):
    await bot.start()
    missing = Reply(error=(404, "not_found_error", "model"))
    bot.claude.brain = lambda r: missing if "haiku" in r.body["model"] else Reply("Gist.") if is_summary(r) else pong(r)
    for sitting in range(2):
        await talk(bot, range(sitting * 9, sitting * 9 + 9))
        await bot.idle()
        pause()
    await talk(bot, [18])
    assert "Gist." in turns(bot)[-1].everything


async def test_standing_instructions_survive_compaction_and_not_new(bot):
    await bot.start()
    for written in ("First.\nRULE: Ann: no emoji", "Second."):
        await bot.ask("hello")
        bot.claude.script(Reply(written))
        await bot.ask("/compact")
    await bot.ask("hello")
    assert (
        "- Ann: no emoji" in bot.claude.requests[-1].everything and "First." not in bot.claude.requests[-1].everything
    )
    for text in ("/new", "hello", "/compact", "hello"):
        await bot.ask(text)
    assert "emoji" not in bot.claude.requests[-1].everything


def test_a_rule_goes_only_when_it_is_dropped_by_number():
    earlier = Summary("Old.", ("no emoji", "be brief"))
    written = summary.updated(earlier, "New.\n- **RULE:** use metric\nDROP: 2.\nRULE: no emoji\nDROP: all", 3)
    assert written == Summary("New.", ("no emoji", "use metric"), 3)


async def test_a_warm_chat_that_has_grown_large_is_folded_without_waiting_for_a_summary(bot):
    await bot.start(model={"compact_at": 24_000})
    for n in range(10):
        await bot.result_of("shell", command=f"seq {n}0000 {n}2000")
        await bot.idle()
    assert max(len(json.dumps(request.body)) for request in bot.claude.requests) < 4 * 16_000
    assert not any("replaced by your summary" in request.news for request in bot.claude.requests)


@pytest.mark.parametrize(
    ("pauses", "lifetime"), [([60], 300), ([900], 3600), ([9000], 300), ([60] * 8 + [900, 9000], 300)]
)
def test_the_caches_lifetime_follows_the_chats_pauses(pauses, lifetime):
    use, now, tokens = CacheUse(), 1e9, 5000
    for seconds in [*(pauses * 40)[:40], 9000]:
        now += seconds
        cold = cache.is_cold(use, "m", now)
        use = cache.after_pause(use, tokens, now)
        use = cache.at_turn(use, tokens := 5000 if cold else tokens, cold)
        use, tokens = (
            CacheUse(**{**{name: getattr(use, name) for name in use.__slots__}, "model": "m", "used_at": now}),
            tokens + 1000,
        )
    assert use.lifetime_s == lifetime


async def test_somebody_who_writes_slowly_gets_the_long_cache(bot, pause):
    await bot.start()
    for n in range(6):
        await talk(bot, [n])
        pause(900)
    first, last = (bot.claude.requests[n].body for n in (0, -1))
    assert "ttl" not in first["cache_control"]
    assert last["cache_control"]["ttl"] == last["system"][0]["cache_control"]["ttl"] == "1h"


STEP = st.tuples(st.sampled_from(["person", "event", "steered", "unanswered"]), st.integers(0, 2), st.booleans())


@given(st.lists(STEP, max_size=30), st.integers(0, 30))
def test_a_folded_history_is_valid_and_keeps_the_last_ten_exchanges(steps, covered):
    messages = []
    for n, (kind, rounds, large) in enumerate(steps):
        messages += message("user", [text_block(f"[event] e{n}" if kind == "event" else f"[Mon] said{n}x{FILLER}")])
        for round in range(rounds if kind != "unanswered" else 0):
            call = {"type": "tool_use", "id": f"t{n}-{round}", "name": "t", "input": {"text": "y" * 2000 * large}}
            messages += message("assistant", [{"type": "thinking", "thinking": "", "signature": "s"}, call])
            steering = [text_block("[Mon] and this")] * (kind == "steered")
            messages += message("user", [tool_result(call, "x" * (1 + 9000 * large)), *steering])
        messages += message("assistant", [text_block(f"answer{n}x")] * (kind != "unanswered"))
    folded = folding.fold(messages, list(range(len(messages))), text_block("[event] Summary"), covered, "")
    history = [*folded.messages, *message("user", [text_block("next")])]
    assert fault({"messages": [json.loads(each) for each in history]}, paused=False) is None
    before, after = (re.findall(r"said\d+x", "".join(each)) for each in (messages, folded.messages))
    assert after == before[folded.dropped :] and len(after) >= min(len(before), 10) and folded.dropped <= covered
    assert folded.saved >= 0 and "thinking" not in "".join(folded.messages)


@given(st.lists(st.sampled_from(['"data":"', '"', "A" * 4000, "é\\", history_files.MARK, "x"]), max_size=8))
def test_any_message_comes_back_as_it_was_stored(tmp_path_factory, pieces):
    folder = tmp_path_factory.getbasetemp() / "history" / "1"
    (whole,) = message("user", [{"type": "image", "source": {"data": "".join(pieces)}}])
    assert history_files.put_back(folder, history_files.take_out(folder, whole)) == whole


def test_a_picture_that_cannot_be_reached_is_not_taken_for_gone(tmp_path):
    (whole,) = message("user", [{"type": "image", "source": {"data": "AAAA" * 10_000}}])
    stored = history_files.take_out(tmp_path / "1", whole)
    (loop := tmp_path / "loop").symlink_to("loop")
    with pytest.raises(OSError, match="levels of symbolic links"):
        history_files.put_back(loop, stored)


def stored_bytes(tx):
    return tx.value("SELECT SUM(LENGTH(message)) FROM history")


async def test_edits_of_the_persona_copy_neither_messages_nor_pictures(bot):
    await bot.start()
    await send_picture(bot, "cat.png")
    await bot.ask("words " * 2000)
    before = await bot.daemon.db.read(stored_bytes)
    for n in range(10):
        (bot.workspace / "USER.md").write_text(f"Edit {n}")
        await bot.ask("cat.png")
    assert "image" in kinds(bot.claude.requests[-1]) and len(list(bot.data.glob("history/*/*"))) == 1
    assert before < 20_000 and await bot.daemon.db.read(stored_bytes) < before + 6000


async def test_the_record_is_kept_for_its_days_and_what_is_in_use_for_good(bot, monkeypatch):
    async def sweep(days):
        monkeypatch.setattr(housekeeping, "time", SimpleNamespace(time=lambda: time.time() + days * 86400))
        await housekeeping.sweep(bot.daemon.db, bot.daemon.settings)
        return " ".join(await bot.daemon.db.read(history.containing, 1, "")), len(list(bot.data.glob("history/*/*")))

    await bot.start()
    await send_picture(bot, "old.png")
    bot.claude.script(use("start_agent", task="the sub-task", idempotency_key="k"))
    bot.say("delegate")
    await bot.told("job_completed")
    await bot.idle()
    await bot.ask("/new")
    await send_picture(bot, "new.png")
    (bot.workspace / "USER.md").write_text("Edited")
    await bot.ask("new.png")
    await until(lambda: len(bot.telegram.screen(OWNER)) >= 5)
    record, files = await sweep(80)
    assert "old.png" in record and files == 2
    record, files = await sweep(100)
    assert "old.png" not in record and "sub-task" not in record and files == 1
    await bot.ask("new.png")
    assert "image" in kinds(bot.claude.requests[-1])
