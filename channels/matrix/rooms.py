"""Who is in each room, which rooms are private, and the addresses of chats.

A person's first private chat is "<person>", any further one "<person> <room>", and a group "<room>". A thread is
"<room> <its first message>", after the person if it is private. A private chat that loses its room gets a new one.
"""

import json
from dataclasses import asdict, dataclass, field
from typing import NamedTuple, Self
from urllib.parse import unquote

from channels.matrix.api import Json
from channels.matrix.marks import Marks
from channels.messages import Person, Place
from channels.reading import encodable


class Address(NamedTuple):
    person: str = ""
    room: str = ""
    thread: str = ""

    def __str__(self) -> str:
        return " ".join(id_.replace("%", "%25").replace(" ", "%20") for id_ in self if id_)

    @classmethod
    def parse(cls, chat: str) -> Self:
        ids = {id_[:1]: unquote(id_) for id_ in chat.split(" ")}
        return cls(*(ids.get(sigil, "") for sigil in "@!$"))


@dataclass(slots=True)
class Past:
    """What a room's present state does not tell. Times are the server's, in seconds."""

    chat: str = ""  # the address of the private chat that it is, or was
    shared_at: float = 0  # when it became a group, which it then stays
    private_until: float = 0  # what is older is never quoted to the group

    @property
    def person(self) -> str:
        return Address.parse(self.chat).person


@dataclass(slots=True)
class Room:
    id: str
    past: Past
    title: str = ""
    encrypted: bool = False
    invited_may_read: bool = True
    members: dict[str, str] = field(default_factory=dict)  # the membership of all others who ever had one
    names: dict[str, str] = field(default_factory=dict)

    @property
    def present(self) -> list[str]:
        return [user for user, membership in self.members.items() if membership in ("join", "invite")]

    @property
    def readers(self) -> list[str]:
        return [user for user in self.present if self.invited_may_read or self.members[user] == "join"]

    def is_private_to(self, person: str) -> bool:
        return not self.past.shared_at and self.present == [person]

    def person(self, user: str) -> Person:
        return Person(user, self.names.get(user) or user[1:].partition(":")[0])


class Rooms(dict[str, Room]):
    """Those that the bot is in."""

    def __init__(self, me: str, marks: Marks) -> None:
        super().__init__()
        self._me, self._marks = me, marks
        self.opened: list[Room] = []  # private chats that have become groups, and are yet to be told

    def enter(self, id_: str) -> Room:
        if id_ not in self:
            self[id_] = Room(id_, Past(**json.loads(self._marks.get(f"room:{id_}", "{}"))))
        return self[id_]

    def apply(self, room: Room, events: list[Json], now: float) -> None:
        for event in (event for event in events if "state_key" in event):
            content, user = event["content"], event["state_key"]
            if event["type"] == "m.room.member":
                room.names[user] = encodable(str(content.get("displayname") or ""))
                if user != self._me:
                    room.members[user] = content.get("membership", "leave")
            elif event["type"] == "m.room.encryption":
                room.encrypted = True
            elif event["type"] == "m.room.name" and not user:
                room.title = encodable(str(content.get("name") or ""))
            elif event["type"] == "m.room.history_visibility" and not user:
                room.invited_may_read = content.get("history_visibility") != "joined"
        self.check_privacy(room, events, now)

    def check_privacy(self, room: Room, events: list[Json], now: float) -> None:
        """A member who has left stays in a room's state, so none is missed, however long the bot was away."""
        past = room.past
        pair = (self._me, past.person or next(iter(room.members), ""))
        if times := [max(event["origin_server_ts"] / 1000, 1) for event in events if _opens(event, pair)]:
            if past.chat and not past.shared_at:
                past.private_until = max(now, min(times))
                self.opened.append(room)
            past.shared_at = min(*times, past.shared_at or times[0])
            self._keep(room)

    def place(self, room: Room, sender: str, thread: str, sent_at: float) -> Place:
        """What was said before a third member came is still private, and is answered in private."""
        past = room.past
        if not past.shared_at and list(room.members) == [sender]:
            if not past.chat:
                first = self.of_private(Address(sender))
                self.assign(room, Address(sender, room.id if first and first.past.chat else ""))
        elif not (sender == past.person and sent_at < past.shared_at):
            within = (thread, room.id) if thread else (room.id,)
            group = str(Address(room=room.id))
            return Place(str(Address("", room.id, thread)), room.id, within, group if thread else "", room.title)
        return Place(str(Address(sender, room.id, thread)), within=(thread, room.id)) if thread else Place(past.chat)

    def of_private(self, address: Address) -> Room | None:
        """None if the chat needs a new room. The first chat takes any that is not yet in use."""
        theirs = [room for room in self.values() if room.is_private_to(address.person)]
        own = (
            room for room in theirs if room.past.chat == str(address) or (address.thread and room.id == address.room)
        )
        unused = (room for room in theirs if not room.past.chat and not address.room)
        return next(own, None) or next(unused, None)

    def assign(self, room: Room, address: Address) -> None:
        room.past.chat = str(address)
        self._keep(room)

    def _keep(self, room: Room) -> None:
        self._marks[f"room:{room.id}"] = json.dumps(asdict(room.past))


def _opens(event: Json, pair: tuple[str, str]) -> bool:
    """Whether it lets anybody but these two read the room."""
    if "state_key" not in event:
        return False
    content = event["content"]
    match event["type"]:
        case "m.room.member":
            return event["state_key"] not in pair
        case "m.room.join_rules":
            return content.get("join_rule") not in ("invite", "knock", "private")
        case "m.room.history_visibility":
            return bool(content.get("history_visibility") == "world_readable")
    return bool(event["type"] == "m.room.third_party_invite")
