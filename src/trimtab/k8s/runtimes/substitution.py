"""Checks and makes the change of one heap flag, for the guard, saved reports and manifests.

A flag's text is its token, such as `-Xmx2g`. Only tokens are ever stored or shown, since the rest
of a variable may hold passwords.
"""

import re

from trimtab.k8s.runtimes.rewriting import replace_token
from trimtab.k8s.runtimes.table import RUNTIMES

_SIZE = r"[0-9][0-9.]*[A-Za-z]{0,3}"
_FLAGS = [flag for rules in RUNTIMES.values() for flag in rules.flags]
_NAME = "|".join(flag.prefix for flag in _FLAGS if flag.role in ("max", "small-max", "initial"))
_TOKEN = re.compile(rf"({_NAME})?{_SIZE}", re.ASCII)
# A token without a name is the whole value of such a variable, as for GOMEMLIMIT.
_WHOLE_VARIABLES = {each for r in RUNTIMES.values() if not r.flags for each in r.variables}


def only_resizes(old: object, new: object, variable: str) -> bool:
    """Whether two tokens are the same heap flag, and differ at most in their size."""
    before, after = (isinstance(each, str) and _TOKEN.fullmatch(each) for each in (old, new))
    if not (before and after and before[1] == after[1]):
        return False
    return bool(before[1]) or variable in _WHOLE_VARIABLES


def settings_of(token: str, text: str) -> set[str]:
    """Returns every token in a text that sets the same flag as `token`, whatever its size."""
    match = _TOKEN.fullmatch(token)
    if not (match and match[1]):
        return {text.strip()}
    found = re.findall(re.escape(match[1]) + _SIZE, text)
    return {each for each in found if replace_token(text, each, each)}


def substituted(text: object, old: str, new: str) -> str | None:
    """Returns a text with the flag at its new size, or None if someone else has changed the flag.

    A text that already has the new size is returned as it is.
    """
    if not isinstance(text, str):
        return None
    found = settings_of(old, text)
    return text if found == {new} else replace_token(text, old, new) if found == {old} else None
