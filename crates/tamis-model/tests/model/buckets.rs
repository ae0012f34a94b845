use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, Int32Array, StringArray};
use serde_json::Value;
use tamis_model::{BucketHash, BucketSpec, ColumnType, convert};

fn column(column_type: &Value, value: &Value) -> ArrayRef {
    let column_type: ColumnType = column_type.as_str().unwrap().parse().unwrap();
    let given: ArrayRef = match (column_type, value.as_str()) {
        (ColumnType::Binary, Some(hex)) => {
            let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
            let bytes: Vec<_> = (0..hex.len()).step_by(2).map(byte).collect();
            Arc::new(BinaryArray::from_vec(vec![&bytes]))
        }
        (_, text) => Arc::new(StringArray::from(vec![text])),
    };
    convert::fit(&given, column_type, "key").unwrap()
}

#[test]
fn hashes_are_those_of_hives_version_2() {
    let mut checked = 0;
    for line in include_str!("hive-bucket-hashes.jsonl").lines() {
        let vector: Value = serde_json::from_str(line).unwrap();
        let list = |name: &str| vector[name].as_array().unwrap().iter();
        let has_nanoseconds = list("types").zip(list("values")).any(|(own, value)| {
            own == "timestamp" && value.as_str().is_some_and(|text| text.len() > 26)
        });
        if !has_nanoseconds {
            let key: Vec<_> =
                list("types").zip(list("values")).map(|(t, v)| column(t, v)).collect();
            assert_eq!(BucketHash::Hive2.rows(&key).unwrap()[0], vector["hash"], "{line}");
            checked += 1;
        }
    }
    assert!(checked > 150, "only {checked} vectors were checked");
}

#[test]
fn a_negative_hash_loses_its_sign_bit_before_the_modulo() {
    let spec = BucketSpec { columns: vec![0], hash: BucketHash::Hive2, count: 3 };
    // A TINYINT is its own hash. `abs` would give bucket 2, and a positive modulus bucket 1.
    let key =
        convert::cast(&(Arc::new(Int32Array::from(vec![-2])) as ArrayRef), ColumnType::TinyInt);
    assert_eq!(spec.buckets(&[key.unwrap()]).unwrap(), [0]);
}
