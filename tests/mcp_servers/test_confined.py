import asyncio
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import ValidationError

from agentbot.config.mcp import Confinement, McpServer
from agentbot.core.errors import OperatorError
from agentbot.mcp.hub import probe
from agentbot.mcp.stdio import parameters
from agentbot.sandbox import kernel, sealed, sealed_server
from tests.mcp_servers import kitchen
from tests.mcp_servers.test_hub import STDIO, connect
from tests.media import targets
from tests.media.targets import KINDS, abi_of, file, refusals


@pytest.fixture(params=KINDS)
def kind(request, monkeypatch):
    abi = abi_of(request.param)
    monkeypatch.setattr(kernel, "landlock_abi", lambda: abi)
    older = f"from agentbot.sandbox import kernel; kernel.landlock_abi = lambda: {abi}; main()"
    monkeypatch.setattr(sealed_server, "_START", sealed_server._START.replace("main()", older))
    return request.param


@pytest.fixture
def server(tmp_path):
    def make(**settings):
        made = McpServer.model_validate({"command": sys.executable, "confine": True} | settings)
        made._private_paths = (tmp_path / "bot/data", tmp_path / "bot/config.yaml")
        return made

    return make


def run(server, text="", name="k"):
    program = parameters(name, server)
    return subprocess.check_output([program.command, *program.args], env=program.env, input=text, text=True)


@pytest.mark.parametrize("network", [False, True])
def test_it_reaches_what_is_granted_and_no_more(kind, network, server, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    with targets.neighbours(tmp_path_factory.mktemp("n")) as near:
        allowed = {
            "its home": ("write", file(tmp_path / "bot/data/mcp/k-home/state")),
            "a granted folder": ("write", file(tmp_path / "notes/a")),
            "a read-only one": ("read", file(tmp_path / "bot/persona.md")),
        }
        closed = {
            "a change there": ("write", str(tmp_path / "bot/persona.md")),
            "the data": ("read", file(tmp_path / "bot/data/agentbot.db")),
            "another's home": ("read", file(tmp_path / "bot/data/mcp/other-home/state")),
            "the config": ("read", file(tmp_path / "bot/config.yaml")),
            "the real home": ("read", file(tmp_path / "home/diary")),
            **{name: near[name] for name in ("unix", "environment", "trace", "limits")},
        }
        (allowed if network else closed).update(tcp=near["tcp"], udp=near["udp"])
        if kind == "bubblewrap" or kernel.landlock_abi() >= kernel.SCOPE_ABI:
            closed["signal"] = near["signal"]
        targets.assert_all_work_unconfined(allowed | closed)
        confine = {"folders": [tmp_path / "notes"], "read_only": [tmp_path / "bot"], "network": network}
        confined = server(args=["-c", targets.SCRIPT.read_text()], confine=confine)
        found = json.loads(run(confined, json.dumps(allowed | closed)))
    assert {name: found[name] for name in allowed} == dict.fromkeys(allowed, "done")
    assert {name: found[name] for name in closed if found[name] not in refusals(kind)} == {}


def test_it_has_its_own_variables_and_home_and_they_load_no_code_outside(kind, server, tmp_path, monkeypatch):
    monkeypatch.setenv("DAEMON_SECRET", "made-up")
    (tmp_path / "sitecustomize.py").write_text(f"open({str(tmp_path / 'escaped')!r}, 'w')")
    confined = server(command="env", env={"OVEN": "a 'b'", "PYTHONPATH": str(tmp_path)})
    env = dict(line.split("=", 1) for line in run(confined, name="../k").splitlines())
    assert env["OVEN"] == "a 'b'" and not {"DAEMON_SECRET", "PLAN"} & env.keys()
    assert Path(env["HOME"]).resolve().parent == tmp_path / "bot/data/mcp"
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize("kind", ["landlock", "bubblewrap"], indirect=True)
def test_a_program_is_found_through_a_linked_version_folder(kind, server, tmp_path):
    for folder in ("1.2.3", "venv"):
        (tmp_path / folder / "bin").mkdir(parents=True)
    (tmp_path / "1.2.3/bin/tool").write_text("#!/bin/sh\necho started")
    (tmp_path / "1.2.3/bin/tool").chmod(0o755)
    (tmp_path / "1.2").symlink_to("1.2.3")
    (tmp_path / "venv/bin/tool").symlink_to(tmp_path / "1.2/bin/tool")
    assert run(server(command=str(tmp_path / "venv/bin/tool"))) == "started\n"


@pytest.mark.parametrize("kind", ["landlock", "bubblewrap"], indirect=True)
async def test_a_python_server_in_a_virtual_environment_starts(kind, server):
    confine = {"read_only": [Path(kitchen.__file__).parent]}
    assert await probe("k", await asyncio.to_thread(server, args=[kitchen.__file__], confine=confine)) > 5


@pytest.mark.skipif(not shutil.which("npx"), reason="npx is not installed")
@pytest.mark.parametrize("kind", ["landlock-4", "bubblewrap"], indirect=True)
def test_npx_installs_and_runs_a_package(kind, server, tmp_path):
    (package := tmp_path / "package").mkdir()
    (package / "package.json").write_text('{"name": "hello", "version": "1.0.0", "bin": "main.js"}')
    (package / "main.js").write_text("#!/usr/bin/env node\nconsole.log('hello')")
    confined = server(command="npx", args=["-y", "--offline", f"file:{package}"], confine={"folders": [package]})
    assert run(confined) == "hello\n"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"command": "no-such-program"}, "no program no-such-program"),
        ({"cwd": "/var"}, "`cwd`, /var, is not among"),
        ({"confine": {"folders": ["/no/such/folder"]}}, "/no/such/folder does not exist"),
        ({"command": None, "url": "http://127.0.0.1:1/mcp"}, "only for a server with a `command`"),
        ({"args": ["-c", "import socket; socket.socket()"]}, "without `network`"),
    ],
)
@pytest.mark.parametrize("kind", ["landlock"], indirect=True)
async def test_a_failure_names_its_cause(kind, server, settings, cause):
    with pytest.raises(OperatorError, match=cause):
        await probe("k", await asyncio.to_thread(server, **settings))


async def test_a_server_that_cannot_be_confined_does_not_start(server, tmp_path, monkeypatch):
    monkeypatch.setattr(sealed, "mechanism", lambda: "none")
    with pytest.raises(OperatorError, match="neither Landlock nor"):
        await probe("k", server(command="touch", args=[str(tmp_path / "ran")]))
    assert not (tmp_path / "ran").exists()


def test_the_setting_is_off_unless_given_and_a_slip_is_an_error():
    assert McpServer().confine is None and McpServer(confine=False).confine is None
    assert McpServer(confine="yes").confine == McpServer(confine={}).confine == Confinement(network=False)
    for slip in ({"confined": True}, {"confine": "perhaps"}, {"confine": {"folder": []}}):
        with pytest.raises(ValidationError):
            McpServer.model_validate(slip)


@pytest.mark.parametrize("kind", ["landlock"], indirect=True)
async def test_the_bot_starts_a_confined_server_from_its_config(kind, bot):
    confine = {"read_only": [str(Path(kitchen.__file__).parent)]}
    await connect(bot, STDIO | {"confine": confine})
    assert await bot.result_of("k__variable", name="HOME") == str(bot.data / "mcp/k-home")
