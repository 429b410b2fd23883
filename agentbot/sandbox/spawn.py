"""Starts a shell that waits for its command, inside bubblewrap, inside Landlock or in the open."""

import fcntl
import os
import signal
import subprocess
import termios
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from shlex import quote
from types import SimpleNamespace

from agentbot.sandbox import helpers, kernel, limits
from agentbot.sandbox.mounts import Mounts
from agentbot.sandbox.network import traps
from agentbot.sandbox.system import System, which
from agentbot.sandbox.zones import (
    HIDDEN,
    HOST,
    READ,
    TEMP,
    WRITE,
    Zones,
    granted,
    lineage,
    nearest_folder,
    right_at,
    tmp_entry,
)

ISOLATION = ("--unshare-pid", "--unshare-ipc", "--new-session", "--die-with-parent", "--cap-drop", "ALL")
_DEVICES = (
    *("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"),
    *("/dev/tty", "/dev/ptmx", "/dev/pts/ptmx", kernel.SHARED_MEMORY),
)
# The shell reads its command from stdin, so it can be started ahead, and no length or listing of arguments applies.
_BASH_READ, _SH_READ = 'read -rd ""', "REPLY=$(cat)"
_SHELL_PATH = "/bin:/usr/bin:/usr/local/bin:/run/current-system/sw/bin"
_TERMINAL_ENV = {"TERM": "xterm", "PAGER": "cat"}


def survey(setup: SimpleNamespace, system: System) -> dict[str, tuple[int, ...]]:
    """Each zone that exists or must stay hidden, with its right and enough to tell if it has been replaced."""
    zones = system.zones_with(granted(*setup.paths))
    found: dict[str, tuple[int, ...]] = {path: (HIDDEN,) for path in zones if zones[path] == HIDDEN}
    for path, right in zones.items():
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            info = os.stat(path)
            found[path] = right, info.st_ino, info.st_ctime_ns if right == HIDDEN else 0
    for path in found:  # a folder above a hole may be shown entry by entry, so its entries matter too
        if setup.kind == "landlock":
            nearest = lineage(path)[1:]
        else:
            nearest = [nearest_folder(path)] if zones[path] == HIDDEN else []
        with suppress(OSError):
            found[path] += tuple(
                os.stat(above).st_ctime_ns for above in nearest if right_at(above, zones) > zones[path]
            )
    return found


@contextmanager
def spawned(setup: SimpleNamespace, system: System, zones: Zones, status: int) -> Iterator[tuple[int, int | None]]:
    """Start a shell on this process's standard streams, as the leader of a new session.

    Gives its pid, and the file on which its socket calls arrive, if they are brokered.
    bubblewrap names the sandbox's first process on `status`, and holds it open until the sandbox is empty.
    """
    outcome: SimpleQueue[tuple[int, int | None] | Exception] = SimpleQueue()
    released = SimpleQueue[None]()

    def start() -> None:
        """Filters and priority pass from a thread to its children, and leave the supervisor's other threads free."""
        try:
            with limits.humbled(limits.Limits(*setup.limits)):
                is_brokered = setup.kind != "none" and not setup.offline
                listener = traps.install(terminals=setup.kind == "landlock") if is_brokered else None
                pid = _spawn(setup, system, zones, status)
            outcome.put((pid, listener))
        except Exception as error:
            outcome.put(error)
        released.get()  # the shell is killed when the thread that started it ends

    threading.Thread(target=start, daemon=True).start()
    try:
        if isinstance(started := outcome.get(), Exception):
            raise started
        yield started
    finally:
        released.put(None)


def _spawn(setup: SimpleNamespace, system: System, zones: Zones, status: int) -> int:
    workspace, writable, readable, *_ = setup.paths
    home = os.path.realpath(workspace)
    os.chdir(home)
    env = _environment(setup, system, zones, home)
    names = [*system.named, workspace, *writable, *readable]
    moved = _under_tmp(zones, names) if setup.kind == "bubblewrap" else []
    env.setdefault("SHELL", which("bash", _SHELL_PATH) or "/bin/sh")  # or bash looks its user up, through sockets
    argv = _shell(setup, _link_back(moved, home))

    if setup.kind == "bubblewrap":
        options, folders = _bubblewrap(setup, zones, names, home, moved)
        passed = {"--info-fd": os.dup(status), "--sync-fd": os.dup(status)}
        if program := kernel.seccomp_filter():
            passed["--seccomp"] = kernel.memory_file(program)
        options += [word for option, fd in passed.items() for word in (option, str(fd))]
        options += [word for pair in env.items() for word in ("--setenv", *pair)]
        passed["--args"] = kernel.memory_file(os.fsencode("\0".join(options) + "\0"))
        for fd in (*passed.values(), *folders):
            os.set_inheritable(fd, True)
        kernel.scope_sockets(setup.abi, connects=bool(setup.offline))
        bwrap = which("bwrap", system.outside_env["PATH"]) or "/usr/bin/bwrap"
        argv = [bwrap, "--args", str(passed["--args"]), *argv]
        # Not `os.posix_spawn`, which cannot start a session in portable builds of Python.
        process = subprocess.Popen(argv, env={}, start_new_session=True, close_fds=False)
        process.returncode = 0  # or the object would collect the exit status, which the supervisor needs
        for fd in (*passed.values(), *folders):
            os.close(fd)
        return process.pid

    protected = [setup.daemon, os.getppid(), os.getpid()]
    if pid := os.fork():
        return pid
    try:
        for number in (signal.SIGTERM, signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.setsid()
        if setup.terminal:
            fcntl.ioctl(1, termios.TIOCSCTTY, 0)
        if setup.kind == "landlock":
            zones = {"/proc": READ} | dict.fromkeys(_DEVICES, WRITE) | zones
            kernel.confine(zones, setup.abi, protected, connects=False, listens=setup.linked and not setup.offline)
            if setup.offline:
                kernel.install_filter(traps.program(brokered=False))
        kernel.prctl(kernel.PDEATHSIG, signal.SIGKILL)
        os.execve(argv[0], argv, env)
    except Exception as error:
        complain(error)
    finally:
        os._exit(126)


def complain(error: Exception) -> None:
    os.write(2, f"The command could not be started: {error}\n".encode(errors="replace"))


def _shell(setup: SimpleNamespace, first_steps: str) -> list[str]:
    bash = which("bash", _SHELL_PATH)
    shell, read = (bash, _BASH_READ) if bash else ("/bin/sh", _SH_READ)
    run = f'{first_steps}eval "$REPLY"'
    if not setup.terminal:
        return [shell, "-c", f"{read} && exec </dev/null && {run}"]
    if setup.kind != "bubblewrap":
        return [shell, "-c", f"{read} && exec <&1 && {run}"]
    # bubblewrap starts a session without a terminal, so the shell starts another, which takes the one on its stdin.
    inner = [which("setsid", _SHELL_PATH) or "setsid", "-c", shell, "-c", f"{read} <&3 && exec 3<&- && {run}"]
    return [shell, "-c", 'exec "$@" 3<&0 <&1', shell, *inner]


def _environment(setup: SimpleNamespace, system: System, zones: Zones, home: str) -> dict[str, str]:
    given = {**(_TERMINAL_ENV if setup.terminal else {}), **setup.env}
    if not setup.confined:
        return {**system.outside_env, **given}
    with suppress(OSError):  # it exists, or the disk is full and a command is needed to clear it
        os.mkdir(TEMP, 0o700)
    visible = [name for name, real in system.real_path.items() if setup.kind == "none" or right_at(real, zones)]
    path = ":".join(visible)
    helpers.provide(folder := os.path.dirname(home) + "/.bin", path, system.python)
    if os.path.isdir(folder):
        zones[folder], path = READ, f"{folder}:{path}"
        given = {"GIT_CONFIG_SYSTEM": f"{folder}/{helpers.GIT_CONFIG}"} | given
        if setup.kind == "landlock" and setup.abi < kernel.SOCKET_ABI:
            given = {"PYTHONPATH": folder} | given
    own = {"HOME": home, "TMPDIR": f"{home}/{TEMP}", "PATH": f"{home}/.local/bin:{path}", "PYTHONUNBUFFERED": "1"}
    return {**system.env, **own, **given}


def _under_tmp(zones: Zones, names: list[str]) -> list[str]:
    """The entries of the machine's /tmp that hold a zone, unless the sandbox has no /tmp of its own."""
    visible = [*names, *(path for path in zones if zones[path] != HIDDEN)]
    return [] if right_at("/tmp", zones) else sorted({entry for path in visible if (entry := tmp_entry(path))})


def _link_back(moved: list[str], home: str) -> str:
    """Shell steps that give moved folders their names again. Inside the sandbox, a planted link misleads nobody."""
    steps = [f"[ -L {quote(entry)} ] || ln -s {quote(HOST + entry)} {quote(entry)}" for entry in moved]
    steps = [f"[ -d {TEMP} ] || mkdir {TEMP}", *steps, f"cd {quote(home)}"]
    return f"{{ {'; '.join(steps)} || :; }} 2>/dev/null && " if moved else ""


def _bubblewrap(
    setup: SimpleNamespace, zones: Zones, names: list[str], home: str, moved: list[str]
) -> tuple[list[str], list[int]]:
    """Its options for what the command sees, and the files that they name."""

    def inside(path: str) -> str:
        return HOST + path if tmp_entry(path) in moved else path

    *_, hidden, shared = setup.paths
    # Root has private files all over /etc, and rebuilding their folders would slow each command many times over.
    covered = zones.keys() - map(os.path.realpath, hidden) if os.getuid() == 0 else ()
    mounts = Mounts(zones, inside, shared, covered)
    if right_at("/tmp", zones):  # a grant of /tmp itself is mounted over it
        shown = mounts.options(names, {}, "--tmpfs", "/tmp")
    else:  # a link is resolved inside the sandbox; a mount could be pointed outside
        shown = mounts.options(names, {"/tmp": f"{home}/{TEMP}"})
    return [*ISOLATION, *shown, "--chdir", inside(home), *(["--unshare-net"] if setup.offline else [])], mounts.fds
