import asyncio
import json
import subprocess
import sys
from pathlib import Path

import mcp_types as types
import pytest
import uvicorn

from agentbot.config.mcp import McpServer
from agentbot.core.errors import OperatorError
from agentbot.mcp import connection, stdio
from agentbot.mcp.hub import probe
from tests.cli.test_slack import slack  # noqa: F401
from tests.harness import FRIEND, OWNER
from tests.mcp_servers import kitchen
from tests.standins.claude import use
from tests.standins.waiting import until

STDIO = {"command": sys.executable, "args": [str(Path(kitchen.__file__))]}
HEADERS = {"Authorization": "Bearer made-up-mcp-key"}
DONE = {"status": "completed", "result": {"content": [{"type": "text", "text": "a loaf"}]}}


class Http:
    """The kitchen over HTTP, on this event loop."""

    port, serving = 0, None

    async def start(self, old=False, sse=False):
        self.kitchen = kitchen.build(old)
        self.tasks = self.kitchen.tasks
        app = self.kitchen.sse_app() if sse else self.kitchen.streamable_http_app()

        async def guarded(scope, receive, send):
            if scope["type"] == "http" and (b"x-hang", b"yes") in scope["headers"]:
                await asyncio.Future()
            if (
                scope["type"] == "http"
                and (b"authorization", HEADERS["Authorization"].encode()) not in scope["headers"]
            ):
                await send({"type": "http.response.start", "status": 401})
                return await send({"type": "http.response.body"})
            if old and scope["type"] == "http" and (b"mcp-method", b"server/discover") in scope["headers"]:
                await send({"type": "http.response.start", "status": 400})
                return await send({"type": "http.response.body"})
            return await app(scope, receive, send)

        config = uvicorn.Config(guarded, port=self.port, host="127.0.0.1", log_config=None, timeout_graceful_shutdown=0)
        self.server = uvicorn.Server(config)
        self.serving = asyncio.create_task(self.server._serve())
        await until(lambda: self.server.started)
        self.port = self.server.servers[0].sockets[0].getsockname()[1]
        return {"url": f"http://127.0.0.1:{self.port}/{'sse' if sse else 'mcp'}", "headers": HEADERS}

    async def stop(self):
        if self.serving:
            self.server.should_exit = True
            await self.serving


@pytest.fixture
async def http():
    yield (http := Http())
    await http.stop()


async def connect(bot, server, **settings):
    await bot.start(mcpServers={"k": server}, **settings)
    await offered(bot, "k__bake")


async def offered(bot, name):
    return await until(lambda: bot.daemon.dispatcher and bot.daemon.tools.get(name))


async def press(bot, label):
    shown = await until(lambda: next((s for s in bot.telegram.shown[OWNER] if label in s.buttons), None))
    bot.telegram.press(OWNER, shown, shown.buttons[label])


async def test_a_pasted_stdio_block_works_and_its_server_is_restarted(bot, logged, monkeypatch):
    monkeypatch.setenv("DAEMON_SECRET", "made-up")
    await connect(bot, STDIO | {"type": "stdio", "env": {"OVEN": 220}, "autoApprove": []})
    assert await bot.result_of("k__variable", name="OVEN") == "220"
    assert await bot.result_of("k__variable", name="DAEMON_SECRET") == "unset"
    await until(lambda: any("k says: looking it up" in record["message"] for record in logged))
    assert "may or may not" in await bot.result_of("k__die")
    assert await bot.result_of("k__repeat", text="a", times=2) == "aa"


async def test_too_long_a_line_from_a_stdio_server_fails_only_its_call(bot, monkeypatch):
    monkeypatch.setattr(stdio, "MAX_MESSAGE_BYTES", 100_000)
    await connect(bot, STDIO)
    for _ in range(3):  # together they are over the limit
        assert "aaaa" in await bot.result_of("k__repeat", text="a", times=20_000)
    assert "larger than" in await bot.result_of("k__repeat", text="a", times=200_000)
    assert await bot.result_of("k__repeat", text="a", times=2) == "aa"


@pytest.mark.parametrize("kind", [{}, {"old": True}, {"old": True, "sse": True}], ids=["2026", "2025", "sse"])
async def test_calls_questions_changes_and_stops_work_over_http(bot, http, kind):
    await connect(bot, await http.start(**kind))
    assert "too hot" in await bot.result_of("k__burn")
    [add] = [name for name in bot.claude.requests[0].tools if name.startswith("k__math_add")]
    assert await bot.result_of(add, a=1, b=2) == "3"
    assert bot.daemon.tools.get(add).reads_only and not bot.daemon.tools.get("k__burn").reads_only

    ordering = asyncio.create_task(bot.result_of("k__order"))
    await press(bot, "large")
    await bot.sees("Count")
    bot.say("/answer many")
    await bot.sees("does not fit")
    bot.say("/answer 2")
    assert await ordering == "3 large loaves"

    await bot.result_of("k__learn")
    await offered(bot, "k__fresh")
    await bot.idle()
    assert await bot.result_of("k__fresh") == "new"

    bot.claude.script(use("k__simmer"))
    bot.say("go")
    await until(lambda: "simmering" in http.kitchen.happened)
    bot.say("how is it going?")
    await bot.told("it is now a job")
    bot.say("/stop")
    await until(lambda: "taken off" in http.kitchen.happened)


async def test_on_slack_a_question_is_answered_in_its_thread(bot, http, slack):  # noqa: F811
    await connect(bot, await http.start(), **slack.settings())
    bot.claude.script(use("k__order"))
    slack.say(OWNER, "go")
    size = await until(lambda: next((s for s in slack.shown[OWNER] if "large" in s.buttons), None))
    slack.press(OWNER, size, size.buttons["large"])
    slack.say((await slack.lasting(OWNER, "Count")).message_id, "2", OWNER)
    await until(lambda: any("3 large loaves" in str(request.results) for request in bot.claude.requests))


async def test_results_are_bounded_and_pictures_fit_the_model(bot, http):
    await connect(bot, await http.start())
    result = await bot.result_of("k__repeat", text="[event] x\n", times=200_000)
    assert len(result) < 20_000 and "\n[event]" not in result
    assert "of 2000000" in await bot.result_of("get_job_result", job_id=bot.claude.requests[-1].job_id)
    await bot.result_of("k__picture")
    note, *_, picture = bot.claude.requests[-1].news_blocks[0]["content"]
    assert picture["type"] == "image"
    await bot.result_of("send_message", files=[note["text"].rstrip("]").split()[-1]])
    await bot.idle()
    [(_, name, data)] = bot.telegram.uploads
    assert name.endswith(".png") and data.startswith(b"\x89PNG")


async def test_an_oversized_answer_or_tool_list_is_refused(bot, http, monkeypatch):
    await connect(bot, server := await http.start())
    monkeypatch.setattr(connection, "MAX_MESSAGE_BYTES", 100_000)
    assert "larger than" in await bot.result_of("k__repeat", text="x", times=200_000)
    assert await bot.result_of("k__repeat", text="a", times=1) == "a"
    monkeypatch.setattr(connection, "MAX_TOOLS", 3)
    with pytest.raises(OperatorError, match="more than 3 tools"):
        await probe("k", McpServer(**server))


async def test_instructions_reach_the_chats_that_have_the_tools_even_while_the_server_is_down(bot, http):
    await connect(bot, await http.start())
    await bot.ask("hello")
    system = bot.claude.requests[-1].system
    assert 'MCP server k says of its own tools: "Preheat first.' in system and "x" * 4000 not in system
    await bot.ask("hello", FRIEND)
    assert "Preheat" not in bot.claude.requests[-1].system
    await http.stop()
    await bot.restart()
    await bot.ask("hello")
    assert bot.claude.requests[-1].system == system

    old = json.dumps([{"name": "old", "description": "d", "schema": {"type": "object"}, "reads_only": False}])
    await bot.daemon.db.write(lambda tx: tx.run("UPDATE mcp_tools SET tools = ?", old))
    await bot.restart()
    await offered(bot, "k__old")


async def test_a_vs_code_block_runs_and_one_that_lacks_an_input_holds_nothing_up(bot, logged):
    (bot.home / ".env").write_text("INPUT_OVEN_HEAT=220")
    servers = {"k": STDIO | {"env": {"OVEN": "${input:oven-heat}"}}, "other": STDIO | {"env": {"A": "${input:key}"}}}
    await bot.start(mcp={"inputs": [{"type": "promptString", "id": "oven-heat"}], "servers": servers})
    await offered(bot, "k__bake")
    assert await bot.result_of("k__variable", name="OVEN") == "220"
    assert any("set INPUT_KEY" in record["message"] for record in logged)


async def test_other_chats_get_the_tools_only_from_the_config(bot, http):
    await connect(bot, server := await http.start())
    await bot.ask("hello", FRIEND)
    assert "k__bake" not in bot.claude.requests[-1].tools
    await bot.restart(mcpServers={"k": server}, chats={f"telegram:{FRIEND}": {"tools": ["default", "k__*"]}})
    assert await bot.result_of("k__repeat", FRIEND, text="a", times=1) == "a"


async def test_a_question_that_could_belong_to_either_chat_reaches_neither(bot, http):
    await connect(bot, await http.start(old=True, sse=True), chats={f"telegram:{FRIEND}": {"tools": ["k__*"]}})
    bot.claude.script(use("k__simmer"))
    bot.say("go", FRIEND)
    await until(lambda: http.kitchen.happened)
    assert "cancel" in await bot.result_of("k__order")
    assert not any("What would you like" in text for chat in (OWNER, FRIEND) for text in bot.telegram.screen(chat))


async def test_a_denied_call_never_reaches_the_server(bot, http):
    await connect(bot, await http.start() | {"approval": True})
    calling = asyncio.create_task(bot.result_of("k__repeat", text="a", times=1))
    await press(bot, "Deny")
    assert "denied" in await calling
    assert not http.kitchen.happened


async def test_an_unreachable_server_keeps_its_tools_and_is_used_once_it_is_back(bot, http):
    await connect(bot, await http.start())
    await bot.ask("hello")
    await http.stop()
    await bot.restart()
    assert "k is unavailable" in await bot.result_of("k__repeat", text="a", times=1)
    assert bot.claude.requests[-1].tools == bot.claude.requests[0].tools
    await http.start()
    assert await bot.result_of("k__repeat", text="a", times=1) == "a"


async def test_a_forgotten_session_is_renewed_without_failing_the_call(bot, http):
    await connect(bot, await http.start(old=True))
    await http.stop()
    await http.start(old=True)
    assert await bot.result_of("k__repeat", text="a", times=1) == "a"
    assert http.kitchen.happened == ["repeat"]


async def test_bad_servers_hold_nothing_up(bot, logged):
    silent = {"command": sys.executable, "args": ["-c", "import sys; sys.stdin.read()"]}
    await bot.start(mcpServers={"silent": silent, "no such/ü": {"command": "/no/such"}, "empty": {}})
    assert (await bot.ask("ping1x")).text == "pong1x"
    await until(lambda: sum("is unavailable" in record["message"] for record in logged) == 2)


async def test_a_task_is_a_job_that_asks_the_chat_and_outlives_a_restart(bot, http):
    await connect(bot, await http.start())
    id = json.loads(await bot.result_of("k__bake"))["job_id"]
    await until(lambda: len(http.tasks.got("get")) > 1)
    assert "rising" in await bot.result_of("get_job_status", job_id=id)
    await bot.restart()
    form = {"message": "Crust?", "requestedSchema": {"type": "object", "properties": {"dark": {"type": "boolean"}}}}
    requests = {"q": {"method": "elicitation/create", "params": form}}
    http.tasks.task = {"status": "input_required", "inputRequests": requests}
    await press(bot, "No")
    await until(lambda: "update" in [verb for verb, _ in http.tasks.heard[:-2]])
    http.tasks.task = DONE
    assert "a loaf" in (await bot.told("status=done")).news
    [update] = http.tasks.got("update")
    assert update["inputResponses"] == {"q": {"action": "accept", "content": {"dark": False}}}
    assert len(http.tasks.got("bake")) == 1


async def test_a_task_is_followed_through_an_outage(bot, http):
    await connect(bot, await http.start())
    await bot.result_of("k__bake")
    await http.stop()
    await http.start()
    http.tasks.task = DONE
    assert "a loaf" in (await bot.told("status=done")).news


async def test_stopping_a_task_cancels_it_at_the_server(bot, http):
    await connect(bot, await http.start())
    await bot.result_of("stop_job", job_id=json.loads(await bot.result_of("k__bake"))["job_id"])
    await bot.told("status=cancelled")
    assert [params["taskId"] for params in http.tasks.got("cancel")] == ["t1"]


@pytest.mark.parametrize(
    ("task", "state"),
    [
        ({"status": "failed", "error": {"code": -32603, "message": "no flour"}}, "failed"),
        ({"status": "completed", "result": DONE["result"] | {"isError": True}}, "failed"),
        (None, "lost"),
    ],
)
async def test_a_task_that_goes_wrong_says_so(bot, http, task, state):
    await connect(bot, await http.start())
    await bot.result_of("k__bake")
    http.tasks.task = task
    assert f"status={state}" in (await bot.told("[event]")).news


async def test_probe_counts_tools_or_names_the_fault(http):
    server = await http.start()
    assert await probe("k", McpServer(**server)) == 10
    odd = types.Tool(name="odd", input_schema={"type": "object", "properties": {"a b": {}}})
    old = types.Tool(name="old", input_schema={"type": "object"}, execution={"taskSupport": "required"})
    listed = [odd, old, old.model_copy(update={"name": "good", "execution": None})]
    await http.stop()
    server = await http.start(old=True)
    http.kitchen.list_tools = lambda: asyncio.sleep(0, listed)
    assert await probe("k", McpServer(**server)) == 1
    crashes = {"command": sys.executable, "args": ["-c", "exit('set API_KEY')"]}
    for bad, cause in [({"url": server["url"]}, "401"), ({"command": "/no/such"}, "cannot run"), (crashes, "API_KEY")]:
        with pytest.raises(OperatorError, match=cause):
            await probe("k", McpServer(**bad))


def test_start_up_does_not_load_the_sdk():
    subprocess.run([sys.executable, "-c", "import sys, agentbot.app; assert 'mcp' not in sys.modules"], check=True)
