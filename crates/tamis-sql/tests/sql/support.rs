//! Short ways to parse.

use tamis_model::{Error, Result};
use tamis_sql::{Parameter, Query, Statement, StatementText};

pub fn parse_with(text: &str, values: &[Parameter]) -> Result<Statement> {
    tamis_sql::parse(&StatementText { text: text.into(), line: 1, column: 1 }, values)
}

pub fn parse(text: &str) -> Result<Statement> {
    parse_with(text, &[])
}

pub fn query_with(text: &str, values: &[Parameter]) -> Result<Query> {
    match parse_with(text, values)? {
        Statement::Query(query) => Ok(query),
        other => Err(Error::invalid(format!("{other:?} is no query"))),
    }
}
