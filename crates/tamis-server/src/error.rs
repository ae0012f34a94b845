//! Errors as a client gets them.

use pgwire::error::{ErrorInfo, PgWireError};
use tamis::ErrorKind;

/// `code` is an SQLSTATE.
pub(crate) fn refusal(code: &str, message: impl Into<String>) -> PgWireError {
    PgWireError::UserError(Box::new(ErrorInfo::new("ERROR".into(), code.into(), message.into())))
}

/// As [`refusal`], and it ends the connection.
pub(crate) fn fatal(code: &str, message: impl Into<String>) -> PgWireError {
    PgWireError::UserError(Box::new(ErrorInfo::new("FATAL".into(), code.into(), message.into())))
}

pub(crate) fn failed(error: tamis::Error) -> PgWireError {
    let code = match error.kind() {
        ErrorKind::Invalid => "42000",
        ErrorKind::NotFound => "42P01",
        ErrorKind::Forbidden => "42501",
        ErrorKind::Unsupported => "0A000",
        ErrorKind::Conflict => "40001",
        ErrorKind::Unavailable => "53000",
        ErrorKind::Cancelled => "57014",
        ErrorKind::Corrupt => "XX001",
        _ => "XX000",
    };
    // A message on the wire ends at its first zero.
    refusal(code, error.to_string().replace('\0', "\\0"))
}
