"""Reads a home of OpenClaw: newer ones keep schedules and pairings in SQLite, and older ones in JSON files."""

import contextlib
import json
import re
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from agentbot.cli.importing.source import (
    Job,
    Json,
    Named,
    Source,
    Unusable,
    dig,
    find_workspace,
    five_fields,
    listed,
    mapping,
    moment,
    read_config,
)
from agentbot.store.paths import is_there

_CONFIGS = ("openclaw.json", "clawdbot.json", "moltbot.json")  # it has had three names
_DATABASE = "state/openclaw.sqlite"
_PREFIXES = re.compile(r"^(?:(?:tg|telegram|discord|slack|matrix|user|group|channel|room):)+", re.IGNORECASE)
_SECONDS = {"s": 1, "m": 60, "": 60, "h": 3600, "d": 86400}


def is_home(folder: Path) -> bool:
    return any((folder / name).is_file() for name in (*_CONFIGS, _DATABASE))


def read(home: Path) -> Source:
    file = next((home / name for name in _CONFIGS if (home / name).is_file()), home / _CONFIGS[0])
    config = _included(read_config(file), home)
    agents = {str(dig(each, "id")): each for each in listed(dig(config, "agents", "list"))}
    agents |= mapping(dig(config, "agents", "entries"))
    main = min(agents, key=lambda id: (not dig(agents[id], "default"), id != "main"), default="main")
    agent = mapping(dig(config, "agents", "defaults")) | mapping(agents.pop(main, None))
    workspace = find_workspace(home, agent.get("workspace"))
    source = Source("a home of OpenClaw", home, workspace, [workspace / "skills", workspace / ".agents/skills"])
    source.skill_folders += [home / "skills", *(home / Path(str(each)).expanduser() for each in _extra_skills(config))]
    source.left += [f"agent {id!r}: only the default agent is brought over" for id in agents]
    source.zone = str(agent.get("userTimezone") or "")
    variables = mapping(config.get("env")) | mapping(dig(config, "env", "vars"))
    source.variables = {name: value for name, value in variables.items() if isinstance(value, str)}
    source.load_variables()
    for name, skill in mapping(dig(config, "skills", "entries")).items():
        if dig(skill, "enabled") is False:
            source.unwanted_skills[name] = "it is turned off"
        elif dig(skill, "env") or dig(skill, "apiKey"):
            source.left.append(f"the keys of skill {name!r}: give them to its commands under `grants`")
    for name, server in mapping(dig(config, "mcp", "servers")).items():
        source.servers[name] = {"cwd": dig(server, "workingDirectory")} | mapping(server)
        if dig(server, "toolFilter"):
            source.filtered_servers.add(name)
    _read_people(source, config)
    _read_heartbeat(source, agent.get("heartbeat"))
    records = listed(dig(source.load(home / "cron/jobs.json"), "jobs")) + _read_database(source, main)
    source.add_jobs(records, partial(_jobs, main))
    source.people = [Named(platform, _PREFIXES.sub("", id)) for platform, id in source.people]
    return source


def _included(value: Any, folder: Path, depth: int = 0) -> Any:
    """With each `$include` replaced by its files."""
    if not isinstance(value, dict) or depth > 20:
        return value
    merged: Json = {}
    for file in (folder / str(name) for name in listed(value.get("$include"))):
        merged |= _included(read_config(file), file.parent, depth + 1)
    return merged | {key: _included(item, folder, depth + 1) for key, item in value.items() if key != "$include"}


def _extra_skills(config: Json) -> list[Any]:
    return listed(dig(config, "skills", "load", "extraDirs"))


def _read_people(source: Source, config: Json) -> None:
    for platform, channel in mapping(config.get("channels")).items():
        for section in (channel, *mapping(dig(channel, "accounts")).values()):
            if False not in (dig(channel, "enabled"), dig(section, "enabled")):
                source.add_people(platform, dig(section, "allowFrom") or dig(section, "dm", "allowFrom"))
            if any(dig(section, key) for key in ("groupAllowFrom", "groups", "guilds")):
                source.left.append(f"the rules for {platform} groups: open a group under `chats` in the config")
    for file in sorted(source.home.glob("credentials/*-allowFrom.json")):
        source.add_people(file.name.partition("-")[0], dig(source.load(file), "allowFrom"))
    for entry in listed(dig(config, "commands", "ownerAllowFrom")):
        platform, _, id = str(entry).partition(":")
        source.owners.append(Named(platform, _PREFIXES.sub("", id)))


def _read_heartbeat(source: Source, settings: Any) -> None:
    spans = re.findall(r"(\d+)([smhd]?)", str(dig(settings, "every") or "30m"))
    source.heartbeat_s = sum(int(count) * _SECONDS[unit] for count, unit in spans)
    if not source.heartbeat_s:
        source.heartbeat_problem = "the heartbeat is turned off"
    elif dig(settings, "activeHours"):
        source.heartbeat_problem = "it runs only in certain hours; ask the bot for a check in those hours"


def _read_database(source: Source, agent: str) -> list[Any]:
    """Returns the schedules. It reads a copy, since even a reader changes the files beside a database."""
    if not is_there(file := source.home / _DATABASE):
        return []
    with tempfile.TemporaryDirectory() as folder:
        for part in filter(Path.is_file, (file, file.with_name(f"{file.name}-wal"))):
            shutil.copyfile(part, Path(folder, part.name))
        with contextlib.closing(sqlite3.connect(Path(folder, file.name))) as db:

            def rows(columns: str, table: str) -> list[Any]:
                exists = db.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [table]).fetchone()
                return db.execute(f"SELECT {columns} FROM {table} ORDER BY rowid").fetchall() if exists else []

            try:
                source.people += [Named(*row) for row in rows("channel_key, entry", "channel_pairing_allow_entries")]
                jobs = {id: json.loads(job) for id, job in rows("job_id, job_json", "cron_jobs")}
                for id, content in rows("job_id, content", "cron_job_scratch"):
                    if dig(jobs.get(id), "declarationKey") == f"heartbeat:{agent}":
                        source.heartbeat = content or ""
            except (sqlite3.Error, ValueError) as why:
                source.left.append(f"the schedules and pairings in {_DATABASE}: it cannot be read ({why})")
                return []
    return list(jobs.values())


def _jobs(agent: str, record: Json) -> Iterator[Job]:
    schedule, payload, kind = record["schedule"], record["payload"], record["schedule"]["kind"]
    delivery = record.get("delivery") or payload  # where it used to be
    if record.get("declarationKey"):
        raise Unusable("it is OpenClaw's own upkeep")
    if (record.get("agentId") or agent) != agent:
        raise Unusable("it belongs to another agent")
    if payload["kind"] not in ("agentTurn", "systemEvent") or record.get("trigger"):
        raise Unusable("it runs a command or a script; ask the bot for a check with a gate")
    if kind not in ("at", "every", "cron") or delivery.get("mode") == "webhook":
        raise Unusable("it does not go by the clock, or does not report to a chat")
    at = schedule.get("at") or schedule.get("atMs") or schedule.get("anchorMs") or record.get("createdAtMs") or 0
    yield Job(
        str(id := record.get("id") or record["jobId"]),
        str(record.get("name") or id),
        payload.get("message") or payload["text"],
        cron=five_fields(schedule["expr"], seconds_at=0) if kind == "cron" else "",
        every_s=int(schedule["everyMs"]) // 1000 if kind == "every" else 0,
        at=moment(at, "UTC") if isinstance(at, str) else at / 1000,
        zone=schedule.get("tz") or "",
        chat=_chat(delivery, record.get("sessionKey") or ""),
        quiet=delivery.get("mode") == "none",
    )


def _chat(delivery: Json, session: str) -> Named | None:
    """A job with no address of its own goes to the chat that it was made in."""
    platform, to = delivery.get("channel") or "last", str(delivery.get("to") or "")
    if not to and (made_in := re.fullmatch(r"agent:[^:]+:(\w+):(?:[^:]+:)?(?:direct|dm|group|channel):(.+)", session)):
        platform, to = made_in.groups()
    if platform == "last" and to:
        platform = to.partition(":")[0] if ":" in to else "an unnamed platform"
    return None if platform in ("last", "webchat") else Named(platform, _PREFIXES.sub("", to).replace(":topic:", ":"))
