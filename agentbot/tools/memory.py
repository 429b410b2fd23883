from agentbot.tools.base import Tool

TOOLS: list[Tool] = []
