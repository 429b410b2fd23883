"""A real Synapse on loopback, with federation and statistics off, and a front for it that can fail."""

import asyncio
import base64
import json
import os
import socket
import subprocess
import tempfile
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import aiohttp
from aiohttp import web
from yarl import URL

from tests.standins.chat import Chats, ErrorAnswer, ProxyAnswer

PYTHON = Path(__file__).parents[2] / ".venv/synapse/bin/python"
MISSING = "Synapse is not installed; run scripts/synapse"
PASSWORD = "made-up password"
_PLENTY = {"per_second": 1000, "burst_count": 1000}


class Synapse:
    """Its flood limit on messages is the default one only if `limited`."""

    def __init__(self, limited=False):
        self._limited = limited

    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory(prefix="agentbot-synapse-")
        folder = Path(self._folder.name)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        listener = {"port": port, "bind_addresses": ["127.0.0.1"], "type": "http", "resources": [{"names": ["client"]}]}
        config = {
            "server_name": f"127.0.0.1:{port}",
            "listeners": [listener],
            "database": {"name": "sqlite3", "args": {"database": ":memory:"}},
            "media_store_path": str(folder / "media"),
            "signing_key": f"ed25519 a {base64.b64encode(os.urandom(32)).decode().rstrip('=')}",
            "macaroon_secret_key": "made-up",
            "report_stats": False,
            "trusted_key_servers": [],
            "federation_domain_whitelist": [],
            "send_federation": False,
            "presence": {"enabled": False},
            "enable_registration": True,
            "enable_registration_without_verification": True,
            "bcrypt_rounds": 4,
            "rc_registration": _PLENTY,
            "rc_room_creation": _PLENTY,
            "rc_login": dict.fromkeys(["address", "account", "failed_attempts"], _PLENTY),
            "rc_joins": {"local": _PLENTY},
            "rc_invites": dict.fromkeys(["per_room", "per_user", "per_issuer"], _PLENTY),
            "log_config": str(folder / "log.yaml"),
        } | ({} if self._limited else {"rc_message": _PLENTY})
        (folder / "config.yaml").write_text(json.dumps(config))
        (folder / "log.yaml").write_text(json.dumps({"version": 1, "root": {"level": "ERROR"}}))
        with (folder / "log").open("w") as log:
            command = [PYTHON, "-m", "synapse.app.homeserver", "-c", "config.yaml"]
            self._process = subprocess.Popen(command, cwd=folder, env={}, stdout=log, stderr=log)
        while self._process.poll() is None:
            with suppress(OSError), urllib.request.urlopen(f"{self.url}/_matrix/client/versions"):
                return self
            time.sleep(0.1)
        raise AssertionError((folder / "log").read_text())

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        self._folder.cleanup()


class Front(Chats):
    """Passes the bot's requests on to Synapse, but for the faults that a test asks for."""

    def __init__(self, upstream):
        super().__init__()
        self.upstream, self.http = upstream, aiohttp.ClientSession(auto_decompress=False)
        self.after_event = None  # awaited with each new event's id, before the bot hears of it
        self.statuses = []
        self.media_gone = False

    def routes(self):
        return [web.route("*", "/{path:.*}", self.handle)]

    async def handle(self, request):
        steps = request.path.split("/")[4:]
        name = steps[2] if steps[0] == "rooms" else "account_data" if steps[0] == "user" else steps[-1]
        name = steps[0] if steps[0] in ("sendToDevice", "media") else name
        self.calls.append(name)
        try:
            if self.revoked:
                raise ErrorAnswer(401, "Invalid access token passed.")
            if self.media_gone and name == "media":
                raise ErrorAnswer(404, "Not found")
            if self.faults[name]:
                raise self.faults[name].pop(0)
        except ProxyAnswer as page:
            return page.response()
        except ErrorAnswer as error:
            wait = {"retry_after_ms": error.parameters["retry_after"] * 1000} if error.parameters else {}
            return web.json_response({"errcode": "M_UNKNOWN", "error": error.why, **wait}, status=error.code)
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type") if name in request.headers}
        url, data = URL(self.upstream + request.raw_path, encoded=True), await request.read()
        async with self.http.request(
            request.method, url, headers=headers, data=data, skip_auto_headers=["Accept-Encoding"]
        ) as answer:
            body = await answer.read()
        self.statuses.append(answer.status)
        if name == "sync" and self.black_hole:
            await asyncio.Future()
        if name in ("send", "redact") and answer.ok and self.after_event:
            await self.after_event(json.loads(body)["event_id"])
        return web.Response(status=answer.status, body=body, content_type=answer.content_type)
