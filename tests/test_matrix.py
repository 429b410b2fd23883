"""The whole daemon on a real Synapse."""

import asyncio
import random
import re
from collections import Counter

import pytest

from agentbot.config.load import load
from agentbot.store import backup
from tests.channels.conftest import served
from tests.cli.conftest import Screen
from tests.cluster import Cluster
from tests.standins.claude import Reply, use
from tests.standins.matrix_people import world_on
from tests.standins.synapse import PASSWORD, Front, Synapse
from tests.standins.waiting import until
from tests.traffic import answer_what_is_open


class Scene:
    def __init__(self, bot, world, login, ann):
        self.bot, self.world, self.login, self.ann, self.id = bot, world, login, ann, login["user_id"]

    def configure(self, url="", allow=None, **settings):
        allow = [self.ann.id] if allow is None else allow
        matrix = {"homeserver": url or self.world.url, "token": self.login["access_token"], "allow": allow}
        self.bot.configure(**{"channels": [], "matrix": matrix} | settings)

    async def private_room(self, person=None):
        person = person or self.ann
        await self.world.has_keys(self.login)
        await person.joined(room := await person.open(self.id, is_direct=True), self.id)
        return room


@pytest.fixture
async def scene(bot, synapse):
    async with world_on(synapse) as world:
        yield Scene(bot, world, await world.register("bot"), await world.person("ann"))
        await bot.stop()


async def test_pairing_commands_an_approval_and_a_link(scene, bot, logged):
    ann = scene.ann
    scene.configure(allow=[], channels=["telegram"])
    await bot.start()
    room = await scene.private_room()
    await ann.say(
        room, await until(lambda: next((f[1] for r in logged if (f := re.search(r"code (\w+)", r["message"]))), None))
    )
    await ann.sees("or see !help.")
    await ann.say(room, "!help")
    assert "/" not in (await ann.sees("!stop – ")).text
    bot.claude.script(use("shell", command="echo /status > made", outside_sandbox=True), Reply("Try /help."))
    await ann.say(room, "do it")
    await ann.press(question := await ann.sees("echo /status > made"), "Approve")
    await ann.sees("Try /help.")
    await until(lambda: not question.reactions)
    assert len(list(bot.data.glob("workspaces/matrix_*/made"))) == 1
    await ann.say(room, re.search(r"!link \w+", (await bot.ask("/link")).text)[0])
    await ann.press(await ann.sees("telegram:1001"), "Link")
    await ann.sees("Linked")
    ann.client.olm.create_outbound_group_session(room)
    ann.client.olm.outbound_group_sessions[room].shared = True
    bot.daemon.runtime.channels["matrix"]._api.patience = 3
    await ann.say(room, "under a key that nobody has")
    await ann.sees("I could not decrypt it")


async def test_a_room_with_a_third_member_gets_nothing_of_the_private_chat(scene, bot):
    ann, bob = scene.ann, await scene.world.person("bob")
    scene.configure()
    await bot.start()
    room = await scene.private_room()
    command = "while [ ! -e go ]; do sleep 0.05; done"
    bot.claude.script(use("start_job", command=command, idempotency_key="k"), Reply("Begun."), Reply("It has ended."))
    await ann.say(room, "the word is swordfish")
    await ann.sees("Begun.")
    workspace = await until(lambda: next(bot.data.glob("workspaces/matrix_*"), None))
    await bot.stop()
    await ann.client.room_invite(room, bob.id)
    await bob.joined(room, bob.id)
    bot.release(workspace.name)
    await bot.start()
    assert (await ann.sees("It has ended.")).room != room
    await ann.say(room, "ping1x", scene.id)
    await bob.sees("pong1x")
    assert "swordfish" not in bot.claude.requests[-1].everything
    assert [text[:9] for text in bob.screen() if "⏳" not in text] == ["This room", "ping1x", "pong1x"]


async def test_a_restored_backup_reads_on_and_commands_cannot_read_its_keys(scene, bot, engine):
    if engine:
        pytest.skip("PostgreSQL's own tools back it up")
    ann, file = scene.ann, bot.home / "backup.tar.gz"
    scene.configure()
    await bot.start()
    room, settings = await scene.private_room(), await asyncio.to_thread(load, bot.config)
    await asyncio.to_thread(backup.write, settings, file)
    bot.claude.script(use("shell", command=f"cat {bot.data}/agentbot.db* {bot.config} | wc -c"), Reply("Tried."))
    await ann.say(room, "read your keys")
    await ann.sees("Tried.")
    assert re.search(r"^0$", bot.claude.requests[-1].news, re.MULTILINE)
    await bot.stop()
    await asyncio.to_thread(backup.restore, settings, file, True)
    await bot.start()
    await ann.say(room, "ping2x")
    await ann.sees("pong2x")
    assert "read your keys" not in bot.claude.requests[-1].everything


async def test_progress_and_stop_keep_within_the_default_flood_limit(bot, synapse):
    with Synapse(limited=True) as server:
        front, bot.paced = Front(server.url), True
        async with front.http, world_on(server) as world, served(front.routes()) as url:
            scene = Scene(bot, world, await world.register("bot"), ann := await world.person("ann"))
            scene.configure(url)
            await bot.start()
            room = await scene.private_room()
            bot.claude.script(use("shell", command="sleep 861"))
            await ann.say(room, "work")
            status = await ann.sees("⏳")
            await bot.running("sleep", "861")
            await asyncio.sleep(2)  # time for an edit on another platform
            assert front.calls.count("send") == 2
            await ann.press(status, "Stop")
            await until(lambda: not bot.commands("sleep", "861"))
            await ann.sees("Stopped")
            assert 429 not in front.statuses
            await bot.stop()


async def soak(scene, room, upset, times):
    """Ann writes all the while, under ever new keys. Each message must be answered once, and no command run twice."""
    bot, ann, chance, sent = scene.bot, scene.ann, random.Random(1), 0
    bot.claude.brain = lambda request: answer_what_is_open(request, wait=chance.uniform(0, 0.1))

    def answers():
        return Counter(n for text in ann.screen() if "⏳" not in text for n in re.findall(r"pong(\d+)x", text))

    async def talk():
        nonlocal sent
        for _ in range(chance.randint(2, 4)):
            sent += 1
            await ann.say(room, f"ping{sent}x" + f" run{sent}x" * (chance.random() < 0.3))
            await asyncio.sleep(chance.uniform(0, 0.15))
        ann.new_key(room)

    for _ in range(times):
        await talk()
        before = len(answers())
        await until(lambda: len(answers()) > before or before == sent)  # noqa: B023
        await talk()
        await upset()
    await talk()
    await until(lambda: len(answers()) == sent)
    ran = Counter(n for file in bot.data.glob("workspaces/*/ran") for n in file.read_text().split())
    assert {*answers().values(), *ran.values()} == {1} and not ann.unreadable
    assert "Traceback" not in bot.log and "decrypted" not in bot.log


async def test_kills_lose_and_repeat_nothing(scene, bot):
    scene.configure()
    bot.process = bot.launch("run")

    async def kill():
        await bot.kill()
        bot.process = bot.launch("run")

    await soak(scene, await scene.private_room(), kill, 3)


async def test_another_node_takes_over_with_the_keys(scene, bot, postgres):
    cluster = Cluster(bot, postgres.new_database())
    scene.configure(database_url=cluster.url)
    await asyncio.gather(cluster.add("one"), cluster.add("two"))

    async def kill():
        (await cluster.holder("channel:matrix")).kill()

    await soak(scene, await scene.private_room(), kill, 1)


async def test_doctor_names_another_apps_token_and_only_a_configured_matrix_is_loaded(scene, bot):
    async def doctor():
        process = bot.launch("doctor", program=["-X", "importtime", "-m", "agentbot"])
        return await asyncio.to_thread(process.wait)

    bot.configure()
    assert await doctor() == 0 and not re.search(r"\| +(nio|vodozemac|channels\.matrix\.(?!platform)\w+)\n", bot.log)
    scene.login["access_token"] = scene.ann.token
    scene.configure()
    assert await doctor() == 1 and re.search("FAULT matrix: .*another app's session", bot.log)


async def test_set_up_signs_in_and_takes_over_an_identity_from_another_app(scene, bot):
    scene.configure()
    await bot.start()
    former = (await scene.world.has_keys(scene.login))["master_keys"]
    await bot.stop()
    bot.configure(channels=[], data_dir="other")
    terminal = Screen(bot, "init")
    for account in ("bot", scene.id):
        while (await terminal.shows(r"(?s)(\w+) (?:bot token|API key).*?skip\): |(Provider.*?\]: )"))[1] != "Matrix":
            await terminal.answer("", "")
        await terminal.answer("", "login")
        await terminal.answer("own account.*: ", account)
    await terminal.answer("homeserver.*: ", scene.world.url)
    await terminal.answer("password: ", PASSWORD)
    await terminal.answer(r"Replace it.*: ", "")
    await terminal.shows(f"(?s)connected as {scene.id}.*Saved")
    terminal.close()
    assert "Write the account as" in terminal.text and "cannot sign" not in terminal.text
    saved = dict(line.split("=", 1) for line in (bot.home / ".env").read_text().split())
    assert PASSWORD not in terminal.text and saved.keys() == {"AGENTBOT_MATRIX_TOKEN", "AGENTBOT_MATRIX_HOMESERVER"}
    await bot.start()
    token = saved["AGENTBOT_MATRIX_TOKEN"].partition("+")[0]
    login = await scene.world.call("GET", "account/whoami", token) | {"access_token": token}
    assert (await scene.world.has_keys(login))["master_keys"] != former
