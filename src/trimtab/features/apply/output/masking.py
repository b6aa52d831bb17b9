"""Hides what may be credentials in the lines of a YAML file, so that a diff can go to a log.

A line alone does not tell a key from text in a block scalar, so the whole file is parsed. Keys,
the names of objects and containers, and figures are shown. All other values and comments are not.
"""

import re
from bisect import bisect_left
from collections.abc import Collection, Sequence
from itertools import accumulate

from trimtab.base.errors import InputError
from trimtab.features.apply.logic.gitops.parsing import SourceFile, YamlNode, parse, parse_inline

_SYNTAX, _SHOWN, _HIDDEN = b" ", b"s", b"h"

_AMOUNT = r"[\d.]+([mkMGT]|[KMGT]i)?"
_KEY = re.compile(r"[\w./$<-]+")
_FIGURE_KEY = re.compile(r"cpu|memory|average\w+|(min|max)Replica\w+")
_SETTING = re.compile(rf"(?:^|(?<=[.,\s]))(cpu|memory)={_AMOUNT}(?![^,\s])")  # as after --set
_NAMED = {"metadata", "target", "containers", "initContainers", "env", "resource", "parameters"}
_WORDS = {  # the harmless values of some keys
    "apiVersion": r"([\w.-]+/)?v\d\w*",
    "kind": r"([A-Z][a-z]+)+",
    "type": r"Utilization|AverageValue|(Container)?Resource|cpu|memory",
    "metricType": r"Utilization|AverageValue",
    "op": r"add|remove|replace",
    "path": r"/spec/[\w/-]+",
}


class MaskedText:
    """Gives each line of a file as a diff may show it. `edited` are its changed spans, in order."""

    def __init__(
        self,
        text: str,
        edited: Sequence[tuple[int, int]],
        heap_flags: Collection[str],
        documents: Sequence[YamlNode] | None,
    ) -> None:
        """`documents` are those of `text`, if it has been parsed already."""
        self._text, self._heap_flags = text, heap_flags
        self._edited = [span for span in edited if text[slice(*span)] not in heap_flags]
        self._starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
        self._starts[0] = int(text.startswith("\ufeff"))
        self._mask = bytearray(_SYNTAX * len(text))
        self._figures: list[tuple[int, int]] = []
        try:
            for document in documents or parse(SourceFile("", text)):
                self._visit(document)
        except InputError:
            self._mark(0, len(text), _HIDDEN)
        self._figures.sort()

    def line(self, number: int, *, changed: bool) -> str:
        """Returns a line, or an ellipsis for it. A changed line keeps its figures in any case."""
        start = self._starts[number]
        line = self._text[start : self._starts[number + 1] - 1].removesuffix("\r")
        mask = self._mask[start : start + len(line)]
        comments = (
            m.start() for m in re.finditer("#", line) if mask.startswith(_SYNTAX, m.start())
        )
        comment = next(comments, None)
        if _HIDDEN not in mask[:comment]:
            return line if comment is None else f"{line[:comment]}# …"
        first, end = (bisect_left(self._figures, (at,)) for at in (start, start + len(line)))
        spans = self._figures[first:end]
        for flag in self._heap_flags:
            found = re.finditer(rf"{re.escape(flag)}(?![\w.])", line)
            spans += [(start + each.start(), start + each.end()) for each in found]
        figures = "".join(f"… {self._text[a:b]} " for a, b in sorted(spans)) if changed else ""
        return line[: len(line) - len(line.lstrip(" \t-"))] + figures + "…"

    def _mark(self, start: int, end: int, kind: bytes) -> None:
        self._mask[start:end] = kind * len(self._mask[start:end])

    def _is_edited(self, node: YamlNode) -> bool:
        last = bisect_left(self._edited, (node.end + 1,)) - 1
        return last >= 0 and self._edited[last][1] > node.start

    def _visit(self, node: YamlNode) -> None:
        if isinstance(node.value, str):
            self._visit_scalar(node)
        for key, _, _ in node.entries:
            is_word = _KEY.fullmatch(key.text) and self._text.startswith(":", key.end)
            self._mark(key.start, key.end, _SHOWN if is_word else _HIDDEN)
        for child in node.items or [entry.value for entry in node.entries]:
            if child.parent is node:  # An alias is visited at its anchor.
                self._visit(child)

    def _visit_scalar(self, node: YamlNode) -> None:
        key, edited = node.key.text if node.key else "", self._is_edited(node)
        if node.style in ("|", ">"):
            self._visit_block(node, edited=edited)
        elif key and (edited or _FIGURE_KEY.fullmatch(key)) and re.fullmatch(_AMOUNT, node.text):
            assert node.key
            adjacent = re.fullmatch(r" *: *", self._text[node.key.end : node.start])
            start = node.key.start if adjacent and _KEY.fullmatch(key) else node.start
            self._mark(node.start, node.end, _SHOWN)
            self._figures.append((start, node.end))
        elif _is_harmless(key, node):
            self._mark(node.start, node.end, _SHOWN)
        else:
            self._mark(node.start, node.end, _HIDDEN)
            if edited and not (node.style and self._visit_inline(node)):
                self._find_settings(node)

    def _visit_block(self, node: YamlNode, *, edited: bool) -> None:
        content = re.compile(r"[^\r\n]*").match(self._text, node.start)
        assert content
        if not (edited and self._visit_inline(node)):
            self._mark(content.end(), node.end, _HIDDEN)
            if edited:
                self._find_settings(node)

    def _visit_inline(self, node: YamlNode) -> bool:
        """Visits the patch or the values that a string holds, and says whether it holds any."""
        try:
            documents = parse_inline(node)
        except InputError:
            return False
        if not documents or any(each.read_only or not each.height for each in documents):
            return False
        for document in documents:
            self._visit(document)
        return True

    def _find_settings(self, node: YamlNode) -> None:
        quote = int(node.style in ("'", '"'))
        found = _SETTING.finditer(self._text, node.start + quote, node.end - quote)
        self._figures += [each.span() for each in found]


def _is_harmless(key: str, scalar: YamlNode) -> bool:
    """Says whether a value is a word of Kubernetes' own, or names an object or a container."""
    if key in ("name", "namespace") and (holder := scalar.parent):
        section = holder.key or (holder.parent and holder.parent.key)
        return bool(section and section.text in _NAMED and _KEY.fullmatch(scalar.text))
    return key in _WORDS and bool(re.fullmatch(_WORDS[key], scalar.text))
