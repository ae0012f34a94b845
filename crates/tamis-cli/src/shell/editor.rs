//! Tells the line editor when an entry is whole, and what a word may become.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;

use rustyline::Context;
use rustyline::completion::{Completer, FilenameCompleter, Pair};
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use tamis::Session;

use crate::output::visible;

pub const COMMANDS: [&str; 6] = ["help", "source", "format", "timing", "exit", "quit"];
const KEYWORDS: &str = "\
    ADD ALL ALTER ANALYZE AND ANTI AS ASC BACKUP BETWEEN BIGINT BINARY BOOLEAN BUCKETS BY CASE CAST \
    CHECK CLUSTERED COLUMNS COMMENT COMPACT COPY CREATE CROSS DATABASE DATABASES DATE DECIMAL DELETE \
    DESC DESCRIBE DISTINCT DOUBLE DROP ELSE END EXCEPT EXISTS EXPLAIN EXTERNAL FROM FULL FUNCTIONS \
    GROUP HAVING IN INDEX INNER INSERT INT INTERSECT INTO IS JOIN LATERAL LEFT LIFECYCLE LIKE LIMIT \
    LOAD LOCATION MATCHED MERGE MSCK NOT NULL ON OR ORDER OUTER OVER OVERWRITE PARTITION PARTITIONED \
    PARTITIONS QUALIFY RENAME REPAIR RIGHT SELECT SEMI SET SHOW SORTED STORED STRING TABLE TABLES \
    TABLESAMPLE TEMPORARY THEN TIMESTAMP TRUNCATE UNDROP UNION UPDATE USE USING VACUUM VALUES VIEW WHEN \
    WHERE WITH";
const BEFORE_A_TABLE: [&str; 8] =
    ["from", "join", "table", "into", "update", "describe", "desc", "copy"];

/// Completes names in the shell. It is made anew for each entry, and looks names up only at the
/// first Tab.
pub struct Helper {
    session: RefCell<Session>,
    is_command: fn(&str) -> bool,
    /// Each column's database, table and name.
    columns: OnceCell<Vec<Vec<String>>>,
}

impl Helper {
    pub fn new(session: Session, is_command: fn(&str) -> bool) -> Self {
        Self { session: session.into(), is_command, columns: OnceCell::new() }
    }

    /// A warehouse that cannot be read just has no names to offer.
    fn ask(&self, sql: &str) -> Vec<Vec<String>> {
        let run = |statement| self.session.borrow_mut().execute(&statement)?.into_text();
        let rows = tamis::split(sql).into_iter().flat_map(run).flatten();
        rows.map(|row| row.into_iter().map(Option::unwrap_or_default).collect()).collect()
    }

    fn firsts(&self, sql: &str) -> impl Iterator<Item = String> {
        self.ask(sql).into_iter().filter_map(|row| row.into_iter().next())
    }

    /// `before` is the word before, and `entry` all the text, in lower case.
    fn choices(&self, word: &str, before: &str, entry: &str) -> Vec<String> {
        let listed = "SELECT table_schema, table_name, column_name FROM information_schema.columns";
        let columns = || self.columns.get_or_init(|| self.ask(listed)).iter();
        if before == "set" && entry.trim_start().starts_with("set") {
            return self
                .firsts("SET")
                .filter_map(|line| Some(line.split_once('=')?.0.into()))
                .collect();
        } else if before == "use" {
            return self.firsts("SHOW DATABASES").collect();
        } else if BEFORE_A_TABLE.contains(&before) {
            let whole = columns().map(|column| format!("{}.{}", column[0], column[1]));
            return self.firsts("SHOW TABLES").chain(whole.filter(|_| !word.is_empty())).collect();
        }
        // The columns of the tables that are named, or else of all.
        let words: BTreeSet<_> = entry.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
        let is_named = |column: &&Vec<String>| words.contains(column[1].as_str());
        let has_tables = columns().any(|column| is_named(&column));
        let names = columns()
            .filter(|column| !has_tables || is_named(column))
            .map(|column| column[2].clone());
        if let Some((alias, _)) = word.rsplit_once('.') {
            return names.map(|name| format!("{alias}.{name}")).collect();
        }
        let is_lower = word.starts_with(char::is_lowercase);
        let keyword =
            |keyword: &str| if is_lower { keyword.to_lowercase() } else { keyword.into() };
        let keywords = KEYWORDS.split_whitespace().map(keyword);
        match before {
            "" => keywords.chain(COMMANDS.map(String::from)).collect(),
            _ => names
                .chain(keywords)
                .chain(self.firsts("SHOW FUNCTIONS").map(|function| function + "("))
                .collect(),
        }
    }
}

impl Completer for Helper {
    type Candidate = Pair;

    fn complete(
        &self,
        line: &str,
        position: usize,
        _: &Context,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        let typed = &line[..position];
        if typed.matches('\'').count() % 2 == 1 || typed.starts_with("source ") {
            return FilenameCompleter::new().complete_path(line, position);
        }
        let start = typed.trim_end_matches(|c: char| c.is_alphanumeric() || "_.".contains(c)).len();
        let (earlier, word) = typed.split_at(start);
        let before = earlier.split_whitespace().next_back().unwrap_or_default().to_lowercase();
        let all = self.choices(word, &before, &line.to_lowercase()).into_iter();
        let fits =
            all.filter(|candidate| candidate.to_lowercase().starts_with(&word.to_lowercase()));
        let pair = |candidate: String| Pair {
            display: visible(&candidate).into(),
            replacement: visible(&candidate).into(),
        };
        Ok((start, fits.collect::<BTreeSet<_>>().into_iter().map(pair).collect()))
    }
}

impl Validator for Helper {
    fn validate(&self, entry: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        Ok(if (self.is_command)(entry.input()) || tamis::is_complete(entry.input()) {
            ValidationResult::Valid(None)
        } else {
            ValidationResult::Incomplete
        })
    }
}

impl Hinter for Helper {
    type Hint = String;
}

impl Highlighter for Helper {}

impl rustyline::Helper for Helper {}
