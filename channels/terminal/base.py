"""What is true of a terminal, in this process or another. It loads nothing that draws one."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from channels.base import Identity, Rate, Refused, Route
from channels.markup.document import cut, with_spans
from channels.markup.parse import parse
from channels.messages import Attachment, Part, Place, Quote
from channels.terminal.platform import LOCAL

PLACE = Place(chat=LOCAL)


class TerminalBase:
    name = "terminal"
    caught_up = True
    upload_limit = sys.maxsize
    columns = 80

    @property
    def routes(self) -> Mapping[str, Route]:
        return {}

    async def connect(self) -> Identity:
        return Identity("terminal")

    def split(self, markdown: str) -> list[Part]:
        return cut(parse(markdown, self.columns), sys.maxsize, with_spans)

    def rates(self, chat: str) -> Sequence[Rate]:
        return ()

    async def typing(self, chat: str) -> None:
        """The live status does this job."""

    async def download(self, attachment: Attachment, to: Path, limit: int) -> None:
        raise Refused("the terminal has no attachments")

    async def look_up(self, pointer: str) -> list[Quote]:
        return []

    async def private_chat(self, person_id: str) -> str:
        return PLACE.chat

    async def roles_of(self, place: Place, person_id: str) -> tuple[str, ...]:
        return ()
