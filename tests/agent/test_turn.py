import asyncio
import json
from collections import defaultdict

import pytest

from agentbot.agent.turn import Turn
from agentbot.jobs.tool import tool
from agentbot.providers.response import Response
from agentbot.store.sqlite import SqliteConnection
from tests.harness import OWNER
from tests.standins.claude import Reply, use
from tests.standins.waiting import until


async def test_history_is_only_appended_to_and_keeps_its_thinking(bot):
    await bot.start()
    bot.claude.script(Reply(note="checking", tools=[("shell", {"command": "echo hi"})]), Reply("first"))
    await bot.ask("hello")
    await bot.restart()
    await bot.ask("ping1x")
    for before, after in zip(bot.claude.requests, bot.claude.requests[1:], strict=False):
        assert after.body["messages"][: len(before.body["messages"])] == before.body["messages"]
    last = bot.claude.requests[-1]
    assert last.body["messages"][1]["content"][0]["thinking"] == "checking"
    assert last.body["cache_control"] == {"type": "ephemeral"}
    assert last.body["thinking"] == {"type": "adaptive", "display": "updates"}
    assert last.headers["anthropic-beta"] == "thinking-token-count-2026-05-13,thinking-display-updates-2026-08-18"


async def test_a_changed_prompt_keeps_the_history_less_its_thinking(bot):
    await bot.start()
    await bot.ask("ping1x")
    await bot.restart(chats={f"telegram:{OWNER}": {"prompt": "Speak like a pirate."}})
    assert (await bot.ask("ping2x")).text == "pong2x"
    last = bot.claude.requests[-1]
    assert "pirate" in last.system and "pong1x" in last.everything
    assert [block["type"] for block in last.body["messages"][1]["content"]] == ["text"]


async def test_changes_run_in_order_and_all_results_share_one_message(bot):
    await bot.start()
    calls = [
        ("shell", {"command": "sleep 0.2; echo one > f"}),
        ("read_file", {"path": "f"}),
        ("read_file", {"path": "missing"}),
        ("write_file", {"path": "f", "content": "two"}),
        ("read_file", {"path": "f"}),
    ]
    bot.claude.script(Reply(tools=calls), Reply("finished"))
    await bot.ask("go")
    request = bot.claude.requests[1]
    assert len(request.body["messages"]) == 3
    assert (request.results[1], request.results[4]) == ("one\n", "two")
    assert [block.get("is_error", False) for block in request.news_blocks] == [False, False, True, False, False]


async def test_reads_in_one_response_run_at_once(bot):
    both = asyncio.Barrier(2)

    @tool(reads_only=True)
    async def meet(call) -> str:
        """Returns once another call of it is running too."""
        await both.wait()
        return "met"

    await bot.start()
    bot.daemon.tools.provide("test", [meet])
    bot.claude.script(Reply(tools=[("meet", {}), ("meet", {})]), Reply("finished"))
    await bot.ask("go")
    assert bot.claude.requests[1].results == ["met", "met"]


@pytest.mark.parametrize(
    "reason", ["max_tokens", "server_timeout", "pause_turn", "end_turn", "a_reason_from_the_future"]
)
async def test_a_call_runs_only_if_the_stop_reason_asks_for_it(bot, reason):
    await bot.start()
    bot.claude.script(Reply("Let me see.", tools=[("write_file", {"path": "f", "content": "x"})], stop_reason=reason))
    await bot.ask("go")
    await bot.idle()
    await bot.ask("ping1x")
    assert "not run" in bot.claude.requests[-1].everything
    assert not (bot.workspace / "f").exists()


async def test_a_cut_answer_is_sent_and_goes_on(bot):
    await bot.start()
    bot.claude.script(Reply("first half", stop_reason="max_tokens"), Reply("second half"))
    bot.say("write")
    await bot.sees("second half")
    assert bot.telegram.screen(OWNER) == ["first half", "second half"]


async def test_answers_that_are_always_cut_end_in_a_pause(bot):
    await bot.start()
    bot.claude.brain = lambda request: Reply(tools=[("write_file", '{"path": "f", "cont')], stop_reason="max_tokens")
    assert "keep breaking off" in (await bot.ask("go")).text
    assert len(bot.claude.requests) == 4


@pytest.mark.parametrize("reason", ["pause_turn", "compaction"])
async def test_a_paused_response_is_sent_back_as_it_is(bot, reason):
    await bot.start()
    blocks = [
        {"type": "compaction", "content": "So far."},
        {"type": "server_tool_use", "id": "s", "name": "x", "input": {}},
    ]
    bot.claude.script(Reply(blocks=blocks, stop_reason=reason), Reply("finished"))
    assert (await bot.ask("go")).text == "finished"
    assert bot.claude.requests[1].body["messages"][-1] == {"role": "assistant", "content": blocks[:1]}


@pytest.mark.parametrize(
    "bad",
    [Reply("junk", stop_reason="schema_enforcement_failed"), Reply("junk", tools=[("shell", '{"command": "tou')])],
)
async def test_a_malformed_response_is_thrown_away(bot, bad):
    await bot.start()
    bot.claude.script(bad, Reply("finished"))
    assert (await bot.ask("go")).text == "finished"
    assert bot.claude.requests[1].body == bot.claude.requests[0].body


async def test_an_empty_reply_is_reported_and_not_stored(bot):
    await bot.start()
    bot.claude.script(Reply())
    assert "without a reply" in (await bot.ask("hello")).text
    await bot.ask("ping1x")
    assert [message["role"] for message in bot.claude.requests[-1].body["messages"]] == ["user", "user"]


async def test_a_refusal_takes_out_its_cause_alone(bot):
    await bot.start()
    await bot.ask("ping1x")
    answer = bot.claude.brain
    bot.claude.brain = lambda r: Reply("I ca", stop_reason="refusal") if "forbidden" in r.everything else answer(r)
    assert "declined" in (await bot.ask("something forbidden")).text
    assert (await bot.ask("ping2x")).text == "pong2x"
    assert "pong1x" in bot.claude.requests[-1].everything


async def test_refusals_whose_cause_lies_further_back_come_to_an_end(bot):
    await bot.start()
    await bot.ask("something forbidden")
    answer = bot.claude.brain
    bot.claude.brain = lambda r: Reply(stop_reason="refusal") if "forbidden" in r.everything else answer(r)
    replies = [(await bot.ask(f"ping{n}x")).text for n in range(4)]
    assert "afresh" in replies[2] and replies[3] == "pong3x"


async def test_repeating_the_same_calls_is_paused_within_ten_rounds(bot):
    await bot.start()
    bot.claude.brain = lambda request: use("read_file", path=f"missing{len(bot.claude.requests) % 2}")
    assert "same calls" in (await bot.ask("go")).text
    assert len(bot.claude.requests) <= 10
    bot.claude.script()
    assert (await bot.ask("ping1x")).text == "pong1x"


async def test_a_repeated_call_among_new_ones_is_no_loop(bot):
    await bot.start()
    steps = [
        step for n in range(12) for step in (use("write_file", path="f", content=str(n)), use("read_file", path="x"))
    ]
    bot.claude.script(*steps, Reply("finished"))
    assert (await bot.ask("go")).text == "finished"


async def test_bad_calls_come_back_with_how_to_correct_them(bot):
    await bot.start()
    assert "command: Field required" in await bot.result_of("shell", cmd="ls")
    assert "You have: shell" in await bot.result_of("bash", command="ls")
    assert "idempotency_key: Field required" in await bot.result_of("start_job", command="ls")
    assert "NUL" in await bot.result_of("shell", command="echo \0")


async def test_messages_during_a_request_share_the_next_one_in_order(bot):
    await bot.start()
    bot.claude.script(Reply("first", wait=(release := asyncio.Event())))
    bot.say("hello")
    await bot.told("hello")
    for n in range(5):
        bot.say(f"ping{n}x")
    await until(lambda: not bot.telegram.pending)
    release.set()
    await bot.sees("pong0x pong1x pong2x pong3x pong4x")
    assert len(bot.claude.requests) == 2


async def test_half_a_surrogate_pair_breaks_nothing(bot):
    await bot.start()
    bot.claude.script(Reply("odd \ud83d", tools=[("shell", {"command": "echo \ud83d"})]), Reply("fine \udc00"))
    bot.say("hello \ud83d \0")
    await bot.sees("fine")


def test_blocks_that_overlap_are_put_together_by_index():
    response = Response()
    for event in [
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_start", "index": 1, "content_block": {"type": "tool_use", "id": "a", "name": "t"}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "hi"}},
        {
            "type": "content_block_delta",
            "index": 1,
            "delta": {"type": "input_json_delta", "partial_json": '{"n": NaN}'},
        },
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
    ]:
        response.feed(event, lambda *_: None)
    response.close()
    assert response.text == "hi"
    assert json.dumps(response.calls[0]["input"], allow_nan=False) == '{"n": "NaN"}'


@pytest.mark.parametrize("call", [use("shell", command="seq 5000"), Reply(tools=[("get_job_status", {})], wait=0.3)])
async def test_a_loop_is_paused_though_ids_and_ages_in_its_results_differ(bot, call):
    await bot.start()
    await bot.result_of("start_job", command="sleep 300", idempotency_key="k")
    await bot.sees("Done.")
    bot.claude.brain = lambda request: call
    assert "same calls" in (await bot.ask("go")).text
    assert len(bot.claude.requests) <= 12


async def test_a_restart_knows_which_calls_had_ended_and_which_had_not_begun(bot):
    await bot.start()
    calls = [use("send_message", text="42"), use("shell", command="sleep 303"), use("write_file", path="a", content="")]
    bot.claude.script(Reply(tools=[call.tools[0] for call in calls]))
    bot.say("go")
    await bot.running("sleep", "303")
    await bot.restart()
    sent, running, waiting = (await bot.told("it is now a job")).results
    assert (sent, waiting) == ("Sent.", "not run: the daemon restarted first") and "job_" in running


async def test_a_restart_right_after_a_cut_response_goes_on(bot, monkeypatch):
    await bot.start()
    keep, kept = Turn.keep, asyncio.Event()

    async def keep_and_hang(agent, reply):
        await keep(agent, reply)
        kept.set()
        await asyncio.Future()

    monkeypatch.setattr(Turn, "keep", keep_and_hang)
    bot.claude.script(Reply("half", stop_reason="max_tokens"), Reply("the rest"))
    bot.say("go")
    await kept.wait()
    await bot.restart()
    await bot.sees("the rest")


async def test_a_refusal_spares_an_earlier_message_that_is_still_unanswered(bot):
    await bot.start()
    bot.claude.script(Reply(error=(401, "authentication_error", "No")), Reply(stop_reason="refusal"))
    await bot.ask("ping1x")
    await bot.ask("ping2x")
    assert (await bot.ask("continue")).text == "pong1x"


async def test_one_response_can_make_only_so_many_calls(bot):
    await bot.start()
    calls = [("send_message", {"text": f"n{n}"}) for n in range(80)] + [("read_file", {"path": "."})] * 150
    bot.claude.script(Reply(tools=calls), Reply("finished"))
    bot.say("go")
    await bot.sees("finished")
    ran = [not result.startswith("not run: one response can call") for result in bot.claude.requests[1].results]
    assert (sum(ran[:80]), sum(ran[80:]), len(bot.telegram.screen(OWNER))) == (10, 32, 11)


FORWARD = {"forward_origin": {"type": "hidden_user", "date": 1, "sender_user_name": "Bo"}}


async def test_a_forward_right_after_its_instruction_gets_one_answer_that_sees_both(bot, monkeypatch):
    monkeypatch.setattr("agentbot.agent.mailbox.FOLLOW_UP_S", 30)
    await bot.start()
    bot.claude.script(Reply("Translate what?", wait=asyncio.Event()), Reply("Good day"))
    bot.say("translate this")
    blind = await bot.told("translate this")
    bot.say("Guten Tag", **FORWARD)
    await bot.sees("Good day")
    await until(lambda: blind.hung_up_at and bot.telegram.screen(OWNER) == ["Good day"])
    assert "translate this" in bot.claude.requests[1].news and "Guten Tag" in bot.claude.requests[1].news


async def test_a_later_forward_breaks_nothing_off(bot, monkeypatch):
    monkeypatch.setattr("agentbot.agent.mailbox.FOLLOW_UP_S", 0)
    await bot.start()
    bot.claude.script(Reply("First.", wait=(release := asyncio.Event())))
    bot.say("hello")
    await bot.told("hello")
    bot.say("ping1x", **FORWARD)
    await bot.ask("/status")
    release.set()
    await bot.sees("pong1x")
    assert "First." in bot.telegram.screen(OWNER)


async def test_a_picture_that_an_answer_shows_is_sent_and_one_that_cannot_be_is_named(bot):
    await bot.start()
    (bot.home / "secret.png").write_bytes(b"secret")
    shown = "![chart](<my chart.png>) ![a](gone.png) ![b](../../../secret.png) ![c](https://e.com/x.png) `![d](f)`"
    bot.claude.script(use("shell", command="echo x > 'my chart.png'; echo y > f"), Reply(shown))
    bot.say("plot")
    answer = await bot.sees("gone.png was not sent")
    await bot.idle()
    assert "secret.png was not sent" in answer.text and answer.text.count("not sent") == 2
    assert bot.telegram.uploads == [(OWNER, "my_chart.png", b"x\n")]


async def test_what_a_promise_rests_on_is_synced_and_the_rest_of_a_turn_is_not(bot, monkeypatch):
    synced, execute = defaultdict(list), SqliteConnection.execute

    def noting(connection, sql, arguments=()):
        if sql.startswith(("INSERT INTO inbox", "INSERT INTO history", "INSERT INTO outbox", "DELETE FROM outbox")):
            synced[sql.split()[2]].append(execute(connection, "PRAGMA synchronous")[0] == [(2,)])
        return execute(connection, sql, arguments)

    monkeypatch.setattr(SqliteConnection, "execute", noting)
    await bot.start(database_url=None)
    bot.claude.brain = lambda request: Reply("done") if request.results else use("shell", command="true")
    bot.say("work")
    await bot.sees("done")
    await until(lambda: len(synced["outbox"]) >= 2)
    assert all(synced["inbox"] + synced["outbox"])
    assert synced["history"] == [False, True, True, True]  # the message, the call, its result and the answer
