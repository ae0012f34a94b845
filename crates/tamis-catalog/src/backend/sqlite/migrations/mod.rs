//! The catalog's formats, and the way from each to the next.
//!
//! Format `n` is what the first `n` migrations make, so a new catalog and an upgraded one cannot
//! differ. A released migration never changes: add another, with a warehouse of the new format under
//! `crates/tamis/tests/formats`.
//!
//! An upgrade is one write transaction, which also sets SQLite's `user_version`. So a process that
//! is killed leaves the old format whole, and of two that race, the second finds nothing to do.

mod to_2;

use std::path::Path;

use tamis_model::{Error, Result};

use super::connection::SqliteConnection;
use crate::backend::relational::connection::Connection;
use crate::backend::relational::error::CatalogError;
use crate::backend::relational::query::Query;
use crate::warehouse_files::step;

/// Takes a catalog from the format before its own. The path is the warehouse's.
pub type Migration = fn(&SqliteConnection, &Path) -> Result<(), CatalogError>;

pub const MIGRATIONS: &[Migration] =
    &[|catalog, _| catalog.execute_batch(include_str!("1.sql")), to_2::migrate];

fn version(catalog: &SqliteConnection) -> Result<i64, CatalogError> {
    Query::column("PRAGMA user_version", Vec::new()).one(catalog)
}

/// Brings an existing catalog to the latest format. One in a later format is refused untouched.
pub fn upgrade(
    catalog: &SqliteConnection,
    migrations: &[Migration],
    warehouse: &Path,
) -> Result<(), CatalogError> {
    let latest = migrations.len() as i64;
    let mut found = version(catalog)?;
    if (1..latest).contains(&found) {
        found = apply(catalog, migrations, warehouse)?;
    }
    if found == latest {
        return Ok(());
    }
    Err(CatalogError::Known(Error::unsupported(format!(
        "warehouse {} has format version {found}, and this Tamis reads version {latest}; install \
         the Tamis that wrote it, or a later one",
        warehouse.display()
    ))))
}

/// Runs the migrations that the catalog has not had, all or none, and gives its version.
pub fn apply(
    catalog: &SqliteConnection,
    migrations: &[Migration],
    warehouse: &Path,
) -> Result<i64, CatalogError> {
    // Format 1 has them, and they would slow the dropping of its tables.
    catalog.execute_batch("PRAGMA foreign_keys = OFF")?;
    (catalog as &dyn Connection).write(|| {
        // Read under the lock, since another process may have had it first.
        let mut reached = version(catalog)?;
        for migration in migrations.iter().skip(reached as usize) {
            migration(catalog, warehouse)?;
            reached += 1;
            catalog.execute_batch(&format!("PRAGMA user_version = {reached}"))?;
        }
        step("commit an upgrade", warehouse)?;
        Ok(reached)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: Migration =
        |catalog, _| catalog.execute_batch("CREATE TABLE t (n); INSERT INTO t VALUES (1)");
    const DOUBLE: Migration = |catalog, _| catalog.execute_batch("UPDATE t SET n = 2 * n");
    const FAIL: Migration = |catalog, _| catalog.execute_batch("DROP TABLE missing");

    fn state(catalog: &SqliteConnection) -> (i64, i64) {
        (
            version(catalog).unwrap(),
            Query::column("SELECT n FROM t", Vec::new()).one(catalog).unwrap(),
        )
    }

    #[test]
    fn an_upgrade_that_stops_half_way_leaves_the_old_format() {
        let catalog = SqliteConnection::new(rusqlite::Connection::open_in_memory().unwrap());
        apply(&catalog, &[FIRST], Path::new("w")).unwrap();
        assert!(upgrade(&catalog, &[FIRST, DOUBLE, FAIL], Path::new("w")).is_err());
        assert_eq!(state(&catalog), (1, 1));
        upgrade(&catalog, &[FIRST, DOUBLE, DOUBLE], Path::new("w")).unwrap();
        assert_eq!(state(&catalog), (3, 4));
    }

    #[test]
    fn racing_upgrades_run_each_migration_once() {
        let folder = tempfile::tempdir().unwrap();
        let connect = || {
            SqliteConnection::new(
                rusqlite::Connection::open(folder.path().join("catalog")).unwrap(),
            )
        };
        apply(&connect(), &[FIRST], Path::new("w")).unwrap();
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| upgrade(&connect(), &[FIRST, DOUBLE], folder.path()).unwrap());
            }
        });
        assert_eq!(state(&connect()), (2, 2));
    }

    #[test]
    fn a_later_format_and_a_foreign_database_are_refused() {
        let catalog = SqliteConnection::new(rusqlite::Connection::open_in_memory().unwrap());
        let refusal = |catalog| upgrade(catalog, &[FIRST], Path::new("w")).unwrap_err().to_string();
        assert!(refusal(&catalog).contains("format version 0"));
        apply(&catalog, &[FIRST, DOUBLE], Path::new("w")).unwrap();
        assert!(refusal(&catalog).contains("format version 2, and this Tamis reads version 1"));
    }
}
