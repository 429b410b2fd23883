import asyncio

import pytest

from agentbot.config.settings import Settings
from agentbot.providers import billing
from agentbot.providers.prices import price
from agentbot.providers.response import Response
from agentbot.store.usage import Tokens
from tests.harness import FRIEND, OWNER
from tests.standins.claude import Reply, use

ONE_DOLLAR = {"input_tokens": 1, "output_tokens": 100_000}
ROOMY = {"compact_at": 10**9}


@pytest.mark.parametrize(
    ("model", "tokens", "usd"),
    [
        ("claude-sonnet-5-6", Tokens(10**6, 10**6, 10**6, 10**6), 2 + 10 + 0.1 + 2.5),
        ("claude-sonnet-5-6", Tokens(cache_write=10**6, long_cache_write=500_000), 1.25 + 2),
        ("claude-fable-5-2", Tokens(cache_read=10**6), 0.2),
        ("claude-haiku-4-5-20251001", Tokens(input=10**6), 1),
        ("mine", Tokens(cache_write=10**6, long_cache_write=10**6), 2),
        ("global.anthropic.claude-opus-5-6", Tokens(cache_read=10**6), 0.2),
        ("claude-haiku-5-5", Tokens(input=100_000), 0.01),
        ("claude-haiku-5-5", Tokens(input=200_000), 0.1),
        ("mine", Tokens(10**6, 10**6, 10**6), 1 + 3 + 0.1),
        ("unheard-of", Tokens(10**6), None),
    ],
)
def test_prices(model, tokens, usd):
    settings = Settings(model={"prices": {"mine": {"input": 1, "output": 3}}})
    assert price(settings.model, model, tokens) == pytest.approx(usd)


async def test_cost_shows_this_conversation_with_its_sub_agents_and_today(bot):
    await bot.start(model=ROOMY)
    usage = {
        "input_tokens": 10,
        "output_tokens": 100_000,
        "cache_read_input_tokens": 7,
        "cache_creation_input_tokens": 3,
    }
    start = use("start_agent", task="count", idempotency_key="k").tools
    bot.claude.brain = lambda r: Reply("ok", tools=start if "delegate" in r.news else [], usage=usage)
    await bot.ask("hello", FRIEND)
    bot.say("delegate")
    await bot.told("job_completed")
    await bot.idle()
    n = len(bot.claude.requests) - 1
    text = (await bot.ask("/cost")).text
    assert (
        f"This conversation: ${n}.00 ({n * 10} tokens in, {n}00,000 out, {n * 7} read from the cache, {n * 3} wr"
        in text
    )
    assert f"You today: ${n}.00" in text and f"All chats today: ${n + 1}.00; it pauses at $20.00" in text


async def test_a_stopped_request_is_billed(bot):
    await bot.start()
    bot.claude.script(Reply("some words", hold=asyncio.Event(), usage={"input_tokens": 500_000}))
    bot.say("go")
    await bot.telegram.sees(OWNER, "some words")
    await bot.ask("/stop")
    assert "This conversation: $1.00" in (await bot.ask("/cost")).text


async def test_the_daily_cap_pauses_until_an_owner_continues(bot):
    await bot.start(limits={"daily_usd": 1}, model=ROOMY)
    bot.claude.script(Reply("dear", usage=ONE_DOLLAR))
    await bot.ask("hello")
    await bot.restart()
    paused = await bot.ask("ping1x", FRIEND)
    assert "Paused" in paused.text and not paused.buttons and len(bot.claude.requests) == 1
    request = await bot.sees("is paused")
    bot.telegram.press(FRIEND, paused, request.buttons["Continue"])
    await bot.sees("Only an owner", FRIEND)
    bot.telegram.press(OWNER, request, request.buttons["Continue"])
    await bot.sees("pong1x", FRIEND)


async def test_a_persons_cap_spares_the_others(bot):
    await bot.start(limits={"person_daily_usd": 1}, model=ROOMY)
    bot.claude.script(Reply("dear", usage=ONE_DOLLAR))
    await bot.ask("hello", FRIEND)
    assert "for one person" in (await bot.ask("ping1x", FRIEND)).text
    bot.say("ping2x")
    await bot.sees("pong2x")


@pytest.mark.parametrize("cap", ["daily_usd", "person_daily_usd"])
async def test_a_cap_from_a_reload_counts_what_was_spent_before(bot, cap):
    await bot.start(model=ROOMY)
    bot.claude.script(Reply("dear", usage=ONE_DOLLAR))
    await bot.ask("hello", FRIEND)
    bot.configure(model=ROOMY, limits={cap: 1})
    await bot.ask("/reload")
    assert "Paused" in (await bot.ask("ping1x", FRIEND)).text and len(bot.claude.requests) == 1


async def test_a_new_day_lifts_the_cap(bot, monkeypatch):
    await bot.start(limits={"daily_usd": 1}, model=ROOMY)
    bot.claude.script(Reply("dear", usage=ONE_DOLLAR))
    await bot.ask("hello", FRIEND)
    await bot.idle()
    monkeypatch.setattr(billing, "today", lambda settings: "2999-01-01")
    assert (await bot.ask("ping1x", FRIEND)).text == "pong1x"
    assert (await bot.ask("ping2x", FRIEND)).text == "pong2x"


async def test_a_model_with_no_price_is_capped_in_tokens(bot):
    await bot.start(model={"name": "mystery"} | ROOMY, limits={"daily_tokens": 50_000})
    bot.claude.script(Reply("long", usage=ONE_DOLLAR))
    await bot.ask("hello")
    paused = await bot.ask("ping1x")
    assert "no known price" in paused.text and "Continue" in paused.buttons


async def test_model_switches_this_conversation_alone_and_lasts(bot):
    await bot.start()
    assert "does not know" in (await bot.ask("/model gpt-9")).text
    assert "claude-opus-5-6" in (await bot.ask("/model Opus")).text
    await bot.restart()
    await bot.ask("hello")
    await bot.ask("hello", FRIEND)
    await bot.ask("/model default")
    await bot.ask("hello")
    assert [r.body["model"] for r in bot.claude.requests] == [
        "claude-opus-5-6",
        "claude-sonnet-5-6",
        "claude-sonnet-5-6",
    ]


async def test_a_sub_agent_pauses_at_the_cap_with_its_jobs_and_goes_on(bot):
    await bot.start(limits={"daily_usd": 1}, model=ROOMY)
    job = use("start_job", command="until [ -e go ]; do sleep 0.05; done", idempotency_key="j").tools
    answered = asyncio.Event()

    def brain(request):
        if "sub-agent" not in request.system:
            return use("start_agent", task="build", idempotency_key="k") if "delegate" in request.news else Reply("ok")
        return Reply(tools=job, usage=ONE_DOLLAR, wait=answered) if request.news == "build" else Reply("It is built.")

    bot.claude.brain = brain
    await bot.ask("delegate")
    answered.set()
    paused = await bot.sees("Paused")
    await bot.restart()
    assert (await bot.ask("/jobs")).text.count("▶️") == 2
    bot.telegram.press(OWNER, paused, paused.buttons["Continue"])
    await bot.sees("Going on")
    bot.release()
    assert "It is built." in (await bot.told("tool=start_agent status=done")).news


async def test_requests_in_flight_count_against_the_cap_and_the_others_wait(bot):
    people = list(range(OWNER, OWNER + 20))
    await bot.start(limits={"daily_usd": 2}, telegram={"allow": people}, model=ROOMY)
    bot.claude.brain = lambda request: Reply("dear", usage={"input_tokens": 1, "output_tokens": 30_000}, wait=0.3)
    answers = await asyncio.gather(*(bot.ask("hello", person) for person in people[1:]))
    assert len(bot.claude.requests) == 7  # at $0.30 each, the last is the one that crosses $2
    assert sum("Paused" in answer.text for answer in answers) == 12


async def test_requests_that_turn_out_cheap_only_wait(bot):
    people = list(range(OWNER, OWNER + 10))
    await bot.start(limits={"daily_usd": 0.5}, telegram={"allow": people})
    answers = await asyncio.gather(*(bot.ask("ping1x", person) for person in people))
    assert {answer.text for answer in answers} == {"pong1x"}


async def test_the_owner_is_warned_once_when_the_cap_is_near(bot):
    await bot.start(limits={"daily_usd": 1.2}, model=ROOMY)
    bot.claude.script(Reply("dear", usage=ONE_DOLLAR))
    for _ in range(3):
        await bot.ask("hello", FRIEND)
    await bot.idle()
    assert bot.telegram.screen(OWNER) == [
        "💸 The spending cap is near: $1.00 has been spent today, and the daily cap is $1.2."
    ]


async def test_cost_says_what_the_cache_saved_and_starts_afresh_after_new(bot):
    await bot.start(model=ROOMY)
    bot.claude.script(Reply("ok", usage={"input_tokens": 0, "cache_read_input_tokens": 10**6}))
    await bot.ask("hello")
    assert "The cache saved $1.90" in (await bot.ask("/cost")).text
    await bot.ask("/new")
    text = (await bot.ask("/cost")).text
    assert "This conversation: $0.00 " in text and "You today: $0.10" in text


def test_hidden_thinking_in_a_stopped_stream_is_counted():
    response = Response()
    response.feed({"type": "content_block_start", "index": 0, "content_block": {"type": "thinking"}}, lambda *_: None)
    for count in (500, None, 700):
        delta = {"type": "thinking_delta", "thinking": "", "estimated_tokens": count}
        response.feed({"type": "content_block_delta", "index": 0, "delta": delta}, lambda *_: None)
    response.close()
    assert response.tokens.output == 1200


def test_writes_for_an_hour_are_told_from_the_others():
    usage = {"cache_creation_input_tokens": 9, "cache_creation": {"ephemeral_1h_input_tokens": 4}}
    assert Response(usage=usage).tokens == Tokens(cache_write=9, long_cache_write=4)
