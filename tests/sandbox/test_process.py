import asyncio
import contextlib
import os
import random
import signal
import socket
import sys
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest
import uvloop

from agentbot.sandbox import SandboxError, spawn
from agentbot.sandbox.process import Exit, attach
from tests.standins.waiting import until

KINDS = ["bubblewrap", "landlock", "landlock-2", "none"]
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands orphans to a supervisor")
TREE = "(setsid sleep 1200 &); (sleep 1200 &); sleep 1200; true"


def working_in(folder, name=""):
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if process.cwd() == str(folder) and process.name().startswith(name):
                found.append(process)
    return found


async def sleepers(machine, count):
    await until(lambda: len(working_in(machine.workspace, "sleep")) == count)
    return working_in(machine.workspace, "sleep")


def alive(processes):
    living = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            living += [process] if process.is_running() and process.status() != psutil.STATUS_ZOMBIE else []
    return living


async def printed(process, text):
    await until(lambda: text in (process.folder / "output").read_text())


async def test_the_exit_code_and_both_streams_are_kept(machine):
    assert await machine.run("echo out; echo err >&2; cat; exit 3") == (Exit("failed", 3), "out\nerr\n")
    assert await machine.run("") == (Exit("done", 0), "")
    assert (await machine.run("kill -9 $$"))[0] == Exit("failed", 137)


async def test_a_folder_is_claimed_once(machine):
    folder = next(machine.folders)
    results = await asyncio.gather(*(machine.start("echo x >> ran", folder) for _ in range(4)), return_exceptions=True)
    assert sum(isinstance(result, FileExistsError) for result in results) == 3
    await (await attach(folder)).wait()
    assert (machine.workspace / "ran").read_text() == "x\n"


async def test_any_text_reaches_the_shell_unchanged(machine):
    text = "".join(random.Random(1).choices("a \t\n\r\\'\"$`!*é😀", k=200_000)) + "\n"
    await machine.output(f"cat > copy <<'END'\n{text}END")
    assert (machine.workspace / "copy").read_bytes() == text.encode()


@pytest.mark.parametrize("cause", ["bytes", "NUL", "Unicode"])
async def test_an_impossible_command_is_refused(machine, cause):
    with pytest.raises(SandboxError, match=cause):
        await machine.start({"bytes": "x" * 600_000, "NUL": "a\0b", "Unicode": "\ud800"}[cause])
    assert not machine.data.exists()


async def test_what_prevents_a_start_is_named(machine):
    machine.grant(workspace=machine.file("file") / "workspace")
    ended, output = await machine.run("true")
    assert ended == Exit("failed", 126) and "Not a directory" in output
    with pytest.raises(SandboxError, match="Not a directory"):
        await machine.start("true", machine.root / "file" / "job")
    machine.grant(env={"A": "b\0--bind"})
    with pytest.raises(SandboxError, match="NUL"):
        await machine.start("true")


async def test_the_plain_shell_takes_its_command_too(monkeypatch):
    monkeypatch.setattr(spawn, "which", lambda *_: None)
    argv = spawn._shell(SimpleNamespace(terminal=False), "")
    shell = await asyncio.create_subprocess_exec(*argv, stdin=-1, stdout=-1)
    assert (await shell.communicate(b"cat; echo 'a\n b'\0"))[0] == b"a\n b\n"


async def test_long_output_keeps_its_start_and_its_last_lines(machine):
    whole = "".join(f"{n}\n" for n in range(1, 300_001))
    head, rest = (await machine.output("seq 300000", max_output=1000)).split("\n[... ")
    left_out, tail = rest.split(" bytes of output left out ...]\n")
    assert head == whole[:1000] and whole.endswith("\n" + tail) and 1000 < len(tail) < 20_000
    assert len(head) + int(left_out) + len(tail) == len(whole)
    assert await machine.output("seq 5", max_output=3) == "1\n2\n3\n4\n5\n"


@linux_only
async def test_leftover_children_die_with_the_shell(machine):
    process = await machine.start("(setsid sleep 1200 &); sleep 1200 & until [ -e end ]; do :; done")
    tree = await sleepers(machine, 2)
    (machine.workspace / "end").touch()
    assert await process.wait() == Exit("done", 0) and not alive(tree)


@linux_only
@pytest.mark.parametrize("prefix", ["", "trap '' TERM; "])
async def test_stop_ends_the_whole_tree(machine, prefix):
    process = await machine.start(prefix + TREE)
    tree = await sleepers(machine, 3)
    process.stop()
    assert (await process.wait()).state == "cancelled" and not alive(tree)
    process.stop()


@linux_only
async def test_children_may_tidy_up_after_their_shell_has_died(machine):
    child = """bash -c 'trap "sleep 0.05; echo tidied; exit" TERM; sleep 1200 & wait'"""
    process = await machine.start(f"setsid {child} & {child}; true")
    await sleepers(machine, 2)
    process.stop()
    assert await process.wait() == Exit("cancelled", 143)
    assert (process.folder / "output").read_text().count("tidied") == 2


async def test_a_stop_right_after_the_start_holds(machine):
    for _ in range(10):
        process = await machine.start("sleep 1200")
        process.stop()
        assert (await process.wait()).state == "cancelled"
    assert not working_in(machine.workspace, "sleep")


async def test_a_command_that_finished_before_the_stop_is_done(machine):
    process = await machine.start("true")
    await until((process.folder / "exit").exists)
    process.stop()
    assert await process.wait() == Exit("done", 0)


async def test_the_deadline_holds_against_endless_output(machine):
    assert (await machine.run("yes", timeout_s=0.2, max_output=100))[0].state == "timed_out"
    assert await machine.output("echo ok", timeout_s=float("inf")) == "ok\n"


async def test_cancelling_a_wait_only_detaches(machine):
    process = await machine.start("echo up; until [ -e end ]; do sleep 0.01; done")
    await printed(process, "up")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(process.wait(), 0.01)
    (machine.workspace / "end").touch()
    assert await process.wait() == await process.wait() == Exit("done", 0)


async def test_a_cancelled_start_never_leaves_a_command_unknown(machine):
    await machine.output("true")
    for n in range(30):
        folder = next(machine.folders)
        starting = asyncio.create_task(machine.start(f"touch ran{n}", folder))
        await asyncio.sleep(n / 5000)
        starting.cancel()
        await asyncio.wait([starting])
        found = await attach(folder)
        done = bool(found) and (await found.wait()).state == "done"
        await machine.output("true")
        assert done == (machine.workspace / f"ran{n}").exists()


DAEMON = """
import asyncio, os, sys
from pathlib import Path
from agentbot.sandbox.boundary import Boundary
from agentbot.sandbox.detect import Sandbox
from agentbot.sandbox.launcher import Launcher

async def main(kind, abi, workspace, jobs):
    os.set_inheritable(os.dup(1), True)
    launcher, boundary = Launcher(Sandbox(kind, int(abi), ())), Boundary(Path(workspace))
    waits = "until [ -e end ]; do sleep 0.01; done; echo late; exit 7"
    for name, command, seconds in (("ends", waits, 600), ("stays", "sleep 600", 600), ("late", "sleep 600", 0.3)):
        await launcher.start(Path(jobs, name), command, boundary, timeout_s=seconds, max_output=999)
    os.killpg(0, 9)

asyncio.run(main(*sys.argv[1:]))
"""


async def test_commands_outlive_a_killed_daemon_and_hold_none_of_its_descriptors(machine):
    jobs = machine.data / ("long" * 40)
    arguments = (machine.sandbox.kind, str(machine.sandbox.abi), machine.workspace, jobs)
    daemon = await asyncio.create_subprocess_exec(
        sys.executable, "-c", DAEMON, *arguments, stdout=-1, stderr=-1, start_new_session=True
    )
    assert await daemon.communicate() == (b"", b"")
    await until((jobs / "late/exit").exists)
    ends, stays, late = [await attach(jobs / name) for name in ("ends", "stays", "late")]
    (machine.workspace / "end").touch()
    stays.stop()
    assert [(await each.wait()).state for each in (ends, stays, late)] == ["failed", "cancelled", "timed_out"]
    assert await (await attach(jobs / "ends")).wait() == Exit("failed", 7)
    assert (jobs / "ends/output").read_text() == "late\n"


async def test_a_folder_without_a_supervisor_or_a_record_is_lost(tmp_path, monkeypatch):
    assert await attach(tmp_path / "never") is None
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as stale:  # what a reboot or another machine leaves
        stale.bind("control")
    (tmp_path / "exit").write_text("failed 1")  # cut short
    process = await attach(tmp_path)
    process.stop()
    assert await process.wait() == Exit("lost", None)


@linux_only
async def test_a_killed_supervisor_takes_its_tree_along_and_no_other(machine):
    process = await machine.start(TREE)
    tree = await sleepers(machine, 3)
    other = await machine.start("until [ -e end ]; do sleep 0.01; done")
    await machine.launcher.close()
    working_in(process.folder)[0].kill()
    assert await process.wait() == Exit("lost", None)
    await until(lambda: not alive(tree))
    (machine.workspace / "end").touch()
    assert await other.wait() == Exit("done", 0)


async def test_a_killed_fork_server_is_replaced(machine):
    process = await machine.start("sleep 1200")
    supervisor = working_in(process.folder)[0]
    server = supervisor.parent()
    for victim in [server, *(child for child in server.children() if child != supervisor)]:
        victim.kill()
    for _ in range(3):
        assert await machine.output("echo again") == "again\n"
    supervisor.send_signal(signal.SIGTERM)
    assert (await process.wait()).state == "cancelled"


async def test_two_hundred_commands_run_at_once_and_leave_nothing_behind(machine):
    process = await machine.start("sleep 1200")
    server = working_in(process.folder)[0].parent()
    process.stop()
    await process.wait()
    before = len(os.listdir("/dev/fd"))
    processes = await asyncio.gather(*(machine.start(f"echo {n}; sleep 1200") for n in range(200)))
    for n, process in enumerate(processes):
        await printed(process, f"{n}\n")
    for process in processes:
        process.stop()
    assert {(await process.wait()).state for process in processes} == {"cancelled"}
    await machine.launcher.close()
    assert len(os.listdir("/dev/fd")) < before
    await until(lambda: not server.is_running())


def test_it_works_under_uvloop(machine):
    async def main():
        process = await machine.start("sleep 1200")
        (await attach(process.folder)).stop()
        return (await process.wait()).state, await machine.output("echo hi")

    assert uvloop.run(main()) == ("cancelled", "hi\n")


@linux_only
async def test_a_supervisor_that_serves_again_keeps_nothing_of_earlier_commands(machine):
    """They differ in workspace, variables, terminal and ending, and every seventh uses the network."""
    chance, served = random.Random(16), {}
    probe = 'echo "$PWD ${MINE-unset} $(ulimit -Sn) $(ulimit -Hn) $(nice)"; ls /dev/fd/ | wc -l; sleep 1200'
    seen = set()
    for number in range(24):
        workspace, env = machine.data / "workspaces" / chance.choice("ab"), chance.choice([{}, {"MINE": str(number)}])
        machine.grant(workspace=workspace, env=env)
        network = "echo >/dev/tcp/127.0.0.1/1; " * (number % 7 == 6)
        process = await machine.start(f"{{ {network}:; }} 2>/dev/null; {probe}", terminal=chance.random() < 0.3)
        await until(lambda w=workspace: working_in(w, "sleep"))
        [supervisor] = working_in(process.folder)
        if not network:
            served.setdefault(supervisor.pid, []).append(supervisor.num_fds())
        process.stop()
        assert (await process.wait()).state == "cancelled"
        folder, mine, *rest = (process.folder / "output").read_text().split()[:6]
        assert (folder, mine) == (str(workspace), env.get("MINE", "unset"))
        seen.add(tuple(rest))
    assert len(seen) == 1
    assert len(served) < 12 and len({count for counts in served.values() for count in counts}) == 1
