import asyncio
import time
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentbot.core import timing
from agentbot.core.triggers import ScheduleSpoke
from agentbot.dispatch import scheduler
from agentbot.store import inbox, schedules
from agentbot.tools import schedules as schedule_tool
from tests.harness import FRIEND, GROUP, OWNER, STRANGER
from tests.standins.claude import Reply, use
from tests.standins.waiting import until

BERLIN = ZoneInfo("Europe/Berlin")


def firings(when, now, count):
    moments = [start := timing.first(when, BERLIN, datetime.fromisoformat(now).timestamp())]
    while len(moments) < count and (due := timing.following(when, BERLIN, start, moments[-1])):
        moments.append(due)
    return [f"{datetime.fromtimestamp(moment, BERLIN):%m-%d %H:%M%z}"[:-2] for moment in moments]


@pytest.mark.parametrize(
    ("when", "now", "expected"),
    [
        ("0 9 * * 1-5", "2026-10-23 09:00+02:00", ["10-26 09:00+01", "10-27 09:00+01"]),
        ("30 2 * * *", "2026-10-25 00:00+02:00", ["10-25 02:30+02", "10-26 02:30+01"]),
        ("30 2 * * *", "2026-10-25 02:10+01:00", ["10-26 02:30+01", "10-27 02:30+01"]),
        ("30 2 * * *", "2026-03-29 00:00+01:00", ["03-29 03:00+02", "03-30 02:30+02"]),
        ("every 1d", "2026-10-23 09:00+02:00", ["10-24 09:00+02", "10-25 09:00+01"]),
        ("every 24h", "2026-10-23 09:00+02:00", ["10-24 09:00+02", "10-25 08:00+01"]),
        ("every 2 weeks from 2026-10-19 08:00", "2026-10-23 09:00+02:00", ["11-02 08:00+01", "11-16 08:00+01"]),
        ("every 1d from 19:30", "2026-10-24 09:00+02:00", ["10-24 19:30+02", "10-25 19:30+01"]),
        ("19:30", "2026-10-24 20:00+02:00", ["10-25 19:30+01"]),
        ("in 1 hour 30 minutes", "2026-10-25 02:00+02:00", ["10-25 02:30+01"]),
        ("2026-12-01t08:00z", "2026-10-23 09:00+02:00", ["12-01 09:00+01"]),
    ],
)
def test_times_are_right_across_daylight_saving(when, now, expected):
    assert firings(when, now, 2) == expected


@given(
    st.sampled_from(["*/7 * * * *", "30 2 * * *", "0 * * * 0", "every 90m", "every 1d", "every 1w from 02:30"]),
    st.sampled_from([1774746000, 1792890000]),  # Berlin's clocks change
    st.floats(-2e5, 2e5),
    st.floats(0, 1e7),
)
def test_the_next_firing_is_ahead_and_none_is_passed_over(when, change, offset, downtime):
    start = timing.first(when, BERLIN, change + offset)
    due = timing.following(when, BERLIN, start, now := start + downtime)
    assert due > now
    assert timing.following(when, BERLIN, start, max(now, due - 1)) == due


@given(st.lists(st.sampled_from(["every", "in", "from", "*", "0", "31", "2", "9w", "0m", "999999999d", "9:99", "l"])))
def test_any_words_give_a_future_time_or_a_cause(words):
    try:
        assert timing.first(" ".join(words), BERLIN, 1.8e9) > 1.8e9
    except ValueError as why:
        assert str(why).startswith(("write", "that", "the least"))


async def make(bot, chat=OWNER, user=None, **arguments):
    result = await bot.result_of("schedule", chat, user, **arguments)
    await bot.idle()
    return result


async def make_due(bot, id=1, ago=0, quietly=False):
    def write(tx):
        schedules.advance(tx, id, time.time() - ago)
        tx.signal("nobody" if quietly else schedules.TOPIC, "")

    await bot.daemon.db.write(write)


async def fired(bot, id=1):
    """Make it due, and wait until it has moved on."""
    await make_due(bot, id)
    while (found := await bot.daemon.db.read(schedules.by_id, id)) and found.next_at < time.time():
        await asyncio.sleep(0.005)


def reminders(bot, chat=OWNER):
    return [text for text in bot.telegram.screen(chat) if "⏰" in text]


async def test_a_reminder_costs_no_model_call_and_the_model_learns_of_it(bot):
    await bot.start()
    await make(bot, when="in 1s", text="Call home")
    await bot.sees("⏰")
    await bot.idle()
    assert reminders(bot) == ["⏰ Call home"] and len(bot.claude.requests) == 2
    assert "no schedules" in (await bot.ask("/schedules")).text
    await bot.ask("done that")
    assert "Reminder 1 was sent" in bot.claude.requests[-1].everything


async def test_the_zone_is_confirmed_kept_and_personal(bot):
    await bot.start()
    assert "only the bot's default" in await make(bot, when="0 9 * * *", text="Stand up")
    result = await make(bot, when="19:30", text="Eat", zone="asia/ho chi minh")
    assert "19:30 Asia/Ho_Chi_Minh" in result and "Keeps its zone: reminder 1" in result
    assert "08:00 Asia/Ho_Chi_Minh" in await make(bot, when="8:00", text="Run")
    assert "+07" in bot.claude.requests[-2].news
    assert "08:00 UTC" in await make(bot, FRIEND, when="8:00", text="Run")


async def test_bad_schedules_are_refused_with_the_cause(bot, monkeypatch):
    monkeypatch.setattr(schedule_tool, "MAX_SCHEDULES", 1)
    await bot.start()
    causes = {"2001-01-01 09:00": "past", "every 5s": "least", "61 * * * *": "cron", "soon": "write it", "": "both"}
    for when, cause in causes.items():
        assert cause in await make(bot, when=when, text="x")
    assert "IANA" in await make(bot, zone="../etc")
    assert "Made" in await make(bot, when="in 1h", text="x")
    assert "Remove one" in await make(bot, when="in 1h", text="y")
    assert "Made" in await make(bot, when="in 1h", text="z", remove=1)
    assert (await make(bot)).endswith('"z"')


async def test_firings_missed_in_downtime_come_once_marked_late(bot):
    await bot.start()
    await make(bot, when="every 1h", text="Drink")
    await make_due(bot, ago=5 * 3600, quietly=True)
    await bot.restart()
    await bot.sees("late: it was due")
    await bot.idle()
    await bot.restart()
    await bot.ask("hello")
    assert len(reminders(bot)) == 1


async def test_nodes_that_race_fire_it_once(bot):
    await bot.start()
    await make(bot, when="every 1h", text="Drink")
    await make_due(bot)
    db = bot.daemon.db
    await asyncio.gather(*(db.write(scheduler.fire, bot.daemon.settings, 1, time.time()) for _ in range(3)))
    await bot.idle()
    assert len(reminders(bot)) == 1


async def test_a_jump_of_the_clock_is_noticed(bot, monkeypatch):
    monkeypatch.setattr(scheduler, "LOOK_EVERY_S", 0.05)
    await bot.start()
    await make(bot, when="in 1w", text="Drink")
    await make_due(bot, quietly=True)
    assert await bot.sees("⏰ Drink")


async def test_a_check_speaks_only_when_there_is_news_and_cannot_schedule(bot):
    await bot.start()
    await make(bot, when="0 9 * * 1-5", text="Check the build", check=True)
    before = bot.telegram.screen(OWNER)
    bot.claude.script(use("schedule", when="in 1h", text="More"), Reply("NOTHING_TO_REPORT"), Reply("It is red."))
    await fired(bot)
    await bot.told("cannot make schedules")
    await bot.idle()
    assert "Check the build" in bot.claude.requests[2].news and bot.telegram.screen(OWNER) == before
    await fired(bot)
    await bot.sees("It is red.")
    assert "Made reminder 2" in await make(bot, when="in 1h", text="More")


async def test_firings_do_not_pile_up(bot):
    await bot.start()
    await make(bot, when="every 1h", text="Check", check=True)
    await make(bot, when="every 1h", text="Drink")
    bot.claude.brain = lambda request: Reply(wait=asyncio.Event())
    await until(lambda: len(bot.telegram.screen(OWNER)) == 2)
    for id in (1, 2) * 3:
        await fired(bot, id)
        await bot.told("do this now")
    bot.say("/status")
    assert (await bot.sees("Sandbox:")).text.count("▶️") == 1
    assert [type(entry.trigger) for entry in await bot.daemon.db.read(inbox.pending, 1)] == [ScheduleSpoke]
    assert sum("do this now" in request.news for request in bot.claude.requests) == 1


async def test_a_check_has_a_context_of_its_own_and_the_chat_learns_what_it_said(bot):
    await bot.start()
    await bot.ask("the walruses")
    await make(bot, when="every 1h", text="Check the build", check=True)
    bot.claude.script(Reply("Green.\n\nNOTHING_TO_REPORT"), Reply("It is red."))
    for _ in range(2):
        await fired(bot)
        await bot.idle()
        assert len(bot.claude.requests[-1].body["messages"]) == 1 and "walruses" not in bot.claude.requests[-1].news
    await bot.ask("what was that?")
    assert "It is red." in bot.claude.requests[-1].news and "Green" not in bot.claude.requests[-1].everything


async def test_a_check_waits_for_its_job_across_a_restart_and_stop_ends_one(bot):
    await bot.start()
    await make(bot, when="every 1h", text="Check", check=True)
    job = use("start_job", command="until [ -e go ]; do sleep 0.05; done; exit 1", idempotency_key="k")
    bot.claude.script(job, Reply("NOTHING_TO_REPORT"), Reply("The probe failed."), use("shell", command="sleep 340"))
    await fired(bot)
    await until(lambda: len(bot.claude.requests) == 4 and bot.claude.requests[3].answered_at)
    await bot.ask("/status")
    await bot.restart()
    bot.release()
    await bot.sees("The probe failed.")
    await bot.idle()
    await fired(bot)
    await bot.running("sleep", "340")
    assert "Stopped: Check" in (await bot.ask("/stop")).text and not bot.commands("sleep", "340")


async def test_at_the_cap_checks_are_skipped_with_one_notice_and_leave_no_backlog(bot):
    await bot.start(limits={"daily_usd": 1}, model={"compact_at": 10**9})
    await make(bot, when="every 1m", text="Check", check=True)
    bot.claude.script(Reply("dear", usage={"output_tokens": 100_000}))
    await bot.ask("hello")
    for _ in range(4):
        await fired(bot)
        await bot.idle()
    (paused,) = [shown for shown in bot.telegram.shown[OWNER] if "Paused" in shown.text]
    assert "checks are skipped" in paused.text
    bot.telegram.press(OWNER, paused, paused.buttons["Continue"])
    await bot.sees("Going on")
    await bot.idle()
    assert len(bot.claude.requests) == 3
    await bot.ask("ping1x")
    assert "do this now" not in bot.claude.requests[-1].everything


async def test_a_check_that_keeps_failing_says_so_once(bot):
    await bot.start()
    await make(bot, when="every 1m", text="Check", check=True)
    bot.claude.brain = lambda request: Reply(error=(401, "authentication_error", "No"))
    for _ in range(3):
        await fired(bot)
        await bot.idle()
    assert sum("Check 1 (Check) failed" in text for text in bot.telegram.screen(OWNER)) == 1


async def test_a_revoked_persons_schedule_is_removed(bot):
    await bot.start()
    await bot.ask(f"/people allow {STRANGER}")
    await make(bot, GROUP, STRANGER, when="every 1h", text="Drink")
    await fired(bot)
    await bot.sees("⏰", GROUP)
    assert "1 schedule(s) are removed" in (await bot.ask(f"/people revoke {STRANGER}")).text
    await fired(bot)
    await bot.idle()
    assert len(reminders(bot, GROUP)) == 1


async def test_schedules_are_listed_and_removed_in_their_own_chat_only(bot):
    await bot.start(chats={f"telegram:{GROUP}": {"open": True}})
    await make(bot, GROUP, OWNER, when="0 9 * * 1-5", text="Stand up")
    assert "no schedule 1" in await make(bot, FRIEND, remove=1)
    assert "Only its maker" in (await bot.ask("/schedules remove 1", GROUP, STRANGER)).text
    listing = await bot.ask("/schedules", GROUP, OWNER)
    assert "1. Stand up\nat 09:00 on Monday through Friday, next" in listing.text
    bot.telegram.press(GROUP, listing, listing.buttons["Remove 1"], OWNER)
    await bot.sees("Removed", GROUP)
    assert "no schedules" in (await bot.ask("/schedules", GROUP, OWNER)).text


async def test_a_reminder_outlives_a_killed_daemon(bot):
    await bot.spawn()
    await bot.result_of("schedule", when="in 3s", text="Call home")
    await bot.kill()
    await bot.spawn()
    await bot.sees("⏰ Call home")
    bot.say("/schedules")
    assert await bot.sees("no schedules")


async def test_a_check_has_its_own_model_and_knows_its_last_result(bot):
    await bot.start()
    assert "does not know" in await make(bot, when="every 1h", text="Look", model="gpt-9")
    assert "with claude-haiku-5-5" in await make(bot, when="every 1h", text="Look", model="claude-haiku-5-5")
    bot.claude.script(Reply("Price: 41.\nNOTHING_TO_REPORT"))
    for _ in range(2):
        await fired(bot)
        await bot.idle()
    assert bot.claude.requests[-1].body["model"] == "claude-haiku-5-5" and "Price: 41." in bot.claude.requests[-1].news


async def test_a_check_that_fires_once_keeps_its_model(bot):
    await bot.start()
    await make(bot, when="in 1h", text="Look", model="claude-haiku-5-5")
    await fired(bot)
    await bot.idle()
    assert bot.claude.requests[-1].body["model"] == "claude-haiku-5-5"


async def test_a_gate_wakes_the_model_only_when_its_output_changes(bot):
    await bot.start()
    await bot.result_of("write_file", path="state", content="green")
    assert "if the output of" in await make(bot, when="every 1m", text="Look", gate="cat state")

    async def wakes(*replies):
        bot.claude.script(*replies)
        before = len(bot.claude.requests)
        await fired(bot)
        await bot.idle()
        return len(bot.claude.requests) > before

    assert await wakes() and "green" in bot.claude.requests[-1].news
    await bot.restart()
    assert not await wakes()
    (bot.workspace / "state").write_text("red")
    assert await wakes(Reply(error=(401, "authentication_error", "No")))
    assert await wakes() and "red" in bot.claude.requests[-1].news  # the failed firing did not use the change up
    assert not await wakes()


async def test_a_gate_needs_the_shell_and_a_model_an_allowed_person(bot):
    await bot.start(chats={f"telegram:{GROUP}": {"open": True}})
    assert "sandboxed shell" in await make(bot, GROUP, STRANGER, when="every 1m", text="x", gate="id")
    assert "only allowed" in await make(bot, GROUP, STRANGER, when="every 1m", text="x", model="claude-fable-5-2")
