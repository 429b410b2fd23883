"""The daemon as a whole: start-up, health, and the real process under signals and a full disk."""

import asyncio
import gc
import json
import resource
import signal
import socket
import sqlite3
import threading

import aiohttp
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from agentbot.agent.agent import Agent
from agentbot.core.errors import OperatorError
from agentbot.dispatch.conversation import Conversation
from agentbot.dispatch.sender import ChatSender
from agentbot.jobs.call import Call
from agentbot.jobs.tool import tool
from tests.harness import FRIEND, OWNER
from tests.standins import claude, telegram
from tests.standins.chat import ErrorAnswer
from tests.standins.claude import Reply, use
from tests.standins.waiting import until


async def get(bot, path):
    async with (
        aiohttp.ClientSession() as http,
        http.get(f"http://127.0.0.1:{bot.daemon.listener.port}{path}") as answer,
    ):
        return answer.status, await answer.text()


async def test_a_channel_that_fails_leaves_the_other_up_and_health_says_so(bot, logged):
    await bot.start(channels=["telegram", "discord"])
    await bot.ask("hello")
    status, body = await get(bot, "/healthz")
    assert (status, json.loads(body)) == (200, dict.fromkeys(["ok", "telegram", "discord", "database", "turns"], True))
    bot.telegram.faults["getUpdates"] += [ErrorAnswer(409, "Conflict: terminated by other getUpdates request")] * 9
    bot.say("/status")
    await until(lambda: any("telegram is not listening" in record["message"] for record in logged))
    await bot.discord.say(OWNER, "ping1x")
    await bot.discord.sees(OWNER, "pong1x")
    status, body = await get(bot, "/healthz")
    assert (status, json.loads(body)["telegram"], json.loads(body)["discord"]) == (503, False, True)
    assert len(bot.telegram.faults["getUpdates"]) >= 6


async def test_metrics_count_and_hold_no_text(bot):
    await bot.start()
    await bot.result_of("start_job", command="echo walrus", idempotency_key="k")
    await bot.idle()
    _, text = await get(bot, "/metrics")
    values = {sample.name: sample.value for family in text_string_to_metric_families(text) for sample in family.samples}
    for name in ("turns_total", "turn_seconds_count", "jobs_total", "cost_dollars_total"):
        assert values[f"agentbot_{name}"] > 0
    assert {"agentbot_inbox_depth", "agentbot_tokens_total", "agentbot_event_loop_lag_seconds_count"} <= set(values)
    assert "walrus" not in text


async def test_a_conversation_that_has_gone_quiet_holds_no_object(bot):
    def held():
        gc.collect()
        return [
            each
            for each in gc.get_objects()
            if type(each) in (Conversation, Agent, Call, ChatSender) and id(each) not in old
        ]

    old = {id(each): each for each in gc.get_objects() if type(each) in (Conversation, Agent, Call, ChatSender)}
    await bot.start()
    await bot.result_of("start_job", command="true", idempotency_key="k")
    await bot.result_of("shell", FRIEND, command="true")
    await bot.idle()
    await until(lambda: not held(), every=0.5)


async def test_the_webhook_shares_the_listener(bot):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    await bot.start(http={"port": port}, telegram={"webhook_url": f"http://127.0.0.1:{port}/telegram"})
    bot.say("ping1x")
    secret, bot.telegram.webhook["secret_token"] = bot.telegram.webhook["secret_token"], "wrong"
    assert await bot.telegram.deliver() == 403
    bot.telegram.webhook["secret_token"] = secret
    again = list(bot.telegram.pending)
    assert await bot.telegram.deliver() == 200
    await bot.sees("pong1x")
    bot.telegram.pending = again
    assert await bot.telegram.deliver() == 200
    await bot.idle()
    assert len(bot.claude.requests) == 1 and not bot.telegram.polls


async def test_a_missing_grant_stops_start_up(bot):
    with pytest.raises(OperatorError, match="nowhere does not exist"):
        await bot.start(grants=[{"folders": ["nowhere"]}])


async def test_a_rejected_token_stops_start_up_with_one_line(bot):
    bot.telegram.revoked = True
    bot.configure(log={"level": "warning"})
    assert await asyncio.to_thread(bot.launch("run", "--config", "config.yaml").wait) == 1
    (line,) = bot.log.splitlines()
    assert "BotFather" in line and telegram.TOKEN not in line


async def test_a_second_daemon_and_a_newer_database_are_refused(bot):
    await bot.spawn()
    assert await asyncio.to_thread(bot.launch("run", "--config", "config.yaml").wait) == 1
    assert "another agentbot is using" in bot.log
    assert await bot.kill(signal.SIGTERM) == 0
    database = sqlite3.connect(file := bot.data / "agentbot.db", isolation_level=None)
    database.execute("INSERT INTO migrations VALUES (999)")
    database.close()
    before = file.read_bytes()
    with pytest.raises(OperatorError, match=r"format 999.*upgrade"):
        await bot.start()
    assert file.read_bytes() == before


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
async def test_after_a_signal_each_message_is_answered_once_and_no_command_runs_twice(bot, number):
    await bot.spawn(log={"format": "json"})
    command = "echo ran >> log; sleep 0.31; until [ -e go ]; do sleep 0.05; done; echo result$((6*7)); exit 3"
    bot.claude.script(Reply("pong1x and", hold=asyncio.Event()), use("shell", command=command))
    bot.say("ping1x", FRIEND)
    await bot.telegram.sees(FRIEND, "pong1x and")
    bot.say("work")
    await bot.telegram.sees(OWNER, "shell echo ran")
    await bot.ask("/status")  # by now the status messages have been recorded
    await until(lambda: not bot.telegram.pending)
    await asyncio.sleep(0.2)
    assert await bot.kill(number) == (0 if number == signal.SIGTERM else -number)
    bot.say("ping2x")
    await bot.spawn()
    await bot.sees("pong2x")
    bot.release()
    event = (await bot.told("job_completed")).news
    assert "status=failed" in event and "exit code 3" in event and "result42" in event
    await until(lambda: bot.telegram.screen(FRIEND) == ["pong1x"])
    assert (bot.workspace / "log").read_text() == "ran\n"
    lines = [json.loads(line) for line in bot.log.splitlines()]
    assert any({"conversation", "job"} <= set(line) for line in lines)
    assert claude.KEY not in bot.log and telegram.TOKEN not in bot.log and "ping" not in bot.log


async def test_a_turn_that_keeps_failing_is_set_aside_too(bot, logged, monkeypatch):
    await bot.start()
    with monkeypatch.context() as patch:
        patch.setattr("agentbot.agent.inputs.render", None)
        patch.setattr("agentbot.dispatch.strikes.CALM_S", 0)
        assert "set it aside" in (await bot.ask("hello")).text
    assert (await bot.ask("ping1x")).text == "pong1x"
    logged.clear()


async def test_with_a_full_disk_nothing_is_acknowledged_and_stop_still_works(bot):
    bot.configure()
    bot.process = bot.launch("run", "--config", "config.yaml", stderr=asyncio.subprocess.PIPE)
    bot.claude.script(use("shell", command="sleep 420"))
    bot.say("work")
    await bot.running("sleep", "420")
    daemon = psutil.Process(bot.process.pid)
    daemon.rlimit(resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))  # as on a full disk, every write fails
    bot.say("/stop")
    bot.say("ping1x", FRIEND)
    await bot.telegram.sees(FRIEND, "cannot store your message")
    await until(lambda: not bot.commands("sleep", "420"), every=0.05)
    assert len(bot.telegram.pending) == 2
    daemon.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    await bot.sees("pong1x", FRIEND)
    await bot.kill()
    assert b"check that the disk is not full" in bot.process.stderr.read()
    bot.process.stderr.close()


async def test_health_says_so_when_no_turn_can_start(bot, monkeypatch):
    monkeypatch.setattr("agentbot.web.listener.PROBE_S", 0.2)
    await bot.start()
    await bot.ask("hello")
    release = threading.Event()
    stuck = bot.daemon.db.read(lambda tx: release.wait())
    status, body = await get(bot, "/healthz")
    release.set()
    await stuck
    assert (status, json.loads(body)["turns"]) == (503, False)


async def test_one_chats_blocking_work_leaves_threads_for_the_others(bot):
    release = threading.Event()

    @tool(reads_only=True)
    async def block(call) -> str:
        """Holds many threads."""
        await asyncio.gather(*(asyncio.to_thread(release.wait) for _ in range(50)))
        return "over"

    await bot.start()
    bot.daemon.tools.provide("test", [block])
    bot.claude.script(use("block"))
    bot.say("go", FRIEND)
    try:
        await bot.telegram.sees(FRIEND, "block")
        assert "exit code 0" in await bot.result_of("shell", command="true")
        assert "Stopped" in (await bot.ask("/stop", FRIEND)).text
        assert (await bot.ask("ping1x", FRIEND)).text == "pong1x"
    finally:
        release.set()


async def test_a_conversation_that_keeps_failing_says_so_and_waits_for_the_next_message(bot, logged, monkeypatch):
    monkeypatch.setattr("agentbot.dispatch.dispatcher.FIRST_WAIT_S", 0.001)
    await bot.start()
    with monkeypatch.context() as patch:
        patch.setattr("agentbot.dispatch.conversation.find_chat", None)
        assert "keeps failing" in (await bot.ask("ping1x")).text
        await until(lambda: not bot.daemon.dispatcher.active)
    assert (await bot.ask("ping2x")).text == "pong1x pong2x"
    logged.clear()


async def test_result_of_tells_its_own_call_from_work_that_comes_in_between(bot):
    await bot.start()
    bot.claude.script(use("shell", command="until [ -e go ]; do sleep 0.02; done; echo other"))
    bot.say("work", FRIEND)
    await bot.told("work")
    mine = asyncio.create_task(bot.result_of("shell", command="until [ -e go ]; do sleep 0.02; done; echo mine"))
    await until(lambda: len(bot.claude.requests) == 2 and bot.workspace.exists())
    bot.release(f"telegram_{FRIEND}")
    await bot.told("other")
    bot.release()
    assert "mine" in await mine
