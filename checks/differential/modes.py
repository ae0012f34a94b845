"""The configurations of Tamis that must all give the same answer."""

from __future__ import annotations

from dataclasses import dataclass

_FORCE_FILTERS = "odps.optimizer.force.dynamic.filter=true"
_MERGE_JOINS = "odps.optimizer.cbo.rule.filter.black=hj"
_ALWAYS_DISTRIBUTE = "tamis.cluster.min_bytes=0"
# So that even these tables fill several batches.
_TINY_BATCHES = "tamis.batch_rows=2"


@dataclass(frozen=True)
class Mode:
    """A session's resources and settings, and the layout of its tables."""

    name: str
    threads: int = 1
    is_bucketed: bool = False
    memory_mib: int | None = None
    workers: int = 0
    settings: tuple[str, ...] = ()

    def flags(self) -> str:
        """What gives the command line the same resources."""
        flags = f"--threads {self.threads}"
        flags += f" --memory-limit {self.memory_mib}MiB" if self.memory_mib else ""
        return flags + (f" --workers <{self.workers} workers>" if self.workers else "")


DEFAULT_MODES = [
    Mode("plain"),
    Mode("bucketed", threads=3, is_bucketed=True, settings=(_FORCE_FILTERS, _TINY_BATCHES)),
    Mode("merge", threads=2, memory_mib=16, settings=(_MERGE_JOINS, _TINY_BATCHES)),
    Mode("workers", threads=2, is_bucketed=True, workers=2, settings=(_ALWAYS_DISTRIBUTE,)),
    Mode("unoptimized", settings=("tamis.optimizer=off",)),
]
_OTHER_MODES = [
    Mode("bucketed-merge", threads=2, is_bucketed=True, settings=(_MERGE_JOINS,)),
    Mode("parallel", threads=4),
    Mode("small", memory_mib=16, settings=(_TINY_BATCHES,)),
]
MODES = {mode.name: mode for mode in DEFAULT_MODES + _OTHER_MODES}
