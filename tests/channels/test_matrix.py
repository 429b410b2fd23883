import html
import json
import re
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from nio import RoomPreset
from nio.crypto import Olm

from channels.base import Misconfigured, Refused
from channels.matrix import content, render
from channels.matrix.channel import MatrixChannel
from channels.matrix.rooms import Address
from channels.messages import Button, Part
from tests.standins.chat import ErrorAnswer
from tests.standins.waiting import until


async def test_it_signs_its_device_and_the_server_sees_no_words(matrix):
    await matrix.start()
    found, device = await matrix.world.has_keys(matrix.login), matrix.login["device_id"]
    signed = [found["device_keys"][matrix.id][device], found["self_signing_keys"][matrix.id]]
    for value, signer in zip(signed, ("self_signing_keys", "master_keys"), strict=True):
        [key] = found[signer][matrix.id]["keys"].values()
        assert Olm.verify_json(None, value, key, matrix.id, key)
    await matrix.channel.send(matrix.ann.id, Part("classified"), [Button("Go to Zürich", "classified")])
    await matrix.channel.send_file(matrix.ann.id, "classified.png", b"picture")
    await matrix.ann.press(await matrix.ann.sees("1️⃣ Go to Zürich"), "1️⃣")
    assert (await matrix.hear()).data == "classified"
    assert (await matrix.ann.sees(".png")).content["msgtype"] == "m.image"
    on_server = json.dumps(await matrix.world.call("GET", "sync", matrix.token))
    assert "m.reaction" in on_server and not re.search("classified|rich|pickle", on_server)


async def test_after_a_restart_it_has_all_that_it_missed_knows_its_buttons_and_repeats_nothing(matrix):
    await matrix.start()
    ann = matrix.ann
    first = await matrix.channel.send(ann.id, Part("working"), [Button("Stop", "old")], nonce="n1")
    await matrix.channel.edit(ann.id, first, Part("still working"), [Button("Stop", "new")])
    await matrix.stop()
    for n in range(51):
        await ann.say(matrix.room, f"missed {n}")
    await ann.press(await ann.sees("still working"), "Stop")
    await matrix.start()
    *missed, press = await matrix.hear(52)
    assert [m.text for m in missed] == [f"missed {n}" for n in range(51)] and press.data == "new"
    assert await matrix.channel.send(ann.id, Part("working"), nonce="n1") == first
    matrix.channel._session.sender._history.clear()
    await matrix.channel.edit(ann.id, first, Part("done"))
    await until(lambda: not ann.messages[first].reactions)
    assert ann.screen() == ["done"]


@pytest.mark.parametrize("has_backup", [True, False])
async def test_an_old_backup_or_the_tokens_secret_gets_the_later_keys_and_nothing_comes_twice(matrix, has_backup):
    matrix.token += "" if has_backup else "+keys=made-up"
    await matrix.start()
    ann, backup = matrix.ann, dict(matrix.store.saved) if has_backup else {}
    await ann.say(matrix.room, "after the backup")
    await matrix.hear()
    await matrix.channel.send(ann.id, Part("answered"))
    await matrix.stop()
    matrix.store.saved, matrix.store.updates[0] = backup, None
    await ann.say(matrix.room, "with the same key")
    await matrix.start()
    ann.new_key(matrix.room)
    await ann.say(matrix.room, "with a new key")
    assert [m.text for m in await matrix.hear(2)] == ["with the same key", "with a new key"]
    await matrix.channel.send(ann.id, Part("restored"))
    await ann.sees("restored")


async def test_a_broken_session_is_replaced_and_a_strange_cursor_dropped(matrix):
    await matrix.start()
    ann = matrix.ann
    await matrix.channel.send(ann.id, Part("hello"))
    await ann.sees("hello")
    await matrix.stop()
    for name, change in {"keys": {"sessions": [], "version": 99}, "position": {"cursor": "?", "count": 99}}.items():
        matrix.store.saved[name] = json.dumps(json.loads(matrix.store.saved[name]) | change)
    await matrix.start(patience=6)
    await ann.say(matrix.room, "lost")
    assert (await matrix.hear()).unreadable
    await until(lambda: len(list(ann.client.olm.session_store)) == 2)
    ann.new_key(matrix.room)
    await ann.say(matrix.room, "mended")
    assert (await matrix.hear()).text == "mended"


async def test_lost_keys_and_another_apps_token_are_named_and_a_new_token_mends_both(matrix):
    await matrix.start()
    await matrix.stop()
    saved, matrix.store.saved = matrix.store.saved, {}
    with pytest.raises(Misconfigured, match="Restore its backup"):
        await matrix.start()
    await matrix.stop()
    with pytest.raises(Misconfigured, match="another app's session"):
        await matrix.connect(token=matrix.ann.token)
    login, matrix.store.saved = await matrix.world.log_in(matrix.id), saved
    await matrix.start(token=login["access_token"])
    await matrix.world.has_keys(login)
    await until(lambda: login["device_id"] in matrix.ann.client.device_store[matrix.id])
    await matrix.ann.say(matrix.room, "to the new device")
    assert (await matrix.hear()).text == "to the new device"


async def test_a_message_waits_for_a_late_key(matrix):
    await matrix.start()
    client, room = matrix.ann.client, matrix.room
    await matrix.ann.say(room, "first")
    await matrix.hear()

    async def say_under_a_new_key(text):
        client.olm.create_outbound_group_session(room)
        session = client.olm.outbound_group_sessions[room]
        [(_, key)] = client.olm.share_group_session_parallel(room, [matrix.id], True)
        session.shared = True
        await matrix.ann.say(room, text)
        return key

    key = await say_under_a_new_key("late")
    await until(lambda: json.loads(matrix.store.saved["position"])["waiting"])
    await matrix.world.call("PUT", "sendToDevice/m.room.encrypted/late", matrix.ann.token, **key)
    assert (await matrix.hear()).text == "late"


async def test_it_joins_for_admitted_people_only_and_reads_from_the_invitation(matrix):
    await matrix.start(patience=10)
    bob = await matrix.world.person("bob")
    room = await bob.open()
    await bob.say(room, "before the invitation")
    await bob.client.room_invite(room, matrix.id)
    await until(lambda: matrix.id in bob.client.rooms[room].users)
    await bob.say(room, "before it joined")
    further = await matrix.open()
    assert bob.client.rooms[room].users[matrix.id].invited
    matrix.store.people.append(bob.id)
    assert (await matrix.hear()).text == "before it joined"
    for each in (matrix.room, further):
        await matrix.ann.say(each, "hello")
        await matrix.channel.send((await matrix.hear()).place.chat, Part("hi"))
        await matrix.ann.sees("hi", each)
    chat = matrix.store.updates[-1].place.chat
    await matrix.ann.client.room_invite(further, bob.id)
    await matrix.ann.sees("no longer private")
    await matrix.channel.send(chat, Part("a reminder"))
    await matrix.ann.say((await matrix.ann.sees("a reminder")).room, "!schedules")
    assert (await matrix.hear()).place.chat == chat != matrix.ann.id
    await bob.client.room_leave(room)
    await until(lambda: "leave" in matrix.fake.calls)


async def test_groups_threads_replies_edits_and_voice(matrix):
    await matrix.start()
    ann, bob, name = matrix.ann, await matrix.world.person("bob"), matrix.id.partition(":")[0]
    room = await matrix.open(bob, name="Kitchen")
    pill = f'<a href="https://matrix.to/#/{matrix.id}">Robbie</a>: hello'
    talk = await ann.say(room, "just talk")
    await ann.say(room, "Robbie: hello", matrix.id, formatted_body=pill)
    await ann.say(room, "!weather")
    await ann.say(room, "!STOP")
    heard = await matrix.hear(4)
    assert [(m.text, m.addressed, m.command) for m in heard] == [
        *[("just talk", False, ""), ("hello", True, ""), ("!weather", False, ""), ("!STOP", True, "stop")]
    ]
    assert (heard[0].place.space, heard[0].place.title) == (room, "Kitchen")
    answer = await matrix.channel.send(room, *matrix.channel.split("**@room** it is"))
    assert (await bob.sees("it is")).content["m.mentions"] == {}
    await ann.say(room, f"> <{matrix.id}> it is\n\nwhy?", reply_to=answer)
    await ann.say(room, f"{name} and this?", thread=talk)
    await ann.say(room, "go on", thread=talk)
    await bob.say(room, "me too", thread=talk)
    await ann.say(room, "hi Bob", thread=talk)
    reply, *thread = await matrix.hear(5)
    assert (reply.text, reply.addressed, reply.reply_to, reply.quote) == ("why?", True, answer, "@room it is")
    assert [m.addressed for m in thread] == [True, True, False, False] and thread[0].quote == "just talk"
    assert (thread[0].place.parent, thread[0].place.within) == (room, (talk, room))
    await matrix.channel.send(thread[0].place.chat, Part("in the thread"))
    assert (await bob.sees("in the thread")).thread == talk
    edit = {"m.new_content": {"msgtype": "m.text", "body": "!new"}}
    for person in (bob, ann):
        await person.say(room, "* !new", **edit, **{"m.relates_to": {"rel_type": "m.replace", "event_id": talk}})
    await ann.say_file(room, "Voice", b"sound", msgtype="m.audio", **{"org.matrix.msc3245.voice": {}})
    edited, voice = await matrix.hear(2)
    assert (edited.sender.id, edited.edit_of.id, edited.text, edited.command) == (ann.id, talk, "!new", "")
    assert voice.attachments[0].voice and not voice.text


async def test_an_edit_of_what_was_said_to_the_bot_is_for_the_bot_too(matrix):
    await matrix.start()
    ann, bob = matrix.ann, await matrix.world.person("bob")
    room = await matrix.open(bob)
    answer = await matrix.channel.send(room, Part("at noon"))
    reply = await ann.say(room, "which day?", reply_to=answer)
    follow_up = await ann.say(room, "book it", thread=answer)
    talk = await bob.say(room, "lunch?")
    await matrix.hear(3)

    async def edit(person, original, text):
        relation = {"m.relates_to": {"rel_type": "m.replace", "event_id": original}}
        await person.say(room, f"* {text}", **relation, **{"m.new_content": {"msgtype": "m.text", "body": text}})
        return await matrix.hear()

    assert (await edit(ann, follow_up, "do not book it")).addressed
    assert not (await edit(bob, talk, "dinner?")).addressed
    for text in ("which week?", "which month?"):
        edited = await edit(ann, reply, text)
        assert (edited.addressed, edited.quote) == (True, "at noon")
        await matrix.restart()


@pytest.mark.parametrize("how", ["unnoticed", "during downtime", "opened to all"])
async def test_nothing_private_reaches_a_room_that_is_no_longer_private(matrix, how):
    await matrix.start()
    ann, bob = matrix.ann, await matrix.world.person("bob")
    await ann.client.room_leave(matrix.room)
    room = await matrix.open(encrypted=how != "unnoticed", preset=RoomPreset.trusted_private_chat)
    secret = await ann.say(room, "my secret")
    chat = (await matrix.hear()).place.chat
    if how == "unnoticed":
        matrix.fake.black_hole = True
        await ann.client.room_invite(room, bob.id)
    elif how == "during downtime":
        await matrix.stop()
        await ann.say(room, "still in private")
        await ann.client.room_invite(room, bob.id)
        await bob.joined(room, bob.id)
        await bob.client.room_leave(room)
        await matrix.start()
        assert (await matrix.hear()).place.chat == chat
    else:
        await ann.client.room_put_state(room, "m.room.join_rules", {"join_rule": "public"})
        await ann.sees("no longer private", room)
    await matrix.channel.send(chat, Part("private answer"))
    new = (await ann.sees("private answer")).room
    assert new != room
    matrix.fake.black_hole = False
    await matrix.restart()
    await ann.say(room, "read this out", matrix.id, reply_to=secret)
    heard = await matrix.hear()
    assert heard.place.space == room and heard.place.chat != chat and "secret" not in heard.quote
    await ann.say(new, "here again")
    assert (await matrix.hear()).place.chat == chat


async def test_buttons_follow_a_flood_limit_and_a_deleted_message_takes_no_edit(matrix):
    await matrix.start()
    await matrix.channel.send(matrix.ann.id, Part("first"))

    async def limit_the_next(_):
        matrix.fake.after_event = None
        matrix.fake.faults["send"].append(ErrorAnswer(429, "Too Many Requests", retry_after=1))

    matrix.fake.after_event = limit_the_next
    id_ = await matrix.channel.send(matrix.ann.id, Part("Sure?"), [Button("Yes", "y"), Button("No", "n")])
    await matrix.ann.press(await matrix.ann.sees("Sure?"), "No")
    assert (await matrix.hear()).data == "n"
    await matrix.ann.client.room_redact(matrix.room, id_)
    await matrix.ann.say(matrix.room, "gone")
    await matrix.hear()
    with pytest.raises(Refused):
        await matrix.channel.edit(matrix.ann.id, id_, Part("the answer"))
    for part in matrix.channel.split("**😀<** " * 2500)[:1]:  # the largest that there can be
        await matrix.channel.edit(matrix.ann.id, (await matrix.ann.sees("first")).id, part)


async def test_without_the_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "channels.matrix.session", None)
    with pytest.raises(Misconfigured, match=r"pip install .*\[matrix\]"):
        await MatrixChannel("made-up", "http://127.0.0.1:9").connect()


def test_formatting_becomes_html_and_text_stays_text():
    [part] = render.split("# T\n<b>x</b> & [a](https://example.com/?a=1&b=2)\n```py\n1 < 2\n```\n> *q*")
    assert part.html == (
        '<h3>T</h3>&lt;b&gt;x&lt;/b&gt; &amp; <a href="https://example.com/?a=1&amp;b=2">a</a>'
        '<pre><code class="language-py">1 &lt; 2</code></pre><blockquote><em>q</em></blockquote>'
    )
    assert "a (https://example.com/?a=1&b=2)" in part.text


@given(st.text("ab <>&*`#\n-\"'~", max_size=60))
def test_both_forms_have_the_same_words(markdown):
    for part in (part for part in render.split(markdown) if part.html):
        assert "".join(html.unescape(re.sub("<[^>]*>", "", part.html)).split()) == "".join(part.text.split())


@given(st.tuples(*(st.just("") | st.text("a %20@!$:/", max_size=8).map(sigil.__add__) for sigil in "@!$")))
def test_any_ids_make_an_address(ids):
    assert Address.parse(str(Address(*ids))) == ids


FIELDS = st.sampled_from(
    ["body", "msgtype", "url", "file", "info", "size", "filename", "m.relates_to", "m.mentions", "user_ids", "key"]
)
ANYTHING = st.recursive(st.none() | st.integers() | st.text(max_size=3), lambda inner: st.dictionaries(FIELDS, inner))


@given(st.dictionaries(FIELDS, ANYTHING))
def test_any_content_can_be_read(said):
    text, _ = content.with_mention(content.words(said), said, "@bot:localhost", "@bot", "")
    assert text.encode() is not None and all(file.name for file in content.files(said))
