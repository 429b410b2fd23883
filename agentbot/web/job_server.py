"""`agentbot serve-jobs`: the remote job API, over the same jobs and sandbox as a conversation's."""

import asyncio
import contextlib
import hmac
import json
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import aiohttp
import yaml
from aiohttp import web
from aiohttp.typedefs import Handler
from loguru import logger

from agentbot.config.settings import Settings
from agentbot.core.errors import OperatorError
from agentbot.core.tasks import Changes, cancel
from agentbot.core.text import keep_secret
from agentbot.jobs import output
from agentbot.jobs.call import Call
from agentbot.jobs.command import find_sandbox
from agentbot.jobs.manager import Jobs, KeyTaken
from agentbot.jobs.reach import make_boundary
from agentbot.jobs.tool import JobOptions, Outcome, Tool, ToolError, validate
from agentbot.sandbox.boundary import Boundary
from agentbot.sandbox.launcher import Launcher
from agentbot.store import jobs
from agentbot.store.database import Database, StoreError
from agentbot.store.housekeeping import keep_house
from agentbot.store.jobs import NOBODY, Job
from agentbot.store.opening import make_data_dir, open_database, sole_use
from agentbot.tools import shell
from channels import net
from channels.base import Misconfigured

FOLDER = "serve-jobs"
CALLBACK_WAITS_S = (0, 1, 5, 30, 120, 600)
_OPENAPI = Path(__file__).with_name("openapi.yaml")
_CONVERSATION = 1  # the number under which the store keeps the server's jobs


async def serve_jobs(settings: Settings, host: str, port: int, token: str) -> None:
    """Until cancelled. Running commands live on, and the next start finds them."""
    if not re.fullmatch(r"[!-~]{16,}", token := token.strip()):
        raise OperatorError(
            "set AGENTBOT_JOBS_TOKEN to 16 or more random characters, such as from `openssl rand -hex 24`, "
            f"in the environment or in {settings.dotenv}"
        )
    keep_secret(token)
    own = settings.model_copy(update={"data_dir": settings.data_dir / FOLDER, "database_url": None})
    workplace = await asyncio.to_thread(_prepare, settings)
    document = yaml.safe_load(await asyncio.to_thread(_OPENAPI.read_bytes))
    async with contextlib.AsyncExitStack() as stack:
        await asyncio.to_thread(stack.enter_context, sole_use(own.data_dir))
        db = await stack.enter_async_context(open_database(own))
        stack.push_async_callback(workplace.launcher.close)
        server = _Server(db, own, workplace, token, document)
        stack.push_async_callback(server.detach)
        await server.recover()
        runner = web.AppRunner(server.application(), access_log=None, shutdown_timeout=0.5)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise OperatorError(
                f"cannot listen on {host}:{port}: {error.strerror}; give another --host or --port"
            ) from None
        port, sandbox = runner.addresses[0][1], workplace.launcher.sandbox
        logger.info("serving jobs on http://{}:{}; sandbox: {}", host, port, sandbox.kind)
        await keep_house(db, own)


@dataclass(slots=True)
class _Workplace:
    """The scope of the server's jobs. It has one workspace, and no chat or model."""

    launcher: Launcher
    boundary: Boundary
    tools: dict[str, Tool]
    changes: Changes = field(default_factory=Changes)
    may_start_jobs: bool = True

    def find_tool(self, name: str) -> Tool | None:
        return self.tools.get(name)

    def allows(self, tool: str) -> bool:
        return tool in self.tools

    async def approve(self, call: Call, what: str, detail: str) -> None:
        await self.ask_owner(call, what, detail, ())

    async def ask_owner(self, call: Call, what: str, detail: str, choices: Sequence[str]) -> str:
        raise ToolError("Not run: this needs an approval, and there is nobody here to give it.")

    async def ask(self, call: Call, question: str, choices: Sequence[str]) -> str:
        raise ToolError("There is nobody here to ask.")

    async def run_agent(self, call: Call) -> Outcome:
        raise ToolError("There is no model here.")


def _prepare(settings: Settings) -> _Workplace:
    launcher = Launcher(find_sandbox(settings))
    named = [entry for entry in settings.jobs.named if not entry.approval]  # there is nobody here to ask
    if launcher.sandbox.kind == "none" and not named:
        raise OperatorError("with no sandbox, serve-jobs runs only the config's named jobs; add some under jobs.named")
    tools = [*(shell.named_job(entry, launcher) for entry in named), *shell.tools(launcher)]
    grants = [grant for grant in settings.grants if not grant.chats]
    make_data_dir(settings.data_dir)
    boundary = make_boundary(settings, settings.data_dir / FOLDER / "workspace", grants)
    return _Workplace(launcher, boundary, {tool.name: tool for tool in tools if tool.starts_job})


def _refuse(kind: type[web.HTTPError], why: str, headers: dict[str, str] | None = None) -> NoReturn:
    raise kind(text=json.dumps({"error": why}), content_type="application/json", headers=headers)


class _Server:
    def __init__(
        self, db: Database, settings: Settings, workplace: _Workplace, token: str, document: dict[str, Any]
    ) -> None:
        self._db, self._settings, self._workplace = db, settings, workplace
        self._token, self._document = token, document
        self.jobs = Jobs(db, settings, workplace)
        self._callbacks: dict[str, asyncio.Task[None]] = {}

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._guard])
        app.router.add_get("/openapi.json", self._openapi)
        for root in ("/jobs", "/named/{name}/jobs"):
            app.router.add_post(root, self._create)
            app.router.add_get(root + "/{id}", self._status)
            app.router.add_delete(root + "/{id}", self._delete)
            app.router.add_get(root + "/{id}/result", self._result, allow_head=False)
        return app

    async def recover(self) -> None:
        self.jobs.recover(await self._db.read(jobs.unfinished, _CONVERSATION))
        for uid, url in (await self._db.read(jobs.callbacks)).items():
            self._callbacks[uid] = asyncio.create_task(self._call_back(uid, url))

    async def detach(self) -> None:
        await cancel(*self._callbacks.values())
        await self.jobs.detach()

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        known = hmac.compare_digest(token.strip().encode(errors="replace"), self._token.encode())
        if request.path != "/openapi.json" and not (known and scheme.lower() == "bearer"):
            _refuse(web.HTTPUnauthorized, "Send `Authorization: Bearer <token>`.", {"WWW-Authenticate": "Bearer"})
        try:
            return await handler(request)
        except StoreError as why:
            logger.error("{}", why)
            _refuse(web.HTTPServiceUnavailable, "The job store cannot be used.", {"Retry-After": "5"})

    async def _openapi(self, request: web.Request) -> web.Response:
        return web.json_response(self._document)

    async def _create(self, request: web.Request) -> web.Response:
        name = request.match_info.get("name")
        if name == "job" or not (tool := self._workplace.find_tool(f"start_{name or 'job'}")):
            _refuse(web.HTTPNotFound, "There is no such named job, or it needs an approval.")
        if not name and self._workplace.launcher.sandbox.kind == "none":
            _refuse(web.HTTPForbidden, "This machine has no sandbox, so it runs only named jobs.")
        try:
            body = json.loads(await request.read() or "{}")
        except ValueError, RecursionError:
            body = None
        if not isinstance(body, dict):
            _refuse(web.HTTPBadRequest, 'The body must be a JSON object, such as {"command": "make test"}.')
        url, uid = body.pop("callback_url", None), secrets.token_hex(16)
        if url is not None and not (isinstance(url, str) and re.fullmatch(r"https?://(?!/)[!-~]{1,2000}", url)):
            _refuse(web.HTTPBadRequest, "callback_url must be an http:// or https:// address.")
        key = request.headers.get("Idempotency-Key", uid)
        options = {"idempotency_key": key, "timeout_s": body.pop("timeout_s", request.headers.get("Job-Timeout"))}
        try:
            validate(JobOptions, options)
            tool.check(body)
        except ToolError as why:
            _refuse(web.HTTPBadRequest, str(why))
        job = Job(uid, _CONVERSATION, NOBODY, tool.name, body | options, self._settings.jobs.timeout_s)
        try:
            job = await self.jobs.start(job, tool)
        except KeyTaken:
            _refuse(web.HTTPUnprocessableEntity, "That Idempotency-Key belongs to a job with other arguments.")
        except ToolError:
            _refuse(web.HTTPTooManyRequests, "There are too many unfinished jobs.", {"Retry-After": "10"})
        if url and job.uid not in self._callbacks:
            noted = self._db.write(jobs.add_callback, job.uid, url)
            self._callbacks[job.uid] = asyncio.create_task(self._call_back(job.uid, url))
            await noted
        return web.json_response(await self._describe(job), status=202, headers={"Location": f"/jobs/{job.uid}"})

    async def _find(self, request: web.Request) -> Job:
        return await self._db.read(jobs.by_uid, request.match_info["id"]) or _refuse(
            web.HTTPNotFound, "There is no such job."
        )

    async def _describe(self, job: Job) -> dict[str, Any]:
        folder = self.jobs.folder(job)
        return {
            "job_id": job.uid,
            "status": job.state,
            "progress": await asyncio.to_thread(output.last_line, folder) if job.state == "running" else None,
            "summary": job.summary or None,
            "exit_code": job.exit_code,
            **{name: getattr(job, name) for name in ("created_at", "started_at", "ended_at")},
        }

    async def _status(self, request: web.Request) -> web.Response:
        return web.json_response(await self._describe(await self._find(request)))

    async def _delete(self, request: web.Request) -> web.Response:
        if call := self.jobs.open.get(request.match_info["id"]):
            await self.jobs.stop([call], quiet=True)
        return web.json_response(await self._describe(await self._find(request)), status=202)

    async def _result(self, request: web.Request) -> web.StreamResponse:
        job = await self._find(request)
        if job.state in ("queued", "running", "cancelled"):
            _refuse(web.HTTPConflict, f"There is no result: the job is {job.state}.")
        response, cursor = web.StreamResponse(headers={"Content-Type": "text/plain; charset=utf-8"}), 0
        folder = self.jobs.folder(job)
        with contextlib.suppress(ConnectionError):
            await response.prepare(request)
            while (page := await asyncio.to_thread(output.read_page, folder, cursor, 2**18)).end > cursor:
                await response.write(page.text.encode())
                cursor = page.end
        return response

    async def _call_back(self, uid: str, url: str) -> None:
        while uid in self.jobs.open:
            await asyncio.wait([self._workplace.changes.next()])
        if (job := await self._db.write_retrying(jobs.by_uid, uid)) and not await _post(url, await self._describe(job)):
            logger.bind(job=job.id).warning("its callback_url did not take the news")
        await self._db.write_retrying(jobs.remove_callback, uid)
        del self._callbacks[uid]


async def _post(url: str, body: dict[str, Any]) -> bool:
    timeout = aiohttp.ClientTimeout(total=15)
    for wait in CALLBACK_WAITS_S:
        await asyncio.sleep(wait)
        with contextlib.suppress(aiohttp.ClientError, OSError, ValueError, Misconfigured):
            async with (
                aiohttp.ClientSession(connector=await net.connector(url), timeout=timeout) as session,
                session.post(url, json=body, allow_redirects=False) as response,
            ):
                if response.status < 500 and response.status not in (408, 429):
                    return response.status < 300
    return False
