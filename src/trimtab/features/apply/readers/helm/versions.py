"""Compares the versions of charts, and matches them with ranges such as ^1.2 or >=1.0 <2.0."""

import re

_VERSION = re.compile(r"v?(\d{1,18})(?:\.(\d{1,18}))?(?:\.(\d{1,18}))?(-[\w.-]+)?(?:\+.*)?")
_EXACT = re.compile(r"=?v?\d+\.\d+\.\d+(?:[-+_][\w.+-]+)?")
_CONDITION = re.compile(r"([<>=!~^]{0,2})\s*v?([\dxX*][\w.*+-]*)")
_RELEASE = "~"  # sorts after any pre-release's suffix, which starts with a hyphen

VersionOrder = tuple[tuple[int, ...], str]


def version_order(version: str) -> VersionOrder:
    """Returns a key that sorts versions from the oldest. Text that is no version comes first."""
    if not (match := _VERSION.fullmatch(version)):
        return (), ""
    return tuple(int(number or 0) for number in match.groups()[:3]), match[4] or _RELEASE


def is_exact(wanted: str) -> bool:
    return bool(_EXACT.fullmatch(wanted))


def satisfies(version: str, wanted: str) -> bool:
    """Whether a version is the one wanted, or within that range. An empty range allows any."""
    if not wanted or version == wanted.replace("_", "+"):  # An OCI tag has _ in place of +.
        return True
    order = version_order(version)
    for alternative in wanted.split("||"):
        conditions = _CONDITION.findall(re.sub(r"^\s*(\S+) - ", r">=\1 <=", alternative))
        # A pre-release is only within a range that names a pre-release.
        allowed = order[1] == _RELEASE or any("-" in bound for _, bound in conditions)
        if conditions and allowed and all(_meets(order, *each) for each in conditions):
            return True
    return False


def _meets(order: VersionOrder, operator: str, bound: str) -> bool:
    given = re.split(r"\.?[xX*]", bound)[0] if "-" not in bound else bound.lower().replace(".x", "")
    if not given:
        return True
    limit = version_order(given)
    places = len(re.split("[-+]", given)[0].split("."))
    equal = order == limit if places == 3 else order[0][:places] == limit[0][:places]
    if operator in ("~", "~>", "^"):
        first_not_zero = next((n for n, number in enumerate(limit[0], 1) if number), 3)
        fixed = min(places, first_not_zero if operator == "^" else 2)
        return order >= limit and order[0][:fixed] == limit[0][:fixed]
    if operator == "!=":
        return not equal
    if equal:
        return operator not in ("<", ">")
    return ("<" if order < limit else ">") in operator
