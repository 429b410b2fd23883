"""reminder.ogg is Ogg/Opus, made with espeak-ng and opusenc. Words: Please remind me to buy milk tomorrow morning."""

import asyncio
import importlib.util
import json
import os
import sys
import wave
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from agentbot.media import MediaError, voice
from agentbot.media.voice import Transcriber
from agentbot.sandbox import sealed
from tests.standins.waiting import until

CLIP = Path(__file__).with_name("reminder.ogg")
KEY = "made-up-key"
MODEL = os.environ.get("TEST_WHISPER_MODEL")

real_model = pytest.mark.skipif(
    not (MODEL and importlib.util.find_spec("faster_whisper")),
    reason="needs the voice extra, and TEST_WHISPER_MODEL set to a model's name or folder",
)


@pytest.fixture
async def service():
    state = SimpleNamespace(status=200, body='{"text": " Buy milk. "}', requests=[])

    async def transcriptions(request):
        fields = {part.filename or part.name: await part.read() async for part in await request.multipart()}
        state.requests.append((request.headers["Host"], request.headers.get("Authorization"), fields))
        return web.Response(status=state.status, text=state.body)

    app = web.Application()
    app.router.add_post("/v1/audio/transcriptions", transcriptions)
    async with TestServer(app, host="127.0.0.1") as server:
        state.host = f"127.0.0.1:{server.port}"
        state.url = f"http://{state.host}/v1/"
        yield state


async def test_a_service_gets_the_clip_under_a_name_that_it_takes(service, tmp_path):
    (path := tmp_path / "file_1.oga").write_bytes(CLIP.read_bytes())
    assert await Transcriber(service.url, KEY, None, "pt-BR").transcribe(path) == "Buy milk."
    fields = {"model": b"whisper-1", "language": b"pt", "voice.ogg": CLIP.read_bytes()}
    assert service.requests == [(service.host, f"Bearer {KEY}", fields)]


async def test_proxy_variables_are_honoured(service, monkeypatch, unused_tcp_port):
    transcriber = Transcriber(f"http://127.0.0.1:{unused_tcp_port}/v1", None, "large", None)
    monkeypatch.setenv("HTTP_PROXY", f"http://{service.host}")
    assert await transcriber.transcribe(CLIP) == "Buy milk."
    assert service.requests[0][:2] == (f"127.0.0.1:{unused_tcp_port}", None)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with pytest.raises(MediaError, match="cannot be reached"):
        await transcriber.transcribe(CLIP)


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (401, json.dumps({"error": {"message": f"bad key {KEY}"}}), "voice.api_key"),
        (429, json.dumps({"error": {"message": f"no quota for {KEY}"}}), "429.*no quota"),
        (502, "<html>", "502"),
        (200, "[]", "no transcript"),
        pytest.param(200, " " * 1_000_001, "over 1 MB", id="endless"),
        (200, '{"text": " "}', "No speech"),
    ],
)
async def test_a_failure_names_its_cause_and_never_the_key(service, status, body, cause):
    service.status, service.body = status, body
    with pytest.raises(MediaError, match=cause) as caught:
        await Transcriber(service.url, KEY, None, None).transcribe(CLIP)
    assert KEY not in str(caught.value)


@pytest.mark.parametrize(("size", "cause"), [(0, "damaged"), (100, "damaged"), (25_000_001, "25 MB")])
async def test_what_is_no_usable_recording_is_not_sent(service, tmp_path, size, cause):
    (path := tmp_path / "a.ogg").write_bytes(bytes(size))
    with pytest.raises(MediaError, match=cause):
        await Transcriber(service.url, KEY, None, None).transcribe(path)
    assert not service.requests


async def test_with_neither_way_it_says_how_to_turn_voice_on(monkeypatch):
    monkeypatch.setitem(sys.modules, "faster_whisper", None)
    with pytest.raises(MediaError, match=r'pip install "\.\[voice\]".*voice\.url'):
        await Transcriber(None, None, None, None).transcribe(CLIP)


WHISPER = """
import os, sys, time, types

def download_model(name, local_files_only=False):
    folder = os.environ["HF_HOME"]
    with open(f"{folder}/log", "a") as log:
        print(os.getpid(), len(sys.stdin.buffer.read()), *os.environ, "end", file=log)
    if not local_files_only:
        time.sleep(1000 * (name == "slow"))
        for file in ("model.bin", "config.json", "tokenizer.json"):
            with open(f"{folder}/blob-{file}", "w") as blob:
                blob.write("weights")
            if not os.path.lexists(f"{folder}/{file}"):
                os.symlink(f"blob-{file}", f"{folder}/{file}")
    return folder

def decode_audio(file):
    return file.read()

class WhisperModel:
    def __init__(self, folder, **options):
        self.words = [open(f"{folder}/model.bin").read()]
        try:
            open(f"{folder}/log")
        except (PermissionError, FileNotFoundError):
            self.words.append(" alone")

    def transcribe(self, audio, **options):
        return [types.SimpleNamespace(text=text) for text in self.words], None
"""


@pytest.fixture
def hub_log(tmp_path, monkeypatch):
    """With a stand-in for faster-whisper, each request for a model leaves a line here."""
    for folder in ("library", "cache"):
        (tmp_path / folder).mkdir()
    (tmp_path / "library/faster_whisper.py").write_text(WHISPER)
    monkeypatch.syspath_prepend(tmp_path / "library")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "library"))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(voice, "_models", {})
    return tmp_path / "cache/log"


@pytest.mark.skipif(sealed.mechanism() == "none", reason="this machine cannot confine files")
async def test_the_model_is_fetched_once_without_the_recording_and_again_if_it_is_deleted(hub_log):
    for _ in range(2):
        assert await Transcriber(None, None, None, None).transcribe(CLIP) == "weights alone"
    assert [line.split()[1] for line in hub_log.read_text().splitlines()] == ["0", "0"]  # a look, and a download
    hub_log.with_name("blob-model.bin").unlink()
    assert await Transcriber(None, None, None, None).transcribe(CLIP) == "weights alone"


async def test_a_download_gets_no_keys_and_ends_when_cancelled(hub_log, monkeypatch):
    monkeypatch.setenv("TELEGRAM_BOT_TOKEN", KEY)
    task = asyncio.create_task(Transcriber(None, None, "slow", None).transcribe(CLIP))
    await until(lambda: hub_log.exists() and hub_log.read_text().endswith("end\n"))
    task.cancel()
    await asyncio.wait([task])
    pid, *names = hub_log.read_text().split()
    assert task.cancelled() and not psutil.pid_exists(int(pid)) and "TELEGRAM_BOT_TOKEN" not in names


@real_model
@pytest.mark.parametrize("language", [None, "en-US"])
async def test_a_real_model_hears_a_real_clip(language):
    text = (await Transcriber(None, None, MODEL, language).transcribe(CLIP)).lower()
    assert "remind me" in text and "tomorrow morning" in text


@real_model
async def test_a_real_model_reports_silence_damage_and_bad_settings(tmp_path):
    with wave.open(str(silence := tmp_path / "silence.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(bytes(64000))
    (damaged := tmp_path / "damaged.ogg").write_bytes(CLIP.read_bytes()[:40])
    for model, language, path, cause in [
        (MODEL, None, silence, "No speech"),
        (MODEL, None, damaged, "damaged"),
        (MODEL, "klingon", CLIP, "voice.language"),
        (str(tmp_path), None, CLIP, "voice.model"),
    ]:
        with pytest.raises(MediaError, match=cause):
            await Transcriber(None, None, model, language).transcribe(path)
