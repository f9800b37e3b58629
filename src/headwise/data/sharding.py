"""One of several consecutive parts of a file, so that machines can share it."""

import re
from collections.abc import Iterable, Iterator

from headwise.data.table import Table
from headwise.errors import InputError


def parse_shard(shard: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", str(shard).strip())
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise InputError(f"--shard is {shard!r}; give I/N with I from 1 to N, such as 1/4.")
    return int(found[1]), int(found[2])


def shard_of(chunks: Iterable[Table], rows: int, shard: tuple[int, int]) -> Iterator[Table]:
    """At least one run, which is empty if there are more shards than `rows`."""
    (number, count), done = shard, 0
    start, stop = (number - 1) * rows // count, number * rows // count
    for table in chunks:
        if (end := done + len(table)) > start or end >= stop:
            yield table.rows(max(start - done, 0), stop - done)
        if (done := end) >= stop:
            return
