"""New values, spelled in the style of the document that they join."""

import json
import re
from typing import NamedTuple, TypeAlias

from trimtab.base.resources import RESOURCES
from trimtab.features.apply.logic.gitops.nodes import Node

Data: TypeAlias = "str | dict[str, Data] | list[Data] | None"

_WORD = re.compile(r"(?!(?i:y|n|yes|no|on|off|true|false|null)$)[A-Za-z/][\w./-]*", re.ASCII)
_QUANTITY = re.compile(r"[0-9]+([mkMGT]|[KMGT]i)")
_AMOUNTS = (*RESOURCES, "averageValue", "value")


class Bare(str):
    """Copied from a plain scalar, so a number stays one."""


class Style(NamedTuple):
    step: int = 2  # from a key to the keys below it
    dash: int = 0  # from a key to the dashes below it
    quote: str = ""  # around quantities
    json: bool = False

    def scalar(self, text: str | None, key: str = "") -> str:
        if text is None:
            return "null"
        if isinstance(text, Bare) and (not self.json or text.isdigit()):
            return text
        amount = key in _AMOUNTS and (text.isdigit() or _QUANTITY.fullmatch(text))
        if amount and self.quote and not self.json:
            return f"{self.quote}{text}{self.quote}"
        plain = not self.json and (_WORD.fullmatch(text) or _QUANTITY.fullmatch(text))
        return text if plain else json.dumps(text)

    def block(self, data: Data) -> list[str]:
        """The lines of a mapping or a list."""
        lines = []
        for item in data if isinstance(data, list) else ():
            first, *rest = self.block(item) if _nests(item) else [self.flow(item)]
            lines += [f"- {first}", *indented(rest, 2)]
        for key, value in data.items() if isinstance(data, dict) else ():
            if _nests(value):
                inset = self.dash if isinstance(value, list) else self.step
                lines += [f"{self.scalar(key)}:", *indented(self.block(value), inset)]
            else:
                lines.append(f"{self.scalar(key)}: {self.flow(value, key)}")
        return lines

    def flow(self, data: Data, key: str = "", margin: str = "") -> str:
        """On one line, or on several if there is a `margin`: a line end and an indentation."""
        if not isinstance(data, dict | list):
            return self.scalar(data, key)
        opening, closing = "{}" if isinstance(data, dict) else "[]"
        inner = margin + ("\t" if "\t" in margin else " ") * self.step if margin and data else ""
        return f"{opening}{inner}{self.members(data, inner)}{inner and margin}{closing}"

    def members(self, data: "dict[str, Data] | list[Data]", margin: str) -> str:
        if isinstance(data, dict):
            each = [f"{self.scalar(k)}: {self.flow(v, k, margin)}" for k, v in data.items()]
        else:
            each = [self.flow(item, "", margin) for item in data]
        return f",{margin or ' '}".join(each)


def _nests(data: Data) -> bool:
    return bool(data) and not isinstance(data, str)


def indented(lines: list[str], spaces: int) -> list[str]:
    return [" " * spaces + line for line in lines]


def as_data(node: Node) -> Data:
    if isinstance(node.value, dict):
        return {key: as_data(value) for key, value in node.value.items()}
    if isinstance(node.value, list):
        return [as_data(item) for item in node.value]
    return Bare(node.value) if node.source and node.value and not node.style else node.value


def column(node: Node, offset: int | None = None) -> int:
    assert node.source
    offset = node.start if offset is None else offset
    text = node.source.text
    start = text.rfind("\n", 0, offset) + 1
    return offset - max(start, text.rfind("\r", start, offset) + 1, text[0] == "\ufeff")


def dash_column(sequence: Node) -> int:
    """The list's own start may be an anchor on the line above."""
    assert sequence.source
    dash = re.compile(r"(?:[&!]\S*|#.*|\s)*").match(sequence.source.text, sequence.start)
    return column(sequence, dash.end() if dash else None)


def style_around(node: Node) -> Style:
    """Each habit is taken from the nearest place that shows it."""
    step = dash = quote = None
    around: Node | None = node
    while around:
        for each in around.walk() if quote is None else ():
            if each.text and each.key and each.key.value in RESOURCES and not each.text.isdigit():
                quote = each.style if each.style in "'\"" else ""
                break
        if around.key and around.entries and step is None:
            first = around.entries[0].key
            if first.start - column(first) > around.key.start:  # It is on a later line.
                step = column(first) - column(around.key)
        if around.key and around.items and not around.style and dash is None:
            dash = dash_column(around) - column(around.key)
        around = around.parent
    keys = [*(entry.key for entry in node.entries), node.key]
    keys += [entry.key for item in node.items for entry in item.entries]
    within_flow = "{" in (node.style, node.parent and node.parent.style)
    as_json = within_flow and next((key.style == '"' for key in keys if key), False)
    return Style(step if step and step > 0 else 2, dash or 0, quote or "", as_json)
