//! Data frames: rows in a caller's memory that a session reads as a table.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{RecordBatch, RecordBatchOptions, RecordBatchReader};
use arrow::datatypes::{Field, Schema};
use datafusion::datasource::MemTable;
use tamis_model::ColumnType;
use tamis_model::convert::nested::{self, MemberMatching};
use tamis_model::convert::{self};
use tamis_storage::BATCH_ROWS;

use crate::error::{EngineError, Result};

/// Rows from elsewhere as a table, with its names in lower case and its columns in our types.
/// A timestamp with a zone is shown in `zone`.
pub(crate) fn to_table(rows: &mut dyn RecordBatchReader, zone: Tz) -> Result<MemTable> {
    let given = rows.schema();
    let mut fields = Vec::<Field>::new();
    let mut types = Vec::new();
    for field in given.fields() {
        let name = field.name().to_lowercase();
        let data_type = field.data_type();
        let held = ColumnType::holding(data_type)
            .or(data_type.is_null().then_some(tamis_model::ScalarType::String.into()));
        let held = held.ok_or_else(|| {
            EngineError::invalid(format!(
                "column {name}: Tamis has no type for {data_type}; convert it, or leave it out"
            ))
        })?;
        if fields.iter().any(|other| *other.name() == name) {
            return Err(EngineError::invalid(format!("two columns are named {name}; rename one")));
        }
        fields.push(Field::new(name, held.arrow(), true));
        types.push(held);
    }
    let schema = Arc::new(Schema::new(fields));
    let mut batches = Vec::new();
    for batch in rows {
        let batch = batch?;
        let columns =
            batch.columns().iter().zip(&types).zip(schema.fields()).map(|((column, to), field)| {
                let converted =
                    nested::convert(column, to, MemberMatching::ByName, &|values, to| {
                        convert::fit_in(values, to, zone)
                    });
                converted.map_err(|error| error.within(format_args!("column {}", field.name())))
            });
        let count = batch.num_rows();
        let columns = columns.collect::<Result<_, _>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(count));
        let batch = RecordBatch::try_new_with_options(Arc::clone(&schema), columns, &options)?;
        let starts = (0..count).step_by(BATCH_ROWS);
        batches.extend(starts.map(|start| batch.slice(start, BATCH_ROWS.min(count - start))));
    }
    Ok(MemTable::try_new(schema, vec![batches])?)
}
