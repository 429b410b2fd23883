"""Reading a job's output file in pieces of bounded size. These functions block."""

import codecs
import os
import re
from dataclasses import dataclass
from pathlib import Path

from agentbot.core.text import quoted, redact, redact_slice

PAGE_BYTES = 16_000
_NOT_UTF8 = "[This output is not all UTF-8, and \ufffd stands for what is not. Pipe it through iconv to read that.]\n"
_Decoder = codecs.getincrementaldecoder("utf-8")
_TO_LINE_START = re.compile(r"\x1b\[[01]?G")
_ESCAPES = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b[\]P^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-~]|[\x00-\x07\x0b\x0c\x0e-\x1f\x7f]"
)
_MARGIN = 8000  # read on both sides, to recognise a secret that a page's edge cuts


@dataclass(frozen=True, slots=True)
class Page:
    text: str
    start: int
    end: int
    size: int


def read_page(folder: Path, cursor: int = 0, limit: int = PAGE_BYTES) -> Page:
    """From a byte offset; a negative one counts from the end. A page ends at a line's end where it can."""
    try:
        with (folder / "output").open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            start = min(cursor, size) if cursor >= 0 else max(size + cursor, 0)
            file.seek(start - (lead := min(start, _MARGIN)))
            around = file.read(min(lead + limit + _MARGIN, size - start + lead))
    except FileNotFoundError:
        return Page("", 0, 0, 0)
    before = _Decoder("ignore")
    before.decode(around[max(lead - 3, 0) : lead])
    cut = len(before.getstate()[0])  # bytes of a character that the cursor points into
    start, lead = start - cut, lead - cut
    data = around[lead : lead + cut + limit]
    more = start + len(data) < size
    if more and (newline := data.rfind(b"\n")) > limit // 2:
        data = data[: newline + 1]
    decoder = _Decoder("replace")
    text = decoder.decode(shown := redact_slice(around, lead, lead + len(data)), final=not more)
    if text.count("\ufffd") > shown.count("\ufffd".encode()):
        text = _NOT_UTF8 + text
    return Page(text, start, start + len(data) - len(decoder.getstate()[0]), size)


def last_line(folder: Path) -> str:
    return "".join(plain(read_page(folder, -1000).text).strip().splitlines()[-1:])


def last_line_end(folder: Path, start: int, end: int) -> int:
    """Where the last whole line in this range ends. A line that never ends counts as whole once it is long."""
    if end <= start:
        return start
    with (folder / "output").open("rb") as file:
        file.seek(at := max(start, end - PAGE_BYTES))
        tail = file.read(end - at)
    if b"\n" in tail:
        return at + tail.rfind(b"\n") + 1
    is_endless = at > start and b"\r" not in tail  # a progress bar is not
    return end if is_endless else start


def plain(text: str) -> str:
    """As a terminal would show it: with no escape codes, and a redrawn line only as it was drawn last."""
    lines = _ESCAPES.sub("", _TO_LINE_START.sub("\r", text)).split("\n")
    drawn = (next((part for part in reversed(line.split("\r")) if part.strip()), "") for line in lines)
    return redact("\n".join(map(_without_backspaces, drawn)))


def _without_backspaces(line: str) -> str:
    first, *rest = line.split("\b")
    kept = list(first) if rest else [first]
    for part in rest:
        kept[-1:] = part
    return "".join(kept)


def write_if_absent(folder: Path, text: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "output").exists():
        (folder / "output").write_text(text, encoding="utf-8", errors="replace")


def excerpt(text: str, *, end: bool = False) -> str:
    """The start or the end of untrusted text, quoted, and short enough for an event."""
    text, size = text.strip(), 700
    while len(line := quoted(text[-size:] if end else text[:size])) > 702:
        size = size * 3 // 4
    if len(text) > size:
        line = f"…{line}" if end else f"{line}…"
    return f"{line} (not all UTF-8)" if "\ufffd" in line else line
