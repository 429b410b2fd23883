"""All that comes from the bot's one secret: its cross-signing keys, and the seal on the server's copy of its keys."""

import base64
import hmac
import json
import os
import zlib
from typing import NamedTuple, Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from channels.matrix.api import NEW_TOKEN, Api, Json

UNSIGNED = (
    "The account's encryption identity was made elsewhere, so the bot cannot sign its device, and some clients will "
    f"distrust it or keep messages from it. {NEW_TOKEN}"
)
_JOINT = "+keys="


class Token(NamedTuple):
    """Set-up adds the secret to the access token. The server never sees that half."""

    access: str
    secret: str = ""

    def __str__(self) -> str:
        return f"{self.access}{_JOINT}{self.secret}"

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(*text.split(_JOINT, 1))


class Published(NamedTuple):
    """The public keys that the server has for the bot."""

    device: Json
    master: str
    is_signed: bool

    @classmethod
    async def fetch(cls, api: Api) -> Self:
        found = await api.call("POST", "keys", "query", body={"device_keys": {api.me: [api.device]}})
        device = found.get("device_keys", {}).get(api.me, {}).get(api.device, {})
        master, signer = (
            found.get(f"{use}_keys", {}).get(api.me, {}).get("keys", {}) for use in ("master", "self_signing")
        )
        return cls(device, "".join(master.values()), bool(signer.keys() & device.get("signatures", {}).get(api.me, {})))


class Secret:
    def __init__(self, text: str, me: str) -> None:
        self._text, self._me = text, me

    @property
    def master(self) -> str:
        return self._public("master")

    def identity(self) -> Json:
        """The public cross-signing keys, as the server takes them."""

        def key(use: str) -> Json:
            return {"user_id": self._me, "usage": [use], "keys": {f"ed25519:{self._public(use)}": self._public(use)}}

        signed = {f"{use}_key": self.signed(key(use), "master") for use in ("self_signing", "user_signing")}
        return {"master_key": key("master"), **signed}

    def signed(self, value: Json, use: str) -> Json:
        value = {name: part for name, part in value.items() if name not in ("signatures", "unsigned")}
        canonical = json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=True)
        signature = _unpadded(self._private(use).sign(canonical.encode()))
        return value | {"signatures": {self._me: {f"ed25519:{self._public(use)}": signature}}}

    def seal(self, text: str) -> str:
        nonce = os.urandom(12)
        sealed = AESGCM(self._derive("copy")).encrypt(nonce, zlib.compress(text.encode()), None)
        return base64.b64encode(nonce + sealed).decode()

    def unseal(self, text: str) -> str:
        """Empty if it was not sealed with this secret."""
        try:
            data = base64.b64decode(text)
            return zlib.decompress(AESGCM(self._derive("copy")).decrypt(data[:12], data[12:], None)).decode()
        except InvalidTag, ValueError:
            return ""

    def _derive(self, use: str) -> bytes:
        return hmac.digest(self._text.encode(), use.encode(), "sha256")

    def _private(self, use: str) -> Ed25519PrivateKey:
        return Ed25519PrivateKey.from_private_bytes(self._derive(use))

    def _public(self, use: str) -> str:
        return _unpadded(self._private(use).public_key().public_bytes_raw())


def _unpadded(data: bytes) -> str:
    return base64.b64encode(data).decode().rstrip("=")
