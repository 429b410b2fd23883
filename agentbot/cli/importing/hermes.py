"""Reads a home of Hermes Agent."""

import contextlib
import hashlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from agentbot.cli.importing.source import (
    Job,
    Json,
    Named,
    Source,
    Unusable,
    dig,
    five_fields,
    listed,
    mapping,
    moment,
    read_config,
    text_of,
)


def is_home(folder: Path) -> bool:
    """Many programs have a config.yaml, this one among them."""
    signs = ("memories", "state.db", "gateway_state.json", ".hermes_history")
    return any((folder / sign).exists() for sign in signs) or (
        (folder / "config.yaml").is_file()
        and (folder.name == ".hermes" or "mcp_servers" in read_config(folder / "config.yaml"))
    )


def read(home: Path) -> Source:
    config = read_config(home / "config.yaml")
    source = Source("a home of Hermes", home, home, [home / "skills"], memory_folder=home / "memories")
    source.load_variables()
    source.zone = str(source.variables.get("HERMES_TIMEZONE") or config.get("timezone") or "")
    _read_people(source, config)
    for name, server in mapping(config.get("mcp_servers")).items():
        source.servers[name] = mapping(server)
        if dig(server, "tools", "include") is not None or dig(server, "tools", "exclude"):
            source.filtered_servers.add(name)
    source.skill_folders += [
        home / Path(str(each)).expanduser() for each in listed(dig(config, "skills", "externalDirs"))
    ]
    source.unwanted_skills = dict.fromkeys(_untouched_skills(home / "skills"), "it came with Hermes, for its own tools")
    source.unwanted_skills |= dict.fromkeys(map(str, listed(dig(config, "skills", "disabled"))), "it is turned off")
    stored = source.load(home / "cron/jobs.json")
    source.add_jobs(stored if isinstance(stored, list) else listed(dig(stored, "jobs")), partial(_jobs, source))
    source.left += [f"profiles/{path.name}: import that folder by itself" for path in sorted(home.glob("profiles/*/"))]
    return source


def _read_people(source: Source, config: Json) -> None:
    """`/sethome` writes its variable into the config."""
    source.variables = {key: str(value) for key, value in config.items() if key.isupper()} | source.variables
    for variable, value in source.variables.items():
        platform, _, setting = variable.lower().partition("_")
        if setting == "allowed_users":
            source.add_people(platform, value)
        elif setting == "home_channel":
            source.owners.append(Named(platform, value))
    for platform, section in (config | mapping(config.get("platforms"))).items():
        source.add_people(platform, dig(section, "allowFrom") or dig(section, "extra", "allowFrom"))
    for folder in ("pairing", "platforms/pairing"):
        for file in sorted(source.home.glob(f"{folder}/*-approved.json")):
            source.add_people(file.name.removesuffix("-approved.json"), source.load(file))


def _jobs(source: Source, record: Json) -> Iterator[Job]:
    schedule, kind = record["schedule"], record["schedule"]["kind"]
    if record.get("script") or record.get("context_from"):
        raise Unusable("it needs a script or another job's output; ask the bot for a check with a gate")
    if kind != "once" and dig(record, "repeat", "times"):
        raise Unusable("it ends after a number of runs, which a schedule here cannot")
    skills = ", ".join(listed(record.get("skills") or record.get("skill")))
    first = schedule["run_at"] if kind == "once" else record.get("next_run_at")
    for target in listed(record.get("deliver") or "local"):
        chat = _chat(source, target, record.get("origin"))
        is_origin = chat and chat.platform == dig(record, "origin", "platform")
        yield Job(
            str(record["id"]),
            str(record.get("name") or record["id"]),
            (record.get("prompt") or "") + (f"\nUse these skills: {skills}." if skills else ""),
            cron=five_fields(schedule["expr"], seconds_at=5) if kind == "cron" else "",
            every_s=int(schedule["minutes"] * 60) if kind == "interval" else 0,
            at=moment(first, source.zone) if first else 0,
            chat=chat,
            maker=str(dig(record, "origin", "userId") or "") if is_origin else "",
            quiet=target == "local" or "[SILENT]" in (record.get("prompt") or ""),
        )


def _chat(source: Source, target: str, origin: Json | None) -> Named | None:
    if target == "origin" and origin:
        platform, thread = origin["platform"], origin.get("thread_id")
        return Named(platform, str(origin["chat_id"]) + (f":{thread}" if thread else ""))
    if target in ("origin", "local", "all"):
        return None
    platform, _, id = target.partition(":")
    return Named(platform.lower(), id or source.variables.get(f"{platform.upper()}_HOME_CHANNEL", ""))


def _untouched_skills(folder: Path) -> Iterator[str]:
    """Hermes notes a digest of each skill that it installed."""
    with contextlib.suppress(Unusable, OSError):
        installed = {line.partition(":")[2].strip() for line in text_of(folder / ".bundled_manifest").splitlines()}
        for skill in (file.parent for file in folder.rglob("SKILL.md")):
            digest = hashlib.md5(usedforsecurity=False)
            for file in filter(Path.is_file, sorted(skill.rglob("*"))):
                digest.update(bytes(file.relative_to(skill)) + file.read_bytes())
            if digest.hexdigest() in installed:
                yield skill.name
