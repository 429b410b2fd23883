"""Reads the config as YAML that holds no surprises, and names the line of a mistake."""

import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from agentbot.config import pasted
from agentbot.core.errors import OperatorError


def read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise OperatorError(f"{file} is not UTF-8 text; save it again as UTF-8") from None
    except OSError as error:
        raise OperatorError(f"cannot read {file}: {error.strerror}; check the path, or run `agentbot init`") from None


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


def odd_space(text: str) -> str:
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
        raise OperatorError(f"{file}, line {line}: {problem}{odd_space(text)}") from None
    except yaml.YAMLError:
        raise OperatorError(f"{file} holds a control character; save it again as plain UTF-8 text") from None
    if not isinstance(raw, dict | None):
        raise OperatorError(f"{file} must hold `key: value` lines; see config.example.yaml{odd_space(text)}")
    return raw or {}
