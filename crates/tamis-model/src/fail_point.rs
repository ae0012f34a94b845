//! The places where tests kill a write, or fill its disk. Outside tests they compile to nothing.
//!
//! All are one fail point, so that `FAILPOINTS='step=7*off->return(kill)'` stops a process at its
//! eighth step, whichever that is, and a test can walk through every one without listing them.

use std::io;

/// Call it before anything whose failure or absence a later statement could notice.
pub fn step(name: &str) -> io::Result<()> {
    fail::fail_point!("step", |how: Option<String>| {
        eprintln!("fail point: {name}");
        match how.as_deref() {
            Some("kill") => std::process::exit(137),
            _ => Err(io::ErrorKind::StorageFull.into()),
        }
    });
    let _ = name;
    Ok(())
}
