"""The command line. Each command imports what it needs, so that `--help` is quick."""

import gc
from pathlib import Path

import click

from agentbot.errors import Fault

config_option = click.option("--config", type=click.Path(path_type=Path), help="The config file.")


@click.group()
def cli() -> None:
    """A Claude agent for Telegram and Discord that always listens."""


def _serve(config: Path | None, terminal: bool) -> None:
    gc.disable()  # collecting while thousands of modules load costs a third of start-up; `app.run` turns it on again
    from agentbot import app, logs
    from agentbot.config.load import load

    settings = load(config)
    logs.configure(settings.log)
    channels = app.make_channels(settings)
    if terminal:
        from channels.terminal import TerminalChannel

        channels.append(TerminalChannel())
    app.run(app.Daemon(settings, channels))


@cli.command()
@config_option
def run(config: Path | None) -> None:
    """Serve Telegram and Discord."""
    _serve(config, terminal=False)


@cli.command()
@config_option
def chat(config: Path | None) -> None:
    """Talk to the agent in this terminal."""
    _serve(config, terminal=True)


def main() -> None:
    try:
        cli()
    except Fault as why:
        raise SystemExit(f"agentbot: {why}") from None
