//! Reads the statements about key indexes.

use sqlparser::keywords::Keyword as K;
use sqlparser::parser::Parser;

use crate::parser_ext::{ParseResult, ParserExt};
use crate::{IndexChange, Name, Statement};

/// `name ON [TABLE] t`
fn names(parser: &mut Parser) -> ParseResult<(String, Name)> {
    let name = parser.name()?;
    parser.expect_word("on")?;
    parser.word("table");
    Ok((name, parser.table_name()?))
}

/// After `CREATE INDEX`.
pub(crate) fn create(parser: &mut Parser) -> ParseResult<Statement> {
    let if_not_exists = parser.if_not_exists();
    let (name, table) = names(parser)?;
    let change = IndexChange::Create { columns: parser.list(ParserExt::name)?, if_not_exists };
    Ok(Statement::Index { table, name, change })
}

/// After `DROP INDEX`.
pub(crate) fn drop(parser: &mut Parser) -> ParseResult<Statement> {
    let if_exists = parser.parse_keywords(&[K::IF, K::EXISTS]);
    let (name, table) = names(parser)?;
    Ok(Statement::Index { table, name, change: IndexChange::Drop { if_exists } })
}

/// After `ALTER INDEX`.
pub(crate) fn alter(parser: &mut Parser) -> ParseResult<Statement> {
    let (name, table) = names(parser)?;
    parser.expect_word("rebuild")?;
    Ok(Statement::Index { table, name, change: IndexChange::Rebuild })
}
