"""The decoders of pictures and speech, each of which is a process of its own."""

import asyncio
import contextlib
import importlib.util
import io
import os
import re
import sys
import time
from pathlib import Path

import pillow_heif
import psutil
from PIL import Image

from agentbot.media.files import content_blocks
from agentbot.media.voice import LOCAL_MODEL, Transcriber
from tests.bench.timing import scenario

CLIP = Path(__file__).parents[1] / "media" / "reminder.ogg"
PICTURES = {
    "JPEG of 12 megapixels": ("JPEG", 4000, 3000),
    "HEIC of 12 megapixels": ("HEIF", 4000, 3000),
    "HEIC of 48 megapixels": ("HEIF", 8000, 6000),
    "PNG of 1080 x 12000": ("PNG", 1080, 12000),
    "PNG of 64 megapixels": ("PNG", 8000, 8000),
}


async def measured(name, decoding):
    """A process's peak is gone with it, so it is read every 5 ms."""
    me, began, peak_kb = psutil.Process(), time.monotonic(), 0
    others, decoders, task = set(me.children()), set(), asyncio.create_task(decoding)
    while not task.done():
        decoders = decoders or set(me.children()) - others  # listing them each time takes a core from the decoder
        for child in decoders:
            with contextlib.suppress(OSError):
                peak_kb = max([peak_kb, *peaks(child)])
        await asyncio.wait([task], timeout=0.005)
    assert task.result()
    return {f"{name}: time, s": time.monotonic() - began, f"{name}: peak memory, MB": peak_kb / 1024}


def peaks(process):
    return map(int, re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()))


def picture(kind, width, height):
    """Soft blotches, which take about as many bytes as a photo."""
    small = (width // 16, height // 16)
    image = Image.merge("RGB", [Image.effect_noise(small, 40) for _ in "RGB"]).resize((width, height))
    quickly = {"HEIF": {"enc_params": {"preset": "ultrafast"}}, "PNG": {"compress_level": 1}}
    image.save(saved := io.BytesIO(), kind, **quickly.get(kind, {}))
    return saved.getvalue()


def add_silence(source, target, seconds):
    import av

    with av.open(source) as clip, av.open(target, "w") as longer:
        stream = longer.add_stream("libopus", rate=48000, layout="mono")
        frames = av.AudioResampler("s16", "mono", 48000)
        spoken = [part for frame in clip.decode(audio=0) for part in frames.resample(frame)]
        quiet = av.AudioFrame("s16", "mono", 48000)
        quiet.sample_rate = 48000
        quiet.planes[0].update(bytes(quiet.planes[0].buffer_size))
        for frame in [*spoken, *[quiet] * seconds]:
            frame.pts = None
            longer.mux(stream.encode(frame))
        longer.mux(stream.encode(None))


@scenario
async def pictures(bot):
    pillow_heif.register_heif_opener()
    figures = {}
    for name, form in PICTURES.items():
        figures |= await measured(name, content_blocks(picture(*form)))
    return figures


@scenario
async def speech(bot):
    """The first run downloads the model. TEST_WHISPER_MODEL names another than the default."""
    if not importlib.util.find_spec("faster_whisper"):
        print('speech is skipped: it needs the voice extra (pip install ".[voice]")', file=sys.stderr)
        return {}
    model = os.environ.get("TEST_WHISPER_MODEL")
    transcribe = Transcriber(None, None, model, None).transcribe
    await transcribe(CLIP)
    add_silence(CLIP, long := bot.home / "long.ogg", 3600)
    figures = await measured(f"3.4 s of speech, with `{model or LOCAL_MODEL}`", transcribe(CLIP))
    figures |= await measured("the same, with its language set", Transcriber(None, None, model, "en").transcribe(CLIP))
    return figures | await measured("the same, followed by an hour of silence", transcribe(long))
