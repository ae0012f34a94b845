//! The catalog as one schema of a PostgreSQL database, which any number of machines share.
//!
//! Every lock is an advisory one, which the server drops with its connection. So a pooler must keep a client's session.

mod address;
mod claim;
mod connection;
mod pool;
mod tls;
mod wire;

use std::collections::HashSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tamis_model::{Error, ErrorKind, Uri};

use self::address::Address;
pub use self::address::is_url;
use self::claim::{FORMAT, RowClaim};
use self::connection::{LOCK_SPACE, PostgresConnection};
use self::pool::Pool;
use super::relational::backend::{Backend, Claim, Reading, Warehouse, locked};
use super::relational::connection::Connection;
use super::relational::error::CatalogError;
use super::relational::query::Query;
use super::relational::value::values;
use crate::catalog::Lock;
use crate::entries::Version;
use crate::file_store::FileStore;
use crate::warehouse_files::{STORE, owner_marker};

/// Tells a schema from any that is restored from its dump. A standby has the same.
const INSTANCE: &str = "SELECT concat_ws('-', system_identifier, (SELECT oid FROM pg_database WHERE datname = current_database()),
    (SELECT oid FROM pg_namespace WHERE nspname = current_schema())) FROM pg_control_system()";

/// For a named lock.
const LOCK_WAIT: &str = "10s";

/// For how long a writer trusts that it has seen its marker in a remote store. To ask at each commit would slow it by half.
const MARKER_TRUSTED_FOR: Duration = Duration::from_secs(2);

/// A schema that may or may not have a catalog yet.
#[derive(Debug)]
pub struct Schema(Arc<Pool>);

/// Fills a new catalog's tables. It is given the catalog's instance.
type Fill<'a> = &'a dyn Fn(&dyn Connection, &str) -> Result<(), CatalogError>;

impl Schema {
    pub fn new(url: &str) -> tamis_model::Result<Self> {
        Pool::new(Address::parse(url)?).map(Self)
    }

    pub fn name(&self) -> &str {
        &self.0.address.name
    }

    /// `None` if it has no catalog.
    pub fn open(
        &self,
        store: &Arc<dyn FileStore>,
    ) -> Result<Option<PostgresBackend>, CatalogError> {
        let connection = PostgresConnection::take(&self.0)?;
        let query = Query::new(
            format!("SELECT format, data, instance, ({INSTANCE}) FROM catalog"),
            values![],
            |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?)),
        );
        let (format, data, owner, instance): (i64, Uri, String, String) =
            match query.one(&connection) {
                Err(CatalogError::Database(ErrorKind::NotFound, _)) => return Ok(None),
                found => found?,
            };
        let name = self.name();
        if format != FORMAT {
            return Err(Error::unsupported(format!("warehouse {name} has format version {format}, and this Tamis reads version {FORMAT}; install the Tamis that wrote it, or a later one")).into());
        }
        let warehouse =
            Warehouse { name: name.into(), catalog: name.into(), data, store: Arc::clone(store) };
        Ok(Some(PostgresBackend {
            pool: Arc::clone(&self.0),
            warehouse,
            is_copy: (owner != instance).into(),
            marker_seen_at: Mutex::default(),
            instance,
        }))
    }

    /// Makes a catalog in one transaction.
    pub fn install(&self, data: &Uri, fill: Fill) -> Result<(), CatalogError> {
        let own = PostgresConnection::take(&self.0)?;
        let (connection, schema): (&dyn Connection, _) = (&own, &self.0.address.schema);
        let encoding =
            Query::<String>::column("SELECT current_setting('server_encoding')", values![])
                .one(connection)?;
        if !["UTF8", "SQL_ASCII"].contains(&encoding.as_str()) {
            return Err(Error::unsupported(format!("the database of {} has the encoding {encoding}; make one with `createdb --encoding UTF8 --template template0`", self.name())).into());
        }
        own.execute_batch("BEGIN")?;
        let installed = (|| {
            // To make a schema takes a right that its owner may not have.
            if Query::<i64>::column(
                "SELECT count(*) FROM pg_namespace WHERE nspname = ?1",
                values![schema],
            )
            .one(connection)?
                == 0
            {
                own.execute_batch(&format!("CREATE SCHEMA \"{schema}\""))?;
            }
            own.execute_batch(include_str!("schema.sql"))?;
            let instance = Query::<String>::column(INSTANCE, values![]).one(connection)?;
            connection.insert("catalog", values![FORMAT, data.to_string(), instance])?;
            fill(connection, &instance)?;
            connection.commit()
        })();
        installed.inspect_err(|_| drop(connection.execute("ROLLBACK", Vec::new())))
    }
}

/// The database of a shared warehouse.
#[derive(Debug)]
pub struct PostgresBackend {
    pool: Arc<Pool>,
    warehouse: Warehouse,
    instance: String,
    /// A copy of the catalog names the same files as the original, and must remove none.
    is_copy: AtomicBool,
    /// Only for a remote store, since it is cheap to look in a directory.
    marker_seen_at: Mutex<Option<Instant>>,
}

impl PostgresBackend {
    fn not_ours(&self) -> Error {
        let Warehouse { name, data, .. } = &self.warehouse;
        Error::new(ErrorKind::Forbidden, format!("{data}, as this machine sees it, does not belong to warehouse {name}"))
            .with_remedy("check that it is mounted, that the store's endpoint is right, and that no copy of the catalog has claimed it; CLAIM LOCATION takes it back")
    }
}

/// Holds a named lock.
struct NamedLock(PostgresConnection);

impl Lock for NamedLock {
    fn check(&self) -> tamis_model::Result<()> {
        (&self.0 as &dyn Connection)
            .execute_now("SELECT", Vec::new())
            .map_err(|error| error.in_catalog(&format!("{:?}", self.0)))
    }
}

impl Drop for NamedLock {
    fn drop(&mut self) {
        let _ = self.0.execute("SELECT pg_advisory_unlock_all()", Vec::new());
    }
}

impl Backend for PostgresBackend {
    fn warehouse(&self) -> &Warehouse {
        &self.warehouse
    }

    /// It was there when this was opened.
    fn create(&self) -> Result<(), CatalogError> {
        Ok(())
    }

    fn connect(&self) -> Result<Box<dyn Connection>, CatalogError> {
        Ok(Box::new(PostgresConnection::take(&self.pool)?))
    }

    fn begin(self: Arc<Self>) -> Result<Option<Reading>, CatalogError> {
        let claim = RowClaim::take(Arc::clone(&self) as _, self.pool.address.grace_seconds, false)?;
        locked(&claim.connection).begin_reading()?;
        Ok(Some((Arc::clone(&claim.connection), Box::new(claim))))
    }

    fn open_session(self: Arc<Self>) -> Result<Box<dyn Claim>, CatalogError> {
        let claim = RowClaim::take(Arc::clone(&self) as _, self.pool.address.grace_seconds, true)?;
        locked(&claim.connection).execute_now("SELECT", Vec::new())?;
        Ok(Box::new(claim))
    }

    fn instance(&self) -> Result<String, CatalogError> {
        Ok(self.instance.clone())
    }

    fn lock(&self, name: &str) -> Result<Box<dyn Lock>, CatalogError> {
        let held = NamedLock(PostgresConnection::take(&self.pool)?);
        let key = crc32fast::hash(name.as_bytes()) >> 1 | 1;
        let take = format!(
            "SELECT pg_advisory_lock({LOCK_SPACE}, {key}) WHERE set_config('lock_timeout', '{LOCK_WAIT}', true) IS NOT NULL"
        );
        match (&held.0 as &dyn Connection).execute_now(&take, Vec::new()) {
            Err(CatalogError::Database(ErrorKind::Conflict, _)) => Err(Error::new(
                ErrorKind::Conflict,
                format!("another process has been doing that for over {LOCK_WAIT}"),
            )
            .into()),
            taken => taken.map(|()| Box::new(held) as _),
        }
    }

    fn oldest_read(&self, connection: &dyn Connection) -> Result<Version, CatalogError> {
        let oldest: Option<Version> =
            Query::column("SELECT min(read_version) FROM leases WHERE has_ended = 0", values![])
                .one(connection)?;
        Ok(oldest.unwrap_or(Version::MAX))
    }

    fn leases(&self, connection: &dyn Connection) -> Result<HashSet<String>, CatalogError> {
        Ok(HashSet::from_iter(Query::column("SELECT name FROM leases", values![]).all(connection)?))
    }

    fn clear_dead_leases(&self, connection: &dyn Connection) -> Result<(), CatalogError> {
        claim::clear_dead(self, connection)
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn adopt(&self) -> Result<(), CatalogError> {
        let connection = &*self.connect()?;
        let Warehouse { data, store, .. } = &self.warehouse;
        let owner =
            Query::<String>::column("SELECT instance FROM catalog", values![]).one(connection)?;
        let [old, new] = [&owner, &self.instance].map(|instance| owner_marker(data, instance));

        let markers = Vec::from_iter(
            store
                .list(&data.join(STORE))?
                .into_iter()
                .filter(|file| file.file_name().starts_with("owner-") && *file != new),
        );
        // Another copy may have claimed it since. No other warehouse has a file of the same name.
        let sql = format!(
            "SELECT path FROM files WHERE path > '{STORE}/' AND path < '{STORE}0' ORDER BY id DESC LIMIT 10"
        );
        let mut proofs = vec![old, new.clone()];
        proofs.extend(
            Query::<Uri>::column(sql, values![])
                .all(connection)?
                .iter()
                .map(|file| file.resolve(data)),
        );
        let sizes = proofs.iter().map(|file| store.size(file)).collect::<Result<Vec<_>, _>>()?;
        if sizes.iter().all(Option::is_none) {
            return Err(self.not_ours().into());
        }
        store.write(&new, b"")?;
        store.remove(&markers)?;
        connection.write(|| {
            for table in ["moved_files", "staged_files", "catalog"] {
                connection.execute(&format!("UPDATE {table} SET instance = ?1 WHERE instance = (SELECT instance FROM catalog)"), values![self.instance])?;
            }
            Ok(())
        })?;
        self.is_copy.store(false, Relaxed);
        Ok(())
    }

    fn check_writable(&self) -> Result<(), CatalogError> {
        let seen_at = *locked(&self.marker_seen_at);
        if seen_at.is_some_and(|time| time.elapsed() < MARKER_TRUSTED_FOR) {
            return Ok(());
        }
        self.check_owns_files()
    }

    fn check_owns_files(&self) -> Result<(), CatalogError> {
        let Warehouse { name, data, store, .. } = &self.warehouse;
        if !self.is_copy.load(Relaxed) {
            let asked_at = Instant::now();
            let is_there = store.size(&owner_marker(data, &self.instance))?.is_some();
            *locked(&self.marker_seen_at) =
                (is_there && data.as_local().is_none()).then_some(asked_at);
            return is_there.then_some(()).ok_or_else(|| self.not_ours().into());
        }
        let message = format!(
            "catalog {name} is a copy, as pg_restore or pg_upgrade makes, and the original owns {data}"
        );
        Err(Error::new(ErrorKind::Forbidden, message)
            .with_remedy(format!("if that one is no longer in use, run CLAIM LOCATION '{data}'"))
            .into())
    }
}
