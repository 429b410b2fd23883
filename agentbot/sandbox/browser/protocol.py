"""What the daemon and the driver say to each other: a line of JSON each way for a step."""

from dataclasses import dataclass, field
from typing import Literal

Action = Literal["open", "read", "click", "type", "press", "back", "upload", "download", "screenshot", "ask"]
PAGE_CHARS = 8000  # of an outline
MOST_UNREACHED = 5
TRY_OWN_SANDBOX = "TRY_OWN_SANDBOX"  # a variable, set where Chromium's sandbox for pages can work inside ours


@dataclass(frozen=True)
class Step:
    agent: str  # each has tabs of its own
    action: Action
    ref: int | None = None
    text: str = ""
    page: int = 1
    seconds: float = 30


@dataclass(frozen=True)
class Report:
    text: str
    failed: bool = False
    picture: str = ""  # a path in the workspace
    unreached: list[str] = field(default_factory=list)  # addresses that the network rule may have refused
