"""Reactions stand in for buttons: the bot adds the first of each, and a person presses one by adding theirs."""

import asyncio
import itertools
import re
import secrets
from collections.abc import Collection, Sequence
from contextlib import suppress

from channels.base import Refused, RetryLater, Unavailable
from channels.listening import Background, Recent, pauses
from channels.matrix.api import Api
from channels.matrix.content import text_at
from channels.matrix.history import Earlier
from channels.messages import Button

FIELD = "agentbot.buttons"  # of the message: its chat, and each key's data
# Reactions are never encrypted, so any other label stays in the message, and its key is a number.
_PLAIN = {"Stop", "Allow", "Deny", "Approve", "Yes", "No", "Cancel", "Log", "Link", "Clear", "Continue"}
_PLAIN |= {"Approve for this task", "Allow once", "Allow for good", "Stop the rest", "Stop the threads"}
_ATTEMPTS = 30


def keyed(buttons: Sequence[Button]) -> dict[str, Button]:
    labels = [button.label for button in buttons]
    if len(_PLAIN.intersection(labels)) == len(labels):
        return dict(zip(labels, buttons, strict=True))
    return {f"{n}\ufe0f\u20e3" if n < 10 else str(n): button for n, button in enumerate(buttons, 1)}


def legend(buttons: dict[str, Button]) -> str:
    return "".join(f"\n{key} {button.label}" for key, button in buttons.items() if key != button.label)


def key_of(reaction: str) -> str:
    """Empty if no button has such a key. Clients differ in how they write a digit's emoji."""
    if number := re.fullmatch("([1-9][0-9]?)\ufe0f?\u20e3?\ufe0f?", reaction):
        return number[1] if len(number[1]) > 1 else f"{number[1]}\ufe0f\u20e3"
    return reaction if reaction in _PLAIN else ""


class Reactions:
    def __init__(self, api: Api, background: Background) -> None:
        self._api, self._background = api, background
        self._retrying: Recent[str, asyncio.Task[None]] = Recent()

    async def show(self, id_: str, message: Earlier, keys: Collection[str]) -> None:
        """The message itself has arrived, so what a flood limit holds back follows by itself."""
        if earlier := self._retrying.pop(id_, None):
            earlier.cancel()
            message.reactions = None
        try:
            await self._change(id_, message, keys)
        except RetryLater, Unavailable:
            self._retrying[id_] = self._background.start("show Matrix's buttons", self._retry(id_, message, keys))

    async def _retry(self, id_: str, message: Earlier, keys: Collection[str]) -> None:
        for pause in itertools.islice(pauses(self._api.patience), _ATTEMPTS):
            await asyncio.sleep(pause)
            with suppress(RetryLater, Unavailable):
                await self._change(id_, message, keys)
                return
        raise Unavailable("the server kept turning them away")

    async def _change(self, id_: str, message: Earlier, keys: Collection[str]) -> None:
        api, room = self._api, message.room
        if message.deleted:
            return
        if message.reactions is None:
            found = await api.find("rooms", room, "relations", id_, "m.annotation", under="client/v1")
            own = (event for event in found.get("chunk", ()) if event["sender"] == api.me)
            message.reactions = {text_at(event, "content", "m.relates_to", "key"): event["event_id"] for event in own}
        shown = message.reactions
        for key in (key for key in keys if key not in shown):
            body = {"m.relates_to": {"rel_type": "m.annotation", "event_id": id_, "key": key}}
            with suppress(Refused):  # it is there already, or the room allows none
                shown[key] = await api.put_event(room, "send", "m.reaction", secrets.token_hex(12), body=body)
        for key in [key for key in shown if key not in keys]:
            with suppress(Refused):
                await api.put_event(room, "redact", shown[key], secrets.token_hex(12), body={})
            del shown[key]
