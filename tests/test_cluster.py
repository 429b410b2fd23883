"""Real daemon processes on a real PostgreSQL server."""

import asyncio
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest
from yarl import URL

from agentbot.config.load import load
from agentbot.config.settings import Settings
from agentbot.core.errors import OperatorError
from agentbot.core.tasks import cancel
from agentbot.store import marks
from agentbot.store.database import StoreError, Tx
from agentbot.store.opening import open_database
from agentbot.store.transfer import to_postgres
from tests.cluster import Cluster
from tests.harness import OWNER
from tests.standins import network
from tests.standins.claude import Reply, use
from tests.standins.postgres import PostgresServer
from tests.standins.waiting import until
from tests.traffic import Traffic


@pytest.fixture
async def cluster(bot, postgres):
    return await Cluster(bot, postgres.new_database()).start()


async def test_a_kill_a_freeze_and_a_database_restart_lose_nothing_and_run_nothing_twice(bot, cluster, postgres):
    traffic = Traffic(bot, [(bot.telegram, person) for person in cluster.people], seed=1)

    async def talk():
        while True:
            await traffic.send()
            await asyncio.sleep(0.1)

    async def caught_up():
        mark = traffic.sent + 15
        await until(lambda: traffic.sent > mark and min(traffic.unanswered(), default=mark + 1) > mark, every=0.1)

    talking = asyncio.create_task(talk())
    await caught_up()
    await cluster.replace(await cluster.holder("channel:telegram"))
    await caught_up()
    (frozen := await cluster.holder("channel:telegram")).send_signal(signal.SIGSTOP)
    await caught_up()
    frozen.send_signal(signal.SIGCONT)
    await caught_up()
    await asyncio.to_thread(postgres.stop)
    await asyncio.sleep(1)
    waiting = len(bot.telegram.pending)
    await asyncio.sleep(1)
    assert len(bot.telegram.pending) > waiting > 0
    await asyncio.to_thread(postgres.start)
    await caught_up()
    talking.cancel()
    await until(lambda: not traffic.unanswered(), every=0.1)
    assert traffic.commands_run() and not traffic.run_twice()
    assert all(node.poll() is None for node in cluster.nodes) and "Traceback" not in bot.log


async def test_work_spreads_and_is_steered_approved_and_stopped_from_any_node(bot, cluster):
    bot.claude.brain = lambda r: use("shell", command="sleep 430") if "work" in r.news else Reply("steered")
    for person in cluster.people:
        bot.say("work", person)
    await until(lambda: len(bot.commands("sleep", "430")) == len(cluster.people), every=0.1)
    owners = {person: await cluster.owner_of(person) for person in cluster.people}
    assert len(set(owners.values())) > 1
    listener = await cluster.holder("channel:telegram")
    far = next(person for person in cluster.people[1:] if owners[person] is not listener)
    await bot.telegram.sees(far, "shell sleep 430")
    assert (await bot.ask("hello", far)).text == "steered"
    bot.claude.script(use("shell", command="echo $((6*7))", outside_sandbox=True), Reply("approved"))
    bot.say("more", far)
    request = await bot.sees("Allow the agent")
    bot.telegram.press(OWNER, request, request.buttons["Approve"])
    await bot.sees("approved", far)

    await cluster.replace(owners[far])  # its job runs on this machine, so the next owner finds it
    assert "▶️ sleep 430" in (await bot.ask("/jobs", far)).text
    assert "Stopped: sleep 430" in (await bot.ask("/stop", far)).text
    assert len(bot.commands("sleep", "430")) == len(cluster.people) - 1


async def test_a_job_that_died_with_its_node_is_lost_and_never_rerun(bot, cluster):
    answer = await bot.result_of("start_job", command="echo ran >> log; sleep 431", idempotency_key="k")
    (command,) = await bot.running("sleep", "431")
    (node := await cluster.owner_of(OWNER)).send_signal(signal.SIGSTOP)
    bot.lose(command)
    node.kill()
    assert f"job_id={json.loads(answer)['job_id']} tool=start_job status=lost" in (await bot.told("job_completed")).news
    assert (bot.workspace / "log").read_text() == "ran\n"


async def test_a_node_that_lost_its_session_can_neither_write_nor_act(tmp_path, postgres):
    settings = await asyncio.to_thread(Settings, data_dir=tmp_path, database_url=postgres.new_database())
    async with open_database(settings) as first, open_database(settings) as second:
        assert await first.claim("x") and not await second.claim("x")
        session = await first.read(Tx.value, "SELECT pg_backend_pid()")
        await second.read(Tx.value, "SELECT pg_terminate_backend(?::int, 5000)", session)
        assert await second.claim("x")
        for attempt in (first.confirm, first.watch, lambda: first.write(marks.put, "s", "n", "v")):
            with pytest.raises(StoreError):
                await attempt()


async def test_a_signal_of_any_size_reaches_every_node_once(tmp_path, postgres):
    settings = await asyncio.to_thread(Settings, data_dir=tmp_path, database_url=postgres.new_database())
    async with open_database(settings) as first, open_database(settings) as second:
        watching = [asyncio.create_task(db.watch()) for db in (first, second)]
        first.subscribe("t", (here := []).append)
        second.subscribe("t", (there := []).append)
        for payload in (sent := ["😀" * 9000, "a b", "a b", ""]):
            first.publish("t", payload)
        await until(lambda: len(there) == len(sent))
        assert here == there == sent
        for task in watching:
            task.cancel()


async def test_a_node_without_the_shared_volume_refuses_to_start(bot, postgres):
    await bot.start(database_url=(url := postgres.new_database()))
    await bot.stop()
    with pytest.raises(OperatorError, match="not the volume"):
        await bot.start(database_url=url, data_dir="elsewhere")
    with pytest.raises(OperatorError, match="belongs to a cluster"):
        await bot.start(database_url=None)


async def test_an_installation_moves_from_sqlite_whole(bot, postgres):
    await bot.start()
    await bot.ask("the walrus is called Bergström")
    await bot.result_of("start_job", command="until [ -e go ]; do sleep 0.05; done; echo built", idempotency_key="k")
    await bot.sees("Done.")
    cost = (await bot.ask("/cost")).text
    await bot.stop()
    with pytest.raises(OperatorError, match="agentbot migrate"):
        await bot.start(database_url=postgres.new_database())
    settings = await asyncio.to_thread(load, bot.config)
    assert await to_postgres(settings) > 10
    with pytest.raises(OperatorError, match="no SQLite database"):
        await to_postgres(settings)
    await bot.start()
    assert (await bot.ask("/cost")).text == cost
    bot.release()
    assert "walrus" in (await bot.told("built")).everything
    await bot.idle()
    assert "walrus" in await bot.result_of("search_history", words="bergstrom")
    assert (await bot.ask("ping1x", 1002)).text == "pong1x"


async def test_a_hook_that_is_posted_to_every_node_at_once_arrives_once(bot, postgres):
    secret = "made-up-hook-secret-0000"
    bot.base = {"hooks": {"ci": {"secret": secret, "chat": f"telegram:{OWNER}", "relay": True}}}
    await Cluster(bot, postgres.new_database()).start()
    urls = re.findall(r"listening on (http://\S+)", bot.log)
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {secret}"}) as http:
        for word in ("first", "second"):
            posts = (http.post(f"{url}/hooks/ci", data=word, headers={"Idempotency-Key": word}) for url in urls)
            assert [answer.status for answer in await asyncio.gather(*posts)] == [202] * 3
    await bot.sees("second")
    assert " ".join(bot.telegram.screen(OWNER)).split() == ["first", "second"]


async def test_a_long_write_over_a_slow_line_costs_no_node_its_claims(tmp_path, postgres, monkeypatch):
    def backlog(tx):
        for number in range(100):
            marks.put(tx, "s", str(number), "v")

    url = URL(postgres.new_database())
    line = network.SlowLine(url.host, url.port)
    far = str(url.with_port(await line.listen()))
    settings = await asyncio.to_thread(Settings, data_dir=tmp_path, database_url=far)
    monkeypatch.setattr("agentbot.store.postgres._PATIENCE_S", 1.5)
    async with open_database(settings) as first, open_database(settings) as second:
        watching = [asyncio.create_task(db.watch()) for db in (first, second)]
        await until(lambda: first.node_count == second.node_count == 2)
        line.delay_s = 0.015
        writing = first.write(backlog)
        await asyncio.sleep(0.2)
        await asyncio.gather(writing, second.write(marks.put, "s", "n", "v"))
        assert not any(task.done() for task in watching)
        line.delay_s = 60
        for task in watching:
            with pytest.raises(StoreError, match="does not answer"):
                await task
        line.close()


async def test_only_a_serving_node_loses_its_session_by_silence(tmp_path, postgres):
    """A command may wait for hours, as `agentbot export 1 | less` does."""
    settings = await asyncio.to_thread(Settings, data_dir=tmp_path, database_url=postgres.new_database())
    async with open_database(settings) as node, open_database(settings, beside_daemon=True) as command:
        swept, watching = node.sweeps.next(), asyncio.create_task(node.watch())
        await swept
        assert await node.read(Tx.value, "SHOW idle_session_timeout") == "8s"
        assert await command.read(Tx.value, "SHOW idle_session_timeout") == "0"
        await cancel(watching)


def test_nodes_in_networks_of_their_own_lose_nothing_to_delay_or_partition():
    if os.geteuid() or not shutil.which("ip") or subprocess.run([*network.ISOLATED, "true"]).returncode:
        pytest.skip("needs root that may make namespaces, and ip")
    if not PostgresServer.programs():
        pytest.skip("PostgreSQL is not installed")
    command, root = [sys.executable, "-m", "tests.partition", "--quick"], Path(__file__).parent.parent
    ran = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
