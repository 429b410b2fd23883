"""Which workspace a person, a group or a topic has, and its time zone. Each is named `<platform>:<id>`."""

from agentbot.store.database import Tx

_OWN = "channel || ':' || chat"
_NAME = "channel || ':' || space || person"  # one of the last two is always empty
_LINKED, _SHARED = f"conversations LEFT JOIN workspace_links ON name = {_NAME}", f"COALESCE(workspace, {_NAME})"


def of(tx: Tx, name: str) -> str:
    """Linked accounts, and a group before and after it moved, share the workspace of the one that had it first."""
    return str(tx.value("SELECT workspace FROM workspace_links WHERE name = ?", name) or name)


def names(tx: Tx, workspace: str) -> list[str]:
    """Of all who share it."""
    linked = tx.all("SELECT name FROM workspace_links WHERE workspace = ?", workspace)
    return sorted({workspace, *(name for (name,) in linked)})


def link(tx: Tx, name: str, workspace: str) -> None:
    tx.run(
        "INSERT INTO workspace_links VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET workspace = excluded.workspace",
        *(name, workspace),
    )


def merge(tx: Tx, source: str, target: str) -> None:
    """All who had `source` have `target` from now on."""
    for name in names(tx, source):
        link(tx, name, target)
    if not zone(tx, target) and (theirs := zone(tx, source)):
        set_zone(tx, target, theirs)


def zone(tx: Tx, workspace: str) -> str | None:
    found: str | None = tx.value("SELECT zone FROM time_zones WHERE workspace = ?", workspace)
    return found


def set_zone(tx: Tx, workspace: str, zone: str) -> None:
    tx.run(
        "INSERT INTO time_zones VALUES (?, ?) ON CONFLICT (workspace) DO UPDATE SET zone = excluded.zone",
        *(workspace, zone),
    )


def forget_zone(tx: Tx, workspace: str) -> None:
    tx.run("DELETE FROM time_zones WHERE workspace = ?", workspace)


def set_own(tx: Tx, conversation: int, has_own: bool) -> None:
    """A topic's own workspace is named by its address."""
    tx.run("UPDATE conversations SET own_workspace = ? WHERE id = ?", int(has_own), conversation)


def topics(tx: Tx, workspace: str) -> list[str]:
    """The workspaces of the topics that have left this one."""
    return [
        name for (name,) in tx.all(f"SELECT {_OWN} FROM {_LINKED} WHERE own_workspace = 1 AND {_SHARED} = ?", workspace)
    ]


def conversations(tx: Tx, workspace: str) -> list[int]:
    sql = f"SELECT id FROM {_LINKED} WHERE CASE WHEN own_workspace = 1 THEN {_OWN} ELSE {_SHARED} END = ?"
    return [id for (id,) in tx.all(sql, workspace)]


def readers(tx: Tx, workspace: str) -> list[int]:
    """Its conversations, and those of the topics that have left it, which still read its files."""
    return [id for each in (workspace, *topics(tx, workspace)) for id in conversations(tx, each)]
