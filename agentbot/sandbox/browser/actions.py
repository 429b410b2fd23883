"""Takes one agent's steps."""

import asyncio
import re
import time
from contextlib import suppress
from pathlib import Path

from playwright.async_api import BrowserContext, Dialog, Error, Locator, Page

from .protocol import Report, Step
from .tabs import Tabs, unused
from .view import Mistake, View

_NO_PAGE = "No page is open: the browser closes when it is idle or stopped, or its hosts change. Open one."
_SAVE_PAGE = "Object.assign(document.createElement('a'), {href: location.href, download: ''}).click()"
_MOST_PIXELS = 10_000  # of the height of a whole page's screenshot
_LOADING_FAILED = re.compile(r"net::|Download is starting")  # events tell of these


class Session:
    def __init__(self, context: BrowserContext) -> None:
        self.tabs, self._view = Tabs(context), View()

    async def take(self, step: Step) -> Report:
        tabs, deadline = self.tabs, time.monotonic() + step.seconds
        with tabs.during_step():
            work, interrupted = asyncio.create_task(self._attempt(step)), asyncio.create_task(tabs.interrupted.wait())
            await asyncio.wait([work, interrupted], timeout=step.seconds, return_when=asyncio.FIRST_COMPLETED)
        interrupted.cancel()
        hangs = work.cancel()
        if tabs.dialog:
            report = Report(_question(tabs.dialog))
        elif hangs:
            await tabs.close()
            why = f"The page did not answer within {step.seconds:.0f} s, so it was closed."
            report = Report(f"{why} The action may have taken effect.", failed=True)
        else:
            report = work.result()
        if tabs.downloads and (tabs.downloads_begun or step.action == "read"):
            await asyncio.wait(tabs.downloads, timeout=max(deadline - time.monotonic(), 0))
        if not all(download.done() for download in tabs.downloads):
            tabs.note("A download goes on; `read` waits for it.")
        unreached = list(tabs.unreached)
        return Report("\n".join([*tabs.take_notes(), report.text]).strip(), report.failed, report.picture, unreached)

    @property
    def _tab(self) -> Page:
        if not self.tabs.open:
            raise Mistake(_NO_PAGE)
        return self.tabs.open[-1]

    async def _attempt(self, step: Step) -> Report:
        tabs, failed = self.tabs, False
        try:
            if tabs.dialog:
                if not await self._answer(tabs.dialog, step):
                    return Report("")
            elif step.action == "screenshot":
                return await self._screenshot(step)
            else:
                await self._act(step)
        except (Mistake, Error, OSError) as error:
            if failed := not _LOADING_FAILED.search(why := _explained(error)):
                tabs.note(why)
        if step.action != "read":
            await tabs.settle()
        try:
            return Report(await self._describe(step), failed)
        except (Mistake, Error) as error:
            tabs.note(_explained(error))
            return Report("", failed=True)

    async def _describe(self, step: Step) -> str:
        tab = self._tab
        if step.action in ("open", "read"):
            shown = await self._view.read(tab, step.page, step.text if step.action == "read" else "")
        else:
            shown = await self._view.changes(tab)
        if tab.url.startswith("chrome-error:"):
            raise Mistake("No page is shown. Open one, or go back.")
        return f"{(await tab.title())[:200]} <{tab.url[:500]}>\n{shown}".lstrip()

    async def _answer(self, dialog: Dialog, step: Step) -> bool:
        """False if the step is no answer. Opening another page cancels."""
        key = step.text if step.action == "press" else ""
        is_typed = step.action == "type" and dialog.type == "prompt"
        if not (is_typed or key in ("Enter", "Escape") or step.action == "open"):
            return False
        self.tabs.dialog = None
        if is_typed or key == "Enter":
            await dialog.accept(step.text if is_typed else dialog.default_value)
        else:
            await dialog.dismiss()
        if step.action == "open":
            await self._open(step.text)
        return True

    async def _act(self, step: Step) -> None:
        match step.action:
            case "open":
                await self._open(step.text)
            case "click":
                await (await self._target(step)).click(no_wait_after=True)
            case "type":
                await self._type(step)
            case "press":
                if step.ref is not None:
                    await (await self._target(step)).focus()
                await self._tab.keyboard.press(step.text)
            case "back":
                await self._back()
            case "upload":
                await self._upload(step)
            case "download":
                await self._download(step)

    async def _target(self, step: Step) -> Locator:
        if step.ref is not None:
            return await self._view.find(self._tab, step.ref)
        if step.action != "click" or not step.text:
            raise Mistake("Give ref, the number in the element's brackets. A click can give its exact text instead.")
        found = self._tab.get_by_text(step.text, exact=True).filter(visible=True)
        if (count := await found.count()) != 1:
            raise Mistake(f"Nothing was done: {count} elements have exactly that text. Give ref.")
        return found

    async def _open(self, address: str) -> None:
        if not self.tabs.open:
            await self.tabs.add()
        url = address if re.match(r"\w+:", address) else Path(address).expanduser().resolve().as_uri()
        await self._tab.goto(url, wait_until="commit", timeout=0)

    async def _type(self, step: Step) -> None:
        if step.ref is None:
            await self._tab.keyboard.type(step.text)
        elif await (field := await self._target(step)).evaluate("field => field.localName") == "select":
            await field.select_option(step.text)
        else:
            await field.fill(step.text)

    async def _back(self) -> None:
        tab = self._tab
        if len(self.tabs.open) > 1 and not await tab.evaluate("navigation.canGoBack"):
            await tab.close()
        else:
            await tab.go_back(wait_until="commit", timeout=0)

    async def _upload(self, step: Step) -> None:
        if not (file := Path(step.text).expanduser()).is_file():
            raise Mistake("Give as text the path of a file in the workspace. Copy a granted file there first.")
        button = await self._target(step)
        async with self._tab.expect_file_chooser() as choosing:
            await button.click(no_wait_after=True)
        await (await choosing.value).set_files(file.resolve())
        self.tabs.note(f"Chose {file.name}.")

    async def _download(self, step: Step) -> None:
        """What Chromium shows instead of saving it, such as a picture or a text, is then asked for again."""
        shown = self.tabs.open and self._tab.url
        if step.ref is not None:
            await (await self._target(step)).click(no_wait_after=True)
        elif step.text:
            await self._open(step.text)
        await self.tabs.settle()
        if self.tabs.downloads_begun or self._tab.url.startswith("chrome-error:"):
            return
        with suppress(Error):
            async with self._tab.expect_download():
                if step.ref is None or self._tab.url != shown:
                    await self._tab.evaluate(_SAVE_PAGE)
            return
        raise Mistake("No download has begun.")

    async def _screenshot(self, step: Step) -> Report:
        tab, path = self._tab, unused("screenshots", time.strftime("%Y%m%d-%H%M%S.png"))
        if step.ref is not None:
            await (await self._target(step)).screenshot(path=path)
        elif step.text == "full" and (size := tab.viewport_size):
            await tab.screenshot(
                path=path,
                full_page=True,
                clip={"x": 0, "y": 0, "width": size["width"], "height": _MOST_PIXELS},
                timeout=0,
            )
        else:
            await tab.screenshot(path=path, timeout=0)
        whole = "" if step.text == "full" else " With text=full it shows the whole page."
        return Report(f"Saved as {path}, which send_message can send.{whole}", picture=str(path))


def _question(dialog: Dialog) -> str:
    how = "Type the answer" if dialog.type == "prompt" else "Press Enter to agree"
    return f"The page asks: {dialog.message[:500]}\n{how}, or press Escape to cancel."


def _explained(error: Exception) -> str:
    """Playwright's first line, and the last obstacle in its log."""
    first, *log = str(error).splitlines() or [type(error).__name__]
    obstacles = [line.strip(" -") for line in log if re.search("intercepts|is not|did not find", line)]
    return " ".join([re.sub(r"^\w+\.\w+: (Error: )?", "", first), *obstacles[-1:]])
