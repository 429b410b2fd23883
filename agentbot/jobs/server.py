"""`agentbot serve-jobs`: the remote job API, over the same jobs and sandbox as a conversation's."""

import asyncio
import contextlib
import hmac
import json
import re
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn, cast
from zoneinfo import ZoneInfo

import aiohttp
import yaml
from aiohttp import web
from aiohttp.typedefs import Handler
from loguru import logger

from agentbot.agent.mailbox import Mailbox
from agentbot.chat import Chat, Rank, find_sandbox, make_boundary
from agentbot.config.settings import ChatSettings, Settings
from agentbot.errors import Fault
from agentbot.housekeeping import keep_house
from agentbot.jobs import output
from agentbot.jobs.call import Call, job_folder
from agentbot.jobs.manager import Jobs
from agentbot.sandbox.detect import Sandbox
from agentbot.sandbox.process import Launcher
from agentbot.services import Services
from agentbot.store import jobs, marks
from agentbot.store.database import StoreError
from agentbot.store.jobs import Job
from agentbot.store.opening import make_data_dir, open_database, sole_use
from agentbot.tasks import cancel
from agentbot.text import keep_secret
from agentbot.tools import shell
from agentbot.tools.base import JobOptions, ToolError, validate
from agentbot.tools.toolbox import Toolbox
from channels import net
from channels.base import Misconfigured
from channels.messages import Place

FOLDER = "serve-jobs"
CALLBACK_WAITS_S = (0, 1, 5, 30, 120, 600)
_OPENAPI = Path(__file__).with_name("openapi.yaml")
_CONVERSATION, _CLIENT = 1, "client"  # no agent has this name, so a job's end leaves no event behind


async def serve_jobs(settings: Settings, host: str, port: int, token: str) -> None:
    """Until cancelled. Running commands live on, and the next start finds them."""
    if not re.fullmatch(r"[!-~]+", token := token.strip()):
        raise Fault("set AGENTBOT_JOBS_TOKEN to a long random word, such as from `openssl rand -hex 24`")
    keep_secret(token)
    own = settings.model_copy(update={"data_dir": settings.data_dir / FOLDER, "database_url": None})
    sandbox, tools, chat, document = await asyncio.to_thread(_prepare, settings)
    async with contextlib.AsyncExitStack() as stack:
        await asyncio.to_thread(stack.enter_context, sole_use(own.data_dir))
        db = await stack.enter_async_context(open_database(own))
        stack.push_async_callback((launcher := Launcher(sandbox)).close)
        server = _Server(Services(own, db, {}, cast(Any, None), tools, sandbox, launcher), chat, token, document)
        stack.push_async_callback(server.detach)
        await server.recover()
        runner = web.AppRunner(server.application(), access_log=None, shutdown_timeout=0.5)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise Fault(f"cannot listen on {host}:{port}: {error.strerror}; give another --host or --port") from None
        logger.info("serving jobs on http://{}:{}; sandbox: {}", host, runner.addresses[0][1], sandbox.kind)
        await keep_house(db, own)


def _prepare(settings: Settings) -> tuple[Sandbox, Toolbox, Chat, dict[str, Any]]:
    sandbox = find_sandbox(settings)
    named = [entry for entry in settings.jobs.named if not entry.approval]  # there is nobody here to ask
    if sandbox.kind == "none" and not named:
        raise Fault("with no sandbox, serve-jobs runs only the config's named jobs; add some under jobs.named")
    tools = Toolbox()
    tools.provide("built in", [shell.start_job, *map(shell.named_job, named)])
    grants = [grant for grant in settings.grants if not grant.chats]
    make_data_dir(settings.data_dir)
    boundary = make_boundary(settings, settings.data_dir / FOLDER / "workspace", grants)
    place, zone = Place(FOLDER, "", ()), ZoneInfo("UTC")
    chat = Chat(_CONVERSATION, FOLDER, place, Rank.OWNER, ChatSettings(), "", "quiet", FOLDER, boundary, zone, None)
    return sandbox, tools, chat, yaml.safe_load(_OPENAPI.read_bytes())


def _refuse(kind: type[web.HTTPError], why: str, headers: dict[str, str] | None = None) -> NoReturn:
    raise kind(text=json.dumps({"error": why}), content_type="application/json", headers=headers)


class _Nobody:
    async def approve(self, call: Call, what: str, detail: str) -> None:
        raise ToolError("Not run: this needs an approval, and there is nobody here to give it.")

    async def ask(self, call: Call, question: str, choices: Sequence[str]) -> str:
        raise ToolError("There is nobody here to ask.")


class _Server:
    def __init__(self, services: Services, chat: Chat, token: str, document: dict[str, Any]) -> None:
        self.services, self.chat, self.asker = services, chat, _Nobody()
        self.mailbox = Mailbox(services.db, chat.id)
        self.jobs = Jobs(self)
        self._db, self._token, self._document = services.db, token, document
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
        self.jobs.recover(await self._db.read(jobs.unfinished, self.chat.id))
        for uid, url in (await self._db.read(marks.in_scope, "callback")).items():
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
        if name == "job" or not (tool := self.services.tools.get(f"start_{name or 'job'}")):
            _refuse(web.HTTPNotFound, "There is no such named job, or it needs an approval.")
        if not name and self.services.sandbox.kind == "none":
            _refuse(web.HTTPForbidden, "This machine has no sandbox, so it runs only named jobs.")
        try:
            body = json.loads(await request.read() or "{}")
        except (ValueError, RecursionError):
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
        job = Job(uid, self.chat.id, _CLIENT, tool.name, body | options, self.services.settings.jobs.timeout_s)
        try:
            await self.jobs.start(job, tool)
        except ToolError:
            if await self._db.read(jobs.holding_key, self.chat.id, key):
                _refuse(web.HTTPUnprocessableEntity, "That Idempotency-Key belongs to a job with other arguments.")
            _refuse(web.HTTPTooManyRequests, "There are too many unfinished jobs.", {"Retry-After": "10"})
        holder = await self._db.read(jobs.holding_key, self.chat.id, key)
        job = holder or job
        if url and job.uid not in self._callbacks:
            noted = self._db.write(marks.put, "callback", job.uid, url)
            self._callbacks[job.uid] = asyncio.create_task(self._call_back(job.uid, url))
            await noted
        return web.json_response(await self._describe(job), status=202, headers={"Location": f"/jobs/{job.uid}"})

    async def _find(self, request: web.Request) -> Job:
        return await self._db.read(jobs.by_uid, request.match_info["id"]) or _refuse(
            web.HTTPNotFound, "There is no such job."
        )

    async def _describe(self, job: Job) -> dict[str, Any]:
        folder, code = job_folder(self.services.settings.data_dir, job), re.match(r"exit code (\d+)", job.summary)
        return {
            "job_id": job.uid,
            "status": job.state,
            "progress": await asyncio.to_thread(output.last_line, folder) if job.state == "running" else None,
            "summary": job.summary or None,
            "exit_code": int(code[1]) if code else None,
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
        folder = job_folder(self.services.settings.data_dir, job)
        with contextlib.suppress(ConnectionError):
            await response.prepare(request)
            while (page := await asyncio.to_thread(output.read_page, folder, cursor, 2**18)).end > cursor:
                await response.write(page.text.encode())
                cursor = page.end
        return response

    async def _call_back(self, uid: str, url: str) -> None:
        while uid in self.jobs.open:
            await asyncio.wait([self.mailbox.next_change()])
        if (job := await self._db.insist(jobs.by_uid, uid)) and not await _post(url, await self._describe(job)):
            logger.bind(job=job.id).warning("its callback_url did not take the news")
        await self._db.insist(marks.remove, "callback", uid)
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
