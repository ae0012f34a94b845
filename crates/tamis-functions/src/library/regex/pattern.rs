//! A compiled pattern, which finds matches as Java's `Matcher` does.
//!
//! Most patterns run on the `regex` crate, whose time is linear in the text. Those with look-around,
//! back-references or possessive forms run on `fancy-regex`, which backtracks up to a limit.

use std::cell::OnceCell;
use std::ops::Range;

use tamis_model::{Error, Result};

use super::syntax::{self, Translation};

/// It takes a fraction of a second to backtrack this often.
const MAX_BACKTRACKS: usize = 10_000_000;

/// One of Java's regular expressions.
pub(in crate::library) struct Pattern {
    java: String,
    translation: Translation,
    engine: CompiledRegex,
    /// For text that ends with a line break. It is `None` if the pattern has no `$` to mind that.
    engine_for_last_line_break: OnceCell<Option<CompiledRegex>>,
}

/// A translation, compiled by the crate that can run it.
enum CompiledRegex {
    Linear(regex::Regex),
    Backtracking(fancy_regex::Regex),
}

/// Where a match lies in the text and, if they were asked for, its groups.
pub(super) struct Match {
    pub span: Range<usize>,
    /// From group 1 on. One that took no part in the match is empty.
    groups: Vec<Range<usize>>,
}

impl Match {
    /// Group 0 is the whole match.
    pub fn group(&self, number: usize) -> Option<Range<usize>> {
        number
            .checked_sub(1)
            .map_or(Some(&self.span), |position| self.groups.get(position))
            .cloned()
    }
}

fn unusable(java: &str, cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the pattern '{java}' cannot be used: {cause}"))
}

impl CompiledRegex {
    fn compile(java: &str, translation: &Translation) -> Result<Self> {
        let compiled = if translation.backtracks {
            let mut builder = fancy_regex::RegexBuilder::new(&translation.pattern);
            let built = builder.backtrack_limit(MAX_BACKTRACKS).build();
            built.map(Self::Backtracking).map_err(|error| error.to_string())
        } else {
            regex::Regex::new(&translation.pattern)
                .map(Self::Linear)
                .map_err(|error| error.to_string())
        };
        // The lines before the last quote the translation, which the user did not write.
        compiled.map_err(|message| {
            unusable(java, message.lines().last().unwrap_or_default().trim_start_matches("error: "))
        })
    }

    fn find_from(
        &self,
        text: &str,
        start: usize,
        with_groups: bool,
    ) -> fancy_regex::Result<Option<Match>> {
        let alone = |span| Match { span, groups: Vec::new() };
        let grouped = |spans: &mut dyn Iterator<Item = Range<usize>>| Match {
            span: spans.next().unwrap_or_default(),
            groups: spans.collect(),
        };
        Ok(match self {
            Self::Linear(regex) if with_groups => regex.captures_at(text, start).map(|groups| {
                grouped(&mut groups.iter().map(|group| group.map_or(0..0, |group| group.range())))
            }),
            Self::Linear(regex) => regex.find_at(text, start).map(|found| alone(found.range())),
            Self::Backtracking(regex) => regex.captures_from_pos(text, start)?.map(|groups| {
                grouped(&mut groups.iter().map(|group| group.map_or(0..0, |group| group.range())))
            }),
        })
    }
}

impl Pattern {
    pub(super) fn compile(java: &str) -> Result<Self> {
        let translation = syntax::translate(java, false).map_err(|cause| unusable(java, cause))?;
        let engine = CompiledRegex::compile(java, &translation)?;
        Ok(Self {
            java: java.into(),
            translation,
            engine,
            engine_for_last_line_break: OnceCell::new(),
        })
    }

    pub(super) fn group_count(&self) -> usize {
        self.translation.group_count
    }

    pub(super) fn group_named(&self, name: &str) -> Option<usize> {
        self.translation.group_names.get(name).copied()
    }

    pub(super) fn no_group(&self, group: impl std::fmt::Display) -> Error {
        let java = &self.java;
        Error::invalid(format!(
            "the pattern '{java}' has no group {group}; group 0 is the whole match"
        ))
    }

    fn engine_for(&self, text: &str) -> Result<&CompiledRegex> {
        if !syntax::ends_with_line_break(text) {
            return Ok(&self.engine);
        }
        let mut special = None;
        if self.engine_for_last_line_break.get().is_none() {
            let java = &self.java;
            let translation =
                syntax::translate(java, true).map_err(|cause| unusable(java, cause))?;
            if translation.pattern != self.translation.pattern {
                special = Some(CompiledRegex::compile(java, &translation)?);
            }
        }
        Ok(self.engine_for_last_line_break.get_or_init(|| special).as_ref().unwrap_or(&self.engine))
    }

    fn gave_up(&self, text: &str) -> Error {
        Error::invalid(format!(
            "the pattern '{}' backtracks too much on a text of {} bytes; simplify it, or do \
             without its look-around, back-references and possessive forms",
            self.java,
            text.len()
        ))
    }

    pub(super) fn is_match(&self, text: &str) -> Result<bool> {
        match self.engine_for(text)? {
            CompiledRegex::Linear(regex) => Ok(regex.is_match(text)),
            CompiledRegex::Backtracking(regex) => {
                regex.is_match(text).map_err(|_| self.gave_up(text))
            }
        }
    }

    /// Each match in turn. As in Java, an empty match may come right after another that is not.
    pub(super) fn matches(
        &self,
        text: &str,
        with_groups: bool,
    ) -> impl Iterator<Item = Result<Match>> {
        let mut next_start = Some(0);
        std::iter::from_fn(move || {
            let start = next_start.take()?;
            let found = self.engine_for(text).and_then(|engine| {
                engine.find_from(text, start, with_groups).map_err(|_| self.gave_up(text))
            });
            if let Ok(Some(Match { span, .. })) = &found {
                let past_next = || Some(span.end + text[span.end..].chars().next()?.len_utf8());
                next_start = if span.is_empty() { past_next() } else { Some(span.end) };
            }
            found.transpose()
        })
    }

    /// The parts between matches, up to `most` of them. As in Java, an empty match at the start
    /// makes no empty part.
    pub fn split<'t>(&self, text: &'t str, most: usize) -> Result<Vec<&'t str>> {
        let mut parts = Vec::new();
        let mut start = 0;
        let is_separator =
            |found: &Result<Match>| !found.as_ref().is_ok_and(|found| found.span.end == 0);
        for found in self.matches(text, false).filter(is_separator).take(most - 1) {
            let separator = found?.span;
            parts.push(&text[start..separator.start]);
            start = separator.end;
        }
        parts.push(&text[start..]);
        Ok(parts)
    }
}
