"""Turns Playwright's accessibility tree into few lines of text, with a number on each thing that can be used."""

from collections.abc import Callable
from typing import Any

from .protocol import PAGE_CHARS

type Node = dict[str, Any] | str

_CONTROLS = (
    *("link", "button", "textbox", "searchbox", "combobox", "listbox", "option", "checkbox", "radio", "switch"),
    *("slider", "spinbutton", "tab", "menuitem", "menuitemcheckbox", "menuitemradio", "treeitem"),
)
_ANNOUNCED = ("navigation", "main", "dialog", "alertdialog", "alert", "status", "iframe")
_CELLS = ("cell", "gridcell", "columnheader", "rowheader")
_ONE_LINE = ("paragraph", "heading", "listitem", "row", *_CELLS)
_STATES = ("checked", "selected", "pressed", "expanded", "disabled", "invalid")
_MOST_OPTIONS = 30


class Outline:
    def __init__(self, number: Callable[[str], int], addresses: bool = False) -> None:
        """`number` stands for one of Playwright's references. With `addresses`, links show theirs."""
        self._number, self._addresses = number, addresses

    def lines(self, node: Node) -> list[str]:
        if isinstance(node, str):
            return [node] if node.strip() else []
        role, children = node["role"], node.get("children", [])
        if role in _CONTROLS and "ref" in node and any(map(_is_plain_option, children)):
            return [self._control(node, _options(children))]
        parts = [self.lines(child) for child in (node.get("text", ""), *children)]
        inner = [line for part in parts for line in part]
        if "ref" in node and (role in _CONTROLS or node.get("cursor") == "pointer"):
            if any(map(_holds_control, children)):
                return [self._control(node, ""), *inner]
            return [self._control(node, " ".join(inner))]
        if (name := node.get("name")) and role not in _ANNOUNCED and name not in inner:
            parts[0] = [f"(picture: {name})" if role == "img" else name, *parts[0]]
            inner.insert(0, parts[0][0])
        is_sentence = role in _ONE_LINE or any(isinstance(child, str) for child in children)
        if inner and is_sentence and all(len(part) <= 1 for part in parts):
            cells = parts if parts[0] else parts[1:]  # the first is the node's own text
            inner = [" | ".join(map("".join, cells)) if role == "row" else " ".join(inner)]
        if inner and role in ("heading", "listitem"):
            inner[0] = f"{'#' * min(node.get('level', 2), 6) if role == 'heading' else '-'} {inner[0]}"
        return [f"{role} {name}:" if name else f"{role}:", *inner] if inner and role in _ANNOUNCED else inner

    def _control(self, node: dict[str, Any], content: str) -> str:
        name = node.get("name") or node.get("placeholder", "")
        words = [str(self._number(node["ref"])), node["role"] if node["role"] != "generic" else "clickable"]
        words += [f"{name}: {content}" if name and content not in ("", name) else name or content]
        words += [f"({state})" if node[state] is True else f"({node[state]})" for state in _STATES if node.get(state)]
        words += [node.get("url", "")] if self._addresses else []
        return f"[{' '.join(filter(None, words))}]"


def _is_plain_option(node: Node) -> bool:
    """One of a `select`, which cannot be clicked."""
    return not isinstance(node, str) and node["role"] == "option" and "ref" not in node


def _holds_control(node: Node) -> bool:
    return not isinstance(node, str) and (
        node["role"] in _CONTROLS or any(map(_holds_control, node.get("children", ())))
    )


def _options(children: list[Any]) -> str:
    options = list(filter(_is_plain_option, children))
    names = [option.get("name", "") for option in options]
    chosen = ", ".join(option.get("name", "") for option in options if option.get("selected"))
    more = f" and {len(names) - _MOST_OPTIONS} more" if len(names) > _MOST_OPTIONS else ""
    return f"{chosen} (type one of {' | '.join(names[:_MOST_OPTIONS])}{more})"


def paged(lines: list[str]) -> list[str]:
    """A page ends at a line's end where it can. There is at least one."""
    text, pages, start = "\n".join(lines), [], 0
    while len(text) - start > PAGE_CHARS:
        end = text.rfind("\n", start + PAGE_CHARS // 2, start + PAGE_CHARS) + 1 or start + PAGE_CHARS
        pages.append(text[start:end].removesuffix("\n"))
        start = end
    return [*pages, text[start:]]
