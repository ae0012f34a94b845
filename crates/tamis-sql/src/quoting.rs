//! Turns the SQL of a PostgreSQL client into Hive's, which is all that the parser reads and the catalog keeps.
//!
//! | The client writes | It means |
//! |---|---|
//! | `"name"` | a name |
//! | `'a\b'`, `$$a\b$$` | a string, in which a backslash and `${x}` are ordinary characters |
//! | `1E-8`, `1.5E+3` | a DECIMAL, if one holds it. Python and Java write a decimal so, with a capital and a sign. |
//! | `E'a\n'` | a string with PostgreSQL's escapes. This holds with Hive's quoting too. |

use tamis_model::{Error, Result, sql_state};

use crate::script::{SpanKind, is_in_block, pieces};

/// How strings and names are quoted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quoting {
    Hive,
    Standard,
}

fn fault(message: &str) -> Error {
    Error::invalid(format!("syntax error: {message}")).coded(sql_state::SYNTAX_ERROR)
}

fn unclosed(what: &str) -> Error {
    fault(&format!("{what} is never closed"))
}

/// A string in Hive's quoting, in which no variable is filled in.
pub fn quote_string(text: &str) -> String {
    let escaped = text.replace('\\', r"\\").replace('\'', r"\'").replace('\r', r"\r");
    format!("'{}'", escaped.replace("${", r"\u0024{"))
}

/// A name in Hive's quoting.
pub fn quote_name(name: &str) -> Result<String> {
    if name.contains("${") {
        return Err(fault("a name cannot hold ${"));
    }
    Ok(format!("`{}`", name.replace('`', "``")))
}

/// Takes the next statement from the start of `script`, and gives it in Hive's quoting. `None` if only comments are left.
pub fn next_statement(script: &mut &str, quoting: Quoting) -> Result<Option<String>> {
    let is_standard = quoting == Quoting::Standard;
    let mut statement = String::new();
    loop {
        let rest = *script;
        let follows_name = statement.ends_with(|c: char| c.is_alphanumeric() || c == '_');
        let string = match rest.as_bytes() {
            [b'E' | b'e', b'\'', ..] if !follows_name => Some(escaped_string(&rest[2..])?),
            [b'\'', ..] if is_standard => Some(doubled(&rest[1..], "'")?),
            [b'$', ..] if is_standard && !follows_name => dollar_quoted(rest)?,
            _ => None,
        };
        *script = if let Some((text, after)) = string {
            // Two quotes side by side would be one that is doubled.
            statement.extend(statement.ends_with('\'').then_some(' '));
            statement += &quote_string(&text);
            after
        } else if is_standard && let Some(inside) = rest.strip_prefix('"') {
            let (name, after) = doubled(inside, "\"")?;
            statement += &quote_name(&name)?;
            after
        } else if is_standard && rest.starts_with("/*") && !rest.starts_with("/*+") {
            statement.extend((!statement.is_empty()).then_some(' '));
            after_comment(rest)?
        } else if is_standard && rest.starts_with("${") {
            return Err(fault(
                "${...} is not filled in on this connection; bind the value, or SET tamis.quoting=hive",
            ));
        } else if is_standard
            && !follows_name
            && matches!(rest.as_bytes(), [b'U' | b'u', b'&', b'\'' | b'"', ..])
        {
            return Err(Error::unsupported(r"U&'...' is not supported; write E'\uXXXX'"));
        } else if is_standard
            && !follows_name
            && !statement.ends_with('.')
            && let Some((number, after)) = decimal_with_exponent(rest)
            && !statement.get(..3).is_some_and(|verb| verb.eq_ignore_ascii_case("set"))
        {
            statement.extend([number, "BD"]);
            after
        } else {
            let Some((kind, range)) = pieces(rest).next() else { break };
            if kind == SpanKind::Semicolon && !statement.is_empty() && !is_in_block(&statement) {
                *script = &rest[1..];
                break;
            } else if !statement.is_empty()
                || !matches!(kind, SpanKind::Blank | SpanKind::Semicolon)
            {
                statement += &rest[range.clone()];
            }
            &rest[range.end..]
        };
    }
    Ok((!statement.is_empty()).then_some(statement))
}

/// A number such as `1.5E-8`, if `rest` starts with one that a DECIMAL holds, and what follows that.
fn decimal_with_exponent(rest: &str) -> Option<(&str, &str)> {
    const MOST_DIGITS: i64 = 38;
    let digit_count = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
    let (whole, after) = rest.split_at(digit_count(rest));
    let after = after.strip_prefix('.').unwrap_or(after);
    let (fraction, after) = after.split_at(digit_count(after));
    let signed = after.strip_prefix('E')?;
    let (exponent, after) = signed.split_at(1 + digit_count(signed.strip_prefix(['+', '-'])?));
    let exponent = i64::from(exponent.parse::<i32>().ok()?);
    let digits = (whole.len() as i64 + exponent).max(0) + (fraction.len() as i64 - exponent).max(0);
    let has_suffix = after.starts_with(|c: char| c.is_alphanumeric() || c == '_');
    (!whole.is_empty() && digits <= MOST_DIGITS && !has_suffix)
        .then(|| rest.split_at(rest.len() - after.len()))
}

/// The text up to a `quote` that is not doubled, and what follows that.
fn doubled<'a>(inside: &'a str, quote: &str) -> Result<(String, &'a str)> {
    let (mut text, mut rest) = (String::new(), inside);
    loop {
        let (part, after) = rest.split_once(quote).ok_or_else(|| unclosed("a quote"))?;
        text += part;
        match after.strip_prefix(quote) {
            Some(more) => (text, rest) = (text + quote, more),
            None => return Ok((text, after)),
        }
    }
}

/// `$tag$text$tag$`, if that is what `rest` starts with.
fn dollar_quoted(rest: &str) -> Result<Option<(String, &str)>> {
    let after_tag = rest[1..].trim_start_matches(|c: char| c.is_alphanumeric() || c == '_');
    if !after_tag.starts_with('$') || rest[1..].starts_with(|c: char| c.is_ascii_digit()) {
        return Ok(None);
    }
    let (delimiter, inside) = rest.split_at(rest.len() - after_tag.len() + 1);
    let (text, after) = inside.split_once(delimiter).ok_or_else(|| unclosed(delimiter))?;
    Ok(Some((text.into(), after)))
}

/// What follows the comment that `rest` starts with. Comments nest.
fn after_comment(rest: &str) -> Result<&str> {
    let (mut depth, mut position) = (0, 0);
    while let Some(pair) = rest.as_bytes().get(position..position + 2) {
        let change = i32::from(pair == b"/*") - i32::from(pair == b"*/");
        depth += change;
        position += if change == 0 { 1 } else { 2 };
        if depth == 0 {
            return Ok(&rest[position..]);
        }
    }
    Err(unclosed("a comment"))
}

/// Takes up to `most` digits from the start of `rest`. `None` if it has fewer than `least`.
fn digits(rest: &mut &[u8], radix: u32, least: usize, most: usize) -> Option<u32> {
    let values = rest.iter().take(most).map_while(|byte| char::from(*byte).to_digit(radix));
    let (count, number) =
        values.fold((0, 0), |(count, number), digit| (count + 1, number * radix + digit));
    (count >= least).then(|| *rest = &rest[count..]).map(|()| number)
}

/// Takes what follows a backslash, by the rules that `E'...'` and the text format of COPY share, and gives its byte.
pub fn escaped_byte(rest: &mut &[u8]) -> Option<u8> {
    if let Some(octal) = digits(rest, 8, 1, 3) {
        return Some(octal as u8);
    }
    Some(match *rest.split_off_first()? {
        b'b' => 8,
        b'f' => 12,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'v' => 11,
        b'x' => digits(rest, 16, 1, 2).map_or(b'x', |hex| hex as u8),
        other => other,
    })
}

/// After `\u` or `\U`, of which `length` says which.
fn unicode_escape(rest: &mut &[u8], length: usize) -> Option<char> {
    let first = digits(rest, 16, length, length)?;
    char::from_u32(first).or_else(|| {
        *rest = rest.strip_prefix(br"\u")?;
        char::decode_utf16([first.try_into().ok()?, digits(rest, 16, 4, 4)? as u16]).next()?.ok()
    })
}

/// After `E'`.
fn escaped_string(inside: &str) -> Result<(String, &str)> {
    let (mut bytes, mut rest) = (Vec::new(), inside.as_bytes());
    loop {
        match (*rest.split_off_first().ok_or_else(|| unclosed("a quote"))?, rest) {
            (b'\'', [b'\'', more @ ..]) => {
                bytes.push(b'\'');
                rest = more;
            }
            (b'\'', _) => break,
            (b'\\', [letter @ (b'u' | b'U'), more @ ..]) => {
                rest = more;
                let character = unicode_escape(&mut rest, if *letter == b'u' { 4 } else { 8 });
                let character =
                    character.ok_or_else(|| fault(r"write a character as \uXXXX or \UXXXXXXXX"))?;
                bytes.extend(character.to_string().bytes());
            }
            (b'\\', _) => bytes.extend(escaped_byte(&mut rest)),
            (other, _) => bytes.push(other),
        }
    }
    let text =
        String::from_utf8(bytes).map_err(|_| fault("the escapes in a string make no UTF-8"))?;
    Ok((text, &inside[inside.len() - rest.len()..]))
}

/// The items of an array in PostgreSQL's text, such as `{1,"a b",NULL}`. `None` if it is no array of one dimension.
pub fn array_items(text: &str) -> Option<Vec<Option<String>>> {
    let inside = text.trim().strip_prefix('{')?.strip_suffix('}')?.trim_ascii();
    let mut chars = inside.chars().peekable();
    let mut items = Vec::new();
    while chars.peek().is_some() {
        while chars.next_if(char::is_ascii_whitespace).is_some() {}
        let is_quoted = chars.next_if_eq(&'"').is_some();
        let mut item = String::new();
        while let Some(next) = chars.next_if(|next| *next != if is_quoted { '"' } else { ',' }) {
            match next {
                '\\' => item.push(chars.next()?),
                '{' | '}' | '"' if !is_quoted => return None,
                other => item.push(other),
            }
        }
        items.push(match item.trim_ascii_end() {
            _ if is_quoted => chars.next().map(|_| Some(item))?,
            "" => return None,
            bare => (!bare.eq_ignore_ascii_case("null")).then(|| bare.into()),
        });
        while chars.next_if(char::is_ascii_whitespace).is_some() {}
        if chars.next().is_some_and(|next| next != ',' || chars.peek().is_none()) {
            return None;
        }
    }
    Some(items)
}
