"""Work that keeps crashing the daemon ends, and takes nothing else with it."""

import asyncio
import contextlib
import signal
from dataclasses import replace

import pytest

from agentbot.agent import inputs
from agentbot.config.load import load
from agentbot.core import records
from agentbot.core.triggers import JobOutput, Note, Origin
from agentbot.dispatch import strikes
from agentbot.dispatch.strikes import AT_WORK, IN_A_WAIT, Score
from agentbot.store import inbox, marks
from agentbot.store.opening import open_database
from tests.harness import FRIEND, OWNER
from tests.standins.claude import Reply, pong, use
from tests.standins.waiting import PATIENCE_S, until

# The real daemon, but that a stage is over after one crash at work, or five in a wait for the model.
IMPATIENT = f"""
import runpy
from agentbot.dispatch import strikes
strikes.STAGE, strikes.CALM_S = {AT_WORK}, {{calm_s}}
runpy.run_module("agentbot", run_name="__main__")
"""
OUTPUT = JobOutput(job="job_0a0a0a", text='"ping7x"', may_wait=False, origin=Origin())


def launch(bot, calm_s=0):
    bot.process = bot.launch("run", "--config", "config.yaml", program=["-c", IMPATIENT.format(calm_s=calm_s)])


@contextlib.asynccontextmanager
async def supervised(bot, brain=pong):
    """The daemon dies whenever the model is sent the poison, and is started again."""

    def deadly(request):
        if "poison" in request.news:
            bot.process.kill()
            return Reply(wait=asyncio.Event())
        return brain(request)

    async def restart():
        while True:
            launch(bot)
            await until(lambda: bot.process.poll())

    bot.claude.brain = deadly
    bot.configure()
    restarting = asyncio.create_task(restart())
    try:
        yield
    finally:
        restarting.cancel()


def notices(bot, chat=OWNER):
    return [text for text in bot.telegram.screen(chat) if "set it aside" in text]


async def strikes_are(db, number):
    async with asyncio.timeout(PATIENCE_S):
        while True:
            scores = await db.read(marks.in_scope, "strikes")
            if sum(records.load(Score, score).strikes for score in scores.values()) == number:
                return
            await asyncio.sleep(0.02)


@pytest.fixture
def failing(monkeypatch, logged):
    """A turn that hears the poison fails before it stores anything. The list has what each try was to hear."""
    render, tries = inputs.render, []

    async def deadly(entries, *rest):
        tries.append([entry.trigger.text for entry in entries])
        assert "poison" not in " ".join(tries[-1])
        return await render(entries, *rest)

    monkeypatch.setattr(inputs, "render", deadly)
    monkeypatch.setattr(strikes, "STAGE", AT_WORK)
    monkeypatch.setattr(strikes, "CALM_S", 0)
    return tries


async def test_of_a_batch_only_the_message_that_crashes_alone_is_set_aside_and_quoted(bot):
    for text in ("ping1x", "some *poison*", "ping2x"):
        bot.say(text)
    bot.say("ping3x", FRIEND)
    async with supervised(bot):
        await bot.sees("pong3x", FRIEND)
        await bot.sees("pong1x")
        await bot.sees("pong2x")
    (notice,) = notices(bot)
    assert "“some *poison*”" in notice and "ping" not in notice and not notices(bot, FRIEND)
    last = [request for request in bot.claude.requests if "ping2x" in request.news][-1].everything
    assert (last.count("ping1x"), last.count("ping2x"), last.count("poison")) == (1, 1, 0)


async def test_an_event_that_was_heard_with_the_poison_is_heard_again(bot):
    await bot.start()
    await bot.ask("hello")
    await bot.stop()
    async with open_database(await asyncio.to_thread(load, bot.config)) as db:
        await db.write(inbox.add, 1, JobOutput(job="job_0b0b0b", text='"poison"', may_wait=False, origin=Origin()))
        await db.write(inbox.add, 1, OUTPUT)
    async with supervised(bot):
        await bot.sees("pong7x")
    assert "new output of job_0b0b0b" in notices(bot)[0]


async def test_poison_that_comes_in_the_middle_of_a_turn_leaves_the_turn_and_its_results(bot):
    def brain(request):
        if request.results:
            return Reply("The work goes on.")
        return use("shell", command="sleep 421") if "work" in request.news else pong(request)

    async with supervised(bot, brain):
        bot.say("work")
        await bot.running("sleep", "421")
        bot.say("poison")
        await bot.sees("“poison”")
        await bot.sees("The work goes on.")
        assert (await bot.ask("ping1x")).text == "pong1x"
    assert "[removed]" not in bot.claude.requests[-1].everything and bot.commands("sleep", "421")


async def test_a_result_that_keeps_crashing_ends_its_turn_and_waiting_messages_stay(bot):
    def brain(request):
        return use("shell", command="echo poi''son") if request.news.endswith("work") else pong(request)

    async with supervised(bot, brain):
        bot.say("work")
        await bot.told("poison")
        bot.say("ping1x")
        await bot.sees("pong1x")
    assert "a step of my work after “work”" in notices(bot)[0]


async def test_a_sub_agent_that_keeps_crashing_fails_and_the_one_beside_it_does_not(bot):
    tasks = [("start_agent", {"task": task, "idempotency_key": task}) for task in ("be slow", "take poison")]
    release = asyncio.Event()

    def brain(request):
        if "be slow" in request.news and "send_message" not in request.tools:
            return Reply("slow result", wait=release)
        return Reply(tools=tasks) if request.news.endswith("work") else Reply("Noted.")

    async with supervised(bot, brain):
        bot.say("work")
        await until(lambda: sum("take poison" in request.news for request in bot.claude.requests) > 1)
        release.set()
        await bot.sees("set it aside")
        await bot.told("slow result")
        await bot.told("status=failed")
    assert ["Sub-agent" in notice and "take poison" in notice for notice in notices(bot)] == [True]


async def test_kills_in_a_wait_for_the_model_count_little_and_an_orderly_end_not_at_all(bot):
    """Six such kills would be four too many, if they fell in the work."""
    bot.claude.brain = lambda request: Reply(wait=asyncio.Event())
    bot.configure()
    bot.say("ping1x")
    launch(bot)
    await bot.told("ping1x")
    await bot.kill()
    bot.say("ping2x")
    async with open_database(await asyncio.to_thread(load, bot.config), beside_daemon=True) as db:
        kills = 0
        for number in [signal.SIGKILL, signal.SIGTERM] + [signal.SIGKILL] * 5:
            asked = len(bot.claude.requests)
            launch(bot)
            await until(lambda asked=asked: len(bot.claude.requests) > asked)
            await strikes_are(db, (kills + 1) * IN_A_WAIT)
            await bot.kill(number)
            kills += number == signal.SIGKILL
            await strikes_are(db, kills * IN_A_WAIT)
        bot.claude.brain = pong
        launch(bot)
        await bot.sees("pong1x")
        await bot.sees("pong2x")
        await strikes_are(db, 0)
    assert not notices(bot)


async def test_what_only_goes_along_with_a_poisonous_message_is_kept(bot, failing, logged):
    await bot.start()
    await bot.ask("hello")
    await bot.daemon.db.write(inbox.add, 1, Note("a harmless note"))
    bot.say("poison")
    await bot.sees("“poison”")
    assert failing[-1] == ["poison"]
    await bot.ask("ping1x")
    assert "a harmless note" in bot.claude.requests[-1].news
    logged.clear()


async def test_poison_that_only_goes_along_does_not_cost_the_message(bot, failing, logged):
    await bot.start()
    await bot.ask("hello")
    await bot.daemon.db.write(inbox.add, 1, Note("poison"))
    bot.say("ping1x")
    await bot.sees("pong1x")
    await bot.sees("the note “poison”")
    assert (await bot.ask("ping2x")).text == "pong2x" and failing[-1] == ["ping2x"]
    logged.clear()


async def test_a_backlog_behind_the_first_success_is_heard_in_ever_larger_parts(bot, failing, logged):
    await bot.start()
    await bot.ask("hello")
    await bot.idle()
    events = [replace(OUTPUT, text=text) for text in [*"abcdefgh", "poison", "ping1x"]]
    await bot.daemon.db.write(lambda tx: [inbox.add(tx, 1, event) for event in events])
    await bot.sees("pong1x")
    assert [" ".join(texts) for texts in failing[3:]] == [
        *("a", "b c", "d e f g", "h poison ping1x"),
        *("h", "poison ping1x", "poison", "ping1x"),
    ]
    logged.clear()


async def test_kills_before_the_last_try_has_begun_do_not_count_and_other_chats_go_on(bot):
    await bot.start()
    await bot.ask("hello")
    await bot.stop()
    async with open_database(await asyncio.to_thread(load, bot.config), beside_daemon=True) as db:
        await db.write(inbox.add, 1, OUTPUT)
        (entry,) = await db.read(inbox.pending, 1)
        await db.write(marks.put, "strikes", "1", records.dump(Score(2 * AT_WORK - 1, entry.id, entry.id)))
        for n in range(3):
            launch(bot, calm_s=1000)
            bot.say(f"ping{n}x", FRIEND)
            await bot.sees(f"pong{n}x", FRIEND)
            await bot.kill()
        await strikes_are(db, 2 * AT_WORK - 1)
    launch(bot)
    await bot.sees("pong7x")


async def test_stop_reaches_the_messages_that_wait_for_their_own_try(bot, failing, logged):
    await bot.start()
    await bot.ask("hello")
    await bot.idle()
    bot.claude.script(Reply(wait=asyncio.Event()))

    def both(tx):
        inbox.add(tx, 1, OUTPUT)
        inbox.add(tx, 1, JobOutput(job="job_0b0b0b", text="poison", may_wait=False, origin=Origin()))

    await bot.daemon.db.write(both)
    await bot.told("ping7x")
    await bot.ask("/stop")
    await bot.idle()
    assert failing[-1] == ['"ping7x"'] and not notices(bot)
    assert not await bot.daemon.db.read(marks.in_scope, "strikes")
    logged.clear()


async def test_clearing_the_history_drops_a_message_that_waits_for_its_next_try(bot, failing, monkeypatch):
    monkeypatch.setattr(strikes, "CALM_S", 600)
    await bot.start()
    bot.say("some poison")
    await until(lambda: len(failing) == 2)
    cleared = await bot.clear_history()
    assert not bot.files_with("some poison") and "1 message(s)" in cleared.text
