"""What a conversation is allowed, from the config and the store together."""

from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from zoneinfo import ZoneInfo

from agentbot.config.settings import ChatSettings, Grant, Settings
from agentbot.errors import Fault
from agentbot.sandbox import SandboxError
from agentbot.sandbox.boundary import Boundary
from agentbot.sandbox.detect import Sandbox, detect
from agentbot.store import conversations, marks, outbox, people
from agentbot.store.conversations import Verbosity
from agentbot.store.database import Tx
from channels.messages import Place

PLATFORMS = ("telegram", "discord")


class Rank(IntEnum):
    """Of a person, and of a chat: an opened one, one for allowed people, or an owner's private chat."""

    STRANGER = 0
    GUEST = 1
    ALLOWED = 2
    OWNER = 3


@dataclass(frozen=True, slots=True)
class Chat:
    id: int
    channel: str
    place: Place
    rank: Rank
    options: ChatSettings
    model: str
    verbosity: Verbosity
    workspace: str
    boundary: Boundary
    zone: ZoneInfo
    owner: str | None  # the account that approvals go to

    def owner_address(self, asked_by: str) -> tuple[str, str] | None:
        """Here if the owner is known to be here, else the owner's private chat."""
        if self.rank is Rank.OWNER or asked_by == self.owner:
            return self.channel, self.place.chat
        if not self.owner:
            return None
        channel, _, person = self.owner.partition(":")
        return channel, outbox.private_chat(person)


def workspace_folder(settings: Settings, workspace: str) -> Path:
    return settings.data_dir / "workspaces" / workspace.replace(":", "_")


def make_boundary(settings: Settings, workspace: Path, grants: list[Grant]) -> Boundary:
    return Boundary(
        workspace,
        writable=tuple(folder for grant in grants for folder in grant.folders),
        readable=tuple(folder for grant in grants for folder in grant.read_only),
        hidden=settings.private_paths,
        env={name: value for grant in grants for name, value in grant.env.items()},
    )


def find_sandbox(settings: Settings) -> Sandbox:
    """Blocks. Raises Fault if it cannot be what the config asks for."""
    for folder in (folder for grant in settings.grants for folder in (*grant.folders, *grant.read_only)):
        if not folder.exists():
            raise Fault(f"the granted folder {folder} does not exist; make it, or correct `grants`")
    try:
        return detect(settings.sandbox.mode)
    except SandboxError as why:
        raise Fault(str(why)) from None


def owner_of(tx: Tx, settings: Settings, channel: str) -> str | None:
    """The first allowed id, or else whoever paired."""
    person = next(iter(settings.allowed(channel)), None) or people.paired_owner(tx, channel)
    return person and f"{channel}:{person}"


def chat_names(tx: Tx, channel: str, place: Place, person: str) -> list[str]:
    """What the config may call this chat, narrowest first. A group that moved keeps its old name too."""
    names = [f"{channel}:{id}" for id in (*place.within, place.space or person)]
    return names if place.private else [*names, conversations.workspace(tx, names[-1])]


def chat_options(settings: Settings, names: list[str]) -> ChatSettings:
    """Each key comes from the narrowest entry that sets it."""
    entries = [settings.chats[name] for name in reversed(names) if name in settings.chats]
    return ChatSettings(**{key: getattr(entry, key) for entry in entries for key in entry.model_fields_set})


def load_chat(tx: Tx, settings: Settings, id: int) -> Chat | None:
    record = conversations.load(tx, id)
    if not record:
        return None
    names = chat_names(tx, record.channel, record.place, record.person)
    options = chat_options(settings, names)
    owner = next(filter(None, (owner_of(tx, settings, name) for name in (record.channel, *PLATFORMS))), None)
    rank = Rank.GUEST if options.open or options.roles else Rank.ALLOWED
    if owner == f"{record.channel}:{record.person}":
        rank = Rank.OWNER
    grants = [g for g in settings.grants if (set(g.chats) & set(names) if g.chats else rank is Rank.OWNER)]
    skills = Grant.model_construct(read_only=[settings.persona / "skills"])
    boundary = make_boundary(settings, workspace_folder(settings, record.workspace), [skills, *grants])
    zone = marks.get(tx, "zone", record.workspace)
    return Chat(
        *(id, record.channel, record.place, rank, options),
        model=record.model or options.model or settings.model.name,
        verbosity=record.verbosity,
        workspace=record.workspace,
        boundary=boundary,
        zone=ZoneInfo(zone) if zone else settings.zone,
        owner=owner,
    )
