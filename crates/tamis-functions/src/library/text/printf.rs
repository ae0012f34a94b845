//! `printf`, as Java's `Formatter` in the US locale.
//!
//! A specifier is `%[argument$][flags][width][.precision]conversion`. What Java would refuse is an
//! error here too, such as `%d` of a DOUBLE.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray, StringViewBuilder};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::logical_expr::Expr;
use tamis_model::convert::parse_time;
use tamis_model::text::to_text;
use tamis_model::{Error, Result, ScalarType as T, TimePattern, type_name};

use super::check_length;
use super::digits::{Digits, grouped};
use crate::call::Call;
use crate::row::Compiled;

pub(super) fn printf(call: Call) -> datafusion::common::Result<Expr> {
    thread_local!(static KNOWN: Compiled<Vec<Piece>> = const { Compiled::new() });
    let mut arguments = vec![call.convert(call.argument(0), T::String)?];
    for value in &call.arguments[1..] {
        arguments.push(call.ours(value.clone())?);
    }
    call.with(arguments).columns(T::String, |columns| {
        let arguments = columns[1..].iter().map(PrintedColumn::new).collect::<Result<Vec<_>>>()?;
        let mut results = StringViewBuilder::new();
        for (row, format) in to_text(&columns[0])?.iter().enumerate() {
            let pieces =
                format.map(|format| KNOWN.with(|known| known.get(format, parse))).transpose()?;
            results
                .append_option(pieces.map(|pieces| print(&pieces, &arguments, row)).transpose()?);
        }
        Ok(Arc::new(results.finish()))
    })
}

/// A column of values to print. Every conversion starts from a value's text, which loses nothing.
struct PrintedColumn {
    data_type: DataType,
    texts: StringViewArray,
    /// The text of a FLOAT as a DOUBLE, whose digits are those that Java rounds.
    widened: Option<StringViewArray>,
}

impl PrintedColumn {
    fn new(column: &ArrayRef) -> Result<Self> {
        let floats = column.as_primitive_opt::<arrow::datatypes::Float32Type>();
        let widened =
            floats.map(|floats| to_text(&cast(floats, &DataType::Float64)?)).transpose()?;
        Ok(Self { data_type: column.data_type().clone(), texts: to_text(column)?, widened })
    }
}

/// A part of a format.
enum Piece {
    Text(String),
    /// With the position of its argument, from 0.
    Value(usize, Specifier),
}

/// How one value is printed.
struct Specifier {
    /// As it stands in the format.
    written: String,
    flags: String,
    width: usize,
    precision: Option<usize>,
    /// In lower case.
    conversion: char,
    is_upper_case: bool,
    /// For `%t`, what the letter after it stands for.
    time_pattern: Option<TimePattern>,
}

fn print(pieces: &[Piece], arguments: &[PrintedColumn], row: usize) -> Result<String> {
    let mut printed = String::new();
    for piece in pieces {
        match piece {
            Piece::Text(text) => printed.push_str(text),
            Piece::Value(position, specifier) => {
                let argument = arguments.get(*position).ok_or_else(|| {
                    specifier
                        .error("has no value; give one for each, and write %% for a percent sign")
                })?;
                printed.push_str(&specifier.print(argument, row)?);
                check_length(printed.len())?;
            }
        }
    }
    Ok(printed)
}

fn parse(mut rest: &str) -> Result<Vec<Piece>> {
    let mut pieces = Vec::new();
    let mut unnumbered = 0..;
    let mut previous = None;
    while let Some(position) = rest.find('%') {
        pieces.push(Piece::Text(rest[..position].into()));
        rest = &rest[position..];
        let (number, specifier) = Specifier::take(&mut rest)?;
        match specifier.conversion {
            'n' => pieces.push(Piece::Text("\n".into())),
            '%' => pieces.push(Piece::Text(specifier.padded("%".into()))),
            _ => {
                let position = match number {
                    _ if specifier.has('<') => previous,
                    Some(number) => number.checked_sub(1),
                    None => unnumbered.next(),
                };
                previous = position;
                let position =
                    position.ok_or_else(|| specifier.error("names no value; the first is %1$"))?;
                pieces.push(Piece::Value(position, specifier));
            }
        }
    }
    pieces.push(Piece::Text(rest.into()));
    Ok(pieces)
}

fn take_while<'a>(text: &mut &'a str, test: impl Fn(char) -> bool) -> &'a str {
    let taken;
    (taken, *text) = text.split_at(text.find(|c| !test(c)).unwrap_or(text.len()));
    taken
}

fn take_number(text: &mut &str) -> Option<usize> {
    let digits = take_while(text, |c| c.is_ascii_digit());
    (!digits.is_empty()).then(|| digits.parse().unwrap_or(usize::MAX))
}

/// The Java time pattern for the letter after `%t`.
fn time_pattern(letter: char) -> Option<&'static str> {
    Some(match letter {
        'Y' => "yyyy",
        'y' => "yy",
        'm' => "MM",
        'B' => "MMMM",
        'b' | 'h' => "MMM",
        'd' => "dd",
        'e' => "d",
        'j' => "DDD",
        'A' => "EEEE",
        'a' => "EEE",
        'H' => "HH",
        'k' => "H",
        'I' => "hh",
        'l' => "h",
        'M' => "mm",
        'S' => "ss",
        'L' => "SSS",
        'N' => "SSSSSSSSS",
        'F' => "yyyy-MM-dd",
        'D' => "MM/dd/yy",
        'T' => "HH:mm:ss",
        'R' => "HH:mm",
        'r' => "hh:mm:ss a",
        _ => return None,
    })
}

impl Specifier {
    /// Takes one off a text that starts with `%`, with the number of its argument if it gives one.
    fn take(text: &mut &str) -> Result<(Option<usize>, Self)> {
        let mut rest = &text[1..];
        let number = take_number(&mut rest).filter(|_| rest.starts_with('$'));
        rest = if number.is_some() { &rest[1..] } else { &text[1..] };
        let flags = take_while(&mut rest, |c| "-#+ 0,(<".contains(c)).into();
        let width = take_number(&mut rest).unwrap_or(0);
        let mut precision = None;
        if let Some(mut after) = rest.strip_prefix('.') {
            precision = take_number(&mut after);
            rest = if precision.is_some() { after } else { rest };
        }
        let mut letters = rest.chars();
        let letter = letters.next().unwrap_or_default();
        let time_letter = matches!(letter, 't' | 'T').then(|| letters.next()).flatten();
        let specifier = Self {
            written: text[..text.len() - letters.as_str().len()].into(),
            flags,
            width,
            precision,
            conversion: letter.to_ascii_lowercase(),
            is_upper_case: letter.is_ascii_uppercase(),
            time_pattern: time_letter.and_then(time_pattern).map(TimePattern::java).transpose()?,
        };
        *text = letters.as_str();
        specifier.check()?;
        Ok((number, specifier))
    }

    fn check(&self) -> Result<()> {
        let (allowed_flags, takes_precision) = match self.conversion {
            'd' | 'f' | 'o' | 'n' if self.is_upper_case => return Err(self.unknown()),
            's' | 'b' => ("-<", true),
            'c' => ("-<", false),
            't' if self.time_pattern.is_some() => ("-<", false),
            'd' => ("-<+ 0,(", false),
            'o' | 'x' => ("-<#0", false),
            'e' => ("-<#+ 0(", true),
            'f' => ("-<#+ 0,(", true),
            'g' => ("-<+ 0,(", true),
            '%' => ("-", false),
            'n' => ("", false),
            _ => return Err(self.unknown()),
        };
        check_length(self.width.max(self.precision.unwrap_or(0)))?;
        if let Some(flag) = self.flags.chars().find(|flag| !allowed_flags.contains(*flag)) {
            Err(self.error(format!(
                "cannot take the flag '{flag}'; leave it out, or write %% for a percent sign"
            )))
        } else if self.precision.is_some() && !takes_precision {
            Err(self.error("cannot take a precision; leave it out"))
        } else if (self.has('-') && self.has('0')) || (self.has('+') && self.has(' ')) {
            Err(self.error("has flags that contradict each other; leave one out"))
        } else if (self.has('-') || self.has('0')) && self.width == 0 {
            Err(self.error("is padded, but to no width; give one"))
        } else {
            Ok(())
        }
    }

    fn has(&self, flag: char) -> bool {
        self.flags.contains(flag)
    }

    fn error(&self, why: impl std::fmt::Display) -> Error {
        Error::invalid(format!("'{}' in the format {why}", self.written))
    }

    fn unknown(&self) -> Error {
        self.error("is not supported; use %s, %d, %f or the like, or %% for a percent sign")
    }

    fn print(&self, argument: &PrintedColumn, row: usize) -> Result<String> {
        let data_type = &argument.data_type;
        let text = argument.texts.is_valid(row).then(|| argument.texts.value(row));
        let printed = match (self.conversion, text) {
            ('b', None) => self.cut("false"),
            ('b', Some(_)) if *data_type != DataType::Boolean => self.cut("true"),
            (_, None) => self.cut("null"),
            ('s' | 'b', Some(text)) => self.cut(text),
            ('d', Some(text)) if data_type.is_integer() => self.signed(text, str::to_string),
            ('o' | 'x', Some(text)) if data_type.is_integer() => self.bits(text, data_type),
            ('c', Some(text)) if data_type.is_integer() => {
                let character = text.parse().ok().and_then(char::from_u32);
                character
                    .ok_or_else(|| {
                        self.error(format!("is given {text}, which is no character's code"))
                    })?
                    .into()
            }
            ('e' | 'f' | 'g', Some(text)) if data_type.is_floating() || data_type.is_decimal() => {
                let text = argument.widened.as_ref().map_or(text, |widened| widened.value(row));
                if text == "NaN" {
                    text.into()
                } else {
                    self.signed(text, |size| self.fraction(size))
                }
            }
            ('t', Some(text)) if data_type.is_temporal() => {
                let both = self.time_pattern.as_ref().zip(parse_time(text));
                both.map(|(pattern, time)| pattern.write(time, 0)).unwrap_or_default()
            }
            _ => {
                let given = type_name(data_type);
                return Err(
                    self.error(format!("cannot print a value of type {given}; CAST it, or use %s"))
                );
            }
        };
        Ok(self.padded(if self.is_upper_case { printed.to_uppercase() } else { printed }))
    }

    fn cut(&self, text: &str) -> String {
        text.chars().take(self.precision.unwrap_or(usize::MAX)).collect()
    }

    fn padded(&self, text: String) -> String {
        let padding = " ".repeat(self.width.saturating_sub(text.encode_utf16().count()));
        if self.has('-') { text + &padding } else { padding + &text }
    }

    /// Joins the three, with any zeros that the flags ask for before the digits.
    fn zero_padded(&self, before: &str, digits: &str, after: &str) -> String {
        let length = before.len() + digits.len() + after.len();
        let zeros = if self.has('0') { self.width.saturating_sub(length) } else { 0 };
        [before, &"0".repeat(zeros), digits, after].concat()
    }

    /// A number with the sign and commas that the flags ask for. `spell` is given its size.
    fn signed(&self, number: &str, spell: impl Fn(&str) -> String) -> String {
        let size = number.trim_start_matches('-');
        let is_negative = size != number;
        let (before, after) = if is_negative && self.has('(') {
            ("(", ")")
        } else if is_negative {
            ("-", "")
        } else {
            (["+", " "].into_iter().find(|sign| self.flags.contains(sign)).unwrap_or(""), "")
        };
        if size == "Infinity" {
            return [before, size, after].concat();
        }
        let digits = if self.has(',') { grouped(&spell(size)) } else { spell(size) };
        self.zero_padded(before, &digits, after)
    }

    fn fraction(&self, size: &str) -> String {
        let digits = Digits::parse(size);
        let precision = self.precision.unwrap_or(6);
        let mut text = match self.conversion {
            'f' => digits.fixed(precision),
            'e' => digits.scientific(precision),
            _ => digits.general(precision.max(1)),
        };
        if self.has('#') && precision == 0 {
            text.insert(text.find('e').unwrap_or(text.len()), '.');
        }
        text
    }

    /// An integer in octal or hexadecimal. A negative one is its two's complement in its own width.
    fn bits(&self, integer: &str, data_type: &DataType) -> String {
        let unused_bits = 64 - 8 * data_type.primitive_width().unwrap_or(8);
        let bits =
            integer.parse::<i64>().unwrap_or(0).cast_unsigned() << unused_bits >> unused_bits;
        let (prefix, digits) = if self.conversion == 'o' {
            ("0", format!("{bits:o}"))
        } else {
            ("0x", format!("{bits:x}"))
        };
        self.zero_padded(if self.has('#') { prefix } else { "" }, &digits, "")
    }
}
