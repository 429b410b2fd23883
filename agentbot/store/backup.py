"""A backup is one tar.gz: a manifest, a snapshot of the database, and the files."""

import contextlib
import gzip
import io
import json
import os
import re
import secrets
import shutil
import sqlite3
import stat
import sys
import tarfile
import tempfile
import time
import zlib
from pathlib import Path, PurePosixPath

from agentbot.config.settings import Settings
from agentbot.core.errors import OperatorError
from agentbot.store import history_files, schema
from agentbot.store.database import Tx
from agentbot.store.opening import VOLUME_FILE
from agentbot.store.paths import is_there
from agentbot.store.sqlite import FILE_NAME, SqliteConnection

FORMAT = 1
STDIN = Path("-")
RESTORED = "restored"  # in the data folder, until a daemon has held the work that was waiting
_MANIFEST = "agentbot-backup.json"
FOLDERS = ("workspaces", "jobs", "spool", history_files.FOLDER)
_CACHES = re.compile(r"workspaces/[^/]+/(\.tmp|\.cache|\.npm/_cacache)|.*/__pycache__", re.DOTALL)
_PERSONA = ("agents.md", "soul.md", "identity.md", "user.md", "tools.md", "skills")


def write(settings: Settings, file: Path) -> list[str]:
    """Returns the names of what could not be read. The file appears only once it is whole."""
    data, database = settings.data_dir, settings.data_dir / FILE_NAME
    try:
        has_data = is_there(data if settings.database_url else database)
    except OSError as error:
        raise OperatorError(f"cannot read {data}: {error.strerror}; run this as the user that runs the bot") from None
    if not has_data:
        raise OperatorError(f"{data} holds no data yet; check data_dir, or name the config with --config")
    if os.path.lexists(file):
        raise OperatorError(f"{file} exists; choose another name")
    if any(file.resolve().is_relative_to(data / name) for name in (*FOLDERS, "persona")):
        raise OperatorError(f"{file} would be inside what is backed up; choose another folder")
    try:
        with tempfile.TemporaryDirectory(prefix=".backup-", dir=file.parent) as scratch:
            (part := Path(scratch, "part")).touch(0o600)
            with tarfile.open(part, "w:gz", compresslevel=3) as tar:
                packer = _Packer(tar, scratch)
                manifest = tarfile.TarInfo(_MANIFEST)
                manifest.size = len(text := json.dumps({"format": FORMAT}).encode())
                tar.addfile(manifest, io.BytesIO(text))
                if settings.database_url:
                    packer.add(str(data / VOLUME_FILE), VOLUME_FILE)
                else:  # first, so that the files are at least as new as what refers to them
                    packer.add(str(_snapshot(database, Path(scratch, FILE_NAME))), FILE_NAME)
                for name in FOLDERS:
                    packer.add(str((data / name).resolve()), name)
                packer.add_persona(settings.persona, whole=not settings.persona_dir)
            with part.open("rb") as written:
                os.fsync(written.fileno())
            part.rename(file)
    except (OSError, sqlite3.Error) as error:
        raise OperatorError(f"cannot write {file}: {error}; check the folder and the free space") from None
    return packer.unreadable


def _snapshot(database: Path, to: Path) -> Path:
    to.touch(0o600)
    with contextlib.closing(SqliteConnection(database)) as live, contextlib.closing(sqlite3.connect(to)) as copy:
        live.raw.backup(copy)
    return to


class _Packer:
    """Commands may change a workspace meanwhile, so it goes by descriptors and never follows a link."""

    def __init__(self, tar: tarfile.TarFile, scratch: str) -> None:
        self._tar, self._scratch = tar, scratch
        self.unreadable: list[str] = []

    def add_persona(self, folder: Path, whole: bool) -> None:
        """No command writes here, so links are followed. Of a folder elsewhere, only what the bot reads is taken."""
        if is_there(folder) and folder.is_dir():
            self._tar.add(folder.resolve(), "persona", recursive=False)
            for path in sorted(folder.iterdir()):
                if (read := path.name.lower() in _PERSONA) or whole:
                    self.add(str(path.resolve() if read else path), f"persona/{path.name}")

    def add(self, path: str, name: str, within: int | None = None) -> None:
        entry = tarfile.TarInfo(name)
        with contextlib.ExitStack() as stack:
            try:
                found = os.lstat(path, dir_fd=within)
                if stat.S_ISLNK(found.st_mode):
                    entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(path, dir_fd=within)
                elif stat.S_ISDIR(found.st_mode) or stat.S_ISREG(found.st_mode):
                    stack.callback(os.close, fd := os.open(path, os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=within))
                    found = os.fstat(fd)
            except FileNotFoundError:
                return
            except OSError:
                self.unreadable.append(name)
                return
            entry.mode, entry.mtime = stat.S_IMODE(found.st_mode), int(found.st_mtime)
            if entry.issym():
                self._tar.addfile(entry)
            elif stat.S_ISDIR(found.st_mode):
                entry.type = tarfile.DIRTYPE
                self._tar.addfile(entry)
                for child in _worth_keeping(name, sorted(os.listdir(fd))):
                    self.add(child, f"{name}/{child}", fd)
            elif stat.S_ISREG(found.st_mode):  # through a copy: tar needs the size first, and the file may shrink
                with (
                    open(fd, "rb", closefd=False) as live,
                    tempfile.SpooledTemporaryFile(2**24, dir=self._scratch) as f,
                ):
                    shutil.copyfileobj(live, f)
                    entry.size = f.tell()
                    f.seek(0)
                    self._tar.addfile(entry, f)


def _worth_keeping(folder: str, children: list[str]) -> list[str]:
    """Nothing of a cache. Some tools mark a virtual environment as one, but it does not come back by itself."""
    is_tagged = "CACHEDIR.TAG" in children and "pyvenv.cfg" not in children and folder.count("/") > 1
    return [] if is_tagged or _CACHES.fullmatch(folder) else children


def restore(settings: Settings, file: Path, replace: bool) -> tuple[Path | None, bool]:
    """Returns where the former data went, and whether the backup held a database. The caller has sole use."""
    data = settings.data_dir
    staged = Path(tempfile.mkdtemp(prefix=".restore-", dir=data))
    try:
        _unpack(file, staged)
        if has_database := (staged / FILE_NAME).exists():
            with contextlib.closing(SqliteConnection(staged / FILE_NAME)) as connection:
                schema.version(Tx(connection))
        names = [*FOLDERS, VOLUME_FILE, *(FILE_NAME + suffix for suffix in ("-wal", "-shm", ""))]
        places = {name: data / name for name in names}
        persona = {path.name for path in settings.persona.glob("*") if path.name.lower() in _PERSONA}
        persona |= {path.name for path in staged.glob("persona/*")}
        places |= {f"persona/{name}": settings.persona / name for name in persona}
        taken = {name: place for name, place in places.items() if os.path.lexists(place)}
        if taken and not replace:
            raise OperatorError(f"{next(iter(taken.values()))} exists; add --replace to move the present data aside")
        aside = Path(tempfile.mkdtemp(prefix=time.strftime("replaced-%Y%m%d-"), dir=data)) if taken else None
        moves = [(place, aside / name) for name, place in taken.items() if aside]
        moves += [(staged / name, place) for name, place in places.items() if os.path.lexists(staged / name)]
        (data / RESTORED).write_text(secrets.token_hex(8))
        for source, target in moves:
            target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            shutil.move(source, target)
        return aside, has_database
    except tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError, LookupError, TypeError:
        raise OperatorError(f"{file} is damaged, or is no backup of agentbot; nothing was changed") from None
    except OSError as error:
        is_unreadable = isinstance(error, PermissionError) and error.filename == str(file)
        fix = "; give it on standard input, as in `agentbot restore - < FILE`" if is_unreadable else ""
        raise OperatorError(f"cannot restore {file}: {error}{fix}") from None
    finally:
        remove_tree(staged)


def _unpack(file: Path, to: Path) -> None:
    """Links may point anywhere, as a venv's do. So each entry must be new, in a folder that this has made."""
    folders: dict[PurePosixPath, tarfile.TarInfo | None] = {PurePosixPath(): None}
    with (
        gzip.open(sys.stdin.buffer if file == STDIN else file) as stream,
        tarfile.open(fileobj=stream, mode="r|") as tar,
    ):
        first = tar.next()
        if not (first and first.name == _MANIFEST and (manifest := tar.extractfile(first))):
            raise tarfile.TarError
        if (found := json.load(manifest)["format"]) > FORMAT:
            raise OperatorError(f"{file} has format {found}, and this release reads up to {FORMAT}; upgrade agentbot")
        while entry := tar.next():
            name = PurePosixPath(entry.name)
            if name.parent not in folders or name.name in ("", "..") or (entry.issym() and len(name.parts) == 1):
                raise tarfile.TarError
            if entry.isdir():
                (to / name).mkdir(0o700)
                folders[name] = entry
            elif entry.issym():
                (to / name).symlink_to(entry.linkname)
            elif entry.isfile() and (content := tar.extractfile(entry)):
                with (to / name).open("xb") as target:
                    shutil.copyfileobj(content, target)
                _set_mode_and_time(to / name, entry)
        stream.read()  # the checksum comes last
    for name, folder in reversed(folders.items()):
        if folder:
            _set_mode_and_time(to / name, folder)


def _set_mode_and_time(path: Path, entry: tarfile.TarInfo) -> None:
    os.utime(path, (entry.mtime, entry.mtime))
    path.chmod(entry.mode & 0o777)


def remove_tree(folder: Path) -> None:
    """Read-only folders too, such as a module cache's."""
    try:
        for parent, children, _ in os.walk(folder):
            for child in (Path(parent, name) for name in children):
                if not child.is_symlink():
                    child.chmod(0o700)
        if folder.exists():
            shutil.rmtree(folder)
    except OSError as error:
        raise OperatorError(
            f"cannot delete {error.filename}: {error.strerror}; run this as the bot's own user"
        ) from None
