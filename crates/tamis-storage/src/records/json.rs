//! Finds the objects of a JSON file: one on each line, or as an array or a pretty printer has them.

use std::io::BufRead;
use std::ops::Range;

use tamis_model::{Error, Result};

/// Whether the file's objects are on a line each. Then a broken one spoils only its own line.
pub(super) fn is_lines(head: &[u8]) -> bool {
    let mut lines =
        head.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
    match (lines.next().unwrap_or_default(), lines.next().unwrap_or(b"{")) {
        ([b'[', ..], _) => false,
        ([b'{', .., b'}'], _) | (_, [b'{', ..]) => true,
        (first, _) => !first.starts_with(b"{"),
    }
}

/// Gives `each` the offsets and the bytes of what should be an object. `text` begins at `start`.
/// Returns false if an array opens and never closes.
pub(super) fn objects(
    mut text: impl BufRead,
    start: u64,
    is_lines: bool,
    mut each: impl FnMut(Range<u64>, &[u8]) -> Result<()>,
) -> Result<bool> {
    let unreadable = |cause: std::io::Error| Error::invalid(cause.to_string()).with_source(cause);
    let mut object = Vec::new();
    let mut end = start;
    let mut hand_over = |object: &mut Vec<u8>, end: u64| {
        let outcome = if object.trim_ascii().is_empty() {
            Ok(())
        } else {
            each(end - object.len() as u64..end, object)
        };
        object.clear();
        outcome
    };
    if is_lines {
        while let length @ 1.. = text.read_until(b'\n', &mut object).map_err(unreadable)? {
            end += length as u64;
            hand_over(&mut object, end)?;
        }
        return Ok(true);
    }
    let mut depth = 0usize;
    let mut is_open = false;
    let mut is_quoted = false;
    let mut is_escaped = false;
    for byte in text.bytes() {
        let byte = byte.map_err(unreadable)?;
        end += 1;
        if object.is_empty() && (byte.is_ascii_whitespace() || b"[,]".contains(&byte)) {
            is_open = (is_open || byte == b'[') && byte != b']';
            continue;
        }
        object.push(byte);
        is_quoted ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        depth += usize::from(byte == b'{' && !is_quoted);
        if byte == b'}' && !is_quoted {
            depth = depth.saturating_sub(1);
            if depth == 0 {
                hand_over(&mut object, end)?;
            }
        }
    }
    hand_over(&mut object, end).map(|()| !is_open)
}
