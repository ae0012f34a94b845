//! What sqlparser is to accept.

use std::any::TypeId;

use sqlparser::ast::{BinaryOperator, Expr};
use sqlparser::dialect::{Dialect, GenericDialect};
use sqlparser::keywords::{Keyword, RESERVED_FOR_COLUMN_ALIAS};
use sqlparser::parser::{Parser, ParserError};

/// sqlparser's Hive dialect drops hints and refuses `FROM (t) a`, and its generic one accepts
/// other engines' clauses that DataFusion then ignores. This one turns on only what we serve.
#[derive(Debug)]
pub(crate) struct TamisDialect;

macro_rules! supports {
    ($($feature:ident),* $(,)?) => { $(fn $feature(&self) -> bool { true })* };
}

impl Dialect for TamisDialect {
    /// The parser also tests for dialects by type, in many places.
    fn dialect(&self) -> TypeId {
        TypeId::of::<GenericDialect>()
    }

    fn is_delimited_identifier_start(&self, c: char) -> bool {
        c == '`'
    }

    fn is_identifier_start(&self, c: char) -> bool {
        c.is_alphabetic() || c == '_'
    }

    fn is_identifier_part(&self, c: char) -> bool {
        c.is_alphanumeric() || c == '_'
    }

    fn parse_infix(
        &self,
        parser: &mut Parser,
        left: &Expr,
        precedence: u8,
    ) -> Option<Result<Expr, ParserError>> {
        parser.parse_keyword(Keyword::DIV).then(|| {
            Ok(Expr::BinaryOp {
                left: Box::new(left.clone()),
                op: BinaryOperator::MyIntegerDivide,
                right: Box::new(parser.parse_subexpr(precedence)?),
            })
        })
    }

    /// These can follow the columns of a SELECT that comes after its FROM.
    fn is_column_alias(&self, word: &Keyword, _: &mut Parser) -> bool {
        !matches!(word, Keyword::QUALIFY | Keyword::WINDOW)
            && !RESERVED_FOR_COLUMN_ALIAS.contains(word)
    }

    supports!(
        supports_bang_not_operator,
        supports_comma_separated_trim,
        supports_from_first_select,
        supports_select_item_multi_column_alias,
        supports_comment_optimizer_hint,
        supports_filter_during_aggregation,
        supports_group_by_expr,
        supports_group_by_with_modifier,
        supports_left_associative_joins_without_parens,
        supports_limit_comma,
        supports_parens_around_table_factor,
        supports_select_wildcard_except,
        supports_string_literal_backslash_escape,
        supports_table_sample_before_alias,
        supports_values_as_table_factor,
        supports_window_clause_named_window_reference,
        supports_window_function_null_treatment_arg,
    );
}
