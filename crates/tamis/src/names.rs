//! Finds tables and databases by name, and says what was probably meant when there is none.

use arrow::array::{Scalar, StringViewArray};
use arrow::compute::kernels::cmp;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use tamis_model::ColumnType;
use tamis_model::partition::PartitionValues;

use datafusion::datasource::MemTable;
use tamis_catalog::{Database, Lease, TableEntry, Transaction};
use tamis_model::{Error, ErrorKind, INFORMATION_SCHEMA, Result, TableName, convert, suggestion};
use tamis_sql::Name;

use crate::roots::Roots;

/// The tables that only one session sees.
#[derive(Clone, Debug, Default)]
pub(crate) struct SessionTables {
    /// The owner of its temporary tables, once it has made one.
    pub lease: Option<Arc<dyn Lease>>,
    /// Its data frames, by name.
    pub frames: Arc<HashMap<String, Arc<MemTable>>>,
}

/// What names mean to one statement, and which of them it may use. It only reads.
#[derive(Clone, Debug)]
pub(crate) struct Namespace {
    pub transaction: Arc<dyn Transaction>,
    /// Where a name with no database is looked for.
    pub current_database: String,
    pub session: SessionTables,
    pub roots: Arc<Roots>,
    /// What `max_pt` has given so far. A write of the same table relies on it.
    pub latest_partitions: Arc<Mutex<Vec<LatestPartition>>>,
}

/// The result of one call of `max_pt`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LatestPartition {
    pub table: TableName,
    value: String,
    column_type: ColumnType,
}

impl LatestPartition {
    /// Whether a change to these partitions could change the result: whether any is not before it.
    pub fn depends_on(&self, changed: &[PartitionValues]) -> Result<bool> {
        let typed = |texts: StringViewArray| {
            convert::cast_column(&(Arc::new(texts) as _), &self.column_type)
        };
        let firsts = typed(changed.iter().map(|values| values.0.first()?.as_deref()).collect())?;
        let latest = Scalar::new(typed([Some(&self.value)].into_iter().collect())?);
        Ok(cmp::gt_eq(&firsts, &latest)?.true_count() > 0)
    }
}

impl Namespace {
    pub fn qualify(&self, written: &Name) -> TableName {
        let database = written.database.as_ref().unwrap_or(&self.current_database);
        TableName { database: database.clone(), table: written.table.clone() }
    }

    /// As [`Self::qualify`], in a database that must exist.
    pub fn new_name(&self, written: &Name) -> Result<TableName> {
        let name = self.qualify(written);
        self.database(&name.database).map(|_| name)
    }

    pub fn database(&self, name: &str) -> Result<Database> {
        let all = self.transaction.databases()?;
        all.iter().find(|database| database.name == name).cloned().ok_or_else(|| {
            if name == INFORMATION_SCHEMA {
                return Error::invalid(format!("{name} can only be read, with SELECT"));
            }
            let help = match suggestion(name, all.iter().map(|database| &database.name)) {
                near if near.is_empty() => "; SHOW DATABASES lists those that do".into(),
                near => near,
            };
            Error::new(ErrorKind::NotFound, format!("database {name} does not exist{help}"))
                .about(name)
        })
    }

    /// A table or a view.
    pub fn relation(&self, name: &TableName) -> Result<TableEntry> {
        if let Some(entry) = self.transaction.table(name)? {
            if let Some(location) = entry.table.kind.location() {
                self.roots.admit(location)?;
            }
            return Ok(entry);
        }
        self.database(&name.database)?;
        let others = self.transaction.tables(&name.database)?;
        let mut help =
            match suggestion(&name.table, others.iter().map(|entry| &entry.table.name.table)) {
                _ if others.is_empty() => {
                    format!(
                        "; database {} of the warehouse {} has no tables",
                        name.database,
                        self.transaction.warehouse().display()
                    )
                }
                near if near.is_empty() => "; SHOW TABLES lists those that do".into(),
                near => near,
            };
        for other in self.transaction.databases()? {
            if self
                .transaction
                .table(&TableName { database: other.name.clone(), ..name.clone() })?
                .is_some()
            {
                help = format!("; did you mean {}.{}?", other.name, name.table);
            }
        }
        Err(Error::new(ErrorKind::NotFound, format!("table {name} does not exist{help}"))
            .about(&name.table))
    }

    /// A table, and not a view.
    pub fn table(&self, written: &Name) -> Result<TableEntry> {
        let name = self.qualify(written);
        let entry = self.relation(&name)?;
        match entry.table.kind.as_view() {
            None => Ok(entry),
            Some(_) => Err(Error::invalid(format!("{name} is a view, and this needs a table"))
                .about(&name.table)),
        }
    }

    /// `max_pt`. Values are compared in their column's type.
    pub fn latest_partition(&self, database: &str, written: &str) -> Result<String> {
        let written = written.trim().replace('`', "").to_lowercase();
        let (database, unqualified) = written.split_once('.').unwrap_or((database, &written));
        let entry =
            self.table(&Name { database: Some(database.into()), table: unqualified.into() })?;
        let name = &entry.table.name;
        let Some(partition_column) = entry.table.partition_columns.first() else {
            return Err(Error::invalid(format!("max_pt: table {name} is not partitioned")));
        };
        let partitions = self.transaction.last_partitions(&entry)?;
        let texts: StringViewArray =
            partitions.iter().map(|partition| partition.values.0[0].as_deref()).collect();
        let values = convert::cast_column(&(Arc::new(texts) as _), &partition_column.column_type)?;
        for position in arrow::compute::sort_to_indices(&values, None, None)?.values().iter().rev()
        {
            let partition = &partitions[*position as usize];
            if let Some(value) = &partition.values.0[0] {
                let column_type = partition_column.column_type.clone();
                let latest =
                    LatestPartition { table: name.clone(), value: value.clone(), column_type };
                self.latest_partitions.lock().push(latest);
                return Ok(value.clone());
            }
        }
        Err(Error::invalid(format!("max_pt: no partition of table {name} has rows")))
    }
}
