"""How a stdio server is started, and how much of its output is taken at once."""

import os
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any
from urllib.parse import quote

import anyio
import mcp
import mcp.client.stdio
from anyio.streams.text import TextReceiveStream

from agentbot.config.mcp import McpServer
from agentbot.core.errors import OperatorError
from agentbot.sandbox import SandboxError
from agentbot.sandbox.boundary import Boundary
from agentbot.sandbox.sealed_server import confined

MAX_MESSAGE_BYTES = 40 * 2**20  # a 25 MB file, in base64
on_overflow: ContextVar[Callable[[], None]] = ContextVar("on_overflow")  # set it before the server starts


def parameters(name: str, server: McpServer) -> mcp.StdioServerParameters:
    """Blocks. Raises OperatorError if the server is to be confined and cannot be."""
    argv = [os.path.expanduser(server.command or ""), *server.args]
    proxies = {name: value for name, value in os.environ.items() if name.upper().endswith("_PROXY")}
    if not (confine := server.confine):
        return mcp.StdioServerParameters(command=argv[0], args=argv[1:], env=proxies | server.env, cwd=server.cwd)
    try:
        if not server.private_paths:
            raise SandboxError("the data folder is not known")
        boundary = Boundary(
            workspace=server.private_paths[0] / "mcp" / f"{quote(name, safe='')}-home",
            writable=tuple(confine.folders),
            readable=tuple(confine.read_only),
            hidden=server.private_paths,
            shared=server.writable_folders,
            env=server.env,
        )
        launch = confined(argv, boundary, str(server.cwd) if server.cwd else None, network=confine.network)
    except (SandboxError, OSError) as why:
        raise OperatorError(f"it has `confine`, and cannot be started so: {why}") from None
    return mcp.StdioServerParameters(command=launch.argv[0], args=launch.argv[1:], env=launch.env, cwd="/")


class _Limited(TextReceiveStream):
    """The SDK gathers a line of any length, and has no setting for it. This ends the connection instead."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._size = 0  # of the line so far

    async def receive(self) -> str:
        text = await super().receive()
        first, *later = text.encode(errors="replace").split(b"\n")
        if self._size + len(first) > MAX_MESSAGE_BYTES:
            on_overflow.get()()
            raise anyio.EndOfStream
        self._size = len(later[-1]) if later else self._size + len(first)
        return text


vars(mcp.client.stdio)["TextReceiveStream"] = _Limited
