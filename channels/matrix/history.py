"""Earlier messages, which a reply, an edit or a reaction names only by id."""

from dataclasses import dataclass

from channels.listening import Recent
from channels.matrix.api import Api, Json
from channels.matrix.content import at, related, replied_to
from channels.matrix.encryption import Encryption
from channels.matrix.rooms import Room


@dataclass(slots=True)
class Earlier:
    room: str
    sender: str
    sent_at: float
    thread: str
    content: Json  # as last edited; empty if it is deleted or cannot be decrypted
    reply_to: str = ""  # which an edit does not repeat
    deleted: bool = False
    reactions: dict[str, str] | None = None  # the ids of the bot's own, by key, if known

    def replace(self, content: Json) -> None:
        self.content = {name: value for name, value in content.items() if name != "formatted_body"}


class History(Recent[str, Earlier]):
    def __init__(self, api: Api, encryption: Encryption) -> None:
        super().__init__()
        self._api, self._encryption = api, encryption

    def note(self, room: Room, event: Json) -> Earlier:
        content = event["content"]
        earlier = Earlier(room.id, event["sender"], event["origin_server_ts"] / 1000, related(content, "m.thread"), {})
        earlier.reply_to = replied_to(content)
        earlier.replace(content)
        self[event["event_id"]] = earlier
        return earlier

    def delete(self, room: Room, id_: str) -> None:
        if (earlier := self.get(id_)) and earlier.room == room.id:
            earlier.content, earlier.deleted = {}, True

    async def find(self, room: Room, id_: str) -> Earlier | None:
        if known := self.get(id_):
            return known if known.room == room.id else None
        if not (event := await self._api.find("rooms", room.id, "event", id_)):
            return None
        plain = await self._encryption.decrypt(room, event)
        earlier = self.note(room, plain or event)
        edit = at(event, "unsigned", "m.relations", "m.replace")
        if not event["content"]:
            self.delete(room, id_)
        elif at(edit, "content") and edit["sender"] == event["sender"]:
            new = at(await self._encryption.decrypt(room, edit), "content", "m.new_content")
            earlier.replace(new if isinstance(new, dict) else {})
        elif not plain:
            earlier.content = {}
        return earlier
