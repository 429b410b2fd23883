"""What hooks, named bots and `agentbot send` have posted, until its chat has had it."""

from agentbot.store.database import Tx

# Sources that are no hook of the config, whose names cannot have these characters.
BOTS, OPERATOR = "@bots", "@operator"


def add(tx: Tx, conversation: int, source: str, text: str) -> None:
    tx.run("INSERT INTO posts (conversation, source, text) VALUES (?, ?, ?)", conversation, source, text)


def count(tx: Tx, conversation: int, source: str) -> int:
    return int(tx.value("SELECT COUNT(*) FROM posts WHERE conversation = ? AND source = ?", conversation, source))


def take(tx: Tx, conversation: int, source: str, job: str, most: int) -> None:
    """Give the oldest to a job, unless their hook is paused."""
    if is_paused(tx, source):
        return
    tx.run(
        "UPDATE posts SET job = ? WHERE id IN "
        "(SELECT id FROM posts WHERE conversation = ? AND source = ? ORDER BY id LIMIT ?)",
        *(job, conversation, source, most),
    )


def of_job(tx: Tx, conversation: int, job: str) -> list[str]:
    rows = tx.all("SELECT text FROM posts WHERE conversation = ? AND job = ? ORDER BY id", conversation, job)
    return [text for (text,) in rows]


def remove(tx: Tx, conversation: int, job: str) -> None:
    tx.run("DELETE FROM posts WHERE conversation = ? AND job = ?", conversation, job)


def newest(tx: Tx) -> int:
    return int(tx.value("SELECT MAX(id) FROM posts") or 0)


def remove_until(tx: Tx, conversation: int, source: str, id: int) -> None:
    tx.run("DELETE FROM posts WHERE conversation = ? AND source = ? AND id <= ?", conversation, source, id)


def waiting(tx: Tx, source: str) -> dict[int, int]:
    """How many, by conversation."""
    return dict(tx.all("SELECT conversation, COUNT(*) FROM posts WHERE source = ? GROUP BY conversation", source))


def is_paused(tx: Tx, hook: str) -> bool:
    return bool(tx.value("SELECT 1 FROM paused_hooks WHERE name = ?", hook))


def set_paused(tx: Tx, hook: str, paused: bool) -> None:
    tx.run("DELETE FROM paused_hooks WHERE name = ?", hook)
    if paused:
        tx.run("INSERT INTO paused_hooks VALUES (?)", hook)
