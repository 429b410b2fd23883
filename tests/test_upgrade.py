"""Data that a released commit writes here and now must open whole. Its code comes from the repository's history."""

import asyncio
import io
import os
import shutil
import signal
import subprocess
import tarfile
from pathlib import Path

import aiohttp
import pytest

from agentbot.providers import billing
from tests.harness import FRIEND, GROUP, OWNER, STRANGER
from tests.standins.chat import ErrorAnswer
from tests.standins.claude import Reply, pong, use
from tests.standins.waiting import until
from tests.web.owner import Visitor, get_link

FORMAT_1, FORMAT_2 = "0919479", "0cea278"
# The releases cannot start bubblewrap from a portable build of Python.
OLD_SANDBOX = {"mode": "auto" if hasattr(os, "memfd_create") else "landlock"}
WAITS = "echo {0} >> ran; until [ -e go ]; do sleep 0.05; done; echo {0}$((6*7)); exit 3"


@pytest.fixture(scope="session")
def released(tmp_path_factory, request):
    """The environment in which `python -m agentbot` is a release: the first, unless the test names another."""
    commit = getattr(request, "param", FORMAT_1)
    command = ["git", "-C", Path(__file__).parents[1], "archive", commit, "agentbot", "channels"]
    if not shutil.which("git") or (archive := subprocess.run(command, capture_output=True)).returncode:
        pytest.skip(f"needs git, and a clone that has commit {commit}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(folder := tmp_path_factory.mktemp("released"))
    return {"PYTHONPATH": str(folder)}


async def run(bot, *arguments, env=None):
    return await asyncio.to_thread(bot.launch(*arguments, "--config", "config.yaml", env=env or {}).wait)


def brain(request):
    """Each word in the latest message sets off one kind of work."""
    if "sub-agent" in request.system:
        if "job_completed" in request.news:
            return Reply("The helper's job ended.")
        job = use("start_job", command=WAITS.format("helper"), idempotency_key="h")
        return Reply("Waiting.") if request.results else job
    calls = {
        "remind": use("schedule", when="19:30", text="Eat", zone="Asia/Tokyo"),
        "fail": use("start_job", command="exit 7", idempotency_key="f"),
        "background": use("start_job", command=WAITS.format("job"), idempotency_key="b"),
        "delegate": use("start_agent", task="help", idempotency_key="d"),
        "foreground": use("shell", command=WAITS.format("shell")),
        "ponder": Reply(wait=asyncio.Event()),
    }
    return next((reply for word, reply in calls.items() if request.news.endswith(f"] {word}")), None) or pong(request)


async def use_the_release(bot, released):
    """Leaves it with running commands, a sub-agent, two turns under way, a waiting message and an unsent one."""
    bot.claude.brain = brain
    await bot.spawn(released, sandbox=OLD_SANDBOX)
    await bot.ask(f"/people allow {STRANGER}")
    bot.say("@test_bot the walruses", GROUP - 1, OWNER)
    await bot.sees("Noted.", GROUP - 1)
    bot.telegram.say(GROUP - 1, None, OWNER, migrate_to_chat_id=GROUP)
    for word in ("remind", "fail"):
        await bot.ask(word)
    await bot.told("exit code 7")
    for word in ("background", "delegate"):
        bot.say(word)
        await until(lambda: bot.claude.requests[-1].results and bot.claude.requests[-1].answered_at)
        await until(lambda word=word: any(r.results and word in r.everything for r in bot.claude.requests))
    await until(lambda: any("sub-agent" in r.system and r.results and r.answered_at for r in bot.claude.requests))
    bot.say("foreground", STRANGER)
    await until((bot.data / f"workspaces/telegram_{STRANGER}/ran").exists)
    bot.say("ponder", FRIEND)
    await bot.told("ponder")
    bot.say("ping1x", FRIEND)
    await bot.ask("/status", FRIEND)
    bot.telegram.faults["sendMessage"] += [ErrorAnswer(429, "Too Many Requests", retry_after=600)] * 99
    bot.say("let me in", 78)
    await until(lambda: bot.telegram.rejected and not bot.telegram.pending)


async def check_what_was_stored(bot):
    await bot.sees("pong1x", FRIEND)
    assert "ponder" in (await bot.told("ping1x")).everything
    request = await bot.sees("would like to use")
    bot.telegram.press(OWNER, request, request.buttons["Allow"])
    await bot.sees("has let you in", 78)
    await bot.idle()
    assert "19:30 Asia/Tokyo" in (await bot.ask("/schedules")).text
    await bot.ask("ping2x")
    assert "JST" in (latest := await bot.told("ping2x")).everything and "] remind" in latest.everything
    failed = (await bot.told("exit code 7")).job_id
    assert f"{failed} failed (exit code 7)" in await bot.result_of("get_job_result", job_id=failed)
    assert "walruses" in await bot.result_of("search_history", GROUP, OWNER, words="walruses")
    await bot.result_of("write_file", GROUP, OWNER, path="moved", content="")
    assert (bot.data / f"workspaces/telegram_{GROUP - 1}/moved").exists()
    assert "Traceback" not in bot.log


@pytest.mark.parametrize(
    ("released", "number"),
    [(FORMAT_1, signal.SIGKILL), (FORMAT_1, signal.SIGTERM), (FORMAT_2, signal.SIGKILL)],
    indirect=["released"],
)
async def test_work_under_way_goes_on_after_an_upgrade(bot, released, number):
    await use_the_release(bot, released)
    assert await run(bot, "people", "list") == 1 and "restart it with this release first" in bot.log
    await bot.kill(number)
    bot.telegram.faults.clear()
    await bot.start()
    await bot.told("it is now a job")
    for person in (OWNER, STRANGER):
        bot.release(f"telegram_{person}")
    for output in ("job42", "shell42", "helper42"):
        assert "exit code 3" in (await bot.told(output)).news
    await bot.told("The helper's job ended.")
    await check_what_was_stored(bot)
    ran = [word for file in bot.data.glob("workspaces/*/ran") for word in file.read_text().split()]
    assert sorted(ran) == ["helper", "job", "shell"]


@pytest.mark.parametrize("released", [FORMAT_2], indirect=True)
async def test_the_page_shows_the_names_commands_and_spend_of_format_2(bot, released):
    await bot.spawn(released, sandbox=OLD_SANDBOX, timezone="Pacific/Kiritimati")
    await bot.result_of("shell", command="echo made$((6*7))")
    await bot.sees("Done.")
    await bot.ask("ping1x", FRIEND)
    await bot.kill(signal.SIGTERM)
    await bot.start()
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as http:
        page = await Visitor.signed_in(http, await get_link(bot))
        assert f"User{FRIEND}" in await page.get("conversations")
        timeline = await page.get("conversation", id=1)
        assert timeline.index("<p>go</p>") < timeline.index("made42") < timeline.index("<p>Done.</p>")
        assert "3 requests" in await page.get("spend", by="model")
        today = billing.today(bot.daemon.settings)
        assert f"day={today}&amp;by=chat&amp;key=2" in await page.get("spend")
        assert (await page.get("turns", day=today)).count("from before the upgrade") == 2


async def test_a_backup_of_the_release_is_restored_whole(bot, released):
    bot.base = {}  # with PostgreSQL a backup holds no database
    await use_the_release(bot, released)
    assert await run(bot, "backup", "old.tar.gz", env=released) == 0
    await bot.kill()
    bot.telegram.faults.clear()
    assert await run(bot, "restore", "old.tar.gz", "--replace") == 0
    await bot.start()
    bot.telegram.press(OWNER, held := await bot.sees("may have been done since"), held.buttons["Run all"])
    await bot.told("status=lost")
    await check_what_was_stored(bot)


async def test_a_node_of_the_release_leaves_when_a_newer_one_joins(bot, released, postgres):
    await bot.spawn(released, sandbox=OLD_SANDBOX, database_url=postgres.new_database())
    bot.claude.script(use("shell", command=WAITS.format("shell")))
    bot.say("work")
    await until((bot.workspace / "ran").exists)
    await bot.start()
    assert await asyncio.to_thread(bot.process.wait) == 1
    assert "upgrade agentbot" in bot.log.splitlines()[-1] and "Traceback" not in bot.log
    bot.release()
    await bot.told("shell42")
    assert (bot.workspace / "ran").read_text() == "shell\n"
