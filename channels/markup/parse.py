"""Markdown to the neutral form: lists and tables become plain lines, and the rest becomes marks."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import zip_longest

from markdown_it.token import Token

from channels.markup import LANGUAGE
from channels.markup.dialect import PARSER
from channels.markup.document import Document, Kind, Mark

PHONE_COLUMNS = 34  # of monospace text

_STYLES: dict[str, Kind] = {"strong": "bold", "em": "italic", "s": "strikethrough"}
_SURROGATE = re.compile("[\ud800-\udfff]")
_LINE_BREAK = re.compile(r"<br ?/?>")
# What every platform takes as a link: not localhost, a file path, or a tg:// mention.
_WEB_ADDRESS = re.compile(r"https?://(?:[a-z0-9-]+\.)+[a-z]{2,}(?::[1-9]\d{0,3})?(?:[/?#][!-;=?-\[\]-~]*)?", re.A)


def parse(markdown: str, columns: int = PHONE_COLUMNS) -> Document:
    """A table that is wider than `columns` is written as one record for each row."""
    source = _SURROGATE.sub("\ufffd", markdown).replace("\r\n", "\n").replace("\r", "\n")
    builder = _Builder()
    builder.blocks(PARSER.parse(source), source.split("\n"), columns)
    document = builder.document()
    return document if document.text.strip() else Document(source.strip(), [])


class _Builder:
    def __init__(self) -> None:
        self.pieces: list[str] = []
        self.length = 0
        self.marks: list[Mark] = []
        self.opened: list[int] = []  # indexes into marks
        self.indent = ""

    def document(self) -> Document:
        return Document("".join(self.pieces), [mark for mark in self.marks if mark.end > mark.start])

    def write(self, text: str) -> None:
        self.pieces.append(text)
        self.length += len(text)

    def open(self, kind: Kind, detail: str = "") -> None:
        self.opened.append(len(self.marks))
        self.marks.append(Mark(kind, self.length, 0, detail))

    def close(self, keep: bool = True) -> None:
        index = self.opened.pop()
        mark = self.marks[index]
        # No platform nests a style in itself, or code in a link.
        clashes = {"bold": ("bold", "heading"), "code": ("text_link",)}.get(mark.kind, (mark.kind,))
        if keep and not any(self.marks[outer].kind in clashes for outer in reversed(self.opened)):
            self.marks[index] = Mark(mark.kind, mark.start, self.length, mark.detail)

    def marked(self, kind: Kind, text: str, detail: str = "") -> None:
        self.open(kind, detail)
        self.write(text)
        self.close()

    def paste(self, other: Document) -> None:
        bold = any(self.marks[outer].kind == "bold" for outer in self.opened)
        for kind, start, end, detail in other.marks:
            if not (bold and kind == "bold"):
                self.marks.append(Mark(kind, start + self.length, end + self.length, detail))
        self.write(other.text)

    def blocks(self, tokens: Sequence[Token], lines: Sequence[str], columns: int) -> None:
        indents: list[str] = []
        # Then + and - say added and removed, or for and against.
        has_signs = any(token.markup == "+" for token in tokens)
        line = 0  # of the source, where the last block began
        for token in tokens:
            kind = token.type
            if token.map and token.map[0] > line and kind != "inline":
                line = token.map[0]
                if self.length:
                    self.write("\n" if lines[line - 1].strip("> \t") else "\n\n")
            fresh = not self.pieces or self.pieces[-1].endswith("\n")
            if kind == "inline":
                self.write(self.indent if fresh else "")
                self.inline(token.children or ())
            elif kind == "list_item_open":
                marker = f"{token.info}{token.markup} " if token.info or (has_signs and token.markup != "*") else "• "
                self.write((self.indent if fresh else "") + marker)
                indents.append(self.indent)
                self.indent += " " * len(marker)
            elif kind == "list_item_close":
                self.indent = indents.pop()
            elif kind == "heading_open":
                self.open("bold" if indents else "heading", token.markup)
            elif kind in ("heading_close", "blockquote_close"):
                self.close()
            elif kind in ("blockquote_open", "fence", "code_block", "table", "hr"):
                self.write("" if fresh else "\n")
                if kind == "blockquote_open":
                    self.open("blockquote")
                elif kind == "table":
                    self.table([[_cell(cell) for cell in row] for row in token.meta["rows"]], columns)
                elif kind == "hr":
                    self.write("———")
                else:
                    self.code(token.content.removesuffix("\n"), token.info.strip())

    def code(self, text: str, info: str) -> None:
        if info and not (LANGUAGE.fullmatch(info) and text.strip()):
            self.write(info + "\n")
            info = ""
        self.marked("pre", text, info)

    def inline(self, tokens: Sequence[Token]) -> None:
        links: list[tuple[int, str]] = []  # the piece where the label starts, and the title
        for token in tokens:
            if token.type in ("link_open", "image"):
                self.open("text_link", str(token.attrs.get("href", token.attrs.get("src"))))
                links.append((len(self.pieces), str(token.attrs.get("title", ""))))
                if token.type == "image":
                    self.inline(token.children or ())
                    self.end_link(*links.pop())
            elif token.type == "link_close":
                self.end_link(*links.pop())
            elif token.nesting > 0:
                self.open(_STYLES[token.tag])
            elif token.nesting < 0:
                self.close()
            elif token.type == "code_inline":
                self.marked("code", token.content)
            elif token.tag == "br":
                self.write("\n" + self.indent)
            else:
                self.write(token.content)

    def end_link(self, first_piece: int, title: str) -> None:
        label, address = "".join(self.pieces[first_piece:]), self.marks[self.opened[-1]].detail
        # A label that is itself an address could pass for the target, and Discord refuses it.
        usable = len(address) <= 500 and _WEB_ADDRESS.fullmatch(address) and label.strip() and "://" not in label
        self.close(keep=bool(usable))
        if not usable and address not in ("", label, f"mailto:{label}"):
            self.write(f" ({address})" if label.strip() else address)
        if title:
            self.write(f" ({title})")

    def table(self, rows: list[list[Document]], columns: int) -> None:
        head, *body = rows
        most = max(map(len, rows))
        plain = not any(mark.kind == "text_link" for row in rows for cell in row for mark in cell.marks)
        if plain and most <= columns and not any("\n" in cell.text for row in rows for cell in row):
            widths = [max(_width(row[n].text) for row in rows if n < len(row)) for n in range(most)]
            if sum(widths) + 2 * (most - 1) <= columns:
                grid = [
                    [c.text + " " * (w - _width(c.text)) for c, w in zip(row, widths, strict=False)] for row in rows
                ]
                grid.insert(1, ["-" * width for width in widths])
                self.marked("pre", "\n".join("  ".join(row).rstrip() for row in grid))
                return
        # Records repeat the headings, which suits only short ones that the rows all come under.
        labelled = len(head) <= max(map(len, body), default=0) and all(len(cell.text) <= 60 for cell in head)
        for number, row in enumerate(body if labelled else rows):
            self.write("\n\n" if number else "")
            for place, (cell, label) in enumerate(zip_longest(row, head[: len(row)] if labelled else ())):
                if place:
                    self.write("\n")
                else:
                    self.open("bold")
                if label and label.text:
                    self.paste(label)
                    self.write(": ")
                self.paste(cell)
                if not place:
                    self.close()


def _cell(markdown: str) -> Document:
    builder = _Builder()
    lines = markdown if "`" in markdown else _LINE_BREAK.sub("\n", markdown)
    builder.inline(PARSER.parseInline(lines)[0].children or ())
    return builder.document()


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    spacing = (char for char in text if not unicodedata.combining(char))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in spacing)
