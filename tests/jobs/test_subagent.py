import asyncio

from tests.standins.claude import Reply, use
from tests.standins.waiting import PATIENCE_S, until


def delegate(task, **options):
    return use("start_agent", task=task, idempotency_key=task, **options)


def direct(bot, **scripts):
    """Each agent, known by the first thing it was told, gives its own replies in order."""
    left = {name: list(replies) for name, replies in scripts.items()}

    def brain(request):
        first = request.body["messages"][0]["content"][-1]["text"].split()[-1]
        return left[first].pop(0) if left.get(first) else Reply("Noted.")

    bot.claude.brain = brain


def requests_of(bot, task):
    return [request for request in bot.claude.requests if request.everything.startswith(task)]


async def test_a_sub_agent_starts_empty_shares_the_workspace_and_reports_back(bot):
    await bot.start()
    direct(bot, main=[delegate("count")], count=[use("write_file", path="n", content="7"), Reply("There are seven.")])
    bot.say("a private remark, main")
    event = (await bot.told("tool=start_agent status=done")).news
    assert "There are seven." in event and (bot.workspace / "n").read_text() == "7"
    first = requests_of(bot, "count")[0]
    assert first.everything == "count" and "send_message" not in first.tools
    await bot.idle()
    assert not any("seven" in shown.text for shown in bot.telegram.shown[1001])


async def test_a_sub_agent_is_done_only_when_its_jobs_are_even_across_a_restart(bot):
    await bot.start(jobs={"max_running": 1})
    job = use("start_job", command="until [ -e go ]; do sleep 0.05; done; echo built", idempotency_key="k")
    direct(bot, main=[delegate("build")], build=[job, Reply("Started."), Reply("It is built.")])
    bot.say("main")
    await until(lambda: len(requests_of(bot, "build")) == 2)
    async with asyncio.timeout(PATIENCE_S):
        while "waiting for its own jobs" not in (await bot.ask("/jobs")).text:
            pass
    await bot.restart()
    bot.release()
    news = (await bot.told("tool=start_agent")).news
    assert "status=done" in news and '"It is built."' in news and "tool=start_job" not in news
    assert '"built"' in requests_of(bot, "build")[-1].news and len(requests_of(bot, "build")) == 3


async def test_a_role_sets_model_prompt_and_tools_and_cannot_be_escaped(bot):
    role = {"model": "claude-haiku-5-5", "prompt": "You only read.", "tools": ["read_file", "start_agent"]}
    await bot.start(agents={"roles": {"reader": role}})
    assert "one of: reader" in await bot.result_of("start_agent", task="x", idempotency_key="k", role="writer")
    await bot.ask("/new")
    direct(bot, main=[delegate("outer", role="reader")], outer=[delegate("inner")])
    bot.say("main")
    await until(lambda: requests_of(bot, "inner"))
    outer, inner = requests_of(bot, "outer")[0], requests_of(bot, "inner")[0]
    assert outer.body["model"] == "claude-haiku-5-5" and "You only read." in outer.system
    assert (outer.tools, inner.tools) == (["read_file", "start_agent"], ["read_file"])


async def test_the_number_of_sub_agents_is_bounded(bot):
    await bot.start(agents={"max_open": 1})
    direct(bot, main=[delegate("one"), delegate("two")], one=[Reply("never", wait=asyncio.Event())])
    bot.say("main")
    await bot.told("already at work")


async def test_stop_reaches_every_level(bot):
    await bot.start()
    stuck = Reply(tools=delegate("late").tools, hold=(finish := asyncio.Event()))
    job = use("start_job", command="sleep 401", idempotency_key="k")
    direct(
        bot,
        main=[delegate("outer"), Reply("ok")],
        outer=[delegate("inner"), stuck],
        inner=[job, use("shell", command="sleep 400")],
    )
    await bot.ask("main")
    await bot.running("sleep", "400")
    await bot.running("sleep", "401")
    bot.say("/stop")
    finish.set()
    assert "Still" not in (await bot.sees("Stopped")).text
    await bot.idle()
    asked = len(bot.claude.requests)
    assert not bot.commands("sleep", "400") and not bot.commands("sleep", "401")
    await bot.restart()
    await bot.idle()
    assert len(bot.claude.requests) == asked


async def test_a_sub_agent_that_fails_or_overruns_says_so(bot):
    await bot.start()
    calls = delegate("broken").tools + delegate("slow", timeout_s=0.5).tools
    direct(
        bot,
        main=[Reply(tools=calls)],
        broken=[Reply(error=(404, "not_found_error", "no"))],
        slow=[use("shell", command="sleep 402")],
    )
    bot.say("main")
    assert "answered 404" in (await bot.told("status=failed")).news
    await bot.told("job_timed_out")
    assert not bot.commands("sleep", "402")


async def test_an_agent_is_not_handed_a_job_whose_event_goes_to_another(bot):
    await bot.start()
    job = use("start_job", command="sleep 403", idempotency_key="tests")
    direct(bot, main=[job, delegate("again")], again=[job])
    bot.say("main")
    await bot.told("of another agent")
