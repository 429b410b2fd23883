"""Makes the daemon's own texts usable as they stand where the clients keep the slash for themselves."""

import re

from agentbot.dispatch.commands import COMMANDS
from agentbot.store.outbox import Outgoing
from channels.registry import PLATFORMS

_NAMED = re.compile(
    r"""^(?P<fence>`{3,}).*?(?:^(?P=fence)|\Z)             # a code block quotes somebody else
      | (?<![^\s`(])/(?P<name>[a-z]+)(?![\w/\\-]|\.\w)    # not a part of a path
    """,
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)


def with_command_sign(message: Outgoing, platform: str) -> str:
    """The model's words and questions stay as they are, and so does a text that gives both forms."""
    sign, text = PLATFORMS[platform].command_sign, message.text
    if sign == "/" or message.kind != "notice" or message.question:
        return text

    def signed(found: re.Match[str]) -> str:
        name = found["name"]
        return f"{sign}{name}" if name in COMMANDS and f"`{sign}{name}" not in text else found[0]

    return _NAMED.sub(signed, text)
