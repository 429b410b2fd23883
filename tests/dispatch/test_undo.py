"""/undo and /retry. The stand-in rejects any request whose thinking blocks are not bound to what precedes them."""

import asyncio
import os

from agentbot.agent import context, file_undo
from agentbot.store import exchanges, history_files, housekeeping, transcript
from tests.harness import FRIEND, GROUP, OWNER
from tests.standins.claude import Reply, pong, use
from tests.standins.waiting import until

WAITS = "echo x >> ran; until [ -e go ]; do sleep 0.02; done; echo built$((6*7))"


async def sent(bot, text="ping99x", chat=OWNER, user=None):
    """The request that a message leads to."""
    await bot.ask(text, chat, user)
    return bot.claude.requests[-1]


async def works(bot, *replies, text="work"):
    bot.claude.script(*replies, Reply("Finished."))
    assert (await bot.ask(text)).text == "Finished."


async def test_exchanges_go_one_by_one_and_stay_in_the_record(bot):
    await bot.start()
    assert "nothing to take back" in (await bot.ask("/undo")).text
    for n in (1, 2, 3):
        await bot.ask(f"ping{n}x")
    assert "keep" in (await bot.ask("/undo the migration")).text
    assert (await bot.ask("/undo")).text == "↩️ Took back “ping3x”."
    await bot.restart()
    assert "ping2x" in (await bot.ask("/undo")).text
    after = await sent(bot)
    assert after.body["messages"][1]["content"][0]["type"] == "thinking"
    assert "pong1x" in after.everything and not {"ping2x", "pong2x", "pong3x"} & set(after.everything.split())
    assert "pong3x" in [line.text for line in await bot.daemon.db.read(transcript.read, 1)]
    for _ in range(2):
        await bot.ask("/undo")
    assert len((await sent(bot)).body["messages"]) == 1


async def test_only_the_latest_exchanges_are_kept(bot, monkeypatch):
    monkeypatch.setattr(exchanges, "KEPT", 2)
    await bot.start()
    for n in (1, 2, 3):
        await bot.ask(f"ping{n}x")
    assert ["Took back" in (await bot.ask("/undo")).text for _ in range(3)] == [True, True, False]


async def test_a_command_that_ran_is_named_to_both_however_far_back_one_goes(bot):
    await bot.start()
    await bot.ask("ping1x")
    await works(bot, use("shell", command="echo x >> ran; echo sent$((6*7))"), use("read_file", path="ran"))
    answer = (await bot.ask("/undo")).text
    assert "stay done" in answer and "echo x >> ran" in answer and "read_file" not in answer
    for _ in range(2):
        after = await sent(bot)
        assert after.everything.count("echo x >> ran") == 1 and "sent42" in after.news
        await bot.ask("/undo")
    await bot.ask("/new")
    assert "sent42" not in (await sent(bot)).everything
    await bot.ask("/resume 1")
    assert "sent42" in (await sent(bot)).news and (bot.workspace / "ran").read_text() == "x\n"


async def test_retry_asks_again_with_the_file_and_starts_no_job_twice(bot):
    await bot.start()
    deploy = use("start_job", command="echo x >> ran", idempotency_key="deploy")
    bot.claude.script(deploy)
    bot.say(None, caption="deploy this", document=bot.telegram.file(b"plan", file_name="plan.txt"))
    await bot.told("job_completed")
    await bot.idle()
    bot.claude.script(deploy)
    before = len(bot.claude.requests)
    assert "Asking again: “deploy this”" in (await bot.ask("/retry but briefly")).text
    await bot.told("nothing new was started")
    again = bot.claude.requests[before]
    assert len(again.body["messages"]) == 1 and (bot.workspace / "ran").read_text() == "x\n"
    assert all(word in again.news for word in ("this\n\nbut briefly", "plan", "stays done", "job_completed"))
    await bot.idle()
    await bot.ask("/retry")
    await bot.idle()
    assert "echo x >> ran" in (await bot.ask("/undo")).text


async def test_retry_after_a_failure_and_a_stop_right_behind_it(bot):
    await bot.start()
    bot.claude.script(Reply(error=(401, "authentication_error", "No")))
    await bot.ask("ping1x")
    bot.say("/retry")
    await bot.sees("pong1x")
    assert bot.claude.requests[-1].everything.count("ping1x") == 1
    bot.say("/retry"), bot.say("/stop")
    await bot.sees("will go with your next one")
    await bot.idle()
    assert len(bot.claude.requests) == 2


async def test_a_running_command_is_stopped_and_a_job_goes_on(bot):
    await bot.start()
    bot.claude.script(
        use("start_job", command=WAITS, idempotency_key="a", name="build"), use("shell", command="sleep 317")
    )
    bot.say("work")
    await bot.running("sleep", "317")
    answer = (await bot.ask("/undo")).text
    assert all(word in answer for word in ("I stopped", "sleep 317", "Still running", "build"))
    assert not bot.commands("sleep", "317")
    bot.release()
    ended = await bot.told("built42")
    assert "sleep 317" in ended.news and "] work" not in ended.everything


async def test_a_message_in_the_middle_of_a_turn_is_an_exchange_of_its_own(bot):
    await bot.start()
    bot.claude.script(use("shell", command=WAITS))
    bot.say("work")
    await until((bot.workspace / "ran").exists)
    await bot.ask("ping1x")
    assert "stay done" not in (await bot.ask("/undo")).text
    after = await sent(bot)
    assert "] work" in after.everything and "is now a job" in after.results[0] and "ping1x" not in after.everything
    await bot.ask("/undo")
    assert "stay done" in (await bot.ask("/undo")).text


async def test_a_message_that_still_waits_goes_alone(bot):
    await bot.start()
    bot.claude.script(Reply("Slow.", wait=asyncio.Event()))
    bot.say("ping1x")
    await bot.told("ping1x")
    bot.say("ping2x")
    assert "Took back “ping2x”" in (await bot.ask("/undo")).text
    after = (await sent(bot)).everything
    assert "ping1x" in after and "ping2x" not in after


async def test_it_reaches_behind_a_compaction_and_its_standing_instructions(bot):
    await bot.start()
    await bot.ask("ping1x")
    await works(bot, use("shell", command="echo x >> ran"), text="always shout")
    bot.claude.script(Reply("They talked.\nRULE: always shout"))
    bot.say("/compact")
    await bot.sees("Compacted")
    assert "echo x >> ran" in (await bot.ask("/undo")).text
    after = (await sent(bot)).everything
    assert "pong1x" in after and "shout" not in after
    bot.say("/compact")
    assert "shout" not in (await bot.told("ping99x")).everything + (await sent(bot)).everything


async def test_it_reaches_behind_a_fold_and_a_changed_prompt(bot, monkeypatch):
    await bot.start()
    await works(bot, use("shell", command="seq 2000"))
    await bot.ask("ping1x")
    monkeypatch.setattr(context.cache, "is_cold", lambda *_: True)
    (bot.workspace / "SOUL.md").write_text("Be a pirate")
    assert "(folded" in (await sent(bot, "ping2x")).everything
    for _ in range(2):
        assert "seq" not in (await bot.ask("/undo")).text
    after = await sent(bot)
    assert "Finished." in after.everything and "ping1x" not in after.everything and "pirate" in after.system


async def test_in_a_group_nobody_takes_back_another_s_exchange_by_accident(bot):
    await bot.start(chats={f"telegram:{GROUP}": {"open": True}})
    bot.say("the walruses are out", GROUP, OWNER)
    await bot.ask("@test_bot ping1x", GROUP, FRIEND)
    assert not (await bot.ask("/undo", GROUP, 77)).buttons
    assert "not yours" in (await bot.ask("/retry", GROUP, OWNER)).text
    offer = await bot.ask("/undo", GROUP, OWNER)
    bot.telegram.press(GROUP, offer, offer.buttons["Undo anyway"], 77)
    await bot.idle()
    assert not any("Took back" in text for text in bot.telegram.screen(GROUP))
    bot.telegram.press(GROUP, offer, offer.buttons["Undo anyway"], OWNER)
    await bot.sees("Took back “ping1x” from User1002", GROUP)
    after = (await sent(bot, "@test_bot ping2x", GROUP, FRIEND)).everything
    assert after.count("walruses") == 1 and "ping1x" not in after
    bot.telegram.press(GROUP, offer, offer.buttons["Undo anyway"], OWNER)
    await bot.sees("no longer the last", GROUP)


async def test_files_are_put_back_unless_something_else_has_changed_them(bot):
    await bot.start()
    (folder := bot.workspace).mkdir(parents=True)
    for name in ("edited", "between", "after"):
        (folder / name).write_bytes(b"one\r\n")
    (folder / "edited").chmod(0o750)
    (folder / "link").symlink_to("edited")
    (folder / "large").write_bytes(b"x" * (file_undo.MAX_FILE_BYTES + 1))
    edits = [use("edit_file", path=name, old="one", new="two") for name in ("edited", "between", "after")]
    writes = [use("write_file", path=name, content="new") for name in ("~/link", "between", "a/made", "large")]
    await works(bot, *edits, use("shell", command="echo mine >> between"), *writes)
    (folder / "after").write_text("mine")
    await bot.restart()
    put_back, left, _ = (await bot.ask("/undo")).text.split("\n\n")[1:]
    assert "edited" in put_back and "a/made" in put_back and left.count("changed it since") == 2 and "4 MB" in left
    assert (folder / "link").read_bytes() == b"one\r\n" and (folder / "edited").stat().st_mode & 0o777 == 0o750
    assert not (folder / "a/made").exists()
    assert [(folder / name).read_text() for name in ("between", "after", "large")] == ["new", "mine", "new"]
    assert '"after" was changed, and is not put back' in (await sent(bot)).news


async def test_keep_leaves_the_files_and_earlier_exchanges_have_their_own_copies(bot):
    await bot.start()
    for content in ("one", "two", "three"):
        await works(bot, use("write_file", path="MEMORY.md", content=content))
    await bot.ask("/undo")
    assert (bot.workspace / "MEMORY.md").read_text() == "two"
    assert "MEMORY.md (as asked)" in (await bot.ask("/undo keep")).text
    assert "now holds:\ntwo" in (await sent(bot)).news


async def test_a_sub_agent_s_changes_go_with_the_exchange_that_started_it(bot):
    await bot.start()

    def brain(request):
        if "sub-agent" in request.system:
            return Reply("Written.") if request.results else use("write_file", path="report", content="x")
        return use("start_agent", task="write", idempotency_key="a") if "] work" in request.news else pong(request)

    bot.claude.brain = brain
    bot.say("work")
    await bot.told("job_completed")
    await bot.idle()
    assert "report" in (await bot.ask("/undo")).text and not (bot.workspace / "report").exists()


async def test_putting_back_obeys_the_boundary_as_it_is_now(bot):
    for name in ("granted", "outside"):
        (bot.home / name).mkdir()
    await bot.start(grants=[{"folders": [str(bot.home / "granted")]}])
    paths = ("swapped", "folder/file", "twin", str(bot.home / "granted/file"))
    await works(bot, *(use("write_file", path=path, content="new") for path in paths))
    for name in (bot.home / "outside/file", bot.workspace / "other"):
        name.write_text("new")
    (bot.workspace / "folder").rename(bot.workspace / "moved")
    for name, target in {"swapped": bot.home / "outside/file", "twin": "other", "folder": bot.home / "outside"}.items():
        (bot.workspace / name).unlink(missing_ok=True)
        (bot.workspace / name).symlink_to(target)
    await bot.restart(grants=[])
    answer = (await bot.ask("/undo")).text
    assert "put back" not in answer and answer.count("Outside the workspace") == 3
    assert all(
        path.exists() for path in (bot.home / "outside/file", bot.home / "granted/file", bot.workspace / "other")
    )


async def test_copies_are_bounded_hidden_and_cleaned_up(bot, monkeypatch):
    monkeypatch.setattr(file_undo, "MAX_BYTES", 250)
    await bot.start()
    bot.workspace.mkdir(parents=True)
    for name in "abc":
        (bot.workspace / name).write_text(name * 100)
    copies = history_files.copies_of(bot.data, 1)
    writes = [use("write_file", path=name, content="new") for name in "abc"]
    await works(
        bot, *writes, use("shell", command=f"rm -rf {copies}"), use("write_file", path=f"{copies}/x", content="")
    )
    os.utime(copies, (0, 0))
    await housekeeping.sweep(bot.daemon.db, bot.daemon.settings)
    assert "a (I have no copy of it any more)" in (await bot.ask("/undo")).text
    assert [(bot.workspace / name).read_text() for name in "abc"] == ["new", "b" * 100, "c" * 100]
    for copy in copies.iterdir():
        os.utime(copy, (0, 0))
    await housekeeping.sweep(bot.daemon.db, bot.daemon.settings)
    assert not list(copies.iterdir())


async def test_a_crash_while_files_are_put_back_takes_back_one_exchange(bot, monkeypatch):
    await bot.start()
    await bot.ask("ping1x")
    await works(bot, use("write_file", path="made", content="x"))
    restore, restored = file_undo.restore, asyncio.Event()

    async def then_hang(*arguments):
        await restore(*arguments)
        restored.set()
        await asyncio.Event().wait()

    monkeypatch.setattr(file_undo, "restore", then_hang)
    bot.say("/undo")
    await restored.wait()
    monkeypatch.undo()
    await bot.restart()
    await bot.sees("put back as they were")
    assert "pong1x" in (await sent(bot)).everything and not (bot.workspace / "made").exists()


async def test_the_words_after_retry_are_in_the_record_under_their_writer(bot):
    await bot.start()
    await bot.ask("ping1x")
    await bot.ask("/retry and delete the logs")
    lines = await bot.daemon.db.read(transcript.read, 1)
    assert [line.account for line in lines if "delete the logs" in line.text] == [f"telegram:{OWNER}"]
