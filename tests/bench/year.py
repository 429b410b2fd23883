"""A year of use in 300 chats, with its turns, calls and bills."""

import itertools
import random
import time
from datetime import UTC, datetime

from agentbot.core.content import message, tool_result
from agentbot.core.ids import Account
from agentbot.store import conversations, history, names, schedules, steps, transcript, usage
from channels.messages import Place

CHATS, DAYS = 300, 365
COMMON_WORD, RARE_WORD = "which", "walrus"


def fill(tx, people, turns):
    """Conversation 1 exists, and is the busiest. Every third of the others is somebody's private chat."""
    chance, accounts = random.Random(1), [Account.of("telegram", str(id)) for id in people[:CHATS]]
    words = [COMMON_WORD, *(f"{chance.getrandbits(24):x}" for _ in range(50_000))]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
    for n, account in enumerate(accounts[1:], 2):
        conversations.create(tx, "telegram", Place(f"-{n}", f"-{n}" if n % 3 else ""), account.id)
        names.put(tx, account, f"Person {n}")
        check = schedules.Schedule("0 9 * * 1-5", "UTC", 0, "Check it", True, account, conversation=n, next_at=2**32)
        schedules.add(tx, check)
    call = {"type": "tool_use", "id": "toolu_1", "name": "shell", "input": {"command": "make test"}}
    work = [*message("assistant", [call]), *message("user", [tool_result(call, "a line of output\n" * 100)])]
    began, segment = time.time() - DAYS * 86400, history.open_segment(tx, 1, "", "{}")
    for n in range(turns):
        at, chat = began + n * DAYS * 86400 / turns, chance.choice((1, chance.randint(1, CHATS)))
        asked, answer = (" ".join(chance.choices(words, cum_weights=weights, k=count)) for count in (10, 25))
        turn, account = f"{chance.getrandbits(48):x}", accounts[chat - 1]
        transcript.add(tx, chat, account, "Person", at, f"{asked} {RARE_WORD if n % 50_000 == 0 else ''}")
        if n % 5 == 0:
            steps.add(tx, chat, "", turn, history.append(tx, segment, work)[0], "", "")
        transcript.add(tx, chat, "", "bot", at, answer)
        steps.add(tx, chat, "", turn, 0, "", "answered")
        payer = usage.Payer(chat, account, turn, f"schedule:{chat - 1}" if n % 10 == 0 else "")
        day, cost = str(datetime.fromtimestamp(at, UTC).date()), usage.Cost(chance.random() / 50)
        usage.record(tx, day, payer, f"model-{n % 7 == 0:d}", usage.Tokens(3000, 200), cost)
    tx.run("UPDATE usage SET at = ? + id * ?", began, DAYS * 86400 / turns)


def screens(turns):
    yesterday = datetime.fromtimestamp(time.time() - 86400, UTC).date()
    return {
        "Now": "",
        "Conversations": "conversations",
        "a search for a common word": f"conversations?q={COMMON_WORD}",
        "a search for a rare word": f"conversations?q={RARE_WORD}",
        "a timeline": "conversation?id=1",
        "a timeline, half a year back": f"conversation?id=1&around={turns}",
        "Spend over 30 days": "spend",
        "Spend over 90 days by person": "spend?days=90&by=person",
        "Spend over 90 days by schedule": "spend?days=90&by=schedule",
        "the turns of a day": f"turns?day={yesterday}",
        "Schedules": "schedules",
        "People": "people",
        "Set-up": "setup",
    }
