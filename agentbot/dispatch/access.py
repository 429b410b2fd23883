"""Who is served: the config's lists, pairing by code, an owner's Allow and Deny, and roles."""

import re

from agentbot.agent.chat import Chat, chat_names, chat_options, owner_of
from agentbot.config.settings import ChatSettings, Settings
from agentbot.core.buttons import Action, Verb
from agentbot.core.ids import Account, Address, Rank
from agentbot.store import audit, marks, names, outbox, people
from agentbot.store.audit import Actor
from agentbot.store.database import Tx
from agentbot.store.people import RoleHolder
from channels.markup import escape
from channels.messages import Message, Person, Place

_REQUESTS_PER_HOUR = 20


def rank_of(tx: Tx, settings: Settings, platform: str, place: Place, person: Person) -> Rank:
    """Of somebody who is speaking, and whose roles are therefore known."""
    account = Account.of(platform, person.id)
    if (rank := _listed_rank(tx, settings, account)) is not None:
        return rank
    options = chat_options(settings, chat_names(tx, platform, place, account))
    return Rank.GUEST if (options.open and not person.outsider) or has_role(options, person.roles) else Rank.STRANGER


def admitted(tx: Tx, settings: Settings, platform: str) -> list[str]:
    """The ids of those who are served in every chat."""
    known = (person for person in people.everyone(tx) if person.account.platform == platform)
    let_in = [person.account.id for person in known if person.standing in ("owner", "allowed")]
    return list(dict.fromkeys([*settings.allowed(platform), *let_in]))


def rank_in(tx: Tx, settings: Settings, chat: Chat, account: Account) -> Rank:
    """Of somebody who may be away. A role that admitted them holds until the platform says otherwise."""
    if (rank := _listed_rank(tx, settings, account)) is not None:
        return rank
    return Rank.GUEST if chat.options.open or depends_on_role(tx, settings, chat, account) else Rank.STRANGER


def depends_on_role(tx: Tx, settings: Settings, chat: Chat, account: Account) -> bool:
    if chat.options.open or not chat.options.roles or _listed_rank(tx, settings, account) is not None:
        return False
    return people.holds_role(tx, RoleHolder(chat.id, account))


def has_role(options: ChatSettings, roles: tuple[str, ...]) -> bool:
    return not set(options.roles).isdisjoint(roles)


def _listed_rank(tx: Tx, settings: Settings, account: Account) -> Rank | None:
    """What holds for them in every chat, if anything does."""
    if account == owner_of(tx, settings, account.platform):
        return Rank.OWNER
    if account.id in settings.allowed(account.platform):
        return Rank.ALLOWED
    ranks = {"owner": Rank.ALLOWED, "allowed": Rank.ALLOWED, "denied": Rank.STRANGER}
    return ranks.get(people.standing(tx, account) or "")


def meet_stranger(tx: Tx, settings: Settings, platform: str, message: Message) -> None:
    """In a group a stranger gets no reply, so that nobody can make the bot post there."""
    account = Account.of(platform, message.sender.id)
    owner = owner_of(tx, settings, platform)

    def reply(text: str) -> None:
        if message.place.private:
            outbox.add(tx, Address(platform, message.place.chat), text)

    if not owner and message.place.private:
        code = message.argument if message.command else message.text
        if re.fullmatch(r"[`\s]*\w{10}[`\s]*", code) and people.redeem_code(tx, "pair", code, account) == platform:
            people.put(tx, account, "owner")
            names.put(tx, account, message.sender.name)
            audit.record(tx, Actor(account, "in their private chat"), "became the owner, by the pairing code")
            reply("You are now the owner. Ask me anything, or see /help.")
        elif marks.allow(tx, f"hint:{account}", 3, people.CODE_SECONDS):
            reply("This bot has no owner yet. If it is yours, send me the code that its console shows.")
    elif owner and not people.standing(tx, account) and marks.allow(tx, "strangers", _REQUESTS_PER_HOUR, 3600):
        people.put(tx, account, "asked")
        names.put(tx, account, message.sender.name)
        audit.record(tx, Actor(account, f"on {platform}"), "asked to be let in")
        reply("This is a private bot. I have asked its owner to let you in.")
        buttons = [Action(Verb.ADMIT, 0, account).button("Allow"), Action(Verb.DENY, 0, account).button("Deny")]
        outbox.add(tx, owner.private_chat, escape(f"{audit.person(tx, account)} would like to use this bot."), buttons)
