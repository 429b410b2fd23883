"""Schedules, hooks and people."""

from agentbot.dispatch import control
from agentbot.store import conversations, names, posts, schedules
from agentbot.store.schedules import Schedule
from agentbot.web.page.visit import Screen, Visit

_PER_PAGE = 50
_ORDER = ("asked", "owner", "allowed", "denied")


def schedules_and_hooks(visit: Visit) -> Screen:
    tx, skip = visit.tx, visit.number("skip", 0)
    listed = schedules.page(tx, _PER_PAGE + 1, skip)
    chats, called = names.chats(tx, {each.conversation for each in listed}), names.everyone(tx)

    def whose(each: Schedule) -> str:
        return names.for_whom_in(chats.get(each.conversation), each.account, called.get(each.account, each.account))

    hooks = [(name, hook, _chat_name(visit, hook.chat)) for name, hook in visit.settings.hooks.items()]
    return Screen(
        "schedules",
        schedules=[(each, whose(each)) for each in listed[:_PER_PAGE]],
        next_skip=skip + _PER_PAGE if len(listed) > _PER_PAGE else None,
        hooks=hooks,
        paused={name for name in visit.settings.hooks if posts.is_paused(tx, name)},
    )


def _chat_name(visit: Visit, written: str) -> str:
    found = conversations.named(visit.tx, written)
    return names.chat(visit.tx, found) if found else written


def people(visit: Visit) -> Screen:
    everyone, skip = control.roster(visit.tx, visit.settings), visit.number("skip", 0)
    by_account = {each.account: each for each in everyone}  # the config comes last, and wins
    ordered = sorted(by_account.values(), key=lambda each: _ORDER.index(each.standing.partition(",")[0]))
    next_skip = skip + _PER_PAGE if len(ordered) > skip + _PER_PAGE else None
    return Screen("people", people=ordered[skip : skip + _PER_PAGE], next_skip=next_skip)
