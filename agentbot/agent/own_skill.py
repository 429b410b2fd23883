"""The built-in skill, with which the bot explains itself. It is put together each time that it is read."""

from collections.abc import Iterable

from agentbot.config import reference

_INTRODUCTION = """\
# agentbot

You run in agentbot, a self-hosted daemon. Answer questions about it from this text, and say so where it is silent.
You cannot send its commands, nor read or change its config: tell people what to send, or an owner what to write.
On the host, `agentbot doctor` checks the set-up, and `agentbot --help` lists the rest.

A chat reaches only its workspace and the public internet, until an owner grants more in the config:

```yaml
grants:
  - folders: [~/projects]       # in the owner's private chats
  - read_only: [/srv/docs]
    chats: ["<platform>:<id>"]
```

# Chat commands

A skill can be called by its name too, as in `/disk_report`. Where the client keeps the slash, `!` does the same.
"""


def text(commands: Iterable[str]) -> str:
    return "\n".join([_INTRODUCTION, *(f"- {line}" for line in commands), "", reference.text()])
