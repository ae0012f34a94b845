#!/usr/bin/env python3
"""Measures TPC-H with no hints: automatic filters against none, and Tamis against two peers.

    pip install datafusion duckdb pyarrow tpchgen-cli
    bench/tpch.py TAMIS DIR QUERIES [--scale N]

QUERIES is a directory with a `.sql` file for each query. Their texts are the TPC's, and are not in
this repository. DIR keeps the tables between runs. Each figure is the best of three runs on a warm
cache. Exits 1 if an answer differs from DuckDB's, or a ratio is over its target.
"""

import argparse
import math
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import datafusion
import duckdb
import pyarrow.ipc

RUNS = 3
NO_FILTERS = ("--set", "odps.optimizer.enable.dynamic.filter=false")
# The large tables are bucketed by their first column, which leads their primary key.
BUCKETED = ("customer", "lineitem", "orders", "part", "partsupp")
MAX_CPU_WITH_FILTERS = 0.85
MAX_TIME_AGAINST_DUCKDB = 0.9


def run_tamis(binary: str, folder: Path, sql: str, *flags: str) -> bytes:
    command = [binary, "-w", str(folder / "warehouse"), "--format", "arrow", *flags, "-e", sql]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout


def generate(folder: Path, scale: float) -> list[Path]:
    source = folder / "source"
    if not source.exists():
        generator = str(Path(sys.executable).with_name("tpchgen-cli"))
        subprocess.run([generator, "parquet", f"-s{scale}", f"--output-dir={source}"], check=True)
    return sorted(source.glob("*.parquet"))


def load(binary: str, folder: Path, file: Path) -> None:
    rows = duckdb.read_parquet(str(file))
    types = ["STRING" if str(known) == "VARCHAR" else str(known) for known in rows.types]
    columns = ", ".join(map(" ".join, zip(rows.columns, types, strict=True)))
    layout = f"CLUSTERED BY ({rows.columns[0]}) INTO 8 BUCKETS" if file.stem in BUCKETED else ""
    script = f"""CREATE TABLE IF NOT EXISTS {file.stem} ({columns}) {layout};
                 INSERT OVERWRITE TABLE {file.stem} SELECT * FROM 'source/{file.name}'"""
    subprocess.run([binary, "-w", "warehouse", "-e", script], cwd=folder, check=True)


def values_agree(ours: object, theirs: object) -> bool:
    """A quotient's scale differs between engines."""
    if isinstance(ours, (Decimal, float)) and isinstance(theirs, (Decimal, float)):
        return math.isclose(ours, theirs, rel_tol=1e-9, abs_tol=1e-5)
    return ours == theirs


def answers_agree(stream: bytes, expected: list[Any]) -> bool:
    columns = pyarrow.ipc.open_stream(stream).read_all().columns
    rows = sorted(zip(*(column.to_pylist() for column in columns), strict=True))
    return len(rows) == len(expected) and all(
        values_agree(*pair)
        for row, expected_row in zip(rows, sorted(expected), strict=True)
        for pair in zip(row, expected_row, strict=True)
    )


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def best(run: Callable[[], object], clock: Callable[[], float]) -> float:
    costs = []
    for _ in range(RUNS):
        start = clock()
        run()
        costs.append(clock() - start)
    return min(costs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tamis", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("queries", type=Path)
    parser.add_argument("--scale", type=float, default=3)
    arguments = parser.parse_args()
    binary = str(arguments.tamis.absolute())
    folder = arguments.folder.absolute()
    queries = sorted(arguments.queries.glob("*.sql"))
    if not queries:
        parser.error(f"{arguments.queries} has no .sql file")

    duck = duckdb.connect()
    duck.sql("SET enable_progress_bar = false")
    fusion = datafusion.SessionContext()
    for file in generate(folder, arguments.scale):
        load(binary, folder, file)
        duck.read_parquet(str(file)).create_view(file.stem)
        fusion.register_parquet(file.stem, str(file))

    tamis = partial(run_tamis, binary, folder)
    measures: dict[str, tuple[Callable[[str], object], Callable[[], float]]] = {
        "CPU": (tamis, children_cpu),
        "no filters": (lambda sql: tamis(sql, *NO_FILTERS), children_cpu),
        "time": (tamis, time.perf_counter),
        "DuckDB": (lambda sql: duck.sql(sql).to_arrow_table(), time.perf_counter),
        "DataFusion": (lambda sql: fusion.sql(sql).collect(), time.perf_counter),
    }
    totals = dict.fromkeys(measures, 0.0)
    print(f"{'seconds':8}" + "".join(f"{name:>12}" for name in measures))
    for query in queries:
        sql = query.read_text()
        if not answers_agree(tamis(sql), duck.sql(sql).fetchall()):
            sys.exit(f"{query.name}: the answer differs from DuckDB's")
        # The engines take turns at each query, so that a slow minute costs them all alike.
        costs = {name: best(partial(run, sql), clock) for name, (run, clock) in measures.items()}
        totals = {name: totals[name] + costs[name] for name in measures}
        print(f"{query.stem:8}" + "".join(f"{cost:12.3f}" for cost in costs.values()), flush=True)

    with_filters = totals["CPU"] / totals["no filters"]
    against_duckdb = totals["time"] / totals["DuckDB"]
    print(f"CPU with filters: {with_filters:.2f} of without (target {MAX_CPU_WITH_FILTERS})")
    print(f"time: {against_duckdb:.2f} of DuckDB's (target {MAX_TIME_AGAINST_DUCKDB})")
    print(f"time: {totals['time'] / totals['DataFusion']:.2f} of DataFusion's")
    return int(with_filters > MAX_CPU_WITH_FILTERS or against_duckdb > MAX_TIME_AGAINST_DUCKDB)


if __name__ == "__main__":
    sys.exit(main())
