import asyncio
import contextlib
import io
import os
import pty
import re
import termios
import threading

import pytest

from channels.base import Refused
from channels.messages import Button, Part, Place, Press
from channels.terminal.channel import TerminalChannel
from tests.standins.waiting import until

COMMANDS = {"stop": "Stop the work", "status": "What is going on"}
APPROVAL = [Button("Approve", "yes"), Button("Approve for this task", "task"), Button("Deny", "no")]
STOP = [Button("Stop", "stop")]


class Inbox(list):
    failures = 0

    async def accept(self, updates, marks=None):
        if self.failures:
            self.failures -= 1
            raise OSError("disk full")
        self.extend(updates)


class Terminal:
    """The channel on a real pseudo-terminal."""

    def __init__(self):
        self.keyboard, self.device = pty.openpty()
        termios.tcsetwinsize(self.device, (30, 100))
        self.files = [open(self.device, mode, encoding="utf-8", closefd=False) for mode in "rw"]  # noqa: SIM115
        self.channel, self.inbox, self.raw = TerminalChannel(*self.files), Inbox(), b""
        self.watcher = threading.Thread(target=self.watch, daemon=True)
        self.watcher.start()

    def watch(self):
        with contextlib.suppress(OSError):
            while data := os.read(self.keyboard, 65536):
                self.raw += data

    def editing(self):
        return not termios.tcgetattr(self.device)[3] & termios.ICANON

    async def start(self):
        self.listening = asyncio.create_task(self.channel.listen(self.inbox, COMMANDS))
        await until(self.editing)

    async def type(self, keys):
        os.write(self.keyboard, keys.encode())

    async def enter(self, keys):
        count = len(self.inbox)
        await self.type(keys)
        return (await until(lambda: self.inbox[count:]))[0]

    async def shows(self, text):
        def screen():
            spaced = re.sub(r"\x1b\[\d*C", " ", self.raw.decode(errors="replace"))
            return re.sub(r"\x1b\[[?\d;]*[a-zA-Z]", "", spaced)

        await until(lambda: text in screen())


@pytest.fixture
async def terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("PROMPT_TOOLKIT_NO_CPR", "1")
    terminal = Terminal()
    await terminal.start()
    yield terminal
    terminal.listening.cancel()
    await asyncio.wait([terminal.listening])
    os.close(terminal.device)
    await asyncio.to_thread(terminal.watcher.join)
    os.close(terminal.keyboard)


def piped(text="", **options):
    output = io.StringIO()
    return TerminalChannel(io.StringIO(text), output, **options), output


async def test_a_draft_survives_the_status_and_an_answer(terminal):
    await terminal.type("half ")
    await terminal.shows("half")
    status = await terminal.channel.send("local", Part("Thinking"), STOP, silent=True)
    await terminal.shows("Thinking")
    await terminal.channel.edit("local", status, *terminal.channel.split("**42** it is\n```py\nimport os\n```"))
    await terminal.shows("42 it is\r\nimport os")
    message = await terminal.enter("typed\x1b\rmore\r")
    assert (message.text, message.place, message.sender.id) == ("half typed\nmore", Place("local"), "local")
    assert b"\x1b[1m42" in terminal.raw


async def test_a_typed_key_presses_its_button(terminal):
    question = await terminal.channel.send("local", Part("Run it?"), APPROVAL)
    await terminal.shows("/approve-1  or  /approve-for-this-task-1  or  /deny-1")
    press = await terminal.enter("/Deny-1\r")
    assert (type(press), press.data, press.message_id) == (Press, "no", question)


async def test_ctrl_c_stops_the_work_and_keeps_listening(terminal):
    assert (await terminal.enter("draft\x03")).command == "stop"
    assert (await terminal.enter("next\r")).text == "next"


async def test_ctrl_c_stops_the_work_while_an_answer_is_being_printed(terminal, monkeypatch):
    output = terminal.files[1]

    def write(text, write=output.write):
        if "an answer" in text:
            os.write(terminal.keyboard, b"\x03")
            assert terminal.editing()
        return write(text)

    monkeypatch.setattr(output, "write", write)
    await terminal.channel.send("local", Part("an answer"))
    assert (await until(lambda: terminal.inbox))[0].command == "stop"


async def test_commands_complete_from_the_menu(terminal):
    await terminal.type("/sta")
    await terminal.shows("What is going on")
    assert (await terminal.enter("\t\r")).command == "status"


@pytest.mark.parametrize("keys", ["\x04", "/quit\r"])
async def test_leaving_returns_and_gives_the_terminal_back(terminal, keys):
    await terminal.type("last\r" + keys)
    await terminal.listening
    assert [message.text for message in terminal.inbox] == ["last"]
    assert not terminal.editing()
    await terminal.channel.send("local", Part("late answer"))
    await terminal.shows("late answer")


async def test_it_listens_again_after_being_cancelled(terminal):
    terminal.listening.cancel()
    await asyncio.wait([terminal.listening])
    assert not terminal.editing() and not terminal.channel.hearing
    await terminal.start()
    assert (await terminal.enter("again\r")).text == "again"


async def test_no_slip_or_old_key_answers_a_question():
    (channel, output), inbox = piped("y\n1\n\n/approve\n/approve-1\n"), Inbox()
    first = await channel.send("local", Part("First?"), APPROVAL)
    await channel.edit("local", first, Part("Denied"))
    await channel.send("local", Part("Second?"), APPROVAL)
    await channel.listen(inbox, COMMANDS)
    assert [message.text for message in inbox] == ["y", "1"]
    assert output.getvalue().count("No such button. Type one of: /approve-2") == 2


async def test_buttons_with_one_label_get_a_key_each():
    (channel, _), inbox = piped("/stop-2\n"), Inbox()
    await channel.send("local", Part("Jobs"), [Button("Stop", "a"), Button("Stop", "b")])
    await channel.listen(inbox, COMMANDS)
    assert [press.data for press in inbox] == ["b"]


async def test_piped_lines_arrive_in_order_with_new_ids_even_if_storing_fails():
    inbox = Inbox()
    inbox.failures = 1
    for _ in range(2):
        await piped("one\r\n/STATUS now")[0].listen(inbox, COMMANDS)
    assert [(message.text, message.command) for message in inbox] == [("one", ""), ("/STATUS now", "status")] * 2
    assert len({message.id for message in inbox}) == 4


async def test_a_pipe_gets_only_lasting_messages_once_each():
    channel, output = piped()
    await channel.listen(Inbox(), COMMANDS)
    dropped = await channel.send("local", Part("Working"), STOP, silent=True)
    await channel.delete("local", dropped)
    status = await channel.send("local", Part("Working"), STOP, silent=True)
    await channel.edit("local", status, Part("Still working"), STOP)
    [answer] = channel.split("😀 [a](https://a.com) List<int> [b](https://b.com)\n```\n\tx\n```\n> " + "long " * 40)
    for _ in range(2):
        await channel.edit("local", status, answer)
    assert output.getvalue() == f"😀 a (https://a.com) List<int> b (https://b.com)\n\tx\n│{' long' * 40}\n\n"
    with pytest.raises(Refused):
        await channel.edit("local", dropped, answer)


async def test_a_jobs_message_is_printed_once_it_has_lost_its_stop_button():
    channel, output = piped()
    await channel.listen(Inbox(), COMMANDS)
    log = [Button("Log", "log")]
    card = await channel.send("local", Part("build, 15s"), [*STOP, *log], silent=True)
    await channel.edit("local", card, Part("build, 25s"), [*STOP, *log])
    assert not output.getvalue()
    await channel.edit("local", card, Part("build, done"), log)
    assert "build, done" in output.getvalue()


async def test_control_characters_cannot_drive_the_terminal(terminal):
    await terminal.channel.send("local", Part("live\x1b]0;x\x07"), STOP, silent=True)
    await terminal.shows("live␛]0;x␇")
    await terminal.channel.send("local", Part("a\x1b[2J\r\x9b\u202e[red]b"))
    await terminal.shows("a␛[2J␍\ufffd\ufffd[red]b")


async def test_files_stay_in_their_folder_and_overwrite_nothing(tmp_path):
    channel, output = piped(downloads=tmp_path)
    await channel.send_file("local", "plot.png", b"1")
    await channel.send_file("local", "../plot.png", b"2")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"plot.png": b"1", "plot-2.png": b"2"}
    assert f"Saved {tmp_path / 'plot-2.png'}\n" in output.getvalue()
