"""Who is served: the config's lists, pairing by code, and an owner's Allow and Deny."""

import re

from agentbot.chat import PLATFORMS, Rank, chat_names, chat_options, owner_of
from agentbot.config.settings import Settings
from agentbot.errors import Fault
from agentbot.store import marks, outbox, people
from agentbot.store.database import Tx
from agentbot.text import shorten, to_json
from channels.markup import escape
from channels.messages import Button, Message, Person, Place

_REQUESTS_PER_HOUR = 20


def rank_of(tx: Tx, settings: Settings, channel: str, place: Place, person: Person) -> Rank:
    account = f"{channel}:{person.id}"
    if account == owner_of(tx, settings, channel):
        return Rank.OWNER
    if person.id in settings.allowed(channel) or (standing := people.standing(tx, account)) in ("allowed", "owner"):
        return Rank.ALLOWED
    options = chat_options(settings, chat_names(tx, channel, place, person.id))
    opened = options.open or set(options.roles) & set(person.roles)
    return Rank.GUEST if opened and standing != "denied" else Rank.STRANGER


def meet_stranger(tx: Tx, settings: Settings, channel: str, message: Message) -> None:
    """In a group a stranger gets no reply, so that nobody can make the bot post there."""
    account, name = f"{channel}:{message.sender.id}", to_json(shorten(message.sender.name, 60))[1:-1]
    owner = owner_of(tx, settings, channel)

    def reply(text: str) -> None:
        if message.place.private:
            outbox.add(tx, channel, message.place.chat, text)

    if not owner and message.place.private:
        code = message.argument if message.command else message.text
        if re.fullmatch(r"[`\s]*\w{10}[`\s]*", code) and people.redeem_code(tx, "pair", code, account) == channel:
            people.put(tx, account, "owner", name)
            reply("You are now the owner. Ask me anything, or see /help.")
        elif marks.allow(tx, f"hint:{account}", 3, people.CODE_SECONDS):
            reply("This bot has no owner yet. If it is yours, send me the code that its console shows.")
    elif owner and not people.standing(tx, account) and marks.allow(tx, "strangers", _REQUESTS_PER_HOUR, 3600):
        people.put(tx, account, "asked", name)
        reply("This is a private bot. I have asked its owner to let you in.")
        buttons = [Button("Allow", f"admit::{account}"), Button("Deny", f"deny::{account}")]
        text = f"{escape(name)} ({account}) would like to use this bot."
        outbox.add(tx, channel, outbox.private_chat(owner.partition(":")[2]), text, buttons)


def decide(tx: Tx, settings: Settings, account: str, admit: bool) -> str:
    """Allow or revoke someone. Returns what to tell the owner; raises Fault if it cannot be done."""
    channel, _, person = account.partition(":")
    if channel not in PLATFORMS or not person.isdecimal():
        raise Fault(f"{account!r} names nobody; write telegram:<id> or discord:<id>")
    if person in settings.allowed(channel):
        raise Fault(f"{account} is allowed by the config; change `{channel}.allow` there and restart")
    standing = people.standing(tx, account)
    if not (admit and standing == "owner"):
        people.put(tx, account, "allowed" if admit else "denied")
    if admit and standing == "asked":
        outbox.add(
            tx, channel, outbox.private_chat(person), "The owner has let you in. Please send your message again."
        )
    return f"{account} is {'allowed' if admit else 'denied'}."


def roster(tx: Tx, settings: Settings) -> list[tuple[str, str, str]]:
    """Account, name and standing of everyone known."""
    listed = [
        (f"{channel}:{person}", "", "allowed, by the config" if index else "owner, by the config")
        for channel in PLATFORMS
        for index, person in enumerate(settings.allowed(channel))
    ]
    return [*people.everyone(tx), *listed]
