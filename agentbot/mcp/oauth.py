"""The SDK's OAuth client on our database. It holds no state itself, so any node can take any step."""

import contextlib
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import httpx2
from mcp.client import oauth as sdk

from agentbot.config.mcp import McpServer, OAuthSettings
from agentbot.core.text import SIGN_IN, redact, replace_secrets, shorten
from agentbot.mcp.errors import NeedsSignIn, SignInError, SignInOutage
from agentbot.mcp.oauth_http import VettedTransport
from agentbot.store import marks, mcp_sign_ins
from agentbot.store.database import Database
from agentbot.store.mcp_sign_ins import CHALLENGES, ISSUERS, RECORDS, Request

MAX_LINK_CHARS = 1800  # it must fit in one Discord message
_CAUSES = {  # where the SDK's own words would not help an owner
    "access_denied": "consent was refused",
    "expired": "that link has expired",
    "unknown_state": "that link has expired",
    "settings_changed": "its settings changed after that link was made",
    "issuer_not_listed": "it names another authorization server than before; check that, and set `oauth.issuer`",
    "pkce_not_advertised": "its authorization server does not offer PKCE",
    "insecure_server_url": "signing in needs a `url` with https://",
}


class _Store:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def get(self, key: sdk.StoreKey) -> str | None:
        value = await self._db.read(marks.get, RECORDS, str(key))
        self._hide(key, value)
        return value

    async def compare_and_set(
        self, key: sdk.StoreKey, expected: str | None, value: str | None, ttl: int | None
    ) -> bool:
        if swapped := await self._db.write(mcp_sign_ins.swap, str(key), expected, value, ttl):
            self._hide(key, value)
        return swapped

    @staticmethod
    def _hide(key: sdk.StoreKey, value: str | None) -> None:
        """A server may repeat its token in a result or an error."""
        if value and key.kind == "tokens" and (tokens := sdk.StoredTokens.model_validate_json(value).tokens):
            replace_secrets(str(key), tokens.access_token, tokens.refresh_token or "")


class _Steps(sdk.OAuthSteps):
    async def start_authorization(self, *arguments: Any, **params: str | None) -> sdk.PendingAuthorization:
        """A marked `state` gives away a pasted address even if its start is missing, or we have forgotten it."""
        pending = await super().start_authorization(*arguments, **params)
        state = f"{SIGN_IN}.{pending.state}"
        return pending.model_copy(update={"state": state, "url": pending.url.replace(pending.state, state)})


class SignIn:
    """To one server. The methods raise SignInError."""

    def __init__(self, name: str, server: McpServer, db: Database) -> None:
        self._name, self._db, self._key = name, db, server.sign_in_key(name)
        self._oauth, self._has_headers = server.oauth or OAuthSettings(), bool(server.headers)
        app = sdk.OAuthApp(
            "agentbot",
            store=_Store(db),
            server_settings=self._settings,
            steps=_Steps(),
            http_client_factory=lambda: httpx2.AsyncClient(transport=VettedTransport(server)),
        )
        with _explained():
            self.auth = app.auth(server.url or "", user_id="owner", account=name)

    async def start(self, listener_url: str) -> sdk.AuthorizationRequest:
        # No two authorization servers may share an address. One that is registered by hand must be known beforehand.
        last_step = quote(self._name, safe="") if self._oauth.client_id else "{issuer_hash}"
        with _explained():
            if self._oauth.client_id and not await self._issuer():
                issuer = (await self.auth.discover()).authorization_server.issuer
                await self._db.write(marks.put, ISSUERS, self._key, issuer)
            challenge = await self._db.read(marks.get, CHALLENGES, self._key)
            try:
                link = await self.auth.start_authorization(
                    sdk.Challenge.model_validate_json(challenge) if challenge else None,
                    session_id=SIGN_IN,
                    params=self._oauth.params,
                    redirect_uri=f"{listener_url}/{SIGN_IN}/{last_step}",
                )
            except sdk.PreRegistrationRequiredError:
                raise SignInError(
                    "it does not let a client register itself. If it takes a key, check `headers`. If not, register "
                    f"the redirect address {listener_url}/{SIGN_IN}/{quote(self._name, safe='')} with it, "
                    "and set `oauth.client_id`"
                ) from None
        if len(link.url) > MAX_LINK_CHARS:
            raise SignInError(f"its link has more than {MAX_LINK_CHARS:,} characters; name fewer `oauth.scopes`")
        return link

    async def finish(self, address: str) -> bool:
        """False if this address had been used before."""
        with _explained():
            return not (await self.auth.finish_authorization(address, session_id=SIGN_IN)).repeated

    async def sign_out(self) -> bool:
        """Whether the authorization server revoked the tokens too."""
        with _explained():
            return await self.auth.delete_tokens()

    async def has_tokens(self) -> bool:
        with _explained():
            return (await self.auth.status()).state == "authorized"

    async def check(self) -> None:
        """That the server offers a sign-in at all. Where it publishes none, the SDK guesses at its own address."""
        with _explained():
            found = (await self.auth.discover()).authorization_server
        if self.auth.server_url.startswith(f"{found.issuer}/") and "response_types_supported" not in found.model_dump():
            raise SignInError("it publishes no way to sign in")

    def failed(self, error: sdk.OAuthError) -> SignInError:
        """What to raise for a request that failed so. If only the owner can help, they are asked."""
        if not isinstance(error, sdk.AuthorizationRequiredError):
            return SignInError(f"its sign-in failed: {_cause(error)}")
        if error.challenge:
            self._db.write_later(marks.put, CHALLENGES, self._key, error.challenge.model_dump_json())
        self._db.write_later(mcp_sign_ins.want, self._key, Request(self._name))
        key = ", unless it refuses the key in `headers`" if self._has_headers else ""
        return NeedsSignIn(f"it waits for sign-in{key}; the owner gets a link with /signin {self._name}")

    async def _issuer(self) -> str | None:
        """A client's secret goes only to the authorization server that was configured, or else first seen."""
        return self._oauth.issuer or await self._db.read(marks.get, ISSUERS, self._key)

    async def _settings(self, context: sdk.AuthContext) -> sdk.ServerSettings:
        oauth, client = self._oauth, None
        if oauth.client_id and (issuer := await self._issuer()):
            secret = oauth.client_secret.get_secret_value() if oauth.client_secret else None
            client = sdk.RegisteredClient(issuer=issuer, client_id=oauth.client_id, client_secret=secret)
        return sdk.ServerSettings(
            client=client, issuer=oauth.issuer, scopes=oauth.scopes or None, allow_fixed_redirect_uri=bool(client)
        )


def _cause(error: sdk.OAuthError) -> str:
    cause = _CAUSES.get(error.reason) or shorten(redact(str(error)), 300)
    return cause + ("; if you trust it, name it as `oauth.issuer`" if error.reason == "unsafe_url" else "")


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except sdk.OAuthError as error:
        raise (SignInOutage if isinstance(error, sdk.OAuthUnavailableError) else SignInError)(_cause(error)) from None
