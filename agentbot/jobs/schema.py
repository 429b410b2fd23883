"""Makes a JSON Schema from a config or a server fit for the model's API."""

import re
from collections.abc import Iterator
from typing import Any

from agentbot.core.text import shorten, to_json

MAX_SCHEMA_CHARS = 50_000
COMBINING = ("allOf", "anyOf", "oneOf", "$ref")

type Json = dict[str, Any]


def input_schema(schema: Json) -> Json:
    """Raises ValueError if the API would refuse it, and with it the whole request. Blocks."""
    import jsonschema

    if len(to_json(schema)) > MAX_SCHEMA_CHARS:
        raise ValueError(f"its schema is longer than {MAX_SCHEMA_CHARS:,} characters")
    schema = _modernise(schema)
    try:
        jsonschema.Draft202012Validator.check_schema(schema, format_checker=jsonschema.FormatChecker(()))
    except jsonschema.SchemaError as error:
        raise ValueError(f"its schema is not valid: {shorten(error.message, 200)}") from None
    # The API takes only a plain object at the top. Arguments are still checked against the original.
    properties: Json = {}
    for part in _parts(schema, schema, COMBINING, set()):
        for key, value in part.get("properties", {}).items():
            properties[key] = value if properties.get(key, value) == value else {"anyOf": [properties[key], value]}
    if odd := [key for key in properties if not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", key)]:
        raise ValueError(f"the API does not accept an argument called {shorten(odd[0], 80)!r}")
    kept = {key: value for key, value in schema.items() if key not in (*COMBINING, "not", "enum", "const")}
    if required := _required(schema, schema):
        kept["required"] = required
    choices = [_required(part, schema) for word in ("anyOf", "oneOf") for part in schema.get(word, ())]
    if choices and all(choices):
        either = " or ".join(dict.fromkeys(f"({', '.join(names)})" for names in choices))
        kept["description"] = f"{schema.get('description', '')} Give {either}.".lstrip()
    return kept | {"type": "object", "properties": properties}


def _parts(part: Any, root: Json, words: tuple[str, ...], seen: set[int]) -> Iterator[Json]:
    """A schema, and those that it takes in through these keywords."""
    if isinstance(part, dict) and id(part) not in seen:
        seen.add(id(part))
        yield part
        folder, _, name = part.get("$ref", "").removeprefix("#/").partition("/")
        target = root.get(folder, {}).get(name) if folder in ("$defs", "definitions") else None
        for inner in (inner for word in words for inner in ([target] if word == "$ref" else part.get(word, ()))):
            yield from _parts(inner, root, words, seen)


def _required(schema: Any, root: Json) -> list[str]:
    parts = _parts(schema, root, ("allOf", "$ref"), set())
    return list(dict.fromkeys(name for part in parts for name in part.get("required", ())))


def _modernise(schema: Any) -> Any:
    """Rewrite what older drafts of JSON Schema spell differently."""
    if isinstance(schema, list):
        return [_modernise(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    new: Json = {}
    for key, value in schema.items():
        if key in ("properties", "patternProperties", "$defs", "definitions") and isinstance(value, dict):
            new[key] = {name: _modernise(item) for name, item in value.items()}
        elif key in ("default", "const", "enum", "examples"):
            new[key] = value
        elif key in ("required", "exclusiveMinimum", "exclusiveMaximum") and isinstance(value, bool):
            continue
        elif key != "$schema" and value is not None:
            new["prefixItems" if key == "items" and isinstance(value, list) else key] = _modernise(value)
    return new
