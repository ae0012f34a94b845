//! LEB128: seven bits to a byte, least first.

#[inline]
pub(super) fn put(value: impl Into<u128>, out: &mut Vec<u8>) {
    let mut value = value.into();
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// A number of up to 63 bits.
#[inline]
pub(super) fn take(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for (position, byte) in bytes.iter().take(9).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * position);
        if *byte < 0x80 {
            *bytes = &bytes[position + 1..];
            return Some(value);
        }
    }
    None
}

#[inline]
pub(super) fn take_wide(bytes: &mut &[u8]) -> Option<u128> {
    take(bytes).map(u128::from).or_else(|| {
        let length = 1 + bytes.iter().take(19).position(|byte| *byte < 0x80)?;
        let digits = bytes.split_off(..length)?.iter().rev();
        Some(digits.fold(0, |value, byte| value << 7 | u128::from(byte & 0x7f)))
    })
}
