"""Finds the few words of a command or variable that bear on the heap, and parses memory flags."""

import re
from collections.abc import Iterator

from trimtab.k8s.runtimes.model import HeapFlag, HeapLocation, RuntimeName
from trimtab.k8s.runtimes.table import RUNTIMES, FlagSyntax

OPTION_FILE = "@"  # stands for any word that names a file of more options
COMPUTED = "$()"  # stands for a value that a shell computes, or that is no size

# Kubernetes expands $(NAME), and a shell expands $NAME and ${NAME}.
REFERENCE = re.compile(r"\$\(([A-Za-z_][\w.-]*)\)|\$\{(\w+)\}|\$([A-Za-z_]\w*)")
_VALUE = re.compile(rf"([0-9.]{{0,20}}|{REFERENCE.pattern})[A-Za-z]{{0,3}}")
_AMOUNT = re.compile(r"([0-9]{1,20}(?:\.[0-9]{0,20})?)([A-Za-z]*)")
_WORD = re.compile(r"""[^\s"';&|]+""")
_ASSIGNED = re.compile(r"^[A-Za-z_]\w*\+?=")
_FALLBACK = re.compile(r"\$\{(\w+):?[-=]([^{}]*)\}")
_FLAGS = [
    (name, syntax, re.compile(syntax.prefix))
    for name, rules in RUNTIMES.items()
    for syntax in rules.flags
]
_ANY_FLAG = re.compile("|".join(syntax.prefix for _, syntax, _ in _FLAGS))
_OPTION_FILES = re.compile("|".join(rules.option_files for rules in RUNTIMES.values()))


def split(text: str) -> list[str]:
    """Splits options or a script at spaces, quotes and the ends of commands."""
    return _WORD.findall(_FALLBACK.sub(r"${\1} \2", text) if "${" in text else text)


def is_flag(word: str) -> bool:
    return bool(_ANY_FLAG.match(word))


def may_hold_flag(text: str) -> bool:
    return bool(_ANY_FLAG.search(text))


def kept(word: str) -> str | None:
    """Returns what may be kept of a word: a memory flag, a reference, or nothing."""
    if flag := _ANY_FLAG.match(bare := _ASSIGNED.sub("", word)):
        return flag[0] + as_value(bare[flag.end() :])
    if _OPTION_FILES.match(word):
        return OPTION_FILE
    return word if REFERENCE.fullmatch(word) else None


def kept_words(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(kept, split(text))))


def as_value(text: str) -> str:
    """Returns text that could be a flag's value, and hides any other, which may be a password."""
    is_value = _VALUE.fullmatch(text) and (text == "off" or not text.isalpha())
    return text if is_value else COMPUTED


def referenced(word: str) -> Iterator[str]:
    """Yields the names of the variables that a word refers to."""
    return (match[match.lastindex or 0] for match in REFERENCE.finditer(word))


def parse_flag(word: str, location: HeapLocation, whole_value_of: RuntimeName | None) -> HeapFlag:
    """Parses a memory flag, or the whole value of a runtime's variable, such as GOMEMLIMIT."""
    if whole_value_of:
        name, value = whole_value_of, word
        syntax = FlagSyntax(RUNTIMES[name].variables[0], "max", "")
    else:
        name, syntax, value = next(
            (name, syntax, word[match.end() :])
            for name, syntax, prefix in _FLAGS
            if (match := prefix.match(word))
        )
    size = share = None
    if amount := _AMOUNT.fullmatch(value):
        number, unit = amount.groups()
        if syntax.value == "size":
            if number.isdigit() and unit in RUNTIMES[name].units:
                size = int(number) * RUNTIMES[name].units[unit]
        elif not unit and 0 < float(number) <= 100:
            share = float(number) / 100 if syntax.value == "percent" else 1 / float(number)
    rewritable = syntax.value != "fraction"
    return HeapFlag(name, syntax.role, word, location, size, share, syntax.name, rewritable)
