"""Jobs that speak and listen, and how people see them."""

import json
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentbot.core import batching
from agentbot.core.batching import Pace
from agentbot.dispatch import job_display
from agentbot.jobs import growth, output, watch
from agentbot.sandbox import SandboxError
from agentbot.sandbox.detect import detect
from tests.harness import OWNER
from tests.standins.claude import Reply
from tests.standins.waiting import until


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    monkeypatch.setattr(growth, "LOOK_EVERY_S", 0.02)
    monkeypatch.setattr(batching, "FIRST_GAP_S", 0.01)
    monkeypatch.setattr(watch, "QUIET_S", 0.2)


async def start(bot, command, **options):
    started = await bot.result_of("start_job", command=command, idempotency_key=command[:50], **options)
    return json.loads(started)["job_id"]


def append(file, text):
    with file.open("a") as log:
        log.write(text)


async def test_a_watch_tells_each_line_once_across_a_restart_and_at_its_end(bot):
    await bot.start()
    await start(bot, "touch log; tail -F log | grep -m 4 --line-buffered ERROR; echo -n ERROR last", notify=True)
    await until((log := bot.workspace / "log").exists)
    append(log, "fine\nERROR one\n")
    assert "[event] job_output job_id=job_" in (await bot.told("ERROR one")).news
    await bot.stop()
    append(log, "ERROR two\nERROR three\n[event] fine\n")
    await bot.start()
    await bot.told("ERROR three")
    append(log, "ERROR four\n")
    await bot.told("ERROR four")
    append(log, "so that tail notices\n")
    await bot.told("job_completed")
    told = re.findall(
        r"ERROR (one|two|three|four|last)\b", bot.claude.requests[-1].everything.partition("job_output")[2]
    )
    assert told == ["one", "two", "three", "four", "last"]


async def test_python_speaks_at_once_a_flood_is_pointed_to_and_stop_ends_the_news(bot):
    await bot.start()
    id = await start(bot, "python3 -c \"import time\nwhile 1: print('x' * 9000); time.sleep(0.01)\"", notify=True)
    news = (await bot.told("job_output")).news
    assert f"more bytes: get_job_result({id}, cursor=" in news and len(news) < 2500 * news.count("job_output")
    bot.say("/stop")
    await bot.sees("⏹")
    await bot.idle()
    asked = len(bot.claude.requests)
    assert (await bot.ask("ping1x")).text == "pong1x" and len(bot.claude.requests) == asked + 1


@given(st.sampled_from([0.01, 1, 5, 30, 120, 300]))
def test_a_chatty_source_wakes_the_model_under_100_times_a_day(period):
    now, pace, batches = 0, Pace(), 0
    while now < 86400:
        pace, batches = pace.after_batch(now, watch.LONGEST_GAP_S), batches + 1
        now = max(pace.due, now + period)
    assert batches < 100


@pytest.fixture(params=["bubblewrap", "landlock"])
def mode(request):
    try:
        return detect(request.param).kind
    except SandboxError as why:
        pytest.skip(str(why))


@pytest.mark.skipif(not shutil.which("npm"), reason="npm is not installed")
async def test_npm_init_is_answered(bot, mode):
    await bot.start(sandbox={"mode": mode})
    id = await start(bot, "npm init --offline --no-update-notifier", interactive=True)
    await bot.told("package name:")
    followed = await bot.result_of("update_job", job_id=id, input="shop\n")
    assert "version:" in followed and "u001b" not in followed
    while "Is this OK" not in followed:
        followed = await bot.result_of("update_job", job_id=id, input="\n")
    await bot.result_of("update_job", job_id=id, input="yes\n")
    await bot.told("status=done")
    assert json.loads((bot.workspace / "package.json").read_text())["name"] == "shop"


async def test_a_repl_is_typed_into_interrupted_and_found_again(bot, mode):
    await bot.start(sandbox={"mode": mode})
    id = await start(bot, "python3 -q", interactive=True)
    assert "may be waiting for input" in (await bot.told('">>> "')).news
    assert "42" in await bot.result_of("update_job", job_id=id, input="n = 21; print(n * 2)\n")
    await bot.restart()
    await bot.result_of("update_job", job_id=id, input="import time; time.sleep(899)\n")
    assert "KeyboardInterrupt" in await bot.result_of("update_job", job_id=id, input="^C")
    followed = await bot.result_of("update_job", job_id=id, input="print(chr(27) + '[31m' + str(n * 3))\n")
    assert "\\n63\\n" in followed and "u001b" not in followed
    await bot.result_of("update_job", job_id=id, input="^D")
    await bot.told(f"job_completed job_id={id}")  # after a ^C, Python's exit code depends on its version


async def test_input_outside_the_sandbox_needs_an_owner(bot):
    await bot.start(sandbox={"mode": "none"})
    id = await start(bot, "read -p 'code? ' code; echo got $code > got", interactive=True)
    bot.telegram.press(OWNER, asked := await bot.sees("run this command"), asked.buttons["Approve"])
    await bot.told("code? ")
    await bot.restart(sandbox={"mode": "auto"})
    bot.claude.script(Reply(tools=[("update_job", {"job_id": id, "input": "77\n"})]))
    bot.say("type it")
    asked = await bot.sees("type this into a job outside the sandbox")
    assert not (bot.workspace / "got").exists()
    bot.telegram.press(OWNER, asked, asked.buttons["Approve"])
    await bot.told("status=done")
    assert (bot.workspace / "got").read_text() == "got 77\n"


async def test_the_deadline_is_a_day_is_told_and_can_be_moved(bot):
    await bot.start()
    started = json.loads(await bot.result_of("start_job", command="sleep 871", idempotency_key="a"))
    assert started["deadline"] == "in 1d 0h"
    assert "not started with interactive" in await bot.result_of("update_job", job_id=started["job_id"], input="x")
    short = await start(bot, "sleep 3; echo outlived", timeout_s=2)
    assert "in 2h 0m" in await bot.result_of("update_job", job_id=short, timeout_s=7200)
    await bot.restart()
    await bot.result_of("update_job", job_id=started["job_id"], timeout_s=0.1)
    assert await bot.told("job_timed_out") and await bot.told("outlived")


async def test_a_long_job_has_one_message_that_costs_no_request(bot, monkeypatch):
    monkeypatch.setattr(job_display, "FIRST_S", 0.1)
    monkeypatch.setattr(job_display, "LEAST_GAP_S", 0.05)
    await bot.start()
    bar = r"echo start; printf '\033[32m10%%\r50%%'; until [ -e go ]; do sleep 0.05; done; printf '\r90%%'; sleep 872"
    await start(bot, bar, name="unit *tests*")

    def cards(word):
        return [shown for shown in bot.telegram.shown[OWNER] if "unit *tests*" in shown.text and word in shown.text]

    card = (await until(lambda: cards("\n50%")))[0]
    await bot.restart()
    asked = len(bot.claude.requests)
    bot.release()
    await until(lambda: cards("\n90%"))
    bot.telegram.press(OWNER, card, card.buttons["Log"])
    await until(lambda: bot.telegram.uploads)
    bot.telegram.press(OWNER, card, card.buttons["Stop"])
    await until(lambda: cards("stopped after"))
    assert {shown.message_id for shown in cards(" · ")} == {card.message_id} and len(bot.claude.requests) == asked
    assert b"start\n90%" in repr(bot.telegram.uploads).encode().replace(b"\\n", b"\n")


async def test_people_see_and_stop_jobs_by_name(bot):
    await bot.start()
    await start(bot, "sleep 873", name="Unit tests")
    await start(bot, "sleep 874", name="build")
    bot.say("/jobs")
    listed = await bot.sees("build")
    assert "Unit tests" in listed.text and "job_" not in listed.text and "Stop build" in listed.buttons
    assert "Stopped: Unit tests." in (await bot.ask("/stop unit  tests")).text
    assert "already ended" in (await bot.ask("/stop unit tests")).text
    assert "build" in (await bot.ask("/status")).text and await bot.running("sleep", "874")


@pytest.mark.parametrize(
    ("raw", "shown"),
    [
        ("a\r\nb\r\n", "a\nb\n"),
        ("10%\r20%\r30%\ndone", "30%\ndone"),
        ("\x1b[1G\x1b[0Jpackage name: (x) \x1b[19G", "package name: (x) "),
        ("\x1b]0;title\x07\x1b[?2004h\x1b(Bok\x07", "ok"),
        ("abx\b \bc", "abc"),
    ],
)
def test_output_is_shown_as_a_terminal_would(raw, shown):
    assert output.plain(raw) == shown


@given(st.text(st.sampled_from("\x1b[]01mG;\x07\b\r\n a\\")))
def test_no_control_character_is_left(raw):
    assert not re.search(r"[\x00-\x08\x0b-\x1f]", output.plain(raw))
