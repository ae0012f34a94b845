//! Makes connections to PostgreSQL, and keeps a few between statements.

use std::fmt;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::Thread;
use std::time::{Duration, Instant};

use tamis_model::{Error, ErrorKind, PerProcess, Result};
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::address::{Address, PROBE_INTERVAL, SILENCE_TIMEOUT};
use super::tls;
use crate::backend::relational::backend::locked;

const MOST_IDLE: usize = 8;
/// For a server that is starting, or that has no connection free.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
pub const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Connections have a thread to themselves.
fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: PerProcess<Runtime> = PerProcess::empty();
    let built = RUNTIME
        .get_or_try_init(|| Builder::new_multi_thread().worker_threads(1).enable_all().build());
    built.map_err(|cause| {
        Error::wrap(ErrorKind::Unavailable, "cannot start a thread for the catalog", cause)
    })
}

/// Wakes a thread that waits.
struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Blocks its thread. The executors of tokio and of futures both panic if the caller is in one already.
pub fn wait<T>(future: impl Future<Output = T>) -> T {
    let waker = Waker::from(Arc::new(Unpark(std::thread::current())));
    let mut future = pin!(tokio::task::unconstrained(future));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(done) => return done,
            Poll::Pending => std::thread::park(),
        }
    }
}

/// An error's text, with its causes'.
pub fn describe(error: &tokio_postgres::Error) -> String {
    match error.as_db_error() {
        Some(refusal) => refusal.message().into(),
        None => Vec::from_iter(
            std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source())
                .map(ToString::to_string),
        )
        .join(": "),
    }
}

/// A session with the server, and the process that opened it.
pub struct Link {
    pub client: Arc<Client>,
    pub process: u32,
}

/// The connections to one catalog.
pub struct Pool {
    pub address: Address,
    tls: MakeRustlsConnect,
    idle: Mutex<Vec<Link>>,
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.address.name)
    }
}

impl Pool {
    pub fn new(address: Address) -> Result<Arc<Self>> {
        let tls = tls::connector(address.verification, address.authorities.as_deref())?;
        Ok(Arc::new(Self { address, tls, idle: Mutex::default() }))
    }

    pub fn take_idle(&self) -> Option<Link> {
        let mut idle = locked(&self.idle);
        // To close a parent's would wake a thread that is not there.
        idle.extract_if(.., |link| link.process != std::process::id()).for_each(std::mem::forget);
        idle.retain(|link| !link.client.is_closed());
        idle.pop()
    }

    /// It is in no transaction, and holds no lock.
    pub fn keep(&self, link: Link) {
        let mut idle = locked(&self.idle);
        if idle.len() < MOST_IDLE {
            idle.push(link);
        }
    }

    /// What has cut one connection has probably cut them all.
    pub fn close_idle(&self) {
        while self.take_idle().is_some() {}
    }

    /// The statement that sets up a new session, whatever the server's defaults are.
    ///
    /// The server must notice a client that is gone, or its locks would stay. It must not end one that is only idle, as a
    /// snapshot is while its files are read. Every query is written for an index, and none is worth compiling.
    pub fn settings(&self) -> String {
        let (silence, probe) = (SILENCE_TIMEOUT.as_millis(), PROBE_INTERVAL.as_secs());
        format!(
            "SELECT set_config(name, value, false) FROM (VALUES ('search_path', '\"{}\"'),
                 ('tcp_keepalives_idle', '{probe}'), ('tcp_keepalives_interval', '{probe}'), ('tcp_keepalives_count', '3'), ('tcp_user_timeout', '{silence}'),
                 ('idle_in_transaction_session_timeout', '0'), ('idle_session_timeout', '0'), ('transaction_timeout', '0'), ('statement_timeout', '0'), ('lock_timeout', '600s'),
                 ('default_transaction_isolation', 'read committed'), ('synchronous_commit', coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'on')),
                 ('enable_seqscan', 'off'), ('jit', 'off'), ('max_parallel_workers_per_gather', '0')
             ) AS settings (name, value) WHERE current_setting(name, true) IS NOT NULL",
            self.address.schema
        )
    }

    /// Tries each host in turn.
    pub fn connect(&self) -> Result<Link> {
        let started = Instant::now();
        loop {
            let mut errors = Vec::new();
            for config in self.address.each_host() {
                match self.sign_in(config)? {
                    Ok(client) => {
                        return Ok(Link { client: client.into(), process: std::process::id() });
                    }
                    Err(error) => errors.extend(error),
                }
            }
            let is_busy = |code: &SqlState| {
                [SqlState::CANNOT_CONNECT_NOW, SqlState::TOO_MANY_CONNECTIONS].contains(code)
            };
            if !errors.iter().filter_map(tokio_postgres::Error::code).any(is_busy)
                || started.elapsed() > LONGEST_WAIT
            {
                // A server's refusal says more than another's absence.
                return Err(
                    self.refusal(errors.into_iter().max_by_key(|error| error.code().is_some()))
                );
            }
            std::thread::sleep(RETRY_PAUSE);
        }
    }

    /// The inner error is `None` if there was no answer.
    fn sign_in(&self, config: Config) -> Result<Result<Client, Option<tokio_postgres::Error>>> {
        // The library's own limit is on opening the socket, and not on signing in.
        let limit = config.get_connect_timeout().copied().unwrap_or_default().saturating_mul(2);
        let tls = self.tls.clone();
        let connected = runtime()?.spawn(async move {
            let answered = tokio::time::timeout(limit, config.connect(tls)).await;
            let (client, connection) = answered.map_err(|_| None)?.map_err(Some)?;
            tokio::spawn(connection);
            Ok(client)
        });
        wait(connected).map_err(|cause| Error::internal(cause.to_string()))
    }

    /// With no `error`, there was no answer.
    fn refusal(&self, error: Option<tokio_postgres::Error>) -> Error {
        let cause = error.as_ref().map_or("it does not answer".into(), describe);
        let code = error.as_ref().and_then(tokio_postgres::Error::code).map_or("", SqlState::code);
        let (kind, remedy) = match code {
            _ if code.starts_with("28") || cause.contains("password missing") => {
                (ErrorKind::Forbidden, "check the URL's user, and PGPASSWORD")
            }
            "3D000" => (ErrorKind::NotFound, "make the database with createdb"),
            "53300" => (
                ErrorKind::Unavailable,
                "raise the server's max_connections, or run fewer statements at once",
            ),
            _ if cause.contains("TLS") => (
                ErrorKind::Unavailable,
                "give sslrootcert=FILE for a private authority, or sslmode=disable on a network that you trust",
            ),
            _ => (ErrorKind::Unavailable, "check that PostgreSQL is running there"),
        };
        Error::new(kind, format!("cannot connect to catalog {}: {cause}", self.address.name))
            .with_remedy(remedy)
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.close_idle();
    }
}
