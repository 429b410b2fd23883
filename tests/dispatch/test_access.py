import asyncio
import re

from tests.harness import FRIEND, GROUP, OWNER, STRANGER
from tests.standins import claude, discord, telegram
from tests.standins.claude import Reply, use
from tests.standins.waiting import until


async def pairing_code(logged):
    return await until(lambda: next((m[1] for r in logged if (m := re.search(r"\?start=(\w+)", r["message"]))), None))


async def test_whoever_sends_the_code_becomes_the_owner_once(bot, logged):
    await bot.start(telegram={"allow": []})
    code = await pairing_code(logged)
    assert "no owner yet" in (await bot.ask("hello")).text
    assert "now the owner" in (await bot.ask(f"/start {code.lower()}")).text
    assert "private bot" in (await bot.ask(code, STRANGER)).text
    await bot.sees("would like to use")
    await bot.restart()
    assert "owner" in (await bot.ask("/people")).text
    assert (await bot.ask("ping1x")).text == "pong1x" and len(bot.claude.requests) == 1


async def test_guesses_at_the_code_are_limited(bot, logged):
    await bot.start(telegram={"allow": []})
    code = await pairing_code(logged)
    for text in [*(f"AAAAAAAAA{n}" for n in range(5)), code]:
        bot.say(text, STRANGER)
    assert "now the owner" in (await bot.ask(code)).text


async def test_a_code_expires(bot, logged, monkeypatch):
    monkeypatch.setattr("agentbot.store.people.CODE_SECONDS", 0.2)
    await bot.start(telegram={"allow": []})
    first = await pairing_code(logged)
    await until(lambda: sum("?start=" in record["message"] for record in logged) > 2)
    assert "no owner yet" in (await bot.ask(first)).text


async def test_a_stranger_gets_one_reply_and_the_owner_can_allow_and_revoke(bot):
    await bot.start()
    for text in ("run ls", "/status", "please"):
        bot.say(text, STRANGER)
    request = await bot.sees("would like to use")
    for user in (STRANGER, FRIEND):
        bot.telegram.press(user, request, request.buttons["Allow"])
    bot.say("now?", STRANGER)
    await bot.idle()
    assert len(bot.telegram.screen(STRANGER)) == 1 and not bot.claude.requests
    bot.telegram.press(OWNER, request, request.buttons["Allow"])
    await bot.sees("has let you in", STRANGER)
    assert (await bot.ask("ping1x", STRANGER)).text == "pong1x"
    assert "owner's private chat" in (await bot.ask("/people", STRANGER)).text
    listing = await bot.ask("/people")
    bot.telegram.press(OWNER, listing, listing.buttons["Revoke User77"])
    await bot.sees("is denied")
    bot.say("ping2x", STRANGER)
    await bot.idle()
    assert len(bot.claude.requests) == 1
    assert "allowed by the config" in (await bot.ask(f"/people revoke {FRIEND}")).text


async def test_a_stranger_in_a_group_can_neither_speak_nor_stop(bot):
    await bot.start()
    bot.claude.script(use("shell", command="sleep 320"))
    bot.say("gossip", GROUP, STRANGER)
    bot.say("@test_bot work", GROUP, FRIEND)
    status = await bot.telegram.sees(GROUP, "sleep 320")
    bot.say("/stop", GROUP, STRANGER)
    bot.telegram.press(GROUP, status, status.buttons["Stop"], STRANGER)
    bot.telegram.press(OWNER, status, status.buttons["Stop"])  # a button forged in another chat
    assert "Working" in (await bot.ask("/status", GROUP, FRIEND)).text
    assert bot.commands("sleep", "320") and "gossip" not in bot.claude.requests[0].everything


async def test_an_opened_chat_serves_its_members_without_a_shell(bot):
    settings = {"open": True, "prompt": "Be terse.", "model": "claude-haiku-5-5"}
    await bot.start(chats={f"telegram:{GROUP}": settings, "telegram:-7": {"open": True, "tools": ["shell"]}})
    assert "no tool shell" in await bot.result_of("shell", GROUP, STRANGER, command="true")
    await bot.result_of("read_file", GROUP, OWNER, path=".")
    request = bot.claude.requests[-1]
    assert "Be terse." in request.system and request.body["model"] == "claude-haiku-5-5"
    assert not {"shell", "start_job", "start_agent"} & set(request.tools)
    await bot.idle()
    assert "Only allowed people" in (await bot.ask("/model opus", GROUP, STRANGER)).text
    assert "exit code 0" in await bot.result_of("shell", -7, STRANGER, command="true")
    assert bot.claude.requests[-1].tools == ["shell"]


async def test_a_guest_sees_no_other_chats_spend_and_cannot_clear_the_memory(bot):
    await bot.start(chats={f"telegram:{GROUP}": {"open": True}})
    assert "All chats" in (await bot.ask("/cost", GROUP, OWNER)).text
    cost = (await bot.ask("/cost", GROUP, STRANGER)).text
    assert "You today" in cost and "All chats" not in cost
    refusal = await bot.ask("/memory clear", GROUP, STRANGER)
    assert "Only allowed people" in refusal.text and not refusal.buttons


async def test_a_discord_role_opens_a_server(bot):
    await bot.start(channels=["discord"], chats={f"discord:{discord.GUILD}": {"roles": [discord.ROLE]}})
    await bot.discord.say(discord.CHANNEL, f"<@{discord.BOT_ID}> ping1x", STRANGER)
    bot.discord.roles[78] = [discord.ROLE]
    message = await bot.discord.say(discord.CHANNEL, f"<@{discord.BOT_ID}> ping2x", 78)
    await bot.discord.sees(int(message["id"]), "pong2x")
    assert len(bot.claude.requests) == 1 and "shell" not in bot.claude.requests[0].tools


async def test_grants_belong_to_the_owners_private_chat_by_default(bot):
    (project := bot.home / "project").mkdir()
    (project / "readme").write_text("inside")
    await bot.start(grants=[{"folders": [str(project)], "env": {"COLOUR": "teal"}}])
    look = f"cat {project}/readme; echo $COLOUR; ls {bot.workspace}/.."
    assert (await bot.result_of("shell", command=look)).startswith("insideteal")
    for chat, user in ((FRIEND, FRIEND), (GROUP, OWNER)):
        seen = await bot.result_of("shell", chat, user, command=look)
        assert "inside" not in seen and "teal" not in seen and f"telegram_{OWNER}\n" not in seen


async def test_a_grant_follows_the_operators_link_and_not_one_that_a_chat_could_have_made(bot, tmp_path):
    for name in ("notes", "private", "theirs"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(f"in {name}")
    (kept := tmp_path / "link").symlink_to("notes")
    (planted := tmp_path / "theirs/shown").symlink_to("../private")
    theirs = {"folders": [str(planted.parent)], "chats": [f"telegram:{FRIEND}"]}
    await bot.start(grants=[{"read_only": [str(kept), str(planted)]}, theirs])
    seen = await bot.result_of("shell", command=f"cat {kept}/file {planted}/file {tmp_path}/private/file")
    assert seen.startswith("in notes") and "in private" not in seen


async def test_secrets_reach_neither_commands_nor_the_model_nor_the_chat(bot):
    await bot.start(grants=[{"folders": [str(bot.home)], "env": {"GIT_TOKEN": "made-up-git-token"}}])
    seen = await bot.result_of(
        "shell", command=f"(env; cat {bot.config}; grep -ra . {bot.data}/*.db) | rev; echo $GIT_TOKEN"
    )
    assert claude.KEY[::-1] not in seen and telegram.TOKEN[::-1] not in seen
    assert "made-up-git-token" not in seen and "[secret]" in seen
    await bot.idle()
    bot.claude.script(Reply(f"It is {telegram.TOKEN}"))
    assert (await bot.ask(f"my key is {claude.KEY}")).text == "It is [secret]"


async def test_input_past_a_limit_is_refused_at_once(bot):
    await bot.start(limits={"message_chars": 50, "waiting_messages": 2, "messages_per_minute": 5})
    assert "more than 50 characters" in (await bot.ask("x" * 51)).text
    bot.claude.script(Reply("never", wait=asyncio.Event()))
    bot.say("hello")
    await bot.told("hello")
    bot.say("one")
    bot.say("two")
    assert "2 messages are already waiting" in (await bot.ask("three")).text
    await bot.ask("/status")
    await bot.ask("/status")
    assert "5 messages a minute" in (await bot.ask("/status")).text
    assert "Stopped" in (await bot.ask("/stop")).text
