"""Messages, stops, ways back, job ends, model faults and restarts in any order, against the real daemon."""

import asyncio
import contextlib
import json
import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from agentbot.dispatch import strikes
from agentbot.providers import model
from tests.harness import FRIEND, OWNER, staged
from tests.standins.claude import Reply, Request, use
from tests.standins.waiting import until
from tests.traffic import Traffic, answer_what_is_open

CHATS = st.sampled_from([OWNER, FRIEND])
FAULTS = {
    "overloaded": {"error": (529, "overloaded_error", "Overloaded")},
    "bad key": {"error": (401, "authentication_error", "No")},
    "error in the stream": {"breaks": "error"},
    "early end": {"breaks": "end"},
    "dropped": {"breaks": "drop"},
    "cut": {"stop_reason": "max_tokens"},
    "thrown away": {"stop_reason": "schema_enforcement_failed"},
    "slow": {"wait": 0.1},
}


def without(request, *words):
    return Request(json.loads(re.sub("|".join(words), "", json.dumps(request.body))), {})


class Daemon(RuleBasedStateMachine):
    def __init__(self, engine, goes_back):
        super().__init__()
        self.goes_back = goes_back
        self.runner, self.stack = asyncio.Runner(), contextlib.AsyncExitStack()
        home = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        self.bot = self.runner.run(self.stack.enter_async_context(staged(home)))
        self.bot.base = engine
        self.traffic = Traffic(self.bot, [(self.bot.telegram, OWNER), (self.bot.telegram, FRIEND)], seed=0)
        self.faults, self.jobs, self.crashes = [], 0, 0
        self.bot.claude.brain = self.brain
        self.runner.run(self.bot.start())

    def brain(self, request):
        options = self.faults.pop(0) if self.faults else {}
        if "about to be replaced by your summary" in request.news:
            return Reply("They pinged.")
        if stays_done := re.findall(r"echo (\d+) >> ran", request.everything):  # as the note after /retry says
            request = without(request, *(f"run{n}x" for n in stays_done))
        if keys := re.findall(r"launch(\d+)x", request.news):
            wait = "echo job{0} >> ran; until [ -e end ]; do sleep 0.02; done"
            calls = [use("start_job", command=wait.format(key), idempotency_key=key).tools[0] for key in keys]
            return Reply(tools=calls, **options)
        return answer_what_is_open(request, **options)

    def end_jobs(self):
        for chat in (OWNER, FRIEND):
            (folder := self.bot.data / f"workspaces/telegram_{chat}").mkdir(parents=True, exist_ok=True)
            (folder / "end").touch()

    @rule()
    def message(self):
        self.runner.run(self.traffic.send())

    @rule(chat=CHATS)
    def start_a_job(self, chat):
        self.jobs += 1
        (self.bot.data / f"workspaces/telegram_{chat}/end").unlink(missing_ok=True)
        self.bot.say(f"launch{self.jobs}x", chat)

    @rule()
    def jobs_end(self):
        self.end_jobs()

    @rule(chat=CHATS)
    def stop(self, chat):
        self.bot.say("/stop", chat)

    @precondition(lambda self: self.goes_back)
    @rule(chat=CHATS, command=st.sampled_from(["/undo", "/retry", "/new", "/resume 1", "/resume 2", "/compact"]))
    def go_back(self, chat, command):
        self.bot.say(command, chat)

    @rule(name=st.sampled_from(sorted(FAULTS)))
    def model_fault(self, name):
        self.faults.append(FAULTS[name])

    @rule(seconds=st.sampled_from([0.001, 0.003, 0.01, 0.03, 0.1]))
    def time_passes(self, seconds):
        self.runner.run(asyncio.sleep(seconds))

    @rule(crash=st.booleans())
    def restart(self, crash):
        if crash:  # from here on the old daemon stores nothing
            self.crashes += 1
            db = self.bot.daemon.db
            db._request = lambda *_, **__: db._loop.create_future()
        self.runner.run(self.bot.restart())

    @invariant()
    def every_request_is_valid(self):
        assert not self.bot.claude.rejected

    def teardown(self):
        try:
            self.runner.run(self.check_the_end())
        finally:
            self.runner.run(self.stack.aclose())
            self.runner.close()

    async def check_the_end(self):
        self.faults.clear()
        self.end_jobs()
        await self.bot.idle()
        histories = []
        for chat in (OWNER, FRIEND):  # what a stop or a bad key left waiting goes with the next message
            self.bot.say(f"last{chat}", chat)
            await self.bot.told(f"last{chat}")
            await self.bot.idle()
            histories.append(self.bot.claude.requests[-1].everything)
        history = "\n".join(histories)
        assert not self.bot.claude.rejected and not self.traffic.run_twice()
        pings = sorted(map(int, re.findall(r"ping(\d+)x", history)))
        started, ended = (
            re.findall(r'"job_id":"(\w+)"', history),
            re.findall(r"\[event\] job_\w+ job_id=(\w+)", history),
        )
        if self.goes_back:  # then messages may be gone, but none is there twice
            assert len(pings + ended) == len({*pings, *ended})
            return
        assert pings == list(range(1, self.traffic.sent + 1))
        assert sorted(ended) == sorted(set(started))
        await until(lambda: not self.traffic.unanswered())
        assert self.crashes or not self.traffic.answered_twice()  # Telegram repeats a send that was cut off


@pytest.mark.parametrize("goes_back", [False, True])
def test_every_request_is_valid_and_every_message_is_handled_once(request, monkeypatch, logged, goes_back):
    monkeypatch.setattr(model, "FIRST_WAIT_S", 0.001)
    monkeypatch.setattr(strikes, "STAGE", 1000)
    server = request.config.getoption("--postgres") and request.getfixturevalue("postgres")
    run_state_machine_as_test(
        lambda: Daemon({"database_url": server.new_database()} if server else {}, goes_back),
        settings=settings(
            max_examples=12 if goes_back else 25, stateful_step_count=30, suppress_health_check=list(HealthCheck)
        ),
    )
    assert not [record["exception"] for record in logged if record["exception"]]
