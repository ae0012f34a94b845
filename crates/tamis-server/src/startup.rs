//! Who may connect, and who may cancel whom.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use futures::Sink;
use parking_lot::Mutex;
use pgwire::api::auth::sasl::SASLAuthStartupHandler;
use pgwire::api::auth::sasl::scram::{ScramAuth, gen_salted_password, random_nonce};
use pgwire::api::auth::{
    AuthSource, DefaultServerParameterProvider, LoginInfo, Password, StartupHandler,
};
use pgwire::api::cancel::CancelHandler;
use pgwire::api::{ClientInfo, RandomPidSecretKeyGenerator};
use pgwire::error::{PgWireError, PgWireResult};
use pgwire::messages::cancel::CancelRequest;
use pgwire::messages::startup::SecretKey;
use pgwire::messages::{PgWireBackendMessage, PgWireFrontendMessage};
use tamis::Watcher;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::fatal;

/// Drivers choose their catalog queries by it.
pub const VERSION: &str = concat!("16.0 (Tamis ", env!("CARGO_PKG_VERSION"), ")");
const SCRAM_ROUNDS: usize = 4096;

/// What all connections share.
#[derive(Debug)]
pub struct ClientRegistry {
    salt: Vec<u8>,
    salted: Vec<u8>,
    needs_tls: bool,
    connection_slots: Arc<Semaphore>,
    /// Shared, so that no two clients get the same number.
    numbers: Arc<RandomPidSecretKeyGenerator>,
    /// Of each client that is in, by the number and the secret that it was given.
    watchers: Mutex<HashMap<i32, (SecretKey, Watcher)>>,
}

impl ClientRegistry {
    pub fn new(password: &str, needs_tls: bool, connection_slots: usize) -> Self {
        let salt = random_nonce().into_bytes();
        Self {
            salted: gen_salted_password(password, &salt, SCRAM_ROUNDS),
            salt,
            needs_tls,
            connection_slots: Arc::new(Semaphore::new(connection_slots)),
            numbers: Arc::default(),
            watchers: Mutex::default(),
        }
    }

    pub fn cancel_all(&self) {
        self.watchers.lock().values().for_each(|(_, watcher)| watcher.cancel());
    }
}

#[async_trait]
impl AuthSource for ClientRegistry {
    async fn get_password(&self, _: &LoginInfo) -> PgWireResult<Password> {
        Ok(Password::new(Some(self.salt.clone()), self.salted.clone()))
    }
}

#[async_trait]
impl CancelHandler for ClientRegistry {
    async fn on_cancel_request(&self, request: CancelRequest) {
        let watchers = self.watchers.lock();
        let found = watchers.get(&request.pid).filter(|(key, _)| key.eq_value(&request.secret_key));
        found.into_iter().for_each(|(_, watcher)| watcher.cancel());
    }
}

/// One connection's way in.
pub struct Login {
    clients: Arc<ClientRegistry>,
    scram: SASLAuthStartupHandler<DefaultServerParameterProvider>,
    watcher: Watcher,
    slot: Mutex<Option<OwnedSemaphorePermit>>,
    number: Mutex<Option<i32>>,
}

impl Login {
    pub fn new(clients: &Arc<ClientRegistry>, watcher: Watcher) -> Self {
        let mut about = DefaultServerParameterProvider::default();
        about.server_version = VERSION.into();
        // A backslash in a string is an escape here, and clients that quote values must know.
        about.standard_conforming_strings = false;
        let mut scram = ScramAuth::new(Arc::clone(clients) as _);
        scram.set_iterations(SCRAM_ROUNDS);
        Self {
            clients: Arc::clone(clients),
            scram: SASLAuthStartupHandler::new(Arc::new(about))
                .with_scram(scram)
                .with_pid_secret_key_generator(Arc::clone(&clients.numbers) as _),
            watcher,
            slot: Mutex::default(),
            number: Mutex::default(),
        }
    }
}

#[async_trait]
impl StartupHandler for Login {
    async fn on_startup<C>(
        &self,
        client: &mut C,
        message: PgWireFrontendMessage,
    ) -> PgWireResult<()>
    where
        C: ClientInfo + Sink<PgWireBackendMessage> + Unpin + Send + Sync,
        C::Error: Debug,
        PgWireError: From<<C as Sink<PgWireBackendMessage>>::Error>,
    {
        if self.clients.needs_tls && !client.is_secure() {
            return Err(fatal("28000", "this server takes only TLS; connect with sslmode=require"));
        } else if self.slot.lock().is_none() {
            let slot = Arc::clone(&self.clients.connection_slots).try_acquire_owned();
            let full = |_| fatal("53300", "too many connections; wait, or raise --max-connections");
            *self.slot.lock() = Some(slot.map_err(full)?);
        }
        // After an error that is not fatal, the library would take the client for ready.
        self.scram.on_startup(client, message).await.map_err(|error| match error {
            PgWireError::InvalidPassword(_) => fatal("28P01", "the password is wrong"),
            other => fatal("28000", format!("the password could not be checked: {other}")),
        })?;
        if matches!(client.state(), pgwire::api::PgWireConnectionState::ReadyForQuery) {
            let (number, key) = client.pid_and_secret_key();
            self.clients.watchers.lock().insert(number, (key, self.watcher.clone()));
            *self.number.lock() = Some(number);
        }
        Ok(())
    }
}

impl Login {
    /// Whether the client has given the password.
    pub fn is_complete(&self) -> bool {
        self.number.lock().is_some()
    }
}

impl Drop for Login {
    fn drop(&mut self) {
        self.number
            .lock()
            .iter()
            .for_each(|number| _ = self.clients.watchers.lock().remove(number));
    }
}
