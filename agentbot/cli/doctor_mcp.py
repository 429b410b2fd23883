"""The doctor's check of an MCP server."""

from collections.abc import Awaitable

from agentbot.cli.findings import Finding
from agentbot.config.settings import Settings
from agentbot.mcp.errors import NeedsSignIn, SignInError
from agentbot.mcp.hub import probe
from agentbot.store.opening import open_database


async def check_mcp(settings: Settings, name: str, migrated: Awaitable[object]) -> list[Finding]:
    server, subject = settings.mcp_servers[name], f"mcp {name}"
    if not server.can_sign_in:
        return [Finding("ok", subject, f"{await probe(name, server)} tools")]
    from agentbot.mcp.oauth import SignIn

    await migrated
    async with open_database(settings, beside_daemon=True) as db:
        try:
            return [Finding("ok", subject, f"{await probe(name, server, db)} tools")]
        except NeedsSignIn as waits:
            try:
                await SignIn(name, server, db).check()
            except SignInError as why:
                return [Finding("FAULT", subject, f"it refuses access; check `url` and `headers` ({why})")]
            return [Finding("note", subject, str(waits))]
