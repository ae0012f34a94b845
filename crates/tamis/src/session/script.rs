//! Scripts, cut into statements, and the values bound to them.

use std::fmt::Write;

use crate::error::{EngineError, Result};

/// One statement of a script. It has not been parsed, so it may yet turn out to be wrong.
#[derive(Clone, Debug)]
pub struct Statement {
    source: tamis_sql::StatementText,
    parameters: Option<Vec<Parameter>>,
}

/// A value for a `?` or a `$1`. Whatever it holds, it is never read as SQL.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is the SQL type of its name")]
pub enum Parameter {
    Null,
    Boolean(bool),
    Int(i32),
    BigInt(i64),
    Double(f64),
    /// Such as `-12.50`.
    Decimal(String),
    String(String),
    Binary(Vec<u8>),
    /// Such as `2024-08-18`.
    Date(String),
    /// Such as `2024-08-18 09:00:00.5`.
    Timestamp(String),
}

impl Parameter {
    fn literal(&self) -> Result<String> {
        let quoted = |text: &str| format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"));
        Ok(match self {
            Self::Null => "NULL".into(),
            Self::Boolean(value) => value.to_string(),
            Self::Int(value) => value.to_string(),
            Self::BigInt(value) => format!("{value}L"),
            Self::Double(value) if value.is_finite() => format!("{value:e}D"),
            Self::Double(value) => {
                format!("DOUBLE '{}'", value.to_string().replace("inf", "Infinity"))
            }
            // Only digits, signs, a point and an exponent make a finite number.
            Self::Decimal(digits) if digits.parse::<f64>().is_ok_and(f64::is_finite) => {
                format!("{digits}BD")
            }
            Self::Decimal(digits) => {
                return Err(EngineError::invalid(format!("'{digits}' is not a decimal")));
            }
            Self::String(value) => quoted(value),
            Self::Binary(bytes) => {
                bytes.iter().fold("X'".to_string(), |mut text, byte| {
                    let _ = write!(text, "{byte:02x}");
                    text
                }) + "'"
            }
            Self::Date(value) => format!("DATE {}", quoted(value)),
            Self::Timestamp(value) => format!("TIMESTAMP {}", quoted(value)),
        })
    }
}

impl Statement {
    /// Its text, without the comments before it or the semicolon after it.
    pub fn text(&self) -> &str {
        &self.source.text
    }

    /// The line of the script on which it starts, counting from 1.
    pub fn line(&self) -> u64 {
        self.source.line
    }

    /// How many values it takes: one for each `?`, or as many as its highest `$n`.
    pub fn parameter_count(&self) -> usize {
        tamis_sql::placeholders(self.text()).iter().map(|(_, number)| *number).max().unwrap_or(0)
    }

    /// The same statement, with these values. A wrong count is an error when it is run.
    pub fn bind(&self, values: Vec<Parameter>) -> Self {
        Self { source: self.source.clone(), parameters: Some(values) }
    }

    pub(super) fn source(&self) -> &tamis_sql::StatementText {
        &self.source
    }

    /// Puts the values in `text` as literals. Its variables have been filled in, so none in a value is.
    pub(super) fn with_values(&self, text: &str) -> Result<String> {
        let Some(values) = &self.parameters else {
            return Ok(text.into());
        };
        let places = tamis_sql::placeholders(text);
        let wanted = places.iter().map(|(_, number)| *number).max().unwrap_or(0);
        if wanted != values.len() {
            let given = values.len();
            return Err(EngineError::invalid(format!(
                "the statement takes {wanted} values, not {given}"
            )));
        }
        let mut filled = String::new();
        let mut copied = 0;
        for (place, number) in places {
            // The spaces keep a sign or a quote beside it from joining it.
            let _ =
                write!(filled, "{} {} ", &text[copied..place.start], values[number - 1].literal()?);
            copied = place.end;
        }
        Ok(filled + &text[copied..])
    }
}

/// Cuts a script at the semicolons that are outside strings and comments.
pub fn split(script: &str) -> Vec<Statement> {
    tamis_sql::split(script)
        .into_iter()
        .map(|source| Statement { source, parameters: None })
        .collect()
}

/// Whether the last statement of a script has its semicolon, so that a shell may run it.
pub fn is_complete(script: &str) -> bool {
    tamis_sql::ends_with_semicolon(script)
}
