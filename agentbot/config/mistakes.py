"""Says in one line why the settings were refused, and how to mend that."""

import difflib
import re

from pydantic import ValidationError

from agentbot.config.settings import all_fields
from agentbot.config.variables import FROM_ENVIRONMENT


def explain(error: ValidationError) -> str:
    first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")  # a typo explains the rest
    where = ".".join(str(step) for step in first["loc"] if step != "[key]")
    variable = next((name for name, at in FROM_ENVIRONMENT.items() if at == first["loc"]), None)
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
