"""Starts Chromium, and takes steps until the daemon hangs up. Playwright reaches Chromium by pipes, not by a port.

argv: Chromium's path, and the number of the socket to the daemon.
"""

import asyncio
import dataclasses
import fcntl
import functools
import json
import os
import shutil
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

from playwright.async_api import BrowserContext, Error, Playwright, async_playwright

from .actions import Session
from .protocol import TRY_OWN_SANDBOX, Step

PROFILE, CACHE = Path(".browser"), Path(".cache/browser")
_COOKIES, _TEMP = PROFILE / "cookies.json", CACHE / "tmp"
_WANTED = PROFILE / "wanted"  # asks the browser that has the profile, on another node perhaps, to end after its step
_MOST_AGENTS = 8
_LOCK_S = 35  # longer than a step
_ELEMENT_S = 5  # for one to become visible and enabled
_FEATURES_OFF = (  # this list replaces Playwright's
    "AsyncDns",  # the sandbox carries DNS only as glibc asks it
    *("HttpsUpgrades", "HttpsFirstBalancedModeAutoEnable", "PaintHolding", "DestroyProfileOnBrowserClose"),
    *("AvoidUnnecessaryBeforeUnloadCheckSync", "AvoidCorsURLLoaderRestartOnRedirect"),
    # Each of these calls Google.
    *("AutofillServerCommunication", "OptimizationHints", "NetworkTimeServiceQuerying", "MediaRouter", "Translate"),
    *("AimEnabled", "PreconnectToSearch", "LensOverlay"),
)
_NOWHERE = "https://127.0.0.1:1"  # for what cannot be turned off: Chromium itself refuses this port
_FLAGS = (  # beside Playwright's, which turn off sync, updates, extensions and crash reports
    *(
        "--disable-gpu",
        "--disable-gpu-shader-disk-cache",
        "--disable-quic",
        "--no-pings",
        "--disable-domain-reliability",
    ),
    f"--disable-features={','.join(_FEATURES_OFF)}",
    *(f"--{flag}={_NOWHERE}" for flag in ("gaia-url", "component-updater=url-source", "gcm-checkin-url")),
    f"--disk-cache-size={100 * 2**20}",
)
_PREFERENCES = {
    "plugins": {"always_open_pdf_externally": True},  # its viewer has no outline
    "safebrowsing": {"enabled": False},
    "signin": {"allowed": False, "allowed_on_next_startup": False},
    "search": {"suggest_enabled": False},
    "alternate_error_pages": {"enabled": False},
    "net": {"network_prediction_options": 2},
    "credentials_enable_service": False,
    "profile": {"password_manager_leak_detection": False},
    "browser": {"enable_spellchecking": False},
    "spellcheck": {"dictionaries": [], "dictionary": ""},
}


def _claim_profile() -> None:
    """For the life of this process."""
    (PROFILE / "Default").mkdir(0o700, parents=True, exist_ok=True)
    lock, deadline = os.open(PROFILE / "lock", os.O_RDWR | os.O_CREAT, 0o600), time.monotonic() + _LOCK_S
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        if time.monotonic() > deadline:
            sys.exit("another node is using this workspace's browser; try again later")
        _WANTED.touch()
        time.sleep(0.1)
    _WANTED.unlink(missing_ok=True)
    for stale in PROFILE.glob("Singleton*"):  # Chromium's own lock would hold for good once the host's name changes
        stale.unlink()
    (PROFILE / "Default/Preferences").write_text(json.dumps(_PREFERENCES))
    for cache in (PROFILE / "Default/Service Worker", PROFILE / "GPUPersistentCache"):  # no flag moves these
        cache.mkdir(exist_ok=True)
        (cache / "CACHEDIR.TAG").write_text("Signature: 8a477f597d28d172789f06886806bc55\n")  # backups skip it
    shutil.rmtree(_TEMP, ignore_errors=True)
    _TEMP.mkdir(0o700, parents=True, exist_ok=True)


async def _launch(playwright: Playwright, program: str) -> BrowserContext:
    launch = functools.partial(
        playwright.chromium.launch_persistent_context,
        PROFILE.resolve(),
        executable_path=program,
        args=[*_FLAGS, f"--disk-cache-dir={CACHE.resolve()}"],
        env={**os.environ, "TMPDIR": f"/proc/self/cwd/{_TEMP}"},  # it holds a socket, whose path must be short
        timeout=0,
    )
    context = None
    if os.environ.get(TRY_OWN_SANDBOX):
        with suppress(Error):  # the machine allows no user namespace inside another
            context = await launch(chromium_sandbox=True)
    context = context or await launch(chromium_sandbox=False)
    context.set_default_timeout(_ELEMENT_S * 1000)
    with suppress(FileNotFoundError, ValueError):
        cookies = json.loads(_COOKIES.read_text())
        await context.clear_cookies()
        try:
            await context.add_cookies(cookies)
        except Error:  # one that it no longer takes must not cost the others
            await asyncio.gather(*(context.add_cookies([cookie]) for cookie in cookies), return_exceptions=True)
    return context


async def _save_cookies(context: BrowserContext) -> None:
    """Chromium drops a session's cookies when it ends, and writes the others only every 30 s."""
    with suppress(OSError):  # a full disk
        (draft := _COOKIES.with_suffix(".new")).write_text(json.dumps(await context.cookies()))
        draft.replace(_COOKIES)


async def _take_steps(context: BrowserContext, steps: asyncio.Queue[Step], daemon: asyncio.StreamWriter) -> None:
    sessions: dict[str, Session] = {}  # the one that was used last comes last
    while not (steps.empty() and _WANTED.exists()):
        try:
            step = await asyncio.wait_for(steps.get(), 1)
        except TimeoutError:
            continue
        session = sessions.pop(step.agent) if step.agent in sessions else Session(context)
        sessions[step.agent] = session
        if len(sessions) > _MOST_AGENTS:
            await sessions.pop(next(iter(sessions))).tabs.close()
        report = await session.take(step)
        await _save_cookies(context)
        daemon.write(json.dumps(dataclasses.asdict(report)).encode() + b"\n")


async def _serve(program: str, link: socket.socket) -> None:
    async def listen() -> None:
        with suppress(ConnectionError):
            async for line in reader:
                steps.put_nowait(Step(**json.loads(line)))

    reader, writer = await asyncio.open_connection(sock=link, limit=2**21)
    steps = asyncio.Queue[Step]()
    async with async_playwright() as playwright:
        context = await _launch(playwright, program)
        listening, working = asyncio.create_task(listen()), asyncio.create_task(_take_steps(context, steps, writer))
        context.on("close", lambda _: reader.feed_eof())  # Chromium has crashed
        await asyncio.wait([listening, working], return_when=asyncio.FIRST_COMPLETED)
        if not working.cancel():
            working.result()
        await _save_cookies(context)
        await context.close()


def main() -> None:
    program, link = sys.argv[-2], socket.socket(fileno=int(sys.argv[-1]))
    link.set_inheritable(False)
    os.environ["TMPDIR"] = str(_TEMP.resolve())
    try:
        _claim_profile()
        asyncio.run(_serve(program, link))
    except (Error, OSError) as error:
        first, *log = str(error).splitlines()
        sys.exit(" ".join([first, *[line.partition("[err]")[2] for line in log if "[err]" in line][-3:]]))
