import asyncio
import time

import pytest

from tests.harness import FRIEND, GROUP, OWNER
from tests.standins import discord
from tests.standins.chat import ErrorAnswer
from tests.standins.claude import Reply, use
from tests.standins.waiting import until


async def test_stop_ends_the_whole_tree_and_continue_knows_what_was_done(bot):
    await bot.start()
    command = "echo partial; trap '' TERM; (setsid sleep 301 &); sleep 302"
    calls = [
        ("write_file", {"path": "a", "content": "x"}),
        ("shell", {"command": command}),
        ("shell", {"command": "touch b"}),
    ]
    bot.claude.script(Reply(tools=calls))
    bot.say("count the walruses")
    await bot.running("sleep", "302")
    reply = (await bot.ask("/STOP@Test_Bot")).text
    assert "Stopped: the answer in progress; echo partial" in reply and "Already finished: write_file a" in reply
    assert not bot.commands("sleep", "301") and not bot.commands("sleep", "302")
    await bot.idle()
    assert len(bot.claude.requests) == 1 and not (bot.workspace / "b").exists()
    await bot.ask("continue")
    last = bot.claude.requests[-1]
    assert "count the walruses" in last.everything
    assert last.results == ["Wrote 1 bytes.", "partial\n[stopped]", "not run: The user stopped this"]


async def test_stop_hangs_up_on_the_model_and_keeps_waiting_messages_for_later(bot):
    await bot.start()
    bot.claude.script(Reply("never", wait=asyncio.Event()))
    bot.say("hello")
    request = await bot.told("hello")
    bot.say("ping1x")
    assert "1 waiting message" in (await bot.ask("/stop")).text
    await until(lambda: request.hung_up_at)
    await bot.restart()
    await bot.idle()
    assert len(bot.claude.requests) == 1
    assert (await bot.ask("ping2x")).text == "pong1x pong2x"


async def test_stop_ends_running_and_queued_jobs_and_wakes_nobody(bot):
    await bot.start(jobs={"max_running": 1})
    jobs = [("start_job", {"command": f"sleep 30{n}", "idempotency_key": str(n)}) for n in (3, 4)]
    bot.claude.script(Reply(tools=jobs), Reply("started"), use("shell", command="sleep 305"))
    await bot.ask("go")
    bot.say("work", FRIEND)
    await bot.running("sleep", "305")
    reply = (await bot.ask("/stop")).text
    assert "sleep 303" in reply and "sleep 304" in reply and "Still" not in reply
    assert not bot.commands("sleep", "303") and not bot.commands("sleep", "304") and bot.commands("sleep", "305")
    await bot.ask("and now?")
    assert len(bot.claude.requests) == 4 and bot.claude.requests[-1].news.count("status=cancelled") == 2


async def test_stop_with_nothing_running(bot):
    await bot.start()
    assert (await bot.ask("/stop")).text == "Nothing is running."


async def test_a_stop_in_a_backlog_ends_only_what_came_before_it(bot):
    for text in ("ping1x", "/stop", "ping2x"):
        bot.say(text, date=int(time.time()) - 600)
    await bot.start()
    await bot.sees("pong2x")
    await bot.idle()
    assert len(bot.claude.requests) == 1 and "sent 10m" in bot.claude.requests[0].news
    assert ["withdrawn by /stop" in block["text"] for block in bot.claude.requests[0].news_blocks] == [True, False]


async def test_a_stop_sent_while_it_was_down_comes_before_the_stored_work(bot):
    await bot.start()
    command = "touch began; until [ -e go ]; do sleep 0.05; done; touch tested"
    tests = use("start_job", command=command, idempotency_key="t")

    def deploy(request):
        return use("start_job", command="touch deployed", idempotency_key="d", depends_on=[request.job_id])

    bot.claude.script(tests, deploy, Reply("started"))
    await bot.ask("go")
    await until((bot.workspace / "began").exists)
    await bot.stop()
    bot.release()
    await until((bot.workspace / "tested").exists)
    bot.telegram.faults["getUpdates"].append(ErrorAnswer(502, "Bad Gateway"))  # the backlog is late
    bot.say("/stop")
    await bot.start()
    await bot.sees("Stopped: ")
    await bot.idle()
    assert not (bot.workspace / "deployed").exists() and len(bot.claude.requests) == 3


async def test_a_stop_that_arrives_late_spares_newer_work(bot):
    await bot.start()
    bot.claude.script(use("shell", command="sleep 306"))
    bot.say("work")
    await bot.running("sleep", "306")
    assert "goes on" in (await bot.ask("/stop", date=int(time.time()) - 600)).text
    assert bot.commands("sleep", "306")


async def test_the_stop_button_stops_its_own_turn_and_no_later_one(bot):
    await bot.start()
    bot.claude.script(use("shell", command="sleep 307"), use("shell", command="sleep 308"))
    bot.say("work")
    status = await bot.telegram.sees(OWNER, "sleep 307")
    bot.telegram.press(OWNER, status, status.buttons["Stop"])
    await bot.sees("Stopped")
    await until(lambda: status.message_id in bot.telegram.deleted)
    bot.say("work again")
    await bot.running("sleep", "308")
    bot.telegram.press(OWNER, status, status.buttons["Stop"])
    await bot.sees("already ended")
    assert bot.commands("sleep", "308") and not bot.commands("sleep", "307")


async def test_new_forgets_and_ends_the_turn_but_not_the_jobs(bot):
    await bot.start()
    bot.claude.script(use("start_job", command="sleep 309", idempotency_key="k"), use("shell", command="sleep 310"))
    bot.say("the walruses")
    await bot.running("sleep", "310")
    assert "1 job(s) still run" in (await bot.ask("/new")).text
    assert bot.commands("sleep", "309") and not bot.commands("sleep", "310")
    await bot.ask("ping1x")
    assert len(bot.claude.requests[-1].body["messages"]) == 1 and "walruses" not in bot.claude.requests[-1].everything


async def test_commands_are_answered_during_a_turn_without_the_model(bot):
    await bot.start()
    bot.claude.script(use("shell", command="sleep 311"))
    bot.say("work")
    await bot.running("sleep", "311")
    bot.say("/stop@other_bot")
    assert "shell sleep 311" in (await bot.ask("/status")).text
    assert "/verbose" in (await bot.ask("/help")).text
    assert "I don't know /stpo" in (await bot.ask("/stpo")).text
    assert len(bot.claude.requests) == 1 and bot.commands("sleep", "311")
    assert (await bot.ask("/tmp is full, ping1x")).text == "pong1x"


def job(seconds):
    return use("start_job", command=f"sleep {seconds}", idempotency_key=str(seconds))


async def test_the_stop_button_ends_what_its_turn_started_and_offers_the_rest(bot):
    await bot.start()
    bot.claude.script(job(312), Reply("Serving."), job(313), use("shell", command="sleep 314"))
    await bot.ask("start the dev server")
    bot.say("write a poem")
    status = await bot.telegram.sees(OWNER, "sleep 314")
    bot.telegram.press(OWNER, status, status.buttons["Stop"])
    report = await bot.sees("Still running, from before: sleep 312")
    assert bot.commands("sleep", "312") and not bot.commands("sleep", "313") and not bot.commands("sleep", "314")
    bot.telegram.press(OWNER, report, report.buttons["Stop the rest"])
    await bot.idle()
    assert not bot.commands("sleep", "312") and len(bot.claude.requests) == 4


async def test_the_stop_button_names_the_presser_and_leaves_other_peoples_messages(bot):
    await bot.start()
    bot.claude.script(Reply("Roses are", hold=asyncio.Event()))
    bot.say("@test_bot a poem", GROUP, OWNER)
    status = await bot.telegram.sees(GROUP, "Roses")
    bot.say("@test_bot ping1x", GROUP, FRIEND)
    bot.telegram.press(GROUP, status, status.buttons["Stop"], OWNER)
    await bot.sees(f"Asked by User{OWNER}", GROUP)
    await bot.sees("pong1x", GROUP)


@pytest.mark.parametrize("words", ["now", "it please!", "abcdef", "the job"])
async def test_stop_with_other_words_stops_all(bot, words):
    await bot.start()
    bot.claude.script(job(315), Reply("Started."))
    await bot.ask("go")
    assert "Stopped: sleep 315" in (await bot.ask(f"/stop {words}")).text and not bot.commands("sleep", "315")


async def test_stop_with_a_jobs_id_among_words_stops_that_job_alone(bot):
    await bot.start()
    bot.claude.script(job(316), job(317), Reply("Started."))
    await bot.ask("go")
    await bot.running("sleep", "317")
    assert "no job job_nope" in (await bot.ask("/stop job_nope")).text
    assert "sleep 316" in (await bot.ask(f"/stop only {bot.claude.requests[1].job_id.upper()}, please")).text
    assert bot.commands("sleep", "317") and not bot.commands("sleep", "316")


async def test_stop_in_a_channel_tells_of_work_in_its_threads(bot):
    await bot.start(channels=["discord"])
    bot.claude.script(use("shell", command="sleep 318"))
    thread = int((await bot.discord.say(discord.CHANNEL, f"<@{discord.BOT_ID}> work", OWNER))["id"])
    await bot.running("sleep", "318")
    await bot.discord.say(discord.CHANNEL, "/stop", FRIEND)
    offer = await bot.discord.sees(discord.CHANNEL, "1 thread(s)")
    assert bot.commands("sleep", "318")
    await bot.discord.press(discord.CHANNEL, offer, offer.buttons["Stop the threads"], FRIEND)
    await bot.discord.sees(thread, f"Asked by user{FRIEND}")
    assert not bot.commands("sleep", "318")


@pytest.mark.parametrize("ahead", [-120, 120])
async def test_a_wrong_clock_changes_neither_a_stop_nor_a_messages_age(bot, ahead):
    bot.telegram.clock_ahead = ahead
    await bot.start()
    check = use("schedule", when="in 1s", text="look", check=True)
    bot.claude.script(job(319), check, Reply("Set."), use("shell", command="sleep 321"))
    await bot.ask("go")
    await bot.running("sleep", "321")
    assert "goes on" not in (await bot.ask("/stop")).text
    assert not bot.commands("sleep", "319") and not bot.commands("sleep", "321")
    assert " ago" not in bot.claude.requests[0].news


async def test_a_fast_clock_loses_no_discord_message_from_downtime(bot):
    bot.discord.clock_ahead = -120
    await bot.start(channels=["discord"])
    await bot.stop()
    message = await bot.discord.say(discord.CHANNEL, f"<@{discord.BOT_ID}> ping1x", OWNER)
    await bot.start()
    await bot.discord.sees(int(message["id"]), "pong1x")
    assert " ago" not in bot.claude.requests[0].news


async def test_words_after_new_open_the_new_conversation(bot):
    await bot.start()
    await bot.ask("the walruses")
    bot.say("/new what about ping1x")
    await bot.sees("pong1x")
    assert "afresh" in bot.telegram.screen(OWNER)[1]
    assert bot.claude.requests[-1].everything.endswith("] what about ping1x")
    assert "walruses" not in bot.claude.requests[-1].everything
