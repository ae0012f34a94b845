#!/usr/bin/env python3
"""Measures a warehouse whose catalog is in PostgreSQL.

    bench/shared.py TAMIS DIR [PART ...]       after bench/run, and with Tamis's Python module

The parts are `planning`, `commits`, `lookup` and `load`. The first two keep their files in DIR, and the
others on a store with S3's latency. It prints Markdown, and exits 1 if a target is missed.
"""

import argparse
import json
import multiprocessing
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import billing
import peers
import polars
import pyarrow
import tamis
from billing import quoted
from chdb import session
from cluster import start_worker
from remote import slow_store

sys.path.append(str(Path(__file__).parents[1]))
from checks.shared.relay import Relay
from checks.shared.servers import Postgres

BUCKETS = 1000
PARTITIONS_IN_A_WRITE = 50
WRITERS = 8
WRITING_SECONDS = 10
# Every file has one row, and the files of a bucket have the same id. Odd buckets leave gaps in a partition's bounds.
FILL = """INSERT INTO history SELECT b.value + b.value % 2 * {buckets}, concat(b.value, '-', d.value), d.value
          FROM range({buckets}) b, range({first}, {end}) d"""
JOIN = "SELECT count(*) FROM wanted k JOIN history h ON k.{0} = h.{0} WHERE k.name = '{1}'"
LOOKUPS = {
    "2,000 keys through an index": JOIN.format("code", "scattered"),
    "100 keys by bucket, in one partition": JOIN.format("id", "hundred") + " AND h.dt = 0",
    "One key by bucket, in every partition, that files' bounds rule out": JOIN.format(
        "id", "absent"
    ),
    "One key by bucket, that every partition has": JOIN.format("id", "one"),
}
# The target is for planning, and this one also reads a file of each partition.
UNTIMED = JOIN.format("id", "one")
# No bucket or partition is ruled out, but nearly every file is. It has no target, and shows what listing costs.
LISTING = {
    "A range, for which every file is listed": "SELECT count(*) FROM history WHERE id > 6 AND id < 8"
}


class Bench:
    def __init__(self, binary: str, folder: Path, scratch: Path, postgres: Postgres) -> None:
        self.binary, self.folder, self.scratch, self.postgres = binary, folder, scratch, postgres
        self.verdicts: dict[str, bool] = {}

    def init(self, schema: str, is_remote: bool = False) -> str:
        url = self.postgres.url(f"schema={schema}")
        data = f"s3://books/{schema}" if is_remote else str(self.scratch / schema)
        subprocess.run([self.binary, "init", url, "--data", data], check=True)
        return url

    def run(self, url: str, sql: str, *flags: str) -> bytes:
        return subprocess.check_output([self.binary, "-w", url, *flags, "-e", sql])

    def round_trips(self, url: str, sql: str) -> int:
        """From the one that takes the statement's lease, to before the one that ends it."""
        with Relay(self.postgres.port, delay=0.1) as relay:
            self.run(url.replace(f":{self.postgres.port}/", f":{relay.port}/"), sql)
        first, last = (
            [word in sent for sent in relay.round_trips].index(True)
            for word in (b"INTO leases", b"DELETE FROM leases")
        )
        return last - first

    def planning(self) -> None:
        print("| Files | Lookup | Opened | Round trips | Whole, ms |\n|--:|---|--:|--:|--:|")
        for partitions in (1, 1000):
            url, log = self.init(f"days{partitions}"), self.scratch / "log"
            self.run(
                url,
                f"""
                CREATE TABLE history (id INT, code STRING) PARTITIONED BY (dt INT) CLUSTERED BY (id) INTO {BUCKETS} BUCKETS
                  TBLPROPERTIES ('bucketing_version' = '1');
                CREATE INDEX by_code ON history (code) INCLUDE (*);
                CREATE TABLE wanted (id INT, code STRING) PARTITIONED BY (name STRING);
                INSERT INTO wanted VALUES (8, '', 'one'), (7, '', 'absent');
                INSERT INTO wanted SELECT value * 10, '', 'hundred' FROM range(100);
                INSERT INTO wanted SELECT 0, concat(value % 1000, '-', value * 7 % 997), 'scattered' FROM range(2000)""",
            )
            for first in range(0, partitions, PARTITIONS_IN_A_WRITE):
                end = min(first + PARTITIONS_IN_A_WRITE, partitions)
                self.run(url, FILL.format(buckets=BUCKETS, first=first, end=end))
            # As the server does by itself within a minute.
            self.postgres.sql("VACUUM ANALYZE")
            for name, sql in (LOOKUPS | LISTING).items():
                self.run(url, ";".join([sql] * 5), "--job-log", str(log))
                jobs = [json.loads(line) for line in log.read_text().splitlines()[-5:]]
                files, trips = jobs[0]["scans"][-1]["files"], self.round_trips(url, sql)
                taken = statistics.median(job["wall_ms"] for job in jobs)
                cells = [f"{files['total']:,}", name, f"{files['read']:,}", trips, f"{taken:.0f}"]
                print("|", *(f"{cell} |" for cell in cells), flush=True)
                if name in LISTING:
                    continue
                said = f"{name}, of {partitions * BUCKETS:,} files: {trips} round trips (at most 6)"
                self.verdicts[said] = trips <= 6
                if sql != UNTIMED:
                    self.verdicts[f"{said}, {taken:.0f} ms (under 100)"] = taken < 100

    def commits(self) -> None:
        for place, is_remote in {"a directory": False, "the slow store": True}.items():
            url = self.init(f"commits{int(is_remote)}", is_remote)
            self.run(url, "CREATE TABLE entries (n INT) PARTITIONED BY (writer INT)")
            with multiprocessing.get_context("spawn").Pool(WRITERS) as pool:
                start = time.time() + 5
                made = sum(pool.starmap(write, [(url, writer, start) for writer in range(WRITERS)]))
            if int(self.run(url, "SELECT count(*) FROM entries")) != made:
                sys.exit("a commit was lost or doubled")
            rate = made / WRITING_SECONDS
            self.verdicts[
                f"{WRITERS} writers to {place}: {rate:.0f} commits a second (at least 100)"
            ] = rate >= 100

    def history(self, schema: str, *flags: str) -> tuple[str, float]:
        """Loads it, and gives the URL and the seconds."""
        url = self.init(schema, is_remote=True)
        self.run(url, f"CREATE TABLE history ({billing.COLUMNS}) CLUSTERED BY (id) INTO 32 BUCKETS")
        start = time.perf_counter()
        self.run(
            url,
            f"INSERT INTO history SELECT * FROM {quoted(self.folder / 'history.parquet')}",
            *flags,
        )
        return url, time.perf_counter() - start

    def discard(self, schema: str) -> None:
        for file in self.scratch.glob(f"%2Fbooks%2F{schema}%2F*"):
            file.unlink()

    def lookup(self) -> None:
        url, _ = self.history("indexed")
        self.run(url, "CREATE INDEX by_id ON history (id) INCLUDE (*)")
        os.link(self.folder / "sorted.parquet", self.scratch / "%2Fbooks%2Fsorted.parquet")
        keys, house = self.folder / "keys" / "scattered.parquet", session.Session()
        frame = polars.scan_parquet("s3://books/sorted.parquet").join(
            polars.scan_parquet(keys), on="id"
        )
        source = f"s3('{os.environ['AWS_ENDPOINT_URL']}/books/sorted.parquet', 'bench', 'made-up', 'Parquet')"
        theirs = f"SELECT * FROM {source} WHERE id IN (SELECT id FROM file({quoted(keys)}))"
        engines: dict[str, Callable[[], Any]] = {
            "Polars": lambda: frame.collect(engine="streaming").to_arrow(),
            "ClickHouse": lambda: house.query(theirs, "ArrowTable"),
            "Tamis": lambda: pyarrow.ipc.open_stream(
                self.run(url, peers.join(keys, "history"), "--format", "arrow")
            ).read_all(),
        }
        seconds, answers = dict.fromkeys(engines, float("inf")), []
        for name in [*engines, *engines]:
            start = time.perf_counter()
            rows = engines[name]()
            seconds[name] = min(seconds[name], time.perf_counter() - start)
            answers.append(peers.fingerprint(rows))
        if any(answer != answers[0] for answer in answers):
            sys.exit("the rows differ")
        print(", ".join(f"{name} {taken:.2f} s" for name, taken in seconds.items()))
        lead = min(seconds["Polars"], seconds["ClickHouse"]) / seconds["Tamis"]
        self.verdicts[f"2,000 keys: {lead:.1f} times as fast as the fastest peer (at least 5)"] = (
            lead >= 5
        )
        self.discard("indexed")

    def load(self) -> None:
        os.environ["TAMIS_CLUSTER_TOKEN"] = secrets.token_hex()
        seconds = dict.fromkeys((1, 2), float("inf"))
        for turn, count in enumerate([*seconds, *seconds]):
            # Or the kernel would write an earlier part's files on these cores.
            os.sync()
            with ExitStack() as stack:
                workers = ",".join(start_worker(self.binary, stack) for _ in range(count))
                _, taken = self.history(f"loaded{turn}", "--workers", workers)
            seconds[count] = min(seconds[count], taken)
            self.discard(f"loaded{turn}")
        one, two = seconds.values()
        said = f"a load: {one:.1f} s on one worker and {two:.1f} s on two"
        self.verdicts[f"{said}, {one / two:.2f} times as fast (at least 1.6)"] = one / two >= 1.6


def write(url: str, writer: int, start: float) -> int:
    """Appends a row at a time, and gives how many."""
    connection, made = tamis.connect(url, threads=1), 0
    time.sleep(max(0, start - time.time()))
    while time.time() < start + WRITING_SECONDS:
        connection.execute(f"INSERT INTO entries VALUES ({made}, {writer})")
        made += 1
    return made


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tamis")
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=["planning", "commits", "lookup", "load"])
    flags = parser.parse_args()
    folder = flags.folder.absolute()
    with (
        tempfile.TemporaryDirectory(dir=folder) as scratch,
        slow_store(Path(scratch)),
        Postgres() as postgres,
    ):
        bench = Bench(flags.tamis, folder, Path(scratch), postgres)
        for part in flags.parts:
            getattr(bench, part)()
    billing.report(bench.verdicts)


if __name__ == "__main__":
    main()
