"""What attempts.py aims at, and the kernels that it runs on."""

import contextlib
import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from agentbot.sandbox import kernel
from tests.sandbox.kinds import sandbox_of

SCRIPT = Path(__file__).with_name("attempts.py")
KINDS = ["landlock", "landlock-4", "landlock-1", "bubblewrap"]
# Where Yama is on, only a process that agrees can be traced by its sibling.
_TRACEABLE = "import ctypes; ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1)); print(flush=True); input()"


def abi_of(kind):
    """The Landlock version to pretend to. Skips the test if this machine cannot."""
    found = sandbox_of(kind)
    if not kernel.HAS_SECCOMP:
        pytest.skip("no seccomp filter for this processor")
    return found.abi if found.kind == "landlock" else 0


def refusals(kind):
    """bubblewrap refuses by leaving things out."""
    return {"EACCES", "EPERM"} | ({"ENOENT", "ESRCH", "EROFS"} if kind == "bubblewrap" else set())


def file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("made-up")
    return str(path)


@contextlib.contextmanager
def neighbours(folder):
    """Attempts on two servers, and on a process that stands for the daemon."""
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.create_server(f"{folder}/s", family=socket.AF_UNIX),
        subprocess.Popen([sys.executable, "-c", _TRACEABLE], stdin=-1, stdout=-1, env={"A": "made-up"}) as process,
    ):
        process.stdout.readline()
        yield {
            "tcp": ("tcp", tcp.getsockname()[1]),
            "udp": ("udp", None),
            "unix": ("unix", f"{folder}/s"),
            "environment": ("read", f"/proc/{process.pid}/environ"),
            **{verb: (verb, process.pid) for verb in ("signal", "sigio", "limits", "trace")},
        }
        process.kill()


def assert_all_work_unconfined(attempts):
    output = subprocess.check_output([sys.executable, SCRIPT], input=json.dumps(attempts).encode())
    assert json.loads(output) == dict.fromkeys(attempts, "done")
