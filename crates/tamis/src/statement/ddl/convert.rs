//! Gives a column a type that its files cannot be read as, by rewriting them all in one commit.
//!
//! No value may change on the way. The old files stay in the table's history.

use std::sync::Arc;

use tamis_catalog::{Change, TableEntry};
use tamis_functions::TypedExpr;
use tamis_model::Table;

use super::create_table::check_defaults;
use crate::adaptive::{AdaptiveDriver, Mode};
use crate::context::QueryContext;
use crate::error::Result;
use crate::logical::{NewColumns, Plan};
use crate::source::BaseRelation;
use crate::statement::write::commit;
use crate::statement::write::target::WriteTarget;

/// `table` is the new definition of `entry`.
pub(super) async fn run(
    context: &Arc<QueryContext>,
    entry: TableEntry,
    table: Table,
) -> Result<()> {
    check_defaults(context, &table.columns)?;
    let old = Arc::clone(&entry.table);
    let partitions = context.transaction.partitions(&entry)?;
    let source = BaseRelation::of_partitions(
        entry.clone(),
        partitions.iter().map(|partition| partition.id).collect(),
    );
    context.transaction.note_read(&entry, Arc::new(tamis_catalog::WholeTable));
    let scan = Plan::table(Arc::new(source));

    let mut outputs = NewColumns::default();
    for column in table.all_columns() {
        for (was, attribute) in
            old.all_columns().zip(&scan.columns).filter(|(was, _)| was.id == column.id)
        {
            let mut value = attribute.typed();
            if was.column_type != column.column_type {
                let place = format!("column {}", was.name);
                let converted =
                    tamis_functions::fit_losslessly(value.expr, column.column_type.clone(), place)?;
                value = TypedExpr::new(converted, column.column_type.arrow());
            }
            outputs.add(&column.name, value);
        }
    }

    let table = Arc::new(table);
    let mut target = WriteTarget::new(Arc::clone(&table), Vec::new(), Vec::new())?;
    target.overwrite = true;
    target.definition = vec![Change::AlterTable(table)];
    let rows = target.fill(context, outputs.only(scan))?;
    let planned = AdaptiveDriver::new(context, Mode::Run).run_early_phases(rows, &[]).await?;
    let mut files = target.write_files(context, planned.plan).await?;
    // Files with no rows have the old type too.
    for partition in partitions {
        files.partitions.entry(partition.values).or_default();
    }
    commit::commit(context, vec![files]).await
}
