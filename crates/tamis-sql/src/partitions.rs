//! Reads the PARTITION clause, and the statements that manage partitions.

use sqlparser::ast::{BinaryOperator, Expr};
use sqlparser::keywords::Keyword as K;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, Word};

use crate::parser_ext::{ParseResult, ParserExt};
use crate::{PartitionChange, PartitionClause, PartitionCondition, Statement, query};

/// Empty if there is none.
pub(crate) fn clause(parser: &mut Parser) -> ParseResult<PartitionClause> {
    if !parser.parse_keyword(K::PARTITION) {
        return Ok(Vec::new());
    }
    parser.list(|parser| {
        let name = parser.name()?;
        if !parser.consume_token(&Token::Eq) {
            return Ok((name, None));
        }
        Ok((name, Some(value(parser)?)))
    })
}

/// A partition's value. Arithmetic on bare numbers is most likely a date that lacks its quotes.
fn value(parser: &mut Parser) -> ParseResult<Expr> {
    if let [
        Token::Number(..) | Token::Placeholder(_),
        Token::Minus | Token::Div,
        Token::Number(..) | Token::Placeholder(_),
    ] = parser.peek_tokens()
    {
        return Err(parser.fault(
            "syntax error: this value would be computed as a number; put a date in quotes, \
             or arithmetic in parentheses"
                .into(),
        ));
    }
    Ok(query::prepare_constant(parser.parse_expr()?)?)
}

fn required(parser: &mut Parser) -> ParseResult<PartitionClause> {
    if parser.peek_keyword(K::PARTITION) {
        clause(parser)
    } else {
        Ok(parser.expected("PARTITION", parser.peek_token())?)
    }
}

/// `PARTITION (dt < '2024', region = 'east')`, or nothing if there is none.
pub(crate) fn tests(parser: &mut Parser) -> ParseResult<Vec<PartitionCondition>> {
    read_tests(parser, false)
}

/// As [`tests`], for a statement that removes nothing, where `PARTITION (dt)` may mean all.
pub(crate) fn loose_tests(parser: &mut Parser) -> ParseResult<Vec<PartitionCondition>> {
    read_tests(parser, true)
}

fn read_tests(parser: &mut Parser, allows_bare: bool) -> ParseResult<Vec<PartitionCondition>> {
    if !parser.parse_keyword(K::PARTITION) {
        return Ok(Vec::new());
    }
    let tests = parser.list(|parser| {
        let column = parser.name()?;
        // A column with no value chooses all its values.
        if matches!(parser.peek_token().token, Token::Comma | Token::RParen) && allows_bare {
            return Ok(None);
        }
        let next = parser.next_token();
        let op = match next.token {
            Token::Eq => BinaryOperator::Eq,
            Token::Neq => BinaryOperator::NotEq,
            Token::Lt => BinaryOperator::Lt,
            Token::LtEq => BinaryOperator::LtEq,
            Token::Gt => BinaryOperator::Gt,
            Token::GtEq => BinaryOperator::GtEq,
            _ => return Ok(parser.expected("= or another comparison", next)?),
        };
        Ok(Some(PartitionCondition { column, op, value: value(parser)? }))
    })?;
    Ok(tests.into_iter().flatten().collect())
}

/// After `ALTER TABLE t`. `None` if what follows is not about partitions.
pub(crate) fn change(parser: &mut Parser) -> ParseResult<Option<PartitionChange>> {
    let is_partition = |nth| matches!(&parser.peek_nth_token(nth).token, Token::Word(word) if word.keyword == K::PARTITION);
    // `IF EXISTS` or `IF NOT EXISTS` may come between.
    let has_if =
        matches!(&parser.peek_nth_token(1).token, Token::Word(word) if word.keyword == K::IF);
    let is_ours = is_partition(1) || (has_if && (is_partition(3) || is_partition(4)));
    if is_ours && parser.parse_keyword(K::ADD) {
        let if_not_exists = parser.if_not_exists();
        let mut partitions = Vec::new();
        while partitions.is_empty() || parser.peek_keyword(K::PARTITION) {
            let clause = required(parser)?;
            let location = parser.parse_keyword(K::LOCATION).then(|| parser.string());
            partitions.push((clause, location.transpose()?));
        }
        Ok(Some(PartitionChange::Add { partitions, if_not_exists }))
    } else if is_ours && parser.parse_keyword(K::DROP) {
        let if_exists = parser.parse_keywords(&[K::IF, K::EXISTS]);
        let mut choices = Vec::new();
        while choices.is_empty() || parser.consume_token(&Token::Comma) {
            if !parser.peek_keyword(K::PARTITION) {
                required(parser)?;
            }
            choices.push(tests(parser)?);
        }
        Ok(Some(PartitionChange::Drop { choices, if_exists, purge: parser.word("purge") }))
    } else if let Some(tests) = compaction(parser)? {
        Ok(Some(PartitionChange::Compact(tests)))
    } else if parser.peek_keyword(K::PARTITION) {
        let from = clause(parser)?;
        let test = |(column, value): &(String, Option<Expr>)| {
            Some(PartitionCondition {
                column: column.clone(),
                op: BinaryOperator::Eq,
                value: value.clone()?,
            })
        };
        let tests = from.iter().filter_map(test).collect();
        if let Some(is_enabled) = lifecycle_switch(parser)? {
            return Ok(Some(PartitionChange::EnableLifecycle(tests, is_enabled)));
        }
        parser.refuse_any(&["set"], "ALTER TABLE ... PARTITION ... ")?;
        parser.expect_keywords(&[K::RENAME, K::TO])?;
        Ok(Some(PartitionChange::Rename { from, to: required(parser)? }))
    } else if parser.word("touch") {
        Ok(Some(PartitionChange::Touch(tests(parser)?)))
    } else {
        Ok(None)
    }
}

/// `[PARTITION (dt < '2024')] COMPACT`, if that is next.
fn compaction(parser: &mut Parser) -> ParseResult<Option<Vec<PartitionCondition>>> {
    let read = |parser: &mut Parser| match loose_tests(parser)
        .and_then(|tests| Ok((tests, compact(parser)?)))
    {
        Ok((tests, true)) => Ok(tests),
        _ => parser.expected("COMPACT", parser.peek_token()),
    };
    Ok(parser.maybe_parse(read)?)
}

/// Takes `COMPACT` in any of its spellings. Every compaction is major, and is waited for.
fn compact(parser: &mut Parser) -> ParseResult<bool> {
    if parser.word("merge") {
        return parser.expect_word("smallfiles").map(|()| true);
    } else if !parser.word("compact") {
        return Ok(parser.word("concatenate"));
    }
    let is_kind =
        |text: &str| ["major", "minor"].iter().any(|kind| kind.eq_ignore_ascii_case(text));
    if matches!(&parser.peek_token().token, Token::SingleQuotedString(text) | Token::Word(Word { value: text, .. }) if is_kind(text))
    {
        parser.advance_token();
    }
    if parser.word("and") { parser.expect_word("wait").map(|()| true) } else { Ok(true) }
}

/// `ENABLE LIFECYCLE` or `DISABLE LIFECYCLE`, if either is next.
pub(crate) fn lifecycle_switch(parser: &mut Parser) -> ParseResult<Option<bool>> {
    let switch = parser.parse_one_of_keywords(&[K::ENABLE, K::DISABLE]);
    switch.map(|switch| parser.expect_word("lifecycle").map(|()| switch == K::ENABLE)).transpose()
}

/// After `MSCK`.
pub(crate) fn repair(parser: &mut Parser) -> ParseResult<Statement> {
    let only_report = !parser.word("repair");
    parser.expect_word("table")?;
    let table = parser.table_name()?;
    let mode = ["add", "drop", "sync"].into_iter().find(|word| parser.word(word));
    if mode.is_some() {
        parser.expect_word("partitions")?;
    }
    let add = mode != Some("drop");
    let drop = matches!(mode, Some("drop" | "sync"));
    Ok(Statement::Repair { table, only_report, add, drop })
}
