"""The worst that a guest can do with files, tools and messages, for the benchmark."""

import asyncio
import io
import os

from PIL import Image
from pypdf import PdfWriter

from tests.harness import GROUP, STRANGER
from tests.standins.claude import Reply, pong

SETTINGS = {"chats": {f"telegram:{GROUP}": {"open": True}}}


def make_files():
    def picture(image, kind):
        image.save(saved := io.BytesIO(), kind)
        return saved.getvalue()

    (writer := PdfWriter()).add_blank_page(100, 100)
    writer.add_attachment("filling", os.urandom(9_000_000))
    writer.write(heavy := io.BytesIO())
    return {
        "photo.jpg": picture(Image.effect_noise((4000, 3000), 40).convert("RGB"), "JPEG"),
        "huge.png": picture(Image.new("RGB", (8000, 8000), "teal"), "PNG"),
        "heavy.pdf": heavy.getvalue(),
        "slow.pdf": b"%PDF-1.4\n" + b"1 0 obj <<>> endobj\n" * 1_000_000 + b"startxref\n9\n%%EOF",  # it is rebuilt
        "line.txt": b"x" * 24_000_000,
        "small.txt": b"a" * 1000,
    }


def reads(name, count):
    return [("read_file", {"path": f"uploads/{name}", "line": 1 + n % 2}) for n in range(count)]


CALLS = {
    "photos": reads("photo.jpg", 20),
    "pixels": reads("huge.png", 3),
    "pages": reads("heavy.pdf", 6),
    "slowness": reads("slow.pdf", 6),
    "lines": reads("line.txt", 6),
    "edits": [("edit_file", {"path": "uploads/small.txt", "old": "a", "new": "b" * 500_000, "all": True})] * 3,
    "searches": [("search_history", {"words": f"word{n}"}) for n in range(150)],
    "sends": [("send_message", {"text": "*a* _b_ " * 5000, "files": ["uploads/line.txt"]})] * 80,
}


def brain(request):
    wanted = next((calls for name, calls in CALLS.items() if f"guest wants {name}" in request.news), None)
    return Reply(tools=wanted) if wanted else pong(request)


async def misbehave(bot, files, seconds=4):
    """Each abuse is left to run for a while, and the next comes on top of it."""

    def say(text, **extra):
        bot.say(text and f"@test_bot {text}", GROUP, STRANGER, **extra)

    for name, data in files.items():
        mention = [{"type": "mention", "offset": 0, "length": 9}]
        say(None, document=bot.telegram.file(data, file_name=name), caption="@test_bot", caption_entities=mention)
        await asyncio.sleep(seconds / 2)
    for name in CALLS:
        say(f"guest wants {name}")
        await asyncio.sleep(seconds)
    for n in range(1000):
        say(f"word{n} " * 400)
        await asyncio.sleep(0.002)
    await asyncio.sleep(seconds)
