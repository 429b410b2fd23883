import asyncio

from agentbot.core import records
from agentbot.core.ids import Account
from agentbot.store import awaited, conversations, marks, transcript
from agentbot.store.awaited import BATCH, Awaited, Passage
from channels.messages import Place
from tests.harness import FRIEND
from tests.standins.waiting import PATIENCE_S

ANN = Account("discord:1")
PASSAGES = [Passage(f"note {n}", n) for n in range(BATCH * 11 + 1)]
TEXTS = [passage.text for passage in PASSAGES]


def notes(tx):
    return [line.text for line in transcript.read(tx, 1) if line.text.startswith("note")]


def stored(tx):
    return dict(tx.all("SELECT scope, SUM(LENGTH(value)) FROM marks WHERE scope LIKE ? GROUP BY 1", "awaited%"))


async def test_notes_lie_apart_from_who_waits_and_go_with_their_person(bot):
    db = (await bot.start()).daemon.db
    await db.write(awaited.add, ANN, Awaited(ANN, passages=PASSAGES))
    assert (await db.read(stored))["awaited"] < 100
    await db.write(awaited.forget, ["discord:2"])
    assert await db.read(awaited.without_chat, "discord") == {ANN}
    await db.write(awaited.forget, [ANN])
    assert not await db.read(stored)


async def test_a_write_indexes_one_batch_also_of_notes_that_were_stored_in_one_piece(bot):
    def arrive(tx):
        marks.put(tx, "awaited", ANN, records.dump(Awaited(ANN, passages=PASSAGES)))
        conversations.create(tx, "discord", Place("5", within=("5",)), ANN.id)
        return awaited.settle(tx), notes(tx)

    assert await (await bot.start()).daemon.db.write(arrive) == (True, TEXTS[:BATCH])


async def test_after_a_first_message_all_notes_are_indexed_once_and_in_order(bot):
    db, friend = (await bot.start()).daemon.db, Account(f"telegram:{FRIEND}")
    for part in (PASSAGES[:150], PASSAGES[150:]):
        await db.write(awaited.add, friend, Awaited(friend, passages=part))
    await bot.ask("hello", FRIEND)
    async with asyncio.timeout(PATIENCE_S):
        while await db.read(stored):
            await asyncio.sleep(0.02)
    assert await db.read(notes) == TEXTS
