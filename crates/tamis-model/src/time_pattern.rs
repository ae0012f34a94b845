//! Patterns that spell a time, in Java's letters or MaxCompute's.
//!
//! The two clash: `mm` is the minute to Java and the month to MaxCompute. Each function and option
//! takes one kind, so a pattern is never guessed at.

use std::fmt::Write;

use chrono::{Datelike, Days, NaiveDate, NaiveDateTime, Timelike};

use crate::{Error, Result};

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: [&str; 7] =
    ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
const READABLE: &str = "yMdDHhkKmsSaEXZ";
const ONLY_WRITABLE: &str = "YwuQ";

/// A parsed pattern, such as `yyyy-MM-dd`, for formatting and parsing times.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct TimePattern(Vec<PatternItem>);

/// A literal character of a pattern, or a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
enum PatternItem {
    Plain(char),
    /// One of Java's letters, and how often it is repeated.
    Field(char, usize),
}

/// What the start of a text said.
pub struct ParsedPrefix<'a> {
    pub time: NaiveDateTime,
    /// Seconds ahead of UTC, if it named an offset.
    pub offset: Option<i32>,
    pub rest: &'a str,
}

impl TimePattern {
    pub fn java(pattern: &str) -> Result<Self> {
        let mut pieces = Vec::new();
        let mut is_quoted = false;
        let mut chars = pattern.chars().peekable();
        while let Some(c) = chars.next() {
            if c == '\'' && chars.next_if_eq(&c).is_none() {
                is_quoted = !is_quoted;
            } else if is_quoted || !c.is_ascii_alphabetic() {
                pieces.push(PatternItem::Plain(c));
            } else if READABLE.contains(c) || ONLY_WRITABLE.contains(c) {
                let repeats = std::iter::from_fn(|| chars.next_if_eq(&c)).count();
                pieces.push(PatternItem::Field(c, 1 + repeats));
            } else {
                return Err(Error::invalid(format!(
                    "the pattern '{pattern}' has the letter {c}, which is not supported; write \
                     it as in 'yyyy-MM-dd HH:mm:ss', with other letters in single quotes"
                )));
            }
        }
        Self(pieces).unless_mixed_up(pattern, "yyyy-MM-dd HH:mm:ss")
    }

    pub fn maxcompute(pattern: &str) -> Result<Self> {
        let fields = [
            ("yyyy", 'y', 4),
            ("mm", 'M', 2),
            ("dd", 'd', 2),
            ("hh24", 'H', 2),
            ("hh", 'H', 2),
            ("mi", 'm', 2),
            ("ss", 's', 2),
            ("ff3", 'S', 3),
        ];
        let mut pieces = Vec::new();
        let mut rest = pattern;
        while let Some(c) = rest.chars().next() {
            let found = fields.iter().find_map(|&(word, letter, width)| {
                Some((PatternItem::Field(letter, width), strip_word(rest, word)?))
            });
            let piece;
            (piece, rest) = found.unwrap_or((PatternItem::Plain(c), &rest[c.len_utf8()..]));
            pieces.push(piece);
        }
        Self(pieces).unless_mixed_up(pattern, "yyyy-mm-dd hh:mi:ss")
    }

    /// Refuses a pattern with the minute where a month belongs, or the reverse. It would print a
    /// plausible time that is wrong.
    fn unless_mixed_up(self, pattern: &str, example: &str) -> Result<Self> {
        let letters = self.letters();
        let has_month = letters.contains(&'M');
        let is_misplaced = |position: usize| {
            let before = position.checked_sub(1).map_or(' ', |before| letters[before]);
            let after = letters.get(position + 1).copied().unwrap_or(' ');
            let follows_hour = "HhKk".contains(before);
            let touches = |fields: &str| fields.contains(before) || fields.contains(after);
            match letters[position] {
                'm' if follows_hour || after == 's' => false,
                'm' => touches("yY") || (touches("d") && !has_month),
                'M' => after == 's' || (follows_hour && !touches("yYd")),
                _ => false,
            }
        };
        if (0..letters.len()).any(is_misplaced) {
            return Err(Error::invalid(format!(
                "the pattern '{pattern}' mixes up months and minutes; here a whole time is \
                 written '{example}'"
            )));
        }
        Ok(self)
    }

    /// The letter of each field, in order.
    fn letters(&self) -> Vec<char> {
        let letter = |piece: &PatternItem| match piece {
            PatternItem::Field(letter, _) => Some(*letter),
            PatternItem::Plain(_) => None,
        };
        self.0.iter().filter_map(letter).collect()
    }

    /// Whether it says nothing of the time of day.
    pub fn is_date_only(&self) -> bool {
        self.letters().iter().all(|letter| "yYQMwdDEu".contains(*letter))
    }

    /// Refuses a pattern that can only be written.
    pub fn readable(self) -> Result<Self> {
        let letters = self.letters();
        let count = |letter| letters.iter().filter(|written| **written == letter).count();
        let why = if letters.iter().any(|letter| ONLY_WRITABLE.contains(*letter)) {
            "Y, w, u and Q cannot be read; the year is yyyy"
        } else if count('M') > 1 || count('m') > 1 || (count('m') > 0 && count('d') > count('M')) {
            "it mixes up months and minutes; Java writes them MM and mm, and MaxCompute mm and mi"
        } else if count('D') > 0 && count('M') > 0 {
            "DD is the day of the year; the day of the month is dd"
        } else {
            return Ok(self);
        };
        Err(Error::invalid(format!("bad date pattern: {why}")))
    }

    pub fn starts_with_year(&self) -> bool {
        matches!(self.0.first(), Some(PatternItem::Field('y', _)))
    }

    /// `offset` is in seconds ahead of UTC.
    pub fn write(&self, time: NaiveDateTime, offset: i32) -> String {
        let mut out = String::new();
        for piece in &self.0 {
            let _ = match *piece {
                PatternItem::Plain(c) => out.write_char(c),
                PatternItem::Field(letter, width) => {
                    write_field(letter, width, time, offset, &mut out)
                }
            };
        }
        out
    }

    /// `None` if the text does not start with a time in this pattern.
    pub fn read<'a>(&self, text: &'a str) -> Option<ParsedPrefix<'a>> {
        let mut rest = text;
        let mut offset = None;
        let mut is_afternoon = None;
        let [mut year, mut month, mut day, mut hour, mut minute, mut second] =
            [1970, 1, 1, 0, 0, 0];
        let mut day_of_year = None;
        let mut nanos = 0;
        for (position, piece) in self.0.iter().enumerate() {
            let (letter, width) = match *piece {
                PatternItem::Field(letter, width) => (letter, width),
                PatternItem::Plain(c) => {
                    rest = rest.strip_prefix(c)?;
                    continue;
                }
            };
            match letter {
                'M' if width >= 3 => month = take_name(&mut rest, &MONTHS)? + 1,
                'E' => drop(take_name(&mut rest, &WEEKDAYS)?),
                'a' => is_afternoon = Some(take_name(&mut rest, &["AM", "PM"])? == 1),
                'X' | 'Z' => offset = Some(take_offset(&mut rest)?),
                _ => {
                    // Only its width ends a number that touches another.
                    let is_number = |position: usize| {
                        matches!(self.0.get(position), Some(&PatternItem::Field(next_letter, width))
                            if !"EaXZ".contains(next_letter) && (next_letter != 'M' || width < 3))
                    };
                    let digits = match letter {
                        _ if is_number(position + 1) => width..=width,
                        'y' if width == 2 => 2..=2,
                        'y' => 4..=4,
                        'S' => 1..=9,
                        'D' => 1..=3,
                        _ if position > 0 && is_number(position - 1) => width..=2,
                        _ => 1..=2,
                    };
                    let (number, length) = take_number(&mut rest, digits)?;
                    match letter {
                        'y' => year = if length == 2 { 2000 + number } else { number },
                        'M' => month = number,
                        'd' => day = number,
                        'D' => day_of_year = Some(number),
                        'k' if number == 24 => hour = 0,
                        'H' | 'h' | 'K' | 'k' => hour = number,
                        'm' => minute = number,
                        's' => second = number,
                        _ => nanos = number * 10u32.pow(9 - length),
                    }
                }
            }
        }
        if let Some(is_afternoon) = is_afternoon.filter(|_| hour <= 12) {
            hour = hour % 12 + if is_afternoon { 12 } else { 0 };
        }
        let date = match day_of_year {
            Some(ordinal) => NaiveDate::from_yo_opt(year as i32, ordinal),
            None => NaiveDate::from_ymd_opt(year as i32, month, day),
        };
        Some(ParsedPrefix {
            time: date?.and_hms_nano_opt(hour, minute, second, nanos)?,
            offset,
            rest,
        })
    }
}

fn write_field(
    letter: char,
    width: usize,
    time: NaiveDateTime,
    offset: i32,
    out: &mut String,
) -> std::fmt::Result {
    let width = width.min(64);
    let name = |name: &'static str| if width > 3 { name } else { &name[..3] };
    // Java's weeks start on Sunday, and belong to the year in which they end.
    let days_left = Days::new((6 - time.weekday().num_days_from_sunday()).into());
    let saturday = || time.checked_add_days(days_left).unwrap_or(time);
    let year = |year: i32| year.unsigned_abs() % if width == 2 { 100 } else { u32::MAX };
    let number = match letter {
        'M' if width >= 3 => return out.write_str(name(MONTHS[time.month0() as usize])),
        'E' => return out.write_str(name(WEEKDAYS[time.weekday() as usize])),
        'a' => return out.write_str(if time.hour() < 12 { "AM" } else { "PM" }),
        'S' => return write!(out, "{:0<width$.width$}", format!("{:09}", time.nanosecond())),
        'X' if offset == 0 => return out.write_char('Z'),
        'X' | 'Z' => {
            let sign = if offset < 0 { '-' } else { '+' };
            let minutes = offset.abs() / 60;
            write!(out, "{sign}{:02}", minutes / 60)?;
            return match (letter, width) {
                ('X', 1) => Ok(()),
                ('X', 3..) => write!(out, ":{:02}", minutes % 60),
                _ => write!(out, "{:02}", minutes % 60),
            };
        }
        'y' => year(time.year()),
        'Y' => year(saturday().year()),
        'w' => saturday().ordinal0() / 7 + 1,
        'Q' => time.quarter(),
        'M' => time.month(),
        'd' => time.day(),
        'D' => time.ordinal(),
        'u' => time.weekday().number_from_monday(),
        'H' => time.hour(),
        'k' => (time.hour() + 23) % 24 + 1,
        'h' => time.hour12().1,
        'K' => time.hour() % 12,
        'm' => time.minute(),
        _ => time.second(),
    };
    write!(out, "{number:0width$}")
}

fn strip_word<'a>(text: &'a str, word: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(word.len())?;
    start.eq_ignore_ascii_case(word).then_some(rest)
}

/// The position of the name that comes next, whole or as its first three letters.
fn take_name(text: &mut &str, names: &[&str]) -> Option<u32> {
    let (position, rest) = (0..).zip(names).find_map(|(position, name)| {
        Some((position, strip_word(text, name).or_else(|| strip_word(text, name.get(..3)?))?))
    })?;
    *text = rest;
    Some(position)
}

/// The number that comes next, and its count of digits.
fn take_number(text: &mut &str, digits: std::ops::RangeInclusive<usize>) -> Option<(u32, u32)> {
    let length = text.bytes().take(9.min(*digits.end())).take_while(u8::is_ascii_digit).count();
    let (number, rest) = text.split_at(length);
    *text = rest;
    Some((number.parse().ok().filter(|_| digits.contains(&length))?, length as u32))
}

fn take_offset(text: &mut &str) -> Option<i32> {
    let sign = take_name(text, &["-", "Z", "+"])? as i32 - 1;
    if sign == 0 {
        return Some(0);
    }
    let (hours, _) = take_number(text, 2..=2)?;
    *text = text.strip_prefix(':').unwrap_or(text);
    let (minutes, _) = take_number(text, 2..=2).unwrap_or_default();
    Some(sign * 60 * (60 * hours + minutes) as i32)
}
