"""Works out what a confined server may reach, and the command that starts it so."""

import json
import os
import sys
from collections.abc import Iterator
from typing import NamedTuple

from agentbot.sandbox import SandboxError, kernel, sealed
from agentbot.sandbox.boundary import Boundary
from agentbot.sandbox.system import System, which
from agentbot.sandbox.zones import HIDDEN, READ, TEMP, WRITE, Zones, granted, right_at, within, zone_of

_START = "import sys; sys.path.append(sys.argv[1]); from agentbot.sandbox.sealed_program import main; main()"
_MOST_LINKS = 40  # as many as Linux follows
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")


class Launch(NamedTuple):
    argv: list[str]
    env: dict[str, str]


def confined(argv: list[str], boundary: Boundary, cwd: str | None, *, network: bool) -> Launch:
    """The boundary's workspace is the server's home. Blocks, and raises SandboxError."""
    if (kind := sealed.mechanism()) == "none":
        raise SandboxError("this machine has neither Landlock nor a working bubblewrap")
    if not kernel.HAS_SECCOMP:
        raise SandboxError("sockets can be closed only on x86-64 and ARM64")
    system = System()
    home, writable, readable, _, shared = boundary.paths()
    if missing := next((path for path in (*writable, *readable) if not os.path.exists(path)), None):
        raise SandboxError(f"the granted folder {missing} does not exist")
    zones = system.zones_with(granted(*boundary.paths()))
    os.makedirs(f"{home}/{TEMP}", 0o700, exist_ok=True)
    if right_at(cwd := cwd or os.path.realpath(home), zones) == HIDDEN:
        raise SandboxError(f"its `cwd`, {cwd}, is not among the granted folders")

    search = boundary.env.get("PATH", os.environ.get("PATH", os.defpath))
    program = os.path.normpath(os.path.join(cwd, argv[0])) if "/" in argv[0] else which(argv[0], search)
    if not (program and os.path.isfile(program)):
        raise SandboxError(f"there is no program {argv[0]}")
    parts = [path for path in _installation(program) if _may_add(path, zones)]
    zones = {real: READ for real in map(os.path.realpath, parts) if not zone_of(real, zones)} | zones

    path = [os.path.dirname(program), *system.path]
    visible = ":".join(dict.fromkeys(folder for folder in path if right_at(os.path.realpath(folder), zones)))
    env = {**system.env, "HOME": home, "TMPDIR": f"{home}/{TEMP}", "PATH": visible, **boundary.env}
    if kind == "landlock":
        zones = {"/proc": READ} | dict.fromkeys(_DEVICES, WRITE) | zones
    names = [*system.named, home, *parts, *_way_to(program), *_way_to(f"{os.path.dirname(program)}/python")]
    plan = {"kind": kind, "zones": zones, "names": names, "shared": shared, "network": network}
    plan |= {"argv": [program, *argv[1:]], "env": env, "cwd": cwd}
    variables = {"PLAN": json.dumps(plan), "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}
    return Launch([sys.executable, "-ISc", _START, sealed.ROOT], variables)


def _installation(program: str) -> list[str]:
    """A program in a `bin` folder needs its neighbours and libraries, as with nvm, uv or a virtual environment."""
    home, parts = os.path.realpath(os.path.expanduser("~")), []
    for file in (program, os.path.realpath(program)):
        parts.append(file)
        folder = os.path.dirname(file)
        for each in (folder, os.path.dirname(os.path.realpath(f"{folder}/python"))):  # an environment's base
            prefix, name = os.path.split(each)
            if name == "bin" and os.path.isdir(each) and not within(home, os.path.realpath(prefix)):
                parts += [f"{prefix}/{part}" for part in ("bin", "lib", "lib64", "pyvenv.cfg")]
    return [part for part in parts if os.path.exists(part)]


def _way_to(link: str) -> Iterator[str]:
    """Each name that a chain of links passes, and its installation: uv and pyenv link a version's whole folder."""
    for _ in range(_MOST_LINKS):
        if not os.path.islink(link):
            return
        link = os.path.normpath(os.path.join(os.path.realpath(os.path.dirname(link)), os.readlink(link)))
        yield link
        yield os.path.dirname(os.path.dirname(link))


def _may_add(path: str, zones: Zones) -> bool:
    """Not through a link that the server could have made, to be shown something else at its next start."""
    return right_at(os.path.realpath(os.path.dirname(path)), zones) != WRITE
