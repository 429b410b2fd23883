"""The doctor's check of the browser. It has one run a script, in the sandbox and with no network."""

import asyncio
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

from agentbot.cli.findings import Finding
from agentbot.config.settings import Settings
from agentbot.core.errors import OperatorError
from agentbot.jobs.command import find_sandbox
from agentbot.jobs.reach import make_boundary
from agentbot.sandbox import SandboxError
from agentbot.sandbox.browser.client import Unavailable, find_chromium
from agentbot.sandbox.browser.pool import Pool
from agentbot.sandbox.browser.protocol import Step
from agentbot.sandbox.launcher import Launcher
from agentbot.store.opening import make_data_dir

_PAGE = "data:text/html,<script>document.write('answer ', 6 * 7)</script>"


async def check_browser(settings: Settings) -> list[Finding]:
    try:
        await asyncio.to_thread(make_data_dir, settings.data_dir)
        launcher = Launcher(await asyncio.to_thread(find_sandbox, settings))
        program = await asyncio.to_thread(find_chromium, settings.sandbox, launcher.sandbox)
    except OperatorError:  # another check names it
        return []
    except Unavailable as why:
        return [Finding("FAULT" if settings.sandbox.chromium else "note", "browser", f"there is none: {why}")]
    try:
        async with AsyncExitStack() as stack:
            scratch = await asyncio.to_thread(tempfile.TemporaryDirectory, prefix=".doctor-", dir=settings.data_dir)
            stack.push_async_callback(asyncio.to_thread, scratch.cleanup)
            stack.push_async_callback(launcher.close)
            boundary = make_boundary(settings, Path(scratch.name, "workspace"), [], "none")
            pool = Pool(launcher, program, Path(scratch.name), 1)
            said = (await pool.take(boundary, Step("doctor", "open", text=_PAGE))).text
    except (SandboxError, OSError) as why:
        said = str(why)
    if "answer 42" in said:
        return [Finding("ok", "browser", f"{program} runs a page under {launcher.sandbox.kind}")]
    fix = "name another in sandbox.chromium (a Snap or Flatpak cannot work), or set sandbox.max_browsers to 0"
    return [Finding("FAULT", "browser", f"{program} does not work: {said}; {fix}")]
