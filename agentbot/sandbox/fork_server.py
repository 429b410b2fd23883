"""A small process that finds a supervisor for each socket that the daemon sends it.

Forking Python costs more than a short command does, so a supervisor that is as good as new offers itself again.
Each one also reports the command that it starts, and the server watches over them all.
"""

import gc
import marshal
import math
import os
import select
import signal
import socket
import time
from contextlib import suppress

from agentbot.sandbox import kernel, tree
from agentbot.sandbox.limits import Excess, Limits
from agentbot.sandbox.network import traps
from agentbot.sandbox.supervisor import Supervisor
from agentbot.sandbox.system import System
from agentbot.sandbox.watch import SUPERVISOR_NAME, Command, Watch

_SURVEY_LASTS_S = 60
_MOST_IDLE, _IDLE_S = 2, 5
_OFFER = b"f"


class ForkServer:
    def __init__(self) -> None:
        self._daemon = socket.socket(fileno=os.dup(0))
        self._null = os.open(os.devnull, os.O_RDWR)
        os.dup2(self._null, 0)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):  # nohup and `&` ignore some
            signal.signal(number, signal.SIG_DFL)
        self._signals = tree.adopt_orphans()
        self._reports, self._reporting = socket.socketpair(type=socket.SOCK_DGRAM)
        self._supervisors: set[int] = set()
        self._idle: list[socket.socket] = []  # closing one lets its supervisor go
        self._system, self._surveyed = System(), time.monotonic()
        self._watch, self._last_offer = Watch(), 0.0
        traps.program(brokered=True, terminals=False)  # once, for all supervisors
        traps.program(brokered=True, terminals=True)
        gc.freeze()  # or a collection in a supervisor would copy all that it shares with us

    def serve(self) -> None:
        """Until the daemon has gone and the last supervisor has ended, since one that is killed leaves orphans."""
        sources = [self._signals, self._reports.fileno(), self._daemon.fileno()]
        while (is_needed := self._daemon.fileno() in sources) or self._supervisors:
            if not is_needed or time.monotonic() >= self._last_offer + _IDLE_S:
                self._dismiss()
            until = min(self._watch.next_tick, self._last_offer + _IDLE_S if self._idle else math.inf)
            ready = select.select(sources, [], [], min(max(until - time.monotonic(), 0), 86_400))[0]
            if self._signals in ready:
                self._reap()
            if self._reports.fileno() in ready:
                self._take_report()
            if self._daemon.fileno() in ready:
                message, fds, _, _ = socket.recv_fds(self._daemon, 1, 1)
                if not message:
                    sources.remove(self._daemon.fileno())
                for fd in fds:
                    with suppress(OSError):  # out of processes: the daemon sees its socket close
                        self._assign(fd)
                    os.close(fd)
            self._watch.tick()

    def _take_report(self) -> None:
        """A supervisor offers itself by a socket, or tells of the command that it has started."""
        message, fds, _, _ = socket.recv_fds(self._reports, 16_384, 1)
        if fds:
            self._idle.append(_as_socket(fds[0]))
            self._last_offer = time.monotonic()
            self._dismiss(keep=_MOST_IDLE)
        elif kernel.LINUX and message != _OFFER:
            *command, data_folder, limits = marshal.loads(message)
            self._watch.add(Command(*command), data_folder, Limits(*limits))

    def _reap(self) -> None:
        os.read(self._signals, 4096)
        ended = tree.reap()[0]
        self._supervisors -= ended.keys()
        if any(ended.values()):  # each orphan's death brings us here again, until none is left
            tree.send(tree.descendants(spared=self._supervisors), signal.SIGKILL)

    def _dismiss(self, keep: int = 0) -> None:
        while len(self._idle) > keep:
            self._idle.pop().close()

    def _assign(self, fd: int) -> None:
        if self._is_stale():
            self._dismiss()
            self._system, self._surveyed = System(), time.monotonic()
        if self._idle:
            with self._idle.pop() as idle:
                socket.send_fds(idle, [b"f"], [fd])
        elif pid := os.fork():
            self._supervisors.add(pid)
        else:
            try:
                self._supervise(socket.socket(fileno=fd))
                os._exit(0)
            finally:
                os._exit(1)

    def _is_stale(self) -> bool:
        return time.monotonic() - self._surveyed > _SURVEY_LASTS_S

    def _supervise(self, daemon: socket.socket | None) -> None:
        """The life of a forked child."""
        self._daemon.close()
        self._reports.close()
        os.close(self._signals)
        os.close(signal.set_wakeup_fd(-1))
        os.setsid()
        signals = tree.adopt_orphans()
        for excess in Excess:
            signal.signal(excess, lambda *_: None)
        with suppress(OSError), open("/proc/self/comm", "w") as name:
            name.write(SUPERVISOR_NAME)
        while daemon and Supervisor(daemon, signals, self._null, self._reporting).run(self._system):
            daemon = None if self._is_stale() else self._offer_self()

    def _offer_self(self) -> socket.socket | None:
        ours, theirs = socket.socketpair()
        with ours, suppress(OSError):  # the server was killed
            with theirs:
                socket.send_fds(self._reporting, [_OFFER], [theirs.fileno()])
            return next(map(_as_socket, socket.recv_fds(ours, 1, 1)[1]), None)
        return None


def _as_socket(fd: int) -> socket.socket:
    os.set_inheritable(fd, False)
    return socket.socket(fileno=fd)
