//! A script's variables, and the parameters of views.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use sqlparser::ast;
use tamis_catalog::TableEntry;
use tamis_functions::TypedExpr;
use tamis_model::{ColumnType, Error, View};

use super::scope::{Enclosing, Relation, Scope};
use super::{BindContext, Binder};
use crate::definitions::{TableVariable, Variable, Variables};
use crate::error::{EngineError, Result};
use crate::logical::exprs;
use crate::names::Namespace;

impl Binder<'_> {
    pub(super) fn unknown_variable(&self, name: &str) -> EngineError {
        let message = if !self.is_in_definition() {
            format!("{name} has no value; give it one first, with {name} := ...")
        } else {
            format!(
                "{name} is not a parameter, and a view or a function cannot use a script's variables"
            )
        };
        Error::invalid(message).about(name).into()
    }

    /// The value of a variable, if there is one of this name. A table of one row and one column is a value too.
    pub(super) fn scalar_variable(&self, name: &str, scope: &Scope) -> Result<Option<TypedExpr>> {
        let value = |variable: &Variable| match variable {
            Variable::Scalar(value) => Ok(value.clone()),
            Variable::Table(_) => {
                self.only_value(self.table_variable(name)?, Vec::new(), (scope.number, name.into()))
            }
        };
        self.variables.get(name).map(value).transpose()
    }

    /// `FROM @name`. If its tables have changed since it was assigned, they are read as they were.
    pub(super) fn table_variable(&self, name: &str) -> Result<Relation> {
        let variable = match self.variables.get(name) {
            Some(Variable::Table(variable)) => variable,
            Some(Variable::Scalar(_)) => {
                return Err(Error::invalid(format!(
                    "{name} is a value, not a table; assign it a query"
                ))
                .about(name)
                .into());
            }
            None => return Err(self.unknown_variable(name)),
        };
        let _repeat = self.statement.budget.enter(true);
        let mut names = Namespace {
            current_database: variable.settings.database.clone(),
            stored_functions: Some(Arc::clone(&variable.stored_functions)),
            ..self.context.names.clone()
        };
        names.session.functions = Arc::clone(&variable.functions);
        let mut changed = Vec::new();
        for then in &variable.reads {
            changed.extend(self.has_changed(variable, then)?.then_some(then));
        }
        if let Some(first) = changed.first().filter(|_| !names.is_dry_run) {
            let is_in_history = |then: &TableEntry| {
                then.table.kind.owner().is_none() && then.changed_at <= variable.version
            };
            let hides = |then: &&TableEntry| {
                self.context
                    .names
                    .find(&then.table.name)
                    .is_ok_and(|now| now.is_some_and(|now| now.table.kind.owner().is_some()))
            };
            if !changed.iter().copied().all(is_in_history)
                || changed.iter().any(hides)
                || variable
                    .reads
                    .iter()
                    .any(|then| then.table.kind.owner().is_none() && !is_in_history(then))
            {
                return Err(Error::invalid(format!("table {} has changed since {name} was assigned, and its rows of then are not kept; assign {name} again, or put them in a temporary table", first.table.name)).about(name).into());
            }
            names.as_of = Some(variable.version);
        }
        let context = BindContext {
            names: &names,
            clock: variable.clock,
            settings: &variable.settings,
            parameters: &variable.parameters,
            inferred_types: None,
            ..self.context
        };
        let binder =
            Binder::in_database(context, &variable.settings.database, Arc::clone(&self.statement));
        let binder = Binder {
            sources: binder.open(&variable.query)?,
            variables: Arc::clone(&variable.variables),
            reads_file_names: variable.query.reads_file_names,
            ..binder
        };
        let rows = binder.query(&variable.query.tree, Enclosing::default());
        Ok(rows.map_err(|failure| failure.in_definition(name, name))?.qualified(None, name))
    }

    fn has_changed(&self, variable: &TableVariable, then: &TableEntry) -> Result<bool> {
        let names = self.context.names;
        // Another system's table is read as it is when the variable is used.
        if names.is_in_lake(&then.table.name)? {
            return Ok(false);
        }
        // All the changes of one transaction have the same version.
        let is_staged = then.changed_at > variable.version;
        let may_be_rewritten = is_staged
            && (names.transaction.staged_id(), names.transaction.version())
                != (variable.staged_id, variable.version);
        Ok(may_be_rewritten
            || names
                .find(&then.table.name)?
                .is_none_or(|now| (now.id, now.changed_at) != (then.id, then.changed_at)))
    }

    /// The constants that a view's parameters stand for.
    pub(super) fn view_arguments(
        &self,
        view: &View,
        arguments: &[&ast::Expr],
    ) -> Result<Variables> {
        if arguments.len() != view.parameters.len() {
            let parameters: Vec<_> = view
                .parameters
                .iter()
                .map(|(name, declared)| format!("{name} {declared}"))
                .collect();
            return Err(EngineError::invalid(format!(
                "it takes the arguments ({}), and has {} here",
                parameters.join(", "),
                arguments.len()
            )));
        }
        let constant = |((name, declared), written): (&(String, ColumnType), &&ast::Expr)| {
            let value = self.constant(written)?.fit(
                declared.clone(),
                name.clone(),
                self.environment.zone,
            )?;
            let value = TypedExpr {
                declared: Some(declared.clone()),
                ..TypedExpr::literal(exprs::constant(&value.expr)?)
            };
            Ok((name.clone(), Variable::Scalar(value)))
        };
        Ok(Arc::new(view.parameters.iter().zip(arguments).map(constant).collect::<Result<_>>()?))
    }

    /// A constant for a parameter, with which a definition can be checked. An integer may be a LIMIT, so it is not NULL.
    pub(super) fn stand_in(&self, declared: &ColumnType) -> Result<TypedExpr> {
        let data_type = declared.arrow();
        let value = if data_type.is_integer() {
            ScalarValue::new_one(&data_type)?
        } else {
            ScalarValue::try_from(&data_type)?
        };
        Ok(TypedExpr { declared: Some(declared.clone()), ..TypedExpr::literal(value) })
    }
}
