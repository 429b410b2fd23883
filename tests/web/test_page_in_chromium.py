"""Every screen, as an owner uses it."""

import pytest
from playwright.async_api import expect

from tests.harness import FRIEND, GROUP, STRANGER
from tests.standins.waiting import PATIENCE_S, until
from tests.web.owner import HOOKS, MARKUP, get_link, keep_busy

expect.set_options(timeout=PATIENCE_S * 1000)
DEVICES = {
    "desktop": {"viewport": {"width": 1280, "height": 800}},
    "phone": {"viewport": {"width": 360, "height": 740}, "has_touch": True, "color_scheme": "dark"},
}


class Tab:
    def __init__(self, page, origin):
        self.page, self.faults = page, []
        page.on("console", lambda message: message.type == "error" and self.faults.append(message.text))
        page.on("pageerror", self.faults.append)
        page.on("request", lambda request: request.url.startswith(origin) or self.faults.append(request.url))
        page.on("dialog", lambda dialog: dialog.accept())

    async def shows(self, *texts):
        for text in texts:
            await expect(self.page.locator("main")).to_contain_text(text, use_inner_text=True)
        assert await self.page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert not self.faults and not await self.page.locator("main img[src=x], main script").count()

    async def go(self, link, *texts, within="body"):
        await self.page.locator(within).get_by_role("link", name=link).first.click()
        await self.shows(*texts)

    async def open(self, screen, *texts):
        await self.go(screen, *texts, within="nav")

    async def press(self, button, beside=""):
        row = self.page.locator("article, .list > .row", has_text=beside) if beside else self.page
        await row.get_by_role("button", name=button, exact=True).click()


@pytest.mark.parametrize("device", DEVICES)
async def test_an_owner_sees_and_steers_everything(bot, chromium, device):
    await bot.start(hooks=HOOKS)
    link = await get_link(bot)
    tab = Tab(page := await chromium.new_page(**DEVICES[device]), link.partition("/dashboard")[0])
    await page.goto(link)
    await tab.press("Sign in")
    await tab.open("Spend", "Nothing has been spent")
    await tab.open("Schedules", "No schedules", "POST /hooks/ci")
    await tab.open("Conversations", "Nothing has been said")
    await tab.open("Now", "All is well", "Nothing is running")

    await keep_busy(bot)
    await tab.shows("built42", "waited42", "echo outside", f"for User{FRIEND} in their private chat")  # with no reload
    await tab.press("Deny", "echo outside")
    await bot.told("an owner denied it")
    await tab.press("Allow", f"User{STRANGER}")
    await bot.sees("has let you in", STRANGER)
    await tab.press("Stop", "waited42")
    await bot.sees("Asked by User1001", GROUP)
    await tab.go("nightly", "built42")
    await tab.press("Stop")
    await tab.shows("stopped")
    await until(lambda: not (bot.commands("sleep", "871") or bot.commands("sleep", "872")))

    await tab.open("Conversations", "Team", "Private chat")
    await page.get_by_role("searchbox").fill("walrus")
    await page.keyboard.press("Enter")
    await tab.shows("Messages", MARKUP)
    assert "secret" not in await page.content()
    await tab.go("Team ·", MARKUP, "stopped")
    await tab.open("Conversations")
    await tab.go(f"User{FRIEND} Telegram", "private chat")
    await tab.press("Open it")
    await tab.shows("my walrus secret", "2 requests")
    await tab.open("Conversations")
    await tab.go("User1001 Telegram", "Sub-agent", "Counted 42.", "$0.0")
    await page.locator("summary").first.click()
    await tab.shows(f"{MARKUP}\n[exit code 0]")
    await tab.go("Show all of it", "499\n500\n501")
    await page.go_back()
    await tab.go("count the files", "echo counted")

    await tab.open("Spend", "Team")
    await tab.go("Person", f"User{FRIEND}")
    await tab.go("7 days", "7 days")
    await page.locator(".chart .c0").evaluate("bar => bar.dispatchEvent(new MouseEvent('click', {bubbles: true}))")
    await tab.shows("for User1001", "Sub-agent: count the files")
    await tab.go("look", "Go to the latest")

    await tab.open("Schedules", "Drink")
    await tab.press("Pause", "Drink")
    await tab.shows("paused")
    await tab.press("Remove", "Drink")
    await tab.press("Pause", "POST /hooks/ci")
    await tab.shows("No schedules", "Resume")
    await tab.open("People", "owner")
    await tab.press("Revoke", f"User{STRANGER}")
    await tab.shows("denied")
    await tab.open("Set-up", "hooks.ci.secret", "••••••")
    await tab.press("Sign out")
    await expect(page.locator("h1")).to_have_text("Sign in to agentbot")
