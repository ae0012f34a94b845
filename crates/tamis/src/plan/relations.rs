//! Plans LATERAL VIEW, and the source that several INSERTs share.

use datafusion::common::{Column, NullHandling, Result, UnnestOptions, plan_err};
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use sqlparser::ast::{
    FunctionArg, FunctionArgExpr, Join, JoinOperator, TableFactor, TableWithJoins,
};
use tamis_functions::{Environment, generate};
use tamis_sql::is_lateral_view;

#[derive(Debug)]
pub(super) struct Relations {
    pub environment: Environment,
    pub shared: Option<LogicalPlan>,
}

impl RelationPlanner for Relations {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let planned = |plan, alias| {
            Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias))))
        };
        match (&mut relation, &self.shared) {
            (TableFactor::Table { name, .. }, Some(shared))
                if name.0[0].as_ident().is_some_and(|own| own.value == tamis_sql::SOURCE) =>
            {
                return planned(shared.clone(), None);
            }
            (TableFactor::NestedJoin { table_with_joins: chain, alias }, _) => {
                if let Some(view) = chain.joins.pop_if(|join| is_lateral_view(join)) {
                    let alias = alias.take();
                    return planned(
                        self.lateral_view(context.plan(relation)?, view, context)?,
                        alias,
                    );
                } else if let Some(last) = chain.joins.iter().rposition(is_lateral_view) {
                    // DataFusion plans the joins after it, and comes back for the rest.
                    let joins = chain.joins.drain(..=last).collect();
                    let first = TableWithJoins { relation: chain.relation.clone(), joins };
                    chain.relation =
                        TableFactor::NestedJoin { table_with_joins: first.into(), alias: None };
                }
            }
            _ => {}
        }
        Ok(RelationPlanning::Original(Box::new(relation)))
    }
}

impl Relations {
    fn lateral_view(
        &self,
        rows: LogicalPlan,
        view: Join,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<LogicalPlan> {
        let TableFactor::Table { name, alias: Some(alias), args: Some(arguments), .. } =
            view.relation
        else {
            return plan_err!("write LATERAL VIEW generator(arguments) alias AS column, ...");
        };
        let argument = |argument| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => {
                context.sql_to_expr(expr, rows.schema())
            }
            other => plan_err!("{other} is not supported as an argument of {name}"),
        };
        let arguments = arguments.args.into_iter().map(argument).collect::<Result<_>>()?;
        let name = context.object_name_to_table_reference(name)?;
        let mut made = generate(name.table(), arguments, rows.schema(), &self.environment)?;
        let (given, needed) = (alias.columns.len(), made.columns.len());
        if given > 0 && given != needed {
            return plan_err!("{name} gives {needed} columns here, but AS names {given}");
        }
        for ((name, _), column) in made.columns.iter_mut().zip(alias.columns) {
            *name = context.normalize_ident(column.name);
        }

        // Until they are unnested, the new columns have names that nothing else can have.
        let (alias, before) = (context.normalize_ident(alias.name), rows.schema().columns());
        let hidden =
            |at: usize| Column::new_unqualified(format!("#generated{}", before.len() + at));
        let kept = || before.iter().cloned().map(Expr::Column);
        let new = made
            .columns
            .iter()
            .enumerate()
            .map(|(at, (_, expr))| expr.clone().alias(hidden(at).name));
        let mut plan = LogicalPlanBuilder::from(rows).project(kept().chain(new))?;
        if made.are_arrays {
            let empty = match made.is_outer || view.join_operator == JoinOperator::OuterApply {
                true => NullHandling::PreserveAndExpandEmpty,
                false => NullHandling::Drop,
            };
            let options = UnnestOptions::new().with_null_handling(empty);
            plan = plan.unnest_columns_with_options((0..needed).map(hidden).collect(), options)?;
        }
        let named = made.columns.into_iter().enumerate().map(|(at, (name, _))| {
            let column = tamis_functions::as_held(Expr::Column(hidden(at)), plan.schema())?;
            Ok(column.alias_qualified(
                Some(datafusion::common::TableReference::bare(alias.as_str())),
                name,
            ))
        });
        let named = named.collect::<Result<Vec<_>>>()?;
        plan.project(kept().chain(named))?.build()
    }
}
