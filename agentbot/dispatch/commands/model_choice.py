"""/model."""

import re

from agentbot.config.settings import Settings
from agentbot.core.ids import Rank
from agentbot.core.triggers import Command
from agentbot.dispatch.answer import Answer
from agentbot.dispatch.conversation import Conversation
from agentbot.store import conversations
from channels.markup import escape

_SUGGESTED_MODELS = ("claude-opus-5-6", "claude-sonnet-5-6", "claude-fable-5-2", "claude-haiku-5-5")


def _choices(settings: Settings) -> list[str]:
    """A provider with no model to suggest shows how to name one."""
    own = settings.model
    named = [own.name, own.fallback, *(role.model for role in settings.roles), *own.prices, *settings.offered]
    names = [
        name for name in dict.fromkeys([*_SUGGESTED_MODELS, *named]) if name and not settings.route(name).lacks_key
    ]
    shown = {"anthropic", *(settings.route(name).provider for name in names)}
    return names + [f"{provider}:MODEL" for provider in settings.providers if provider not in shown]


async def show_or_switch(conversation: Conversation, command: Command) -> Answer:
    runtime, name = conversation.runtime, command.argument
    if not name:
        known = ", ".join(f"`{model}`" for model in _choices(runtime.settings))
        return Answer(f"Model: {escape(conversation.chat.model)}.\nSwitch with /model and `default` or an id: {known}.")
    if command.rank < Rank.ALLOWED:
        return Answer("Only allowed people can change the model.")
    default = name.lower() == "default"
    name = next((id for id in _SUGGESTED_MODELS if name.lower() in (id, id.split("-")[1])), name)  # "opus" is enough
    if not default and (route := runtime.settings.route(name)).lacks_key:
        return Answer(f"There is no key for {escape(name[:200])}. The owner must set {escape(route.key_name)}.")
    if not default and not (re.fullmatch(r"[\w.:/@-]{1,200}", name) and await runtime.model.exists(name)):
        return Answer(f"The model's service does not know {escape(name[:200])}. /model lists some ids.")
    await runtime.db.write_retrying(conversations.choose, conversation.id, "model", None if default else name)
    await conversation.reload()
    return Answer(f"From the next turn on I use {escape(conversation.chat.model)}.")
