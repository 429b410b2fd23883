"""Gets the bot a device of its own. The password is used here, and kept nowhere."""

import secrets
from contextlib import suppress

import aiohttp
from pydantic import TypeAdapter

from channels import net
from channels.base import Misconfigured
from channels.matrix.api import Api, ApiRefusal, Json
from channels.matrix.content import at, text_at
from channels.matrix.platform import SERVER_VARIABLE, TOKEN_VARIABLE, Homeserver, user_id
from channels.matrix.signing import Published, Secret, Token
from channels.platform import Ask

_PATIENCE = 60
_REPLACE = (
    "The account has an encryption identity from another app or an earlier set-up. Replacing it lets clients trust "
    "the bot, and makes the account's other sessions unverified. Replace it? (yes or no)"
)


async def sign_in(ask: Ask) -> dict[str, str]:
    try:
        user = user_id(await ask("The bot's own account, such as @bot:example.org"))
        url = await ask("Its homeserver", default=await _discover(user.partition(":")[2]))
        url = TypeAdapter(Homeserver).validate_python(url)
    except ValueError:
        raise Misconfigured("Write the account as @bot:example.org, and its server as https://example.org.") from None
    password = await ask("Its password", hidden=True)
    proof = {"type": "m.login.password", "identifier": {"type": "m.id.user", "user": user}, "password": password}
    api = Api(url, await net.connector(url), _PATIENCE)
    try:
        session = await api.call("POST", "login", body=proof | {"initial_device_display_name": "agentbot"})
        token = Token(session["access_token"], secrets.token_hex(32))
        await api.use(token.access)
        if (await Published.fetch(api)).master and (await ask(_REPLACE, default="yes")).lower().startswith("y"):
            await _replace_identity(api, Secret(token.secret, api.me).identity(), proof, ask)
    finally:
        await api.close()
    return {TOKEN_VARIABLE: str(token), SERVER_VARIABLE: url}


async def _discover(server: str) -> str:
    url = f"https://{server}"
    async with aiohttp.ClientSession(connector=await net.connector(url)) as http:
        with suppress(aiohttp.ClientError, OSError, ValueError):
            async with http.get(f"{url}/.well-known/matrix/client", timeout=aiohttp.ClientTimeout(5)) as response:
                return text_at(await response.json(content_type=None), "m.homeserver", "base_url") or url
    return url


async def _replace_identity(api: Api, identity: Json, proof: Json, ask: Ask) -> None:
    path = ("keys", "device_signing", "upload")
    try:
        await api.call("POST", *path, body=identity)
    except ApiRefusal as challenge:
        if challenge.status != 401:
            raise
        stages = at(challenge.answer, "params") or {}
        if page := next(filter(None, (text_at(stage, "url") for stage in stages.values())), ""):
            await ask(f"Approve the reset at {page}, as the bot's account, and press Enter", default="done")
            proof = {}
        await api.call("POST", *path, body=identity | {"auth": proof | {"session": challenge.answer.get("session")}})
