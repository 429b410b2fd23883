"""Markdown as Matrix messages: HTML, and plain text for the clients that show none."""

import json
from html import escape

from channels.markup.document import Document, Mark, cut
from channels.markup.parse import parse
from channels.messages import Part

TEXT_LIMIT = 12_000
_JSON_LIMIT = 32_000  # an event holds 65,536 bytes; encryption adds a third, and buttons and an edit need room
_TAGS = {"bold": "strong", "italic": "em", "strikethrough": "del", "code": "code", "blockquote": "blockquote"}
_BLOCKS = ("pre", "blockquote", "heading")


def split(markdown: str) -> list[Part]:
    return cut(parse(markdown), TEXT_LIMIT, _render, lambda part: len(json.dumps([part.text, part.html])) / _JSON_LIMIT)


def lines(text: str) -> str:
    """HTML that shows plain text with its line breaks and indentation."""
    return escape(text, quote=False).replace("  ", "\xa0\xa0").replace("\n", "<br>")


def _render(document: Document) -> Part:
    text = document.text
    for link in (mark for mark in reversed(document.marks) if mark.kind == "text_link"):
        text = f"{text[: link.end]} ({link.detail}){text[link.end :]}"
    return Part(text, html=_html(document.text, document.marks[::-1], 0, len(document.text)) if document.marks else "")


def _html(text: str, ahead: list[Mark], start: int, end: int) -> str:
    written = ""
    while ahead and ahead[-1].start < end:
        mark = ahead.pop()
        before, start = text[start : mark.start], mark.end
        if mark.kind in _BLOCKS:  # it breaks the line by itself, on both sides
            before = before.removesuffix("\n")
            if text.startswith("\n", start):
                start += 1
        written += lines(before) + _marked(text, ahead, mark)
    return written + lines(text[start:end])


def _marked(text: str, ahead: list[Mark], mark: Mark) -> str:
    raw = escape(text[mark.start : mark.end], quote=False)
    if mark.kind == "pre":
        language = f' class="language-{escape(mark.detail)}"' if mark.detail else ""
        return f"<pre><code{language}>{raw}</code></pre>"
    inner = raw if mark.kind == "code" else _html(text, ahead, mark.start, mark.end)
    if mark.kind == "text_link":
        return f'<a href="{escape(mark.detail)}">{inner}</a>'
    tag = _TAGS.get(mark.kind) or f"h{min(max(len(mark.detail), 1) + 2, 6)}"  # the first two are huge in a chat
    return f"<{tag}>{inner}</{tag}>"
