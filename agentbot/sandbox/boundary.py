"""What one workspace may reach, and file access that obeys it."""

import errno
import itertools
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Literal

from agentbot.sandbox.limits import Limits
from agentbot.sandbox.network.rule import Reach
from agentbot.sandbox.secrets.swap import Secret
from agentbot.sandbox.zones import HIDDEN, HOST, READ, TEMP, WRITE, Zones, granted, right_at, tmp_entry, within, zone_of

_STEP = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
_FLAGS = {"rb": os.O_RDONLY, "wb": os.O_WRONLY | os.O_CREAT, "xb": os.O_WRONLY | os.O_CREAT | os.O_EXCL}
_HOME_NAMES, _TEMP_NAMES = ("~", "$HOME", "${HOME}"), ("$TMPDIR", "${TMPDIR}")
_GRANTING = "an owner can list a folder under `grants` in the config, in `folders` or `read_only`"
_ABOUT_HOME = f"~ is this chat's workspace, not the machine's home folder; {_GRANTING}"
_OUTSIDE = f"Outside the workspace and the granted folders ({_ABOUT_HOME})"
MAX_NAMES = 10_000


@dataclass(frozen=True)
class Boundary:
    """The methods block. They read a path as a command would: `~`, `$HOME`, `$TMPDIR` and `/tmp` included."""

    workspace: Path  # a command's working folder and lasting HOME
    writable: tuple[Path, ...] = ()
    readable: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()  # unreachable even under a grant, except for grants that lie deeper still
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    shared: tuple[Path, ...] = ()  # folders that others may change, so that a link in them may have been planted
    reach: Reach = field(default_factory=Reach)
    secrets: tuple[Secret, ...] = ()  # `env` holds their placeholders
    limits: Limits = field(default_factory=Limits)

    def paths(self) -> tuple[str, list[str], list[str], list[str], list[str]]:
        """The workspace and the writable, readable, hidden and shared paths, all absolute."""

        def absolute(*paths: Path) -> list[str]:
            return [os.path.normpath(path.absolute()) for path in paths]

        own = absolute(self.workspace)[0], absolute(*self.writable), absolute(*self.readable)
        return *own, absolute(*self.hidden), absolute(*self.shared)

    def open(self, path: str, mode: Literal["rb", "wb", "xb"]) -> BinaryIO:
        """Open a regular file. Writing makes its parent folders."""
        with self._reach(path, READ if mode == "rb" else WRITE) as (folder, name):
            fd = _open_regular(folder, name, _FLAGS[mode])
            if mode == "wb":
                os.ftruncate(fd, 0)
            return os.fdopen(fd, mode)

    def replace(self, path: str, data: bytes) -> None:
        """Write a whole file or nothing, and keep its mode."""
        with self._reach(path, WRITE) as (folder, name):
            old = None
            with suppress(FileNotFoundError), os.fdopen(_open_regular(folder, name, os.O_WRONLY), "wb") as file:
                old = os.fstat(file.fileno())
            draft = f".agentbot-{os.urandom(8).hex()}"
            try:
                with os.fdopen(_open_regular(folder, draft, _FLAGS["xb"]), "wb") as file:
                    if old:
                        with suppress(OSError):  # only root may give a file away
                            os.fchown(file.fileno(), old.st_uid, old.st_gid)
                        os.fchmod(file.fileno(), old.st_mode & 0o777)
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=folder)

    def remove(self, path: str) -> None:
        with self._reach(path, WRITE) as (folder, name):
            os.unlink(name, dir_fd=folder)

    def locate(self, path: str) -> str:
        """One name for all the ways to a file. Inside the workspace it is relative, since that may move."""
        real, workspace = self._resolve(path, granted(*self.paths())), os.path.realpath(self.workspace)
        return f".{real.removeprefix(workspace)}" if within(real, workspace) else real

    def listdir(self, path: str) -> list[str]:
        """The sorted names in a folder, MAX_NAMES at most. Those of folders end in a slash."""
        with self._reach(path, READ) as (folder, name):
            fd = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            try:
                with os.scandir(fd) as entries:
                    some = itertools.islice(entries, MAX_NAMES)
                    return sorted(f"{each.name}/" if each.is_dir(follow_symlinks=False) else each.name for each in some)
            finally:
                os.close(fd)

    def _resolve(self, path: str, zones: Zones) -> str:
        """The real path of the file that a command means by this one."""
        workspace, writable, readable, *_ = self.paths()
        temp = f"{workspace}/{TEMP}"
        visible = [workspace, *writable, *readable, *(zone for zone in zones if zones[zone] != HIDDEN)]
        real_entries = {entry for each in visible if (entry := tmp_entry(each))}

        def on_host(seen: str) -> str:
            if within(seen, f"{HOST}/tmp"):
                return seen.removeprefix(HOST)
            is_real = right_at("/tmp", zones) or tmp_entry(seen) in real_entries
            return temp + seen.removeprefix("/tmp") if within(seen, "/tmp") and not is_real else seen

        if len(path) > 4096:  # resolving takes time for each step
            raise OSError(errno.ENAMETOOLONG, "File name too long")
        first, slash, rest = path.partition("/")
        if first in _HOME_NAMES:
            first = self.env.get("HOME", workspace)
        elif first in _TEMP_NAMES:
            first = self.env.get("TMPDIR", temp)
        real = os.path.realpath(on_host(os.path.join(workspace, first + slash + rest)))
        return real if on_host(real) == real else os.path.realpath(on_host(real))  # a link may lead into /tmp

    @contextmanager
    def _reach(self, path: str, need: int) -> Iterator[tuple[int, str]]:
        """Yield the open parent folder and the last name of an allowed path.

        The path is resolved and checked, then walked without following links. So a link that a command swaps in
        after the check makes the call fail.
        """
        folder = os.open("/", _STEP)
        try:
            paths = self.paths()
            zones = granted(*paths)
            real = self._resolve(path, zones)
            zone = zone_of(real, zones)
            if zone is None or zones[zone] == HIDDEN:
                raise PermissionError(errno.EACCES, _OUTSIDE)
            if right_at(real, zones) < need:
                raise PermissionError(errno.EACCES, f"This folder is granted for reading only ({_GRANTING})")
            if need == WRITE and path.endswith("/"):
                raise IsADirectoryError(errno.EISDIR, "Is a directory")
            # Compared by identity too: a hard link or another letter case is a second name for a hidden file.
            secrets = [os.stat(each) for each in paths[3] if os.path.exists(each)]
            names, here = real[1:].split("/"), ""
            for left, name in zip(reversed(range(len(names))), names, strict=True):
                here += "/" + name
                if name and len(here) > len(zone):
                    try:
                        found = os.lstat(name, dir_fd=folder)
                        if any(os.path.samestat(found, secret) for secret in secrets):
                            raise PermissionError(errno.EACCES, _OUTSIDE)
                    except FileNotFoundError:
                        if left and need == WRITE:
                            with suppress(FileExistsError):
                                os.mkdir(name, dir_fd=folder)
                if left:
                    above, folder = folder, os.open(name, _STEP, dir_fd=folder)
                    os.close(above)
            yield folder, names[-1] or "."
        except OSError as error:
            hint = _where(path) if error.errno == errno.ENOENT else ""
            raise OSError(error.errno, f"{error.strerror}{hint}", path[:4096]) from None  # the path as it was given
        except ValueError as error:
            raise OSError(errno.EINVAL, f"Not a valid path ({error})", path) from None
        finally:
            os.close(folder)


def _where(path: str) -> str:
    """For a missing file that may have been meant to be one of the machine's."""
    if path.partition("/")[0] in _HOME_NAMES:
        return f" ({_ABOUT_HOME})"
    return f" (/tmp stands for $TMPDIR, which is ~/{TEMP}; have commands save there)" if within(path, "/tmp") else ""


def _open_regular(folder: int, name: str, flags: int) -> int:
    try:
        fd = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, 0o666, dir_fd=folder)
    except OSError as error:
        if error.errno != errno.ENXIO:  # a socket, or a FIFO that nobody reads
            raise
    else:
        mode = os.fstat(fd).st_mode
        if stat.S_ISREG(mode):
            return fd
        os.close(fd)
        if stat.S_ISDIR(mode):
            raise IsADirectoryError(errno.EISDIR, "Is a directory")
    raise OSError(errno.EINVAL, "Not a regular file")
