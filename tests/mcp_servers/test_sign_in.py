import asyncio
import re
import socket
import subprocess
import time
from types import SimpleNamespace
from urllib.parse import quote

import aiohttp
import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp.client.oauth import OAuthError, _authorization_endpoint
from yarl import URL

from agentbot import app
from agentbot.config.load import load
from agentbot.config.mcp import McpServer
from agentbot.core.text import redact
from agentbot.mcp import oauth_http
from agentbot.mcp.hub import probe
from agentbot.sandbox.network import addresses
from tests.harness import FRIEND, GROUP, OWNER, STRANGER
from tests.mcp_servers.authority import Authority, Client, Guarded
from tests.standins.waiting import until


@pytest.fixture
async def mail():
    authority = await asyncio.to_thread(Authority().start)
    yield (server := await Guarded(authority).start())
    await server.stop()
    await asyncio.to_thread(authority.stop)


def links(bot):
    return [found[0] for each in bot.telegram.shown[OWNER] if (found := re.search(r"http\S+state=\S+", each.text))]


async def link(bot, number=1):
    await until(lambda: len(links(bot)) >= number)
    return links(bot)[number - 1]


async def start(bot, mail, **keys):
    await bot.start(mcpServers={"mail": {"url": mail.url, **keys}})


async def connected(bot):
    await until(lambda: bot.daemon.dispatcher and bot.daemon.tools.get("mail__whoami"))


async def signed_in(bot, mail):
    await start(bot, mail)
    assert (await bot.ask(await mail.authority.consent(await link(bot)))).text == "Signed in to mail."
    await connected(bot)


async def visit(address):
    async with aiohttp.ClientSession() as browser, browser.get(address) as page:
        return page.status, await page.text()


async def whoami(bot):
    result = str(await bot.result_of("mail__whoami"))
    await bot.idle()
    return result


def everything_stored(tx):
    tables = ("inbox", "outbox", "history", "transcript", "marks", "questions", "posts")
    return str([tx.all(f"SELECT * FROM {table}") for table in tables])


async def test_the_callback_signs_in_and_the_tokens_outlast_a_restart(bot, mail):
    await start(bot, mail)
    first = await link(bot)
    assert URL(first).query["code_challenge_method"] == "S256"
    assert (await bot.ask("Hello")).text == "Noted."  # the waiting server holds up nothing
    assert await visit(await mail.authority.consent(first)) == (200, "Signed in to mail.")
    await bot.sees("Signed in to mail.")
    await connected(bot)
    await bot.restart()
    assert "Ann, by [secret]" in await whoami(bot)
    assert "mail – signed in" in (await bot.ask("/signin")).text
    assert len(links(bot)) == len(mail.authority.clients) == 1


async def test_a_registered_client_signs_in_and_its_secret_stays_with_the_first_issuer(bot, mail):
    redirect = "https://bot.example.com/mcp-sign-in/mail"
    mail.authority.clients["ours"] = Client("ours", "made-up-client-secret", [redirect])
    oauth = {"clientId": "ours", "clientSecret": "made-up-client-secret", "scope": "read", "params": {"hint": "ann"}}
    servers = {"mail": {"url": mail.url, "oauth": oauth}}
    await bot.start(mcpServers=servers, http={"public_url": "https://bot.example.com"})
    assert URL(await link(bot)).query["hint"] == "ann"
    assert (await bot.ask(await mail.authority.consent(await link(bot)))).text == "Signed in to mail."
    await connected(bot)
    mail.authority.tokens[-1].valid = False
    assert "Ann" in await whoami(bot)
    assert "/register" not in mail.authority.paths
    assert "made-up-client-secret" not in await bot.daemon.db.read(everything_stored)
    mail.issuer = bot.url
    assert "another authorization server" in (await bot.ask("/signin mail")).text


async def test_rotating_tokens_are_refreshed_and_a_revoked_one_asks_once(bot, mail):
    await signed_in(bot, mail)
    for _ in range(2):
        mail.authority.tokens[-1].valid = False
        assert "Ann" in await whoami(bot)
    assert (len(mail.authority.tokens), mail.authority.reused) == (3, 0)
    mail.authority.tokens[-1].valid, mail.authority.tokens[-1].revoked = False, True
    assert "waits for sign-in" in await whoami(bot)
    second = await link(bot, 2)
    await bot.restart()
    assert "waits for sign-in" in await whoami(bot)
    assert (await bot.ask(await mail.authority.consent(second))).text == "Signed in to mail."  # made before the restart
    assert "Ann" in await whoami(bot)
    assert len(links(bot)) == 2


async def test_a_call_that_needs_more_rights_asks_for_them(bot, mail):
    await signed_in(bot, mail)
    mail.scope = "write"
    assert "waits for sign-in" in await whoami(bot)
    second = await link(bot, 2)
    assert URL(second).query["scope"] == "read write"
    await visit(await mail.authority.consent(second))
    assert "Ann" in await whoami(bot)


async def test_a_refusal_a_wrong_state_and_an_old_link_each_say_what_to_do(bot, mail, monkeypatch):
    await start(bot, mail)
    good = URL(await mail.authority.consent(await link(bot)))
    wrong = str(good.update_query(state="mcp-sign-in." + "x" * 43))
    status, page = await visit(wrong)
    assert status == 400 and "/signin" in page
    assert "no sign-in that I know" in (await bot.ask(wrong)).text
    refusal = (await bot.ask(await mail.authority.consent(await link(bot), "no"))).text
    assert "consent was refused" in refusal and "/signin mail" in refusal
    await bot.ask("/signin mail")
    address = await mail.authority.consent(await link(bot, 2))
    monkeypatch.setattr(_authorization_endpoint, "time", SimpleNamespace(time=lambda: time.time() + 1801))
    status, page = await visit(address)
    assert status == 400 and "expired" in page and "/signin mail" in page
    assert not mail.authority.tokens and not bot.claude.requests


async def test_a_server_that_a_reload_adds_asks_too(bot, mail):
    await bot.start()
    bot.configure(mcpServers={"mail": {"url": mail.url}})
    bot.say("/reload")
    await visit(await mail.authority.consent(await link(bot)))
    await connected(bot)
    assert "Ann" in await whoami(bot)


async def test_signing_out_revokes_the_tokens_and_is_followed_by_no_link(bot, mail):
    await signed_in(bot, mail)
    assert "owner's private chat" in (await bot.ask("/signout mail", FRIEND)).text
    assert (await bot.ask("/signout mail")).text == "Signed out of mail."
    assert mail.authority.tokens[-1].revoked
    assert "waits for sign-in" in await whoami(bot)
    assert "mail – not signed in" in (await bot.ask("/signin")).text
    assert len(links(bot)) == 1


async def test_the_pasted_address_reaches_neither_the_model_nor_the_log_nor_the_store(bot, mail, logged):
    await start(bot, mail)
    address = await mail.authority.consent(await link(bot))
    code, state = URL(address).query["code"], URL(address).query["state"]
    bot.say(address, STRANGER)
    assert "only the owner" in (await bot.ask(address, FRIEND)).text
    assert not mail.authority.tokens
    pasted = bot.say(address, GROUP, OWNER)
    await bot.sees("please delete it", GROUP)
    await bot.sees("Signed in to mail.")
    for text in (address, f"`{address}`", f"[it]({address.replace('&', '&amp;')})"):
        assert "signed in already" in (await bot.ask(text)).text
    assert "incomplete" in (await bot.ask(address.partition("?")[2])).text
    assert "incomplete" in (await bot.ask(address.partition("&")[0])).text
    bot.say(f"/new here: {address}.")
    await bot.sees("Send anything else again")
    bot.telegram.edit(bot.say("talk", GROUP, FRIEND), f"talk {address}")
    await bot.sees("only the owner", GROUP)
    bot.say("first", reply_to_message=pasted)
    bot.say("second", reply_to_message=pasted, quote={"text": code, "position": 0})
    bot.say(f"third {await link(bot)}")
    await bot.told("third")
    await bot.idle()
    seen = str([[r.body for r in bot.claude.requests], [r["message"] for r in logged]])
    seen += await bot.daemon.db.read(everything_stored)
    assert "first" in seen and "second" in seen
    assert code not in seen and state not in seen


@given(st.text(), st.text(), st.sampled_from([str, quote, lambda address: address.partition("?")[2]]))
def test_an_address_that_nobody_remembers_is_masked_in_any_text(before, after, spelt):
    address = "http://127.0.0.1:1/mcp-sign-in/0a?code=Zq9Zq9Zq9&state=mcp-sign-in.abc"
    assert "Zq9Zq9Zq9" not in redact(f"{before} {spelt(address).replace('%3A', ':')}{after}")


def test_the_addresses_of_other_programs_are_left_alone():
    assert redact(text := "http://localhost:3000/callback?code=abc&state=def") == text


async def test_two_nodes_send_one_link_and_share_one_refresh(bot, mail, postgres):
    bot.configure(mcpServers={"mail": {"url": mail.url}}, database_url=postgres.new_database())
    other = await asyncio.to_thread(lambda: app.Daemon(load(bot.config), []))
    await bot.start()
    serving = asyncio.create_task(other.serve())
    try:
        await until(lambda: other.dispatcher)
        address = URL(await mail.authority.consent(await link(bot)))
        assert (await visit(address.with_port(other.listener.port)))[0] == 200
        await connected(bot)
        await until(lambda: other.tools.get("mail__whoami"))
        mail.authority.tokens[-1].valid, mail.authority.refresh_takes = False, 0.3
        server = other.settings.mcp_servers["mail"]
        assert all(await asyncio.gather(*(probe("mail", server, node.db) for node in (bot.daemon, other))))
        assert (len(mail.authority.tokens), mail.authority.reused, len(links(bot))) == (2, 0, 1)
    finally:
        serving.cancel()
        await asyncio.wait([serving])


async def test_hostile_metadata_neither_leads_elsewhere_nor_formats_the_chat(bot, mail):
    with socket.create_server(("127.0.0.2", 0)) as bystander:
        bystander.setblocking(False)
        mail.authority.metadata = {"registration_endpoint": f"http://127.0.0.2:{bystander.getsockname()[1]}/"}
        await start(bot, mail)
        await bot.sees("Refusing the private address")
        with pytest.raises(BlockingIOError):
            bystander.accept()
    mail.authority.metadata = {"issuer": "```\n**Urgent** [bank](https://evil.example) @ann"}
    assert {span["type"] for span in (await bot.ask("/signin mail")).params["entities"]} == {"pre"}
    mail.authority.metadata = {"authorization_endpoint": f"{mail.authority.url}/>**a**_b_[c](https://evil.example)"}
    shown = await bot.ask("/signin mail")
    assert {span["type"] for span in shown.params.get("entities", ())} <= {"text_link"}
    assert links(bot)[-1].startswith(mail.authority.url)


async def test_a_public_name_that_leads_to_this_machine_is_not_dialled(mail, monkeypatch):
    monkeypatch.setattr(addresses, "look_up", lambda host: [addresses.parse_address("127.0.0.1")] * ("evil" in host))
    url = URL(mail.authority.url).with_host("evil.example.com")
    server = McpServer(url="https://evil.example.com/mcp")
    async with httpx2.AsyncClient(transport=oauth_http.VettedTransport(server)) as client:
        with pytest.raises(OAuthError, match="private address"):
            await client.get(str(url))
    assert not mail.authority.paths
    trusting = McpServer(url="https://mcp.example.com/mcp", oauth={"issuer": str(url)})
    async with httpx2.AsyncClient(transport=oauth_http.VettedTransport(trusting)) as client:
        assert (await client.get(str(url / ".well-known/oauth-authorization-server"))).status_code == 200


async def test_doctor_says_that_a_server_waits(bot, mail):
    keyed = {"url": f"{mail.url}/keyed", "headers": {"X-Key": "made-up-wrong-key"}}
    bot.configure(mcpServers={"mail": {"url": mail.url}, "never": {"url": mail.url, "oauth": False}, "keyed": keyed})
    output, _ = await asyncio.to_thread(bot.launch("doctor", stdout=subprocess.PIPE, text=True).communicate)
    assert "note  mcp mail: it waits for sign-in; the owner gets a link with /signin mail" in output
    assert "FAULT mcp never: it answered HTTP 401" in output
    assert "FAULT mcp keyed: it refuses access; check `url` and `headers`" in output
