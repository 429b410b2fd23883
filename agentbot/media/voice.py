"""Recordings as text: by an OpenAI-compatible endpoint if there is one, or else by faster-whisper."""

import asyncio
import importlib.util
import io
import json
import os
import re
from pathlib import Path

import aiohttp

from agentbot.media import MediaError
from agentbot.media.decoder import Limits, decode, prepare
from channels import net

LOCAL_MODEL = "small"  # the smaller ones are poor outside English, and the larger ones slow without a GPU
REMOTE_MODEL = "whisper-1"
MAX_BYTES = 25_000_000
MAX_SECONDS = 900
MAX_ANSWER_BYTES = 1_000_000  # some fifteen hours of speech
MEMORY = 3 * 2**30
CHOSEN_MODEL_MEMORY = 8 * 2**30  # it may be the largest

_OFF = (
    'Transcription is not set up. To have it on this machine, run pip install ".[voice]" in the agentbot folder, '
    "with Python 3.14. To use an OpenAI-compatible service, set voice.url and voice.api_key in the config. "
    "voice.model and voice.language are optional for both."
)
# Services go by the file's extension, and some refuse Telegram's .oga.
_SIGNATURES = {
    "ogg": rb"OggS",
    "aac": rb"\xff[\xf0\xf1\xf8\xf9]",
    "mp3": rb"ID3|\xff[\xe0-\xff]",
    "m4a": rb"....ftypM4[AB]",
    "mp4": rb"....ftyp",
    "wav": rb"RIFF....WAVE",
    "flac": rb"fLaC",
    "webm": rb"\x1a\x45\xdf\xa3",
    "amr": rb"#!AMR",
    "aiff": rb"FORM....AIF[FC]",
    "caf": rb"caff",
    "wma": rb"\x30\x26\xb2\x75",
}
_DOWNLOAD_SETTINGS = (
    *("HF_HOME", "HF_HUB_", "HF_ENDPOINT", "XDG_CACHE_HOME", "SSL_CERT_", "REQUESTS_CA_BUNDLE"),
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
)

_models: dict[str, dict[str, str]] = {}  # the files of each that has been found, since finding it takes a second


class Transcriber:
    def __init__(self, url: str | None, api_key: str | None, model: str | None, language: str | None) -> None:
        self._url, self._api_key, self._model = url, api_key, model
        self._language = re.split("[-_]", language or "")[0].lower()  # pt-BR is pt to Whisper

    async def transcribe(self, path: Path) -> str:
        """Never returns blank text. Raises MediaError. Cancelling it ends the work."""
        if not self._url and not await asyncio.to_thread(importlib.util.find_spec, "faster_whisper"):
            raise MediaError(_OFF)
        audio, extension = await asyncio.to_thread(_read, path)
        try:
            async with asyncio.timeout(MAX_SECONDS):
                text = await (self._remote(self._url, audio, extension) if self._url else self._local(audio))
        except TimeoutError:
            raise MediaError(f"The recording was not transcribed within {MAX_SECONDS // 60} minutes.") from None
        if not text.strip():
            raise MediaError("No speech was heard in the recording.")
        return text.strip()

    async def _local(self, audio: bytes) -> str:
        limits = Limits(CHOSEN_MODEL_MEMORY if self._model else MEMORY, MAX_SECONDS)
        files = await _model_files(self._model or LOCAL_MODEL, limits)
        arguments = (os.path.dirname(files["model.bin"]), files["tokenizer.json"], self._language)
        text = await decode("speech", audio, arguments, what="recording", limits=limits, readable=files.values())
        return text.decode()

    async def _remote(self, url: str, audio: bytes, extension: str) -> str:
        form = aiohttp.FormData({"model": self._model or REMOTE_MODEL})
        if self._language:
            form.add_field("language", self._language)
        form.add_field("file", io.BytesIO(audio), filename=f"voice.{extension}", content_type=f"audio/{extension}")
        headers = {"Authorization": f"Bearer {self._api_key}"} if self._api_key else {}
        address = f"{url.rstrip('/')}/audio/transcriptions"
        try:
            async with (
                aiohttp.ClientSession(
                    connector=await net.connector(url), timeout=aiohttp.ClientTimeout(connect=30)
                ) as session,
                session.post(address, data=form, headers=headers, allow_redirects=False) as response,
            ):
                status, body = response.status, await _answer(response)
        except MediaError:
            raise
        except Exception as error:  # a SOCKS proxy has kinds of its own, and their text may hold a password
            cause = type(error).__name__
            raise MediaError(f"The transcription service cannot be reached ({cause}). Check voice.url.") from None
        if status in (401, 403):  # the body may quote part of the key
            raise MediaError(f"The transcription service refused the key (HTTP {status}). Check voice.api_key.")
        try:
            answer = json.loads(body.replace(self._api_key, "[key]") if self._api_key and status != 200 else body)
        except ValueError:
            answer = None
        match answer:
            case {"text": str(text)} if status == 200:
                return text
            case {"error": {"message": str(cause)}} | {"error": str(cause)} | {"detail": str(cause)}:
                raise MediaError(f"The transcription service failed (HTTP {status}): {' '.join(cause.split())[:200]}")
        raise MediaError(f"The transcription service sent no transcript (HTTP {status}). Check voice.url.")


async def _model_files(name: str, limits: Limits) -> dict[str, str]:
    """Downloads the model if need be, which the decoder cannot."""
    if name not in _models or not await asyncio.to_thread(all, map(os.path.isfile, _models[name].values())):
        found = await prepare("speech_model", [name], what="speech model", limits=limits, variables=_DOWNLOAD_SETTINGS)
        _models[name] = json.loads(found)
    return _models[name]


async def _answer(response: aiohttp.ClientResponse) -> str:
    try:
        await response.content.readexactly(MAX_ANSWER_BYTES + 1)
    except asyncio.IncompleteReadError as ended:
        return ended.partial.decode(errors="replace")
    raise MediaError(f"The transcription service sent over {MAX_ANSWER_BYTES // 1_000_000} MB. Check voice.url.")


def _read(path: Path) -> tuple[bytes, str]:
    if path.stat().st_size > MAX_BYTES:
        raise MediaError(f"The recording is too large: the limit is {MAX_BYTES // 1_000_000} MB.")
    audio = path.read_bytes()
    for extension, start in _SIGNATURES.items():
        if re.match(start, audio, re.DOTALL):
            return audio, extension
    raise MediaError(f"The recording is damaged, or is none of {', '.join(_SIGNATURES)}.")
