import asyncio
import shutil

import aiohttp
import pytest
from playwright.async_api import async_playwright

from tests.web.owner import QUIET_CHROMIUM


@pytest.fixture
async def http():
    """A client that keeps cookies, as a browser does."""
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as session:
        yield session


@pytest.fixture
async def chromium():
    if not (program := await asyncio.to_thread(shutil.which, "chromium")):
        pytest.skip("chromium is not installed")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=QUIET_CHROMIUM)
        yield browser
        await browser.close()
