import asyncio
import base64
import io
import random
import shlex
import struct
import zlib
from dataclasses import replace
from types import SimpleNamespace

import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pypdf import PdfWriter

from agentbot.media import MediaError, decoder, files
from agentbot.media.files import safe_name
from agentbot.media.scripts import picture

pillow_heif.register_heif_opener()


def content_block(data):
    return next(reversed(asyncio.run(files.content_blocks(data))), None)


def saved(image, kind, **options):
    image.save(output := io.BytesIO(), kind, **options)
    return output.getvalue()


def seen(data):
    return opened(content_block(data))


def parts(data):
    note, *blocks = asyncio.run(files.content_blocks(data))
    return note["text"], [opened(block) for block in blocks]


def opened(block):
    image = Image.open(io.BytesIO(base64.b64decode(block["source"]["data"])))
    assert (block["type"], block["source"]["media_type"]) == ("image", image.get_format_mimetype())
    assert image.format in ("PNG", "JPEG") and len(block["source"]["data"]) <= 534_000
    return image


def near(pixel, colour):
    return all(abs(a - b) < 12 for a, b in zip(pixel, colour, strict=True))


def noise(width, height):
    return Image.frombytes("RGB", (width, height), random.Random(1).randbytes(width * height * 3))


def pdf(pages=1, **encryption):
    writer = PdfWriter()
    for _ in range(pages):
        writer.add_blank_page(200, 200)
    if encryption:
        writer.encrypt(**encryption)
    writer.write(output := io.BytesIO())
    return output.getvalue()


@pytest.mark.parametrize(
    ("name", "safe"),
    [
        ("report.tar.gz", "report.tar.gz"),
        ("../../etc/passwd", "passwd"),
        ("C:\\Users\\me\\my notes.txt", "my_notes.txt"),
        (".bashrc", "bashrc"),
        ("-rf", "rf"),
        ("..", "file"),
        ("", "file"),
        ("a\0\n$(b)\u202e.sh", "a____b__.sh"),
        ("re\u0301sume\u0301-हिन्दी.pdf", "résumé-हिन्दी.pdf"),
        ("я" * 300 + ".csv", "я" * 58 + ".csv"),
    ],
)
def test_names_keep_what_is_harmless(name, safe):
    assert safe_name(name) == safe


@given(st.text(st.characters() | st.sampled_from("./\\-\ud800"), max_size=300))
def test_any_name_becomes_one_plain_component(name):
    safe = safe_name(name)
    assert 0 < len(safe.encode()) <= 120 and safe[0] not in ".-" and "/" not in safe
    assert safe.isprintable() and shlex.split(safe) == [safe]


@pytest.mark.parametrize("data", [b"", b"BMW sales\n", b"see %PDF-1.4", b"PK\3\4", b"<svg/>", b"RIFF0000WAVE"])
def test_other_files_are_left_for_the_workspace(data):
    assert content_block(data) is None


@pytest.mark.parametrize(
    ("kind", "mode"),
    [("JPEG", "CMYK"), ("PNG", "P"), ("GIF", "P"), ("WEBP", "RGBA"), ("TIFF", "CMYK")]
    + [(kind, "RGB") for kind in ("BMP", "AVIF", "HEIF", "JPEG2000")],
)
def test_pictures_are_typed_by_their_bytes(kind, mode):
    image = seen(saved(Image.new("RGB", (40, 30), "red").convert(mode), kind))
    assert image.size == (40, 30) and near(image.getpixel((5, 5)), (255, 0, 0))


def test_an_icon_is_a_picture():
    assert seen(saved(Image.new("RGB", (32, 32)), "ICO")).size == (32, 32)


@pytest.mark.parametrize("kind", ["JPEG", "HEIF", "TIFF", "PNG"])
def test_a_photo_is_turned_upright_shrunk_and_stripped(kind):
    photo, exif = Image.new("RGB", (3200, 1600), "blue"), Image.Exif()
    photo.paste("red", (0, 0, 1600, 1600))
    exif.update({0x0112: 6, 0x010F: "camera"})
    image = seen(saved(photo, kind, exif=exif.tobytes(), enc_params={"preset": "ultrafast"}))
    assert image.size == (784, 1568) and not image.getexif()
    assert near(image.getpixel((400, 10)), (255, 0, 0))


def test_the_least_compressible_and_the_thinnest_pictures_fit():
    assert seen(saved(noise(1568, 1568), "BMP")).size == (1568, 1568)
    assert seen(saved(noise(2400, 1), "JPEG")).size == (1568, 1)


def test_a_long_screenshot_arrives_pixel_for_pixel_in_tiles():
    screenshot = noise(1, 12000).resize((1080, 12000), Image.Resampling.NEAREST)
    note, tiles = parts(saved(screenshot, "PNG"))
    assert note == "(one picture of 1080 x 12000 px at 100% of its size, in 8 overlapping tiles, top to bottom)"
    joined = Image.new("RGB", screenshot.size)
    for number, tile in enumerate(tiles):
        joined.paste(tile, (0, number * 1500))
    assert joined.tobytes() == screenshot.tobytes()


def test_tiles_are_bounded_in_number_and_the_model_is_told_the_scale():
    note, tiles = parts(saved(Image.new("1", (60000, 100)), "PNG"))
    assert len(tiles) == 12 and "at 30% of its size" in note and "left to right" in note


def test_an_ordinary_screenshot_is_one_picture():
    (block,) = asyncio.run(files.content_blocks(saved(Image.new("1", (1179, 2556)), "PNG")))
    assert opened(block).size == (723, 1568)


@given(st.integers(1, 100_000), st.integers(1, 100_000))
def test_tiles_of_any_shape_are_few_and_reach_both_corners(width, height):
    scale = picture.scale_of(SimpleNamespace(size=(width, height)))
    width, height = max(1, round(width * scale)), max(1, round(height * scale))
    tiles = picture.cut(SimpleNamespace(width=width, height=height))
    assert len(tiles) <= 12 and tiles[0][:2] == (0, 0) and tiles[-1][2:] == (width, height)


def test_a_scan_shows_every_page_or_is_refused():
    first, *rest = (Image.new("L", (20 + number, 20)) for number in range(13))
    note, pages = parts(saved(first, "TIFF", save_all=True, append_images=rest[:2]))
    assert "3 pages" in note and [page.width for page in pages] == [20, 21, 22]
    with pytest.raises(MediaError, match="13 pages"):
        content_block(saved(first, "TIFF", save_all=True, append_images=rest))


def test_the_largest_png_is_read_in_little_more_memory_than_its_pixels(monkeypatch):
    data = saved(Image.new("RGBA", (8000, 8000), "red"), "PNG", compress_level=1)
    monkeypatch.setattr(decoder, "FILES", replace(decoder.FILES, memory=380 * 2**20))
    assert seen(data).size == (1568, 1568)
    monkeypatch.setattr(decoder, "FILES", replace(decoder.FILES, memory=100 * 2**20))
    with pytest.raises(MediaError, match="over 100 MB of memory"):
        content_block(data)


@pytest.mark.parametrize("kind", ["GIF", "WEBP", "PNG"])
def test_an_animation_shows_a_frame_from_its_middle(kind):
    first, *rest = (Image.new("RGB", (20, 20), colour) for colour in ("black", "red", "blue"))
    note, (frame,) = parts(saved(first, kind, save_all=True, append_images=rest))
    assert note == "(one frame of an animation)" and near(frame.getpixel((5, 5)), (255, 0, 0))


@pytest.mark.parametrize(("ink", "ground"), [("black", (255, 255, 255)), ("white", (51, 51, 51))])
def test_a_transparent_drawing_gets_a_ground_that_shows_it(ink, ground):
    drawing = Image.new("RGBA", (20, 20))
    drawing.paste(ink, (5, 5, 10, 10))
    assert seen(saved(drawing, "PNG")).getpixel((0, 0)) == ground


def test_sixteen_bit_grey_keeps_its_tone():
    assert near(seen(saved(Image.new("I;16", (8, 8), 32768), "PNG")).getpixel((0, 0)), (127, 127, 127))


def test_a_decompression_bomb_is_refused_by_its_header():
    small = saved(Image.new("1", (1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">II", 9000, 9000) + small[24:29]
    with pytest.raises(MediaError, match="64 megapixels"):
        content_block(small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:])


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_a_cut_off_picture_is_called_damaged(kind):
    with pytest.raises(MediaError, match="damaged"):
        content_block(saved(noise(200, 200), kind)[:5000])


@pytest.mark.parametrize("lead", [b"", b"\xef\xbb\xbf\r\n"])
def test_a_sound_pdf_goes_as_it_is(lead):
    data = pdf(100)
    source = {"type": "base64", "media_type": "application/pdf", "data": base64.b64encode(data).decode()}
    assert content_block(lead + data) == {"type": "document", "source": source}


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: pdf()[:200], "damaged"),
        (lambda: pdf(user_password="x"), "encrypted"),
        (lambda: pdf(user_password="", owner_password="x"), "encrypted"),
        (lambda: pdf(101), "101 pages"),
        (lambda: pdf(0), "0 pages"),
        (lambda: pdf() + bytes(10_000_000), "10 MB"),
        (lambda: b"\0\0\0\x18ftypheic", "damaged"),
        (lambda: b"\xff\x0a\0\0", "JPEG XL"),
    ],
)
def test_what_the_api_would_refuse_never_becomes_a_block(make, cause):
    with pytest.raises(MediaError, match=cause):
        content_block(make())


def test_a_decoder_that_takes_too_long_is_ended(monkeypatch):
    monkeypatch.setattr(decoder, "FILES", replace(decoder.FILES, seconds=0.001))
    with pytest.raises(MediaError, match="took over"):
        content_block(pdf())


def test_a_png_that_cannot_fit_is_not_encoded_to_its_end(monkeypatch):
    sizes, save = {}, Image.Image.save

    def measured(image, output, kind, **options):
        try:
            save(image, output, kind, **options)
        finally:
            sizes[kind] = output.tell()

    monkeypatch.setattr(Image.Image, "save", measured)
    assert len(picture.encode(noise(1000, 1000), lossless=True)) == sizes["JPEG"] <= picture.MAX_BYTES
    assert sizes["PNG"] < 2 * picture.MAX_BYTES
