"""The readable text of the web page or PDF on stdin. Its arguments are the kind, the address and the charset."""

import io
import re
import resource
import sys
from contextlib import suppress

MAX_CHARS = 1_000_000


def from_html(page: str | bytes, url: str) -> str:
    import trafilatura

    if (tree := trafilatura.load_html(page)) is None:  # a fragment, which it does not take for a page
        tree = trafilatura.load_html(f"<html><body>{page}" if isinstance(page, str) else b"<html><body>" + page)
    if tree is None:
        return ""
    title = " ".join((tree.findtext(".//title") or "").split())
    tree.make_links_absolute(url, handle_failures="discard")
    text = trafilatura.extract(tree, url, output_format="markdown", include_links=True) or trafilatura.html2txt(tree)
    text = re.sub(r"\n\s+\n", "\n\n", text)
    return f"{title}\n\n{text}" if text and title not in text[:500] else text


def from_pdf(data: bytes) -> str:
    from pypdf import PdfReader

    return "\n\n".join(page.extract_text() for page in PdfReader(io.BytesIO(data)).pages)


def extract(data: bytes, kind: str, url: str, charset: str) -> str:
    if kind == "pdf":
        return from_pdf(data)
    charset = "cp1252" if charset.lower() in ("iso-8859-1", "latin1") else charset  # as browsers read the label
    with suppress(LookupError):  # the server named no charset, or one that does not exist
        text = data.decode(charset or "?", errors="replace").removeprefix("\ufeff")
        return from_html(text, url) if kind == "html" else text
    return from_html(data, url) if kind == "html" else data.decode("utf-8-sig", errors="replace")


if __name__ == "__main__":
    for limit, most in ((resource.RLIMIT_AS, 2**30), (resource.RLIMIT_CPU, 60)):
        with suppress(ValueError, OSError):
            resource.setrlimit(limit, (most, most))
    found = extract(sys.stdin.buffer.read(), *sys.argv[1:]).strip()
    cut = f"\n[cut at {MAX_CHARS:,} characters]" if len(found) > MAX_CHARS else ""
    sys.stdout.buffer.write((found[:MAX_CHARS] + cut).encode(errors="replace"))
