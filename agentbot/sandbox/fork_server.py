"""A small process that finds a supervisor for each socket that the daemon sends it.

Forking Python costs more than a short command does, so a supervisor that is as good as new offers itself again.
"""

import gc
import os
import select
import signal
import socket
import time
from contextlib import suppress

from agentbot.sandbox import tree
from agentbot.sandbox.network import traps
from agentbot.sandbox.supervisor import Supervisor
from agentbot.sandbox.system import System

_SURVEY_LASTS_S = 60
_MOST_IDLE, _IDLE_S = 2, 5


class ForkServer:
    def __init__(self) -> None:
        self._daemon = socket.socket(fileno=os.dup(0))
        self._null = os.open(os.devnull, os.O_RDWR)
        os.dup2(self._null, 0)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):  # nohup and `&` ignore some
            signal.signal(number, signal.SIG_DFL)
        self._signals = tree.adopt_orphans()
        self._offers, self._offering = socket.socketpair(type=socket.SOCK_DGRAM)
        self._supervisors: set[int] = set()
        self._idle: list[socket.socket] = []  # closing one lets its supervisor go
        self._system, self._surveyed = System(), time.monotonic()
        traps.program(brokered=True, terminals=False)  # once, for all supervisors
        traps.program(brokered=True, terminals=True)
        gc.freeze()  # or a collection in a supervisor would copy all that it shares with us

    def serve(self) -> None:
        """Until the daemon has gone and the last supervisor has ended, since one that is killed leaves orphans."""
        sources = [self._signals, self._offers.fileno(), self._daemon.fileno()]
        while (is_needed := self._daemon.fileno() in sources) or self._supervisors:
            if not is_needed:
                self._dismiss()
            if not (ready := select.select(sources, [], [], _IDLE_S if self._idle else None)[0]):
                self._dismiss()
            if self._signals in ready:
                self._reap()
            if self._offers.fileno() in ready:
                self._idle += filter(None, [_receive_socket(self._offers)])
                self._dismiss(keep=_MOST_IDLE)
            if self._daemon.fileno() in ready:
                message, fds, _, _ = socket.recv_fds(self._daemon, 1, 1)
                if not message:
                    sources.remove(self._daemon.fileno())
                for fd in fds:
                    with suppress(OSError):  # out of processes: the daemon sees its socket close
                        self._assign(fd)
                    os.close(fd)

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
        self._offers.close()
        os.close(self._signals)
        os.close(signal.set_wakeup_fd(-1))
        os.setsid()
        signals = tree.adopt_orphans()
        while daemon and Supervisor(daemon, signals, self._null).run(self._system) and not self._is_stale():
            daemon = self._offer_self()

    def _offer_self(self) -> socket.socket | None:
        ours, theirs = socket.socketpair()
        with ours, suppress(OSError):  # the server was killed
            with theirs:
                socket.send_fds(self._offering, [b"f"], [theirs.fileno()])
            return _receive_socket(ours)
        return None


def _receive_socket(link: socket.socket) -> socket.socket | None:
    fds = socket.recv_fds(link, 1, 1)[1]
    if not fds:
        return None
    os.set_inheritable(fds[0], False)
    return socket.socket(fileno=fds[0])
