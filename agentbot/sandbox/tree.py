"""The processes below this one: adopt, find, signal and reap them."""

import os
import signal
from collections.abc import Container, Iterable
from contextlib import suppress

from agentbot.sandbox import kernel


def adopt_orphans() -> int:
    """Become the parent of orphaned descendants. Returns a pipe that gets the number of each signal."""
    kernel.prctl(kernel.SUBREAPER, 1)
    signals, inlet = os.pipe()
    os.set_blocking(inlet, False)
    signal.set_wakeup_fd(inlet, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    return signals


def reap() -> tuple[dict[int, int], bool]:
    """The wait status of each child that has ended, and whether any is left."""
    ended: dict[int, int] = {}
    with suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended[child[0]] = child[1]
        return ended, True
    return ended, False


def descendants(spared: Container[int] = (), root: int = 0) -> dict[int, int]:
    """Every process below `root`, or else this one, with its process group."""
    children: dict[int, list[tuple[int, int]]] = {}
    for pid, parent, group in _processes():
        children.setdefault(parent, []).append((pid, group))
    found, parents = {}, [root or os.getpid()]
    while parents:
        for pid, group in children.pop(parents.pop(), ()):
            if pid not in spared:
                found[pid] = group
                parents.append(pid)
    return found


def glance(root: int) -> list[int]:
    """The processes below one, at a cost that does not grow with the machine's. It may miss one that moves."""
    if not os.path.exists("/proc/thread-self/children"):
        return list(descendants(root=root))
    found = [root]
    for pid in found:
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):
                with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb") as children:
                    found += map(int, children.read().split())
    return found[1:]


def _processes() -> list[tuple[int, ...]]:
    """The pid, parent and group of every process."""
    if not kernel.LINUX:
        with os.popen("exec /bin/ps -A -o pid= -o ppid= -o pgid=") as lines:
            return [tuple(map(int, line.split())) for line in lines]
    table: list[tuple[int, ...]] = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb", buffering=0) as file:
            fields = file.read(512).rpartition(b")")[2].split(maxsplit=3)
            table.append((int(name), int(fields[1]), int(fields[2])))
    return table


def send(pids: Iterable[int], number: int) -> bool:
    """True if the signal reached any of them."""
    reached = False
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)
            reached = True
    return reached
