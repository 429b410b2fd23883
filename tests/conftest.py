import asyncio
import os

import pytest
from blockbuster import blockbuster_ctx
from hypothesis import settings
from loguru import logger

from tests.harness import OWNER, staged
from tests.standins import synapse as synapse_standin
from tests.standins.postgres import PostgresServer
from tests.standins.waiting import until

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

_INHERITED_STARTS = ("ANTHROPIC_", "AGENTBOT_", "OPENAI_", "AWS_", "GOOGLE_", "AZURE_")
for name in list(os.environ):
    if name.startswith(_INHERITED_STARTS) or name.upper().endswith(("_BOT_TOKEN", "_PROXY", "_API_KEY")):
        del os.environ[name]


@pytest.fixture(autouse=True)
def event_loop_never_blocks():
    with blockbuster_ctx(["agentbot", "channels"]) as guard:
        yield guard


@pytest.fixture
def logged():
    """The log's records. A traceback among them fails a test that uses `bot`, unless it clears the list."""
    records = []
    sink = logger.add(lambda message: records.append(message.record), format=lambda _: "")
    yield records
    logger.remove(sink)


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="run on PostgreSQL what otherwise runs on SQLite")


@pytest.fixture(scope="session")
def postgres(request):
    if not PostgresServer.programs():
        (pytest.fail if request.config.getoption("--postgres") else pytest.skip)("PostgreSQL is not installed")
    with PostgresServer() as server:
        yield server


@pytest.fixture(scope="session")
def synapse():
    if not synapse_standin.PYTHON.exists():
        pytest.skip(synapse_standin.MISSING)
    with synapse_standin.Synapse() as server:
        yield server


@pytest.fixture
def engine(request):
    """The config that chooses the database."""
    on_postgres = request.config.getoption("--postgres")
    return {"database_url": request.getfixturevalue("postgres").new_database()} if on_postgres else {}


@pytest.fixture
async def bot(tmp_path, logged, engine):
    async with staged(tmp_path) as bot:
        bot.base = engine
        yield bot
    assert not bot.claude.rejected
    assert not [record["exception"] for record in logged if record["exception"]]


@pytest.fixture
def slow_model(bot, monkeypatch):
    """Each response waits until the owner's chat shows a status message, which is made to come early."""

    def shows_status():
        latest = {shown.message_id: shown for shown in bot.telegram.shown[OWNER]}
        return any("Stop" in shown.buttons for id, shown in latest.items() if id not in bot.telegram.deleted)

    async def wait():
        await asyncio.sleep(0.2)  # for an answer to take the place of the last one
        await until(shows_status)

    monkeypatch.setattr("agentbot.dispatch.progress.FIRST_S", 0.05)
    monkeypatch.setattr("agentbot.dispatch.progress.STATUS_AFTER_S", 0)
    bot.claude.before_response = wait


logger.remove()  # its own handler writes on the event loop
