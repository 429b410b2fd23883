"""Telegram's formatting as Markdown: a rich message's blocks, and a text's entities, which use the same names."""

from collections.abc import Iterable
from typing import Any

from channels.reading import moment

type Json = dict[str, Any]

MAX_NODES = 10_000  # some 10 ms of work; Telegram allows 500 blocks
MAX_DEPTH = 100  # lists count too; Telegram allows 16 levels of blocks
LEFT_OUT = "[the rest is too long or too deeply nested to be read]"
MEDIA = ("photo", "animation", "video", "audio", "voice_note", "document")

_AROUND = {
    "bold": ("**", "**"),
    "italic": ("*", "*"),
    "underline": ("<u>", "</u>"),
    "strikethrough": ("~~", "~~"),
    "spoiler": ("||", "||"),
    "marked": ("==", "=="),
    "subscript": ("<sub>", "</sub>"),
    "superscript": ("<sup>", "</sup>"),
    "code": ("`", "`"),
}
_TARGETS = ("url", "email_address", "phone_number")  # what a label can hide


def nested(text: str, entities: Iterable[Json]) -> list[Any]:
    """A text and its entities as a rich text."""
    units, done = text.encode("utf-16-le", "surrogatepass"), 0
    root: list[Any] = []
    unclosed = [(len(units), root)]

    def advance(to: int) -> None:
        nonlocal done
        while True:
            end, children = unclosed[-1]
            children.append(units[done : (done := min(end, to))].decode("utf-16-le", "replace"))
            if end > to or children is root:
                return
            unclosed.pop()

    for entity in sorted(entities, key=lambda entity: (entity["offset"], -entity["length"])):
        advance(2 * entity["offset"])
        end, siblings = unclosed[-1]
        node: Json = entity | {"text": []}
        siblings.append(node)
        unclosed.append((min(end, done + 2 * entity["length"]), node["text"]))
    advance(len(units))
    return root


class Writer:
    """For one message. A kind that it does not know still gives its words."""

    def __init__(self, me: Json, styled: bool = True) -> None:
        self._me, self._styled = me, styled
        self._nodes = self._depth = 0
        self.mentions_me = False
        self.media: list[Json] = []  # the blocks that hold a file

    def blocks(self, blocks: Iterable[Json], gap: str = "\n\n") -> str:
        return gap.join(filter(None, (self.write(block, is_block=True) for block in blocks)))

    def write(self, node: Any, is_block: bool = False) -> str:
        self._nodes += 1
        if self._nodes >= MAX_NODES or self._depth > MAX_DEPTH:
            return LEFT_OUT if self._nodes <= MAX_NODES else ""
        if not node or isinstance(node, str):
            return node or ""
        self._depth += 1
        if isinstance(node, list):
            written = "".join([self.write(child) for child in node[:MAX_NODES]])
        else:
            written = self._block(node) if is_block else self._inline(node)
        self._depth -= 1
        return written

    def _inline(self, node: Json) -> str:
        kind = node.get("type", "")
        if kind in ("pre", "blockquote", "expandable_blockquote"):  # as entities
            return self._block(node)
        text = self.write(node.get("text") or node.get("alternative_text") or node.get("button"))
        name = f"@{self._me['username']}"
        if (kind == "mention" and text.lower() == name.lower()) or node.get("user", {}).get("id") == self._me["id"]:
            self.mentions_me = True
            return name
        if kind in _AROUND and self._styled and (core := text.strip()):
            before, after = ("`` ", " ``") if kind == "code" and "`" in core else _AROUND[kind]
            return text.replace(core, f"{before}{core}{after}", 1)
        if target := next((node[key] for key in _TARGETS if node.get(key, text) != text), None):
            return f"[{text}]({target})"
        match kind:
            case "mathematical_expression":
                return f"${node['expression']}$"
            case "date_time" if "unix_time" in node:
                return f"{text} ({moment(node['unix_time'])})"
            case "reference_link":
                return f"{text}[^{node['reference_name']}]"
            case "reference":
                return f"[^{node['name']}]: {text}"
        return text

    def _block(self, block: Json) -> str:
        kind = block.get("type", "")
        own = [self.write(block.get("summary")), self.write(block.get("text")), self.blocks(block.get("blocks", ()))]
        text = "\n".join(filter(None, own))
        match kind:
            case "heading":
                text = f"{'#' * min(block.get('size', 1), 6)} {text}"
            case "pre":
                ticks = "````" if "```" in text else "```"
                text = f"{ticks}{block.get('language', '')}\n{text}\n{ticks}"
            case "blockquote" | "expandable_blockquote" | "pullquote":
                text = "> " + text.replace("\n", "\n> ")
            case "divider":
                text = "---"
            case "mathematical_expression":
                text = f"$${block['expression']}$$"
            case "list":
                text = "\n".join(map(self._item, block["items"][:MAX_NODES]))
            case "table":
                text = self._table(block["cells"])
            case "map":
                text = f"[map: latitude {block['location']['latitude']}, longitude {block['location']['longitude']}]"
            case "buttons":
                text = " ".join(f"[button: {self.write(button)}]" for button in block["buttons"])
            case _ if kind in MEDIA:
                self.media.append(block)
                text = f"[{kind.replace('_', ' ')}]"
            case _ if not text and kind not in ("anchor", "paragraph"):
                text = f"[a part that the bot cannot read: {kind}]"
        caption = block.get("caption")
        credit = self.write(block.get("credit") or (isinstance(caption, dict) and caption.get("credit")))
        return "\n".join(filter(None, (text, self.write(caption), credit and f"— {credit}")))

    def _item(self, item: Json) -> str:
        box = "[x] " if item.get("is_checked") else "[ ] " if item.get("has_checkbox") else ""
        text = self.blocks(item.get("blocks", ()), gap="\n").replace("\n", "\n  ")
        return f"{item.get('label') or '-'} {box}{text}"

    def _table(self, rows: list[list[Json]]) -> str:
        """A merged cell leaves the others that it covers empty, so that each value stays in its column."""
        lines: list[str] = []
        covered_until: dict[int, int] = {}  # by column, the row
        for number, row in enumerate(rows):
            cells: list[str] = []
            for cell in row:
                if self._nodes > MAX_NODES:
                    return "\n".join([*lines, LEFT_OUT])
                while covered_until.get(len(cells), 0) > number:
                    cells.append("")
                text = self.write(cell.get("text")).replace("|", "\\|").replace("\n", "<br>")
                for shown in [text, *[""] * (min(cell.get("colspan", 1), 20) - 1)]:
                    covered_until[len(cells)] = number + cell.get("rowspan", 1)
                    cells.append(shown)
            lines.append(f"| {' | '.join(cells)} |")
            if not number and any(cell.get("is_header") for cell in row):
                lines.append("|---" * len(cells) + "|")
        return "\n".join(lines)
