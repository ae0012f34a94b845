//! Names a SELECT's columns.

use std::collections::HashSet;

use sqlparser::ast::{Expr, Ident, Select, SelectItem, TableFactor};

use super::build::take;

/// A column with no name is `_c0`, `_c1` and so on. So is one that repeats an earlier column, or
/// one of a `*`, which DataFusion would refuse.
pub(super) fn name_columns(select: &mut Select) {
    let is_alone = matches!(&select.from[..], [only] if only.joins.is_empty() && !matches!(only.relation, TableFactor::NestedJoin { .. }));
    // How the names of the columns that a `*` gives would start.
    let starred: Vec<_> = (select.projection.iter())
        .filter_map(|item| match item {
            SelectItem::Wildcard(own) if own.opt_except.is_none() => Some(String::new()),
            SelectItem::QualifiedWildcard(_, own) if own.opt_except.is_none() && is_alone => {
                Some(String::new())
            }
            SelectItem::QualifiedWildcard(table, own) if own.opt_except.is_none() => {
                Some(folded(table).replace('*', ""))
            }
            _ => None,
        })
        .collect();
    let mut seen = HashSet::new();
    for (position, item) in select.projection.iter_mut().enumerate() {
        let numbered = Ident::new(format!("_c{position}"));
        match item {
            SelectItem::UnnamedExpr(expr) => {
                let is_column = matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
                let alias = match is_column.then(|| folded(expr)) {
                    Some(name) if name == "grouping__id" => Ident::new(name),
                    Some(name)
                        if !starred.iter().any(|own| name.starts_with(own))
                            && seen.insert(name.clone()) =>
                    {
                        continue;
                    }
                    _ => numbered,
                };
                *item = SelectItem::ExprWithAlias { expr: take(expr), alias };
            }
            SelectItem::ExprWithAlias { alias, .. } if !seen.insert(folded(alias)) => {
                *alias = numbered
            }
            _ => {}
        }
    }
}

fn folded(name: &impl ToString) -> String {
    name.to_string().replace('`', "").to_lowercase()
}
