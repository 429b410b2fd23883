"""What one workspace may reach, and file access that obeys it."""

import errno
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Literal

from agentbot.sandbox.zones import HIDDEN, READ, TEMP, WRITE, granted, right_at, within, zone_of

_STEP = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
_FLAGS = {"rb": os.O_RDONLY, "wb": os.O_WRONLY | os.O_CREAT, "xb": os.O_WRONLY | os.O_CREAT | os.O_EXCL}
_OUTSIDE = "Outside the workspace and the granted folders"


@dataclass(frozen=True)
class Boundary:
    """The methods block. In their paths, `~` and a relative path mean the workspace."""

    workspace: Path  # a command's working folder and lasting HOME
    writable: tuple[Path, ...] = ()
    readable: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()  # unreachable even under a grant, except for grants that lie deeper still
    env: Mapping[str, str] = field(default_factory=dict, repr=False)

    def paths(self) -> tuple[str, list[str], list[str], list[str]]:
        """The workspace and the writable, readable and hidden paths, all absolute."""

        def absolute(*paths: Path) -> list[str]:
            return [os.path.normpath(path.absolute()) for path in paths]

        return absolute(self.workspace)[0], absolute(*self.writable), absolute(*self.readable), absolute(*self.hidden)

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

    def listdir(self, path: str) -> list[str]:
        """The sorted names in a folder. Those of folders end in a slash."""
        with self._reach(path, READ) as (folder, name):
            fd = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            try:
                with os.scandir(fd) as entries:
                    return sorted(entry.name + "/" * entry.is_dir(follow_symlinks=False) for entry in entries)
            finally:
                os.close(fd)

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
            real = os.path.realpath(os.path.join(paths[0], "." + path[1:] if within(path, "~") else path))
            zone = zone_of(real, zones)
            if zone is None or zones[zone] == HIDDEN:
                hint = f" (temporary files are in ~/{TEMP})" if within(path, "/tmp") else ""
                raise PermissionError(errno.EACCES, _OUTSIDE + hint)
            if right_at(real, zones) < need:
                raise PermissionError(errno.EACCES, "This folder is granted for reading only")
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
            raise OSError(error.errno, error.strerror, path) from None  # name the path as it was given
        except ValueError as error:
            raise OSError(errno.EINVAL, f"Not a valid path ({error})", path) from None
        finally:
            os.close(folder)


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
