//! Reads one statement.

use sqlparser::ast::{Query as SqlQuery, With};
use sqlparser::keywords::Keyword as K;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use tamis_model::{Error, Result};

use crate::dialect::TamisDialect;
use crate::query::{self, Query};

use crate::tokens::{MAX_NESTING, tokenize};
use crate::words::{Parsed, Words, unsupported};
use crate::{Insert, Load, Source, Statement, partitions, table};

const MAX_STATEMENT_BYTES: usize = 16 << 20;

pub fn parse(source: &Source) -> Result<Statement> {
    if source.text.len() > MAX_STATEMENT_BYTES {
        return Err(Error::invalid("the statement is over 16 MiB; load rows from a file instead"));
    }
    if let Some(set) = set(&source.text) {
        return Ok(set);
    }
    let mut parser = Parser::new(&TamisDialect)
        .with_recursion_limit(4 * MAX_NESTING)
        .with_tokens_with_locations(tokenize(source)?);
    let statement = statement(&mut parser)?;
    parser.expect_end()?;
    Ok(statement)
}

/// A setting's value is raw text, as in `set a.b=hj,x`.
fn set(text: &str) -> Option<Statement> {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    if !word.eq_ignore_ascii_case("set") {
        return None;
    }
    let Some((key, value)) = rest.split_once('=') else {
        let key = Some(rest.trim().to_string()).filter(|key| !key.is_empty());
        return Some(Statement::ShowSettings { key });
    };
    Some(Statement::Set { key: key.trim().into(), value: value.trim().into() })
}

fn statement(parser: &mut Parser) -> Parsed<Statement> {
    if parser.parse_keyword(K::EXPLAIN) {
        let analyze = parser.parse_keyword(K::ANALYZE);
        let statement = Box::new(query_or_insert(parser, "a query or an INSERT after EXPLAIN")?);
        Ok(Statement::Explain { analyze, statement })
    } else if parser.parse_keywords(&[K::CREATE, K::TABLE]) {
        Ok(Statement::CreateTable(Box::new(table::create(parser, false)?)))
    } else if parser.parse_keywords(&[K::CREATE, K::EXTERNAL, K::TABLE]) {
        Ok(Statement::CreateTable(Box::new(table::create(parser, true)?)))
    } else if parser.parse_keywords(&[K::LOAD, K::DATA]) {
        load(parser)
    } else if parser.parse_keyword(K::MSCK) {
        partitions::repair(parser)
    } else if parser.parse_keywords(&[K::ALTER, K::TABLE]) {
        table::alter(parser)
    } else if parser.parse_keywords(&[K::DROP, K::TABLE]) {
        let if_exists = parser.parse_keywords(&[K::IF, K::EXISTS]);
        let table = parser.table_name()?;
        // There is no trash to bypass, so every drop is a purge.
        parser.word("purge");
        Ok(Statement::DropTable { table, if_exists })
    } else if parser.parse_one_of_keywords(&[K::DESCRIBE, K::DESC]).is_some() {
        let mut in_full = false;
        if matches!(parser.peek_nth_token(1).token, Token::Word(_)) {
            parser.refuse_any(&["function", "database"], "DESCRIBE ")?;
            parser.word("table");
            in_full = parser.word("formatted") || parser.word("extended");
        }
        Ok(Statement::Describe {
            table: parser.table_name()?,
            partition: partitions::tests(parser)?,
            in_full,
        })
    } else if parser.parse_keywords(&[K::SHOW, K::CREATE, K::TABLE]) {
        Ok(Statement::ShowCreateTable { table: parser.table_name()? })
    } else if parser.parse_keywords(&[K::SHOW, K::BUCKETS]) {
        Ok(Statement::ShowBuckets {
            table: parser.table_name()?,
            partition: partitions::tests(parser)?,
        })
    } else if parser.parse_keywords(&[K::SHOW, K::TABLES]) {
        let has_pattern = parser.parse_keyword(K::LIKE) || parser.peek_token() != Token::EOF;
        let pattern = has_pattern.then(|| parser.string()).transpose()?;
        Ok(Statement::ShowTables { pattern })
    } else if parser.parse_keywords(&[K::SHOW, K::PARTITIONS]) {
        Ok(Statement::ShowPartitions {
            table: parser.table_name()?,
            partition: partitions::tests(parser)?,
        })
    } else {
        refuse_other_statements(parser)?;
        query_or_insert(
            parser,
            "SELECT, INSERT, LOAD DATA, CREATE, ALTER, DROP, DESCRIBE, SHOW, EXPLAIN or SET",
        )
    }
}

/// Tells a statement that we do not have from a misspelt one.
fn refuse_other_statements(parser: &mut Parser) -> Parsed<()> {
    for first in ["create", "drop", "alter", "show"] {
        if parser.word(first) {
            let words = format!("{first} {}", parser.peek_token()).to_uppercase();
            return Err(unsupported(&words));
        }
    }
    let others = [
        "update", "delete", "merge", "truncate", "use", "analyze", "vacuum", "copy", "begin",
        "commit", "rollback", "grant", "add", "check",
    ];
    parser.refuse_any(&others, "")?;
    parser.refuse_any(&["from"], "a statement that begins with ")
}

fn query_or_insert(parser: &mut Parser, expected: &str) -> Parsed<Statement> {
    let start = parser.peek_token();
    if parser.parse_keyword(K::WITH) {
        let with = With {
            with_token: start.into(),
            recursive: parser.parse_keyword(K::RECURSIVE),
            cte_tables: parser.parse_comma_separated(Parser::parse_cte)?,
        };
        return match parser.parse_keyword(K::INSERT) {
            true => insert(parser, Some(with)),
            false => Ok(Statement::Query(query(parser, Some(with))?)),
        };
    }
    if parser.parse_keyword(K::INSERT) {
        return insert(parser, None);
    }
    match begins_query(&start.token) {
        true => Ok(Statement::Query(query(parser, None)?)),
        false => Ok(parser.expected(expected, start)?),
    }
}

fn begins_query(token: &Token) -> bool {
    match token {
        Token::Word(word) => matches!(word.keyword, K::SELECT | K::WITH | K::VALUES),
        other => *other == Token::LParen,
    }
}

/// `with` is a WITH clause that has been read already.
fn query(parser: &mut Parser, with: Option<With>) -> Parsed<Query> {
    let mut tree: Box<SqlQuery> = parser.parse_query()?;
    if with.is_some() && std::mem::replace(&mut tree.with, with).is_some() {
        return Err(
            Error::invalid("the statement has two WITH clauses; join them with a comma").into()
        );
    }
    Ok(query::prepare(tree)?)
}

fn insert(parser: &mut Parser, with: Option<With>) -> Parsed<Statement> {
    let overwrite = parser.expect_one_of_keywords(&[K::INTO, K::OVERWRITE])? == K::OVERWRITE;
    if overwrite && !parser.peek_keyword(K::TABLE) {
        parser.refuse_any(&["directory", "local"], "INSERT OVERWRITE ")?;
    }
    parser.word("table");
    let table = parser.table_name()?;
    let column_list = |parser: &mut Parser| {
        let listed =
            parser.peek_token() == Token::LParen && !begins_query(&parser.peek_nth_token(1).token);
        if listed { parser.list(Words::name) } else { Ok(Vec::new()) }
    };
    let mut columns = column_list(parser)?;
    let partition = partitions::clause(parser)?;
    if columns.is_empty() {
        columns = column_list(parser)?;
    }
    Ok(Statement::Insert(Insert {
        table,
        overwrite,
        partition,
        columns,
        query: query(parser, with)?,
    }))
}

/// After `LOAD DATA`.
fn load(parser: &mut Parser) -> Parsed<Statement> {
    let is_local = parser.word("local");
    parser.expect_word("inpath")?;
    let (path, overwrite) = (parser.string()?, parser.word("overwrite"));
    parser.expect_keywords(&[K::INTO, K::TABLE])?;
    let (table, partition) = (parser.table_name()?, partitions::clause(parser)?);
    Ok(Statement::Load(Load { path, is_local, overwrite, table, partition }))
}
