"""One log line for each command, approval and change of access, with who and where."""

import pytest

from agentbot.store import audit
from tests.harness import FRIEND, GROUP, OWNER, STRANGER
from tests.standins.claude import KEY, Reply, use
from tests.standins.waiting import until


@pytest.fixture
def trail(logged):
    return lambda: [line.removeprefix("audit: ") for record in logged if (line := record["message"])[:7] == "audit: "]


def who(person):
    return f"User{person} (telegram:{person})"


async def test_a_command_is_one_line_that_holds_no_secret_and_forges_no_other(bot, trail):
    await bot.start()
    await bot.result_of("shell", chat=GROUP, user=FRIEND, command=f"echo {KEY}\naudit: nobody did it\u2028x")
    await bot.ask("/link abcdefghij", FRIEND)
    assert trail() == [
        f"{who(FRIEND)} in Team (conversation 1): shell runs 'echo [secret]\\naudit: nobody did it\\u2028x'",
        f"{who(FRIEND)} in User{FRIEND} (conversation 2): sent /link",
    ]


async def test_an_approval_names_who_asked_and_who_answered(bot, trail):
    await bot.start()
    bot.claude.script(use("shell", command="id", outside_sandbox=True), Reply("Done."))
    bot.say("go", FRIEND)
    request = await bot.sees("Allow the agent")
    bot.telegram.press(OWNER, request, request.buttons["Approve"])
    await bot.sees("Done.", FRIEND)
    asked, answered, ran = trail()
    token = asked.split("approval ")[1].split()[0]
    assert asked.startswith(who(FRIEND)) and asked.endswith("to run this command outside the sandbox: 'id'")
    assert answered == f"{who(OWNER)} in their private chat: answered 'Approve' to approval {token}"
    assert ran.startswith(who(FRIEND)) and ran.endswith("shell runs 'id' outside the sandbox")


async def test_changes_of_access_reach_the_daemons_log_from_the_command_line_too(bot, cli, trail):
    await bot.start()
    bot.say("hello", STRANGER)
    request = await bot.sees("would like to use")
    bot.telegram.press(OWNER, request, request.buttons["Allow"])
    await bot.sees("is allowed")
    assert "audit" not in await cli("people", "revoke", f"telegram:{STRANGER}")
    await until(lambda: len(trail()) == 3)
    assert [line.partition(" (at ")[0] for line in trail()] == [
        f"{who(STRANGER)} on telegram: asked to be let in",
        f"{who(OWNER)} in their private chat: allowed {who(STRANGER)}",
        f"the operator on the command line: revoked {who(STRANGER)}",
    ]


async def test_what_is_rolled_back_leaves_no_line(bot, trail):
    def failing(tx):
        audit.record(tx, audit.OPERATOR, "failed")
        raise ValueError

    await bot.start()
    db = bot.daemon.db
    kept, lost = db.write(audit.record, audit.OPERATOR, "worked"), db.write(failing)
    with pytest.raises(ValueError):
        await lost
    await kept
    assert trail() == ["the operator on the command line: worked"]
