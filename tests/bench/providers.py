"""Times a request through agentbot, bill included, against its SDK used bare."""

import asyncio
import statistics
import time

from loguru import logger

from agentbot import app
from agentbot.config.settings import Settings
from agentbot.core.content import message, text_block, tool_result
from agentbot.core.text import to_json
from agentbot.providers.base import Request
from agentbot.providers.billing import Payer
from agentbot.providers.clients import make_client
from agentbot.store.opening import make_database, open_database
from tests.bench.timing import scenario
from tests.standins.providers import serving

ROUNDS = 40
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}
TOOLS = [{"name": f"tool_{n}", "description": "word " * 40, "input_schema": SCHEMA} for n in range(15)]
HEAD = to_json({"tools": TOOLS, "system": "word " * 400})


def history(turns):
    """Every fifth turn has a call."""
    messages = []
    for turn in range(1, turns):
        messages += message("user", [text_block("word " * 20)])
        if turn % 5 == 0:
            call = {"type": "tool_use", "id": f"toolu_{turn}", "name": "tool_1", "input": {"command": "ls"}}
            messages += message("assistant", [call]) + message("user", [tool_result(call, "word " * 100)])
        messages += message("assistant", [text_block("word " * 60)])
    return messages + message("user", [text_block("hello")])


async def compare(model, settings, service, turns):
    request, payer, route = Request(service.model, HEAD, history(turns)), Payer(1, None), settings.route(service.model)
    await model.ask(request, payer)
    api = make_client(settings.model, route).api
    if route.settings.api in ("responses", "chat_completions"):
        resource = api.responses if route.settings.api == "responses" else api.chat.completions
        body = service.fake.bodies[-1]
    else:
        resource, body = api.messages, service.fake.requests[-1].body | {"stream": True}
        body.pop("anthropic_beta", None)

    async def bare():
        async for _ in await resource.create(**body):
            pass

    times = {bare: [], lambda: model.ask(request, payer): []}
    for _ in range(ROUNDS):
        for run, taken in times.items():
            began = time.perf_counter()
            await run()
            taken.append(time.perf_counter() - began)
            await asyncio.sleep(0.005)
            service.fake.requests.clear()
    await api.close()
    theirs, ours = (statistics.median(taken) * 1000 for taken in times.values())
    return ours - theirs


@scenario
async def providers(bot):
    logger.remove()
    figures = {}
    async with serving() as services:
        entries = {name: service.entry for name, service in services.items()}
        settings = Settings(data_dir=bot.data, providers=entries, limits={"daily_usd": 10**6, "daily_tokens": 10**12})
        async with open_database(settings, db := make_database(settings)):
            model = app.make_model(settings, db)
            for name in ("anthropic", "bedrock", "bedrock_runtime", "vertex", "foundry", "openai", "gemini"):
                services[name].fake.signs = False
                for turns in (1, 150):
                    figure = f"`{settings.providers[name].api}` at turn {turns}: more than the SDK alone, ms"
                    figures[figure] = await compare(model, settings, services[name], turns)
            await model.ledger.close()
            await model.close()
    return figures
