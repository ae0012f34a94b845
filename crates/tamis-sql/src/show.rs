//! Reads SHOW and DESCRIBE.

use sqlparser::keywords::Keyword as K;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use crate::parser_ext::{ParseResult, ParserExt};
use crate::{Show, history, partitions};

/// After `DESCRIBE`.
pub(crate) fn describe(parser: &mut Parser) -> ParseResult<Show> {
    // Any of these words may also be the table's name.
    let has_more = |parser: &Parser| {
        matches!(parser.peek_nth_token(1).token, Token::Word(_) | Token::SingleQuotedString(_))
    };
    let modifier = |parser: &mut Parser, words: &[&str]| {
        has_more(parser) && words.iter().any(|word| parser.word(word))
    };
    if modifier(parser, &["function"]) {
        modifier(parser, &["extended"]);
        return Ok(Show::Function(parser.parse_identifier()?.value.to_lowercase()));
    } else if !matches!(&parser.peek_nth_token(1).token, Token::Word(next) if next.keyword == K::PARTITION)
        && modifier(parser, &["history"])
    {
        return Ok(Show::History(parser.table_name()?, partitions::tests(parser)?));
    } else if modifier(parser, &["database", "schema"]) {
        modifier(parser, &["extended"]);
        return Ok(Show::Database(parser.name()?));
    }
    modifier(parser, &["table", "view"]);
    let in_full = modifier(parser, &["formatted", "extended"]);
    Ok(Show::Table { table: parser.table_name()?, partition: partitions::tests(parser)?, in_full })
}

/// After `SHOW`.
pub(crate) fn show(parser: &mut Parser) -> ParseResult<Show> {
    let only_views = parser.word("views");
    Ok(if only_views || parser.word("tables") {
        let database =
            (parser.word("in") || parser.word("from")).then(|| parser.name()).transpose()?;
        Show::Tables { database, pattern: pattern(parser)?, only_views }
    } else if parser.word("databases") || parser.word("schemas") {
        Show::Databases { pattern: pattern(parser)? }
    } else if parser.word("history") {
        history::show(parser)?
    } else if parser.word("functions") {
        Show::Functions { pattern: pattern(parser)? }
    } else if parser.word("create") {
        parser.expect_one_of_keywords(&[K::TABLE, K::VIEW])?;
        Show::CreateTable(parser.table_name()?)
    } else if parser.word("columns") {
        parser.expect_one_of_keywords(&[K::IN, K::FROM])?;
        Show::Columns(parser.table_name()?)
    } else if parser.word("index") || parser.word("indexes") {
        parser.expect_one_of_keywords(&[K::ON, K::IN, K::FROM])?;
        Show::Indexes(parser.table_name()?)
    } else if parser.word("tblproperties") {
        let table = parser.table_name()?;
        let key = (parser.peek_token() == Token::LParen).then(|| parser.inside(ParserExt::string));
        Show::Properties { table, key: key.transpose()? }
    } else if parser.word("partitions") {
        Show::Partitions(parser.table_name()?, partitions::tests(parser)?)
    } else if parser.word("buckets") {
        Show::Buckets(parser.table_name()?, partitions::tests(parser)?)
    } else if parser.word("statistics") || parser.word("statistic") {
        Show::Statistics(parser.table_name()?, partitions::tests(parser)?)
    } else {
        return Err(parser.unsupported_after("SHOW"));
    })
}

fn pattern(parser: &mut Parser) -> ParseResult<Option<String>> {
    (parser.word("like") || parser.peek_token() != Token::EOF).then(|| parser.string()).transpose()
}
