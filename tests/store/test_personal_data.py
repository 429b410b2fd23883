"""What `agentbot forget` must find of a person outside their own conversations."""

import asyncio

from agentbot.core.ids import Account
from agentbot.store import awaited, conversations, personal_data, schedules, transcript
from agentbot.store.awaited import Awaited
from agentbot.store.schedules import Schedule
from channels.messages import Place
from tests.harness import FRIEND, GROUP, OWNER


def forget(tx, name):
    found = personal_data.of(tx, name)
    personal_data.erase(tx, found)
    return found


async def test_imported_schedules_that_still_wait_go_with_their_maker_or_their_chat(bot):
    db = (await bot.start()).daemon.db
    ann, bob = Account("discord:1"), Account("discord:2")
    for chat, account, text in (("7", bob, "kept"), ("7", ann, "hers"), ("8", bob, "the channel's")):
        schedule = Schedule("every 1d", "UTC", 2e9, text, False, account, next_at=2e9)
        await db.write(awaited.add, f"discord:{chat}", Awaited(account, [schedule]))
    assert (await db.write(forget, ann)).traces and (await db.write(forget, "discord:8")).traces
    assert not (await db.read(personal_data.of, ann)).traces
    for chat in "78":
        await db.write(conversations.create, "discord", Place(chat, chat, (chat,)), "")
    await db.write(awaited.settle)
    assert [each.text for each in await db.read(schedules.everywhere)] == ["kept"]


async def test_undo_leaves_no_quotation_of_them_in_a_group_s_record(bot):
    await bot.start()
    await bot.ask("@test_bot zebrafish", GROUP, FRIEND)
    assert "zebrafish" in (await bot.ask("/undo", GROUP, FRIEND)).text
    await bot.daemon.db.write(forget, f"telegram:{FRIEND}")
    said = " ".join(line.text for line in await bot.daemon.db.read(transcript.read, 1))
    assert "Took back" in said and "zebrafish" not in said and str(FRIEND) not in said


async def test_no_command_in_a_group_quotes_them_and_other_people_s_words_stay(bot):
    await bot.start()
    await bot.ask("@test_bot hi,\n all", GROUP, OWNER)
    await bot.ask("@test_bot zebrafish " + "and so on " * 9, GROUP, FRIEND)
    await bot.ask("/new", GROUP, OWNER)
    await bot.ask("@test_bot zebrafish again", GROUP, FRIEND)
    bot.say("zebrafish, overheard", GROUP, FRIEND)
    await bot.ask("@test_bot walrus", GROUP, OWNER)
    await bot.stop()
    forgetting = bot.launch("forget", f"telegram:{FRIEND}", "--yes", "--config", "config.yaml")
    assert await asyncio.to_thread(forgetting.wait) == 0, bot.log
    await bot.start()
    before = len(bot.telegram.shown[GROUP])
    assert "hi, all" in (await bot.ask("/resume", GROUP, OWNER)).text
    assert "walrus" in (await bot.ask("/undo", GROUP, OWNER)).text  # which goes back to the earlier topic
    for command in ("/undo", "/retry", "/resume 1", "/resume", "/undo"):
        last = await bot.ask(command, GROUP, OWNER)
    bot.telegram.press(GROUP, last, last.buttons["Undo anyway"], OWNER)
    await bot.idle()
    shown = [each.text for each in bot.telegram.shown[GROUP][before:]]
    assert "Took back" in shown[-1] and not [text for text in shown if "zebrafish" in text or str(FRIEND) in text]
    await bot.ask("@test_bot hello", GROUP, OWNER)
    assert "zebrafish" not in bot.claude.requests[-1].everything
