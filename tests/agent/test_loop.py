import asyncio

import pytest

from tests.harness import OWNER
from tests.standins.claude import Reply, use


async def test_a_fast_answer_is_a_single_send(bot):
    await bot.start()
    await bot.ask("/status")
    await bot.daemon.loaded()
    await bot.ask("ping1x")
    await bot.idle()
    assert bot.telegram.screen(OWNER)[1:] == ["pong1x"]


async def test_a_command_runs(bot):
    await bot.start()
    assert await bot.result_of("shell", command="echo hi") == "hi\n[exit code 0]"
