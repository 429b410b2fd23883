"""MCP servers. Their lines are added to the config, and whatever may be a key goes to the .env beside it."""

import os
import re
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from agentbot.cli.importing.plan import Plan, Step
from agentbot.cli.importing.source import Json, Source, Unusable, dig, listed, mapping
from agentbot.config import load
from agentbot.config.mcp import McpServer
from agentbot.config.syntax import parse
from agentbot.core.errors import OperatorError
from agentbot.core.text import keep_secret, to_json
from agentbot.sandbox.boundary import Boundary

_REFERENCE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w*)\}")
_KEY_WORD = re.compile(r"(?i)key|token|secret|passw|auth|bearer")
_KEY_LIKE = re.compile(r"://[^/]*@|://.*\?|(?=[\w-]*\d)[\w-]{20}")
_CARRIED = re.compile(
    "command|args|env|cwd|workingDirectory|url|headers|type|transport|o?auth|enabled|disabled"
    "|enabled_?[tT]ools|tools|toolFilter"
)
_SECTION = re.compile(r"""(?m)^(?:\ufeff?["']?mcpServers["']?|[ \t{]*"mcpServers")[ \t]*:(\s*\{|.*\n?)""")


def plan_servers(plan: Plan, source: Source, config: Path) -> None:
    ours = load.read_variables(config)
    for name, theirs in source.servers.items():
        title = f"MCP server {name!r}"
        if name in plan.settings.mcp_servers:
            plan.present.append(f"{title}, or another of that name")
            continue
        try:
            keys = _Keys(name, source.variables, ours)
            entry = _entry(theirs, keys)
            remarks = ["it is turned off, as it was"] if entry.get("disabled") else []
            if keys.lacking:
                entry["disabled"] = True
                remarks.append(f"it is turned off until you set {', '.join(keys.lacking)} and remove `disabled`")
            if name in source.filtered_servers:
                entry["approval"] = True
                remarks.append("only some of its tools were allowed, so each call asks you first")
            _with_server(_text(config), config, name, entry)
        except Unusable as why:
            plan.left.append(f"{title}: {why}")
            continue
        if dropped := [key for key, value in theirs.items() if value and not _CARRIED.fullmatch(key)]:
            remarks.append(f"without its {', '.join(map(repr, dropped))}")
        if "command" in entry:
            remarks.append("it runs a program on this machine")
        if keys.new:
            remarks.append(f"its keys go to {config.with_name('.env')}")
        ours |= keys.new
        step = partial(_add, config, name, entry, keys.new)
        plan.steps.append(Step("; ".join([f"{title}: added to {config}", *remarks]), step))


class _Keys:
    """Moves one server's values out of its entry, into variables."""

    def __init__(self, server: str, theirs: dict[str, str], ours: dict[str, str]) -> None:
        self._server, self._theirs, self._ours = server, theirs, ours
        self.new: dict[str, str] = {}
        self.lacking: list[str] = []

    def hide(self, value: Any, label: str) -> str:
        if isinstance(value, dict):  # OpenClaw's reference to a secret
            if value.get("source") != "env":
                raise Unusable("it takes a key from a file or a program; add it to the config by hand")
            value = f"${{{value.get('id')}}}"
        text = str(value).lower() if isinstance(value, bool) else str(value)
        if not _REFERENCE.search(text):
            return self._variable(text, label) if text else ""
        parts = _REFERENCE.split(text)  # a key may stand beside a reference
        parts[::2] = [self._variable(part, label) if _KEY_LIKE.search(part) else part for part in parts[::2]]
        parts[1::2] = map(self._referred, parts[1::2])
        return "".join(parts)

    def plain(self, value: Any, label: str, after: Any = "") -> str:
        """An argument or an address stays readable, unless it looks like a key or follows an option for one."""
        text = str(value)
        is_named = (str(after).startswith("-") and _KEY_WORD.search(str(after))) or (
            re.search("[=:]", text) and _KEY_WORD.search(re.split("[=:]", text)[0])
        )
        return self.hide(value, f"{label}_SECRET") if is_named or _KEY_LIKE.search(text) or "${" in text else text

    def _referred(self, name: str) -> str:
        """A value from this shell is saved too: the daemon may run without it, and would then not start."""
        if value := self._theirs.get(name) or self._ours.get(name):
            return self._variable(value, name)
        self.lacking.append(name)
        return f"${{{name}}}"

    def _variable(self, value: str, label: str) -> str:
        name = re.sub(r"\W", "_", f"MCP_{self._server}_{label}", flags=re.ASCII).upper()
        while (self._ours | self.new).get(name, value) != value:
            name = f"MCP2{name[3:]}"
        if name not in self._ours:
            self.new[name] = value
        if _KEY_WORD.search(label):
            keep_secret(value)
        return f"${{{name}}}"


def _entry(theirs: Json, keys: _Keys) -> Json:
    args, oauth = theirs.get("args") or [], theirs.get("oauth")
    if not (isinstance(args, list) and (theirs.get("command") or theirs.get("url"))):
        raise Unusable("it has neither a command with a list of arguments nor an address")
    secret = dig(oauth, "clientSecret")
    signing_in = {
        "client_id": (id := dig(oauth, "clientId")) and keys.hide(id, "CLIENT_ID"),
        "client_secret": secret and keys.hide(secret, "CLIENT_SECRET"),
        "scopes": listed(dig(oauth, "scope")),
    }
    entry: Json = {
        **{key: keys.plain(theirs[key], key) for key in ("command", "cwd", "url") if theirs.get(key)},
        "args": [keys.plain(arg, f"ARG{at + 1}", args[at - 1] if at else "") for at, arg in enumerate(args)],
        **{
            part: {key: keys.hide(value, key) for key, value in mapping(theirs.get(part)).items() if value is not None}
            for part in ("env", "headers")
        },
        "type": "sse" if "sse" in (theirs.get("type"), theirs.get("transport")) else None,
        "oauth": {key: value for key, value in signing_in.items() if value},
        "disabled": theirs.get("enabled") is False or theirs.get("disabled") is True,
    }
    try:
        McpServer.model_validate(entry := {key: value for key, value in entry.items() if value})
    except ValidationError as error:
        raise Unusable(f"its settings are not valid: {error.errors()[0]['msg']}") from None
    return entry


def _with_server(text: str, config: Path, name: str, entry: Json) -> str:
    """The config with lines added and none changed. Reading it again shows that nothing else has a new meaning."""
    found = _SECTION.search(text)
    if found and found[1].endswith("{"):
        at, lines = found.end(), f" {to_json(name)}: {to_json(entry)},"
    else:
        at = found.end() if found else len(text)
        first = re.search(r"(?m)^( *)[^\s#]", text[at:])
        indent = first[1] if first and first[1] else "  "
        block = yaml.safe_dump({name: entry}, sort_keys=False, allow_unicode=True, width=2**20)
        lines = "\n" if text and not text[:at].endswith("\n") else ""
        lines += "" if found else "mcpServers:\n"
        lines += "".join(indent + line for line in block.splitlines(keepends=True))
    new = text[:at] + (lines.replace("\n", "\r\n") if "\r\n" in text else lines) + text[at:]
    try:
        before, after = (parse(each.removeprefix("\ufeff").replace("\r\n", "\n"), config) for each in (text, new))
    except OperatorError:
        before = after = {}
    if after != before | {"mcpServers": mapping(before.get("mcpServers")) | {name: entry}}:
        raise Unusable(f"{config} has no place for it; give that a line `mcpServers:`, and run this again")
    return new


def _add(config: Path, name: str, entry: Json, variables: dict[str, str]) -> None:
    """The variables come first, since a config that lacks one does not load."""
    config.parent.mkdir(parents=True, exist_ok=True)
    if variables:
        dotenv = config.with_name(".env")
        escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"})
        lines = "".join(f'{key}="{value.translate(escapes)}"\n' for key, value in variables.items())
        gap = "" if _text(dotenv)[-1:] in ("", "\n") else "\n"
        with open(dotenv, "a", encoding="utf-8", opener=partial(os.open, mode=0o600)) as file:
            os.fchmod(file.fileno(), os.fstat(file.fileno()).st_mode & 0o770)
            file.write(gap + lines)
    real = config.resolve()
    Boundary(real.parent).replace(real.name, _with_server(_text(config), config, name, entry).encode())


def _text(file: Path) -> str:
    return file.read_bytes().decode() if file.exists() else ""
