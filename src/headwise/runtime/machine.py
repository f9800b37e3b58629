"""What this process may use: a container's limits, not its host's."""

import ctypes
import platform
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def usable_cores() -> int:
    from joblib import cpu_count  # knows affinity masks and both versions of the cgroup quota

    return int(cpu_count())


def resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)


def free_bytes() -> int:
    """How much more this process can take before it is killed or the machine swaps."""
    return min([int(psutil.virtual_memory().available), *_cgroup_room()])


def _cgroup_room() -> list[int]:
    rooms = []
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, controllers, name = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue
        limit_file, used_key = (
            ("memory.limit_in_bytes", "total_rss") if controllers else ("memory.max", "anon")
        )
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):  # any ancestor's limit applies too
            folder = _CGROUP / controllers / level
            try:
                limit = int((folder / limit_file).read_text())
                stat = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                rooms.append(limit - int(stat[used_key]))  # cached files give way, so do not count
            except (OSError, ValueError, KeyError):  # no such level, or the limit is "max"
                continue
    return rooms


def keep_freed_memory() -> None:
    """Have glibc reuse freed tensors; by default it unmaps them, and each step faults them in."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 32 << 20)
        libc.mallopt(trim_threshold, 512 << 20)


def return_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
