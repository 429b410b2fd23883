import asyncio
import os
import shutil
import time

import pytest

from agentbot.cli import importing
from agentbot.cli.data import query
from agentbot.config.load import load
from agentbot.core.errors import OperatorError
from agentbot.core.ids import Account
from agentbot.store import awaited, conversations, people, schedules
from channels.messages import Place
from tests.cli import homes
from tests.harness import FRIEND, GROUP, OWNER
from tests.standins.waiting import PATIENCE_S, until


@pytest.fixture
def bring(bot, capsys):
    """Imports a home in this process, and returns the output."""

    async def run(home, *owners):
        await asyncio.to_thread(lambda: importing.run(load(bot.config), bot.config, home, list(owners), yes=True))
        return capsys.readouterr().out

    bot.configure()
    return run


async def stored(bot, step, writes=False):
    return await asyncio.to_thread(lambda: query(load(bot.config), step, writes))


async def standings(bot):
    return {known.account: known.standing for known in await stored(bot, people.everyone)}


async def all_schedules(bot):
    """By the first line of the task, each with its chat."""

    def read(tx):
        if not conversations.named(tx, "telegram:1001"):
            conversations.create(tx, "telegram", Place("1001", within=("1001",)), "1001")
        awaited.settle(tx)
        found = schedules.everywhere(tx)
        return {each.text.splitlines()[0]: (each, conversations.load(tx, each.conversation).place) for each in found}

    return await stored(bot, read, writes=True)


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def left_behind(output):
    return output.partition("Left behind:")[2]


async def test_it_shows_its_plan_and_asks_first(bot, cli, tmp_path):
    bot.configure()
    config, home = bot.config.read_text(), homes.nanobot(tmp_path / "source")
    output = await cli("import", home, input="n\n")
    assert "schedule 'brief': at 07:00 on Monday through Friday" in output and "Nothing was changed" in output
    assert bot.config.read_text() == config and not (bot.data / "persona").exists() and not await standings(bot)
    assert "Done." in await cli("import", home, input="y\n")


@pytest.mark.parametrize(
    ("peer", "closed", "code"),
    [
        (homes.openclaw, "workspace", 0),
        (homes.openclaw, "workspace/memory", 0),
        (homes.openclaw, "workspace/skills", 0),
        (homes.openclaw, "state", 1),
        (homes.nanobot, "workspace/cron", 1),
        (homes.hermes, "memories", 0),
        (homes.hermes, "cron", 1),
    ],
)
async def test_a_folder_that_cannot_be_read_is_named_and_not_taken_for_empty(bot, cli, tmp_path, peer, closed, code):
    """As when a home of another user is mounted into the container."""
    prefix = [] if os.geteuid() else ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    if prefix and not shutil.which("setpriv"):
        pytest.skip("root reads everything, unless setpriv is installed")
    bot.configure()
    (folder := peer(tmp_path / "source") / closed).chmod(0)
    try:
        output = await cli("import", tmp_path / "source", "--yes", code=code, prefix=prefix)
    finally:
        folder.chmod(0o700)
    assert any(str(folder) in line and "Permission denied" in line for line in output.splitlines()), output
    assert "it is not there" not in output


async def test_nanobot(bot, bring, tmp_path):
    before = snapshot(home := homes.nanobot(tmp_path / "source"))
    output = await bring(home)
    assert snapshot(home) == before
    assert (bot.workspace / "MEMORY.md").read_text().startswith("Ann keeps bees.")
    assert (bot.workspace / "memory/journal/2026-05-02.md").read_text() == "The swarm left."
    assert await standings(bot) == {"telegram:1003": "allowed", "telegram:1004": "allowed"}
    made = {text: (each.when, each.zone) for text, (each, _) in (await all_schedules(bot)).items()}
    assert made == {
        "Do the brief": ("0 7 * * 1-5", "Asia/Tokyo"),
        "Do the passport": ("2091-03-01 10:00:00+01:00", "Europe/Berlin"),
        "- Look at the hive": ("every 30m", "Europe/Berlin"),
    }
    for name in ("dream", "missed", "paused", "elsewhere", "outsider", "odd", "telegram:dora", "telegram:*"):
        assert name in left_behind(output)
    servers = (await asyncio.to_thread(load, bot.config)).mcp_servers
    assert (servers["notes"].env, servers["notes"].args) == (
        {"NOTES_KEY": homes.KEY},
        ["--api-key", "short-key", "/srv"],
    )
    assert servers["few"].approval and servers["few"].url.endswith("made-up-url-key")
    assert not any(key in output + bot.config.read_text() for key in ("$igns", "short-key", "made-up-url-key"))
    assert (bot.home / ".env").stat().st_mode & 0o777 == 0o600


async def test_hermes_names_the_owner_by_its_home_chat(bot, bring, tmp_path):
    bot.configure(telegram={"allow": []})
    output = await bring(homes.hermes(tmp_path / "source"))
    assert await standings(bot) == {"telegram:1001": "owner", "telegram:1003": "allowed", "telegram:1004": "allowed"}
    assert (bot.workspace / "MEMORY.md").read_text() == "Ann keeps bees.\n\nThe hive is blue."
    assert sorted(os.listdir(bot.data / "persona")) == ["SOUL.md", "USER.md", "skills"]
    assert os.listdir(bot.data / "persona/skills") == ["honey"]
    made = await all_schedules(bot)
    assert made.keys() == {"Do the brief", "Do the ferns", "Do the passport"}
    assert "honey" in made["Do the brief"][0].text and made["Do the brief"][0].zone == "Europe/Berlin"
    assert made["Do the ferns"][0].next_at % 7200 == 1200
    assert all(name in left_behind(output) for name in ("thrice", "scripted", "stock"))
    servers = (await asyncio.to_thread(load, bot.config)).mcp_servers
    assert servers["mail"].headers == {"Authorization": "Bearer made-up-mail-token"} and servers["unset"].disabled
    assert "NOT_SET" in output and "made-up-mail-token" not in output + bot.config.read_text()


@pytest.mark.parametrize("in_database", [True, False])
async def test_openclaw(bot, bring, tmp_path, in_database):
    before = snapshot(home := homes.openclaw(tmp_path / "source", in_database))
    await bring(home)
    assert snapshot(home) == before
    assert (await standings(bot)).keys() == {"telegram:1003", "telegram:1004"}
    assert {text: (each.when, place.chat) for text, (each, place) in (await all_schedules(bot)).items()} == {
        "Do the brief": ("0 7 * * mon-fri", "1001"),
        "Do the ferns": ("every 2h", "-100500:7"),
        "Do the passport": ("2091-03-01 10:00:00+01:00", "1001"),
        "- Look at the hive": ("every 1h", "1001"),
    }
    docs = (await asyncio.to_thread(load, bot.config)).mcp_servers["docs"]
    assert (docs.type, docs.oauth.scopes) == ("sse", ["read"])


async def test_the_model_has_the_persona_and_finds_the_notes_and_a_long_memory(bot, bring, tmp_path):
    await bring(homes.write(homes.openclaw(tmp_path / "source"), {"openclaw.json": "{}"}))
    await bot.start()
    assert "orchard" in str(await bot.result_of("search_history", words="swarm", until="2026-05-03"))
    assert "Zenobia" in str(await bot.result_of("search_history", words="queen"))
    first = str(bot.claude.requests[0].body)
    assert all(words in first for words in ("Buzz", "cam.lan", "Weigh the honey", "Fact 0", "memory/imported.md"))
    assert "Cut at" not in first
    await bot.ask("Hello", FRIEND)
    theirs = str(bot.claude.requests[-1].body)
    assert "Buzz" in theirs and "cam.lan" not in theirs and "Fact 0" not in theirs
    await bot.ask("/status", GROUP, OWNER, topic=7)
    assert "ferns" in (await bot.ask("/schedules", GROUP, OWNER, topic=7)).text


async def test_a_schedule_runs_in_a_chat_that_has_never_written(bot, bring, tmp_path):
    bot.configure(channels=("telegram", "discord"))
    soon = {"kind": "at", "atMs": time.time() * 1000 + 60_000}
    chats = [("telegram", OWNER), ("telegram", GROUP), ("discord", OWNER)]
    jobs = [homes.nanobot_job(f"{platform}{chat}", str(chat), platform, **soon) for platform, chat in chats]
    await bring(homes.write(homes.nanobot(tmp_path / "source", jobs), {"config.json": {"agents": {}}}))
    await bot.start()
    async with asyncio.timeout(PATIENCE_S):
        while len(made := await bot.daemon.db.read(schedules.everywhere)) < 4:  # with the heartbeat
            await asyncio.sleep(0.02)
    for each in (each for each in made if each.text.startswith("Do the")):
        await bot.daemon.db.write(schedules.advance, each.id, time.time())
    await bot.daemon.db.write(lambda tx: tx.signal(schedules.TOPIC, ""))
    await until(lambda: bot.telegram.shown[OWNER] and bot.telegram.shown[GROUP] and any(bot.discord.shown.values()))
    await bot.told("Do the discord1001")


async def test_a_schedule_for_another_group_starts_with_its_first_message(bot, bring, tmp_path):
    bot.configure(channels=("discord",))
    jobs = [homes.nanobot_job("standup", "555", "discord", kind="cron", expr="@daily")]
    output = await bring(homes.write(homes.nanobot(tmp_path / "source", jobs), {"config.json": {"agents": {}}}))
    assert "it starts with the first message there" in output

    def arrive(tx):
        id = conversations.create(tx, "discord", Place("555", "555", ("555", "9")), "1001")
        awaited.settle(tx)
        return schedules.of_conversation(tx, id)

    assert [each.when for each in await stored(bot, arrive, writes=True)] == ["0 0 * * *"]


async def test_it_overwrites_nothing_and_a_second_run_brings_nothing_back(bot, bring, tmp_path):
    homes.write(bot.data, {"persona/soul.md": "Ours", "persona/skills/honey/SKILL.md": "Ours"})
    homes.write(bot.workspace, {"MEMORY.md": "Ours"})
    output = await bring(home := homes.nanobot(tmp_path / "source"))
    assert "SOUL.md" in left_behind(output) and "honey" in left_behind(output)
    for file in (bot.data / "persona/soul.md", bot.data / "persona/skills/honey/SKILL.md", bot.workspace / "MEMORY.md"):
        assert file.read_text() == "Ours"
    assert (bot.workspace / "memory/imported.md").read_text() == "Ann keeps bees."
    brief, _ = (await all_schedules(bot))["Do the brief"]
    await stored(
        bot, lambda tx: (schedules.remove(tx, brief.id), people.put(tx, Account("telegram:1003"), "denied")), True
    )
    assert "There is nothing to do" in await bring(home)


async def test_of_several_people_none_is_guessed_to_be_the_owner(bot, bring, tmp_path):
    bot.configure(telegram={"allow": []})
    output = await bring(home := homes.nanobot(tmp_path / "source"))
    assert "--owner" in output and not await standings(bot) and not bot.workspace.exists()
    await bring(home, "telegram:1001")
    assert (await standings(bot))["telegram:1001"] == "owner" and (bot.workspace / "MEMORY.md").exists()
    with pytest.raises(OperatorError, match="is telegram:1001 already"):
        await bring(home, "telegram:1003")


@pytest.mark.parametrize(
    "servers",
    [
        "",
        "# no line end",
        "mcpServers:\n",
        "mcpServers:  # mine\n    # first\n    old: {command: old}  # stays\nlog: {level: info}\n",
        "mcpServers: {old: {command: old}}\n",
        'mcpServers: {}\n"servers": {"old": {"command": "old"}}\n',
        '{\n\t// pasted\n\t"mcpServers": {\n\t\t"old": {"command": "old"},\n\t}\n}\n',
    ],
)
@pytest.mark.parametrize("as_windows", [False, True])
async def test_servers_are_added_and_the_configs_own_text_stays(bot, bring, tmp_path, servers, as_windows):
    text = "# My bot\n" + bot.config.read_text() + servers
    text = "\ufeff" + text.replace("\n", "\r\n") if as_windows else text
    bot.config.write_bytes(text.encode())
    (bot.home / ".env").write_text("MCP_NOTES_NOTES_KEY=mine")
    await bring(homes.nanobot(tmp_path / "source"))
    loaded = (await asyncio.to_thread(load, bot.config)).mcp_servers
    assert loaded.keys() == {"notes", "few", *(["old"] if "old" in servers else [])}
    assert loaded["notes"].env == {"NOTES_KEY": homes.KEY}
    rest = iter(bot.config.read_bytes().decode())
    assert all(character in rest for character in text)
    assert (bot.home / ".env").read_text().startswith("MCP_NOTES_NOTES_KEY=mine\n")


async def test_a_server_does_not_come_to_depend_on_this_shells_variables(bot, bring, tmp_path, monkeypatch):
    monkeypatch.setenv("NOT_SET", "made-up-shell-key")
    await bring(homes.hermes(tmp_path / "source"))
    monkeypatch.delenv("NOT_SET")
    assert (await asyncio.to_thread(load, bot.config)).mcp_servers["unset"].env == {"KEY": "made-up-shell-key"}


async def test_links_bring_in_nothing_from_elsewhere_and_lead_nothing_out(bot, bring, tmp_path):
    home = homes.openclaw(tmp_path / "source")
    outside = homes.write(tmp_path / "outside", {"private.md": "PRIVATE", "SKILL.md": "PRIVATE"})
    homes.write(home, {".env": "KEY=PRIVATE", "workspace/skills/honey/.env": "KEY=PRIVATE"})
    links = {
        "SOUL.md": outside / "private.md",
        "USER.md": home / ".env",
        "AGENTS.md": "IDENTITY.md",
        "memory/loop.md": "loop.md",
        "memory/away": outside,
        "skills/away": outside,
        "skills/honey/data.txt": outside / "private.md",
        "skills/honey/keys.txt": ".env",
        "skills/honey/up": "..",
    }
    for name, target in links.items():
        (home / "workspace" / name).symlink_to(target)
    os.mkfifo(home / "workspace/memory/pipe.md")
    (home / "workspace/memory/wide.md").write_text("Notes", "utf-16")
    output = await bring(home)
    assert not [path for path in bot.data.rglob("*") if path.is_file() and b"PRIVATE" in path.read_bytes()]
    assert (bot.data / "persona/AGENTS.md").read_text() == "Your name is Buzz."
    for name in (*links.keys() - {"AGENTS.md"}, "pipe.md", "wide.md"):
        assert name.removeprefix("skills/honey/") in left_behind(output)
    (bot.workspace / "memory/journal").symlink_to(outside)  # as a command could
    with pytest.raises(OperatorError, match="the rest was brought over"):
        await bring(homes.nanobot(tmp_path / "other"))
    assert sorted(os.listdir(outside)) == ["SKILL.md", "private.md"]


async def test_a_folder_that_is_no_home_or_has_a_broken_config_is_refused(bring, tmp_path):
    homes.hermes(tmp_path / "user/.hermes")
    with pytest.raises(OperatorError, match=r"is not the home .* try .*/user/\.hermes"):
        await bring(tmp_path / "user")
    with pytest.raises(OperatorError, match=r"config.yaml, line 1: it is not valid YAML$"):
        await bring(homes.write(tmp_path / "user/.hermes", {"config.yaml": "key: 'made-up-key"}))


async def test_files_that_were_copied_into_the_persona_folder_are_used_or_named(bot, bring, logged):
    files = {"IDENTITY.md": "Your name is Buzz.", "HEARTBEAT.md": "- Look at the hive", "memory/2026-05-02.md": "Swarm"}
    persona = homes.write(bot.data / "persona", files)
    await bot.start()
    warnings = [record["message"] for record in logged if f"agentbot import {persona}" in record["message"]]
    assert len(warnings) == 2 and "HEARTBEAT.md" in warnings[0]
    await bring(persona)
    assert "Look at the hive" in (await bot.ask("/schedules")).text
    assert "Swarm" in str(await bot.result_of("search_history", words="swarm"))
    assert "Buzz" in str(bot.claude.requests[0].body)
