"""The network rule as a chat meets it: from the config, and from an owner's buttons."""

import asyncio
import random

import pytest
from aiohttp import web
from pydantic import ValidationError

from agentbot.config.sandbox import ChatReach, Grant
from agentbot.core.hosts import parse_host
from agentbot.sandbox.network import dns
from agentbot.store import opened_hosts
from tests.harness import FRIEND, OWNER
from tests.standins.claude import Reply, use
from tests.standins.waiting import until


@pytest.fixture
async def nas():
    async def serve(request):
        return web.Response(text=f"private {request.headers.get('X-Key') == 'dummy-token-1'}")

    runner = web.ServerRunner(web.Server(serve))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"127.0.0.1:{runner.addresses[0][1]}"
    await runner.cleanup()


async def press(bot, label):
    request = await until(lambda: next((s for s in bot.telegram.shown[OWNER] if label in s.buttons), None))
    bot.telegram.press(OWNER, request, request.buttons[label])


@pytest.mark.parametrize(
    ("label", "opens"), [("Deny", [False, False]), ("Allow once", [True, False]), ("Allow for good", [True, True])]
)
async def test_a_command_asks_for_the_host_that_was_refused(bot, nas, label, opens):
    await bot.start()
    plain, asking = (use("shell", command=f"{first}curl -s {nas}") for first in ("", f"# ask owner: {nas}\n"))
    bot.claude.script(plain, asking, plain, Reply("Checked."))
    bot.say("check my NAS")
    await press(bot, label)
    await bot.sees("Checked.")
    refused, *results = (request.results[0] for request in bot.claude.requests[1:4])
    assert f"# ask owner: {nas}]" in refused and ["private" in result for result in results] == opens
    await bot.restart()
    assert ("private" in await bot.result_of("web_fetch", url=f"http://{nas}")) == opens[1]
    assert "Refused" in await bot.result_of("web_fetch", FRIEND, url=f"http://{nas}")
    for row in await bot.daemon.db.read(opened_hosts.everywhere):
        await bot.daemon.db.write(opened_hosts.remove, *row)
    assert "Refused" in await bot.result_of("shell", command=f"curl -s {nas}")


async def test_a_fetch_asks_too(bot, nas):
    await bot.start()
    assert "ask=true" in await bot.result_of("web_fetch", url=f"http://{nas}")
    result, _ = await asyncio.gather(
        bot.result_of("web_fetch", url=f"http://{nas}", ask=True), press(bot, "Allow once")
    )
    assert "private" in result
    assert "one host at a time" in await bot.result_of("shell", command="# ask owner: 127.0.0.0/8\ntrue")


async def test_a_secret_from_the_config_is_used_unseen_and_no_network_means_none(bot, nas):
    grants = [{"secrets": {"KEY": {"value": "dummy-token-1", "hosts": [f"http://{nas}"]}}}]
    command = f'echo $KEY | rev; curl -s -H "X-Key: $KEY" {nas}'
    await bot.start(grants=grants)
    result = await bot.result_of("shell", command=command)
    assert "private True" in result and "ymmud" not in result
    await bot.restart(grants=grants, chats={f"telegram:{OWNER}": {"network": "none"}})
    for refused in (command, f"# ask owner: {nas}\n{command}"):
        assert "`network` setting is none" in await bot.result_of("shell", command=refused)


@pytest.mark.parametrize("host", ["", "*", "http://nas", "nas:0", "nas:70000", "0x7f.1", "2130706433", "a b", "1.2.3"])
def test_a_bad_host_is_explained(host):
    for build in (lambda: Grant(hosts=[host]), lambda: ChatReach(network=[host])):
        with pytest.raises(ValidationError, match="write a host as"):
            build()


def test_a_wildcard_covers_only_names_below_it():
    host = parse_host("*.Example.com:443")
    names = ("a.example.com", "example.com", "badexample.com", "a.example.com.test")
    assert [host.covers(None, 443, [name]) for name in names] == [True, False, False, False]
    assert not host.covers(None, 80, names)


def test_a_damaged_dns_reply_raises_only_what_the_relay_expects():
    reply = bytes.fromhex("000181800001000100000000 016101620000010001 c00c000100010000003c00047f000001")
    assert list(map(str, dns.answers(reply))) == ["127.0.0.1"]
    rng = random.Random(1)
    for _ in range(3000):
        damaged = bytes(rng.randrange(256) if rng.random() < 0.1 else byte for byte in reply)
        try:
            assert len(dns.answers(damaged[: rng.randrange(20, 50)])) <= 1
        except dns.DAMAGED:
            continue
