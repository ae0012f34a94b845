//! `INPUT__FILE__NAME`, the path of the file that a table's row is in.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray, StringViewArray};
use arrow::datatypes::Int64Type;
use tamis_catalog::{FileId, Partition, TableEntry, Transaction};
use tamis_functions::HostFunction;
use tamis_model::markers::{FILE_ID, INPUT_FILE_NAME, ROW_NUMBER};
use tamis_model::{Result, ScalarType, Uri};

use super::scope::{NamedColumn, Relation};
use crate::logical::{NewColumns, Plan};
use crate::names::ResolvedTable;
use crate::source::BaseRelation;

/// A table's rows, and apart from their columns, that of their files' names.
pub(super) fn scan(
    transaction: &Arc<Transaction>,
    table: ResolvedTable,
    alias: &str,
) -> (Relation, Option<NamedColumn>) {
    let entry = table.entry.clone();
    let relation = Arc::new(BaseRelation::with_row_ids(table));
    let source = Arc::clone(&relation.source);
    let mut rows = Relation::of(Plan::table_as(relation, alias));
    let ids = rows
        .columns
        .iter()
        .filter(|column| column.name == FILE_ID)
        .map(|column| column.attribute.typed())
        .collect();
    rows.columns.retain(|column| ![FILE_ID, ROW_NUMBER].contains(&column.name.as_str()));
    let transaction = Arc::clone(transaction);
    let all = LazyLock::new(move || paths(&transaction, &entry));
    let look_up = move |ids: &[ArrayRef], _| {
        let ids = ids[0].as_primitive::<Int64Type>();
        let mut listed = HashMap::new();
        for id in ids.iter().flatten().filter(|_| source.finds_files()) {
            listed
                .entry(id)
                .or_insert_with(|| source.path_of(id).as_ref().map(url_of).unwrap_or_default());
        }
        let all =
            if source.finds_files() { &listed } else { all.as_ref().map_err(Clone::clone)? };
        Ok(Arc::new(ids.iter().map(|id| all.get(&id?)).collect::<StringViewArray>()) as ArrayRef)
    };
    // Its argument is a column of this scan alone, so two tables' calls are never equal.
    let function = HostFunction {
        name: "file_name".into(),
        parameters: vec![ScalarType::BigInt.into()],
        returns: ScalarType::String.into(),
        body: Arc::new(look_up),
    };
    let mut computed = NewColumns::default();
    let column = NamedColumn {
        is_virtual: true,
        ..NamedColumn::new(INPUT_FILE_NAME, computed.add(INPUT_FILE_NAME, function.call(ids)))
    };
    (Relation { plan: computed.over(rows.plan), ..rows }, Some(column))
}

fn url_of(file: &Uri) -> String {
    if file.as_local().is_some() { format!("file://{file}") } else { file.to_string() }
}

/// A managed table's files have the paths at which other engines see them, if the warehouse has a Hive layout.
fn paths(transaction: &Transaction, entry: &TableEntry) -> Result<HashMap<FileId, String>> {
    let partitions = transaction.partitions(entry)?;
    let names: HashMap<_, _> =
        partitions.iter().map(|partition| (partition.id, &partition.name)).collect();
    let directory = transaction
        .warehouse()
        .as_local()
        .filter(|_| entry.table.kind.has_hive_layout())
        .map(|path| path.join(entry.table.name.directory()));
    let mut paths = HashMap::new();
    for file in transaction.files(entry, &Partition::ids(&partitions))? {
        let uri = match names.get(&file.partition).zip(directory.as_ref()) {
            Some((partition, directory)) => Uri::from(directory.join(partition).join(&file.name)),
            None => file.file.uri.resolve(transaction.warehouse()),
        };
        paths.insert(file.id, url_of(&uri.absolute()?));
    }
    Ok(paths)
}
