"""Waiting for something to happen, without asserting how fast."""

import asyncio
import time

# One wait may span several starts of the daemon, each of which takes 10 s on a busy machine.
PATIENCE_S = 120


async def until(probe, seconds=PATIENCE_S, every=0.005):
    """Return the probe's first truthy value."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        assert time.monotonic() < deadline, "it never happened"
        await asyncio.sleep(every)
    return value
