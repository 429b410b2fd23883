"""Markdown as Discord messages, in Discord's own dialect."""

import re

from channels.markup.document import Document, Mark, cut
from channels.markup.parse import parse
from channels.messages import Part

TEXT_LIMIT = 2000

_GAP = "\u200b"  # keeps apart signs that Discord would read as one; code has no other escape
_STYLES = {"bold": "**", "italic": "*", "strikethrough": "~~"}
_TOUCHING_TICKS = re.compile(r"(?<=`)(?=`)")
_ENDS_EMPHASIS = re.compile(r"_(?![A-Za-z0-9])")
# Copying a message on a phone copies its backslashes too, so only what Discord would act on is escaped.
_SPECIAL = re.compile(
    r"""(?P<address>https?://[^\s<]+)
      | ^(?P<indent>\ *)(?P<marker>•\ |\d+[.)]\ )?(?P<opener>>|-(?=[\s\#]))
      | ^(?P<bullet>\ *)•(?=\ )
      | (?P<times>(?<=\S\ )\*(?=\ ))
      | [\\`*_\[\]] | ~(?<![^~]~)(?!\ ) | ~(?![^~]) | \|(?![^|]) | (?<!\S)\#(?=\#{0,2}\ ) | (?<=\])\(
      | <(?=[^\s<>]*[@\#:])          # mentions, emoji, times and addresses
      | :(?=[a-z]\w*:|100:|1234:)    # emoji by name
    """,
    re.VERBOSE | re.MULTILINE,
)


def split(markdown: str) -> list[Part]:
    return cut(parse(markdown), TEXT_LIMIT, lambda document: Part(_Writer(document).write(0, len(document.text))))


class _Writer:
    def __init__(self, document: Document) -> None:
        self.text = document.text
        self.ahead = document.marks[::-1]
        kinds = {mark.kind for mark in document.marks}
        self.harmless = {"_"} if not _ENDS_EMPHASIS.search(self.text) else set()
        self.harmless |= {"[", "]"} if "text_link" not in kinds else set()
        self.italics = "italic" in kinds

    def write(self, start: int, end: int) -> str:
        written = ""
        while self.ahead and self.ahead[-1].start < end:
            mark = self.ahead.pop()
            written += self.plain(start, mark.start)
            marked = self.marked(mark)
            written += _GAP + marked if marked[0] in "*~`" and written.endswith(marked[0]) else marked
            start = mark.end
        return written + self.plain(start, end)

    def marked(self, mark: Mark) -> str:
        raw = self.text[mark.start : mark.end]
        if mark.kind == "pre":
            return f"```{mark.detail}\n{_TOUCHING_TICKS.sub(_GAP, raw) if '```' in raw else raw}\n```"
        if mark.kind == "code":
            return f"`` {_TOUCHING_TICKS.sub(_GAP, raw)} ``" if "`" in raw else f"`{raw}`"
        inner = self.write(mark.start, mark.end)
        if mark.kind == "text_link":
            return f"[{inner}](<{mark.detail}>)"
        if mark.kind == "blockquote":
            return "> " + inner.replace("\n", "\n> ")
        if mark.kind == "heading" and len(mark.detail) <= 3:
            return f"{mark.detail} {inner}"
        sign = _STYLES.get(mark.kind, "**")
        # Discord would end the style at its sign even inside code or an address.
        return inner if sign[0] in raw and ("`" in inner or "://" in inner) else f"{sign}{inner}{sign}"

    def plain(self, start: int, end: int) -> str:
        pieces = []
        for found in _SPECIAL.finditer(self.text, start, end):
            pieces += [self.text[start : found.start()], self.escaped(found)]
            start = found.end()
        return "".join(pieces) + self.text[start:end]

    def escaped(self, found: re.Match[str]) -> str:
        if found["address"] or found[0] in self.harmless or (found["times"] and not self.italics):
            return found[0]
        if found["opener"]:
            return f"{found['indent']}{(found['marker'] or '').replace('•', '-')}\\{found['opener']}"
        return f"{found['bullet']}-" if found["bullet"] is not None else f"\\{found[0]}"
