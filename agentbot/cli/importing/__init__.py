"""`agentbot import`. A reader for each peer makes a `Source` of its home, and the rest makes a `Plan` of that."""

from pathlib import Path

import click

from agentbot.cli.data import print_safely, query
from agentbot.cli.importing import files, hermes, nanobot, openclaw, people, schedules, servers, skills
from agentbot.cli.importing.plan import Plan
from agentbot.cli.importing.source import Source, Unusable
from agentbot.config.settings import Settings
from agentbot.core.errors import OperatorError
from agentbot.core.text import redact
from agentbot.store import awaited
from agentbot.store.database import Tx

_PEERS = (openclaw, nanobot, hermes)


def run(settings: Settings, config: Path, folder: Path, owners: list[str], yes: bool) -> None:
    source = _read(folder.resolve())
    if source.servers and config.resolve().parent == source.home:
        raise OperatorError(f"the config would be written into {source.home}; run this from another folder")
    plan = Plan(settings, left=source.left)

    def look(tx: Tx) -> None:
        people.plan_people(tx, plan, source, owners)
        files.plan_persona(plan, source)
        skills.plan_skills(plan, source)
        servers.plan_servers(plan, source, config)
        schedules.plan_schedules(tx, plan, source)
        files.plan_memory(tx, plan, source)  # last, or each schedule would store the waiting notes anew

    query(settings, look)
    print_safely(f"{source.home} is {source.kind}.")
    _section("To bring over", [step.text for step in plan.steps])
    _section("Here already", plan.present)
    _section("Left behind", plan.left)
    if not plan.steps:
        print_safely("\nThere is nothing to do.")
    elif not (yes or click.confirm("\nGo ahead?")):
        print_safely("Nothing was changed.")
    elif failures := _carry_out(plan):
        _section("Failed", failures)
        raise OperatorError("the rest was brought over; mend the cause, and run this again")
    else:
        print_safely(
            "\nDone. Stop the other bot, or its schedules will run twice. Then start agentbot, or send it /reload."
        )


def _read(folder: Path) -> Source:
    try:
        for peer in _PEERS:
            if peer.is_home(folder):
                source: Source = peer.read(folder)
                return source
        if {path.name.lower() for path in folder.iterdir()} & files.WORKSPACE_NAMES:
            return Source("a workspace folder with no config", folder, folder, [folder / "skills"])
        inner = [path for name in (".openclaw", ".hermes", ".nanobot") if (path := folder / name).is_dir()]
    except OSError as error:
        raise OperatorError(f"cannot read {error.filename}: {error.strerror}") from None
    hint = f"try {inner[0]}" if inner else "name a folder such as ~/.openclaw, ~/.hermes or ~/.nanobot"
    raise OperatorError(f"{folder} is not the home of OpenClaw, Hermes or nanobot; {hint}")


def _carry_out(plan: Plan) -> list[str]:
    """Returns what failed. The database changes in one step, after the files that it refers to."""
    failures, writes = [], []
    for step in plan.steps:
        try:
            if step.on_disk:
                step.on_disk()
            writes += [step.in_store] if step.in_store else []
        except Unusable as why:
            failures.append(f"{step.text}: {why}")
        except OSError as error:
            failures.append(f"{step.text}: {error.strerror} ({error.filename})")
    query(plan.settings, lambda tx: [write(tx) for write in writes], writes=True)
    while query(plan.settings, awaited.settle, writes=True):  # a running bot writes in between
        pass
    return failures


def _section(title: str, lines: list[str]) -> None:
    if lines:
        print_safely(
            "\n".join([f"\n{title}:", *(f"  {' '.join(redact(line).split())}" for line in dict.fromkeys(lines))])
        )
