"""What an import would do, before any of it is done."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field

from agentbot.config.settings import Settings
from agentbot.core.ids import Account
from agentbot.store import marks
from agentbot.store.database import Tx, Write

NO_OWNER = "the bot has no owner yet; pair with it, or add `--owner telegram:<id>`, and run this again"


@dataclass(frozen=True, slots=True)
class Step:
    text: str
    on_disk: Callable[[], object] | None = None
    in_store: Write | None = None


@dataclass(slots=True)
class Plan:
    settings: Settings
    steps: list[Step] = field(default_factory=list)
    present: list[str] = field(default_factory=list)
    left: list[str] = field(default_factory=list)  # each with its reason
    owners: list[Account] = field(default_factory=list)  # one to a platform; the first gets the memory
    admitted: set[Account] = field(default_factory=set)  # once it is carried out

    def leave_unreadable(self, error: OSError) -> None:
        """A peer need not have every folder, so one that is missing is not worth a word."""
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            self.left.append(f"{error.filename}: it cannot be read: {error.strerror}")


class Receipt:
    """That something was imported, so that a second run does not bring back what was changed or removed since."""

    def __init__(self, *identity: object) -> None:
        self._name = hashlib.sha256(ascii(identity).encode()).hexdigest()

    def exists(self, tx: Tx) -> bool:
        return marks.get(tx, "imported", self._name) is not None

    def issue(self, tx: Tx) -> bool:
        """False if it exists."""
        is_new = not self.exists(tx)
        marks.put(tx, "imported", self._name, "")
        return is_new
