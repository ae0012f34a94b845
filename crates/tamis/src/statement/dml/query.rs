//! SELECT.

use crate::logical::{Attribute, Plan};
use arrow::datatypes::SchemaRef;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::{StreamExt, TryStreamExt};
use tamis_model::ScalarType;
use tamis_sql::Query;

use crate::adaptive::{AdaptiveDriver, Mode, PlannedQuery};
use crate::bind::Binder;
use crate::context::QueryContext;
use crate::error::Result;
use crate::statement::result_set::ResultSet;

/// The columns that a client gets for a bound query.
fn result_schema(logical: &Plan) -> SchemaRef {
    let field =
        |column: &Attribute| Field::new(column.name(), result_type(&column.data_type), true);
    Arc::new(Schema::new(logical.columns.iter().map(field).collect::<Vec<_>>()))
}

/// Binds a query, and runs all its phases but the last.
async fn last_phase(
    context: &Arc<QueryContext>,
    query: Query,
    mode: Mode,
) -> Result<(SchemaRef, PlannedQuery)> {
    let binder = Binder::of(context.for_binder(), &query)?;
    let logical = binder.plan(&query)?;
    let schema = result_schema(&logical);
    let mut driver = AdaptiveDriver::new(context, mode);
    Ok((schema, driver.run_early_phases(logical, &binder.hints()).await?))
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

/// Just the columns of a query, which is bound and neither planned nor run.
pub(crate) fn no_rows(context: &QueryContext, query: &Query) -> Result<ResultSet> {
    let logical = Binder::of(context.for_binder(), query)?.plan(query)?;
    Ok(ResultSet::of_batch(RecordBatch::new_empty(result_schema(&logical))))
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
