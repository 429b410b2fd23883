"""The commands that work on what is stored."""

import asyncio
import re
from collections.abc import Callable, Iterable
from datetime import datetime
from pathlib import Path
from typing import TypeVar

import click

from agentbot.chat import workspace_folder
from agentbot.config.settings import Settings
from agentbot.dispatch import access
from agentbot.errors import Fault
from agentbot.sandbox.process import attach
from agentbot.store import backup, holdings, transcript
from agentbot.store.database import Tx
from agentbot.store.opening import open_database, sole_use

T = TypeVar("T")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _query(settings: Settings, query: Callable[[Tx], T], writes: bool = False) -> T:
    async def main() -> T:
        async with open_database(settings) as db:
            return await (db.write if writes else db.read)(query)

    return asyncio.run(main())


def _print(text: str) -> None:
    """Other people's words must not drive the terminal."""
    click.echo(_CONTROLS.sub("\ufffd", text.replace("\r\n", "\n")))


async def stop_commands(folders: Iterable[Path]) -> None:
    running = [process for folder in folders if (process := await attach(folder))]
    for process in running:
        process.stop()
    await asyncio.gather(*(process.wait() for process in running))


def list_people(settings: Settings) -> None:
    everyone = _query(settings, lambda tx: access.roster(tx, settings))
    lines = [f"{account:28} {standing:22} {name}".rstrip() for account, name, standing in everyone]
    _print("\n".join(lines) or "Nobody yet. Start the bot, and send it the pairing code that it shows.")


def decide(settings: Settings, account: str, admit: bool) -> None:
    _print(_query(settings, lambda tx: access.decide(tx, settings, account.strip().lower(), admit), writes=True))


def back_up(settings: Settings, file: Path) -> None:
    if not (file.suffix or file.exists()):
        raise Fault(f"there is no folder {file}; make it, or name a file that ends in .tar.gz")
    if file.is_dir():
        file /= f"agentbot-{datetime.now():%Y%m%d-%H%M%S}.tar.gz"
    unreadable = backup.write(settings, file)
    click.echo(f"Wrote {file} ({file.stat().st_size / 1e6:.1f} MB). The config and .env are not in it.")
    if settings.database_url:
        click.echo('Nor is PostgreSQL. Add it with: pg_dump --format=custom --file=agentbot.dump "$DATABASE_URL"')
    if unreadable:
        raise Fault(f"{len(unreadable)} unreadable file(s) were left out, such as {unreadable[0]!r}; check the modes")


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


def export(settings: Settings, id: int | None) -> None:
    listed = _query(settings, holdings.conversations)
    if id is None:
        rows = [f"{id:>6}  {name:36} {count:>8}  {_stamp(settings, at)}" for id, (name, count, at) in listed.items()]
        _print("\n".join([f"number  {'chat':36} messages  last", *rows]) if rows else "No conversations yet.")
        return
    if id not in listed:
        raise Fault(f"there is no conversation {id}; `agentbot export` lists their numbers")
    _print(f"# {listed[id][0]}")
    for line in _query(settings, lambda tx: transcript.read(tx, id)):
        name = re.sub(r"([\\`*_\[\]<>#&])", r"\\\1", " ".join(line.speaker.split()))
        # As a quote, an unclosed fence ends with its message, and no line can pass for the next speaker.
        _print(f"\n## {name}, {_stamp(settings, line.at)}\n")
        _print("\n".join(f"> {row}".rstrip() for row in line.text.splitlines()))


def _stamp(settings: Settings, at: float | None) -> str:
    return f"{datetime.fromtimestamp(at, settings.zone):%Y-%m-%d %H:%M %Z}" if at else ""


def forget(settings: Settings, name: str, sure: bool) -> None:
    if not re.fullmatch(r"(telegram|discord):-?[0-9]+|terminal:local", name := name.strip().lower()):
        raise Fault(f"{name!r} names nobody; write telegram:<id>, discord:<id> or terminal:local")
    with sole_use(settings.data_dir):
        held = _query(settings, lambda tx: holdings.of(tx, name))
        workspaces = [workspace_folder(settings, name) for name in held.names]
        if not (held.conversations or held.traces or any(folder.exists() for folder in workspaces)):
            raise Fault(f"nothing is stored of {name}; `agentbot people list` and `agentbot export` show the names")
        what = f"{len(held.conversations)} conversation(s), the files and the memory of {' and '.join(held.names)}"
        if not sure:
            click.confirm(f"Delete {what} for good?", abort=True)
        jobs = [settings.data_dir / "jobs" / str(id) for id in held.conversations]
        asyncio.run(stop_commands([job for folder in jobs for job in folder.glob("*")]))
        for folder in (*workspaces, *jobs):  # files first, so that a second try still finds what is left
            backup.remove_tree(folder)
        needed = _query(settings, lambda tx: holdings.erase(tx, held), writes=True)
        for file in settings.data_dir.glob("spool/*"):
            if file.name not in needed:
                file.unlink()
    click.echo(f"Deleted {what}. Backups still hold them, and so may the history and memory of groups they spoke in.")


def migrate(settings: Settings) -> None:
    from agentbot.store.transfer import to_postgres

    click.echo(f"Copied {asyncio.run(to_postgres(settings))} rows. The SQLite file is kept as agentbot.db.moved.")
