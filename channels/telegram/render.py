"""Markdown as Telegram messages: plain text with entities, so that nothing needs escaping."""

import re
from bisect import bisect_right

from channels.markup.document import Document, Mark, cut, with_spans
from channels.markup.parse import parse
from channels.messages import Part

TEXT_LIMIT = 4096
ENTITY_LIMIT = 100  # Telegram ignores the rest without an error

_MENTION = re.compile(r"(?<![\w/])@[A-Za-z]\w{2,}", re.ASCII)


def split(markdown: str) -> list[Part]:
    return cut(_quiet_mentions(parse(markdown)), TEXT_LIMIT, with_spans, lambda part: len(part.spans) / ENTITY_LIMIT)


def _quiet_mentions(document: Document) -> Document:
    """Telegram finds @names by itself and notifies their owners, except in code and links."""
    text, marks = document
    edges = sorted({len(text), *(edge for mark in marks for edge in (mark.start, mark.end))})
    quiet = [mark for mark in marks if mark.kind in ("code", "pre", "text_link")]
    added = []
    for found in _MENTION.finditer(text):
        before = bisect_right(quiet, found.start(), key=lambda mark: mark.start)
        if not before or quiet[before - 1].end <= found.start():
            added.append(Mark("code", found.start(), min(found.end(), edges[bisect_right(edges, found.start())])))
    return Document(text, sorted(marks + added, key=lambda mark: mark.start))
