import io
import re
import subprocess
import tarfile
from pathlib import Path

import pytest

from agentbot.store import housekeeping
from tests.harness import FRIEND, OWNER
from tests.standins.claude import Reply, use


async def context(bot):
    await bot.ask("go on")
    return bot.claude.requests[-1].everything


async def test_conversations_are_listed_by_date_and_topic_and_each_stays_resumable(bot):
    await bot.start()
    assert "no earlier conversation" in (await bot.ask("/resume 1")).text
    for text in ("hi", "about the *walruses*", "more of them", "/new", "/new", "about the penguins", "/new"):
        await bot.ask(text)
    await bot.ask("about the seals")
    await bot.restart()
    listing = await bot.ask("/resume")
    assert re.fullmatch(
        r".*\n/resume 1 – “about the penguins”, \d{4}-\d\d-\d\d \d\d:\d\d\n/resume 2 – “hi · about the \*walruses\*”.*",
        listing.text,
    )
    assert "penguins" not in (await bot.ask("/resume walrus")).text
    assert "no conversation 3" in (await bot.ask("/resume 3")).text
    assert "no earlier conversation" in (await bot.ask("/resume 1", FRIEND)).text
    assert "Resumed “about the penguins”" in (await bot.ask("/resume 1")).text
    assert re.findall("walruses|penguins|seals", await context(bot)) == ["penguins"]
    await bot.ask("/resume 1")
    assert re.findall("walruses|penguins|seals", await context(bot)) == ["seals"]
    bot.telegram.press(OWNER, listing, listing.buttons["Resume 2"])
    await bot.sees("Resumed “hi")
    assert "more of them" in (await bot.ask("/undo")).text
    assert re.findall("walruses|penguins|seals|more of", await context(bot)) == ["walruses"]


async def test_a_summary_comes_back_and_so_does_word_of_a_job_that_ended_meanwhile(bot):
    await bot.start()
    bot.claude.script(use("start_job", command="until [ -e go ]; do sleep 0.02; done", idempotency_key="a"))
    await bot.ask("build")
    bot.claude.script(Reply("They build.\nRULE: always shout"))
    bot.say("/compact")
    await bot.sees("Compacted")
    assert "1 job(s) still run" in (await bot.ask("/new")).text
    bot.release()
    job = (await bot.told("job_completed")).job_id
    await bot.idle()
    await bot.ask("/resume 1")
    assert f"jobs ended: {job} (done)" in await context(bot)
    await bot.ask("/compact")
    assert "1. always shout" in bot.claude.requests[-1].news


async def test_what_is_cleared_or_too_old_is_not_listed(bot):
    await bot.start(history={"keep_days": 1e-9})
    for text in ("about the walruses", "/new", "about the penguins", "/new", "/resume 1"):
        await bot.ask(text)
    for _ in range(2):
        await housekeeping.sweep(bot.daemon.db, bot.daemon.settings)
    assert "no earlier" in (await bot.ask("/resume")).text and "penguins" in await context(bot)
    await bot.ask("/new")
    asked = await bot.ask("/memory clear history")
    bot.telegram.press(OWNER, asked, asked.buttons["Clear"])
    await bot.sees("Cleared")
    assert "no earlier" in (await bot.ask("/resume")).text


@pytest.mark.parametrize("commit", ["0919479", "0cea278"])
async def test_conversations_that_a_release_ended_are_found(bot, commit, tmp_path_factory):
    command = ["git", "-C", Path(__file__).parents[2], "archive", commit, "agentbot", "channels"]
    if (archive := subprocess.run(command, capture_output=True)).returncode:
        pytest.skip(f"needs a clone that has commit {commit}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(folder := tmp_path_factory.mktemp("released"))
    await bot.spawn({"PYTHONPATH": str(folder)})
    await bot.ask("about the walruses")
    bot.workspace.mkdir(parents=True, exist_ok=True)
    (bot.workspace / "SOUL.md").write_text("Be a pirate")  # which opens a segment
    for text in ("their tusks", "/new", "about the penguins", "/compact", "their eggs", "/new", "about the seals"):
        await bot.ask(text)
    await bot.kill()
    await bot.start()
    await bot.idle()  # the last answer may be sent again
    listing = (await bot.ask("/resume")).text
    assert re.findall(r"“(.*)”, \d{4}-", listing) == ["about the penguins", "about the walruses"]
    await bot.ask("/resume 2")
    assert re.findall("walruses|tusks|eggs|seals", await context(bot)) == ["walruses", "tusks"]
    assert "about the seals" in (await bot.ask("/resume 1")).text
    assert "penguins" in (await bot.ask("/resume 2")).text and "their eggs" in await context(bot)
