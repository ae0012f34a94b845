//! The names in attached catalogs, and the tables whose definitions are another system's.

use std::sync::Arc;

use tamis_catalog::{AttachedCatalog, Partition, TableChoice, TableEntry, Transaction};
use tamis_lake::Catalog;
use tamis_lake::iceberg::PastPoint;
use tamis_model::{
    Error, ErrorKind, INFORMATION_SCHEMA, OWN_CATALOG, Privilege, Result, TableName, split_catalog,
    sql_state, suggestion,
};

use super::{Namespace, check_is_table, iceberg_is_only_read};
use crate::lake::{LakeContent, LakeTable};
use crate::roots::Roots;

/// What Spark's views call the metastore that they are in.
pub(crate) const SPARK_CATALOG: &str = "spark_catalog";

/// The database that a name means while another is in use. One with no catalog's name is in the same catalog as that.
pub(crate) fn database_named(written: Option<&str>, current: &str) -> String {
    let Some(written) = written else { return current.into() };
    match (split_catalog(written), split_catalog(current)) {
        (Some((OWN_CATALOG, own)), _) if !own.contains('.') => own.into(),
        (Some((SPARK_CATALOG, database)), Some((catalog, _))) => format!("{catalog}.{database}"),
        (None, Some((catalog, _))) if written != INFORMATION_SCHEMA => {
            format!("{catalog}.{written}")
        }
        _ => written.into(),
    }
}

/// A table or a view, wherever it is defined.
#[derive(Clone, Debug)]
pub(crate) struct ResolvedTable {
    pub entry: TableEntry,
    /// `None` if the warehouse's catalog defines it.
    pub lake: Option<Arc<LakeTable>>,
}

impl From<TableEntry> for ResolvedTable {
    fn from(entry: TableEntry) -> Self {
        Self { entry, lake: None }
    }
}

impl From<Arc<LakeTable>> for ResolvedTable {
    fn from(lake: Arc<LakeTable>) -> Self {
        Self { entry: lake.entry.clone(), lake: Some(lake) }
    }
}

impl ResolvedTable {
    /// Whether its files are those that its directories hold now.
    pub fn has_directories(&self) -> bool {
        self.entry.table.kind.external_location().is_some() && self.entry.as_of.is_none()
    }

    /// In order of name. A metastore's have only their names and values.
    pub fn partitions(&self, transaction: &Transaction) -> Result<Vec<Partition>> {
        self.lake
            .as_ref()
            .map_or_else(|| transaction.partitions(&self.entry), |lake| lake.partitions())
    }
}

impl Namespace {
    /// With `None`, the one that is in use.
    pub fn database_named(&self, written: Option<&str>) -> String {
        database_named(written, &self.current_database)
    }

    /// Refuses a database of an attached catalog, for a statement that takes only the warehouse's own.
    pub fn check_is_own(&self, database: &str) -> Result<()> {
        let Some((catalog, _)) = split_catalog(database) else { return Ok(()) };
        self.attached(catalog)?;
        let back = if split_catalog(&self.current_database).is_some() {
            format!(
                "; to mean the warehouse's own, write {OWN_CATALOG}.default before a name, or USE {OWN_CATALOG}.default"
            )
        } else {
            String::new()
        };
        Err(Error::unsupported(format!(
            "{database} is in the attached catalog {catalog}, where Tamis only queries, describes, indexes and inserts into the tables that are there{back}"
        )))
    }

    /// Those that it sees, in order of name.
    pub fn catalogs(&self) -> Result<Vec<AttachedCatalog>> {
        let mut all = self.transaction.catalogs()?;
        all.retain(|catalog| self.rights.sees_catalog(&catalog.name));
        Ok(all)
    }

    pub fn attached(&self, name: &str) -> Result<AttachedCatalog> {
        let all = self.catalogs()?;
        let help = match suggestion(name, all.iter().map(|catalog| &catalog.name)) {
            near if near.is_empty() => "; SHOW CATALOGS lists those that do".into(),
            near => near,
        };
        let missing = || {
            Error::new(ErrorKind::NotFound, format!("catalog {name} does not exist{help}"))
                .coded(sql_state::INVALID_CATALOG_NAME)
                .about(name)
        };
        all.iter().find(|catalog| catalog.name == name).cloned().ok_or_else(missing)
    }

    fn has_any_right_on(&self, database: &str) -> bool {
        Privilege::ALL.into_iter().any(|privilege| self.rights.has_on_database(privilege, database))
    }

    /// The catalog that a database is in, unless that is the warehouse's own. Rights are checked before it is asked anything.
    fn catalog_of(&self, database: &str) -> Result<Option<AttachedCatalog>> {
        let Some((catalog, _)) = split_catalog(database) else { return Ok(None) };
        if !self.has_any_right_on(database) {
            return Err(self
                .rights
                .lacks(format_args!("any privilege in database {database}"))
                .about(database));
        }
        self.attached(catalog).map(Some)
    }

    /// As [`Self::catalog_of`], for a database that must exist there.
    pub fn client_with(&self, database: &str) -> Result<Option<Arc<Catalog>>> {
        let Some(attached) = self.catalog_of(database)? else { return Ok(None) };
        let client = self.lake.client(&attached)?;
        let missing = format!(
            "database {database} does not exist; SHOW DATABASES IN {} lists those that do",
            attached.name
        );
        client.has_database(database)?.then_some(Some(client)).ok_or_else(|| {
            Error::new(ErrorKind::NotFound, missing).coded(sql_state::INVALID_CATALOG_NAME)
        })
    }

    /// Those of an attached catalog that it sees, without the catalog's name.
    pub fn databases_in(&self, catalog: &str) -> Result<Vec<String>> {
        let mut all = self.lake.client(&self.attached(catalog)?)?.databases()?;
        all.retain(|database| self.has_any_right_on(&format!("{catalog}.{database}")));
        Ok(all)
    }

    /// The database that USE means.
    pub fn usable_database(&self, written: &str) -> Result<String> {
        let name = self.database_named(Some(written));
        if name == INFORMATION_SCHEMA || self.client_with(&name)?.is_some() {
            return Ok(name);
        }
        self.database(&name).map(|database| database.name).map_err(|error| {
            match self.attached(&name) {
                Ok(_) => Error::invalid(format!(
                    "{name} is a catalog; name one of its databases, as in USE {name}.default"
                )),
                Err(_) => error,
            }
        })
    }

    /// Whether another system defines the table of this name.
    pub fn is_in_lake(&self, name: &TableName) -> Result<bool> {
        Ok(name.catalog().is_some()
            || self.find(name)?.is_some_and(|entry| entry.table.kind.iceberg_location().is_some()))
    }

    /// Where the files of an attached catalog may be. Only the administrator's reach those of managed tables.
    fn lake_roots(&self) -> Result<Arc<Roots>> {
        if let Some(known) = self.lake.roots.get() {
            return Ok(Arc::clone(known));
        }
        let mut own = vec![self.transaction.warehouse().clone()];
        for database in self.transaction.databases(None)? {
            let tables = self.transaction.tables(TableChoice::InDatabase(&database.name), None)?;
            own.extend(
                tables.iter().filter_map(|entry| entry.table.kind.remote_location().cloned()),
            );
        }
        Ok(Arc::clone(self.lake.roots.get_or_init(|| self.roots.without(&own).into())))
    }

    /// Any table or view, with its definition as it is now in whatever keeps that.
    pub fn resolve(&self, name: &TableName) -> Result<ResolvedTable> {
        let no_past = |version| {
            Error::unsupported(format!("table {name} is defined outside the warehouse, so it has no version {version}; read it in the present")).about(&name.table)
        };
        let Some(attached) = self.catalog_of(&name.database)? else {
            let entry = self.relation(name)?;
            return match (entry.table.kind.iceberg_location(), entry.as_of) {
                (None, _) => Ok(entry.into()),
                (_, Some(version)) => Err(no_past(version)),
                _ => Ok(self
                    .lake
                    .found(name)
                    .map_or_else(|| self.lake.of_location(entry, &self.roots), Ok)?
                    .into()),
            };
        };
        if let Some(version) = self.as_of {
            return Err(no_past(version));
        }
        let found = match self.lake.found(name) {
            None => self.lake.of_catalog(
                &attached,
                name,
                self.transaction.table(name, None)?,
                &self.lake_roots()?,
            )?,
            found => found,
        };
        let Some(table) = found else {
            let others = self
                .client_with(&name.database)?
                .map_or(Ok(Vec::new()), |client| client.tables(&name.database, false))?;
            let help = Some(suggestion(&name.table, others))
                .filter(|near| !near.is_empty())
                .unwrap_or(format!("; SHOW TABLES IN {} lists those that do", name.database));
            return Err(Error::new(
                ErrorKind::NotFound,
                format!("table {name} does not exist{help}"),
            )
            .about(&name.table));
        };
        self.admit(&table.entry).map(|()| table.into())
    }

    /// As [`Self::resolve`], for one that [is in the lake](Self::is_in_lake), as it was.
    pub fn resolve_past(&self, name: &TableName, point: &PastPoint) -> Result<ResolvedTable> {
        let present = self.resolve(name)?;
        // It may have had columns then that were never granted.
        self.rights.check_table(Privilege::Select, &present.entry)?;
        let lake =
            present.lake.ok_or_else(|| Error::internal("the table is the warehouse's own"))?;
        Ok(self.lake.of_the_past(&lake, point)?.into())
    }

    /// As [`Self::resolve`], and not a view.
    pub fn resolve_table(&self, name: &TableName) -> Result<ResolvedTable> {
        self.resolve(name).and_then(|resolved| check_is_table(&resolved.entry).map(|()| resolved))
    }

    /// A table that takes new rows.
    pub fn writable_table(&self, written: &tamis_sql::Name) -> Result<ResolvedTable> {
        let name = self.qualify(written);
        if name.catalog().is_none() {
            return self.table(written).map(Into::into);
        } else if self.begun_at.is_some() && !self.is_dry_run {
            return Err(Error::unsupported(format!("table {name} is in an attached catalog, which cannot roll back; write to it outside a transaction")).coded(sql_state::ACTIVE_SQL_TRANSACTION));
        }
        let resolved = self.resolve_table(&name)?;
        match resolved.lake.as_ref().map(|lake| &lake.content) {
            Some(LakeContent::Hive(hive)) => hive.check_writable().map(|()| resolved.clone()),
            _ => Err(iceberg_is_only_read(&name)),
        }
    }

    /// What the warehouse's catalog has of a table that the statement writes to, if that exists yet.
    pub fn written_table(&self, name: &TableName) -> Result<Option<ResolvedTable>> {
        match name.catalog() {
            Some(_) => Ok(self.lake.found(name).map(Into::into)),
            None => Ok(self.find(name)?.map(Into::into)),
        }
    }
}
