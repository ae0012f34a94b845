//! Reads one statement, by its first words.

use sqlparser::keywords::Keyword as K;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use tamis_model::{Error, Result};

use crate::parameter::{Parameter, text_with_values};
use crate::parser_ext::{ParseResult, ParserExt, unsupported};
use crate::tokens::Placeholders;
use crate::tokens::{parser_of, tokenize};
use crate::{
    Query, Show, Statement, StatementText, alter, copy, history, indexes, insert, merge, objects,
    partitions, query, show, table, transaction,
};

const MAX_STATEMENT_BYTES: usize = 16 << 20;
const FIRST_WORDS: [&str; 33] = [
    "select",
    "with",
    "from",
    "insert",
    "update",
    "delete",
    "merge",
    "load",
    "copy",
    "truncate",
    "create",
    "alter",
    "drop",
    "describe",
    "show",
    "explain",
    "set",
    "use",
    "analyze",
    "vacuum",
    "check",
    "backup",
    "begin",
    "commit",
    "rollback",
    "savepoint",
    "release",
    "restore",
    "undrop",
    "purge",
    "setproject",
    "repair",
    "claim",
];

/// Reads one statement. `values` are those that the caller has bound to its placeholders.
///
/// A placeholder in an expression stays in the tree, and the binder gives it its typed value. If the
/// grammar needs a literal somewhere, as for the path in `COPY t FROM ?`, that parse fails. The
/// statement is then parsed with each value as the tokens of a literal.
pub fn parse(source: &StatementText, values: &[Parameter]) -> Result<Statement> {
    if source.text.len() > MAX_STATEMENT_BYTES {
        return Err(Error::invalid("the statement is over 16 MiB; load rows from a file instead"));
    }
    let parsed = parse_as(source, Placeholders::Numbered(values));
    if values.is_empty() {
        return parsed;
    }
    match parsed.or_else(|_| parse_as(source, Placeholders::Replaced(values)))? {
        // These keep a part of their text, which must have the values in it.
        Statement::CreateView(_) | Statement::Set { .. } | Statement::SetProject(..) => {
            let text = text_with_values(&source.text, values);
            parse(&StatementText { text, ..*source }, &[])
        }
        statement => Ok(statement),
    }
}

fn parse_as(source: &StatementText, placeholders: Placeholders) -> Result<Statement> {
    if let Some(set) = set(&source.text) {
        return Ok(set);
    }
    let mut parser = parser_of(tokenize(source, placeholders)?);
    let statement = statement(&mut parser, source)?;
    parser.expect_end()?;
    Ok(statement)
}

/// Reads the text that a view keeps.
pub fn parse_view(text: &str) -> Result<Query> {
    let source = StatementText { text: text.into(), line: 1, column: 1 };
    let mut parser = parser_of(tokenize(&source, Placeholders::Numbered(&[]))?);
    let read = |parser: &mut Parser| ParseResult::Ok(query::prepare(parser.parse_query()?)?);
    Ok(read(&mut parser)?)
}

/// A setting's value is raw text, as in `set a.b=hj,x`.
fn set(text: &str) -> Option<Statement> {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    if word.eq_ignore_ascii_case("setproject") {
        let (key, value) = rest.split_once('=').unwrap_or((rest, ""));
        return Some(match key.trim() {
            "" => Statement::Show(Show::Project),
            key => Statement::SetProject(
                key.to_lowercase(),
                value.trim().trim_matches(['\'', '"']).into(),
            ),
        });
    } else if !word.eq_ignore_ascii_case("set") {
        return None;
    }
    let Some((key, value)) = rest.split_once('=') else {
        let key = Some(rest.trim().to_string()).filter(|key| !key.is_empty());
        return Some(Statement::ShowSettings { key });
    };
    Some(Statement::Set { key: key.trim().into(), value: value.trim().into() })
}

fn statement(parser: &mut Parser, source: &StatementText) -> ParseResult<Statement> {
    if parser.word("explain") {
        let analyze = parser.word("analyze");
        Ok(Statement::Explain { analyze, statement: Box::new(on_rows(parser)?) })
    } else if parser.word("create") {
        create(parser, source)
    } else if parser.parse_keywords(&[K::ALTER, K::TABLE]) {
        alter::table(parser)
    } else if parser.parse_keywords(&[K::ALTER, K::VIEW]) {
        alter::view(parser, source)
    } else if parser.parse_keywords(&[K::ALTER, K::INDEX]) {
        indexes::alter(parser)
    } else if parser.parse_keywords(&[K::DROP, K::INDEX]) {
        indexes::drop(parser)
    } else if parser.parse_keywords(&[K::COMMENT, K::ON]) {
        alter::comment(parser)
    } else if parser.word("drop") {
        objects::drop(parser)
    } else if parser.parse_keywords(&[K::LOAD, K::DATA]) {
        copy::load(parser)
    } else if parser.word("copy") {
        copy::copy(parser)
    } else if parser.word("msck") {
        partitions::repair(parser)
    } else if parser.word("truncate") {
        parser.word("table");
        Ok(Statement::Truncate {
            table: parser.table_name()?,
            partition: partitions::tests(parser)?,
        })
    } else if parser.parse_keywords(&[K::ANALYZE, K::TABLE]) {
        objects::analyze(parser)
    } else if parser.word("check") {
        parser.expect_word("table")?;
        Ok(Statement::Check { table: parser.table_name()?, partition: partitions::tests(parser)? })
    } else if parser.word("backup") {
        objects::backup(parser)
    } else if parser.parse_keywords(&[K::REPAIR, K::TABLE]) {
        let table = parser.table_name()?;
        parser.expect_word("from")?;
        Ok(Statement::RepairFromBackup { table, backup: parser.string()? })
    } else if parser.word("claim") {
        parser.expect_word("location")?;
        Ok(Statement::ClaimLocation(parser.string()?))
    } else if parser.word("restore") {
        history::restore(parser)
    } else if parser.word("undrop") {
        history::undrop(parser)
    } else if parser.word("purge") {
        parser.expect_one_of_keywords(&[K::TABLE, K::VIEW])?;
        Ok(Statement::Purge(parser.table_name()?))
    } else if let Some(command) = transaction::command(parser)? {
        Ok(Statement::Transaction(command))
    } else if parser.word("vacuum") {
        objects::vacuum(parser)
    } else if parser.word("use") {
        Ok(Statement::Use(parser.name()?))
    } else if parser.word("describe") || parser.word("desc") {
        show::describe(parser).map(Statement::Show)
    } else if parser.word("show") {
        show::show(parser).map(Statement::Show)
    } else if parser.word("alter") {
        Err(parser.unsupported_after("ALTER"))
    } else {
        parser.refuse_any(&["grant", "revoke", "add", "tunnel"], "")?;
        on_rows(parser)
    }
}

fn create(parser: &mut Parser, source: &StatementText) -> ParseResult<Statement> {
    let or_replace = parser.parse_keywords(&[K::OR, K::REPLACE]);
    if parser.word("view") {
        return objects::create_view(parser, source, or_replace);
    } else if or_replace {
        return Err(parser.unsupported_after("CREATE OR REPLACE"));
    } else if parser.word("index") {
        return indexes::create(parser);
    } else if parser.word("database") || parser.word("schema") {
        return objects::create_database(parser);
    }
    let is_temporary = parser.word("temporary") || parser.word("temp");
    let is_external = parser.word("external");
    if parser.peek_keyword(K::FUNCTION) {
        return Err(unsupported("a function of your own"));
    } else if !parser.word("table") {
        return Err(parser.unsupported_after(if is_temporary {
            "CREATE TEMPORARY"
        } else {
            "CREATE"
        }));
    }
    Ok(Statement::CreateTable(Box::new(table::create(parser, is_external, is_temporary)?)))
}

/// A statement that may have a WITH clause, and that EXPLAIN may stand before.
fn on_rows(parser: &mut Parser) -> ParseResult<Statement> {
    let with = query::with_clause(parser)?;
    let start = parser.peek_token();
    if parser.word("insert") {
        insert::insert(parser, with)
    } else if parser.peek_keyword(K::FROM) {
        insert::from_first(parser, with)
    } else if parser.word("update") {
        merge::update(parser, with)
    } else if parser.word("delete") {
        merge::delete(parser, with)
    } else if parser.word("merge") {
        merge::merge(parser, with)
    } else if query::begins(&start.token) {
        Ok(Statement::Query(query::prepare(query::tree(parser, with)?)?))
    } else {
        let near = match &start.token {
            Token::Word(word) => tamis_model::suggestion(&word.value.to_lowercase(), FIRST_WORDS),
            _ => String::new(),
        };
        Err(parser.fault(format!("syntax error: no statement begins with {start}{near}")))
    }
}
