"""The fork server, and the supervisor that it forks for each command.

The daemon sends the server one end of a socket pair, and a supervisor is forked to wait on it. Then:

    daemon: the request    supervisor: claims the folder, READY or an error
    daemon: GO             supervisor: starts the command
    daemon: STOP, perhaps  supervisor: the exit record, such as "done 0"

Nothing runs before GO, and by then the folder holds a socket on which a restarted daemon can hold the last exchange.
"""

import marshal
import os
import select
import signal
import socket
import time
from collections.abc import Container
from contextlib import suppress
from types import SimpleNamespace

from agentbot.sandbox import kernel
from agentbot.sandbox.host import Host
from agentbot.sandbox.launch import spawn

READY, GO, STOP = b"ready", b"g", b"s"
OUTPUT, CONTROL, EXIT = "output", "control", "exit"  # in a command's folder
GRACE_S = 1.0
TAIL_BYTES = 16_384


def serve() -> None:
    """Fork supervisors until the daemon goes, and clear up after any that is killed until the last has ended."""
    daemon = socket.socket(fileno=os.dup(0))
    sources = [daemon.fileno()]
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):  # nohup and `&` ignore some
        signal.signal(number, signal.SIG_DFL)
    signals = _adopt_orphans()
    supervisors: set[int] = set()
    host, surveyed = Host(), time.monotonic()
    while sources or supervisors:
        ready = select.select([signals, *sources], [], [])[0]
        if signals in ready:
            os.read(signals, 4096)
            ended = _reap()[0]
            supervisors -= ended.keys()
            if any(ended.values()):  # each orphan's death brings us here again, until none is left
                _signal(_descendants(spared=supervisors), signal.SIGKILL)
        if daemon.fileno() in ready:
            message, fds, _, _ = socket.recv_fds(daemon, 1, 1)
            if not message:
                sources.clear()
            if time.monotonic() - surveyed > 60:
                host, surveyed = Host(), time.monotonic()
            for fd in fds:
                with suppress(OSError):  # out of processes: the daemon sees its socket close
                    if not (pid := os.fork()):
                        try:
                            daemon.close()
                            os.close(signals)
                            os.close(signal.set_wakeup_fd(-1))
                            Supervisor(socket.socket(fileno=fd)).run(host)
                            os._exit(0)
                        finally:
                            os._exit(1)
                    supervisors.add(pid)
                os.close(fd)


class Output:
    """Copies a pipe to a file up to a limit, and past it remembers only the end."""

    def __init__(self, room: int) -> None:
        self.file = os.open(OUTPUT, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        self.pipe, self.inlet = os.pipe()
        os.set_blocking(self.pipe, False)
        self.room, self.beyond, self.tail = max(room, 0), 0, b""

    def copy(self) -> bool:
        try:
            data = os.read(self.pipe, 65_536)
        except BlockingIOError:
            return False
        written = 0
        with suppress(OSError):  # a full disk counts as the limit
            written = os.write(self.file, data[: self.room]) if self.room else 0
        self.room = self.room - written if written == len(data) else 0
        self.beyond += len(data) - written
        self.tail = (self.tail + data[written:])[-TAIL_BYTES:]
        return bool(data)

    def finish(self) -> None:
        for _ in range(32):  # more than a pipe holds, but not for ever if a writer survived
            if not self.copy():
                break
        tail = self.tail
        if self.beyond > len(tail):
            tail = tail.partition(b"\n")[2] or tail
            tail = b"\n[... %d bytes of output left out ...]\n%b" % (self.beyond - len(tail), tail)
        with suppress(OSError):
            os.write(self.file, tail)


class Supervisor:
    """Owns one command: its process tree, deadline, output and exit record."""

    def __init__(self, daemon: socket.socket) -> None:
        os.setsid()
        daemon.set_inheritable(False)
        daemon.setblocking(True)
        self.watchers = [daemon]
        self.signals = _adopt_orphans()
        self.listener = socket.socket(socket.AF_UNIX)
        self.listeners: list[socket.socket] = []
        self.code: int | None = None

    def run(self, host: Host) -> None:
        daemon = self.watchers[0]
        try:
            with daemon.makefile("rb") as stream:
                request = SimpleNamespace(**marshal.loads(stream.read(int.from_bytes(stream.read(4)))))
        except (EOFError, OSError):  # a spare that was never needed
            return
        signal.signal(signal.SIGTERM, lambda *_: None)
        try:
            os.makedirs(request.folder, 0o700)
            os.chdir(request.folder)
            self.output = Output(request.max_output)
        except OSError as error:
            daemon.sendall(b"%d" % (error.errno or 0))
            return
        with suppress(OSError):  # on a volume without sockets the command still runs, but cannot be found again
            self.listener.bind(CONTROL)
            self.listener.listen()
            self.listeners.append(self.listener)
        go = False
        with suppress(OSError):
            daemon.sendall(READY)
            go = daemon.recv(1) == GO
        state = self._supervise(request, host) if go else "cancelled"
        self.output.finish()
        record = f"{state} {'-' if self.code is None else self.code}\n".encode()
        with suppress(OSError):
            os.write(os.open(f"{request.folder}/{EXIT}", os.O_WRONLY | os.O_CREAT, 0o600), record)
            os.unlink(f"{request.folder}/{CONTROL}")
        for watcher in self.watchers:
            with suppress(OSError):
                watcher.sendall(record)

    def _supervise(self, request: SimpleNamespace, host: Host) -> str:
        self.status, status_inlet = os.pipe()
        self.wrapped = request.kind == "bubblewrap"
        self.started = time.monotonic()
        try:
            self.pid = spawn(request, host, self.output.inlet, status_inlet)
        except (OSError, ValueError) as error:
            os.write(self.output.inlet, f"The command could not be started: {error}\n".encode(errors="replace"))
            self.code = 126
            return "failed"
        os.close(status_inlet)
        deadline, asked = self.started + request.timeout_s, False
        while self._reap() and self.code is None and not asked and time.monotonic() < deadline:
            asked = self._pause(deadline)
        if self.code is not None:
            state = "failed" if self.code else "done"
        else:
            state = "cancelled" if asked else "timed_out"
            self._terminate()
        self._kill()
        return state

    def _pause(self, until: float, *also: int) -> bool:
        """Sleep until something happens and deal with it. True if a stop was asked for."""
        sources: list[int | socket.socket] = [self.output.pipe, self.signals, *self.listeners, *self.watchers, *also]
        ready = select.select(sources, [], [], min(max(until - time.monotonic(), 0), 86_400))[0]
        asked = self.signals in ready and signal.SIGTERM in os.read(self.signals, 4096)
        if self.output.pipe in ready:
            self.output.copy()
        for watcher in [watcher for watcher in self.watchers if watcher in ready]:
            with suppress(OSError):
                if watcher.recv(4096):
                    asked = True
                    continue
            self.watchers.remove(watcher)
            watcher.close()
        if self.listener in ready:
            with suppress(OSError):
                self.watchers.append(self.listener.accept()[0])
        return asked

    def _reap(self) -> bool:
        """Note the shell's exit code. True while any child is left."""
        ended, more = _reap()
        if self.pid in ended and self.code is None:
            code = os.waitstatus_to_exitcode(ended[self.pid])
            self.code = code if code >= 0 else 128 - code
        return more

    def _terminate(self) -> None:
        """Send SIGTERM to the whole tree, once each, and give it time to go."""
        group, end = self.pid, time.monotonic() + GRACE_S
        if self.wrapped:
            # bubblewrap kills everything when the shell ends. Paused, it lets the shell's children finish tidily.
            _signal([self.pid], signal.SIGSTOP)
            if time.monotonic() - self.started < GRACE_S and len(_descendants()) < 3:
                return  # only bubblewrap's own two processes: there is no shell yet
            words = os.read(self.status, 4096).replace(b",", b" ").split()
            if b'"child-pid":' not in words:
                return
            group = int(words[words.index(b'"child-pid":') + 1])
        _signal([-group], signal.SIGTERM)  # most die here, before the slower search for the rest
        tree = _descendants()
        _signal([pid for pid in tree if tree[pid] != group and not (self.wrapped and pid == self.pid)], signal.SIGTERM)
        paused = [self.status] if self.wrapped else []
        while self._reap() and time.monotonic() < end:
            self._pause(end, *paused)
            if paused and select.select(paused, [], [], 0)[0] and not os.read(self.status, 4096):
                _signal([self.pid] if self.code is None else [], signal.SIGCONT)
                paused = []

    def _kill(self) -> None:
        """Kill what is left, and give up on what cannot be killed, such as a child of sudo."""
        if not kernel.LINUX:  # orphans are not handed to us there
            _signal([-self.pid], signal.SIGKILL)
        end = time.monotonic() + 2 * GRACE_S
        dying = self.wrapped and self.code is not None  # the kernel is emptying the sandbox: no need to search
        while self._reap() and time.monotonic() < end:
            if not dying:
                _signal(_descendants(), signal.SIGKILL)
            dying = False
            if select.select([self.signals], [], [], 0.05)[0]:
                os.read(self.signals, 4096)


def _adopt_orphans() -> int:
    """Become the parent of orphaned descendants. Returns a pipe that gets the number of each signal."""
    kernel.prctl(kernel.SUBREAPER, 1)
    signals, inlet = os.pipe()
    os.set_blocking(inlet, False)
    signal.set_wakeup_fd(inlet, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    return signals


def _reap() -> tuple[dict[int, int], bool]:
    """The wait status of each child that has ended, and whether any is left."""
    ended: dict[int, int] = {}
    with suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended[child[0]] = child[1]
        return ended, True
    return ended, False


def _descendants(spared: Container[int] = ()) -> dict[int, int]:
    """Every process below this one, with its process group."""
    children: dict[int, list[tuple[int, int]]] = {}
    for pid, parent, group in _processes():
        children.setdefault(parent, []).append((pid, group))
    found, parents = {}, [os.getpid()]
    while parents:
        for pid, group in children.pop(parents.pop(), ()):
            if pid not in spared:
                found[pid] = group
                parents.append(pid)
    return found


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


def _signal(pids: list[int] | dict[int, int], number: int) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)
