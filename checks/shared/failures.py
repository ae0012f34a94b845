"""Three hosts share one PostgreSQL and one SeaweedFS, through kills, cut links and crashes of both.

    python -m checks.shared.failures TAMIS [--kills N] [--seed N]         as root

No history is kept, so files are removed while other hosts read. A write that was acknowledged must be
there once, and one that was refused must not be. No statement may miss a file. Once the leases' grace
has passed, one more commit must leave nothing on the store that no table has. Exits 1 on any fault.
"""

from __future__ import annotations

import argparse
import itertools
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from checks import ledger
from checks.shared.network import SERVER_ADDRESS, Network, inside
from checks.shared.servers import BUCKET, Postgres, Seaweed

HOSTS = 3
STATEMENTS_ON_A_HOST = 2
# It is longer than any cut, and than the wait for a store that is starting.
GRACE_SECONDS = 90
LONGEST_CUT_SECONDS = 30
BULK = f"""
    SETPROJECT odps.timemachine.retention.days=0;
    CREATE TABLE bulk (n BIGINT, text STRING) STORED AS TEXTFILE;
    CREATE TABLE placed LIKE bulk LOCATION 's3://{BUCKET}/placed'"""
# Large enough to be uploaded in parts.
LARGE = "INSERT OVERWRITE TABLE {} SELECT value, repeat('x', 4000) FROM range(5000)"
UPKEEP = [
    "BEGIN; DROP TABLE copy; CREATE TABLE copy CLONE accounts; COMMIT",
    "CREATE TEMPORARY TABLE mine AS SELECT * FROM accounts; SELECT count(*) FROM mine",
    "ALTER TABLE entries COMPACT",
    "ALTER TABLE journal COMPACT",
    "ALTER INDEX by_entry ON entries REBUILD",
    "INSERT OVERWRITE TABLE entries SELECT * FROM entries WHERE dt = 1",
    "VACUUM",
    LARGE.format("bulk"),
    LARGE.format("placed"),
]
# What a statement may say while a link is cut or a server is down.
EXCUSES = ["conflict", "connection was lost", "cannot connect to catalog", "request to S3 failed"]
TABLES = ["entries", "journal", "accounts", "bulk", "placed"]


class Run:
    def __init__(self, commands: list[list[str]], environment: dict[str, str], kills: int) -> None:
        self.commands, self.environment, self.wanted = commands, environment, kills
        self.numbers = itertools.count(1)
        self.counts: Counter[str] = Counter()
        self.acknowledged: set[int] = set()
        self.refused: set[int] = set()
        self.faults: list[str] = []
        self.has_ended = threading.Event()
        # Of each kind of statement that ends by itself, so that kills fall all over one.
        self.seconds: dict[str, float] = {}

    def rows(self, sql: str) -> list[str]:
        command = [*self.commands[0], sql]
        return subprocess.check_output(command, env=self.environment, text=True).splitlines()

    def step(self, command: list[str], chance: random.Random) -> None:
        number, kind = next(self.numbers), chance.random()
        writes = [ledger.ENTRY, ledger.ENTRY_IN_STEPS, ledger.TRANSFER, ledger.TRANSFER_IN_STEPS]
        template = chance.choice(
            writes if kind < 0.55 else UPKEEP if kind < 0.8 else [ledger.PARTIAL]
        )
        sql = template.format(number, *chance.sample(range(8), 2))
        usual, start = self.seconds.get(template, 0.5), time.perf_counter()
        patience = chance.uniform(0, usual) if chance.random() < 0.4 else None
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen([*command, sql], env=self.environment, text=True, **pipes) as child:  # type: ignore[call-overload]
            try:
                child.wait(patience)
            except subprocess.TimeoutExpired:
                child.kill()
            rows, said = child.communicate()
        if child.returncode < 0:
            self.counts["kills"] += 1
        elif "does not exist" in said or "damaged" in said:
            self.faults.append(f"a file was lost: {sql}\n{said}")
        elif child.returncode == 0:
            self.seconds[template] = (4 * usual + min(2, time.perf_counter() - start)) / 5
            self.acknowledged.update([number] if template in writes else [])
            self.counts["reads"] += template == ledger.PARTIAL
            if template == ledger.PARTIAL and rows:
                self.faults.append(f"partial or doubled writes: {rows}")
        elif "not known whether" in said:
            self.counts["unknown outcomes"] += 1
        elif any(excuse in said for excuse in EXCUSES):
            self.refused.add(number)
            time.sleep(0 if "conflict" in said else 0.5)
        else:
            self.faults.append(f"an unexpected error: {sql}\n{said}")

    def work(self, command: list[str], seed: int) -> None:
        chance = random.Random(seed)
        try:
            while self.counts["kills"] < self.wanted and not self.has_ended.is_set():
                self.step(command, chance)
        finally:
            self.has_ended.set()

    def interrupt(
        self,
        name: str,
        pause: float,
        down: float,
        stop: Callable[[], None],
        start: Callable[[], None],
    ) -> None:
        """Again and again, at random, for up to `down` seconds."""
        chance = random.Random(f"{name} {pause}")
        while not self.has_ended.wait(chance.uniform(0.5, 1.5) * pause):
            stop()
            self.counts[name] += 1
            time.sleep(down * chance.random() ** 2)
            start()


def left_over(run: Run, postgres: Postgres, store: Seaweed) -> dict[str, int]:
    time.sleep(2 * LONGEST_CUT_SECONDS)
    # The first commit notes the dead leases, and a later one finds that their grace has passed.
    run.rows("DROP TABLE copy")
    time.sleep(GRACE_SECONDS + 1)
    run.rows("CREATE TABLE last (n INT)")
    checks = run.rows("; ".join(f"CHECK TABLE {table}" for table in TABLES))
    named = sum(int(line.split("\t")[2]) for line in checks)
    named += int(run.rows("SHOW INDEXES ON entries")[0].split("\t")[4])
    stored = [key for key in store.keys("") if "owner" not in key and "catalog.url" not in key]
    return {
        "files left over": len(stored) - named,
        "unfinished uploads": len(store.unfinished_uploads()),
        "leases": int(postgres.sql("SELECT count(*) FROM tamis.leases")[0]),
    }


def check(tamis: str, kills: int, seed: int, folder: Path, network: Network) -> bool:
    where = SERVER_ADDRESS, inside(network.servers)
    with Postgres(*where) as postgres, Seaweed(folder / "store", *where) as store:
        url = postgres.url(f"lease_grace={GRACE_SECONDS}")
        commands = []
        for host in network.hosts:
            (folder / host).mkdir()
            own = ["env", f"HOME={folder / host}", f"TMPDIR={folder / host}", tamis]
            commands.append([*inside(host), *own, "-w", url, "-e"])
        environment = store.environment | {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
        init = [*inside(network.hosts[0]), tamis, "init", url, "--data", f"s3://{BUCKET}/house"]
        subprocess.run(init, env=environment, check=True)
        run = Run(commands, environment, kills)
        run.rows(f"{BULK}; {ledger.TABLES}")
        with ThreadPoolExecutor(HOSTS * (STATEMENTS_ON_A_HOST + 1) + 2) as pool:
            seeds = itertools.count(100 * seed)
            tasks = [
                pool.submit(run.work, command, next(seeds))
                for command in commands * STATEMENTS_ON_A_HOST
            ]
            for link in range(HOSTS):
                down, up = (partial(network.set_link, link, is_up) for is_up in (False, True))
                tasks.append(
                    pool.submit(
                        run.interrupt, "cut links", 20 + link, LONGEST_CUT_SECONDS, down, up
                    )
                )
            tasks.append(
                pool.submit(
                    run.interrupt, "crashes of PostgreSQL", 20, 3, postgres.crash, postgres.start
                )
            )
            tasks.append(
                pool.submit(run.interrupt, "crashes of SeaweedFS", 70, 1, store.crash, store.start)
            )
            for task in tasks:
                task.result()
        written = Counter(map(int, run.rows(ledger.WRITTEN)))
        faults = {
            "lost": len(run.acknowledged - written.keys()),
            "doubled": sum(count > 1 for count in written.values()),
            "refused but written": len(run.refused & written.keys()),
            "partial": len(run.rows(ledger.PARTIAL)),
            "faults while running": len(run.faults),
            **left_over(run, postgres, store),
        }
    print(*run.faults[:10], sep="\n")
    print(
        f"{dict(run.counts)}; {len(run.acknowledged)} acknowledged writes; {len(run.refused)} refusals; {faults}"
    )
    return not any(faults.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tamis")
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    network = Network(HOSTS)
    with tempfile.TemporaryDirectory() as folder, network.made():
        tamis = str(Path(flags.tamis).absolute())
        has_passed = check(tamis, flags.kills, flags.seed, Path(folder), network)
    sys.exit(not has_passed)


if __name__ == "__main__":
    main()
