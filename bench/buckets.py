#!/usr/bin/env python3
"""Measures bucketed joins, samples and text scans, each against a peer in the same run.

    pip install duckdb
    bench/buckets.py TAMIS DIR [--rows N]

DIR keeps the tables between runs. Each time is the median of five runs on a warm cache, after one
that is not counted. Exits 1 if two answers differ, or a ratio is over its target.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb

RUNS = 5
BUCKETS = 32
COLUMNS = {
    "id": "BIGINT",
    "amount": "DECIMAL(18,2)",
    "day": "DATE",
    "merchant": "STRING",
    "reference": "STRING",
}
JOIN = """SELECT count(*), sum(t.amount - s.amount), count(if(t.merchant = s.merchant, 1, NULL))
          FROM trades{0} t JOIN settlements{0} s ON t.id = s.id"""
TEXT_SCANS = {
    "two columns": "SELECT sum(amount), max(id) FROM {}",
    "every column": "SELECT sum(amount), max(id), max(day), max(merchant), max(reference) FROM {}",
}


@dataclass
class Run:
    rows: str
    seconds: float
    peak_bytes: int = 0
    job: Any = None


@dataclass
class Tamis:
    binary: str
    folder: Path

    def run(self, sql: str) -> Run:
        log = self.folder / "job.jsonl"
        log.unlink(missing_ok=True)
        flags = ["-w", str(self.folder / "warehouse"), "--job-log", str(log)]
        start = time.perf_counter()
        with subprocess.Popen([self.binary, *flags, "-e", sql], stdout=subprocess.PIPE) as process:
            assert process.stdout
            rows = process.stdout.read().decode()
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"this failed: {sql}")
        seconds = time.perf_counter() - start
        job = json.loads(log.read_text().splitlines()[-1])
        return Run(rows.strip(), seconds, usage.ru_maxrss * 1024, job)


def load(tamis: Tamis, rows: int) -> None:
    """Both sides hold the same ids, with gaps between them, in two scrambled orders."""
    if tamis.run("SHOW TABLES 'trades_text'").rows:
        return
    columns = ", ".join(f"{name} {kind}" for name, kind in COLUMNS.items())
    for table, stride in ("trades", 2_147_483_647), ("settlements", 1_000_000_007):
        tamis.run(f"""
            CREATE TABLE {table}_plain ({columns}) AS
              SELECT 2024000000000 + n * 1009 + n * n % 1009, (n + {stride}) % 100000 * 0.01,
                CAST(CAST(1700000000 + n % 700 * 86400 AS TIMESTAMP) AS DATE),
                concat('M', CAST(n * 31 % 50000 AS STRING)), substr(md5(CAST(n AS STRING)), 1, 20)
              FROM (SELECT value * {stride} % {rows} AS n FROM range({rows})) numbers;
            CREATE TABLE {table} CLUSTERED BY (id) INTO {BUCKETS} BUCKETS AS
              SELECT * FROM {table}_plain""")
    tamis.run("""CREATE TABLE trades_text ROW FORMAT DELIMITED FIELDS TERMINATED BY ',' AS
                 SELECT * FROM trades_plain""")


def medians(*contenders: Callable[[], Run]) -> list[Run]:
    """They take turns, so that a busy spell on the machine falls on all of them."""
    rounds = [[contender() for contender in contenders] for _ in range(RUNS + 1)][1:]
    if len({run.rows for runs in rounds for run in runs}) != 1:
        sys.exit(f"the answers differ: {[run.rows for run in rounds[0]]}")
    return [
        Run(
            runs[0].rows,
            statistics.median(run.seconds for run in runs),
            max(run.peak_bytes for run in runs),
            runs[0].job,
        )
        for runs in zip(*rounds)
    ]


def report(what: str, ours: float, peer: float, unit: str, most: float) -> bool:
    is_met = ours <= most * peer
    verdict = f"{'met' if is_met else 'MISSED'}: at most {most:.3g}"
    print(f"{what:44} {ours:8.2f} /{peer:8.2f} {unit:2} = {ours / peer:.3f}  {verdict}")
    return is_met


def joins(tamis: Tamis) -> list[bool]:
    merge = "SET odps.optimizer.cbo.rule.filter.black=hj;"
    plain, *bucketed = medians(
        lambda: tamis.run(JOIN.format("_plain")),
        lambda: tamis.run(JOIN.format("")),
        lambda: tamis.run(merge + JOIN.format("")),
    )
    met = []
    for run in bucketed:
        what = " / ".join(measured.job["joins"][0]["strategy"] for measured in (run, plain))
        met.append(report(f"{what} join, time", run.seconds, plain.seconds, "s", 0.6))
        peaks = run.peak_bytes / 1e6, plain.peak_bytes / 1e6
        met.append(report(f"{what} join, memory", *peaks, "MB", 0.25))
    return met


def sample(tamis: Tamis) -> bool:
    query = TEXT_SCANS["every column"].format
    part, whole = (
        tamis.run(query(rows)).job["scans"][0]["bytes"]["read"] / 1e6
        for rows in (f"trades TABLESAMPLE (BUCKET 1 OUT OF {BUCKETS})", "trades")
    )
    return report("sample / whole table, bytes read", part, whole, "MB", 1.1 / BUCKETS)


def text_scan(tamis: Tamis, name: str) -> bool:
    """DuckDB is told the types, and its time leaves out starting a process. Ours includes it."""
    files = str(tamis.folder / "warehouse" / "trades_text" / "*")
    csv = f"read_csv(?, columns={COLUMNS}, header=false, auto_detect=false)"

    def peer() -> Run:
        start = time.perf_counter()
        (row,) = duckdb.connect().execute(TEXT_SCANS[name].format(csv), [files]).fetchall()
        return Run("\t".join(map(str, row)), time.perf_counter() - start)

    ours, theirs = medians(lambda: tamis.run(TEXT_SCANS[name].format("trades_text")), peer)
    return report(f"text / DuckDB's CSV reader, {name}", ours.seconds, theirs.seconds, "s", 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tamis")
    parser.add_argument("dir", type=Path)
    parser.add_argument("--rows", type=int, default=20_000_000)
    given = parser.parse_args()
    tamis = Tamis(given.tamis, given.dir / str(given.rows))
    tamis.folder.mkdir(parents=True, exist_ok=True)
    load(tamis, given.rows)
    print(f"{given.rows:,} rows, {os.cpu_count()} cores, DuckDB {duckdb.__version__}")
    met = [*joins(tamis), sample(tamis), *(text_scan(tamis, name) for name in TEXT_SCANS)]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
