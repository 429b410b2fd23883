"""The conversations, and one's timeline. Somebody else's private chat shows no word until it is opened."""

import functools
from collections.abc import Callable

from aiohttp import web

from agentbot.core.ids import MAIN
from agentbot.core.text import shorten
from agentbot.dispatch import timeline
from agentbot.dispatch.timeline import Position
from agentbot.jobs import output
from agentbot.store import conversations, jobs, names, steps, transcript
from agentbot.store.database import Tx
from agentbot.store.transcript import NEWEST, Line, Query
from agentbot.web.page.now import read_output
from agentbot.web.page.visit import Screen, Visit

PER_PAGE = 50
_ITEMS, _CHARS = 60, 3000  # of a timeline, and of each call's arguments and result there
_OUTPUT_BYTES = 64_000
_SEARCH_TERMS = 8


def listing(visit: Visit) -> Screen:
    tx, words, skip = visit.tx, visit.text("q").strip()[:200], visit.number("skip", 0)
    chats, ids = names.chats(tx), transcript.by_recency(tx)
    readable = {id for id, chat in chats.items() if visit.viewer.may_read(id, chat)}
    wanted = transcript.fold(words).split()
    ids = [id for id in ids if id in chats and all(w in transcript.fold(" ".join(chats[id][:2])) for w in wanted)]
    terms = transcript.terms(words)[:_SEARCH_TERMS]
    found = _search(tx, list(readable), Query(terms, visit.number("before", NEWEST))) if terms else []
    return Screen(
        "conversations",
        words=words,
        rows=[(id, next(iter(transcript.latest(tx, id, NEWEST, 1)), None)) for id in ids[skip : skip + PER_PAGE]],
        next_skip=skip + PER_PAGE if len(ids) > skip + PER_PAGE else None,
        found=[(line, _excerpt(line.text, terms)) for line in found[:PER_PAGE]],
        next_before=found[PER_PAGE - 1].id if len(found) > PER_PAGE else None,
        chats=chats,
        readable=readable,
        busy=set(conversations.with_work(tx)),
    )


def _search(tx: Tx, ids: list[int], query: Query) -> list[Line]:
    """Finding all that start with a common word is slow, so that is left out if the word itself fills a page."""
    found = transcript.search_among(tx, ids, query._replace(whole_words=True), PER_PAGE + 1)
    return found if len(found) > PER_PAGE else transcript.search_among(tx, ids, query, PER_PAGE + 1)


def _excerpt(text: str, terms: list[str]) -> str:
    lead = max(transcript.fold(text[:20_000]).find(terms[0]) - 50, 0)
    start = lead and max(text.find(" ", lead, lead + 20), lead)  # at a word, if one begins soon
    return ("…" if start else "") + shorten(text[start:], 200)


def _in_chat(screen: Callable[[Visit, int], Screen]) -> Callable[[Visit], Screen]:
    @functools.wraps(screen)
    def guarded(visit: Visit) -> Screen:
        id = visit.number("id")
        if not (chat := names.chats(visit.tx, [id]).get(id)):
            raise web.HTTPNotFound(text="There is no such conversation. It may have been deleted.")
        shown = screen(visit, id) if visit.viewer.may_read(id, chat) else Screen("private")
        shown.values |= {"id": id, "chat": chat}
        return shown

    return guarded


def _stretch(visit: Visit, id: int, agent: str, until: Position | None = None) -> timeline.Stretch:
    until = until or Position(visit.number("line", NEWEST), visit.number("step", NEWEST))
    return timeline.read(visit.tx, id, agent, until, _ITEMS, _CHARS, skips=not (agent or visit.text("every")))


@_in_chat
def conversation(visit: Visit, id: int) -> Screen:
    if hit := visit.number("around", 0):  # a few lines more show how it went on
        stretch = _stretch(visit, id, MAIN, Position(transcript.after(visit.tx, id, hit, 6)))
        if stretch.earlier and stretch.earlier.line >= hit:  # so much was done meanwhile that it fell off
            stretch = _stretch(visit, id, MAIN, Position(hit, 0))
    else:
        stretch = _stretch(visit, id, MAIN)
    is_latest = not (hit or visit.text("line"))
    return Screen("conversation", stretch=stretch, is_latest=is_latest, busy=id in conversations.with_work(visit.tx))


@_in_chat
def step(visit: Visit, id: int) -> Screen:
    if not (found := steps.by_id(visit.tx, id, visit.number("step"))):
        raise web.HTTPNotFound(text="That step is no longer kept.")
    return Screen("step", activity=timeline.activity(visit.tx, id, found, NEWEST))


@_in_chat
def job(visit: Visit, id: int) -> Screen:
    found = jobs.by_uid(visit.tx, visit.text("job"))
    if not found or found.conversation != id:
        raise web.HTTPNotFound(text="That job is no longer kept.")
    if found.is_agent:
        return Screen("job", job=found, stretch=_stretch(visit, id, found.uid))
    page = read_output(visit, id, found.uid, _OUTPUT_BYTES)
    return Screen("job", job=found, output=output.plain(page.text).strip("\n"), left_out=page.start)
