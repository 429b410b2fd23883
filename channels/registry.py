"""Every platform, by name. Adding one takes one line here."""

import importlib

from channels.platform import Platform, Setup

_MODULES = (
    "channels.telegram.platform",
    "channels.discord.platform",
    "channels.slack.platform",
    "channels.matrix.platform",
    "channels.terminal.platform",
)

PLATFORMS: dict[str, Platform] = {
    platform.name: platform for platform in (importlib.import_module(module).PLATFORM for module in _MODULES)
}


def setups() -> dict[str, Setup]:
    """Of the platforms that a config can turn on."""
    return {name: platform.setup for name, platform in PLATFORMS.items() if platform.setup}


def token_variables() -> str:
    """For a message that says what to set."""
    return " or ".join(setup.token_variable for setup in setups().values())
