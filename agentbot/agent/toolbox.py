"""All the tools that this daemon has, and which of them a chat or a role gets."""

from collections.abc import Container, Iterable
from dataclasses import replace
from fnmatch import fnmatchcase

from agentbot.agent.chat import Chat
from agentbot.jobs.tool import Tool

BUILT_IN = "built in"  # the source whose tools are always given in full


class Toolbox:
    def __init__(self) -> None:
        self._by_source: dict[str, list[Tool]] = {}
        self._instructions: dict[str, str] = {}
        self._by_name: dict[str, Tool] = {}

    def provide(self, source: str, tools: Iterable[Tool], instructions: str = "") -> None:
        """Set or replace the tools from one source. An earlier source keeps a name that both use."""
        self._by_source[source] = [replace(tool, on_demand=source != BUILT_IN) for tool in tools]
        self._instructions[source] = instructions
        self._by_name = {}
        for tool in (tool for tools in self._by_source.values() for tool in tools):
            self._by_name.setdefault(tool.name, tool)

    def of(self, source: str) -> list[Tool]:
        return self._by_source.get(source, [])

    @property
    def names(self) -> list[str]:
        return list(self._by_name)

    def get(self, name: str) -> Tool | None:
        return self._by_name.get(name)

    def instructions(self, names: Container[str]) -> list[str]:
        """What the sources of these tools have to say about their use."""
        used = (source for source, tools in self._by_source.items() if any(tool.name in names for tool in tools))
        return [text for source in used if (text := self._instructions[source])]

    def named(self, names: Iterable[str]) -> dict[str, Tool]:
        return {name: self._by_name[name] for name in names}

    def for_chat(self, chat: Chat) -> dict[str, Tool]:
        usual = {name for name, tool in self._by_name.items() if chat.rank >= tool.least_rank}
        return select(self._by_name, chat.options.tools, usual)


def select(tools: dict[str, Tool], patterns: list[str] | None, usual: set[str]) -> dict[str, Tool]:
    patterns = ["default"] if patterns is None else patterns
    return {
        name: tool
        for name, tool in tools.items()
        if any(name in usual if pattern == "default" else fnmatchcase(name, pattern) for pattern in patterns)
    }
