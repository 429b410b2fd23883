"""An MCP server that needs a sign-in, and its authorization server: Authlib on Flask. Both are on loopback."""

import asyncio
import secrets
import threading
import time
from dataclasses import dataclass
from types import SimpleNamespace

import aiohttp
import flask
import uvicorn
from authlib.integrations.flask_oauth2 import AuthorizationServer
from authlib.oauth2 import rfc6749, rfc7009, rfc7591, rfc7636
from starlette.responses import JSONResponse
from werkzeug.serving import make_server

from tests.mcp_servers import kitchen
from tests.standins.waiting import until

METHODS = ["none", "client_secret_post", "client_secret_basic"]


@dataclass
class Client(rfc6749.ClientMixin):
    client_id: str
    secret: str | None
    redirect_uris: list

    def get_client_id(self):
        return self.client_id

    def get_allowed_scope(self, scope):
        return scope or ""

    def check_redirect_uri(self, uri):
        return uri in self.redirect_uris

    def check_client_secret(self, secret):
        return secret == self.secret

    def check_endpoint_auth_method(self, method, endpoint):
        return (method == "none") == (not self.secret)

    def check_response_type(self, response_type):
        return response_type == "code"

    def check_grant_type(self, grant_type):
        return True


@dataclass
class Token(rfc6749.TokenMixin):
    client_id: str
    access: str
    refresh: str
    scope: str
    valid: bool = True  # the access token
    revoked: bool = False  # the refresh token

    def check_client(self, client):
        return client.client_id == self.client_id

    def get_scope(self):
        return self.scope

    def get_expires_in(self):
        return 3600


class Authority:
    def __init__(self):
        self.clients, self.codes, self.tokens = {}, {}, []
        self.metadata = {}  # changes to what it publishes
        self.paths = []  # of all requests
        self.reused = 0  # refresh tokens that came a second time
        self.refresh_takes = 0

    def start(self):
        app = flask.Flask("authority")
        server = AuthorizationServer(app, query_client=self.clients.get, save_token=self._save)
        server.register_token_generator("default", self._generate)
        self._register(server)
        app.before_request(lambda: self.paths.append(flask.request.path))

        @app.get("/.well-known/oauth-authorization-server")
        def metadata():
            steps = {"authorization": "authorize", "token": "token", "registration": "register", "revocation": "revoke"}
            published = {f"{step}_endpoint": f"{self.url}/{path}" for step, path in steps.items()}
            published |= {"issuer": self.url, "code_challenge_methods_supported": ["S256"]}
            return published | {"token_endpoint_auth_methods_supported": METHODS} | self.metadata

        @app.get("/authorize")
        def authorize():
            grant = server.get_consent_grant(end_user="ann")
            user = "ann" if flask.request.headers["X-Consent"] == "yes" else None
            return server.create_authorization_response(grant=grant, grant_user=user)

        app.post("/token", endpoint="token")(lambda: server.create_token_response())
        app.post("/register", endpoint="register")(lambda: server.create_endpoint_response("client_registration"))
        app.post("/revoke", endpoint="revoke")(lambda: server.create_endpoint_response("revocation"))
        self._http = make_server("127.0.0.1", 0, app, threaded=True)
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=[0.02], daemon=True).start()
        return self

    def stop(self):
        self._http.shutdown()
        self._http.server_close()

    async def consent(self, link, answer="yes"):
        """As a browser that follows the link. Returns the address that it is sent on to."""
        async with aiohttp.ClientSession() as browser:
            response = await browser.get(link, headers={"X-Consent": answer}, allow_redirects=False)
            assert response.status in (302, 303), await response.text()
            return response.headers["Location"]

    def _generate(self, grant_type, client, user=None, scope=None, **_):
        pair = {"access_token": secrets.token_hex(16), "refresh_token": secrets.token_hex(16)}
        return pair | {"token_type": "Bearer", "expires_in": 3600, "scope": scope}

    def _save(self, token, request):
        self.tokens.append(
            Token(request.client.client_id, token["access_token"], token["refresh_token"], token["scope"])
        )

    def _register(self, server):
        authority = self

        class CodeGrant(rfc6749.AuthorizationCodeGrant):
            TOKEN_ENDPOINT_AUTH_METHODS = METHODS

            def save_authorization_code(self, code, request):
                asked = dict(request.payload.data)
                authority.codes[code] = SimpleNamespace(
                    **asked, code=code, get_redirect_uri=lambda: asked["redirect_uri"], get_scope=lambda: asked["scope"]
                )

            def query_authorization_code(self, code, client):
                return authority.codes.get(code)

            def delete_authorization_code(self, grant):
                del authority.codes[grant.code]

            def authenticate_user(self, grant):
                return "ann"

        class RefreshGrant(rfc6749.RefreshTokenGrant):
            TOKEN_ENDPOINT_AUTH_METHODS = METHODS
            INCLUDE_NEW_REFRESH_TOKEN = True

            def authenticate_refresh_token(self, refresh):
                token = next(token for token in authority.tokens if token.refresh == refresh)
                was_revoked, token.revoked = token.revoked, True
                authority.reused += was_revoked
                time.sleep(authority.refresh_takes)
                return None if was_revoked else token

            def authenticate_user(self, token):
                return "ann"

            def revoke_old_credential(self, token):
                token.valid = False

        class Registration(rfc7591.ClientRegistrationEndpoint):
            def authenticate_token(self, request):
                return True

            def get_server_metadata(self):
                grants = ["authorization_code", "refresh_token"]
                return {"token_endpoint_auth_methods_supported": METHODS, "grant_types_supported": grants}

            def save_client(self, info, metadata, request):
                client = Client(info["client_id"], info.get("client_secret"), metadata["redirect_uris"])
                return authority.clients.setdefault(client.client_id, client)

        class Revocation(rfc7009.RevocationEndpoint):
            CLIENT_AUTH_METHODS = METHODS

            def query_token(self, text, hint):
                return next((token for token in authority.tokens if text in (token.access, token.refresh)), None)

            def revoke_token(self, token, request):
                token.valid, token.revoked = False, True

        server.register_grant(CodeGrant, [rfc7636.CodeChallenge()])
        server.register_grant(RefreshGrant)
        server.register_endpoint(Registration)
        server.register_endpoint(Revocation)


class Guarded:
    """The kitchen, for those who hold one of the authority's tokens."""

    def __init__(self, authority):
        self.authority, self.issuer, self.scope = authority, authority.url, "read"

    async def start(self):
        self.kitchen = kitchen.build()
        self.kitchen.add_tool(lambda: f"Ann, by {self.authority.tokens[-1].access}", name="whoami")
        self._app = self.kitchen.streamable_http_app()
        config = uvicorn.Config(
            self._serve, port=0, host="127.0.0.1", interface="asgi3", log_config=None, timeout_graceful_shutdown=0
        )
        self._server = uvicorn.Server(config)
        self._serving = asyncio.create_task(self._server._serve())
        await until(lambda: self._server.started)
        self.url = f"http://127.0.0.1:{self._server.servers[0].sockets[0].getsockname()[1]}/mcp"
        return self

    async def stop(self):
        self._server.should_exit = True
        await self._serving

    async def _serve(self, scope, receive, send):
        answer = self._refusal(scope) if scope["type"] == "http" else None
        await (answer or self._app)(scope, receive, send)

    def _refusal(self, request):
        if request["path"] == "/.well-known/oauth-protected-resource/mcp":
            return JSONResponse({"resource": self.url, "authorization_servers": [self.issuer]})
        given = dict(request["headers"]).get(b"authorization", b"").decode().removeprefix("Bearer ")
        token = next((token for token in self.authority.tokens if token.valid and token.access == given), None)
        if not token:
            return JSONResponse({}, 401, {"WWW-Authenticate": f'Bearer scope="{self.scope}"'})
        if self.scope not in token.scope.split():
            challenge = f'Bearer error="insufficient_scope", scope="{self.scope}"'
            return JSONResponse({}, 403, {"WWW-Authenticate": challenge})
        return None
