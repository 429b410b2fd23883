"""Keeps /undo's paths true when a conversation and its files part ways."""

from dataclasses import replace

from agentbot.core import records
from agentbot.store.database import Tx
from agentbot.store.exchanges import Step


def move(tx: Tx, conversation: int, old: str, new: str) -> None:
    """What was changed under the folder `old` is now under `new`. The workspace itself is "."."""
    for id, body in tx.all("SELECT id, body FROM exchange_steps WHERE conversation = ? AND path != ''", conversation):
        step = records.load(Step, body)
        if step.change and step.change.path.startswith(f"{old}/"):
            path = new + step.change.path.removeprefix(old)
            moved = replace(step, change=replace(step.change, path=path))
            tx.run("UPDATE exchange_steps SET path = ?, body = ? WHERE id = ?", path, records.dump(moved), id)
