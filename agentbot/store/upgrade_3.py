"""Finds the conversations that /new ended in formats 1 and 2, which kept their segments but did not mark them.

It uses no type of the present release, which may change.
"""

import itertools
import json
import re

from agentbot.core.text import shorten, to_json
from agentbot.store.database import Tx

_SAID = re.compile(r'\[\w+ (\d{4}-\d\d-\d\d \d\d:\d\d)(?:"(?:[^"\\]|\\.)*"|[^"\]])*\] ?(.*)', re.DOTALL)
_CARRIED_OVER = ("[event] The earlier conversation was compacted", "[event] What was sent here has been removed")
_FROM = "FROM history own LEFT JOIN history first ON first.id = own.same_as WHERE own.segment = ?"
_MESSAGE = "COALESCE(first.message, own.message)"


def convert(tx: Tx) -> None:
    for conversation, stored in tx.all("SELECT conversation, state FROM agents WHERE agent = ''"):
        state, opening, chains = json.loads(stored), list[list[str]](), list[list[int]]()
        for (id,) in tx.all("SELECT id FROM segments WHERE conversation = ? AND agent = '' ORDER BY id", conversation):
            earlier, opening = opening, _texts(tx, id, "ORDER BY own.id LIMIT 2")
            if chains and _goes_on(tx, id, opening, earlier):
                chains[-1].append(id)
            elif opening:
                chains.append([id])
        for chain in chains:
            said = _said(_texts(tx, chain[0], "ORDER BY own.id LIMIT 20"))
            topic = shorten(" · ".join(filter(None, (found[2] for found in said))), 60)
            if state["segment"] in chain:
                sql = "UPDATE agents SET state = ? WHERE conversation = ? AND agent = ''"
                tx.run(sql, to_json(state | {"topic": topic}), conversation)
            else:
                _add_past(tx, conversation, chain[-1], topic, said)


def _add_past(tx: Tx, conversation: int, segment: int, topic: str, first_said: list[re.Match[str]]) -> None:
    said = first_said + _said(_texts(tx, segment, "ORDER BY own.id DESC LIMIT 20"))
    chars = int(tx.value(f"SELECT SUM(LENGTH({_MESSAGE})) {_FROM}", segment) or 0)
    tokens = min(chars // 4, 50_000)  # format 1 kept pictures in the text; the next response gives the true count
    state = {"segment": segment, "topic": topic, "tokens": tokens, "memory": "unknown"}
    body = to_json({"state": state, "date": max((found[1] for found in said), default="")})
    tx.run("INSERT INTO past_conversations (conversation, segment, body) VALUES (?, ?, ?)", conversation, segment, body)


def _goes_on(tx: Tx, segment: int, opening: list[list[str]], earlier: list[list[str]]) -> bool:
    """It then opens with a summary, or repeats or refers to earlier messages."""
    return bool(
        any(text.startswith(_CARRIED_OVER) for text in itertools.chain(*opening[:1]))
        or (opening and all(ours == theirs for ours, theirs in zip(opening, earlier, strict=False)))
        or tx.value("SELECT 1 FROM history WHERE segment = ? AND same_as IS NOT NULL LIMIT 1", segment)
    )


def _texts(tx: Tx, segment: int, which: str) -> list[list[str]]:
    """Of each message, without memory and without the notes that stand for a file or a call."""
    rows = tx.all(f"SELECT {_MESSAGE} {_FROM} {which}", segment)
    contents = (json.loads(message, strict=False)["content"] for (message,) in rows)
    texts = ([block["text"] for block in content if block["type"] == "text"] for content in contents)
    return [[text for text in each if not text.startswith(("[event] MEMORY.md", "("))] for each in texts]


def _said(texts: list[list[str]]) -> list[re.Match[str]]:
    """The time and the words of each message from a person."""
    found = (_SAID.match(text) for text in itertools.chain(*texts))
    return [each for each in found if each and "not addressed to you" not in each[0][: each.start(2)]]
