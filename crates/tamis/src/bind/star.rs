//! The items of a SELECT that stand for several columns: `*`, `t.*`, a struct's `s.*`, and regular expressions.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use sqlparser::ast::{
    self, ObjectName, SelectItem, SelectItemQualifiedWildcardKind, WildcardAdditionalOptions,
};
use tamis_functions::TypedExpr;
use tamis_model::{Error, markers};

use super::Binder;
use super::scope::{NamedColumn, Scope, SelectColumn, folded};
use crate::error::{EngineError, Result};
use crate::logical::exprs;

/// The columns that `*` stands for after these qualifiers.
fn shown<'a>(qualifiers: &[String], scope: &Scope<'a>) -> Vec<&'a NamedColumn> {
    let is_hidden = |column: &NamedColumn| {
        let is_generated = column.table.as_deref() == Some(markers::GENERATOR_ALIAS);
        column.name == markers::ONE_ROW
            || column.is_virtual
            || (qualifiers.is_empty() && is_generated)
    };
    scope
        .columns
        .iter()
        .filter(|column| column.is_under(qualifiers) && !is_hidden(column))
        .collect()
}

impl Binder<'_> {
    /// `None` if the item is one column.
    pub(super) fn star(
        &self,
        item: &SelectItem,
        scope: &Scope,
    ) -> Result<Option<Vec<SelectColumn>>> {
        let (qualifier, options) = match item {
            SelectItem::Wildcard(options) => (None, options),
            SelectItem::QualifiedWildcard(
                SelectItemQualifiedWildcardKind::ObjectName(name),
                options,
            ) => (Some(name), options),
            SelectItem::UnnamedExpr(ast::Expr::Identifier(name)) => {
                return self.matching(std::slice::from_ref(name), scope);
            }
            SelectItem::UnnamedExpr(ast::Expr::CompoundIdentifier(names)) => {
                return self.matching(names, scope);
            }
            SelectItem::UnnamedExpr(_) | SelectItem::ExprWithAlias { .. } => return Ok(None),
            other => return Err(Error::unsupported(format!("{other} is not supported")).into()),
        };
        let WildcardAdditionalOptions {
            wildcard_token: _,
            opt_except,
            opt_ilike: None,
            opt_exclude: None,
            opt_replace: None,
            opt_rename: None,
            opt_alias: None,
        } = options
        else {
            return Err(Error::unsupported(format!("{item} is not supported")).into());
        };
        let excepted = opt_except
            .iter()
            .flat_map(|list| [&list.first_element].into_iter().chain(&list.additional_elements));
        let mut excepted: Vec<_> = excepted.map(folded).collect();
        // One that the user may not read can still be left out by name.
        let (left_out, others): (Vec<_>, Vec<_>) = scope
            .columns
            .iter()
            .cloned()
            .partition(|column| column.refusal.is_some() && excepted.contains(&column.name));
        let mut columns = self.all_columns(qualifier, &Scope { columns: &others, ..*scope })?;
        excepted.retain(|name| {
            columns.iter().any(|column| column.name == *name)
                || left_out.iter().all(|column| column.name != *name)
        });
        for name in excepted {
            if columns.extract_if(.., |column| column.name == name).count() == 0 {
                return Err(scope.unknown(&[name]));
            }
        }
        Ok(Some(columns))
    }

    /// The columns of FROM or of one of its tables, or the members of a struct.
    pub(super) fn all_columns(
        &self,
        qualifier: Option<&ObjectName>,
        scope: &Scope,
    ) -> Result<Vec<SelectColumn>> {
        let qualifiers: Vec<_> = qualifier
            .iter()
            .flat_map(|name| &name.0)
            .filter_map(|part| part.as_ident())
            .map(folded)
            .collect();
        let columns = shown(&qualifiers, scope);
        columns.iter().try_for_each(|column| column.check_implied())?;
        match qualifiers.last() {
            Some(last) if columns.is_empty() => match self.name(&qualifiers, scope) {
                Ok(ref value @ TypedExpr { data_type: DataType::Struct(ref members), .. }) => {
                    let column = |(name, ()): &(String, ())| {
                        Ok(SelectColumn {
                            name: name.clone(),
                            value: self.member(value.clone(), TypedExpr::literal(name.as_str()))?,
                            is_member: true,
                        })
                    };
                    let names = members.iter().map(|member| (member.name().to_lowercase(), ()));
                    self.members_as_view_input(("struct", &qualifiers.join(".")), names.collect())?
                        .iter()
                        .map(column)
                        .collect()
                }
                _ => Err(Error::invalid(format!(
                    "FROM has no table {last}, and no struct of that name"
                ))
                .about(last)
                .into()),
            },
            None if scope.columns.is_empty() => Err(EngineError::invalid("* needs a FROM clause")),
            _ => Ok(columns.into_iter().map(SelectColumn::from).collect()),
        }
    }

    /// The columns whose whole names match, if the last of `parts` is a regular expression. It is one if it is in backticks
    /// and names no column, and either the session says so or it has `.*` or `.+`, as MaxCompute's do.
    fn matching(&self, parts: &[ast::Ident], scope: &Scope) -> Result<Option<Vec<SelectColumn>>> {
        let Some(pattern) =
            parts.last().filter(|last| last.quote_style.is_some()).map(|last| &last.value)
        else {
            return Ok(None);
        };
        let is_pattern = pattern.contains(".*")
            || pattern.contains(".+")
            || (self.context.settings.has_regex_columns
                && !self.is_in_definition()
                && pattern.contains(['.', '|', '[', '(', '?', '*', '+']));
        let names: Vec<_> = parts.iter().map(folded).collect();
        if !is_pattern || scope.resolve(&names).is_ok() {
            return Ok(None);
        }
        let whole = TypedExpr::literal(format!("(?i)\\A(?:{pattern})\\z").as_str());
        let mut columns = Vec::new();
        for column in shown(&names[..names.len() - 1], scope) {
            if !column.is_lost {
                // Whether it matches would tell of its name.
                column.check_implied()?;
            }
            let test = self.plain_call(
                "regexp_like",
                vec![TypedExpr::literal(column.name.as_str()), whole.clone()],
            )?;
            if exprs::constant(&test.expr)? == ScalarValue::from(true) {
                column.check_implied()?;
                columns.push(column.into());
            }
        }
        if columns.is_empty() {
            return Err(EngineError::invalid(format!("no column's name matches `{pattern}`")));
        }
        Ok(Some(columns))
    }
}
