"""A command gives way to the daemon, and cannot use up the machine."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest

from agentbot.sandbox.limits import Limits
from tests.sandbox.kinds import on
from tests.standins.waiting import until

KINDS = ["bubblewrap", "landlock"]


async def test_a_command_is_first_to_give_way_and_its_supervisor_is_not(machine):
    assert await machine.output("nice; cat /proc/self/oom_score_adj") == f"{min(os.nice(0) + 10, 19)}\n1000\n"
    own = Path("/proc/self/oom_score_adj").read_text()
    assert await machine.output("sleep 0.2; cat /proc/$PPID/oom_score_adj", confined=False) == own


async def test_memory_counts_across_processes_but_shared_pages_count_once(machine):
    machine.grant(limits=Limits(memory_mb=100))
    await machine.output(
        "python3 -Sc 'import os, time; x = b\"x\" * 40_000_000; os.fork(); os.fork(); time.sleep(1.2)'"
    )
    hog = "python3 -Sc 'import time; x = b\"x\" * 60_000_000; time.sleep(1200)'"
    ended, output = await machine.run(f"{hog} & {hog}")
    assert ended.state == "failed" and "over 100 MB of memory (sandbox.max_memory_mb)" in output


def holding(megabytes):
    return f'python3 -Sc \'import time; x = b"x" * ({megabytes} << 20); print("full"); time.sleep(1200)\''


async def start_holding(machine, megabytes):
    process = await machine.start(holding(megabytes))
    await until(lambda: (process.folder / "output").read_text())
    return process


async def outcomes(*processes):
    for process in processes:
        process.stop()
    return [(await process.wait()).state for process in processes]


async def test_commands_share_the_memory_and_the_greediest_chat_pays(machine):
    machine.grant(limits=Limits(memory_mb=200))
    mine = await start_holding(machine, 80)
    machine.grant(workspace=machine.workspace.with_name("guest"))
    larger, *smaller = [await start_holding(machine, size) for size in (55, 35, 35)]
    assert (await larger.wait()).state == "failed"
    assert await outcomes(mine, *smaller) == ["cancelled"] * 3


async def test_commands_from_before_a_restart_count_too(machine):
    machine.grant(limits=Limits(memory_mb=150))
    odd = await machine.start("cp /bin/sleep обработка.sh; touch up; ./обработка.sh 1200")  # its name is cut mid-letter
    await until((machine.workspace / "up").exists)
    old = await start_holding(machine, 100)
    await machine.launcher.close()
    new = await start_holding(machine, 70)
    assert (await old.wait()).state == "failed" and "sandbox.max_memory_mb" in (old.folder / "output").read_text()
    assert await outcomes(new, odd) == ["cancelled"] * 2


async def test_limits_hold_while_the_daemon_is_down(machine):
    machine.grant(limits=Limits(memory_mb=50))
    process = await machine.start(f"until [ -e go ]; do sleep 0.02; done; {holding(70)}")
    await machine.launcher.close()
    (machine.workspace / "go").touch()
    assert (await process.wait()).state == "failed"


@on("bubblewrap")
async def test_files_in_folders_that_are_kept_in_memory_count(machine):
    machine.grant(limits=Limits(memory_mb=50))
    for grants, folder in (((), "/dev/shm"), ((Path("/"),), "/tmp")):
        machine.grant(readable=grants)
        ended, output = await machine.run(f"head -c 70M /dev/zero > {folder}/big; true & exec sleep 1200")
        assert ended.state == "failed" and "sandbox.max_memory_mb" in output


async def test_files_without_a_name_count(machine):
    machine.grant(limits=Limits(memory_mb=50))
    fill = (
        "import ctypes, os, time; fd = ctypes.CDLL(None).memfd_create(b'x', 0); "
        "[os.write(fd, bytes(2**20)) for _ in range(70)]; time.sleep(1200)"
    )
    ended, output = await machine.run(f'python3 -Sc "{fill}"')
    assert ended.state == "failed" and "sandbox.max_memory_mb" in output


async def test_many_commands_cannot_add_up_to_too_many_processes(machine):
    machine.grant(limits=Limits(processes=12))
    processes = [await machine.start("for n in $(seq 8); do sleep 1200 & done; wait") for _ in range(6)]
    ended, _ = await asyncio.wait(
        [asyncio.create_task(each.wait()) for each in processes], return_when="FIRST_COMPLETED"
    )
    assert ended.pop().result().state == "failed"
    assert (await outcomes(*processes)).count("cancelled") >= 4


async def test_disk_space_is_taken_only_by_writing(machine):
    await machine.refuses("fallocate -l 1M file", saying="not supported")
    assert (
        await machine.output("fallocate --posix -l 1M file && fallocate -p -l 4K file && stat -c %s file")
        == "1048576\n"
    )


async def test_too_many_processes_end_it(machine):
    machine.grant(limits=Limits(processes=10))
    ended, output = await machine.run("for n in $(seq 12); do sleep 1200 & done; wait")
    assert ended.state == "failed" and "sandbox.max_processes" in output


SMALL_DISK = """
import asyncio, sys
from pathlib import Path
from agentbot.sandbox.boundary import Boundary
from agentbot.sandbox.detect import detect
from agentbot.sandbox.limits import Limits
from agentbot.sandbox.launcher import Launcher

async def main(disk, kind):
    launcher, boundary = Launcher(detect(kind)), Boundary(Path(disk, "mine"), limits=Limits(keep_free_mb=30))
    start = lambda name, command: launcher.start(Path(disk, name), command, boundary, timeout_s=60, max_output=999)
    idle = await start("idle", "touch up; until [ -e over ]; do sleep 0.1; done")
    filler = await start("filler", "until [ -e up ]; do :; done; while head -c 1M /dev/zero >> big; do sleep 0.1; done")
    print((await filler.wait()).state, (filler.folder / "output").read_text().strip())
    print((await (await start("tidy", "sleep 1.1; rm big; touch over")).wait()).state, (await idle.wait()).state)

asyncio.run(main(*sys.argv[1:]))
"""


def test_only_the_command_that_fills_the_disk_is_ended(machine):
    isolated = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("needs user namespaces")
    mount = ["sh", "-c", 'mount -t tmpfs -o size=40m small "$0" && exec "$@"', machine.root]
    python = [sys.executable, "-c", SMALL_DISK, machine.root, machine.sandbox.kind]
    filler, others = subprocess.check_output([*isolated, *mount, *python], text=True).splitlines()
    assert filler.startswith("failed") and "sandbox.keep_free_mb" in filler and others == "done done"
