"""One agent's tabs, and all that happens in them unasked: pop-ups, dialogs, requests and downloads."""

import asyncio
import itertools
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from playwright.async_api import BrowserContext, Dialog, Download, Error, Page, Request, Response

from .protocol import MOST_UNREACHED

_MOST_TABS, _MOST_DOWNLOADS, _MOST_NOTES = 5, 10, 20  # the last two between one step and the next
_QUIET_S, _PARSING_S, _REQUESTS_S = 0.15, 10, 3


def unused(folder: str, name: str) -> Path:
    """A new file's path in the workspace."""
    wanted = Path(folder, Path(name).name.lstrip(".-") or "file")
    wanted.parent.mkdir(exist_ok=True)
    others = (wanted.with_stem(f"{wanted.stem}-{n}") for n in itertools.count(2))
    return next(path for path in itertools.chain([wanted], others) if not path.exists())


class Tabs:
    """A stack: the tab that opened last is the one in use."""

    def __init__(self, context: BrowserContext) -> None:
        self._context = context
        self.open: list[Page] = []
        self.dialog: Dialog | None = None  # it holds its page up until it is answered
        self.interrupted = asyncio.Event()  # by such a dialog
        self.downloads: set[asyncio.Task[None]] = set()
        self.downloads_begun = 0
        self.unreached: dict[str, None] = {}
        self._notes: list[str] = []
        self._requests: set[Request] = set()  # of this step, and unfinished
        self._navigations: set[Request] = set()  # those for a whole page, and unanswered
        self._active_at = 0.0

    @contextmanager
    def during_step(self) -> Iterator[None]:
        """Requests are heard from the whole browser, since a new tab is announced only once its page has answered."""
        self._requests.clear()  # or a long poll would hold up each step
        self._navigations.clear()
        self.interrupted.clear()
        listeners: dict[Any, Any] = {"request": self._requested, "response": self._answered}
        listeners |= {"requestfinished": self._finished, "requestfailed": self._failed}
        for event, listener in listeners.items():
            self._context.on(event, listener)
        try:
            yield
        finally:
            for event, listener in listeners.items():
                self._context.remove_listener(event, listener)

    async def add(self) -> None:
        await self._adopt(await self._context.new_page())

    async def close(self) -> None:
        self.dialog = None
        await asyncio.gather(*(tab.close() for tab in self.open))

    def note(self, text: str) -> None:
        if len(self._notes) < _MOST_NOTES and text[:400] not in self._notes:
            self._notes.append(text[:400])

    def take_notes(self) -> list[str]:
        """Ends a step."""
        notes, self._notes = self._notes, []
        self.downloads_begun, self.unreached = 0, {}
        return notes

    async def settle(self) -> None:
        """Wait for the page that an action leads to, and a little for what its scripts fetch."""
        self._active_at = loaded_at = time.monotonic()
        while self._navigations or time.monotonic() < loaded_at + _REQUESTS_S:
            if self._navigations:
                loaded_at = time.monotonic()
            elif not self._requests and time.monotonic() > self._active_at + _QUIET_S:
                return
            await asyncio.sleep(0.02)
        with suppress(Error, IndexError):
            await self.open[-1].wait_for_load_state("domcontentloaded", timeout=_PARSING_S * 1000)
        self.note("The page is still fetching; read it again if something is missing.")

    async def _adopt(self, tab: Page) -> None:
        self.open.append(tab)
        tab.on("close", self._forget)
        tab.on("crash", self._crashed)
        tab.on("popup", self._popped_up)
        tab.on("dialog", self._asked)
        tab.on("download", self._begin_download)
        tab.on("websocket", lambda socket: socket.on("socketerror", lambda _: self._suspect(f"http{socket.url[2:]}")))
        if len(self.open) > _MOST_TABS:
            await self.open.pop(0).close()

    def _forget(self, tab: Page) -> None:
        self.open = [other for other in self.open if other is not tab]
        self._requests.clear()
        self._navigations.clear()
        if self.dialog and self.dialog.page is tab:
            self.dialog = None

    async def _crashed(self, tab: Page) -> None:
        self.note("The page crashed.")
        await tab.close()

    async def _popped_up(self, tab: Page) -> None:
        self.note("A new tab opened; `back` closes it.")
        self._active_at = time.monotonic()
        await self._adopt(tab)

    async def _asked(self, dialog: Dialog) -> None:
        if dialog.type in ("confirm", "prompt") and not self.dialog:
            self.dialog = dialog
            self.interrupted.set()
            return
        if dialog.type == "alert":
            self.note(f"The page showed an alert: {dialog.message}")
        with suppress(Error):
            await (dialog.accept() if dialog.type == "beforeunload" else dialog.dismiss())

    def _requested(self, request: Request) -> None:
        frame = None
        with suppress(Error):  # a new tab or a service worker has none
            frame = request.frame
        if not frame or frame.page in self.open:
            self._requests.add(request)
            if request.is_navigation_request() and not (frame and frame.parent_frame):
                self._navigations.add(request)

    def _answered(self, response: Response) -> None:
        if response.request in self._navigations and response.status >= 400:
            self.note(f"The server answered {response.status}.")
        if response.request in self._requests and response.status == 403:  # as a refusal looks behind a proxy
            self._suspect(response.url)
        self._navigations.discard(response.request)

    def _finished(self, request: Request) -> None:
        if request in self._requests:
            self._active_at = time.monotonic()
        self._requests.discard(request)
        self._navigations.discard(request)

    def _failed(self, request: Request) -> None:
        if request in self._requests and request.failure != "net::ERR_ABORTED":
            if request in self._navigations:
                self.note(f"The page could not be loaded: {request.failure} at {request.url}")
                self.unreached.clear()
            self._suspect(request.url)
        self._finished(request)

    def _suspect(self, url: str) -> None:
        if len(self.unreached) < MOST_UNREACHED:
            self.unreached["/".join(url.split("/")[:3])[:300]] = None

    def _begin_download(self, download: Download) -> None:
        self.downloads_begun += 1
        is_wanted = max(self.downloads_begun, len(self.downloads) + 1) <= _MOST_DOWNLOADS
        self.downloads.add(task := asyncio.create_task(self._save(download, is_wanted)))
        task.add_done_callback(self.downloads.discard)

    async def _save(self, download: Download, is_wanted: bool) -> None:
        try:
            if not is_wanted:
                self.note(f"Downloads after the first {_MOST_DOWNLOADS} were cancelled.")
                await download.cancel()
                await download.delete()
                return
            source = await download.path()
            shutil.move(source, path := unused("downloads", download.suggested_filename))
            self.note(f"Downloaded {path} ({path.stat().st_size:,} bytes).")
        except (Error, OSError) as error:
            self.note(f"The download of {download.suggested_filename} failed: {error}")
