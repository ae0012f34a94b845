//! Takes JSON apart as leniently as Hive and Spark do, which serde_json cannot.
//!
//! A string may be in single quotes, may hold raw control characters such as a tab, and may have a
//! backslash before any character. Values are slices of the document, so numbers keep their digits.

use std::borrow::Cow;
use std::collections::HashMap;

use crate::text::quoted;

const SPACES: [char; 4] = [' ', '\t', '\n', '\r'];

/// Takes the next token off the text: a mark, a string with its quotes, a number or a word.
fn take_token<'a>(text: &mut &'a str) -> Option<&'a str> {
    let rest = text.trim_start_matches(SPACES);
    let bytes = rest.as_bytes();
    let length = match *bytes.first()? {
        b'{' | b'}' | b'[' | b']' | b',' | b':' => 1,
        quote @ (b'"' | b'\'') => {
            let mut position = 1;
            while *bytes.get(position)? != quote {
                position += if bytes[position] == b'\\' { 2 } else { 1 };
            }
            position + 1
        }
        _ => {
            let is_bare = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
            let word = &rest[..bytes.iter().take_while(is_bare).count()];
            serde_json::from_str::<&serde_json::value::RawValue>(word).ok()?;
            word.len()
        }
    };
    *text = &rest[length..];
    Some(&rest[..length])
}

/// Takes the mark off the text, if it comes next.
fn take_mark(text: &mut &str, mark: char) -> bool {
    let rest = text.trim_start_matches(SPACES).strip_prefix(mark);
    *text = rest.unwrap_or(text);
    rest.is_some()
}

/// Takes a member's name, still in its quotes, and the colon after it.
fn take_name<'a>(text: &mut &'a str) -> Option<&'a str> {
    take_token(text).filter(|name| is_string(name) && take_mark(text, ':'))
}

fn is_string(token: &str) -> bool {
    token.starts_with(['"', '\''])
}

/// Takes a whole value off the text. It does not recurse, so no depth overflows the stack.
pub fn take_value<'a>(text: &mut &'a str) -> Option<&'a str> {
    let start = text.trim_start_matches(SPACES);
    // The mark that ends each array and object that is open.
    let mut closers = Vec::new();
    loop {
        if closers.last() == Some(&'}') {
            take_name(text)?;
        }
        let closer = match take_token(text)? {
            "[" => Some(']'),
            "{" => Some('}'),
            "]" | "}" | "," | ":" => return None,
            _ => None,
        };
        if let Some(closer) = closer.filter(|&closer| !take_mark(text, closer)) {
            closers.push(closer);
            continue;
        }
        while closers.pop_if(|closer| take_mark(text, *closer)).is_some() {}
        if closers.is_empty() {
            return Some(&start[..start.len() - text.len()]);
        }
        take_mark(text, ',').then_some(())?;
    }
}

/// The entries between two marks, with commas between them. What follows is ignored.
fn entries<'a, T>(
    mut text: &'a str,
    [opener, closer]: [char; 2],
    take_entry: impl Fn(&mut &'a str) -> Option<T>,
) -> Option<Vec<T>> {
    let mut entries = Vec::new();
    take_mark(&mut text, opener).then_some(())?;
    while !take_mark(&mut text, closer) {
        (entries.is_empty() || take_mark(&mut text, ',')).then_some(())?;
        entries.push(take_entry(&mut text)?);
    }
    Some(entries)
}

/// The JSON of each item of the array that the text starts with.
pub fn items(json: &str) -> Option<Vec<&str>> {
    entries(json, ['[', ']'], take_value)
}

/// The JSON of one member of the object that the text starts with: the last, if its name repeats.
pub fn member<'a>(json: &'a str, name: &str) -> Option<&'a str> {
    Some(written_members(json)?.into_iter().rfind(|(written, _)| written == name)?.1)
}

/// The names in the object that the text starts with, each with the JSON of its value. A name that
/// repeats keeps its first place and its last value.
pub fn members(json: &str) -> Option<Vec<(Cow<'_, str>, &str)>> {
    let mut members: Vec<(Cow<str>, &str)> = Vec::new();
    let mut places = HashMap::new();
    for (name, value) in written_members(json)? {
        let place = *places.entry(name.clone()).or_insert(members.len());
        match members.get_mut(place) {
            Some(member) => member.1 = value,
            None => members.push((name, value)),
        }
    }
    Some(members)
}

fn written_members(json: &str) -> Option<Vec<(Cow<'_, str>, &str)>> {
    entries(json, ['{', '}'], |text| Some((plain(take_name(text)?)?, take_value(text)?)))
}

/// A valid value as standard JSON, with no spaces between its tokens.
pub fn compact(mut json: &str) -> String {
    let mut compact = String::with_capacity(json.len());
    while let Some(token) = take_token(&mut json) {
        match plain(token).filter(|_| is_string(token)) {
            Some(text) => compact.push_str(&quoted(&text)),
            None => compact.push_str(token),
        }
    }
    compact
}

/// The text of one valid value: a string loses its quotes, `null` is `None`, and the rest stay.
pub fn plain(json: &str) -> Option<Cow<'_, str>> {
    let inside = |quote: char| json.strip_prefix(quote)?.strip_suffix(quote);
    match inside('"').or_else(|| inside('\'')) {
        Some(inside) if inside.contains('\\') => Some(unescape(inside).into()),
        Some(inside) => Some(inside.into()),
        None => (json != "null").then_some(json.into()),
    }
}

fn unescape(mut rest: &str) -> String {
    let mut text = String::with_capacity(rest.len());
    while let Some((before, escape)) = rest.split_once('\\') {
        text.push_str(before);
        let mut chars = escape.chars();
        let letter = chars.next();
        rest = chars.as_str();
        match letter {
            Some('b') => text.push('\u{8}'),
            Some('f') => text.push('\u{c}'),
            Some('n') => text.push('\n'),
            Some('r') => text.push('\r'),
            Some('t') => text.push('\t'),
            Some('u') => match take_code(&mut rest) {
                Some(character) => text.push(character),
                // Half of a surrogate pair is no character, so it stays as its escape.
                None => text.push_str("\\u"),
            },
            other => text.extend(other),
        }
    }
    text + rest
}

/// Takes the four digits after a `\u`, and the second half of a surrogate pair if they start one.
fn take_code(text: &mut &str) -> Option<char> {
    let unit = |digits: &str| u16::from_str_radix(digits.get(..4)?, 16).ok();
    let first = unit(text)?;
    let second = text[4..].strip_prefix("\\u").and_then(unit);
    let character = char::decode_utf16([first].into_iter().chain(second)).next()?.ok()?;
    *text = &text[if character.len_utf16() == 1 { 4 } else { 10 }..];
    Some(character)
}
