"""How variables get into the config: from a .env, through ${NAME}, and as the defaults of settings."""

import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream

from agentbot.config.providers import ANTHROPIC_URL, KNOWN
from agentbot.config.secrets import keep_secrets
from agentbot.config.syntax import read_text
from agentbot.core.errors import OperatorError
from channels.registry import setups

VARIABLE = re.compile(r"\$(\$?)\{(?:env:)?([A-Za-z_]\w*)(?::-([^}]*))?\}")
FROM_ENVIRONMENT = {
    "AGENTBOT_MODEL": ("model", "name"),
    "ANTHROPIC_API_KEY": ("model", "api_key"),
    "ANTHROPIC_WORKSPACE_ID": ("model", "workspace_id"),
    "ANTHROPIC_BASE_URL": ("model", "base_url"),
    **{setup.token_variable: (name, "token") for name, setup in setups().items()},
    **{needed.variable: (name, needed.key) for name, setup in setups().items() for needed in setup.also},
    "AGENTBOT_DATA_DIR": ("data_dir",),
    "AGENTBOT_DATABASE_URL": ("database_url",),
    "AGENTBOT_HTTP_HOST": ("http", "host"),
    "AGENTBOT_DASHBOARD_URL": ("http", "dashboard_url"),
}
OUR_VARIABLES = {*FROM_ENVIRONMENT, "AGENTBOT_JOBS_TOKEN", *(known.key_variable for known in KNOWN.values())}


def read_dotenv(file: Path) -> dict[str, str]:
    found = {}
    for entry in parse_stream(io.StringIO(read_text(file))):
        if entry.error or (entry.key and (entry.value is None or not re.fullmatch(r"[A-Za-z_][\w.]*", entry.key))):
            line = entry.original.line + re.split(r"\S", entry.original.string)[0].count("\n")  # past blank lines
            raise OperatorError(f"{file}, line {line}: write it as NAME=value, and close any quotes")
        if entry.key and entry.value:
            found[entry.key.upper() if entry.key.upper() in OUR_VARIABLES else entry.key] = entry.value
    return found


def expand(value: Any, variables: Mapping[str, str], where: tuple[str, ...] = ()) -> Any:
    """Replace ${NAME} in values, after parsing, so that a variable's content is never read as YAML."""

    def lookup(found: re.Match[str]) -> str:
        escaped, name, default = found.groups()
        if escaped:
            return found[0][1:]
        if name not in variables and default is None:
            raise OperatorError(f"{'.'.join(where)} needs the variable {name}; set it in the environment or in .env")
        keep_secrets(variables.get(name, ""), name)
        return variables.get(name, default)

    if where == ("jobs", "named", "command") or where[-1:] == ("input_schema",):
        return value  # ${NAME} in a command is the shell's
    if isinstance(value, dict):
        if where[:-1] == ("mcpServers",) and (value.get("disabled") is True or value.get("enabled") is False):
            return {"disabled": True}  # its variables need not be set
        if where[-1:] == ("env",):
            value = {k: str(v).lower() if isinstance(v, bool) else v for k, v in value.items()}
        return {k: expand(v, variables, (*where, str(k))) for k, v in value.items() if v is not None}
    if isinstance(value, list):
        return [expand(item, variables, where) for item in value]
    return VARIABLE.sub(lookup, value) if isinstance(value, str) else value


def with_defaults(raw: dict[str, Any], variables: Mapping[str, str]) -> dict[str, Any]:
    """A key's variable serves its own service alone. ANTHROPIC_BASE_URL says where that is, as in Anthropic's tools."""
    _add_provider_keys(raw, variables)
    if not _is_at(raw.get("model", {}), ANTHROPIC_URL, variables.get("ANTHROPIC_BASE_URL", ANTHROPIC_URL)):
        variables = {name: value for name, value in variables.items() if name != "ANTHROPIC_API_KEY"}
    for name, (*sections, key) in FROM_ENVIRONMENT.items():
        if name in variables and isinstance(section := raw.setdefault(sections[0], {}) if sections else raw, dict):
            section.setdefault(key, variables[name])
    return raw


def _add_provider_keys(raw: dict[str, Any], variables: Mapping[str, str]) -> None:
    if not isinstance(providers := raw.setdefault("providers", {}), dict):
        return
    for name, known in KNOWN.items():
        if not (key := variables.get(known.key_variable)) or (
            name == "anthropic" and "ANTHROPIC_BASE_URL" in variables
        ):
            continue
        entry = providers.setdefault(name, {}) if known.base_url else providers.get(name)  # a cloud needs an entry
        if (
            isinstance(entry, dict)
            and "access_key" not in entry
            and (not known.base_url or _is_at(entry, known.base_url))
        ):
            entry.setdefault("api_key", key)


def _is_at(section: Any, *urls: str) -> bool:
    """Whether the section names no other address."""
    url = section.get("base_url") if isinstance(section, dict) else None
    return url is None or str(url).rstrip("/") in [each.rstrip("/") for each in urls]
