"""What an agent has been shown of its page, so that a step costs only what has changed."""

import itertools
from collections import Counter
from contextlib import suppress

from playwright.async_api import Error, Locator, Page

from .outline import Outline, paged


class Mistake(Exception):
    """Of the model's. The message says how to do better."""


class View:
    def __init__(self) -> None:
        self._counter = itertools.count(1)  # no number is used twice, so a stale one cannot mean something else
        self._numbers: dict[str, int] = {}  # by Playwright's reference
        self._tab: Page | None = None
        self._url = ""
        self._lines: list[str] = []

    async def find(self, tab: Page, number: int) -> Locator:
        ref = next((ref for ref, known in self._numbers.items() if known == number and tab is self._tab), None)
        with suppress(Error):  # its frame has gone
            if ref and await (found := tab.locator(f"aria-ref={ref}")).count():
                return found
        raise Mistake(f"Nothing was done: ref {number} is not on the page, which may have changed.")

    async def read(self, tab: Page, page: int, search: str = "") -> str:
        """With `search`, only the lines that hold it, and the addresses of their links."""
        lines = await self._outline(tab, addresses=bool(search))
        if search:
            lines = [line for line in lines if search.casefold() in line.casefold()] or ["(no line holds that text)"]
        else:
            self._url, self._lines = tab.url, lines
        pages = paged(lines)
        if page > len(pages):
            return f"(there is no page {page}; the last is {len(pages)})"
        how = f"page={page + 1}" + (" and the same text" if search else ", or with text to find lines and links' URLs")
        more = f"\n[page {page} of {len(pages)}; read with {how}]" if page < len(pages) else ""
        return (pages[page - 1] or "(nothing to read)") + more

    async def changes(self, tab: Page) -> str:
        before = self._lines if tab is self._tab and tab.url == self._url else []
        first_page = await self.read(tab, 1)
        new, gone = _beyond(self._lines, before), _beyond(before, self._lines)
        if not before or (self._lines != before and not (new or gone)):  # or only their order has changed
            return first_page
        parts = ["Changed or new lines:", *new] if new else []
        parts += [f"Lines have gone, such as: {gone[-1][:100]}"] if len(gone) > len(new) else []
        changed = "\n".join(parts) or "Nothing on the page has changed."
        return changed if len(changed) < max(len(first_page), 200) else first_page

    async def _outline(self, tab: Page, addresses: bool) -> list[str]:
        tree = await tab.aria_snapshot_json(mode="ai", timeout=0)
        known = self._numbers if tab is self._tab else {}
        self._tab, self._numbers = tab, {}

        def number(ref: str) -> int:
            return self._numbers.setdefault(ref, known.get(ref) or next(self._counter))

        return [line for node in tree for line in Outline(number, addresses).lines(node)]


def _beyond(lines: list[str], others: list[str]) -> list[str]:
    """The lines that the others lack, or have fewer times."""
    left, extra = Counter(others), []
    for line in lines:
        left[line] -= 1
        if left[line] < 0:
            extra.append(line)
    return extra
