"""Strangers' files are decoded in a short-lived process. It is given no keys, cannot stall or crash the daemon,
and takes its memory with it. The scripts are in scripts/, and import nothing of agentbot."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from subprocess import DEVNULL, PIPE

from agentbot.media import MediaError

_INHERITED = ("PATH", "HOME", "TMPDIR", "LANG", "LC_ALL", "PYTHONPATH", "LD_LIBRARY_PATH")
_REFUSED = 3  # a script's exit code when its output is the reason


def command(script: str, *arguments: str) -> list[str]:
    return [sys.executable, "-P", str(Path(__file__).parent / "scripts" / f"{script}.py"), *arguments]


def environment(*prefixes: str) -> dict[str, str]:
    return {
        name: value for name, value in os.environ.items() if name in _INHERITED or name.upper().startswith(prefixes)
    }


async def run(script: str, arguments: Sequence[str], data: bytes, *prefixes: str) -> tuple[int | None, bytes]:
    """The exit code and the output. Cancelling it ends the process."""
    process = await asyncio.create_subprocess_exec(
        *command(script, *arguments), stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=environment(*prefixes)
    )
    try:
        output, _ = await process.communicate(data)
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    return process.returncode, output


def result(what: str, code: int | None, output: bytes) -> bytes:
    if code == _REFUSED:
        raise MediaError(output.decode(errors="replace").strip())
    if code:
        raise MediaError(f"The {what} could not be read: its decoder crashed or ran out of memory (exit code {code}).")
    return output
