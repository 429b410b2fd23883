"""Finds the values in the config that must never be shown."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from pydantic import SecretStr

from agentbot.core.text import keep_secret

_SECRET_NAME = re.compile(r"key|token|secret|passw|credential|auth(?!or_)|cookie|(^|_)pat$", re.IGNORECASE)
_ABOUT_A_SECRET = re.compile(
    r"public|project_key|[_-](ur[il]|host|domain|file|path|dir|id|name|user|type)$", re.IGNORECASE
)
_NO_SECRET = re.compile(r"[A-Z]?[a-z]{1,15}|[A-Z]{1,15}|[~.]*(/[\w.-]+){2,}/?")  # a word or a path


def keep_secrets(value: Any, name: str = "") -> None:
    """Have `redact` hide the secrets in a value that goes by this name."""
    for secret in _secrets(value, name):
        keep_secret(secret)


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
