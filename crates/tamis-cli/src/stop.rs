//! Why the command ends early.

use std::io;

/// A reason to end the command, which decides its message and exit status.
pub enum Stop {
    /// It has yet to be given its place in the script.
    Statement(tamis::Error),
    Failed(String),
    WrongFlag(String),
    ClosedPipe,
    /// With the exit status.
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
