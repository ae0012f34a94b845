#!/usr/bin/env python3
"""Measures what history costs: planning beside a year of it, and appending to a crowded partition.

    bench/history.py TAMIS DIR

DIR must not exist, and is removed afterwards. Each figure is a ratio of two tables that take turns
in the same run. Exits 1 if one is over its target.
"""

import argparse
import shutil
import statistics
from pathlib import Path

from periods import Warehouse, report

DAYS, DAYS_REWRITTEN, APPENDS = 365, 7, 2000
TABLE = """
    CREATE TABLE t (id BIGINT, code STRING) PARTITIONED BY (dt INT) CLUSTERED BY (id) INTO {} BUCKETS;
    CREATE INDEX by_code ON t (code)"""
# Each day's load also writes the days before it again, as late corrections do.
LOAD = "INSERT OVERWRITE TABLE t SELECT value, md5(value), value DIV 100 FROM range({}, {})"
LOOKUP = (
    "SELECT * FROM t {} WHERE id IN (7, 18007, 36007); SELECT * FROM t {} WHERE code = md5(18007)"
)


def medians(*runs: tuple[Warehouse, str]) -> list[float]:
    turns = [[house.seconds(sql) for house, sql in runs] for _ in range(100)]
    return [1000 * statistics.median(times) for times in zip(*turns, strict=True)]


def planning(binary: str, folder: Path) -> tuple[float, float]:
    kept, purged = (Warehouse(binary, folder / name) for name in ("kept", "purged"))
    kept.seconds(f"SETPROJECT odps.timemachine.retention.days={DAYS}; {TABLE.format(8)}")
    for day in range(1, DAYS + 1):
        kept.seconds(LOAD.format(100 * max(day - DAYS_REWRITTEN, 0), 100 * day))
    shutil.copytree(folder / "kept", folder / "purged")
    purged.seconds("PURGE TABLE t")
    now, past = LOOKUP.format("", ""), LOOKUP.format(*[f"VERSION AS OF {DAYS + 2}"] * 2)
    with_history, without, of_past = medians((kept, now), (purged, now), (kept, past))
    print(
        f"lookups: {with_history:.1f} ms with history, {without:.1f} without, {of_past:.1f} in it"
    )
    return with_history / without, of_past / without


def appending(binary: str, folder: Path) -> float:
    crowded, new = (Warehouse(binary, folder / name) for name in ("crowded", "new"))
    append = "INSERT INTO t VALUES (1, 'a', 1);"
    for house in crowded, new:
        house.seconds(TABLE.format(1))
    crowded.seconds(append * APPENDS)
    late, early = medians((crowded, append), (new, append))
    print(f"an append: {late:.1f} ms after {APPENDS:,}, {early:.1f} ms among the first 100")
    return late / early


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tamis")
    parser.add_argument("folder", type=Path)
    flags = parser.parse_args()
    flags.folder.mkdir()
    try:
        present, past = planning(flags.tamis, flags.folder)
        ratios = {
            ("a year of history / none", 1.1): present,
            ("the past / the present", 1.5): past,
            ("a late append / an early one", 1.3): appending(flags.tamis, flags.folder),
        }
    finally:
        shutil.rmtree(flags.folder)
    report(ratios)


if __name__ == "__main__":
    main()
