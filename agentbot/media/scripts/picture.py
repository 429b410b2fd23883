"""A picture of the format named in argv, as upright PNGs or JPEGs that are small enough to resend in every request.

The output is a line of words for the model, which may be empty, and a line of base64 for each picture.
"""

import base64
import io
import math
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from PIL import ExifTags, Image, ImageOps, ImageStat

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

MAX_SIDE = 1568  # history cannot be edited, and the API allows only 2000 once a request holds over 20 pictures
MAX_BYTES = 400_000
MAX_PIXELS = 64_000_000
MAX_JPEG_PIXELS = 210_000_000  # decoded at a fraction of their size
MAX_PARTS = 12  # tiles or pages
OVERLAP = 68  # so that a line of text is whole in one of two tiles
_STEP = MAX_SIDE - OVERLAP
_BAND = 128  # rows


class Refused(Exception):
    pass


class TooLarge(Exception):
    pass


class LimitedBuffer(io.BytesIO):
    """Ends an encoding as soon as it cannot fit. A photo's whole PNG takes many times as long as its JPEG."""

    def write(self, data: ReadableBuffer) -> int:
        written = super().write(data)
        if self.tell() > MAX_BYTES:
            raise TooLarge
        return written


class Shown(NamedTuple):
    note: str
    pictures: list[bytes]


def show(data: bytes, kind: str) -> Shown:
    formats = [kind]
    if kind == "HEIF":
        import pillow_heif

        pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False, decode_threads=2)
        formats = ["AVIF", "HEIF"]  # they share the generic brands
    image = Image.open(io.BytesIO(data), formats=formats)
    lossless = kind not in ("JPEG", "HEIF")
    if kind == "TIFF" and (count := getattr(image, "n_frames", 1)) > 1:
        return show_pages(image, count)
    notes = []
    if kind in ("GIF", "PNG", "WEBP", "AVIF") and (count := getattr(image, "n_frames", 1)) > 1:
        notes.append("one frame of an animation")
        if max(image.size) <= MAX_SIDE:  # it often opens on an empty frame
            image.seek(min(count // 2, 30))
    scale, size = scale_of(image), "{} x {}".format(*image.size)
    tiles = cut(small := shrink(image, scale))
    if len(tiles) > 1:
        order = "top to bottom" if small.height > small.width else "left to right"
        notes.append(f"one picture of {size} px at {scale:.0%} of its size, in {len(tiles)} overlapping tiles, {order}")
    return Shown("; ".join(notes), [encode(flatten(small.crop(tile)), lossless) for tile in tiles])


def show_pages(image: Image.Image, count: int) -> Shown:
    if count > MAX_PARTS:
        raise Refused(f"The TIFF has {count} pages, and the limit is {MAX_PARTS}. Send it as a PDF.")
    pages = []
    for number in range(count):
        image.seek(number)
        pages.append(encode(flatten(shrink(image, min(1, MAX_SIDE / max(image.size)))), lossless=True))
    return Shown(f"the {count} pages of one file", pages)


def scale_of(image: Image.Image) -> float:
    """A long picture, such as a scrolled screenshot, keeps its width for tiles. Any other fits in one."""
    short, long = sorted(image.size)
    if long > 2.5 * max(short, 1000):
        return min(1, MAX_SIDE / short, (MAX_PARTS * _STEP + OVERLAP) / long)
    return min(1, MAX_SIDE / long)


def shrink(image: Image.Image, scale: float) -> Image.Image:
    """Upright RGBA. It goes band by band, since converting or resizing the whole would copy it several times."""
    width, height = (max(1, round(side * scale)) for side in image.size)
    before = image.size
    image.draft(None, (width, height))
    image.load()
    if image.format == "TIFF" and image.size != before:  # loading has turned it
        width, height = height, width
    small, ratio = Image.new("RGBA", (width, height)), image.height / height
    for top in range(0, height, _BAND):
        bottom = min(top + _BAND, height)
        first, last = max(0, int((top - 3) * ratio)), min(image.height, math.ceil((bottom + 3) * ratio))
        band = image.crop((0, first, image.width, last))  # with the rows that the filter reaches
        if band.mode.startswith("I"):  # 16-bit grey, which a plain conversion clips to white
            band = band.convert("I").point(lambda value: value / 257).convert("L")
        box = (0, top * ratio - first, band.width, min(bottom * ratio - first, band.height))
        small.paste(band.convert("RGBA").resize((width, bottom - top), Image.Resampling.LANCZOS, box), (0, top))
    with suppress(Exception):  # broken metadata does not spoil the picture
        small.getexif()[ExifTags.Base.Orientation] = image.getexif()[ExifTags.Base.Orientation]
        ImageOps.exif_transpose(small, in_place=True)
    return small


def cut(image: Image.Image) -> list[tuple[int, int, int, int]]:
    return [
        (left, top, min(left + MAX_SIDE, image.width), min(top + MAX_SIDE, image.height))
        for top in range(0, max(1, image.height - OVERLAP), _STEP)
        for left in range(0, max(1, image.width - OVERLAP), _STEP)
    ]


def flatten(image: Image.Image) -> Image.Image:
    alpha = image.getchannel("A")
    is_white = alpha.getbbox() and ImageStat.Stat(image.convert("L"), alpha).mean[0] > 230
    flat = Image.new("RGB", image.size, "#333" if is_white else "white")  # with no metadata, such as the location
    flat.paste(image, mask=alpha)
    return flat


def encode(image: Image.Image, lossless: bool) -> bytes:
    attempts = [("JPEG", quality) for quality in (85, 70, 50, 30)]
    if lossless:
        attempts.insert(0, ("PNG", 0))
    for kind, quality in attempts:
        with suppress(TooLarge):
            image.save(limited := LimitedBuffer(), kind, quality=quality)
            return limited.getvalue()
    image.save(output := io.BytesIO(), "JPEG", quality=10)
    return output.getvalue()


def main(kind: str) -> int:
    most = MAX_JPEG_PIXELS if kind == "JPEG" else MAX_PIXELS
    Image.MAX_IMAGE_PIXELS = most // 2  # Pillow refuses at double
    try:
        note, pictures = show(sys.stdin.buffer.read(), kind)
    except MemoryError:
        raise
    except Refused as why:
        print(why)
    except Image.DecompressionBombError:
        print(f"The picture is too large: the limit is {most // 1_000_000} megapixels.")
    except Exception:  # Pillow raises many kinds on bad bytes
        print(f"The picture is damaged, or is a kind of {kind} that cannot be read.")
    else:
        sys.stdout.buffer.write(b"\n".join([note.encode(), *map(base64.b64encode, pictures)]))
        return 0
    return 3


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
