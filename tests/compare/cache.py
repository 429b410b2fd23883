"""What requests cost under the prompt cache, as the service documents it. A token counts as 4 characters."""

import hashlib
import json
from typing import NamedTuple

from tests.standins.claude import blocks

READ_PRICE = 0.1  # prices are in plain input tokens
LOOK_BACK, FEWEST_TOKENS = 20, 1024


class Lifetime(NamedTuple):
    seconds: int
    write_price: float


LIFETIMES = {"5m": Lifetime(300, 1.25), "1h": Lifetime(3600, 2)}


class Prefix(NamedTuple):
    """A prompt up to the end of one block."""

    digest: str
    tokens: float
    mark: dict | None


def prefixes(body):
    said = [block | {"role": each["role"]} for each in body["messages"] for block in blocks(each["content"])]
    prompt = [*body.get("tools", []), *blocks(body.get("system")), *said]
    digest, tokens = hashlib.sha256(body["model"].encode()), 0
    for number, block in enumerate(prompt, 1):
        content = {key: value for key, value in block.items() if key != "cache_control"}
        text = json.dumps(content, ensure_ascii=False, sort_keys=True)
        digest.update(text.encode())
        tokens += len(text) / 4
        automatic = body.get("cache_control") if number == len(prompt) else None
        yield Prefix(digest.hexdigest(), tokens, automatic or block.get("cache_control"))


class PromptCache:
    def __init__(self):
        self._lifetimes, self._used_at = {}, {}  # by digest

    def charge(self, body, now):
        """The price of this request's input."""
        prompt = list(prefixes(body))
        marked = [n for n, prefix in enumerate(prompt) if prefix.mark and prefix.tokens >= FEWEST_TOKENS]
        found = [each for n in marked for each in prompt[max(n - LOOK_BACK, 0) : n + 1] if self._holds(each, now)]
        covered = max((prefix.tokens for prefix in found), default=0)
        price = covered * READ_PRICE
        for prefix in (prompt[n] for n in marked if not self._holds(prompt[n], now)):
            self._lifetimes[prefix.digest] = lifetime = LIFETIMES[prefix.mark.get("ttl", "5m")]
            price += max(prefix.tokens - covered, 0) * lifetime.write_price
            covered = max(covered, prefix.tokens)
            found.append(prefix)
        self._used_at |= {prefix.digest: now for prefix in found}
        return price + prompt[-1].tokens - covered

    def _holds(self, prefix, now):
        return (
            prefix.digest in self._used_at
            and now - self._used_at[prefix.digest] < self._lifetimes[prefix.digest].seconds
        )
