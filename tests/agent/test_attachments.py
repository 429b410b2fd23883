import asyncio

from agentbot.agent import mailbox
from tests.standins.claude import Reply
from tests.standins.waiting import until


async def test_a_file_whose_platform_a_reload_has_removed_costs_only_the_file(bot, monkeypatch):
    monkeypatch.setattr(mailbox, "FOLLOW_UP_S", -1)  # or else the file would be fetched at once
    await bot.start(channels=("telegram", "discord"))
    bot.claude.script(Reply("Late.", wait=(answer := asyncio.Event())))
    bot.say("work")
    await bot.told("work")
    bot.say(None, caption="ping1x", document=bot.telegram.file(b"plan", file_name="plan.txt"))
    await until(lambda: not bot.telegram.pending)
    bot.configure(channels=("discord",))
    bot.daemon.reloads.on_signal()
    await until(lambda: "telegram" not in bot.daemon.runtime.channels)
    answer.set()
    assert "could not be read" in (await bot.told("ping1x")).news


async def test_a_message_for_a_removed_platform_waits_for_it(bot):
    await bot.start()
    bot.claude.script(Reply(tools=[("send_message", {"text": "Soon."})], wait=(answer := asyncio.Event())))
    bot.say("work")
    await bot.told("work")
    bot.configure(channels=("discord",))
    bot.daemon.reloads.on_signal()
    await until(lambda: "telegram" not in bot.daemon.runtime.channels)
    answer.set()
    assert await until(lambda: bot.claude.requests[-1].results) == ["Sent."]
