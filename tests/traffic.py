"""Numbered messages for a bot under stress, a model that answers each once, and the count afterwards."""

import random
import re
from collections import Counter

from tests.standins.claude import Reply, use


def answer_what_is_open(request, **options):
    """Run a command for a fresh `run<N>x`; else answer every `ping<N>x` that history shows no answer to."""
    if fresh := re.findall(r"run(\d+)x", request.news):
        command = "".join(f"echo {n} >> ran; " for n in fresh) + "sleep 0.1"
        return Reply(tools=use("shell", command=command).tools, **options)
    answered = set(re.findall(r"pong(\d+)x", request.everything))
    waiting = [n for n in re.findall(r"ping(\d+)x", request.everything) if n not in answered]
    return Reply(" ".join(f"pong{n}x" for n in waiting) or "Noted.", **options)


class Traffic:
    def __init__(self, bot, chats, seed):
        """`chats` are (stand-in, chat id) pairs."""
        self.bot, self.chats, self.random = bot, chats, random.Random(seed)
        self.sent = 0
        bot.claude.brain = lambda request: answer_what_is_open(request, wait=self.random.uniform(0, 0.1))

    async def send(self):
        self.sent += 1
        platform, chat = self.random.choice(self.chats)
        said = platform.say(chat, f"ping{self.sent}x" + f" run{self.sent}x" * (self.random.random() < 0.3))
        if platform is self.bot.discord:
            await said

    def answers(self, platform=None):
        """How often each number has been answered in a lasting message."""
        counts = Counter()
        for each, chat in self.chats:
            latest = {shown.message_id: shown for shown in each.shown[chat]}
            for shown in latest.values() if platform in (None, each) else ():
                if shown.message_id not in each.deleted and not shown.buttons:
                    counts.update(map(int, re.findall(r"pong(\d+)x", shown.text)))
        return counts

    def unanswered(self):
        return sorted(set(range(1, self.sent + 1)) - set(self.answers()))

    def answered_twice(self, platform=None):
        return [number for number, count in self.answers(platform).items() if count > 1]

    def commands_run(self):
        return Counter(n for file in self.bot.data.glob("workspaces/*/ran") for n in file.read_text().split())

    def run_twice(self):
        return [number for number, count in self.commands_run().items() if count > 1]
