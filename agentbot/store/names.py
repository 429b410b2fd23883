"""What people and chats are called. A name is its bearer's own text, so escape it wherever it is shown."""

import unicodedata
from collections.abc import Collection
from typing import NamedTuple

from agentbot.core.ids import Account
from agentbot.core.text import redact, shorten
from agentbot.store.database import Tx
from agentbot.store.sql import listed
from channels.messages import Message

_CHARS = 80
DELETED = "A deleted chat"
# Anybody can take somebody else's name, so one that two people of a platform have comes with the id.
_IS_SHARED = "(SELECT COUNT(*) > 1 FROM names same WHERE same.name = n.name AND same.platform = n.platform)"


class ChatName(NamedTuple):
    name: str
    id: str  # as the config and the command line write it
    person: Account | None  # whose private chat it is

    @property
    def platform(self) -> str:
        return self.id.partition(":")[0]


def note(tx: Tx, conversation: int, account: Account, message: Message) -> None:
    """Writes only what has changed."""
    put(tx, account, message.sender.name)
    if title := _plain(message.place.title):
        tx.run("UPDATE conversations SET title = ? WHERE id = ? AND title != ?", title, conversation, title)


def put(tx: Tx, account: Account, name: str) -> None:
    if name := _plain(name):
        tx.run(
            "INSERT INTO names VALUES (?, ?, ?) "
            "ON CONFLICT (account) DO UPDATE SET name = excluded.name WHERE names.name != excluded.name",
            *(account, account.platform, name),
        )


def person(tx: Tx, account: str) -> str:
    """The account itself, if they have never written."""
    return people(tx, [account]).get(account, account)


def people(tx: Tx, accounts: Collection[str]) -> dict[str, str]:
    """Those of them who have written, by account."""
    return _people(tx, f"account IN {listed(accounts)}", *accounts)


def everyone(tx: Tx) -> dict[str, str]:
    """By account."""
    return _people(tx, "TRUE")


def chat(tx: Tx, conversation: int) -> str:
    """Its title, or for a private chat its person's name."""
    found = chats(tx, [conversation]).get(conversation)
    return found.name if found else DELETED


def for_whom(tx: Tx, conversation: int, account: str | None) -> str:
    return for_whom_in(chats(tx, [conversation]).get(conversation), account, person(tx, account) if account else "")


def for_whom_in(found: ChatName | None, account: str | None, name: str) -> str:
    """Such as "for Ann in #ops"."""
    where = DELETED if not found else "their private chat" if account and found.person == account else found.name
    return f"for {name} in {where}" if account else f"in {where}"


def chats(tx: Tx, ids: Collection[int] | None = None) -> dict[int, ChatName]:
    """Those conversations, or all."""
    among = "TRUE" if ids is None else f"id IN {listed(ids)}"
    rows = tx.all(
        f"SELECT id, channel, chat, space, person, title, name, {_IS_SHARED} FROM conversations "
        f"LEFT JOIN names n ON account = channel || ':' || person WHERE {among}"
    )
    found = {}
    for id, platform, address, space, whose, title, name, is_shared in rows:
        account = Account.of(platform, whose) if whose else None
        written = account or f"{platform}:{space}"
        name = _shown(account, name, is_shared) if account and name else title or written
        is_untitled_thread = space not in ("", address) and not title
        found[id] = ChatName(f"{name} ({address})" if is_untitled_thread else name, written, account)
    return found


def _people(tx: Tx, condition: str, *arguments: str) -> dict[str, str]:
    rows = tx.all(f"SELECT account, name, {_IS_SHARED} FROM names n WHERE {condition}", *arguments)
    return {row[0]: _shown(*row) for row in rows}


def _shown(account: str, name: str, is_shared: bool) -> str:
    return f"{name} ({account})" if is_shared else name


def _plain(name: str) -> str:
    """One line, with nothing that reorders or hides the text around it. Joiners are part of some scripts."""
    name = shorten(redact(name), _CHARS)
    if name.isprintable():
        return name
    return "".join(char for char in name if char in "\u200c\u200d" or unicodedata.category(char)[0] != "C").strip()
