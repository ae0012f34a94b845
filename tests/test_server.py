"""The PostgreSQL port, through psycopg 3."""

import contextlib
import datetime
import json
import os
import re
import threading
import time
from decimal import Decimal
from pathlib import Path

import pandas
import psycopg
import psycopg2
import pytest
from conftest import BIG, ENDLESS, PASSWORD, SLY, psql, random_texts, self_signed
from psycopg import errors


@pytest.mark.parametrize("mark", ["%t", "%b"])
@pytest.mark.parametrize("binary", [False, True])
def test_values_of_every_type_come_back_as_they_were_bound(serve, mark, binary):
    decimals = [
        "-1234567890123456789012345678.0123456789",
        "0.00",
        "0.000012",
        "100000000",
        "10000.5",
    ]
    values = (
        None, True, -7, BIG, -0.1, float("inf"), SLY, b"\0\xff", datetime.date(1969, 12, 31),
        datetime.datetime.fromisoformat("9999-12-31 23:59:59.999999"), *map(Decimal, decimals),
    )  # fmt: skip
    # As text, psycopg would escape bytes as for a literal.
    marks = ["%b" if isinstance(value, bytes) else mark for value in values]
    sql = f"SELECT {', '.join(f'{placeholder} AS c{at}' for at, placeholder in enumerate(marks))}, array(1, 2)"
    with psycopg.connect(serve()) as client:
        # The later runs are prepared.
        for _ in range(7):
            row = client.execute(sql, values, binary=binary).fetchone()
            assert list(map(repr, row)) == list(map(repr, (*values, [1, 2])))


@pytest.mark.parametrize("mark", ["%t", "%b"])
def test_an_instant_is_shown_in_the_sessions_zone(serve, mark):
    instant = datetime.datetime.fromisoformat("2024-08-18 20:00:00+00:00")
    with psycopg.connect(serve()) as client:
        client.execute("SET odps.sql.timezone=Asia/Shanghai")
        (shown,) = client.execute(f"SELECT {mark}", [instant]).fetchone()
        assert str(shown) == "2024-08-19 04:00:00"


def test_a_string_that_looks_like_a_time_stays_as_it_is(serve):
    with psycopg.connect(serve()) as client:
        for text in ["2024-08-18 +08", "2024-08-18 09:00:00+08"]:
            assert client.execute("SELECT %s", [text]).fetchall() == [(text,)]


def ids(client):
    return [row[0] for row in client.execute("SELECT id FROM trade WHERE id < 100 ORDER BY 1")]


def test_double_quotes_make_a_name_unless_the_connection_asks_for_hives_quoting(serve):
    with psycopg.connect(serve()) as client:
        assert client.execute("""DELETE FROM trade WHERE "note" <> '老街'""").rowcount == 0
        row = client.execute(r"SELECT 'a\n${x}', E'a\n\u00e9', $t$'$$$t$ /* /* */ ; */").fetchone()
        assert row == (r"a\n${x}", "a\né", "'$$")
        client.execute("SET tamis.quoting=hive; SET hivevar:x=7")
        assert client.execute(r'SELECT "note\n${x}"').fetchall() == [("note\n7",)]
        assert client.info.parameter_status("standard_conforming_strings") == "off"


def test_transactions_and_savepoints_are_real(serve):
    url = serve()
    with psycopg.connect(url) as client, psycopg.connect(url) as other:
        assert ids(other) == []
        client.execute("INSERT INTO trade VALUES (1, 1, NULL)")
        client.rollback()
        client.execute("INSERT INTO trade VALUES (2, 1, NULL)")
        with pytest.raises(errors.UndefinedTable, match="did you mean trade"), client.transaction():
            client.execute("INSERT INTO trade VALUES (3, 1, NULL)")
            client.execute("SELECT * FROM trades")
        assert (ids(client), ids(other)) == ([2], [])
        client.commit()
        assert ids(other) == [2]

        client.execute("DELETE FROM trade")
        with pytest.raises(errors.SyntaxError):
            client.execute("SELECT 'unclosed")
        with pytest.raises(errors.InFailedSqlTransaction):
            client.execute("SELECT 1")
        assert client.execute("COMMIT").statusmessage == "ROLLBACK"

        other.commit()
        other.isolation_level, other.read_only = psycopg.IsolationLevel.REPEATABLE_READ, True
        assert ids(other) == [2]
        client.execute("INSERT INTO trade VALUES (4, 1, NULL); COMMIT")
        assert ids(other) == [2]
        with pytest.raises(errors.ReadOnlySqlTransaction):
            other.execute("DELETE FROM trade")


def test_what_is_sent_together_commits_together(serve):
    with psycopg.connect(serve(), autocommit=True) as client:
        with pytest.raises(errors.InvalidTextRepresentation):
            client.execute(
                "INSERT INTO trade VALUES (1, 1, ''); INSERT INTO trade VALUES ('x', 1, '')"
            )
        with pytest.raises(errors.InvalidTextRepresentation):
            client.cursor().executemany("INSERT INTO trade VALUES (%s, 1, '')", [["2"], ["x"]])
        client.cursor().executemany("INSERT INTO trade VALUES (%s, 1, '')", [[3], [4]])
        client.execute("SET default_transaction_read_only TO on")
        with pytest.raises(errors.ReadOnlySqlTransaction):
            client.execute("DELETE FROM trade")
        assert ids(client) == [3, 4]


def test_parameters_of_the_connection_are_honoured_or_refused(serve, cli):
    cli("-e", "CREATE DATABASE sales")
    options = "-c TimeZone=Asia/Shanghai -c search_path=sales"
    with psycopg.connect(serve(), options=options, autocommit=True) as client:
        where = "SELECT from_unixtime(0), current_database()"
        first = client.execute(where).fetchone()
        assert list(map(str, first)) == ["1970-01-01 08:00:00", "sales"]
        client.execute("""SET TIME ZONE 'GMT+3'; SET search_path TO "default", public""")
        assert list(map(str, client.execute(where).fetchone())) == [
            "1969-12-31 21:00:00",
            "default",
        ]
        client.execute("RESET ALL")
        with client.transaction():
            client.execute("SET LOCAL timezone = 'UTC'")
            assert client.execute("SHOW timezone").fetchall() == [("UTC",)]
        assert client.execute(where).fetchone() == first
        # As in PostgreSQL, if the zone's two names are taken for one.
        for script, zone in [
            ("SET timezone = 'Asia/Tokyo'; ROLLBACK", "Asia/Shanghai"),
            ("SAVEPOINT a; SET timezone = 'UTC'; ROLLBACK TO a; COMMIT", "Asia/Shanghai"),
            ("SET timezone = 'Asia/Tokyo'; SET LOCAL timezone = 'UTC'; COMMIT", "Asia/Tokyo"),
            ("SET LOCAL timezone = 'UTC'; SET timezone = 'Asia/Seoul'; COMMIT", "Asia/Seoul"),
            ("RESET ALL; ROLLBACK", "Asia/Seoul"),
            ("SET timezone = 'UTC'; SET odps.sql.timezone TO 'Asia/Tokyo'; ROLLBACK", "Asia/Seoul"),
            ("SET timezone = 'UTC'; SET odps.sql.timezone=Asia/Tokyo; COMMIT", "Asia/Tokyo"),
            ("SET LOCAL timezone = 'UTC'; SET odps.sql.timezone=Asia/Seoul; COMMIT", "Asia/Seoul"),
            ("RESET ALL; COMMIT", "Asia/Shanghai"),
        ]:
            client.execute(f"BEGIN; {script}")
            assert client.execute("SHOW timezone").fetchall() == [(zone,)], script
        for sql, error in [
            ("SET client_encoding TO 'GBK'", errors.InvalidParameterValue),
            ("SET DateStyle = German", errors.InvalidParameterValue),
            ("SET search_path TO sales, `default`", errors.InvalidParameterValue),
            ("SET search_path TO nowhere", errors.InvalidCatalogName),
            ("SET work_mem = 1", errors.UndefinedObject),
            ("SET ROLE other", errors.UndefinedObject),
            ("BEGIN ISOLATION LEVEL SERIALIZABLE", errors.FeatureNotSupported),
            ("SELECT missing FROM `default`.trade", errors.UndefinedColumn),
            ("SELECT missing(1)", errors.UndefinedFunction),
            ("CREATE TABLE `default`.trade (n INT)", errors.DuplicateTable),
            ("SELECT 9223372036854775807 + 1", errors.NumericValueOutOfRange),
            (b"SELECT '\xc9\xcc'", errors.CharacterNotInRepertoire),
        ]:
            with pytest.raises(error):
                client.execute(sql)
        client.execute("SET statement_timeout TO 200")
        with pytest.raises(errors.QueryCanceled, match="statement_timeout"):
            client.execute(ENDLESS)


def test_an_amount_that_is_bound_as_text_keeps_its_digits(serve):
    with psycopg.connect(serve()) as client:
        client.execute("INSERT INTO trade VALUES (1, 1234567890123456.78, '007')")
        client.execute("UPDATE trade SET amount = amount + %s WHERE note = %s", ["0.01", "007"])
        found = client.execute("SELECT max(coalesce(amount, %s)) FROM trade", ["0"]).fetchone()
        assert found == (Decimal("1234567890123456.79"),)


def test_an_amount_that_psycopg2_writes_with_an_exponent_keeps_its_digits(serve):
    with contextlib.closing(psycopg2.connect(serve())) as client:
        cursor = client.cursor()
        amounts = [Decimal("1E+2"), Decimal("0.00000001")]
        cursor.execute("SELECT 1234567890123456.78 + %s - %s", amounts)
        assert cursor.fetchone() == (Decimal("1234567890123556.77999999"),)


def test_a_statement_in_a_variable_is_in_its_transaction(serve):
    with psycopg.connect(serve()) as client:
        client.execute("SET tamis.quoting=hive; SET hivevar:s=DELETE FROM trade")
        assert client.execute("${s}").rowcount == 2
        client.rollback()
        assert client.execute("SELECT count(*) FROM trade").fetchall() == [(2,)]


def test_a_bound_list_prunes_as_an_in_list_does(serve):
    with psycopg.connect(serve(before=["--job-log", "jobs"])) as client:
        for mark in ["%t", "%b"]:
            for column, values in [("id", [BIG, None]), ("note", ["老街", 'a,"b'])]:
                query = f"SELECT id FROM trade WHERE {column} = ANY({mark})"
                assert client.execute(query, [values]).fetchall() == [(BIG,)]
        assert client.execute("SELECT id FROM trade WHERE id = ANY(%s)", [[]]).fetchall() == []
    first = json.loads(Path("jobs").read_text().splitlines()[0])
    assert first["scans"][0]["buckets"] == {"read": 1, "total": 8}


@pytest.mark.parametrize(
    "options", ["", "(FORMAT binary)", "CSV HEADER DELIMITER ';' NULL '-' ESCAPE '\\'"]
)
def test_copy_takes_back_what_it_gave(serve, options):
    columns = "(n INT, memo STRING, amount DECIMAL(38,10), at TIMESTAMP, paid BOOLEAN, raw BINARY, rate DOUBLE)"
    moment = datetime.datetime.fromisoformat("1969-12-31 23:59:59.999999")
    rows = [
        (n, text, Decimal(-(10**27) - n), moment, n % 2 == 0, text.encode(), 0.1 * n)
        for n, text in enumerate(random_texts())
    ]
    rows.append((len(rows), *[None] * 6))
    with psycopg.connect(serve()) as client, client.cursor() as cursor:
        cursor.execute(f"CREATE TABLE a {columns}; CREATE TABLE b {columns}")
        with cursor.copy("COPY a FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
        with cursor.copy(f"COPY (SELECT * FROM a) TO STDOUT {options}") as copy:
            saved = b"".join(map(bytes, copy))
        with cursor.copy(f"COPY b FROM STDIN {options}") as copy:
            for start in range(0, len(saved), 7):
                copy.write(saved[start : start + 7])
        assert cursor.rowcount == len(rows)
        assert cursor.execute("SELECT * FROM b ORDER BY n").fetchall() == rows


@pytest.mark.parametrize(
    ("data", "error"),
    [
        ("1,a\n2\n", errors.BadCopyFileFormat),
        ("1,a\n2,b\r3,c\n", errors.BadCopyFileFormat),
        ('1,a\n2,"b\n', errors.BadCopyFileFormat),
        ("1,a\n\\.\n2,b\n", errors.BadCopyFileFormat),
        ("1,a\n2.5x,b\n", errors.InvalidTextRepresentation),
        (b"1,a\n2,\xff\n", errors.CharacterNotInRepertoire),
    ],
)
def test_a_copy_with_a_bad_row_writes_nothing(serve, data, error):
    with psycopg.connect(serve(), autocommit=True) as client:
        with (
            pytest.raises(error),
            client.cursor().copy("COPY trade (id, note) FROM STDIN CSV") as copy,
        ):
            copy.write(data)
        assert ids(client) == []


def test_a_cursor_gives_its_rows_in_parts_and_ends_with_its_transaction(serve):
    with psycopg.connect(serve()) as client:
        plain, held = client.cursor("Plain"), client.cursor("held", withhold=True)
        for cursor in (plain, held):
            cursor.execute("SELECT value FROM range(30000) WHERE value >= %s ORDER BY 1", [10])
            assert cursor.fetchmany(2) == [(10,), (11,)]
        plain.scroll(20000)
        assert plain.fetchone() == (20012,)
        client.commit()
        assert sum(value for (value,) in held) == sum(range(12, 30000))
        held.close()
        with pytest.raises(errors.InvalidCursorName):
            plain.fetchone()
        plain.close()


def test_a_rollback_to_a_savepoint_closes_the_cursors_opened_since(serve):
    with psycopg.connect(serve()) as client:
        client.execute(
            """DECLARE early CURSOR FOR SELECT 1; SAVEPOINT s;
            DECLARE late CURSOR WITH HOLD FOR SELECT 2; ROLLBACK TO s"""
        )
        assert client.execute("FETCH early").fetchall() == [(1,)]
        with pytest.raises(errors.InvalidCursorName):
            client.execute("FETCH late")


def test_pg_catalog_is_answered_by_the_same_engine(serve):
    with psycopg.connect(serve(), autocommit=True) as client:
        query = "SELECT a[1], relacl, pg_catalog.lower('A') FROM v"
        client.execute("CREATE VIEW v AS SELECT array(10, 20) AS a, 'x' AS relacl")
        assert client.execute(query).fetchall() == [(20, "x", "a")]
        assert client.execute("SELECT 7 / 2 AS pg_type -- pg_catalog").fetchall() == [(3.5,)]
        query = "SELECT 7 / 2, count(*) FROM trade, pg_catalog.pg_class WHERE relname = 'trade'"
        assert client.execute(query).fetchall() == [(3.5, 2)]
        tests = " OR ".join(f"relname = 't{n}'" for n in range(2000))
        assert client.execute(f"SELECT relname FROM pg_class WHERE {tests}").fetchall() == []
        with pytest.raises(errors.UndefinedTable, match="no pg_stat_activity"):
            client.execute("SELECT * FROM pg_catalog.pg_stat_activity")


def test_each_connection_has_its_own_settings_and_can_cancel(serve):
    url = serve(before=["--set", "tamis.page_rows=9"])
    with psycopg.connect(url, autocommit=True) as one, psycopg.connect(url) as other:
        one.execute("SET tamis.page_rows=5; CREATE TEMPORARY TABLE mine (n INT)")
        assert other.execute("SET tamis.page_rows").fetchall() == [("tamis.page_rows=9",)]
        assert other.execute("SHOW TABLES").fetchall() == [("trade",)]
        threading.Timer(0.5, one.cancel).start()
        with pytest.raises(errors.QueryCanceled):
            one.execute(ENDLESS)
        assert one.execute("SELECT count(*) FROM mine").fetchall() == [(0,)]


def test_a_prepared_query_runs_once_each_time_and_sees_each_commit(serve, cli):
    with psycopg.connect(serve(before=["--job-log", "jobs"]), autocommit=True) as client:
        for count in range(3):
            rows = client.execute("SELECT count(*) FROM trade WHERE id = %s", (7,), prepare=True)
            assert rows.fetchall() == [(count,)]
            cli("-e", "INSERT INTO trade VALUES (7, 1, 'from another process')")
        with pytest.raises(errors.UndefinedTable):
            client.execute("SELECT * FROM trades WHERE id = %s", (7,))
    jobs = [json.loads(line) for line in Path("jobs").read_text().splitlines()]
    assert [job["error"] is None for job in jobs] == [True, True, True, False]


def test_a_query_that_its_client_abandons_is_logged(serve):
    client = psycopg.connect(serve(before=["--job-log", "jobs"]))
    client.pgconn.send_query_params(b"SELECT value FROM range(1000000000)", None)
    # The first reply may come before the query has started, so it waits for a row.
    client.pgconn.set_single_row_mode()
    assert client.pgconn.get_result().ntuples == 1
    client.close()
    deadline = time.monotonic() + 30
    while not re.search(r"range.*\n", Path("jobs").read_text()) and time.monotonic() < deadline:
        time.sleep(0.05)
    job = json.loads(Path("jobs").read_text().splitlines()[-1])
    assert "range" in job["sql"] and job["rows"] < 1_000_000_000


@pytest.mark.filterwarnings("ignore:pandas only supports")
def test_pandas_reads_and_footers_stay_cached(serve):
    with psycopg.connect(serve(before=["--job-log", "jobs"])) as client:
        for _ in range(2):
            frame = pandas.read_sql(
                "SELECT id, note FROM trade WHERE id = %s", client, params=(BIG,)
            )
            assert frame.to_dict("records") == [{"id": BIG, "note": "老街"}]
        client.execute("ALTER TABLE trade CHANGE note remark STRING")
        assert client.execute("SELECT max(remark) FROM trade").fetchall() == [("老街",)]
    jobs = map(json.loads, Path("jobs").read_text().splitlines())
    first, second, _ = (job["scans"][0]["bytes"]["read"] for job in jobs if job["scans"])
    assert 0 < second < first / 2


def test_it_needs_a_password_and_has_a_limit_and_a_read_only_mode(serve, cli, monkeypatch):
    assert "TAMIS_PASSWORD" in cli("serve", status=2)
    url = serve("--read-only", "--max-connections", "2")
    with pytest.raises(psycopg.OperationalError, match="password is wrong"):
        psycopg.connect(url.replace(PASSWORD, "other"))
    with psycopg.connect(url, autocommit=True) as client, psycopg.connect(url):
        with pytest.raises(psycopg.OperationalError, match="too many connections"):
            psycopg.connect(url)
        for write in [
            "DROP TABLE trade",
            "EXPLAIN ANALYZE DELETE FROM trade",
            "COPY (SELECT 1) TO 'warehouse/x.csv'",
        ]:
            with pytest.raises(errors.ReadOnlySqlTransaction, match="read-only"):
                client.execute(write)
    monkeypatch.setenv("TAMIS_PASSWORD", PASSWORD)
    assert "--allow-plaintext" in cli("serve", "--listen", "0.0.0.0:0", status=2)


def test_tls_is_never_given_up(serve, cli, monkeypatch):
    url = serve(*self_signed())
    assert psql(f"{url}?sslmode=verify-full&sslrootcert=cert", "SELECT 1") == ["1"]
    assert "only TLS" in psql(f"{url}?sslmode=disable", "SELECT 1")[0]
    monkeypatch.setenv("TAMIS_PASSWORD", PASSWORD)
    assert "--tls-key" in cli("serve", "--tls-cert", "cert", "--tls-key", "cert", status=2)


def test_sql_reaches_no_file_outside_the_roots(serve, cli):
    for folder in ["inbox", "private"]:
        Path(folder).mkdir()
        Path(folder, "ids.csv").write_text("id\n1\n")
    Path("inbox/link").symlink_to("../private")
    cli("-e", "CREATE EXTERNAL TABLE outside (id STRING) STORED AS TEXTFILE LOCATION 'private'")
    with psycopg.connect(serve("--root", "inbox"), autocommit=True) as client:
        assert client.execute("SELECT * FROM %s", ("inbox/ids.csv",)).fetchall() == [(1,)]
        client.execute("COPY (SELECT * FROM trade) TO 'inbox/new/out.csv'")
        for sql in [
            "SELECT * FROM 'private/ids.csv'",
            "SELECT * FROM 'private/absent.csv'",
            "SELECT * FROM 'inbox/../private/ids.csv'",
            "SELECT * FROM 'inbox/link/ids.csv'",
            "SELECT * FROM 'inbox/l*/ids.csv'",
            "SELECT * FROM outside",
            "COPY trade FROM 'private/ids.csv'",
            "COPY trade (id) FROM 'inbox/ids.csv' (bad_rows => 'private/bad.csv')",
            "LOAD DATA INPATH 'private' INTO TABLE trade",
            "COPY (SELECT 1) TO 'private/out.csv'",
            "INSERT OVERWRITE DIRECTORY 'inbox/link/out' SELECT 1",
            "CREATE EXTERNAL TABLE e (id STRING) LOCATION 'private'",
            "BACKUP TO 'private/copy'",
        ]:
            with pytest.raises(errors.InsufficientPrivilege, match="outside the roots"):
                client.execute(sql)
    assert os.listdir("private") == ["ids.csv"]
