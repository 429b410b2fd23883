"""The neutral form of formatted text, and the splitter that cuts it into messages."""

import unicodedata
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from channels.markup import invisible
from channels.messages import Part, Span

Kind = Literal["bold", "italic", "strikethrough", "code", "pre", "text_link", "blockquote", "heading"]

_BREAKS = (("\n\n",), ("\n",), (". ", "! ", "? ", "。"), (" ",))  # best first


class Mark(NamedTuple):
    kind: Kind
    start: int
    end: int
    detail: str = ""  # a link's address, a code block's language, or a heading's "##"


class Document(NamedTuple):
    """Marks nest, are never empty, and are listed in the order in which they open."""

    text: str
    marks: list[Mark]


def units(text: str) -> int:
    """The length in UTF-16 units."""
    return len(text) if text.isascii() else len(text.encode("utf-16-le")) // 2


def with_spans(document: Document) -> Part:
    """The text as it is, with its formatting beside it."""
    text, spans, position, offset = document.text, [], 0, 0
    for kind, start, end, detail in document.marks:
        offset += units(text[position:start])
        position = start
        url = detail if detail and kind == "text_link" else None
        language = detail if detail and kind == "pre" else None
        spans.append(Span("bold" if kind == "heading" else kind, offset, units(text[start:end]), url, language))
    return Part(text, tuple(spans))


def cut(
    document: Document, limit: int, render: Callable[[Document], Part], load: Callable[[Part], float] = lambda _: 0
) -> list[Part]:
    """Render as parts of at most `limit` UTF-16 units, each with a `load` (share of any other limit) of at most 1."""
    text, parts, start = document.text, [], 0
    ahead = document.marks[::-1]
    near: list[Mark] = []  # only the marks within reach, which keeps the time linear
    while start < len(text):
        room = limit
        near = [mark for mark in near if mark.end > start]
        while ahead and ahead[-1].start < start + room:
            near.append(ahead.pop())
        while True:
            end = _natural_end(text, near, start, start + room)
            piece = _excerpt(text, near, start, end)
            part = render(piece)
            excess = max(units(part.text) / limit, load(part))
            if excess <= 1:
                break
            room = max(1, int((end - start) / excess))
        if not all(map(invisible, piece.text)):
            parts.append(part)
        start = end
    return parts


def _natural_end(text: str, marks: Iterable[Mark], start: int, most: int) -> int:
    if most >= len(text):
        return len(text)
    least = (start + most + 1) // 2
    end = most
    for signs in _BREAKS:
        if found := [at + len(sign) for sign in signs if (at := text.rfind(sign, least, most)) >= 0]:
            end = max(found)
            break
    else:
        while end > least and (text[end - 1] == "\u200d" or _joins_previous(text[end])):
            end -= 1
    for mark in marks:  # keep code and links whole, and a heading with what follows it
        reach = mark.end + 3 if mark.kind == "heading" else mark.end
        if mark.kind in ("pre", "code", "text_link", "heading") and least <= mark.start < end < reach:
            return mark.start
    return end


def _joins_previous(char: str) -> bool:
    return unicodedata.category(char) in ("Mn", "Mc", "Me", "Cf", "Sk")


def _excerpt(text: str, marks: Iterable[Mark], start: int, end: int) -> Document:
    """Marks that cross an edge are closed or reopened there. Only code keeps white space at its start."""
    window = text[start:end]
    start += len(window) - len(window.lstrip("\n"))
    body = text[start:end].rstrip()
    kept = []
    for kind, first, last, detail in marks:
        if first < end:
            first = max(first - start, 0)
            inner = body[first : max(last - start, 0)]
            if shown := inner.strip():
                lead = len(inner) - len(inner.lstrip())
                opening = first if kind in ("pre", "blockquote") else first + lead
                kept.append(Mark(kind, opening, first + lead + len(shown), detail))
    return Document(body, kept)
