//! Finds tables and databases by name, and says what was probably meant when there is none.

use tamis_catalog::{Database, TableEntry, Transaction};
use tamis_model::{Error, ErrorKind, INFORMATION_SCHEMA, Result, TableName, convert, suggestion};

pub(crate) fn database(transaction: &dyn Transaction, name: &str) -> Result<Database> {
    let all = transaction.databases()?;
    all.iter().find(|database| database.name == name).cloned().ok_or_else(|| {
        if name == INFORMATION_SCHEMA {
            return Error::invalid(format!("{name} can only be read, with SELECT"));
        }
        let help = match suggestion(name, all.iter().map(|database| &database.name)) {
            near if near.is_empty() => "; SHOW DATABASES lists those that do".into(),
            near => near,
        };
        Error::new(ErrorKind::NotFound, format!("database {name} does not exist{help}")).about(name)
    })
}

/// A table or a view.
pub(crate) fn relation(transaction: &dyn Transaction, name: &TableName) -> Result<TableEntry> {
    if let Some(entry) = transaction.table(name)? {
        return Ok(entry);
    }
    database(transaction, &name.database)?;
    let others = transaction.tables(&name.database)?;
    let mut help = match suggestion(&name.table, others.iter().map(|entry| &entry.table.name.table))
    {
        _ if others.is_empty() => {
            format!(
                "; database {} of the warehouse {} has no tables",
                name.database,
                transaction.warehouse().display()
            )
        }
        near if near.is_empty() => "; SHOW TABLES lists those that do".into(),
        near => near,
    };
    for other in transaction.databases()? {
        if transaction.table(&TableName { database: other.name.clone(), ..name.clone() })?.is_some()
        {
            help = format!("; did you mean {}.{}?", other.name, name.table);
        }
    }
    Err(Error::new(ErrorKind::NotFound, format!("table {name} does not exist{help}"))
        .about(&name.table))
}

pub(crate) fn table(transaction: &dyn Transaction, name: &TableName) -> Result<TableEntry> {
    let entry = relation(transaction, name)?;
    match entry.table.kind.as_view() {
        None => Ok(entry),
        Some(_) => {
            Err(Error::invalid(format!("{name} is a view, and this needs a table"))
                .about(&name.table))
        }
    }
}

/// `max_pt`. Values are compared in their column's type.
pub(crate) fn latest_partition(
    transaction: &dyn Transaction,
    database: &str,
    written: &str,
) -> Result<String> {
    let written = written.trim().replace('`', "").to_lowercase();
    let (database, unqualified) = written.split_once('.').unwrap_or((database, &written));
    let name = TableName { database: database.into(), table: unqualified.into() };
    let entry = table(transaction, &name)?;
    let Some(partition_column) = entry.table.partition_columns.first() else {
        return Err(Error::invalid(format!("max_pt: table {name} is not partitioned")));
    };
    let partitions = transaction.last_partitions(&entry)?;
    let texts: arrow::array::StringViewArray =
        partitions.iter().map(|partition| partition.values.0[0].as_deref()).collect();
    let values =
        convert::cast_column(&(std::sync::Arc::new(texts) as _), &partition_column.column_type)?;
    for position in arrow::compute::sort_to_indices(&values, None, None)?.values().iter().rev() {
        let partition = &partitions[*position as usize];
        if let Some(value) = &partition.values.0[0] {
            return Ok(value.clone());
        }
    }
    Err(Error::invalid(format!("max_pt: no partition of table {name} has rows")))
}
