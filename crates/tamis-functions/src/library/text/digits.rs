//! The decimal digits of a number, rounded and laid out as Java's `Formatter` does.
//!
//! Java rounds a float's shortest digits, with halves away from zero, so 1.005 prints as 1.01. C and
//! Rust round its exact binary value, which is a little less.

/// A number that is not negative: `0.digits` times ten to the power `point`.
pub(super) struct Digits {
    /// ASCII, with no zero at the start. Zero has none.
    digits: Vec<u8>,
    point: i64,
}

impl Digits {
    /// Reads `12.35` or `1.235e1`.
    pub fn parse(text: &str) -> Self {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits: Vec<_> =
            whole.bytes().chain(fraction.bytes()).skip_while(|&digit| digit == b'0').collect();
        let point = digits.len() as i64 - fraction.len() as i64 + exponent.parse().unwrap_or(0);
        Self { point: if digits.is_empty() { 1 } else { point }, digits }
    }

    /// Keeps so many of its first digits.
    fn round(&mut self, kept: i64) {
        let goes_up = self.digit(kept) >= '5';
        self.digits.truncate(kept.max(0) as usize);
        if goes_up {
            while self.digits.pop_if(|digit| *digit == b'9').is_some() {}
            if let Some(last) = self.digits.last_mut() {
                *last += 1;
            } else {
                self.digits.push(b'1');
                self.point += 1;
            }
        }
    }

    /// There are zeros without end on both sides.
    fn digit(&self, position: i64) -> char {
        let digit = usize::try_from(position).ok().and_then(|position| self.digits.get(position));
        digit.map_or('0', |&digit| digit.into())
    }

    /// The digits with a point at `point`, if any places follow it.
    fn with_point(&self, point: i64, places: usize) -> String {
        let whole = ((point - 1).min(0)..point).map(|position| self.digit(position));
        let fraction = (point..point + places as i64).map(|position| self.digit(position));
        whole.chain((places > 0).then_some('.')).chain(fraction).collect()
    }

    /// As `%f`.
    pub fn fixed(mut self, places: usize) -> String {
        self.round(self.point + places as i64);
        self.with_point(self.point, places)
    }

    /// As `%e`.
    pub fn scientific(mut self, places: usize) -> String {
        self.round(1 + places as i64);
        format!("{}e{:+03}", self.with_point(1, places), self.point - 1)
    }

    /// As `%g`, with at least one significant digit.
    pub fn general(mut self, significant: usize) -> String {
        self.round(significant as i64);
        if (-3..=significant as i64).contains(&self.point) {
            self.with_point(self.point, (significant as i64 - self.point) as usize)
        } else {
            self.scientific(significant - 1)
        }
    }
}

/// Puts commas between the thousands of the digits that a number starts with.
pub(super) fn grouped(number: &str) -> String {
    let whole_length = number.bytes().take_while(u8::is_ascii_digit).count();
    let mut text = String::new();
    for (position, character) in number.char_indices() {
        if (1..whole_length).contains(&position) && (whole_length - position).is_multiple_of(3) {
            text.push(',');
        }
        text.push(character);
    }
    text
}
