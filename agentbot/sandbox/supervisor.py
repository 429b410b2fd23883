"""The process that owns a command.

The daemon sends the fork server one end of a socket pair, and a supervisor waits on it. Then:

    daemon: HELLO, with the socket that the command is linked to the daemon by, if it is
    daemon: the set-up     supervisor: starts a shell in the sandbox, where it waits
    daemon: the job        supervisor: claims the folder; READY or an error number
    daemon: GO             supervisor: hands the shell its command
    daemon: orders, if any supervisor: the exit record, such as "done 0"

Nothing runs before GO, and by then the folder holds a socket on which a restarted daemon can hold the last exchange.
"""

import marshal
import os
import resource
import select
import signal
import socket
import time
from contextlib import ExitStack, suppress
from io import BufferedReader
from types import SimpleNamespace

from agentbot.sandbox import control, kernel, tree
from agentbot.sandbox.limits import Excess, Limits
from agentbot.sandbox.network.broker import Broker
from agentbot.sandbox.output import Output, open_terminal
from agentbot.sandbox.spawn import complain, spawned, survey
from agentbot.sandbox.system import System

HELLO, READY, GO = b"h", b"ready", b"g"
CONTROL, EXIT = "control", "exit"  # in a command's folder
LINK = "AGENTBOT_LINK"  # the variable with the number of that socket
GRACE_S = 1.0
ORPHANED_S = 5.0  # how long a linked command outlives the daemon


class Supervisor:
    """Owns one command: its process tree, deadline, output and exit record."""

    def __init__(self, daemon: socket.socket, signals: int, null: int, fork_server: socket.socket) -> None:
        daemon.set_inheritable(False)
        daemon.setblocking(True)
        self.watchers = {daemon: bytearray()}  # each with what it has sent of its next order
        self.typed = bytearray()  # what the terminal has not taken yet
        self.deadline = 0.0
        self.excess: Excess | None = None
        self.signals, self.null, self.fork_server = signals, null, fork_server
        self.undo = ExitStack()  # all that this command leaves in the process
        self.listener = self.undo.enter_context(socket.socket(socket.AF_UNIX))
        self.listeners: list[socket.socket] = []
        self.pid = 0
        self.links: list[int] = []
        self.broker: Broker | None = None
        self.code: int | None = None

    def run(self, system: System) -> bool:
        """True if the process is as good as new afterwards."""
        self._was_signalled(0)
        self.excess = None  # it came too late for the last command
        try:
            self._serve(system)
        finally:
            if self.code is None:  # a shell that never got its command
                self._kill()
            if self.broker:
                self.broker.close()
        if self._reap() or self.links or (self.broker and self.broker.has_started):
            return False
        for watcher in self.watchers:
            watcher.close()
        self.undo.close()
        for standard in range(3):
            os.dup2(self.null, standard)
        os.chdir("/")
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        return not self._was_signalled(0)

    def _own(self, fd: int) -> int:
        self.undo.callback(os.close, fd)
        return fd

    def _serve(self, system: System) -> None:
        [daemon] = self.watchers
        with suppress(OSError):
            self.links = socket.recv_fds(daemon, len(HELLO), 1)[1]  # inheritable
        stream = self.undo.enter_context(daemon.makefile("rb"))
        if not (setup := _receive(stream)):  # a spare that was never needed
            return
        if self.links:
            setup.env[LINK] = str(self.links[0])
        (stdin, script), (output, stdout) = os.pipe(), open_terminal() if setup.terminal else os.pipe()
        self.status, status = (end.detach() for end in socket.socketpair())  # a pipe could be reopened in /proc
        os.set_blocking(self._own(self.status), False)
        script_file = self.undo.enter_context(open(script, "wb"))  # noqa: SIM115
        for fd, standard in ((stdin, 0), (stdout, 1), (stdout, 2)):
            os.dup2(fd, standard)
        os.close(stdin)
        os.close(stdout)
        self._own(output)
        self.wrapped, self.spawned_at, surveyed = setup.kind == "bubblewrap", time.monotonic(), None
        try:
            surveyed = survey(setup, system)
            zones = {path: facts[0] for path, facts in surveyed.items()}
            self.pid, calls = self.undo.enter_context(spawned(setup, system, zones, status))
            self.broker = None if calls is None else Broker(self._own(calls), setup, system.env)
        except Exception as error:  # the command's output is the only place where a cause can be seen
            complain(error)
            self.code = 126
        for fd in (status, *self.links):
            os.close(fd)
        files = resource.getrlimit(resource.RLIMIT_NOFILE)
        self.undo.callback(resource.setrlimit, resource.RLIMIT_NOFILE, files)
        with suppress(ValueError):  # select() takes no higher numbers
            resource.setrlimit(resource.RLIMIT_NOFILE, (1024, files[1]))
        os.dup2(self.null, 0)
        if not (job := _receive(stream)):
            return
        if setup.ahead and (not self._reap() or self.code is not None or survey(setup, system) != surveyed):
            return  # out of date: the daemon sees its socket close and takes another supervisor
        stream.close()
        signal.signal(signal.SIGTERM, lambda *_: None)
        try:
            os.makedirs(job.folder, 0o700)
            os.chdir(job.folder)
            self.output = Output(output, job.max_output)
            self._own(self.output.file)
        except OSError as error:
            daemon.sendall(b"%d" % (error.errno or 0))
            return
        with suppress(OSError):  # on a volume without sockets the command still runs, but cannot be found again
            self.listener.bind(CONTROL)
            self.listener.listen()
            self.listeners.append(self.listener)
        takes = control.DEADLINE + control.TYPE * setup.terminal
        with suppress(OSError), open(control.TAKES, "wb") as file:
            file.write(takes)
        go = False
        with suppress(OSError):
            daemon.sendall(READY)
            go = daemon.recv(1) == GO
        if go:
            with suppress(BrokenPipeError), script_file:
                script_file.write(job.command.encode() + b"\0")
            data_folder = os.path.commonpath([job.folder, workspace := setup.paths[0]])
            with suppress(OSError):  # it was killed, and the next one will find us
                self.fork_server.send(marshal.dumps((os.getpid(), os.getcwd(), workspace, data_folder, setup.limits)))
        state = self._supervise(job.timeout_s) if go else "cancelled"
        why = Limits(*setup.limits).explain(self.excess) if self.excess and state == "failed" else ""
        self.output.finish(why and f"\n[The command was ended: {why}]\n")
        record = f"{state} {'-' if self.code is None else self.code}\n".encode()
        with suppress(OSError):
            os.write(self._own(os.open(EXIT, os.O_WRONLY | os.O_CREAT, 0o600)), record)
            os.unlink(CONTROL)
        for watcher in self.watchers:
            with suppress(OSError):
                watcher.sendall(record)

    def _supervise(self, timeout_s: float) -> str:
        self.deadline, asked = time.monotonic() + timeout_s, False
        while self._reap() and self.code is None and not asked and time.monotonic() < self.deadline:
            asked = self._pause(self.deadline)
            if self.excess:
                self._kill()
                return "failed"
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
        unserved = [self.broker.listener] if self.broker and not self.broker.has_started else []
        sources += unserved
        sinks = [self.output.pipe] if self.typed else []
        ready, has_room, _ = select.select(sources, sinks, [], min(max(until - time.monotonic(), 0), 86_400))
        if has_room:
            with suppress(BlockingIOError):
                del self.typed[: os.write(self.output.pipe, self.typed)]
        if self.broker and unserved and unserved[0] in ready:
            self.broker.start()
        asked = self.signals in ready and self._was_signalled(0)
        if self.output.pipe in ready:
            self.output.copy()
        for watcher in [watcher for watcher in self.watchers if watcher in ready]:
            with suppress(OSError):
                if data := watcher.recv(65_536):
                    self.watchers[watcher] += data
                    asked |= self._obey(self.watchers[watcher])
                    continue
            del self.watchers[watcher]
            watcher.close()
            if self.links and not self.watchers:
                self.deadline = min(self.deadline, time.monotonic() + ORPHANED_S)
        if self.listener in ready:
            with suppress(OSError):
                self.watchers[self.listener.accept()[0]] = bytearray()
        return asked

    def _obey(self, heard: bytearray) -> bool:
        """True if one of the orders is to stop."""
        for order, body in control.unpack(heard):
            if order == control.STOP:
                return True
            if order == control.TYPE:
                self.typed += body
            elif order == control.DEADLINE:
                self.deadline = time.monotonic() + float(body)
        return False

    def _reap(self) -> bool:
        """Note the shell's exit code. True while any child is left."""
        ended, more = tree.reap()
        if self.pid in ended and self.code is None:
            code = os.waitstatus_to_exitcode(ended[self.pid])
            self.code = code if code >= 0 else 128 - code
        return more

    def _terminate(self) -> None:
        """Send SIGTERM to the whole tree, once each, and give it time to go."""
        end = time.monotonic() + GRACE_S
        if self.wrapped:  # bubblewrap kills all when the shell ends; paused, it lets the shell's children tidy up
            tree.send([self.pid], signal.SIGSTOP)
        if not (group := self._group()):
            return
        known = {} if kernel.LINUX else tree.descendants()  # orphans cannot be traced there, so search first
        tree.send([-group], signal.SIGTERM)  # most die here, before the slower search for the rest
        groups = known or tree.descendants()
        tree.send([pid for pid in groups if groups[pid] != group and pid != self.pid], signal.SIGTERM)
        paused = [self.status] if self.wrapped else []
        while (self._reap() or (known and tree.send([-group], 0))) and time.monotonic() < end:
            self._pause(time.monotonic() + 0.02 if known else end, *paused)
            with suppress(BlockingIOError):
                if paused and not os.read(self.status, 4096):  # the sandbox is empty
                    tree.send([self.pid] if self.code is None else [], signal.SIGCONT)
                    paused = []

    def _group(self) -> int | None:
        """The shell's process group, or None if there is no shell yet."""
        with suppress(OSError, ValueError):
            if not self.wrapped:
                return self.pid if os.getpgid(self.pid) == self.pid else None
            if time.monotonic() - self.spawned_at > GRACE_S or len(tree.descendants()) > 2:  # bubblewrap is two
                words = os.read(self.status, 4096).replace(b",", b" ").split()
                return int(words[words.index(b'"child-pid":') + 1])
        return None

    def _kill(self) -> None:
        """Kill what is left, and give up on what cannot be killed, such as a child of sudo."""
        if self.pid and not kernel.LINUX:  # orphans are not handed to us there
            tree.send([-self.pid], signal.SIGKILL)
        end = time.monotonic() + 2 * GRACE_S
        dying = self.wrapped and self.code is not None  # the kernel is emptying the sandbox: no need to search
        while self._reap() and time.monotonic() < end:
            if not dying:
                tree.send(tree.descendants(), signal.SIGKILL)
            dying = False
            self._was_signalled(0.05)

    def _was_signalled(self, wait_s: float) -> bool:
        """Takes the signals that have come. True if one is SIGTERM."""
        numbers = os.read(self.signals, 4096) if select.select([self.signals], [], [], wait_s)[0] else b""
        self.excess = next((excess for excess in Excess if excess in numbers), self.excess)
        return signal.SIGTERM in numbers


def _receive(stream: BufferedReader) -> SimpleNamespace | None:
    with suppress(EOFError, OSError):
        return SimpleNamespace(**marshal.loads(stream.read(int.from_bytes(stream.read(4)))))
    return None
