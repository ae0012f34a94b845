//! Makes sqlparser's tokens mean what they mean in Hive and MaxCompute.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};
use tamis_model::{Error, Result};

use crate::dialect::TamisDialect;
use crate::script::{Source, straighten_quotes};

/// Each link of a chain deepens the tree, and everything that walks a tree recurses.
const MAX_CHAINED_OPERATORS: usize = 10_000;
const MAX_JOINS_AND_UNIONS: usize = 1_000;
pub(crate) const MAX_NESTING: usize = 64;

/// The tokens of a statement, placed as in its script.
pub(crate) fn tokenize(source: &Source) -> Result<Vec<TokenWithSpan>> {
    let place = |at: Location| match at.line {
        0 | 1 => Location::new(source.line, (source.column + at.column).saturating_sub(1)),
        line => Location::new(source.line + line - 1, at.column),
    };
    let text = straighten_quotes(&source.text);
    let raw = Tokenizer::new(&TamisDialect, &text).with_unescape(false).tokenize_with_location();
    let raw =
        raw.map_err(|error| syntax_error(format!("{}{}", error.message, place(error.location))))?;

    let mut tokens: Vec<TokenWithSpan> = Vec::with_capacity(raw.len());
    for TokenWithSpan { token, span } in raw {
        let (start, end) = (place(span.start), place(span.end));
        let token = match token {
            Token::SingleQuotedString(text) => Token::SingleQuotedString(unescape(&text, '\'')),
            Token::DoubleQuotedString(text) => Token::SingleQuotedString(unescape(&text, '"')),
            Token::Number(digits, true) => Token::Number(digits + "L", false),
            Token::Word(mut word) if word.quote_style.is_some() => {
                word.value = word.value.replace("``", "`").to_lowercase();
                Token::Word(word)
            }
            // DataFusion folds only ASCII letters.
            Token::Word(mut word) if !word.value.is_ascii() => {
                word.value = word.value.to_lowercase();
                Token::Word(word)
            }
            other => other,
        };
        if !absorb(&mut tokens, &token) {
            tokens.push(TokenWithSpan::at(token, start, end));
        }
    }
    check_depth(&tokens)?;
    mend_calls(&mut tokens);
    Ok(tokens)
}

/// Joins `token` to the literal before it, where the parser would take it for an alias:
/// the suffix in `1.5BD`, and the second string in `'a' 'b'`.
fn absorb(tokens: &mut [TokenWithSpan], token: &Token) -> bool {
    let mut before = tokens.iter_mut().rev().map(|before| &mut before.token);
    match token {
        Token::Word(word) if word.quote_style.is_none() => match before.next() {
            Some(Token::Number(digits, _)) => digits.push_str(&word.value.to_uppercase()),
            _ => return false,
        },
        Token::SingleQuotedString(more) => {
            match before.find(|t| !matches!(t, Token::Whitespace(_))) {
                Some(Token::SingleQuotedString(text)) => text.push_str(more),
                _ => return false,
            }
        }
        _ => return false,
    }
    true
}

/// Lets the parser read two of Hive's lists. `array(1, 2)` would be taken for a subquery, and of
/// the expressions after TABLESAMPLE's ON it reads only one, so they are put in parentheses.
fn mend_calls(tokens: &mut Vec<TokenWithSpan>) {
    // The depth of parentheses, and that of each sample that is open, with whether it has an ON.
    let (mut depth, mut samples) = (0, Vec::new());
    let mut rest = std::mem::take(tokens).into_iter();
    while let Some(mut own) = rest.next() {
        let mark = |token| TokenWithSpan::new(token, own.span);
        let is_in_sample = samples.last().is_some_and(|&(at, _)| at == depth);
        let mut after = None;
        match &mut own.token {
            Token::LParen => depth += 1,
            Token::RParen => {
                depth -= 1;
                let has_on = samples.pop_if(|_| is_in_sample).is_some_and(|(_, has_on)| has_on);
                after = has_on.then(|| mark(Token::RParen));
            }
            Token::Word(word) if word.keyword == Keyword::ON && is_in_sample => {
                samples.last_mut().into_iter().for_each(|(_, has_on)| *has_on = true);
                after = Some(mark(Token::LParen));
            }
            Token::Word(word) if matches!(word.keyword, Keyword::ARRAY | Keyword::TABLESAMPLE) => {
                let next =
                    rest.as_slice().iter().find(|t| !matches!(t.token, Token::Whitespace(_)));
                match word.keyword {
                    _ if next.is_none_or(|next| next.token != Token::LParen) => {}
                    Keyword::ARRAY => word.keyword = Keyword::NoKeyword,
                    _ => samples.push((depth + 1, false)),
                }
            }
            _ => {}
        }
        tokens.extend([own].into_iter().chain(after));
    }
}

fn unescape(raw: &str, quote: char) -> String {
    let mut text = String::with_capacity(raw.len());
    let mut chars = raw.chars();
    while let Some(c) = chars.next() {
        if c != '\\' {
            if c == quote {
                chars.next();
            }
            text.push(c);
            continue;
        }
        if let Some((coded, length)) = coded_char(chars.as_str()) {
            text.push(coded);
            chars = chars.as_str()[length..].chars();
            continue;
        }
        match chars.next() {
            Some('0') => text.push('\0'),
            Some('b') => text.push('\u{8}'),
            Some('n') => text.push('\n'),
            Some('r') => text.push('\r'),
            Some('t') => text.push('\t'),
            Some('Z') => text.push('\u{1a}'),
            // These keep their backslash, for LIKE.
            Some(wildcard @ ('%' | '_')) => text.extend(['\\', wildcard]),
            other => text.extend(other),
        }
    }
    text
}

/// Reads what follows a backslash as `001`, `u00e9` or a surrogate pair, and gives its length.
fn coded_char(text: &str) -> Option<(char, usize)> {
    let number = |digits: &str, radix| {
        digits.chars().try_fold(0, |value, digit| Some(value * radix + digit.to_digit(radix)?))
    };
    let unit = |text: &str| Some(number(text.strip_prefix('u')?.get(..4)?, 16)? as u16);
    if text.starts_with(['0', '1']) {
        return Some((char::from_u32(number(text.get(..3)?, 8)?)?, 3));
    }
    let first = unit(text)?;
    let second = text[5..].strip_prefix('\\').and_then(unit);
    let decoded = char::decode_utf16([first].into_iter().chain(second)).next()?.ok()?;
    Some((decoded, if decoded.len_utf16() == 2 { 11 } else { 5 }))
}

/// Refuses, before any tree is built, a statement whose tree would overflow the stack.
fn check_depth(tokens: &[TokenWithSpan]) -> Result<()> {
    // The operators since the last comma, at each open parenthesis.
    let (mut outer, mut chained, mut relations) = (Vec::new(), 0, 0);
    for TokenWithSpan { token, span } in tokens {
        match token {
            Token::LParen => outer.push(chained),
            Token::RParen => chained = outer.pop().unwrap_or(0),
            Token::Comma => chained = outer.last().copied().unwrap_or(0),
            Token::Word(word) => match word.keyword {
                Keyword::JOIN
                | Keyword::UNION
                | Keyword::INTERSECT
                | Keyword::EXCEPT
                | Keyword::MINUS => {
                    relations += 1;
                }
                Keyword::WHEN | Keyword::SELECT => chained = outer.last().copied().unwrap_or(0),
                Keyword::NoKeyword => {}
                _ => chained += 1,
            },
            Token::Whitespace(_)
            | Token::Number(..)
            | Token::SingleQuotedString(_)
            | Token::Period => {}
            _ => chained += 1,
        }
        let excess = if outer.len() > MAX_NESTING {
            format!("parentheses are nested over {MAX_NESTING} deep")
        } else if chained > MAX_CHAINED_OPERATORS {
            format!("an expression has over {MAX_CHAINED_OPERATORS} operators")
        } else if relations > MAX_JOINS_AND_UNIONS {
            format!("the statement has over {MAX_JOINS_AND_UNIONS} joins and unions")
        } else {
            continue;
        };
        return Err(Error::invalid(format!(
            "{excess}{}; split the statement, or use an IN list or a table of values",
            span.start
        )));
    }
    Ok(())
}

/// Rewords sqlparser's "Expected: x, found: y at Line: 1, Column: 2".
pub(crate) fn syntax_error(message: String) -> Error {
    let message = match message.rsplit_once(" at Line: ") {
        Some((what, place)) => format!("at line {}: {what}", place.replace("Column:", "column")),
        None => format!("at the end of the statement: {message}"),
    };
    let message =
        message.replacen("Expected: ", "expected ", 1).replacen(", found: ", ", found ", 1);
    Error::invalid(format!("syntax error {}", message.replace("found EOF", "found nothing")))
}
