//! Blocks the caller's thread while a statement runs on others.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

const BETWEEN_CHECKS: Duration = Duration::from_millis(50);

/// Wakes a thread that has parked.
struct Unparker(Thread);

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// See [`Options::is_interrupted`](super::Options::is_interrupted). The runtime's own timers would not do,
/// since they stand still while all its threads compute.
pub(super) fn wait_for<T>(
    outcome: impl Future<Output = T>,
    is_interrupted: Option<fn() -> bool>,
    cancel: &CancellationToken,
) -> T {
    let waker = Waker::from(Arc::new(Unparker(thread::current())));
    let mut outcome = pin!(outcome);
    let mut checked = Instant::now();
    loop {
        if let Poll::Ready(outcome) = outcome.as_mut().poll(&mut Context::from_waker(&waker)) {
            return outcome;
        }
        let Some(is_interrupted) = is_interrupted else {
            thread::park();
            continue;
        };
        thread::park_timeout(BETWEEN_CHECKS);
        if checked.elapsed() >= BETWEEN_CHECKS {
            checked = Instant::now();
            if is_interrupted() {
                cancel.cancel();
            }
        }
    }
}
