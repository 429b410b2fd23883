"""Routes the page's requests. Reading and rendering happen on the page's own threads and connections."""

import asyncio
import mimetypes
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from aiohttp import web

from agentbot.agent.runtime import Runtime
from agentbot.core.errors import OperatorError
from agentbot.dispatch import page_access
from agentbot.dispatch.page_access import ROOT, Viewer
from agentbot.store import page_sessions
from agentbot.store.database import StoreError, Tx
from agentbot.web.page import actions, chats, doctor, guards, lists, now, render, setup, spend
from agentbot.web.page.visit import Screen, Visit

_SCREENS: dict[str, Callable[[Visit], Screen]] = {
    "": now.now,
    "conversations": chats.listing,
    "conversation": chats.conversation,
    "step": chats.step,
    "job": chats.job,
    "spend": spend.spend,
    "turns": spend.turns,
    "schedules": lists.schedules_and_hooks,
    "people": lists.people,
    "setup": setup.setup,
}


class Page:
    """Building it blocks."""

    def __init__(self, runtime: Runtime, health: Callable[[], dict[str, bool]]) -> None:
        self._runtime, self._health = runtime, health
        self._progress, self._doctor = now.LiveProgress(runtime.db), doctor.Doctor(runtime)
        self._static = {file.name: file.read_bytes() for file in Path(__file__).with_name("static").iterdir()}
        self._types = {name: mimetypes.guess_type(name)[0] for name in self._static}
        self._templates = render.environment(version=zlib.crc32(b"".join(self._static.values())))

    async def close(self) -> None:
        self._progress.close()
        await self._doctor.close()

    async def handle(self, request: web.Request) -> web.Response:
        try:
            guards.check(request, self._runtime.settings.http)
            response = await self._route(request, request.match_info["path"].strip("/"))
        except web.HTTPError as error:
            response = await self._problem(error.status, error.text or "")
        except StoreError:
            response = await self._problem(503, "The database cannot be used just now. The log has the cause.")
        except OperatorError as why:
            response = await self._problem(409, f"Nothing was done: {why}.")
        response.headers.update(guards.HEADERS | dict(response.headers))
        return response

    async def _route(self, request: web.Request, path: str) -> web.Response:
        if path in self._static:
            lasting = {"Cache-Control": "max-age=31536000"}  # its address has a version
            return web.Response(body=self._static[path], content_type=self._types[path], headers=lasting)
        if not self._runtime.db.is_open:
            raise StoreError
        if path == "login":
            return await (self._sign_in(request) if request.method == "POST" else self._plain(200, "login"))
        if session := request.cookies.get(guards.cookie_name(request)):
            act = self._act if request.method == "POST" else self._show
            if response := await act(request, path, session):
                return response
        return await self._plain(401, "login")

    async def _sign_in(self, request: web.Request) -> web.Response:
        link = (await _form(request)).get("link", "")
        if not (session := await self._runtime.db.write(page_access.sign_in, self._runtime.settings, link)):
            return await self._plain(403, "login", refused=True)
        response, secure = _redirect(ROOT), request.headers["Origin"].startswith("https:")
        response.set_cookie(
            *(guards.cookie_name(request), session),
            max_age=page_access.SESSION_S,
            path=ROOT,
            secure=secure,
            httponly=True,
            samesite="Lax",
        )
        return response

    async def _show(self, request: web.Request, path: str, session: str) -> web.Response | None:
        self._progress.follow(self._runtime.channels)
        health, progress = self._health(), dict(self._progress.latest)

        def show(tx: Tx) -> web.Response | None:
            if not (viewer := page_access.viewer(tx, self._runtime.settings, session)):
                return None
            if path not in _SCREENS:
                raise web.HTTPNotFound(text="There is no such page.")
            visit = Visit(tx, self._runtime, viewer, session, request.query, health, progress)
            screen = _SCREENS[path](visit)
            return self._html(200, screen.template, **screen.values, visit=visit, here=request.rel_url.raw_path_qs)

        return await self._runtime.db.read_slow(show)

    async def _act(self, request: web.Request, path: str, session: str) -> web.Response | None:
        form, runtime = await _form(request), self._runtime

        def act(tx: Tx) -> Viewer | None:
            """The session is checked in the same transaction."""
            if viewer := page_access.viewer(tx, runtime.settings, session):
                if path == "logout":
                    page_sessions.remove(tx, session)
                elif path in actions.ACTIONS:
                    actions.ACTIONS[path](Visit(tx, runtime, viewer, session, form))
                else:
                    raise OperatorError("there is no such action")
            return viewer

        if not await runtime.db.write(act):
            return None
        if path == "doctor":
            self._doctor.start()
        back = form.get("back", "")
        return _redirect(back if re.fullmatch(f"{ROOT}/[!-~]*", back) else ROOT)

    async def _problem(self, status: int, text: str) -> web.Response:
        return await self._plain(status, "problem", text=text)

    async def _plain(self, status: int, template: str, **values: Any) -> web.Response:
        return await asyncio.to_thread(self._html, status, template, **values)

    def _html(self, status: int, template: str, /, **values: Any) -> web.Response:
        text = self._templates.get_template(f"{template}.html").render(values, zone=self._runtime.settings.zone)
        return web.Response(
            status=status, body=text.encode(errors="replace"), content_type="text/html", charset="utf-8"
        )


async def _form(request: web.Request) -> dict[str, str]:
    if request.content_type != "application/x-www-form-urlencoded":
        raise web.HTTPUnsupportedMediaType(text="That is no form of this page.")
    return dict(parse_qsl((await request.read()).decode(errors="replace")))


def _redirect(to: str) -> web.Response:
    return web.Response(status=303, headers={"Location": to})
