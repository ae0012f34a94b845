"""Times the billing lookup through a covering index, against SQLite's B-tree and Lance's index.

    bench/indexed.py DIR        after lookup.py, and with Tamis's Python module installed

All three are already running, and each figure is the best of five. Tamis keeps recent keys' rows, so
it is timed twice: on keys that its connection has not seen, and on the same keys again. The others
always get the same keys again. It prints Markdown, and exits 1 if a target is missed.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import billing
import lance
import peers
import pyarrow
import pyarrow.parquet
import tamis
from adbc_driver_sqlite import dbapi
from billing import quoted

# How many times as fast as the faster peer Tamis is to be, on the same keys again.
TARGETS = {"few": 0.75, "scattered": 1.5, "daily": 2.5, "many": 2.0}
ROUNDS = 5
LOOKUP = "SELECT h.* FROM small_index_table k JOIN covered h ON k.id = h.id WHERE k.dt = ?"
# SQLite has neither decimals nor times.
AS_INTEGERS = """* REPLACE ((amount * 100)::BIGINT AS amount, (fee * 10000)::BIGINT AS fee,
    epoch_us(gmt_create) AS gmt_create, epoch_us(gmt_modified) AS gmt_modified)"""
FROM_INTEGERS = """* REPLACE (amount * 0.01 AS amount, fee * 0.0001 AS fee,
    make_timestamp(gmt_create) AS gmt_create, make_timestamp(gmt_modified) AS gmt_modified)"""


def prepare_peers(folder: Path) -> None:
    source = f"FROM {quoted(folder / 'sorted.parquet')}"
    if not (folder / "lance").exists():
        rows = billing.connect().sql(source).to_arrow_reader()
        lance.write_dataset(rows, folder / "lance").create_scalar_index("id", "BTREE")
    if not (folder / "btree.sqlite").exists():
        table = billing.connect().sql(f"SELECT {AS_INTEGERS} {source}")
        columns = ", ".join(map("{} {}".format, table.columns, table.types))
        with dbapi.connect(str(folder / "btree.sqlite")) as db, db.cursor() as cursor:
            cursor.execute(f"CREATE TABLE history ({columns}, PRIMARY KEY (id)) WITHOUT ROWID")
            cursor.adbc_ingest("history", table.to_arrow_reader(), mode="append")
            db.commit()


def timed(lookup: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    rows = lookup()
    return time.perf_counter() - start, rows


def time_peers(folder: Path, keys: Path) -> dict[str, tuple[float, Any]]:
    def predicate() -> str:
        ids = sorted(pyarrow.parquet.read_table(keys)["id"].to_pylist())
        return "id IN ('" + "','".join(ids) + "')"

    def best(lookup: Callable[[], Any]) -> tuple[float, Any]:
        return min((timed(lookup) for _ in range(ROUNDS)), key=lambda run: run[0])

    with dbapi.connect(str(folder / "btree.sqlite"), autocommit=True) as db, db.cursor() as cursor:
        cursor.execute(f"PRAGMA mmap_size = {1 << 36}").fetchall()
        select = "SELECT * FROM history WHERE "
        seconds, rows = best(lambda: cursor.execute(select + predicate()).fetch_arrow_table())
    rows = billing.connect().from_arrow(rows).query("found", f"SELECT {FROM_INTEGERS} FROM found")
    dataset = lance.dataset(folder / "lance")
    return {
        "SQLite": (seconds, rows.to_arrow_table()),
        "Lance": best(lambda: dataset.to_table(filter=predicate())),
    }


def time_tamis(folder: Path, keys: Path) -> dict[str, tuple[float, Any]]:
    others = pyarrow.parquet.read_table(folder / "keys" / "dense.parquet").slice(0, 40_000)

    def twice() -> list[tuple[float, Any]]:
        with tamis.connect(folder / "warehouse") as house:
            house.register("others", others)
            pyarrow.table(house.execute("SELECT h.* FROM others JOIN covered h USING (id)"))
            return [timed(lambda: pyarrow.table(house.execute(LOOKUP, [keys.stem]))) for _ in "12"]

    new, again = zip(*(twice() for _ in range(ROUNDS)), strict=True)
    return {
        "Tamis, new keys": min(new, key=lambda run: run[0]),
        "Tamis, the same keys again": min(again, key=lambda run: run[0]),
    }


def compare(folder: Path) -> dict[str, dict[str, float]]:
    """The seconds of each engine, by key set."""
    results: dict[str, dict[str, float]] = {}
    for name in TARGETS:
        keys = folder / "keys" / f"{name}.parquet"
        wanted = f"FROM {quoted(folder / 'sorted.parquet')} SEMI JOIN {quoted(keys)} USING (id)"
        expected = peers.fingerprint(billing.connect().sql(wanted).to_arrow_table())
        for engine, (seconds, rows) in (
            time_tamis(folder, keys) | time_peers(folder, keys)
        ).items():
            if peers.fingerprint(rows) != expected:
                sys.exit(f"{engine} gave wrong rows for the keys '{name}'")
            results.setdefault(engine, {})[name] = seconds
    return results


def main() -> None:
    folder = Path(sys.argv[1]).absolute()
    prepare_peers(folder)
    with tamis.connect(folder / "warehouse") as house:
        house.executescript("""
            DROP TABLE IF EXISTS covered PURGE; CREATE TABLE covered CLONE large_his_table;
            CREATE INDEX whole ON covered (id) INCLUDE (*)""")
        index_bytes = house.execute("SHOW INDEXES ON covered").fetchall()[0][3]
        try:
            results = compare(folder)
        finally:
            house.execute("DROP TABLE covered PURGE")
    files = (folder / "warehouse" / "large_his_table").rglob("*.parquet")
    size = index_bytes / sum(file.stat().st_size for file in files)

    print(f"| ms | {' | '.join(TARGETS)} |\n|---|{'--:|' * len(TARGETS)}")
    for engine, seconds in results.items():
        print(f"| {engine} | {' | '.join(f'{1000 * each:,.1f}' for each in seconds.values())} |")
    verdicts = {f"the index: {size:.2f} of the table's size (at most 1.3)": size <= 1.3}
    for name, target in TARGETS.items():
        new, again, *others = (seconds[name] for seconds in results.values())
        text = f"{name}: {min(others) / again:.2f} times the faster peer (at least {target})"
        verdicts[f"{text}, and {min(others) / new:.2f} on new keys"] = min(others) / again >= target
    billing.report(verdicts)


if __name__ == "__main__":
    main()
