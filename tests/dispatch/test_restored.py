"""A restore repeats nothing until an owner says so."""

import asyncio
import subprocess
import time

import pytest

from agentbot.core.ids import Account, Rank
from agentbot.core.triggers import Command, UnknownCommand, UserMessage
from agentbot.dispatch import hooks, page_access
from agentbot.store import backup, housekeeping, inbox, page_sessions, schedules
from agentbot.store.opening import open_database
from tests.harness import FRIEND, OWNER
from tests.standins.claude import Reply, use
from tests.standins.waiting import until

ME = Account(f"telegram:{OWNER}")


async def start_turn_and_sub_agent(bot):
    """Both are left waiting for the model."""
    await bot.start()
    start = use("start_agent", task="count the sheep", idempotency_key="k")
    bot.claude.script(start, Reply("Late.", wait=600), Reply("Late.", wait=600))
    bot.say("work")
    await until(lambda: len(bot.claude.requests) == 3)


async def restore(bot, change=lambda tx: None):
    """From a backup of the stopped bot, after this change to its store."""
    await bot.stop()
    settings, file = bot.daemon.settings, bot.home / "b.tar.gz"
    async with open_database(settings) as db:
        await db.write(change)
    await asyncio.to_thread(backup.write, settings, file)
    await asyncio.to_thread(backup.restore, settings, file, True)
    await bot.start()
    return await bot.sees("may have been done since")


@pytest.fixture
async def held(bot):
    """A running command, a queued deploy and a friend's message."""
    await bot.start(jobs={"max_running": 1})
    await bot.ask("ping1x", FRIEND)
    await bot.result_of("start_job", command="sleep 861", idempotency_key="a")
    await bot.result_of("start_job", command="echo deployed >> log", idempotency_key="b")
    (sleep,) = await bot.running("sleep", "861")
    await bot.stop()
    bot.lose(sleep)
    account = Account(f"telegram:{FRIEND}")
    message = UserMessage(account=account, name="Friend", rank=Rank.ALLOWED, text="ping2x", sent_at=time.time())
    bot.claude.requests.clear()
    return await restore(bot, lambda tx: inbox.add(tx, 1, message))


async def test_nothing_runs_until_the_owner_says_and_new_messages_are_answered(bot, held):
    assert "echo deployed" in held.text and 'Friend wrote "ping2x"' in held.text
    await bot.idle()
    await bot.restart()
    await bot.idle()
    assert not bot.claude.requests and not (bot.workspace / "log").exists()
    assert (await bot.ask("ping3x", FRIEND)).text == "pong3x"
    bot.telegram.press(OWNER, held, (await bot.ask("/held")).buttons["Run #1"])
    await bot.sees("pong2x", FRIEND)
    assert not (bot.workspace / "log").exists()
    for _ in range(2):
        bot.telegram.press(OWNER, held, "run_held:0:")
    await bot.told("status=done")
    await bot.idle()
    assert (bot.workspace / "log").read_text() == "deployed\n"


async def test_dropped_work_never_runs_and_its_chats_learn_of_it(bot, held):
    bot.telegram.press(FRIEND, held, held.buttons["Run all"])
    await bot.sees("Only an owner", FRIEND)
    bot.telegram.press(OWNER, held, held.buttons["Drop the rest"])
    await bot.sees("is dropped", FRIEND)
    await bot.idle()
    assert not bot.claude.requests and not (bot.workspace / "log").exists()
    await bot.ask("ping4x")
    assert "status=cancelled" in bot.claude.requests[-1].news and "status=lost" in bot.claude.requests[-1].news


async def test_a_turn_under_way_and_a_sub_agent_wait_and_then_go_on(bot):
    await start_turn_and_sub_agent(bot)
    held = await restore(bot)
    await bot.idle()
    assert "under way" in held.text and "count the sheep" in held.text and len(bot.claude.requests) == 3
    bot.telegram.press(OWNER, held, held.buttons["Run all"])
    assert await bot.told("said to go on") and await bot.told("status=done")


async def test_an_overdue_check_is_held(bot):
    await bot.start()
    await bot.result_of("schedule", when="in 1h", text="Deploy", check=True)
    held = await restore(bot, lambda tx: schedules.advance(tx, 1, time.time() - 5))
    await bot.idle()
    assert not any("do this now" in request.news for request in bot.claude.requests)
    bot.telegram.press(OWNER, held, held.buttons["Run all"])
    assert await bot.told("do this now")


async def test_a_backup_leaves_out_caches_and_is_restored_from_standard_input(bot):
    await (await bot.start()).ask("ping1x")
    await bot.stop()
    left_out = [".tmp/a", ".cache/pip/a", ".npm/_cacache/a", "src/__pycache__/a", "target/CACHEDIR.TAG"]
    kept = ["src/.cache/a", "venv/CACHEDIR.TAG", "venv/pyvenv.cfg", ".npm/rc"]
    for name in left_out + kept:
        (bot.workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (bot.workspace / name).write_text("x")
    await asyncio.to_thread(backup.write, bot.daemon.settings, file := bot.home / "b.tar.gz")
    process = bot.launch("restore", "--replace", "-", stdin=subprocess.PIPE)
    await asyncio.to_thread(process.communicate, file.read_bytes())
    assert process.returncode == 0, bot.log
    assert [name for name in left_out + kept if (bot.workspace / name).exists()] == kept


async def test_what_discord_has_had_answered_since_the_backup_is_not_answered_again(bot):
    bot.base = {}  # with PostgreSQL the backup holds no database, so nothing would go back
    await bot.start(channels=("discord",))
    await bot.discord.say(OWNER, "ping1x")
    await bot.discord.sees(OWNER, "pong1x")
    await asyncio.to_thread(backup.write, settings := bot.daemon.settings, file := bot.home / "b.tar.gz")
    await bot.discord.say(OWNER, "ping2x")
    await bot.discord.sees(OWNER, "pong2x")
    await bot.stop()
    await asyncio.to_thread(backup.restore, settings, file, True)
    bot.claude.requests.clear()
    for number in (3, 4):  # the second start catches up as usual
        await bot.start()
        await bot.discord.say(OWNER, f"ping{number}x")
        await bot.discord.sees(OWNER, f"pong{number}x")
        await until(lambda: bot.daemon.runners[0].caught_up)
        await bot.idle()
        await bot.stop()
    assert len(bot.claude.requests) == 2 and "ping2x" not in bot.claude.requests[-1].everything


async def test_a_command_that_asks_the_model_is_held_like_a_message(bot):
    await bot.start()
    await bot.ask("ping1x", FRIEND)
    await bot.ask("ping2x")
    skill = UnknownCommand(account=ME, name="Me", rank=Rank.OWNER, text="/agentbot ping3x", sent_at=0, word="agentbot")
    retry = Command(name="retry", argument="", account=Account(f"telegram:{FRIEND}"), sender="Pal", rank=Rank.ALLOWED)
    bot.claude.requests.clear()
    held = await restore(bot, lambda tx: (inbox.add(tx, 1, retry), inbox.add(tx, 2, skill)))
    await bot.idle()
    assert "Pal sent /retry" in held.text and "ping3x" in held.text and not bot.claude.requests
    bot.telegram.press(OWNER, held, held.buttons["Run all"])
    assert await bot.told("ping1x") and await bot.told("ping3x")


async def test_dropping_held_posts_spares_those_that_came_after_the_restore(bot):
    await bot.start(hooks={"ci": {"secret": "made-up-hook-secret-0000", "chat": str(ME), "relay": True}})
    await bot.ask("ping1x")
    held = await restore(bot, lambda tx: hooks.add(tx, 1, "ci", "stale"))
    await bot.daemon.db.write(hooks.add, 1, "ci", "the disk is full")
    bot.telegram.press(OWNER, held, held.buttons["Drop the rest"])
    assert "stale" not in (await bot.sees("the disk is full")).text


async def test_a_restore_brings_back_no_session_of_the_page(bot):
    await (await bot.start()).ask("ping1x")
    session = await bot.daemon.db.write(page_sessions.add, ME, 600, is_link=False)
    await restore(bot, lambda tx: hooks.add(tx, 1, "ci", "stale"))
    assert not await bot.daemon.db.read(page_access.viewer, bot.daemon.settings, session)


async def test_cleaning_up_spares_the_history_of_a_held_sub_agent(bot):
    await start_turn_and_sub_agent(bot)
    held = await restore(bot)
    await housekeeping.sweep(bot.daemon.db, bot.daemon.settings)
    bot.claude.brain = lambda request: Reply("Twelve." if "sub-agent" in request.system else "Noted.")
    bot.telegram.press(OWNER, held, held.buttons["Run all"])
    assert "Twelve." in (await bot.told("status=done")).news


async def test_held_work_is_listed_under_its_chat_s_name(bot, held):
    assert f"#1 in User{FRIEND}: " in held.text and "telegram:" not in (await bot.ask("/held")).text


async def test_clearing_the_history_drops_what_is_held_for_that_workspace_only(bot, held):
    await bot.clear_history(FRIEND)
    rest = (await bot.ask("/held")).text
    assert "ping2x" not in rest and "echo deployed" in rest
    await bot.clear_history()
    assert "Nothing is held" in (await bot.ask("/held")).text
    left = bot.files_with("ping2x") + bot.files_with("echo deployed")
    assert all("/replaced-" in str(file) for file in left)


@pytest.mark.parametrize("has_job", [False, True])
async def test_held_posts_still_wait_for_the_owner_after_the_history_is_cleared(bot, has_job):
    await bot.start(hooks={"ci": {"secret": "made-up-hook-secret-0000", "chat": str(ME)}})
    await bot.ask("ping1x")
    if has_job:
        bot.claude.script(Reply(wait=asyncio.Event()))
        await bot.daemon.db.write(hooks.add, 1, "ci", "the disk is full")
        await bot.told("the disk is full")
    await restore(bot, lambda tx: has_job or hooks.add(tx, 1, "ci", "the disk is full"))
    await bot.idle()
    await bot.clear_history()
    bot.claude.requests.clear()
    held = await bot.ask("/held")
    bot.telegram.press(OWNER, held, held.buttons["Run all"])
    assert await bot.told("the disk is full")


async def test_what_was_written_while_the_bot_was_stopped_is_read_on_telegram_but_not_on_discord(bot):
    await bot.start(channels=("telegram", "discord"))
    await bot.discord.say(OWNER, "ping1x")
    await bot.discord.sees(OWNER, "pong1x")
    await bot.stop()
    await asyncio.to_thread(backup.write, settings := bot.daemon.settings, file := bot.home / "b.tar.gz")
    await asyncio.to_thread(backup.restore, settings, file, True)
    bot.say("ping2x")
    await bot.discord.say(OWNER, "ping3x")
    await bot.start()
    await bot.sees("pong2x")
    await until(lambda: all(runner.caught_up for runner in bot.daemon.runners))
    await bot.idle()
    assert not any("ping3x" in request.news for request in bot.claude.requests)
