//! Rows picked from pages must be the rows that the parquet crate decodes from the whole file.

use rand::prelude::*;

use crate::house::{House, threads};

/// Each takes `n`, a number of any size and sign.
const COLUMNS: [&str; 15] = [
    "CAST(n % 128 AS TINYINT)",
    "CAST(n % 32768 AS SMALLINT)",
    "CAST(n % 2147483648 AS INT)",
    "n",
    "CAST(n / 7 AS FLOAT)",
    "if(n % 5 = 0, CAST('NaN' AS DOUBLE), n / 3)",
    "CAST(n % 10000000 * 0.01 AS DECIMAL(9,2))",
    "CAST(n % 1000000000000000000 AS DECIMAL(18,0))",
    "CAST(n AS DECIMAL(30,4))",
    "date_add('2024-08-18', CAST(n % 100000 AS INT))",
    "CAST(from_unixtime(n % 4000000000) AS TIMESTAMP)",
    "repeat(concat('é', n), CAST(abs(n % 4) AS INT))",
    "repeat(md5(n), 3)",
    "unhex(md5(n))",
    "n % 2 = 0",
];
/// From a row's number to its `n`. The last starts as a dictionary, and outgrows it.
const SPREADS: [&str; 5] = [
    "value",
    "value % 3 - 1",
    "CAST(hash(value) AS BIGINT) * 4294967296 + abs(hash(value + 1) % 1000000)",
    "if(value % 2 = 0, 9223372036854775807, -9223372036854775807)",
    "if(value < 9000, value % 7, value * 1000003)",
];
const NULLS: [&str; 4] = ["false", "value % 11 = 0", "value % 1000 > 20", "true"];

#[test]
fn every_type_and_encoding_gives_the_same_rows_picked_as_read_whole() {
    let mut random = StdRng::seed_from_u64(5);
    let mut house = House::with(threads(1));
    let columns =
        COLUMNS.iter().enumerate().map(|(position, column)| format!("{column} AS c{position}"));
    let columns = columns.collect::<Vec<_>>().join(", ");
    for (case, spread) in SPREADS.iter().cycle().take(11).enumerate() {
        let nulls = NULLS[case % 4];
        let page_rows = ["auto", "auto", "37"][case % 3];
        let rows = if spread.contains("9000") { 12_000 } else { 1_500 };
        house.run(&format!(
            "SET tamis.page_rows={page_rows}; DROP TABLE IF EXISTS t;
             CREATE TABLE t CLUSTERED BY (id) INTO 1 BUCKETS AS SELECT id, {columns}
             FROM (SELECT value AS id, if({nulls}, NULL, {spread}) AS n FROM range({rows})) AS r"
        ));
        let whole = house.run("SELECT * FROM t");
        for count in [1, 6, 400] {
            let mut ids = rand::seq::index::sample(&mut random, rows, count).into_vec();
            ids.sort_unstable();
            let listed = ids.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
            let picked = house.run(&format!("SELECT * FROM t WHERE id IN ({listed})"));
            let expected: Vec<_> = ids.iter().map(|&id| whole[id].clone()).collect();
            assert_eq!(picked, expected, "{spread}, {nulls}, {page_rows}");
            assert_eq!(house.scan("t").rows.read, count as u64);
        }
    }
}
