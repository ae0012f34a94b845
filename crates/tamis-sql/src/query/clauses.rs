//! Refuses what sqlparser reads and DataFusion would ignore, or would give another meaning.

use sqlparser::ast::{
    Expr, FunctionArguments, Query, Select, SelectFlavor, SetExpr, SetOperator, SetQuantifier,
    TableFactor,
};
use tamis_model::{Error, Result};

fn refuse<const N: usize>(clauses: [(bool, &str); N]) -> Result<()> {
    match clauses.iter().find(|(present, _)| *present) {
        Some((_, clause)) => Err(Error::unsupported(format!("{clause} is not supported"))),
        None => Ok(()),
    }
}

pub(super) fn check_query(query: &Query) -> Result<()> {
    use SetExpr::{Delete, Insert, Merge, Update};
    refuse([
        (!query.locks.is_empty() || query.for_clause.is_some(), "FOR after a query"),
        (counts_repeats(&query.body), "ALL after INTERSECT or EXCEPT"),
        (query.settings.is_some(), "SETTINGS"),
        (query.format_clause.is_some(), "FORMAT"),
        (
            matches!(*query.body, Insert(_) | Update(_) | Delete(_) | Merge(_)),
            "a write inside a query",
        ),
    ])
}

/// DataFusion plans these as if they had no ALL on one side, and gives too many rows or too few.
fn counts_repeats(body: &SetExpr) -> bool {
    let SetExpr::SetOperation { left, op, set_quantifier, right } = body else {
        return false;
    };
    (*op != SetOperator::Union && *set_quantifier == SetQuantifier::All)
        || counts_repeats(left)
        || counts_repeats(right)
}

pub(super) fn check_select(select: &Select) -> Result<()> {
    refuse([
        (select.into.is_some(), "SELECT INTO"),
        (select.exclude.is_some(), "EXCLUDE"),
        (select.prewhere.is_some(), "PREWHERE"),
        (!select.connect_by.is_empty(), "CONNECT BY"),
        (select.flavor == SelectFlavor::FromFirstNoSelect, "FROM with no SELECT"),
    ])
}

pub(super) fn check_table(table: &TableFactor) -> Result<()> {
    match table {
        TableFactor::Table {
            with_hints,
            version,
            with_ordinality,
            partitions,
            json_path,
            index_hints,
            ..
        } => refuse([
            (!partitions.is_empty(), "PARTITION after a table in FROM"),
            (!with_hints.is_empty() || !index_hints.is_empty(), "a hint after a table"),
            (version.is_some(), "reading an earlier version of a table"),
            (*with_ordinality, "WITH ORDINALITY"),
            (json_path.is_some(), "a JSON path after a table"),
        ]),
        TableFactor::Derived { sample, .. } => {
            refuse([(sample.is_some(), "TABLESAMPLE after a subquery")])
        }
        TableFactor::NestedJoin { .. } => Ok(()),
        _ => refuse([(true, "anything in FROM but a table, a file, a subquery or a join")]),
    }
}

pub(super) fn check_expr(expr: &Expr) -> Result<()> {
    match expr {
        Expr::Collate { .. } => refuse([(true, "COLLATE")]),

        Expr::Cast { format, array, .. } => {
            refuse([(format.is_some() || *array, "this form of CAST")])
        }
        Expr::Function(function) => refuse([(
            function.parameters != FunctionArguments::None,
            "a function with two lists of arguments",
        )]),
        _ => Ok(()),
    }
}
