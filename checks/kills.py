"""Kills four processes at random during mixed work, and checks that no acknowledged write is lost
and no partial one shows.

    python -m checks.kills TAMIS [--kills N] [--seed N]

Some of the writes of `ledger.py`
are transactions of several statements, among restores, clones and purges. A version that was once read
must give the same rows until it is purged. Exits 1 at the first fault.
"""

import argparse
import itertools
import json
import random
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from checks.ledger import (
    ENTRY,
    ENTRY_IN_STEPS,
    PARTIAL,
    TABLES,
    TRANSFER,
    TRANSFER_IN_STEPS,
    WRITTEN,
)

# Each may use {0}, a version that has been read.
UPKEEP = [
    "RESTORE TABLE copy TO VERSION AS OF {0}",
    "BEGIN; DROP TABLE copy; CREATE TABLE copy CLONE accounts; COMMIT",
    "BEGIN; DROP TABLE copy; CREATE TABLE copy CLONE accounts VERSION AS OF {0}; COMMIT",
    "PURGE TABLE journal",
    "VACUUM",
    "ALTER TABLE entries COMPACT",
    "ALTER TABLE journal COMPACT",
    "ALTER INDEX by_entry ON entries REBUILD",
    "INSERT OVERWRITE TABLE entries SELECT * FROM entries WHERE dt = 1",
]
CONTENTS = """
    SELECT (SELECT sum(entry * line) FROM entries), (SELECT sum(id * balance) FROM accounts),
      (SELECT sum(id * balance) FROM copy)"""


class Run:
    def __init__(self, command: list[str], kills: int) -> None:
        self.command, self.wanted = command, kills
        self.numbers = itertools.count(1)
        self.killed: list[int] = []
        self.acknowledged: set[int] = set()
        self.refused: set[int] = set()
        self.seen: dict[int, list[str]] = {}
        self.has_ended = threading.Event()
        # Of a statement that ends by itself, so that kills fall all over one.
        self.seconds = 0.05

    def rows(self, sql: str, *flags: str) -> list[str]:
        return subprocess.check_output([*self.command, sql, *flags], text=True).splitlines()

    def note_version(self) -> None:
        with tempfile.NamedTemporaryFile() as log:
            contents = self.rows(CONTENTS, "--job-log", log.name)
            self.seen[json.load(log)["read_version"]] = contents

    def has_changed(self, version: int) -> bool:
        return self.rows(CONTENTS, "--set", f"tamis.as_of={version}") != self.seen[version]

    def step(self, chance: random.Random) -> None:
        number, kind = next(self.numbers), chance.random()
        past = chance.choice(list(self.seen))
        if kind < 0.1:
            if partial := self.rows(PARTIAL):
                sys.exit(f"partial writes: {partial}")
            if self.has_changed(past):
                sys.exit(f"version {past} has changed")
            self.note_version()
            return
        writes = [ENTRY, ENTRY_IN_STEPS] if kind < 0.45 else [TRANSFER, TRANSFER_IN_STEPS]
        sql = chance.choice(writes).format(number, *chance.sample(range(8), 2))
        sql = chance.choice(UPKEEP).format(past) if kind > 0.7 else sql
        start = time.perf_counter()
        with subprocess.Popen([*self.command, sql], stderr=subprocess.PIPE, text=True) as child:
            try:
                child.wait(chance.uniform(0, 2 * self.seconds))
                self.seconds += (time.perf_counter() - start - self.seconds) / 20
            except subprocess.TimeoutExpired:
                child.kill()
                self.seconds *= 1.01
            said = child.communicate()[1]
        if child.returncode < 0:
            self.killed.append(number)
        elif child.returncode == 1 and "conflict" in said:
            self.refused.add(number)
        elif child.returncode != 0 or (said and "was another table then" not in said):
            sys.exit(f"{sql}\n{said}")
        elif kind <= 0.7:
            self.acknowledged.add(number)

    def work(self, seed: int) -> None:
        chance = random.Random(seed)
        try:
            while len(self.killed) < self.wanted and not self.has_ended.is_set():
                self.step(chance)
        finally:
            self.has_ended.set()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tamis")
    parser.add_argument("--kills", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(4) as pool:
        run = Run([flags.tamis, "-w", folder, "-e"], flags.kills)
        run.rows(TABLES)
        run.note_version()
        list(pool.map(run.work, range(4 * flags.seed, 4 * flags.seed + 4)))
        written = set(map(int, run.rows(WRITTEN)))
        partial = run.rows(PARTIAL)
        changed = sum(map(run.has_changed, run.seen))
        run.rows("CHECK TABLE copy; DROP TABLE copy; SETPROJECT odps.timemachine.retention.days=0")
        checks = run.rows("CHECK TABLE entries; CHECK TABLE journal; CHECK TABLE accounts")
        named = sum(int(line.split("\t")[2]) for line in checks)
        named += int(run.rows("SHOW INDEXES ON entries")[0].split("\t")[4])
        faults = {
            "lost": len(run.acknowledged - written),
            "refused but written": len(run.refused & written),
            "partial": len(partial),
            "past versions changed": changed,
            "files left over": len(list(Path(folder).glob("_store/data/*/*"))) - named,
        }
    print(
        f"{len(run.killed)} kills, {len(written.intersection(run.killed))} of them after a commit; "
        f"{len(run.acknowledged)} acknowledged writes; {len(run.refused)} conflicts; "
        f"{len(run.seen)} past versions; {faults}"
    )
    sys.exit(any(faults.values()))


if __name__ == "__main__":
    main()
