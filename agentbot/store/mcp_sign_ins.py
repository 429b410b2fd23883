"""Sign-ins to MCP servers: the OAuth client's records, the links that were sent, and whether the owner was asked."""

from dataclasses import dataclass

from agentbot.core import records
from agentbot.core.ids import Address
from agentbot.core.text import digest
from agentbot.store import marks
from agentbot.store.database import Tx

WANTED_TOPIC, DONE_TOPIC = "sign-in-wanted", "signed-in"
RECORDS, ISSUERS, CHALLENGES = "oauth:record", "oauth:issuer", "oauth:challenge"  # scopes of marks
_ASKED, _LINKS = "oauth:asked", "oauth:link"
_ASKING_S = 120  # after which a node that began to ask counts as dead
_LINK_KEPT_S = 30 * 86400  # long after it expired, to name its server to whoever still uses it


@dataclass(frozen=True, slots=True)
class Request:
    server: str
    chat: Address | None = None  # of the owner who asked; None if the server did


def swap(tx: Tx, key: str, expected: str | None, value: str | None, seconds: float | None) -> bool:
    """Writers exclude each other on both engines, so of two nodes that refresh a token only one gets through."""
    if marks.get(tx, RECORDS, key) != expected:
        return False
    if value is None:
        marks.remove(tx, RECORDS, key)
    else:
        marks.put(tx, RECORDS, key, value, seconds)
    return True


def want(tx: Tx, key: str, request: Request) -> None:
    """Have some node send a link. The server's own wish counts only once."""
    if request.chat:
        marks.remove(tx, _ASKED, key)
    if not marks.get(tx, _ASKED, key):
        tx.signal(WANTED_TOPIC, records.dump(request))


def begin_asking(tx: Tx, key: str) -> bool:
    """True for the one node that is to ask."""
    if is_first := not marks.get(tx, _ASKED, key):
        marks.put(tx, _ASKED, key, "asking", _ASKING_S)
    return is_first


def stop_asking(tx: Tx, key: str) -> None:
    marks.put(tx, _ASKED, key, "asked")


def complete(tx: Tx, key: str, server: str) -> None:
    marks.remove(tx, _ASKED, key)
    marks.remove(tx, CHALLENGES, key)
    tx.signal(DONE_TOPIC, server)


def add_link(tx: Tx, state: str, request: Request) -> None:
    marks.put(tx, _LINKS, digest(state), records.dump(request), _LINK_KEPT_S)


def link(tx: Tx, state: str) -> Request | None:
    stored = marks.get(tx, _LINKS, digest(state))
    return records.load(Request, stored) if stored else None


def drop_links(tx: Tx, server: str) -> None:
    for name, stored in marks.in_scope(tx, _LINKS).items():
        if records.load(Request, stored).server == server:
            marks.remove(tx, _LINKS, name)
