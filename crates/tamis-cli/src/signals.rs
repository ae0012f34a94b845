//! Ctrl-C and SIGTERM cancel the running statement, which then clears up after itself.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::time::{Duration, Instant};

use tamis::Watcher;
use tokio::signal::unix::{SignalKind, signal};

/// A statement that has not ended by then is stuck, as on a full pipe, and the process just exits.
const GRACE: Duration = Duration::from_secs(3);
const BETWEEN_ASKING: Duration = Duration::from_millis(10);
/// What a shell reports for a command that each signal ended.
pub const INTERRUPTED: u8 = 130;
const TERMINATED: u8 = 143;

/// The exit status that a signal has asked for, or else 0.
#[derive(Clone, Default)]
pub struct Signals(Arc<AtomicU8>);

impl Signals {
    pub fn watch(watcher: Watcher) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let (mut interrupt, mut terminate) = {
            let _inside = runtime.enter();
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
        };
        let signals = Self::default();
        let own = signals.clone();
        std::thread::Builder::new().spawn(move || {
            loop {
                let status = runtime.block_on(async {
                    tokio::select! {
                        _ = interrupt.recv() => INTERRUPTED,
                        _ = terminate.recv() => TERMINATED,
                    }
                });
                own.0.store(status, SeqCst);
                // It asks again and again, since a statement may be just starting.
                let start = Instant::now();
                while own.received().is_some() {
                    if start.elapsed() > GRACE {
                        std::process::exit(status.into());
                    }
                    watcher.cancel();
                    std::thread::sleep(BETWEEN_ASKING);
                }
            }
        })?;
        Ok(signals)
    }

    pub fn received(&self) -> Option<u8> {
        Some(self.0.load(SeqCst)).filter(|status| *status != 0)
    }

    /// For the shell, which outlives a Ctrl-C.
    pub fn forget_interrupt(&self) {
        let _ = self.0.compare_exchange(INTERRUPTED, 0, SeqCst, SeqCst);
    }
}
