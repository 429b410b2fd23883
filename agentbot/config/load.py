"""Reads config.yaml, .env and the environment into Settings, or says in one line what is wrong."""

import difflib
import io
import os
import re
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import platformdirs
import yaml
from dotenv.parser import parse_stream
from pydantic import SecretStr, ValidationError

from agentbot.config import pasted
from agentbot.config.mcp import McpServer
from agentbot.config.providers import ANTHROPIC_URL, KNOWN
from agentbot.config.settings import Settings, all_fields
from agentbot.core.errors import OperatorError
from agentbot.core.text import keep_secret, redact
from channels.registry import setups

_VARIABLE = re.compile(r"\$(\$?)\{(?:env:)?([A-Za-z_]\w*)(?::-([^}]*))?\}")
_SECRET_NAME = re.compile(r"key|token|secret|passw|credential|auth(?!or_)|cookie|(^|_)pat$", re.IGNORECASE)
_ABOUT_A_SECRET = re.compile(
    r"public|project_key|[_-](ur[il]|host|domain|file|path|dir|id|name|user|type)$", re.IGNORECASE
)
_NO_SECRET = re.compile(r"[A-Z]?[a-z]{1,15}|[A-Z]{1,15}|[~.]*(/[\w.-]+){2,}/?")  # a word or a path
_FROM_ENVIRONMENT = {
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
_OUR_VARIABLES = {*_FROM_ENVIRONMENT, "AGENTBOT_JOBS_TOKEN", *(known.key_variable for known in KNOWN.values())}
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
    return (_read_dotenv(dotenv) if os.path.isfile(dotenv) else {}) | inherited


def load(path: Path | None = None) -> Settings:
    """A file that was named must exist."""
    file = locate(path)
    if path or os.environ.get("AGENTBOT_CONFIG"):
        _read_text(file)
    return build(file, read_variables(file))


def load_again(running: Settings) -> Settings:
    """From the same files, with no effect on this process. A config that has vanished is no empty one."""
    if not (file := running._file):
        raise OperatorError("it was started with no config")
    if running._has_file:
        _read_text(file)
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
    text = _read_text(file) if os.path.lexists(file) else ""
    variables = pasted.editor_variables(file.parent) | dict(variables)
    problems = pasted.gather_servers(raw := parse(text, file), variables)
    raw = _with_defaults(_expand(raw, variables), variables)
    try:
        settings = Settings.model_validate(raw, context={"folder": file.parent})
    except ValidationError as error:
        raise OperatorError(redact(f"{file}: {_explain(error)}{_odd_space(text)}")) from None
    dotenv, env_files = file.with_name(".env").resolve(), []
    for name, server in zip(raw.get("mcpServers", ()), settings.mcp_servers.values(), strict=True):
        server._problem = problems.get(name, "")
        if named := raw["mcpServers"][name].get("envFile"):
            env_files.append(env_file := Path(os.path.realpath(file.parent / os.path.expanduser(str(named)))))
            # The bot's own .env is often the one named, and a key must go only to the service that it is for.
            ours = {*_OUR_VARIABLES, *(found[2] for found in _VARIABLE.finditer(text))}
            _add_env_file(server, env_file, withheld=ours if env_file == dotenv else set())
    settings._sources = (file.resolve(), *env_files, dotenv)
    settings._file, settings._has_file, settings._proxies = file, os.path.lexists(file), proxies
    settings.tell_private_paths()
    for secret in _secrets(settings.model_dump()):
        keep_secret(secret)
    return settings


def _add_env_file(server: McpServer, file: Path, withheld: set[str]) -> None:
    try:
        for name, value in _read_dotenv(file).items():
            if name not in withheld and not name.startswith(pasted.INPUT):
                server.env.setdefault(name, value)
    except OperatorError as why:
        server._problem = f"its `envFile` cannot be used: {why}"


def _proxy(name: str, value: str) -> str:
    value = re.sub(r"^socks://", "socks5://", value)  # as desktops write it
    if name.lower() != "no_proxy" and not re.match(r"(https?|socks5h?)://|[^/]+/?$", value):
        raise OperatorError(f"write {name} as http://host:port or socks5://host:port")
    return value


def _read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise OperatorError(f"{file} is not UTF-8 text; save it again as UTF-8") from None
    except OSError as error:
        raise OperatorError(f"cannot read {file}: {error.strerror}; check the path, or run `agentbot init`") from None


def _read_dotenv(file: Path) -> dict[str, str]:
    found = {}
    for entry in parse_stream(io.StringIO(_read_text(file))):
        if entry.error or (entry.key and (entry.value is None or not re.fullmatch(r"[A-Za-z_][\w.]*", entry.key))):
            line = entry.original.line + re.split(r"\S", entry.original.string)[0].count("\n")  # past blank lines
            raise OperatorError(f"{file}, line {line}: write it as NAME=value, and close any quotes")
        if entry.key and entry.value:
            found[entry.key.upper() if entry.key.upper() in _OUR_VARIABLES else entry.key] = entry.value
    return found


class _Loader(yaml.SafeLoader):
    """Keeps scalars as written, so that `no`, `007` and `19:30` are not reread, and refuses a key given twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"`{key.value}` is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


_Loader.yaml_implicit_resolvers = {}
for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"-?(0|[1-9][0-9]*)",
    "float": r"-?(0|[1-9][0-9]*)\.([0-9]*[1-9]|0)",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(rf"(?:{_pattern})\Z"), None)


def _odd_space(text: str) -> str:
    """Text that was copied from a web page looks right and is not."""
    before, found, _ = text.partition("\xa0")
    return f". Line {len(before.split(chr(10)))} has a no-break space; type a plain one" if found else ""


def parse(text: str, file: Path) -> dict[str, Any]:
    try:
        raw = yaml.load(text := pasted.as_yaml(text), _Loader)
    except yaml.MarkedYAMLError as error:  # its own text quotes the line, which may hold a token
        line, at = (mark.line + 1, mark.index) if (mark := error.problem_mark) else (1, 0)
        problem = f"{error.problem}; check the indentation and quotes there"
        if text[at - 1 : at + 1] == "${":
            problem = 'inside [...] or {...} a variable needs quotes; write "${NAME}"'
        elif text[at : at + 1] == "\t":
            problem = "YAML allows no tab here; use spaces"
        elif error.context_mark and error.context_mark.line + 1 < line and "block" not in str(error.context):
            problem += f", and from line {error.context_mark.line + 1} on"
        raise OperatorError(f"{file}, line {line}: {problem}{_odd_space(text)}") from None
    except yaml.YAMLError:
        raise OperatorError(f"{file} holds a control character; save it again as plain UTF-8 text") from None
    if not isinstance(raw, dict | None):
        raise OperatorError(f"{file} must hold `key: value` lines; see config.example.yaml{_odd_space(text)}")
    return raw or {}


def _expand(value: Any, variables: Mapping[str, str], where: tuple[str, ...] = ()) -> Any:
    """Replace ${NAME} in values, after parsing, so that a variable's content is never read as YAML."""

    def lookup(found: re.Match[str]) -> str:
        escaped, name, default = found.groups()
        if escaped:
            return found[0][1:]
        if name not in variables and default is None:
            raise OperatorError(f"{'.'.join(where)} needs the variable {name}; set it in the environment or in .env")
        for secret in _secrets(variables.get(name, ""), name):
            keep_secret(secret)
        return variables.get(name, default)

    if where == ("jobs", "named", "command") or where[-1:] == ("input_schema",):
        return value  # ${NAME} in a command is the shell's
    if isinstance(value, dict):
        if where[:-1] == ("mcpServers",) and (value.get("disabled") is True or value.get("enabled") is False):
            return {"disabled": True}  # its variables need not be set
        if where[-1:] == ("env",):
            value = {k: str(v).lower() if isinstance(v, bool) else v for k, v in value.items()}
        return {k: _expand(v, variables, (*where, str(k))) for k, v in value.items() if v is not None}
    if isinstance(value, list):
        return [_expand(item, variables, where) for item in value]
    return _VARIABLE.sub(lookup, value) if isinstance(value, str) else value


def _with_defaults(raw: dict[str, Any], variables: Mapping[str, str]) -> dict[str, Any]:
    """A key's variable serves its own service alone. ANTHROPIC_BASE_URL says where that is, as in Anthropic's tools."""
    _add_provider_keys(raw, variables)
    if not _is_at(raw.get("model", {}), ANTHROPIC_URL, variables.get("ANTHROPIC_BASE_URL", ANTHROPIC_URL)):
        variables = {name: value for name, value in variables.items() if name != "ANTHROPIC_API_KEY"}
    for name, (*sections, key) in _FROM_ENVIRONMENT.items():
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


def _explain(error: ValidationError) -> str:
    first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")  # a typo explains the rest
    where = ".".join(str(step) for step in first["loc"] if step != "[key]")
    variable = next((name for name, at in _FROM_ENVIRONMENT.items() if at == first["loc"]), None)
    match first["type"]:
        case "extra_forbidden":
            return f"unknown key `{where}`; {_suggest([str(step) for step in first['loc']])}"
        case "missing":
            return f"`{where}` is missing; add it" + (f", or set {variable}" if variable else "")
        case "model_type" | "dict_type":
            return f"`{where}` must hold indented `key: value` lines; see config.example.yaml"
        case "list_type":
            return f"`{where}` must be a list; write it as [first, second], or start each entry with a dash"
    return f"`{where}`{f' (or {variable})' if variable else ''}: {first['msg'].removeprefix('Value error, ')}"


def _suggest(steps: list[str]) -> str:
    """A like key in the same section, or else the section that has this very key."""
    *parents, key = steps
    known = [name.rpartition(".") for name, _ in all_fields()]
    here = ".".join(parents)
    beside = [own for at, _, own in known if re.fullmatch(re.sub(r"<\w+>", "[^.]+", at), here)]
    homes = [f"under `{at}`" if at else "at the top level" for at, _, own in known if own == key]
    if close := difflib.get_close_matches(key.lower(), beside, 1, 0.8 if homes else 0.6):
        return f"did you mean `{close[0]}`?"
    return f"it belongs {' or '.join(homes[:3])}, so check the indentation" if homes else "see docs/config.md"


def _secrets(value: Any, name: str = "") -> Iterator[str]:
    if isinstance(value, SecretStr):
        yield from (value.get_secret_value(), *_secrets(value.get_secret_value()))
    elif isinstance(value, dict):
        for key, item in value.items():
            is_field_of_post = name == "filter" and not key.startswith("header.")  # such as a hook's `issue.key`
            if key != "input_schema" and not is_field_of_post:
                yield from _secrets(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from _secrets(item, name)
    elif isinstance(value, str):
        if _SECRET_NAME.search(name) and not (_ABOUT_A_SECRET.search(name) or _NO_SECRET.fullmatch(value)):
            yield value.removeprefix("Bearer ")
        if password := re.search(r"://[^/:@]*:([^/@]+)@", value):
            yield from (password[1], unquote(password[1]))
