"""The commands that work on what is stored."""

import asyncio
import functools
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from pathlib import Path

import click

from agentbot.agent.chat import workspace_folder
from agentbot.config.settings import Settings
from agentbot.core.errors import OperatorError
from agentbot.core.ids import Account, parse_chat_name
from agentbot.dispatch import control, spending, timeline
from agentbot.dispatch.timeline import Activity
from agentbot.sandbox.process import attach
from agentbot.store import audit, backup, history_files, names, personal_data
from agentbot.store.database import Tx
from agentbot.store.opening import open_database, sole_use
from agentbot.store.transcript import Line
from channels.markup import fence

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def query[T](settings: Settings, step: Callable[[Tx], T], writes: bool = False, locked: bool = False) -> T:
    def audited(tx: Tx) -> T:
        result = step(tx)
        audit.defer(tx)
        return result

    async def main() -> T:
        async with open_database(settings, beside_daemon=not locked) as db:
            return await (db.write(audited) if writes else db.read(step))

    return asyncio.run(main())


def print_safely(text: str) -> None:
    """Other people's words must not drive the terminal."""
    click.echo(_CONTROLS.sub("\ufffd", text.replace("\r\n", "\n")))


async def stop_commands(folders: Iterable[Path]) -> None:
    running = [process for folder in folders if (process := await attach(folder))]
    for process in running:
        process.stop()
    await asyncio.gather(*(process.wait() for process in running))


def list_people(settings: Settings) -> None:
    everyone = query(settings, lambda tx: control.roster(tx, settings))
    lines = [f"{account:28} {standing:22} {name}".rstrip() for account, name, standing in everyone]
    print_safely("\n".join(lines) or "Nobody yet. Start the bot, and send it the pairing code that it shows.")


def decide(settings: Settings, named: str, admit: bool) -> None:
    try:
        account = Account.parse(named)
    except ValueError as why:
        raise OperatorError(str(why)) from None
    change = control.allow if admit else control.revoke
    print_safely(query(settings, lambda tx: change(tx, settings, account, audit.OPERATOR), writes=True))


def back_up(settings: Settings, file: Path) -> None:
    if not (file.suffix or file.exists()):
        raise OperatorError(f"there is no folder {file}; make it, or name a file that ends in .tar.gz")
    if file.is_dir():
        file /= f"agentbot-{datetime.now():%Y%m%d-%H%M%S}.tar.gz"
    unreadable = backup.write(settings, file)
    click.echo(f"Wrote {file} ({file.stat().st_size / 1e6:.1f} MB). The config and .env are not in it.")
    if settings.database_url:
        click.echo('Nor is PostgreSQL. Add it with: pg_dump --format=custom --file=agentbot.dump "$DATABASE_URL"')
    if unreadable:
        raise OperatorError(
            f"{len(unreadable)} unreadable file(s) were left out, such as {unreadable[0]!r}; check the modes"
        )


def restore(settings: Settings, file: Path, replace: bool) -> None:
    with sole_use(settings.data_dir):
        aside, has_database = backup.restore(settings, file, replace)
        if aside:  # no daemon would ever find these again
            asyncio.run(stop_commands(list(aside.glob("jobs/*/*"))))
    click.echo(f"Restored to {settings.data_dir}." + (f" What was there is now in {aside}." if aside else ""))
    if not has_database:
        click.echo('Its database was PostgreSQL. Add that with: pg_restore --dbname="$DATABASE_URL" agentbot.dump')
    elif settings.database_url:
        click.echo("Its database is SQLite. `agentbot migrate` copies that into PostgreSQL.")


def export(settings: Settings, id: int | None, with_tools: bool) -> None:
    if id is None:
        rows = [
            f"{c.id:>6}  {c.chat.name:30} {c.messages:>8}  {_stamp(settings, c.last_at):22} {c.chat.id}"
            for c in query(settings, control.list_conversations)
        ]
        print_safely(
            "\n".join([f"number  {'chat':30} messages  {'last':22} id", *rows]) if rows else "No conversations yet."
        )
        return
    if not (chat := query(settings, names.chats).get(id)):
        raise OperatorError(f"there is no conversation {id}; `agentbot export` lists their numbers")
    print_safely(f"# {_literal(chat.name)}")
    asyncio.run(_print_conversation(settings, id, with_tools))


async def _print_conversation(settings: Settings, id: int, with_tools: bool) -> None:
    last = None
    async with open_database(settings, beside_daemon=True) as db:
        while items := await db.read(timeline.following, id, last, with_tools):
            if paragraphs := [paragraph for item in items for paragraph in _paragraphs(settings, item)]:
                print_safely("\n" + "\n\n".join(paragraphs))
            last = items[-1]


def _paragraphs(settings: Settings, item: Line | Activity) -> Iterator[str]:
    if isinstance(item, Line):
        yield f"## {_literal(item.speaker)}, {_stamp(settings, item.at)}\n\n{_quote(item.text)}"
        return
    step, job = item.step, item.job
    who = f"{_literal(job.kind_in_words)} “{_literal(job.title)}”: " if job else ""
    if item.words:
        yield f"### {who}{_stamp(settings, step.at)}\n\n{_quote(item.words)}"
    for call in item.calls:
        yield f"### {who}{_literal(call.tool)}, {_stamp(settings, step.at)}\n\n{fence(call.arguments)}"
        if call.result is not None:
            yield f"{'Failed' if call.failed else 'Result'}:\n\n{fence(call.result)}"
    if usage := item.usage:
        cost = spending.dollars(usage.sum.usd, usage.sum.unpriced_tokens)
        yield f"*{who}the turn cost {cost}, with {_literal(usage.model)}.*"


@functools.lru_cache
def _literal(name: str) -> str:
    return re.sub(r"([\\`*_\[\]<>#&])", r"\\\1", " ".join(name.split()))


def _quote(text: str) -> str:
    """An unclosed fence then ends with its message, and no line can pass for the next speaker."""
    return "\n".join(f"> {row}".rstrip() for row in text.splitlines())


def _stamp(settings: Settings, at: float | None) -> str:
    return f"{datetime.fromtimestamp(at, settings.zone):%Y-%m-%d %H:%M %Z}" if at else ""


def forget(settings: Settings, name: str, sure: bool) -> None:
    try:
        name = parse_chat_name(name)
    except ValueError:
        raise OperatorError(f"{name!r} names nobody; `agentbot export` shows the ids") from None
    with sole_use(settings.data_dir):
        stored = query(settings, lambda tx: personal_data.of(tx, name), locked=True)
        workspaces = [workspace_folder(settings, name) for name in stored.names]
        if not (stored.conversations or stored.traces or any(folder.exists() for folder in workspaces)):
            raise OperatorError(
                f"nothing is stored of {name}; `agentbot people list` and `agentbot export` show the ids"
            )
        what = f"{len(stored.conversations)} conversation(s), the files and the memory of {' and '.join(stored.names)}"
        if not sure:
            click.confirm(f"Delete {what} for good?", abort=True)
        jobs = [settings.data_dir / "jobs" / str(id) for id in stored.conversations]
        asyncio.run(stop_commands([job for folder in jobs for job in folder.glob("*")]))
        records = [history_files.folder_of(settings.data_dir, id) for id in stored.conversations]
        for folder in (*workspaces, *jobs, *records):  # files first, so that a second try still finds what is left
            backup.remove_tree(folder)
        needed = query(settings, lambda tx: personal_data.erase(tx, stored), writes=True, locked=True)
        for file in settings.data_dir.glob("spool/*"):
            if file.name not in needed:
                file.unlink()
    click.echo(f"Deleted {what}. Backups still hold them, and so may the history and memory of groups they spoke in.")


def migrate(settings: Settings) -> None:
    from agentbot.store.transfer import to_postgres

    click.echo(f"Copied {asyncio.run(to_postgres(settings))} rows. The SQLite file is kept as agentbot.db.moved.")
