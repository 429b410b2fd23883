import asyncio
import json
import threading

import pytest

from agentbot.config.settings import Settings
from agentbot.core import records
from agentbot.core.agents import AgentState
from agentbot.core.ids import MAIN, Account, Address, Rank
from agentbot.core.triggers import UserMessage
from agentbot.dispatch.progress import Snapshot
from agentbot.store import conversations, history, inbox, jobs, marks, outbox, schedules, schema
from agentbot.store.database import Tx
from agentbot.store.opening import open_database
from channels.messages import Button, Place

ODD = "'; DROP TABLE marks; -- %s ? $1 {x} \\ é😀"
HELLO = UserMessage(account=Account("c:1"), name="Ann", rank=Rank.OWNER, text="hi", sent_at=1)


@pytest.fixture
def settings(tmp_path, engine):
    return Settings(data_dir=tmp_path, **engine)


@pytest.fixture
async def db(settings):
    async with open_database(settings) as db:
        yield db


async def test_a_failed_write_changes_nothing_and_spares_those_beside_it(db):
    def broken(tx):
        marks.put(tx, "s", "broken", "x")
        tx.signal("topic", "broken")
        raise ValueError("no")

    def good(tx, name):
        marks.put(tx, "s", name, "x")
        tx.signal("topic", name)

    db.subscribe("topic", (heard := []).append)
    results = await asyncio.gather(db.write(good, "a"), db.write(broken), db.write(good, "b"), return_exceptions=True)
    assert [type(result) for result in results] == [type(None), ValueError, type(None)]
    assert sorted(await db.read(marks.in_scope, "s")) == heard == ["a", "b"]


async def test_a_write_happens_in_order_even_if_its_caller_is_cancelled(db):
    db.write(marks.put, "s", "n", "first").cancel()
    assert await db.read(marks.get, "s", "n") == "first"


async def test_text_stays_text(db):
    await db.write(marks.put, ODD, ODD, ODD)
    await db.write(outbox.add, Address("c", ODD), ODD + "\0", [Button(ODD, "d")])
    (queued,) = await db.read(outbox.pending, Address("c", ODD))
    assert (queued.message.text, queued.message.buttons) == (ODD + "\0", (Button(ODD, "d"),))
    assert await db.read_slow(marks.in_scope, ODD) == {ODD: ODD}


async def test_a_second_delivery_is_dropped_even_after_the_first_was_handled(db):
    id = await db.write(conversations.create, "c", Place("1"), "1")
    assert await db.write(inbox.add, id, HELLO, source="c:1")
    await db.write(inbox.finish, await db.read(inbox.pending, id))
    assert not await db.write(inbox.add, id, HELLO, source="c:1")
    assert not await db.read(conversations.with_work)


async def test_stored_json_bears_what_a_newer_release_adds(db):
    id, address = await db.write(conversations.create, "c", Place("1"), "1"), Address("c", "1")

    def store(tx):
        inbox.add(tx, id, HELLO)
        outbox.add(tx, address, "hi", [Button("a", "b")])
        history.save(tx, id, MAIN, AgentState(origin=HELLO.payer))
        jobs.save(tx, jobs.Job("ab", id, MAIN, "shell", {}, 1, origin=HELLO.payer))
        schedules.add(tx, schedules.Schedule("in 1h", "UTC", 1, "hi", False, HELLO.account, conversation=id))

    def read(tx):
        stored = inbox.pending(tx, id), history.load(tx, id, MAIN), jobs.unfinished(tx, id)
        return *stored, outbox.pending(tx, address), schedules.everywhere(tx)

    def extend(tx):
        columns = {"inbox": "body", "outbox": "body", "agents": "state", "jobs": "origin", "schedules": "body"}
        for table, column in columns.items():
            value = json.loads(tx.value(f"SELECT {column} FROM {table}"), object_hook=lambda old: old | {"new": [1]})
            tx.run(f"UPDATE {table} SET {column} = ?", json.dumps(value))
        tx.run("ALTER TABLE jobs ADD COLUMN later TEXT")
        sql = "INSERT INTO inbox (conversation, agent, kind, body, at, wakes) VALUES (?, '', 'unheard-of', '{}', 0, 0)"
        tx.run(sql, id)

    await db.write(store)
    before = await db.read(read)
    await db.write(extend)
    assert await db.read(read) == before and all(before)


def test_signals_bear_what_a_newer_release_adds():
    assert records.load(Snapshot, '{"chat": "1", "doing": "x", "new": {}}') == Snapshot("1", doing="x")
    assert records.load(Address, '{"platform": "c", "chat": "1", "new": 1}') == Address("c", "1")


async def test_later_migrations_are_applied_once_and_keep_the_data(settings, monkeypatch):
    async with open_database(settings) as db:
        await db.write(marks.put, "s", "n", "kept")
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, "CREATE TABLE later (id {serial})"])
    for _ in range(2):
        async with open_database(settings) as db:
            assert await db.read(schema.version) == len(schema.MIGRATIONS)
            assert await db.read(marks.get, "s", "n") == "kept"


async def test_sqlite_is_in_wal_mode_and_syncs_fully(tmp_path):
    async with open_database(await asyncio.to_thread(Settings, data_dir=tmp_path)) as db:
        assert [await db.read(Tx.value, f"PRAGMA {name}") for name in ("journal_mode", "synchronous")] == ["wal", 2]


async def test_only_a_commit_of_unsynced_writes_alone_skips_the_disk(db):
    def is_synced(tx):
        if tx.dialect == "postgres":
            return tx.value("SHOW synchronous_commit") != "off"
        return tx.value("PRAGMA synchronous") == 2

    always = await db.read(lambda tx: tx.dialect == "postgres")
    for _ in range(2):  # the second time, the statements are cached
        assert await db.write_unsynced(is_synced) == always
        assert await db.write(is_synced)
    release = threading.Event()
    db.read(lambda tx: release.wait()).cancel()  # so that the next two wait together
    unsynced = asyncio.create_task(db.write_unsynced(is_synced))
    await asyncio.sleep(0)
    synced = db.write(is_synced)
    release.set()
    assert await asyncio.gather(unsynced, synced) == [True, True]
