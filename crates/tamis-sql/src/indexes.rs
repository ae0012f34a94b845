//! Reads the statements about key indexes.

use sqlparser::keywords::Keyword as K;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use crate::Include;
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
    let columns = parser.list(ParserExt::name)?;
    let include = if !parser.word("include") {
        None
    } else if parser.consume_tokens(&[Token::LParen, Token::Mul, Token::RParen]) {
        Some(Include::All)
    } else {
        Some(Include::Columns(parser.list(ParserExt::name)?))
    };
    let change = IndexChange::Create { columns, include, if_not_exists };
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
