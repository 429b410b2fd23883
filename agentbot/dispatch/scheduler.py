import asyncio

from agentbot.services import Services


async def run_schedules(services: Services) -> None:
    await asyncio.Future()
