import email.utils
import json
import time

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from hypothesis import given
from hypothesis import strategies as st

from agentbot.core.errors import OperatorError
from agentbot.jobs import remote
from tests.harness import OWNER
from tests.standins.waiting import until

HEADERS = {"X-Api-Key": "made-up-service-key"}


class Service:
    """A job service with one job. `next` holds answers to give first, by "METHOD path"."""

    def __init__(self):
        self.seen, self.next, self.url = [], {}, ""
        self.status, self.result, self.on_delete = {"status": "running"}, "the result", {"status": "canceled"}

    def got(self, what):
        return [request for request in self.seen if request["what"] == what]

    async def handle(self, request):
        what = f"{request.method} {request.path}"
        self.seen.append({"what": what, "headers": request.headers, "body": await request.text(), "at": time.time()})
        if self.next.get(what):
            answer = self.next[what].pop(0)
            return await answer(request) if callable(answer) else answer
        match what:
            case "POST /jobs":
                return web.json_response({"job_id": "r1"}, status=202, headers={"Location": "/jobs/r1"})
            case "GET /jobs/r1":
                return web.json_response(self.status)
            case "DELETE /jobs/r1":
                self.status = self.on_delete
                return web.Response(status=202)
        return web.Response(text=self.result)


async def serving():
    service, app = Service(), web.Application()
    app.router.add_route("*", "/{path:.*}", service.handle)
    async with TestServer(app, host="127.0.0.1") as server:
        service.url = f"http://127.0.0.1:{server.port}"
        yield service


service, elsewhere = pytest.fixture(serving, name="service"), pytest.fixture(serving, name="elsewhere")


async def start(bot, service, entry=(), jobs=(), settings=(), **arguments):
    schema = {"properties": {"scene": {"type": "string"}}}
    entry = {"name": "render", "description": "Renders.", "url": service.url, "headers": HEADERS, **dict(entry)}
    await bot.start(jobs={"remote": [entry | {"input_schema": schema}], **dict(jobs)}, **dict(settings))
    return json.loads(await bot.result_of("start_render", scene="a", idempotency_key="k", **arguments))["job_id"]


async def ending(bot):
    return (await bot.told("[event]")).news


async def hang(request):
    await until(lambda: not request.transport or request.transport.is_closing())
    return web.Response()


async def test_progress_and_the_result_reach_the_model(bot, service):
    service.status = {"status": "IN_PROGRESS", "progress": "frame 7"}
    id = await start(bot, service)
    await until(lambda: len(service.got("GET /jobs/r1")) > 1)
    assert "frame 7" in await bot.result_of("get_job_status", job_id=id)
    service.status = {"data": {"state": "Succeeded"}}
    assert "status=done" in await ending(bot)
    await bot.idle()
    assert (await bot.result_of("get_job_result", job_id=id)).endswith("the result")
    [post] = service.got("POST /jobs")
    assert json.loads(post["body"]) == {"scene": "a"}
    assert post["headers"]["Idempotency-Key"].startswith(id.removeprefix("job_"))
    assert all(request["headers"]["X-Api-Key"] == HEADERS["X-Api-Key"] for request in service.seen)


async def test_passing_faults_are_retried_with_the_same_key_and_after_retry_after(bot, service):
    async def drop(request):
        request.transport.abort()
        return web.Response()

    service.status = {"status": "done"}
    service.next = {
        "POST /jobs": [web.Response(status=429, headers={"Retry-After": "1"}), drop],
        "GET /jobs/r1": [web.Response(status=502)],
        "GET /jobs/r1/result": [web.Response(status=409)],
    }
    await start(bot, service)
    assert "the result" in await ending(bot)
    first, second, third = service.got("POST /jobs")
    assert second["at"] - first["at"] >= 0.99
    assert first["headers"]["Idempotency-Key"] == third["headers"]["Idempotency-Key"]


@pytest.mark.parametrize(
    ("what", "status", "state"), [("POST /jobs", 422, "failed"), ("GET /jobs/r1", 404, "lost")], ids=["refused", "gone"]
)
async def test_a_refusal_ends_the_job_with_its_cause(bot, service, what, status, state):
    service.next = {what: [web.Response(status=status, text="no such scene")]}
    await start(bot, service)
    news = await ending(bot)
    assert f"status={state}" in news and "no such scene" in news


async def test_a_failure_without_a_result_still_gives_its_error(bot, service):
    service.status = {"status": "error", "error": {"message": "out of paint"}}
    service.next = {"GET /jobs/r1/result": [web.Response(status=500)]}
    await start(bot, service)
    news = await ending(bot)
    assert "status=failed" in news and "out of paint" in news


@pytest.mark.parametrize(("reached", "state"), [("canceled", "cancelled"), ("done", "done")])
async def test_stopping_reports_the_state_really_reached(bot, service, reached, state):
    service.on_delete = {"status": reached}
    id = await start(bot, service)
    await until(lambda: service.got("GET /jobs/r1"))
    await bot.result_of("stop_job", job_id=id)
    assert f"status={state}" in await ending(bot)
    assert len(service.got("DELETE /jobs/r1")) == 1


async def test_a_service_that_will_not_stop_is_not_reported_as_stopped(bot, service):
    service.next = {"DELETE /jobs/r1": [web.Response(status=405)]}
    id = await start(bot, service)
    await until(lambda: service.got("GET /jobs/r1"))
    await bot.result_of("stop_job", job_id=id)
    assert "status=lost" in await ending(bot)


async def test_the_deadline_stops_it_at_the_service(bot, service):
    await start(bot, service, timeout_s=1.5)
    assert "job_timed_out" in await ending(bot)
    assert len(service.got("DELETE /jobs/r1")) == len(service.got("POST /jobs"))


async def test_a_restart_finds_the_job_again(bot, service):
    await start(bot, service)
    await until(lambda: service.got("GET /jobs/r1"))
    await bot.stop()
    service.status = {"status": "done"}
    await bot.start()
    assert "status=done" in await ending(bot)
    assert len(service.got("POST /jobs")) == 1


async def test_a_restart_repeats_an_unanswered_request_exactly(bot, service):
    service.status, service.next = {"status": "done"}, {"POST /jobs": [hang]}
    await start(bot, service, settings={"http": {"public_url": service.url}})
    await until(lambda: service.seen)
    await bot.restart()
    assert "status=done" in await ending(bot)
    first, second = service.got("POST /jobs")
    assert (first["headers"], first["body"]) == (second["headers"], second["body"])


async def test_a_restart_goes_on_with_a_stop(bot, service):
    service.next = {"DELETE /jobs/r1": [hang]}
    id = await start(bot, service)
    await until(lambda: service.got("GET /jobs/r1"))
    bot.say(f"/stop {id}")
    await until(lambda: service.got("DELETE /jobs/r1"))
    await bot.restart()
    await until(lambda: service.status == service.on_delete)


async def test_a_restart_does_not_start_what_was_being_stopped(bot, service):
    service.next = {"POST /jobs": [hang]}
    id = await start(bot, service)
    await until(lambda: service.seen)
    assert "asked to stop" in await bot.result_of("stop_job", job_id=id)
    await bot.restart()
    assert "status=lost" in await ending(bot)
    assert len(service.seen) == 1


async def test_a_restart_does_not_start_what_awaited_approval(bot, service):
    await start(bot, service, entry={"approval": True})
    await bot.telegram.sees(OWNER, "Allow the agent")
    await bot.restart()
    assert "Not run" in await ending(bot)
    assert not service.seen


async def test_headers_never_leave_the_service(bot, service, elsewhere):
    service.status, elsewhere.result = {"status": "done"}, "from the bucket"
    service.next = {
        "POST /jobs": [web.json_response({"id": "r1"}, status=202, headers={"Location": f"{elsewhere.url}/jobs/r1"})],
        "GET /jobs/r1/result": [web.Response(status=302, headers={"Location": f"{elsewhere.url}/bucket"})],
    }
    await start(bot, service)
    assert "from the bucket" in await ending(bot)
    assert [(r["what"], "X-Api-Key" in r["headers"]) for r in elsewhere.seen] == [("GET /bucket", False)]


async def test_arguments_are_not_redirected_to_another_origin(bot, service, elsewhere):
    service.next = {"POST /jobs": [web.Response(status=307, headers={"Location": f"{elsewhere.url}/jobs"})]}
    await start(bot, service)
    assert "status=failed" in await ending(bot)
    assert not elsewhere.seen


async def test_a_huge_result_keeps_its_start_and_its_end(bot, service):
    service.status, service.result = {"status": "done"}, "first " + "x" * 5_000_000 + " last"
    await start(bot, service, jobs={"max_output_mb": 0.1})
    assert 'last"' in await ending(bot)
    [kept] = [file.read_text() for file in bot.data.glob("jobs/*/*/output")]
    assert kept.startswith("first") and "bytes left out" in kept and len(kept) < 125_000


async def test_only_a_callback_with_its_token_makes_it_look_at_once(bot, service):
    service.next = {"GET /jobs/r1": [web.json_response({"status": "running"}, headers={"Retry-After": "3000"})]}
    service.status = {"status": "done"}
    await start(bot, service, settings={"http": {"public_url": service.url}})
    await until(lambda: service.got("GET /jobs/r1"))
    address = json.loads(service.seen[0]["body"])["callback_url"]
    address = address.replace(service.url, f"http://127.0.0.1:{bot.daemon.listener.port}")
    async with aiohttp.ClientSession() as http:
        for wrong in (address + "é", address.partition("?")[0], address.replace("/callbacks/", "/callbacks/0")):
            assert (await http.post(wrong)).status == 401
        assert len(service.got("GET /jobs/r1")) == 1
        assert (await http.post(address, json={"status": "failed"})).status == 204
    assert "status=done" in await ending(bot)


async def test_a_header_with_a_line_break_is_named_at_start_up(bot, service):
    with pytest.raises(OperatorError, match="X-Api-Key"):
        await start(bot, service, entry={"headers": {"X-Api-Key": "a\nb"}})


def test_retry_after_may_be_a_date():
    assert 90 < remote.retry_after(email.utils.formatdate(time.time() + 600, usegmt=True)) <= 600


@given(st.text() | st.floats().map(str) | st.integers().map(str))
def test_any_retry_after_gives_a_finite_wait(value):
    assert 0 <= remote.retry_after(value) < 1e12


@pytest.mark.parametrize(
    ("status", "state"),
    [
        ({"status": "COMPLETED"}, "done"),
        ({"status": "finished", "exit_code": 2}, "failed"),
        ({"state": "Timed-Out"}, "timed_out"),
        ({"status": "cancelling"}, None),
        ({"status": [1]}, None),
    ],
)
def test_services_may_use_their_own_words(status, state):
    assert remote.end_of(status) == state
