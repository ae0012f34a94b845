//! Joins, with ON, USING or NATURAL.

use datafusion::common::JoinType;
use datafusion::logical_expr::Operator;
use sqlparser::ast::{self, JoinConstraint, JoinOperator, TableWithJoins};
use tamis_model::Error;

use super::Binder;
use super::aggregate::check_row_expr;
use super::scope::{Enclosing, NamedColumn, Relation, Scope, folded};
use crate::error::{EngineError, Result};
use crate::logical::{NewColumns, Plan, exprs};

fn kind_and_constraint(join: &ast::Join) -> Result<(JoinType, &JoinConstraint)> {
    use JoinOperator as J;
    let refusal = || Error::unsupported(format!("{} is not supported", join.to_string().trim()));
    Ok(match &join.join_operator {
        _ if join.global => return Err(refusal().into()),
        J::Join(on) | J::Inner(on) | J::CrossJoin(on) => (JoinType::Inner, on),
        J::Left(on) | J::LeftOuter(on) => (JoinType::Left, on),
        J::Right(on) | J::RightOuter(on) => (JoinType::Right, on),
        J::FullOuter(on) => (JoinType::Full, on),
        J::Semi(on) | J::LeftSemi(on) => (JoinType::LeftSemi, on),
        J::Anti(on) | J::LeftAnti(on) => (JoinType::LeftAnti, on),
        J::RightSemi(on) => (JoinType::RightSemi, on),
        J::RightAnti(on) => (JoinType::RightAnti, on),
        _ => return Err(refusal().into()),
    })
}

/// Whether `a, b JOIN c` gives the same rows as `(a, b) JOIN c`.
fn commutes_with_comma(join: &ast::Join) -> bool {
    use JoinType::{Inner, Left, LeftAnti, LeftSemi};
    tamis_sql::is_lateral_view(join)
        || matches!(kind_and_constraint(join), Ok((Inner | Left | LeftSemi | LeftAnti, _)))
}

impl Binder<'_> {
    pub(super) fn tables_and_joins(
        &self,
        items: &[TableWithJoins],
        enclosing: Enclosing,
    ) -> Result<Relation> {
        let is_in_lake_view = self.within.last().is_some_and(|view| view.catalog().is_some());
        let mut earlier: Option<Relation> = None;
        for item in items {
            let mut rows = self.table_factor(&item.relation, enclosing)?;
            // In Hive a comma is a join like the others, so a later ON can read what came before it.
            let mut visible = Vec::new();
            if let Some(before) = earlier.take_if(|_| item.joins.iter().all(commutes_with_comma)) {
                rows.plan = before.plan.join(rows.plan, JoinType::Inner, Vec::new());
                visible = before.columns;
            } else if let Some(before) = earlier.take_if(|_| is_in_lake_view) {
                // Hive and Spark join from left to right.
                rows = Relation {
                    plan: before.plan.join(rows.plan, JoinType::Inner, Vec::new()),
                    columns: [before.columns, rows.columns].concat(),
                };
            }
            let before_comma = Scope::new(&visible, enclosing);
            for join in &item.joins {
                let around = before_comma.around_subquery();
                rows = if tamis_sql::is_lateral_view(join) {
                    let columns = rows.columns.clone();
                    self.lateral_view(rows, join, &Scope::new(&columns, around))?
                } else {
                    self.join(rows, self.table_factor(&join.relation, enclosing)?, join, around)?
                };
            }
            if let Some(before) = earlier.take() {
                rows.plan = before.plan.join(rows.plan, JoinType::Inner, Vec::new());
                visible = before.columns;
            }
            visible.append(&mut rows.columns);
            earlier = Some(Relation { plan: rows.plan, columns: visible });
        }
        Ok(earlier.unwrap_or_else(|| Relation::of(Plan::one_row())))
    }

    fn join(
        &self,
        left: Relation,
        right: Relation,
        join: &ast::Join,
        enclosing: Enclosing,
    ) -> Result<Relation> {
        let (kind, constraint) = kind_and_constraint(join)?;
        let test = match constraint {
            JoinConstraint::On(test) => Some(test),
            JoinConstraint::None => None,
            JoinConstraint::Using(names) => {
                let name = |written: &ast::ObjectName| match &written.0[..] {
                    [ast::ObjectNamePart::Identifier(name)] => Ok(folded(name)),
                    _ => {
                        Err(EngineError::invalid(format!("USING takes bare names, not {written}")))
                    }
                };
                return self.join_using(
                    left,
                    right,
                    kind,
                    names.iter().map(name).collect::<Result<_>>()?,
                );
            }
            JoinConstraint::Natural => {
                let names = |side: &Relation| -> Vec<_> {
                    let bare = side
                        .columns
                        .iter()
                        .filter(|column| !column.needs_qualifier && !column.is_virtual);
                    bare.map(|column| column.name.clone()).collect()
                };
                let mut shared = names(&left);
                let others = names(&right);
                shared.retain(|name| others.contains(name));
                let mut keys = left
                    .columns
                    .iter()
                    .chain(&right.columns)
                    .filter(|column| shared.contains(&column.name));
                keys.try_for_each(NamedColumn::check_implied)?;
                return self.join_using(left, right, kind, shared);
            }
        };
        let left_width = left.columns.len();
        let mut columns = left.columns;
        columns.extend(right.columns);
        let mut conditions = Vec::new();
        if let Some(test) = test {
            let test = self.expr(test, &Scope::new(&columns, enclosing))?.into_condition("ON")?;
            check_row_expr(&test, &left.plan, "ON")?;
            check_row_expr(&test, &right.plan, "ON")?;
            conditions = exprs::split(test, Operator::And);
        }
        match kind {
            JoinType::LeftSemi | JoinType::LeftAnti => columns.truncate(left_width),
            JoinType::RightSemi | JoinType::RightAnti => drop(columns.drain(..left_width)),
            _ => {}
        }
        Ok(Relation { plan: left.plan.join(right.plan, kind, conditions), columns })
    }

    /// Merges each USING key into one column, with the value of whichever side has the row. Those
    /// columns come first in `*`.
    fn join_using(
        &self,
        mut left: Relation,
        mut right: Relation,
        kind: JoinType,
        names: Vec<String>,
    ) -> Result<Relation> {
        let mut conditions = Vec::new();
        let mut merged = Vec::new();
        let mut computed = NewColumns::default();
        for (position, name) in names.iter().enumerate() {
            if names[..position].contains(name) {
                return Err(Error::invalid(format!("the join has the key {name} twice"))
                    .about(name)
                    .into());
            }
            let key_of = |side: &Relation| {
                let scope = Scope::new(&side.columns, Enclosing::default());
                let parts = [name.clone()];
                let found = scope.local_column(&parts)?.ok_or_else(|| scope.unknown(&parts))?;
                Ok::<_, EngineError>(found.0.attribute.clone())
            };
            let left_key = key_of(&left)?;
            let right_key = key_of(&right)?;
            let sides = [left_key.typed(), right_key.typed()];
            let zone = self.environment.zone;
            conditions.push(
                tamis_functions::compare(sides[0].clone(), Operator::Eq, sides[1].clone(), zone)?
                    .expr,
            );
            merged.push(NamedColumn::new(
                name,
                match kind {
                    JoinType::Full => {
                        computed.add(name, self.plain_call("coalesce", sides.into())?)
                    }
                    JoinType::Right => right_key,
                    _ => left_key,
                },
            ));
        }
        let plan = left.plan.join(right.plan, kind, conditions);
        Ok(match kind {
            JoinType::LeftSemi | JoinType::LeftAnti => Relation { plan, columns: left.columns },
            JoinType::RightSemi | JoinType::RightAnti => Relation { plan, columns: right.columns },
            _ => {
                left.columns.append(&mut right.columns);
                for column in &mut left.columns {
                    column.needs_qualifier |= names.contains(&column.name);
                }
                merged.append(&mut left.columns);
                Relation { plan: computed.over(plan), columns: merged }
            }
        })
    }
}
