#!/usr/bin/env python3
"""Measures two workers against one, and what a filter keeps off the network.

    bench/cluster.py TAMIS DIR [--rows N]

Workers are processes on this machine, with one thread each. DIR keeps the tables between runs. The
two set-ups take turns, and each time is the median of five runs on a warm cache. Exits 1 if two
answers differ, or a target is missed.
"""

import argparse
import json
import os
import secrets
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import billing

RUNS = 5
SCALED = {
    "an aggregate over a full scan": """
        SELECT currency, status, count(*), sum(amount), sum(fee), max(ext_info), min(out_trade_no)
        FROM large_his_table GROUP BY currency, status ORDER BY 1, 2""",
    "an aggregate over a bucketed join": """
        SELECT count(*), sum(a.amount - b.fee)
        FROM large_his_table a JOIN large_his_table b ON a.id = b.id""",
}
SHUFFLED = """
    SET odps.optimizer.cbo.rule.filter.black=hj; SET odps.optimizer.enable.dynamic.filter={};
    SELECT count(*), sum(h.amount), max(h.out_trade_no)
    FROM small_index_table k JOIN plain_his_table h ON k.id = h.id WHERE k.dt = 'daily'"""


def start_worker(tamis: str, stack: ExitStack) -> str:
    command = [tamis, "worker", "--listen", "127.0.0.1:0", "--threads", "1"]
    worker = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
    stack.callback(worker.terminate)
    assert worker.stderr
    return worker.stderr.readline().split()[-1]


def run(tamis: str, folder: Path, workers: list[str], sql: str) -> tuple[bytes, float, Any]:
    """Gives the rows, the seconds and the job log."""
    log = folder / "job.jsonl"
    log.unlink(missing_ok=True)
    flags = ["-w", str(folder / "warehouse"), "--job-log", str(log), "--workers", ",".join(workers)]
    start = time.perf_counter()
    rows = subprocess.check_output([tamis, *flags, "-e", sql])
    seconds = time.perf_counter() - start
    job = json.loads(log.read_text().splitlines()[-1])
    if len(job["workers"]) != len(workers):
        sys.exit(f"not every worker took part in: {sql}")
    return rows, seconds, job


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tamis")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=20_000_000)
    flags = parser.parse_args()
    tamis, folder, verdicts = flags.tamis, flags.folder.absolute(), []
    billing.generate(folder, flags.rows)
    billing.ensure_tables(tamis, folder, "large_his_table", "plain_his_table")
    os.environ["TAMIS_CLUSTER_TOKEN"] = secrets.token_hex()
    with ExitStack() as stack:
        workers = [start_worker(tamis, stack) for _ in range(2)]
        for name, sql in SCALED.items():
            turns = [
                [run(tamis, folder, workers[:n], sql) for n in (1, 2)] for _ in range(RUNS + 1)
            ]
            if len({rows for turn in turns for rows, _, _ in turn}) > 1:
                sys.exit(f"the answers differ: {sql}")
            one, two = (statistics.median(turn[at][1] for turn in turns[1:]) for at in (0, 1))
            print(
                f"{name}: {one:.2f} s on one, {two:.2f} s on two, {one / two:.2f}x (at least 1.6)"
            )
            verdicts.append(one / two >= 1.6)

        both = [run(tamis, folder, workers, SHUFFLED.format(on)) for on in ("false", "true")]
        whole, filtered = (
            sum(stage["network_bytes"] + stage["task_bytes"] for stage in job["stages"])
            for _, _, job in both
        )
        saved = 1 - filtered / whole
        print(
            f"a shuffled join: {whole:,} bytes, {filtered:,} filtered, {saved:.2%} saved (at least 99%)"
        )
        verdicts.append(both[0][0] == both[1][0] and saved >= 0.99)
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
