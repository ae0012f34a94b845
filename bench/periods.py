#!/usr/bin/env python3
"""Measures what years of daily partitions cost: an index's upkeep, and planning.

    bench/periods.py TAMIS DIR [--days N] [--rows N]

DIR must not exist, and is removed afterwards. Each figure is a ratio of tables that take turns
in the same run. Exits 1 if one is over its target.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

COLUMNS = "id STRING, order_no STRING, merchant_id BIGINT, amount DECIMAL(18,2), ext_info STRING"
DAY = """
    SELECT concat({day}, '-', lpad(hash(md5(value + {first})) & 16777215, 8, '0'), value),
           md5(value + {first}), value % 977, value * 1.25,
           concat('trace=', md5(-value - {first}), ';terminal=', md5(value % 5000))
    FROM range({rows})"""


class Warehouse:
    def __init__(self, binary: str, path: Path) -> None:
        self.command = [binary, "-w", str(path)]

    def seconds(self, sql: str, *flags: str) -> float:
        """The time of the whole process."""
        start = time.perf_counter()
        subprocess.run([*self.command, *flags, "-e", sql], check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start


def report(ratios: dict[tuple[str, float], float]) -> None:
    """Prints each ratio beside its name and the most that it may be, and exits."""
    for (name, most), ratio in ratios.items():
        print(f"{name}: {ratio:.2f}, {'met' if ratio <= most else 'MISSED'}: at most {most}")
    sys.exit(any(ratio > most for (_, most), ratio in ratios.items()))


def daily_loads(binary: str, folder: Path, days: int, rows: int) -> tuple[float, float]:
    """The time with an index, and with a covering one, each over the time with none."""
    houses = {name: Warehouse(binary, folder / name) for name in ("plain", "indexed", "covered")}
    for house in houses.values():
        house.seconds(f"""CREATE TABLE t ({COLUMNS}) PARTITIONED BY (dt STRING)
                          CLUSTERED BY (id) INTO 32 BUCKETS""")
    houses["indexed"].seconds("CREATE INDEX by_order ON t (order_no)")
    houses["covered"].seconds("CREATE INDEX by_order ON t (order_no) INCLUDE (*)")
    file, log, totals = folder / "day.parquet", folder / "log", dict.fromkeys(houses, 0.0)
    for day in range(1000, 1000 + days):
        rows_of_day = DAY.format(day=day, first=day * rows, rows=rows)
        houses["plain"].seconds(f"COPY ({rows_of_day}) TO '{file}'")
        load = f"INSERT OVERWRITE TABLE t PARTITION (dt = '{day}') SELECT * FROM '{file}'"
        for name in [*houses, *houses][day % 3 :][:3]:
            totals[name] += houses[name].seconds(load)
    print(f"{days} loads of {rows:,} rows: {totals['plain']:.1f} s with no index")
    for name in ("indexed", "covered"):
        lookup = f"SELECT * FROM t WHERE order_no = md5({1000 * rows})"
        houses[name].seconds(lookup, "--job-log", str(log))
        index = json.loads(log.read_text().splitlines()[-1])["scans"][0]["indexes"][0]
        size = index["bytes"]["total"] / days / rows
        print(f"{name}: {totals[name]:.1f} s, {index['runs']} runs, {size:.1f} bytes a row")
    return totals["indexed"] / totals["plain"], totals["covered"] / totals["plain"]


def planning(binary: str, folder: Path) -> float:
    houses = {count: Warehouse(binary, folder / str(count)) for count in (60, 60_000)}
    for count, house in houses.items():
        house.seconds(f"""CREATE TABLE t PARTITIONED BY (dt) AS
                          SELECT value AS id, string(value) AS dt FROM range({count})""")
    query = "SELECT * FROM t WHERE dt = '42'"
    turns = [[house.seconds(query) for house in houses.values()] for _ in range(200)]
    few, many = (statistics.median(times) for times in zip(*turns, strict=True))
    print(f"one partition: {1000 * many:.2f} ms of 60,000, {1000 * few:.2f} ms of 60")
    return float(many / few)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tamis")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--rows", type=int, default=18_000)
    flags = parser.parse_args()
    flags.folder.mkdir()
    try:
        indexed, covered = daily_loads(flags.tamis, flags.folder, flags.days, flags.rows)
        ratios = {
            ("indexed / plain load", 1.3): indexed,
            ("covered / plain load", 2.0): covered,
            ("60,000 / 60 partitions", 1.2): planning(flags.tamis, flags.folder),
        }
    finally:
        shutil.rmtree(flags.folder)
    report(ratios)


if __name__ == "__main__":
    main()
