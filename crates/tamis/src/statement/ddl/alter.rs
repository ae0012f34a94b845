//! ALTER TABLE, for all but partitions. It changes only the catalog, so every file that the table
//! has must still read as it did.

use std::collections::BTreeMap;
use std::sync::Arc;

use tamis_catalog::{Change, TableEntry};
use tamis_model::{
    BUCKETING_VERSION, Column, ColumnType, ErrorKind, Lifecycle, ScalarType, Table, convert,
};
use tamis_sql::{Alteration, COMMENT, Name};
use tamis_storage::index::hashes_alike;

use super::create_table::{check_defaults, check_properties, layout};
use super::external::has_files;
use crate::context::QueryContext;
use crate::error::{EngineError, Result};

fn unsupported(message: String) -> EngineError {
    EngineError::new(ErrorKind::Unsupported, message)
}

pub(crate) fn run(context: &QueryContext, name: &Name, change: Alteration) -> Result<()> {
    let suits_views = matches!(
        change,
        Alteration::Rename(_)
            | Alteration::SetProperties(_)
            | Alteration::UnsetProperties { .. }
            | Alteration::ChangeColumn { column_type: None, .. }
    );
    let entry = if suits_views {
        context.names.relation(&context.names.qualify(name))?
    } else {
        context.names.table(name)?
    };
    let mut table = Table::clone(&entry.table);
    match change {
        Alteration::Rename(to) => return rename(context, entry.table, to),
        Alteration::Cluster(clustering) => table.layout = layout(&table, clustering)?,
        Alteration::AddColumns { columns, if_not_exists } => {
            add_columns(context, &mut table, columns, if_not_exists)?
        }
        Alteration::ChangeColumn { column, name, column_type, comment } => {
            change_column(&mut table, &column, name, column_type, comment)?
        }
        Alteration::SetProperties(properties) => {
            set_properties(context, &entry, &mut table, properties)?
        }
        Alteration::UnsetProperties { keys, if_exists } => {
            for key in keys {
                let was = if key == COMMENT {
                    table.comment.take()
                } else {
                    table.properties.remove(&key)
                };
                if was.is_none() && !if_exists {
                    return Err(EngineError::invalid(format!(
                        "table {} has no property {key}; say IF EXISTS",
                        table.name
                    )));
                }
            }
        }
        Alteration::SetLifecycle(days) => {
            table.lifecycle = Some(Lifecycle {
                days,
                is_enabled: table.lifecycle.is_none_or(|lifecycle| lifecycle.is_enabled),
            });
        }
        Alteration::EnableLifecycle(is_enabled) => match &mut table.lifecycle {
            Some(lifecycle) => lifecycle.is_enabled = is_enabled,
            None => {
                return Err(EngineError::invalid(format!(
                    "table {} has no lifecycle; give it one with SET LIFECYCLE",
                    table.name
                )));
            }
        },
    }
    table.validate()?;
    context.commit(&[Change::AlterTable(Arc::new(table))])
}

/// A new name with no database is in the one in use, as in Hive.
fn rename(context: &QueryContext, table: Arc<Table>, to: Name) -> Result<()> {
    let to = context.names.new_name(&to)?;
    if context.transaction.table(&to)?.is_some() {
        return Err(EngineError::invalid(format!("table {to} already exists; DROP it first")));
    }
    tamis_model::check_name("table", &to.table)?;
    context.commit(&[Change::RenameTable(table, to)])
}

fn add_columns(
    context: &QueryContext,
    table: &mut Table,
    columns: Vec<Column>,
    if_not_exists: bool,
) -> Result<()> {
    check_defaults(context, &columns)?;
    if table.format.delimited().is_some_and(|options| options.last_column_takes_rest) {
        return Err(unsupported(format!(
            "the last column of table {} takes the rest of each line, so none can follow it",
            table.name
        )));
    }
    for column in columns {
        if column.is_required || column.default.is_some() {
            return Err(unsupported(format!(
                "column {}: a new column is NULL in the rows there are, so it cannot be NOT NULL or have a DEFAULT",
                column.name
            )));
        } else if table.column(&column.name).is_err() {
            table.columns.push(column);
        } else if !if_not_exists {
            return Err(EngineError::invalid(format!(
                "table {} already has a column {}; say IF NOT EXISTS",
                table.name, column.name
            )));
        }
    }
    Ok(())
}

fn change_column(
    table: &mut Table,
    column: &str,
    name: Option<String>,
    column_type: Option<ColumnType>,
    comment: Option<String>,
) -> Result<()> {
    let (at, old) = table.column(column)?;
    let mut new = Column {
        name: name.unwrap_or_else(|| old.name.clone()),
        column_type: column_type.unwrap_or_else(|| old.column_type.clone()),
        ..old.clone()
    };
    if let Some(text) = comment {
        new.comment = Some(text).filter(|text| !text.is_empty());
    }
    let from = &old.column_type;
    let to = &new.column_type;
    let why = if at >= table.columns.len() && (new.name != old.name || to != from) {
        "it names the table's directories, so only its comment can change".into()
    } else if new.name != old.name
        && table.kind.external_location().is_some()
        && table.format.delimited().is_none()
    {
        "an external table's columns are found in its files by name, so it cannot be renamed".into()
    } else if !widens(from, to, table.format.delimited().is_some()) {
        format!(
            "{from} cannot be widened to {to}; add a column and fill it with UPDATE, or use CREATE TABLE ... AS SELECT"
        )
    } else if let Some(index) = table
        .indexes
        .iter()
        .find(|index| index.columns.contains(&at) && !hashes_alike(&from.arrow(), &to.arrow()))
    {
        format!(
            "index {} is on it as {from}; drop the index, and create it again afterwards",
            index.name
        )
    } else {
        if let Some(spec) = &mut table.layout.buckets {
            spec.columns
                .iter()
                .zip(&mut spec.types)
                .filter(|(position, _)| **position == at)
                .for_each(|(_, key_type)| key_type.clone_from(to));
        }
        table
            .columns
            .iter_mut()
            .chain(&mut table.partition_columns)
            .skip(at)
            .take(1)
            .for_each(|column| column.clone_from(&new));
        return Ok(());
    };
    Err(unsupported(format!("column {column}: {why}")))
}

/// Whether every value keeps its meaning and its order. In text, `0.1` would be another DOUBLE
/// than the FLOAT that it stood for.
fn widens(from: &ColumnType, to: &ColumnType, is_text: bool) -> bool {
    use ScalarType::{Char, Date, DateTime, Float, String, Timestamp, Varchar};
    match from.scalar().zip(to.scalar()) {
        _ if from == to => true,
        Some((Char(old), Char(new))) => old <= new,
        Some((Char(old), Varchar(new))) => u16::from(old) <= new,
        Some((Varchar(old), Varchar(new))) => old <= new,
        Some((old, new)) if old.is_text() || new.is_text() => old.is_text() && new == String,
        Some((Timestamp, DateTime)) | None => false,
        Some((Float | Date, _)) if is_text => false,
        Some((old, new)) => convert::is_widening(&old.arrow(), &new.arrow()),
    }
}

fn set_properties(
    context: &QueryContext,
    entry: &TableEntry,
    table: &mut Table,
    mut properties: BTreeMap<String, String>,
) -> Result<()> {
    if let Some(text) = properties.remove(COMMENT) {
        table.comment = Some(text).filter(|text| !text.is_empty());
    }
    if properties.keys().any(|key| key.eq_ignore_ascii_case("external")) {
        return Err(unsupported(
            "a table cannot change between external and managed; use CREATE TABLE ... AS SELECT"
                .into(),
        ));
    }
    tamis_sql::respell(&mut table.format, &mut properties)?;
    if table.format != entry.table.format && has_files(context, &table.name)? {
        return Err(unsupported(format!(
            "table {} has files, which that would read differently; make a new table with these properties",
            table.name
        )));
    }
    check_properties(context, table, &properties)?;
    if let Some((spec, hash)) = table.layout.buckets.as_mut().zip(properties.get(BUCKETING_VERSION))
    {
        spec.hash = hash.parse()?;
    }
    table.properties.append(&mut properties);
    Ok(())
}
