"""A chat in the terminal: lasting messages scroll above a live status and a prompt that is always open."""

import asyncio
import contextlib
import getpass
import itertools
import re
import shutil
import sys
import threading
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TextIO

import platformdirs
from prompt_toolkit import PromptSession
from prompt_toolkit.application import run_in_terminal
from prompt_toolkit.application.current import set_app
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output
from rich.console import Console
from rich.text import Text

from channels import faults
from channels.base import Refused, Sink
from channels.listening import offer
from channels.markup.document import units
from channels.messages import (
    Button,
    Message,
    Part,
    Person,
    Press,
    Span,
    Update,
    parse_command,
)
from channels.terminal.base import PLACE, TerminalBase
from channels.terminal.platform import LOCAL
from channels.terminal.render import HARMLESS, key_line, render
from channels.terminal.wire import Delete, Edit, Request, Send, SendFile

_HINT = "/ for commands · Alt-Enter new line · Ctrl-C stop · Ctrl-D quit"
_BUTTON_KEY = re.compile(r"/[\w-]+-\d+")


class Closed(Refused):
    """The window, or the pipe."""


class _Keyboard(Vt100Input):
    """Stays raw while an answer is printed. Otherwise a Ctrl-C at that moment would end the program, not the work."""

    def cooked_mode(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()


class TerminalChannel(TerminalBase):
    """A button is pressed by typing its key, such as /approve-3. A number is never used twice, so a key that is
    typed late, or recalled from history, cannot answer a newer question."""

    hearing = False

    def __init__(
        self, input: TextIO | None = None, output: TextIO | None = None, downloads: Path | None = None
    ) -> None:
        self._input, self._output, self._downloads = input, output or sys.stdout, downloads
        self.is_typed_in = (input or sys.stdin).isatty()
        self.ended = asyncio.Event()  # the input has
        self._interactive = self.is_typed_in and self._output.isatty()
        self._console = Console(file=self._output, highlight=False)
        self.columns = shutil.get_terminal_size().columns
        self._person = Person(LOCAL, _login_name())
        self._typed: asyncio.Queue[str | None] = asyncio.Queue()  # None ends the input
        self.unstored: list[Update] = []
        self._reader: threading.Thread | None = None
        self._session: PromptSession[str] | None = None
        self._printing = asyncio.Lock()
        self._live: dict[str, str] = {}
        self._lasting: dict[str, int] = {}  # the hash of what was printed
        self._keys: dict[str, dict[str, Button]] = {}  # by message, then by what to type
        self._numbers = itertools.count(1)

    async def listen(self, sink: Sink, commands: Mapping[str, str]) -> None:
        """Returns on Ctrl-D, /quit or the end of the input. Sends still print afterwards."""
        prompt = None
        if self._interactive:
            self._session = await asyncio.to_thread(self._new_session, commands)
            prompt = asyncio.create_task(self._session.prompt_async(handle_sigint=False, set_exception_handler=False))
            prompt.add_done_callback(lambda done: None if done.cancelled() else self._typed.put_nowait(None))
        elif not self._reader:  # a daemon thread, since a read cannot be cancelled
            self._reader = threading.Thread(target=self._read_lines, args=[asyncio.get_running_loop()], daemon=True)
            self._reader.start()
        self.hearing = True
        try:
            await self._feed(sink, commands)
        finally:
            self.hearing = False
            if prompt:
                prompt.cancel()
                await asyncio.wait([prompt])  # it gives the terminal back
                if not prompt.cancelled() and not isinstance(prompt.exception(), EOFError):
                    prompt.result()

    async def close(self) -> None:
        for message_id in list(self._live):
            await self.delete(PLACE.chat, message_id)

    async def send(
        self, chat: str, part: Part, buttons: Sequence[Button] = (), *, nonce: str = "", silent: bool = False
    ) -> str:
        message_id = nonce or uuid.uuid4().hex
        await self._show(message_id, part, buttons, live=silent)
        return message_id

    async def edit(self, chat: str, message_id: str, part: Part, buttons: Sequence[Button] = ()) -> None:
        """A status that loses a button is over, and is printed. Printed text cannot change, so it prints again."""
        if message_id not in self._live and message_id not in self._lasting:
            raise Refused("that message is not on this terminal")
        keeps_buttons = len(buttons) >= max(len(self._keys.get(message_id, ())), 1)
        await self._show(message_id, part, buttons, live=message_id in self._live and keeps_buttons)

    async def delete(self, chat: str, message_id: str) -> None:
        for table in (self._live, self._lasting, self._keys):
            table.pop(message_id, None)
        self._redraw()

    async def send_file(self, chat: str, name: str, data: bytes, *, nonce: str = "") -> None:
        try:
            path = await asyncio.to_thread(self._save, name, data)
        except OSError as error:
            raise Refused(f"cannot save the file: {error}") from error
        text = f"Saved {path}"
        await self._print(Part(text, (Span("pre", 0, units(text.translate(HARMLESS))),)))

    async def show(self, request: Request, data: bytes) -> None:
        match request:
            case Send():
                await self._show(request.message_id, request.part, request.buttons, live=request.silent)
            case Edit():
                await self.edit(PLACE.chat, request.message_id, request.part, request.buttons)
            case Delete():
                await self.delete(PLACE.chat, request.message_id)
            case SendFile():
                await self.send_file(PLACE.chat, request.name, data)

    def _read_lines(self, loop: asyncio.AbstractEventLoop) -> None:
        # Not through sys.stdin: Python aborts at exit if a thread still holds its lock.
        lines = self._input or open(0, encoding="utf-8-sig", errors="replace", closefd=False)  # noqa: SIM115
        with contextlib.suppress(RuntimeError):  # the loop has closed
            try:
                for line in lines:
                    loop.call_soon_threadsafe(self._typed.put_nowait, line.rstrip("\r\n"))
            finally:
                loop.call_soon_threadsafe(self._typed.put_nowait, None)

    async def _understand(self, line: str, commands: Mapping[str, str]) -> Update | None:
        word, command = line.strip().lower(), parse_command(line, self.name) or ""
        if not word:
            return None
        if self._interactive:
            await self._print(Part(f"❯ {line}", (Span("bold", 0, 2 + units(line.translate(HARMLESS))),)))
        for message_id, keys in self._keys.items():
            if word in keys:
                return Press(uuid.uuid4().hex, PLACE, self._person, keys[word].data, message_id)
        waiting = [key for keys in self._keys.values() for key in keys]
        if _BUTTON_KEY.fullmatch(word) or (command not in commands and any(k.startswith(f"{word}-") for k in waiting)):
            await self._print(
                Part(f"No such button. Type one of: {'  '.join(waiting)}" if waiting else "No such button.")
            )
            return None
        return Message(uuid.uuid4().hex, PLACE, self._person, line, time.time(), command=command)

    async def _feed(self, sink: Sink, commands: Mapping[str, str]) -> None:
        """It reads on while lines cannot be stored, since the next may be /stop."""
        ended = False
        while self.unstored or not ended:
            if self.unstored and await offer(sink, self.unstored, None, patience=60):
                self.unstored = []
            while not ended and not (self.unstored and self._typed.empty()):
                line = await self._typed.get()
                if line is None or line.strip().lower() == "/quit":
                    ended = True
                    self.ended.set()
                elif update := await self._understand(line, commands):
                    self.unstored.append(update)

    async def _show(self, message_id: str, part: Part, buttons: Sequence[Button], *, live: bool) -> None:
        old = self._keys.pop(message_id, {})
        keys = old if list(old.values()) == list(buttons) else self._new_keys(buttons)
        if keys:
            self._keys[message_id] = keys
        if live:
            self._live[message_id] = part.text[-2000:].translate(HARMLESS)
        else:
            self._live.pop(message_id, None)
            if self._lasting.get(message_id) != hash(part) or (keys and keys is not old):
                await self._print(part, keys)
                self._lasting[message_id] = hash(part)
        self._redraw()

    def _new_keys(self, buttons: Sequence[Button]) -> dict[str, Button]:
        names = ["-".join(re.findall(r"\w+", button.label.lower())) or "press" for button in buttons]
        shared = next(self._numbers) if names and len(set(names)) == len(names) else 0
        return {f"/{name}-{shared or next(self._numbers)}": button for name, button in zip(names, buttons, strict=True)}

    async def _print(self, part: Part, keys: Iterable[str] = ()) -> None:
        def write() -> None:
            self._output.write(text)
            self._output.flush()

        async with self._printing:
            try:
                text = await asyncio.to_thread(render, self._console, part, keys)
                if self._session and self._session.app.is_running:
                    with set_app(self._session.app):
                        writing = run_in_terminal(write, in_executor=True)
                    await asyncio.shield(writing)
                else:
                    await asyncio.to_thread(write)
            except (OSError, UnicodeError) as error:
                kind = Closed if isinstance(error, OSError) else Refused
                raise kind(f"cannot write to the terminal: {error}") from error
            except Exception as error:
                raise faults.report("write to the terminal", error) from None

    def _redraw(self) -> None:
        if self._session:
            self._session.app.invalidate()

    def _new_session(self, commands: Mapping[str, str]) -> PromptSession[str]:
        menu = {f"/{name}": about for name, about in commands.items()} | {"/quit": "Leave"}
        bindings = KeyBindings()

        @bindings.add("c-c")
        def stop(event: KeyPressEvent) -> None:
            event.current_buffer.reset(append_to_history=True)
            self._typed.put_nowait("/stop")

        @bindings.add("escape", "enter")
        def new_line(event: KeyPressEvent) -> None:
            event.current_buffer.insert_text("\n")

        def accept(buffer: Buffer) -> bool:  # unlike the stock handler, it leaves the prompt running
            self._typed.put_nowait(buffer.text)
            return False

        def words() -> list[str]:
            return [*itertools.chain(*self._keys.values()), *menu] if session.default_buffer.text[:1] == "/" else []

        session: PromptSession[str] = PromptSession(
            self._prompt,
            completer=WordCompleter(words, ignore_case=True, meta_dict=menu, sentence=True),
            key_bindings=bindings,
            placeholder=[("ansibrightblack", _HINT)],
            reserve_space_for_menu=5,
            erase_when_done=True,
            input=_Keyboard(self._input or sys.stdin),
            output=create_output(self._output),
        )
        session.default_buffer.accept_handler = accept
        session.app.min_redraw_interval = 0.03
        return session

    def _prompt(self) -> StyleAndTextTuples:
        """The end of the live status and every key that can be typed, then the prompt sign."""
        assert self._session
        rows, columns = self._session.output.get_size()
        status = list(Text("\n".join(self._live.values())).wrap(self._console, columns - 1)) if self._live else []
        shown: StyleAndTextTuples = [("ansibrightblack", f"{line.plain}\n") for line in status[-(rows // 2) :]]
        shown += [("ansiyellow", key_line(keys) + "\n") for keys in list(self._keys.values())[-3:]]
        return [*shown, ("bold", "❯ ")]

    def _save(self, name: str, data: bytes) -> Path:
        folder = self._downloads or platformdirs.user_downloads_path() / "agentbot"
        folder.mkdir(parents=True, exist_ok=True)
        wanted = Path(re.sub(r"[^\w .+()-]", "_", Path(name).name).lstrip(". ") or "file")
        path, copies = folder / wanted, itertools.count(2)
        while True:
            with contextlib.suppress(FileExistsError), path.open("xb") as file:
                file.write(data)
                return path
            path = folder / f"{wanted.stem}-{next(copies)}{wanted.suffix}"


def _login_name() -> str:
    try:
        return getpass.getuser()
    except KeyError, OSError:  # a container's user may have no name
        return "you"
