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

from agentbot.config.settings import Section, Settings
from agentbot.errors import Fault
from agentbot.text import keep_secret, redact

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
_SECRET_NAME = re.compile(r"key|token|secret|passw|credential|auth(?!or_)|cookie|(^|_)pat$", re.IGNORECASE)
_FROM_ENVIRONMENT = {
    "ANTHROPIC_API_KEY": ("model", "api_key"),
    "ANTHROPIC_BASE_URL": ("model", "base_url"),
    "TELEGRAM_BOT_TOKEN": ("telegram", "token"),
    "DISCORD_BOT_TOKEN": ("discord", "token"),
    "AGENTBOT_DATA_DIR": ("data_dir",),
    "AGENTBOT_DATABASE_URL": ("database_url",),
}


def default_path() -> Path:
    """In the working folder if that has a config.yaml or a .env, else in the user's config folder."""
    if named := os.environ.get("AGENTBOT_CONFIG"):
        return Path(named)
    if Path("config.yaml").exists() or Path(".env").is_file():
        return Path("config.yaml")
    return platformdirs.user_config_path("agentbot") / "config.yaml"


def load(path: Path | None = None) -> Settings:
    """A file that was named must exist. The .env beside it fills in what the environment lacks."""
    file = (path or default_path()).expanduser().absolute()
    dotenv = file.with_name(".env")
    variables = (_read_dotenv(dotenv) if dotenv.is_file() else {}) | {k: v for k, v in os.environ.items() if v}
    for name, value in variables.items():
        if name.lower() in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
            os.environ[name] = value  # the HTTP libraries look nowhere else
    raw = _read_yaml(file) if path or file.exists() else {}
    try:
        settings = Settings.model_validate(
            _with_defaults(_expand(raw, variables), variables), context={"folder": file.parent}
        )
    except ValidationError as error:
        raise Fault(redact(f"{file}: {_explain(error)}")) from None
    settings._sources = (file.resolve(), dotenv.resolve())
    for secret in _secrets(settings.model_dump()):
        keep_secret(secret)
    return settings


def _read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise Fault(f"{file} is not UTF-8 text; save it again as UTF-8") from None
    except OSError as error:
        raise Fault(f"cannot read {file}: {error.strerror}; check the path, or run `agentbot init`") from None


def _read_dotenv(file: Path) -> dict[str, str]:
    found = {}
    for entry in parse_stream(io.StringIO(_read_text(file))):
        if entry.error or (entry.key and (entry.value is None or not re.fullmatch(r"[A-Za-z_][\w.]*", entry.key))):
            raise Fault(f"{file}, line {entry.original.line}: write it as NAME=value, and close any quotes")
        if entry.key and entry.value:
            found[entry.key.upper() if entry.key.upper() in _FROM_ENVIRONMENT else entry.key] = entry.value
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


def _read_yaml(file: Path) -> dict[str, Any]:
    try:
        raw = yaml.load(_read_text(file), _Loader)
    except yaml.MarkedYAMLError as error:  # its own text quotes the line, which may hold a token
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise Fault(f"{file}, line {line}: {error.problem}; check the indentation and quotes there") from None
    except yaml.YAMLError:
        raise Fault(f"{file} holds a control character; save it again as plain UTF-8 text") from None
    if not isinstance(raw, dict | None):
        raise Fault(f"{file} must hold `key: value` lines; see config.example.yaml")
    return raw or {}


def _expand(value: Any, variables: Mapping[str, str], where: tuple[str, ...] = ()) -> Any:
    """Replace ${NAME} in values, after parsing, so that a variable's content is never read as YAML."""

    def lookup(found: re.Match[str]) -> str:
        escaped, name, default = found.groups()
        if escaped:
            return found[0][1:]
        if name not in variables and default is None:
            raise Fault(f"{'.'.join(where)} needs the variable {name}; set it in the environment or in .env")
        if _SECRET_NAME.search(name):
            keep_secret(variables.get(name, ""))
        return variables.get(name, default)

    if where == ("jobs", "named", "command") or where[-1:] == ("input_schema",):
        return value  # ${NAME} in a command is the shell's
    if isinstance(value, dict):
        if where[-1:] == ("env",):
            value = {k: str(v).lower() if isinstance(v, bool) else v for k, v in value.items()}
        return {k: _expand(v, variables, (*where, str(k))) for k, v in value.items() if v is not None}
    if isinstance(value, list):
        return [_expand(item, variables, where) for item in value]
    return _VARIABLE.sub(lookup, value) if isinstance(value, str) else value


def _with_defaults(raw: dict[str, Any], variables: Mapping[str, str]) -> dict[str, Any]:
    for name, (*sections, key) in _FROM_ENVIRONMENT.items():
        if name in variables and isinstance(section := raw.setdefault(sections[0], {}) if sections else raw, dict):
            section.setdefault(key, variables[name])
    return raw


def _explain(error: ValidationError) -> str:
    first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")  # a typo explains the rest
    where = ".".join(str(step) for step in first["loc"] if step != "[key]")
    if first["type"] == "extra_forbidden":
        key = str(first["loc"][-1])
        close = difflib.get_close_matches(key.lower(), list(_keys(Section) - {key}), 1)
        return f"unknown key `{where}`; " + (f"did you mean `{close[0]}`?" if close else "see docs/config.md")
    if first["type"] == "missing":
        variable = next((name for name, at in _FROM_ENVIRONMENT.items() if at == first["loc"]), None)
        return f"`{where}` is missing; add it" + (f", or set {variable}" if variable else "")
    if first["type"] == "model_type":
        return f"`{where}` must hold indented `key: value` lines; see config.example.yaml"
    return f"`{where}`: {first['msg'].removeprefix('Value error, ')}"


def _keys(section: type[Section]) -> set[str]:
    own = {field.alias or name for name, field in section.model_fields.items()}
    return own.union(*map(_keys, section.__subclasses__()))


def _secrets(value: Any, name: str = "") -> Iterator[str]:
    if isinstance(value, SecretStr):
        yield from _secrets(value.get_secret_value(), "secret")
    elif isinstance(value, dict):
        for key, item in value.items():
            if key != "input_schema":
                yield from _secrets(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from _secrets(item, name)
    elif isinstance(value, str):
        if _SECRET_NAME.search(name):
            yield value.removeprefix("Bearer ")
        if password := re.search(r"://[^/:@]*:([^/@]+)@", value):
            yield from (password[1], unquote(password[1]))
