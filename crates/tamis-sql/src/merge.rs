//! Reads MERGE. UPDATE and DELETE are read as a MERGE with one clause and no source.

use sqlparser::ast::{Expr, Join, JoinConstraint, JoinOperator, TableFactor, With};
use sqlparser::keywords::Keyword as K;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use tamis_model::Error;
use tamis_model::markers::{IS_SOURCE, TARGET};

use crate::parser_ext::{ParseResult, ParserExt};
use crate::query::{self, build};
use crate::{Assignments, Merge, MergeAction, MergeClause, MergeMatch, MergeVerb, Name, Statement};

/// The table that a statement changes.
struct MergeTarget {
    verb: MergeVerb,
    table: Name,
    alias: String,
}

impl MergeTarget {
    fn read(parser: &mut Parser, verb: MergeVerb) -> ParseResult<Self> {
        let table = parser.table_name()?;
        if parser.peek_keyword(K::PARTITION) {
            return Err(
                parser.fault("choose partitions with WHERE or ON here, not PARTITION".into())
            );
        }
        let alias = parser.maybe_parse_table_alias()?.map(|alias| alias.name.value.to_lowercase());
        Ok(Self { verb, alias: alias.unwrap_or_else(|| table.table.clone()), table })
    }

    /// `join` is how it is joined to its source, and `test` its WHERE.
    fn finish(
        self,
        with: Option<With>,
        join: Option<Join>,
        test: Option<Expr>,
        mut clauses: Vec<MergeClause>,
    ) -> ParseResult<Statement> {
        let mut tree = build::select_all(build::table(TARGET, &self.alias)?, |select| {
            select.from[0].joins.extend(join);
            select.selection = test;
        })?;
        tree.with = with;
        let exprs = clauses.iter_mut().flat_map(|MergeClause { condition, action, .. }| {
            let values = match action {
                MergeAction::Update(Assignments::Listed { values, .. })
                | MergeAction::Insert(Assignments::Listed { values, .. }) => &mut values[..],
                _ => &mut [],
            };
            condition.iter_mut().chain(values)
        });
        let rows = query::prepare_with(tree, exprs)?;
        Ok(Statement::Merge(Box::new(Merge {
            verb: self.verb,
            table: self.table,
            alias: self.alias,
            rows,
            clauses,
        })))
    }

    fn change_rows(
        self,
        parser: &mut Parser,
        with: Option<With>,
        action: MergeAction,
    ) -> ParseResult<Statement> {
        if parser.peek_keyword(K::FROM) || parser.peek_keyword(K::USING) {
            return Err(parser.fault("to join another table to this one, write a MERGE".into()));
        }
        let test = parser.word("where").then(|| parser.parse_expr()).transpose()?;
        self.finish(
            with,
            None,
            test,
            vec![MergeClause { when: MergeMatch::Both, condition: None, action }],
        )
    }

    /// A column that is given a value, with or without the table before it.
    fn column(&self, parser: &mut Parser) -> ParseResult<String> {
        let first = parser.name()?;
        if first == self.alias && parser.consume_token(&Token::Period) {
            parser.name()
        } else {
            Ok(first)
        }
    }

    /// After `SET`.
    fn assignments(&self, parser: &mut Parser) -> ParseResult<Assignments> {
        let mut columns = Vec::new();
        let mut values = Vec::new();
        while columns.is_empty() || parser.consume_token(&Token::Comma) {
            columns.push(self.column(parser)?);
            parser.expect_token(&Token::Eq)?;
            values.push(parser.parse_expr()?);
        }
        Ok(Assignments::Listed { columns, values })
    }

    /// After `WHEN`.
    fn clause(&self, parser: &mut Parser, source: &str) -> ParseResult<MergeClause> {
        let is_matched = !parser.word("not");
        parser.expect_word("matched")?;
        let when = if is_matched {
            MergeMatch::Both
        } else if parser.parse_keywords(&[K::BY, K::SOURCE]) {
            MergeMatch::OnlyTarget
        } else {
            let _ = parser.parse_keywords(&[K::BY, K::TARGET]);
            MergeMatch::OnlySource
        };
        let condition = parser.word("and").then(|| parser.parse_expr()).transpose()?;
        parser.expect_word("then")?;
        let all = |parser: &mut Parser| {
            (when != MergeMatch::OnlyTarget && parser.consume_token(&Token::Mul))
                .then(|| Assignments::SameNames(source.into()))
        };
        let action = if when == MergeMatch::OnlySource {
            parser.expect_word("insert")?;
            MergeAction::Insert(all(parser).map_or_else(|| self.new_row(parser), Ok)?)
        } else if parser.expect_one_of_keywords(&[K::UPDATE, K::DELETE])? == K::UPDATE {
            parser.expect_word("set")?;
            MergeAction::Update(all(parser).map_or_else(|| self.assignments(parser), Ok)?)
        } else {
            MergeAction::Delete
        };
        Ok(MergeClause { when, condition, action })
    }

    /// `[(column, ...)] VALUES (value, ...)`
    fn new_row(&self, parser: &mut Parser) -> ParseResult<Assignments> {
        let columns = if parser.peek_token() == Token::LParen {
            parser.list(|parser| self.column(parser))?
        } else {
            Vec::new()
        };
        parser.expect_word("values")?;
        Ok(Assignments::Listed { columns, values: parser.list(|parser| Ok(parser.parse_expr()?))? })
    }
}

/// After `UPDATE`.
pub(crate) fn update(parser: &mut Parser, with: Option<With>) -> ParseResult<Statement> {
    let target = MergeTarget::read(parser, MergeVerb::Update)?;
    parser.expect_word("set")?;
    let action = MergeAction::Update(target.assignments(parser)?);
    target.change_rows(parser, with, action)
}

/// After `DELETE`.
pub(crate) fn delete(parser: &mut Parser, with: Option<With>) -> ParseResult<Statement> {
    parser.expect_word("from")?;
    MergeTarget::read(parser, MergeVerb::Delete)?.change_rows(parser, with, MergeAction::Delete)
}

/// After `MERGE`.
pub(crate) fn merge(parser: &mut Parser, with: Option<With>) -> ParseResult<Statement> {
    parser.expect_word("into")?;
    let target = MergeTarget::read(parser, MergeVerb::Merge)?;
    parser.expect_word("using")?;
    let mut source = parser.parse_table_factor()?;
    let name = match &source {
        TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. } => Some(&alias.name),
        TableFactor::Table { name, .. } => name
            .0
            .last()
            .and_then(|part| part.as_ident())
            .filter(|ident| ident.quote_style != Some('\'')),
        _ => None,
    };
    let name = name.map(|name| name.value.to_lowercase()).filter(|name| *name != target.alias);
    let name = name
        .ok_or_else(|| parser.fault("give the source of the MERGE an alias of its own".into()))?;
    parser.expect_word("on")?;
    let on = JoinConstraint::On(parser.parse_expr()?);

    let mut clauses: Vec<MergeClause> = Vec::new();
    while clauses.is_empty() || parser.peek_keyword(K::WHEN) {
        parser.expect_word("when")?;
        let clause = target.clause(parser, &name)?;
        if clauses.iter().any(|earlier| earlier.when == clause.when && earlier.condition.is_none())
        {
            let message = "a WHEN can never apply, since an earlier one of its kind has no AND; put that one last";
            return Err(Error::invalid(message).into());
        }
        clauses.push(clause);
    }

    let has = |when| clauses.iter().any(|clause| clause.when == when);
    if has(MergeMatch::OnlyTarget) {
        let marked =
            build::select_all(source, |select| select.projection.push(build::truth(IS_SOURCE)))?;
        source = build::derived(marked, Some(build::alias(&name)));
    }
    let join_operator = match (has(MergeMatch::OnlyTarget), has(MergeMatch::OnlySource)) {
        (false, false) => JoinOperator::Inner(on),
        (true, false) => JoinOperator::LeftOuter(on),
        (false, true) => JoinOperator::RightOuter(on),
        (true, true) => JoinOperator::FullOuter(on),
    };
    target.finish(
        with,
        Some(Join { relation: source, global: false, join_operator }),
        None,
        clauses,
    )
}
