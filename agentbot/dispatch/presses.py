"""What the intake does with the press of a button."""

from agentbot.config.settings import Settings
from agentbot.core.buttons import Action, Verb
from agentbot.core.errors import OperatorError
from agentbot.core.ids import Account, Address, Rank
from agentbot.core.triggers import ButtonPress
from agentbot.dispatch import control, restored
from agentbot.dispatch.questions import CLOSED
from agentbot.store import audit, conversations, inbox, marks, names, outbox, questions
from agentbot.store.audit import Actor
from agentbot.store.database import StoreError, Tx
from channels.markup import escape
from channels.messages import Press


def take(tx: Tx, settings: Settings, platform: str, press: Press, rank: Rank) -> None:
    action = Action.parse(outbox.button_data(tx, press.data))
    if not (action and rank):
        return
    here, source = Address(platform, press.place.chat), f"{platform}:press:{press.id}"
    account = Account.of(platform, press.sender.id)
    by = Actor(account, conversations.find(tx, here) or "in their private chat")
    names.put(tx, account, press.sender.name)
    if action.verb.is_for_owners and rank is not Rank.OWNER:
        if marks.allow(tx, f"not-owner:{here}", 1, 10):
            outbox.add(tx, here, "Only an owner can decide that.")
    elif not action.verb.is_for_owners and action.conversation != conversations.find(tx, here):
        return
    elif action.verb in (Verb.ADMIT, Verb.DENY):
        outbox.add(tx, here, escape(_admit(tx, settings, action, by)), edits=press.message_id)
    elif action.verb in (Verb.RUN_HELD, Verb.DROP_HELD):
        rest = restored.decide(tx, settings, action)
        audit.record(tx, by, f"pressed {action.verb}")
        outbox.add(tx, here, rest.text, rest.buttons, edits=press.message_id)
    elif action.verb is Verb.LIFT_CAP:
        if marks.allow(tx, f"lifted:{here}:{press.message_id}", 1, 86400):  # a second press allows no more
            control.lift_cap(tx, settings, action.conversation, action.argument)
            audit.record(tx, by, f"lifted the spending cap for {audit.person(tx, action.argument or 'everyone')}")
        outbox.add(tx, here, "▶️ Going on, until as much again has been spent.", edits=press.message_id)
    elif action.verb in (Verb.APPROVE, Verb.CHOOSE):
        _choose(tx, here, press, action, source, by)
    else:
        pressed = ButtonPress(
            name=action.verb,
            argument=action.argument,
            account=account,
            sender=press.sender.name,
            rank=rank,
            message_id=press.message_id,
        )
        if inbox.add(tx, action.conversation, pressed, source=source):
            audit.record(tx, by, f"pressed {action.verb}")


def _admit(tx: Tx, settings: Settings, action: Action, by: Actor) -> str:
    decide = control.allow if action.verb is Verb.ADMIT else control.revoke
    try:
        return decide(tx, settings, Account.parse(action.argument), by)
    except (OperatorError, ValueError) as why:
        if isinstance(why, StoreError):
            raise
        return str(why)


def _choose(tx: Tx, here: Address, press: Press, action: Action, source: str, by: Actor) -> None:
    token, _, number = action.argument.partition(":")
    question = questions.by_token(tx, token)
    choices = {str(n): choice for n, choice in enumerate(question.choices)} if question else {}
    expected = action.conversation, action.verb is Verb.APPROVE
    if question and number in choices and (question.conversation, question.for_owner) == expected:
        control.decide(tx, question, choices[number], by, here, press.message_id, source)
    else:
        outbox.add(tx, here, CLOSED)
