"""Where a process listens, and the objects that its flags name."""

import re

from trimtab.base.errors import InputError
from trimtab.features.pressure.settings import as_address


def as_object_name(text: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"([a-z0-9][-a-z0-9]*)/([a-z0-9][-a-z0-9.]*)", text.strip())):
        raise InputError(f"{text[:80]!r} is not NAMESPACE/NAME; write it like trimtab/trimtab")
    return match[1], match[2]


def as_listen(text: str) -> tuple[str, int]:
    """With no host, every address."""
    host, port = as_address(text)
    if not host:
        raise InputError("it cannot be off; write it like :8080")
    return "" if text.strip().startswith(":") else host, port
