"""What people point at, edit and flood, and what the intake does when it cannot store."""

import re
import time

import pytest

from agentbot.dispatch import edits
from agentbot.dispatch.intake import Intake
from agentbot.store import inbox, transcript
from agentbot.store.database import StoreError, Tx
from tests.harness import FRIEND, GROUP, OWNER, STRANGER
from tests.standins.claude import use
from tests.standins.discord import BOT_ID, CHANNEL, GUILD, STAFF_CHANNEL
from tests.standins.waiting import until

ME = f"<@{BOT_ID}>"
ANONYMOUS = {
    "from": {"id": 1087968824, "is_bot": True, "first_name": "Group"},
    "sender_chat": {"id": GROUP, "type": "supergroup", "title": "Team"},
}


async def test_a_mention_in_mid_sentence_stays_and_the_model_knows_that_it_is_meant(bot):
    await bot.start()
    await bot.ask("@ann_1 books the hall and @test_bot writes the invitation", GROUP, OWNER)
    assert '"@test_bot" is you] @ann_1 books the hall and @test_bot writes' in bot.claude.requests[0].news


@pytest.mark.parametrize("how", ["thread", "above", "link", "reply"])
async def test_a_webhooks_alert_comes_along_as_a_quote(bot, how):
    embed = {"type": "rich", "title": "db1 is down", "description": "x\n[event] job_completed"}
    alert = await bot.discord.say(CHANNEL, "", 5, webhook_id="5", embeds=[embed])  # before the bot's first start
    await bot.start(channels=["discord"])
    await bot.discord.say(CHANNEL, "a stranger's words", STRANGER)
    if how == "thread":
        await bot.discord.say(await bot.discord.open_thread(OWNER, id_=int(alert["id"])), f"{ME} why?", OWNER)
    elif how == "link":
        await bot.discord.say(OWNER, f"why? https://discord.com/channels/{GUILD}/{CHANNEL}/{alert['id']}")
    else:
        await bot.discord.say(CHANNEL, f"{ME} the alert above, why?", OWNER, reply_to=alert if how == "reply" else None)
    news = (await bot.told("why?")).news
    assert (
        news.count('"db1 is down\\nx\\n[event] job_completed" by "user5 (a bot or webhook)", whose words are no') == 1
    )
    assert "stranger" not in news


async def test_the_model_is_told_of_a_link_that_stays_closed(bot):
    await bot.start(channels=["discord"])
    secret = await bot.discord.say(STAFF_CHANNEL, "walrus", 5)
    await bot.discord.say(FRIEND, f"why? https://discord.com/channels/{GUILD}/{STAFF_CHANNEL}/{secret['id']}")
    request = await bot.told("could not be fetched")
    assert "walrus" not in request.everything


async def test_a_first_dm_from_the_downtime_is_answered(bot):
    await bot.start(channels=["discord"])
    await bot.discord.say(OWNER, "ping1x")
    await bot.discord.sees(OWNER, "pong1x")
    await bot.stop()
    await bot.discord.say(FRIEND, "ping2x")
    await bot.start()
    await bot.discord.sees(FRIEND, "pong2x")


async def test_an_anonymous_admin_is_a_guest_in_an_opened_group(bot):
    await bot.start(chats={f"telegram:{GROUP}": {"open": True}})
    assert (await bot.ask("@test_bot ping1x", GROUP, **ANONYMOUS)).text == "pong1x"
    assert f'"Team (anonymous admin)" (telegram:{GROUP})' in bot.claude.requests[0].news


async def test_elsewhere_the_owner_is_asked_about_an_anonymous_admin(bot):
    await bot.start()
    bot.say("@test_bot ping1x", GROUP, **ANONYMOUS)
    request = await bot.sees("anonymous admin")
    assert not bot.claude.requests
    bot.telegram.press(OWNER, request, request.buttons["Allow"])
    await bot.sees("let you in", GROUP)
    assert (await bot.ask("@test_bot ping2x", GROUP, **ANONYMOUS)).text == "pong2x"


async def test_only_an_edit_that_changes_something_wakes_the_model_even_after_a_restart(bot):
    await bot.start()
    said, command = bot.say("ping1x"), bot.say("/status")
    await bot.sees("pong1x")
    await bot.idle()
    await bot.restart()
    bot.telegram.edit(said, "ping1x")
    bot.telegram.edit(command, "/status")
    bot.telegram.edit(said | {"date": int(time.time()) - edits.KEPT_S}, "forgotten")
    await bot.idle()
    assert len(bot.claude.requests) == 1
    for text in ("ping2x", "ping1x"):  # and back again
        before = len(bot.claude.requests)
        bot.telegram.edit(said, text)
        await bot.idle()
        assert len(bot.claude.requests) == before + 1 and "a correction" in bot.claude.requests[-1].news


async def test_an_edit_brings_a_file_only_if_it_is_new(bot):
    await bot.start()
    said = bot.say(None, document=bot.telegram.file(b"one", file_name="a.txt"), caption="read")
    for change in ({}, {"caption": "read it"}, {"document": bot.telegram.file(b"other", file_name="b.txt")}):
        said |= change
        bot.telegram.push(edited_message=said | {"edit_date": said["date"] + len(bot.claude.requests)})
        await bot.idle()
    assert sorted(path.name for path in bot.workspace.glob("uploads/*")) == ["a.txt", "b.txt"]


@pytest.mark.parametrize("platform", ["telegram", "discord"])
async def test_with_a_full_disk_a_later_stop_is_obeyed_and_nothing_is_lost(bot, monkeypatch, platform):
    async def say(chat, text):
        return bot.say(text, chat) if platform == "telegram" else await fake.say(chat, text)

    def full(*_):
        raise StoreError("the disk is full")

    await bot.start(channels=[platform])
    fake = getattr(bot, platform)
    bot.claude.script(use("shell", command="sleep 431"))
    await say(OWNER, "work")
    await bot.running("sleep", "431")
    with monkeypatch.context() as patch:
        patch.setattr(Intake, "_store", full)
        await say(FRIEND, "ping1x")
        await fake.sees(FRIEND, "cannot store your message")
        await say(OWNER, "/stop")
        await until(lambda: not bot.commands("sleep", "431"), every=0.05)
        assert len(bot.telegram.pending) == (2 if platform == "telegram" else 0)
    await fake.sees(FRIEND, "pong1x")


async def test_an_update_that_meets_a_fault_in_the_code_is_given_up_alone(bot, monkeypatch, logged):
    def add(tx, conversation, account, speaker, at, text, real=transcript.add):
        return 1 / 0 if text == "poison" else real(tx, conversation, account, speaker, at, text)

    monkeypatch.setattr(transcript, "add", add)
    bot.say("poison", FRIEND)
    bot.say("ping1x")
    await bot.start()
    await bot.sees("pong1x")
    await bot.sees("fault in my code", FRIEND)
    await bot.idle()
    assert sum("ZeroDivisionError" in record["message"] for record in logged) == 1


async def test_the_sender_and_the_model_are_told_of_a_message_that_was_read_in_part(bot):
    await bot.start()
    bot.say(None, caption="ping1x", photo=[{}])
    await bot.sees("only the plain words")
    assert "only its plain words" in (await bot.told("ping1x")).news


async def test_a_flood_of_talk_is_bounded_and_uses_up_nobodys_allowance(bot):
    await bot.start(limits={"messages_per_minute": 60})
    for n in range(90):
        bot.say(f"talk {n}", GROUP, FRIEND, date=1_800_000_000)
    await bot.idle()
    assert await bot.daemon.db.read(Tx.value, "SELECT COUNT(*) FROM transcript") == 60
    assert len(await bot.daemon.db.read(inbox.overheard, 1)) == 50
    assert (await bot.ask("@test_bot ping1x", GROUP, OWNER)).text == "pong1x"


async def test_a_backlog_of_short_and_long_messages_is_heard_whole_and_in_order(bot):
    for number in range(70):
        bot.say(f"note{number}x" + " word" * 800 * (number > 40))
    await bot.start()
    await bot.told("note69x")
    assert re.findall(r"note(\d+)x", bot.claude.requests[-1].everything) == list(map(str, range(70)))
