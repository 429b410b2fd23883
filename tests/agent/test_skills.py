import contextlib
import time
import types

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentbot.agent import skills
from tests.harness import FRIEND, OWNER


def install(root, name, more="", description="Does a thing."):
    (folder := root / "skills" / name).mkdir(parents=True, exist_ok=True)
    (folder / "SKILL.md").write_text(f"---\nname: {folder.name}\ndescription: {description}\n{more}\n---\nThe body.\n")
    return folder


async def listed(bot, chat=OWNER):
    await bot.ask("hello", chat)
    return {line.split()[1]: line for line in bot.claude.requests[-1].system.splitlines() if line.startswith("- ")}


async def test_a_skill_is_named_in_the_prompt_read_on_demand_and_its_script_runs(bot):
    folder = install(bot.data / "persona", "science/tides")
    (folder / "run.sh").write_text("echo high water")
    await bot.start()
    assert await listed(bot) == {"tides": f"- tides ({folder}/SKILL.md): Does a thing."}
    assert "The body" not in bot.claude.requests[-1].system
    assert "The body" in await bot.result_of("read_file", path=f"{folder}/SKILL.md")
    assert "high water" in await bot.result_of("shell", command=f"sh {folder}/run.sh")


async def test_a_workspaces_skill_is_its_own_comes_first_and_follows_edits(bot, monkeypatch):
    monkeypatch.setattr(skills, "time", types.SimpleNamespace(time=lambda: time.time() + 10))  # all is cached
    install(bot.data / "persona", "tides", description="Shared.")
    file = install(bot.workspace, "tides", description=">\n  Mine,\n  all mine.") / "SKILL.md"
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    await bot.start()
    assert await listed(bot) == {"tides": "- tides (skills/tides/SKILL.md): Mine, all mine."}
    assert "Shared." in (await listed(bot, FRIEND))["tides"]
    install(bot.workspace, "tides", description="Edited.")
    install(bot.workspace, "winds")
    assert "Edited." in (now := await listed(bot))["tides"] and "winds" in now


async def test_a_broken_skill_is_skipped_with_one_warning(bot, logged):
    install(bot.workspace, "good")
    install(bot.workspace, "bad-yaml", "tags: [")
    install(bot.workspace, "no-description", description="")
    (install(bot.workspace, "bare") / "SKILL.md").write_text("# Only a body")
    (bot.workspace / "skills" / "outside").symlink_to(install(bot.home, "outside"))
    (bot.workspace / "skills" / "README.md").write_text("Not a skill")
    await bot.start()
    assert list(await listed(bot)) == list(await listed(bot)) == ["good"]
    warnings = [record["message"] for record in logged if "is skipped" in record["message"]]
    causes = ("not YAML", "does not start with front matter", "needs a name and a description", "Outside")
    assert all(cause in warning for cause, warning in zip(causes, warnings, strict=True))


async def test_a_skill_says_what_this_workspace_lacks(bot, monkeypatch):
    monkeypatch.setenv("TIDE_KEY", "the daemon's own")
    needs = 'metadata: {"nanobot": {"requires": {"bins": ["sh", "tidectl"], "env": ["TIDE_KEY"]}}}'
    install(bot.data / "persona", "tides", needs)
    (program := bot.workspace / ".local/bin/tidectl").parent.mkdir(parents=True)
    program.touch(0o755)
    await bot.start(grants=[{"env": {"TIDE_KEY": "granted"}}])
    assert "Needs" not in (await listed(bot))["tides"]
    assert (await listed(bot, FRIEND))["tides"].endswith("[Needs the variable TIDE_KEY, the program tidectl]")


@pytest.mark.parametrize(
    "needs",
    [
        'metadata: \'{"nanobot": {"os": ["darwin"], "requires": {"bins": ["jq"], "env": ["KEY"]}}}\'',
        "metadata:\n  openclaw:\n    os: [darwin]\n    requires: {anyBins: [jq], env: KEY}",
        "platforms: [darwin]\nprerequisites: {commands: [jq], env_vars: [KEY]}",
        "platforms: [darwin]\nrequired_commands: [jq]\n"
        "required_environment_variables:\n- name: KEY\n- {name: EXTRA, optional: true}",
    ],
)
def test_each_dialect_of_requirements_is_understood(needs):
    skill = skills.parse(f"---\ndescription: d\n{needs}\n---", "folder")
    assert skill == skills.Skill("folder", "d", [["jq"]], ["KEY"], ["darwin"])


PIECES = ["metadata: ", "requires: ", "bins: ", "name: ", "os: ", "{", "}", "[", "]", "\n", "  ", "x", "&a ", "*a", "'"]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_front_matter_is_a_skill_or_has_a_cause(text):
    with contextlib.suppress(ValueError):
        assert "\n" not in skills.parse(f"---\ndescription: d\n{text}\n---\n", "folder").name
