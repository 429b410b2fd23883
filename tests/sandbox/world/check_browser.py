"""The browser where the internet is open to it, and each name that it looks up is seen."""

import asyncio
import os

import pytest

from agentbot.config.sandbox import SandboxSettings
from agentbot.sandbox.browser.client import Unavailable, find_chromium
from agentbot.sandbox.browser.pool import Pool
from agentbot.sandbox.browser.protocol import Step

KINDS = [os.environ["SANDBOX_KIND"]]
PAGE = """<form action=/sent method=post><input name=email><input type=password name=password><button>Go</button></form>
<img src=http://inwards.test/private><script>fetch("http://10.9.0.1/private"); new WebSocket("ws://nas.lan/private")
peer = new RTCPeerConnection({iceServers: [{urls: "stun:10.9.0.1"}]})
peer.createDataChannel(""); peer.setLocalDescription()
</script>"""


@pytest.fixture
async def take(machine, kind):
    if kind not in ("bubblewrap", "landlock-2"):
        pytest.skip("the two ends of the range are enough")
    try:
        program = await asyncio.to_thread(find_chromium, SandboxSettings(), machine.sandbox)
    except Unavailable as why:
        pytest.skip(str(why))
    pool = Pool(machine.launcher, program, machine.data, 1)
    return lambda *step, **more: pool.take(machine.boundary, Step("main", *step, **more))


async def test_it_reaches_the_internet_but_nothing_near_and_calls_nobody_by_itself(take, world):
    (world.folder / "files").mkdir(exist_ok=True)
    (world.folder / "files/form.html").write_text(PAGE)
    report = await take("open", text="http://site.test/files/form.html")
    assert "[3 button Go]" in report.text and {"http://inwards.test", "http://10.9.0.1"} <= set(report.unreached)
    await take("type", 1, "ann@site.test")
    await take("type", 2, "dummy-password")
    assert "hello" in (await take("click", 3)).text
    assert "/private" not in [path for path, _, _ in world.requests]
    assert set(world.queries) <= {"site.test", "inwards.test", "nas.lan"}
    assert "ERR_CERT_AUTHORITY_INVALID" in (await take("open", text="https://forged.test")).text


async def test_it_uses_the_operators_proxy_under_the_same_rule(take, world, monkeypatch, kind):
    if kind != "landlock-2":
        pytest.skip("once is enough")
    monkeypatch.setenv("HTTP_PROXY", "http://192.168.7.5:3128")
    assert "hello" in (await take("open", text="http://site.test")).text
    assert (await take("open", text="http://nas.lan")).unreached == ["http://nas.lan"]
    assert set(world.proxied) == {("site.test", 80)}
