"""The memory limit of the container that thinkgate runs in."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path

_NO_LIMIT_FROM = 2**60  # cgroup v1 writes "no limit" as a huge number


@functools.cache
def memory_limit(root: Path = Path("/")) -> int | None:
    """The least limit of this process's cgroup and of those above it, under v1 or v2."""
    limits = []
    for file in _limit_files(root):
        with contextlib.suppress(OSError, ValueError):  # v2 writes "no limit" as `max`
            limits.append(int(file.read_text()))
    return min((limit for limit in limits if limit < _NO_LIMIT_FROM), default=None)


def _limit_files(root: Path) -> Iterator[Path]:
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in memberships:
        _, controllers, name = line.split(":", 2)
        # A container may see its own cgroup at the top of the mount, whatever name it is told.
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            if not controllers:
                yield root / "sys/fs/cgroup" / folder / "memory.max"
            elif "memory" in controllers.split(","):
                yield root / "sys/fs/cgroup/memory" / folder / "memory.limit_in_bytes"
