"""Markdown as Telegram messages: plain text with entities, so that nothing needs escaping."""

from channels.markup.document import cut, with_spans
from channels.markup.parse import parse
from channels.messages import Part

TEXT_LIMIT = 4096
ENTITY_LIMIT = 100  # Telegram ignores the rest without an error


def split(markdown: str) -> list[Part]:
    return cut(parse(markdown), TEXT_LIMIT, with_spans, lambda part: len(part.spans) / ENTITY_LIMIT)
