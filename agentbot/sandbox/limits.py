"""How much of the machine commands may use, and what the kernel can enforce of it. `watch` enforces the rest."""

import os
import resource
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum
from typing import NamedTuple

from agentbot.sandbox.usage import thread_count

MB = 2**20
_NICE = 10
_TASKS_PER_PROCESS = 4


class Excess(IntEnum):
    """The signal that tells a supervisor to end its command, and why."""

    MEMORY = signal.SIGUSR1
    PROCESSES = signal.SIGUSR2
    DISK = signal.SIGVTALRM


class Limits(NamedTuple):
    memory_mb: int | None = None  # for all commands together; None for three quarters of the machine's
    processes: int = 1024  # for one command
    keep_free_mb: int = 200

    @property
    def most_memory_mb(self) -> int:
        return self.memory_mb or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 3 // 4 // MB

    @property
    def processes_together(self) -> int:
        return 4 * self.processes

    def explain(self, excess: Excess) -> str:
        match excess:
            case Excess.MEMORY:
                used = f"over {self.most_memory_mb:,} MB of memory (sandbox.max_memory_mb)"
                return f"the running commands used {used}, and this was the largest of the chat that used most"
            case Excess.PROCESSES:
                together = f"or all commands had over {self.processes_together:,} together"
                return f"it had over {self.processes:,} processes, {together} (sandbox.max_processes)"
            case Excess.DISK:
                return f"it was about to leave the disk under {self.keep_free_mb:,} MB free (sandbox.keep_free_mb)"


@contextmanager
def humbled(limits: Limits) -> Iterator[None]:
    """What this thread starts meanwhile gives way to the daemon, for the processor and for memory."""
    os.nice(_NICE)
    before = _swap_oom_score("1000")
    # Stops a fork bomb between two counts. It counts all of the user's threads, so the machine's are added.
    if threads := thread_count():
        most = threads + _TASKS_PER_PROCESS * max(limits.processes, 256)
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NPROC, (most, most))
    try:
        yield
    finally:
        _swap_oom_score(before)


def _swap_oom_score(score: str) -> str:
    with suppress(OSError), open("/proc/self/oom_score_adj", "r+") as file:
        before = file.read()
        file.write(score)
        return before
    return score
