"""The browser's place in the sandbox, and the pool. Its network is closed throughout."""

import asyncio
import os
import socket
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentbot.config.sandbox import SandboxSettings
from agentbot.sandbox import SandboxError, supervisor
from agentbot.sandbox.browser import client, outline, pool
from agentbot.sandbox.browser.protocol import PAGE_CHARS, Step
from agentbot.sandbox.limits import Limits
from agentbot.sandbox.network.rule import Reach
from tests.sandbox.kinds import on
from tests.standins.waiting import until

KINDS = ["bubblewrap", "landlock", "landlock-1"]
PAGE = Step("main", "open", text="data:text/html,<script>document.write('sum ', 20 + 22)</script>")
SPINNING = Step("main", "open", text="data:text/html,<script>for(;;);</script>")


@pytest.fixture
def program(sandbox):
    try:
        return client.find_chromium(SandboxSettings(), sandbox)
    except client.Unavailable as why:
        pytest.skip(str(why))


@pytest.fixture
def browsers(machine, program):
    machine.grant(reach=Reach(offline=True))
    return pool.Pool(machine.launcher, program, machine.data, 1)


once = on("landlock")  # for what does not depend on the kind of sandbox


def processes_in(folder):
    return [p for p in psutil.process_iter(["cwd"]) if str(folder) in (p.info["cwd"] or "")]


async def test_it_sees_only_the_workspace_and_listens_on_no_port(machine, browsers):
    granted = machine.file("granted/note.txt")
    machine.grant(readable=(granted.parent,), env={"GRANTED": "dummy-secret"})
    assert "sum 42" in (await browsers.take(machine.boundary, PAGE)).text
    for closed in (granted, machine.file("data/workspaces/theirs/note.txt")):
        report = await browsers.take(machine.boundary, Step("main", "open", text=str(closed)))
        assert report.failed and "ERR_" in report.text and "dummy-secret" not in report.text
    running = processes_in(machine.workspace)
    assert not [p for p in running if "GRANTED" in p.environ() or p.net_connections("inet")]
    await machine.launcher.close()
    assert len(running) > 3 and not processes_in(machine.workspace)


async def test_a_linked_command_can_listen_on_a_unix_socket_but_connect_to_none(machine):
    script = """if True:
        import os, socket
        (server := socket.socket(socket.AF_UNIX)).bind("own"); server.listen()
        os.write(int(os.environ["AGENTBOT_LINK"]), b"%d" % socket.socket(socket.AF_UNIX).connect_ex("own"))"""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ended, output = await machine.run(f"python3 -c '{script}'", link=theirs)
        assert ended.state == "done" and ours.recv(9) == b"13", output


@once
async def test_a_linked_command_that_ignores_the_daemons_end_is_ended(machine):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        process = await machine.start("sleep 1000", link=theirs)
    process._supervisor.shutdown(socket.SHUT_RDWR)
    await until((process.folder / supervisor.EXIT).exists)


@once
async def test_a_full_pool_refuses_or_makes_room_and_an_idle_browser_ends(machine, browsers, monkeypatch):
    other = replace(machine.boundary, workspace=machine.workspace.with_name("other"))
    await browsers.take(machine.boundary, PAGE)
    monkeypatch.setattr(pool, "KEPT_S", 0)
    waiting = asyncio.create_task(browsers.take(machine.boundary, replace(SPINNING, seconds=2)))
    with pytest.raises(SandboxError, match="max_browsers"):
        await asyncio.create_task(browsers.take(other, PAGE))
    assert "did not answer within 2 s" in (await waiting).text
    monkeypatch.setattr(pool, "IDLE_S", 0.1)
    assert "sum 42" in (await browsers.take(other, PAGE)).text
    assert not processes_in(machine.workspace)
    await until(lambda: not processes_in(other.workspace) and not list(machine.data.glob("jobs/*/*")), every=0.1)


@once
async def test_another_node_takes_the_profile_over(machine, browsers, program):
    for node in (browsers, pool.Pool(machine.launcher, program, machine.data, 1)):
        assert "sum 42" in (await node.take(machine.boundary, PAGE)).text
    assert [p.cmdline()[1] for p in processes_in(machine.workspace) if "python" in p.name()] == ["-ISc"]


@once
async def test_limits_hold_and_a_killed_browser_starts_again(machine, browsers):
    with pytest.raises(SandboxError, match="max_memory_mb"):
        await browsers.take(replace(machine.boundary, limits=Limits(memory_mb=20)), SPINNING)
    assert "sum 42" in (await browsers.take(machine.boundary, PAGE)).text


@once
@pytest.mark.parametrize("answer", ["echo nonsense", "echo '{\"text\": 1}'", "yes | tr -d '\\n'"])
async def test_a_driver_that_talks_nonsense_is_closed(machine, browsers, monkeypatch, answer):
    driver = f"{{ read -r; {answer}; }} <&$AGENTBOT_LINK >&$AGENTBOT_LINK"
    monkeypatch.setattr(client, "_command", lambda _: (driver, ()))
    with pytest.raises(SandboxError, match="no proper answer"):
        await browsers.take(machine.boundary, PAGE)


@on("bubblewrap", "landlock")
def test_doctor_starts_it_as_a_user_with_no_privileges(program, kind, tmp_path):
    script = """if True:
        import asyncio, os, sys
        from agentbot.cli.doctor_browser import check_browser
        from agentbot.config.settings import Settings
        for program in (None, "/bin/false", "/missing"):
            settings = Settings(data_dir=sys.argv[1], sandbox={"mode": sys.argv[2], "chromium": program})
            print(*asyncio.run(check_browser(settings))[0])
        print(os.getuid(), "playwright" in sys.modules, os.listdir(sys.argv[1]))"""
    as_user = ["unshare", "--map-user=1000", "--map-group=1000", "--net"]
    if subprocess.run([*as_user, "true"]).returncode:
        pytest.skip("needs user namespaces")
    command = [*as_user, sys.executable, "-c", script, tmp_path, kind]
    works, broken, missing, rest = subprocess.check_output(
        command, env={"PATH": os.environ["PATH"]}, text=True
    ).splitlines()
    assert works.startswith("ok browser") and works.endswith(f"under {kind}")
    assert broken.startswith("FAULT") and "does not work" in broken and "is no program" in missing
    assert rest == "1000 False []"


@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(1, 3 * PAGE_CHARS)), max_size=8))
def test_pages_are_bounded_and_lose_nothing(runs):
    pages = outline.paged(lines := [letter * count for letter, count in runs])
    assert max(map(len, pages)) <= PAGE_CHARS and "".join(pages).replace("\n", "") == "".join(lines)
