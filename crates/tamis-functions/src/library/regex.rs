//! Functions that take one of Java's regular expressions.
//!
//! They run on the regex crate, whose time is linear in the text. So it has no look-around and no
//! back-references, and a pattern with those is an error.

use std::borrow::Cow;
use std::rc::Rc;

use datafusion::common::Result;
use datafusion::logical_expr::Expr;
use regex::{Captures, Regex};
use tamis_model::{ColumnType, Error, ScalarType as T};

use super::{Function, scalar};
use crate::call::Call;
use crate::row::Takes::{Integer, Text};
use crate::row::{Compiled, Row};

#[rustfmt::skip]
pub(super) const ALL: &[Function] = &[
    scalar("regexp_like(text, pattern)", "Whether it matches anywhere. `text RLIKE pattern` and `REGEXP` are the same.", |c| {
        c.rows(&[Text], T::Boolean, |a| compiled(a.text(1)).map(|own| own.is_match(a.text(0))).into())
    }),
    scalar("regexp_extract(text, pattern [, group])", "A group of the first match: 1 unless given. Empty if nothing matches.", |c| {
        c.rows(&[Text, Text, Integer], T::String, |a| extract(a, 1).map(|all| all.first().copied().unwrap_or_default()).into())
    }),
    scalar("regexp_extract_all(text, pattern [, group])", "An array of that group of every match.", |c| {
        c.rows(&[Text, Text, Integer], texts(), |a| extract(a, usize::MAX).into())
    }),
    scalar("regexp_replace(text, pattern, new [, nth])", "With every match replaced, or only the `nth`. In `new`, `$1` or `\\\\1` is a group. With `nth`, only the latter is.", |c| {
        c.rows(&[Text, Text, Text, Integer], T::String, |a| replace(a).into())
    }),
    scalar("regexp_count(text, pattern)", "How many matches it has.", |c| {
        c.rows(&[Text], T::Int, |a| compiled(a.text(1)).map(|own| own.find_iter(a.text(0)).count()).into())
    }),
    scalar("split(text, pattern [, trim_tail])", "An array of the parts between matches. Empty parts at the end stay, unless `trim_tail` is true.", split),
];

pub(super) fn texts() -> ColumnType {
    ColumnType::Array(Box::new(T::String.into()))
}

pub(super) fn compiled(pattern: &str) -> tamis_model::Result<Rc<Regex>> {
    thread_local!(static KNOWN: Compiled<Regex> = const { Compiled::new() });
    let compile = |pattern: &str| {
        Regex::new(&from_java(pattern)).map_err(|error| {
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            Error::invalid(format!("the pattern '{pattern}' cannot be used: {cause}"))
        })
    };
    KNOWN.with(|known| known.get(pattern, compile))
}

/// Java's classes are ASCII, and it has a few spellings of its own.
fn from_java(pattern: &str) -> String {
    let (mut ours, mut rest) = (String::new(), pattern);
    while let Some((before, after)) = rest.split_once('\\') {
        ours.push_str(before);
        let mut chars = after.chars();
        let escaped = chars.next();
        rest = chars.as_str();
        let not = if escaped.is_some_and(char::is_uppercase) { "^" } else { "" };
        let posix =
            rest.strip_prefix('{').and_then(|own| own.split_once('}')).filter(|(name, _)| {
                "Lower Upper ASCII Alpha Digit Alnum Punct Graph Print Blank Cntrl XDigit Space"
                    .split(' ')
                    .any(|own| own == *name)
            });
        match (escaped, posix) {
            (Some('d' | 'D'), _) => ours += &format!("[{not}0-9]"),
            (Some('w' | 'W'), _) => ours += &format!("[{not}0-9A-Za-z_]"),
            (Some('s' | 'S'), _) => ours += &format!("[{not}[:space:]]"),
            (Some('p' | 'P'), Some((name, after))) => {
                ours += &format!("[{not}[:{}:]]", name.to_lowercase());
                rest = after;
            }
            (Some('Q'), _) => {
                let quoted;
                (quoted, rest) = rest.split_once("\\E").unwrap_or((rest, ""));
                ours += &regex::escape(quoted);
            }
            (Some(plain), _) if matches!(plain, '<' | '>') || !plain.is_ascii() => ours.push(plain),
            (other, _) => ours.extend(['\\'].into_iter().chain(other)),
        }
    }
    ours + rest
}

fn no_group(pattern: &str, group: i64) -> Error {
    Error::invalid(format!(
        "the pattern '{pattern}' has no group {group}; group 0 is the whole match"
    ))
}

fn extract(a: Row<'_>, most: usize) -> tamis_model::Result<Vec<&str>> {
    let (pattern, group) = (compiled(a.text(1))?, a.integer_or(2, 1));
    let one =
        |found: Captures<'_>| match usize::try_from(group).ok().filter(|own| *own < found.len()) {
            Some(group) => Ok(found.get(group).map_or(0..0, |own| own.range())),
            None => Err(no_group(a.text(1), group)),
        };
    pattern.captures_iter(a.text(0)).take(most).map(|found| Ok(&a.text(0)[one(found)?])).collect()
}

fn replace(a: Row<'_>) -> tamis_model::Result<Cow<'_, str>> {
    let (pattern, nth, mut seen, mut absent) = (compiled(a.text(1))?, a.integer(3), 0, None);
    if nth == 0 && !a.text(2).contains(['$', '\\']) {
        return Ok(pattern.replace_all(a.text(0), regex::NoExpand(a.text(2))));
    }
    let replaced = pattern.replace_all(a.text(0), |found: &Captures| {
        seen += 1;
        if nth != 0 && seen != nth {
            return found[0].to_string();
        }
        let (mut new, mut chars) = (String::new(), a.text(2).chars().peekable());
        while let Some(c) = chars.next() {
            let may_refer = c == '\\' || (c == '$' && a.count() == 3);
            let Some(mut group) = chars
                .next_if(|own| may_refer && own.is_ascii_digit())
                .and_then(|own| own.to_digit(10))
            else {
                new.push(if c == '\\' { chars.next().unwrap_or(c) } else { c });
                continue;
            };
            // Further digits belong to the number while there is such a group.
            let longer = |group: u32, own: &char| {
                Some(10 * group + own.to_digit(10)?).filter(|own| (*own as usize) < found.len())
            };
            while let Some(own) = chars.peek().and_then(|own| longer(group, own)) {
                (group, _) = (own, chars.next());
            }
            absent = absent.or((group as usize >= found.len()).then_some(group));
            new.extend(found.get(group as usize).map(|own| own.as_str()));
        }
        new
    });
    absent.map_or(Ok(replaced), |group| Err(no_group(a.text(1), group.into())))
}

/// As in Java, a match of nothing at the start makes no empty part.
pub(super) fn parts<'a>(text: &'a str, pattern: &Regex) -> Vec<&'a str> {
    let skipped =
        usize::from(!text.is_empty() && pattern.find(text).is_some_and(|own| own.end() == 0));
    pattern.split(text).skip(skipped).collect()
}

fn split(call: Call) -> Result<Expr> {
    if call.arguments.len() > 2 && call.scalar_type(2)? != Some(T::Boolean) {
        return Err(call.wrong_type(2, "true or false"));
    }
    call.rows(&[Text, Text, Integer], texts(), |a| {
        let all = compiled(a.text(1)).map(|pattern| {
            let mut all = parts(a.text(0), &pattern);
            while all.pop_if(|last| a.integer(2) == 1 && last.is_empty()).is_some() {}
            all
        });
        all.into()
    })
}
