import asyncio
import gc
import json
import os
import signal
import socket
import weakref

import aiohttp
import psutil
import pytest
import yaml

from agentbot.config.settings import Settings
from agentbot.dispatch import roles
from channels.registry import setups
from channels.settings import Section
from tests.cluster import Cluster
from tests.harness import FRIEND, GROUP, OWNER, STRANGER
from tests.jobs.test_remote import service  # noqa: F401
from tests.mcp_servers.test_hub import DONE, HEADERS, STDIO, http, offered  # noqa: F401
from tests.standins import claude, telegram
from tests.standins.claude import Reply, use
from tests.standins.waiting import until

SECRET = "made-up-hook-secret-1"


async def reload(bot, **settings):
    if settings:
        bot.configure(**settings)
    shown = bot.telegram.shown[OWNER]
    before = len(shown)
    bot.say("/reload")
    words = ("eloaded", "Needs a restart")
    return await until(lambda: next((s.text for s in shown[before:] if any(w in s.text for w in words)), None))


async def post(bot, path, secret):
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {secret}"}) as session:
        return (await session.post(f"http://127.0.0.1:{bot.daemon.listener.port}{path}", data="it is green")).status


def sections(value):
    if isinstance(value, Section):
        yield value
        value = value.__dict__
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from sections(inner)


def everything(bot, n):
    """Each top-level setting that a reload applies, with a value that depends on `n`."""
    (folder := bot.home / f"folder{n}").mkdir(exist_ok=True)
    (folder / "SOUL.md").write_text(f"Soul number {n}.")
    return {
        "telegram": {"allow": [OWNER, n], "webhook_secret": f"made-up-webhook-{n}"},
        "discord": {"allow": [OWNER, n], "api_url": f"{bot.url}/api/v10"},
        "model": {"name": f"claude-number-{n}", "max_tokens": 1000 * n},
        "providers": {f"work{n}": {"api": "responses", "base_url": bot.url}},
        "persona_dir": str(folder),
        "timezone": f"Etc/GMT-{n}",
        "chats": {f"telegram:{OWNER}": {"prompt": f"Prompt number {n}."}},
        "sandbox": {"mode": ["auto", "none"][n - 1]},
        "grants": [{"read_only": [str(folder)]}],
        "jobs": {"named": [{"name": f"job{n}", "description": "Works.", "command": "true"}]},
        "agents": {"roles": {f"role{n}": {"prompt": "Reads."}}},
        "mcpServers": {f"server{n}": {"disabled": True}},
        "hooks": {f"hook{n}": {"secret": SECRET, "chat": f"telegram:{OWNER}", "relay": True}},
        "history": {"keep_days": n},
        "web": {"anthropic_search": n == 2},
        "voice": {"language": ["de", "fr"][n - 1]},
        "limits": {"message_chars": 100 * n},
        "http": {"port": 0, "metrics_token": f"made-up-metrics-{n}"},
        "log": {"level": ["info", "debug"][n - 1]},
    }


async def test_every_setting_changes_and_nothing_keeps_a_part_of_the_old_config(bot):
    both = {"channels": ("telegram", "discord")}
    first, second = everything(bot, 1), everything(bot, 2)
    known = {field.alias or name for name, field in Settings.model_fields.items()} - setups().keys()
    assert known <= {*first, "data_dir", "database_url"}, "a new setting needs a line in `everything`"
    await bot.start(**both, **first)
    await bot.ask("hello")
    await bot.idle()
    old = [weakref.ref(each) for each in sections(bot.daemon.settings.__dict__)]

    reply = await reload(bot, **both, **second)
    assert [key for key in second if key not in reply] == [] and "made-up" not in reply and "restart" not in reply
    assert (await bot.ask("ping1x " + "x" * 150)).text == "pong1x"
    request = bot.claude.requests[-1]
    assert (request.body["model"], request.body["max_tokens"]) == ("claude-number-2", 2000)
    assert all(words in request.system for words in ("Soul number 2.", "Prompt number 2.", "folder2"))
    assert {"start_job2", "web_search"} <= set(request.tools) and "start_job1" not in request.tools
    assert "role2" in json.dumps(request.body["tools"])
    assert "work2:MODEL" in (await bot.ask("/model")).text
    assert "Sandbox: none" in (await bot.ask("/status")).text
    assert [await post(bot, f"/hooks/hook{n}", SECRET) for n in (1, 2)] == [401, 202]
    await bot.sees("it is green")
    await bot.idle()
    gc.collect()
    assert [type(each()).__name__ for each in old if each()] == []


async def test_a_stream_and_a_job_go_on_and_the_model_is_not_asked_again(bot):
    await bot.start()
    command = "until test -e go; do sleep 0.05; done; echo finished"
    await bot.result_of("start_job", command=command, idempotency_key="k")
    await bot.sees("Done.")
    asked = len(bot.claude.requests)
    bot.claude.script(Reply("The whole answer.", hold=(hold := asyncio.Event())))
    bot.say("hello")
    await until(lambda: len(bot.claude.requests) > asked)
    reply = await reload(bot, model={"name": "claude-other"}, telegram={"webhook_secret": "made-up-other"})
    assert "model.name" in reply and "telegram.webhook_secret" in reply
    hold.set()
    await bot.sees("The whole answer.")
    assert len(bot.claude.requests) == asked + 1
    bot.release()
    request = await bot.told("status=done")
    assert "finished" in request.news and request.body["model"] == "claude-other"


async def test_people_come_and_go_and_a_removed_persons_work_ends(bot):
    await bot.start()
    await bot.result_of("start_job", chat=FRIEND, command="sleep 971", idempotency_key="k")
    await bot.running("sleep", "971")
    await bot.sees("Done.", FRIEND)
    assert "owner's private chat" in (await bot.ask("/reload", FRIEND)).text
    assert "owner's private chat" in (await bot.ask("/reload", GROUP, OWNER)).text
    channel = bot.daemon.runners[0].channel
    assert await reload(bot, telegram={"allow": [OWNER, STRANGER]}) == "Reloaded. Changed: telegram.allow."
    await until(lambda: not bot.commands("sleep", "971"), every=0.05)
    assert (await bot.ask("ping1x", STRANGER)).text == "pong1x"
    assert "private bot" in (await bot.ask("ping2x", FRIEND)).text
    assert bot.daemon.runners[0].channel is channel


async def test_a_bot_that_loses_its_owner_shows_a_code(bot, logged):
    await bot.start()
    await reload(bot, telegram={"allow": []})
    await until(lambda: any("no owner yet" in record["message"] for record in logged))


async def test_a_turn_under_way_obeys_from_its_next_call(bot):
    named = {"name": "say", "description": "Says.", "command": "echo old > said"}
    await bot.start(jobs={"named": [named]}, grants=[{"env": {"WORD": "before"}}])
    calls = [
        ("shell", {"command": "echo $WORD"}),
        ("read_file", {"path": "x"}),
        ("start_say", {"idempotency_key": "k"}),
    ]
    bot.claude.script(Reply(tools=calls, hold=(hold := asyncio.Event())))
    bot.say("hello")
    await until(lambda: bot.claude.requests)
    await reload(
        bot,
        jobs={"named": [named | {"command": "echo new > said"}]},
        grants=[{"env": {"WORD": "after"}}],
        chats={f"telegram:{OWNER}": {"tools": ["shell", "start_say"]}},
    )
    hold.set()
    await bot.told("status=done")
    shell, read, _ = bot.claude.requests[1].results
    assert shell.startswith("after") and "no longer has read_file" in read
    assert (bot.workspace / "said").read_text() == "new\n"


async def test_a_queued_job_starts_when_the_limit_is_raised(bot):
    await bot.start(jobs={"max_running": 1})
    for n in ("972", "973"):
        await bot.result_of("start_job", command=f"sleep {n}", idempotency_key=n)
    assert not bot.commands("sleep", "973")
    await reload(bot, jobs={"max_running": 2})
    await bot.running("sleep", "973")


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ("limits: [", "config.yaml, line"),
        (None, "config.yaml: No such file"),
        ({"limitz": {}}, "did you mean `limits`"),
        ({"grants": [{"folders": ["gone"]}]}, "gone does not exist"),
        ({"jobs": {"named": [{"name": "job", "description": "x", "command": "x"}]}}, "two tools are called start_job"),
        ({"telegram": {"token": "1:made-up-wrong-token"}}, "token"),
        ({"telegram": {"api_url": "http://127.0.0.1:1"}}, "telegram cannot be reached"),
        ({"channels": ()}, "set TELEGRAM_BOT_TOKEN"),
        ({"model": {"api_key": None, "base_url": None}}, "set ANTHROPIC_API_KEY"),
    ],
)
async def test_a_broken_config_is_named_and_the_old_one_stays(bot, fault, named):
    await bot.start()
    if isinstance(fault, dict):
        bot.configure(chats={f"telegram:{OWNER}": {"prompt": "The new prompt."}}, **fault)
    else:
        bot.config.write_text(fault) if fault else bot.config.unlink()
    reply = await reload(bot)
    assert "old config stays" in reply and named in reply and "made-up" not in reply
    assert (await bot.ask("ping1x")).text == "pong1x" and "new prompt" not in bot.claude.requests[-1].system


async def test_what_needs_a_restart_is_named_each_time_and_the_rest_applies(bot):
    await bot.start()
    waiting = "Needs a restart: data_dir, database_url, http.host, http.port."
    reply = await reload(
        bot,
        data_dir="elsewhere",
        database_url="postgresql://127.0.0.1:1/none",
        http={"host": "127.0.0.2", "port": 1},
        limits={"message_chars": 20},
    )
    assert reply == f"Reloaded. Changed: limits.message_chars.\n{waiting}"
    assert await reload(bot) == waiting
    assert "more than 20 characters" in (await bot.ask("x" * 21)).text
    await bot.result_of("write_file", path="a", content="b")
    assert (bot.workspace / "a").exists() and not (bot.home / "elsewhere").exists()


async def test_the_env_file_is_read_again_and_its_proxy_comes_and_goes(bot, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    (env := bot.home / ".env").write_text("KEY=made-up-wrong-key\nNO_PROXY=127.0.0.1,a.example")
    await bot.start(model={"api_key": "${KEY}"})
    assert "pong" not in (await bot.ask("ping1x")).text
    env.write_text(f"KEY={claude.KEY}\nNO_PROXY=127.0.0.1,b.example")
    assert await reload(bot) == "Reloaded. Changed: model.api_key, NO_PROXY."
    assert "pong2x" in (await bot.ask("ping2x")).text and "b.example" in os.environ["NO_PROXY"]
    env.write_text("NO_PROXY=c.example")
    assert "needs the variable KEY" in await reload(bot) and "b.example" in os.environ["NO_PROXY"]
    env.write_text(f"KEY={claude.KEY}")
    assert "NO_PROXY (removed)" in await reload(bot) and "NO_PROXY" not in os.environ


async def test_commands_get_the_proxy_variables_of_the_latest_reload(bot, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    (env := bot.home / ".env").write_text("NO_PROXY=127.0.0.1,a.example")
    await bot.start()
    assert "a.example" in await bot.result_of("shell", command="echo $NO_PROXY")
    env.write_text("NO_PROXY=127.0.0.1,b.example")
    await reload(bot)
    assert "b.example" in await bot.result_of("shell", command="echo $NO_PROXY")


async def test_a_platform_comes_and_goes_and_gets_a_new_token(bot, monkeypatch):
    await bot.start()
    assert "discord (added)" in await reload(bot, channels=("telegram", "discord"))
    await until(lambda: bot.daemon.runners[1].holding and bot.daemon.runners[1].healthy)
    await bot.discord.say(OWNER, "ping1x")
    await until(lambda: any(s.text == "pong1x" for shown in bot.discord.shown.values() for s in shown))
    assert "discord (removed)" in await reload(bot, channels=("telegram",))
    await until(lambda: not bot.discord.socket or bot.discord.socket.closed)

    monkeypatch.setattr(telegram, "TOKEN", "123456789:AAH-made-up-second-token-00000000000")
    bot.configure()
    bot.daemon.reloads.on_signal()  # the old token hears nothing any more
    await until(lambda: bot.daemon.settings.telegram.token.get_secret_value() == telegram.TOKEN)
    assert (await bot.ask("ping2x")).text == "pong2x"


async def test_a_webhook_can_be_turned_on(bot):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    await bot.start(http={"port": port})
    await reload(bot, http={"port": port}, telegram={"webhook_url": f"http://127.0.0.1:{port}/telegram"})
    await until(lambda: bot.telegram.webhook)
    bot.say("ping1x")
    assert await bot.telegram.deliver() == 200
    await bot.sees("pong1x")


async def test_roles_are_watched_once_a_chat_has_some(bot, monkeypatch):
    await bot.start()
    looked = []
    monkeypatch.setattr(roles, "_chats_with_roles", lambda *_: looked.append(1) or [])
    await reload(bot, chats={f"telegram:{GROUP}": {"roles": [5]}})
    await until(lambda: looked)


async def test_a_running_remote_job_gets_its_services_new_key(bot, service):  # noqa: F811
    entry = {"name": "render", "description": "Renders.", "url": service.url, "headers": {"X-Key": "made-up-old"}}
    await bot.start(jobs={"remote": [entry]})
    await bot.result_of("start_render", idempotency_key="k")
    await until(lambda: service.got("GET /jobs/r1"))
    await reload(bot, jobs={"remote": [entry | {"headers": {"X-Key": "made-up-new"}}]})
    service.status = {"status": "done"}
    await bot.told("status=done")
    assert service.seen[-1]["headers"]["X-Key"] == "made-up-new" and len(service.got("POST /jobs")) == 1


async def test_mcp_servers_come_change_and_go_and_no_call_is_cut_off(bot, http, logged, monkeypatch):  # noqa: F811
    def connections(name):
        return sum(record["message"] == f"MCP server {name} is connected" for record in logged)

    web = await http.start()
    await bot.start()
    assert "mcpServers.k (added)" in await reload(bot, mcpServers={"k": web, "s": STDIO | {"env": {"WORD": "one"}}})
    await offered(bot, "k__bake"), await offered(bot, "s__variable")
    assert await bot.result_of("s__variable", name="WORD") == "one"
    bot.claude.script(use("k__simmer"))
    bot.say("cook")
    await until(lambda: "simmering" in http.kitchen.happened)
    await reload(bot, mcpServers={"k": web, "s": STDIO | {"env": {"WORD": "two"}}})
    assert "job_" in await bot.result_of("get_job_status")
    assert await bot.result_of("s__variable", name="WORD") == "two"
    assert (connections("k"), connections("s")) == (1, 2)

    [server] = [child for child in psutil.Process().children(recursive=True) if child.cmdline()[1:] == STDIO["args"]]
    assert "mcpServers.s (removed)" in await reload(bot, mcpServers={"k": web | {"type": "http"}})
    await until(lambda: not server.is_running() and connections("k") == 2)
    await reload(bot, mcpServers={})
    assert not [name for name in bot.daemon.tools.names if "__" in name]
    assert "running" in await bot.result_of("get_job_status") and "taken off" not in http.kitchen.happened
    bot.say("/stop")
    await until(lambda: "taken off" in http.kitchen.happened)


async def test_an_mcp_task_is_followed_with_its_servers_new_key(bot, http, monkeypatch):  # noqa: F811
    await bot.start(mcpServers={"k": (web := await http.start())})
    await offered(bot, "k__bake")
    await bot.result_of("k__bake")
    monkeypatch.setitem(HEADERS, "Authorization", "Bearer made-up-second-key")
    assert await reload(bot, mcpServers={"k": web}) == "Reloaded. Changed: mcpServers.k.headers.Authorization."
    http.tasks.task = DONE
    await bot.told("a loaf")


async def test_an_mcp_task_is_still_followed_after_settings_that_hang_are_taken_back(bot, http):  # noqa: F811
    await bot.start(mcpServers={"k": (web := await http.start())})
    await offered(bot, "k__bake")
    await bot.result_of("k__bake")
    await reload(bot, mcpServers={"k": web | {"headers": HEADERS | {"X-Hang": "yes"}}})
    await asyncio.sleep(1)  # its next look now waits for the new connection
    await reload(bot, mcpServers={"k": web})
    http.tasks.task = DONE
    await bot.told("a loaf")


async def test_sighup_reloads_and_the_log_changes_with_it(bot):
    await bot.spawn()
    bot.config.write_text("limits: [")
    bot.process.send_signal(signal.SIGHUP)
    await until(lambda: "old config stays" in bot.log)
    bot.configure(log={"format": "json"}, telegram={"allow": [OWNER, STRANGER]})
    bot.process.send_signal(signal.SIGHUP)
    await until(lambda: "Changed" in bot.log)
    assert json.loads(bot.log.splitlines()[-1])["message"].endswith("Changed: telegram.allow, log.format.")
    assert (await bot.ask("ping1x", STRANGER)).text == "pong1x"
    assert await bot.kill(signal.SIGTERM) == 0


async def test_it_reaches_every_node_and_one_reply_tells_how_each_fared(bot, postgres):
    cluster = await Cluster(bot, postgres.new_database()).start()
    config = yaml.safe_load(bot.config.read_text())
    bot.config.write_text(yaml.safe_dump(config | {"limits": {"daily_usd": 5}}))
    reply = await reload(bot)
    assert reply.count(socket.gethostname()) == 3 and reply.count("Changed: limits.daily_usd.") == 1
    bot.config.write_text(yaml.safe_dump(config))
    cluster.nodes[0].send_signal(signal.SIGHUP)
    await until(lambda: bot.log.count("SIGHUP: Reloaded. Changed: limits.daily_usd.") == 3)
    assert len(bot.telegram.shown[OWNER]) == 1
