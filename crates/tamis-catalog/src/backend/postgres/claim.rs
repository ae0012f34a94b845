//! A lease's claim as a row of `leases`, and an advisory lock that the server drops with the connection.
//!
//! A lease whose lock is gone can never commit. Its process may only be cut off, and still be reading or uploading. So its
//! row keeps its files for a grace period, by the server's clock alone. Then it ends, and what it left is removed.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tamis_model::{Error, ErrorKind, Uri};

use super::connection::NOW;
use super::pool::RETRY_PAUSE;
use crate::backend::relational::backend::{Backend, Claim, SharedConnection, locked};
use crate::backend::relational::connection::Connection;
use crate::backend::relational::error::CatalogError;
use crate::backend::relational::gc;
use crate::backend::relational::query::Query;
use crate::backend::relational::value::values;
use crate::entries::Version;

pub const FORMAT: i64 = 2;

/// For how long a commit whose reply was lost waits to learn its outcome.
const LONGEST_INQUIRY: Duration = Duration::from_secs(120);

/// Lets a statement's commit go unsynced. If that is lost, a lease only keeps files for longer.
const UNSYNCED: &str = "set_config('synchronous_commit', 'off', true) IS NOT NULL";

/// The claim of a transaction, or of a session's temporary tables.
#[derive(Debug)]
pub struct RowClaim {
    name: String,
    lock_key: i64,
    owns_tables: bool,
    /// It holds the lock. A snapshot reads through it too.
    pub connection: SharedConnection,
    backend: Arc<dyn Backend>,
}

impl RowClaim {
    /// The row is durable before any snapshot is taken on the connection, and so has that version or an earlier one.
    pub fn take(
        backend: Arc<dyn Backend>,
        grace_seconds: u32,
        owns_tables: bool,
    ) -> Result<Self, CatalogError> {
        let id = uuid::Uuid::new_v4();
        let (name, lock_key) = (id.simple().to_string(), id.as_u64_pair().1.cast_signed());
        let connection = backend.connect()?;
        connection.execute("SELECT pg_advisory_lock(?1)", values![lock_key])?;
        let version = if owns_tables { "NULL" } else { "(SELECT version FROM warehouse)" };
        let insert = format!(
            "INSERT INTO leases (name, lock_key, format, grace_seconds, read_version) VALUES (?1, ?2, {FORMAT}, ?3, {version})"
        );
        connection.execute(&insert, values![name, lock_key, grace_seconds])?;
        Ok(Self {
            name,
            lock_key,
            owns_tables,
            connection: Arc::new(Mutex::new(connection)),
            backend,
        })
    }

    /// Whether the transaction that was cut off made `version`. `None` if the lease has been cleared up meanwhile.
    ///
    /// That transaction has locked the lease's row, so this waits until it has ended one way or the other.
    fn has_committed(&self, version: Version) -> Result<Option<bool>, CatalogError> {
        let query = Query::<Option<Version>>::column(
            "SELECT committed_version FROM leases WHERE name = ?1 FOR UPDATE",
            values![self.name],
        );
        Ok(query.optional(&*self.backend.connect()?)?.map(|committed| committed == Some(version)))
    }

    /// For a lease that has left nothing. `connection` is in no transaction.
    fn delete(&self, connection: &dyn Connection) -> Result<(), CatalogError> {
        connection.execute(
            &format!("DELETE FROM leases WHERE name = ?1 AND {UNSYNCED}"),
            values![self.name],
        )?;
        connection.execute_now("SELECT pg_advisory_unlock_all()", Vec::new())
    }

    /// Removes what it has left. After a write to a remote store has failed, a request or a worker may still add a file, so
    /// the row stays to be cleared up as a dead lease's is.
    fn clear(
        &self,
        connection: &dyn Connection,
        uploads: Option<&[Uri]>,
    ) -> Result<(), CatalogError> {
        // This waits for a commit that was cut off, and stops any other.
        connection.execute_now(
            &format!("UPDATE leases SET read_version = NULL, missed_at = {NOW} WHERE name = ?1"),
            values![self.name],
        )?;
        let warehouse = self.backend.warehouse();
        if self.owns_tables {
            gc::drop_temporary_tables(connection, |session| session == self.name)?;
        }
        if let Some(uploads) = uploads {
            gc::abandon(warehouse, connection, &self.name, uploads)?;
        }
        if uploads.is_none_or(|uploads| uploads.is_empty() && warehouse.data.as_local().is_some()) {
            self.delete(connection)?;
        }
        if self.owns_tables { gc::remove_retired(&*self.backend, connection) } else { Ok(()) }
    }
}

impl Claim for RowClaim {
    fn name(&self) -> &str {
        &self.name
    }

    fn release_snapshot(&self) -> Result<(), CatalogError> {
        locked(&self.connection).execute_now(
            &format!("UPDATE leases SET read_version = NULL WHERE name = ?1 AND {UNSYNCED}"),
            values![self.name],
        )
    }

    fn note_uploads(&self, directory: &Uri) -> Result<(), CatalogError> {
        let note = Query::<String>::column(
            "INSERT INTO uploads SELECT name, ?2 FROM leases WHERE name = ?1 AND missed_at IS NULL RETURNING lease",
            values![self.name, directory.to_string()],
        );
        note.optional(&*self.backend.connect()?)?.map(drop).ok_or_else(lost)
    }

    fn scratch_directory(&self) -> PathBuf {
        std::env::temp_dir()
    }

    /// A session's lease is taken up again on a new connection, unless it has ended.
    fn check_held(&self) -> Result<(), CatalogError> {
        let mut connection = locked(&self.connection);
        let is_kept = Query::<String>::column(
            "SELECT name FROM leases WHERE name = ?1 AND missed_at IS NULL",
            values![self.name],
        );
        if let Ok(Some(_)) = is_kept.optional(&**connection) {
            return Ok(());
        }
        let _ = connection.execute_now("SELECT pg_advisory_unlock_all()", Vec::new());
        *connection = self.backend.connect()?;
        connection.execute("SELECT pg_advisory_lock(?1)", values![self.lock_key])?;
        let renew = Query::<String>::column(
            "UPDATE leases SET missed_at = NULL WHERE name = ?1 AND has_ended = 0 RETURNING name",
            values![self.name],
        );
        renew.optional(&**connection)?.map(drop).ok_or_else(|| {
            let message = "this session's temporary tables are gone, since it was cut off from the catalog for longer than lease_grace";
            Error::new(ErrorKind::Unavailable, message).with_remedy("open a new session").into()
        })
    }

    fn begin_commit(&self, writer: &dyn Connection) -> Result<(), CatalogError> {
        writer.begin_writing()?;
        // To be granted the lock is to find that nobody holds it.
        let fence = "UPDATE leases SET committed_version = (SELECT version + 1 FROM warehouse)
            WHERE name = ?1 AND missed_at IS NULL AND NOT pg_try_advisory_xact_lock(lock_key) RETURNING name";
        Query::<String>::column(fence, values![self.name])
            .optional(writer)?
            .map(drop)
            .ok_or_else(lost)
    }

    fn finish_commit(&self, writer: &dyn Connection, version: Version) -> Result<(), CatalogError> {
        let cause = match writer.commit() {
            Err(CatalogError::Disconnected(cause)) => cause,
            answered => return answered,
        };
        // If the connection is not quite gone, its transaction would hold up the inquiry.
        let _ = writer.roll_back();
        let started = Instant::now();
        loop {
            match self.has_committed(version) {
                Ok(Some(true)) => return Ok(()),
                Ok(Some(false)) => return Err(CatalogError::Disconnected(cause)),
                Err(_) if started.elapsed() < LONGEST_INQUIRY => std::thread::sleep(RETRY_PAUSE),
                Ok(None) | Err(_) => break,
            }
        }
        let message = format!(
            "catalog {}: the connection was lost during the commit, and it is not known whether that was made: {cause}",
            self.backend.warehouse().catalog
        );
        let remedy = format!(
            "before you run it again, look for its rows, or for version {version} in SHOW HISTORY FOR TABLE, which has that only while history is kept"
        );
        Err(Error::new(ErrorKind::Unavailable, message)
            .coded(tamis_model::sql_state::TRANSACTION_RESOLUTION_UNKNOWN)
            .with_remedy(remedy)
            .into())
    }

    fn end(&self, uploads: Option<&[Uri]>) -> Result<(), CatalogError> {
        let end = |connection: &dyn Connection| {
            if self.owns_tables || uploads.is_some() {
                self.clear(connection, uploads)
            } else {
                self.delete(connection)
            }
        };
        let own = locked(&self.connection);
        let ended = own.roll_back().and_then(|()| end(&**own));
        // The connection may go back to its pool.
        let _ = own.execute("SELECT pg_advisory_unlock_all()", Vec::new());
        match ended {
            Err(CatalogError::Disconnected(_)) => end(&*self.backend.connect()?),
            ended => ended,
        }
    }
}

fn lost() -> CatalogError {
    CatalogError::Disconnected("the statement's lease went with it".into())
}

/// Notes which leases have lost their locks, and clears up after those whose grace has passed.
pub fn clear_dead(backend: &dyn Backend, connection: &dyn Connection) -> Result<(), CatalogError> {
    let is_due = format!("coalesce(missed_at, (SELECT {NOW})) + grace_seconds * 1000000 <= {NOW}");
    let mark = format!(
        "UPDATE leases SET missed_at = coalesce(missed_at, {NOW}), has_ended = CASE WHEN {is_due} THEN 1 ELSE has_ended END
         WHERE name IN (SELECT name FROM leases WHERE (missed_at IS NULL OR has_ended = 1 OR {is_due}) AND pg_try_advisory_xact_lock(lock_key) FOR UPDATE SKIP LOCKED)
         RETURNING name, has_ended"
    );
    let marked: Vec<(String, bool)> =
        Query::new(mark, values![], |row| Ok((row.get(0)?, row.get(1)?))).all(connection)?;
    let ended = Vec::from_iter(
        marked.into_iter().filter_map(|(name, has_ended)| has_ended.then_some(name)),
    );
    if ended.is_empty() {
        return Ok(());
    }
    // A session's last commit may have come after its lease had gone.
    let sql = "SELECT session FROM tables WHERE session > '' AND NOT EXISTS (SELECT 1 FROM leases WHERE leases.name = session AND has_ended = 0)";
    let sessions = Query::<String>::column(sql, values![]).all(connection)?;
    gc::drop_temporary_tables(connection, |session| sessions.iter().any(|ended| ended == session))?;
    let clear = |name: &String| {
        let uploads =
            Query::<Uri>::column("SELECT directory FROM uploads WHERE lease = ?1", values![name])
                .all(connection)?;
        gc::abandon(backend.warehouse(), connection, name, &uploads)?;
        connection.execute_now("DELETE FROM leases WHERE name = ?1", values![name])
    };
    // One that fails holds up no other.
    Vec::from_iter(ended.iter().map(clear)).into_iter().collect()
}
