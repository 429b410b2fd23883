"""What a screen or an action is given, and what a screen gives back."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from agentbot.agent.runtime import Runtime
from agentbot.config.settings import Settings
from agentbot.core.errors import OperatorError
from agentbot.core.ids import Address
from agentbot.dispatch.page_access import WHERE, Viewer
from agentbot.dispatch.progress import Snapshot
from agentbot.store.audit import Actor
from agentbot.store.database import Tx


@dataclass(frozen=True, slots=True)
class Visit:
    tx: Tx
    runtime: Runtime
    viewer: Viewer
    session: str
    fields: Mapping[str, str]  # of the address, or of the form
    health: Mapping[str, bool] = field(default_factory=dict)
    progress: Mapping[Address, Snapshot] = field(default_factory=dict)

    @property
    def settings(self) -> Settings:
        return self.runtime.settings

    @property
    def actor(self) -> Actor:
        return Actor(self.viewer.account, WHERE)

    def text(self, name: str) -> str:
        return self.fields.get(name, "")

    def number(self, name: str, default: int | None = None) -> int:
        if re.fullmatch(r"[0-9]{1,15}", self.text(name)):
            return int(self.text(name))
        if default is None or self.text(name):
            raise OperatorError(f"`{name}` must be a number")
        return default


class Screen:
    def __init__(self, template: str, /, **values: Any) -> None:
        self.template, self.values = template, values
