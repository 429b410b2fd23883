"""The agent loop. It knows neither chats nor storage, and `stop_reason` alone decides whether it goes on."""

import re
from collections.abc import Sequence
from typing import Protocol

from agentbot.core.content import Block, event_block, files_in, not_run, text_of
from agentbot.core.text import to_json
from agentbot.providers.response import Response

MAX_DEFERRALS = 3  # times in a row that calls give way to a waiting message
MAX_RESUMES = 3  # responses in a row that were cut, paused or thrown away
MAX_REPEATS = 6  # rounds in a row that bring no new call or result

_VOLATILE = re.compile(r"job_[0-9a-f]{6}|\b\d+[dhms]\b")  # ids and ages, which differ though nothing has happened
CUT = "Your response hit a length limit."


class Paused(Exception):
    """A safety net stopped the turn."""

    def __init__(self, why: str) -> None:
        super().__init__(f'I paused: {why}. Say "continue" to go on.')


class Steps(Protocol):
    async def listen(self, blocks: Sequence[Block]) -> bool:
        """Store these blocks, then whatever is waiting, as the user's turn. True if a person spoke."""

    async def ask(self) -> Response | None:
        """None if the request was broken off, because the rest of a person's message has come."""

    async def keep(self, response: Response) -> None:
        """Store a response after which the turn goes on."""

    async def run(self, calls: list[Block], give_way: bool) -> list[Block] | None:
        """The calls' results, or None if they gave way to a waiting message before any had started."""

    async def finish(self, response: Response, results: list[Block]) -> None: ...

    async def withdraw(self, response: Response) -> None:
        """End the turn after a refusal, and take out what caused it."""

    def shrink(self) -> None:
        """Compact the history before the next request."""


async def run_turn(turn: Steps) -> None:
    answer: list[Block] | None = []  # None asks again with nothing added
    deferrals = resumes = repeats = 0
    seen: set[int] = set()
    while True:
        if answer is not None and await turn.listen(answer):
            repeats = 0
        if repeats >= MAX_REPEATS:
            raise Paused("the model keeps making the same calls with the same results")
        if resumes > MAX_RESUMES:
            raise Paused("the model's responses keep breaking off")
        if not (response := await turn.ask()):
            answer = []
            continue
        resumes += 1
        match response.stop_reason:
            case "tool_use" if response.calls:
                await turn.keep(response)
                results = await turn.run(response.calls, give_way=deferrals < MAX_DEFERRALS)
                deferrals, resumes = 0 if results else deferrals + 1, 0
                answer = results or not_run(response.calls, "new message")
                rounds = set(map(_fingerprint, response.calls, answer, strict=True))
                repeats = repeats + 1 if rounds <= seen else 0
                seen |= rounds
            case "max_tokens" | "model_context_window_exceeded" | "server_timeout":
                await turn.keep(response)
                answer = not_run(response.calls, f"{CUT} Work in smaller pieces")
                answer = answer or [event_block(f"{CUT} Go on from where it was cut.")]
                if response.stop_reason == "model_context_window_exceeded":
                    turn.shrink()
            case "pause_turn" | "compaction":
                await turn.keep(response)
                answer = not_run(response.calls, "the response was paused") or None
            case "schema_enforcement_failed":
                answer = None
            case "refusal":
                return await turn.withdraw(response)
            case _:  # end_turn, stop_sequence, and whatever is added to the API later
                return await turn.finish(response, not_run(response.calls, "the turn had ended"))


def _fingerprint(call: Block, result: Block) -> int:
    files = tuple(block["source"]["data"] for block in files_in(result["content"]))
    return hash((call["name"], to_json(call["input"]), _VOLATILE.sub("", text_of(result["content"])), files))
