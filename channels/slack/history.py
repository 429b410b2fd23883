"""Reads what has been written already: what the bot missed, and what it may have posted itself."""

import functools
from collections.abc import Mapping
from contextlib import suppress

from channels.base import Refused
from channels.slack.addresses import Address
from channels.slack.api import Api, Json

MAX_AGE_S = 7 * 86400
MAX_MESSAGES = 300  # the newest, of each channel and of each thread
MAX_THREADS = 50  # the most recently used, of each channel
MAX_CHANNELS = 1000
_MAX_REPLIES = 2000  # a thread can be read only from its start


async def channels(api: Api) -> list[str]:
    """Those that the bot is in, direct messages included."""
    query = {"types": "im,mpim,private_channel,public_channel", "exclude_archived": True}
    read = functools.partial(api.pages, api.web.users_conversations, "channels", MAX_CHANNELS, **query)
    return [channel["id"] for channel in await api.patiently(read)]


async def missed(api: Api, channel: str, after: float, own_threads: Mapping[str, float], bot: str) -> list[Json]:
    """Oldest first. `own_threads` tells when each of the bot's threads was last used.

    A channel's history leaves out replies, but tells of each thread when its latest was written.
    """
    oldest = api.clock.now() - MAX_AGE_S
    messages = await api.patiently(functools.partial(_newest, api, Address(channel), MAX_MESSAGES, oldest))
    joined = [float(m["ts"]) for m in messages if m.get("subtype") == "channel_join" and m.get("user") == bot]
    after = max(after, oldest, *joined)
    listed = {message["ts"]: float(message.get("latest_reply", 0)) for message in messages}
    threads = {ts: used for ts, used in own_threads.items() if used > oldest and ts not in listed}
    threads |= {ts: latest for ts, latest in listed.items() if latest > after}
    for ts in sorted(threads, key=threads.__getitem__)[-MAX_THREADS:]:
        with suppress(Refused):  # it has been deleted
            messages += await api.patiently(functools.partial(_newest, api, Address(channel, ts), MAX_MESSAGES, after))
    new = {message["ts"]: message | {"channel": channel} for message in messages if float(message["ts"]) > after}
    return [new[ts] for ts in sorted(new, key=float)]


async def find_own(api: Api, chat: Address, block_id: str, bot: str) -> str:
    """The ts of the bot's message with this block, or "" if there is none or the history is closed to it."""
    with suppress(Refused):
        for message in await _newest(api, chat, MAX_MESSAGES):
            if message.get("user") == bot and any(b.get("block_id") == block_id for b in message.get("blocks", ())):
                return str(message["ts"])
    return ""


async def _newest(api: Api, chat: Address, count: int, oldest: float = 0) -> list[Json]:
    query = {"channel": chat.channel, "oldest": f"{oldest:.6f}" if oldest else None}
    if chat.ts:
        return (await api.pages(api.web.conversations_replies, "messages", _MAX_REPLIES, ts=chat.ts, **query))[-count:]
    latest = f"{api.clock.now() + 86400:.6f}"  # without it, the pages would start from `oldest`
    return await api.pages(api.web.conversations_history, "messages", count, latest=latest, **query)
