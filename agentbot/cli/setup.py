"""The guided set-up: asks for the secrets, tries each, and keeps them in a private .env."""

import asyncio
import contextlib
import os
import re
import sys
from pathlib import Path

import click
import dotenv
from loguru import logger

from agentbot import app
from agentbot.cli.doctor import check_channel, check_model
from agentbot.cli.findings import Finding, show
from agentbot.config.load import build, load, locate, read_variables
from agentbot.config.providers import KNOWN
from agentbot.config.settings import Settings
from agentbot.core.errors import OperatorError
from channels.base import ChannelError
from channels.platform import Setup
from channels.registry import setups, token_variables

_QUESTIONS = {
    "model": ("ANTHROPIC_API_KEY", "Anthropic API key, from https://platform.claude.com/settings/keys"),
    "workspace": (
        "ANTHROPIC_WORKSPACE_ID",
        "That key needs a workspace's id (wrkspc_...), from https://platform.claude.com/settings/workspaces",
    ),
    **{
        name: (setup.token_variable, f"{name.title()} bot token: {setup.token_help}")
        for name, setup in setups().items()
    },
}
_MODEL = "AGENTBOT_MODEL"
_CHOICES = [name for name, known in KNOWN.items() if known.base_url]  # the clouds need a config


def is_needed(path: Path | None) -> bool:
    """Someone who has saved a set-up with no bot token is not asked again."""
    file = locate(path)
    if (path or os.environ.get("AGENTBOT_CONFIG")) and not file.exists():
        return True
    try:
        settings = load(path)
    except OperatorError as why:
        if any(variable in str(why) for variable, _ in _QUESTIONS.values()):
            return True
        raise
    saved = file.exists() or settings.dotenv.exists()
    return settings.route(settings.model.name).lacks_key or not (saved or settings.platforms)


def guide(path: Path | None) -> None:
    file = locate(path)
    secrets = file.with_name(".env")
    if not sys.stdin.isatty():
        raise OperatorError(
            "set-up needs a terminal. Without one, set ANTHROPIC_API_KEY, and "
            f"{token_variables()}, in the environment or in {secrets}"
        )
    logger.remove()
    click.echo(f"Setting up agentbot. What you paste is not shown, and is kept in {secrets}.")
    click.echo("With no bot token you chat in this terminal. With no key at all, try `agentbot demo`.")
    known, answers = read_variables(file), dict[str, str]()
    open_questions = [subject for subject in _QUESTIONS if subject != "workspace"]  # asked only if the key needs it
    while open_questions:
        for subject in open_questions:
            if subject == "model":
                answers |= _ask_model(file, known, answers.get(_MODEL) or known.get(_MODEL))
            elif subject in setups():
                answers |= _ask_platform(setups()[subject], _QUESTIONS[subject][1], known)
            else:
                answers |= _ask_secret(*_QUESTIONS[subject], known)
        given = {variable: answer for variable, answer in answers.items() if answer}
        click.echo("\nChecking...")
        show(findings := asyncio.run(_check(settings := build(file, known | given))))
        open_questions = [finding.subject for finding in findings if finding.level == "FAULT"]
        if given.get(_MODEL, settings.model.name) != settings.model.name:
            raise OperatorError(f"{file} sets model.name; change it there to {given[_MODEL]}, and start again")
        for subject in open_questions:
            variable = _variable(settings, subject)
            if os.environ.get(variable) or _set_by_file(settings, subject, (known | given).get(variable, "")):
                raise OperatorError(
                    f"{variable} is set by the environment or by {file}; mend it there, and start again"
                )
        is_new = open_questions == ["workspace"] and _QUESTIONS["workspace"][0] not in answers
        if (
            open_questions
            and not is_new
            and not click.confirm("Enter it again? If not, all is saved as it is", default=True)
        ):
            break
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        secrets.touch(0o600)
        secrets.chmod(0o600)
        for variable, answer in given.items():
            dotenv.set_key(secrets.resolve(), variable, answer, quote_mode="never")
        if not file.exists():
            file.write_text("# Every setting is optional: see docs/config.md. The secrets are in .env, beside this.\n")
    except OSError as error:
        raise OperatorError(
            f"cannot write to {file.parent}: {error.strerror}; name another place with --config"
        ) from None
    click.echo(f"\nSaved. Other settings go in {file}.\n")


def _ask_model(file: Path, known: dict[str, str], chosen: str | None) -> dict[str, str]:
    """Claude is the default, so the choice comes only to those who have no key for it, or have chosen before."""
    with contextlib.suppress(OperatorError):  # it may lack a variable that is still to be asked for
        settings = build(file, known)
        if not chosen and (route := settings.route(settings.model.name)).provider:  # the config has chosen
            return _ask_secret(route.key_name, f"API key for {route.provider}", known) if route.lacks_key else {}
    variable, question = _QUESTIONS["model"]
    if not chosen:
        answers = _ask_secret(variable, question, known, f"choose {', '.join(_CHOICES[1:])}, or skip")
        if answers.get(variable) or variable in known or "ANTHROPIC_BASE_URL" in known:
            return answers
    present, _, id = (chosen or "").partition(":")
    if os.environ.get(_MODEL) or (chosen and present not in _CHOICES):
        return {}
    click.echo("\nFor Bedrock, Vertex, Foundry or another server, see docs/models.md.")
    name = click.prompt("Provider", type=click.Choice(_CHOICES), default=present or _CHOICES[0])
    if name == "anthropic" and not chosen:
        return {}
    provider = KNOWN[name]
    id = click.prompt("Model", default=id if name == present else provider.model).strip()
    key = _ask_secret(provider.key_variable, f"API key for {name}", known) if provider.key_variable else {}
    return key | {_MODEL: f"{name}:{id}"}


def _ask_platform(setup: Setup, question: str, known: dict[str, str]) -> dict[str, str]:
    answers = _ask_secret(token := setup.token_variable, question, known)
    if setup.sign_in and answers.get(token, "").lower() == "login":
        try:
            with asyncio.Runner() as runner:  # whose own `run` would keep Ctrl-C from a prompt
                return runner.get_loop().run_until_complete(setup.sign_in(_ask_for_platform))
        except ChannelError as why:
            click.echo(f"That did not work. {why}")
            return _ask_platform(setup, question, known)
    for needed in setup.also if answers.get(token) or token in known else ():
        answers |= _ask_secret(needed.variable, needed.question, known, "leave this platform out")
        if not (answers.get(needed.variable) or needed.variable in known):
            answers[token] = ""
    if answers.get(token) or token in known:
        return answers
    return dict.fromkeys([token, *(needed.variable for needed in setup.also)], "")  # also what was given before


async def _ask_for_platform(question: str, *, default: str | None = None, hidden: bool = False) -> str:
    """It blocks the event loop, on which nothing else runs."""
    return str(click.prompt(question, default=default, hide_input=hidden))


def _ask_secret(variable: str, question: str, known: dict[str, str], otherwise: str = "skip") -> dict[str, str]:
    if os.environ.get(variable):
        return {}
    return {variable: _ask(question, "keep the present one" if variable in known else otherwise)}


def _ask(question: str, otherwise: str) -> str:
    def clean(text: str) -> str:
        if not re.fullmatch(r"[\w.:/+=~-]*", text := text.strip().strip("'\""), re.ASCII):
            click.echo("That holds a space or an unusual character. Paste only the key or the token.")
            return _ask(question, otherwise)
        return text

    return clean(click.prompt(f"\n{question}\n(Enter to {otherwise})", default="", show_default=False, hide_input=True))


def _variable(settings: Settings, subject: str) -> str:
    route = settings.route(settings.model.name)
    return route.key_name if subject == "model" and route.provider else _QUESTIONS[subject][0]


def _set_by_file(settings: Settings, subject: str, given: str) -> bool:
    secrets = {"model": settings.route(settings.model.name).settings.api_key, "workspace": settings.model.workspace_id}
    used = secrets[subject] if subject in secrets else settings.platforms[subject].token
    return used is not None and used.get_secret_value() != given.strip()


async def _check(settings: Settings) -> list[Finding]:
    checks = [check_model(settings, settings.model.name), *map(check_channel, app.make_channels(settings))]
    return [finding for findings in await asyncio.gather(*checks) for finding in findings]
