"""Slack from end to end: the real daemon and slack_sdk, and a stand-in for Slack."""

import asyncio
import re
import subprocess
import sys

import pytest
from aiohttp import web

from agentbot.store import backup
from tests.channels.conftest import served
from tests.cluster import Cluster
from tests.harness import FRIEND, OWNER, STRANGER
from tests.standins import claude
from tests.standins.chat import ErrorAnswer
from tests.standins.claude import Reply, use
from tests.standins.slack import APP_TOKEN, BOT, CHANNEL, GROUP_DM, PRIVATE, SHARED, TOKEN, FakeSlack, links
from tests.standins.waiting import until

ME = f"<@{BOT}>"


class Workspace(FakeSlack):
    def settings(self, channels=(), **more):
        ours = {"token": TOKEN, "app_token": APP_TOKEN, "allow": [f"U{OWNER}", f"U{FRIEND}"]}
        return more | {
            "channels": channels,
            "slack": ours | {"api_url": f"{self.url}/slack/api"} | more.get("slack", {}),
        }

    async def lasting(self, chat, word):
        return await until(
            lambda: next((s for s in self.shown[chat] if word in s.text and "Stop" not in s.buttons), None)
        )

    async def working(self, chat):
        return await until(lambda: next((s for s in self.shown[chat] if "Stop" in s.buttons), None))


@pytest.fixture
async def slack(bot):
    fake = Workspace()
    async with served(fake.routes()) as fake.url:
        yield fake
        await bot.close()
    assert not fake.pings and not fake.fetched


async def test_from_the_guided_set_up_to_an_answer(bot, slack, screen):
    bot.configure(**slack.settings(slack={"token": None, "app_token": None, "allow": []}))
    terminal = screen("init")
    await terminal.answer(r"(?s)Anthropic API key.*skip\): ", claude.KEY)
    app_tokens = [APP_TOKEN, "xapp-made-up-wrong-token"]
    while (question := (await terminal.shows(r"(?s)(\w+ (?:bot|app) token:|Enter it again|Saved)"))[1]) != "Saved":
        answers = {"Slack bot token:": TOKEN, "Enter it again": "y"}
        answer = app_tokens.pop() if question == "Slack app token:" else answers.get(question, "")
        await terminal.answer(r"(Enter to [\w ]+\)|\[Y/n\]): ", answer)
    assert not app_tokens and "AGENTBOT_SLACK_APP_TOKEN" in terminal.text
    assert await terminal.ends() == 0 and not any(token in terminal.text for token in (TOKEN, APP_TOKEN))
    bot.launch("run")
    code = (await until(lambda: re.search(r"the code (\w{10}) .*ours\.slack\.com", bot.log)))[1]
    await until(lambda: slack.socket is not None)
    slack.say(OWNER, code)
    await slack.lasting(OWNER, "You are now the owner")
    slack.say(OWNER, "ping1x")
    await slack.lasting(OWNER, "pong1x")
    assert not any(code in request.everything for request in bot.claude.requests)


async def test_doctor_names_a_missing_scope_and_leaves_the_running_bot_its_socket(bot, slack, cli):
    await bot.start(**slack.settings())
    socket = slack.socket
    slack.scopes.remove("files:read")
    assert re.search(r"slack: connected as agentbot.*\n.*lacks these scopes: files:read", await cli("doctor"))
    assert slack.socket is socket


def test_unconfigured_it_loads_only_its_settings():
    script = "import sys, agentbot.app; print(*sorted(name for name in sys.modules if 'slack' in name))"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert loaded.split() == ["channels.slack", "channels.slack.platform"]


async def test_a_mention_is_answered_once_in_its_thread_and_pings_nobody(bot, slack):
    await bot.start(**slack.settings())
    bot.claude.script(Reply(text := "<!channel> <@U1002> @here see https://a.example/once"))
    slack.say(CHANNEL, "the build is red", FRIEND)
    thread = slack.say(CHANNEL, f"{ME} why?", OWNER)
    answer = await slack.lasting(thread, text)
    slack.say(thread, "ping1x", OWNER)
    await slack.lasting(thread, "pong1x")
    first, _ = bot.claude.requests
    assert "the build is red" in first.news and first.news.count("why?") == 1 and "Person 1001" in first.news
    assert links(answer.params["blocks"]) == ["https://a.example/once"] and not slack.shown[CHANNEL]


async def test_an_open_chat_admits_no_outsider_until_the_owner_does(bot, slack):
    slack.users["U78"] = {"team_id": "T0THEIRS"}
    await bot.start(**slack.settings(chats={f"slack:{SHARED}": {"open": True}}))
    slack.say(SHARED, "their talk", 78)
    theirs = slack.say(SHARED, f"{ME} ping1x", 78)
    await slack.lasting(slack.say(SHARED, f"{ME} ping2x", STRANGER), "pong2x")
    request = await slack.lasting(OWNER, "(slack:U78) would like")
    assert not slack.shown[theirs] and not re.search("ping1x|their talk", bot.claude.requests[-1].everything)
    slack.press(OWNER, request, request.buttons["Allow"])
    await slack.lasting(78, "has let you in")
    await slack.lasting(slack.say(SHARED, f"{ME} ping3x", 78), "pong3x")


async def test_each_room_has_its_own_workspace(bot, slack):
    await bot.start(**slack.settings())
    bot.claude.brain = lambda request: Reply("Done.") if request.results else use("write_file", path="a", content="a")
    for chat in (CHANNEL, CHANNEL, PRIVATE, GROUP_DM):
        await slack.lasting(slack.say(chat, f"{ME} write", OWNER), "Done.")
    slack.say(OWNER, "write")
    await slack.lasting(OWNER, "Done.")
    assert len(list(bot.data.glob("workspaces/slack_*/a"))) == 4


async def test_a_message_steers_the_work_and_the_typed_stop_ends_it(bot, slack):
    await bot.start(**slack.settings())
    bot.claude.script(use("shell", command="sleep 2101"))
    slack.say(OWNER, "work")
    await bot.running("sleep", "2101")
    slack.say(OWNER, "ping1x")
    await slack.lasting(OWNER, "pong1x")
    assert bot.commands("sleep", "2101")
    slack.say(OWNER, "!stop")
    await slack.lasting(OWNER, "Stopped")
    assert not bot.commands("sleep", "2101")


async def test_either_stop_button_ends_the_turn_but_not_for_a_stranger(bot, slack):
    await bot.start(**slack.settings())
    bot.claude.brain = lambda request: Reply("So far", hold=asyncio.Event())
    native, ordinary = (slack.say(CHANNEL, f"{ME} work", OWNER) for _ in range(2))
    await until(lambda: slack.statuses[native] and slack.statuses[ordinary])
    slack.click_stop(native, STRANGER)
    slack.click_stop(native, FRIEND)
    slack.press(ordinary, status := await slack.working(ordinary), status.buttons["Stop"], FRIEND)
    for thread in (native, ordinary):
        await slack.lasting(thread, "Stopped")
        await until(lambda: len(slack.screen(thread)) == 1)  # noqa: B023
        assert slack.statuses[thread] == ["processing", "active"]
    assert slack.screen(native) == slack.screen(ordinary) and "Person 1002" in slack.screen(native)[0]


@pytest.mark.parametrize(("text", "kind"), [("All done.", "edit"), ("All done: https://a.example/once", "send")])
async def test_a_streamed_answer_takes_the_status_messages_place(bot, slack, text, kind):
    await bot.start(**slack.settings())
    bot.claude.script(Reply(text, hold=(hold := asyncio.Event())))
    await slack.working(thread := slack.say(CHANNEL, f"{ME} work", OWNER))
    hold.set()
    assert (await slack.lasting(thread, text)).kind == kind
    await until(lambda: slack.screen(thread) == [text] and slack.statuses[thread][-1:] == ["active"])


async def test_an_approval_goes_to_the_owner_who_decides_by_button(bot, slack):
    await bot.start(**slack.settings())
    bot.claude.script(use("shell", command="echo approved-$((1+1))", outside_sandbox=True))
    slack.say(FRIEND, "go")
    request = await slack.lasting(OWNER, "echo approved")
    slack.press(OWNER, request, request.buttons["Approve"])
    await until(lambda: any("approved-2" in str(request.results) for request in bot.claude.requests))
    await until(lambda: [s for s in slack.shown[OWNER] if s.kind == "edit" and not s.buttons])


async def test_files_go_both_ways_and_a_clip_is_the_senders_words(bot, slack):
    async def transcribe(request):
        await request.read()
        return web.json_response({"text": "ping7x"})

    async with served([web.post("/{path:.*}", transcribe)]) as url:
        await bot.start(**slack.settings(voice={"url": url}))
        clip = slack.file(b"0000ftypM4A ", "audio_message.m4a", subtype="slack_audio", user=f"U{OWNER}")
        slack.say(OWNER, "", files=[clip])
        await slack.lasting(OWNER, "pong7x")
    bot.claude.script(
        use("write_file", path="b.txt", content="reply"), use("send_message", text="Here", files=["b.txt"])
    )
    thread = slack.say(CHANNEL, f"{ME} read", OWNER, files=[slack.file(b"the plan")])
    assert await until(lambda: slack.uploads) == [(thread, "b.txt", b"reply")]
    assert [path.read_bytes() for path in bot.data.glob("workspaces/slack_C1*/**/*notes.txt")] == [b"the plan"]


async def test_what_was_sent_during_downtime_is_answered_once_but_not_again_after_a_restore(bot, slack):
    await bot.start(**slack.settings())
    await slack.lasting(thread := slack.say(CHANNEL, f"{ME} ping1x", OWNER), "pong1x")
    await bot.stop()
    await asyncio.to_thread(backup.write, settings := bot.daemon.settings, file := bot.home / "b.tar.gz")
    slack.say(thread, "ping2x", OWNER)
    slack.say(FRIEND, "ping3x")
    await bot.start()
    slack.retry()
    await asyncio.gather(slack.lasting(thread, "pong2x"), slack.lasting(FRIEND, "pong3x"))
    await bot.stop()
    await asyncio.to_thread(backup.restore, settings, file, True)
    await bot.start()
    slack.say(thread, "ping4x", OWNER)
    await slack.lasting(thread, "pong4x")
    await until(lambda: bot.daemon.runners[0].caught_up)
    await bot.idle()
    assert (slack.screen(thread), slack.screen(FRIEND)) == (["pong1x", "pong2x", "pong4x"], ["pong3x"])


async def test_a_flood_limit_delays_only_its_channel(bot, slack):
    bot.paced = True
    await bot.start(**slack.settings())
    slack.faults["chat.postMessage"].append(ErrorAnswer(429, "ratelimited", retry_after=2))
    slack.say(OWNER, "ping1x")
    await until(lambda: slack.rejected)
    slack.say(FRIEND, "ping2x")
    assert (await slack.lasting(FRIEND, "pong2x")).at < (await slack.lasting(OWNER, "pong1x")).at
    assert len(slack.rejected) == 1


async def test_all_chats_share_the_limit_on_edits_and_no_answer_waits_for_it(bot, slack):
    bot.paced, people, hold = True, range(1001, 1013), asyncio.Event()
    slack.limits["chat.update"] = 5, 6
    await bot.start(**slack.settings(slack={"allow": [f"U{person}" for person in people]}))
    bot.claude.brain = lambda request: Reply("All done.", hold=hold)
    for person in people:
        slack.say(person, "work")
    await until(lambda: slack.calls.count("chat.update") >= 3)
    hold.set()
    await until(lambda: all(slack.screen(person) == ["All done."] for person in people))
    assert not slack.rejected and slack.calls.count("chat.postMessage") > len(people)


async def test_link_joins_a_slack_account_to_another(bot, slack):
    await bot.start(**slack.settings(channels=("telegram",)))
    await bot.result_of("write_file", path="mine", content="shared")
    await bot.idle()
    slack.say(OWNER, "!link " + re.search(r"link (\w{10})", (await bot.ask("/link")).text)[1])
    question = await slack.lasting(OWNER, "your own account?")
    slack.press(OWNER, question, question.buttons["Link"])
    await slack.lasting(OWNER, "Linked")
    bot.claude.script(use("read_file", path="mine"))
    slack.say(OWNER, "read")
    await until(lambda: "shared" in str(bot.claude.requests[-1].results))


async def test_another_node_takes_over_in_the_middle_of_a_send(bot, slack, postgres):
    cluster = Cluster(bot, postgres.new_database())
    bot.configure(**slack.settings(database_url=cluster.url))
    await asyncio.gather(cluster.add("one"), cluster.add("two"))
    holder = await cluster.holder("channel:slack")
    await until(lambda: slack.socket is not None)
    slack.say(OWNER, "ping1x")
    await slack.lasting(OWNER, "pong1x")
    slack.hangs.add("chat.postMessage")
    slack.say(OWNER, "!cost")
    await until(lambda: len(slack.screen(OWNER)) == 2)
    holder.kill()
    await asyncio.to_thread(holder.wait)
    slack.hangs.clear()
    slack.say(OWNER, "ping2x", live=False)
    await slack.lasting(OWNER, "pong2x")
    await until(lambda: len(slack.screen(OWNER)) == 3)
    assert slack.screen(OWNER)[::2] == ["pong1x", "pong2x"]
