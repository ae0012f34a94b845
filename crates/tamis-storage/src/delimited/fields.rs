//! Cuts text at its separators.

use memchr::{memchr, memchr2};

/// A range of a block's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    /// Stands for a field that is absent because its row or struct is too short.
    pub const MISSING: Self = Self { start: u32::MAX, end: u32::MAX };

    pub fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    pub fn is_empty(self) -> bool {
        self.start == self.end
    }

    /// `None` if it is missing.
    pub fn of(self, bytes: &[u8]) -> Option<&[u8]> {
        bytes.get(self.start as usize..self.end as usize)
    }
}

/// The fields of a span. There is always at least one, unless the span is missing.
pub(super) struct Fields<'a> {
    bytes: &'a [u8],
    pub rest: Span,
    separator: u8,
    escape: Option<u8>,
}

impl<'a> Fields<'a> {
    pub fn new(bytes: &'a [u8], span: Span, separator: u8, escape: Option<u8>) -> Self {
        Self { bytes, rest: span, separator, escape }
    }

    #[inline]
    fn first_length(&self, text: &[u8]) -> Option<usize> {
        let Some(escape) = self.escape else {
            return memchr(self.separator, text);
        };
        let mut position = 0;
        loop {
            position += memchr2(self.separator, escape, text.get(position..)?)?;
            if text[position] == self.separator {
                return Some(position);
            }
            position += 2;
        }
    }
}

impl Iterator for Fields<'_> {
    type Item = Span;

    #[inline]
    fn next(&mut self) -> Option<Span> {
        let Some(length) = self.first_length(self.rest.of(self.bytes)?) else {
            return Some(std::mem::replace(&mut self.rest, Span::MISSING));
        };
        let field = Span { start: self.rest.start, end: self.rest.start + length as u32 };
        self.rest.start = field.end + 1;
        Some(field)
    }
}

/// An escape makes the next byte literal, but for `n` and `r`. One at the very end is itself.
pub(super) fn unescape(text: &[u8], escape: u8) -> Vec<u8> {
    let mut bytes = text.iter().copied();
    let plain = std::iter::from_fn(|| match bytes.next()? {
        byte if byte != escape => Some(byte),
        _ => Some(match bytes.next().unwrap_or(escape) {
            b'n' => b'\n',
            b'r' => b'\r',
            other => other,
        }),
    });
    plain.collect()
}
