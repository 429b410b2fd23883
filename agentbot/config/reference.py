"""The reference of the settings, made from their models, for docs/config.md and for the built-in skill."""

import json
from collections import defaultdict
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from agentbot.config.settings import all_fields

INTRODUCTION = """\
# Configuration

To change a setting, write it in `config.yaml` and send [`/reload`](reload.md). You can start from
[config.example.yaml](../config.example.yaml). If `ANTHROPIC_API_KEY` and a bot token are in the environment or in
`.env`, you need no config file at all.

## Where it is read from

agentbot uses the first of these that applies, with the `.env` beside it:

1. The file named by `--config` or `AGENTBOT_CONFIG`. It must exist.
2. `config.yaml` (or `config.yml`) in the working folder, if that folder has one or a `.env`.
3. `config.yaml` in the user's config folder: `~/.config/agentbot` on Linux,
   `~/Library/Application Support/agentbot` on macOS.

`agentbot doctor` names the files in use. Both are UTF-8. A relative path starts at the config's folder.
A syntax error, an unknown key or a missing variable stops start-up with one line that names it.

## Variables

A value in the config wins over the environment, and the environment wins over `.env`. An empty variable counts as
unset. Values in `.env` are taken as written, and commands never get them unless a grant passes them on.

| In a value | Becomes |
|---|---|
| `${NAME}` | The variable, which must be set. Inside `[...]` or `{...}`, put it in quotes. |
| `${NAME:-text}` | The variable, or `text` if it is not set. |
| `$${NAME}` | `${NAME}` itself. A named job's `command` and an `input_schema` need no such escape. |

The [proxy variables](hosting.md#behind-a-proxy) `HTTP_PROXY`, `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY` work from
`.env` too. `agentbot serve-jobs` reads its token from `AGENTBOT_JOBS_TOKEN`.

## Keys

`<n>` stands for an entry of a list, and `<name>` for a name that you choose. Ids may be numbers or strings. A key
that ends in `_s` is in seconds, and one that ends in `_mb` is in megabytes."""


def choices(annotation: object) -> list[str]:
    if get_origin(annotation) is Literal:
        return [f"`{value}`" for value in get_args(annotation)]
    return [choice for inner in get_args(annotation) for choice in choices(inner)]


def row(key: str, field: FieldInfo) -> str:
    unset = field.default_factory or field.default in (None, "", [], {})
    default = "required" if field.is_required() else "" if unset else f"`{json.dumps(field.default).strip(chr(34))}`"
    options = f" One of {', '.join(found)}." if (found := choices(field.annotation)) else ""
    return f"| `{key}` | {default} | {field.description}{options} |"


def text() -> str:
    tables = defaultdict(list)
    for name, field in all_fields():
        section, _, key = name.rpartition(".")
        if field.description:
            tables[section].append(row(key, field))
    lines = [INTRODUCTION]
    for section, rows in sorted(tables.items(), key=lambda table: bool(table[0])):
        title = f"`{section}`" if section else "Top level"
        lines += [f"\n### {title}\n\n| key | default | meaning |\n|---|---|---|", *rows]
    return "\n".join(lines)
