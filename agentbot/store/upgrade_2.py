"""Rewrites format 1's JSON and marks for format 2. It uses no type of the present release, which may change."""

import hashlib
import json
import re
from typing import Any

from agentbot.core.text import to_json
from agentbot.store.database import Tx
from agentbot.store.sql import listed

type Json = dict[str, Any]
_GUEST = 1  # the least rank that is served, since format 1 did not keep ranks


def convert(tx: Tx) -> None:
    origins = _convert_agents(tx)
    _convert_heads(tx)
    _convert_jobs(tx, origins)
    _convert_inbox(tx, origins)
    tx.run("UPDATE jobs SET agent = 'nobody' WHERE agent = 'client'")  # the job server's
    for id, stored in tx.all("SELECT id, body FROM outbox"):
        body = json.loads(stored)
        body["buttons"] = [{"label": label, "data": data} for label, data in body["buttons"]]
        body["kind"] = "answer"  # it may be, and is then not to be dropped
        tx.run("UPDATE outbox SET body = ? WHERE id = ?", to_json(body), id)
    for conversation, stored in tx.all("SELECT conversation, body FROM schedules"):
        if (body := json.loads(stored)).get("by_role"):
            _presume_role(tx, conversation, body["account"])
    moved = ("workspace", "zone", "mcp", "callback", "report", "cut", "failure", "paused", "question")
    tx.run(f"DELETE FROM marks WHERE scope IN {listed(moved)}", *moved)


def _mark(tx: Tx, scope: str, name: str) -> str:
    return str(tx.value("SELECT value FROM marks WHERE scope = ? AND name = ?", scope, name) or "")


def _presume_role(tx: Tx, conversation: int, account: str) -> None:
    """Format 1 did not record whom a role admitted. The platform is asked before their work goes on."""
    if tx.value("SELECT space FROM conversations WHERE id = ?", conversation):
        tx.run("INSERT INTO role_holders VALUES (?, ?) ON CONFLICT DO NOTHING", conversation, account)


def _convert_agents(tx: Tx) -> dict[tuple[int, str], Json]:
    """Returns each agent's origin: whoever spoke last, which is all that format 1 knew."""
    origins = {}
    for conversation, agent, stored in tx.all("SELECT conversation, agent, state FROM agents"):
        state = json.loads(stored)
        account, asked_at, scheduled = state.pop("asked_by"), state.pop("asked_at"), state.pop("scheduled")
        origins[conversation, agent] = state["origin"] = {
            "account": account or None,
            "rank": _GUEST,
            "sent_at": None if scheduled or agent else asked_at,  # those are by the daemon's clock
            "scheduled": scheduled,
        }
        if account:
            _presume_role(tx, conversation, account)
        if agent:
            state["ending"] = _convert_report(tx, agent)
        elif state["mid_turn"]:
            state["owed"] = {"replies": int(not scheduled)}
        elif _is_unanswered(tx, state["segment"]):
            state["ending"] = "paused"  # it may be, and then a Continue button must still work
        sql = "UPDATE agents SET state = ?, segment = ? WHERE conversation = ? AND agent = ?"
        tx.run(sql, to_json(state), state["segment"], conversation, agent)
    return origins


def _convert_heads(tx: Tx) -> None:
    for (id,) in tx.all("SELECT id FROM segments"):
        head = tx.value("SELECT head FROM segments WHERE id = ?", id)
        digest = hashlib.sha256(head.encode()).hexdigest()
        tx.run("INSERT INTO heads VALUES (?, ?) ON CONFLICT DO NOTHING", digest, head)
        tx.run("UPDATE segments SET head = ? WHERE id = ?", digest, id)


def _is_unanswered(tx: Tx, segment: int) -> bool:
    sql = "SELECT SUBSTR(message, 1, 14) FROM history WHERE segment = ? ORDER BY id DESC LIMIT 1"
    return bool(tx.value(sql, segment) == '{"role":"user"')


def _convert_report(tx: Tx, job: str) -> str:
    """Returns how the sub-agent's last turn ended."""
    failure = _mark(tx, "failure", job)
    if tx.value("SELECT 1 FROM jobs WHERE uid = ? AND ended_at IS NULL", job):
        is_cut = int(bool(_mark(tx, "cut", job)))
        tx.run("INSERT INTO reports VALUES (?, ?, ?, ?)", job, _mark(tx, "report", job), is_cut, failure)
    return "failed" if failure else "paused" if _mark(tx, "paused", job) else "answered"


def _convert_jobs(tx: Tx, origins: dict[tuple[int, str], Json]) -> None:
    for uid, conversation, agent, summary in tx.all("SELECT uid, conversation, agent, summary FROM jobs"):
        origin = origins.get((conversation, agent), {}) | {"sent_at": None}
        code = int(found[1]) if (found := re.match(r"exit code (\d{1,9})\b", summary)) else None
        tx.run("UPDATE jobs SET origin = ?, exit_code = ? WHERE uid = ?", to_json(origin), code, uid)


def _convert_inbox(tx: Tx, origins: dict[tuple[int, str], Json]) -> None:
    rows = tx.all("SELECT id, conversation, agent, kind, body FROM inbox WHERE done = 0")
    for id, conversation, agent, kind, stored in rows:
        body = json.loads(stored)
        if body.get("account"):
            _presume_role(tx, conversation, body["account"])
        if kind == "press" and body["name"] == "cap":
            waive = "UPDATE spend SET usd_waived = usd, tokens_waived = unpriced_tokens WHERE person = ?"
            tx.run(waive, body["argument"])
        kind, body = _trigger(kind, body, origins.get((conversation, agent), {}))
        tx.run("UPDATE inbox SET kind = ?, body = ? WHERE id = ?", kind, to_json(body), id)


def _trigger(kind: str, body: Json, origin: Json) -> tuple[str, Json]:
    if kind == "schedule":
        head, _, text = body["text"].partition(", do this now: ")
        late = found[1] if (found := re.search(r"\(late: it was due (.*)\)", head)) else ""
        theirs = {"account": body["account"], "rank": _GUEST, "scheduled": True}
        return "check_due", {"schedule": body["schedule"], "text": json.loads(text), "late": late, "origin": theirs}
    if kind == "press" and body["name"] == "cap":
        return "cap_lifted", {}
    if kind == "press" and body["name"] in ("approve", "choose"):  # a restart closed it
        reply_to = {"platform": body["channel"], "chat": body["chat"]}
        return "decision", {"question": "", "answer": "", "sender": body["sender"], "reply_to": reply_to}
    if kind != "event":
        return kind, body
    if "job" in body:
        tool, summary = re.findall(r" tool=(\S+) status=\w+\nsummary: (.*)\ndetails: ", body["text"], re.DOTALL)[0]
        fields = {"job": body["job"], "tool": tool, "label": tool, "state": body["state"], "summary": summary}
        return "job_ended", fields | {"origin": origin | {"sent_at": None}}
    if "task" in body:
        return "task", {"text": body["text"], "origin": {"account": body["account"] or None, "rank": _GUEST}}
    if "schedule" in body:
        return "schedule_spoke", {"schedule": body["schedule"], "text": body["text"].removeprefix("[event] ")}
    return "cap_lifted", {}
