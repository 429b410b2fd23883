"""Becomes a confined program. `sealed_server` makes the plan, which comes as JSON in the variable PLAN.

The program's own variables come inside the plan: as real ones, they could load code before it is confined.
"""

import json
import os
import signal
import socket
import sys
from typing import Any

from agentbot.sandbox import kernel, sealed, sealed_calls


def main() -> None:
    try:
        _become(json.loads(os.environ["PLAN"]))
    except OSError as error:
        sys.exit(f"it could not be started in confinement: {error}")


def _become(plan: dict[str, Any]) -> None:
    families = [socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK] if plan["network"] else []
    env, argv, filters = plan["env"], plan["argv"], []
    if plan["kind"] == "landlock":
        families.append(socket.AF_UNIX)  # `kernel.confine` closes those that lead outside
    else:
        filters.append(kernel.seccomp_filter())
    filters.append(sealed_calls.only_sockets(*families))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and that is inherited
        signal.signal(number, signal.SIG_DFL)
    os.chdir(plan["cwd"])
    command = sealed.seal(plan["kind"], plan["zones"], plan["names"], filters, argv, plan["shared"])
    if command is not argv:  # bubblewrap itself starts unconfined, so it must not have the variables either
        settings = [word for pair in env.items() for word in ("--setenv", *pair)]
        fd = kernel.memory_file(os.fsencode("\0".join(settings) + "\0"), inheritable=True)
        command[1:1], env = ["--args", str(fd)], {}
    os.execve(command[0], command, env)
