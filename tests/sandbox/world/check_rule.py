"""What a command may connect to, and that ordinary work does not notice."""

import asyncio
import os
import shlex
import shutil
import socket
import tarfile
import zipfile
from dataclasses import replace

import pytest
from yarl import URL

from agentbot.sandbox.kernel import SOCKET_ABI
from agentbot.sandbox.network.rule import Reach, Refused, Rule
from agentbot.tools.download import download
from tests.standins.waiting import until

KINDS = [os.environ["SANDBOX_KIND"]]
NEAR = [
    *("127.0.0.1", "localhost", "[::1]", "0.0.0.0", "0x7f.1", "[::ffff:127.0.0.1]", "10.9.0.1", "192.168.7.5"),
    *("169.254.7.7", "100.64.7.7", "198.18.0.9", "inwards.test", "nas.lan"),
    "93.184.217.1",  # the machine's own public address
]


def curl(url):
    return f"curl -fsSm 9 {url}"


def python(code):
    return "python3 -ISc " + shlex.quote(f"from socket import *\n{code}")


async def fetch(machine, url):
    rule = await asyncio.to_thread(Rule, machine.boundary.reach, str(machine.boundary.workspace))
    return (await download(URL(url), rule)).data


async def test_the_internet_is_open_and_all_that_is_near_is_closed(machine, world):
    for url in ("http://site.test", "https://site.test", "http://93.184.216.34", "http://faked.test"):
        assert await machine.output(curl(url)) == "hello"
    assert await fetch(machine, "http://site.test") == await fetch(machine, "http://faked.test") == b"hello"
    world.requests.clear()
    await machine.refuses(*(curl(f"http://{host}") for host in NEAR), saying="not on the public internet.*`hosts`")
    for host in NEAR:
        with pytest.raises(Refused):
            await fetch(machine, f"http://{host}")
    assert not world.requests
    for host in NEAR:  # the probes themselves work
        assert await machine.output(curl(f"http://{host}"), confined=False) == "hello"


@pytest.mark.parametrize("host", ["nas.lan", "*.lan:80", "192.168.7.0/24"])
async def test_a_grant_opens_its_host_and_no_other(machine, host):
    machine.grant(reach=Reach(granted=[host]))
    assert await machine.output(curl("nas.lan")) == "hello" and await fetch(machine, "http://nas.lan") == b"hello"
    await machine.refuses(curl("10.9.0.1"), saying=r"# ask owner: 10\.9\.0\.1:80\]")


async def test_a_list_keeps_other_hosts_and_their_names_in(machine, world):
    machine.grant(reach=Reach(public=["site.test"], opened=["inwards.test"]))
    assert await machine.output(curl("https://site.test")) == "hello"
    await machine.refuses(curl("other.test"), curl("93.184.216.35"), saying="`network` setting")
    await machine.refuses(curl("inwards.test"), saying="not on the public internet")
    with pytest.raises(Refused):
        await fetch(machine, "http://other.test")
    assert "other.test" not in world.queries
    machine.grant(reach=Reach(granted=["site.test"], offline=True))
    await machine.refuses(curl("site.test"), curl("93.184.216.34"), saying="is none")


@pytest.mark.parametrize("proxy", ["", "http://127.0.0.1:3128"])
async def test_a_list_keeps_out_other_sites_at_a_listed_address(machine, world, monkeypatch, proxy):
    monkeypatch.setenv("ALL_PROXY", proxy)
    machine.grant(reach=Reach(public=["site.test"]))
    assert await machine.output(curl("http://site.test https://site.test")) == "hellohello"
    world.requests.clear()
    twins = [curl(f"-p --connect-to ::site.test: {scheme}://twin.test") for scheme in ("http", "https")]
    await machine.refuses(*twins, saying="twin.test:[0-9]+ is not among the hosts")
    await machine.refuses(curl("-pk https://93.184.216.34"), saying="must name it too")
    assert not world.requests
    second = f"{curl('-p site.test')} --next -fsSp -H 'Host: twin.test' site.test"  # on the same connection
    await machine.refuses(second, saying="twin.test:80 is not among")
    assert len(world.requests) == 1
    machine.grant(reach=Reach(public=["93.184.216.34"]))  # an address stands for all that it serves
    assert await machine.output(curl("-H 'Host: twin.test' 93.184.216.34")) == "hello"


async def test_a_listed_host_may_speak_first_and_in_any_protocol(machine):
    async def greet(reader, writer):
        writer.write(b"220 ready\r\n")
        writer.write(await reader.readline())
        writer.close()

    machine.grant(reach=Reach(public=["site.test"]))
    talk = "s = create_connection(('site.test', 2525)); f = s.makefile(); f.readline(); s.send(b'EHLO me\\n')"
    async with await asyncio.start_server(greet, "93.184.216.34", 2525):
        assert await machine.output(python(f"{talk}; print(f.read(), end='')")) == "EHLO me\n"


async def test_a_listed_host_gets_the_last_of_what_a_command_sent(machine):
    sizes = asyncio.Queue()

    async def count(reader, writer):
        size = 0
        while data := await reader.read(65_536):
            size += len(data)
            await asyncio.sleep(0.002)
        writer.close()
        sizes.put_nowait(size)

    machine.grant(reach=Reach(public=["site.test"]))
    async with await asyncio.start_server(count, "93.184.216.34", 9000):
        await machine.output("head -c 10000000 /dev/zero > /dev/tcp/site.test/9000")
        assert await sizes.get() == 10_000_000


async def test_a_listed_host_that_is_down_fails_as_it_would_anywhere(machine):
    machine.grant(reach=Reach(public=["site.test"]))
    await machine.refuses(curl("site.test:9001"), saying="Couldn't connect|Could not connect|refused")
    with socket.create_server(("93.184.216.34", 9002), backlog=0), socket.socket() as filler:
        await asyncio.to_thread(filler.connect, ("93.184.216.34", 9002))  # the server now ignores all others
        await machine.refuses("curl -fsSm 1.5 site.test:9002", saying="timed out")


async def test_no_other_protocol_leads_round(machine, world):
    near = "('192.168.7.53', 80)"
    await machine.refuses(
        python(f"socket(AF_INET, SOCK_STREAM, 262).connect({near})"),  # Multipath TCP
        python(f"socket().sendto(b'GET /', MSG_FASTOPEN, {near})"),
        python(f"socket().sendmsg([b'GET /'], [], MSG_FASTOPEN, {near})"),
        python(f"socket(type=SOCK_DGRAM).connect({near})"),
        python("socket(AF_INET, SOCK_DGRAM, IPPROTO_ICMP)"),
        python("socket(AF_PACKET, SOCK_RAW)"),
        saying="not supported|unreachable",
    )
    with socket.socket(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as udp:
        udp.bind(("127.0.0.1", 5000))
        await machine.output(python("socket(type=SOCK_DGRAM).sendmsg([b'x'], [], 0, ('127.0.0.1', 5000))"))
        with pytest.raises(BlockingIOError):
            udp.recv(1)
    assert not world.requests


SWAPPING = """
import ctypes, os, sys, threading
libc, tcp, unix = ctypes.CDLL(None), socket(), socket(AF_UNIX)
near, local = bytes([2, 0, 0, 80, 192, 168, 7, 5]) + bytes(8), b"\\1\\0nowhere".ljust(16, b"\\0")
address = ctypes.create_string_buffer(local)
def swap():
    while True:
        for fd, raw in ((tcp.fileno(), near), (unix.fileno(), local)):
            os.dup2(fd, 99)
            ctypes.memmove(address, raw, 16)
threading.Thread(target=swap, daemon=True).start()
sys.setswitchinterval(1e-5)
for _ in range(1500):
    libc.connect(99, address, 16)
tcp.getpeername()
"""


async def test_swapping_the_socket_and_address_during_a_call_gains_nothing(machine):
    if machine.sandbox.kind == "landlock" and machine.sandbox.abi < SOCKET_ABI:
        pytest.skip("there are no Unix sockets to swap with")
    await machine.refuses(python(SWAPPING), saying="endpoint is not connected")


async def test_a_server_is_its_workspaces_alone_and_outlives_the_daemon(machine):
    server = await machine.start("echo own > page; python3 -m http.server 8000")
    await until(lambda: "Serving" in (server.folder / "output").read_text())
    await machine.launcher.close()
    assert await machine.output(curl("localhost:8000/page")) == "own\n"
    assert await fetch(machine, "http://localhost:8000/page") == b"own\n"
    with pytest.raises(ConnectionRefusedError):
        await asyncio.open_connection("10.9.0.1", 8000)
    machine.grant(workspace=machine.workspace.with_name("theirs"))
    await machine.refuses(curl("localhost:8000/page"), saying="not on the public internet")
    server.stop()
    await server.wait()


async def test_a_port_cannot_be_shared_with_another_program(machine):
    with socket.create_server(("", 8001), reuse_port=True):
        await machine.refuses(python("create_server(('', 8001), reuse_port=True)"), saying="already in use")


async def test_a_test_suite_can_use_loopback(machine):
    await machine.output(
        python("""
import asyncio, errno
for _ in range(300):
    socket().close()
with socket() as probe:
    probe.bind(("", 0))
    address = "127.0.0.1", probe.getsockname()[1]
client = socket()
assert client.connect_ex(address) == errno.ECONNREFUSED
server = create_server(address)
server.listen()
assert client.connect_ex(address) == 0
client.close()
assert server.accept()[0].recv(1) == b""

async def main():
    server = await asyncio.start_server(lambda _, out: out.close(), "localhost", 8002)
    for reader, _ in await asyncio.gather(*(asyncio.open_connection("localhost", 8002) for _ in range(90))):
        assert await reader.read() == b""
asyncio.run(main())
""")
    )
    if machine.sandbox.kind == "bubblewrap" or machine.sandbox.abi >= SOCKET_ABI:
        own = "s = create_server('own', family=AF_UNIX); (c := socket(AF_UNIX)).connect('own'); c.close()"
        await machine.output(python(f"{own}; assert s.accept()[0].recv(1) == b''"))


@pytest.mark.parametrize("proxy", ["http://127.0.0.1:3128", "socks5h://192.168.7.5:3128"])
async def test_the_operators_proxy_works_and_is_no_way_in(machine, world, monkeypatch, proxy):
    monkeypatch.setenv("ALL_PROXY", proxy)
    assert await machine.output(f"{curl('site.test')} && {curl('https://site.test')}") == "hellohello"
    inwards = curl("127.0.0.1"), curl("https://inwards.test"), curl("--fail-early site.test localhost")
    await machine.refuses(*inwards, saying="not on the public internet")
    assert set(world.proxied) == {("site.test", 80), ("site.test", 443)}


async def test_pip_and_npm_install_by_name(machine, world):
    if KINDS != ["landlock"] or not shutil.which("npm"):
        pytest.skip("slow, and needs npm")
    (files := world.folder / "files").mkdir()
    with zipfile.ZipFile(files / "greet-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greet-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: greet\nVersion: 1\n")
        wheel.writestr("greet-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("greet-1.dist-info/RECORD", "")
    with tarfile.open(files / "greet.tgz", "w:gz") as package:
        package.add(machine.file("greet/package.json", '{"name": "greet", "version": "1.0.0"}'), "package/package.json")
    await machine.output("python3 -m pip install --no-index -f https://site.test/files/ -t here greet")
    npm = "npm --no-audit --fetch-retries 0 --cafile $SSL_CERT_FILE --registry https://site.test"
    await machine.output(f"{npm} install https://site.test/files/greet.tgz")
    assert await machine.output("ls -d here/greet* node_modules/*") == "here/greet-1.dist-info\nnode_modules/greet\n"


async def test_where_the_rule_cannot_be_applied_there_is_no_network(machine, world):
    machine.launcher.sandbox = replace(machine.sandbox, offline="a reason")
    probes = (python(f"socket().connect(('{host}', 80))") for host in ("127.0.0.1", "93.184.216.34"))
    await machine.refuses(*probes, saying="Connection refused|unreachable|not supported")
