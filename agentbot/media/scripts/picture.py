"""A picture of the format named in argv, as an upright PNG or JPEG that is small enough to resend in every request."""

import io
import sys
from contextlib import suppress

from PIL import Image, ImageOps, ImageStat

MAX_SIDE = 1568  # history cannot be edited, and the API allows only 2000 once a request holds over 20 pictures
MAX_BYTES = 400_000
MAX_PIXELS = 64_000_000
MAX_JPEG_PIXELS = 210_000_000  # decoded at a fraction of their size


def load(data: bytes, kind: str) -> Image.Image:
    Image.MAX_IMAGE_PIXELS = (MAX_JPEG_PIXELS if kind == "JPEG" else MAX_PIXELS) // 2  # Pillow refuses at double
    image = Image.open(io.BytesIO(data), formats=[kind])
    scale = min(1, MAX_SIDE / max(image.size))
    image.draft(None, (max(1, int(image.width * scale)), max(1, int(image.height * scale))))
    if kind != "JPEG" and scale == 1:  # an animation often opens on an empty frame
        image.seek(min(getattr(image, "n_frames", 1) // 2, 30))
    image.load()
    with suppress(Exception):  # broken metadata does not spoil the picture
        ImageOps.exif_transpose(image, in_place=True)
    return image


def flatten(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which a plain conversion clips to white
        image = image.point(lambda value: value / 257).convert("L")
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.thumbnail((MAX_SIDE, MAX_SIDE), Image.Resampling.LANCZOS)
    flat = Image.new("RGB", image.size, "white")  # a new image also leaves behind metadata such as the location
    alpha = image.getchannel("A") if image.mode == "RGBA" else None
    if alpha and alpha.getbbox() and ImageStat.Stat(image.convert("L"), alpha).mean[0] > 230:
        flat.paste("#333", (0, 0, *flat.size))  # or a white drawing would vanish
    flat.paste(image, mask=alpha)
    return flat


def encode(image: Image.Image, lossless: bool) -> bytes:
    attempts = [("PNG", 0)] * lossless + [("JPEG", quality) for quality in (85, 70, 50, 30, 10)]
    for kind, quality in attempts:
        image.save(output := io.BytesIO(), kind, quality=quality)
        if output.tell() <= MAX_BYTES:
            break
    return output.getvalue()


def main(kind: str) -> int:
    try:
        sys.stdout.buffer.write(encode(flatten(load(sys.stdin.buffer.read(), kind)), lossless=kind != "JPEG"))
        return 0
    except Image.DecompressionBombError:
        most = (MAX_JPEG_PIXELS if kind == "JPEG" else MAX_PIXELS) // 1_000_000
        print(f"The picture is too large: the limit is {most} megapixels.")
    except Exception:  # Pillow raises many kinds on bad bytes
        print(f"The picture is damaged: it cannot be read as {kind}.")
    return 3


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
