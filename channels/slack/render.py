"""Markdown as Slack's rich text. Slack reads no markup in its text elements, so nothing in them can ping."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence

from channels.markup.document import cut, with_spans
from channels.markup.parse import parse
from channels.messages import Button, Part, Span
from channels.slack.api import Json

TEXT_LIMIT = 4000
BLOCK_BYTES = 12_000  # of JSON; Slack states no limit, and refuses blocks from about 13,000
_PREVIEW_CHARS = 300
_STYLES = {"bold": "bold", "italic": "italic", "strikethrough": "strike", "code": "code"}
_ADDRESS = re.compile(r"(https?://[a-z0-9][a-z0-9.-]*(?::[0-9]{1,5})?(?:[/?#][\w!#-/:;=?@~]{0,2000})?(?<![.,:;!?'*]))")
_PLAIN = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "@\u200b"})


def split(markdown: str) -> list[Part]:
    return cut(parse(markdown), TEXT_LIMIT, with_spans, _load)


def _load(part: Part) -> float:
    return len(json.dumps(rich_text(part), ensure_ascii=False).encode()) / BLOCK_BYTES


def message(part: Part, buttons: Sequence[Button], links: bool = True) -> Json:
    """The arguments that a post and an edit share. `text` shows only in notifications."""
    blocks = [rich_text(part, links)]
    if buttons:
        blocks.append({"type": "actions", "elements": [_button(*each) for each in enumerate(buttons)]})
    return {"text": plain(part.text[:_PREVIEW_CHARS]), "blocks": blocks, "parse": "none", "link_names": False}


def plain(text: str) -> str:
    return text.translate(_PLAIN)


def has_links(part: Part) -> bool:
    return rich_text(part) != rich_text(part, links=False)


def rich_text(part: Part, links: bool = True) -> Json:
    """Slack's containers do not nest, so code inside a quotation interrupts it."""
    containers = []
    for (quoted, code), group in itertools.groupby(_runs(part), key=lambda run: _container_of(run[1])):
        runs = list(group)
        if not code:  # a container starts a line by itself
            runs[0] = runs[0][0].removeprefix("\n"), runs[0][1]
            runs[-1] = runs[-1][0].removesuffix("\n"), runs[-1][1]
        elements = [element for text, spans in runs for element in _elements(text, spans, links and not code)]
        kind = "preformatted" if code else "quote" if quoted else "section"
        if elements:
            containers.append({"type": f"rich_text_{kind}", "elements": elements})
    return {"type": "rich_text", "elements": containers}


def _runs(part: Part) -> Iterator[tuple[str, list[Span]]]:
    """The text, cut wherever a span starts or ends, with the spans over each piece."""
    units, ahead, over = part.text.encode("utf-16-le"), list(part.spans[::-1]), list[Span]()
    edges = {0, len(units) // 2, *(edge for span in part.spans for edge in (span.offset, span.offset + span.length))}
    for start, end in itertools.pairwise(sorted(edges)):
        while ahead and ahead[-1].offset <= start:
            over = [*over, ahead.pop()]
        over = [span for span in over if span.offset + span.length > start]
        yield units[2 * start : 2 * end].decode("utf-16-le"), over


def _container_of(spans: list[Span]) -> tuple[Span | None, Span | None]:
    by_kind = {span.kind: span for span in spans}
    return by_kind.get("blockquote"), by_kind.get("pre")


def _elements(text: str, spans: list[Span], links: bool) -> Iterator[Json]:
    style = {_STYLES[span.kind]: True for span in spans if span.kind in _STYLES}
    url = next((span.url for span in spans if span.url), None)
    pieces = [(text, url if links else None)] if url or not links or "code" in style else _with_addresses(text)
    for words, target in pieces:
        if words:
            kind = {"type": "link", "url": target} if target else {"type": "text"}
            yield kind | {"text": words} | ({"style": style} if style else {})


def _with_addresses(text: str) -> Iterator[tuple[str, str | None]]:
    """Slack makes no link of a bare address in rich text."""
    for index, piece in enumerate(_ADDRESS.split(text)):
        address = piece if index % 2 else ""
        while address.endswith(")") and address.count(")") > address.count("("):
            address = address[:-1].rstrip(".,:;!?")
        yield address, address
        yield piece[len(address) :], None


def _button(number: int, button: Button) -> Json:
    label = {"type": "plain_text", "text": button.label[:75], "emoji": False}
    return {"type": "button", "action_id": str(number), "text": label, "value": button.data}
