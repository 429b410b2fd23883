"""How a terminal and a daemon in another process call each other. Every call is answered once it has been done."""

import asyncio
import contextlib
import functools
import itertools
import json
import struct
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass
from typing import Any, get_args

from pydantic import TypeAdapter

from channels.base import ChannelError, Refused, Unavailable
from channels.listening import Background
from channels.messages import Button, Message, Part, Press

PATIENCE_S = 10.0  # after which the other side counts as gone: a suspended terminal must not hold up another
_BYTES_PER_S = 5_000_000
_SIZES = struct.Struct("!IQ")  # of the JSON, and of a file's bytes after it


@dataclass(frozen=True, slots=True)
class Join:
    key: str
    columns: int


@dataclass(frozen=True, slots=True)
class Typed:
    updates: list[Message | Press]


@dataclass(frozen=True, slots=True)
class Finish:
    """Answered when all that was asked since then has been."""

    since: float


@dataclass(frozen=True, slots=True)
class Listen:
    commands: dict[str, str]


@dataclass(frozen=True, slots=True)
class Send:
    message_id: str
    part: Part
    buttons: tuple[Button, ...]
    silent: bool


@dataclass(frozen=True, slots=True)
class Edit:
    message_id: str
    part: Part
    buttons: tuple[Button, ...]


@dataclass(frozen=True, slots=True)
class Delete:
    message_id: str


@dataclass(frozen=True, slots=True)
class SendFile:
    name: str


@dataclass(frozen=True, slots=True)
class _Answer:
    refusal: str


Request = Join | Typed | Finish | Listen | Send | Edit | Delete | SendFile  # the first three are the terminal's
type Handler = Callable[[Request, bytes], Awaitable[None]]
_KINDS = {kind.__name__: kind for kind in (*get_args(Request), _Answer)}


@functools.cache
def _adapter(kind: str) -> TypeAdapter[Any]:
    return TypeAdapter(_KINDS[kind])


class Peer:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._numbers = itertools.count()
        self._calls: dict[int, asyncio.Future[_Answer | None]] = {}

    async def call(self, request: Request, data: bytes = b"") -> None:
        """Raises Refused, or Unavailable once the connection has ended."""
        if self._writer.is_closing():
            raise Unavailable("the terminal's connection has ended")
        self._calls[number := next(self._numbers)] = coming = asyncio.get_running_loop().create_future()
        self._write(number, request, data)
        try:
            seconds = None if isinstance(request, Finish) else PATIENCE_S + len(data) / _BYTES_PER_S
            await asyncio.wait([coming], timeout=seconds)
        finally:
            del self._calls[number]
        if not (coming.done() and (answer := coming.result())):
            self.close()
            raise Unavailable("the terminal's connection has ended")
        if answer.refusal:
            raise Refused(answer.refusal)

    async def serve(self, handle: Handler) -> None:
        """Until the connection ends, or the other side says something that cannot be read."""
        handling = Background()
        try:
            with contextlib.suppress(EOFError, OSError, ValueError, KeyError, TypeError):
                while True:
                    size, data_size = _SIZES.unpack(await self._reader.readexactly(_SIZES.size))
                    number, kind, fields = json.loads(await self._reader.readexactly(size))
                    body, data = _adapter(kind).validate_python(fields), await self._reader.readexactly(data_size)
                    if not isinstance(body, _Answer):
                        handling.start("serve a terminal", self._answer(number, handle, body, data))
                    elif (coming := self._calls.get(number)) and not coming.done():
                        coming.set_result(body)
        finally:
            self.close()
            handling.cancel()

    def close(self) -> None:
        self._writer.transport.abort()
        for coming in self._calls.values():
            if not coming.done():
                coming.set_result(None)

    async def _answer(self, number: int, handle: Handler, request: Request, data: bytes) -> None:
        try:
            await handle(request, data)
        except ChannelError as why:
            self._write(number, _Answer(str(why)))
        else:
            self._write(number, _Answer(""))

    def _write(self, number: int, body: Request | _Answer, data: bytes = b"") -> None:
        if not self._writer.is_closing():
            text = json.dumps([number, type(body).__name__, asdict(body)]).encode()
            self._writer.writelines([_SIZES.pack(len(text), len(data)), text, data])
