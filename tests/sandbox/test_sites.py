"""However a client's bytes are cut up, the site that it asks for is checked before they pass."""

import random
import ssl
from contextlib import suppress

import h11
import pytest

from agentbot.sandbox.network.sites import SiteCheck


def greeting(name):
    outgoing = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=name).do_handshake()
    return outgoing.read()


def in_small_records(hello):
    pieces = [hello[at : at + 50] for at in range(5, len(hello), 50)]
    return b"".join(hello[:3] + len(piece).to_bytes(2) + piece for piece in pieces)


def request(name):
    return b"GET / HTTP/1.1\r\nHost: %b\r\n\r\n" % name.encode()


def check_name(name):
    if name != "listed.test":
        raise PermissionError(name)


def check_request(asked):
    check_name(dict(asked.headers)[b"host"].decode())
    return asked


def passed(data, seed):
    check, dice, out = SiteCheck(check_name, check_request), random.Random(seed), b""
    with suppress(PermissionError, h11.ProtocolError):
        while data:
            size = dice.choice([1, 2, 7, 100, 5000])
            out, data = out + check(data[:size]), data[size:]
    return out


@pytest.mark.parametrize("ask", [greeting, lambda name: in_small_records(greeting(name)), request])
def test_only_the_listed_site_is_asked_for(ask):
    for seed in range(10):
        assert passed(data := ask("listed.test"), seed) == data
        assert passed(ask("other.test"), seed) == b""


@pytest.mark.parametrize(
    "data",
    [
        b"\r\n" + request("other.test"),
        request("other.test").replace(b" ", b"\t"),
        request("other.test").lower(),
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[:16],
        greeting("192.0.2.1"),  # an address is not sent as a name
    ],
    ids=["blank line", "tabs", "lower case", "http2", "no name"],
)
def test_odd_spellings_do_not_pass(data):
    assert {passed(data, seed) for seed in range(10)} == {b""}


@pytest.mark.parametrize(
    "data", [b"SSH-2.0-OpenSSH_9.2 Debian\r\n", b"0021git-upload-pack /r\0host=x\0", b"\0\0\0\x08"]
)
def test_other_protocols_pass_unchanged(data):
    assert {passed(data, seed) for seed in range(10)} == {data}
