import re
import signal
import socket
import subprocess
import sys

import aiohttp
import pytest

from tests.harness import OWNER
from tests.standins import claude, discord, telegram
from tests.standins.providers import serving
from tests.standins.waiting import until


def test_help_loads_no_heavy_library():
    code = "import sys, agentbot.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pydantic", "asyncio", "aiohttp", "loguru", "yaml"} & set(loaded)


async def test_it_tells_its_version(cli):
    assert re.fullmatch(r"agentbot, version \d+\.\d+\.\d+\n", await cli("--version"))


@pytest.mark.parametrize("command", [[], ["run"], ["init"]])
async def test_with_no_terminal_it_says_what_to_set(cli, bot, command):
    output = await cli(*command, code=1)
    assert "ANTHROPIC_API_KEY, and TELEGRAM_BOT_TOKEN or DISCORD_BOT_TOKEN" in output
    assert f"{bot.home}/" in output and output.count("\n") == 1


async def test_a_server_of_ones_own_needs_no_key(cli, bot):
    assert "set TELEGRAM_BOT_TOKEN or" in await cli("run", code=1, env={"ANTHROPIC_BASE_URL": bot.url})


@pytest.mark.parametrize("command", ["--config=x.yaml people list", "people list --config=x.yaml", "--config=x.yaml"])
async def test_config_may_stand_anywhere(cli, command):
    assert "x.yaml: No such file" in await cli(*command.split(), code=1)


async def test_first_run_checks_each_secret_saves_them_privately_and_pairs(bot, screen):
    bot.configure(
        channels=("telegram", "discord"),
        model={"api_key": "${ANTHROPIC_API_KEY}"},
        telegram={"token": None, "allow": []},
        discord={"token": None},
    )
    terminal = screen()
    await terminal.answer(r"(?s)Anthropic API key.*skip\): ", claude.KEY)
    await terminal.answer(r"(?s)Telegram bot token.*skip\): ", "1:made-up-wrong-token")
    await terminal.answer(r"(?s)Discord bot token.*skip\): ", f'"{discord.TOKEN}" ')
    await terminal.answer(r"(?s)Slack bot token.*skip\): ", "")
    await terminal.answer(r"(?s)Matrix bot token.*skip\): ", "")
    await terminal.answer(r"(?s)FAULT.* telegram: .*oauth2/authorize.*Enter it again.*: ", "y")
    await terminal.answer(r"(?s)Telegram bot token.*skip\): ", telegram.TOKEN)
    code = (await terminal.shows(r"t\.me/test_bot\?start=(\w{10})"))[1]
    assert "owner" in (await bot.ask(code)).text
    assert (await bot.ask("ping1x")).text == "pong1x"
    saved = bot.home / ".env"
    assert saved.stat().st_mode & 0o777 == 0o600
    assert [line.partition("=")[2] for line in saved.read_text().split()] == [claude.KEY, telegram.TOKEN, discord.TOKEN]
    assert not any(secret in terminal.text for secret in (claude.KEY, telegram.TOKEN, discord.TOKEN))


async def test_init_keeps_what_is_not_entered_again(bot, screen):
    (bot.home / ".env").write_text(before := f"# mine\nANTHROPIC_API_KEY={claude.KEY}\nANTHROPIC_BASE_URL={bot.url}\n")
    terminal = screen("init")
    for question in ("present one", "skip", "skip", "skip", "skip"):
        await terminal.answer(rf"{question}\): ", "")
    assert await terminal.ends() == 0
    assert (bot.home / ".env").read_text() == before
    assert (bot.home / ".env").stat().st_mode & 0o777 == 0o600


async def test_chat_shows_the_pairing_code_but_not_the_log(bot, screen):
    bot.configure(telegram={"allow": []})
    terminal = screen("chat")
    assert "owner" in (await bot.ask((await terminal.shows(r"start=(\w{10})"))[1], OWNER)).text
    await terminal.answer("", "ping2x")
    await terminal.answer("pong2x", "/quit")
    assert await terminal.ends() == 0
    assert "is connected" in (bot.data / "chat.log").read_text() and "is connected" not in terminal.text


async def test_piped_chat_prints_the_answer_alone_and_keeps_its_folders_private(cli, bot):
    bot.configure(channels=())
    bot.data.mkdir(0o755)
    assert (await cli("chat", input="ping3x\n")).strip() == "pong3x"
    assert not [path for path in bot.data.iterdir() if path.stat().st_mode & 0o077]


@pytest.mark.parametrize("leave", ["/quit", signal.SIGHUP])
async def test_the_demo_talks_during_a_job_stops_it_and_leaves_nothing(bot, screen, leave):
    bot.config.write_text("not: [read")
    (temporary := bot.home / "tmp").mkdir()
    terminal = screen("demo", env={"TMPDIR": str(temporary)})
    await terminal.answer("(?s)not Claude.*❯", "run sleep 987")
    await bot.running("sleep", "987")
    await terminal.answer("", "hello")
    await terminal.answer("I am listening", "stop")
    await terminal.answer("status=cancelled", "build")
    assert not bot.commands("sleep", "987")
    await bot.running("sleep", "1")
    await terminal.answer("runs in the background", "watch")
    await terminal.answer("(?s)job_output.*ERROR 1: the queue is full", "run sleep 986")
    await bot.running("sleep", "986")
    running = bot.commands("sleep", "986")[0]
    await terminal.answer("", leave) if leave == "/quit" else terminal.process.send_signal(leave)
    assert await terminal.ends() == 0
    assert not running.is_running() and not list(temporary.iterdir())


async def test_serve_jobs_needs_its_token_and_ends_cleanly(cli, bot):
    bot.configure(channels=())
    assert "set AGENTBOT_JOBS_TOKEN" in await cli("serve-jobs", "--port=0", code=1)
    (bot.home / ".env").write_text("AGENTBOT_JOBS_TOKEN=made-up-jobs-token")
    bot.process = bot.launch("serve-jobs", "--port=0")
    url = (await until(lambda: re.search(r"http://127\.0\.0\.1:\d+", bot.log)))[0] + "/jobs/none"
    async with aiohttp.ClientSession() as http:
        assert (await http.get(url)).status == 401
        assert (await http.get(url, headers={"Authorization": "Bearer made-up-jobs-token"})).status == 404
    assert await bot.kill(signal.SIGTERM) == 0


async def test_doctor_passes_a_sound_set_up_beside_the_running_bot(cli, bot):
    await bot.start(channels=("telegram", "discord"))
    passed = re.findall(r"(?m)^ok +(\w+):", await cli("doctor"))
    passed = [subject for subject in passed if subject != "browser"]  # a machine may have none
    assert passed == ["config", "data", "database", "decoders", "sandbox", "model", "telegram", "discord"]


async def test_doctor_names_every_fault_at_once(cli, bot):
    bot.configure(
        model={"api_key": "made-up-wrong-key"},
        telegram={"token": "1:made-up-wrong-token"},
        grants=[{"folders": ["gone"]}],
        mcpServers={"broken": {"command": str(bot.home / "no-such-program")}},
    )
    output = await cli("doctor", code=1)
    assert re.findall(r"(?m)^FAULT ([\w ]+):", output) == ["sandbox", "model", "telegram", "mcp broken"]
    assert "made-up-wrong" not in output


async def test_doctor_says_which_grants_do_less_than_they_seem_to(cli, bot):
    (bot.home / "code").mkdir()
    (bot.home / "link").symlink_to("code")
    bot.configure(grants=[{"folders": ["."]}, {"read_only": ["link"], "chats": ["telegram:-5"]}])
    linked, closed = re.findall(r"(?m)^note +grants: (.*)", await cli("doctor"))
    assert "link is not granted" in linked and linked.endswith("code instead")
    assert "cannot add or remove entries" in closed and "config.yaml" in closed


async def test_doctor_finds_names_that_lead_nowhere(cli, bot):
    bot.configure(chats={"telegram:-5": {"tools": ["default", "files__*", "shel"]}})
    assert "names shel, and there is no such tool" in await cli("doctor")
    bot.configure(persona_dir="nope")
    assert "note  config: the persona_dir" in await cli("doctor")
    await bot.spawn()  # it is no fault to `run` either, which warns
    assert "nope does not exist" in bot.log
    assert "there is no folder" in await cli("backup", str(bot.home / "backups"), code=1)


async def test_doctor_sends_the_request_of_a_real_turn(cli, bot):
    named = [{"name": "deploy", "description": "Deploys.", "command": "true"}]
    await bot.start(jobs={"named": named})
    await bot.ask("hello")
    await cli("doctor")
    turn, doctors = bot.claude.requests
    assert "start_deploy" in doctors.tools and turn.headers["anthropic-beta"] == doctors.headers["anthropic-beta"]
    assert all(turn.body[key] == doctors.body[key] for key in turn.body.keys() - {"messages", "system"})


async def test_doctor_and_run_agree_on_a_port_that_is_taken(cli, bot):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        bot.configure(http={"port": taken.getsockname()[1]})
        assert "FAULT listener: cannot listen" in await cli("doctor", code=1)
        assert "cannot listen" in await cli("run", code=1)


async def test_doctor_names_an_address_that_ends_in_v1(cli, bot):
    bot.configure(model={"base_url": f"{bot.url}/v1"})
    assert "take the /v1 off" in await cli("doctor", code=1)


async def test_set_up_asks_for_a_workspace_if_the_key_needs_one(bot, screen):
    bot.claude.workspace = "wrkspc_made_up"
    bot.configure(channels=(), model={"api_key": "${ANTHROPIC_API_KEY}"})
    terminal = screen("init")
    await terminal.answer(r"(?s)Anthropic API key.*skip\): ", claude.KEY)
    await terminal.answer(r"(?s)Telegram bot token.*skip\): ", "")
    await terminal.answer(r"(?s)Discord bot token.*skip\): ", "")
    await terminal.answer(r"(?s)Slack bot token.*skip\): ", "")
    await terminal.answer(r"(?s)Matrix bot token.*skip\): ", "")
    await terminal.answer(r"(?s)needs a workspace's id.*skip\): ", "wrkspc_made_up")
    await terminal.shows("(?s)key is accepted.*Saved")
    assert "ANTHROPIC_WORKSPACE_ID=wrkspc_made_up" in (bot.home / ".env").read_text()


async def test_set_up_offers_other_providers_and_only_their_library_is_loaded(bot, screen, cli):
    async with serving() as services:
        entry = services["gemini"].entry | {"api_key": "${GEMINI_API_KEY}"}
        bot.configure(channels=(), model={"api_key": None, "base_url": None}, providers={"gemini": entry})
        terminal = screen("init")
        await terminal.answer(r"(?s)Anthropic API key.*choose openai.*skip\): ", "")
        await terminal.answer(r"Provider.*: ", "gemini")
        await terminal.answer(r"Model.*: ", "")
        await terminal.answer(r"(?s)key for gemini.*skip\): ", claude.KEY)
        await terminal.answer(r"(?s)Telegram bot token.*skip\): ", "")
        await terminal.answer(r"(?s)Discord bot token.*skip\): ", "")
        await terminal.answer(r"(?s)Slack bot token.*skip\): ", "")
        await terminal.answer(r"(?s)Matrix bot token.*skip\): ", "")
        await terminal.shows("(?s)gemini:gemini-3.8-flash answers.*Saved")
        assert await terminal.ends() == 0
        output = await cli("chat", input="ping1x\n", program=["-X", "importtime", "-m", "agentbot"])
    assert "pong1x" in output and libraries(output) == {"openai"}


def libraries(output):
    return set(re.findall(r"(?m)\| +(anthropic|openai|boto3|botocore|google\.auth)\.\w+$", output))


async def test_claude_loads_no_other_providers_library(bot, cli):
    bot.configure(channels=(), providers={"work": {"api": "responses", "base_url": bot.url}})
    assert libraries(await cli("chat", input="hi\n", program=["-X", "importtime", "-m", "agentbot"])) == {"anthropic"}


async def test_doctor_tries_each_provider(cli, bot):
    async with serving() as services:
        wrong = services["work"].entry | {"api_key": "made-up-wrong-key", "models": ["big"]}
        bot.configure(channels=(), providers={"openai": services["openai"].entry, "work": wrong})
        output = await cli("doctor", code=1)
    assert "ok    model: openai:gpt-5.6 answers" in output
    assert re.search(r"FAULT model: work:big: .*providers\.work\.api_key", output)


async def test_set_up_asks_for_the_key_of_the_provider_that_the_config_names(bot, screen):
    bot.config.write_text("model: {name: 'deepseek:any'}")
    terminal = screen("init")
    await terminal.shows("API key for deepseek")  # it gets none, so nothing is sent
    assert "Anthropic" not in terminal.text
