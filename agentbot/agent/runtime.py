"""What agents run on."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

from agentbot.agent.chat import Chat
from agentbot.agent.mailbox import Mailbox
from agentbot.agent.toolbox import Toolbox
from agentbot.config.settings import Settings
from agentbot.core.tasks import Changes
from agentbot.jobs.manager import Jobs
from agentbot.providers.model import Model
from agentbot.sandbox.detect import Sandbox
from agentbot.store.database import Database
from channels.base import Channel, Refused


@dataclass(slots=True)
class Runtime:
    """What all conversations share. `app` builds it, and no tool sees it.

    A reload changes `settings`, `channels`, `model` and `tools` in place, so whoever holds one of them is up to date.
    """

    settings: Settings
    db: Database
    channels: dict[str, Channel]
    model: Model
    tools: Toolbox
    sandbox: Sandbox
    reloads: Changes = field(default_factory=Changes)  # for whoever waits on what the config says

    def channel(self, platform: str) -> Channel:
        """Raises Refused if it has been taken out of the config, as it may be while its chats have work."""
        if platform not in self.channels:
            raise Refused(f"{platform.title()} is not connected any more.")
        return self.channels[platform]


class Session(Protocol):
    """What the agents of one conversation share while it has work."""

    runtime: Runtime
    chat: Chat
    jobs: Jobs
    mailbox: Mailbox

    def asking(self, agent: str) -> AbstractContextManager[None]:
        """Around each of an agent's waits for the model."""

    async def before_turn(self, prompted: bool) -> None:
        """Bring `chat` up to date. Unless a person has just written, make sure that all with work here may have it."""
