"""Which namespaces a shard takes."""

import hashlib
import re

from trimtab.base.errors import InputError
from trimtab.features.recommend.model.report import Shard

MOST_SHARDS = 10_000


def parse_shard(text: str) -> Shard:
    if not (match := re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)):
        raise InputError(f"{text[:80]!r} is not I/N; write it like 0/4")
    index, count = map(int, match.groups())
    if not 1 <= count <= MOST_SHARDS:
        raise InputError(f"{count} shards cannot be; give from 1 to {MOST_SHARDS:,}")
    if index >= count:
        raise InputError(f"shards count from 0; give one from 0/{count} to {count - 1}/{count}")
    return Shard(indexes=(index,), count=count)


def shard_of(namespace: str, count: int) -> int:
    """Gives a namespace's shard. Never change it: shards may be run by different releases."""
    digest = hashlib.sha256(namespace.encode(errors="replace")).digest()
    return int.from_bytes(digest[:8]) % count
