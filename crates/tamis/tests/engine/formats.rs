//! Hive's and Spark's files, and ours in their formats.
//!
//! Each folder of `hive` is a table of made-up rows: its definition, its files, and the rows that
//! its writer reads back. Hive 2.3.10 or Spark 4.3.0 wrote it, as its name says.

use std::fs;
use std::path::Path;

use rand::prelude::*;
use serde_json::{Value, json};
use tamis::ErrorKind;
use tamis::arrow::array::{Array, AsArray, StructArray};
use tamis::arrow::datatypes::DataType;

use crate::house::{House, copy, data, files_in};

fn golden_tables() -> Vec<String> {
    let names = data("hive").read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    let names: Vec<_> = names.map(|name| name.into_string().unwrap()).collect();
    assert_eq!(names.len(), 27);
    names
}

fn definition(table: &str, directory: &Path) -> String {
    let ddl = fs::read_to_string(data("hive").join(table).join("ddl.sql")).unwrap();
    ddl.replace("{{dir}}", directory.to_str().unwrap()) + &format!("MSCK REPAIR TABLE {table}")
}

/// A value as `expected.jsonl` spells it.
fn spelled(column: &dyn Array, row: usize) -> Value {
    let all =
        |values: &dyn Array| (0..values.len()).map(|row| spelled(values, row)).collect::<Vec<_>>();
    let text = || tamis::to_text(&column.slice(row, 1)).unwrap().value(0).to_string();
    match column.data_type() {
        _ if column.is_null(row) => Value::Null,
        DataType::List(_) => all(&column.as_list::<i32>().value(row)).into(),
        DataType::Map(..) => {
            let entries = column.as_map().value(row);
            let keys = tamis::to_text(entries.column(0)).unwrap();
            keys.iter().flatten().zip(all(entries.column(1))).collect()
        }
        DataType::Struct(fields) => {
            let members = fields.iter().zip(column.as_struct().columns());
            members.map(|(field, member)| (field.name(), spelled(member, row))).collect()
        }
        DataType::Binary => {
            let bytes = column.as_binary::<i32>().value(row).iter();
            bytes.map(|byte| format!("{byte:02x}")).collect::<String>().into()
        }
        DataType::Timestamp(..) => {
            let text = text();
            let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
            format!("{whole}.{fraction:0<6}").into()
        }
        data_type
            if data_type.is_integer()
                || data_type.is_floating()
                || *data_type == DataType::Boolean =>
        {
            serde_json::from_str(&text()).unwrap_or(text().into())
        }
        _ => text().into(),
    }
}

/// Sets aside CHAR's padding, FLOAT's widening and the order of keys.
fn comparable(value: Value) -> Value {
    match value {
        Value::String(text) if text == "__HIVE_DEFAULT_PARTITION__" => Value::Null,
        Value::String(text) => text.trim_end_matches(' ').into(),
        Value::Number(number) if number.is_f64() => {
            json!(format!("{:.5e}", number.as_f64().unwrap()))
        }
        Value::Array(items) => items.into_iter().map(comparable).collect(),
        Value::Object(mut members) => {
            members.sort_keys();
            members.into_iter().map(|(key, member)| (key, comparable(member))).collect()
        }
        other => other,
    }
}

fn sorted(rows: impl Iterator<Item = Value>) -> Vec<String> {
    let mut rows: Vec<_> = rows.map(|row| comparable(row).to_string()).collect();
    rows.sort();
    rows
}

fn rows_of(house: &mut House, table: &str) -> Vec<String> {
    let batches =
        house.session.execute(&tamis::split(&format!("SELECT * FROM {table}"))[0]).unwrap();
    let batches: Vec<_> = batches.map(|batch| StructArray::from(batch.unwrap())).collect();
    sorted(batches.iter().flat_map(|batch| (0..batch.len()).map(|row| spelled(batch, row))))
}

#[test]
fn hives_and_sparks_tables_give_their_rows_and_keep_them_through_each_format() {
    for table in golden_tables() {
        let mut house = House::new();
        let folder = data("hive").join(&table);
        house.run(&definition(&table, &folder.join("data")));
        let expected = fs::read_to_string(folder.join("expected.jsonl")).unwrap();
        let expected =
            sorted(expected.split_terminator('\n').map(|row| serde_json::from_str(row).unwrap()));
        assert_eq!(rows_of(&mut house, &table), expected, "{table}");

        let escaped = r"ROW FORMAT DELIMITED ESCAPED BY '\\' STORED AS";
        for format in ["", &format!("{escaped} TEXTFILE"), &format!("{escaped} SEQUENCEFILE")] {
            house.run(&format!(
                "DROP TABLE IF EXISTS ours; CREATE TABLE ours {format} AS SELECT * FROM {table}"
            ));
            assert_eq!(rows_of(&mut house, "ours"), expected, "{table} {format}");
        }

        let shown = house.run(&format!("SHOW CREATE TABLE {table}"));
        house.run(&format!("DROP TABLE {table}; {}; MSCK REPAIR TABLE {table}", shown.join("\n")));
        assert_eq!(house.run(&format!("SHOW CREATE TABLE {table}")), shown);
        assert_eq!(rows_of(&mut house, &table), expected, "{table}, made again");
    }
}

#[test]
fn the_buckets_of_hives_and_sparks_tables_are_recognised() {
    for table in golden_tables().into_iter().filter(|name| name.contains("bucketed")) {
        let mut house = House::new();
        house.run(&definition(&table, &data("hive").join(&table).join("data")));
        let facts = house.run(&format!("DESCRIBE FORMATTED {table}"));
        assert!(facts.contains(&"Files In Other Layouts\t0\t".into()), "{table}: {facts:#?}");
    }
}

#[test]
fn damage_to_any_format_is_never_a_panic_and_an_error_names_the_file() {
    let mut random = StdRng::seed_from_u64(4);
    let mut errors = 0;
    for table in golden_tables() {
        let mut house = House::new();
        let directory = house.folder.path().join("data");
        copy(&data("hive").join(&table).join("data"), &directory);
        let files = files_in(&directory).into_iter().map(|name| directory.join(name));
        let victim = files.max_by_key(|path| path.metadata().unwrap().len()).unwrap();
        let whole = fs::read(&victim).unwrap();
        for round in 0..6 {
            let mut bytes = whole.clone();
            let position = random.random_range(1..whole.len());
            match round % 2 {
                0 => bytes.truncate(position),
                _ => bytes[position..].iter_mut().take(8).for_each(|byte| *byte = random.random()),
            }
            fs::write(&victim, bytes).unwrap();
            let script = format!(
                "DROP TABLE IF EXISTS {table}; {}; SELECT * FROM {table}",
                definition(&table, &directory)
            );
            if let Err(error) = house.attempt(&script) {
                assert_ne!(error.kind(), ErrorKind::Internal, "{table}: {error}");
                assert!(error.to_string().contains(victim.to_str().unwrap()), "{table}: {error}");
                errors += 1;
            }
        }
    }
    assert!(errors > 60, "only {errors} kinds of damage were noticed");
}

#[test]
fn text_and_sequence_files_are_split_among_threads_and_compressed_on_request() {
    let ways = [
        ("TEXTFILE", "false", "GzipCodec", "RECORD", "000000_0", &b"0\x01"[..]),
        ("TEXTFILE", "true", "GzipCodec", "RECORD", "000000_0.gz", b"\x1f\x8b"),
        ("TEXTFILE", "true", "ZStandardCodec", "RECORD", "000000_0.zst", b"\x28\xb5"),
        ("TEXTFILE", "true", "SnappyCodec", "RECORD", "000000_0.snappy", b"\0"),
        ("SEQUENCEFILE", "false", "DefaultCodec", "RECORD", "000000_0", b"SEQ\x06"),
        ("SEQUENCEFILE", "true", "SnappyCodec", "RECORD", "000000_0", b"SEQ\x06"),
        ("SEQUENCEFILE", "true", "DefaultCodec", "BLOCK", "000000_0", b"SEQ\x06"),
    ];
    for (format, compress, codec, kind, name, start) in ways {
        let mut house = House::with(crate::house::threads(3));
        house.run(&format!(
            "SET hive.exec.compress.output={compress}; SET mapred.output.compression.type={kind};
             SET mapred.output.compression.codec=org.apache.hadoop.io.compress.{codec};
             CREATE TABLE t (id INT, note STRING) CLUSTERED BY (id) INTO 1 BUCKETS STORED AS {format};
             INSERT INTO t SELECT value, concat(md5(CAST(value AS STRING)), md5(CAST(-value AS STRING))) FROM range(40000)"
        ));
        let bytes = fs::read(house.path().join("t").join(name)).unwrap();
        assert!(bytes.starts_with(start), "{format} {codec}");
        let names_codec = bytes[..200].windows(codec.len()).any(|part| part == codec.as_bytes());
        assert_eq!(names_codec, format == "SEQUENCEFILE" && compress == "true");
        let sums = house.run("SELECT count(DISTINCT id), sum(id), sum(length(note)) FROM t");
        assert_eq!(sums, ["40000\t799980000\t2560000"], "{format} {codec}");
    }
}

#[test]
fn a_first_write_of_text_makes_a_sorted_file_for_every_bucket() {
    let mut house = House::new();
    house.run(
        "create table t (ID int, state varchar(64), city varchar(64)) partitioned by (country varchar(64))
         clustered by (state) sorted by (city) into 3 buckets row format delimited fields terminated by ‘,’;
         INSERT INTO t PARTITION (country = 'US') VALUES (1, 'OR', 'Salem'), (2, 'OR', 'Bend'), (NULL, 'OR', '');
         INSERT INTO t PARTITION (country = 'US') VALUES (4, 'OR', 'Ashland')",
    );
    let view = house.path().join("t/country=US");
    let texts = files_in(&view)
        .into_iter()
        .map(|name| (fs::read_to_string(view.join(&name)).unwrap(), name));
    let (filled, empty): (Vec<_>, Vec<_>) = texts.partition(|(text, _)| !text.is_empty());
    assert_eq!((filled.len(), empty.len()), (2, 2));
    assert_eq!(filled[0].0, "\\N,OR,\n2,OR,Bend\n1,OR,Salem\n");
    assert_eq!(filled[1], ("4,OR,Ashland\n".into(), format!("{}_copy_1", filled[0].1)));

    let refusal =
        house.refusal("INSERT INTO t PARTITION (country = 'US') VALUES (5, 'OR', 'Bend, West')");
    assert!(refusal.contains("city") && refusal.contains("ESCAPED BY"), "{refusal}");
}

#[test]
fn orc_files_are_read_in_place() {
    let mut house = House::new();
    let folder = data("hive/spark_orc_nested");
    let rows = rows_of(&mut house, &format!("'{}/data/*.orc'", folder.display()));
    let expected = fs::read_to_string(folder.join("expected.jsonl")).unwrap();
    assert_eq!(rows, sorted(expected.lines().map(|row| serde_json::from_str(row).unwrap())));
}
