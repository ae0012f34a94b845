"""Iceberg tables that its own library wrote, in Spark or PyIceberg, and ours as those read them."""

import json
import threading
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from lake_fixtures import in_order, rows_of
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.table import StaticTable
from pyiceberg.transforms import BucketTransform
from pyiceberg.typedef import Record

from checks.lake import servers

FORCED = "SET odps.optimizer.force.dynamic.filter=true;"
ROWS = "SELECT concat('k', id) AS id, cast(id AS DECIMAL(18,2)) AS amount, concat('d', id % 2) AS dt FROM range({}, {})"
MERGE_ON_READ = ", ".join(
    f"'write.{kind}.mode' = 'merge-on-read'" for kind in ("delete", "update", "merge")
)
LOOKUP = "SELECT t.* FROM (SELECT 'k7' AS id UNION ALL SELECT 'k8' UNION ALL SELECT 'k1500') w JOIN t ON w.id = t.id"
EVERY_TYPE = """
    SELECT id % 2 = 0 AS a, cast(id - 3 AS INT) AS n, (id - 3) * 1000000007 AS big, cast(id / 4 AS FLOAT) AS f,
      id / 7 AS g, cast((id - 3) / 3 AS DECIMAL(9,2)) AS small, cast(id * -1.000001 AS DECIMAL(38,10)) AS wide,
      if(id = 3, NULL, concat(id % 13, '老😀', id)) AS Text, cast(concat(id, 'b') AS BINARY) AS bytes,
      date_add(DATE '1969-10-29', cast(id * 37 AS INT)) AS day, timestamp_micros((id - 3) * 4086400123456) AS instant,
      cast(timestamp_micros((id - 3) * 4086400123456 - 1) AS TIMESTAMP_NTZ) AS clock
    FROM range(24)"""
NESTED = """array(id, NULL) AS list, map('x', named_struct('v', id)) AS lookup,
    named_struct('Inner', id, 'list', array(named_struct('deep', 'z'))) AS record"""


@pytest.fixture
def ice(lake):
    """Spark makes Iceberg tables in the metastore."""
    lake.spark.sql(f"USE hive.{lake.name}")
    return lake


@pytest.mark.parametrize(
    ("version", "format"), [(1, "parquet"), (2, "orc"), (2, "avro"), (3, "parquet")]
)
def test_every_type_is_read_as_spark_reads_it(ice, version, format):
    properties = f"'format-version' = '{version}', 'write.format.default' = '{format}'"
    ice.spark.sql(
        f"CREATE TABLE t TBLPROPERTIES ({properties}) AS {EVERY_TYPE.replace('FROM', f', {NESTED} FROM')}"
    )
    ice.agree("SELECT * FROM t")
    ice.agree("SELECT record.inner, text FROM t WHERE n > 7")


TRANSFORMS = {
    "n": ["n", "bucket(8, n)", "truncate(4, n)"],
    "big": ["bucket(8, big)", "truncate(2000000000, big)"],
    "small": ["small", "bucket(8, small)", "truncate(100, small)"],
    "wide": ["bucket(8, wide)"],
    "Text": ["Text", "bucket(8, Text)", "truncate(2, Text)"],
    "bytes": ["bucket(8, bytes)"],
    "day": ["day", "bucket(8, day)", "years(day)", "months(day)"],
    "instant": [
        "instant",
        "bucket(8, instant)",
        "years(instant)",
        "days(instant)",
        "hours(instant)",
    ],
    "clock": ["bucket(8, clock)", "months(clock)"],
}


@pytest.mark.parametrize("column", TRANSFORMS)
def test_a_joins_keys_prune_through_every_transform(ice, house, column):
    for transform in TRANSFORMS[column]:
        # With no bounds in the manifests, only the transform can prune.
        ice.spark.sql(f"""
            DROP TABLE IF EXISTS t; CREATE TABLE t PARTITIONED BY ({transform})
            TBLPROPERTIES ('write.metadata.metrics.default' = 'none') AS {EVERY_TYPE}""")
        ice.agree("SELECT * FROM t")
        house.run(
            f"CREATE OR REPLACE TABLE own AS SELECT n AS number, {column} AS key FROM lake.{ice.name}.t"
        )
        for number in (-3, -1, 1, 20):
            joined = f"SELECT t.* FROM tamis.default.own JOIN t ON key = {column} WHERE number = {number}"
            ice.agree(f"{FORCED} {joined}", 1, f"SELECT * FROM t WHERE n = {number}")
            # Old writers put a time before 1970 one unit too late, so that unit is read too.
            most = 2 if transform.split("(")[0] in ("years", "months", "days", "hours") else 1
            # The partition of NULL has no bounds.
            most += column == "Text" and "bucket" not in transform
            assert 1 <= house.files_read("t") <= most < house.scan("t")["files"]["total"], transform


def test_bounds_in_manifests_prune_for_thousands_of_keys(ice, house):
    ice.spark.sql("CREATE TABLE t (id BIGINT)")
    for start in range(0, 40_000, 10_000):
        ice.spark.sql(f"INSERT INTO t SELECT id FROM range({start}, {start + 10_000})")
    keys = "SELECT value AS id FROM range(0, 3000) UNION ALL SELECT value FROM range(39000, 42000)"
    assert ice.rows(f"{FORCED} SELECT count(*) FROM ({keys}) w JOIN t USING (id)") == [(4000,)]
    assert house.files_read("t") == 2


@pytest.mark.parametrize(
    ("version", "format"), [(2, "parquet"), (2, "orc"), (2, "avro"), (3, "parquet")]
)
def test_deleted_rows_are_gone_from_every_kind_of_scan(ice, version, format):
    ice.spark.sql(f"""
        CREATE TABLE t PARTITIONED BY (dt, bucket(4, id)) TBLPROPERTIES ('format-version' = '{version}',
          'write.format.default' = '{format}', {MERGE_ON_READ}, 'write.parquet.row-group-size-bytes' = '2000',
          'write.parquet.page-row-limit' = '100') AS {ROWS.format(0, 9000)};
        DELETE FROM t WHERE id = 'k7' OR amount % 10 = 3;
        UPDATE t SET amount = -amount WHERE amount % 4 = 0;
        INSERT INTO t VALUES ('k7', 0.5, 'd1');
        DELETE FROM t WHERE amount BETWEEN 5000 AND 7000""")
    assert ice.spark.sql(f"SELECT * FROM hive.{ice.name}.t.delete_files")
    ice.agree("SELECT * FROM t")
    ice.agree(LOOKUP, count=3)
    ice.agree("SELECT count(*) FROM t")
    ice.agree("SELECT dt, count(*), min(amount), max(amount) FROM t GROUP BY dt")
    ice.agree("SELECT id FROM t WHERE amount BETWEEN 4900 AND 7100")
    ice.agree("SELECT count(*) FROM t a JOIN t b ON a.id = b.id")


def test_equality_deletes_apply_to_older_rows_of_their_partition(ice, tmp_path):
    def delete(name, partition="", **keys):
        ids = [{"id": 1, "amount": 2}[column] for column in keys]
        fields = [
            pa.field(column, values.type, metadata={"PARQUET:field_id": str(id)})
            for (column, values), id in zip(keys.items(), ids)
        ]
        table = pa.table(list(keys.values()), pa.schema(fields))
        pq.write_table(table, tmp_path / name)
        ice.spark.add_equality_deletes(
            f"hive.{ice.name}.t", tmp_path / name, len(table), ids, partition
        )

    ice.spark.sql(f"""
        CREATE TABLE t AS {ROWS.format(0, 20)}; ALTER TABLE t ADD PARTITION FIELD dt;
        INSERT INTO t {ROWS.format(0, 20)}; INSERT INTO t VALUES (NULL, 1, 'd1'), ('k9', NULL, 'd1')""")
    delete("all.parquet", id=pa.array(["k1", None]))
    delete("odd.parquet", "dt=d1", id=pa.array(["k2", "k7"]))
    amounts = pa.array([Decimal(8), None, Decimal(6)], pa.decimal128(18, 2))
    delete("pairs.parquet", id=pa.array(["k8", "k9", "k5"]), amount=amounts)
    ice.spark.sql("INSERT INTO t VALUES ('k1', 100, 'd1'); REFRESH TABLE t")
    ice.agree("SELECT * FROM t", count=36)
    ice.agree("SELECT count(*) FROM t")
    ice.agree("SELECT dt FROM t")
    ice.agree(f"{FORCED} {LOOKUP}", 1, LOOKUP)
    ice.spark.sql("ALTER TABLE t RENAME COLUMN id TO code")
    ice.agree("SELECT code, amount FROM t", count=36)


def test_equality_deletes_by_nanoseconds_are_refused(ice, house, tmp_path):
    keys = pa.schema([pa.field("at", pa.timestamp("us"), metadata={"PARQUET:field_id": "1"})])
    pq.write_table(pa.table([[0]], keys), tmp_path / "keys.parquet")
    ice.spark.sql(f"""
        CREATE TABLE t (at TIMESTAMP_NTZ, n INT) LOCATION '{tmp_path}/t' TBLPROPERTIES ('format-version' = '3');
        INSERT INTO t VALUES (TIMESTAMP_NTZ '1970-01-01', 1), (TIMESTAMP_NTZ '1971-01-01', 2)""")
    ice.spark.add_equality_deletes(f"hive.{ice.name}.t", tmp_path / "keys.parquet", 1, [1], "")
    assert ice.rows("SELECT n FROM t") == [(2,)]
    # Spark has no such type.
    latest = max((tmp_path / "t/metadata").glob("*.metadata.json"))
    latest.write_text(latest.read_text().replace('"timestamp"', '"timestamp_ns"'))
    assert "nanoseconds" in ice.refusal("SELECT n FROM t")


@pytest.mark.parametrize("format", ["parquet", "orc", "avro"])
def test_columns_are_followed_by_id_through_changes(ice, format):
    ice.spark.sql(f"""
        CREATE TABLE t (a INT, b STRING, c FLOAT, d DECIMAL(9,2), s STRUCT<x: INT, y: STRING>, l ARRAY<STRUCT<p: INT, q: INT>>)
          PARTITIONED BY (bucket(2, a)) TBLPROPERTIES ('write.format.default' = '{format}');
        INSERT INTO t VALUES (1, 'old', 0.5, 1.25, (2, 'y'), array((3, 4)));
        ALTER TABLE t RENAME COLUMN b TO gone; ALTER TABLE t ADD COLUMN b STRING FIRST;
        ALTER TABLE t ALTER COLUMN a TYPE BIGINT; ALTER TABLE t ALTER COLUMN c TYPE DOUBLE;
        ALTER TABLE t ALTER COLUMN d TYPE DECIMAL(20,2);
        ALTER TABLE t RENAME COLUMN s.x TO z; ALTER TABLE t DROP COLUMN s.y; ALTER TABLE t ADD COLUMN s.y STRING;
        ALTER TABLE t DROP COLUMN l.element.p; ALTER TABLE t ADD COLUMN l.element.p INT;
        ALTER TABLE t ADD PARTITION FIELD b; ALTER TABLE t DROP PARTITION FIELD bucket(2, a);
        INSERT INTO t VALUES ('new', 5000000000, 'g', 0.1, 2.5, (6, 'n'), array((7, 8)))""")
    ice.agree("SELECT * FROM t", count=2)
    for predicate in [
        "a = 1",
        "a = 5000000000",
        "b IS NULL",
        "b = 'new'",
        "gone = 'old'",
        "d < 2",
        "c = 0.5",
    ]:
        ice.agree(f"SELECT * FROM t WHERE {predicate}", count=1)


def test_a_table_that_was_migrated_is_read_by_its_name_mapping(ice):
    ice.spark.sql(f"""
        CREATE TABLE spark_catalog.{ice.name}.old USING parquet PARTITIONED BY (dt) AS {ROWS.format(0, 20)};
        CREATE TABLE t (id STRING, amount DECIMAL(18,2), dt STRING) PARTITIONED BY (dt);
        CALL hive.system.add_files('{ice.name}.t', 'spark_catalog.{ice.name}.old');
        ALTER TABLE t RENAME COLUMN amount TO due""")
    ice.agree("SELECT * FROM t", count=20)


def test_the_past_is_read_by_snapshot_tag_branch_and_time(ice, house, lake_home):
    table = f"ice.{ice.name}.t"
    ice.spark.sql(f"""
        CREATE TABLE {table} AS {ROWS.format(0, 5)}; ALTER TABLE {table} CREATE TAG first; ALTER TABLE {table} CREATE BRANCH trial;
        ALTER TABLE {table} DROP COLUMN dt; INSERT INTO {table} VALUES ('main', 1); INSERT INTO {table}.branch_trial VALUES ('trial', 2)""")
    house.run(
        f"CREATE EXTERNAL TABLE t STORED BY ICEBERG LOCATION '{lake_home}/spark/iceberg/{ice.name}/t'"
    )
    (first, time), *_ = ice.spark.sql(
        f"SELECT snapshot_id, committed_at FROM {table}.snapshots ORDER BY 2"
    )
    for past in [
        "",
        f"VERSION AS OF {first}",
        "VERSION AS OF 'first'",
        "VERSION AS OF 'trial'",
        f"TIMESTAMP AS OF '{time}'",
    ]:
        assert house.rows(f"SELECT * FROM t {past}") == in_order(
            ice.spark.sql(f"SELECT * FROM {table} {past}")
        )
    assert len(house.rows("SHOW HISTORY FOR TABLE t")) == 3
    assert "no snapshot" in house.refusal("SELECT * FROM t TIMESTAMP AS OF '2001-01-01'")
    assert "Iceberg" in house.refusal("INSERT INTO t VALUES ('x', 1)")
    ice.spark.sql(f"INSERT INTO {table} VALUES ('later', 3)")
    assert house.rows("SELECT count(*) FROM t") == [(7,)]
    house.run("DROP TABLE t PURGE")
    assert ice.spark.sql(f"SELECT sum(amount) FROM {table}") == [(14,)]


def test_tables_with_the_same_bucket_transform_join_a_bucket_at_a_time(ice, house):
    ice.spark.sql(f"""
        CREATE TABLE t PARTITIONED BY (dt, bucket(8, id)) AS {ROWS.format(0, 3000)};
        CREATE TABLE u PARTITIONED BY (bucket(4, id)) AS {ROWS.format(1000, 5000)}; INSERT INTO u VALUES (NULL, 1, 'n')""")
    ice.agree(
        "SELECT count(*), count(t.id), sum(t.amount + u.amount) FROM t FULL JOIN u ON t.id = u.id"
    )
    assert [join["strategy"] for join in house.job["joins"]] == ["bucket_map"]
    house.run(
        f"CREATE TABLE own CLUSTERED BY (id) INTO 8 BUCKETS AS SELECT * FROM lake.{ice.name}.t"
    )
    assert ice.rows("SELECT count(*) FROM t JOIN tamis.default.own USING (id)") == [(3000,)]


@pytest.mark.parametrize("include", ["", "INCLUDE (*)"])
def test_an_index_follows_appends_and_deletes(ice, house, include):
    ice.spark.sql(
        f"CREATE TABLE t PARTITIONED BY (dt) TBLPROPERTIES ({MERGE_ON_READ}) AS {ROWS.format(0, 1000)}"
    )
    ice.run(f"CREATE INDEX by_id ON t (id) {include}")

    def look_up(count):
        ice.agree(f"{FORCED} {LOOKUP}", count, LOOKUP)
        assert house.scan("t")["indexes"][0]["applied"]
        return house.files_read("t")

    assert look_up(2) == (0 if include else 2)
    ice.spark.sql(f"INSERT INTO t {ROWS.format(1000, 2000)}")
    look_up(3)
    ice.run("ALTER INDEX by_id ON t REBUILD")
    assert look_up(3) == (0 if include else 3)
    ice.spark.sql("UPDATE t SET amount = 0 WHERE id = 'k8'; DELETE FROM t WHERE id = 'k7'")
    look_up(2)
    ice.run("ALTER INDEX by_id ON t REBUILD")
    look_up(2)
    ice.spark.sql(
        f"ALTER TABLE t DROP COLUMN amount; ALTER TABLE t ADD COLUMN amount INT; CALL hive.system.rewrite_data_files('{ice.name}.t')"
    )
    ice.agree(f"{FORCED} {LOOKUP}", 2, LOOKUP)


def test_an_index_does_not_know_a_file_that_was_added_again_in_another_partition(house, tmp_path):
    pq.write_table(pa.table({"id": ["k7"]}), tmp_path / "rows.parquet")
    catalog = SqlCatalog("own", uri="sqlite://", warehouse=tmp_path.as_uri())
    catalog.create_namespace("d")
    table = catalog.create_table("d.t", pa.schema([("id", pa.string()), ("dt", pa.string())]))
    table.update_spec().add_identity("dt").commit()

    def put_in(dt):
        table.delete()
        file = DataFile.from_args(
            content=DataFileContent.DATA,
            file_path=f"{tmp_path}/rows.parquet",
            file_format=FileFormat.PARQUET,
            partition=Record(dt),
            record_count=1,
            file_size_in_bytes=(tmp_path / "rows.parquet").stat().st_size,
        )
        with table.transaction() as change:
            change.set_properties(
                {"schema.name-mapping.default": table.schema().name_mapping.model_dump_json()}
            )
            with change.update_snapshot().fast_append() as append:
                append.append_data_file(file)

    put_in("d1")
    house.run(f"CREATE EXTERNAL TABLE t STORED BY ICEBERG LOCATION '{table.location()}'")
    house.run("CREATE INDEX i ON t (id) INCLUDE (*)")
    assert house.rows(FORCED + LOOKUP) == [("k7", "d1")] and house.files_read("t") == 0
    put_in("d2")
    assert house.rows(FORCED + LOOKUP) == [("k7", "d2")]

    catalog.drop_table("d.t")
    catalog.create_table("d.t", pa.schema([("id", pa.string())]))
    assert "more than one table" in house.refusal("SELECT * FROM t")


def test_truncation_that_wraps_loses_no_row(ice):
    ice.spark.sql(
        "CREATE TABLE t PARTITIONED BY (truncate(10, n)) AS SELECT -2147483648 AS n UNION ALL SELECT 5"
    )
    assert ice.rows("SELECT n FROM t WHERE n < 0") == [(-2147483648,)]


def test_a_rest_catalog_on_s3(house, tmp_path):
    with servers.seaweedfs(tmp_path / "weed") as (s3, rest):
        house.environment |= servers.S3_KEYS | {"AWS_ENDPOINT_URL": s3}
        key, secret = servers.S3_KEYS.values()
        store = {
            "s3.endpoint": s3,
            "s3.access-key-id": key,
            "s3.secret-access-key": secret,
            "s3.region": "us-east-1",
        }
        catalog = RestCatalog("ice", uri=rest, warehouse="s3://lake/", prefix="lake", **store)
        catalog.create_namespace("sales")
        rows = pa.table({"id": [f"k{n}" for n in range(2000)], "n": range(2000)})
        table = catalog.create_table("sales.t", rows.schema)
        table.update_spec().add_field("id", BucketTransform(16)).commit()
        table.append(rows)
        table.delete("id = 'k7'")
        house.run(
            f"CREATE CATALOG ice USING iceberg OPTIONS (uri '{rest}', warehouse 's3://lake/', prefix 'lake')"
        )
        assert house.rows("SHOW DATABASES IN ice") == [("sales",)]
        assert house.rows("SHOW TABLES IN ice.sales") == [("t",)]
        assert house.rows("SELECT * FROM ice.sales.t") == rows_of(table.scan().to_arrow())
        assert house.rows(f"USE ice.sales; {LOOKUP}") == [("k1500", 1500), ("k8", 8)]
        assert house.files_read("t") <= 3
        assert "does not exist" in house.refusal("SELECT * FROM ice.sales.u")


def test_a_rest_catalogs_secret_comes_from_the_environment_and_goes_nowhere_else(house):
    class Catalog(BaseHTTPRequestHandler):
        def answer(self, status, body):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def do_POST(self):
            form = self.rfile.read(int(self.headers["Content-Length"])).decode()
            is_right = "client_id=ana&client_secret=right" in form
            self.answer(
                *((200, {"access_token": "granted"}) if is_right else (401, {"error": form}))
            )

        def do_GET(self):
            if self.headers["Authorization"] != "Bearer granted":
                return self.answer(
                    401, {"error": {"message": f"bad {self.headers['Authorization']}"}}
                )
            if self.path.endswith("/tables/t"):
                config = {"scan-planning-mode": "server"}
                table = {"metadata-location": "s3://a/b", "metadata": {}, "config": config}
                return self.answer(200, table)
            is_last = "pageToken" in self.path
            self.answer(
                200,
                {
                    "namespaces": [["b" if is_last else "a"]],
                    "next-page-token": None if is_last else "2",
                },
            )

    with ThreadingHTTPServer(("127.0.0.1", 0), Catalog) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        house.run(
            f"CREATE CATALOG ice USING iceberg OPTIONS (uri 'http://127.0.0.1:{server.server_port}')"
        )
        for variable, wrong, right in [
            ("CREDENTIAL", "ana:s3cret", "ana:right"),
            ("TOKEN", "s3cret", "granted"),
        ]:
            house.environment[f"TAMIS_CATALOG_ICE_{variable}"] = wrong
            assert "catalog ice" in house.refusal("SHOW DATABASES IN ice")
            house.environment[f"TAMIS_CATALOG_ICE_{variable}"] = right
            assert house.rows("SHOW DATABASES IN ice") == [("a",), ("b",)]
        assert "plans its scans itself" in house.refusal("SELECT * FROM ice.a.t")
        server.shutdown()
    kept = b"".join(file.read_bytes() for file in [house.log, *house.path.rglob("catalog*")])
    assert b"s3cret" not in kept and b"granted" not in kept


def published(house, table="t"):
    return dict(house.rows(f"SHOW TBLPROPERTIES {table}"))["metadata_location"]


def test_spark_and_pyiceberg_follow_a_published_table(house, spark):
    def agree():
        metadata, own = published(house), house.rows("SELECT * FROM t")
        assert in_order(spark.read_iceberg(metadata)) == own
        assert rows_of(StaticTable.from_metadata(metadata).scan().to_arrow()) == own
        house.run(
            f"DROP TABLE IF EXISTS back; CREATE EXTERNAL TABLE back STORED BY ICEBERG LOCATION '{metadata}'"
        )
        assert house.rows("SELECT * FROM back") == own
        return StaticTable.from_metadata(metadata)

    house.run("""
        CREATE TABLE t (id STRING, fee DECIMAL(9,2), n INT, at TIMESTAMP, tiny TINYINT, tags MAP<STRING, ARRAY<INT>>, place STRUCT<city: STRING>)
          PARTITIONED BY (dt STRING, day DATE) CLUSTERED BY (id) INTO 4 BUCKETS TBLPROPERTIES ('tamis.publish' = 'iceberg')""")
    agree()
    house.run("""
        INSERT INTO t SELECT concat('k', value), value / 4, value, TIMESTAMP '1969-12-31 23:59:59.999999', 1, map('a', array(1, NULL)),
          named_struct('city', '老街'), if(value % 3 = 0, NULL, concat('a/', value % 3)), DATE '2024-08-18' FROM range(300)""")
    table = agree()
    assert [str(field.transform) for field in table.spec().fields] == ["identity", "identity"]
    assert len(table.scan("id = 'k7' AND dt = 'a/1' AND n = 7").to_arrow()) == 1
    assert len(table.scan("dt IS NULL").plan_files()) == 4
    first = table.current_snapshot().snapshot_id
    for change in [
        "ALTER TABLE t RENAME COLUMN fee TO due; ALTER TABLE t ADD COLUMNS (fee STRING, place.zip INT)",
        "UPDATE t SET fee = 'paid' WHERE n < 3; DELETE FROM t WHERE id = 'k7'",
        "ALTER TABLE t CHANGE n n BIGINT FIRST; ALTER TABLE t DROP COLUMN tiny",
        "ALTER TABLE t CHANGE due due DECIMAL(20,4)",
        "ALTER TABLE t DROP PARTITION (dt = 'a/1'); BEGIN; DELETE FROM t; ROLLBACK",
    ]:
        house.run(change)
        table = agree()
    assert len(table.scan(snapshot_id=first).to_arrow()) == 300
    assert not list(house.path.glob("_store/published/**/*.parquet"))

    house.run(
        "ALTER TABLE t SET TBLPROPERTIES ('odps.timemachine.retention.days' = '0'); TRUNCATE TABLE t; VACUUM"
    )
    table = agree()
    assert first not in [snapshot.snapshot_id for snapshot in table.snapshots()]
    for snapshot in table.snapshots():
        table.scan(snapshot_id=snapshot.snapshot_id).to_arrow()
    house.run("DROP TABLE t")
    assert not list(house.path.glob("_store/published/*/*"))


def test_a_table_that_comes_back_is_published_under_new_names(house):
    show = "SHOW TBLPROPERTIES t ('metadata_location')"
    house.run("CREATE TABLE t (n INT) TBLPROPERTIES ('tamis.publish' = 'iceberg')")
    steps = ["INSERT INTO t VALUES (1)", "DROP TABLE t; UNDROP TABLE t", "INSERT INTO t VALUES (2)"]
    assert len({house.run(f"{step}; {show}") for step in steps}) == 3


def test_what_cannot_be_published_is_refused(house, tmp_path):
    for clause in ["STORED AS ORC", f"STORED AS PARQUET LOCATION '{tmp_path}/t'"]:
        refusal = house.refusal(
            f"CREATE TABLE t (id INT) {clause} TBLPROPERTIES ('tamis.publish' = 'iceberg')"
        )
        assert "tamis.publish takes" in refusal
    assert "iceberg" in house.refusal(
        "CREATE TABLE t (id INT) TBLPROPERTIES ('tamis.publish' = 'delta')"
    )
