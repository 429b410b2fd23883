"""Small helpers for text that is stored, shown or sent to the model."""

import hashlib
import json
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

MASK = "[secret]"
EVENT = "[event]"  # starts what the daemon itself tells the model
SIGN_IN = "mcp-sign-in"  # in both the path and the `state` of the address at which a sign-in ends
_secrets: list[str] = []
_changing: dict[str, tuple[str, ...]] = {}
_WORD = re.compile(r"""[^\s"<>]+""")
_SIGN_IN_ANSWER = re.compile(r"(?<![a-z])(code|error)=")
_FRAME = re.compile(rf"(?<![^\n\r\x85\u2028\u2029])(?=[ \t]*(?:{re.escape(EVENT)}|\[\w{{3}} \d{{4}}-\d\d-\d\d ))")


def keep_secret(value: str) -> None:
    """Have `redact` hide this value from now on. A plain word or a very short one would garble ordinary text."""
    if len(value) >= (16 if value.isalpha() and value.islower() else 8) and value not in _secrets:
        _secrets.append(value)
        _secrets.sort(key=len, reverse=True)


def replace_secrets(holder: str, *values: str) -> None:
    """For secrets that are renewed, and would otherwise pile up."""
    old, _changing[holder] = _changing.get(holder, ()), values
    for value in values:
        keep_secret(value)
    for value in set(old).difference(values).intersection(_secrets):
        _secrets.remove(value)


def redact(text: str) -> str:
    if addresses := set(sign_in_addresses(text)):
        text = _WORD.sub(lambda word: MASK if word[0] in addresses else word[0], text)
    for secret in tuple(_secrets):  # another thread may change the list
        text = text.replace(secret, MASK)
    return text


def sign_in_addresses(text: str) -> list[str]:
    """Each with whatever stands next to it. They are known by their form, so old ones are found too."""
    words = _WORD.findall(text) if SIGN_IN in text else ()
    return [word for word in words if SIGN_IN in word and _SIGN_IN_ANSWER.search(unquote(word))]


def redact_slice(data: bytes, start: int, end: int) -> bytes:
    """`data[start:end]`, less any secret in `data` that is even partly inside it."""
    secrets = [re.escape(secret.encode(errors="replace")) for secret in _secrets]
    pieces = []
    for found in re.finditer(b"|".join(secrets), data) if secrets else ():
        if found.end() > start and found.start() < end:
            pieces += [data[start : found.start()], MASK.encode()]
            start = found.end()
    return b"".join([*pieces, data[start:end]])


def to_json(value: Any, default: Callable[[Any], Any] | None = None) -> str:
    """Compact JSON that is valid UTF-8 even if a string holds half a surrogate pair."""
    return (
        json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=default).encode(errors="replace").decode()
    )


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def quoted(text: str) -> str:
    """One line in quotes, which no content can break out of."""
    return re.sub("[\x85\u2028\u2029]", r"\\n", to_json(text))


def defuse(text: str) -> str:
    """Keep untrusted lines from passing for an event or for the header of a person's message."""
    return _FRAME.sub(r"\\", text)


def shorten(text: str, limit: int) -> str:
    line = " ".join(text[: limit * 4].split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def head_and_tail(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[… {len(text) - limit:,} characters left out …]\n{text[-(limit // 2) :]}"


def duration(seconds: float) -> str:
    whole = max(0, int(seconds))
    for size, unit, smaller, smaller_unit in ((86400, "d", 3600, "h"), (3600, "h", 60, "m"), (60, "m", 1, "s")):
        if whole >= size:
            return f"{whole // size}{unit} {whole % size // smaller}{smaller_unit}"
    return f"{whole}s"
