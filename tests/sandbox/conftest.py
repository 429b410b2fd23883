import itertools
import re
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from agentbot.sandbox.boundary import Boundary
from agentbot.sandbox.launcher import Launcher
from tests.sandbox.kinds import sandbox_of

CONFINING = ["bubblewrap", "landlock", "landlock-4", "landlock-2"]
REFUSALS = (
    "Permission denied|Operation not permitted|Read-only file system|No such file or directory|No such process"
    "|Device or resource busy|Invalid cross-device link|Directory nonexistent"
)
BROKEN = "could not be started|bwrap:|command not found|syntax error|(Syntax|Name|Type|Attribute|Import)Error"


class Machine:
    """A data folder, a workspace in it and a launcher."""

    def __init__(self, root, sandbox):
        self.root, self.sandbox, self.launcher = root, sandbox, Launcher(sandbox)
        self.data = root / "data"
        self.workspace = self.data / "workspaces" / "mine"
        self.boundary = Boundary(self.workspace, hidden=(self.data,))
        self.folders = (self.data / "jobs" / str(n) for n in itertools.count())

    def grant(self, **changes):
        self.boundary = replace(self.boundary, **changes)

    def file(self, name, text="dummy-secret"):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    async def start(self, command, folder=None, **options):
        options = {"timeout_s": 1200, "max_output": 1_000_000} | options
        return await self.launcher.start(folder or next(self.folders), command, self.boundary, **options)

    async def run(self, command, **options):
        process = await self.start(command, **options)
        return await process.wait(), (process.folder / "output").read_text()

    async def output(self, command, **options):
        ended, output = await self.run(command, **options)
        assert ended.state == "done", output
        return output

    async def refuses(self, *commands, saying=None):
        """Each must fail as a refusal does. A probe that is merely broken says something else."""
        for command in commands:
            ended, output = await self.run(command)
            assert ended.state == "failed" and ended.code < 126, (command, output)
            assert re.search(saying or REFUSALS, output), (command, output)
            assert not re.search(BROKEN, output), (command, output)
            assert "dummy-secret" not in output


def pytest_generate_tests(metafunc):
    if "kind" in metafunc.fixturenames:
        usual = getattr(metafunc.module, "KINDS", CONFINING)
        metafunc.parametrize("kind", getattr(metafunc.function, "kinds", usual))


@pytest.fixture
def sandbox(kind):
    return sandbox_of(kind)


@pytest.fixture
async def machine(sandbox):
    # Like real data, it lies outside the /tmp that commands get.
    with tempfile.TemporaryDirectory(dir="/var/tmp", ignore_cleanup_errors=True) as root:
        machine = Machine(Path(root).resolve(), sandbox)
        yield machine
        await machine.launcher.close()
