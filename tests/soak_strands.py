"""The kinds of work that the soak keeps going. Each has a Discord chat, a scripted model and checks of its own.

Discord drops a repeated send, so whatever shows twice in these chats is the bot's fault.
"""

import asyncio
import contextlib
import random
import re
from collections import Counter

import aiohttp

from tests.standins.claude import Reply, use
from tests.standins.waiting import until

HOOK_SECRET = "made-up-hook-secret-0000"


def numbers(word, text):
    return [int(n) for n in re.findall(rf"{word}(\d+)x", text)]


def repeated(found):
    return [n for n, count in Counter(found).items() if count > 1]


class Strand:
    """Sends `<word>1x`, `<word>2x` and so on. Each must come back to the chat once, as `got<N>x`."""

    word: str
    pause_s = 0.5

    def __init__(self, bot, person):
        self.bot, self.person, self.random = bot, person, random.Random(person)
        self.sent, self.is_ending = 0, False

    async def begin(self):
        """Before the first kill."""

    async def run(self):
        while not self.is_ending:
            self.sent += 1
            await self.send(f"{self.word}{self.sent}x")
            await asyncio.sleep(self.random.expovariate(1 / self.pause_s))

    async def send(self, text):
        await self.bot.discord.say(self.person, text)

    async def end(self):
        """After the last kill, once everything has been answered."""

    def brain(self, request):
        return self.reply_to(request.news)

    def summary(self, request):
        """It names every message, so that what was folded away can still be counted."""
        known = {*numbers(self.word, request.everything), *numbers("summed", request.everything)}
        text = " ".join([f"{self.word}0x", *(f"summed{n}x" for n in sorted(known))])
        return Reply(text, wait=self.random.uniform(0, 0.5))

    def reply_to(self, text):
        return Reply(" ".join(f"got{n}x" for n in numbers(self.word, text)) or "Noted.")

    def lasting(self):
        latest = {shown.message_id: shown for shown in self.bot.discord.shown[self.person]}
        return [each.text for id, each in latest.items() if id not in self.bot.discord.deleted and not each.buttons]

    def answers(self):
        return numbers("got", " ".join(self.lasting()))

    def unanswered(self):
        return sorted(set(range(1, self.sent + 1)) - set(self.answers()))

    async def answered(self):
        while self.unanswered() and not self.is_ending:
            await asyncio.sleep(0.05)

    def file(self, name):
        return self.bot.data / "workspaces" / f"discord_{self.person}" / name

    def facts(self):
        return f"{self.sent} sent"

    def faults(self):
        return {"lost": self.unanswered(), "shown twice": repeated(self.answers())}


class Hook(Strand):
    """Posts that an agent reads. The sender repeats each until it is taken, and some even then."""

    word = "post"

    def config(self):
        return {"secret": HOOK_SECRET, "chat": f"discord:{self.person}"}

    async def send(self, text):
        headers = {"Authorization": f"Bearer {HOOK_SECRET}", "Idempotency-Key": text}
        async with aiohttp.ClientSession(headers=headers) as http:
            while True:
                with contextlib.suppress(aiohttp.ClientError):
                    url = re.findall(r"listening on (http://\S+)", self.bot.log)[-1]
                    async with http.post(f"{url}/hooks/{self.word}", data=text) as answer:
                        if answer.status == 202 and self.random.random() < 0.7:
                            return
                await asyncio.sleep(0.1)


class RelayedHook(Hook):
    word = "relayed"

    def config(self):
        return super().config() | {"relay": True}

    def answers(self):
        text = "\n".join(self.lasting())
        return numbers(self.word, text) + numbers(self.word, " ".join(re.findall(r"(\S+) \S?\(\d+ times", text)))


class JobStrand(Strand):
    """Around one job, which must be started once and outlive every kill."""

    command: str
    options: dict
    job = ""

    async def begin(self):
        await self.bot.discord.say(self.person, f"{self.word}0x")
        await self.bot.discord.sees(self.person, "Started.", 60)
        await until(self.file("lines").exists, 60)

    def brain(self, request):
        if self.job:
            return self.follow(request)
        if not request.results:
            command = f"echo started >> starts; touch lines; {self.command}"
            return use("start_job", command=command, name="the job", idempotency_key="k", **self.options)
        self.job = request.job_id
        return Reply("Started.")

    def follow(self, request):
        return self.reply_to(request.news)

    def faults(self):
        return super().faults() | {
            "job started again": self.file("starts").read_text().split()[1:],
            "job ended": re.findall(rf"job={self.job} start_job ended: (\w+)", self.bot.log),
        }


class Watch(JobStrand):
    word, command, options = "line", "tail -n +1 -f lines", {"notify": True}

    async def send(self, text):
        with self.file("lines").open("a") as file:
            print(text, file=file)


class Input(JobStrand):
    """Input that a kill cuts off may or may not have been typed, and the model must be told that."""

    word, command, options = "type", "cat >> lines", {"interactive": True}
    pause_s = 0.2

    def __init__(self, bot, person):
        super().__init__(bot, person)
        self.results = {}

    async def send(self, text):
        await super().send(text)
        await self.answered()

    def follow(self, request):
        if request.results:
            self.results[self.sent] = request.results[0]
            return Reply(f"got{self.sent}x")
        if f"{self.word}{self.sent}x" in request.news and self.sent not in self.results:
            return use("update_job", job_id=self.job, input=f"key{self.sent}x\n")
        return Reply("Noted.")

    def cut_off(self):
        return {n for n, result in self.results.items() if "restart" in result}

    def facts(self):
        return f"{super().facts()}, {len(self.cut_off())} reported to the model as cut off"

    def faults(self):
        typed = numbers("key", self.file("lines").read_text())
        missing = set(range(1, self.sent + 1)) - set(typed) - self.cut_off()
        return super().faults() | {
            "typed twice": repeated(typed),
            "not typed, and not reported": [(n, self.results.get(n)) for n in sorted(missing)],
        }


class Folding(Strand):
    """Each message has long output. In the end the model still knows of every message, and can open old output."""

    word, pause_s = "fold", 0.2

    def __init__(self, bot, person):
        super().__init__(bot, person)
        self.context = self.opened = ""
        self.pointers = {}  # to the number of the message whose output it is

    async def send(self, text):
        await super().send(text)
        await self.answered()

    async def end(self):
        await self.bot.discord.say(self.person, "open the oldest")
        await self.bot.discord.sees(self.person, "Opened.", 60)

    def brain(self, request):
        self.context = request.everything
        self.pointers |= {at: int(n) for n, at in re.findall(r'\(folded .*?out(\d+)x.*?open="([\d.]+)"', self.context)}
        if "open the oldest" in request.news:
            return use("search_history", open=next(iter(self.pointers), "nothing was folded"))
        if "open the oldest" in self.context:
            self.opened += "".join(request.results)
            return Reply("Opened.")
        if request.results:
            return Reply(f"got{self.sent}x")
        if f"{self.word}{self.sent}x" in request.news:
            return use("shell", command=f"echo ran{self.sent}x >> ran; seq -f out{self.sent}x%g 100")
        return Reply("Noted.")

    def facts(self):
        summed = len(set(numbers("summed", self.context)) - set(numbers(self.word, self.context)))
        return f"{super().facts()}, {len(self.pointers)} outputs folded, {summed} messages left only in the summary"

    def faults(self):
        whole, oldest = numbers(self.word, self.context), next(iter(self.pointers.values()), 0)
        return super().faults() | {
            "run twice": repeated(numbers("ran", self.file("ran").read_text())),
            "forgotten": sorted(set(range(1, self.sent + 1)) - {*whole, *numbers("summed", self.context)}),
            "twice in the context": repeated(whole),
            "lines missing from opened output": [n for n in range(1, 101) if f"out{oldest}x{n}" not in self.opened],
        }


class SlowModel(Strand):
    """Answers begin late and stream slowly, so kills fall in the middle of them."""

    word, pause_s = "slow", 1.5

    def __init__(self, bot, person):
        super().__init__(bot, person)
        self.requests = []

    def brain(self, request):
        self.requests.append(request)
        text = f"{self.reply_to(request.news).text} {'and on ' * 5}to the end"
        return Reply(text, wait=self.random.uniform(0, 2), pace=0.1)

    def facts(self):
        return f"{super().facts()}, {sum(not request.answered_at for request in self.requests)} responses cut off"

    def faults(self):
        last_parts = [text for text in self.lasting() if len(text) < 1900]  # a longer one goes on in the next message
        halves = [text for text in last_parts if numbers("got", text) and not text.endswith("the end")]
        return super().faults() | {"half answers": halves}


STRANDS = [Hook, RelayedHook, Watch, Input, Folding, SlowModel]
