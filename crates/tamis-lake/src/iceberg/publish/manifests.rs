//! Writes a published snapshot's manifests, and the list of them.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use serde_json::{Value, json};
use tamis_model::{Column, Error, Result, ScalarType, Table, convert};
use tamis_storage::avro_container::{self, AvroValue};

use super::schema::{FIRST_PARTITION_ID, primitive_name};
use super::{PublishedFile, PublishedPartition};
use crate::iceberg::datum::{Datum, Primitive};
use crate::iceberg::metadata::{PartitionSpec, Schema};

const ADDED: i64 = 1;

fn required(name: &str, id: i32, avro_type: Value) -> Value {
    json!({"name": name, "field-id": id, "type": avro_type})
}

fn optional(name: &str, id: i32, avro_type: Value) -> Value {
    json!({"name": name, "field-id": id, "type": ["null", avro_type], "default": null})
}

fn record(name: &str, fields: Vec<Value>) -> Value {
    json!({"type": "record", "name": name, "fields": fields})
}

/// A map from a column's id to a bound.
fn bounds_field(name: &str, [id, key_id, value_id]: [i32; 3]) -> Value {
    let pair = record(
        &format!("k{key_id}_v{value_id}"),
        vec![required("key", key_id, json!("int")), required("value", value_id, json!("bytes"))],
    );
    optional(name, id, json!({"type": "array", "logicalType": "map", "items": pair}))
}

/// The fewest bytes that hold every decimal of a precision.
fn decimal_bytes(precision: u8) -> usize {
    (10u128.pow(precision.into()).ilog2() + 2).div_ceil(8) as usize
}

fn avro_type(primitive: Primitive, scalar: ScalarType, id: i32) -> Value {
    match primitive {
        Primitive::Date => json!({"type": "int", "logicalType": "date"}),
        Primitive::Timestamp { .. } => {
            json!({"type": "long", "logicalType": "timestamp-micros", "adjust-to-utc": false})
        }
        Primitive::Decimal(precision, scale) => {
            json!({"type": "fixed", "name": format!("decimal_{id}"), "size": decimal_bytes(precision), "logicalType": "decimal", "precision": precision, "scale": scale})
        }
        _ => json!(primitive_name(scalar)),
    }
}

fn avro_value(value: Datum, primitive: Primitive) -> AvroValue {
    match (value, primitive) {
        (Datum::Boolean(value), _) => AvroValue::Boolean(value),
        (Datum::Number(digits), Primitive::Decimal(precision, _)) => {
            AvroValue::Fixed(digits.to_be_bytes()[16 - decimal_bytes(precision)..].into())
        }
        (Datum::Number(number), _) => AvroValue::Long(number as i64),
        (Datum::Float(bits), Primitive::Float) => AvroValue::Float(f64::from_bits(bits) as f32),
        (Datum::Float(bits), _) => AvroValue::Double(f64::from_bits(bits)),
        (Datum::Text(text), _) => AvroValue::Bytes(text.into()),
        (Datum::Bytes(bytes), _) => AvroValue::Bytes(bytes),
    }
}

/// A column whose values are not nested.
struct ScalarColumn {
    id: u32,
    scalar: ScalarType,
    primitive: Primitive,
}

impl ScalarColumn {
    fn all_of(columns: &[Column]) -> Result<Vec<Self>> {
        let scalars =
            columns.iter().filter_map(|column| Some((column.id, column.column_type.scalar()?)));
        scalars
            .map(|(id, scalar)| {
                Ok(Self { id, scalar, primitive: Primitive::parse(&primitive_name(scalar))? })
            })
            .collect()
    }

    /// The value that the catalog has as this text.
    fn datum(&self, text: Option<&str>) -> Result<Option<Datum>> {
        let texts: ArrayRef = Arc::new(StringViewArray::from(vec![text]));
        let typed = if self.scalar.is_text() {
            cast(&texts, &DataType::Utf8)?
        } else {
            convert::cast(&texts, self.scalar)?
        };
        Ok(Datum::all_of(&typed)?.pop().flatten())
    }
}

/// Writes those of one snapshot.
pub(super) struct ManifestWriter {
    columns: Vec<ScalarColumn>,
    partition_columns: Vec<ScalarColumn>,
    /// The Avro schema of a manifest, and its metadata.
    entry_schema: String,
    metadata: Vec<(&'static str, String)>,
    spec_id: i32,
    version: i64,
}

impl ManifestWriter {
    pub fn new(
        table: &Table,
        (schema, spec): (&Schema, &PartitionSpec),
        version: i64,
    ) -> Result<Self> {
        let partition_columns = ScalarColumn::all_of(&table.partition_columns)?;
        let partition_field = |(id, (column, field)): (i32, (&ScalarColumn, &Column))| {
            optional(&avro_name(&field.name), id, avro_type(column.primitive, column.scalar, id))
        };
        let partition = (FIRST_PARTITION_ID..)
            .zip(partition_columns.iter().zip(&table.partition_columns))
            .map(partition_field)
            .collect();
        let file = vec![
            required("content", 134, json!("int")),
            required("file_path", 100, json!("string")),
            required("file_format", 101, json!("string")),
            required("partition", 102, record("r102", partition)),
            required("record_count", 103, json!("long")),
            required("file_size_in_bytes", 104, json!("long")),
            bounds_field("lower_bounds", [125, 126, 127]),
            bounds_field("upper_bounds", [128, 129, 130]),
        ];
        let entry = vec![
            required("status", 0, json!("int")),
            optional("snapshot_id", 1, json!("long")),
            optional("sequence_number", 3, json!("long")),
            optional("file_sequence_number", 4, json!("long")),
            required("data_file", 2, record("r2", file)),
        ];
        let metadata = vec![
            ("schema", json!(schema).to_string()),
            ("schema-id", schema.schema_id.to_string()),
            ("partition-spec", json!(spec.fields).to_string()),
            ("partition-spec-id", spec.spec_id.to_string()),
            ("format-version", "2".into()),
            ("content", "data".into()),
        ];
        let mut columns = ScalarColumn::all_of(&table.columns)?;
        columns.retain(|column| {
            !matches!(column.primitive, Primitive::Float | Primitive::Double | Primitive::Binary)
        });
        Ok(Self {
            columns,
            partition_columns,
            entry_schema: record("manifest_entry", entry).to_string(),
            metadata,
            spec_id: spec.spec_id,
            version,
        })
    }

    fn values_of(&self, partition: &PublishedPartition) -> Result<Vec<(Option<Datum>, Primitive)>> {
        if partition.values.0.len() != self.partition_columns.len() {
            return Err(Error::internal("a partition does not have a value for each column"));
        }
        self.partition_columns
            .iter()
            .zip(&partition.values.0)
            .map(|(column, text)| Ok((column.datum(text.as_deref())?, column.primitive)))
            .collect()
    }

    pub fn manifest(
        &self,
        partition: &PublishedPartition,
        files: &[PublishedFile],
    ) -> Result<Vec<u8>> {
        let values = self.values_of(partition)?;
        let text = |text: &str| AvroValue::Bytes(text.into());
        let mut entries = Vec::new();
        for file in files {
            let (mut lower, mut upper) = (Vec::new(), Vec::new());
            for (column, bounds) in self
                .columns
                .iter()
                .filter_map(|column| Some((column, file.bounds.get(&column.id)?)))
            {
                let pair = |bound: Datum| {
                    AvroValue::Record(vec![
                        AvroValue::Long(column.id.into()),
                        AvroValue::Bytes(bound.to_bound(column.primitive)),
                    ])
                };
                if let Some((min, max)) =
                    column.datum(Some(&bounds.min))?.zip(column.datum(Some(&bounds.max))?)
                {
                    lower.push(pair(min));
                    upper.push(pair(max));
                }
            }
            let partition = values.iter().map(|(value, primitive)| {
                AvroValue::optional(value.clone().map(|value| avro_value(value, *primitive)))
            });
            let data_file = vec![
                AvroValue::Long(0),
                text(&super::url_of(&file.meta.uri)),
                text("PARQUET"),
                AvroValue::Record(partition.collect()),
                AvroValue::Long(file.rows.cast_signed()),
                AvroValue::Long(file.meta.bytes.cast_signed()),
                AvroValue::optional(Some(AvroValue::Array(lower))),
                AvroValue::optional(Some(AvroValue::Array(upper))),
            ];
            let version = || AvroValue::optional(Some(AvroValue::Long(self.version)));
            entries.push(AvroValue::Record(vec![
                AvroValue::Long(ADDED),
                version(),
                version(),
                version(),
                AvroValue::Record(data_file),
            ]));
        }
        Ok(avro_container::write(&self.entry_schema, &self.metadata, &entries))
    }

    /// For a manifest that version `added_at` wrote.
    pub fn list_entry(
        &self,
        partition: &PublishedPartition,
        (url, bytes): (String, u64),
        added_at: i64,
    ) -> Result<AvroValue> {
        let summary = |(value, primitive): (Option<Datum>, Primitive)| {
            let is_nan = matches!(value, Some(Datum::Float(bits)) if f64::from_bits(bits).is_nan());
            let bound = || {
                AvroValue::optional(
                    value
                        .as_ref()
                        .filter(|_| !is_nan)
                        .map(|value| AvroValue::Bytes(value.to_bound(primitive))),
                )
            };
            AvroValue::Record(vec![
                AvroValue::Boolean(value.is_none()),
                AvroValue::optional(Some(AvroValue::Boolean(is_nan))),
                bound(),
                bound(),
            ])
        };
        let summaries = AvroValue::optional(Some(AvroValue::Array(
            self.values_of(partition)?.into_iter().map(summary).collect(),
        )));
        let numbers = [
            bytes.cast_signed(),
            self.spec_id.into(),
            0,
            added_at,
            added_at,
            added_at,
            partition.files.cast_signed(),
            0,
            0,
            partition.rows.cast_signed(),
            0,
            0,
        ];
        Ok(AvroValue::Record(
            [AvroValue::Bytes(url.into())]
                .into_iter()
                .chain(numbers.map(AvroValue::Long))
                .chain([summaries])
                .collect(),
        ))
    }

    pub fn list(&self, entries: &[AvroValue], parent: Option<i64>) -> Vec<u8> {
        let plain = [
            ("manifest_path", 500, "string"),
            ("manifest_length", 501, "long"),
            ("partition_spec_id", 502, "int"),
            ("content", 517, "int"),
            ("sequence_number", 515, "long"),
            ("min_sequence_number", 516, "long"),
            ("added_snapshot_id", 503, "long"),
            ("added_files_count", 504, "int"),
            ("existing_files_count", 505, "int"),
            ("deleted_files_count", 506, "int"),
            ("added_rows_count", 512, "long"),
            ("existing_rows_count", 513, "long"),
            ("deleted_rows_count", 514, "long"),
        ];
        let summary = vec![
            required("contains_null", 509, json!("boolean")),
            optional("contains_nan", 518, json!("boolean")),
            optional("lower_bound", 510, json!("bytes")),
            optional("upper_bound", 511, json!("bytes")),
        ];
        let summaries = optional(
            "partitions",
            507,
            json!({"type": "array", "element-id": 508, "items": record("r508", summary)}),
        );
        let fields = plain
            .into_iter()
            .map(|(name, id, avro_type)| required(name, id, json!(avro_type)))
            .chain([summaries]);
        let metadata = [
            ("snapshot-id", self.version.to_string()),
            ("parent-snapshot-id", parent.map_or("null".into(), |id| id.to_string())),
            ("sequence-number", self.version.to_string()),
            ("format-version", "2".into()),
        ];
        avro_container::write(
            &record("manifest_file", fields.collect()).to_string(),
            &metadata,
            entries,
        )
    }
}

/// Avro's names have only ASCII's letters, digits and underscores. Readers go by the id.
fn avro_name(name: &str) -> String {
    let spell = |(position, c): (usize, char)| match c {
        '0'..='9' if position == 0 => format!("_{c}"),
        _ if c.is_ascii_alphanumeric() || c == '_' => c.into(),
        _ => format!("_x{:X}", u32::from(c)),
    };
    name.chars().enumerate().map(spell).collect()
}
