#!/usr/bin/env python3
"""Measures what checksums cost a query, against the same files read unchecked.

    bench/checksums.py TAMIS WAREHOUSE SQL... [--runs N]

It links the idle warehouse's files into a copy whose catalog has no checksums. The two take turns,
and each figure is a median. Exits 1 if a ratio of CPU is over 1.05.
"""

import argparse
import os
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path


def cpu_seconds(tamis: str, warehouse: Path, sql: str) -> float:
    command = [tamis, "-w", str(warehouse), "--format", "arrow", "-e", sql]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status != 0:
        sys.exit(f"failed: {sql}")
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tamis")
    parser.add_argument("warehouse", type=Path)
    parser.add_argument("sql", nargs="+")
    parser.add_argument("--runs", type=int, default=41)
    flags = parser.parse_args()
    ratios = []
    with tempfile.TemporaryDirectory(dir=flags.warehouse.parent) as folder:
        houses = [flags.warehouse, Path(folder)]
        ours, copy = (house / "_store" for house in houses)
        shutil.copytree(ours / "data", copy / "data", copy_function=os.link)
        shutil.copy(ours / "catalog.sqlite", copy)
        with closing(sqlite3.connect(copy / "catalog.sqlite")) as catalog, catalog:
            catalog.execute("UPDATE files SET checksums = NULL")
        for sql in flags.sql:
            turns = [
                [cpu_seconds(flags.tamis, house, sql) for house in houses]
                for _ in range(flags.runs)
            ]
            checked, unchecked = (statistics.median(times) for times in zip(*turns, strict=True))
            ratios.append(checked / unchecked)
            print(f"{checked:.4f} s checked, {unchecked:.4f} s not, {ratios[-1]:.3f}: {sql}")
    sys.exit(max(ratios) > 1.05)


if __name__ == "__main__":
    main()
