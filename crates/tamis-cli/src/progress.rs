//! A progress bar on stderr, for a statement that takes a while on a terminal.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use tamis::Watcher;

/// Quicker statements never show a bar.
const DELAY: Duration = Duration::from_millis(700);
const TICK: Duration = Duration::from_millis(100);
const TEMPLATE: &str = "{spinner} {msg} [{wide_bar}] {percent}% of {human_len} rows, {elapsed}";

/// A progress bar, which is cleared when this is dropped.
pub struct Bar(Mutex<Option<(Sender<()>, JoinHandle<()>)>>);

impl Bar {
    pub fn start(watcher: Watcher) -> Self {
        Self(Mutex::new(io::stderr().is_terminal().then(|| {
            let (running, stopped) = mpsc::channel();
            let draw = move || {
                let waits = |time| stopped.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
                if !waits(DELAY) {
                    return;
                }
                let style = ProgressStyle::with_template(TEMPLATE)
                    .unwrap_or_else(|_| ProgressStyle::default_bar());
                let bar =
                    ProgressBar::new(0).with_style(style.progress_chars("=> ")).with_elapsed(DELAY);
                while waits(TICK) {
                    let progress = watcher.progress().unwrap_or_default();
                    bar.set_message(if progress.writing { "writing" } else { "reading" });
                    bar.update(|state| {
                        state.set_len(progress.total.max(1));
                        state.set_pos(progress.done);
                    });
                }
                bar.finish_and_clear();
            };
            (running, thread::spawn(draw))
        })))
    }

    fn stop(&self) {
        if let Some((running, drawing)) =
            self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
        {
            drop(running);
            let _ = drawing.join();
        }
    }

    /// A writer that takes the bar away before it writes to the same terminal.
    pub fn clearing<W: Write + IsTerminal>(&self, out: W) -> impl Write {
        Clearing(out.is_terminal().then_some(self), out)
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.stop();
    }
}

/// A writer that takes the progress bar away before its first write.
struct Clearing<'a, W>(Option<&'a Bar>, W);

impl<W: Write> Write for Clearing<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.take().into_iter().for_each(Bar::stop);
        self.1.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.1.flush()
    }
}
