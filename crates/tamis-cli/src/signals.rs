//! Ctrl-C and SIGTERM cancel the running statement, which then clears up after itself.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::time::{Duration, Instant};

use tamis::Watcher;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::stop::Stop;

/// A statement that has not ended by then is stuck, as on a full pipe, and the process just exits.
const GRACE: Duration = Duration::from_secs(3);
const BETWEEN_ASKING: Duration = Duration::from_millis(10);
/// What a shell reports for a command that each signal ended.
pub const INTERRUPTED: u8 = 130;
const TERMINATED: u8 = 143;

fn unwatched(cause: io::Error) -> Stop {
    Stop::Failed(format!("cannot watch for signals: {cause}"))
}

/// Waits for SIGINT or SIGTERM. Once it is made, neither ends the process by itself.
pub struct Waiter {
    runtime: Runtime,
    interrupt: Signal,
    terminate: Signal,
}

impl Waiter {
    pub fn new() -> Result<Self, Stop> {
        let runtime = Builder::new_current_thread().enable_io().build().map_err(unwatched)?;
        let [interrupt, terminate] =
            [SignalKind::interrupt(), SignalKind::terminate()].map(|kind| {
                let _inside = runtime.enter();
                signal(kind).map_err(unwatched)
            });
        Ok(Self { runtime, interrupt: interrupt?, terminate: terminate? })
    }

    /// Gives the exit status for the next signal.
    pub fn wait(&mut self) -> u8 {
        self.runtime.block_on(async {
            tokio::select! {
                _ = self.interrupt.recv() => INTERRUPTED,
                _ = self.terminate.recv() => TERMINATED,
            }
        })
    }
}

/// The exit status that a signal has asked for, or else 0.
#[derive(Clone, Default)]
pub struct Signals(Arc<AtomicU8>);

impl Signals {
    pub fn watch(watcher: Watcher) -> Result<Self, Stop> {
        let mut waiter = Waiter::new()?;
        let signals = Self::default();
        let shared = signals.clone();
        std::thread::Builder::new()
            .spawn(move || {
                loop {
                    let status = waiter.wait();
                    shared.0.store(status, SeqCst);
                    // It asks again and again, since a statement may be just starting.
                    let start = Instant::now();
                    while shared.received().is_some() {
                        if start.elapsed() > GRACE {
                            std::process::exit(status.into());
                        }
                        watcher.cancel();
                        std::thread::sleep(BETWEEN_ASKING);
                    }
                }
            })
            .map_err(unwatched)?;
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
