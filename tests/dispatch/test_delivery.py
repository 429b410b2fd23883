import asyncio
import itertools
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentbot.dispatch import presenter, progress
from agentbot.dispatch.pacing import Pacer
from channels.base import Rate
from tests.harness import FRIEND, OWNER
from tests.standins.chat import ErrorAnswer
from tests.standins.claude import Reply, use
from tests.standins.waiting import until

ESSAY = "\n\n".join(f"Paragraph {n:03} " + "word " * 15 for n in range(120))


async def test_a_fast_answer_is_a_single_send_and_leaves_nothing_behind(bot, monkeypatch):
    monkeypatch.setattr(progress, "FIRST_S", 30)
    await bot.start()
    before = asyncio.all_tasks()
    await bot.ask("ping1x")
    await bot.idle()
    assert [(shown.kind, shown.text) for shown in bot.telegram.shown[OWNER]] == [("send", "pong1x")]
    await until(
        lambda: not [t for t in asyncio.all_tasks() - before if "ChatSender" in repr(t) or "Dispatcher" in repr(t)]
    )


async def test_text_streams_and_the_answer_takes_its_place(bot, slow_model):
    await bot.start()
    bot.claude.script(Reply("**early** words", hold=(release := asyncio.Event())))
    bot.say("go")
    streamed = await bot.telegram.sees(OWNER, "early words")
    assert "Stop" in streamed.buttons and bot.telegram.shown[OWNER][0].params["disable_notification"]
    release.set()
    final = await bot.sees("early words")
    assert (final.kind, final.message_id, final.text) == ("edit", streamed.message_id, "early words")


async def test_the_end_of_long_work_is_a_new_message(bot, slow_model, monkeypatch):
    monkeypatch.setattr(presenter, "_IN_PLACE_S", 0)
    await bot.start()
    bot.claude.script(Reply("the end", hold=(release := asyncio.Event())))
    bot.say("go")
    await bot.telegram.sees(OWNER, "the end")
    release.set()
    assert (await bot.sees("the end")).kind == "send"
    await until(lambda: bot.telegram.screen(OWNER) == ["the end"])


async def test_notes_that_come_as_thinking_show_with_the_current_tool(bot):
    await bot.start()
    await bot.ask("/verbose full", FRIEND)
    await bot.ask("/verbose quiet", OWNER)
    steps = [Reply(note="Reading *first*.", tools=use("read_file", path=".").tools)]
    steps += [Reply(note="Now the tests.", tools=use("shell", command="sleep 330").tools)]
    bot.claude.brain = lambda request: steps[bool(request.results)]
    for chat, user in ((OWNER, OWNER), (FRIEND, FRIEND), (-5, OWNER)):
        bot.say("@test_bot go", chat, user)
    normal, full = await bot.telegram.sees(-5, "Now the tests."), await bot.telegram.sees(FRIEND, "Now the tests.")
    assert "shell sleep 330" in normal.text and "Reading" not in normal.text and "Stop" in normal.buttons
    assert "Reading *first*.\n› read_file ." in full.text
    await until(lambda: OWNER in bot.telegram.typing)
    assert len(bot.telegram.shown[OWNER]) == 1


async def test_words_to_a_person_last_while_the_work_goes_on(bot, slow_model):
    await bot.start()
    look = use("read_file", path=".").tools
    bot.claude.script(
        Reply("It is 4.", tools=look), Reply("Next.", tools=look), use("send_message", text="Halfway."), Reply("End.")
    )
    bot.say("2+2? and look around")
    await bot.sees("End.")
    await until(lambda: bot.telegram.screen(OWNER) == ["It is 4.", "Halfway.", "End."])


async def test_a_long_answer_is_split_and_a_very_long_one_is_a_file(bot):
    await bot.start()
    bot.claude.script(Reply(ESSAY), Reply(ESSAY * 5))
    bot.say("essay")
    await bot.sees("Paragraph 119")
    assert " ".join(bot.telegram.screen(OWNER)).split() == ESSAY.split()
    assert "Paragraph 000" in (await bot.ask("book", FRIEND)).text
    assert await until(lambda: bot.telegram.uploads) == [(FRIEND, "answer.md", (ESSAY * 5).strip().encode())]
    assert len(bot.telegram.screen(FRIEND)) == 1


async def test_a_flood_wait_keeps_the_order_and_holds_up_no_other_chat(bot):
    await bot.start()
    await bot.ask("hello")
    bot.telegram.faults["sendMessage"].append(ErrorAnswer(429, "Too Many Requests: retry after 3", retry_after=3))
    began = time.monotonic()
    bot.say("/help")
    await until(lambda: bot.telegram.rejected)
    bot.say("ping1x")
    other = await bot.ask("ping2x", FRIEND)
    await bot.sees("pong1x")
    first, second = bot.telegram.shown[OWNER][-2:]
    assert "/stop" in first.text and second.text == "pong1x" and other.at < began + 3 <= first.at


async def test_a_blocked_chat_is_given_up_and_a_server_fault_is_not(bot):
    await bot.start()
    bot.telegram.faults["sendMessage"] += [
        ErrorAnswer(403, "Forbidden: bot was blocked by the user"),
        ErrorAnswer(502, "Bad Gateway"),
    ]
    bot.say("/help", FRIEND)
    await bot.idle()
    assert "Idle" in (await bot.ask("/status")).text
    assert not bot.telegram.shown[FRIEND]


async def test_a_restart_goes_on_after_the_last_part_that_was_sent(bot):
    await bot.start()
    bot.claude.script(Reply(ESSAY))
    bot.telegram.latency = 0.3
    bot.say("essay")
    await bot.sees("Paragraph 000")
    await bot.restart()
    await bot.sees("Paragraph 119")
    await until(lambda: " ".join(bot.telegram.screen(OWNER)).split() == ESSAY.split())


async def test_the_daemon_keeps_to_telegrams_limit_for_a_chat(bot):
    bot.paced = True
    await bot.start()
    for _ in range(4):
        bot.say("/status")
    shown = await until(lambda: len(bot.telegram.shown[OWNER]) == 4 and bot.telegram.shown[OWNER])
    assert shown[3].at - shown[0].at > 2.5


@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from("abc"), st.booleans()), min_size=1, max_size=25))
def test_no_window_is_ever_overfull_and_progress_never_takes_the_last_place(sends):
    overall = Rate("all", 6, 0.02)

    async def scenario():
        pacer, stamps = Pacer(), {}
        record = pacer._record

        def watch(windows):
            record(windows)
            for window in windows:
                stamps.setdefault(window, []).append(window.sent[-1])

        pacer._record = watch

        async def send(chat, droppable):
            rates = [Rate(chat, 3, 0.03), overall]
            if not droppable:
                await pacer.take(rates)
            elif pacer.take_spare(rates):
                assert all(not pacer._windows[rate].wait(rate.count) for rate in rates)

        await asyncio.gather(*itertools.starmap(send, sends))
        for window, times in stamps.items():
            assert all(b - a >= window.seconds for a, b in zip(times, times[window.count :], strict=False))
        await until(lambda: not pacer._windows)

    asyncio.run(scenario())


async def test_an_answer_in_the_middle_of_work_lasts_even_after_a_look_up(bot, slow_model):
    await bot.start()
    answer = Reply("It is at 42 percent.", tools=use("read_file", path=".").tools)
    bot.claude.script(use("shell", command="sleep 331"), use("get_job_status"), answer, Reply("End."))
    bot.say("go")
    await bot.running("sleep", "331")
    bot.say("how far?")
    await bot.sees("End.")
    assert "It is at 42 percent." in bot.telegram.screen(OWNER)


async def test_an_alert_is_sent_even_if_another_check_had_nothing_to_report(bot):
    await bot.start()
    alert = Reply("Disk: full.\n\nMail: NOTHING_TO_REPORT")
    bot.claude.script(use("schedule", when="in 1s", text="disk and mail", check=True), Reply("Set."), alert)
    bot.say("go")
    assert (await bot.sees("Disk")).text == "Disk: full.\n\nMail: Nothing to report"


async def test_a_check_that_explains_why_it_has_nothing_to_report_stays_silent(bot):
    await bot.start()
    verdict = Reply("The build is green.\n\nNOTHING_TO_REPORT")
    bot.claude.script(use("schedule", when="in 1s", text="the build", check=True), Reply("Set."), verdict)
    bot.say("go")
    await bot.told("do this now")
    await bot.idle()
    await until(lambda: bot.telegram.screen(OWNER) == ["Set."])


def rings(shown):
    return shown.kind == "send" and not shown.params.get("disable_notification")


async def test_what_a_job_has_to_say_rings_the_phone(bot, slow_model):
    await bot.start()
    job = use("start_job", command="until [ -e go ]; do sleep 0.05; done", idempotency_key="k")
    bot.claude.script(job, Reply("Started."), Reply("All pass."))
    assert (await bot.ask("run the tests")).kind == "edit"
    bot.release()
    assert rings(await bot.sees("All pass."))
    await until(lambda: bot.telegram.screen(OWNER) == ["Started.", "All pass."])


@pytest.mark.parametrize(
    "reply",
    [
        Reply(),
        Reply("NOTHING_TO_REPORT"),
        Reply("Fine.\nNOTHING_TO_REPORT"),
        Reply(error=(401, "authentication", "No")),
    ],
)
async def test_a_failed_job_is_shown_whatever_the_model_says(bot, slow_model, reply):
    await bot.start()
    job = use("start_job", command="until [ -e go ]; do sleep 0.05; done; exit 3", idempotency_key="k")
    bot.claude.script(job, Reply("Started."), reply)
    await bot.ask("go")
    bot.release()
    assert rings(await bot.sees("failed with exit code 3"))


@pytest.mark.parametrize("first", ["", "Let me look."])
async def test_an_answer_beside_a_call_is_sent_though_the_turn_ends_empty(bot, slow_model, first):
    await bot.start()
    answer = Reply("It leaves at 09:40.", tools=use("write_file", path="MEMORY.md", content="09:40").tools)
    bot.claude.script(Reply(first, tools=use("read_file", path=".").tools), answer, Reply())
    bot.say("when is my flight?")
    await bot.sees("09:40")
    await bot.idle()
    await until(lambda: bot.telegram.screen(OWNER) == [*filter(None, [first]), "It leaves at 09:40."])


async def test_a_person_is_still_owed_an_answer_after_a_restart(bot):
    await bot.start()
    bot.claude.script(Reply(wait=asyncio.Event()), Reply())
    bot.say("hello")
    await bot.told("hello")
    await bot.restart()
    assert rings(await bot.sees("without a reply"))
