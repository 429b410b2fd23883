import asyncio
import tarfile

from tests.harness import FRIEND, GROUP, OWNER, STRANGER
from tests.standins.claude import Reply, use


async def ask(bot, text, topic, user=OWNER, chat=GROUP):
    return (await bot.ask(text if text[0] == "/" else f"@test_bot {text}", chat, user, topic=topic)).text


async def result(bot, topic, name, /, **arguments):
    bot.claude.script(use(name, **arguments), Reply("Done."))
    await ask(bot, "go", topic)
    return bot.claude.requests[-1].results[0]


async def run(bot, *arguments):
    return await asyncio.to_thread(bot.launch(*arguments, "--config", "config.yaml").wait)


async def test_a_topic_leaves_the_others_alone_and_loses_nothing(bot):
    (shared := bot.data / f"workspaces/telegram_{GROUP}").mkdir(parents=True)
    (shared / "skills/tides").mkdir(parents=True)
    for name, text in {
        "MEMORY.md": "Likes tea",
        "SOUL.md": "Be exact",
        "plan": "old",
        "skills/tides/SKILL.md": "Ebb",
    }.items():
        (shared / name).write_text(text)
    (bot.home / "secret").write_text("hunter2")
    (shared / "USER.md").symlink_to(bot.home / "secret")
    grants = [{"env": {"WHERE": "group"}, "chats": [f"telegram:{GROUP}"]}]
    await bot.start(chats={f"telegram:{GROUP}": {"open": True, "tools": ["*"]}}, grants=grants)
    await ask(bot, "the penguins", 6)
    assert "in a topic" in await ask(bot, "/workspace own", None)
    assert "Only allowed" in await ask(bot, "/workspace own", 5, STRANGER)
    assert "now has a workspace of its own" in await ask(bot, "/workspace own", 5, FRIEND)
    await ask(bot, "the walruses", 5)
    first = bot.claude.requests[-1]
    assert all(word in first.system for word in ("Be exact", "tides")) and "hunter2" not in first.system
    assert "Likes tea" in first.news and str(shared) in first.news
    await result(bot, 5, "write_file", path="SOUL.md", content="Be a pirate")
    assert "oldgroup" in await result(bot, 5, "shell", command=f"cat {shared}/plan; echo $WHERE; rm {shared}/plan")
    assert "pirate" in bot.claude.requests[-1].system and (shared / "plan").exists()
    assert "Nothing was found" in await result(bot, 5, "search_history", words="penguins")
    assert "walruses" in await result(bot, 5, "search_history", words="walruses")
    assert "Nothing was found" in await result(bot, 6, "search_history", words="walruses")
    assert "Be exact" in bot.claude.requests[-1].system
    assert "topic-" in await ask(bot, "/workspace shared", 5)
    assert "walruses" in await result(bot, 6, "search_history", words="walruses")
    assert [file.read_text() for file in shared.glob("topic-*/SOUL.md")] == ["Be a pirate"]
    assert list(shared.parent.glob("telegram*")) == [shared]


async def test_backup_and_forget_take_in_a_topic_s_workspace(bot):
    await bot.start()
    await ask(bot, "/workspace own", 5)
    await result(bot, 5, "write_file", path="walruses", content="x")
    await bot.stop()
    assert await run(bot, "backup", "saved.tar.gz") == 0
    with tarfile.open(bot.home / "saved.tar.gz") as tar:
        assert any(name.endswith("/walruses") for name in tar.getnames())
    assert await run(bot, "forget", f"telegram:{GROUP}", "--yes") == 0
    assert not list(bot.data.glob("workspaces/*"))
    await bot.start()
    assert "shares its files" in await ask(bot, "/workspace", 5)


async def test_a_private_topic_keeps_its_workspace_through_a_link(bot):
    await bot.start(channels=("telegram", "discord"))
    bot.workspace.mkdir(parents=True)
    (bot.workspace / "plan").write_text("old")
    await ask(bot, "/workspace own", 5, chat=OWNER)
    assert "outside the topic" in await ask(bot, "/link", 5, chat=OWNER)
    await bot.discord.say(OWNER, "/link")
    code = (await bot.discord.sees(OWNER, "/link ")).text.split("/link ")[1].split("`")[0]
    asked = await bot.ask(f"/link {code}")
    bot.telegram.press(OWNER, asked, asked.buttons["Link"])
    await bot.sees("Linked")
    bot.claude.script(use("shell", command=f"pwd; cat {bot.data}/workspaces/discord_{OWNER}/plan"))
    await ask(bot, "go", 5, chat=OWNER)
    assert all(word in bot.claude.requests[-1].results[0] for word in (f"telegram_{OWNER}%3A5", "old"))


async def test_undo_follows_files_that_a_change_of_workspace_has_left_or_moved(bot):
    await bot.start()
    shared = bot.data / f"workspaces/telegram_{GROUP}"
    await result(bot, 5, "write_file", path="first", content="x")
    await result(bot, 5, "write_file", path="second", content="x")
    await ask(bot, "/workspace own", 5)
    assert "left as they are" in await ask(bot, "/undo", 5) and (shared / "second").exists()
    await result(bot, 5, "write_file", path="second", content="x")
    await ask(bot, "/workspace shared", 5)
    assert "put back" in await ask(bot, "/undo", 5)
    assert (shared / "second").exists() and not list(shared.glob("topic-*/second"))
    assert "put back" in await ask(bot, "/undo", 5) and not (shared / "first").exists()
