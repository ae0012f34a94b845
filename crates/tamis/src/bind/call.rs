//! Calls of functions, with their clauses.

use sqlparser::ast::{
    self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArguments, NullTreatment,
};
use tamis_functions::{CallClauses, TypedExpr, function_named};
use tamis_model::Error;

use super::Binder;
use super::aggregate::grouping_id;
use super::scope::{Scope, folded};
use super::sort::OrderKey;
use super::window::{has_window, nested, set_keys};
use crate::error::Result;

impl Binder<'_> {
    pub(super) fn call(&self, call: &ast::Function, scope: &Scope) -> Result<TypedExpr> {
        let name = call.name.0.iter().filter_map(|part| part.as_ident()).map(folded);
        let name = name.collect::<Vec<_>>().join(".");
        let unsupported = |what: &dyn std::fmt::Display| {
            Error::unsupported(format!("{what} is not supported in a call of {name}")).about(&name)
        };
        if let Some((name, function)) = self.user_function(&call.name)? {
            return self.call_user_function(&name, &function, self.plain_arguments(call, scope)?);
        }
        let function = function_named(&name)?;
        if let FunctionArguments::List(list) = &call.args
            && (function.takes_lambdas() || list.args.iter().any(is_lambda))
        {
            let arguments = without_clauses(call)?.iter().map(|argument| match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Ok(expr),
                other => Err(unsupported(other)),
            });
            return self.call_with_lambdas(
                &name,
                &arguments.collect::<Result<Vec<_>, _>>()?,
                scope,
            );
        }
        // The rows that an aggregate or a window reads are the input's, whatever the aliases.
        let scope =
            &if function.is_scalar() { *scope } else { Scope { preferred_aliases: &[], ..*scope } };

        let mut arguments = Vec::new();
        let mut clauses = CallClauses::default();
        let mut nulls = call.null_treatment;
        match &call.args {
            FunctionArguments::None => {}
            FunctionArguments::Subquery(query) => {
                arguments.push(self.scalar_subquery(query, scope)?)
            }
            FunctionArguments::List(list) => {
                clauses.is_distinct =
                    list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
                for argument in &list.args {
                    match argument {
                        FunctionArg::Unnamed(FunctionArgExpr::Wildcard)
                            if name == "count" && list.args.len() == 1 && !clauses.is_distinct =>
                        {
                            arguments.push(TypedExpr::literal(1i64))
                        }
                        other => arguments.extend(self.argument(other, scope)?),
                    }
                }
                if let Some(first) = first_alike(&name) {
                    let written =
                        list.args.iter().skip(first).filter_map(|argument| match argument {
                            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
                            _ => None,
                        });
                    self.expect_alike(written, arguments.iter().skip(first));
                }
                for clause in &list.clauses {
                    match clause {
                        FunctionArgumentClause::IgnoreOrRespectNulls(treatment) => {
                            nulls = Some(*treatment)
                        }
                        FunctionArgumentClause::OrderBy(keys) => {
                            self.order_call(keys, &mut clauses, scope)?
                        }
                        other => return Err(unsupported(other).into()),
                    }
                }
            }
        }
        if name == "grouping_id" && arguments.is_empty() {
            return Ok(grouping_id());
        }
        self.order_call(&call.within_group, &mut clauses, scope)?;
        clauses.ignores_nulls = nulls.map(|treatment| treatment == NullTreatment::IgnoreNulls);
        if let Some(filter) = &call.filter {
            clauses.filter = Some(self.expr(filter, scope)?.into_condition("FILTER")?);
        }
        let Some(window) = call.over.as_ref().map(|over| self.window(over, scope)).transpose()?
        else {
            return self.call_as_in_spark(&name, arguments, |arguments| {
                tamis_functions::call(&name, arguments, clauses, &self.environment)
            });
        };
        if arguments.iter().map(|argument| &argument.expr).chain(&clauses.filter).any(has_window) {
            return Err(nested());
        } else if !clauses.order_by.is_empty() && !name.starts_with("percentile_") {
            return Err(unsupported(&"ORDER BY outside OVER (...)").into());
        }
        clauses.frame = Some(window.frame);
        let mut value = tamis_functions::call(&name, arguments, clauses, &self.environment)?;
        set_keys(&mut value.expr, &window.partition, &window.order)?;
        Ok(value)
    }

    /// One value, or for `*` and `t.*`, one for each column.
    pub(super) fn argument(&self, written: &FunctionArg, scope: &Scope) -> Result<Vec<TypedExpr>> {
        let columns = match written {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => {
                return Ok(vec![self.expr(expr, scope)?]);
            }
            FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => self.all_columns(None, scope)?,
            FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(name)) => {
                self.all_columns(Some(name), scope)?
            }
            other => {
                return Err(Error::unsupported(format!(
                    "{other} is not supported as an argument; give values in order"
                ))
                .into());
            }
        };
        Ok(columns.into_iter().map(|column| column.value).collect())
    }

    fn plain_arguments(&self, call: &ast::Function, scope: &Scope) -> Result<Vec<TypedExpr>> {
        let arguments =
            without_clauses(call)?.iter().map(|argument| self.argument(argument, scope));
        Ok(arguments.collect::<Result<Vec<_>>>()?.concat())
    }

    /// `f(x ORDER BY y)`, or `f(x) WITHIN GROUP (ORDER BY y)`.
    fn order_call(
        &self,
        keys: &[ast::OrderByExpr],
        clauses: &mut CallClauses,
        scope: &Scope,
    ) -> Result<()> {
        for written in keys {
            let OrderKey { value, ascends, nulls_first } =
                OrderKey::new(self.expr(&written.expr, scope)?, written)?;
            clauses.order_by.push((value, ascends, nulls_first));
        }
        Ok(())
    }
}

/// The position from which a function's arguments all have one type, if they do.
fn first_alike(function: &str) -> Option<usize> {
    match function {
        "coalesce" | "nvl" | "ifnull" | "nullif" | "greatest" | "least" => Some(0),
        "if" | "nvl2" => Some(1),
        _ => None,
    }
}

fn is_lambda(argument: &FunctionArg) -> bool {
    matches!(argument, FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Lambda(_))))
}

/// The arguments of a call that must have nothing else.
fn without_clauses(call: &ast::Function) -> Result<&[FunctionArg]> {
    let is_plain = call.filter.is_none()
        && call.over.is_none()
        && call.null_treatment.is_none()
        && call.within_group.is_empty();
    match &call.args {
        FunctionArguments::None if is_plain => Ok(&[]),
        FunctionArguments::List(list) if is_plain && list.duplicate_treatment.is_none() && list.clauses.is_empty() => Ok(&list.args),
        _ => Err(Error::invalid(format!("{} takes only values, with no DISTINCT, FILTER, ORDER BY or OVER; put a subquery in parentheses of its own", call.name)).into()),
    }
}
