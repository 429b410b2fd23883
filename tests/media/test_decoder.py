"""Decoders that never end, since the library that they import is one that sleeps."""

import asyncio
import os
from dataclasses import replace

import psutil
import pytest

from agentbot.core import threads
from agentbot.media import MediaError, decoder
from tests.standins.waiting import until


class Stuck:
    def __init__(self):
        self.tasks = []

    def start(self, owner, count=1):
        threads.owner.set(owner)
        tasks = [asyncio.create_task(decoder.decode("pdf", b"", [owner], what="PDF")) for _ in range(count)]
        self.tasks += tasks
        return tasks

    def running(self, owner):
        found = psutil.process_iter(["ppid", "cmdline"])
        return [p for p in found if p.info["ppid"] == os.getpid() and (p.info["cmdline"] or [""])[-1] == owner]


async def stop(tasks):
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


@pytest.fixture
async def stuck(tmp_path, monkeypatch):
    (tmp_path / "pypdf.py").write_text("import time; time.sleep(1000)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(decoder, "MACHINE_MEMORY", 16 * 2**30)
    yield (stuck := Stuck())
    await stop(stuck.tasks)


async def test_six_slow_pdfs_run_two_at_a_time_hold_up_nobody_else_and_end_when_stopped(stuck):
    tasks = stuck.start("guest", 6)
    await until(lambda: len(stuck.running("guest")) == 2)
    threads.owner.set("other")
    assert await decoder.decode("page", b"hello", ["text", "", ""], what="page") == b"hello"
    processes = stuck.running("guest")
    assert len(processes) == 2
    await stop(tasks)
    assert not any(process.is_running() for process in processes) and not stuck.running("guest")


async def test_a_decoder_gives_way_to_the_daemon(stuck):
    stuck.start("guest")
    (process,) = await until(lambda: stuck.running("guest"))
    assert await until(lambda: process.nice() == min(19, os.nice(0) + 10))


async def test_a_small_machine_runs_few_and_takes_chats_in_turn(stuck, monkeypatch):
    monkeypatch.setattr(decoder, "MACHINE_MEMORY", 2**30)
    first, *_ = [stuck.start(owner, 5) for owner in "abcd"]
    await until(lambda: all(map(stuck.running, "abc")))
    assert [len(stuck.running(owner)) for owner in "abcd"] == [1, 1, 1, 0]
    await stop(first[:1])
    await until(lambda: stuck.running("d"))
    assert not stuck.running("a")  # its other files go to the back


async def test_a_wait_for_a_place_ends(stuck, monkeypatch):
    monkeypatch.setattr(decoder, "MACHINE_MEMORY", 2**30)
    monkeypatch.setattr(decoder, "FILES", replace(decoder.FILES, seconds=0.1))
    last = [stuck.start(f"chat{number}") for number in range(12)][-1]
    with pytest.raises(MediaError, match="busy"):
        await last[0]
