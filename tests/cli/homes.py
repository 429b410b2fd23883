"""Homes in the form that nanobot 0.5, Hermes 0.19 and OpenClaw 2026.9 write, with made-up content."""

import contextlib
import hashlib
import json
import sqlite3

import yaml

KEY = 'made-up "key" with $igns\\ 12345'
SKILL = "---\nname: honey\ndescription: Weigh the honey\n---\nUse the scales."
IN_2091_MS = 3823578000000


def write(home, files):
    for name, content in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        dump = yaml.safe_dump if name.endswith(".yaml") else json.dumps
        (home / name).write_text(content if isinstance(content, str) else dump(content))
    return home


def nanobot_job(name, chat="1001", platform="telegram", enabled=True, user=1001, **schedule):
    payload = {"kind": "agent_turn", "message": f"Do the {name}", "deliver": False, "channel": None, "to": None}
    payload |= {"sessionKey": f"{platform}:{chat}", "originChannel": platform, "originChatId": chat}
    payload["originMetadata"] = {"user_id": user, "message_thread_id": None, "is_forum": False}
    schedule = dict.fromkeys(["atMs", "everyMs", "expr", "tz"]) | schedule
    return {"id": name, "name": name, "enabled": enabled, "schedule": schedule, "payload": payload, "state": {}}


def nanobot(home, jobs=None):
    upkeep = nanobot_job("dream", kind="every", everyMs=7200000)
    upkeep["payload"] |= {"kind": "system_event", "message": ""}
    usual = [
        upkeep,
        nanobot_job("brief", kind="cron", expr="0 7 * * 1-5", tz="Asia/Tokyo"),
        nanobot_job("passport", kind="at", atMs=IN_2091_MS),
        nanobot_job("missed", kind="at", atMs=1000),
        nanobot_job("paused", enabled=False, kind="every", everyMs=60000),
        nanobot_job("elsewhere", platform="feishu", kind="every", everyMs=60000),
        nanobot_job("outsider", chat="77", kind="every", everyMs=60000),
        {"id": "odd", "schedule": 3},
    ]
    servers = {
        "notes": {"command": "notes", "args": ["--api-key", "short-key", "/srv"], "env": {"NOTES_KEY": KEY}, "url": ""},
        "few": {"url": "http://127.0.0.1:9/mcp?key=made-up-url-key", "enabledTools": ["read"]},
    }
    config = {
        "agents": {"defaults": {"workspace": "/nowhere/.nanobot/workspace", "timezone": "Europe/Berlin"}},
        "channels": {"telegram": {"enabled": True, "allowFrom": ["1001", "1003|cleo", "dora", "*"]}},
        "tools": {"mcpServers": servers},
    }
    files = {
        "SOUL.md": "Speak like a beekeeper.",
        "USER.md": "Ann likes tea.",
        "HEARTBEAT.md": "# Tasks\nAbout this file.\n## Active Tasks\n<!-- here -->\n- Look at the hive\n## Done\n- Old",
        "memory/MEMORY.md": "Ann keeps bees.",
        "memory/history.jsonl": '{"cursor": 1, "timestamp": "2026-05-02 10:00", "content": "The swarm left."}\n',
        "skills/honey/SKILL.md": SKILL,
        "cron/jobs.json": {"version": 1, "jobs": jobs or usual},
    }
    write(home / "workspace", files)
    return write(home, {"config.json": config, "pairing.json": {"approved": {"telegram": ["1004"]}, "pending": {}}})


def hermes(home):
    def job(name, schedule, **more):
        origin = {"platform": "telegram", "chat_id": "1001", "thread_id": None, "user_id": "1001"}
        usual = {"prompt": f"Do the {name}", "skills": [], "script": None, "repeat": {"times": None, "completed": 0}}
        return {"id": name, "name": name, "schedule": schedule, "deliver": "origin", "origin": origin} | usual | more

    often = {"kind": "interval", "minutes": 120}
    jobs = [
        job("brief", {"kind": "cron", "expr": "0 7 * * 1-5"}, skills=["honey"]),
        job("ferns", often, next_run_at="2026-01-04T18:20:00+00:00", deliver="telegram:-100500:7"),
        job("passport", {"kind": "once", "run_at": "2091-03-01T09:00:00+00:00"}, repeat={"times": 1, "completed": 0}),
        job("thrice", often, repeat={"times": 3, "completed": 0}),
        job("scripted", often, script="look.py"),
    ]
    servers = {
        "mail": {"url": "http://127.0.0.1:9/mcp", "headers": {"Authorization": "Bearer ${MAIL_TOKEN}"}},
        "unset": {"command": "unset", "env": {"KEY": "${NOT_SET}"}},
    }
    files = {
        "config.yaml": {"timezone": "Europe/Berlin", "mcp_servers": servers},
        ".env": "TELEGRAM_ALLOWED_USERS=1003,1001\nTELEGRAM_HOME_CHANNEL=1001\nMAIL_TOKEN=made-up-mail-token\n",
        "SOUL.md": "Speak like a beekeeper.",
        "memories/MEMORY.md": "Ann keeps bees.\n§\nThe hive is blue.",
        "memories/USER.md": "Ann likes tea.",
        "platforms/pairing/telegram-approved.json": {"1004": {"user_name": "Dora"}},
        "skills/farm/honey/SKILL.md": SKILL,
        "skills/stock/SKILL.md": "Stock",
        "skills/.bundled_manifest": f"stock:{hashlib.md5(b'SKILL.mdStock').hexdigest()}\n",
        "cron/jobs.json": {"jobs": jobs},
    }
    return write(home, files)


def openclaw(home, in_database=True):
    def job(name, schedule, to="1001", **more):
        delivery = {"mode": "announce", "channel": "telegram", "to": to}
        payload = {"kind": "agentTurn", "message": f"Do the {name}"}
        return {"id": name, "name": name, "schedule": schedule, "payload": payload, "delivery": delivery} | more

    often = {"kind": "every", "everyMs": 7200000, "anchorMs": 1200000}
    jobs = [
        job("brief", {"kind": "cron", "expr": "0 0 7 * * MON-FRI"}),
        job("ferns", often, to="-100500:topic:7"),
        job("passport", {"kind": "at", "at": "2091-03-01T09:00:00.000Z"}),
        job("heartbeat-main", often, declarationKey="heartbeat:main", payload={"kind": "heartbeat"}),
    ]
    config = """{ // JSON5
      agents: {defaults: {userTimezone: 'Europe/Berlin', heartbeat: {every: "1h"}}},
      channels: {$include: "./channels.json5"},
      mcp: {servers: {docs: {url: "http://127.0.0.1:9/mcp", transport: "sse", auth: "oauth", oauth: {scope: "read"}}}},
    }"""
    files = {
        "IDENTITY.md": "Your name is Buzz.",
        "TOOLS.md": "The hive camera is cam.lan.",
        "MEMORY.md": "".join(f"Fact {number} is about bees.\n" for number in range(2000)) + "The queen is Zenobia.",
        "memory/2026-05-02.md": "The swarm left for the orchard.",
        "skills/honey/SKILL.md": SKILL,
    }
    write(home / "workspace", files)
    write(home, {"openclaw.json": config, "channels.json5": {"telegram": {"allowFrom": ["tg:1001", 1003]}}})
    if not in_database:
        older = {"cron/jobs.json": {"jobs": jobs}, "credentials/telegram-allowFrom.json": {"allowFrom": ["1004"]}}
        return write(home, older | {"workspace/HEARTBEAT.md": "- Look at the hive"})
    (home / "state").mkdir()
    with contextlib.closing(sqlite3.connect(home / "state/openclaw.sqlite")) as db, db:
        db.executescript("""
            PRAGMA journal_mode = WAL;
            CREATE TABLE cron_jobs (job_id, job_json);
            CREATE TABLE cron_job_scratch AS SELECT 'heartbeat-main' job_id, '- Look at the hive' content;
            CREATE TABLE channel_pairing_allow_entries AS SELECT 'telegram' channel_key, '1004' entry;""")
        db.executemany("INSERT INTO cron_jobs VALUES (?, ?)", [(each["id"], json.dumps(each)) for each in jobs])
    return home
