#!/usr/bin/env python3
"""Checks that Spark reads the tables that Tamis writes, and finds the same rows.

    pip install pyspark pyarrow    # and Java 17 or later
    checks/spark_reads.py TAMIS

Spark is given each table's SHOW CREATE TABLE, as an external table over its directory.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.sql import SparkSession

ROWS = r"""
CREATE TABLE source (
  id BIGINT, flag BOOLEAN, tiny TINYINT, ratio DOUBLE, amount DECIMAL(18,2), wide DECIMAL(38,10),
  note STRING, code VARCHAR(8), bytes BINARY, day DATE, at TIMESTAMP,
  tags ARRAY<STRING>, sums MAP<STRING,INT>, place STRUCT<city:STRING,zip:INT>, dt STRING);
INSERT INTO source
  SELECT value, value % 2 = 0, value % 100, value / 7, value * 1.25, value * 1234567890.0123456789,
    concat('商户, ', CAST(value AS STRING)), 'a\\b', X'00ff', '2024-08-18',
    '2024-08-18 09:00:00.000001', array('a,b', NULL), map('due', value),
    named_struct('city', 'Bend', 'zip', value), if(value < 2500, '20240817', 'a/b')
  FROM range(5000);
INSERT INTO source (id, note, dt) VALUES (-1, '', 'a/b'), (NULL, NULL, 'a/b');
"""
TEXT = r"ROW FORMAT DELIMITED FIELDS TERMINATED BY ',' ESCAPED BY '\\' STORED AS"


def compressed(codec: str, kind: str = "RECORD") -> str:
    return f"""SET hive.exec.compress.output=true; SET mapred.output.compression.type={kind};
               SET mapred.output.compression.codec={codec}Codec;"""


# Each table's settings and format.
TABLES = {
    "parquet": ("", "STORED AS PARQUET"),
    "text": ("", f"{TEXT} TEXTFILE"),
    "text_gzip": (compressed("Gzip"), f"{TEXT} TEXTFILE"),
    "text_snappy": (compressed("Snappy"), f"{TEXT} TEXTFILE"),
    "sequence": ("", f"{TEXT} SEQUENCEFILE"),
    "sequence_record": (compressed("Default"), f"{TEXT} SEQUENCEFILE"),
    "sequence_block": (compressed("Snappy", "BLOCK"), f"{TEXT} SEQUENCEFILE"),
}


def comparable(table: Any) -> list[str]:
    """Spark's timestamps have a zone, which is UTC here, and ours have none."""
    at = table.schema.get_field_index("at")
    table = table.set_column(at, "at", table["at"].cast(pa.timestamp("us")))
    return sorted(map(repr, table.to_pylist()))


def check(binary: str, folder: Path, spark: Any) -> bool:
    warehouse = folder / "warehouse"

    def tamis(sql: str, *flags: str) -> bytes:
        return subprocess.check_output([binary, "-w", str(warehouse), *flags, "-e", sql])

    tamis(ROWS)
    ours = pa.ipc.open_stream(tamis("SELECT * FROM source", "--format", "arrow")).read_all()
    expected, all_agree = comparable(ours), True
    for name, (settings, stored) in TABLES.items():
        table = f"as_{name}"
        ddl = tamis(f"""{settings}
            CREATE TABLE {table} PARTITIONED BY (dt) CLUSTERED BY (id) INTO 4 BUCKETS {stored}
              AS SELECT * FROM source;
            SHOW CREATE TABLE {table}""").decode()
        spark.sql(f"{ddl} LOCATION '{warehouse / table}'")
        spark.sql(f"MSCK REPAIR TABLE {table}")
        found = comparable(spark.table(table).toArrow())
        print(f"{name}: {len(found)} rows, {'the same' if found == expected else 'DIFFERENT'}")
        all_agree &= found == expected
    return all_agree


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        java = f"-Dderby.system.home={folder} -Duser.timezone=UTC"
        spark = (
            SparkSession.builder.master("local[1]")
            .config("spark.ui.enabled", "false")
            .config("spark.driver.host", "127.0.0.1")
            .config("spark.driver.extraJavaOptions", java)
            .config("spark.sql.session.timeZone", "UTC")
            .config("spark.sql.warehouse.dir", f"{folder}/spark")
            .enableHiveSupport()
            .getOrCreate()
        )
        spark.sparkContext.setLogLevel("ERROR")
        all_agree = check(sys.argv[1], Path(folder), spark)
        spark.stop()
    sys.exit(not all_agree)


if __name__ == "__main__":
    main()
