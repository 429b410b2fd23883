"""Posts from outside the chat. They are stored, and one job at a time takes a batch of them to the chat.

While a source has posts, either a `PostsWaiting` entry or such a job is unfinished, unless it is paused.
"""

import time

from loguru import logger

from agentbot.agent import hook_posts
from agentbot.agent.background import AGENT_TOOLS
from agentbot.agent.chat import Chat, chat_names, chat_options, say
from agentbot.agent.runtime import Session
from agentbot.config.settings import Settings
from agentbot.core.ids import Account, Address
from agentbot.core.text import digest, head_and_tail, redact
from agentbot.core.triggers import HOOK_SOURCE, Origin, PostsWaiting
from agentbot.store import conversations, inbox, jobs, marks, posts
from agentbot.store.database import Tx
from agentbot.store.inbox import Entry
from agentbot.store.jobs import HOOK, NOBODY, Job
from channels.markup import escape
from channels.messages import Post

POST_CHARS = 24_000  # that are kept of one
PER_MINUTE, MOST_WAITING = 600, 2000
MOST_ECHOES = 3  # in a row
_REMEMBERED_S = 8 * 86400


class TooMany(Exception):
    pass


class Paused(Exception):
    pass


def add(tx: Tx, conversation: int, source: str, text: str, key: str = "") -> None:
    """A repeated key adds nothing. Raises TooMany or Paused."""
    if posts.is_paused(tx, source):
        raise Paused
    if key and not marks.allow(tx, "post:" + digest(f"{source} {key}"), 1, _REMEMBERED_S):
        return
    if (waiting := posts.count(tx, conversation, source)) >= MOST_WAITING:
        raise TooMany(f"{waiting} posts are already waiting")
    if not marks.allow(tx, f"posts:{conversation}:{source}:{time.time() // 60:.0f}", PER_MINUTE, 120):
        raise TooMany(f"the limit is {PER_MINUTE} posts a minute")
    posts.add(tx, conversation, source, head_and_tail(redact(text), POST_CHARS).replace("\0", ""))
    if not waiting:
        inbox.add(tx, conversation, PostsWaiting(source=source))


def add_from_bot(tx: Tx, settings: Settings, platform: str, post: Post) -> None:
    """If its chat names the sender. Two bots that answer each other stop after a few rounds."""
    names = chat_names(tx, platform, post.place, Account.of(platform, post.sender.id))
    if post.sender.id not in chat_options(settings, names).wake_on:
        return
    here = Address(platform, post.place.chat)
    conversation = conversations.find(tx, here) or conversations.create(tx, platform, post.place, post.sender.id)
    if marks.get(tx, "hook-spoke", str(conversation)) is None:
        marks.reset(tx, f"echoes:{conversation}")
    elif not posts.count(tx, conversation, posts.BOTS) and not marks.allow(
        tx, f"echoes:{conversation}", MOST_ECHOES, 900
    ):
        logger.warning("{}: a bot keeps posting right after this one, so it is not answered", here)
        return
    try:
        add(tx, conversation, posts.BOTS, f"{post.sender.name}: {post.text}", f"{platform}:{post.id}")
    except TooMany as why:
        logger.warning("{}: a bot's post is not answered: {}", here, why)


def set_paused(tx: Tx, source: str, paused: bool) -> None:
    """Posts that were taken in before the pause wait for its end."""
    posts.set_paused(tx, source, paused)
    if paused:
        return
    for id in posts.waiting(tx, source):
        has_job = any(job.tool == HOOK and job.arguments["source"] == source for job in jobs.unfinished(tx, id))
        if not (has_job or PostsWaiting(source=source) in (entry.trigger for entry in inbox.pending(tx, id))):
            inbox.add(tx, id, PostsWaiting(source=source))


async def start(session: Session, entry: Entry, source: str) -> None:
    id = session.chat.id
    uid = entry.job_uid(id)

    def due(tx: Tx) -> float | None:
        """None if it is paused, or if a crash came between starting the job and saying so."""
        return None if posts.is_paused(tx, source) or jobs.by_uid(tx, uid) else hook_posts.pace_of(tx, id, source).due

    if (moment := await session.runtime.db.read(due)) is not None:
        arguments, timeout_s = {"source": source, "due": moment}, session.runtime.settings.jobs.timeout_s
        origin = Origin(scheduled=True, source=HOOK_SOURCE + source)
        job = Job(uid, id, NOBODY, HOOK, arguments, timeout_s, origin=origin)
        await session.jobs.adopt(session.jobs.new_call(job, AGENT_TOOLS[HOOK]))


def finish(tx: Tx, settings: Settings, chat: Chat, job: Job) -> None:
    """Posts that no model has dealt with are passed on as they are, so that no alert is lost."""
    source = job.arguments["source"]
    if job.state != "done":
        hook_posts.take(tx, job)
    relays = hook_posts.is_relayed(settings, source)
    if (texts := posts.of_job(tx, chat.id, job.uid)) and (relays or job.state != "done"):
        lead = [] if relays else [f"⚠️ I did not get to deal with this ({job.title}, {job.state_in_words}):"]
        text = "\n\n".join([*lead, *(text + times for text, times in hook_posts.condensed(texts))])
        say(tx, chat, escape(text))
        hook_posts.note_words(tx, chat.id, source, text)
    posts.remove(tx, chat.id, job.uid)
    if posts.count(tx, chat.id, source):
        inbox.add(tx, chat.id, PostsWaiting(source=source))
