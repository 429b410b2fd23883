"""Reading and changing files, within the same boundary as commands.

A thread cannot be cancelled and a busy one slows every chat, so the limits here keep each call's work small.
"""

import asyncio
import codecs
import contextlib
import io
import re
import time
import weakref
from collections.abc import Callable
from functools import partial
from typing import Annotated

from pydantic import AfterValidator, Field

from agentbot.agent import file_undo, skills
from agentbot.agent.file_undo import Draft
from agentbot.config.settings import Settings
from agentbot.core.content import Block
from agentbot.core.text import MASK, redact
from agentbot.jobs.call import Call
from agentbot.jobs.tool import Tool, ToolError, tool
from agentbot.media import MediaError
from agentbot.media.files import content_blocks, kind_of
from agentbot.sandbox.boundary import MAX_NAMES, Boundary
from agentbot.store.database import Database

PAGE_CHARS = 30_000
MAX_BYTES = 25 * 2**20  # of a file that has to be read whole
MAX_EDIT_BYTES = 4 * 2**20  # before and after; as text it may take four times that
MAX_REPLACED = 100_000
MAX_SKIPPED_CHARS = 100_000_000  # on the way to a page's first line

_CHARSETS = re.compile(r"utf-(8|16|32)|cp\d|iso|gb|big5|euc|shift_jis|koi8|mac-|tis|ascii")  # not the slow punycode
_EXAMPLES = "such as cp1252, gb18030, shift_jis or utf-16"
_AHEAD_CHARS = 2 * PAGE_CHARS + 2  # a page's last line starts within PAGE_CHARS, and may be as long
_viewing: weakref.WeakValueDictionary[int, asyncio.Lock] = weakref.WeakValueDictionary()


def _charset(name: str) -> str:
    with contextlib.suppress(LookupError):
        if _CHARSETS.match(known := codecs.lookup(name).name):
            return known
    raise ValueError(f"name a character set, {_EXAMPLES}")


Encoding = Annotated[str, Field(max_length=30), AfterValidator(_charset)]


def tools(db: Database, settings: Settings, own_skill: Callable[[], str]) -> list[Tool]:
    @tool(reads_only=True)
    async def read_file(
        call: Call, path: str, line: Annotated[int, Field(ge=1)] = 1, encoding: Encoding = "utf-8"
    ) -> str | list[Block]:
        """Read text from a line on, view a picture or PDF, or list a folder."""
        if path == skills.OWN:
            return await asyncio.to_thread(lambda: _page(_from_line(io.StringIO(own_skill()), line), line))
        if page := await asyncio.to_thread(_read, call.boundary, path, line, encoding):
            return page
        async with _viewing.setdefault(call.job.conversation, asyncio.Lock()):  # one whole file in memory at a time
            try:
                return await content_blocks(await asyncio.to_thread(read_whole, call.boundary, path))
            except MediaError as why:
                raise ToolError(str(why)) from None

    @tool()
    async def write_file(call: Call, path: str, content: str, encoding: Encoding | None = None) -> str:
        """Create or overwrite a file."""
        draft = partial(_written, call.boundary, path, content, encoding)
        return await file_undo.change(db, settings.data_dir, call, path, draft)

    @tool()
    async def edit_file(
        call: Call,
        path: str,
        old: Annotated[str, Field(min_length=1)],
        new: str,
        all: bool = False,
        encoding: Encoding = "utf-8",
    ) -> str:
        """Replace exact text, which must occur once unless all is set."""
        draft = partial(_edited, call.boundary, path, old, new, all, encoding)
        return await file_undo.change(db, settings.data_dir, call, path, draft)

    return [read_file, write_file, edit_file]


def read_whole(boundary: Boundary, path: str, limit: int = MAX_BYTES) -> bytes:
    with boundary.open(path, "rb") as file:
        if (size := file.seek(0, io.SEEK_END)) > limit:
            raise ToolError(f"{path} is larger than the limit of {limit / 2**20:.0f} MB.")
        file.seek(0)
        return file.read(size)


def _read(boundary: Boundary, path: str, first: int, encoding: str) -> str | None:
    """A page of text, or None for a picture or a PDF."""
    try:
        file = boundary.open(path, "rb")
    except IsADirectoryError:
        names = boundary.listdir(path)
        cut = f"[only {MAX_NAMES:,} of this folder's names are listed]\n" if len(names) == MAX_NAMES else ""
        return cut + _page("".join(f"{name}\n" for name in names[first - 1 :]), first) or "(an empty folder)"
    with file:
        if kind_of(start := file.read(4096)):
            return None
        if encoding == "utf-8" and b"\0" in start:
            raise ToolError(
                f"{path} is not UTF-8 text, a picture or a PDF. If it is UTF-16 text, as Windows often saves it, "
                "read it with encoding=utf-16. Otherwise look at it with a command."
            )
        file.seek(0)
        text = io.TextIOWrapper(file, encoding, "surrogateescape" if encoding == "utf-8" else "strict")
        try:
            part = _from_line(text, first).removeprefix("\ufeff")
        except UnicodeError as why:
            raise ToolError(f"{path} is not {encoding} text ({why}). Try another encoding.") from None
    notice = ""
    if re.search("[\udc80-\udcff]", part):  # what `surrogateescape` makes of a stray byte
        part = part.encode(errors="backslashreplace").decode().replace("\\udc", "\\x")
        notice = f"[{path} is not UTF-8: each \\xNN is a raw byte. Read it again with its encoding, {_EXAMPLES}.]\n"
    return notice + _page(part, first) or ("(an empty file)" if first == 1 else f"There is no line {first}.")


def _from_line(text: io.TextIOBase, first: int) -> str:
    """Enough for one page. Earlier lines are counted in bulk."""
    ahead, left, skipped = "", first - 1, 0
    while left > 0 and (chunk := text.read(PAGE_CHARS)):
        if (skipped := skipped + len(chunk)) > MAX_SKIPPED_CHARS:
            raise ToolError(f"Line {first} is not in the first {MAX_SKIPPED_CHARS:,} characters. Use a command.")
        if (found := chunk.count("\n")) >= left:
            ahead = chunk.split("\n", left)[-1]
        left -= found
        time.sleep(0.0002)  # a read lets go of the GIL too briefly for the event loop to get it
    return ahead + text.read(_AHEAD_CHARS - len(ahead))


def _page(part: str, first: int) -> str:
    start = part.rfind("\n", 0, PAGE_CHARS) + 1
    last, newline, rest = part[start:].partition("\n")
    if len(last) > PAGE_CHARS:
        last, newline = f"{last[:PAGE_CHARS]} [… the rest of this line is left out]", "\n"
    page = part[:start] + last + newline
    following = first + page.count("\n")
    return f"{page}[more: read on with line={following}]" if rest or len(part) >= _AHEAD_CHARS - 1 else page


def _written(boundary: Boundary, path: str, content: str, encoding: str | None) -> Draft:
    with contextlib.suppress(FileNotFoundError), boundary.open(path, "rb") as file:
        old = file.read(MAX_EDIT_BYTES)
        if MASK in content and redact(text := old.decode(errors="ignore")) != text:
            raise ToolError(f"{MASK} only stands for a value in {path}, which this would destroy. Use edit_file.")
        try:
            codecs.getincrementaldecoder("utf-8")().decode(b"" if encoding else old)
        except UnicodeDecodeError:
            raise ToolError(
                f"Not written: {path} exists and is not UTF-8 text. Set encoding to the one that it has, {_EXAMPLES}, "
                "or to utf-8 to change that."
            ) from None
    return Draft(data := _encode(content, encoding or "utf-8"), f"Wrote {len(data)} bytes.")


def _edited(boundary: Boundary, path: str, old: str, new: str, everywhere: bool, encoding: str) -> Draft:
    text = _decode_exactly(data := read_whole(boundary, path, MAX_EDIT_BYTES), path, encoding)
    if "\r" in text and (text.count("\r\n") == text.count("\n") or old not in text):  # read_file shows LF
        ending = "\r\n" if "\r\n" in text else "\r"
        old, new = (each.replace("\r\n", "\n").replace("\n", ending) for each in (old, new))
    count = text.count(old)
    if not count:
        raise ToolError(f"That text is not in {path}. Read the file, and copy the text exactly.")
    if count > 1 and not everywhere:
        raise ToolError(f"That text occurs {count} times in {path}. Include more around it, or set all.")
    size = len(data) + count * (len(_encode(new, encoding)) - len(_encode(old, encoding)))
    if size > MAX_EDIT_BYTES or count > MAX_REPLACED:
        raise ToolError(
            f"Not changed: {count:,} replacements would make {path} {size / 2**20:.1f} MB. "
            f"The limits are {MAX_REPLACED:,} and {MAX_EDIT_BYTES // 2**20} MB; use a command for more."
        )
    return Draft(_encode(text.replace(old, new), encoding), f"Replaced {count}.")


def _decode_exactly(data: bytes, path: str, encoding: str) -> str:
    """Text that encodes to the same bytes, so that an edit leaves the rest of the file as it was."""
    if not (encoding.startswith("utf") or data.isascii()) and data.decode(errors="ignore").encode() == data:
        raise ToolError(f"Not changed: {path} is UTF-8 text, so leave encoding out.")
    with contextlib.suppress(UnicodeError):
        if (text := data.decode(encoding)).encode(encoding) == data and not (encoding == "utf-8" and "\0" in text):
            return text
    raise ToolError(
        f"Not changed: {path} is not {encoding.upper()} text, and an edit would mix encodings. Set encoding to the one "
        f"in which read_file shows it correctly, {_EXAMPLES} (utf-16-le or utf-16-be, to name its byte order)."
    )


def _encode(text: str, encoding: str) -> bytes:
    try:
        return text.encode(encoding)
    except UnicodeEncodeError as error:
        raise ToolError(f"Not written: {encoding} has no character {text[error.start]!a}.") from None
