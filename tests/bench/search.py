"""The search of history, in the store alone."""

import asyncio
import itertools
import random
import time
from statistics import median

from agentbot.config.load import load
from agentbot.store import conversations, transcript
from agentbot.store.opening import open_database
from channels.messages import Place
from tests.bench.timing import run_time, scenario

MESSAGES, CLEARED = 1_000_000, 5000
WORDS = ["which", "there", "about", *(f"{n * 7919 % 2**24:06x}" for n in range(50_000))]
WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
SEARCHES = {
    "a rare word": "walrus",
    "one CJK character": "象",
    "a common word": "which",
    "three common words": "which there about",
}


def fill(tx, person, count):
    """In a new private chat, whose id it returns. Each message has 15 words."""
    chance, chat = random.Random(person), conversations.create(tx, "telegram", Place(person), person)
    for n in range(count):
        words = chance.choices(WORDS, cum_weights=WEIGHTS, k=15)
        if n % 50_000 == 0:
            words[:2] = "walrus", "海象"
        transcript.add(tx, chat, f"telegram:{person}", "Person", n, " ".join(words))
    return chat


async def seconds(work):
    began = time.monotonic()
    assert await work()
    return time.monotonic() - began


@scenario
async def history_search(bot):
    """The messages reach PostgreSQL by `migrate`, which is far quicker."""
    engine, bot.base = bot.base, {}
    bot.configure()
    async with open_database(await asyncio.to_thread(load, bot.config)) as db:
        chat = await db.write(fill, "1", MESSAGES)
    if engine:
        bot.configure(**engine)
        await run_time(bot, "migrate")
    async with open_database(await asyncio.to_thread(load, bot.config)) as db:

        async def search(words):
            query = transcript.Query(transcript.terms(words))
            return median(
                [await seconds(lambda: db.read(transcript.search_among, [chat], query, 20)) for _ in range(5)]
            )

        figures = {f"search for {name}, ms": await search(words) * 1000 for name, words in SEARCHES.items()}
        storing = await seconds(lambda: db.write(fill, "2", CLEARED))
        clearing = await seconds(lambda: db.write(transcript.remove, account="telegram:2"))
    return figures | {
        "storing and indexing one message, ms": storing * 1000 / CLEARED,
        f"clearing {CLEARED:,} messages, s": clearing,
    }
