"""What a conversation is allowed, from the config and the store together."""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote
from zoneinfo import ZoneInfo

from agentbot.agent.outgoing_files import Spooled
from agentbot.config.sandbox import Grant
from agentbot.config.settings import ChatSettings, Settings
from agentbot.core.ids import Account, Address, Rank
from agentbot.core.text import redact
from agentbot.core.triggers import Origin
from agentbot.jobs.reach import make_boundary
from agentbot.sandbox.boundary import Boundary
from agentbot.store import conversations, opened_hosts, outbox, people, transcript, workspaces
from agentbot.store.conversations import ConversationRecord, Verbosity
from agentbot.store.database import Tx
from channels.messages import Place
from channels.registry import setups


@dataclass(frozen=True, slots=True)
class Chat:
    id: int
    platform: str
    place: Place
    rank: Rank
    options: ChatSettings
    model: str
    verbosity: Verbosity
    workspace: str
    boundary: Boundary
    zone: ZoneInfo
    owner: Account | None  # whom approvals go to
    parent_workspace: Path | None = None  # the one that a topic with its own has left, and may read

    @property
    def address(self) -> Address:
        return Address(self.platform, self.place.chat)

    def owner_address(self, asked_by: Account | None) -> Address | None:
        """Here if the owner is known to be here, else the owner's private chat."""
        if not self.owner:
            return None
        return self.address if self.rank is Rank.OWNER or asked_by == self.owner else self.owner.private_chat


def say(
    tx: Tx,
    chat: Chat,
    text: str,
    replaces: outbox.Replaces = "",
    *,
    files: Sequence[Spooled] = (),
    origin: Origin | None = None,
    is_answer: bool = True,
) -> None:
    """The bot's own words: sent, and kept in the transcript. A stop drops waiting files, and words but for answers."""
    if text:
        outbox.add(tx, chat.address, text, replaces=replaces, kind="answer" if is_answer else "aside", origin=origin)
        transcript.add(tx, chat.id, "", "bot", time.time(), redact(text))
    for spooled in files:
        outbox.add(tx, chat.address, spooled.name, file=spooled.file, kind="aside", origin=origin)


def workspace_folder(settings: Settings, workspace: str) -> Path:
    """An id may be any text, so it is quoted. Two ids must differ even where file names ignore letter case."""
    platform, _, id = workspace.partition(":")
    name = quote(id, safe="", errors="replace")
    if name != name.lower() or len(name) > 100:
        name = f"{name[:100]}+{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    return settings.data_dir / "workspaces" / f"{platform}_{name}"


def owner_of(tx: Tx, settings: Settings, platform: str) -> Account | None:
    """The first allowed id, or else whoever paired."""
    allowed = settings.allowed(platform)
    return Account.of(platform, allowed[0]) if allowed else people.paired_owner(tx, platform)


def approver(tx: Tx, settings: Settings, platform: str) -> Account | None:
    """That platform's owner, or else another's."""
    return next(filter(None, (owner_of(tx, settings, name) for name in (platform, *setups()))), None)


def chat_names(tx: Tx, platform: str, place: Place, person: Account | None) -> list[str]:
    """What the config may call this chat, narrowest first. A group that moved keeps its old name too."""
    names = [f"{platform}:{id}" for id in place.within]
    if place.private:
        return [*names, str(person)]
    return [*names, space := f"{platform}:{place.space}", workspaces.of(tx, space)]


def chat_options(settings: Settings, names: list[str]) -> ChatSettings:
    """Each key comes from the narrowest entry that sets it."""
    entries = [settings.chats[name] for name in reversed(names) if name in settings.chats]
    return ChatSettings(**{key: getattr(entry, key) for entry in entries for key in entry.model_fields_set})


def find_chat(tx: Tx, settings: Settings, id: int) -> Chat | None:
    record = conversations.load(tx, id)
    return chat_of(tx, settings, record) if record else None


def chat_of(tx: Tx, settings: Settings, record: ConversationRecord) -> Chat:
    names = chat_names(tx, record.platform, record.place, record.person)
    options = chat_options(settings, names)
    owner = approver(tx, settings, record.platform)
    rank = Rank.GUEST if options.open or options.roles else Rank.ALLOWED
    if owner and owner == record.person:
        rank = Rank.OWNER
    grants = [g for g in settings.grants if (set(g.chats) & set(names) if g.chats else rank is Rank.OWNER)]
    parent = workspace_folder(settings, record.parent_workspace) if record.parent_workspace else None
    shared = Grant.model_construct(read_only=[settings.persona / "skills", *filter(None, [parent])])
    zone = workspaces.zone(tx, record.workspace)
    folder, opened = workspace_folder(settings, record.workspace), opened_hosts.of(tx, record.id)
    return Chat(
        *(record.id, record.platform, record.place, rank, options),
        model=record.model or options.model or settings.model.name,
        verbosity=record.verbosity,
        workspace=record.workspace,
        boundary=make_boundary(settings, folder, [shared, *grants], options.network, opened),
        zone=ZoneInfo(zone) if zone else settings.zone,
        owner=owner,
        parent_workspace=parent,
    )


def load_chat(tx: Tx, settings: Settings, id: int) -> Chat:
    """Of a conversation that is known to exist."""
    if not (chat := find_chat(tx, settings, id)):
        raise LookupError(f"there is no conversation {id}")
    return chat
