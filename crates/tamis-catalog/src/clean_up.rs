//! Removes the files that no statement can see: replaced ones, and those of dead writers.

use std::fs;
use std::path::Path;

use rusqlite::{Connection, Transaction, TransactionBehavior};

use crate::database::Fault;
use crate::lease::{Lease, names_in, remove_file};

/// `own` is the caller's lease, which must have finished reading.
pub(crate) fn run(warehouse: &Path, connection: &Connection, own: &Lease) -> Result<(), Fault> {
    // Retired files are listed before leases are. A lease taken in between reads a later commit.
    let retired: Vec<(String, i64)> = connection
        .prepare("SELECT path, retired_at FROM retired_files")?
        .query_map([], |row| row.try_into())?
        .collect::<Result<_, _>>()?;
    let survey = own.survey(warehouse)?;
    for lease in &survey.dead {
        drop_temporary_tables(warehouse, connection, lease)?;
        abandon(warehouse, connection, lease)?;
    }

    let unseen: Vec<_> = retired.iter().filter(|(_, at)| *at <= survey.oldest_read).collect();
    if unseen.is_empty() {
        return Ok(());
    }
    for (path, _) in &unseen {
        remove_data_file(&warehouse.join(path))?;
    }
    let transaction = Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
    for (path, _) in unseen {
        connection.prepare_cached("DELETE FROM retired_files WHERE path = ?1")?.execute([path])?;
    }
    Ok(transaction.commit()?)
}

fn remove_data_file(path: &Path) -> Result<(), Fault> {
    remove_file(path)?;
    // This fails, rightly, until the directory's last file has gone.
    let _ = path.parent().map(fs::remove_dir);
    Ok(())
}

/// Nobody but the lease's session could see them, so their files go at once.
pub(crate) fn drop_temporary_tables(
    warehouse: &Path,
    connection: &Connection,
    lease: &Lease,
) -> Result<(), Fault> {
    let mut files = connection.prepare(
        "SELECT f.path FROM tables t
         JOIN partitions p ON p.table_id = t.id JOIN files f ON f.partition_id = p.id
         WHERE t.owner = ?1 AND p.location IS NULL",
    )?;
    for path in files.query_map([&lease.name], |row| row.get::<_, String>(0))? {
        remove_data_file(&warehouse.join(path?))?;
    }
    connection.execute("DELETE FROM tables WHERE owner = ?1", [&lease.name])?;
    Ok(())
}

/// Ends a lease, and removes the files written under it that no commit named.
///
/// The catalog decides, because a writer may die after its commit as well as before.
pub(crate) fn abandon(
    warehouse: &Path,
    connection: &Connection,
    lease: &Lease,
) -> Result<(), Fault> {
    let directory = lease.data_directory();
    let names = names_in(&warehouse.join(&directory))?;
    for name in &names {
        let path = format!("{directory}/{name}");
        let mut is_named = connection.prepare_cached(
            "SELECT 1 FROM files WHERE path = ?1
             UNION ALL SELECT 1 FROM index_runs WHERE path = ?1
             UNION ALL SELECT 1 FROM retired_files WHERE path = ?1",
        )?;
        if !is_named.exists([&path])? {
            remove_file(&warehouse.join(path))?;
        }
    }
    let _ = fs::remove_dir(warehouse.join(directory));
    Ok(lease.release()?)
}
