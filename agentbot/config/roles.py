"""What a chat, a kind of sub-agent and a hook can each have of its own."""

from pydantic import Field

from channels.settings import Section


class Role(Section):
    model: str | None = Field(None, description="The model to use here in place of the usual one.")
    prompt: str = Field("", description="Text to add to the system prompt.")
    tools: list[str] | None = Field(
        None, description="The tools to offer. `*` is a wildcard, and `default` is the usual set."
    )
