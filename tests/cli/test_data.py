import asyncio
import io
import json
import os
import sqlite3
import subprocess
import tarfile
from contextlib import closing

import pytest

from agentbot.config.settings import Settings
from agentbot.core.errors import OperatorError
from agentbot.store import backup
from tests.harness import FRIEND, GROUP, OWNER, STRANGER
from tests.standins import claude


def tree(folder):
    return {
        str(path.relative_to(folder)): os.readlink(path)
        if path.is_symlink()
        else (path.stat().st_mode, path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
        if ".tmp" not in path.parts[len(folder.parts) : -1]
    }


async def test_people_are_allowed_and_revoked_beside_the_running_bot(cli, bot):
    await bot.start()
    await cli("people", "allow", f"Telegram:{STRANGER}")
    assert (await bot.ask("ping1x", STRANGER)).text == "pong1x"
    await cli("people", "revoke", f"telegram:{STRANGER}")
    bot.say("ping2x", STRANGER)
    await bot.ask("ping3x")
    await bot.idle()
    assert not any("ping2x" in request.news for request in bot.claude.requests)
    assert (await cli("people", "list")).split()[:2] == [f"telegram:{STRANGER}", "denied"]
    assert "allowed by the config" in await cli("people", "revoke", f"telegram:{FRIEND}", code=1)


async def test_a_backup_of_the_running_bot_comes_back_whole(cli, bot):
    await bot.start()
    await bot.result_of("shell", command="mkdir -p a/e; echo x > a/é; chmod 750 a/é; chmod 555 a; ln -s /etc/hosts l")
    await bot.idle()
    (bot.workspace / os.fsdecode(b"odd\xff" + b"n" * 200)).write_text("bytes")
    (bot.data / "persona").mkdir(exist_ok=True)
    (bot.data / "persona/SOUL.md").write_text("Be kind.")
    await cli("backup", file := bot.home / "b.tar.gz")
    before = [tree(bot.data / name) for name in ("workspaces", "jobs", "persona")]
    assert file.stat().st_mode & 0o777 == 0o600
    assert "exists" in await cli("backup", file, code=1)
    assert "another agentbot is using" in await cli("restore", file, "--replace", code=1)
    await bot.ask("ping9x")
    await bot.stop()
    (bot.workspace / "later").write_text("kept aside")

    assert "add --replace" in await cli("restore", file, code=1)
    await cli("restore", file, "--replace")
    assert [tree(bot.data / name) for name in ("workspaces", "jobs", "persona")] == before
    assert next(bot.data.glob("replaced-*/workspaces/*/later")).read_text() == "kept aside"
    await bot.start()
    await bot.ask("ping1x")
    assert "Done." in bot.claude.requests[-1].everything and "ping9x" not in bot.claude.requests[-1].everything


@pytest.fixture
def settings(tmp_path):
    (data := tmp_path / "data").mkdir()
    with closing(sqlite3.connect(data / "agentbot.db")) as db:
        db.executescript("CREATE TABLE migrations (number INTEGER); INSERT INTO migrations VALUES (1)")
    return Settings(data_dir=data)


def pack(file, *entries, format=1):
    """An entry is a name with its bytes, a link's target, or None for a folder."""
    with tarfile.open(file, "w:gz") as tar:
        for name, content in [("agentbot-backup.json", b'{"format": %d}' % format), *entries]:
            entry = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                entry.size = len(content)
            else:
                entry.type, entry.linkname = (tarfile.SYMTYPE, content) if content else (tarfile.DIRTYPE, "")
            tar.addfile(entry, io.BytesIO(content) if entry.size else None)


@pytest.mark.parametrize("harm", ["cut", "flipped", "text", "newer", "newer database", "dots", "absolute", "link"])
def test_a_bad_backup_is_refused_and_changes_nothing(settings, tmp_path, harm):
    if harm == "newer database":
        with closing(sqlite3.connect(settings.data_dir / "agentbot.db")) as db:
            db.executescript("INSERT INTO migrations VALUES (999)")
    backup.write(settings, file := tmp_path / "b.tar.gz")
    whole = file.read_bytes()
    match harm:
        case "cut" | "flipped" | "text":
            file.write_bytes({"cut": whole[:-4], "flipped": whole[:-8] + b"zzzz" + whole[-4:], "text": b"hi"}[harm])
        case "newer":
            pack(file, format=2)
        case "dots" | "absolute":
            pack(file, ("../out" if harm == "dots" else f"{tmp_path}/out", b"x"))
        case "link":
            pack(file, ("spool", None), ("spool/l", str(tmp_path)), ("spool/l/out", b"x"))
    before = tree(tmp_path)
    with pytest.raises(OperatorError, match="upgrade agentbot" if "newer" in harm else "damaged"):
        backup.restore(settings, file, replace=True)
    assert tree(tmp_path) == before


@pytest.mark.parametrize("setting", ["data_dir", "persona_dir"])
def test_a_folder_that_cannot_be_reached_is_not_taken_for_an_empty_one(settings, tmp_path, setting):
    (loop := tmp_path / "loop").symlink_to("loop")  # root is denied nothing else
    with pytest.raises(OperatorError, match="levels of symbolic links"):
        backup.write(settings.model_copy(update={setting: loop}), tmp_path / "b.tar.gz")
    assert not (tmp_path / "b.tar.gz").exists()


def test_of_a_persona_folder_only_what_the_bot_reads_is_copied(settings, tmp_path):
    for name in ("notes", ".env"):
        (tmp_path / name).write_text(name)
    (tmp_path / "user.md").symlink_to("notes")
    backup.write(settings.model_copy(update={"persona_dir": tmp_path}), file := tmp_path / "b.tar.gz")
    (elsewhere := tmp_path / "new").mkdir()
    (elsewhere / "persona").mkdir()
    (elsewhere / "persona/SOUL.md").write_text("newer")
    aside, _ = backup.restore(Settings(data_dir=elsewhere), file, replace=True)
    assert (aside / "persona/SOUL.md").read_text() == "newer"
    assert os.listdir(elsewhere / "persona") == ["user.md"] and (elsewhere / "persona/user.md").read_text() == "notes"


async def test_it_moves_to_postgres_and_comes_back_from_a_backup_with_a_dump(cli, bot, postgres):
    first, second = [await asyncio.to_thread(postgres.new_database) for _ in range(2)]
    await bot.start()
    await bot.ask("ping1x")
    await bot.ask("ping2x", FRIEND)
    await bot.stop()
    assert "set database_url" in await cli("migrate", code=1)
    bot.configure(database_url=first)
    assert "Copied" in await cli("migrate")
    await cli("forget", f"telegram:{FRIEND}", "--yes")
    assert "pg_dump" in await cli("backup", "b.tar.gz")
    bot.configure(data_dir="new", database_url=second)
    assert "pg_restore" in await cli("restore", "b.tar.gz")
    for program, *arguments in (("pg_dump", "-Fc", "--file=dump", first), ("pg_restore", "-d", second, "dump")):
        await asyncio.to_thread(subprocess.check_call, [postgres.programs() / program, *arguments], cwd=bot.home)
    assert [line.split()[-1] for line in (await cli("export")).splitlines()[1:]] == [f"telegram:{OWNER}"]
    await bot.start()
    await bot.ask("ping3x")
    assert "pong1x" in bot.claude.requests[-1].everything


async def test_a_conversation_is_exported_as_markdown(cli, bot):
    await bot.start()
    bot.claude.script(claude.Reply("```\nunclosed"))
    await bot.ask("one\n## two \x1b[2J")
    assert (await cli("export")).splitlines()[1].split()[:3] == ["1", f"User{OWNER}", "2"]
    text = await cli("export", 1)
    assert "\n> one\n> ## two \ufffd[2J\n" in text and text.endswith("\n> ```\n> unclosed\n")
    assert text.count("\n## ") == 2
    assert "no conversation 7" in await cli("export", 7, code=1)


IN_PARTS_OF_ONE = """
import runpy
from agentbot.dispatch import timeline
timeline.PART = 1
runpy.run_module("agentbot", run_name="__main__")
"""


async def test_an_export_with_tools_has_calls_results_and_costs(cli, bot):
    await bot.start()
    await bot.result_of("shell", GROUP, FRIEND, command="echo '```'; echo made$((6*7))")
    await bot.idle()
    text = await cli("export", 1, "--tools")
    assert text.startswith("# Team\n") and "\n````\n```\nmade42\n" in text
    assert text.index("> go") < text.index("### shell") < text.index("> Done.") < text.index("the turn cost $0.0")
    assert "made" not in await cli("export", 1)
    assert await cli("export", 1, "--tools", program=["-c", IN_PARTS_OF_ONE]) == text


async def test_usage_is_listed_by_name_and_as_json(cli, bot):
    await bot.start()
    await bot.ask("ping1x", FRIEND)
    await bot.ask("@test_bot ping2x", GROUP, FRIEND)
    await bot.idle()
    assert {line.split()[-1] for line in (await cli("usage")).splitlines()[2:]} == {"Team", f"User{FRIEND}", "total"}
    report = json.loads(await cli("usage", "--since", "today", "--by", "person", "--json"))
    assert report["rows"] == [{"key": f"telegram:{FRIEND}", "name": f"User{FRIEND}"} | report["total"]]
    assert report["total"]["requests"] == 2 and report["total"]["usd"] > 0
    assert "no day in the past" in await cli("usage", "--since", "soon", code=1)


async def test_forgetting_leaves_no_word_of_a_private_chat_and_spares_the_others(cli, bot):
    await bot.start()
    await bot.result_of("start_job", FRIEND, command="echo zebrafish | tee note; sleep 985", idempotency_key="k")
    await bot.running("sleep", "985")
    await bot.ask("zebrafish ping1x", FRIEND)
    await bot.ask("@test_bot ping2x", GROUP, OWNER)
    await bot.ask("ping3x")
    assert "Made" in await bot.result_of("schedule", -7, FRIEND, when="in 1h", text="pills")
    assert "another agentbot is using" in await cli("forget", f"telegram:{FRIEND}", "--yes", code=1)
    await bot.stop()
    await cli("forget", f"telegram:{FRIEND}", input="n\n", code=1)
    running = bot.commands("sleep", "985")[0]

    await cli("forget", f"telegram:{FRIEND}", input="y\n")
    assert not running.is_running()
    assert not [path for path in bot.data.rglob("*") if path.is_file() and b"zebrafish" in path.read_bytes()]
    assert str(FRIEND) not in await cli("usage", "--by", "person")
    await cli("forget", f"telegram:{GROUP}", "--yes")
    assert "nothing is stored" in await cli("forget", f"telegram:{GROUP}", "--yes", code=1)
    await bot.start()
    await bot.idle()
    assert "no schedules" in (await bot.ask("/schedules", -7, OWNER)).text
    await bot.ask("ping4x")
    assert "ping3x" in bot.claude.requests[-1].everything
    assert (await bot.ask("ping5x", FRIEND)).text == "pong5x"
