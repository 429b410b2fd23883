"""Holds all running commands to their limits. No quota for a process tree can be had without privileges.

The fork server runs it, since that outlives the daemon. Counting every command is costly, so it reads the machine's
totals often, and counts only when those have grown enough for a limit to be near.
"""

import math
import os
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from agentbot.sandbox import tree
from agentbot.sandbox.limits import MB, Excess, Limits
from agentbot.sandbox.usage import Machine, Usage
from agentbot.sandbox.zones import within

SUPERVISOR_NAME = "agentbot-job"  # as `top` shows it, and as a later fork server finds it
_SHORTEST_TICK_S, _LONGEST_TICK_S = 0.05, 0.25
_FASTEST_GROWTH = 4096 * MB  # a second
_REST = 10  # a count is followed by a pause so many times as long
# Another program may shrink as fast as a command grows, so all are also counted now and then.
_QUIET_REST, _QUIET_PAUSE_S = 500, (0.5, 30.0)


@dataclass
class Command:
    supervisor: int
    folder: str  # its supervisor's working folder, for as long as it runs
    workspace: str
    written_when_well: int = 0


class _Room(NamedTuple):
    """How much the machine's totals may grow before the next count."""

    memory: float = 0
    threads: float = 0
    disk: float = 0


class Watch:
    def __init__(self) -> None:
        self._commands: dict[int, Command] = {}
        self._limits, self._data = Limits(), ""
        self._machine, self._room, self._free_when_well = Machine(0, 0, 0), _Room(), 0
        self._has_adopted = False
        self.next_tick = math.inf
        self._earliest_count = self._latest_count = 0.0

    def add(self, command: Command, data_folder: str, limits: Limits) -> None:
        """The newest command's limits hold for all."""
        if not self._commands or limits != self._limits:
            self._limits, self._data = limits, os.path.realpath(data_folder)
            self._machine = Machine.read(self._data)
            self._free_when_well = self._machine.free_disk
            self._latest_count, self.next_tick = 0, time.monotonic() + _SHORTEST_TICK_S
        self._commands[command.supervisor] = command

    def tick(self) -> None:
        if (now := time.monotonic()) < self.next_tick:
            return
        before, self._machine = self._machine, Machine.read(self._data)
        filled = max(before.free_disk - self._machine.free_disk, 0)
        self._room = _Room(
            self._room.memory - max(self._machine.memory - before.memory, 0),
            self._room.threads - max(self._machine.threads - before.threads, 0),
            self._room.disk - filled,
        )
        if now >= self._latest_count or (min(self._room) < 0 and now >= self._earliest_count):
            started = time.thread_time()
            self._count(filled)
            cost, (shortest, longest) = time.thread_time() - started, _QUIET_PAUSE_S
            self._earliest_count = now + _REST * cost
            self._latest_count = now + min(max(_QUIET_REST * cost, shortest), longest)
        safe_s = min(self._room.memory, self._room.disk) / _FASTEST_GROWTH
        self.next_tick = now + min(max(safe_s, _SHORTEST_TICK_S), _LONGEST_TICK_S) if self._commands else math.inf

    def _count(self, filled: int) -> None:
        if not self._has_adopted:
            self._has_adopted, self._commands = True, _running_in(self._data) | self._commands
        self._commands = {pid: each for pid, each in self._commands.items() if _folder_of(pid) == each.folder}
        usage = {pid: Usage(pid) for pid in self._commands}
        self._room = _Room(self._check_memory(usage), self._check_processes(usage), self._check_disk(usage, filled))

    def _check_memory(self, usage: dict[int, Usage]) -> float:
        most = self._limits.most_memory_mb * MB
        if sum(each.memory for each in usage.values()) > most:
            for each in usage.values():
                each.count_shared_once()
        return self._trim({pid: each.memory for pid, each in usage.items()}, most, Excess.MEMORY)

    def _check_processes(self, usage: dict[int, Usage]) -> float:
        counts, limits = {pid: len(each.pids) for pid, each in usage.items()}, self._limits
        alone = [self._trim({pid: count}, limits.processes, Excess.PROCESSES) for pid, count in counts.items()]
        return min(limits.processes, *alone, self._trim(counts, limits.processes_together, Excess.PROCESSES))

    def _check_disk(self, usage: dict[int, Usage], filled: int) -> float:
        """Only writers are ended, so that one can still clear up, and an idle server outlives another's fault."""
        free = self._machine.free_disk
        spare = free - 2 * filled - self._limits.keep_free_mb * MB
        if spare < 0:
            written = {pid: usage[pid].written - each.written_when_well for pid, each in self._commands.items()}
            if (lost := self._free_when_well - free) <= MB:
                return MB
            self._trim(written, lost // 4, Excess.DISK)
        self._free_when_well = free
        for pid, command in self._commands.items():
            command.written_when_well = usage[pid].written
        return max(spare / 4, MB)

    def _trim(self, shares: dict[int, int], most: int, excess: Excess) -> int:
        """End commands until the rest fit, the largest of the greediest workspace first. Returns the room left."""
        shares = {pid: share for pid, share in shares.items() if pid in self._commands}
        while sum(shares.values()) > most:
            workspaces = Counter[str]()
            for pid, share in shares.items():
                workspaces[self._commands[pid].workspace] += share
            [(greediest, _)] = workspaces.most_common(1)
            largest = max((pid for pid in shares if self._commands[pid].workspace == greediest), key=shares.__getitem__)
            tree.send([largest], excess)
            del shares[largest], self._commands[largest]
        return most - sum(shares.values())


def _running_in(data: str) -> dict[int, Command]:
    """The commands that earlier fork servers started. Each counts as a workspace of its own."""
    found = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        if within(folder := _folder_of(pid), data):
            with suppress(OSError), open(f"/proc/{pid}/comm", "rb") as name:
                if name.read().strip() == SUPERVISOR_NAME.encode():
                    found[pid] = Command(pid, folder, folder, Usage(pid).written)
    return found


def _folder_of(pid: int) -> str:
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/cwd")
    return ""
