"""Who may see the page, and whose private chats they have chosen to open."""

from dataclasses import dataclass

from yarl import URL

from agentbot.agent.chat import owner_of
from agentbot.config.settings import Settings
from agentbot.core.errors import OperatorError
from agentbot.core.ids import Account
from agentbot.core.text import digest
from agentbot.store import audit, marks, names, page_sessions, workspaces
from agentbot.store.audit import Actor
from agentbot.store.database import Tx
from agentbot.store.names import ChatName
from channels.registry import PLATFORMS

ROOT = "/dashboard"
WHERE = "on the page"  # for the audit trail
LINK_S, SESSION_S, OPENED_S = 900, 7 * 86400, 3600
OPERATOR = next(Account.of(name, each.local_owner) for name, each in PLATFORMS.items() if each.local_owner)


@dataclass(frozen=True, slots=True)
class Viewer:
    account: Account
    name: str
    own: set[str]  # the accounts whose private chats are theirs
    opened: set[str]  # the ids of other people's

    def may_read(self, conversation: int, chat: ChatName) -> bool:
        return not chat.person or chat.person in self.own or str(conversation) in self.opened


def note_port(tx: Tx, port: int) -> None:
    """The listener's, or 0 if it has none. The command line cannot know a port that was picked at random."""
    marks.put(tx, "page", "port", str(port))


def new_link(tx: Tx, settings: Settings, account: Account) -> str:
    """Its token is in the fragment, which no proxy logs and no preview sends. Raises OperatorError."""
    http, noted = settings.http, marks.get(tx, "page", "port")
    if noted == "0" and not settings.database_url:  # in a cluster, another node may have the port
        raise OperatorError(f"The bot could not listen on port {http.port}. Set another http.port, and restart it.")
    if not (port := http.port or int(noted or 0)):
        raise OperatorError("The bot has not picked its port yet. Start it first.")
    host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(http.host, http.host)
    base = http.dashboard_url or URL.build(scheme="http", host=host, port=port)
    return f"{base}{ROOT}/login#{page_sessions.add(tx, account, LINK_S, is_link=True)}"


def sign_in(tx: Tx, settings: Settings, link: str) -> str | None:
    """Uses the link up, and returns a session's token."""
    token = link.strip().rpartition("#")[2]
    account = page_sessions.account_of(tx, token, is_link=True)
    if not (account and _is_owner(tx, settings, account)):
        return None
    page_sessions.remove(tx, token)
    audit.record(tx, Actor(account, WHERE), "signed in")
    return page_sessions.add(tx, account, SESSION_S, is_link=False)


def viewer(tx: Tx, settings: Settings, session: str) -> Viewer | None:
    account = page_sessions.account_of(tx, session, is_link=False)
    if not (account and _is_owner(tx, settings, account)):
        return None
    # Whoever runs the command line is taken for each platform's owner.
    theirs = [owner_of(tx, settings, name) for name in PLATFORMS] if account == OPERATOR else [account]
    own = {name for each in theirs if each for name in workspaces.names(tx, workspaces.of(tx, each))}
    name = names.person(tx, account)
    return Viewer(account, "the owner" if name == account else name, own, set(marks.in_scope(tx, _scope(session))))


def open_chat(tx: Tx, session: str, conversation: int) -> None:
    marks.put(tx, _scope(session), str(conversation), "", OPENED_S)


def end_lapsed(tx: Tx, settings: Settings) -> None:
    """For good: becoming an owner again does not bring them back."""
    for account in page_sessions.accounts(tx):
        if not _is_owner(tx, settings, account):
            page_sessions.remove_all(tx, account)


def _is_owner(tx: Tx, settings: Settings, account: Account) -> bool:
    return account == owner_of(tx, settings, account.platform)


def _scope(session: str) -> str:
    return f"opened:{digest(session)}"
