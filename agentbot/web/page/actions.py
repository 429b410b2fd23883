"""What the page's buttons do. Each runs in one write, and may raise OperatorError."""

from collections.abc import Callable

from loguru import logger

from agentbot.core.errors import OperatorError
from agentbot.core.ids import Account
from agentbot.dispatch import control, hooks, page_access
from agentbot.store import names, questions, schedules
from agentbot.web.page import doctor
from agentbot.web.page.visit import Visit


def _stop(visit: Visit) -> None:
    control.stop(visit.tx, visit.number("id"), visit.viewer.name, visit.text("job"), visit.text("turn"))


def _decide(visit: Visit) -> None:
    question = questions.by_token(visit.tx, visit.text("token"))
    if not (question and question.for_owner):
        raise OperatorError("that request is no longer open")
    control.decide(visit.tx, question, visit.text("answer"), visit.viewer.name)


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
    logger.info("{} opened the private chat of {} on the page", visit.viewer.account, names.chat(visit.tx, id))


def _pause_hook(visit: Visit) -> None:
    if visit.text("name") not in visit.settings.hooks:
        raise OperatorError("the config has no such hook")
    hooks.set_paused(visit.tx, visit.text("name"), bool(visit.number("paused")))


ACTIONS: dict[str, Callable[[Visit], object]] = {
    "stop": _stop,
    "decide": _decide,
    "open": _open,
    "pause-schedule": lambda visit: control.pause_schedule(visit.tx, visit.number("id"), bool(visit.number("paused"))),
    "remove-schedule": lambda visit: schedules.remove(visit.tx, visit.number("id")),
    "pause-hook": _pause_hook,
    "allow": lambda visit: control.allow(visit.tx, visit.settings, _account(visit)),
    "revoke": lambda visit: control.revoke(visit.tx, visit.settings, _account(visit)),
    "doctor": lambda visit: doctor.claim(visit.tx),
}
