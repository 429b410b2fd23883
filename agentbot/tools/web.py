from agentbot.config.settings import Settings
from agentbot.tools.base import Tool


def tools(settings: Settings) -> list[Tool]:
    return []
