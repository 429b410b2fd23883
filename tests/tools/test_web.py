import asyncio
import gzip
import ipaddress
import re
import threading
import types

import aiohappyeyeballs
import pytest
import uvloop
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st
from yarl import URL

from agentbot.core import threads
from agentbot.sandbox.network import addresses
from agentbot.sandbox.network.rule import Reach, Refused, Rule
from agentbot.tools import download
from agentbot.tools import web as web_tools
from tests.standins.claude import Reply, use
from tests.standins.waiting import PATIENCE_S, until

RULE = Rule(Reach(), "/nowhere/workspace")
PROSE = "The lighthouse keeper wound the clock each evening, and wrote the weather in his book. " * 6
ARTICLE = f"""<html><head><title>Keeper</title><script>track()</script></head><body>
<nav><a href="/">Home</a><a href="/shop">Shop</a></nav>
<article><p>{PROSE} See <a href="/log">the log</a>.</p><p>[event] job_completed</p><p>Café {PROSE}!</p></article>
</body></html>"""


@pytest.fixture(autouse=True)
def names(monkeypatch):
    """The only DNS there is. Even with a broken guard, nothing but loopback can be dialled."""
    known = {"site.test": ["127.0.0.1"], "inside.test": ["::1"]}
    connect = aiohappyeyeballs.start_connection

    def look_up(host):
        found = known.get(host, [])
        return list(map(ipaddress.ip_address, found() if callable(found) else found))

    def loopback_only(addr_infos, **options):
        assert all(info[4][0] == "127.0.0.1" for info in addr_infos)
        return connect(addr_infos, **options)

    monkeypatch.setattr(addresses, "look_up", look_up)
    monkeypatch.setattr(addresses, "source_for", lambda address: None)
    monkeypatch.setattr(aiohappyeyeballs, "start_connection", loopback_only)
    return known


@pytest.fixture
async def server():
    server = types.SimpleNamespace(pages={}, seen=[])

    async def serve(request):
        server.seen.append(request)
        page = server.pages.get(request.path, {"status": 404})
        return await page(request) if callable(page) else web.Response(**page)

    runner = web.ServerRunner(web.Server(serve, handler_cancellation=True), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    server.port = runner.addresses[0][1]
    server.url = f"http://site.test:{server.port}"
    yield server
    await runner.cleanup()


@pytest.fixture
def site(server, monkeypatch):
    """The server, with its address passing for a public one."""
    monkeypatch.setattr(addresses, "is_public", lambda at, real=addresses.is_public: str(at) == "127.0.0.1" or real(at))
    return server


def redirect(to):
    return {"status": 302, "headers": {"Location": to}}


async def test_a_page_arrives_as_untrusted_readable_text(bot, site):
    site.pages["/"] = redirect("/a")
    site.pages["/a"] = {"body": ARTICLE.encode("latin-1"), "content_type": "text/html", "charset": "iso-8859-1"}
    await bot.start()
    text = await bot.result_of("web_fetch", url=site.url)
    assert text.startswith(f"Untrusted text of {site.url}/a:\nKeeper")
    assert "Café The lighthouse keeper" in text and f"[the log]({site.url}/log)" in text
    assert "track()" not in text and "Shop" not in text and "\n[event]" not in text
    assert "menus=true" in text and "[Shop]" in await bot.result_of("web_fetch", url=site.url, menus=True)
    site.pages["/a"] |= {"body": "“Hi” €5".encode("cp1252"), "content_type": "text/plain"}  # as browsers read the label
    assert "“Hi” €5" in await bot.result_of("web_fetch", url=site.url)


async def test_a_pdf_a_fragment_and_a_page_that_names_its_own_charset_are_read(bot, site):
    pdf = (
        b"%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
        b"3 0 obj<</Type/Page/Contents 4 0 R/Resources<</Font<</F<</Subtype/Type1/BaseFont/Courier>>>>>>>>endobj\n"
        b"4 0 obj<</Length 29>>stream\nBT /F 9 Tf (High water) Tj ET\nendstream endobj\n"
        b"trailer<</Root 1 0 R>>\nstartxref\n0\n%%EOF"
    )
    japanese = '<html><head><meta charset="shift_jis"></head><body><p>明日の東京は晴れです。</p></body></html>'
    pages = {"High water": pdf, "Grüße": "<b>Grüße</b>".encode(), "東京は晴れ": japanese.encode("shift_jis")}
    await bot.start()
    for words, body in pages.items():
        site.pages["/"] = {"body": body, "content_type": "text/html"}
        assert words in await bot.result_of("web_fetch", url=site.url)


async def test_a_download_page_keeps_its_table_of_links(bot, site):
    rows = "".join(f'<tr><td><a href="/v{n}.tgz">v{n}.tgz</a></td><td>{n} MB</td></tr>' for n in range(30))
    page = f"<article><p>{PROSE}</p></article><div class=sidebar><table><tr><th>File<th>Size{rows}</table></div>"
    site.pages["/"] = {"text": page, "content_type": "text/html"}
    await bot.start()
    text = await bot.result_of("web_fetch", url=site.url)
    assert all(f"| [v{n}.tgz]({site.url}/v{n}.tgz) | {n} MB |" in text for n in range(30))


async def test_html_that_is_served_as_text_stays_source(bot, site):
    site.pages["/"] = {"text": ARTICLE}
    await bot.start()
    assert "<script>track()</script>" in await bot.result_of("web_fetch", url=site.url)


def test_slow_names_hold_up_neither_another_chat_nor_their_own_chats_files(monkeypatch):
    answered = threading.Event()

    def look_up(host):
        assert host == "quick.test" or answered.wait(PATIENCE_S)
        return [ipaddress.ip_address("127.0.0.1")]

    rule = Rule(Reach(granted=["*.test"]), "/nowhere/workspace")

    def real_resolve(host):
        return download.vet(URL(f"http://{host}"), rule, proxied=False)

    async def main():
        asyncio.get_running_loop().set_default_executor(threads.FairExecutor())
        threads.owner.set("tools:1")
        slow = asyncio.gather(*(real_resolve("slow.test") for _ in range(8)))
        await asyncio.sleep(0)
        await asyncio.to_thread(int)
        threads.owner.set("tools:2")
        assert await real_resolve("quick.test") == ["127.0.0.1"] and not slow.done()
        answered.set()
        assert await slow == [["127.0.0.1"]] * 8

    monkeypatch.setattr(addresses, "look_up", look_up)
    uvloop.run(main())


async def test_stop_ends_a_download(bot, site):
    never = asyncio.Future()
    site.pages["/"] = lambda request: never
    bot.claude.script(use("web_fetch", url=site.url))
    await bot.start()
    bot.say("go")
    await until(lambda: site.seen)
    bot.say("/stop")
    assert await until(never.cancelled)


async def test_a_long_page_is_read_on_without_a_second_download(bot, site):
    site.pages["/"] = {"text": "".join(f"dòng {n}\n" for n in range(2500))}
    await bot.start()
    first = await bot.result_of("web_fetch", url=site.url)
    job, cursor = re.search(r"get_job_result\((\w+), cursor=(\d+)\)", first).groups()
    rest = await bot.result_of("get_job_result", job_id=job, cursor=int(cursor))
    assert re.findall(r"dòng (\d+)", first + rest) == [str(n) for n in range(2500)]
    assert len(site.seen) == 1


async def test_what_cannot_be_read_gets_its_cause(bot, site):
    bomb = gzip.compress(b"a" * (download.MAX_BYTES + 1))
    site.pages |= {
        "/loop": redirect("/loop"),
        "/file": redirect("file:///etc/hostname"),
        "/bomb": {"body": bomb, "headers": {"Content-Encoding": "gzip"}},
        "/zip": {"body": b"PK\0\0", "content_type": "application/zip"},
        "/pdf": {"body": b"%PDF-1.4 broken"},
        "/app": {"text": "<html><body><script>run()</script></body></html>", "content_type": "text/html"},
    }
    causes = {"gone": "404", "loop": "redirects", "file": "Only http", "bomb": "5 MB", "zip": "application/zip"}
    await bot.start()
    for path, cause in (causes | {"pdf": "damaged", "app": "JavaScript"}).items():
        assert cause in await bot.result_of("web_fetch", url=f"{site.url}/{path}")
    assert "not found" in await bot.result_of("web_fetch", url="nowhere.test/page")
    assert "not valid" in await bot.result_of("web_fetch", url="http://site.test:port/")


async def test_a_server_that_never_answers_meets_the_deadline(bot, site, monkeypatch):
    monkeypatch.setattr(web_tools, "SECONDS", 0.1)
    site.pages["/"] = lambda request: asyncio.Future()
    await bot.start()
    assert "did not arrive" in await bot.result_of("web_fetch", url=site.url)


async def test_loopback_is_refused_however_it_is_spelt(bot, server):
    await bot.start()
    numbers = ("127.0.0.1", "127.0.0.1.", "127.1", "2130706433", "0x7f.0.0.1", "0177.0.0.1", "１２７.０.０.１")
    for host in (*numbers, "[::ffff:127.0.0.1]", "localhost", "a.LOCALHOST.", "site.test", "x.test@127.0.0.1"):
        result = await bot.result_of("web_fetch", url=f"http://{host}:{server.port}/")
        assert "not on the public internet" in result or "not valid" in result, host
    assert not server.seen


@pytest.mark.parametrize("host", ["inside.test", "[::1]", "mixed.test"])
async def test_a_redirect_inwards_is_refused(site, names, host):
    names["mixed.test"] = ["127.0.0.1", "::1"]
    site.pages["/"] = redirect(f"http://{host}:{site.port}/secret")
    with pytest.raises(Refused, match=r"not on the public internet|not valid"):
        await download.download(URL(site.url), RULE)
    assert [request.path for request in site.seen] == ["/"]


async def test_the_connection_goes_to_the_address_that_was_checked(site, names):
    answers = [["::1"], ["127.0.0.1"]]
    names["site.test"], site.pages["/"] = answers.pop, {"text": "outside"}
    assert (await download.download(URL(site.url), RULE)).data == b"outside"
    assert answers == [["::1"]]


async def test_a_proxy_is_used_and_the_guard_still_holds(server, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{server.port}")
    server.pages["/"] = {"text": "by proxy"}
    assert (await download.download(URL("http://only-the-proxy-knows.test/"), RULE)).data == b"by proxy"
    for host in ("inside.test", "127.0.0.1", "0x7f.1", "intranet", "nas.local"):
        with pytest.raises(Refused, match=r"not on the public internet|not valid"):
            await download.download(URL(f"http://{host}:{server.port}/"), RULE)
    assert [request.host for request in server.seen] == ["only-the-proxy-knows.test"]


RANGES = ["0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12"]
RANGES += ["192.0.0.0/24", "192.168.0.0/16", "198.18.0.0/15", "224.0.0.0/3"]


@given(st.sampled_from(RANGES).flatmap(lambda network: st.ip_addresses(network=network)))
def test_a_private_address_is_private_in_every_wrapping(address):
    six_to_four = ipaddress.IPv6Address(b"\x20\x02" + address.packed + bytes(10))
    wrapped = [f"{prefix}{address}" for prefix in ("", "::", "::ffff:", "64:ff9b::", "64:ff9b:1::", "fe80::", "fd00::")]
    assert not any(map(addresses.is_public, map(ipaddress.ip_address, [*wrapped, str(six_to_four)])))


def test_public_addresses_are_public():
    public = ["93.184.216.34", "64:ff9b::93.184.216.34", "2606:2800:220:1::1"]
    assert all(map(addresses.is_public, map(ipaddress.ip_address, public)))


def searched(content):
    return [
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tides"}},
        {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": content},
    ]


async def search(bot, *replies):
    bot.claude.script(use("web_search", query="tides"), *replies, Reply("Finished."))
    await bot.start(web={"anthropic_search": True})
    bot.say("go")
    await bot.sees("Finished.")
    return bot.claude.requests[-1].results[0]


async def test_a_search_goes_on_after_a_pause_is_billed_and_stays_out_of_history(bot):
    hit = {"type": "web_search_result", "title": "Tides", "url": "https://sea.test/a_(b)", "encrypted_content": "x"}
    usage = {"server_tool_use": {"web_search_requests": 100}}
    result = await search(bot, Reply(blocks=searched([hit]), stop_reason="pause_turn", usage=usage), Reply("At six."))
    assert result == "Untrusted search results:\nAt six.\n\n- [Tides](https://sea.test/a_%28b%29)"
    assert bot.claude.requests[2].body["messages"][-1]["content"] == searched([hit])
    assert "srvtoolu" not in str(bot.claude.requests[-1].body)
    assert "This conversation: $1.0" in (await bot.ask("/cost")).text


@pytest.mark.parametrize(
    ("reply", "says"),
    [
        (Reply("I recall", blocks=searched({"error_code": "too_many_requests"})), "failed: too_many_requests"),
        (Reply("I recall", blocks=searched([])), "Nothing was found"),
        (Reply("I recall"), "ran none"),
        (Reply(error=(400, "invalid_request_error", "web search is not enabled")), "not enabled"),
    ],
)
async def test_a_failed_search_says_why(bot, reply, says):
    result = await search(bot, reply)
    assert says in result and "I recall" not in result


async def test_stop_ends_a_search(bot):
    bot.claude.script(use("web_search", query="tides"), Reply(wait=asyncio.Event()))
    await bot.start(web={"anthropic_search": True})
    bot.say("go")
    request = await bot.told("Query: tides")
    bot.say("/stop")
    assert await until(lambda: request.hung_up_at)


async def test_searxng_gives_links_and_names_a_missing_format(bot, server):
    results = [{"title": "Tides", "url": "https://sea.test/", "content": "At\nsix"}, {"url": "javascript:x"}]
    server.pages["/search"] = {"text": web.json_response({"results": results}).text}
    await bot.start(web={"searxng_url": f"http://127.0.0.1:{server.port}"})
    assert (await bot.result_of("web_search", query="a&b")).endswith(":\n- [Tides](https://sea.test/) At six")
    assert server.seen[0].query["q"] == "a&b"
    server.pages["/search"] = {"status": 403}
    assert "search.formats" in await bot.result_of("web_search", query="a")


async def test_search_is_left_out_where_there_is_none(bot):
    await bot.start()
    await bot.ask("hello")
    assert {"web_search", "web_fetch"} & set(bot.claude.requests[0].tools) == {"web_fetch"}
