"""The command line. Each command imports what it needs, so that `--help` is quick."""

import gc
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from agentbot.core.errors import OperatorError

if TYPE_CHECKING:
    from agentbot.config.settings import Settings
    from agentbot.store.usage_report import Split

_FILE = click.Path(dir_okay=False, path_type=Path)
_config = click.option(  # it may stand before or after the command's name
    "--config",
    type=_FILE,
    expose_value=False,
    callback=lambda context, _, path: path and context.meta.update(config=path),
    help="The config file. The .env beside it is read too.",
)


def _path() -> Path | None:
    return click.get_current_context().meta.get("config")


def _settings() -> Settings:
    from agentbot import logs
    from agentbot.config.load import load

    settings = load(_path())
    logs.configure(settings.log)
    return settings


@click.group(invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="agentbot", prog_name="agentbot")
@_config
def cli() -> None:
    """A Claude agent for Telegram, Discord, Slack and Matrix that always listens.

    With no command, it guides you through set-up on first use, and then runs.
    """
    if click.get_current_context().invoked_subcommand:
        return
    gc.disable()
    from agentbot.cli import serving, setup

    at_terminal = sys.stdin.isatty() and sys.stdout.isatty()
    if at_terminal and setup.is_needed(_path()):
        setup.guide(_path())
    settings = _settings()
    (_chat if at_terminal and not settings.platforms else serving.run)(settings)


def _chat(settings: Settings) -> None:
    from agentbot.cli.joining import join

    if not join(settings):
        from agentbot.cli import serving

        serving.chat(settings)


@cli.command()
@_config
def run() -> None:
    """Serve the chat platforms that are set up. SIGHUP applies a changed config."""
    signal.signal(signal.SIGHUP, lambda *_: None)  # until it can reload, the signal must not end it
    gc.disable()  # collecting while thousands of modules load costs a third of start-up; `lifetime.run` turns it on
    from agentbot.cli import serving

    serving.run(_settings())


@cli.command()
@_config
def chat() -> None:
    """Talk to the agent in this terminal. It joins the running bot, or else is the bot until you leave."""
    gc.disable()
    _chat(_settings())


@cli.command()
@_config
def demo() -> None:
    """Try it with a scripted model. It needs no key, and reads no config."""
    gc.disable()
    from agentbot.cli.demo import play

    play()


@cli.command()
@_config
def init() -> None:
    """Enter or change the API key and the bot tokens."""
    from agentbot.cli import setup

    setup.guide(_path())


@cli.command()
@_config
def doctor() -> None:
    """Check the set-up, and say how to mend each fault."""
    from agentbot.cli.doctor import examine

    sys.exit(0 if examine(_path()) else 1)


@cli.command("serve-jobs")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", default=8766, show_default=True, type=click.IntRange(0, 65535), help="0 picks a free port.")
@_config
def serve_jobs(host: str, port: int) -> None:
    """Run jobs for a bot elsewhere. Callers need the token in AGENTBOT_JOBS_TOKEN."""
    from agentbot.cli import serving

    serving.jobs(_settings(), _path(), host, port)


@cli.command()
@click.argument("text", default="")
@click.option("--chat", help="A person or a group, such as telegram:1002. Default: the owner.")
@click.option("--file", "files", multiple=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--task", is_flag=True, help="Have the agent do it, with the chat's tools, and send its answer.")
@_config
def send(text: str, chat: str | None, files: tuple[Path, ...], task: bool) -> None:
    """Send TEXT, or with - standard input, to a chat."""
    from agentbot.cli.send import send

    given = sys.stdin.buffer.read().decode("utf-8-sig", "replace") if text == "-" else text
    send(_settings(), chat, given, list(files), task)


@cli.group()
@_config
def people() -> None:
    """List, allow and revoke people. A running bot obeys at once."""


@people.command("list")
@_config
def list_people() -> None:
    """Show everyone who is allowed, denied or waiting."""
    from agentbot.cli import data

    data.list_people(_settings())


@people.command()
@click.argument("account")
@_config
def allow(account: str) -> None:
    """Serve ACCOUNT, such as telegram:1002."""
    from agentbot.cli import data

    data.decide(_settings(), account, admit=True)


@people.command()
@click.argument("account")
@_config
def revoke(account: str) -> None:
    """Stop serving ACCOUNT. Their data stays."""
    from agentbot.cli import data

    data.decide(_settings(), account, admit=False)


@cli.command()
@click.argument("file", type=click.Path(path_type=Path), default=".")
@_config
def backup(file: Path) -> None:
    """Copy all data to FILE, or to a dated file in a folder. The bot may be running."""
    from agentbot.cli import data

    data.back_up(_settings(), file)


@cli.command()
@click.argument("file", type=click.Path(dir_okay=False, readable=False, allow_dash=True, path_type=Path))
@click.option("--replace", is_flag=True, help="Move the data that is there now aside.")
@_config
def restore(file: Path, replace: bool) -> None:
    """Bring back the backup FILE, or with - the one on standard input. Stop the bot first."""
    from agentbot.cli import data

    data.restore(_settings(), file, replace)


@cli.command()
@click.argument("conversation", type=click.IntRange(0, 2**62), required=False)
@click.option("--tools", is_flag=True, help="With the tool calls, their results and the cost of each turn.")
@_config
def export(conversation: int | None, tools: bool) -> None:
    """Print a conversation as Markdown. With no number, list them."""
    from agentbot.cli import data

    data.export(_settings(), conversation, tools)


@cli.command()
@click.option("--since", default="7d", show_default=True, help="today, yesterday, days or weeks such as 4w, or a date.")
@click.option("--by", type=click.Choice(["chat", "person", "model", "schedule"]), default="chat", show_default=True)
@click.option("--json", "as_json", is_flag=True, help="For scripts.")
@_config
def usage(since: str, by: Split, as_json: bool) -> None:
    """Show what has been spent."""
    from agentbot.cli.usage import usage

    usage(_settings(), since, by, as_json)


@cli.command()
@_config
def dashboard() -> None:
    """Print a one-time link to the owner's page."""
    from agentbot.cli.usage import dashboard

    dashboard(_settings())


@cli.command()
@click.argument("name")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@_config
def forget(name: str, yes: bool) -> None:
    """Delete the data of a person or a group, such as telegram:1002. Stop the bot first."""
    from agentbot.cli import data

    data.forget(_settings(), name, yes)


@cli.command("import")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--owner", "owners", multiple=True, help="Who is to own the bot, if nobody does, such as telegram:1001.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@_config
def import_home(folder: Path, owners: tuple[str, ...], yes: bool) -> None:
    """Bring over the OpenClaw, Hermes or nanobot home FOLDER. It shows its plan first."""
    from agentbot.cli import importing
    from agentbot.config.load import locate

    importing.run(_settings(), locate(_path()), folder, list(owners), yes)


@cli.command()
@_config
def migrate() -> None:
    """Copy the SQLite database into the PostgreSQL at database_url."""
    from agentbot.cli import data

    data.migrate(_settings())


def main() -> None:
    try:
        cli(prog_name="agentbot")
    except OperatorError as why:
        raise SystemExit(f"agentbot: {why}") from None
