//! Dates and times read from text.
//!
//! Only spellings that put the year first are taken, because `01/02/2024` is two different days.
//! Text that ends with an offset or a zone is an instant, and any other is a reading of a clock.

use chrono::{NaiveDate, NaiveDateTime, NaiveTime};

use crate::zone::{self, Tz};

/// A time as its text gives it.
#[derive(Clone, Copy, Debug)]
pub struct ParsedTime {
    clock: NaiveDateTime,
    /// The offset or zone that the text ends with.
    zone: Option<Tz>,
}

impl From<NaiveDateTime> for ParsedTime {
    fn from(clock: NaiveDateTime) -> Self {
        Self { clock, zone: None }
    }
}

impl ParsedTime {
    /// Reads a date, which a time may follow, and that a zone.
    pub fn parse(text: &str) -> Option<Self> {
        let (date, rest) = leading_date(text)?;
        if rest.is_empty() {
            return Some(date.and_time(NaiveTime::MIN).into());
        }
        let (time, rest) = leading_time(rest)?;
        let zone = if rest.is_empty() { None } else { Some(zone::unabbreviated(rest)?) };
        Some(Self { clock: date.and_time(time), zone })
    }

    /// What the clocks of `zone` show. Text with no zone of its own is taken as it stands.
    pub fn shown_in(self, zone: Tz) -> Option<NaiveDateTime> {
        match self.zone {
            Some(written) => zone::local(zone, zone::universal(written, self.clock)?),
            None => Some(self.clock),
        }
    }

    /// The time in UTC. Text with no zone of its own is a time in `zone`.
    pub fn universal(self, zone: Tz) -> Option<NaiveDateTime> {
        zone::universal(self.zone.unwrap_or(zone), self.clock)
    }
}

/// Reads a date, with or without a time. An instant is shown in UTC.
pub fn parse_time(text: &str) -> Option<NaiveDateTime> {
    parse_time_in(text, zone::utc())
}

/// Reads a date, with or without a time. An instant is shown in `zone`.
pub fn parse_time_in(text: &str, zone: Tz) -> Option<NaiveDateTime> {
    ParsedTime::parse(text)?.shown_in(zone)
}

/// The date of [`parse_time_in`] or, if the time cannot be read, the date that the text starts with.
pub(super) fn parse_date_in(text: &str, zone: Tz) -> Option<NaiveDate> {
    match ParsedTime::parse(text) {
        Some(time) => Some(time.shown_in(zone)?.date()),
        None => Some(leading_date(text)?.0),
    }
}

/// The date that the text starts with, and what follows the space or `T` after it.
fn leading_date(text: &str) -> Option<(NaiveDate, &str)> {
    let mut rest = text.trim();
    let year = take_number(&mut rest, 4, 4)?;
    let separator = rest.chars().next().filter(|c| matches!(c, '-' | '/' | '.'))?;
    rest = rest.strip_prefix(separator)?;
    let month = take_number(&mut rest, 1, 2)?;
    rest = rest.strip_prefix(separator)?;
    let day = take_number(&mut rest, 1, 2)?;
    if !rest.is_empty() {
        rest = rest.strip_prefix([' ', 'T', 't'])?.trim_start();
    }
    Some((NaiveDate::from_ymd_opt(year as i32, month, day)?, rest))
}

/// The time of day that the text starts with, and the rest: `9`, `09:30`, `093000`,
/// `09:30:00.5`, `09:30:00,5`, `09:30:00:500` or `9:30 PM`.
fn leading_time(text: &str) -> Option<(NaiveTime, &str)> {
    let mut rest = text;
    let mut parts = [0; 3];
    let mut count = 1;
    if let Some(compact) = take_number(&mut rest, 6, 6) {
        parts = [compact / 10_000, compact / 100 % 100, compact % 100];
        count = 3;
    } else {
        parts[0] = take_number(&mut rest, 1, 2)?;
    }
    while let Some(after) = rest.strip_prefix(':').filter(|_| count < 3) {
        rest = after;
        parts[count] = take_number(&mut rest, 1, 2)?;
        count += 1;
    }
    let [mut hour, minute, second] = parts;
    let nanos = if count == 3 { take_fraction(&mut rest)? } else { 0 };

    rest = rest.trim_start();
    let (word, after) = rest.split_once(' ').unwrap_or((rest, ""));
    if let Some(half) = ["AM", "PM"].iter().position(|half| half.eq_ignore_ascii_case(word)) {
        if !(1..=12).contains(&hour) {
            return None;
        }
        hour = hour % 12 + 12 * half as u32;
        rest = after.trim_start();
    }
    Some((NaiveTime::from_hms_nano_opt(hour, minute, second, nanos)?, rest))
}

/// The nanoseconds of the fraction that comes next, if one does.
fn take_fraction(text: &mut &str) -> Option<u32> {
    if let Some(after) = text.strip_prefix(':') {
        *text = after;
        return Some(take_number(text, 3, 3)? * 1_000_000);
    }
    let Some(after) = text.strip_prefix(['.', ',']) else {
        return Some(0);
    };
    let length = after.bytes().take_while(u8::is_ascii_digit).count();
    let kept = length.min(9);
    *text = &after[length..];
    Some(after[..kept].parse::<u32>().ok()? * 10u32.pow(9 - kept as u32))
}

/// The number that comes next. The text stays as it is unless that has so many digits.
fn take_number(text: &mut &str, fewest: usize, most: usize) -> Option<u32> {
    let length = text.bytes().take(most + 1).take_while(u8::is_ascii_digit).count();
    if !(fewest..=most).contains(&length) {
        return None;
    }
    let (digits, rest) = text.split_at(length);
    *text = rest;
    Some(digits.bytes().fold(0, |number, digit| 10 * number + u32::from(digit - b'0')))
}
