"""Who the bot is, and the names of people and channels, for which Slack's events give only ids."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from channels.base import ChannelError
from channels.listening import Recent
from channels.reading import encodable
from channels.slack.api import Api, Json

KEPT_S = 3600


@dataclass(frozen=True, slots=True)
class Bot:
    id: str
    name: str
    team: str
    enterprise: str  # the organisation, if it has several workspaces


class Directory:
    def __init__(self, api: Api, bot: Bot) -> None:
        self._api, self.bot = api, bot
        self._known: Recent[str, Json] = Recent()  # Slack's records of people, channels and files, by id
        self._due: Recent[str, float] = Recent()

    async def learn(self, ids: Iterable[str]) -> None:
        """Messages wait for this, so it soon gives up. An id then stands in for its name."""
        now = time.monotonic()
        if wanted := [id for id in set(ids) if id != self.bot.id and self._due.get(id, 0) <= now]:
            await asyncio.gather(*map(self._ask, wanted))

    async def _ask(self, id: str) -> None:
        web, wait = self._api.web, self._api.patience / 2
        methods = {"user": web.users_info, "file": web.files_info, "channel": web.conversations_info}
        kind = "user" if id[0] in "UW" else "file" if id[0] == "F" else "channel"
        with suppress(ChannelError):
            answer = await self._api.call(methods[kind](**{kind: id}), self._api.patience / 30)  # type: ignore[operator]
            self._known[id], wait = answer.get(kind, {}), KEPT_S
        self._due[id] = time.monotonic() + wait

    def record(self, id: str) -> Json:
        return self._known.get(id, {})

    def name(self, person: str) -> str:
        if person == self.bot.id:
            return self.bot.name
        user = self.record(person)
        profile = user.get("profile") or {}
        return encodable(profile.get("display_name") or profile.get("real_name") or user.get("name") or person)

    def title(self, channel: str) -> str:
        return encodable(self.record(channel).get("name") or "")

    def is_public(self, channel: str) -> bool:
        return self.record(channel).get("is_private") is False

    def is_outsider(self, person: str, channel: str) -> bool:
        """Somebody whom Slack has not described counts as one, wherever there may be any."""
        if not (user := self.record(person)):
            return self.record(channel).get("is_ext_shared") is not False
        enterprise = (user.get("enterprise_user") or {}).get("enterprise_id")
        is_ours = user.get("team_id") == self.bot.team or (enterprise and enterprise == self.bot.enterprise)
        return bool(user.get("is_stranger") or not is_ours)
