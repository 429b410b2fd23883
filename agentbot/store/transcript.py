"""What people and the bot said, as plain text. Unlike history it is never summarised."""

from agentbot.store.database import Tx


def add(tx: Tx, conversation: int, account: str, speaker: str, at: float, text: str) -> None:
    """`account` is empty for the bot."""
    if text := text.encode(errors="replace").decode().strip():
        tx.run(
            "INSERT INTO transcript (conversation, account, speaker, at, text) VALUES (?, ?, ?, ?, ?)",
            *(conversation, account, speaker.encode(errors="replace").decode(), at, text),
        )
