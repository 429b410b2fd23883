"""The set-up: the config in force, skills, MCP servers and the doctor's findings."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic import BaseModel, SecretStr

from agentbot.agent import skills
from agentbot.agent.chat import chat_of
from agentbot.agent.skill_file import Skill
from agentbot.core.ids import Account
from agentbot.core.text import redact, to_json
from agentbot.store import mcp_tools, workspaces
from agentbot.store.conversations import ConversationRecord
from agentbot.web.page import doctor
from agentbot.web.page.visit import Screen, Visit
from channels.messages import Place

MASK = "••••••"
_MAY_HOLD_SECRETS = ("env", "headers", "args")  # whatever their entries are called
_IN_AN_ADDRESS = re.compile(r"(?<=://)[^/\s]+(?=@)|(?<=\?)\S+=\S+")
_AFTER_THE_HOST = re.compile(r"(://[^/]+/).+")
_IN_A_COMMAND = re.compile(r"((?:key|token|secret|passw\w*|bearer|basic)['\"]?[ =:]+)('[^']*'|\"[^\"]*\"|\S+)", re.I)


class Setting(NamedTuple):
    key: str
    value: str
    is_default: bool


def setup(visit: Visit) -> Screen:
    offers = mcp_tools.load(visit.tx)
    return Screen(
        "setup",
        config=list(_settings(visit.settings, (), is_default=False)),
        skills=_skills(visit),
        servers=[(name, server, offers.get(name)) for name, server in visit.settings.mcp_servers.items()],
        findings=doctor.latest(visit.tx),
        doctor_runs=doctor.is_running(visit.tx),
    )


def _skills(visit: Visit) -> list[Skill]:
    """Those of the viewer's own private chats, which have the shared ones too."""
    found: dict[str, Skill] = {}
    for account in map(Account, sorted(visit.viewer.own)):
        workspace = workspaces.of(visit.tx, account)
        record = ConversationRecord(0, account.platform, Place(""), account, None, "normal", workspace)
        chat = chat_of(visit.tx, visit.settings, record)
        listed = skills.find(chat.boundary, skills.roots(chat, visit.settings.persona))
        found |= {skill.name: skill for skill in listed.values()}
    return [found[name] for name in sorted(found)]


def _settings(value: Any, path: tuple[str, ...], is_default: bool) -> Iterator[Setting]:
    if isinstance(value, BaseModel):
        for name, field in type(value).model_fields.items():
            unset = is_default or name not in value.model_fields_set
            yield from _settings(getattr(value, name), (*path, field.alias or name), unset)
    elif isinstance(value, dict) and value and path[-1] != "input_schema":
        for name, each in value.items():
            yield from _settings(each, (*path, name), is_default)
    elif isinstance(value, list) and value and isinstance(value[0], BaseModel):
        for number, each in enumerate(value, 1):
            yield from _settings(each, (*path, str(number)), is_default)
    elif value not in (None, "", [], {}):
        yield Setting(".".join(path), _masked(value, path), is_default)


def _masked(value: Any, path: tuple[str, ...]) -> str:
    if isinstance(value, SecretStr) or set(path[-2:]).intersection(_MAY_HOLD_SECRETS):
        return MASK
    if isinstance(value, list):
        text = ", ".join(map(str, value))
    else:
        text = to_json(value) if isinstance(value, bool | dict) else str(value)
    text = _IN_AN_ADDRESS.sub(MASK, redact(text))
    if path[-1] == "url":  # many services put the key in the path
        return _AFTER_THE_HOST.sub(rf"\1{MASK}", text)
    return _IN_A_COMMAND.sub(rf"\1{MASK}", text) if path[-1] == "command" else text
