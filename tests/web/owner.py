"""What an owner does to get into the page, and a bot with something on every screen."""

import re

from yarl import URL

from tests.harness import FRIEND, GROUP, OWNER, STRANGER
from tests.standins.claude import Reply, pong, use
from tests.standins.waiting import until

QUIET_CHROMIUM = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
HOOK_SECRET = "made-up-hook-secret-0000"
HOOKS = {"ci": {"secret": HOOK_SECRET, "chat": f"telegram:{OWNER}", "relay": True}}
MARKUP = "<img src=x onerror=document.title='run'><script>document.title='run'</script>"


async def get_link(bot, owner=OWNER):
    return re.search(r"http\S+", (await bot.ask("/dashboard", owner)).text)[0]


class Visitor:
    """Uses the page without a browser."""

    def __init__(self, http, link):
        self.http, self.link, self.origin = http, link, str(URL(link).origin())

    @classmethod
    async def signed_in(cls, http, link):
        visitor = cls(http, link)
        assert (await visitor.post("login", link=link)).status == 200
        return visitor

    async def get(self, path="", /, status=200, **query):
        async with self.http.get(f"{self.origin}/dashboard/{path}", params=query) as response:
            assert response.status == status, await response.text()
            return await response.text()

    async def post(self, path, /, headers=None, **form):
        headers = {"Origin": self.origin} if headers is None else headers
        async with self.http.post(
            f"{self.origin}/dashboard/{path}", data=form or {"x": ""}, headers=headers
        ) as response:
            await response.read()
            return response


def brain(request):
    if "sub-agent" in request.system:
        return Reply("Counted 42.") if request.results else use("shell", command="echo counted$((6*7))")
    calls = {
        "look": use("shell", command=f'seq 1000; echo "{MARKUP}"'),
        "delegate": use("start_agent", task="count the files", idempotency_key="d"),
        "build": use("start_job", command="echo built$((6*7)); sleep 871", name="nightly", idempotency_key="b"),
        "remind": use("schedule", when="every 1h", text="Drink"),
        "escape": use("shell", command="echo outside", outside_sandbox=True),
        "wait": use("shell", command="echo waited$((6*7)); sleep 872"),
    }
    return next((reply for word, reply in calls.items() if request.news.endswith(f" {word}")), None) or pong(request)


async def keep_busy(bot):
    """Conversation 1 is the owner's, 2 a friend's and 3 a group's."""
    bot.claude.brain = brain
    for word in ("look", "remind", "delegate"):
        await bot.ask(word)
    await bot.told("Counted 42.")
    await bot.idle()
    await bot.ask("build")
    await bot.ask("my walrus secret", FRIEND)
    bot.say("escape", FRIEND)
    await bot.sees("Allow the agent")
    await bot.ask(f"@test_bot walrus {MARKUP}", GROUP, FRIEND)
    bot.say("@test_bot wait", GROUP, FRIEND)
    await bot.ask("let me in", STRANGER)
    await until(lambda: bot.commands("sleep", "871") and bot.commands("sleep", "872"), every=0.05)
