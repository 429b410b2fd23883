"""Refuses a PDF that the API would refuse: once in history, it would fail every later request."""

import io
import sys

from pypdf import PdfReader
from pypdf.errors import DependencyError

MAX_PAGES = 100  # what every model takes
ENCRYPTED = "The PDF is encrypted. Send a copy without a password, such as one made by printing to PDF."


def fault(data: bytes) -> str:
    try:
        reader = PdfReader(io.BytesIO(data))
        if reader.is_encrypted:
            return ENCRYPTED
        if not 0 < (count := len(reader.pages)) <= MAX_PAGES:
            return f"The PDF has {count} pages, and the model reads from 1 to {MAX_PAGES}."
        for page in reader.pages:
            page.get_contents()
            if not (page.mediabox.width and page.mediabox.height):
                return "The PDF is damaged: a page has no size."
    except DependencyError:  # for a cipher
        return ENCRYPTED
    except Exception:  # pypdf raises many kinds on bad bytes
        return "The PDF is damaged or incomplete."
    return ""


if __name__ == "__main__":
    print(reason := fault(sys.stdin.buffer.read()))
    sys.exit(3 if reason else 0)
