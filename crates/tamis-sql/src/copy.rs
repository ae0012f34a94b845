//! Reads the statements that take files in and out: LOAD DATA and COPY.

use sqlparser::ast::{Expr, Ident};
use sqlparser::keywords::Keyword as K;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use crate::insert::column_list;
use crate::parser_ext::{ParseResult, ParserExt};
use crate::query::{self, build};
use crate::{Export, ExportTarget, FileOptions, Import, Load, Statement, partitions};

/// After `LOAD DATA`.
pub(crate) fn load(parser: &mut Parser) -> ParseResult<Statement> {
    let is_local = parser.word("local");
    parser.expect_word("inpath")?;
    let path = parser.string()?;
    let overwrite = parser.word("overwrite");
    parser.expect_keywords(&[K::INTO, K::TABLE])?;
    let table = parser.table_name()?;
    let partition = partitions::clause(parser)?;
    Ok(Statement::Load(Load { path, is_local, overwrite, table, partition }))
}

/// After `COPY`.
pub(crate) fn copy(parser: &mut Parser) -> ParseResult<Statement> {
    let tree = if parser.consume_token(&Token::LParen) {
        let tree = parser.parse_query()?;
        parser.expect_token(&Token::RParen)?;
        tree
    } else {
        let overwrite = parser.word("overwrite");
        parser.word("into");
        let table = parser.table_name()?;
        let partition = partitions::clause(parser)?;
        let columns = column_list(parser)?;
        if parser.word("from") {
            let path = parser.string()?;
            let options = options(parser)?;
            return Ok(Statement::Import(Import {
                table,
                partition,
                columns,
                overwrite,
                path,
                options,
            }));
        } else if overwrite || !partition.is_empty() {
            return Err(
                parser.fault("expected FROM; to export a partition, write COPY (query) TO".into())
            );
        }
        build::select_all(build::named(&table)?, |select| {
            let column = |name| build::item(Expr::Identifier(Ident::with_quote('`', name)));
            if !columns.is_empty() {
                select.projection = columns.into_iter().map(column).collect();
            }
        })?
    };
    parser.expect_word("to")?;
    let path = parser.string()?;
    let to = ExportTarget::File(options(parser)?);
    Ok(Statement::Export(Export { query: query::prepare(tree)?, path, to }))
}

/// `(name => value, ...)`. As elsewhere, the arrow may be `=` or left out, and so may a `true`.
fn options(parser: &mut Parser) -> ParseResult<FileOptions> {
    if !parser.word("with") && parser.peek_token() != Token::LParen {
        return Ok(Vec::new());
    }
    parser.list(|parser| {
        let name = parser.name()?;
        let _ = parser.consume_token(&Token::RArrow) || parser.consume_token(&Token::Eq);
        let next = parser.peek_token();
        let value = match &next.token {
            Token::Comma | Token::RParen => return Ok((name, "true".into())),
            Token::SingleQuotedString(text) | Token::Number(text, _) => text.clone(),
            Token::Word(word) => word.value.to_lowercase(),
            _ => return Ok(parser.expected("a value", next)?),
        };
        parser.advance_token();
        Ok((name, value))
    })
}
