"""Waiting for something to happen, without asserting how fast."""

import asyncio
import time


async def until(probe, seconds=20, every=0.005):
    """Return the probe's first truthy value."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        assert time.monotonic() < deadline, "it never happened"
        await asyncio.sleep(every)
    return value
