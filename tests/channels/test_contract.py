"""What every channel promises. A new platform adds a driver to `platform`, and to `remote` if it has a server."""

import asyncio
import inspect
import io
import os
import traceback
from types import SimpleNamespace

import pytest

from channels.base import InternalError, Misconfigured, Refused, RetryLater, Unavailable
from channels.messages import Attachment, Button, Part, Press
from channels.terminal.channel import TerminalChannel
from tests.standins.chat import ErrorAnswer, ProxyAnswer
from tests.standins.discord import TOKEN as DISCORD_TOKEN
from tests.standins.slack import TOKEN as SLACK_TOKEN
from tests.standins.telegram import TOKEN as TELEGRAM_TOKEN
from tests.standins.waiting import PATIENCE_S, until

ANN = 1001
with_real_buttons = pytest.mark.parametrize("remote", ["telegram", "discord", "slack"], indirect=True)
PROXY_PAGES = [
    *map(ProxyAnswer, (200, 400, 401, 403, 404, 409, 413)),
    ProxyAnswer(403, '{"error": "denied"}', "application/json"),
    ProxyAnswer(404, "[1", "application/json"),
]


class Remote:
    """Acts as a person in a private chat, through a stand-in."""

    person = chat = str(ANN)
    other_calls = ("getUpdates",)

    def __init__(self, bench, token, send, menu):
        self.bench, self.fake = bench, bench.fake
        self.token, self.send_call, self.menu_call = token, send, menu

    async def prepare(self):
        """The least after which the channel can send."""
        await self.bench.connect()

    async def say(self, text, **extra):
        await settled(self.fake.say(ANN, text, **extra))

    async def say_file(self, data):
        if self.token == TELEGRAM_TOKEN:
            await self.say(None, document=self.fake.file(data, file_name="notes.txt"))
        elif self.token == SLACK_TOKEN:
            await self.say("", files=[self.fake.file(data, "notes.txt")])
        else:
            await self.say("", attachments=[self.fake.file(data, "notes.txt")])

    async def press(self, label):
        shown = self.fake.shown[ANN][-1]
        await settled(self.fake.press(ANN, shown, shown.buttons[label]))

    def screen(self):
        return "\n".join(self.fake.screen(ANN))

    def received(self):
        return [data for _, _, data in self.fake.uploads]

    def lose_files(self):
        self.fake.files.clear()


class Matrix:
    """A real client in an encrypted room on a real server. A send returns once that client has seen it."""

    send_call, menu_call, other_calls = "send", None, ("sync", "account_data")

    def __init__(self, bench):
        self.bench, self.fake, self.token, self.ann = bench, bench.fake, bench.token, bench.ann
        self.person = self.chat = bench.ann.id
        self.fake.after_event = lambda id_: until(lambda: id_ in self.ann.event_ids)

    async def prepare(self):
        await self.bench.start()

    async def say(self, text):
        await self.ann.say(self.bench.room, text)

    async def say_file(self, data):
        await self.ann.say_file(self.bench.room, "notes.txt", data)

    async def press(self, label):
        await self.ann.press([*self.ann.messages.values()][-1], label)

    def screen(self):
        return "\n".join(self.ann.screen())

    def received(self):
        return self.ann.files

    def lose_files(self):
        self.fake.media_gone = True


class Terminal:
    person = str(ANN)

    def __init__(self, new_bench, folder):
        reading, self.keyboard = os.pipe()
        self.output, self.folder = io.StringIO(), folder
        self.bench = new_bench(None, "", lambda: TerminalChannel(os.fdopen(reading), self.output, folder))

    async def say(self, text):
        os.write(self.keyboard, f"{text}\n".encode())

    async def press(self, label):
        await self.say(next(word for word in self.screen().split() if word.startswith(f"/{label.lower()}-")))

    def screen(self):
        return self.output.getvalue()

    def received(self):
        return [path.read_bytes() for path in self.folder.iterdir()]


async def settled(result):
    return await result if inspect.isawaitable(result) else result


@pytest.fixture
async def drivers(telegram, discord, slack, tmp_path):
    terminal = Terminal(type(telegram), tmp_path)
    yield SimpleNamespace(
        telegram=Remote(telegram, TELEGRAM_TOKEN, "sendMessage", "setMyCommands"),
        discord=Remote(discord, DISCORD_TOKEN, "POST channels/_/messages", "PUT applications/_/commands"),
        slack=Remote(slack, SLACK_TOKEN, "chat.postMessage", menu=None),
        terminal=terminal,
    )
    await terminal.bench.stop()
    os.close(terminal.keyboard)


def driver_for(request):
    """Synapse is started only for the tests that use it."""
    if request.param == "matrix":
        return Matrix(request.getfixturevalue("matrix"))
    return getattr(request.getfixturevalue("drivers"), request.param)


@pytest.fixture(params=["telegram", "discord", "slack", "matrix", "terminal"])
def driver(request):
    return driver_for(request)


@pytest.fixture
async def platform(driver):
    await driver.bench.start()
    driver.channel = driver.bench.channel
    driver.chat = await driver.channel.private_chat(driver.person)
    return driver


@pytest.fixture(params=["telegram", "discord", "slack", "matrix"])
def remote(request):
    return driver_for(request)


async def test_messages_arrive_at_once_and_in_order_from_a_private_chat(platform):
    texts = [f"héllo 😀 {n}" for n in range(20)]
    for text in texts:
        await platform.say(text)
    heard = await platform.bench.hear(20)
    assert [m.text for m in heard] == texts
    assert {(m.place.chat, m.place.private, m.addressed, m.more_within) for m in heard} == {
        (platform.chat, True, True, 0)
    }


async def test_a_command_is_known_in_any_letter_case(platform):
    await platform.say("/STOP job_1")
    heard = await platform.bench.hear()
    assert (heard.command, heard.argument) == ("stop", "job_1")


async def test_a_long_answer_is_shown_whole(platform):
    words = [f"word{n:04}" for n in range(1500)]
    markdown = "**Start** " + " ".join(words)
    assert platform.channel.split(markdown) == platform.channel.split(markdown)
    await platform.channel.typing(platform.chat)
    for part in platform.channel.split(markdown):
        await platform.channel.send(platform.chat, part)
    assert platform.screen().split()[1:] == words


async def test_an_edit_may_change_nothing_but_needs_its_message(platform):
    id_ = await platform.channel.send(platform.chat, Part("working"), [Button("Stop", "stop")], silent=True)
    for _ in range(2):
        await platform.channel.edit(platform.chat, id_, Part("finished"))
    assert platform.screen().strip() == "finished"
    await platform.channel.delete(platform.chat, id_)
    with pytest.raises(Refused):
        await platform.channel.edit(platform.chat, id_, Part("again"))


async def test_a_press_names_its_button_and_message(platform):
    id_ = await platform.channel.send(platform.chat, Part("Sure?"), [Button("Yes", "y" * 64), Button("No", "no")])
    await platform.press("Yes")
    press = await platform.bench.hear()
    assert isinstance(press, Press)
    assert (press.data, press.message_id, press.place.chat) == ("y" * 64, id_, platform.chat)


async def test_a_file_arrives_whatever_its_name(platform):
    await platform.channel.send_file(platform.chat, '../ré "x"\r\n.bin', b"\x00\xff")
    assert platform.received() == [b"\x00\xff"]


async def test_what_a_full_disk_refused_is_offered_again_in_order(platform):
    store = platform.bench.store
    store.full = True
    await platform.say("one")
    await until(lambda: store.refusals)
    await platform.say("two")
    store.full = False
    assert [m.text for m in await platform.bench.hear(2)] == ["one", "two"]


async def test_a_full_disk_is_offered_what_comes_later_too(platform):
    store = platform.bench.store
    store.full = True
    await platform.say("one")
    await until(lambda: store.refusals)
    await platform.say("/stop")
    await until(lambda: [m.text for m in store.offered] == ["one", "/stop"])


async def test_a_fault_in_the_code_is_no_outage_and_is_logged_without_the_token(remote, logged):
    class Broken:
        @property
        def text(self):
            raise KeyError(remote.token)

        spans = ()

    await remote.prepare()
    with pytest.raises(InternalError, match="KeyError") as raised:
        await remote.bench.channel.send(remote.chat, Broken())
    [line] = [record["message"] for record in logged]
    assert "Traceback" in line and "in text" in line and remote.token not in line + str(raised.value)


async def test_an_answer_that_is_not_the_platforms_own_is_an_outage(remote):
    await remote.prepare()
    for page in PROXY_PAGES:
        remote.fake.faults[remote.send_call].append(page)
        with pytest.raises(Unavailable, match="proxy") as raised:
            await remote.bench.channel.send(remote.chat, Part("hi"))
        assert type(raised.value) is Unavailable
    for page in PROXY_PAGES:
        remote.fake.faults |= {call: [page] for call in ("getMe", "GET users/@me", "auth.test", "whoami")}
        await remote.bench.stop()
        with pytest.raises(Unavailable, match="proxy"):
            await remote.bench.connect()


async def test_it_listens_again_after_being_cancelled_and_sends_meanwhile(platform):
    await platform.say("before")
    await platform.bench.hear()
    await platform.bench.stop_listening()
    assert not platform.channel.hearing
    await platform.say("meanwhile")
    await platform.channel.send(platform.chat, Part("still here"))
    await platform.bench.listen()
    assert (await platform.bench.hear()).text == "meanwhile"
    assert "still here" in platform.screen()


@with_real_buttons
async def test_a_button_works_after_a_restart_and_is_acknowledged(remote):
    await remote.bench.start()
    await remote.bench.channel.send(remote.chat, Part("working"), [Button("Stop", "stop")])
    await remote.bench.stop()
    await remote.bench.start()
    await remote.press("Stop")
    press = await remote.bench.hear()
    assert await until(lambda: remote.fake.acknowledged) == [press.id]


@with_real_buttons
async def test_an_edit_takes_the_buttons_away(remote):
    await remote.bench.connect()
    id_ = await remote.bench.channel.send(remote.chat, Part("working"), [Button("Stop", "stop")])
    await remote.bench.channel.edit(remote.chat, id_, Part("working"))
    edit = remote.fake.shown[ANN][-1]
    assert (edit.kind, edit.buttons) == ("edit", {})
    assert remote.token != DISCORD_TOKEN or edit.params["components"] == []  # Discord keeps what is left out


@pytest.mark.parametrize("remote", ["telegram", "discord"], indirect=True)
async def test_a_menu_that_cannot_be_set_stops_nothing_and_is_set_next_time(remote):
    remote.fake.faults[remote.menu_call].append(ErrorAnswer(400, "Bad Request"))
    await remote.bench.start()
    await until(lambda: remote.fake.rejected)
    await remote.say("hello")
    assert (await remote.bench.hear()).text == "hello"
    await remote.bench.stop()
    await remote.bench.start()
    assert await until(lambda: remote.fake.commands) == ["stop", "help"]


async def test_a_turn_costs_one_request(remote):
    await remote.bench.start()
    await until(lambda: remote.fake.commands if remote.menu_call else remote.bench.channel.caught_up)
    await remote.say("first")  # for which a name may be looked up, or a key shared
    await remote.bench.channel.send((await remote.bench.hear()).place.chat, Part("hi"))
    remote.fake.calls.clear()
    await remote.say("hello")
    await remote.bench.channel.send((await remote.bench.hear()).place.chat, Part("hi"))
    assert [call for call in remote.fake.calls if call not in remote.other_calls] == [remote.send_call]


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (ErrorAnswer(429, "Too Many Requests", retry_after=7), RetryLater),
        (ErrorAnswer(502, "Bad Gateway"), Unavailable),
        (ErrorAnswer(403, "Forbidden"), Refused),
        (ErrorAnswer(413, "Request Entity Too Large"), Refused),
        (ErrorAnswer(401, "Unauthorized"), Misconfigured),
    ],
)
async def test_a_send_makes_one_attempt_and_says_what_kind_of_fault_it_met(remote, fault, error):
    await remote.prepare()
    remote.fake.faults[remote.send_call].append(fault)
    with pytest.raises(error) as raised:
        await remote.bench.channel.send(remote.chat, Part("hi"))
    assert getattr(raised.value, "seconds", 7) == 7
    await remote.bench.channel.send(remote.chat, Part("next"))
    assert (remote.screen(), remote.fake.calls.count(remote.send_call)) == ("next", 2)


async def test_a_download_keeps_to_its_limit_even_if_the_size_was_unknown(remote, tmp_path):
    await remote.bench.start()
    await remote.say_file(b"x" * 100)
    [file] = (await remote.bench.hear()).attachments
    assert (file.name, file.size) == ("notes.txt", 100) and remote.token not in file.ref
    for claimed in (file, Attachment(file.ref, file.name)):
        with pytest.raises(Refused, match="larger than"):
            await remote.bench.channel.download(claimed, tmp_path / "file", 99)
    assert not (tmp_path / "file").exists()
    await remote.bench.channel.download(file, tmp_path / "file", 100)
    assert (tmp_path / "file").read_bytes() == b"x" * 100
    remote.lose_files()
    with pytest.raises(Refused):
        await remote.bench.channel.download(file, tmp_path / "file", 100)


async def test_an_upload_past_the_limit_is_refused_without_a_request(remote):
    await remote.bench.connect()
    remote.fake.calls.clear()
    with pytest.raises(Refused, match="larger than"):
        await remote.bench.channel.send_file(remote.chat, "big", bytes(remote.bench.channel.upload_limit + 1))
    assert not remote.fake.calls


async def test_no_error_shows_the_token(remote, serve):
    async with serve([]) as closed:
        pass
    remote.fake.revoked = True
    for url, error, advice in [(remote.bench.url, Misconfigured, "_TOKEN"), (closed, Unavailable, "network")]:
        with pytest.raises(error, match=advice) as raised:
            await remote.bench.connect(url=url)
        assert remote.token not in "".join(traceback.format_exception(raised.value))


async def test_a_black_hole_is_noticed_and_nothing_is_lost(remote):
    remote.fake.heartbeat_ms = 300
    await remote.bench.start_impatient()
    await remote.say("before")
    await remote.bench.hear()
    remote.fake.black_hole = True
    await remote.say("unheard")
    await until(lambda: not remote.bench.channel.hearing)
    remote.fake.black_hole = False
    assert (await remote.bench.hear()).text == "unheard"
    await until(lambda: remote.bench.channel.hearing)


async def test_a_revoked_token_ends_the_listening(remote):
    await remote.bench.connect()
    remote.fake.revoked = True
    with pytest.raises(Misconfigured, match="token"):
        await asyncio.wait_for(remote.bench.listen(), PATIENCE_S)
