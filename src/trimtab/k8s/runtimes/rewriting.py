"""Changes one heap flag in a variable or an argument, and leaves all other text as it is."""

import math
import re

from trimtab.k8s.runtimes.model import HeapFlag
from trimtab.k8s.runtimes.table import RUNTIMES

_MI = 2**20
_VALUE = re.compile(r"[0-9][0-9.]*[A-Za-z]*$")


def token_for_size(flag: HeapFlag, size: float) -> str:
    """Spells a flag that gives a size with a new size, which is rounded up to whole MiB."""
    return _VALUE.sub(f"{math.ceil(size / _MI)}{RUNTIMES[flag.runtime].mebibytes}", flag.token)


def replace_token(text: str, old: str, new: str) -> str | None:
    """Replaces a token in a variable's value or an argument. Gives None if the token is absent."""
    whole = rf"""((?:^|[\s"';]|:-)(?:\w+=)?){re.escape(old)}(?![^\s"';&|)}}])"""
    changed, count = re.subn(whole, lambda match: match[1] + new, text)
    return changed if count else None
