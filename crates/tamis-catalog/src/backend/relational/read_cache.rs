//! Answers that a connection has read, kept for its next snapshots while the catalog stays as it is.

use std::any::Any;
use std::collections::HashMap;
use std::fmt::{self, Write};

/// Only what a lookup reads is kept: few rows, in answer to a short question.
const MOST_ROWS_IN_AN_ANSWER: usize = 256;
const MOST_BYTES_IN_A_QUESTION: usize = 2048;
const MOST_ROWS: usize = 2048;

/// One connection's answers.
#[derive(Debug, Default)]
pub struct ReadCache {
    answers: HashMap<String, Box<dyn Any + Send>>,
    rows: usize,
}

/// The text of a question, which refuses to grow long.
struct Question(String);

impl Write for Question {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() <= MOST_BYTES_IN_A_QUESTION { Ok(()) } else { Err(fmt::Error) }
    }
}

impl ReadCache {
    /// `question` must name all that the answer depends on.
    pub fn get_or_read<T: Clone + Send + 'static, E>(
        &mut self,
        question: fmt::Arguments,
        read: impl FnOnce() -> Result<Vec<T>, E>,
    ) -> Result<Vec<T>, E> {
        let mut text = Question(String::new());
        if text.write_fmt(question).is_err() {
            return read();
        }
        if let Some(rows) = self.answers.get(&text.0).and_then(|rows| rows.downcast_ref()) {
            return Ok(Vec::clone(rows));
        }
        let rows = read()?;
        if rows.len() <= MOST_ROWS_IN_AN_ANSWER {
            if self.rows >= MOST_ROWS {
                self.answers.clear();
                self.rows = 0;
            }
            // The question takes about as much room as a few rows.
            self.rows += rows.len() + 4;
            self.answers.insert(text.0, Box::new(rows.clone()));
        }
        Ok(rows)
    }
}
