//! Finds tables and databases by name, and says what was probably meant when there is none.

mod attached;
mod latest_partition;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::timezone::Tz;

use chrono::DateTime;
use chrono::Utc;
use datafusion::datasource::MemTable;
use tamis_catalog::{
    Database, FunctionEntry, Lease, Principal, RetainedTable, TableChoice, TableEntry, Transaction,
    Version,
};

use tamis_model::RETENTION_DAYS;

use tamis_model::{
    DEFAULT_DATABASE, Error, ErrorKind, INFORMATION_SCHEMA, Privilege, Result, TableName,
    sql_state, suggestion,
};
use tamis_sql::Name;

use crate::definitions::{UserFunction, Variables};
use crate::lake::Lake;
use crate::rights::Rights;
use crate::roots::{GrantedPaths, Roots};
use crate::settings::PastPoint;

pub(crate) use self::attached::{ResolvedTable, SPARK_CATALOG, database_named};

/// The tables, functions and variables that only one session sees.
#[derive(Clone, Debug, Default)]
pub(crate) struct SessionTables {
    /// The owner of its temporary tables, once it has made one.
    pub lease: Option<Arc<dyn Lease>>,
    /// Its data frames, by name.
    pub frames: Arc<HashMap<String, Arc<MemTable>>>,
    pub functions: Arc<HashMap<String, UserFunction>>,
    pub variables: Variables,
}

/// What names mean to one statement, and which of them it may use. It changes nothing.
#[derive(Clone, Debug)]
pub(crate) struct Namespace {
    pub transaction: Arc<Transaction>,
    /// The past version whose names it has, if it is not the present.
    pub as_of: Option<Version>,
    /// When its transaction began, if that was before the statement did.
    pub begun_at: Option<DateTime<Utc>>,
    /// Where a name with no database is looked for.
    pub current_database: String,
    pub session: SessionTables,
    pub roots: Arc<Roots>,
    pub lake: Arc<Lake>,
    pub rights: Rights,
    /// The latest users and roles. `None` if they have not been read.
    pub principals: Option<Arc<[Arc<Principal>]>>,
    /// Whether a view reads with its reader's rights and not its owner's, as under EXPLAIN.
    pub looks_through_views: bool,
    /// The catalog's functions as they were, for a variable's query.
    pub stored_functions: Option<Arc<[FunctionEntry]>>,
    /// Whether tables may lack the rows that earlier statements would have written.
    pub is_dry_run: bool,
}

fn check_is_table(entry: &TableEntry) -> Result<()> {
    let name = &entry.table.name;
    entry.table.kind.as_view().map_or(Ok(()), |_| {
        Err(Error::invalid(format!("{name} is a view, and this needs a table")).about(&name.table))
    })
}

pub(crate) fn iceberg_is_only_read(name: &TableName) -> Error {
    Error::unsupported(format!("table {name} is Iceberg's, which Tamis reads and indexes but does not change or tend; do that with its own engine, or copy it with CREATE TABLE ... AS SELECT")).about(&name.table)
}

impl Namespace {
    /// Those that it sees, in order of name.
    pub fn databases(&self) -> Result<Vec<Database>> {
        let all = self.transaction.databases(self.as_of)?.into_iter();
        all.filter_map(|database| {
            self.sees_database(&database.name).map(|sees| sees.then_some(database)).transpose()
        })
        .collect()
    }

    /// Whether it has any privilege on the database, or on anything in it.
    pub fn has_rights_in(&self, database: &str) -> Result<bool> {
        Ok(Privilege::ALL
            .into_iter()
            .any(|privilege| self.rights.has_on_database(privilege, database))
            || !self.tables(database)?.is_empty())
    }

    /// Every session starts in the default one.
    pub fn sees_database(&self, name: &str) -> Result<bool> {
        Ok(name == DEFAULT_DATABASE || self.has_rights_in(name)?)
    }

    /// The files that a path in its SQL may name, to read with `Select` and to write with `Insert`.
    pub fn paths(&self, privilege: Privilege) -> Arc<Roots> {
        let Some(locations) = self.rights.locations(privilege) else {
            return Arc::clone(&self.roots);
        };
        let refusal = self.rights.refusal(format_args!("lacks {privilege} ON LOCATION there; an administrator can GRANT it, outside the warehouse"));
        Arc::new(self.roots.within(GrantedPaths {
            locations,
            warehouse: self.transaction.warehouse().clone(),
            refusal,
        }))
    }

    /// What names mean inside a view. Another's view sees nothing of this session, which could change what it lets through.
    pub fn within_view(&self, view: &TableEntry) -> Result<Self> {
        let mut inner = Self { as_of: view.as_of, ..self.clone() };
        if let Some(catalog) = view.table.name.catalog() {
            return Ok(Self {
                rights: self.rights.confined_to(catalog),
                session: SessionTables::default(),
                ..inner
            });
        }
        // A grant on a view gives what it lets through now, and in the past it may have let through more.
        let is_borrowed = view.table.owned_by != self.rights.user
            && !self.looks_through_views
            && view.as_of.is_none();
        if is_borrowed {
            inner.rights = match view.table.owned_by {
                None => Rights::default(),
                Some(owner) => {
                    let all = self
                        .principals
                        .clone()
                        .map_or_else(|| self.transaction.principals().map(Into::into), Ok)?;
                    Rights::of_user(owner, &all).ok_or_else(|| {
                        Error::new(
                            ErrorKind::Forbidden,
                            "its owner has been dropped; define it again, with ALTER VIEW ... AS",
                        )
                    })?
                }
            };
            inner.session = SessionTables::default();
        }
        if is_borrowed || view.as_of != self.as_of {
            // Nor does a temporary table of today hide anything from a view of the past.
            inner.transaction = Arc::new(Transaction::clone(&self.transaction).in_session(None));
        }
        Ok(inner)
    }

    /// The same, but for the session's temporary tables, frames, functions and variables.
    pub fn without_session(&self) -> Self {
        Self {
            transaction: Arc::new(Transaction::clone(&self.transaction).in_session(None)),
            session: SessionTables::default(),
            ..self.clone()
        }
    }

    /// The tables and views of a database that it sees, in order of name.
    pub fn tables(&self, database: &str) -> Result<Vec<TableEntry>> {
        let mut seen = Vec::new();
        for entry in self.transaction.tables(TableChoice::InDatabase(database), self.as_of)? {
            if self.rights.sees(&entry) && self.reaches(&entry)? {
                seen.push(entry);
            }
        }
        Ok(seen)
    }

    /// The function that the catalog has under this name, if any.
    pub fn stored_function(&self, name: &TableName) -> Result<Option<FunctionEntry>> {
        Ok(self
            .transaction
            .functions(self.as_of)?
            .into_iter()
            .find(|function| function.name == *name))
    }

    /// The warehouse's own table or view of this name, if there is one. See [`Self::resolve`] for the others.
    pub fn find(&self, name: &TableName) -> Result<Option<TableEntry>> {
        self.check_is_own(&name.database)?;
        self.transaction.table(name, self.as_of)
    }

    /// The version that was the latest at a point. One that has yet to come is refused, since what it
    /// gives could still change.
    pub fn version_of(&self, point: PastPoint, zone: Tz) -> Result<Version> {
        let latest = self.transaction.version();
        match point {
            PastPoint::Version(version) if (0..=latest).contains(&version) => Ok(version),
            PastPoint::Version(version) => Err(Error::invalid(format!(
                "there is no version {version}; the latest is {latest}"
            ))),
            PastPoint::Time(written) => {
                let time = written
                    .universal(zone)
                    .map(|time| time.and_utc())
                    .filter(|time| *time <= Utc::now());
                let shown = written.shown_in(zone).unwrap_or_default();
                let time =
                    time.ok_or_else(|| Error::invalid(format!("{shown} is in the future")))?;
                if self.begun_at.is_some_and(|begun_at| time > begun_at) {
                    return Err(Error::invalid(
                        "AS OF has a time after this transaction's BEGIN, and what was committed since cannot be seen; run it after COMMIT",
                    ));
                }
                self.transaction.version_at(time.timestamp_micros())?.ok_or_else(|| {
                    Error::new(ErrorKind::NotFound, format!("{shown} is before the warehouse's history starts, or past its retention ({RETENTION_DAYS})"))
                })
            }
        }
    }

    /// The table that had a name at a version, and the one that has it now, each as it was then.
    pub fn past_namesakes(
        &self,
        name: &TableName,
        version: Version,
    ) -> Result<[Option<TableEntry>; 2]> {
        self.check_is_own(&name.database)?;
        let now = self.transaction.table(name, None)?;
        if now.as_ref().is_some_and(|entry| entry.table.kind.owner().is_some()) {
            return Err(Error::invalid(format!("table {name} is temporary, so it has no history"))
                .about(&name.table));
        }
        let by_id = now
            .map(|entry| self.transaction.tables(TableChoice::Id(entry.id), Some(version)))
            .transpose()?;
        let found = [
            self.transaction.table(name, Some(version))?,
            by_id.and_then(|mut entries| entries.pop()),
        ];
        found.iter().flatten().try_for_each(|entry| self.admit(entry))?;
        Ok(found)
    }

    /// `name VERSION AS OF version`. It follows a table through renames, and a name through drops.
    pub fn past_relation(&self, name: &TableName, version: Version) -> Result<TableEntry> {
        match self.past_namesakes(name, version)? {
            [Some(by_name), Some(by_id)] if by_name.id != by_id.id => Err(Error::invalid(format!(
                "at version {version}, table {name} was called {}, and another had its name; SET tamis.as_of={version} reads by the names of then",
                by_id.table.name
            )).about(&name.table)),
            [None, Some(by_id)] if by_id.table.name != *name && version < self.transaction.forgotten_until(name)? => Err(Error::new(ErrorKind::NotFound, format!(
                "at version {version}, table {name} was called {}, and another that may have had its name has been purged or is past its retention ({RETENTION_DAYS}); SET tamis.as_of={version} reads by the names of then",
                by_id.table.name
            )).about(&name.table)),
            [by_name, by_id] => by_name.or(by_id).map_or_else(|| Err(self.not_kept(name, version)?), Ok),
        }
    }

    /// The first version of a database that a user's rights reach. Before it, its name was another's.
    fn first_granted_version(&self, database: &str) -> Result<Version> {
        if self.rights.is_administrator() {
            return Ok(0);
        }
        let present =
            self.transaction.databases(None)?.into_iter().find(|now| now.name == database);
        Ok(present.and_then(|present| present.created_at).unwrap_or(Version::MAX))
    }

    /// Whether the user's rights reach the version that an entry is of. A grant on a table does only while the table
    /// exists, since only then can it be shown and revoked.
    fn reaches(&self, entry: &TableEntry) -> Result<bool> {
        let Some(version) = entry.as_of else { return Ok(true) };
        let database = &entry.table.name.database;
        if (self.rights.owns(entry) || self.rights.has_on_database(Privilege::Select, database))
            && version >= self.first_granted_version(database)?
        {
            return Ok(true);
        }
        let now = self.transaction.tables(TableChoice::Id(entry.id), None)?;
        Ok(now.first().is_some_and(|now| self.rights.has_on_table(Privilege::Select, now)))
    }

    /// Those whose last name is in a database, but for a user none that went with an earlier one of that name.
    pub fn retained_tables(&self, database: &str) -> Result<Vec<RetainedTable>> {
        let first = self.first_granted_version(database)?;
        let mut tables = self.transaction.retained_tables(Some(database))?;
        tables.retain(|retained| !retained.is_dropped || retained.changed_at > first);
        Ok(tables)
    }

    /// The error for a table that cannot be read at a version.
    pub fn not_kept(&self, name: &TableName, version: Version) -> Result<Error> {
        let retained = self.retained_tables(&name.database)?;
        let oldest = retained
            .iter()
            .filter(|retained| {
                retained.table.name == *name
                    && self.rights.has_on_database(Privilege::Select, &name.database)
            })
            .map(|retained| retained.oldest)
            .min();
        let help = oldest.map_or("SHOW HISTORY FOR TABLES lists what is kept".into(), |oldest| {
            format!("SHOW HISTORY FOR TABLE {name} lists what is kept, from version {oldest}")
        });
        let message = format!(
            "table {name} has no version {version}: it did not exist then, or that has been purged or is past its retention ({RETENTION_DAYS}); {help}"
        );
        Ok(Error::new(ErrorKind::NotFound, message).about(&name.table))
    }

    /// Refuses a table on which it has no privilege, or whose files are outside the roots. Every table that a statement
    /// names passes here.
    pub fn admit(&self, entry: &TableEntry) -> Result<()> {
        let name = &entry.table.name;
        if !self.rights.sees(entry) {
            return Err(self
                .rights
                .lacks(format_args!("any privilege on table {name}"))
                .about(&name.table));
        }
        if entry.as_of.is_some() {
            self.rights.check_table(Privilege::Select, entry)?;
        }
        if !self.reaches(entry)? {
            return Err(self.rights.refusal(format_args!(
                "may not read table {name} as it was, since it or its database has been dropped"
            )));
        }
        // An earlier definition is not what was granted.
        if entry.as_of.is_some()
            && entry.table.kind.as_view().is_some()
            && !self.rights.has_on_database(Privilege::Select, &name.database)
        {
            let now = self.transaction.tables(TableChoice::Id(entry.id), None)?;
            if now.first().is_none_or(|now| now.defined_at != entry.defined_at) {
                return Err(self
                    .rights
                    .refusal(format_args!("may not read an earlier definition of view {name}")));
            }
        }
        entry.table.kind.location().map_or(Ok(()), |location| self.roots.admit(location))
    }

    pub fn qualify(&self, written: &Name) -> TableName {
        TableName {
            database: self.database_named(written.database.as_deref()),
            table: written.table.clone(),
        }
    }

    /// As [`Self::qualify`], in a database that must exist.
    pub fn new_name(&self, written: &Name) -> Result<TableName> {
        let name = self.qualify(written);
        self.database(&name.database).map(|_| name)
    }

    /// One of the warehouse's own.
    pub fn database(&self, name: &str) -> Result<Database> {
        self.check_is_own(name)?;
        if let Some(database) = self
            .transaction
            .databases(self.as_of)?
            .into_iter()
            .find(|database| database.name == name)
        {
            let refusal =
                || self.rights.lacks(format_args!("any privilege in database {name}")).about(name);
            return self.sees_database(name)?.then_some(database).ok_or_else(refusal);
        } else if name == INFORMATION_SCHEMA {
            return Err(Error::invalid(format!("{name} can only be read, with SELECT")));
        }
        let help = match suggestion(name, self.databases()?.iter().map(|database| &database.name)) {
            near if near.is_empty() => "; SHOW DATABASES lists those that do".into(),
            near => near,
        };
        Err(Error::new(ErrorKind::NotFound, format!("database {name} does not exist{help}"))
            .coded(sql_state::INVALID_CATALOG_NAME)
            .about(name))
    }

    /// A table or a view.
    pub fn relation(&self, name: &TableName) -> Result<TableEntry> {
        if let Some(entry) = self.find(name)? {
            return self.admit(&entry).map(|()| entry);
        } else if let Some(version) = self.as_of {
            return Err(self.not_kept(name, version)?);
        }
        self.database(&name.database)?;
        let others = self.tables(&name.database)?;
        let mut help =
            match suggestion(&name.table, others.iter().map(|entry| &entry.table.name.table)) {
                _ if others.is_empty() && self.rights.is_administrator() => {
                    format!(
                        "; database {} of the warehouse {} has no tables",
                        name.database,
                        self.transaction.warehouse()
                    )
                }
                near if near.is_empty() => "; SHOW TABLES lists those that do".into(),
                near => near,
            };
        for other in self.databases()? {
            if self
                .find(&TableName { database: other.name.clone(), ..name.clone() })?
                .is_some_and(|entry| self.rights.sees(&entry))
            {
                help = format!("; did you mean {}.{}?", other.name, name.table);
            }
        }
        if let Some(dropped) = self
            .transaction
            .dropped_tables(name)?
            .first()
            .filter(|_| self.rights.has_on_database(Privilege::Select, &name.database))
            && dropped.changed_at > self.first_granted_version(&name.database)?
        {
            help = format!(
                "; it was dropped at version {}, and UNDROP TABLE {name} brings it back",
                dropped.changed_at
            );
        }
        Err(Error::new(ErrorKind::NotFound, format!("table {name} does not exist{help}"))
            .about(&name.table))
    }

    /// A table whose files and definition the warehouse's catalog has, and not a view.
    pub fn table(&self, written: &Name) -> Result<TableEntry> {
        let entry = self.relation(&self.qualify(written))?;
        check_is_table(&entry)?;
        match entry.table.kind.iceberg_location() {
            Some(_) => Err(iceberg_is_only_read(&entry.table.name)),
            None => Ok(entry),
        }
    }
}
