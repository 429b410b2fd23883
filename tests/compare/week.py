"""The bill for a generated week of one person's use, with the pauses in which a prompt cache expires."""

import asyncio
import json
import random
import re
import time
from typing import NamedTuple

from tests.compare.cache import PromptCache
from tests.compare.rows import SENTENCE, tokens_in
from tests.harness import OWNER
from tests.standins.claude import Reply, use

WEEK_BOTS = ("agentbot", "nanobot")
USD_PER_MILLION = {"haiku": 0.1, "sonnet": 2, "opus": 4}  # input tokens
OUTPUT_PRICE = 5  # in input tokens
SITTINGS_A_DAY = 6
IDLE_LOOKS_S = (240, 960, 3300)  # in a pause the clock halts at these, so that a bot can tidy up


class Habits(NamedTuple):
    """Assumed, not observed."""

    title: str
    days: int = 5
    pause_s: float = 120  # the median within a sitting
    tool_share: float = 0.4  # of the turns


HABITS = {
    "usual": Habits("Usual"),
    "slow": Habits("Writes slowly, with pauses of about 10 minutes", pause_s=600),
    "fast": Habits("Writes fast, with pauses of about 30 s", pause_s=30),
    "tools": Habits("Tools in 80% of turns, for three days", days=3, tool_share=0.8),
    "talk": Habits("Tools in 10% of turns", tool_share=0.1),
}


class Turn(NamedTuple):
    number: int
    at: float  # seconds into the week
    commands: list[int]  # those still to run, each as the number of lines that it prints
    sentences: int  # in the answer


def plan(habits):
    chance, turns, at = random.Random(1), [], 0
    for day in range(habits.days):
        hours = [chance.uniform(8, 22) for _ in range(SITTINGS_A_DAY)]
        for hour in sorted(hours):
            at = max(at, day * 86400 + hour * 3600)
            for _ in range(chance.randint(1, 7)):
                at += habits.pause_s * chance.lognormvariate(0, 1.1)
                count = chance.randint(1, 6) if chance.random() < habits.tool_share else 0
                commands = [min(1 + int(chance.lognormvariate(3.7, 1.2)), 350) for _ in range(count)]
                turns.append(Turn(len(turns) + 1, at, commands, chance.randint(1, 12)))
    return turns


class Model:
    """Plays the model's part in the current turn, and adds up what every request costs."""

    def __init__(self, clock):
        self.turn, self.usd = None, 0
        self.lacking = {}  # by turn: how many of the ten messages before it its first request did not hold
        self._cache, self._clock = PromptCache(), clock

    def __call__(self, request):
        reply = self._take_turn(request) if self._is_the_turn(request) else self._summarise(request)
        tokens = self._cache.charge(request.body, self._clock())
        tokens += OUTPUT_PRICE * len(reply.text + json.dumps(reply.tools)) / 4
        self.usd += tokens / 10**6 * next(usd for kind, usd in USD_PER_MILLION.items() if kind in request.body["model"])
        return reply

    def _is_the_turn(self, request):
        """A bot may ask for a summary with its tools on offer, and with the turn's words quoted before the request."""
        if not (self.turn and request.tools):
            return False
        pieces = re.split(rf"(?:ping|report){self.turn.number}x", request.news)
        return len(pieces) > 1 and "summar" not in pieces[-1].lower()

    def _take_turn(self, request):
        number, _, commands, sentences = self.turn
        if number > 10 and number not in self.lacking:
            sent = json.dumps(request.body)
            self.lacking[number] = sum(f"ping{n}x" not in sent for n in range(number - 10, number))
        if commands:
            row = f"row %g of report{number}x step {len(commands)}: ok, 12 ms"
            return use("shell", command=f"seq -f '{row}' {commands.pop()}")
        self.turn = None
        return Reply(f"pong{number}x " + SENTENCE * sentences)

    def _summarise(self, request):
        """A tenth of what it was shown, and at most about 1,000 words."""
        return Reply(SENTENCE * min(int(tokens_in(request) * 0.4 / len(SENTENCE)) + 1, 60))


class Bill(NamedTuple):
    usd: float
    lacking: float  # of the last ten messages, in a turn's first request, on average


async def week(bot, habits):
    bot.has_moving_clock = True
    bot.claude.brain = model = Model(bot.telegram.now)
    await bot.spawn()
    began = last = time.time()
    for turn in plan(habits):
        for idle in IDLE_LOOKS_S:
            if last + idle < began + turn.at:
                bot.set_clock(last + idle)
                await asyncio.sleep(1.5)
        bot.set_clock(last := began + turn.at)
        await asyncio.sleep(0.05)
        model.turn = turn
        bot.say(f"ping{turn.number}x {SENTENCE}")
        await bot.telegram.sees(OWNER, f"pong{turn.number}x", 60)
        await asyncio.sleep(0.3)
        bot.claude.requests.clear()
    return Bill(model.usd, sum(model.lacking.values()) / len(model.lacking))
