"""What an owner does from outside a conversation, and the end of work for those who are no longer admitted."""

import asyncio

import pytest

from agentbot.core.ids import Account
from agentbot.dispatch import control, roles
from agentbot.store import opened_hosts, schedules
from agentbot.store.audit import OPERATOR
from agentbot.store.opening import open_database
from tests.harness import FRIEND, GROUP, OWNER, STRANGER
from tests.standins import discord
from tests.standins.chat import ErrorAnswer
from tests.standins.claude import Reply, use
from tests.standins.waiting import until

WAITS = "until [ -e go ]; do sleep 0.05; done"
REMINDER = use("schedule", when="every 1h", text="Drink")


def job(command):
    return use("start_job", command=command, idempotency_key=command)


async def test_work_is_listed_and_stopped_while_no_daemon_runs(bot):
    await bot.start()
    bot.claude.script(job("sleep 350"), Reply("Started."))
    await bot.ask("go", FRIEND)
    await bot.ask("hello")
    await bot.running("sleep", "350")
    await bot.stop()
    async with open_database(settings := bot.daemon.settings) as db:
        listed = await db.read(control.list_conversations)
        assert [(each.chat.name, each.messages) for each in listed] == [
            (f"User{FRIEND}", 2),
            (f"User{OWNER}", 2),
        ]
        (work,) = await db.read(control.list_work)
        assert [each.label for each in work.jobs] == ["start_job sleep 350"] and work.accounts == {listed[0].chat.id}
        theirs, everyones = [await db.read(control.spend_today, settings, who) for who in (*work.accounts, None)]
        assert 0 < theirs.spent.usd < everyones.spent.usd and everyones.pauses_at_usd == 20
        await db.write(control.stop, work.conversation, "the owner")
    await bot.start()
    assert "sleep 350" in (await bot.sees("Asked by the owner", FRIEND)).text and not bot.commands("sleep", "350")


async def test_an_approval_is_listed_and_given_from_another_process(bot):
    await bot.start()
    bot.claude.script(use("shell", command=f"touch {bot.home}/made", outside_sandbox=True), Reply("Made."))
    bot.say("go", FRIEND)
    assert f"for User{FRIEND} in their private chat?" in (await bot.sees("Allow the agent")).text
    async with open_database(bot.daemon.settings) as db:
        (question,) = await db.read(control.list_approvals)
        await db.write(control.decide, question, "Approve", OPERATOR)
        await bot.sees("Made.", FRIEND)
        assert not await db.read(control.list_approvals)
    assert (bot.home / "made").exists() and bot.telegram.screen(FRIEND)[-1] == "Made."


async def test_a_jobs_event_is_paid_by_whoever_started_the_job(bot):
    await bot.start(model={"compact_at": 10**9})
    bot.claude.script(job(WAITS), Reply("Started."), Reply("Hello."), Reply("Built.", usage={"output_tokens": 100_000}))
    await bot.ask("@test_bot build", GROUP, FRIEND)
    await bot.ask("@test_bot hello", GROUP, OWNER)
    bot.release(f"telegram_{GROUP}")
    await bot.sees("Built.", GROUP)
    assert "You today: $1.0" in (await bot.ask("/cost", GROUP, FRIEND)).text
    assert "You today: $0.00" in (await bot.ask("/cost", GROUP, OWNER)).text


async def test_revoking_ends_that_persons_work_everywhere_and_nobody_elses(bot):
    await bot.start()
    await bot.ask(f"/people allow {STRANGER}")
    bot.claude.script(job("sleep 351"), Reply("Mine."), job("sleep 352"), REMINDER, Reply("Theirs."))
    await bot.ask("@test_bot go", GROUP, FRIEND)
    await bot.ask("@test_bot go", GROUP, STRANGER)
    bot.claude.script(job("sleep 353"), Reply(wait=asyncio.Event()))
    bot.say("go", STRANGER)
    await until(lambda: len(bot.claude.requests) == 7)
    bot.say("and more", STRANGER)
    assert "2 chat(s)" in (await bot.ask(f"/people revoke {STRANGER}")).text
    await bot.sees("may no longer use me here", GROUP)
    await until(lambda: bot.claude.requests[-1].hung_up_at and not bot.commands("sleep", "353"), every=0.05)
    await bot.restart()
    await bot.ask("/status", GROUP, FRIEND)
    assert bot.commands("sleep", "351") and not bot.commands("sleep", "352") and len(bot.claude.requests) == 7
    assert not await bot.daemon.db.read(schedules.everywhere)


@pytest.mark.parametrize("daemon", ["runs", "is down"])
async def test_revoking_from_another_process_ends_a_sub_agent_and_its_job(bot, daemon):
    await bot.start()
    await bot.ask(f"/people allow {STRANGER}")

    def brain(request):
        if request.results:
            return Reply("Started.")
        return job("sleep 354") if "sub-agent" in request.system else use("start_agent", task="t", idempotency_key="k")

    bot.claude.brain = brain
    await bot.ask("go", STRANGER)
    await bot.running("sleep", "354")
    await until(lambda: len(bot.claude.requests) == 4)
    if daemon == "is down":
        await bot.stop()
    async with open_database(bot.daemon.settings) as db:
        await db.write(control.revoke, bot.daemon.settings, Account(f"telegram:{STRANGER}"), OPERATOR)
    if daemon == "is down":
        await bot.start()
    await until(lambda: not bot.commands("sleep", "354"), every=0.05)
    await bot.idle()
    assert len(bot.claude.requests) == 4


async def test_leaving_the_config_ends_work_and_keeps_schedules(bot):
    await bot.start()
    bot.claude.script(job("sleep 355"), REMINDER, Reply("Started."))
    await bot.ask("go", FRIEND)
    await bot.running("sleep", "355")
    await bot.restart(telegram={"allow": [OWNER]})
    await bot.idle()
    assert not bot.commands("sleep", "355") and len(bot.claude.requests) == 3
    assert await bot.daemon.db.read(schedules.everywhere)


async def staff_member_works(bot):
    """Returns the thread in which somebody with the role has a job and a reminder."""
    options = {"roles": [discord.ROLE], "tools": ["default", "start_job"]}
    await bot.start(channels=["discord"], chats={f"discord:{discord.GUILD}": options})
    bot.discord.roles[STRANGER] = [discord.ROLE]
    bot.claude.script(job(WAITS), REMINDER, Reply("Started."))
    thread = int((await bot.discord.say(discord.CHANNEL, f"<@{discord.BOT_ID}> go", STRANGER))["id"])
    await bot.discord.sees(thread, "Started.")
    await until((bot.data / f"workspaces/discord_{discord.CHANNEL}").exists)
    return thread


@pytest.mark.parametrize("noticed", ["when they write", "when their job ends", "in time", "as they have left"])
async def test_losing_the_role_ends_work_and_schedules(bot, monkeypatch, noticed):
    monkeypatch.setattr(roles, "CHECK_EVERY_S", 0.05 if noticed in ("in time", "as they have left") else 3600)
    thread = await staff_member_works(bot)
    if noticed == "as they have left":
        bot.discord.left.add(STRANGER)
    else:
        bot.discord.roles[STRANGER] = []
    if noticed == "when they write":
        await bot.discord.say(thread, "still there?", STRANGER)
    elif noticed == "when their job ends":
        bot.release(f"discord_{discord.CHANNEL}")
    await bot.discord.sees(thread, "may no longer use me here")
    await bot.idle()
    assert len(bot.claude.requests) == 3 and not await bot.daemon.db.read(schedules.everywhere)


@pytest.mark.parametrize("errors", [0, 5])
async def test_a_role_that_holds_or_cannot_be_checked_ends_nothing(bot, errors):
    thread = await staff_member_works(bot)
    bot.discord.faults["GET guilds/_/members/_"] += [ErrorAnswer(502, "Bad Gateway")] * errors
    bot.release(f"discord_{discord.CHANNEL}")
    await bot.discord.sees(thread, "Noted.")
    assert await bot.daemon.db.read(schedules.everywhere)


async def test_an_owner_sees_and_closes_the_hosts_that_were_opened(bot):
    await (await bot.start()).ask("hello", FRIEND)
    await bot.daemon.db.write(opened_hosts.add, 1, "[fd00::1]:80")
    assert "owner" in (await bot.ask("/hosts", FRIEND)).text
    listed = await bot.ask("/hosts")
    assert f"[fd00::1]:80 in User{FRIEND}" in listed.text
    bot.telegram.press(OWNER, listed, listed.buttons["Close [fd00::1]:80"])
    await bot.sees("No host")
    assert not await bot.daemon.db.read(opened_hosts.of, 1)
