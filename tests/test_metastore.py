"""A real Hive metastore as a catalog. Spark writes its tables, and gives the expected rows."""

import contextlib
import copy
import itertools
import re
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import pytest
from conftest import psql
from hive_metastore import ThriftHiveMetastore
from lake_fixtures import House, in_order
from thrift.protocol.TBinaryProtocol import TBinaryProtocol
from thrift.transport import TSocket, TTransport

ROWS = "SELECT concat('k', id), cast(id AS DECIMAL(18,2)), concat('d', id % 2) FROM range({}, {})"
COLUMNS = "id STRING, amount DECIMAL(18,2)"
BUCKETS = "CLUSTERED BY (id) SORTED BY (id) INTO 8 BUCKETS"
TABLES = {
    "hive": f"CREATE TABLE t ({COLUMNS}) PARTITIONED BY (dt STRING) {BUCKETS} STORED AS PARQUET",
    "spark": f"CREATE TABLE t ({COLUMNS}, dt STRING) USING parquet PARTITIONED BY (dt) {BUCKETS}",
    "orc": f"CREATE TABLE t ({COLUMNS}, dt STRING) USING orc PARTITIONED BY (dt) {BUCKETS}",
    "text": f"CREATE TABLE t ({COLUMNS}) PARTITIONED BY (dt STRING) {BUCKETS} STORED AS TEXTFILE",
}
LOOKUP = (
    "SELECT t.* FROM (SELECT concat('k', 7) AS id UNION ALL SELECT 'k1500') w JOIN t ON w.id = t.id"
)
EVERY_TYPE = """
    SELECT id % 2 = 0 AS a, cast(id AS TINYINT) AS b, cast(id AS SMALLINT) AS c, cast(id AS INT) AS d,
      id * 1000000007 AS e, cast(id / 4 AS FLOAT) AS f, id / 7 AS g, cast(id / 3 AS DECIMAL(9,2)) AS h,
      cast(id * 1.000001 AS DECIMAL(38,10)) AS i, if(id = 3, NULL, concat('老', id)) AS MixedCase,
      cast(concat('b', id) AS BINARY) AS k, date_add(DATE '1969-12-29', cast(id AS INT)) AS l,
      timestamp_micros(id * 86400123456) AS m, array(id, NULL) AS n, map('x', id) AS o,
      named_struct('Inner', id, 'list', array(named_struct('deep', 'z'))) AS p, cast(id AS VARCHAR(5)) AS q
    FROM range(6)"""


@contextlib.contextmanager
def thrift_client(url):
    transport = TTransport.TBufferedTransport(TSocket.TSocket("127.0.0.1", int(url.split(":")[-1])))
    transport.open()
    with contextlib.closing(transport):
        yield ThriftHiveMetastore.Client(TBinaryProtocol(transport))


def directory(lake, table="t"):
    described = lake.spark.sql(f"DESCRIBE FORMATTED {table}")
    return Path(next(row[1] for row in described if row[0] == "Location").removeprefix("file:"))


@pytest.mark.parametrize(
    "clause", ["STORED AS PARQUET", "STORED AS ORC", "STORED AS AVRO", "USING parquet", "USING orc"]
)
def test_every_type_is_read_as_spark_reads_it(lake, clause):
    # Hive 2's Avro has no small integers, and keeps only milliseconds.
    source = re.sub("(TINY|SMALL)INT", "INT", EVERY_TYPE).replace("123456", "123000")
    lake.spark.sql(f"CREATE TABLE t {clause} AS {source if 'AVRO' in clause else EVERY_TYPE}")
    lake.agree("SELECT * FROM t")


@pytest.mark.parametrize("kind", TABLES)
def test_buckets_are_verified_by_the_first_join_and_then_skipped(lake, house, kind):
    lake.spark.sql(f"{TABLES[kind]}; INSERT INTO t {ROWS.format(0, 1000)}")
    lake.agree(LOOKUP)
    assert house.files_read("t") == house.scan("t")["files"]["total"] >= 8
    lake.agree(LOOKUP)
    assert 1 <= house.files_read("t") <= 4

    lake.spark.sql(f"INSERT INTO t {ROWS.format(1000, 2000)}")
    lake.agree(LOOKUP, count=2)
    lake.agree(LOOKUP, count=2)
    assert 2 <= house.files_read("t") <= 8 < house.scan("t")["files"]["total"]
    lake.agree("SELECT dt, count(*), sum(amount) FROM t GROUP BY dt")
    lake.agree("SELECT count(*) FROM t")


def test_a_file_in_the_wrong_bucket_loses_no_row(lake, house):
    lake.spark.sql(f"{TABLES['spark']}; INSERT INTO t {ROWS.format(0, 1000)}")
    every_key = "SELECT count(*) FROM t a JOIN t b ON a.id = b.id"
    assert lake.rows(every_key) == [(1000,)]
    first, *others = sorted((directory(lake) / "dt=d1").glob("*.parquet"))
    for number, other in enumerate(others, 1):
        shutil.copy(other, first.with_name(first.name.replace("part-00000", f"part-{number:05}")))
    copied = lake.rows("SELECT count(*) - 1000 FROM t")[0][0]
    assert copied > 0 and lake.rows(every_key) == [(1000 + 3 * copied,)]
    assert "do not fit their declared buckets" in " ".join(house.job["warnings"])
    for key in ("k1", "k3", "k5", "k7"):
        assert lake.rows(f"SELECT id FROM t WHERE id = '{key}'") == lake.rows(
            f"SELECT id FROM t WHERE concat(id, '') = '{key}'"
        )


def test_each_partition_has_its_own_format_location_and_buckets(lake, house, metastore, tmp_path):
    lake.spark.sql(f"""
        {TABLES["hive"]}; INSERT INTO t {ROWS.format(0, 100)};
        CREATE TABLE as_orc ({COLUMNS}) CLUSTERED BY (id) INTO 3 BUCKETS STORED AS ORC LOCATION '{tmp_path}/a b';
        INSERT INTO as_orc SELECT concat('k', id), 5 FROM range(100);
        CREATE TABLE as_text (id STRING) ROW FORMAT DELIMITED FIELDS TERMINATED BY ',';
        INSERT INTO as_text VALUES ('k7')""")
    with thrift_client(metastore) as client:
        model = client.get_partition(lake.name, "t", ["d0"])
        for name, value in [("as_orc", "x/y=z"), ("as_text", "__HIVE_DEFAULT_PARTITION__")]:
            partition = copy.deepcopy(model)
            partition.values, partition.sd = (
                [value],
                client.get_table_objects_by_name(lake.name, [name])[0].sd,
            )
            client.add_partition(partition)
    expected = [("k7", Decimal(5), "x/y=z"), ("k7", Decimal(7), "d1"), ("k7", None, None)]
    assert lake.rows(LOOKUP) == lake.rows(LOOKUP) == expected
    assert house.files_read("t") < house.scan("t")["files"]["total"]
    assert lake.rows("SELECT count(*) FROM t WHERE dt IS NULL") == [(1,)]


def test_a_query_on_one_of_ten_thousand_partitions_makes_few_calls(
    lake, house, metastore, lake_home
):
    lake.spark.sql(f"{TABLES['hive']}; INSERT INTO t {ROWS.format(0, 10)}")
    with thrift_client(metastore) as client:
        model = client.get_partition(lake.name, "t", ["d0"])
        for start in range(2, 10_000, 500):
            partitions = [copy.copy(model) for _ in range(start, min(start + 500, 10_000))]
            for number, partition in enumerate(partitions, start):
                partition.values = [f"d{number}"]
            client.add_partitions(partitions)
    calls = lake_home / "metastore" / "calls.txt"
    for query in ["t WHERE dt = 'd1'", "t JOIN (SELECT concat('d', 1) AS dt) w USING (dt)"]:
        calls.write_text("")
        assert house.rows(f"SELECT count(*) FROM lake.{lake.name}.{query}") == [(5,)]
        made = [name for name in calls.read_text().split() if "_" in name]
        assert "get_partitions_by_names" in made and len(made) <= 10, made
        assert house.scan("t")["partitions"] == {"read": 1, "total": 10_000}


def test_views_names_and_joins_with_our_own_tables(lake, house):
    lake.spark.sql(f"""
        {TABLES["spark"]}; INSERT INTO t {ROWS.format(0, 100)};
        CREATE VIEW large (who, due) AS SELECT id, amount FROM t WHERE amount > 90;
        CREATE VIEW larger AS SELECT * FROM large WHERE due > 95""")
    lake.agree("SELECT * FROM larger", count=4)
    lake.agree("SELECT max_pt('t')", in_spark="SELECT max(dt) FROM t")
    assert lake.rows("SHOW TABLES") == [("large",), ("larger",), ("t",)]
    assert lake.rows("SHOW PARTITIONS t") == [("dt=d0",), ("dt=d1",)]
    assert (lake.name,) in house.rows("SHOW DATABASES IN lake")
    assert "did you mean large" in lake.refusal("SELECT * FROM larg")

    house.run("CREATE TABLE t AS SELECT 'k97' AS id")
    joined = f"SELECT due FROM t JOIN lake.{lake.name}.larger ON id = who"
    assert (
        house.rows(joined)
        == lake.rows("SELECT due FROM tamis.default.t JOIN larger ON id = who")
        == [(97,)]
    )
    house.run("DROP CATALOG lake")
    assert "catalog lake does not exist" in house.refusal(joined)


@pytest.mark.parametrize("kind", TABLES)
def test_spark_reads_what_tamis_writes(lake, kind):
    lake.spark.sql(
        f"{TABLES[kind]}; INSERT INTO t {ROWS.format(0, 100)}; ANALYZE TABLE t COMPUTE STATISTICS"
    )
    lake.run("""
        INSERT INTO t VALUES ('k7', 0.5, 'd1'), ('k7', 1.5, 'a:b/c'), ('k1500', 2.5, NULL);
        INSERT OVERWRITE TABLE t PARTITION (dt = 'd0') SELECT id, amount + 1 FROM t WHERE dt = 'd0' AND amount < 3""")
    # Spark shows a NULL by its directory's name, in a table that it reads with Hive's classes.
    every_row = "SELECT id, amount, nullif(dt, '__HIVE_DEFAULT_PARTITION__') AS dt FROM t"
    totals = f"REFRESH TABLE t; SELECT dt, count(*), sum(amount) FROM ({every_row}) GROUP BY dt"
    assert set(lake.spark.sql(totals)) == {
        ("d0", 2, 4),
        ("d1", 51, 2500.5),
        ("a:b/c", 1, 1.5),
        (None, 1, 2.5),
    }
    lake.agree("SELECT * FROM t", in_spark=every_row)
    lake.agree("SELECT * FROM t WHERE id = 'k7'", count=3)
    lake.spark.sql("INSERT OVERWRITE TABLE t PARTITION (dt = 'd1') VALUES ('k7', 9)")
    lake.run("INSERT INTO t VALUES ('k8', 8, 'd1')")
    lake.agree("SELECT * FROM t", count=6, in_spark=f"REFRESH TABLE t; {every_row}")


@pytest.mark.parametrize("include", ["", "INCLUDE (*)"])
def test_an_index_changes_nothing_of_theirs_and_misses_no_new_file(lake, house, include):
    lake.spark.sql(f"CREATE TABLE t ({COLUMNS}, dt STRING) USING parquet PARTITIONED BY (dt)")
    for start in range(0, 400, 100):
        lake.spark.sql(f"INSERT INTO t {ROWS.format(start, start + 100)}")
    before = sorted(directory(lake).rglob("*"))
    lake.run(f"CREATE INDEX by_id ON t (id) {include}")
    assert sorted(directory(lake).rglob("*")) == before

    def look_up(count):
        lake.agree(f"SET odps.optimizer.force.dynamic.filter=true; {LOOKUP}", count, LOOKUP)
        (index,) = house.scan("t")["indexes"]
        assert index["applied"] and index["gave_rows"] == bool(include)
        return house.files_read("t")

    indexed = 0 if include else 1
    assert look_up(1) == indexed
    lake.spark.sql("INSERT INTO t VALUES ('k1500', 1, 'd2'), ('k7', 2, 'd1'), ('k2', 3, 'd0')")
    assert look_up(3) == indexed + 3
    lake.run("ALTER INDEX by_id ON t REBUILD")
    assert look_up(3) == 3 * indexed
    lake.spark.sql(
        "INSERT OVERWRITE t PARTITION (dt = 'd1') VALUES ('k7', 4); ALTER TABLE t DROP PARTITION (dt = 'd2')"
    )
    assert look_up(1) == 1
    lake.spark.sql(
        "DROP TABLE t; CREATE TABLE t (amount STRING, id STRING) USING orc; INSERT INTO t VALUES ('new', 'k7')"
    )
    lake.agree(f"SET odps.optimizer.force.dynamic.filter=true; {LOOKUP}", 1, LOOKUP)


def test_what_is_not_supported_is_refused_by_name(lake, metastore):
    lake.spark.sql("""
        CREATE TABLE acid (id INT) CLUSTERED BY (id) INTO 2 BUCKETS STORED AS ORC TBLPROPERTIES ('transactional' = 'true');
        CREATE TABLE rc (id INT) STORED AS RCFILE; CREATE TABLE csv (id INT) USING csv;
        CREATE TABLE t (id INT) USING parquet; INSERT INTO t VALUES (1)""")
    for table, cause in [("acid", "transactional"), ("rc", "Columnar"), ("csv", "USING csv")]:
        for statement in [f"SELECT * FROM {table}", f"INSERT INTO {table} VALUES (1)"]:
            assert cause in lake.refusal(statement) and table in lake.refusal(statement)
    for statement in [
        "DELETE FROM t", "UPDATE t SET id = 2", "DROP TABLE t", "TRUNCATE TABLE t", "CREATE TABLE u (id INT)",
        "ALTER TABLE t ADD COLUMNS (n INT)", "BEGIN; INSERT INTO t VALUES (2)", "SELECT * FROM t VERSION AS OF 1",
    ]:  # fmt: skip
        assert "lake" in lake.refusal(statement)
    lake.agree("SELECT * FROM t", count=1)
    shutil.rmtree(directory(lake))
    assert "does not exist" in lake.refusal("SELECT * FROM t")
    with thrift_client(metastore) as client:
        (table,) = client.get_table_objects_by_name(lake.name, ["t"])
        table.tableName, table.tableType = "totals", "MATERIALIZED_VIEW"
        client.create_table(table)
    assert "materialized view" in lake.refusal("INSERT INTO totals VALUES (1)")


@pytest.mark.parametrize(("kind", "scheme"), [("hive", "thrift"), ("iceberg", "http")])
def test_a_catalog_that_is_down_or_silent_is_named(house, kind, scheme):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        uri = f"{scheme}://127.0.0.1:{server.getsockname()[1]}"
        house.run(f"CREATE CATALOG far USING {kind} OPTIONS (uri '{uri}', timeout '1')")
        message = house.refusal("SELECT * FROM far.sales.t")
        assert "catalog far" in message and "cannot be reached" in message
        server.listen()
        message = house.refusal("SELECT * FROM far.sales.t")
        assert "catalog far" in message and "did not answer in 1 s" in message


def test_a_second_server_is_tried_and_no_secret_is_stored(house, metastore):
    with socket.socket() as down:
        down.bind(("127.0.0.1", 0))
        uris = f"thrift://127.0.0.1:{down.getsockname()[1]},{metastore}"
        assert ("default",) in house.rows(
            f"CREATE CATALOG lake USING hive OPTIONS (uri '{uris}'); SHOW DATABASES IN lake"
        )
    for options in [
        "uri 'http://ana:s3cret@127.0.0.1:1'",
        "uri 'http://127.0.0.1:1', token 's3cret'",
    ]:
        assert "s3cret" not in house.refusal(
            f"CREATE CATALOG ice USING iceberg OPTIONS ({options})"
        )
    assert "s3cret" not in house.log.read_text()


def test_a_partition_takes_the_serde_properties_that_it_lacks_from_its_table(lake):
    lake.spark.sql("""
        CREATE TABLE t (s STRING) PARTITIONED BY (dt STRING) STORED AS TEXTFILE; INSERT INTO t VALUES ('none', 'old');
        ALTER TABLE t SET SERDEPROPERTIES ('serialization.null.format' = 'none')""")
    lake.agree("SELECT dt FROM t WHERE s IS NULL")


def test_a_new_partition_never_takes_over_files_unseen(lake, tmp_path):
    lake.spark.sql(f"""
        CREATE EXTERNAL TABLE t (n INT) PARTITIONED BY (dt STRING) STORED AS PARQUET LOCATION '{tmp_path}/t';
        ALTER TABLE t ADD PARTITION (dt = 'old') LOCATION '{tmp_path}/t/dt=new'; INSERT INTO t VALUES (1, 'old')""")
    for verb in ("INTO", "OVERWRITE"):
        assert "where the partition dt=old is" in lake.refusal(f"INSERT {verb} t VALUES (2, 'new')")
    lake.run("INSERT INTO t VALUES (3, 'lost')")
    lake.spark.sql("ALTER TABLE t DROP PARTITION (dt = 'lost')")
    assert "is no partition in the metastore" in lake.refusal("INSERT INTO t VALUES (3, 'lost')")
    lake.run("INSERT OVERWRITE t VALUES (4, 'lost')")
    assert lake.rows("SELECT * FROM t") == [(1, "old"), (4, "lost")]


def test_a_partition_is_registered_only_with_all_its_rows(lake, house):
    lake.spark.sql(TABLES["hive"])
    outcomes = set()
    for step in itertools.count():
        house.environment["FAILPOINTS"] = f"step={step}*off->return(full)"
        insert = f"INSERT INTO t SELECT value, value, 'd{step}' FROM range(40)"
        done = house.attempt(f"USE lake.{lake.name}; {insert}")
        del house.environment["FAILPOINTS"]
        said = done.stderr.decode()
        if "fail point" not in said:
            break
        ((rows,),) = lake.spark.sql(f"REFRESH TABLE t; SELECT count(*) FROM t WHERE dt = 'd{step}'")
        assert rows == (0 if done.returncode else 40), said
        outcomes.add((done.returncode, "do not insert them again" in said))
        if "do not insert them again" in said:
            house.run(f"CREATE TABLE next{step} (n INT)")
            lake.spark.sql("MSCK REPAIR TABLE t")
            lake.agree(f"SELECT * FROM t WHERE dt = 'd{step}'", count=40)
    assert outcomes == {(1, False), (1, True)}


def test_a_streams_table_is_refused_and_a_half_copied_file_skipped(lake):
    lake.spark.sql("CREATE TABLE t USING parquet AS SELECT 1 AS n")
    (directory(lake) / "next.parquet._COPYING_").write_text("PAR1")
    lake.agree("SELECT * FROM t")
    (directory(lake) / "_spark_metadata").mkdir()
    assert "_spark_metadata" in lake.refusal("SELECT * FROM t")


def test_a_catalog_opens_nothing_of_the_warehouse_to_a_user(
    lake, metastore, serve, trades, lake_home
):
    lake.spark.sql(f"""
        CREATE TABLE t USING parquet AS SELECT 1L AS id; CREATE VIEW v AS SELECT id FROM t;
        CREATE TABLE stolen (id BIGINT) USING parquet LOCATION '{Path("warehouse/trade").absolute()}'""")
    database = f"lake.{lake.name}"
    script = f"""
        CREATE USER ana PASSWORD 'a'; CREATE USER bo PASSWORD 'b'; GRANT SELECT ON DATABASE {database} TO ana;
        CREATE VIEW ours AS SELECT * FROM {database}.v; GRANT SELECT ON ours TO bo"""
    trades("-e", script)
    served = serve("--root", str(lake_home))
    ana, bo = served.of("ana", "a"), served.of("bo", "b")
    assert psql(ana, f"SELECT * FROM {database}.v") == psql(bo, "SELECT * FROM ours") == ["1"]
    assert "permission denied" in psql(bo, f"SELECT * FROM {database}.v")[0]
    assert "permission denied" in psql(ana, f"INSERT INTO {database}.t VALUES (2)")[0]
    assert "belongs to the warehouse" in psql(ana, f"SELECT * FROM {database}.stolen")[0]
    for source in ["tamis.default.trade", f"'{directory(lake)}/*.parquet'"]:
        with thrift_client(metastore) as client:
            (view,) = client.get_table_objects_by_name(lake.name, ["v"])
            view.viewExpandedText = f"SELECT id FROM {source}"
            client.alter_table(lake.name, "v", view)
        assert "may read only the tables of that catalog" in psql(bo, "SELECT * FROM ours")[0]


def test_a_view_of_sparks_gives_what_spark_does_or_is_refused(lake):
    lake.spark.sql("""
        CREATE TABLE t (n INT, fee DECIMAL(10,2), at TIMESTAMP) USING parquet;
        CREATE VIEW rounded AS SELECT n, fee FROM t; CREATE VIEW most AS SELECT greatest(n, NULL) AS n FROM t;
        CREATE VIEW whole AS SELECT cast(fee AS DECIMAL) AS fee FROM t;
        SET spark.sql.session.timeZone=Asia/Shanghai; CREATE VIEW days AS SELECT to_date(at) AS day FROM t;
        SET spark.sql.session.timeZone=UTC; DROP TABLE t;
        CREATE TABLE t USING parquet AS SELECT 1 AS n, 1.2355 AS fee, TIMESTAMP '2024-01-01 20:00:00' AS at""")
    # Spark 3 refuses this, and Spark 4 rounds.
    assert lake.rows("SELECT * FROM rounded") == [(1, Decimal("1.24"))]
    assert "calls greatest" in lake.refusal("SELECT * FROM most")
    assert "no precision" in lake.refusal("SELECT * FROM whole")
    remedy = "SET spark.sql.session.timeZone=Asia/Shanghai"
    assert remedy in lake.refusal("SELECT * FROM days")
    lake.agree(f"{remedy}; SELECT * FROM days", in_spark="SELECT * FROM days")


def test_the_functions_that_a_view_of_sparks_may_call_give_what_they_do_there(lake):
    calls = """abs(n); array_contains(array(n, 2), 2); bround(d, 1); round(d, 1); round(f); ceil(f); floor(d); coalesce(s, 'x');
        concat(s, n); concat_ws('-', s, NULL, 'b'); crc32(s); date_add(day, n); date_sub(day, n); datediff(day, '2024-01-01');
        date_format(day, 'yyyy/MM/dd'); dayofweek(day); weekofyear(day); quarter(day); to_date(s); instr(s, 'b');
        locate('b', s); left(s, n); right(s, n); length(s); ln(n); sqrt(n + 3); pow(n, 2); lpad(s, 5, 'xy'); rpad(s, 2, 'x');
        md5(s); sha2(s, 256); mod(n, 2); pmod(n, 2); nullif(n, 0); nvl2(s, 1, 2); regexp_extract(s, '(a)(b)?', 1);
        regexp_replace(s, 'b+', '$0'); repeat(s, n); replace(s, 'b', ''); reverse(s); sign(f); split(s, 'b'); substr(s, n);
        substr(s, n, 2); trim(s); upper(s); get_json_object('{"a":[1]}', '$.a[0]'); from_unixtime(n); int(f); string(d)"""
    items = ", ".join(f"{call} AS c{number}" for number, call in enumerate(calls.split(";")))
    source = "VALUES (-3, 2.25, -2.5D, ' abb', DATE '2024-02-29'), (0, -0.35, 0.5D, '', DATE '2023-01-01'), (2, NULL, NULL, NULL, NULL)"
    lake.spark.sql(f"CREATE TABLE t USING parquet AS SELECT * FROM {source} v (n, d, f, s, day)")
    lake.spark.sql(f"CREATE VIEW v AS SELECT {items} FROM t")
    theirs, ours = (
        zip(*in_order(rows))
        for rows in (lake.spark.sql("SELECT * FROM v"), lake.rows("SELECT * FROM v"))
    )
    assert [each for each in zip(calls.split(";"), theirs, ours) if each[1] != each[2]] == []


def test_a_view_of_sparks_fails_on_a_value_that_spark_converts_otherwise(lake, house):
    lake.spark.sql("""
        CREATE TABLE t (n INT, big BIGINT, day DATE, f FLOAT, s STRING, dt STRING) USING parquet PARTITIONED BY (dt);
        CREATE TABLE plain USING parquet AS SELECT 1 AS n, 5L AS big, DATE '2024-01-01' AS day, '1' AS s, '2024-01-01' AS moment;
        INSERT INTO t VALUES (1, 1, DATE '2024-01-01', 1.1, '1', '20240101'), (1, 1, NULL, NULL, '2', '20240102')""")
    # Each value is one for which Spark 3.5 and Tamis's own SQL give different rows.
    cases = [
        ("SELECT n FROM {} WHERE s = n", "s", "'1.5'"),
        ("SELECT n FROM {} WHERE s NOT IN (7, 8)", "s", "'abc'"),
        ("SELECT get_json_object(concat('[', s, ']'), '$[0]') AS n FROM {}", "s", "'10.50'"),
        ("SELECT to_date(moment) AS n FROM {}", "moment", "'2024-01-01T23:00:00-08:00'"),
        (
            "SELECT n FROM {} WHERE moment IN (SELECT day FROM {})",
            "moment",
            "'2024-01-01 00:00:00'",
        ),
        ("SELECT n FROM {} WHERE n IN (SELECT s FROM {})", "s", "'01'"),
        ("SELECT a.n FROM {} a JOIN (SELECT s AS n FROM {}) b USING (n)", "s", "'1.5'"),
        ("SELECT (SELECT max(cast(s AS INT)) FROM {}) AS n", "s", "'1e2'"),
        ("SELECT s + 1 AS n FROM {}", "s", "'1d'"),
        ("SELECT cast(big AS INT) AS n FROM {}", "big", "4294967297"),
        ("SELECT year(moment) AS n FROM {}", "moment", "'2024-01'"),
        ("SELECT cast(moment AS DATE) AS n FROM {}", "moment", "'2024/01/01'"),
        (
            "SELECT a.n FROM {} a JOIN (SELECT moment AS day FROM {}) b USING (day)",
            "moment",
            "'2024-01-01 10:00:00'",
        ),
    ]
    for query, column, value in cases:
        columns = [value if name == column else name for name in ("n", "big", "day", "s", "moment")]
        odd = f"(SELECT * FROM plain UNION ALL SELECT {', '.join(columns)} FROM plain)"
        lake.spark.sql(f"""
            CREATE OR REPLACE VIEW clean AS {query.replace("{}", "plain")}; DROP TABLE IF EXISTS odd;
            CREATE TABLE odd USING parquet AS {odd}; CREATE OR REPLACE VIEW v AS {query.replace("{}", "odd")}""")
        lake.agree("SELECT * FROM clean")
        assert value.strip("'") in lake.refusal("SELECT * FROM v"), query
    for condition, cause in {
        "n = '1.5'": "'1.5'",
        "f = '1.1'": "FLOAT",
        "s + INTERVAL 1 DAY = s": "interval",
        "extract(SECOND FROM day) = 0": "fraction",
        "s IN (1.0, 2.0)": "as text",
        "to_date(dt, 'yyyyMM') = day": "pattern",
        "regexp_replace(dt, '(2)', '\\\\1') = dt": "backslash",
        "cast(day - day AS STRING) = '0'": "interval",
        "cast(dt AS VARCHAR(4)) = '2024'": "varchar",
    }.items():
        lake.spark.sql(f"CREATE OR REPLACE VIEW v AS SELECT n FROM t WHERE {condition}")
        assert cause in lake.refusal("SELECT * FROM v")
    items = """day = '2024-01-01 10:00:00'; day BETWEEN '2024-01-01 01:00:00' AND '2024-01-31 23:59:59'; f = 1.1; f > 1.1; f * 1.5;
        round(f, 1); concat('0', s) = 1; string(to_date(dt, 'yyyyMMdd')); named_struct('d1', n); day IN ('2024-01-01');
        concat(day, ' 10:00:00') <= day; concat(day, ' 10:00:00') > TIMESTAMP '2024-01-01'; s IN (1, 3);
        cast(get_json_object('{"a": 10.50}', '$.a') AS DOUBLE); cast(get_json_object(concat('[', s, '.50]'), '$[0]') AS DECIMAL(9,2))"""
    for item in items.split(";"):
        lake.spark.sql(f"CREATE OR REPLACE VIEW v AS SELECT {item} AS x FROM t")
        assert lake.rows("SELECT * FROM v") == in_order(lake.spark.sql("SELECT * FROM v")), item
    joins = "t a, t b RIGHT JOIN (VALUES (1), (2)) c (n) ON b.n = c.n"
    lake.spark.sql(f"CREATE OR REPLACE VIEW v AS SELECT a.s, c.n FROM {joins}")
    lake.agree("SELECT * FROM v", count=5)
    for condition in ["dt = '20240101'", "dt = 20240101", "dt IN ('20240101') AND n = '1'"]:
        lake.spark.sql(f"CREATE OR REPLACE VIEW v AS SELECT n FROM t WHERE {condition}")
        lake.agree("SELECT * FROM v", count=1)
        assert house.scan("t")["partitions"]["read"] == 1


def test_a_write_that_spark_would_misread_is_refused(lake):
    lake.spark.sql("""
        CREATE TABLE times (k TIMESTAMP) USING parquet CLUSTERED BY (k) INTO 4 BUCKETS;
        CREATE TABLE codes (k CHAR(4)) USING parquet CLUSTERED BY (k) INTO 4 BUCKETS;
        CREATE TABLE padded (n INT) PARTITIONED BY (k CHAR(4)) STORED AS PARQUET""")
    insert = "INSERT INTO times SELECT cast(value * 3600 AS TIMESTAMP) FROM range(8)"
    assert "in UTC" in lake.refusal(f"SET spark.sql.session.timeZone=Asia/Shanghai; {insert}")
    lake.run(insert)
    for hour in range(8):
        assert lake.spark.sql(f"SELECT count(*) FROM times WHERE k = timestamp({hour * 3600})") == [
            (1,)
        ]
    assert "padding" in lake.refusal("INSERT INTO codes VALUES ('a')")
    assert "CHAR" in lake.refusal("INSERT INTO padded VALUES (1, 'a')")


def test_text_is_read_by_the_tables_columns_and_a_pattern_is_refused(lake, tmp_path):
    (tmp_path / "a.parquet").touch()
    lake.spark.sql(f"""
        CREATE TABLE t (n INT) PARTITIONED BY (dt STRING) STORED AS TEXTFILE; INSERT INTO t VALUES (1, 'a');
        ALTER TABLE t ADD COLUMNS (s STRING); INSERT INTO t VALUES (2, 'two', 'a');
        CREATE TABLE globbed (n INT) USING parquet OPTIONS (path '{tmp_path}/*.parquet')""")
    lake.run("INSERT INTO t VALUES (3, 'three', 'a')")
    lake.agree("SELECT * FROM t", count=3)
    assert "pattern" in lake.refusal("SELECT * FROM globbed")


def test_several_warehouses_append_side_by_side(lake, metastore, tmp_path):
    lake.spark.sql("CREATE TABLE t (n INT) STORED AS PARQUET")

    def append(number):
        (tmp_path / str(number)).mkdir()
        attach = f"CREATE CATALOG lake USING hive OPTIONS (uri '{metastore}');"
        House(tmp_path / str(number)).run(
            attach + f"INSERT INTO lake.{lake.name}.t VALUES ({number});" * 3
        )

    with ThreadPoolExecutor() as pool:
        list(pool.map(append, range(4)))
    lake.agree("SELECT * FROM t", count=12)
