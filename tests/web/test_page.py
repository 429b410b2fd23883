"""The way in, the guards, and what the page's buttons must really bring about."""

import asyncio
import re
import subprocess
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from yarl import URL

from agentbot.core.ids import Account
from agentbot.dispatch import control, hooks, timeline
from agentbot.store import names, people, posts, schedules, schema, steps, transcript
from agentbot.store.audit import OPERATOR
from agentbot.store.database import Tx
from agentbot.store.sqlite import SqliteConnection
from tests.harness import FRIEND, GROUP, OWNER
from tests.standins import claude, discord, telegram
from tests.standins.claude import Reply, use
from tests.standins.waiting import PATIENCE_S, until
from tests.web.owner import HOOK_SECRET, HOOKS, Visitor, brain, get_link

SCREENS = ("", "conversations", "conversation", "step", "job", "spend", "turns", "schedules", "people", "setup")


async def enter(bot, http, **settings):
    await bot.start(**settings)
    return await Visitor.signed_in(http, await get_link(bot))


async def shows(page, text, path="", /, **query):
    async with asyncio.timeout(PATIENCE_S):
        while text not in (shown := await page.get(path, **query)):
            await asyncio.sleep(0.1)
    return shown


async def test_a_link_works_once_and_a_preview_does_not_use_it_up(bot, http):
    await bot.start()
    for chat, user in ((FRIEND, FRIEND), (GROUP, OWNER)):
        for command in ("/dashboard", "/cost week", "/jobs all", "/schedules ALL"):
            assert (await bot.ask(command, chat, user)).text == "That is for an owner's private chat."
    page = Visitor(http, link := await get_link(bot))
    assert (await http.get(link)).status == (await http.head(link)).status == 200
    for screen in SCREENS:
        assert "User1" not in await page.get(screen, status=401, id=1)
    assert (await page.post("allow", account="telegram:5")).status == 401
    token = link.partition("#")[2]
    assert (
        await page.post("allow", {"Origin": page.origin, "Cookie": f"agentbot{URL(link).port}={token}"})
    ).status == 401
    (redirect,) = (await page.post("login", link=link)).history
    assert (
        "HttpOnly" in redirect.headers["Set-Cookie"]
        and "default-src 'none'" in redirect.headers["Content-Security-Policy"]
    )
    assert (await page.post("login", link=link)).status == 403
    await bot.restart(http={"port": URL(link).port})
    assert "All is well" in await page.get()
    await bot.daemon.db.write(Tx.run, "UPDATE page_sessions SET expires_at = ?", time.time() - 1)
    await page.get(status=401)


async def test_other_sites_and_other_names_are_turned_away(bot, http):
    page = await enter(bot, http)
    for origin in ({}, {"Origin": "null"}, {"Origin": "https://example.com"}, {"Origin": "http://127.0.0.1:1"}):
        assert (await page.post("allow", origin, account="telegram:5")).status == 403
    assert not await bot.daemon.db.read(people.everyone)
    for host, status in {"example.com": 421, "127.0.0.1.example.com": 421, "[": 421, "localhost:9": 401}.items():
        assert (await http.get(f"{page.origin}/dashboard", headers={"Host": host})).status == status
    sent_back = await page.post("allow", account="telegram:5", back="//example.com/dashboard/")
    assert sent_back.history[0].headers["Location"] == "/dashboard"


@pytest.mark.parametrize("host", [{}, {"Host": "bot.example.com"}])
async def test_it_works_behind_a_proxy_whether_or_not_that_passes_the_host_on(bot, http, host):
    await bot.start(http={"dashboard_url": "https://bot.example.com/dashboard/"})
    link = await get_link(bot)
    assert link.startswith("https://bot.example.com/dashboard/login#")
    url, headers = (
        f"http://127.0.0.1:{bot.daemon.listener.port}/dashboard",
        {"Origin": "https://bot.example.com"} | host,
    )
    answer = await http.post(f"{url}/login", data={"link": link}, headers=headers, allow_redirects=False)
    assert answer.status == 303 and "Secure" in (cookie := answer.headers["Set-Cookie"])
    assert (await http.get(url, headers=host | {"Cookie": cookie.partition(";")[0]})).status == 200


async def test_the_sessions_and_links_of_a_revoked_owner_end_for_good(bot, http):
    await bot.start(telegram={"allow": []})
    db, owner = bot.daemon.db, Account(f"telegram:{OWNER}")
    await db.write(people.put, owner, "owner")
    page, spare = await Visitor.signed_in(http, await get_link(bot)), await get_link(bot)
    await db.write(control.revoke, bot.daemon.settings, owner, OPERATOR)
    await db.write(people.put, owner, "owner")
    await page.get(status=401)
    assert (await page.post("login", link=spare)).status == 403
    page = await Visitor.signed_in(http, await get_link(bot))
    for allowed in ([FRIEND, OWNER], [OWNER]):
        bot.configure(telegram={"allow": allowed})
        assert "Reloaded" in (await bot.ask("/reload", OWNER if FRIEND in allowed else FRIEND)).text
    await page.get(status=401)


async def test_no_screen_shows_words_of_a_private_chat_until_it_is_opened(bot, http, logged):
    page = await enter(bot, http)
    bot.claude.script(use("start_job", command="echo wal''rus; sleep 873", idempotency_key="k"), Reply("A walrus."))
    await bot.ask("a walrus, please", FRIEND)
    bot.claude.script(use("shell", command="echo walrus; sleep 874"))
    bot.say("more walrus", FRIEND)
    await bot.running("sleep", "874")
    uid = re.search(r"job=(\w{32})", await page.get())[1]
    query = {"id": 2, "step": 1, "job": uid, "day": time.strftime("%F", time.gmtime()), "q": "walr"}
    assert not [screen for screen in SCREENS if "walrus" in await page.get(screen, **query)]
    await page.get("job", status=404, id=1, job=uid)
    await page.get("step", status=404, id=1, step=1)
    await page.post("open", id=2)
    telling = {screen for screen in SCREENS if "walrus" in await page.get(screen, **query)}
    assert telling == {"", "conversations", "conversation", "job", "turns"}
    assert any(f"opened the private chat of User{FRIEND}" in record["message"] for record in logged)

    await page.post("stop", id=2, turn=re.search(r'name="turn" value="(\w+)"', await page.get())[1])
    await bot.sees("Asked by", FRIEND)
    assert bot.commands("sleep", "873") and not bot.commands("sleep", "874")
    assert f"for User{FRIEND} in their private chat" in (await bot.ask("/jobs all")).text


async def test_bad_input_is_named_and_breaks_nothing(bot, http):
    page = await enter(bot, http)
    fields = ("id", "step", "job", "line", "around", "skip", "before", "day", "days", "by", "key", "q", "account")
    for value in ("", "-1", "9" * 30, "0001-01-01", "\0'\"*", "٣", "1"):
        for screen in SCREENS:
            query = {"id": "1", "day": "2027-01-01"} | dict.fromkeys(fields[value == "1" :], value)
            assert (await http.get(f"{page.origin}/dashboard/{screen}", params=query)).status < 500
        for action in ("stop", "decide", "open", "pause-schedule", "pause-hook", "revoke", "nothing"):
            assert (await page.post(action, **dict.fromkeys(fields, value))).status < 500


async def test_a_paused_schedule_holds_over_a_restart_and_its_cost_is_its_own(bot, http):
    page = await enter(bot, http)
    await bot.result_of("schedule", GROUP, FRIEND, when="every 1h", text="Look at the tide", check=True)
    await page.post("pause-schedule", id=1, paused=1)
    await bot.daemon.db.write(schedules.advance, 1, time.time() - 5)
    await bot.restart(http={"port": bot.daemon.listener.port})
    assert f"paused by an owner\nfor User{FRIEND} in Team" in (await bot.ask("/schedules all")).text
    await page.post("pause-schedule", id=1, paused=0)
    await bot.idle()
    assert not any("do this now" in request.news for request in bot.claude.requests)
    await bot.daemon.db.write(schedules.advance, 1, time.time() - 5)
    await bot.daemon.db.write(Tx.signal, schedules.TOPIC, "")
    await bot.sees("Noted.", GROUP)
    await shows(page, "Check 1: Look at the tide", "spend", by="schedule")
    week = (await bot.ask("/cost week")).text
    assert all(f"{name}: $0.0" in week for name in ("Team", f"User{FRIEND}", "Check 1: Look at the tide"))
    for turn in range(9):
        await bot.daemon.db.write(steps.add, 2, "a check", str(turn), 0, "", "answered")
    assert "7 more turns" in await page.get("conversation", id=2)


async def test_a_paused_hook_takes_nothing_and_keeps_what_it_had(bot, http):
    page = await enter(bot, http, hooks=HOOKS)

    async def post(text):
        return (await http.post(f"{page.origin}/hooks/ci?token={HOOK_SECRET}", data=text)).status

    def taken_just_before_the_pause(tx):
        hooks.add(tx, 1, "ci", "early")
        hooks.set_paused(tx, "ci", True)

    await bot.daemon.db.write(taken_just_before_the_pause)
    await bot.restart(hooks=HOOKS, http={"port": bot.daemon.listener.port})
    assert await post("refused") == 503
    await bot.idle()
    assert await bot.daemon.db.read(posts.waiting, "ci") == {1: 1}
    await page.post("pause-hook", name="ci", paused=0)
    await bot.sees("early")
    assert await post("later") == 202


async def test_the_set_up_masks_secrets_and_the_doctor_runs_only_when_asked(bot, http):
    (skill := bot.data / "persona/skills/tides").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: tides\ndescription: Reads tide tables.\n---\n")
    named = {"name": "n", "description": "d", "command": "x -H 'Authorization: Bearer hush1' --key=hush2"}
    remote = {"name": "r", "description": "d", "url": "http://a:hush3@127.0.0.1:9/hush4", "headers": {"X": "hush5"}}
    page = await enter(
        *(bot, http),
        jobs={"named": [named | {"env": {"PIN": "hush6"}}], "remote": [remote]},
        web={"searxng_url": "http://127.0.0.1:9/?k=hush7"},
        mcpServers={"lost": {"command": "no-such-program", "args": ["hush8"]}},
    )
    shown = await page.get("setup")
    assert not re.findall(f"hush.|{claude.KEY}|{telegram.TOKEN}", shown)
    assert "Reads tide tables." in shown and "not reached yet" in shown and "limits.daily_usd" in shown
    assert not bot.claude.requests
    await page.post("doctor")
    assert (await page.post("doctor")).status == 409
    assert "mcp lost" in await shows(page, "the key is accepted", "setup") and len(bot.claude.requests) == 1


async def test_any_node_of_a_cluster_shows_and_stops_the_work_of_another(bot, http, postgres):
    bot.claude.brain = brain
    await bot.spawn(database_url=await asyncio.to_thread(postgres.new_database))
    bot.say("wait")
    await bot.running("sleep", "872")
    link = URL(await get_link(bot))
    other = bot.launch("run", "--config", "config.yaml")
    port = await until(lambda: re.findall(r"listening on http://127.0.0.1:(\d+)", bot.log)[1:])
    page = Visitor(http, str(link.with_port(int(port[0]))))
    while (await page.post("login", link=page.link)).status == 503:
        await asyncio.sleep(0.1)
    assert "waited42" in await shows(page, "shell echo waited")
    await page.post("stop", id=1)
    await bot.sees("Asked by User1001")
    assert not bot.commands("sleep", "872") and other.poll() is None


async def test_the_demo_serves_it_and_loads_it_only_then(bot, http):
    program = ["-X", "importtime", "-m", "agentbot"]
    demo = bot.launch("demo", program=program, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    print("build\n/dashboard", file=demo.stdin, flush=True)
    link = await asyncio.to_thread(
        lambda: next(found[0] for line in demo.stdout if (found := re.search(r"http\S+", line)))
    )
    assert "jinja2" not in bot.log and "agentbot.web.page" not in bot.log
    page = await Visitor.signed_in(http, link)
    await shows(page, "step 1 of 40")
    assert "scripted-demo" in await page.get("setup") and "tokens" in await page.get("spend")
    demo.terminate()
    await asyncio.to_thread(demo.wait)


async def test_the_command_line_gives_a_link_that_opens_the_owners_chat(bot, http):
    await bot.start()
    await bot.ask("ping1x")
    command = bot.launch("dashboard", "--config", "config.yaml", stdout=subprocess.PIPE, text=True)
    page = await Visitor.signed_in(http, (await asyncio.to_thread(command.communicate))[0].strip())
    assert "pong1x" in await page.get("conversation", id=1)


async def test_chats_and_people_go_by_their_latest_names_and_twins_are_told_apart(bot):
    await bot.start(channels=["telegram", "discord"])
    db, twin = bot.daemon.db, telegram.person(FRIEND) | {"first_name": f"User{OWNER}\u202e"}
    topic = {"message_id": 7, "date": 1, "chat": {"id": GROUP}, "forum_topic_created": {"name": "Ops"}}
    await bot.ask("/status")
    await bot.ask("/status", GROUP, FRIEND, topic=7, reply_to_message=topic)
    await bot.ask("/status", GROUP, FRIEND, topic=7, **{"from": twin})
    assert await db.read(names.chat, 2) == "Team › Ops"
    assert await db.read(names.person, f"telegram:{FRIEND}") == f"User{OWNER} (telegram:{FRIEND})"
    assert await db.read(names.person, "telegram:5") == "telegram:5"
    await bot.discord.say(discord.CHANNEL, "/status", OWNER)
    await bot.discord.say(discord.CHANNEL, f"<@{discord.BOT_ID}> plan the trip", OWNER)
    await bot.told("plan the trip")
    assert [await db.read(names.chat, id) for id in (3, 4)] == ["#general", "#general › plan the trip"]


@given(st.lists(st.sampled_from(["line", "", "check", "check", "elsewhere"]), max_size=60), st.integers(1, 9))
def test_paging_a_timeline_meets_everything_once_and_in_order(kinds, limit):
    schema.migrate(tx := Tx(SqliteConnection(":memory:")))
    for n, kind in enumerate(kinds):
        if kind in ("line", "elsewhere"):
            transcript.add(tx, 1 + (kind == "elsewhere"), "", "bot", 0, str(n))
        else:
            steps.add(tx, 1, kind, str(n), 0, "", "answered")
    for skips in (False, True):
        seen, until = [], timeline.Position()
        while until:
            items, until = timeline.read(tx, 1, "", until, limit, 100, skips)
            for item in reversed(items):
                if isinstance(item, timeline.Skipped):
                    seen += [
                        each.step.turn for each in timeline.read(tx, 1, "", item.until, item.turns, 100, False)[0]
                    ][::-1]
                else:
                    seen.append(item.text if isinstance(item, transcript.Line) else item.step.turn)
        assert seen[::-1] == [str(n) for n, kind in enumerate(kinds) if kind != "elsewhere"]
