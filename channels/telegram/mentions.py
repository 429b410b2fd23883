"""Keeps the model's text from notifying people. Telegram has no switch for that: it finds each @name by itself."""

import re

from channels.messages import Part, Span

_MAX_SPANS = 100
_SHIELDS = ("code", "pre", "text_link")  # Telegram finds no mention inside these, nor inside a web address
_ADDRESS_OR_NAME = re.compile(r"https?://(?:[a-z0-9-]+\.)+[a-z]{2,}/[\w/@.~%?=&#+-]*|(?<!\w)(@\w{3,})", re.ASCII)


def defused(part: Part, in_group: bool) -> Part:
    """Each @name becomes code, which keeps its characters. Past the limit on entities its @ becomes a look-alike."""
    spans = [span for span in part.spans if not (span.url or "").lower().startswith("tg:")]
    if not in_group or "@" not in part.text:
        return Part(part.text, tuple(spans))
    text = part.text
    shields = [(span.offset, span.offset + span.length) for span in spans if span.kind in _SHIELDS]
    for found in _ADDRESS_OR_NAME.finditer(part.text):
        if not found[1]:
            continue
        start = len(text[: found.start()].encode("utf-16-le", "surrogatepass")) // 2
        if any(begin < start + len(found[1]) and start < end for begin, end in shields):
            continue
        if len(spans) < _MAX_SPANS:
            spans.append(Span("code", start, len(found[1])))
        else:
            text = f"{text[: found.start()]}＠{text[found.start() + 1 :]}"
    return Part(text, tuple(sorted(spans, key=lambda span: (span.offset, -span.length))))
