"""What is particular to Slack. test_contract.py has what every channel promises."""

import asyncio
import sys

import pytest
from aiohttp import web

from channels.base import RESTORED, Misconfigured, Refused, Unavailable
from channels.messages import Button, Part, Place, Post
from channels.slack.platform import PLATFORM
from tests.standins.chat import ErrorAnswer
from tests.standins.slack import APP_TOKEN, BOT, CHANNEL, GROUP_DM, OTHER, PRIVATE, SHARED, TEAM, TOKEN
from tests.standins.waiting import PATIENCE_S, until

ANN, BOB, DM, ME = 1001, 1002, "D1001", f"<@{BOT}>"
STOP = Button("Stop", "stop:1:turn", stops=True)
SKIP = Button("Skip", "skip", skips=True)


@pytest.fixture
async def fake(slack):
    await slack.start()
    await until(lambda: slack.channel.caught_up)
    return slack.fake


async def settled(slack):
    """All that has been heard, once nothing more is to come."""
    await until(lambda: slack.channel.caught_up and not slack.fake.unacknowledged)
    return slack.store.updates


async def restart(slack, meanwhile):
    """It is away for longer than Slack goes on retrying."""
    await slack.stop()
    await until(lambda: slack.fake.socket is None)
    result = meanwhile()
    slack.fake.unacknowledged.clear()
    slack.store.updates.clear()
    slack._read = 0
    await slack.start()
    return result


def permalink(address):
    channel, ts = address.split(":")
    return f"<https://ours.slack.com/archives/{channel}/p{ts.replace('.', '')}>"


async def looked_up(slack, message):
    return [quote for pointer in message.pointers for quote in await slack.channel.look_up(pointer)]


def test_ids_are_read_as_people_paste_them():
    assert PLATFORM.parse_person(" u012ab3cd ") == "U012AB3CD"
    assert PLATFORM.parse_chat("C012AB3CD:1700000000.000100") == "C012AB3CD:1700000000.000100"
    for wrong in ("@ann", "walter", "C012AB3CD", "1001", ""):
        with pytest.raises(ValueError, match="member id"):
            PLATFORM.parse_person(wrong)
    for wrong in ("#general", "general", "C1:5"):
        with pytest.raises(ValueError, match="not an id"):
            PLATFORM.parse_chat(wrong)


@pytest.mark.parametrize(
    ("tokens", "variable"),
    [
        ({"token": APP_TOKEN, "app_token": TOKEN}, "AGENTBOT_SLACK_TOKEN"),
        ({"app_token": TOKEN}, "AGENTBOT_SLACK_APP_TOKEN"),
        ({"app_token": ""}, "AGENTBOT_SLACK_APP_TOKEN"),
    ],
)
async def test_the_token_that_is_wrong_is_named(slack, tokens, variable):
    with pytest.raises(Misconfigured, match=variable):
        await slack.connect(**tokens)


async def test_without_the_extra_it_says_what_to_install(slack, monkeypatch):
    monkeypatch.setitem(sys.modules, "slack_sdk.web.async_client", None)
    with pytest.raises(Misconfigured, match=r'pip install "\.\[slack\]"'):
        await slack.connect()


async def test_a_missing_scope_is_named_at_the_start_and_when_it_is_met(slack):
    slack.fake.scopes -= {"files:write", "assistant:write"}
    await slack.connect()
    [warning] = slack.identity.warnings
    assert "files:write" in warning and "assistant" not in warning
    with pytest.raises(Refused, match="files:write"):
        await slack.channel.send_file(DM, "a.txt", b"a")


async def test_an_event_is_acknowledged_only_once_it_is_stored(slack, fake):
    slack.store.full = True
    fake.say(ANN, "hello")
    await until(lambda: slack.store.refusals)
    assert fake.unacknowledged
    fake.retry()
    await until(lambda: slack.store.refusals > 1)
    assert [m.text for m in slack.store.offered] == ["hello"]
    slack.store.full = False
    assert len(await settled(slack)) == 1


async def test_a_mention_is_offered_once_though_it_comes_twice_is_retried_and_is_in_the_history(slack, fake):
    offered, accept = [], slack.store.accept
    slack.store.accept = lambda updates, marks=None: offered.extend(updates) or accept(updates, marks)
    fake.disconnect()
    await until(lambda: fake.socket is None)
    fake.say(CHANNEL, f"{ME} hello", ANN)
    await slack.hear()
    fake.retry()
    await settled(slack)
    assert [m.text for m in offered] == ["hello"]


async def test_a_mention_opens_a_thread_that_needs_no_more_until_a_second_person_writes(slack, fake):
    thread = fake.say(CHANNEL, f"{ME} hello", ANN)
    first = await slack.hear()
    assert first.place == Place(thread, CHANNEL, (thread, CHANNEL, TEAM), CHANNEL)
    assert (first.text, first.sender.name, first.place.title) == ("hello", "Person 1001", "room-c1")
    await restart(slack, lambda: None)
    for user, text in [(ANN, "more"), (BOB, "hm"), (ANN, "to Bob"), (BOB, f"what says {ME}?"), (BOB, "!answer 4")]:
        fake.say(thread, text, user)
    heard = await slack.hear(5)
    assert [m.addressed for m in heard] == [True, False, False, True, True]
    assert {m.place for m in heard} == {first.place} and heard[3].bot_name == "@agentbot"


async def test_in_a_channel_only_its_own_commands_count_and_they_open_no_thread(slack, fake):
    for text in ("!stop", "!deploy", f"{ME} !Cost", f"!cost {ME}", "`!help`", "talk"):
        fake.say(CHANNEL, text, ANN)
    heard = await slack.hear(6)
    assert [(m.command, m.addressed) for m in heard] == [
        *[("stop", True), ("", False), ("cost", True), ("cost", True), ("help", True), ("", False)]
    ]
    assert {(m.place.chat, m.argument) for m in heard} == {(CHANNEL, "")}


async def test_each_channel_and_group_is_a_space_and_a_thread_in_private_stays_private(slack, fake):
    for chat in (CHANNEL, PRIVATE, GROUP_DM):
        fake.say(chat, f"{ME} hello", ANN)
    fake.say(root := fake.say(ANN, "hello"), "aside", ANN)
    heard = await slack.hear(5)
    assert [m.place.space for m in heard] == [CHANNEL, PRIVATE, GROUP_DM, "", ""]
    assert [m.place.chat for m in heard[3:]] == [DM, root]


async def test_outsiders_are_marked_and_so_is_anyone_unknown_where_there_may_be_some(slack):
    fake, auth = slack.fake, slack.fake._auth_test()
    fake._auth_test = lambda: auth | {"enterprise_id": "E1"}
    fake.users["U2"] = {"team_id": "T0THEIRS"}
    fake.users["U3"] = {"team_id": "T0SISTER", "enterprise_user": {"enterprise_id": "E1"}}
    fake.users["U4"] = {"team_id": "T0THEIRS", "enterprise_user": {"enterprise_id": "E2"}}
    await slack.start()
    for user in (1, 2, 3, 4):
        fake.say(SHARED, "hello", user, team=TEAM)
    assert [m.sender.outsider for m in await slack.hear(4)] == [False, True, False, True]
    fake.faults["users.info"] += [ErrorAnswer(429, "ratelimited")]
    fake.say(SHARED, "hello", 5)
    fake.say(CHANNEL, "hello", 5)
    assert [(m.sender.name, m.sender.outsider) for m in await slack.hear(2)] == [("U5", True), ("U5", False)]


async def test_a_name_that_never_comes_does_not_hold_up_a_stop(slack, fake):
    fake.hangs.add("users.info")
    fake.say(ANN, "!stop")
    assert (await slack.hear()).command == "stop"


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("a &lt;b&gt; &amp;amp; &copy;", "a <b> &amp; &copy;"),
        ("ask <@U1002> in <#C2> or <#C3|>", "ask @Person 1002 in #room-c2 or #C3"),
        ("<!here> <!subteam^S1|@ops> <!date^0^{date}|then>", "@here @ops 1970-01-01 00:00:00 UTC"),
        (
            "<https://a.example/?b=1&amp;c=2> <https://a.example|A &amp; B>",
            "https://a.example/?b=1&c=2 A & B (https://a.example)",
        ),
        ("run <http://setup.py|setup.py> as <mailto:a@b.example|a@b.example>", "run setup.py as a@b.example"),
        ("half \ud83d", "half ?"),
    ],
)
async def test_text_is_read_as_it_was_typed(slack, fake, written, read):
    fake.say(ANN, written)
    assert (await slack.hear()).text == read


async def test_forwards_tables_and_previews(slack, fake):
    share = {"is_share": True, "author_name": "Bob", "text": "!new idea", "files": [fake.file(b"a")]}
    cells = [[{"type": "raw_text", "text": text} for text in row] for row in ("ab", "cd")]
    fake.say(ANN, "", attachments=[share])
    fake.say(ANN, "translate", attachments=[share])
    fake.say(ANN, "sum", attachments=[{"from_url": "x", "text": "ad"}, {"blocks": [{"type": "table", "rows": cells}]}])
    alone, beside, table = await slack.hear(3)
    assert (alone.text, alone.forwarded_from, alone.command) == ("!new idea", "Bob", "")
    assert (beside.text, beside.quote, beside.quoted_from) == ("translate", "!new idea", "Bob")
    assert beside.attachments[0].quoted and table.text == "sum\na | b\nc | d"


async def test_only_a_persons_change_is_an_edit_and_it_runs_no_command(slack, fake):
    address = fake.say(ANN, "hello")
    fake.change(address, by_person=False, attachments=[{"from_url": "x"}])
    fake.change(address, text="!stop")
    fake.change(address, by_person=False, pinned_to=[DM])
    fake.say(CHANNEL, "Ann has joined", ANN, subtype="channel_join")
    _, edit = await settled(slack)
    assert (edit.text, edit.command, edit.edit_of.id) == ("!stop", "", address)


async def test_the_parts_of_a_long_paste_stay_together(slack, fake):
    thread = fake.say(CHANNEL, f"{ME} " + "x" * 3980, ANN)
    fake.say(CHANNEL, "the rest", ANN)
    first, second = await slack.hear(2)
    assert first.more_within and (second.place.chat, second.addressed) == (thread, True)


async def test_an_odd_event_costs_only_itself(slack, fake, logged):
    fake.say(ANN, "plain words", attachments=5)
    fake.event({"type": "message", "channel_type": "im", "subtype": "message_changed"})
    fake.event({"type": "message", "channel_type": "im", "user": "U1", "ts": "1.0"})
    fake.say(ANN, "next")
    assert [(m.text, m.incomplete) for m in await settled(slack)] == [("plain words", True), ("next", False)]


async def test_it_never_hears_itself_and_another_bot_only_as_a_post(slack, fake):
    offered, accept = [], slack.store.accept
    slack.store.accept = lambda updates, marks=None: offered.extend(updates) or accept(updates, marks)
    for chat in (DM, CHANNEL):
        await slack.channel.edit(chat, await slack.channel.send(chat, Part("!stop")), Part("!new"))
        await slack.channel.send_file(chat, "a.txt", b"a")
    fake.post(CHANNEL, f"{ME} !stop", attachments=[{"title": "Disk", "fields": [{"title": "Free", "value": "1%"}]}])
    await settled(slack)
    [post] = offered
    assert isinstance(post, Post) and (post.sender.id, post.text) == ("B7", "@agentbot !stop\nDisk\nFree\n1%")


async def test_a_question_comes_with_the_post_above_it_or_that_its_thread_is_on(slack, fake):
    alert = fake.post(CHANNEL, "", blocks=[{"type": "section", "text": {"type": "mrkdwn", "text": "disk full"}}])
    for chat in (CHANNEL, alert, alert):
        fake.say(chat, f"{ME} why?", ANN)
    quotes = [[(q.author, q.text) for q in await looked_up(slack, m)] for m in await slack.hear(3)]
    assert quotes == [[("Alerts", "disk full")], [("Alerts", "disk full")], []]


async def test_a_link_opens_only_what_its_sender_may_read(slack, fake):
    fake.members[OTHER].add(f"U{ANN}")
    reply = fake.say(root := fake.say(OTHER, "root", BOB, live=False), "open", BOB, live=False)
    fake.say(ANN, permalink(reply).replace(">", f"?thread_ts={root.split(':')[1]}&amp;cid={OTHER}>"))
    assert [(q.author, q.text) for q in await looked_up(slack, await slack.hear())] == [("Person 1002", "open")]
    for closed in (
        fake.say(PRIVATE, "secret", BOB, live=False),
        fake.say(BOB, "secret", live=False),
        "C2:1234567890.123456",
    ):
        fake.say(ANN, permalink(closed))
        with pytest.raises(Refused, match="gone, or the sender or the bot may not"):
            await looked_up(slack, await slack.hear())


async def test_only_ones_own_clip_is_a_voice_and_a_hidden_file_is_looked_up(slack, fake):
    clip = {"name": "audio_message.mp4", "subtype": "slack_audio", "mimetype": "video/mp4"}
    files = [fake.file(b"a", user=f"U{ANN}", **clip), fake.file(b"a", user=f"U{BOB}", **clip), fake.file(b"a", "a.mp3")]
    files += [{"id": fake.file(b"a", "plan.pdf")["id"], "file_access": "check_file_info"}]
    files += [fake.file(b"", "Sheet", is_external=True, url_private="https://docs.example/1")]
    fake.say(ANN, "", files=files)
    heard = await slack.hear()
    assert [(f.voice, f.audio) for f in heard.attachments] == [
        (True, False),
        (False, True),
        (False, True),
        (False, False),
    ]
    assert heard.attachments[3].name == "plan.pdf" and heard.text == "[the file Sheet, kept at https://docs.example/1]"


async def test_the_token_goes_only_to_slacks_file_host(slack, fake, serve, tmp_path):
    seen = []

    async def elsewhere(request):
        seen.append(request.headers.get("Authorization"))
        return web.Response(body=b"moved")

    async with serve([web.get("/", elsewhere)]) as url:
        kinds = [{"url_private_download": url}, {"needs_sign_in": True}, {"moved_to": url}]
        fake.say(ANN, "", files=[fake.file(b"moved", **kind) for kind in kinds])
        foreign, closed, moved = (await slack.hear()).attachments
        for file, why in [(foreign, "not kept by Slack"), (closed, "sign-in page")]:
            with pytest.raises(Refused, match=why):
                await slack.channel.download(file, tmp_path / "file", 100)
        await slack.channel.download(moved, tmp_path / "file", 100)
    assert (seen, (tmp_path / "file").read_bytes()) == ([None], b"moved")


async def test_downtime_is_read_in_order_with_threads_old_and_new(slack, fake):
    fake.page, fake.clock_ahead = 2, -8 * 86400
    old = fake.say(CHANNEL, f"{ME} long ago", ANN)
    fake.clock_ahead = 0
    fake.say(old, "still here", ANN)
    theirs = fake.say(CHANNEL, "talk", BOB)
    await settled(slack)

    def meanwhile():
        new = fake.say(CHANNEL, f"{ME} one", ANN)
        for chat, text in [(old, "two"), (theirs, f"{ME} three"), (new, "four"), (CHANNEL, "!stop")]:
            fake.say(chat, text, ANN)
        fake.say(BOB, "first ever")
        return new

    new = await restart(slack, meanwhile)
    fake.say(CHANNEL, f"{ME} live", ANN)
    heard = await settled(slack)
    assert [m.text for m in heard if m.place.private] == ["first ever"] and all(m.addressed for m in heard)
    assert [(m.text, m.place.chat) for m in heard if m.place.space][:5] == [
        *[("one", new), ("two", old), ("three", theirs), ("four", new), ("!stop", CHANNEL)]
    ]
    await restart(slack, lambda: None)
    assert not await settled(slack)


async def test_nothing_is_read_from_before_the_first_start_the_invitation_or_a_restore(slack):
    fake = slack.fake
    fake.say(ANN, "before the first start", live=False)
    await slack.start()
    await until(lambda: slack.store.saved)

    def invite():
        fake.say(OTHER, "!stop", ANN)
        fake.say(OTHER, "joined", BOT[1:], subtype="channel_join")
        fake.say(OTHER, f"{ME} welcome", ANN)

    await restart(slack, invite)
    assert [m.text for m in await settled(slack)] == ["welcome"]
    slack.store.saved[RESTORED] = "yes"
    await restart(slack, lambda: fake.say(ANN, "answered since the backup"))
    assert not await settled(slack)
    await restart(slack, lambda: fake.say(ANN, "missed"))
    assert [m.text for m in await settled(slack)] == ["missed"]


async def test_a_history_that_hangs_delays_no_live_message_and_is_read_after_a_crash(slack, fake):
    fake.hangs.add("conversations.history")
    await restart(slack, lambda: fake.say(ANN, "missed"))
    fake.say(ANN, "live")
    assert (await slack.hear()).text == "live" and not slack.channel.caught_up
    await restart(slack, fake.hangs.clear)
    assert [m.text for m in await settled(slack)] == ["missed", "live"]


async def test_a_history_that_meets_a_flood_limit_is_asked_for_again(slack, fake):
    fake.faults["users.conversations"].append(ErrorAnswer(503, "down"))
    fake.faults["conversations.history"].append(ErrorAnswer(429, "ratelimited", retry_after=0))
    await restart(slack, lambda: fake.say(CHANNEL, f"{ME} missed", ANN))
    assert [m.text for m in await settled(slack)] == ["missed"]


async def test_of_a_long_backlog_the_newest_is_read(slack, fake):
    await restart(slack, lambda: [fake.say(ANN, str(number)) for number in range(310)])
    assert [m.text for m in await settled(slack)] == list(map(str, range(10, 310)))


async def test_turning_socket_mode_off_is_reported(slack, fake):
    fake.disconnect("link_disabled")
    with pytest.raises(Misconfigured, match="Socket Mode"):
        await asyncio.wait_for(slack.listening, PATIENCE_S)


@pytest.mark.parametrize("in_thread", [False, True])
async def test_a_send_that_was_cut_off_is_found_and_not_repeated(slack, fake, in_thread):
    chat = fake.say(CHANNEL, "root", ANN) if in_thread else CHANNEL
    fake.cut_off |= {"chat.postMessage": 1, "files.completeUploadExternal": 1}
    fake.faults["chat.postMessage"].append(ErrorAnswer(502, "Bad Gateway"))

    def send_text():
        return slack.channel.send(chat, Part("answer"), nonce="a0")

    def send_file():
        return slack.channel.send_file(chat, "a.txt", b"a", nonce="af")

    for _ in range(3):
        with pytest.raises(Unavailable):
            await (send_file() if fake.shown[chat] else send_text())
    await asyncio.gather(send_text(), send_file())
    await restart(slack, lambda: None)
    slack.channel.inherit(["a"])
    await asyncio.gather(send_text(), send_file())
    await slack.channel.send(chat, Part("answer"), nonce="a1")
    assert (fake.screen(chat), len(fake.uploads)) == (["answer", "answer"], 1)


async def test_a_reply_in_a_thread_answers_the_question_that_it_hangs_on(slack, fake):
    question = await slack.channel.send(DM, Part("Which?"), [SKIP])
    await slack.channel.send(DM, Part("Your jobs"), [Button("Log", "log")])
    fake.say(question, "that", ANN)
    reply = await slack.hear()
    assert (reply.place.chat, reply.reply_to) == (DM, question)
    await slack.channel.edit(DM, question, Part("Which? that"))
    fake.say(question, "later", ANN)
    later = await slack.hear()
    assert (later.place.chat, later.reply_to) == (question, "")
    inner = await slack.channel.send(question, Part("Why?"), [SKIP])
    await slack.channel.send(question, Part("Your jobs"), [Button("Log", "log")])
    fake.say(question, "because", ANN)
    assert (await slack.hear()).reply_to == inner


@pytest.mark.parametrize("ending", ["edit", "delete", "restart"])
async def test_the_native_stop_presses_the_ordinary_one_and_goes_with_it(slack, fake, ending):
    thread = fake.say(CHANNEL, f"{ME} work", ANN)
    status = await slack.channel.send(thread, Part("working"), [STOP], silent=True)
    await slack.channel.edit(thread, status, Part("still working"), [STOP])
    await until(lambda: fake.statuses[thread])
    fake.click_stop(thread, BOB)
    _, press = await slack.hear(2)
    assert (press.data, press.message_id, press.place.chat, press.sender.id) == (STOP.data, status, thread, "U1002")
    if ending == "restart":
        await restart(slack, lambda: None)
    fake.faults["agents.sessions.setStatus"].append(ErrorAnswer(503, "down"))
    await (
        slack.channel.edit(thread, status, Part("done")) if ending == "edit" else slack.channel.delete(thread, status)
    )
    await until(lambda: fake.statuses[thread] == ["processing", "active"])


async def test_a_native_stop_with_nothing_to_stop_is_cleared(slack, fake):
    thread = fake.say(CHANNEL, "root", ANN, live=False)
    fake.statuses[thread].append("processing")
    fake.click_stop(thread, ANN)
    await until(lambda: fake.statuses[thread][-1] == "active")
    assert not await settled(slack)


async def test_a_plan_without_the_native_stop_costs_one_call(slack, fake):
    fake.has_agents = False
    for _ in range(3):
        thread = fake.say(CHANNEL, "root", ANN)
        await slack.channel.delete(thread, await slack.channel.send(thread, Part("working"), [STOP], silent=True))
    assert fake.calls.count("agents.sessions.setStatus") == 1


async def test_slack_is_never_left_to_fetch_a_link(slack, fake):
    [part] = slack.channel.split("Sign in at http://127.0.0.1:8765/in?code=1 or [here](https://a.example/once).")
    status = await slack.channel.send(DM, part, [STOP], silent=True)
    await slack.channel.edit(DM, status, part, [STOP])
    with pytest.raises(Refused):
        await slack.channel.edit(DM, status, part)
    await slack.channel.edit(DM, await slack.channel.send(DM, part), part)
    assert len(fake.shown[ANN]) == 4 and not fake.fetched
