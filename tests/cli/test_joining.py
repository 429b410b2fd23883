import asyncio
import os
import pty
import signal
import subprocess

import pytest

from channels.base import Refused
from channels.messages import Message, Person
from channels.terminal import door
from channels.terminal.base import PLACE
from channels.terminal.wire import Join, Peer, Typed
from tests.cluster import Cluster
from tests.harness import FRIEND, OWNER
from tests.standins.claude import Reply, use
from tests.standins.waiting import PATIENCE_S, until


async def joined(screen):
    terminal = screen("chat")
    await terminal.shows("(?s)Joined the running bot.*❯")
    return terminal


async def test_a_joined_terminal_has_the_owners_memory_progress_steering_files_and_stop(bot, screen):
    await bot.spawn()
    await bot.result_of("write_file", path="MEMORY.md", content="The cat is called Miso.")
    terminal = await joined(screen)
    bot.claude.script(Reply("Halfway", hold=(hold := asyncio.Event())), use("shell", command="sleep 961"))
    await terminal.answer("", "hello")
    await terminal.shows("Halfway")
    assert "Miso" in bot.claude.requests[-1].everything
    hold.set()
    await terminal.answer("", "work")
    await bot.running("sleep", "961")
    await terminal.answer("", "ping1x")
    await terminal.shows("pong1x")
    os.write(terminal.fd, b"\x03")
    await until(lambda: not bot.commands("sleep", "961"), every=0.05)
    bot.claude.script(use("send_message", text="Here.", files=["MEMORY.md"]))
    await terminal.answer("Stopped", "send it")
    await terminal.answer("Saved", "/reload")
    assert (bot.home / "Downloads" / "agentbot" / "MEMORY.md").read_text() == "The cat is called Miso."
    await terminal.answer("Nothing has changed", "/quit")
    assert await terminal.ends() == 0
    assert (await bot.ask("ping2x")).text == "pong2x"


async def test_an_answer_and_an_approval_wait_for_the_next_terminal_and_two_share_the_chat(bot, screen):
    await bot.spawn()
    first = await joined(screen)
    bot.claude.script(
        use("shell", command="echo out", outside_sandbox=True), Reply("It ran.", wait=(go := asyncio.Event()))
    )
    await first.answer("", "do it")
    await first.answer("/approve-", "/quit")
    assert await first.ends() == 0
    second = screen("chat")
    key = (await second.shows(r"/approve-\d+"))[0]
    await until(lambda: "❯" in second.text)
    await second.answer("", key)
    await bot.told("out\n")
    second.process.kill()
    await second.ends()
    go.set()
    await until(lambda: bot.claude.requests[-1].answered_at)
    third = screen("chat")
    await third.shows("It ran.")
    fourth = await joined(screen)
    await fourth.answer("", "ping1x")
    await third.shows("pong1x"), await fourth.shows("pong1x")
    third.process.send_signal(signal.SIGHUP)
    assert await third.ends() == 0
    await fourth.answer("", "ping2x")
    await fourth.shows("pong2x")
    assert "It ran." not in fourth.text


async def test_a_terminal_outlasts_a_restart_and_says_what_was_not_sent(bot, screen):
    await bot.spawn()
    terminal = await joined(screen)
    await bot.kill()
    await terminal.answer("The bot has stopped", "ping1x")
    await bot.spawn()
    await terminal.shows("(?s)The bot is back.*pong1x")
    assert await bot.kill(signal.SIGTERM) == 0
    await terminal.answer("The bot has stopped", "ping2x\r/quit")
    await terminal.shows("did not take your last 1 message")
    assert await terminal.ends() == 1
    assert len(list((bot.data / "terminal").glob("*.key"))) == bool(bot.base)  # a cluster keeps a killed node's


async def test_the_terminals_own_files_and_notes_move_to_the_owner_and_stay_when_the_owner_changes(bot, cli):
    bot.configure(data_dir=(name := "a-long-name-" * 9))  # too long for a socket's address
    own, owners = (bot.home / name / "workspaces" / each for each in ("terminal_local", f"telegram_{OWNER}"))
    for folder, word in ((own, "tea"), (owners, "coffee")):
        folder.mkdir(parents=True)
        (folder / "MEMORY.md").write_text(f"Likes {word}.")
        (folder / "plan.txt").write_text(word)
    await bot.spawn()
    output = await cli("chat", input="ping1x\n")
    assert "pong1x" in output and "plan.terminal.txt" in output
    assert "Likes coffee.\n\nLikes tea." in bot.claude.requests[-1].everything
    assert [(owners / file).read_text() for file in ("plan.txt", "plan.terminal.txt")] == ["coffee", "tea"]

    bot.configure(data_dir=name, telegram={"allow": [FRIEND, OWNER]})
    await bot.ask("/reload")
    assert "no notes yet" in await cli("chat", input="/memory\n")
    assert "Likes tea." in (await bot.ask("/memory")).text


async def test_a_pipe_waits_for_its_own_jobs_alone_and_a_closed_one_loses_nothing(bot, cli):
    await bot.spawn()
    await bot.result_of("start_job", command="sleep 962", idempotency_key="k")
    await bot.sees("Done.")
    bot.claude.script(use("start_job", command="sleep 0.5", idempotency_key="k"), Reply("Begun."), Reply("Ended."))
    assert (await cli("chat", input="go\n")).split() == ["Begun.", "Ended."]
    closed = bot.launch("chat", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    closed.stdout.close()
    closed.stdin.write(b"ping1x\n")
    closed.stdin.close()
    await asyncio.to_thread(closed.wait)
    assert (await cli("chat")).strip() == "pong1x"


@pytest.mark.parametrize("mode", ["auto", "landlock"])
async def test_neither_a_command_nor_a_caller_without_the_key_gets_in(bot, mode):
    await bot.spawn(sandbox={"mode": mode}, grants=[{"folders": [str(bot.home)]}])
    [key] = await until(lambda: list((bot.data / "terminal").glob("*.key")))
    connect = f"import socket; socket.socket(socket.AF_UNIX).connect('{key.with_suffix('')}'); print('IN' * 2)"
    result = await bot.result_of("shell", command=f'cat {key}; python3 -c "{connect}"')
    assert key.read_text() not in result and "ININ" not in result and "Error" in result

    found = await asyncio.to_thread(door.find, bot.data / "terminal")
    peer = Peer(*await asyncio.open_unix_connection(sock=found.socket))
    serving = asyncio.create_task(peer.serve(None))
    for request in (Join("wröng", 80), Typed([Message("1", PLACE, Person("local", "me"), "ping1x", 0)])):
        with pytest.raises(Refused, match="did not let"):
            await peer.call(request)
    serving.cancel()


async def test_a_second_terminal_joins_one_that_is_the_bot(bot, screen, cli):
    bot.configure(channels=())
    first = screen("chat")
    await first.shows("❯")
    assert (await cli("chat", input="ping1x\n")).strip() == "pong1x"
    await first.answer("pong1x", "/quit")
    assert await first.ends() == 0


async def test_run_ends_when_its_window_closes(bot):
    bot.configure()
    window, theirs = pty.openpty()
    process = bot.launch("run", stdin=theirs)
    await until(lambda: bot.telegram.polls)
    os.close(window), os.close(theirs)
    process.send_signal(signal.SIGHUP)
    assert await asyncio.to_thread(process.wait, PATIENCE_S) == 0


async def test_it_joins_a_node_of_a_cluster(bot, cli, postgres):
    await Cluster(bot, postgres.new_database()).start()
    await until(lambda: len(list((bot.data / "terminal").glob("*.key"))) == 3)
    assert (await cli("chat", input="ping1x\n")).strip() == "pong1x" and not (bot.data / "chat.log").exists()
