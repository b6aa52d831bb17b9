"""Renders a constraints file that is a Go template over `.Nodes`, with clusterloader2's functions.

gotpl limits iterations, calls and output, but not a loop's body or a value's size. So a longer
template gets fewer iterations, and every function that can make a large value is defined here.
"""

import math
import operator
import re
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any, NoReturn

import gotpl
from gotpl.runtime.gofmt import sprintf
from gotpl.runtime.values import INVALID, UNTYPED_NIL

from trimtab.base.errors import InputError

MAX_TEMPLATE = 64 * 2**10  # characters
MAX_OUTPUT = 2**20
MAX_VALUE = 4096  # characters of a string, or items of a list
MAX_CALLS = 20_000
MAX_ITERATIONS = 10_000
_MAX_WORK = 2**20  # iterations times the template's length

# These read files, give random values, or can make a value grow without bound.
_NOT_CARRIED_OUT = (
    *("RandInt", "RandIntRange", "RandData", "IncludeFile", "IncludeEmbedFile", "YamlQuote"),
    *("call", "html", "js", "urlquery"),
)
_GROWING_VERB = re.compile(r"%[^a-zA-Z%]*?(?:[*\[]|[0-9]{3})")
_VARIABLE = re.compile(r"\$(?:\{([^}]*)\}|(\w+))", re.ASCII)
_PLAIN_AMOUNT = re.compile(r"([0-9.]{1,16}(e[-+]?[0-9]{1,2}|m|[kKMGT]i?)?)?")


class UnsupportedTemplate(InputError):
    """Says that a template is valid for clusterloader2, but does something that trimtab won't."""


class _Data(dict[str, int]):
    def __contains__(self, key: object) -> bool:
        """Refuses a misspelt `.Nodes`, which `if` and DefaultParam would silently take as unset."""
        if key != "Nodes" and str(key).lower() in ("node", "nodes"):
            raise InputError(f"there is no .{key}; did you mean .Nodes?")
        return super().__contains__(key)


def render(text: str, nodes: int, environment: Mapping[str, str] | None = None) -> str:
    if len(text) > MAX_TEMPLATE:
        raise InputError(f"a template may have {MAX_TEMPLATE // 2**10} KiB at most; shorten it")
    budget = gotpl.ExecutionBudget(
        max_output_chars=MAX_OUTPUT,
        max_iterations=min(MAX_ITERATIONS, _MAX_WORK // max(1, len(text))),
        max_template_depth=1,
        max_function_calls=MAX_CALLS,
    )
    unsupported: list[str] = []

    def stop(what: str, *_: object) -> NoReturn:
        unsupported.append(what)
        raise ValueError(what)

    def variable(match: re.Match[str]) -> str:
        # Messages quote the rendered file, so a variable that may hold a credential is not read.
        name = match[1] or match[2] or ""
        value = (environment or {}).get(name, "")
        if not _PLAIN_AMOUNT.fullmatch(value):
            stop(f"reads ${name[:80]}, which does not hold an amount")
        return value

    functions: dict[str, Callable[..., object]] = {
        **_FUNCTIONS,
        **{name: partial(stop, f"calls {name}") for name in _NOT_CARRIED_OUT},
        "ExpandEnv": lambda text: _check_size(_VARIABLE.sub(variable, _check_size(_text(text)))),
    }
    sandbox = gotpl.SandboxPolicy(allow_functions=functions, default_budget=budget)
    try:
        template = gotpl.Template(text, functions=functions, sandbox=sandbox)
        return template.render(_Data(Nodes=nodes))
    except gotpl.TemplateError as error:
        if unsupported:
            raise UnsupportedTemplate(f"its template {unsupported[0]}") from None
        cause = re.sub(r'^(template: ?)+[0-9]+:[0-9]+: (executing ".*?": )?', "", str(error))
        line = getattr(error, "line", None) or 1
        raise InputError(f"line {line}: {cause[:200]}; fix the template") from None
    except (ValueError, OverflowError):
        raise InputError("a number in the template is out of range; fix it") from None


def _number(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise ValueError("an argument is not a number")
    if not math.isfinite(number := float(value)):
        raise ValueError("a number is out of range")
    return number


def _check_size(value: Any) -> Any:
    if len(value) > MAX_VALUE:
        raise ValueError(f"its result is longer than {MAX_VALUE}")
    return value


def _check_total_size(values: tuple[object, ...]) -> tuple[object, ...]:
    """Checks the total size of values before they are joined, so that no call does much work."""
    _check_size(range(sum(len(each) if isinstance(each, str | list) else 1 for each in values)))
    return values


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("an argument is not a string")
    return value


def _print(*values: object) -> str:
    verbs = [
        " %v" if n and not (isinstance(each, str) or isinstance(values[n - 1], str)) else "%v"
        for n, each in enumerate(values)
    ]
    return _printf("".join(verbs), *values)


def _printf(format: object, *values: object) -> str:
    _check_total_size((format, *values))
    if _GROWING_VERB.search(_text(format).replace("%%", "")):
        raise ValueError("widths must be written out and below 100, and arguments in order")
    return str(_check_size(sprintf(format, *values)))


def _if_then_else(condition: object, then: object, otherwise: object) -> object:
    if not isinstance(condition, bool):
        raise ValueError("its condition is not true or false")
    return then if condition else otherwise


def _indexes(count: object) -> list[int]:
    return list(_check_size(range(min(int(_number(count)), MAX_VALUE + 1))))


def _arithmetic(rule: Callable[[list[float]], float], kind: type) -> Callable[..., object]:
    return lambda *values: kind(_number(rule([_number(each) for each in values])))


def _of_two(rule: Callable[[float, float], float]) -> Callable[[list[float]], float]:
    def apply(numbers: list[float]) -> float:
        if len(numbers) != 2:
            raise ValueError("it takes two numbers")
        return rule(*numbers)

    return apply


_RULES: dict[str, Callable[[list[float]], float]] = {
    # In order, as Go adds: Python's sum() compensates for rounding from 3.12 on.
    "Add": lambda numbers: reduce(operator.add, numbers, 0.0),
    "Multiply": math.prod,
    "Max": max,
    "Min": min,
    "Subtract": _of_two(operator.sub),
    "Divide": _of_two(operator.truediv),
}
_FUNCTIONS: dict[str, Callable[..., object]] = {
    **{f"{name}Float": _arithmetic(rule, float) for name, rule in _RULES.items()},
    **{f"{name}Int": _arithmetic(rule, int) for name, rule in _RULES.items()},
    "Mod": _arithmetic(_of_two(lambda a, b: math.fmod(int(a), int(b))), int),
    "Ceil": lambda value: float(math.ceil(_number(value))),
    "DefaultParam": lambda value, default: default if value in (INVALID, UNTYPED_NIL) else value,
    "IfThenElse": _if_then_else,
    "Loop": _indexes,
    "Seq": lambda count: [0] * len(_indexes(count)),
    "SliceOfZeros": lambda count: [0] * len(_indexes(count)),
    "Lowercase": lambda text: _check_size(_text(text)).lower(),
    "StringSplit": lambda text: _check_size(_text(text)).split(","),
    "Concat": lambda *texts: "".join(map(_text, _check_total_size(texts))),
    "print": _print,
    "printf": _printf,
    "println": lambda *values: _printf(" ".join(["%v"] * len(values)) + "\n", *values),
}
