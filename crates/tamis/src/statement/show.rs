//! SHOW, and SET with no value.

use arrow::array::StringArray;
use arrow::compute::ilike;
use tamis_sql::PartitionTest;

use super::answer::Answer;
use super::partition_clause::choose;
use crate::error::{Failure, Outcome};
use crate::plan::Context;
use crate::settings::Settings;

/// A pattern has `*` or `%` for any text, and `|` between choices.
pub(super) fn tables(context: &Context, pattern: Option<&str>) -> Outcome<Option<Answer>> {
    let choices = pattern.unwrap_or("*").split('|').map(|choice| choice.trim().replace('*', "%"));
    let choices = StringArray::from(choices.collect::<Vec<_>>());
    let mut rows = Vec::new();
    for name in context.snapshot.table_names()? {
        if ilike(&StringArray::new_scalar(&name), &choices)?.true_count() > 0 {
            rows.push([name]);
        }
    }
    Answer::of_text(["tab_name"], rows)
}

pub(super) fn partitions(
    context: &Context,
    name: &str,
    tests: &[PartitionTest],
) -> Outcome<Option<Answer>> {
    let entry = context.table(name)?;
    if entry.table.partition_columns.is_empty() {
        return Err(Failure::invalid(format!("table {name} is not partitioned")));
    }
    let partitions = choose(context, &entry, tests)?;
    Answer::of_text(
        ["partition"],
        partitions.into_iter().map(|partition| [partition.name]).collect(),
    )
}

/// A row for each line.
pub(super) fn create_table(context: &Context, name: &str) -> Outcome<Option<Answer>> {
    let statement = tamis_sql::create_statement(&context.table(name)?.table);
    Answer::of_text(["createtab_stmt"], statement.split('\n').map(|line| [line.into()]).collect())
}

pub(crate) fn settings(settings: &Settings, key: Option<&str>) -> Outcome<Option<Answer>> {
    let lines = match key {
        None => settings.all().into_iter().map(|(key, value)| [format!("{key}={value}")]).collect(),
        Some(key) => {
            let unset =
                || Failure::invalid(format!("{key} is not set; to set it, write SET {key}=VALUE"));
            vec![[format!("{key}={}", settings.lookup(key).ok_or_else(unset)?)]]
        }
    };
    Answer::of_text(["set"], lines)
}
