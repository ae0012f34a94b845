use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, Int32Array, StringArray};
use serde_json::Value;
use tamis_model::{BucketHash, BucketSpec, ScalarType, convert};

fn column(column_type: &Value, value: &Value) -> ArrayRef {
    let column_type: ScalarType = column_type.as_str().unwrap().parse().unwrap();
    let given: ArrayRef = match (column_type, value.as_str()) {
        (ScalarType::Binary, Some(hex)) => {
            let byte = |position| u8::from_str_radix(&hex[position..position + 2], 16).unwrap();
            let bytes: Vec<_> = (0..hex.len()).step_by(2).map(byte).collect();
            Arc::new(BinaryArray::from_vec(vec![&bytes]))
        }
        (_, text) => Arc::new(StringArray::from(vec![text])),
    };
    convert::fit(&given, column_type).unwrap()
}

#[test]
fn hashes_are_those_of_hive_and_spark() {
    let mut checked = 0;
    for line in include_str!("bucket-hashes.jsonl").lines() {
        let vector: Value = serde_json::from_str(line).unwrap();
        let list = |name: &str| vector[name].as_array().unwrap().iter();
        let has_nanoseconds = list("types").zip(list("values")).any(|(type_text, value)| {
            type_text == "timestamp" && value.as_str().is_some_and(|text| text.len() > 26)
        });
        if !has_nanoseconds {
            let key: Vec<_> =
                list("types").zip(list("values")).map(|(t, v)| column(t, v)).collect();
            let types = list("types").map(|name| name.as_str().unwrap().parse().unwrap());
            let version = vector["scheme"].as_str().unwrap().trim_start_matches("hive");
            let hashes =
                version.parse::<BucketHash>().unwrap().rows(&key, &types.collect::<Vec<_>>());
            assert_eq!(hashes.unwrap()[0], vector["hash"], "{line}");
            checked += 1;
        }
    }
    assert!(checked > 450, "only {checked} vectors were checked");
}

#[test]
fn a_negative_hash_loses_its_sign_bit_before_the_modulo() {
    let spec = BucketSpec {
        columns: vec![0],
        types: vec![ScalarType::TinyInt.into()],
        hash: BucketHash::Hive2,
        count: 3,
    };
    // A TINYINT is its own hash. `abs` would give bucket 2, and a positive modulus bucket 1.
    let key =
        convert::cast(&(Arc::new(Int32Array::from(vec![-2])) as ArrayRef), ScalarType::TinyInt);
    assert_eq!(spec.buckets(&[key.unwrap()]).unwrap(), [0]);
}
