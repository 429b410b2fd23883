"""Who owns the bot, and who is allowed. They go into the database, as if paired and let in, and not into the config."""

import contextlib

from agentbot.agent.chat import owner_of
from agentbot.cli.importing.plan import NO_OWNER, Plan, Step
from agentbot.cli.importing.source import Named, Source, Unusable
from agentbot.core.errors import OperatorError
from agentbot.core.ids import Account
from agentbot.dispatch import access
from agentbot.store import audit, people
from agentbot.store.database import Tx
from channels.registry import setups


def plan_people(tx: Tx, plan: Plan, source: Source, named_owners: list[str]) -> None:
    accounts: list[Account] = []
    for person in source.people:
        try:
            accounts.append(account_of(person))
        except Unusable as why:
            plan.left.append(f"person {person.platform}:{person.id}: {why}")
    accounts = list(dict.fromkeys(accounts))
    _find_owners(tx, plan, source, accounts, named_owners)
    for account in (each for each in accounts if each not in plan.owners):
        if account in plan.admitted:
            plan.present.append(f"person {account}")
        elif people.standing(tx, account) == "denied":
            plan.left.append(f"person {account}: they were shut out here; `agentbot people allow` undoes that")
        elif not any(owner.platform == account.platform for owner in plan.owners):  # once allowed, nobody can pair
            plan.left.append(f"person {account}: {NO_OWNER.replace('telegram', account.platform)}")
        else:
            _admit(plan, account, "allowed", f"person {account}: allowed")


def account_of(person: Named) -> Account:
    if person.platform not in setups():
        raise Unusable(f"agentbot does not serve {person.platform}")
    if person.id == "*":
        raise Unusable("it admits everybody; open single chats under `chats` in the config")
    try:
        return Account.parse(f"{person.platform}:{person.id}")
    except ValueError:
        raise Unusable("that is a name and not an id; when they write, the owner gets a button to allow them") from None


def _find_owners(tx: Tx, plan: Plan, source: Source, accounts: list[Account], named: list[str]) -> None:
    """The order of a peer's list means nothing, so of several people none is guessed to be the owner."""
    try:
        chosen = [Account.parse(each) for each in named]
    except ValueError as why:
        raise OperatorError(f"--owner: {why}") from None
    hinted = []
    for person in source.owners:
        with contextlib.suppress(Unusable):
            hinted += [account] if (account := account_of(person)) in accounts else []
    used = [account.platform for account in accounts]
    order = sorted(setups(), key=lambda name: (name not in plan.settings.platforms, name not in used))
    for platform in dict.fromkeys([*(account.platform for account in chosen), *order]):
        plan.admitted |= {Account.of(platform, id) for id in access.admitted(tx, plan.settings, platform)}
        given, hints, known = ([a for a in some if a.platform == platform] for some in (chosen, hinted, accounts))
        if owner := owner_of(tx, plan.settings, platform):
            if given and given != [owner]:
                raise OperatorError(f"--owner: the owner on {platform} is {owner} already")
            plan.owners.append(owner)
        elif len(likely := given or hints or known) == 1 and (given or people.standing(tx, likely[0]) != "denied"):
            plan.owners.append(likely[0])
            _admit(plan, likely[0], "owner", f"person {likely[0]}: the owner on {platform}")


def _admit(plan: Plan, account: Account, standing: people.Standing, text: str) -> None:
    def store(tx: Tx) -> None:
        people.put(tx, account, standing)
        audit.record(tx, audit.OPERATOR, f"imported {account} as {standing}")

    plan.admitted.add(account)
    plan.steps.append(Step(text, in_store=store))
