"""Commands on a terminal, and the orders that a supervisor takes."""

import os
import random

import pytest

from agentbot.sandbox import control
from agentbot.sandbox.process import Exit, attach
from tests.standins.waiting import until

KINDS = ["bubblewrap", "landlock", "none"]


async def shows(process, text):
    await until(lambda: text in (process.folder / "output").read_text())


async def test_a_command_has_a_controlling_terminal_and_is_not_echoed(machine):
    command = "[ -t 0 ] && [ -t 1 ] && [ -t 2 ] && echo $TERM > /dev/tty && stty size"
    assert await machine.output(command, terminal=True) == "xterm\n40 120\n"


async def test_typing_and_ctrl_c_arrive_after_a_restart(machine):
    waits = "while True: time.sleep(0.05)"  # Python misses a signal that comes just before one long blocking call
    code = f"import time\ntry:\n print('got', int(input('n? ')) * 7)\n {waits}\n"
    code += "except KeyboardInterrupt: print('interrupted')"
    started = await machine.start(f'python3 -c "{code}"; echo after', terminal=True)
    await shows(started, "n? ")
    process = await attach(started.folder)
    assert process.type(b"6\n")
    await shows(process, "got 42")
    assert process.type(b"\x03")
    assert await process.wait() == Exit("done", 0)
    assert (process.folder / "output").read_text().endswith("interrupted\nafter\n")
    assert not process.type(b"late")


@pytest.mark.parametrize("reads", [True, False])
async def test_much_typing_is_kept_and_holds_nothing_up(machine, reads):
    rest = "head -c 900000 | wc -c" if reads else "sleep 1200"
    process = await machine.start(f"stty raw -echo; echo up; {rest}", terminal=True)
    await shows(process, "up")
    assert process.type(b"s" * 900_000)
    if reads:
        await shows(process, "900000")
    else:
        process.stop()
    assert (await process.wait()).state == ("done" if reads else "cancelled")


async def test_a_deadline_moves_both_ways(machine):
    process = await machine.start("sleep 0.7; echo alive; sleep 1200", timeout_s=0.5)
    assert process.move_deadline(120) and not process.type(b"no terminal")
    await shows(process, "alive")
    assert (await attach(process.folder)).move_deadline(0)
    assert (await process.wait()).state == "timed_out"


async def test_a_supervisor_of_an_older_version_is_only_ever_told_to_stop(machine):
    started = await machine.start("sleep 1200", terminal=True)
    (started.folder / control.TAKES).unlink()
    process = await attach(started.folder)
    assert not process.type(b"x") and not process.move_deadline(0)
    process.stop()
    assert (await process.wait()).state == "cancelled"


def test_orders_survive_any_split():
    rng = random.Random(1)
    orders = [(control.TYPE, rng.randbytes(rng.randrange(9))) for _ in range(200)]
    wire = b"".join(control.pack(*order) for order in orders) + control.STOP
    heard, found = bytearray(), []
    while wire:
        size = rng.randrange(1, 12)
        heard, wire = heard + wire[:size], wire[size:]
        found += control.unpack(heard)
    assert found == [*orders, (control.STOP, b"")]


async def test_a_command_opens_its_own_terminals_and_no_others(machine):
    assert (
        await machine.output("""python3 -c 'import pty; pty.spawn(["sh", "-c", "[ -t 0 ] && echo own"])'""") == "own\n"
    )
    if machine.sandbox.kind != "none":
        ours, theirs = os.openpty()
        with open(ours), open(theirs):
            opening = f"import os; os.open('{os.ttyname(theirs)}', os.O_RDWR | os.O_NOCTTY)"
            await machine.refuses(f'python3 -c "{opening}"', f"echo x > {os.ttyname(theirs)}")
