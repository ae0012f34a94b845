//! Our errors as Python's exceptions.

use pyo3::prelude::*;
use tamis::ErrorKind;

/// One of the exceptions of `tamis.errors`.
pub fn exception(name: &str, message: String) -> PyErr {
    Python::attach(|py| {
        let made = py.import("tamis.errors").and_then(|all| all.call_method1(name, (message,)));
        made.map_or_else(|error| error, PyErr::from_value)
    })
}

pub fn raised(error: tamis::Error) -> PyErr {
    let name = match error.kind() {
        ErrorKind::Invalid | ErrorKind::NotFound | ErrorKind::Forbidden => "ProgrammingError",
        ErrorKind::Unsupported => "NotSupportedError",
        ErrorKind::Conflict => "ConflictError",
        ErrorKind::Unavailable | ErrorKind::Cancelled => "OperationalError",
        ErrorKind::Corrupt => "DataError",
        _ => "InternalError",
    };
    let place =
        error.place().map(|place| format!(" (line {}, column {})", place.line, place.column));
    exception(name, format!("{error}{}", place.unwrap_or_default()))
}
