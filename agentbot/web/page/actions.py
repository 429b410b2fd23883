"""What the page's buttons do. Each runs in one write, and may raise OperatorError."""

from collections.abc import Callable

from agentbot.core.errors import OperatorError
from agentbot.core.ids import Account
from agentbot.dispatch import control, hooks, page_access
from agentbot.store import audit, names, questions, schedules
from agentbot.web.page import doctor
from agentbot.web.page.visit import Visit


def _stop(visit: Visit) -> None:
    control.stop(visit.tx, visit.number("id"), visit.viewer.name, visit.text("job"), visit.text("turn"))
    audit.record(visit.tx, visit.actor, f"stopped work in conversation {visit.number('id')}")


def _decide(visit: Visit) -> None:
    question = questions.by_token(visit.tx, visit.text("token"))
    if not (question and question.for_owner):
        raise OperatorError("that request is no longer open")
    control.decide(visit.tx, question, visit.text("answer"), visit.actor)


def _account(visit: Visit) -> Account:
    try:
        account = Account.parse(visit.text("account"))
    except ValueError as why:
        raise OperatorError(str(why)) from None
    if account == visit.viewer.account:
        raise OperatorError("that is you; `agentbot people` on the host can change that")
    return account


def _open(visit: Visit) -> None:
    page_access.open_chat(visit.tx, visit.session, id := visit.number("id"))
    audit.record(visit.tx, visit.actor, f"opened the private chat of {names.chat(visit.tx, id)}")


def _pause_schedule(visit: Visit) -> None:
    control.pause_schedule(visit.tx, id := visit.number("id"), paused := bool(visit.number("paused")))
    audit.record(visit.tx, visit.actor, f"{'paused' if paused else 'resumed'} schedule {id}")


def _remove_schedule(visit: Visit) -> None:
    schedules.remove(visit.tx, id := visit.number("id"))
    audit.record(visit.tx, visit.actor, f"removed schedule {id}")


def _pause_hook(visit: Visit) -> None:
    if visit.text("name") not in visit.settings.hooks:
        raise OperatorError("the config has no such hook")
    hooks.set_paused(visit.tx, name := visit.text("name"), paused := bool(visit.number("paused")))
    audit.record(visit.tx, visit.actor, f"{'paused' if paused else 'resumed'} hook {name}")


ACTIONS: dict[str, Callable[[Visit], object]] = {
    "stop": _stop,
    "decide": _decide,
    "open": _open,
    "pause-schedule": _pause_schedule,
    "remove-schedule": _remove_schedule,
    "pause-hook": _pause_hook,
    "allow": lambda visit: control.allow(visit.tx, visit.settings, _account(visit), visit.actor),
    "revoke": lambda visit: control.revoke(visit.tx, visit.settings, _account(visit), visit.actor),
    "doctor": lambda visit: doctor.claim(visit.tx),
}
