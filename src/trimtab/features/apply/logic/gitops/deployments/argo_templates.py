"""Fills in an ApplicationSet's template, in the plain style or in Go's.

What only a live system knows, such as a cluster's name, becomes a placeholder in the text. So does
an expression that is not evaluated here.
"""

import json
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from trimtab.base.errors import InputError
from trimtab.features.apply.logic.gitops.file_cache import FileCache
from trimtab.features.apply.logic.gitops.parsing import ABSENT, YamlNode

MAX_TEXT = 1_000_000  # characters of one filled-in value
PLACEHOLDER = re.compile("⟨([^⟨⟩]*)⟩")

_ACTION = re.compile(r"\{\{(-?)([^{}]*?)(-?)\}\}")
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|`[^`]*`|[()|]|[^\s()|]+')
_NOT_TEXT = re.compile(r"[-+.\d][\w.+-]*(?<![mkMGTi])|(?i:y|n|yes|no|on|off|true|false)")
_MAX_TOKENS = 200


def placeholder(name: str) -> str:
    return f"⟨{name}⟩"


def is_unknown(text: str) -> bool:
    return bool(PLACEHOLDER.search(text))


def normalized(name: str) -> str:
    """Makes a name fit for a Kubernetes object, as Argo CD does."""
    return name if is_unknown(name) else re.sub(r"[^-a-z0-9.]", "-", name.lower())[:253].strip("-.")


@dataclass(frozen=True)
class Parameters:
    """Holds what the generators give for one Application."""

    values: Mapping[str, YamlNode]  # in the plain style, nested keys are joined with dots
    live: str = ""  # names the generator whose parameters only a live system knows


def map_scalars(node: YamlNode, change: Callable[[YamlNode], YamlNode]) -> YamlNode:
    """Changes a tree's scalars. What stays the same keeps its nodes, and so can be edited."""
    if isinstance(node.value, dict):
        mapping = {key: map_scalars(each, change) for key, each in node.value.items()}
        return node if mapping == node.value else YamlNode(mapping, merged_from=node.parts)
    if isinstance(node.value, list):
        items = [map_scalars(each, change) for each in node.value]
        return node if items == node.value else YamlNode(items, merged_from=node.parts)
    return change(node)


def computed(scalar: YamlNode, text: str) -> YamlNode:
    """Returns a scalar with another text, which cannot be edited but still has a location."""
    if text == scalar.text:
        return scalar
    return YamlNode(text, scalar.source, scalar.start, scalar.start, style='"', read_only=True)


class Template:
    """Fills in parts of one ApplicationSet with one set of parameters."""

    def __init__(self, cache: FileCache, parameters: Parameters, *, is_go: bool) -> None:
        self._cache, self._parameters, self._is_go = cache, parameters, is_go

    def fill(self, tree: YamlNode) -> YamlNode:
        return map_scalars(tree, self._scalar)

    def _scalar(self, scalar: YamlNode) -> YamlNode:
        self._cache.count_values(1 + len(scalar.text) // 100)
        if "{{" not in scalar.text:
            return scalar
        if whole := _ACTION.fullmatch(scalar.text):  # The parameter is edited where it is written.
            found = self._value(whole[2].strip())
            if isinstance(found, YamlNode) and found.source and found.text:
                is_text = found.style or not _NOT_TEXT.fullmatch(found.text)
                return found if is_text else computed(scalar, found.text)
        pieces, size = [], 0
        for piece in self._pieces(scalar.text):
            pieces.append(piece)
            if (size := size + len(piece)) > MAX_TEXT:
                raise InputError(f"its template gives a value of over {MAX_TEXT:,} characters")
        self._cache.count_values(size // 100)
        return computed(scalar, "".join(pieces))

    def _pieces(self, text: str) -> Iterator[str]:
        at, trim = 0, False
        # For each open `if`: whether this branch is taken, and whether any has been.
        branches: list[tuple[bool, bool]] = [(True, True)]
        for action in _ACTION.finditer(text):
            before = text[at : action.start()]
            before = before.lstrip() if trim else before
            if shown := branches[-1][0]:
                yield before.rstrip() if self._is_go and action[1] else before
            at, trim = action.end(), self._is_go and bool(action[3])
            word, _, rest = (expression := action[2].strip()).partition(" ")
            if not self._is_go:
                found = self._value(expression)
                yield action[0] if found is ABSENT else _text(found)
            elif word in ("if", "range", "with", "else"):
                taken = branches.pop()[1] if word == "else" and branches[1:] else False
                condition = rest.removeprefix("if ") if word in ("if", "else") else word
                value = self._value(condition) if condition else True
                if branches[-1][0] and not taken and is_unknown(_text(value)):
                    yield placeholder("?")
                    value, taken = False, True
                take = branches[-1][0] and not taken and _is_true(value)
                branches.append((take, taken or take))
            elif word == "end":
                del branches[max(1, len(branches) - 1) :]
            elif shown and not expression.startswith("/*"):
                found = self._value(expression)
                yield "<no value>" if found is ABSENT else _text(found)
        yield text[at:].lstrip() if trim else text[at:]

    def _value(self, expression: str) -> Any:
        if not self._is_go:
            return self._lookup(expression, [expression])
        tokens = _TOKEN.findall(expression)[::-1]
        try:
            return self._pipeline(tokens) if len(tokens) <= _MAX_TOKENS else placeholder("?")
        except (LookupError, TypeError, ValueError):
            return placeholder("?")

    def _lookup(self, name: str, steps: list[str]) -> YamlNode:
        values = self._parameters.values
        found = values.get(steps[0], ABSENT).at(*steps[1:]) if name else YamlNode(dict(values))
        return YamlNode(placeholder(name)) if found is ABSENT and self._parameters.live else found

    def _pipeline(self, tokens: list[str]) -> Any:
        """Evaluates commands up to a closing parenthesis. The tokens are in reverse order."""
        piped: list[Any] = []
        while True:
            function = tokens.pop() if tokens[-1] in _FUNCTIONS else ""
            arguments, token = [], ""
            while tokens and (token := tokens.pop()) not in ("|", ")"):
                arguments.append(self._pipeline(tokens) if token == "(" else self._operand(token))
            if function:
                piped = [_call(function, [*arguments, *piped])]
            elif len(piped := [*arguments, *piped]) != 1:
                raise ValueError(token)
            if token != "|":
                return piped[0]

    def _operand(self, token: str) -> Any:
        if token.startswith((".", "$.")):
            name = token.removeprefix("$")[1:]
            return self._lookup(name, name.split("."))
        return token[1:-1] if token.startswith("`") else json.loads(token)


def _text(value: Any) -> str:
    if isinstance(value, YamlNode):
        return placeholder("?") if isinstance(value.value, dict | list) else value.text
    return str(value).lower() if isinstance(value, bool) else str(value)


def _is_true(value: Any) -> bool:
    if isinstance(value, YamlNode):
        is_literal = value.source and not value.style
        return bool(value.value) and not (is_literal and value.text in ("false", "0"))
    return bool(value)


def _call(function: str, arguments: list[Any]) -> Any:
    scalars = [e for e in arguments if not isinstance(getattr(e, "value", ""), dict | list)]
    if unknown := [text for text in map(_text, scalars) if is_unknown(text)]:
        if function in ("normalize", "lower", "toString"):  # A name stays recognisable.
            return unknown[0]
        if function not in ("quote", "printf"):
            return placeholder(re.sub("[⟨⟩]", "", ".".join(map(_text, scalars))))
    if function in _ON_TEXT:
        texts = [_text(each) for each in arguments]
        if function == "replace" and len(texts[1]) * texts[2].count(texts[0]) > MAX_TEXT:
            raise ValueError(function)
        return _ON_TEXT[function](*texts)
    return _ON_VALUES[function](*arguments)


def _index(tree: Any, *steps: Any) -> YamlNode:
    if not isinstance(tree, YamlNode):
        raise TypeError(tree)
    return tree.at(*(step if isinstance(step, int) else _text(step) for step in steps))


def _dig(*arguments: Any) -> Any:
    *steps, default, tree = arguments
    return default if (found := _index(tree, *steps)) is ABSENT else found


def _default(default: Any, value: Any) -> Any:
    return value if _is_true(value) else default


def _printf(form: str, *texts: str) -> str:
    first, *rest = re.split("%[svd]", form)
    return first + "".join(text + after for text, after in zip(texts, rest, strict=True))


_ON_TEXT: dict[str, Callable[..., Any]] = {
    "base": posixpath.basename,
    "contains": lambda part, text: part in text,
    "dir": posixpath.dirname,
    "eq": lambda *texts: texts[0] in texts[1:],
    "hasPrefix": lambda prefix, text: text.startswith(prefix),
    "lower": str.lower,
    "ne": lambda one, other: one != other,
    "normalize": normalized,
    "printf": _printf,
    "quote": lambda text: json.dumps(text, ensure_ascii=False),
    "replace": lambda old, new, text: text.replace(old, new),
    "toString": str,
    "trim": str.strip,
    "trimPrefix": lambda prefix, text: text.removeprefix(prefix),
    "trimSuffix": lambda suffix, text: text.removesuffix(suffix),
    "trunc": lambda size, text: text[: int(size)] if int(size) >= 0 else text[int(size) :],
    "upper": str.upper,
}
_ON_VALUES: dict[str, Callable[..., Any]] = {
    "and": lambda *values: next((each for each in values if not _is_true(each)), values[-1]),
    "default": _default,
    "dig": _dig,
    "hasKey": lambda *arguments: _index(*arguments) is not ABSENT,
    "index": _index,
    "not": lambda *values: not _is_true(*values),
    "or": lambda *values: next(filter(_is_true, values), values[-1]),
}
_FUNCTIONS = _ON_TEXT.keys() | _ON_VALUES.keys()
