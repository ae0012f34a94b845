#!/usr/bin/env python3
"""Checks that Spark gives the values that the tests expect of the functions that it also has.

    pip install pyspark    # and Java 17 or later
    checks/spark_functions.py

Spark follows Hive in these, once its ANSI mode is off.
"""

import sys
import tempfile
from decimal import Decimal
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

TESTS = Path(__file__).parent.parent / "crates/tamis/tests/sql/functions_as_in_spark.slt"


def spelt(value: Any, is_inside: bool = False) -> str:
    """As Hive prints it."""
    if value is None:
        return "null" if is_inside else "NULL"
    if isinstance(value, list):
        return "[" + ",".join(spelt(item, True) for item in value) + "]"
    if isinstance(value, str):
        return f'"{value}"' if is_inside else value or "(empty)"
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, float):
        return repr(value).replace("e+", ".0E")
    return str(value).lower()


def check(spark: Any) -> int:
    records = [record for record in TESTS.read_text().split("\n\n") if record.startswith("query")]
    differing = 0
    for record in records:
        query, expected = record.split("\n", 1)[1].split("\n----\n")
        found = "\n".join(" ".join(map(spelt, row)) for row in spark.sql(query).collect())
        if found.split() != expected.split():
            print(f"{query}\nexpected: {expected}\nSpark:    {found}\n")
            differing += 1
    print(f"{len(records)} queries, {differing} different")
    return differing


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        spark = (
            SparkSession.builder.master("local[1]")
            .config("spark.ui.enabled", "false")
            .config("spark.ui.showConsoleProgress", "false")
            .config("spark.driver.host", "127.0.0.1")
            .config("spark.sql.ansi.enabled", "false")
            .config("spark.sql.shuffle.partitions", "1")
            .config("spark.sql.session.timeZone", "UTC")
            .config("spark.sql.warehouse.dir", folder)
            .getOrCreate()
        )
        spark.sparkContext.setLogLevel("ERROR")
        differing = check(spark)
        spark.stop()
    sys.exit(differing > 0)


if __name__ == "__main__":
    main()
