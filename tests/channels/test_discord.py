import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from channels import listening
from channels.base import Misconfigured, Refused
from channels.discord import feed
from channels.messages import Button, Part, Place, Quote
from tests.standins.chat import ErrorAnswer
from tests.standins.discord import BOT_ID, BOT_ROLE, CHANNEL, CREATE_THREADS, GUILD, ROLE, STAFF_CHANNEL, now, person
from tests.standins.waiting import until

ANN, BOB = 1001, 1002
ME = f"<@{BOT_ID}>"
GENERAL = Place(str(CHANNEL), str(CHANNEL), (str(CHANNEL), str(GUILD)))
HISTORY = "GET channels/_/messages"


@pytest.fixture
async def bot(discord):
    await discord.start()
    return discord


async def converse(bot):
    """Ann mentions the bot, and it answers. Returns the thread's id and place."""
    said = await bot.fake.say(CHANNEL, f"{ME} plan the trip", ANN)
    place = (await bot.hear()).place
    await bot.channel.send(place.chat, Part("where to?"))
    return int(said["id"]), place


async def test_talk_in_a_channel_is_context_with_names_and_roles(bot):
    bot.fake.roles[ANN] = [ROLE]
    await bot.fake.say(CHANNEL, "from a bot", 5, author=person(5) | {"bot": True})
    await bot.fake.say(CHANNEL, "", ANN, type=7)
    await bot.fake.say(CHANNEL, "/stop@other_bot", ANN)
    await bot.fake.say(CHANNEL, f"lunch, <@{BOB}> and <@&{ROLE}>?", ANN)
    heard = await bot.hear()
    assert (heard.text, heard.addressed, heard.place) == ("lunch, @user1002 and @staff?", False, GENERAL)
    assert heard.sender.roles == (str(ROLE),)


@pytest.mark.parametrize("mention", [ME, f"<@&{BOT_ROLE}>"])
async def test_a_mention_opens_one_thread_and_only_when_the_bot_answers(bot, mention):
    id_ = (await bot.fake.say(CHANNEL, f"{mention} plan the trip", ANN))["id"]
    heard = await bot.hear()
    assert (heard.text, heard.addressed, bot.fake.threads) == ("plan the trip", True, {})
    assert (heard.place.space, heard.place.within) == (str(CHANNEL), (id_, str(CHANNEL), str(GUILD)))
    await asyncio.gather(bot.channel.typing(heard.place.chat), bot.channel.send(heard.place.chat, Part("where to?")))
    assert (bot.fake.screen(int(id_)), bot.fake.threads[int(id_)]["name"]) == (["where to?"], "plan the trip")
    assert not bot.fake.rejected


async def test_follow_ups_need_no_mention_until_a_second_person_joins_across_restarts(bot):
    thread, place = await converse(bot)
    for user, text, addressed in [(ANN, "Rome", True), (BOB, "me too", False), (ANN, "ok", False), (BOB, ME, True)]:
        await bot.stop()
        await bot.start()
        await bot.fake.say(thread, text, user)
        heard = await bot.hear()
        assert (heard.place, heard.addressed) == (place, addressed)


async def test_a_thread_is_opened_for_a_mention_from_before_a_restart(bot):
    said = await bot.fake.say(CHANNEL, f"{ME} hi", ANN)
    place = (await bot.hear()).place
    await bot.stop()
    await bot.connect()
    await bot.channel.send(place.chat, Part("hello"))
    assert bot.fake.screen(int(said["id"])) == ["hello"]


async def test_without_the_permission_the_channel_itself_is_the_conversation(discord):
    discord.fake.permissions &= ~CREATE_THREADS
    await discord.start()
    await discord.fake.say(CHANNEL, f"{ME} hi", ANN)
    heard = await discord.hear()
    assert (heard.place, heard.addressed) == (GENERAL, True)


async def test_a_refused_thread_falls_back_to_the_channel_and_its_buttons_still_work(bot):
    await bot.fake.say(CHANNEL, f"{ME} hi", ANN)
    place = (await bot.hear()).place
    bot.fake.permissions &= ~CREATE_THREADS
    id_ = await bot.channel.send(place.chat, Part("working"), [Button("Stop", "stop")])
    await bot.stop()
    await bot.start()
    await bot.fake.press(CHANNEL, bot.fake.shown[CHANNEL][0], "stop", ANN)
    assert (await bot.hear()).place == place
    await bot.channel.edit(place.chat, id_, Part("stopped"))
    assert bot.fake.screen(CHANNEL) == ["stopped"]


async def test_only_a_private_thread_has_its_own_space(bot):
    private, public = await bot.fake.open_thread(ANN, private=True), await bot.fake.open_thread(ANN)
    for thread in (private, public):
        await bot.fake.say(thread, f"{ME} hi", ANN)
    heard = await bot.hear(2)
    assert [m.place.space for m in heard] == [str(private), str(CHANNEL)]
    for message, thread in zip(heard, (private, public), strict=True):
        await bot.channel.send(message.place.chat, Part("hello"))
        assert bot.fake.screen(thread) == ["hello"]


async def test_typed_and_slash_commands_open_no_thread(bot):
    await bot.fake.say(CHANNEL, f"{ME} /Stop job_1", ANN)
    await bot.fake.slash(CHANNEL, "stop", "job_1", ANN)
    typed, slash = await bot.hear(2)
    assert {(m.command, m.argument, m.place, m.addressed) for m in (typed, slash)} == {("stop", "job_1", GENERAL, True)}
    await until(lambda: "DELETE webhooks/_/made-up/messages/@original" in bot.fake.calls)
    assert bot.fake.acknowledged == [slash.id]


async def test_slash_commands_are_synced_only_on_change(bot):
    await until(lambda: "menu" in bot.store.saved)
    await bot.stop()
    await bot.start()
    await bot.stop()
    bot.commands["new"] = "Start afresh"
    await bot.start()
    await until(lambda: "new" in bot.fake.commands)
    assert bot.fake.calls.count("PUT applications/_/commands") == 2


async def test_replies_forwards_voice_and_pastes_carry_what_they_mean(bot):
    await bot.channel.send(str(CHANNEL), Part("use port 80"))
    await bot.fake.say(CHANNEL, "why?", ANN, reply_to=bot.fake.history[-1])
    snapshot = {"type": 0, "content": "/new", "embeds": [], "timestamp": now(), "edited_timestamp": None}
    snapshot["attachments"] = [bot.fake.file(b"a", "a.txt")]
    reference = {"type": 1, "channel_id": str(CHANNEL), "message_id": "1"}
    await bot.fake.say(ANN, "", message_snapshots=[{"message": snapshot}], message_reference=reference)
    await bot.fake.say(
        ANN, "", attachments=[bot.fake.file(b"v", "voice-message.ogg", duration_secs=1, waveform="AA==")]
    )
    await bot.fake.say(CHANNEL, f"{ME} " + "x" * 1950, BOB)
    await bot.fake.say(CHANNEL, "the rest", BOB)
    reply, forward, voice, paste, rest = await bot.hear(5)
    assert (reply.quote, reply.addressed) == ("use port 80", True)
    assert (forward.text, forward.command, forward.attachments[0].name) == ("/new", "", "a.txt")
    assert forward.forwarded_from and voice.attachments[0].voice
    assert (paste.more_within, rest.more_within, rest.addressed, rest.place) == (1.5, 0, True, paste.place)


async def test_an_edit_is_a_correction_and_a_preview_is_not(bot):
    said = await bot.fake.say(CHANNEL, f"{ME} see https://a.example", ANN)
    await bot.fake.edit(said)
    await bot.fake.edit(said, f"{ME} /new")
    await bot.fake.edit(said)
    await bot.fake.say(ANN, "last")
    first, edit, last = await bot.hear(3)
    assert (edit.text, edit.edited, edit.command, edit.place, last.text) == ("/new", True, "", first.place, "last")


async def test_a_send_pings_nobody_shows_no_preview_and_is_not_doubled(bot):
    ids = {await bot.channel.send(str(ANN), Part("@everyone"), nonce="a long key " * 5) for _ in range(2)}
    await bot.channel.edit(str(ANN), ids.pop(), Part("@here"))
    sent, edit = bot.fake.shown[ANN]
    assert sent.params["allowed_mentions"] == edit.params["allowed_mentions"] == {"parse": []}
    assert sent.params["flags"] & 4 and not ids
    for _ in range(2):
        await bot.channel.send_file(str(ANN), "a.txt", b"a", nonce="file")
    assert len(bot.fake.uploads) == 1


async def test_what_was_written_while_it_was_down_comes_first_and_in_order(bot):
    thread, _ = await converse(bot)
    await bot.fake.say(ANN, "before")
    await bot.hear()
    await bot.stop()
    for n in range(120):
        await bot.fake.say(ANN, str(n))
    await bot.fake.say(thread, "follow-up", ANN)
    await bot.fake.say(CHANNEL, f"{ME} anybody?", BOB)
    bot.fake.roles[BOB] = [ROLE]
    bot.fake.history_open.clear()
    await bot.start(patience=600)
    await bot.fake.say(ANN, "live")
    await bot.fake.slash(ANN, "stop")
    assert (await bot.hear()).command == "stop"
    bot.fake.history_open.set()
    heard = await bot.hear(123)
    assert [m.text for m in heard if m.place.private] == [*map(str, range(120)), "live"]
    assert {(m.text, m.addressed, m.sender.roles) for m in heard if not m.place.private} == {
        ("follow-up", True, ()),
        ("anybody?", True, (str(ROLE),)),
    }


async def test_a_first_start_reads_no_history_and_a_restart_none_of_a_quiet_channel(discord):
    await discord.fake.say(CHANNEL, f"{ME} from long ago", ANN)
    for text in ("one", "two"):
        await discord.start()
        await discord.fake.say(CHANNEL, text, ANN)
        assert (await discord.hear()).text == text
        await discord.stop()
    assert HISTORY not in discord.fake.calls


async def test_a_first_dm_from_the_downtime_arrives_with_the_next_and_is_bounded(bot, monkeypatch):
    monkeypatch.setattr(feed, "MAX_MESSAGES", 3)
    await bot.stop()
    for n in range(5):
        await bot.fake.say(BOB, str(n))
    await bot.start(patience=600)
    await bot.fake.say(BOB, "live")
    assert [m.text for m in await bot.hear(3)] == ["3", "4", "live"]


async def test_a_failing_history_delays_no_live_message_for_long_and_loses_nothing(bot):
    await bot.fake.say(ANN, "before")
    await bot.hear()
    await bot.stop()
    await bot.fake.say(ANN, "missed")
    bot.fake.faults[HISTORY] = [ErrorAnswer(503, "Unavailable")] * 100
    await bot.start()
    await bot.fake.say(ANN, "live")
    assert (await bot.hear()).text == "live"
    await bot.stop()
    bot.fake.faults.clear()
    await bot.start()
    assert (await bot.hear()).text == "missed"


@pytest.mark.parametrize("resumable", [True, False])
async def test_a_dropped_gateway_loses_nothing(bot, resumable):
    await bot.fake.say(ANN, "before")
    await bot.hear()
    await bot.fake.drop(resumable=resumable)
    await bot.fake.say(ANN, "meanwhile")
    assert (await bot.hear()).text == "meanwhile"
    assert (bot.fake.resumes, bot.fake.identifies) == ((1, 1) if resumable else (0, 2))


async def test_an_event_that_cannot_be_parsed_blocks_nothing(bot):
    await bot.fake.dispatch("MESSAGE_CREATE", {"nonsense": 1})
    await bot.fake.dispatch("INTERACTION_CREATE", {"nonsense": 1})
    await bot.fake.say(ANN, "half a pair: \ud83d")
    assert (await bot.hear()).text == "half a pair: ?"


@pytest.mark.parametrize("known_at_start", [True, False])
async def test_it_works_without_the_message_content_intent(discord, known_at_start):
    discord.fake.content_intent = not known_at_start
    await discord.connect()
    assert any("Message Content Intent" in warning for warning in discord.identity.warnings) == known_at_start
    discord.fake.content_intent = False
    await discord.listen()
    await discord.fake.say(CHANNEL, "unreadable", ANN)
    await discord.fake.say(CHANNEL, f"{ME} readable", ANN)
    assert (await discord.hear()).text == "readable"


async def test_a_token_reset_while_it_listens_is_named(bot):
    await bot.fake.drop(4004)
    with pytest.raises(Misconfigured, match="Reset Token"):
        await bot.listening
    assert (bot.fake.identifies, bot.channel.hearing) == (1, False)


STEPS = st.lists(
    st.sampled_from(["dm", "channel", "restart", "drop", "lose session", "fill disk", "pause"]), max_size=12
)


@settings(max_examples=25)
@given(STEPS)
async def test_any_mix_of_restarts_drops_and_a_full_disk_keeps_every_message_in_order(new_discord, steps):
    async with new_discord() as bot:
        await bot.start()
        said = [await bot.fake.say(ANN, "first")]
        await bot.hear()
        for step in steps:
            if step in ("dm", "channel"):
                said.append(await bot.fake.say(ANN if step == "dm" else CHANNEL, "text", ANN))
            elif step == "restart":
                await bot.stop()
                said.append(await bot.fake.say(CHANNEL, "while it was down", ANN))
                await bot.start()
            elif step == "fill disk":
                bot.store.full = True
            elif step == "pause":
                await asyncio.sleep(0.01)
            elif bot.fake.socket:
                await bot.fake.drop(resumable=step == "drop")
        bot.store.full = False
        await until(lambda: len(bot.store.updates) == len(said))
        for chat in (str(ANN), str(CHANNEL)):
            heard = [m.id for m in bot.store.updates if m.place.chat == chat]
            assert heard == [m["id"] for m in said if m["channel_id"] == chat]


async def test_tags_are_written_as_their_author_sees_them(bot):
    tags = f"<#{CHANNEL}> <#{STAFF_CHANNEL}> <a:party:12> <t:1800000000:R> </deploy now:3> `<@{BOB}>`"
    await bot.fake.say(CHANNEL, f"<@{BOB}> books and {ME} writes {tags}", ANN)
    heard = await bot.hear()
    assert heard.bot_name == "@test_bot"
    assert heard.text == (
        f"@user1002 books and @test_bot writes #general <#{STAFF_CHANNEL}> :party: 2027-01-15 08:00:00 UTC "
        f"`/deploy now` `<@{BOB}>`"
    )


async def test_a_quote_has_all_of_a_card_and_says_when_it_is_gone(bot):
    embed = {"author": {"name": "Grafana"}, "title": "Down", "url": "https://a.example/1", "footer": {"text": "eu"}}
    button = {"type": 2, "style": 5, "label": "Runbook", "url": "https://a.example/2"}
    section = {"type": 9, "components": [{"type": 10, "content": "disk 97%"}], "accessory": button}
    gallery = {"type": 12, "items": [{"media": {"url": "https://a.example/3"}, "description": "graph"}]}
    box = {"type": 17, "components": [section, {"type": 14}, gallery]}
    card = await bot.fake.say(CHANNEL, "", 5, webhook_id="5", embeds=[embed], components=[box])
    await bot.fake.say(CHANNEL, "why?", ANN, reply_to=card)
    reference = {"message_id": "1", "channel_id": str(CHANNEL)}
    await bot.fake.say(CHANNEL, "and?", ANN, type=19, message_reference=reference, referenced_message=None)
    whole, gone = await bot.hear(2)
    assert whole.quote.splitlines() == [
        *("Grafana", "Down", "https://a.example/1", "eu", "disk 97%"),
        *("[control: Runbook https://a.example/2]", "[media: graph https://a.example/3]"),
    ]
    assert (whole.quoted_from, gone.addressed) == ("user5 (a bot or webhook)", False) and "deleted" in gone.quote


async def test_only_the_senders_own_voice_note_is_their_voice(bot):
    note = bot.fake.file(b"v", "voice-message.ogg", duration_secs=1, waveform="AA==")
    spoken = await bot.fake.say(ANN, "", attachments=[note, bot.fake.file(b"a", "talk", content_type="audio/mpeg")])
    await bot.fake.say(ANN, "what?", reply_to=spoken | {"attachments": [note]})
    snapshot = {"type": 0, "content": "", "embeds": [], "timestamp": now(), "edited_timestamp": None}
    reference = {"type": 1, "channel_id": str(CHANNEL), "message_id": "1"}
    snapshots = [{"message": snapshot | {"attachments": [note]}}]
    await bot.fake.say(ANN, "", message_snapshots=snapshots, message_reference=reference)
    files = [(file.voice, file.audio) for message in await bot.hear(3) for file in message.attachments]
    assert files == [(True, False), *[(False, True)] * 3]


@pytest.mark.parametrize("listening", [True, False])
async def test_a_link_opens_only_what_its_sender_may_read(bot, listening):
    bot.fake.roles[BOB] = [ROLE]
    private = await bot.fake.open_thread(5, private=True)
    secret, aside, dm = [await bot.fake.say(place, "secret", 5) for place in (STAFF_CHANNEL, private, 5)]
    await bot.hear(3)
    staff = f"{GUILD}/{STAFF_CHANNEL}/{secret['id']}"
    closed = [
        *(staff, f"@me/{STAFF_CHANNEL}/{secret['id']}", f"{GUILD}/{CHANNEL}/{secret['id']}"),
        *(f"{GUILD}/{private}/{aside['id']}", f"@me/5/{dm['id']}", f"{GUILD}/5/{dm['id']}", f"7/5/{dm['id']}"),
    ]
    await bot.fake.say(ANN, " ".join(f"https://discord.com/channels/{path}" for path in closed))
    await bot.fake.say(BOB, f"https://discord.com/channels/{staff}")
    by_ann, by_bob = await bot.hear(2)
    if not listening:  # as on a node of a cluster that has no gateway
        await bot.stop()
        await bot.connect()
    assert len(by_ann.pointers) == len(closed)
    for pointer in by_ann.pointers:
        with pytest.raises(Refused, match="may not read"):
            await bot.channel.look_up(pointer)
    assert await bot.channel.look_up(*by_bob.pointers) == [Quote("linked to", "user5", "secret")]


async def test_a_follow_up_points_at_nothing_until_another_bot_posts(bot):
    thread, _ = await converse(bot)
    await bot.fake.say(thread, "Rome", ANN)
    await bot.fake.say(thread, "flight cancelled", 5, webhook_id="5")
    for text in ("what now?", "thanks"):
        await bot.fake.say(thread, text, ANN)
    before, after, later = await bot.hear(3)
    assert before.pointers == later.pointers == ()
    assert [quote.text for quote in await bot.channel.look_up(*after.pointers)] == ["flight cancelled"]


@pytest.mark.parametrize("fate", ["locked", "deleted"])
async def test_what_a_public_thread_will_not_take_goes_to_its_channel(bot, fate):
    thread, place = await converse(bot)
    if fate == "locked":
        bot.fake.locked.add(thread)
    else:
        del bot.fake.threads[thread]
        bot.fake.faults["POST channels/_/messages/_/threads"] = [ErrorAnswer(400, "Has a thread", error=160004)] * 9
    id_ = await bot.channel.send(place.chat, Part("working"))
    await bot.channel.edit(place.chat, id_, Part("answer"))
    assert bot.fake.screen(CHANNEL) == ["answer"]
    assert bot.fake.shown[CHANNEL][0].params["message_reference"]["message_id"] == thread


async def test_a_locked_private_thread_shows_nothing_elsewhere(bot):
    bot.fake.locked.add(thread := await bot.fake.open_thread(ANN, private=True))
    await bot.fake.say(thread, f"{ME} hi", ANN)
    with pytest.raises(Refused):
        await bot.channel.send((await bot.hear()).place.chat, Part("answer"))
    assert not bot.fake.screen(CHANNEL)


async def test_a_message_that_cannot_be_parsed_keeps_its_words_live_and_in_history(bot):
    await bot.fake.say(ANN, "live", attachments=[{}])
    first = await bot.hear()
    await bot.stop()
    await bot.fake.say(ANN, "missed", attachments=[{}])
    await bot.fake.say(ANN, "next")
    await bot.start()
    heard = [(m.text, m.incomplete) for m in (first, *await bot.hear(2))]
    assert (heard, bot.fake.resumes) == ([("live", True), ("missed", True), ("next", False)], 0)


async def test_a_history_that_keeps_failing_is_left_until_the_next_message(bot, monkeypatch):
    monkeypatch.setattr(listening, "ATTEMPTS", 2)
    await bot.fake.say(ANN, "before")
    await bot.hear()
    await bot.stop()
    await bot.fake.say(ANN, "missed")
    bot.fake.faults[HISTORY] = [ErrorAnswer(503, "Unavailable")] * 2
    await bot.start()
    await until(lambda: not bot.fake.faults[HISTORY] and not bot.channel._feed._catching_up.busy)
    await bot.fake.say(ANN, "live")
    assert {m.text for m in await bot.hear(2)} == {"missed", "live"}
