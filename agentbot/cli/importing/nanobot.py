"""Reads a home of nanobot."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from agentbot.cli.importing.source import (
    Job,
    Json,
    Named,
    Note,
    Source,
    Unusable,
    dig,
    find_workspace,
    five_fields,
    listed,
    mapping,
    moment,
    read_config,
    text_of,
)
from agentbot.store.paths import is_there

_OWN_SURFACES = (None, "", "cli", "websocket", "webui", "api")


def is_home(folder: Path) -> bool:
    sections = {"agents", "channels", "providers", "tools"}
    return (folder / "config.json").is_file() and not sections.isdisjoint(read_config(folder / "config.json"))


def read(home: Path) -> Source:
    config = read_config(home / "config.json")
    defaults = dig(config, "agents", "defaults")
    workspace = find_workspace(home, dig(defaults, "workspace"))
    source = Source("a home of nanobot", home, workspace, [workspace / "skills"])
    source.zone = "" if dig(defaults, "timezoneMode") == "auto" else str(dig(defaults, "timezone") or "")
    source.unwanted_skills = dict.fromkeys(map(str, listed(dig(defaults, "disabledSkills"))), "it is turned off")
    for platform, channel in mapping(config.get("channels")).items():
        if dig(channel, "enabled"):
            source.add_people(platform, [str(entry).partition("|")[0] for entry in listed(dig(channel, "allowFrom"))])
    for platform, approved in mapping(dig(source.load(home / "pairing.json"), "approved")).items():
        source.add_people(platform, [str(entry).partition("|")[0] for entry in listed(approved)])
    for name, server in mapping(dig(config, "tools", "mcpServers")).items():
        source.servers[name] = mapping(server)
        if dig(server, "enabledTools") not in (None, ["*"]):
            source.filtered_servers.add(name)
    heartbeat = dig(config, "gateway", "heartbeat")
    source.heartbeat_problem = "the heartbeat is turned off" if dig(heartbeat, "enabled") is False else ""
    if isinstance(interval := dig(heartbeat, "intervalS"), int):
        source.heartbeat_s = interval
    stored = source.load(workspace / "cron/jobs.json") or source.load(home / "cron/jobs.json")  # the older place
    source.add_jobs(listed(dig(stored, "jobs")), _jobs)
    _read_journal(source)
    return source


def _jobs(record: Json) -> Iterator[Job]:
    schedule, payload = record["schedule"], record["payload"]
    if payload.get("kind") == "system_event":
        raise Unusable("it is nanobot's own upkeep")
    platform = dig(payload, "originChannel") or dig(payload, "channel")
    origin, chat = dig(payload, "originMetadata") or dig(payload, "channelMeta"), None
    if platform not in _OWN_SURFACES:
        topic = dig(origin, "messageThreadId") if dig(origin, "isForum") else None
        chat = Named(platform, str(dig(payload, "originChatId") or payload["to"]) + (f":{topic}" if topic else ""))
    kind = schedule["kind"]
    yield Job(
        str(record["id"]),
        str(record.get("name") or record["id"]),
        payload["message"],
        cron=five_fields(schedule["expr"], seconds_at=5) if kind == "cron" else "",
        every_s=int(dig(schedule, "everyMs")) // 1000 if kind == "every" else 0,
        at=int(dig(schedule, "atMs") or dig(record, "state", "nextRunAtMs") or 0) / 1000,
        zone=schedule.get("tz") or "",
        chat=chat,
        maker=str(dig(origin, "userId") or ""),
    )


def _read_journal(source: Source) -> None:
    """Its summaries of past talk become a note for each day."""
    file, days = source.workspace / "memory/history.jsonl", defaultdict[str, list[str]](list)
    try:
        if file.is_symlink():
            raise Unusable("it is a link")
        lines = text_of(file).split("\n") if is_there(file) else []
    except Unusable as why:
        source.left.append(f"memory/history.jsonl: {why}")
        return
    for number, line in enumerate(lines, 1):
        try:
            if line.strip() and (entry := json.loads(line))["content"]:
                moment(day := entry["timestamp"][:10], "")
                days[day].append(str(entry["content"]))
        except ValueError, LookupError, TypeError:
            source.left.append(f"memory/history.jsonl, line {number}: it is not an entry")
    for day, entries in days.items():
        source.notes.append(Note(f"memory/journal/{day}.md", "\n\n".join(entries), moment(f"{day} 12:00", "")))
