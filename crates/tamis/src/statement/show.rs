//! DESCRIBE, SHOW, and SET with no value.

use arrow::array::StringArray;
use arrow::compute::ilike;
use tamis_model::Column;

use super::answer::Answer;
use crate::error::{Failure, Outcome};
use crate::plan::Context;
use crate::settings::Settings;

/// The columns, and then in Hive's manner a section for the partitions and one for the layout.
pub(super) fn describe(context: &Context, name: &str) -> Outcome<Option<Answer>> {
    let table = context.table(name)?.table;
    let column = |column: &Column| {
        [
            column.name.clone(),
            column.column_type.to_string(),
            column.comment.clone().unwrap_or_default(),
        ]
    };
    let fact = |name: &str, value: String| [name.into(), value, String::new()];
    let mut rows: Vec<_> = table.all_columns().map(column).collect();
    let mut section = |title: &str, lines: Vec<[String; 3]>| {
        if !lines.is_empty() {
            rows.extend(
                [fact("", String::new()), fact(title, String::new())].into_iter().chain(lines),
            );
        }
    };
    section("# Partition Information", table.partition_columns.iter().map(column).collect());

    let mut facts = Vec::new();
    if let Some(spec) = &table.layout.buckets {
        let clustered: Vec<_> =
            spec.columns.iter().map(|&at| table.columns[at].name.as_str()).collect();
        let sorted = table.layout.sorted_by.iter().map(|key| {
            format!(
                "{} {}",
                table.columns[key.column].name,
                if key.descending { "DESC" } else { "ASC" }
            )
        });
        facts.push(fact("Num Buckets", spec.count.to_string()));
        facts.push(fact("Bucket Columns", clustered.join(", ")));
        facts.push(fact("Sort Columns", sorted.collect::<Vec<_>>().join(", ")));
    }
    facts.extend(table.comment.iter().map(|comment| fact("Comment", comment.clone())));
    facts.extend(table.properties.iter().map(|(key, value)| fact(key, value.clone())));
    section("# Table Information", facts);
    Answer::of_text(["col_name", "data_type", "comment"], rows)
}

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

pub(super) fn partitions(context: &Context, name: &str) -> Outcome<Option<Answer>> {
    let entry = context.table(name)?;
    if entry.table.partition_columns.is_empty() {
        return Err(Failure::invalid(format!("table {name} is not partitioned")));
    }
    let partitions = context.snapshot.partitions(&entry)?;
    Answer::of_text(
        ["partition"],
        partitions.into_iter().map(|partition| [partition.name]).collect(),
    )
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
