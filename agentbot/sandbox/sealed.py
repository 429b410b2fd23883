"""Confines a process that is no command: a decoder or an MCP server. It needs no supervisor and no privileges.

Landlock comes first, as it costs next to nothing and works in a container. bubblewrap serves a kernel without it.
"""

import os
from collections.abc import Iterable

from agentbot.sandbox import SandboxError, kernel
from agentbot.sandbox.zones import Zones

ROOT = os.path.realpath(f"{__file__}/../../..")  # the folder that holds the package


def mechanism() -> str:
    """`landlock`, `bubblewrap` or `none`. Without Landlock it blocks for a few milliseconds."""
    if kernel.landlock_abi():
        return "landlock"
    from agentbot.sandbox.detect import detect  # too slow an import for every decoder

    try:
        return detect("bubblewrap").kind
    except SandboxError:
        return "none"


def decoder_gaps() -> tuple[str, ...]:
    """What stays open on this machine. Each completes "a decoder that a file takes over can ..."."""
    kind, filtered = mechanism(), kernel.HAS_SECCOMP
    signals_closed = filtered or kind == "bubblewrap" or kernel.landlock_abi() >= kernel.SCOPE_ABI
    gaps = {
        "read all that agentbot's user can, and put it in its result": kind == "none",
        "change the files of agentbot's user": kind == "none" and not filtered,
        "open sockets": not filtered,
        "signal agentbot": not signals_closed,
    }
    return tuple(gap for gap, is_open in gaps.items() if is_open)


def seal(
    kind: str, zones: Zones, names: Iterable[str], filters: Iterable[bytes], argv: list[str], shared: Iterable[str] = ()
) -> list[str]:
    """Returns the command to run. If that is `argv` itself, this process is confined already.

    It must have one thread, as the kernel confines only the caller. `names` are paths that lead into the zones.
    """
    filters = [program for program in filters if program]
    if kind == "bubblewrap":
        return [*_bubblewrap(zones, names, filters, shared), "--", *argv]
    if kind == "landlock":
        kernel.confine(zones, kernel.landlock_abi(), [os.getppid()])
    for program in filters:
        kernel.install_filter(program)
    return argv


def _bubblewrap(zones: Zones, names: Iterable[str], filters: list[bytes], shared: Iterable[str]) -> list[str]:
    from agentbot.sandbox.mounts import Mounts
    from agentbot.sandbox.system import inherited, which

    options = [which("bwrap", inherited()["PATH"]) or "/usr/bin/bwrap"]
    options += ["--unshare-pid", "--unshare-ipc", "--die-with-parent", "--cap-drop", "ALL"]
    mounts = Mounts(zones, shared=shared)
    options += mounts.options(names, {})
    for fd in mounts.fds:
        os.set_inheritable(fd, True)
    for program in filters:
        fd = kernel.memory_file(program, inheritable=True)
        options += ["--add-seccomp-fd" if len(filters) > 1 else "--seccomp", str(fd)]
    return options
