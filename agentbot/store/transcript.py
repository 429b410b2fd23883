"""What was said and what was run, as plain text that can be searched. Unlike history it is never summarised.

Text is cut into terms here, so both engines index the same ones and neither needs to know a language.
"""

import re
import time
import unicodedata
from typing import NamedTuple

from agentbot.core.content import Pointer
from agentbot.core.text import head_and_tail
from agentbot.store import workspaces
from agentbot.store.database import Tx
from agentbot.store.sql import listed

# Thai, Lao, Burmese, Khmer, kana, Han and Hangul: no space marks where a word ends.
_UNSPACED = (
    "\u0e01-\u0eff\u1000-\u109f\u1780-\u17d3\u3005\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3\U00020000-\U000323af"
)
_WORD = re.compile(rf"([{_UNSPACED}]+)|((?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+)")  # \w lacks Indic vowels
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u065f]")
_TERM_CHARS = 40
_PREFIX_CHARS = 4  # a word this long also finds those that start with it
_INDEXED_CHARS, _INDEXED_TERMS = 150_000, 40_000  # PostgreSQL takes 1 MB of terms for a row
_COLUMNS = "id, conversation, account, speaker, at, text, output"
_MOST_TAGS = 100  # more conversations than this are quicker to check line by line
NEWEST = 2**62

# Articles, conjunctions and prepositions that are written as part of the word. The article comes first.
_CLITICS = {
    re.compile("[\u0621-\u064a]{2,}"): ["ال", "وال", "بال", "فال", "كال", "لل", "ولل", "و", "ب", "ل"],
    re.compile("[\u05d0-\u05ea]{2,}"): ["ה", "ו", "ב", "ל", "מ", "ש", "כ", "וה", "שה", "מה", "וב", "ול", "שב"],
}


class Line(NamedTuple):
    id: int
    conversation: int
    account: str  # empty for the bot
    speaker: str
    at: float
    text: str
    output: str  # of a command: the pointer to its result


class Query(NamedTuple):
    terms: list[str]
    before: int = NEWEST  # a line's id
    since: float = 0
    until: float = NEWEST
    whole_words: bool = False


class Total(NamedTuple):
    lines: int
    last_at: float | None


def fold(text: str) -> str:
    """Without letter case and accents."""
    if text.isascii():
        return text.lower()
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", bare).replace("đ", "d").replace("ı", "i").replace("ł", "l")


def terms(text: str) -> list[str]:
    """Words; in an unspaced script, each pair of neighbours and each character."""
    found: list[str] = []
    for run, word in _WORD.findall(fold(text[:_INDEXED_CHARS])):
        found += [word[:_TERM_CHARS]] if word else [*(run[i : i + 2] for i in range(len(run) - 1)), *run]
    return list(dict.fromkeys(found))[:_INDEXED_TERMS]


def add(tx: Tx, conversation: int, account: str, speaker: str, at: float, text: str, output: str = "") -> None:
    """`account` is empty for the bot."""
    if text := _storable(text).strip():
        id = tx.value(
            "INSERT INTO transcript (conversation, account, speaker, at, text, output) VALUES (?, ?, ?, ?, ?, ?) "
            "RETURNING id",
            *(conversation, account, _storable(speaker), at, text, output),
        )
        value = "?" if tx.dialect == "sqlite" else "array_to_tsvector(string_to_array(?, ' '))"
        indexed = " ".join([_tag(conversation), *terms(text)])
        tx.run(f"INSERT INTO transcript_index (rowid, terms) VALUES (?, {value})", id, indexed)


def add_command(tx: Tx, conversation: int, command: str, output: Pointer) -> None:
    add(tx, conversation, "", "bot", time.time(), head_and_tail(command, 4000), str(output))


def read(tx: Tx, conversation: int, after: int = 0, limit: int = NEWEST) -> list[Line]:
    """What was said after that line, oldest first."""
    rows = tx.all(  # as in `latest`
        f"SELECT {_COLUMNS} FROM transcript WHERE conversation IN (?, -1) AND id > ? AND output = '' "
        "ORDER BY conversation, id LIMIT ?",
        *(conversation, after, limit),
    )
    return [Line(*row) for row in rows]


def latest(tx: Tx, conversation: int, until: int, limit: int) -> list[Line]:
    """What was said up to that line, newest first."""
    rows = tx.all(  # with `conversation = ?`, PostgreSQL may walk back through every other chat's lines
        f"SELECT {_COLUMNS} FROM transcript WHERE conversation IN (?, -1) AND id <= ? AND output = '' "
        "ORDER BY conversation DESC, id DESC LIMIT ?",
        *(conversation, until, limit),
    )
    return [Line(*row) for row in rows]


def after(tx: Tx, conversation: int, id: int, count: int) -> int:
    """The id of the line that many further on, or of the last."""
    rows = tx.all(
        "SELECT id FROM transcript WHERE conversation = ? AND id > ? ORDER BY id LIMIT ?", conversation, id, count
    )
    return int(rows[-1][0]) if rows else id


def by_recency(tx: Tx) -> list[int]:
    """All conversations, from the one with the newest line."""
    newest = "(SELECT id FROM transcript WHERE conversation = c.id ORDER BY id DESC LIMIT 1)"
    return [id for (id,) in tx.all(f"SELECT id FROM conversations c ORDER BY COALESCE({newest}, 0) DESC, id DESC")]


def totals(tx: Tx) -> dict[int, Total]:
    """For every conversation, by its id."""
    rows = tx.all(
        "SELECT c.id, COUNT(t.id), MAX(t.at) FROM conversations c "
        "LEFT JOIN transcript t ON t.conversation = c.id AND output = '' GROUP BY c.id ORDER BY c.id"
    )
    return {id: Total(lines, last_at) for id, lines, last_at in rows}


def remove(tx: Tx, conversation: int | None = None, account: str | None = None) -> int:
    """Forget the lines that match all that is given, and return their number."""
    given = {name: value for name, value in (("conversation", conversation), ("account", account)) if value is not None}
    if not given:
        raise ValueError("name a conversation or an account")
    return _remove(tx, " AND ".join(f"{name} = ?" for name in given), *given.values())


def clear(tx: Tx, workspace: str) -> int:
    return _remove(tx, _among(workspaces.conversations(tx, workspace)))


def count(tx: Tx, workspace: str) -> int:
    among = _among(workspaces.conversations(tx, workspace))
    return int(tx.value(f"SELECT COUNT(*) FROM transcript WHERE {among} AND output = ''"))


def search(tx: Tx, workspace: str, query: Query, limit: int) -> list[Line]:
    """The workspace's newest lines that have all the terms."""
    return search_among(tx, workspaces.conversations(tx, workspace), query, limit)


def search_among(tx: Tx, ids: list[int], query: Query, limit: int) -> list[Line]:
    if not ids:
        return []
    dated, dates = "at >= ? AND at < ?", (float(query.since), float(query.until))
    if not query.terms:
        sql = f"SELECT {_COLUMNS} FROM transcript WHERE {_among(ids)} AND id < ? AND {dated} ORDER BY id DESC LIMIT ?"
        return [Line(*row) for row in tx.all(sql, query.before, *dates, limit)]
    match, whole, start, both, either = {
        "sqlite": ("transcript_index MATCH ?", '"{}"', '"{}"*', " AND ", " OR "),
        "postgres": ("terms @@ CAST(? AS tsquery)", "'{}'", "'{}':*", " & ", " | "),
    }[tx.dialect]
    start = whole if query.whole_words else start
    choices = [
        [(start if len(term) >= _PREFIX_CHARS else whole).format(form) for form in _forms(term)] for term in query.terms
    ]
    if len(ids) <= _MOST_TAGS:
        choices.append([whole.format(_tag(id)) for id in ids])
    rows = tx.all(
        f"SELECT {_COLUMNS} FROM transcript WHERE id IN "
        f"(SELECT rowid FROM transcript_index WHERE {match} AND rowid < ? "
        f"AND (SELECT {dated} AND {_among(ids)} FROM transcript WHERE id = transcript_index.rowid) "
        "ORDER BY rowid DESC LIMIT ?) ORDER BY id DESC",
        *(both.join(f"({either.join(forms)})" for forms in choices), query.before, *dates, limit),
    )
    return [Line(*row) for row in rows]


def around(tx: Tx, workspace: str, id: int, count: int) -> list[Line]:
    """That line and its neighbours in its conversation, oldest first."""
    conversation = tx.value("SELECT conversation FROM transcript WHERE id = ?", id)
    if conversation not in workspaces.conversations(tx, workspace):
        return []
    sql = f"SELECT {_COLUMNS} FROM transcript WHERE conversation = ? AND id"
    earlier = tx.all(f"{sql} <= ? ORDER BY id DESC LIMIT ?", conversation, id, count + 1)
    return [Line(*row) for row in (*earlier[::-1], *tx.all(f"{sql} > ? ORDER BY id LIMIT ?", conversation, id, count))]


def _forms(term: str) -> list[str]:
    """An Arabic or Hebrew word, with and without what may be joined to its start."""
    for script, clitics in _CLITICS.items():
        if script.fullmatch(term):
            stems = {term, *([bare] if len(bare := term.removeprefix(clitics[0])) > 2 else [])}
            return [clitic + stem for stem in sorted(stems) for clitic in ("", *clitics)]
    return [term]


def _remove(tx: Tx, condition: str, *arguments: object) -> int:
    tx.run(f"DELETE FROM transcript_index WHERE rowid IN (SELECT id FROM transcript WHERE {condition})", *arguments)
    removed = tx.run(f"DELETE FROM transcript WHERE {condition}", *arguments)
    if removed and tx.dialect == "sqlite":  # or the words would stay in the file, only marked as deleted
        tx.run("INSERT INTO transcript_index (transcript_index) VALUES ('optimize')")
    return removed


def _among(conversations: list[int]) -> str:
    return f"conversation IN {listed(conversations)}"


def _tag(conversation: int) -> str:
    """A term that no text yields, with which the index itself skips other people's lines."""
    return f"§{conversation}"


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode().replace("\0", " ")
