"""Finds the best sandbox that works on this machine."""

import os
import stat
import subprocess
from dataclasses import dataclass
from typing import Literal

from agentbot.sandbox import SandboxError, kernel
from agentbot.sandbox.network import traps
from agentbot.sandbox.spawn import ISOLATION
from agentbot.sandbox.system import inherited, which


@dataclass(frozen=True)
class Sandbox:
    kind: Literal["bubblewrap", "landlock", "none"]
    abi: int  # the Landlock version in use, or 0
    gaps: tuple[str, ...]  # what stays open; each completes "commands can ..."
    offline: str = ""  # why commands get no network at all, where the rule cannot be applied


def detect(mode: Literal["auto", "bubblewrap", "landlock", "none"] = "auto", abi: int | None = None) -> Sandbox:
    """Blocks for a few milliseconds. `abi` forces a lower Landlock version."""
    abi = kernel.landlock_abi() if abi is None else min(abi, kernel.landlock_abi())
    if mode in ("auto", "bubblewrap"):
        try:
            return _bubblewrap(abi)
        except SandboxError:
            if mode == "bubblewrap":
                raise
    if mode != "none" and abi and kernel.HAS_SECCOMP:  # only a filter can close the network
        return _landlock(abi)
    if mode == "landlock":
        raise SandboxError("Landlock is not available: use 64-bit Linux 5.13 or later, or set the sandbox to auto")
    return Sandbox("none", 0, ("do all that agentbot's user can, and so read its secrets",))


def _bubblewrap(abi: int) -> Sandbox:
    bwrap = which("bwrap", inherited()["PATH"]) if kernel.LINUX else None
    if not bwrap:
        raise SandboxError("bubblewrap is not installed: install it (Linux only), or set the sandbox to auto")
    try:
        trial = [bwrap, "--ro-bind", "/", "/", *ISOLATION, "--proc", "/proc", "--dev", "/dev", "/bin/sh", "-c", ":"]
        subprocess.run(trial, env={}, stdin=subprocess.DEVNULL, capture_output=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError) as error:
        cause = " ".join(os.fsdecode(getattr(error, "stderr", None) or str(error)).split())
        raise SandboxError(
            f"bubblewrap does not work here ({cause}): allow it user namespaces, or set the sandbox to auto"
        ) from None
    offline = traps.obstacle()
    if os.stat(bwrap).st_mode & stat.S_ISUID:  # Landlock or a filter would take away the privilege that it needs
        abi, offline = 0, "it takes a bwrap that is not setuid"
    gaps = {
        "reach the host's abstract Unix sockets": abi < kernel.SCOPE_ABI and not offline,
        "use the kernel keyring": not kernel.HAS_SECCOMP,
    }
    return Sandbox("bubblewrap", abi, tuple(gap for gap, is_open in gaps.items() if is_open), offline)


def _landlock(abi: int) -> Sandbox:
    gaps = {
        "see the command lines of other processes, and lower their priority": True,
        "see that a file outside exists, and change its mode and times if agentbot's user owns it": True,
        "use the shared memory of agentbot's user": True,
        "signal other processes of agentbot's user": abi < kernel.SCOPE_ABI,
    }
    return Sandbox("landlock", abi, tuple(gap for gap, is_open in gaps.items() if is_open), traps.obstacle())
