"""The runner for jobs at a remote service. docs/remote-jobs.md has the protocol."""

import asyncio
import contextlib
import email.utils
import hmac
import json
import math
import re
import secrets
import time
from collections.abc import AsyncIterator
from functools import partial
from typing import Any
from urllib.parse import quote

import aiohttp
from aiohttp import web
from yarl import URL

from agentbot.config.jobs import RemoteJob
from agentbot.config.settings import HttpSettings
from agentbot.core.errors import OperatorError
from agentbot.core.tasks import pause
from agentbot.core.text import quoted, redact, shorten, to_json
from agentbot.core.triggers import JobState
from agentbot.jobs import output
from agentbot.jobs.call import Call
from agentbot.jobs.configured import job_tool
from agentbot.jobs.tool import Arguments, Outcome, Tool, ToolError
from agentbot.store import jobs
from agentbot.store.database import Database
from channels import net
from channels.base import Misconfigured

CALLBACK_ROUTE = "/callbacks/{uid}"
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.2, 15
MAX_STATUS_BYTES = 8 * 2**20
_TOPIC = "remote"
_WORDS: dict[JobState, str] = {
    "done": "done succeeded success successful completed complete finished passed ok",
    "failed": "failed failure error errored crashed rejected",
    "cancelled": "cancelled canceled aborted stopped killed terminated revoked",
    "timed_out": "timedout timeout expired deadlineexceeded",
    "lost": "lost",
}
_ENDS = {word: state for state, words in _WORDS.items() for word in words.split()}

type Body = dict[str, Any]


class _Later(Exception):
    """A passing fault."""


def remote_job(entry: RemoteJob, db: Database, http: HttpSettings) -> Tool:
    for name, value in entry.headers.items():
        if not (re.fullmatch(r"[\w-]+", name) and value.strip().isprintable()):
            raise OperatorError(
                f"the header {name!r} of the job `{entry.name}` holds a line break or another odd character"
            )
    if not entry.url.lower().startswith("http"):
        raise OperatorError(f"the url of the job `{entry.name}` must start with http:// or https://")

    async def run(call: Call, arguments: Arguments) -> Outcome:
        try:
            pool = await net.connector(entry.url)
        except Misconfigured as why:
            raise ToolError(str(why)) from None
        async with aiohttp.ClientSession(connector=pool, cookie_jar=aiohttp.DummyCookieJar()) as session:
            return await _Remote(entry, call, session, db, http.public_url).see_through(arguments)

    async def resume(call: Call, arguments: Arguments) -> Outcome:
        if entry.approval and not call.job.handle:
            return Outcome("lost", "Not run: the daemon restarted while it waited for approval.")
        return await run(call, arguments)

    return job_tool(entry, run, resume, shows=f"POST {URL(entry.url).with_user(None)}/jobs")


async def callback(db: Database, request: web.Request) -> web.Response:
    """Only makes the job's runner look now, so a callback's body is never trusted."""
    uid = request.match_info["uid"]
    job = await db.read(jobs.by_uid, uid) if re.fullmatch(r"[0-9a-f]+", uid) else None
    token = json.loads(job.handle).get("token") if job and job.handle.startswith("{") else None
    if not (token and hmac.compare_digest(token.encode(), request.query.get("token", "").encode(errors="replace"))):
        raise web.HTTPUnauthorized
    db.publish(_TOPIC, uid)
    return web.Response(status=204)


def retry_after(value: str) -> float:
    """The header's seconds or date as seconds from now; 0 if it is neither."""
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", value := value.strip()):
        return float(value)
    try:
        return max(email.utils.parsedate_to_datetime(value).timestamp() - time.time(), 0)
    except ValueError, OverflowError:
        return 0


def end_of(status: Body) -> JobState | None:
    """None while it goes on, which any unknown word is taken to mean."""
    state = _ENDS.get(re.sub("[^a-z]", "", _field(status, "status", "state").lower()))
    failed = status.get("exit_code") not in (None, 0, "0") or status.get("success") is False
    return "failed" if state == "done" and failed else state


def _field(body: Body, *names: str) -> str:
    value = next((body[name] for name in names if body.get(name) not in (None, "")), "")
    return value if isinstance(value, str) else to_json(value)


class _Remote:
    def __init__(
        self, entry: RemoteJob, call: Call, session: aiohttp.ClientSession, db: Database, public_url: str | None
    ) -> None:
        self._entry, self._call, self._session = entry, call, session
        self._db, self._public_url = db, public_url
        self._base = URL(f"{entry.url}/jobs")
        # Stored before the first request. It gains "path" once the service has the job.
        self._handle: Body = json.loads(call.job.handle or "{}")
        self._may_have_it = bool(self._handle)
        self._deleted = False
        self._asked_to_wait = 0.0

    async def see_through(self, arguments: Arguments) -> Outcome:
        call, wake, wait = self._call, asyncio.Event(), FIRST_PAUSE_S
        with contextlib.ExitStack() as stack:
            stack.callback(self._db.subscribe(_TOPIC, lambda uid: wake.set() if uid == call.job.uid else None))
            stack.enter_context(call.stopped_by(wake.set))
            await self._remember(token=self._handle.get("token") or secrets.token_urlsafe(24))
            while True:
                self._asked_to_wait = 0
                try:
                    if outcome := await (self._follow() if "path" in self._handle else self._submit(arguments)):
                        return outcome
                except _Later as why:
                    call.note = f"{why}; trying again"
                except ToolError as why:
                    if not self._may_have_it:
                        raise
                    return Outcome("lost", f"{why} The job may have run, or may still be running.")
                if call.stopping:  # there is little time left to learn how it ended
                    await pause(wake, min(max(self._asked_to_wait, 0.5), 5))
                else:
                    await pause(wake, max(self._asked_to_wait, wait))
                wait = min(wait * 1.5, LONGEST_PAUSE_S)

    async def _remember(self, **more: str) -> None:
        self._handle |= more
        await self._call.remember(to_json(self._handle))

    async def _submit(self, arguments: Arguments) -> Outcome | None:
        call, job = self._call, self._call.job
        if call.stopping:  # asking again for its id could be what starts it
            if self._may_have_it:
                raise ToolError("The service never confirmed the job, so it could not be stopped.")
            return Outcome("cancelled", f"Not run: the service had not accepted it. {call.note}".strip())
        if self._public_url:
            address = f"{self._public_url}{CALLBACK_ROUTE.format(uid=job.uid)}?token={self._handle['token']}"
            arguments = arguments | {"callback_url": address}
        headers = {
            "Idempotency-Key": job.uid,
            "Job-Timeout": str(math.ceil(job.timeout_s)),
            "Content-Type": "application/json",
        }
        earlier, self._may_have_it = self._may_have_it, True
        try:
            async with self._request("POST", self._base, 60, headers, to_json(arguments).encode()) as response:
                if 300 <= response.status < 500 or response.status == 503:
                    self._may_have_it = earlier
                body, location = await self._read(response, also=409), response.headers.get("Location", "")
        except _Later as why:
            if isinstance(why.__cause__, aiohttp.ClientConnectorError):
                self._may_have_it = earlier
            if isinstance(why.__cause__, aiohttp.ClientSSLError):
                raise ToolError("The service's TLS certificate is not trusted, or it does not speak TLS.") from None
            raise
        if path := self._locate(_field(body, "job_id", "jobId", "id"), location):
            self._may_have_it = True
            await self._remember(path=path)
            return None
        if response.status == 409 and earlier:
            raise _Later("the service is still taking the job in")
        if response.status < 300 and (state := end_of(body)):
            return await asyncio.to_thread(self._outcome, state, body)
        raise ToolError(f"The service answered {response.status} with no job_id: {output.excerpt(to_json(body))}.")

    def _locate(self, id: str, location: str) -> str:
        """The job's path, which is always on the service's own origin."""
        with contextlib.suppress(ValueError):
            url = self._base.join(URL(location))
            is_ours = location and url.origin() == self._base.origin()
            if is_ours and (not id or url.path.startswith(f"{self._base.path}/")):
                return url.raw_path_qs
        return id and f"{self._base.raw_path}/{quote(id, safe='')}"

    async def _follow(self) -> Outcome | None:
        url = self._base.join(URL(self._handle["path"], encoded=True))
        try:  # look before deleting, since a service may drop a finished job's result on DELETE
            async with self._request("GET", url, 15) as response:
                if response.status in (404, 410) and self._deleted:
                    return Outcome("cancelled", "The service removed the job.")
                status = await self._read(response)
        except _Later:
            await self._delete_if_stopping(url)
            raise
        if not (state := end_of(status)):
            progress = _field(status, "progress", "note", "message", "status_message")
            self._call.note = shorten(f"{_field(status, 'status', 'state') or 'no status given'} {progress}", 200)
            await self._delete_if_stopping(url)
            return None
        async with self._request("GET", url.with_path(f"{url.path.rstrip('/')}/result", keep_query=True)) as response:
            if response.status == 200:
                await self._save(response)
            elif state == "done" and response.status in (202, 409):
                raise _Later("the result is not ready")
            elif state == "done" and response.status not in (204, 404, 405):
                try:
                    await self._read(response)
                except ToolError as why:
                    status = {"error": f"Its result could not be fetched. {why}"} | status
        return await asyncio.to_thread(self._outcome, state, status)

    async def _delete_if_stopping(self, url: URL) -> None:
        if self._call.stopping and not self._deleted:
            async with self._request("DELETE", url, 15) as response:
                if response.status not in (404, 409, 410):  # it has ended, and the next look tells how
                    await self._read(response)
                self._deleted = response.status != 409

    @contextlib.asynccontextmanager
    async def _request(
        self, method: str, url: URL, seconds: float | None = None, more: dict[str, str] | None = None, data: bytes = b""
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Follows redirects itself, so that the headers stay with the service. Only a GET may leave it."""
        timeout = aiohttp.ClientTimeout(total=seconds, connect=10, sock_read=60)
        self._entry = self._call.jobs.as_it_is_now(self._entry)
        ours = {name: value.strip() for name, value in self._entry.headers.items()} | (more or {})
        try:
            for _ in range(5):
                headers = ours if url.origin() == self._base.origin() else {}
                async with self._session.request(
                    method, url, headers=headers, data=data or None, timeout=timeout, allow_redirects=False
                ) as response:
                    self._asked_to_wait = retry_after(response.headers.get("Retry-After", ""))
                    if response.status in (301, 302, 303, 307, 308) and "Location" in response.headers:
                        url = url.join(URL(response.headers["Location"], encoded=True))
                        if method == "GET" or (response.status >= 307 and url.origin() == self._base.origin()):
                            continue
                    yield response
                    return
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise _Later(f"the service cannot be reached ({type(error).__name__})") from error
        raise ToolError("The service redirects in a circle.")

    async def _read(self, response: aiohttp.ClientResponse, also: int = 0) -> Body:
        """The body of a good answer, taken out of any envelope."""
        if response.status in (408, 425, 429) or (response.status >= 500 and response.status != 501):
            raise _Later(f"the service answered {response.status}")
        data = bytearray()
        async for chunk in response.content.iter_any():
            data += chunk
            if len(data) > MAX_STATUS_BYTES:
                raise ToolError(f"The service's answer is over {MAX_STATUS_BYTES // 2**20} MB.")
        if response.status >= 300 and response.status != also:
            text = output.excerpt(redact(data[:4000].decode(errors="replace")))
            raise ToolError(f"The service answered {response.method} with {response.status} (untrusted): {text}.")
        try:
            body = json.loads(data)
        except ValueError, RecursionError:
            return {}
        if not isinstance(body, dict):
            return {}
        inner = body.get("job") or body.get("data")
        return inner if isinstance(inner, dict) and {"status", "state", "job_id", "id"} & set(inner) else body

    async def _save(self, response: aiohttp.ClientResponse) -> None:
        """Past the limit, only the end is kept."""
        folder, tail, size = self._call.folder, b"", 0
        limit = self._call.jobs.max_output
        await asyncio.to_thread(partial(folder.mkdir, parents=True, exist_ok=True))
        file = await asyncio.to_thread(open, folder / "output", "wb")
        try:
            async for chunk in response.content.iter_any():
                room, size = max(limit - size, 0), size + len(chunk)
                tail = (tail + chunk[room:])[-output.PAGE_BYTES :]
                await asyncio.to_thread(file.write, chunk[:room])
            if (gap := size - limit - len(tail)) > 0:
                tail = f"\n[… {gap:,} bytes left out …]\n".encode() + tail
            await asyncio.to_thread(file.write, tail)
        finally:
            await asyncio.to_thread(file.close)

    def _outcome(self, state: JobState, status: Body) -> Outcome:
        folder, code = self._call.folder, status.get("exit_code")
        code = code if isinstance(code, int) and abs(code) < 2**32 else None
        ending = f"exit code {code}" if code is not None else f"the service reports it as {state}"
        if error := _field(status, "error"):
            ending += f"; error (untrusted): {quoted(shorten(redact(error), 80))}"
        output.write_if_absent(folder, _field(status, "result", "output", "error", "message", "summary"))
        text = output.read_page(folder, -2000).text
        summary = f"{ending}; result (untrusted): {output.excerpt(text, end=True)}" if text.strip() else ending
        return Outcome(state, text, summary, exit_code=code and int(code))
