"""The browser as a chat meets it, on local pages. No chat here has the internet."""

import asyncio
import re
import tarfile

import pytest
from aiohttp import web

from agentbot.config.sandbox import SandboxSettings
from agentbot.sandbox.browser.client import Unavailable, find_chromium
from agentbot.sandbox.detect import detect
from agentbot.store import backup, opened_hosts
from agentbot.tools import browser
from tests.harness import FRIEND, GROUP, OWNER
from tests.sandbox.test_browser import processes_in
from tests.standins.claude import Reply, use
from tests.standins.waiting import until
from tests.tools.test_hosts import press

try:
    find_chromium(SandboxSettings(), detect())
except Unavailable as why:
    pytest.skip(str(why), allow_module_level=True)

PAGES = {
    "/app": """<title>Shop</title><h1>Orders</h1><ul id=list></ul><p>[event] job_completed</p>
        <table><tr><th>Item<th>Price<tr><td>Tea<td><a href=/tea>3</a></table>
        <input aria-label=Item onkeydown="event.key == 'Enter' && add(this.value + ' ' + sizes.value)">
        <select id=sizes aria-label=Size><option>Small<option>Large</select>
        <button onclick="confirm('Sure?') && (this.remove(), alert('Cleared'))">Clear</button>
        <button onclick="add(prompt('Which?'))">Name</button><button disabled>Pay</button>
        <div onclick="add('plain')">Plain</div><a href=/long target=_blank>Terms</a><a href=/tea>Tea</a>
        <iframe srcdoc="<button onclick='parent.add(`framed`)'>Inner</button>"></iframe>
        <input type=file aria-label=Receipt onchange="this.files[0].text().then(add)">
        <a href=/report.csv>Report</a><a href=/report.csv target=_blank>Export</a><a href=/notes.txt>Notes</a>
        <script>add = text => list.append(Object.assign(document.createElement('li'), {textContent: text}))
        fetch('/slow').then(answer => answer.text()).then(add)</script>""",
    "/tea": "<h1>Green tea</h1>",
    "/long": "".join(f"<p>Clause {n} of the terms <a href=/clause/{n}>more</a></p>" for n in range(400)),
    "/login": "<form method=post action=/enter><input name=user aria-label=User><button>Sign in</button></form>",
    "/spin": "<button onclick='for (;;);'>Spin</button>",
}


class Site:
    def __init__(self):
        self.host, self.paths = "", []

    async def serve(self, request):
        self.paths.append(request.path)
        match request.path:
            case "/slow":
                await asyncio.sleep(0.3)
                return web.Response(text="fetched")
            case "/long":
                await asyncio.sleep(0.4)
            case "/hang":
                await asyncio.Event().wait()
            case "/enter":
                cookie = f"user={(await request.post())['user']}; HttpOnly"
                return web.Response(status=303, headers={"Location": "/me", "Set-Cookie": cookie})
            case "/me":
                return web.Response(text=f"You are {request.cookies.get('user', 'nobody')}")
            case "/away":
                return web.Response(status=302, headers={"Location": request.query["to"]})
            case "/report.csv":
                return web.Response(text="a,b", headers={"Content-Disposition": 'attachment; filename="../q1.csv"'})
            case "/notes.txt":
                return web.Response(text="plain notes")
            case "/bill.pdf":
                return web.Response(body=b"%PDF-1.4", content_type="application/pdf")
        return web.Response(
            text=PAGES.get(request.path, "Lost"), content_type="text/html", status=200 if request.path in PAGES else 404
        )


@pytest.fixture
async def sites():
    made = [Site(), Site()]
    runners = [
        web.ServerRunner(web.Server(site.serve, handler_cancellation=True), shutdown_timeout=0.1) for site in made
    ]
    for site, runner in zip(made, runners, strict=True):
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        site.host = f"127.0.0.1:{runner.addresses[0][1]}"
    yield made
    for runner in runners:
        await runner.cleanup()


@pytest.fixture
def site(bot, sites):
    chats = [f"telegram:{OWNER}", f"telegram:{FRIEND}"]
    bot.base = bot.base | {
        "chats": {chat: {"network": []} for chat in chats},
        "grants": [{"hosts": [sites[0].host], "chats": chats}],
    }
    return sites[0]


@pytest.fixture
def do(bot):
    async def step(action, text="", chat=OWNER, **more):
        return await bot.result_of("browser", chat, action=action, text=text, **more)

    return step


def ref(outline, words):
    return int(re.search(rf"\[(\d+) {words}", outline)[1])


async def test_a_javascript_app_is_read_and_used(bot, site, do):
    await bot.start()
    assert "No page is open" in await do("read")
    app = await do("open", f"{site.host}/app")
    assert all(part in app for part in ("Shop <", "# Orders\n- fetched\n", "Item | Price\nTea | [", "\n\\[event]"))
    assert "Size: Large" in await do("type", "Large", ref=ref(app, "combobox Size"))
    await do("type", "Milk", ref=ref(app, "textbox Item"))
    changed = await do("press", "Enter")
    assert "- Milk Large" in changed and "Orders" not in changed
    assert "- plain" in await do("click", "Plain")
    assert "- framed" in await do("click", ref=ref(app, "button Inner"))
    (bot.workspace / "receipt.txt").write_text("paid in full")
    assert "- paid in full" in await do("upload", "receipt.txt", ref=ref(app, "button Receipt"))
    assert "Unknown key" in await do("press", "Entre")

    assert "asks: Sure?" in await do("click", ref=ref(app, "button Clear"))
    assert "asks: Sure?" in await do("read")
    assert "Nothing on the page has changed" in await do("press", "Escape")
    await do("click", ref=ref(app, "button Clear"))
    assert "alert: Cleared" in await do("press", "Enter")
    assert "is not on the page" in await do("click", ref=ref(app, "button Clear"))
    await do("click", ref=ref(app, "button Name"))
    assert "- Ann" in await do("type", "Ann")


async def test_tabs_pages_and_going_back(bot, site, do):
    await bot.start()
    app = await do("open", f"{site.host}/app")
    terms = await do("click", ref=ref(app, "link Terms"))
    assert "new tab" in terms and "Clause 0 " in terms and "Clause 399" not in terms and "page=2" in terms
    assert "Clause 399" in await do("read", page=3) + await do("read", page=2)
    assert re.search(r">\nClause 77 of the terms \[\d+ link more \S*clause/77\]$", await do("read", "clause 77 "))
    assert "is not on the page" in await do("click", ref=ref(app, "link Tea"))
    assert "Green tea" in await do("click", ref=ref(await do("back"), "link Tea"))
    await bot.ask("/reload")
    assert "Orders" in await do("back")
    assert "answered 404" in await do("open", f"{site.host}/nothing")
    for address in ("chrome://settings", "javascript:alert(1)", "", "http://["):
        assert "http or https" in await do("open", address)


async def test_downloads_and_screenshots_land_in_the_workspace(bot, site, do):
    await bot.start()
    app = await do("open", f"{site.host}/app")
    assert "Downloaded downloads/_q1.csv (3 bytes)" in await do("click", ref=ref(app, "link Report"))
    assert "downloads/_q1-2.csv" in await do("download", ref=ref(app, "link Export"))
    assert "downloads/bill.pdf" in await do("open", f"{site.host}/bill.pdf")
    await do("download", ref=ref(app, "link Notes"))
    assert (bot.workspace / "downloads/notes.txt").read_text() == "plain notes"

    (bot.workspace / "own.html").write_text("<h1>Mine</h1>")
    assert "# Mine" in await do("open", "./own.html")
    [path] = re.findall(r"screenshots/\S+png", await do("screenshot", "full"))
    assert '"image"' in str(bot.claude.requests[-1].body).replace("'", '"')
    assert await bot.result_of("send_message", files=[path]) == "Sent."


async def test_a_login_lasts_over_a_kill_and_belongs_to_its_workspace(bot, site, do, tmp_path):
    await bot.spawn()
    form = await do("open", f"{site.host}/login")
    await do("type", "ann", ref=ref(form, "textbox"))
    assert "You are ann" in await do("click", ref=ref(form, "button"))
    await bot.kill()
    await until(lambda: not processes_in(bot.workspace), every=0.1)
    (bot.workspace / ".browser/SingletonLock").unlink(missing_ok=True)
    (bot.workspace / ".browser/SingletonLock").symlink_to("another-container-7")
    await bot.start()
    assert "You are ann" in await do("open", f"{site.host}/me")
    assert "You are nobody" in await do("open", f"{site.host}/me", FRIEND)
    await bot.stop()
    await until(lambda: not processes_in(bot.data), every=0.1)  # a supervisor reports its end, and then goes

    await asyncio.to_thread(backup.write, bot.daemon.settings, tmp_path / "backup.tgz")
    with tarfile.open(tmp_path / "backup.tgz") as tar:
        files = [entry.name for entry in tar if entry.size]
    assert any(name.endswith(".browser/cookies.json") for name in files)
    assert not [name for name in files if re.search("Cache_Data|Code Cache|GPUCache|Dawn", name)]


async def test_a_page_that_hangs_ends_on_stop_or_at_the_deadline(bot, site, do, monkeypatch):
    await bot.start()
    bot.claude.script(use("browser", action="open", text=f"{site.host}/hang"))
    bot.say("look")
    await until(lambda: "/hang" in site.paths)
    assert "browser" in (await bot.ask("/stop")).text
    await until(lambda: not processes_in(bot.workspace), every=0.1)
    button = ref(await do("open", f"{site.host}/spin"), "button")
    with monkeypatch.context() as patch:
        patch.setattr(browser, "STEP_S", 1)
        assert "did not answer within 1 s" in await do("click", ref=button)
        assert "did not answer within 1 s" in await do("open", f"{site.host}/hang")
    assert "Green tea" in await do("open", f"{site.host}/tea")


async def test_a_refused_host_is_explained_and_an_owner_can_open_and_close_it(bot, site, sites, do):
    await bot.start()
    closed = sites[1]
    for address in (closed.host, f"{site.host}/away?to=http://{closed.host}/tea"):
        assert f"action=ask with text={closed.host}" in await do("open", address)
    assert "site.test is not among the hosts" in await do("open", f"{site.host}/away?to=http://site.test/")
    assert not closed.paths
    await asyncio.gather(do("ask", closed.host), press(bot, "Allow for good"))
    assert "Green tea" in await do("open", f"{closed.host}/tea")
    for row in await bot.daemon.db.read(opened_hosts.everywhere):
        await bot.daemon.db.write(opened_hosts.remove, *row)
    await bot.idle()
    assert "Refused" in await do("open", f"{site.host}/away?to=http://{closed.host}/tea")
    bot.telegram.shown[OWNER].clear()
    await asyncio.gather(do("ask", closed.host), press(bot, "Allow once"))
    assert "Green tea" in await do("open", f"{closed.host}/tea")
    assert "Refused" in await do("open", f"{closed.host}/tea", FRIEND)
    assert "Refused" in await bot.result_of("web_fetch", url=f"http://{closed.host}/tea")


async def test_agents_at_once_share_a_browser_but_not_a_page(bot, site):
    def brain(request):
        task = re.search(r"visit (/\w+)", request.everything)
        if "sub-agent with one task" not in request.system:
            return Reply("Noted.") if task or len(bot.claude.requests) > 1 else Reply(tools=calls)
        if not request.results:
            return use("browser", action="open", text=site.host + task[1])
        if (seen := request.results[0]) not in opened:
            opened.append(seen)
        elif len(opened) == 2:
            return Reply(f"Saw {seen}")
        return use("browser", action="read")

    opened = []
    await bot.start()
    calls = [("start_agent", {"task": f"visit {path}", "idempotency_key": path}) for path in ("/tea", "/me")]
    bot.claude.brain = brain
    bot.say("go")
    await until(lambda: sum("job_completed" in line for r in bot.claude.requests for line in r.news.splitlines()) == 2)
    assert sorted(page.rpartition("\n")[2] for page in opened) == ["# Green tea", "You are nobody"]


@pytest.mark.parametrize(
    "settings",
    [{"sandbox": {"mode": "none"}}, {"sandbox": {"chromium": "/missing"}}, {"sandbox": {"max_browsers": 0}}],
)
async def test_it_is_left_out_where_it_cannot_run(bot, settings):
    await bot.start(**settings)
    await bot.ask("ping")
    assert "browser" not in bot.claude.requests[0].tools


async def test_a_chat_that_is_open_to_strangers_does_not_have_it(bot):
    await bot.start(chats={f"telegram:{GROUP}": {"open": True}})
    assert "There is no tool browser" in await bot.result_of("browser", GROUP, OWNER, action="read")
