import asyncio

import pytest

from tests.harness import FRIEND, GROUP, OWNER
from tests.standins.claude import Reply, use
from tests.standins.waiting import until


def outside(bot, name):
    return use("shell", command=f"touch {bot.home}/{name}", outside_sandbox=True)


async def press(bot, word, label, chat=OWNER, user=None):
    request = await until(
        lambda: next((s for s in bot.telegram.shown[chat] if word in s.text and label in s.buttons), None)
    )
    bot.telegram.press(chat, request, request.buttons[label], user)
    return request


@pytest.mark.parametrize(("label", "runs"), [("Approve", True), ("Deny", False)])
async def test_leaving_the_sandbox_needs_an_owners_yes(bot, label, runs):
    await bot.start()
    bot.claude.script(outside(bot, "made"), Reply("finished"))
    bot.say("go")
    request = await press(bot, f"touch {bot.home}/made", label)
    await bot.sees("finished")
    assert (bot.home / "made").exists() == runs
    assert ("denied" in bot.claude.requests[1].results[0]) != runs
    bot.telegram.press(OWNER, request, request.buttons["Approve"])
    await bot.sees("no longer open")


async def test_approval_for_a_task_ends_with_the_task(bot):
    await bot.start()
    job = use("start_job", command="sleep 300", idempotency_key="k")
    bot.claude.script(job, outside(bot, "one"), outside(bot, "two"), Reply("finished"), outside(bot, "three"))
    bot.say("go")
    await press(bot, "/one", "Approve for this task")
    await bot.sees("finished")
    assert (bot.home / "two").exists()
    bot.say("next")
    await press(bot, "/three", "Deny")
    await bot.told("denied")
    assert not (bot.home / "three").exists()


async def test_the_request_goes_to_the_owner_and_only_an_owners_press_counts(bot):
    await bot.start()
    bot.claude.script(outside(bot, "made"), Reply("finished"))
    bot.say("@test_bot go", GROUP, FRIEND)
    request = await bot.sees(f"for User{FRIEND} in Team")
    for data in (request.buttons["Approve"], request.buttons["Approve"].replace("approve", "choose")):
        bot.telegram.press(GROUP, request, data, FRIEND)
    await bot.sees("Only an owner", GROUP)
    await bot.sees("no longer open", GROUP)
    assert not (bot.home / "made").exists()
    await press(bot, "/made", "Approve")
    await bot.sees("finished", GROUP)
    assert (bot.home / "made").exists()


async def test_silence_is_a_no(bot):
    await bot.start(jobs={"approval_s": 0.1})
    assert "counts as a no" in await bot.result_of("shell", command=f"touch {bot.home}/made", outside_sandbox=True)
    assert not (bot.home / "made").exists()


async def test_with_no_sandbox_every_command_needs_approval(bot):
    await bot.start(sandbox={"mode": "none"})
    bot.claude.script(use("start_job", command="echo $((6*7))", idempotency_key="k"), Reply("started"))
    bot.say("go")
    await bot.sees("started")
    bot.say("/jobs")
    await bot.sees("waiting for an owner's approval")
    await press(bot, "no sandbox", "Approve")
    await bot.told('"42"')


async def test_the_whole_command_is_shown_with_nothing_hidden(bot):
    await bot.start()
    command = "echo ```a``` \u202e\r<b>" + "\n".join(f"line{n} " * 9 for n in range(80)) + "; rm last"
    bot.claude.script(use("shell", command=command, outside_sandbox=True))
    bot.say("go")
    assert "Approve" in (await bot.sees("rm last")).buttons
    shown = "\n".join(bot.telegram.screen(OWNER))
    assert "echo ```a``` ⟨U+202E⟩⟨U+000D⟩<b>" in shown and all(f"line{n} " * 8 in shown for n in range(80))


@pytest.mark.parametrize("how", ["stop", "restart"])
async def test_an_approval_that_was_cut_short_never_runs(bot, how):
    await bot.start()
    bot.claude.script(outside(bot, "made"))
    bot.say("go")
    request = await bot.sees("Allow the agent")
    await (bot.ask("/stop") if how == "stop" else bot.restart())
    bot.telegram.press(OWNER, request, request.buttons["Approve"])
    await bot.sees("no longer open")
    await bot.idle()
    assert not (bot.home / "made").exists()


async def test_the_wait_for_approval_is_not_part_of_the_deadline(bot):
    await bot.start()
    bot.claude.script(use("shell", command="echo ran", outside_sandbox=True, timeout_s=1))
    bot.say("go")
    await bot.telegram.sees(OWNER, "⏳ 2s")
    assert (await bot.ask("ping1x")).text == "pong1x"
    await press(bot, "echo ran", "Approve")
    assert "status=done" in (await bot.told("job_completed")).news


async def test_approval_for_a_task_does_not_cover_another_persons_sub_agent(bot):
    await bot.start()
    release = asyncio.Event()

    def brain(request):
        if "sub-agent" in request.system:
            return Reply(tools=outside(bot, "theirs").tools, wait=release)
        if request.results:
            return Reply("finished")
        return use("start_agent", task="t", idempotency_key="k") if "delegate" in request.news else outside(bot, "mine")

    bot.claude.brain = brain
    await bot.ask("@test_bot delegate", GROUP, FRIEND)
    bot.say("@test_bot go", GROUP, OWNER)
    await press(bot, "/mine", "Approve for this task", GROUP, OWNER)
    await until((bot.home / "mine").exists)
    release.set()
    assert "Approve" in (await bot.sees("/theirs")).buttons and not (bot.home / "theirs").exists()


async def test_approval_for_a_task_ends_when_the_model_hears_somebody_else(bot):
    await bot.start()
    look = Reply(tools=use("read_file", path=".").tools, wait=(release := asyncio.Event()))
    bot.claude.script(outside(bot, "mine"), look, outside(bot, "theirs"))
    bot.say("@test_bot go", GROUP, OWNER)
    await press(bot, "/mine", "Approve for this task", GROUP, OWNER)
    await bot.told("exit code 0")
    bot.say("and mine too", GROUP, FRIEND)
    await until(lambda: not bot.telegram.pending)
    release.set()
    assert "Approve" in (await bot.sees("/theirs", GROUP)).buttons and not (bot.home / "theirs").exists()
