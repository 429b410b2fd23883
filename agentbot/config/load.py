"""Reads config.yaml, .env and the environment into Settings, or says in one line what is wrong."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

import platformdirs
from pydantic import ValidationError

from agentbot.config import pasted
from agentbot.config.mcp import McpServer
from agentbot.config.mistakes import explain
from agentbot.config.secrets import keep_secrets
from agentbot.config.settings import Settings
from agentbot.config.syntax import odd_space, parse, read_text
from agentbot.config.variables import OUR_VARIABLES, VARIABLE, expand, read_dotenv, with_defaults
from agentbot.core.errors import OperatorError
from agentbot.core.text import redact

_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_exported: set[str] = set()  # variables that are in the environment only because a .env had them


def locate(path: Path | None) -> Path:
    """Unless named: in the working folder if that has a config or a .env, else in the user's config folder."""
    if named := path or os.environ.get("AGENTBOT_CONFIG"):
        return Path(os.path.expanduser(named)).absolute()
    here = any(map(os.path.isfile, ("config.yaml", "config.yml", ".env")))
    file = (Path.cwd() if here else platformdirs.user_config_path("agentbot")) / "config.yaml"
    return short if os.path.isfile(short := file.with_suffix(".yml")) and not os.path.exists(file) else file


def read_variables(file: Path) -> dict[str, str]:
    """The .env beside the config fills in what the environment lacks."""
    dotenv = file.with_name(".env")
    inherited = {name: value for name, value in os.environ.items() if value and name not in _exported}
    return (read_dotenv(dotenv) if os.path.isfile(dotenv) else {}) | inherited


def load(path: Path | None = None) -> Settings:
    """A file that was named must exist."""
    file = locate(path)
    if path or os.environ.get("AGENTBOT_CONFIG"):
        read_text(file)
    return build(file, read_variables(file))


def load_again(running: Settings) -> Settings:
    """From the same files, with no effect on this process. A config that has vanished is no empty one."""
    if not (file := running._file):
        raise OperatorError("it was started with no config")
    if running._has_file:
        read_text(file)
    return _build(file, read_variables(file))


def build(file: Path, variables: Mapping[str, str]) -> Settings:
    export_proxies(settings := _build(file, variables))
    return settings


def export_proxies(settings: Settings) -> None:
    """The HTTP libraries look nowhere but in the environment."""
    for name in _exported - settings.proxies.keys():
        os.environ.pop(name, None)
        _exported.remove(name)
    _exported.update(name for name in settings.proxies if not os.environ.get(name))
    os.environ.update(settings.proxies)


def _build(file: Path, variables: Mapping[str, str]) -> Settings:
    proxies = {name: _proxy(name, value) for name, value in variables.items() if name.lower() in _PROXIES}
    text = read_text(file) if os.path.lexists(file) else ""
    variables = pasted.editor_variables(file.parent) | dict(variables)
    problems = pasted.gather_servers(raw := parse(text, file), variables)
    raw = with_defaults(expand(raw, variables), variables)
    try:
        settings = Settings.model_validate(raw, context={"folder": file.parent})
    except ValidationError as error:
        raise OperatorError(redact(f"{file}: {explain(error)}{odd_space(text)}")) from None
    dotenv, env_files = file.with_name(".env").resolve(), []
    for name, server in zip(raw.get("mcpServers", ()), settings.mcp_servers.values(), strict=True):
        server._problem = problems.get(name, "")
        if named := raw["mcpServers"][name].get("envFile"):
            env_files.append(env_file := Path(os.path.realpath(file.parent / os.path.expanduser(str(named)))))
            # The bot's own .env is often the one named, and a key must go only to the service that it is for.
            ours = {*OUR_VARIABLES, *(found[2] for found in VARIABLE.finditer(text))}
            _add_env_file(server, env_file, withheld=ours if env_file == dotenv else set())
    settings._sources = (file.resolve(), *env_files, dotenv)
    settings._file, settings._has_file, settings._proxies = file, os.path.lexists(file), proxies
    settings.tell_paths()
    keep_secrets(settings.model_dump())
    return settings


def _add_env_file(server: McpServer, file: Path, withheld: set[str]) -> None:
    try:
        for name, value in read_dotenv(file).items():
            if name not in withheld and not name.startswith(pasted.INPUT):
                server.env.setdefault(name, value)
    except OperatorError as why:
        server._problem = f"its `envFile` cannot be used: {why}"


def _proxy(name: str, value: str) -> str:
    value = re.sub(r"^socks://", "socks5://", value)  # as desktops write it
    if name.lower() != "no_proxy" and not re.match(r"(https?|socks5h?)://|[^/]+/?$", value):
        raise OperatorError(f"write {name} as http://host:port or socks5://host:port")
    return value
