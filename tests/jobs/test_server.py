import asyncio
import json
import re

import aiohttp
import jsonschema
import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import TestServer

from agentbot.config.load import load
from agentbot.core.errors import OperatorError
from agentbot.core.tasks import cancel
from agentbot.sandbox.process import attach
from agentbot.store import housekeeping
from agentbot.store.opening import open_database
from agentbot.web.job_server import FOLDER, serve_jobs
from tests.standins.waiting import PATIENCE_S, until

TOKEN = "made-up-jobs-token"
AUTH = {"Authorization": f"Bearer {TOKEN}"}
UNTIL_GO = "echo waiting; until [ -e go ]; do sleep 0.05; done; echo went"


class Machine:
    """`serve-jobs` on the same data folder as the `bot` fixture."""

    def __init__(self, home, logged, http):
        self.home, self.logged, self.http, self.port, self.task = home, logged, http, 0, None
        self.workspace = home / "data" / FOLDER / "workspace"

    async def start(self, **config):
        (file := self.home / "machine.yaml").write_text(yaml.safe_dump({"data_dir": "data"} | config))
        self.settings, before = await asyncio.to_thread(load, file), len(self.logged)
        self.task = asyncio.create_task(serve_jobs(self.settings, "127.0.0.1", self.port, TOKEN))

        def address():
            assert not self.task.done() or self.task.result()
            return re.search(r"serving jobs on (\S+:(\d+))", " ".join(r["message"] for r in self.logged[before:]))

        found = await until(address)
        self.url, self.port = found[1], int(found[2])

    async def ask(self, method, path, key=None, headers=AUTH, **options):
        headers = headers | ({"Idempotency-Key": key} if key else {})
        async with self.http.request(method, self.url + path, headers=headers, **options) as response:
            self.headers = response.headers
            return response.status, await (response.json() if "json" in response.content_type else response.text())

    async def create(self, command, key=None, **more):
        status, job = await self.ask("POST", "/jobs", key, json={"command": command, **more})
        assert status == 202
        return job["job_id"]

    async def reaches(self, id, **wanted):
        async with asyncio.timeout(PATIENCE_S):
            while not wanted.items() <= (job := (await self.ask("GET", f"/jobs/{id}"))[1]).items():
                await asyncio.sleep(0.02)
        return job


@pytest.fixture
async def machine(tmp_path, logged):
    async with aiohttp.ClientSession() as http:
        yield (machine := Machine(tmp_path, logged, http))
    await cancel(machine.task)
    for folder in tmp_path.glob(f"data/{FOLDER}/jobs/*/*"):
        if process := await attach(folder):
            process.stop()
            await process.wait()


async def test_a_job_is_created_once_and_runs_to_its_result(machine):
    await machine.start()
    id, *same = await asyncio.gather(*(machine.create("echo é >> runs; cat runs", "k") for _ in range(3)))
    assert same == [id, id] and machine.headers["Location"] == f"/jobs/{id}"
    await machine.reaches(id, status="done", exit_code=0)
    assert await machine.create("echo é >> runs; cat runs", "k") == id
    assert await machine.ask("GET", f"/jobs/{id}/result") == (200, "é\n")
    assert (await machine.ask("POST", "/jobs", "k", json={"command": "other"}))[0] == 422


async def test_there_is_no_result_while_it_runs_or_after_a_cancel(machine):
    await machine.start()
    id = await machine.create(UNTIL_GO)
    await machine.reaches(id, status="running", progress="waiting")
    assert (await machine.ask("GET", f"/jobs/{id}/result"))[0] == 409
    assert (await machine.ask("DELETE", f"/jobs/{id}"))[0] == 202
    await machine.reaches(id, status="cancelled")
    assert (await machine.ask("GET", f"/jobs/{id}/result"))[0] == 409
    assert (await machine.ask("DELETE", f"/jobs/{id}"))[1]["status"] == "cancelled"
    assert (await machine.ask("GET", "/jobs/none"))[0] == 404


async def test_nothing_but_the_openapi_document_is_served_without_the_token(machine):
    await machine.start()
    id = await machine.create("exit 3")
    for headers in ({}, {"Authorization": "Bearer wröng"}, {"Authorization": TOKEN}):
        for call in ("POST /jobs", f"GET /jobs/{id}", f"GET /jobs/{id}/result", f"DELETE /jobs/{id}"):
            assert (await machine.ask(*call.split(), headers=headers))[0] == 401
    _, document = await machine.ask("GET", "/openapi.json", headers={})
    job = await machine.reaches(id, status="failed", exit_code=3)
    jsonschema.validate(job, document["components"]["schemas"]["Job"])
    assert {"/jobs", "/jobs/{id}", "/jobs/{id}/result"} < set(document["paths"])


async def test_bad_requests_name_their_cause(machine):
    await machine.start(jobs={"max_open": 1})
    for body, cause in {
        "{": "JSON object",
        "{}": "command",
        '{"command": "true", "timeout_s": -1}': "timeout_s",
        '{"command": "true", "outside_sandbox": true}': "outside_sandbox",
        '{"command": "true", "callback_url": "file:///x"}': "callback_url",
    }.items():
        status, answer = await machine.ask("POST", "/jobs", data=body)
        assert status == 400 and cause in answer["error"]
    await machine.create(UNTIL_GO)
    assert (await machine.ask("POST", "/jobs", json={"command": "true"}))[0] == 429


async def test_commands_get_the_grants_and_not_the_config_or_the_store(machine, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    await machine.start(grants=[{"folders": [str(shared)], "env": {"COLOUR": "teal"}}])
    id = await machine.create(f"echo $COLOUR > {shared}/a; cat {tmp_path}/machine.yaml || cat ../agentbot.db")
    await machine.reaches(id, status="failed")
    assert (shared / "a").read_text() == "teal\n"


async def test_a_restart_keeps_the_job_and_its_callback(machine):
    heard, app = [], web.Application()

    async def hear(request):
        heard.append((await request.json(), request.headers.get("Authorization")))
        return web.Response(status=503 if len(heard) == 1 else 204)

    app.router.add_post("/done", hear)
    async with TestServer(app, host="127.0.0.1") as listener:
        await machine.start()
        id = await machine.create(UNTIL_GO, callback_url=str(listener.make_url("/done")))
        await machine.reaches(id, progress="waiting")
        await cancel(machine.task)
        (machine.workspace / "go").touch()
        await machine.start()
        await until(lambda: len(heard) == 2)
    assert heard[1] == (await machine.reaches(id, status="done"), None)
    assert await machine.ask("GET", f"/jobs/{id}/result") == (200, "waiting\nwent\n")


async def test_old_jobs_are_swept(machine):
    await machine.start(jobs={"keep_days": 1e-9})
    await machine.reaches(id := await machine.create("sleep 9", timeout_s=0.1), status="timed_out")
    own = machine.settings.model_copy(update={"data_dir": machine.workspace.parent})
    async with open_database(own) as db:
        await housekeeping.sweep(db, own)
    assert (await machine.ask("GET", f"/jobs/{id}"))[0] == 404


async def test_start_up_faults_name_their_cause(machine, tmp_path):
    await machine.start()
    other = machine.settings.model_copy(update={"data_dir": tmp_path / "other"})
    for settings, token, cause in [
        (other, " ", "TOKEN"),
        (other, "too-short", "TOKEN"),
        (other, TOKEN, "listen"),
        (machine.settings, TOKEN, "using"),
    ]:
        with pytest.raises(OperatorError, match=cause):
            await serve_jobs(settings, "127.0.0.1", machine.port, token)


async def test_with_no_sandbox_only_named_jobs_that_need_no_approval_run(machine):
    named = [{"name": name, "description": "", "command": "true", "approval": name == "b"} for name in "ab"]
    await machine.start(sandbox={"mode": "none"}, jobs={"named": named})
    assert (await machine.ask("POST", "/jobs", json={"command": "true"}))[0] == 403
    assert (await machine.ask("POST", "/named/job/jobs", json={"command": "true"}))[0] == 404
    assert (await machine.ask("POST", "/named/b/jobs"))[0] == 404
    await machine.reaches((await machine.ask("POST", "/named/a/jobs"))[1]["job_id"], status="done")


def entry(url, argument="command", headers=AUTH):
    schema = {"properties": {argument: {"type": "string"}}}
    return {"remote": [{"name": "build", "description": "", "url": url, "headers": headers, "input_schema": schema}]}


async def test_a_bot_runs_a_job_here_through_a_restart_of_both(bot, machine):
    await machine.start()
    await bot.start(jobs=entry(machine.url))
    await bot.result_of("start_build", command=f"touch began; {UNTIL_GO}; exit 4", idempotency_key="k")
    await until((machine.workspace / "began").exists)
    await cancel(machine.task)
    await bot.restart()
    (machine.workspace / "go").touch()
    await machine.start()
    news = (await bot.told("[event]")).news
    assert "status=failed" in news and "exit code 4" in news and "went" in news


async def test_a_bot_stops_a_job_here(bot, machine):
    await machine.start()
    await bot.start(jobs=entry(machine.url))
    id = json.loads(await bot.result_of("start_build", command="sleep 987", idempotency_key="k"))["job_id"]
    await bot.running("sleep", "987")
    await bot.result_of("stop_job", job_id=id)
    await bot.told("status=cancelled")
    assert not bot.commands("sleep", "987")


async def test_a_bot_runs_a_named_job_here(bot, machine):
    greet = {"name": "greet", "description": "", "command": 'echo "hi $ARG_WHO $KEY"', "env": {"KEY": "made-up-key-1"}}
    await machine.start(jobs={"named": [greet | {"input_schema": {"properties": {"who": {}}}}]})
    await bot.start(jobs=entry(f"{machine.url}/named/greet", "who"))
    await bot.result_of("start_build", who="$(id)", idempotency_key="k")
    assert "hi $(id) [secret]" in (await bot.told("status=done")).news


async def test_a_bot_without_the_token_is_told_so(bot, machine):
    await machine.start()
    await bot.start(jobs=entry(machine.url, headers={}))
    await bot.result_of("start_build", command="true", idempotency_key="k")
    assert "401" in (await bot.told("status=failed")).news
