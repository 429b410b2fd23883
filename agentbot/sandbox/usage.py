"""Reads from /proc what a command and the whole machine are using. Sizes are in bytes."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from agentbot.sandbox import tree
from agentbot.sandbox.output import OUTPUT


class Machine(NamedTuple):
    """Cheap to read. No command can grow without one of these moving."""

    memory: int
    threads: int
    free_disk: int

    @classmethod
    def read(cls, folder: str) -> Machine:
        memory = _rows("/proc/meminfo", b"AnonPages:", b"Shmem:", b"SwapFree:")
        free = 0
        with suppress(OSError):
            disk = os.statvfs(folder)
            free = disk.f_bavail * disk.f_frsize
        return cls((memory[0] + memory[1] - memory[2]) * 1024, thread_count(), free)


def thread_count() -> int:
    with suppress(OSError), open("/proc/loadavg", "rb", buffering=0) as load:
        return int(load.read().split()[3].partition(b"/")[2])
    return 0


class Usage:
    """Of the processes below a supervisor."""

    def __init__(self, supervisor: int) -> None:
        self.pids = tree.glance(supervisor)
        self.written = _written(supervisor, self.pids)
        self._memory_files = _own_folders(self.pids) + _unnamed_files(self.pids)
        resident = _totals(self.pids, "status", b"RssAnon:", b"RssShmem:", b"VmSwap:")
        self.memory = sum(resident) * 1024 + self._memory_files  # a shared page counts for each of its users

    def count_shared_once(self) -> None:
        """Slower, so it waits until the first count is over the limit."""
        own, swapped, shared = _totals(self.pids, "smaps_rollup", b"Pss_Anon:", b"SwapPss:", b"Pss_Shmem:")
        self.memory = (own + swapped) * 1024 + max(shared * 1024, self._memory_files)


def _written(supervisor: int, pids: list[int]) -> int:
    """What reaches a disk. Where the file system does not count that, all writes, even those to pipes."""
    anywhere, to_disks = _totals(pids, "io", b"wchar:", b"write_bytes:")
    if not _rows(f"/proc/{supervisor}/task/{supervisor}/io", b"write_bytes:")[0]:  # it has written to the data folder
        return anywhere
    with suppress(OSError):
        to_disks += os.stat(f"/proc/{supervisor}/cwd/{OUTPUT}").st_size
    return to_disks


def _own_folders(pids: list[int]) -> int:
    """Under bubblewrap, /dev with its `shm` is kept in memory, and so is /tmp if all of / is granted."""
    for pid in pids[1:]:  # the first is bubblewrap itself, or else a shell with no such folders
        with suppress(OSError):  # it has ended
            root, used = f"/proc/{pid}/root", 0
            if os.stat(f"{root}/dev").st_dev == os.stat("/dev").st_dev:
                return 0
            for folder in ("/dev", "/tmp"):
                if not os.path.islink(root + folder) and os.stat(root + folder).st_dev != os.stat(folder).st_dev:
                    files = os.statvfs(root + folder)
                    used += (files.f_blocks - files.f_bfree) * files.f_frsize
            return used
    return 0


def _unnamed_files(pids: list[int]) -> int:
    sizes = {}
    for pid in pids:
        with suppress(OSError):
            for fd in os.listdir(f"/proc/{pid}/fd"):
                if os.readlink(path := f"/proc/{pid}/fd/{fd}").startswith("/memfd:"):
                    file = os.stat(path)
                    sizes[file.st_ino] = file.st_blocks * 512
    return sum(sizes.values())


def _totals(pids: Iterable[int], table: str, *keys: bytes) -> list[int]:
    each = [_rows(f"/proc/{pid}/{table}", *keys) for pid in pids]
    return [sum(rows[n] for rows in each) for n in range(len(keys))]


def _rows(path: str, *keys: bytes) -> list[int]:
    """The number after each key, or 0."""
    text = b""
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        text = b"\n" + file.read(65_536)
    return [int((text.partition(b"\n" + key)[2] or b"0").split(maxsplit=1)[0]) for key in keys]
