from typing import Any

COMMANDS: dict[str, Any] = {}
PRESSES: dict[str, Any] = {}
