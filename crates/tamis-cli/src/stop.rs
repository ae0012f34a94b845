//! Why the command ends early.

use std::io;

/// A reason to end the command, which decides its message and exit status.
pub enum Stop {
    /// A statement's error, before its line and column in the script are added.
    Statement(tamis::Error),
    Failed(String),
    WrongFlag(String),
    ClosedPipe,
    /// A signal, with the exit status for it.
    Signal(u8),
}

impl From<tamis::Error> for Stop {
    fn from(error: tamis::Error) -> Self {
        Self::Statement(error)
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::ClosedPipe,
            _ => Self::Failed(format!("cannot write the result: {error}")),
        }
    }
}
