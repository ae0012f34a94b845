"""Each of PostgreSQL's clients that the manual names."""

import asyncio
import contextlib
import datetime
import subprocess
from decimal import Decimal
from pathlib import Path

import adbc_driver_postgresql.dbapi as adbc
import asyncpg
import pandas
import polars
import psycopg
import psycopg2
import pyarrow
import pytest
import sqlalchemy
from conftest import BIG, PASSWORD, ROOT, psql, random_texts

TEXTS = random_texts()
NUMBERED = list(enumerate(TEXTS))
MOMENT = datetime.datetime.fromisoformat("2024-08-18 09:00:00.500000")


def test_psql_runs_our_dialect_and_describes_tables_and_roles(serve, cli):
    cli(
        "-e",
        """CREATE VIEW big AS SELECT id FROM trade; CREATE TABLE noted (n INT NOT NULL DEFAULT 7 COMMENT 'count');
        CREATE USER ana PASSWORD 'x'; CREATE ROLE analyst; GRANT analyst TO ana""",
    )
    url = serve()

    def cells(command, count):
        return [line.split("|")[:count] for line in psql(url, command)]

    assert psql(url, "SELECT amount, note FROM trade ORDER BY id") == ["0.10|老街", "99.50|"]
    assert cells(r"\dt+", 3) == [["default", "noted", "table"], ["default", "trade", "table"]]
    assert cells(r"\dv", 2) == [["default", "big"]]
    assert cells(r"\d trade", 2) == [
        ["id", "bigint"],
        ["amount", "numeric(18,2)"],
        ["note", "text"],
    ]
    assert psql(url, r"\d+ noted") == ["n|integer||not null|7|plain|||count"]
    assert cells(r"\d+ big", 2) == [["id", "bigint"]]
    assert cells(r"\du", 1) == [["admin"], ["ana"], ["analyst"]]
    assert "analyst" in psql(url, r"\du ana")[0]
    assert cells(r"\dn", 1) == cells(r"\l", 1) == [["default"]]
    assert psql(url, "DELETE FROM trade WHERE note IS NULL", "SET hive.x=1") == [
        "DELETE 1", "SET", "WARNING:  hive.x has no effect in Tamis"
    ]  # fmt: skip
    assert "nowhere" in psql(url.replace("/default", "/nowhere"), "SELECT 1")[0]


def test_psql_copies_a_file_both_ways(serve):
    Path("in.csv").write_bytes('\ufeffid,note\r\n1,"a,""b""\nc"\r\n2,\r\n3,""'.encode())
    printed = psql(
        serve(),
        r"\copy trade (id, note) FROM in.csv CSV HEADER",
        r"\copy (SELECT id, note FROM trade WHERE id < 9 ORDER BY 1) TO out.csv (FORMAT csv, HEADER)",
    )
    assert printed == ["COPY 3", "COPY 3"]
    assert Path("out.csv").read_text() == 'id,note\n1,"a,""b""\nc"\n2,\n3,""\n'


@pytest.mark.parametrize(
    "connect",
    [
        psycopg.connect,
        lambda url: psycopg.connect(url, cursor_factory=psycopg.ClientCursor),
        psycopg2.connect,
    ],
    ids=["psycopg-bound", "psycopg-quoted", "psycopg2"],
)
def test_psycopg_gets_its_values_back(serve, connect):
    with contextlib.closing(connect(serve())) as client, client.cursor() as cursor:
        values = (*TEXTS, b"\0\xff'", MOMENT, MOMENT.date(), Decimal("-0.10"), None, True, BIG)
        cursor.execute(f"SELECT {', '.join(['%s'] * len(values))}", values)
        row = [
            bytes(value) if isinstance(value, memoryview) else value for value in cursor.fetchone()
        ]
        assert row == list(values)
        cursor.execute("SELECT note FROM trade WHERE id = ANY(%s)", [[1, BIG]])
        assert cursor.fetchall() == [("老街",)]


def test_asyncpg_gets_no_value_under_another_columns_name(serve):
    async def work(url):
        client = await asyncpg.connect(url)
        await client.execute("CREATE TABLE t AS SELECT 100 AS net, 5 AS fee")
        assert dict(await client.fetchrow("SELECT * FROM t")) == {"net": 100, "fee": 5}
        await client.execute("ALTER TABLE t ALTER COLUMN fee FIRST")
        # It has kept the columns, and asks again only if the server says that they have changed.
        assert dict(await client.fetchrow("SELECT * FROM t")) == {"net": 100, "fee": 5}
        await client.close()

    asyncio.run(work(serve()))


def test_asyncpg_is_told_the_types_of_its_values(serve):
    async def run(url):
        async with asyncpg.create_pool(url, min_size=1) as pool:
            await pool.executemany(
                "INSERT INTO trade VALUES ($1, $2, $3)",
                [(n, Decimal(n) / 4, text) for n, text in NUMBERED[:9]],
            )
            await pool.copy_records_to_table("trade", records=NUMBERED[9:], columns=["id", "note"])
            rows = await pool.fetch(
                "SELECT id, note FROM trade WHERE id = ANY($1) ORDER BY 1 LIMIT $2", range(999), 999
            )
            assert list(map(tuple, rows)) == NUMBERED
            assert (
                await pool.fetchval("SELECT id FROM trade WHERE amount = $1", Decimal("0.75")) == 3
            )
            assert await pool.fetchval("SELECT $1::timestamp", MOMENT) == MOMENT
            assert await pool.fetchval("SELECT $1::date", datetime.date.max) == datetime.date.max
            assert await pool.fetchval("SELECT max(coalesce($1, amount)) FROM trade", None) == 99.5
            async with pool.acquire() as client, client.transaction():
                assert (
                    sum([row[0] async for row in client.cursor("SELECT * FROM range(500)")])
                    == 124750
                )

    asyncio.run(run(serve()))


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_sqlalchemy_reflects_and_pandas_goes_both_ways(serve, driver):
    engine = sqlalchemy.create_engine(serve().replace("postgresql:", f"postgresql+{driver}:"))
    frame = pandas.DataFrame(NUMBERED, columns=["n", "memo"]).assign(rate=0.1, at=MOMENT, paid=True)
    for _ in range(2):
        frame.to_sql("notes", engine, index=False, if_exists="replace")
    read = pandas.read_sql_table("notes", engine).sort_values("n")
    assert read.values.tolist() == frame.values.tolist()

    inspector = sqlalchemy.inspect(engine)
    assert sorted(inspector.get_table_names()) == ["notes", "trade"]
    assert (inspector.get_schema_names(), inspector.get_view_names()) == (["default"], [])
    trade = sqlalchemy.Table("trade", sqlalchemy.MetaData(), autoload_with=engine)
    assert [str(column.type) for column in trade.columns] == ["BIGINT", "NUMERIC(18, 2)", "TEXT"]
    with engine.begin() as client:
        assert (
            client.execute(trade.update().where(trade.c.id == BIG).values(amount=1)).rowcount == 1
        )
        total = sqlalchemy.select(sqlalchemy.func.sum(trade.c.amount))
        assert client.execute(total.execution_options(stream_results=True)).scalar() == Decimal(
            "100.50"
        )
    engine.dispose()


def test_adbc_reads_writes_and_lists(serve):
    count = len(TEXTS)
    table = pyarrow.table(
        {"n": range(count), "memo": TEXTS, "at": [MOMENT] * count, "rate": [0.1] * count}
    )
    with adbc.connect(serve()) as client, client.cursor() as cursor:
        assert cursor.adbc_ingest("notes", table) == count
        client.commit()
        cursor.execute("SELECT * FROM notes ORDER BY n")
        assert cursor.fetch_arrow_table().equals(table)
        cursor.execute("SELECT n FROM notes WHERE memo = $1", [TEXTS[0]])
        assert cursor.fetchall() == [(0,)]
        assert client.adbc_get_table_schema("trade").names == ["id", "amount", "note"]
        (database,) = client.adbc_get_objects().read_all().to_pylist()
        tables = database["catalog_db_schemas"][0]["db_schema_tables"]
        assert sorted(table["table_name"] for table in tables) == ["notes", "trade"]


@pytest.mark.parametrize("engine", ["connectorx", "adbc"])
def test_polars_reads(serve, engine):
    frame = polars.read_database_uri("SELECT * FROM trade ORDER BY id", str(serve()), engine=engine)
    rows = [(number, Decimal(amount), note) for number, amount, note in frame.rows()]
    assert rows == [(BIG, Decimal("0.10"), "老街"), (BIG + 1, Decimal("99.50"), None)]


def test_jdbc(serve):
    url = f"jdbc:postgresql://{serve().address}/default?user=anybody&password={PASSWORD}"
    driver = ["-Duser.timezone=Asia/Shanghai", "-cp", "/usr/share/java/postgresql.jar"]
    Path("texts").write_bytes("\0".join(TEXTS).encode())
    java = ["java", *driver, ROOT / "tests/Jdbc.java", url, "texts"]
    done = subprocess.run(java, capture_output=True, text=True, timeout=120, check=False)
    assert done.stdout.splitlines() == [
        "8",
        "1",
        "-10000.25|2024-08-18 09:00:00.5|2024-08-18|null",
        "-80002.00|2024-08-18 09:00:00.5|2024-08-18|it's \\",
        "[0, 0, 0, 0, 0, 0, 0]",
        str(sum(range(50000))),
        *["paid", "trade", "id int8", "amount numeric", "note text"],
        "schemas 2, types true, keys 0, indexes 0, functions 0",
        f"{len(TEXTS)} texts came back",
    ], done.stderr
