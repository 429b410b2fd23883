"""What a peer's home holds, in our terms, and what the readers share. Nothing here writes."""

import io
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import dotenv
import json5
import yaml

from agentbot.core.errors import OperatorError
from agentbot.core.text import shorten
from agentbot.store.paths import is_there

MAX_FILE_BYTES = 25 * 2**20
type Json = dict[str, Any]


class Unusable(ValueError):
    """Why one thing is left behind."""


class Named(NamedTuple):
    """A person or a chat, as the peer writes it."""

    platform: str
    id: str


class Note(NamedTuple):
    path: str  # in the workspace
    text: str
    at: float


@dataclass(frozen=True, slots=True)
class Job:
    """It has one of `cron`, `every_s` and, with neither, `at`."""

    id: str
    name: str
    text: str
    cron: str = ""  # five fields
    every_s: int = 0
    at: float = 0  # of an interval, any one of its firings
    zone: str = ""
    chat: Named | None = None  # None for the owner's
    maker: str = ""  # an id on the chat's platform
    quiet: bool = False  # it speaks only if it finds something


@dataclass(slots=True)
class Source:
    kind: str
    home: Path
    workspace: Path
    skill_folders: list[Path]
    memory_folder: Path | None = None  # of MEMORY.md and USER.md, if that is not the workspace
    zone: str = ""  # if the peer was told one
    people: list[Named] = field(default_factory=list)
    owners: list[Named] = field(default_factory=list)  # those whom the peer treats as such
    servers: dict[str, Json] = field(default_factory=dict)
    filtered_servers: set[str] = field(default_factory=set)  # of which only some tools were allowed
    variables: dict[str, str] = field(default_factory=dict, repr=False)
    jobs: list[Job] = field(default_factory=list)
    heartbeat_s: int = 1800
    heartbeat_problem: str = ""  # why it is not to run here
    heartbeat: str = ""  # its tasks, if they are not in HEARTBEAT.md
    notes: list[Note] = field(default_factory=list)  # that are not Markdown files
    unwanted_skills: dict[str, str] = field(default_factory=dict)  # why, by name
    left: list[str] = field(default_factory=list)

    def add_jobs(self, records: Iterable[Any], convert: Callable[[Json], Iterable[Job]]) -> None:
        for record in records:
            name = shorten(str(dig(record, "name") or dig(record, "id")), 50)
            try:
                if dig(record, "enabled") is False:
                    raise Unusable("it is turned off")
                self.jobs += list(convert(record))
            except Unusable as why:
                self.left.append(f"schedule {name!r}: {why}")
            except LookupError, TypeError, ValueError, AttributeError, OverflowError:
                self.left.append(f"schedule {name!r}: its record has a form that is not known")

    def add_people(self, platform: str, entries: Any) -> None:
        self.people += [Named(platform, str(entry).strip()) for entry in listed(entries)]

    def load(self, file: Path) -> Any:
        """A file of secondary data, or None. One that is broken is listed as left behind."""
        try:
            return parse(file)
        except OperatorError as why:
            self.left.append(str(why))
            return None

    def load_variables(self) -> None:
        try:
            found = dotenv.dotenv_values(stream=io.StringIO(_read(self.home / ".env")), interpolate=False)
            self.variables |= {name: value for name, value in found.items() if value}
        except OperatorError as why:
            self.left.append(str(why))


def dig(value: Any, *keys: str) -> Any:
    """None if a step is missing. Each key is in camelCase, and is found in snake_case too."""
    for key in keys:
        snake = re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", key)
        value = value.get(key, value.get(snake)) if isinstance(value, dict) else None
    return value


def mapping(value: Any) -> Json:
    return {str(key): item for key, item in value.items()} if isinstance(value, dict) else {}


def listed(value: Any) -> list[Any]:
    if isinstance(value, list | dict):
        return list(value)
    return [] if value is None else [part.strip() for part in str(value).split(",") if part.strip()]


def parse(file: Path) -> Any:
    """None if it is missing or empty. An error never quotes the file, which may hold keys."""
    if not (text := _read(file)).strip():
        return None
    try:
        return yaml.safe_load(text) if file.suffix == ".yaml" else _from_json5(text)
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        line = re.search(r"(?:line |<string>:)(\d+)", str(error))
        form = "YAML" if file.suffix == ".yaml" else "JSON"
        raise OperatorError(f"{file}{f', line {line[1]}' if line else ''}: it is not valid {form}") from None


def _from_json5(text: str) -> Any:
    """Most of it is plain JSON, for which json5 takes ten seconds a megabyte."""
    try:
        return json.loads(text)
    except ValueError:
        return json5.loads(text)


def read_config(file: Path) -> Json:
    if not isinstance(config := parse(file), dict | None):
        raise OperatorError(f"{file} holds no settings")
    return mapping(config)


def _read(file: Path) -> str:
    try:
        return text_of(file) if is_there(file) else ""
    except Unusable as why:
        raise OperatorError(f"{file}: {why}") from None


def text_of(file: Path) -> str:
    """Raises Unusable."""
    try:
        check_file(file)
        if "\0" not in (text := file.read_text(encoding="utf-8-sig")):
            return text
    except UnicodeDecodeError:
        pass
    except OSError as error:
        raise Unusable(f"it cannot be read: {error.strerror}") from None
    raise Unusable("it is not UTF-8 text; save it again as UTF-8")


def check_file(file: Path) -> None:
    if not (is_there(file) and file.is_file()):
        raise Unusable("it is a broken link, or no ordinary file")
    if file.stat().st_size > MAX_FILE_BYTES:
        raise Unusable(f"it is larger than {MAX_FILE_BYTES // 2**20} MB")


def find_workspace(home: Path, configured: Any) -> Path:
    """A home that was copied or mounted still names the workspace in its old place."""
    named = home / Path(str(configured or "workspace")).expanduser()
    has_moved = named.parent.name in (".nanobot", ".openclaw") or not named.is_dir()
    return (home / named.name if has_moved and (home / named.name).is_dir() else named).resolve()


def five_fields(expression: str, seconds_at: int) -> str:
    """Cron with a sixth field, for the second, fires within the same minute without it."""
    fields = expression.split()
    if len(fields) == 6 and fields[seconds_at].isdigit():
        del fields[seconds_at]
    return " ".join(fields)


def moment(text: str, zone: str) -> float:
    given = datetime.fromisoformat(text)
    return (given if given.tzinfo or not zone else given.replace(tzinfo=ZoneInfo(zone))).timestamp()
