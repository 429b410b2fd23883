"""Whatever goes wrong with a send, the chat goes on, retries end, and somebody is told."""

import asyncio

import pytest

from agentbot.dispatch import sender
from channels.base import InternalError, Unconfirmed
from tests.harness import FRIEND, OWNER
from tests.standins.chat import ErrorAnswer
from tests.standins.claude import Reply, use
from tests.standins.waiting import until

FILE = [use("write_file", path="a.txt", content="x"), use("send_message", files=["a.txt"]), Reply("There.")]


@pytest.fixture
def short_waits(monkeypatch):
    monkeypatch.setattr(sender, "FIRST_WAIT_S", 0.002)
    monkeypatch.setattr(sender, "LONGEST_WAIT_S", 0.02)


def break_sends(bot, word, error, arrives=False):
    """Returns the list of the attempts."""
    channel, attempts = bot.daemon.runners[0].channel, []
    send = channel.send

    async def broken(chat, part, *arguments, **options):
        if word not in part.text:
            return await send(chat, part, *arguments, **options)
        attempts.append(await send(chat, part, *arguments, **options) if arrives else None)
        raise error

    channel.send = broken
    return attempts


async def test_a_file_that_always_fails_blocks_nothing_and_is_kept_for_the_owner(bot, short_waits):
    await bot.start()
    bot.telegram.faults["sendDocument"] += [ErrorAnswer(504, "Gateway Timeout")] * 99
    bot.claude.script(*FILE)
    bot.say("go", FRIEND)
    for chat, word in ((FRIEND, "There."), (FRIEND, "The file a.txt"), (OWNER, f"for the chat User{FRIEND}")):
        await bot.sees(word, chat)
    await bot.restart()
    await bot.idle()
    assert len(bot.telegram.rejected) <= sender.MAX_FILE_FAILURES
    bot.telegram.faults.clear()
    assert "owner's private chat" in (await bot.ask("/resend", FRIEND)).text
    assert "1 message(s)" in (await bot.ask("/resend")).text
    assert await until(lambda: bot.telegram.uploads) == [(FRIEND, "a.txt", b"x")]


async def test_a_message_that_always_fails_is_overtaken_and_then_given_up(bot, short_waits):
    await bot.start()
    attempts = break_sends(bot, "pong1x", sender.Unavailable("no"))
    bot.say("ping1x", FRIEND)
    await until(lambda: attempts)
    await bot.ask("ping2x", FRIEND)
    await bot.sees("could not be delivered")
    assert len(attempts) == sender.MAX_FAILURES and bot.telegram.screen(FRIEND) == ["pong2x"]


async def test_an_outage_keeps_the_order_and_uses_up_no_tries(bot, short_waits, monkeypatch):
    await bot.start()
    monkeypatch.setattr(type(bot.daemon.runners[0].channel), "hearing", False)
    bot.telegram.faults["sendMessage"] += [ErrorAnswer(502, "Bad Gateway")] * 3 * sender.MAX_FAILURES
    bot.claude.script(use("send_message", text="One."), Reply("Two."))
    bot.say("go")
    await bot.sees("Two.")
    await until(lambda: bot.telegram.screen(OWNER) == ["One.", "Two."])


async def test_a_send_that_is_never_confirmed_is_repeated_once(bot, short_waits):
    await bot.start()
    break_sends(bot, "pong1x", Unconfirmed("no answer"), arrives=True)
    bot.say("ping1x", FRIEND)
    await bot.sees("may not have arrived")
    await bot.idle()
    assert bot.telegram.screen(FRIEND) == ["pong1x"] * 2


@pytest.mark.parametrize("error", [InternalError("a fault"), TypeError("a fault")])
async def test_a_programming_error_is_not_an_outage(bot, logged, error):
    await bot.start()
    attempts = break_sends(bot, "pong1x", error)
    bot.say("ping1x", FRIEND)
    await bot.sees("could not be delivered")
    assert (await bot.ask("ping2x", FRIEND)).text == "pong2x" and len(attempts) == 1
    logged.clear()


async def test_an_answer_for_somebody_who_blocked_the_bot_is_kept(bot):
    await bot.start()
    bot.telegram.faults["sendMessage"].append(ErrorAnswer(403, "Forbidden: bot was blocked by the user"))
    bot.say("ping1x", FRIEND)
    assert "pong1x" not in (await bot.sees("blocked by the user")).text
    await bot.ask("/resend")
    await bot.sees("pong1x", FRIEND)


async def test_stop_drops_what_still_waits_to_be_sent(bot):
    bot.paced = True
    await bot.start()
    bot.claude.brain = lambda r: Reply(tools=[("send_message", {"text": f"n{len(r.everything)}"})] * 10)
    bot.say("go")
    await bot.told("still wait for this chat")
    bot.say("/stop")
    await bot.sees("still to be sent are dropped")
    await bot.idle()
    assert sum(text.startswith("n") for text in bot.telegram.screen(OWNER)) < 15


async def test_stop_breaks_off_an_upload(bot):
    await bot.start()
    began = asyncio.Event()

    async def hang(*_, **__):
        began.set()
        await asyncio.Future()

    bot.daemon.runners[0].channel.send_file = hang
    bot.claude.script(*FILE)
    bot.say("go")
    await began.wait()
    bot.say("/stop")
    await bot.sees("1 message(s) or file(s)")
    await bot.idle()


async def test_clearing_the_history_deletes_what_was_given_up_in_that_workspace_only(bot, short_waits):
    await bot.start()
    bot.telegram.faults["sendDocument"] += [ErrorAnswer(400, "Bad Request: no")] * 99
    break_sends(bot, "There.", sender.Unavailable("no"))
    for chat in (FRIEND, OWNER):
        bot.claude.script(*FILE)
        bot.say("go", chat)
        await bot.idle()
    await bot.clear_history(FRIEND)
    assert len(list(bot.data.glob("spool/*"))) == 1
    assert "2 message(s)" in (await bot.ask("/resend")).text
