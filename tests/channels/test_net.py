"""The proxy variables. The services get names that only the proxy knows, so nothing works unless it goes through."""

import asyncio
import base64
import contextlib
import re

import pytest
from yarl import URL

from channels.base import Misconfigured, Unavailable
from channels.messages import Part

ANN = 1001


class Proxy:
    """Speaks HTTP and SOCKS5, and passes every connection to one loopback port."""

    def __init__(self, port):
        self.port, self.heads, self.writers = port, [], []

    async def __call__(self, reader, writer):
        first = await reader.readexactly(1)
        answers, upstream = await asyncio.open_connection("127.0.0.1", self.port)
        self.writers += [writer, upstream]
        if first == b"\x05":
            await reader.read(100)
            writer.write(b"\x05\x00")
            self.heads.append(await reader.read(300))
            writer.write(b"\x05\x00\x00\x01" + bytes(6))
        else:
            self.heads.append(head := first + await reader.readuntil(b"\r\n\r\n"))
            if head.startswith(b"CONNECT"):
                writer.write(b"HTTP/1.1 502 Bad Gateway\r\n\r\n")
            else:
                upstream.write(re.sub(rb" ws://", b" http://", head, count=1))
        await asyncio.gather(self.pipe(reader, upstream), self.pipe(answers, writer))

    async def pipe(self, reader, writer):
        with contextlib.suppress(ConnectionError), contextlib.closing(writer):
            while data := await reader.read(2**16):
                writer.write(data)


@pytest.fixture(params=["telegram", "discord", "slack"])
def bench(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
async def proxy(bench):
    proxy = Proxy(URL(bench.url).port)
    async with await asyncio.start_server(proxy, "127.0.0.1", 0) as server:
        proxy.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield proxy
        await bench.stop()
        for writer in proxy.writers:
            writer.close()


@pytest.mark.parametrize(
    ("variable", "scheme"), [("HTTP_PROXY", "http://"), ("http_proxy", ""), ("ALL_PROXY", "socks5h://")]
)
async def test_calls_events_and_downloads_go_through_the_proxy(bench, proxy, monkeypatch, tmp_path, variable, scheme):
    monkeypatch.setenv(variable, scheme + proxy.address)
    bench.fake.url = "http://service.localhost:1"
    await bench.start(url=bench.fake.url)
    if bench.channel.name == "telegram":
        bench.fake.say(ANN, None, document=bench.fake.file(b"notes"))
    elif bench.channel.name == "slack":
        bench.fake.say(ANN, "", files=[bench.fake.file(b"notes")])
    else:
        await bench.fake.say(ANN, "", attachments=[bench.fake.file(b"notes", "a.txt")])
    await bench.channel.download((await bench.hear()).attachments[0], tmp_path / "file", 100)
    await bench.channel.send(str(ANN), Part("got it"))
    assert ((tmp_path / "file").read_bytes(), bench.fake.screen(ANN)) == (b"notes", ["got it"])
    assert all(b"service.localhost" in head for head in proxy.heads)


async def test_https_is_tunnelled_with_the_proxys_password_which_no_error_shows(bench, proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://ann:made-up@{proxy.address}")
    with pytest.raises(Unavailable, match="proxy") as raised:
        await bench.connect(url="https://service.localhost:1")
    assert proxy.heads[0].startswith(b"CONNECT service.localhost:1 ")
    assert base64.b64encode(b"ann:made-up") in proxy.heads[0]
    assert "made-up" not in str(raised.value)


async def test_no_proxy_exempts_a_host(bench, proxy, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", proxy.address)
    monkeypatch.setenv("NO_PROXY", "example.com, 127.0.0.1")
    await bench.start()
    assert not proxy.heads


@pytest.mark.parametrize("value", ["socks5://127.0.0.1", "http://127.0.0.1:port", "ftp://127.0.0.1:1"])
async def test_a_malformed_proxy_is_named(bench, monkeypatch, value):
    monkeypatch.setenv("ALL_PROXY", value)
    with pytest.raises(Misconfigured, match="ALL_PROXY"):
        await bench.connect()
