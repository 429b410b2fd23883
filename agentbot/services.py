"""What the whole daemon shares. `app` builds it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from agentbot.config.settings import Settings
from agentbot.sandbox.detect import Sandbox
from agentbot.sandbox.process import Launcher
from agentbot.store.database import Database
from channels.base import Channel

if TYPE_CHECKING:
    from agentbot.agent.model import Model
    from agentbot.tools.toolbox import Toolbox


@dataclass(frozen=True, slots=True)
class Services:
    settings: Settings
    db: Database
    channels: Mapping[str, Channel]
    model: "Model"
    tools: "Toolbox"
    sandbox: Sandbox
    launcher: Launcher

    @property
    def spool(self) -> Path:
        """Files on their way in or out, where no command can touch them."""
        return self.settings.data_dir / "spool"
