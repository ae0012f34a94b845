//! SELECT.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::{StreamExt, TryStreamExt};
use tamis_model::ScalarType;
use tamis_sql::Query;

use crate::adaptive::{self, Mode, PlannedQuery};
use crate::bind::Binder;
use crate::context::QueryContext;
use crate::error::Result;
use crate::statement::result_set::ResultSet;

async fn last_phase(
    context: &Arc<QueryContext>,
    query: Query,
    mode: Mode,
) -> Result<(Schema, PlannedQuery)> {
    let binder = Binder::of(context.for_binder(), &query)?;
    let logical = binder.plan(&query)?;
    let fields = logical.columns.iter();
    let fields: Vec<_> = fields
        .map(|column| Field::new(column.name(), result_type(&column.data_type), true))
        .collect();
    let planned = adaptive::plan(context, logical, &binder.hints(), mode).await?;
    Ok((Schema::new(fields), planned))
}

/// Results hold plain strings. A view keeps alive the whole page that it points into, and not
/// every client reads views.
fn result_type(data_type: &DataType) -> DataType {
    match tamis_functions::computed_type(data_type) {
        Some(ScalarType::String) => DataType::Utf8,
        Some(ScalarType::Binary) => DataType::Binary,
        Some(known) => known.arrow(),
        None => data_type.clone(),
    }
}

pub(crate) async fn run(context: &Arc<QueryContext>, query: Query) -> Result<ResultSet> {
    let (schema, PlannedQuery { plan, input_rows, .. }) =
        last_phase(context, query, Mode::Run).await?;
    let schema = Arc::new(schema);
    let result = Arc::clone(&schema);
    let batches = execute_stream(plan, context.exec.task_for(input_rows))?.map(move |batch| {
        let batch = batch?;
        let strictly = CastOptions { safe: false, ..CastOptions::default() };
        let columns = batch.columns().iter().zip(result.fields());
        let columns =
            columns.map(|(column, field)| cast_with_options(column, field.data_type(), &strictly));
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(
            Arc::clone(&result),
            columns.collect::<Result<_, _>>()?,
            &options,
        )?)
    });
    Ok(ResultSet { schema, batches: batches.boxed() })
}

/// Just the columns of a query, which is planned and not run.
pub(crate) async fn no_rows(context: &Arc<QueryContext>, query: Query) -> Result<ResultSet> {
    let (schema, _) = last_phase(context, query, Mode::Explain).await?;
    Ok(ResultSet::of_batch(RecordBatch::new_empty(Arc::new(schema))))
}

/// Plans a query for EXPLAIN and, in [`Mode::Run`], runs it and throws its rows away.
pub(crate) async fn discard(
    context: &Arc<QueryContext>,
    query: Query,
    mode: Mode,
) -> Result<Arc<dyn ExecutionPlan>> {
    let (_, PlannedQuery { plan, .. }) = last_phase(context, query, mode).await?;
    if mode == Mode::Run {
        let mut batches = execute_stream(Arc::clone(&plan), Arc::clone(&context.exec.task))?;
        while batches.try_next().await?.is_some() {}
    }
    Ok(plan)
}
