//! Hadoop's variable-length integer.
//!
//! -112 to 127 is one byte. Anything else is a marker that gives the sign and the length, and then
//! the big-endian bytes of the value or, if it is negative, of its complement.

use std::io::{self, Read};

pub fn write(value: i64, out: &mut Vec<u8>) {
    if (-112..=127).contains(&value) {
        return out.push(value as u8);
    }
    let (marker, magnitude) = if value < 0 { (-120, !value) } else { (-112, value) };
    let skipped = magnitude.leading_zeros() as usize / 8;
    out.push((marker - (8 - skipped as i32)) as u8);
    out.extend(&magnitude.to_be_bytes()[skipped..]);
}

pub fn read(from: &mut impl Read) -> io::Result<i64> {
    let mut bytes = [0; 8];
    from.read_exact(&mut bytes[7..])?;
    let first = i64::from(bytes[7] as i8);
    if first >= -112 {
        return Ok(first);
    }
    let is_negative = first < -120;
    let length = (if is_negative { -120 } else { -112 } - first) as usize;
    from.read_exact(&mut bytes[8 - length..])?;
    let magnitude = i64::from_be_bytes(bytes);
    Ok(if is_negative { !magnitude } else { magnitude })
}
